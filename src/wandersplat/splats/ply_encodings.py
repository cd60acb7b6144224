"""Detection of PLY files that store activated values under the names of raw parameters.

A file is read in the standard way unless its values exclude that reading. A header comment overrides the detection.
"""

import logging
import math
import re
from typing import NamedTuple

import numpy as np

MIN_DETECTION_ROWS = 100  # A few hand-written Gaussians can look activated by chance.
STANDARD_ENCODING_COMMENT = "opacity=logit scale=log"

_MAX_SAMPLE_COUNT = 20_000
_MAX_OPACITY = 1.001  # An exporter's sigmoid may round upwards.
_PLAUSIBLE_SIZE_RATIO = 8  # Between a Gaussian's largest scale and the distance to its nearest neighbour.
_SMALL_LINEAR_SCALE = 0.2
_MIN_CORRELATION_MARGIN = 0.25

_logger = logging.getLogger(__name__)


class Encodings(NamedTuple):
    """Which columns of a PLY file are already activated."""

    has_linear_opacities: bool
    has_linear_scales: bool


def detect_encodings(comments: str, means: np.ndarray, scales: np.ndarray, opacities: np.ndarray | None) -> Encodings:
    """Decide how the columns are encoded, and log a warning if they are activated or ambiguous.

    Args:
        comments: The header's comments, in lower case.
        means: (N, 3) positions.
        scales: (N, 2) or (N, 3) stored scales.
        opacities: (N,) stored opacities, or None if their name or type already gives their encoding.
    """
    declared = dict(re.findall(r"\b(opacity|scale)=(logit|log|linear)\b", comments))
    if "scale" in declared:
        has_linear_scales = declared["scale"] == "linear"
    else:
        has_unit_opacities = opacities is not None and could_be_linear_opacities(opacities)
        has_linear_scales = could_be_linear_scales(scales) and _decide_linear_scales(means, scales, has_unit_opacities)
    if opacities is None or "opacity" in declared:
        return Encodings(declared.get("opacity") == "linear", has_linear_scales)
    has_linear_opacities = could_be_linear_opacities(opacities) and _decide_linear_opacities(
        opacities, has_linear_scales
    )
    return Encodings(has_linear_opacities, has_linear_scales)


def is_coefficient_major(sh_rest: np.ndarray) -> bool:
    """Return whether (N, 3 * (K - 1)) f_rest values have RGB innermost, as Wanderland's ckpt2ply.py writes them.

    In a trained scene, only the three channels of one coefficient are strongly correlated.
    """
    sample = np.nan_to_num(_sample_rows(sh_rest).astype(float), posinf=0, neginf=0)
    if len(sample) < MIN_DETECTION_ROWS:
        return False
    sample -= sample.mean(axis=0)
    sample /= np.maximum(np.linalg.norm(sample, axis=0), np.finfo(float).tiny)
    rest_count = sample.shape[1] // 3
    standard_correlation = (sample[:, :rest_count] * sample[:, rest_count : 2 * rest_count]).sum() / rest_count
    transposed_correlation = (sample[:, 0::3] * sample[:, 1::3]).sum() / rest_count
    is_transposed = bool(transposed_correlation > standard_correlation + _MIN_CORRELATION_MARGIN)
    if is_transposed:
        _logger.warning("The f_rest properties look ordered by coefficient, not by channel, and are read in that order")
    return is_transposed


def could_be_linear_opacities(opacities: np.ndarray) -> bool:
    """Return whether there are enough values for detection, all in [0, 1]. As logits, they would be 0.5 to 0.73."""
    return _is_within_range(opacities, _MAX_OPACITY)


def could_be_linear_scales(scales: np.ndarray) -> bool:
    """Return whether there are enough values for detection, none negative. As logarithms, they would be 1 or more."""
    return _is_within_range(scales, math.inf)


def _is_within_range(values: np.ndarray, maximum: float) -> bool:
    """Return whether the values, apart from NaN, are from 0 to `maximum` and not all 0. A sample is tested first."""
    if len(values) < MIN_DETECTION_ROWS:
        return False
    is_outside = (((rows < 0) | (rows > maximum)).any() for rows in (_sample_rows(values), values))
    return not any(is_outside) and bool((values > 0).any())


def _decide_linear_opacities(opacities: np.ndarray, has_linear_scales: bool) -> bool:
    if has_linear_scales or np.nanmin(opacities) < np.nanmax(opacities):
        _logger.warning(
            "The opacities look activated, because all are from 0 to 1, so no sigmoid is applied. If they are logits, "
            "add the line `comment opacity=logit` to the PLY header"
        )
        return True
    _logger.warning(
        f"Every opacity is {np.nanmax(opacities):.3g}, which is read as a logit. If the opacities are activated, add "
        "the line `comment opacity=linear` to the PLY header"
    )
    return False


def _decide_linear_scales(means: np.ndarray, scales: np.ndarray, has_unit_opacities: bool) -> bool:
    """Choose the reading that fits the spacing of the Gaussians. A scene in millimetres has positive logarithms."""
    from scipy.spatial import KDTree

    points = _sample_rows(means)
    points = np.unique(points[np.isfinite(points).all(axis=1)], axis=0)
    sample = _sample_rows(scales).astype(float)
    sample = sample[np.isfinite(sample).all(axis=1) & (sample > 0).any(axis=1)]
    if len(points) < 2 or len(sample) == 0:
        return False
    # Gaussians lie on surfaces, so their spacing is proportional to the inverse square root of their number.
    sample_spacing = np.median(KDTree(points).query(points, k=2)[0][:, 1])
    log_spacing = math.log(sample_spacing * math.sqrt(len(_sample_rows(means)) / len(means)))
    size = np.median(sample.max(axis=1))
    linear_error = abs(math.log(size) - log_spacing)
    log_error = abs(size - log_spacing)
    # Linear scales accumulate just above 0, which is no natural bound for logarithms.
    accumulates_at_zero = 0 < np.quantile(sample, 0.01) < np.quantile(sample, 0.05) < _SMALL_LINEAR_SCALE
    is_log_plausible = log_error < math.log(_PLAUSIBLE_SIZE_RATIO)

    if (linear_error < log_error and not is_log_plausible) or (has_unit_opacities and size < 1):
        is_linear = True
    else:
        is_linear = linear_error < log_error and (accumulates_at_zero or size < _SMALL_LINEAR_SCALE)
    if is_linear:
        _logger.warning(
            "The scales look linear, because none is negative, so no exponential is applied. If they are logarithms, "
            "add the line `comment scale=log` to the PLY header"
        )
    elif accumulates_at_zero or linear_error < math.log(_PLAUSIBLE_SIZE_RATIO):
        _logger.warning(
            "No scale is negative, so the scales may be linear, but they are read as logarithms. Add the line "
            "`comment scale=linear` or `comment scale=log` to the PLY header"
        )
    return bool(is_linear)


def _sample_rows(values: np.ndarray) -> np.ndarray:
    """Return random rows, because every n-th row of a regular grid can have any spacing."""
    if len(values) <= _MAX_SAMPLE_COUNT:
        return values
    return values[np.random.default_rng(0).choice(len(values), _MAX_SAMPLE_COUNT, replace=False)]
