"""Decoding of the formats that store activated parameters in separate arrays: glTF and USD."""

import logging
from dataclasses import replace

import numpy as np

from wandersplat.splats.activation import RawGaussians, compute_clamped_logits, decode_splats, validate_sh_count
from wandersplat.splats.gaussians import SH_C0, Splats

# Some exporters copy a trainer's raw parameters. An activated value is never negative, so that is unambiguous.
_MIN_NEGATIVE_FRACTION = 0.01
_MAX_SAMPLE_COUNT = 4096
_SRGB_LINEAR_LIMIT = 0.0031308
_MIN_SLOPE_COLOR = 0.05  # The sRGB curve is so steep near black that a larger slope would exaggerate highlights.

_logger = logging.getLogger(__name__)


def decode_activated_arrays(
    means: np.ndarray, quats: np.ndarray, scales: np.ndarray, opacities: np.ndarray, sh_arrays: list[np.ndarray]
) -> Splats:
    """Copy arrays of any float type to `Splats`, and drop the Gaussians with an invalid value.

    Args:
        means: (N, 3) positions.
        quats: (N, 4) orientations in wxyz order.
        scales: (N, 3) standard deviations, or (N, 2) for discs.
        opacities: (N,) values from 0 to 1.
        sh_arrays: Arrays of shape (N, k, 3), which together hold the spherical harmonics coefficients in order.

    Raises:
        FormatError: If the SH degree is unsupported, or no Gaussian is valid.
    """
    sh_count = sum(array.shape[1] for array in sh_arrays)
    validate_sh_count(sh_count)
    has_log_scales = _has_negative_values(scales)
    if has_log_scales:
        _logger.warning("The scales have negative values, which the format forbids, so they are read as logarithms")
    if _has_negative_values(opacities):
        _logger.warning("The opacities have negative values, which the format forbids, so they are read as logits")
        opacity_logits = opacities
    else:
        opacity_logits = compute_clamped_logits(opacities.astype(np.float32))

    def decode_block(rows: slice, output: RawGaussians) -> None:
        output.means[:] = means[rows]
        output.quats[:] = quats[rows]
        output.log_scales[:, 2] = -np.inf
        log_scales = scales[rows] if has_log_scales else np.log(scales[rows], dtype=np.float32)
        output.log_scales[:, : scales.shape[1]] = log_scales
        output.opacity_logits[:] = opacity_logits[rows]
        np.concatenate([array[rows] for array in sh_arrays], axis=1, out=output.sh)

    return decode_splats(len(means), sh_count, decode_block)


def convert_linear_colors(splats: Splats) -> Splats:
    """Convert linear colours to sRGB: the base colour exactly, and the view dependence to first order."""
    _logger.warning("The colours are linear. They are converted to sRGB before blending, which is an approximation")
    colors = np.maximum(0.5 + SH_C0 * splats.sh[:, 0], 0)
    srgb_colors = np.where(colors <= _SRGB_LINEAR_LIMIT, 12.92 * colors, 1.055 * colors ** (1 / 2.4) - 0.055)
    slopes = 1.055 / 2.4 * np.maximum(colors, _MIN_SLOPE_COLOR) ** (1 / 2.4 - 1)
    sh = splats.sh * slopes[:, None]
    sh[:, 0] = (srgb_colors - 0.5) / SH_C0
    return replace(splats, sh=sh)


def _has_negative_values(values: np.ndarray) -> bool:
    sample = values[:: len(values) // _MAX_SAMPLE_COUNT + 1]
    return int(np.count_nonzero(sample < 0)) > max(1, _MIN_NEGATIVE_FRACTION * sample.size)
