"""Checks a scan's scale against the heights of its ceilings and doors."""

import math
from dataclasses import dataclass

import numpy as np

from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.gravity_cues import MIN_HORIZONTAL_COSINE
from wandersplat.datasets.scan.surface_samples import sample_opaque_indices, sample_surfaces
from wandersplat.splats import Splats

PLAUSIBLE_CEILING_M = (2.1, 4.0)
PLAUSIBLE_DOOR_M = (1.8, 2.7)
TYPICAL_CEILING_M = 2.7
TYPICAL_DOOR_M = 2.1
# A scan has a ceiling if this fraction of its columns has the same vertical clearance, within the tolerance.
MIN_COVERED_FRACTION = 0.3
CLEARANCE_TOLERANCE = 0.12
MIN_CLEARANCE_FRACTION = 0.15  # Of the scene's height.
MAX_DOOR_SAMPLES = 400_000
MAX_MEASURED_PASSAGES = 24
MIN_DOOR_COUNT = 2
MIN_LINTEL_SAMPLES = 3
MAX_LINTEL_GAP_FRACTION = 0.4  # Of the distance from the top of a door to the ceiling.
DOOR_WIDTH_TO_HEIGHT = (0.25, 0.6)
DOOR_TO_CEILING_HEIGHT = (0.25, 0.93)


@dataclass(frozen=True, kw_only=True)
class ScaleCheck:
    """Heights in metres at the scan's current scale.

    Attributes:
        scale: The current metres per unit of the file.
        ceiling_height_m: The most common distance from floor to ceiling, or None outdoors.
        door_height_m: The median height of the doors, or None if too few were found.
    """

    scale: float
    ceiling_height_m: float | None
    door_height_m: float | None = None

    @property
    def suggested_scale(self) -> float | None:
        """The scale that gives typical heights, to three digits, or None unless the heights are implausible.

        Doors take precedence, because a hall has a high ceiling but ordinary doors.
        """
        if self.ceiling_height_m is None:
            return None
        if self.door_height_m is None:
            is_plausible = PLAUSIBLE_CEILING_M[0] <= self.ceiling_height_m <= PLAUSIBLE_CEILING_M[1]
            factor = TYPICAL_CEILING_M / self.ceiling_height_m
        else:
            is_plausible = PLAUSIBLE_DOOR_M[0] <= self.door_height_m <= PLAUSIBLE_DOOR_M[1]
            factor = TYPICAL_DOOR_M / self.door_height_m
        return None if is_plausible else float(f"{self.scale * factor:.3g}")

    def describe_heights(self) -> str:
        """Return the measurements as a clause."""
        if self.ceiling_height_m is None:
            return "no ceiling or door was found"
        doors = "" if self.door_height_m is None else f", and doors are {self.door_height_m:.3g} m"
        return f"the ceiling is {self.ceiling_height_m:.3g} m high{doors}"


def check_scale(
    splats_m: Splats, alignment: ScanAlignment, passages_m: np.ndarray | None = None, widths_m: np.ndarray | None = None
) -> ScaleCheck:
    """Measure a scan's ceiling, and the doors among its passages.

    Args:
        splats_m: The Gaussians, scaled by `alignment.scale`.
        alignment: The scan's frame.
        passages_m: (N, 3) world positions on the floor at which there may be a door.
        widths_m: (N,) widths of those passages.
    """
    ceiling_height_m = _measure_ceiling_height(splats_m, alignment.rotation)
    door_height_m = None
    if ceiling_height_m is not None and passages_m is not None and widths_m is not None:
        centers_m = splats_m.means[sample_opaque_indices(splats_m, MAX_DOOR_SAMPLES)] @ alignment.rotation.T
        door_height_m = _measure_door_height(centers_m, passages_m, widths_m, ceiling_height_m)
    return ScaleCheck(scale=alignment.scale, ceiling_height_m=ceiling_height_m, door_height_m=door_height_m)


def _measure_ceiling_height(splats_m: Splats, splats_to_world: np.ndarray) -> float | None:
    """Return the mode of each column's largest gap between horizontal surfaces. It needs no walkable ground."""
    samples = sample_surfaces(splats_m)
    if samples is None:
        return None
    centers_m = samples.centers @ splats_to_world.T
    extent_m = np.ptp(np.quantile(centers_m, [0.02, 0.98], axis=0), axis=0)
    centers_m = centers_m[np.abs(samples.normals @ splats_to_world[2]) > MIN_HORIZONTAL_COSINE]
    cell_m = max(3 * samples.spacing, math.sqrt(extent_m[0] * extent_m[1]) / 16)
    _, cells, counts = np.unique(centers_m[:, :2] // cell_m, axis=0, return_inverse=True, return_counts=True)
    order = np.lexsort((centers_m[:, 2], cells))
    cells = cells[order]
    gaps_m = np.zeros(len(counts))
    np.maximum.at(gaps_m, cells[1:], np.diff(centers_m[order, 2]) * (np.diff(cells) == 0))
    column_count = np.count_nonzero(counts >= 4)
    gaps_m = gaps_m[(counts >= 4) & (gaps_m > max(MIN_CLEARANCE_FRACTION * extent_m[2], 2 * samples.spacing))]
    if len(gaps_m) == 0:
        return None
    is_similar = np.abs(np.log(gaps_m[:, None] / gaps_m)) < CLEARANCE_TOLERANCE
    mode_gaps_m = gaps_m[is_similar[is_similar.sum(axis=1).argmax()]]
    if len(mode_gaps_m) < max(MIN_COVERED_FRACTION * column_count, 3):
        return None
    return float(np.quantile(mode_gaps_m, 0.75))  # The thickness of the surfaces shortens every gap.


def _measure_door_height(
    centers_m: np.ndarray, passages_m: np.ndarray, widths_m: np.ndarray, ceiling_height_m: float
) -> float | None:
    """Return the median height of the passages that have a lintel and the proportions of a door."""
    min_height_m, max_height_m = np.multiply(DOOR_TO_CEILING_HEIGHT, ceiling_height_m)
    x_m, y_m, z_m = np.ascontiguousarray(centers_m.T)
    door_heights_m = []
    for position_m, width_m in zip(passages_m[:MAX_MEASURED_PASSAGES], widths_m, strict=False):
        is_overhead = (x_m - position_m[0]) ** 2 + (y_m - position_m[1]) ** 2 < (0.3 * width_m) ** 2
        heights_m = z_m[is_overhead] - position_m[2]
        heights_m = heights_m[(heights_m > min_height_m) & (heights_m < max_height_m)]
        if len(heights_m) < MIN_LINTEL_SAMPLES:
            continue
        height_m = np.sort(heights_m)[MIN_LINTEL_SAMPLES // 2]  # The lowest sample may be a floater.
        # A lintel continues up to the ceiling, unlike furniture or a lamp beside the passage.
        max_gap_m = np.diff(np.append(np.sort(heights_m[heights_m >= height_m]), max_height_m)).max()
        is_lintel = max_gap_m < MAX_LINTEL_GAP_FRACTION * (ceiling_height_m - height_m)
        if is_lintel and DOOR_WIDTH_TO_HEIGHT[0] < width_m / height_m < DOOR_WIDTH_TO_HEIGHT[1]:
            door_heights_m.append(height_m)
    return float(np.median(door_heights_m)) if len(door_heights_m) >= MIN_DOOR_COUNT else None
