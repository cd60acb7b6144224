"""The free space of one floor level: where any part of a body may be, whereas a ground holds only its centre."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from wandersplat.navmesh.body import Body

MIN_FLOOR_TOLERANCE_M = 0.05
MAX_FLOOR_DISTANCE_M = 1.0  # Further from walkable cells, the interpolated floor height is unreliable.
SMOOTHING_ITERATION_COUNT = 20


class CellBox(NamedTuple):
    """A rectangle of a ground's grid, which may extend beyond the grid."""

    first_row: int
    first_column: int
    shape: tuple[int, int]

    def select_cells(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """Return the indices of the (N,) grid cells that are in the box, and their rows and columns in it."""
        indices = np.flatnonzero((rows >= self.first_row) & (rows < self.first_row + self.shape[0]))
        box_columns = columns[indices] - self.first_column
        is_inside = (box_columns >= 0) & (box_columns < self.shape[1])
        return indices[is_inside], (rows[indices[is_inside]] - self.first_row, box_columns[is_inside])

    def list_cells(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the grid rows and columns of the true cells of a mask of the box."""
        rows, columns = np.nonzero(mask)
        return rows + self.first_row, columns + self.first_column


class FreeSpace(NamedTuple):
    """Two disjoint (rows, columns) masks. Nothing is known about a cell that is in neither."""

    is_free: np.ndarray
    is_obstacle: np.ndarray


def dilate_mask(mask: np.ndarray, radius_cells: float) -> np.ndarray:
    """Return the cells whose centres are within `radius_cells` of the centre of a true cell."""
    if not mask.any():
        return mask.copy()
    return ndimage.distance_transform_edt(~mask) <= radius_cells + 1e-9


def erode_mask(mask: np.ndarray, radius_cells: float) -> np.ndarray:
    """Return the cells with no false cell within `radius_cells`. Cells outside the array are false."""
    return ~dilate_mask(~np.pad(mask, 1), radius_cells)[1:-1, 1:-1]


def interpolate_heights(heights_m: np.ndarray) -> np.ndarray:
    """Replace each NaN of a 2D array, which has a finite value, so that the surface joins its known parts smoothly.

    It approximates the harmonic interpolation in linear time, by relaxing the result at half the resolution.
    """
    is_known = np.isfinite(heights_m)
    if is_known.all():
        return heights_m
    row_count, column_count = heights_m.shape
    padded_m = np.pad(heights_m, ((0, row_count % 2), (0, column_count % 2)), constant_values=np.nan)
    blocks_m = np.stack([padded_m[row::2, column::2] for row in range(2) for column in range(2)])
    with np.errstate(invalid="ignore"):
        coarse_m = interpolate_heights(np.nansum(blocks_m, axis=0) / np.isfinite(blocks_m).sum(axis=0))
    filled_m = coarse_m.repeat(2, axis=0).repeat(2, axis=1)[:row_count, :column_count]
    for _ in range(SMOOTHING_ITERATION_COUNT):
        np.copyto(filled_m, heights_m, where=is_known)
        filled_m = ndimage.uniform_filter(filled_m, 3, mode="nearest")
    return np.where(is_known, heights_m, filled_m)


def get_floor_tolerance_m(body: Body) -> float:
    """Return the height difference up to which a surface is part of the floor."""
    return max(body.climb_m, MIN_FLOOR_TOLERANCE_M)


def compute_free_space(
    is_walkable: np.ndarray,
    floor_heights_m: np.ndarray,
    solid_cells: tuple[np.ndarray, np.ndarray],
    solid_spans_m: np.ndarray,
    body: Body,
    cell_m: float,
) -> FreeSpace:
    """Undo the erosion by the body's radius. Eroding the free cells by that radius gives the walkable cells again.

    Args:
        is_walkable: (rows, columns) mask of the ground on this level.
        floor_heights_m: (rows, columns) finite heights of the level.
        solid_cells: The (M,) rows and columns of the solid spans.
        solid_spans_m: (M, 2) bottom and top of each solid span.
        body: The body that the ground was built for.
        cell_m: The cell size.
    """
    bottoms_m, tops_m = (solid_spans_m - floor_heights_m[solid_cells][:, None]).T
    tolerance_m = get_floor_tolerance_m(body)

    def mark_cells(is_selected: np.ndarray) -> np.ndarray:
        mask = np.zeros(is_walkable.shape, bool)
        mask[solid_cells[0][is_selected], solid_cells[1][is_selected]] = True
        return mask

    is_obstacle = mark_cells((tops_m > tolerance_m) & (bottoms_m < body.height_m))
    radius_cells = body.radius_m / cell_m
    is_swept = dilate_mask(is_walkable, radius_cells)
    # The body reaches neither corners nor gaps that are narrower than itself, but their floor is among the solids.
    is_floor = mark_cells(np.abs(tops_m) <= tolerance_m) & ~is_obstacle
    is_floor &= dilate_mask(is_walkable, radius_cells + MAX_FLOOR_DISTANCE_M / cell_m)
    # Where the body would fit on that floor, the builder has rejected it for another reason, such as a step.
    is_rejected = erode_mask(is_swept | is_floor, radius_cells) & ~erode_mask(is_swept, radius_cells)
    is_free = is_swept | (is_floor & ~dilate_mask(is_rejected, radius_cells))
    return FreeSpace(is_free, is_obstacle & ~is_free)
