"""Recentring of georeferenced Gaussians, whose coordinates are too large for float32."""

import logging
from dataclasses import replace

import numpy as np

from wandersplat.splats.gaussians import ZERO_OFFSET, Offset, Splats
from wandersplat.utils.file_formats import FormatError

MAX_CENTER_COORDINATE = 4096  # Below it, float32 has steps of at most 0.25 mm.
MIN_DISTANCE_TO_SIZE_RATIO = 10  # A scene in millimetres has large coordinates, but is not far from its origin.
OFFSET_STEP = 10
MAX_SILENT_ROUNDING_M = 0.002
MAX_ROUNDING_M = 0.05  # The size of a ground cell.

_MAX_SAMPLE_COUNT = 4096
_MIN_ROUNDING_SAMPLE_COUNT = 16  # Fewer coordinates can be float32 values by chance.
_logger = logging.getLogger(__name__)


def select_offset(positions: np.ndarray) -> Offset:
    """Return the offset to subtract from (N, 3) finite positions. It is zero on each axis that needs none."""
    lower, center, upper = np.quantile(_sample_rows(positions), [0.25, 0.5, 0.75], axis=0)
    min_distance = max(MAX_CENTER_COORDINATE, MIN_DISTANCE_TO_SIZE_RATIO * (upper - lower).max())
    x, y, z = np.where(np.abs(center) > min_distance, np.round(center / OFFSET_STEP) * OFFSET_STEP, 0).tolist()
    return x, y, z


def subtract_offset(positions: np.ndarray, offset: Offset) -> np.ndarray:
    """Return (N, 3) float32 means, given float64 positions in the file's frame."""
    return (positions if offset == ZERO_OFFSET else positions - offset).astype(np.float32)


def set_offset(splats: Splats, offset: Offset) -> Splats:
    """Return the same Gaussians, with means that are relative to `offset`. A loss of precision logs a warning."""
    if splats.offset == offset:
        return splats
    shift = np.subtract(splats.offset, offset)
    step_m = np.spacing(np.float32(np.abs(shift).max()))
    if step_m > MAX_SILENT_ROUNDING_M:
        _logger.warning(
            f"The scene is used {np.abs(shift).max():,.0f} m from its origin, so its positions are rounded to steps of "
            f"{step_m:.2g} m. Create its episodes again with `wandersplat episodes`, which recentres a scan"
        )
    return replace(splats, means=splats.means + shift, offset=offset)


def validate_position_precision(positions: np.ndarray, offset: Offset) -> None:
    """Check that the exporter did not round distant (N, 3) positions to float32. Slight rounding logs a warning.

    The values are tested instead of their type, because a conversion to doubles or text does not restore precision.

    Raises:
        FormatError: If the positions are rounded to steps above `MAX_ROUNDING_M`.
    """
    if offset == ZERO_OFFSET or len(positions) < _MIN_ROUNDING_SAMPLE_COUNT:
        return
    sample = _sample_rows(positions)
    is_rounded = (sample == sample.astype(np.float32)).all(axis=0) & (np.ptp(sample, axis=0) > 0)
    distance = np.abs(offset)[is_rounded].max(initial=0)
    step_m = float(np.spacing(np.float32(distance)))
    message = (
        f"its positions are {distance:,.0f} m from the origin, and were rounded to float32, in steps of {step_m:.2g} "
        "m. Export the scene again with double positions, or recentre it before the export."
    )
    if step_m > MAX_ROUNDING_M:
        raise FormatError(message)
    if step_m > MAX_SILENT_ROUNDING_M:
        _logger.warning(f"The scene is imprecise: {message}")


def _sample_rows(positions: np.ndarray) -> np.ndarray:
    return positions[:: len(positions) // _MAX_SAMPLE_COUNT + 1].astype(np.float64)
