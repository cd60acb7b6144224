"""Resampling of a mask with rectangular pixels to the square cells that a `Ground` requires."""

import math

import numpy as np

from wandersplat.navmesh.grid import validate_grid_size

# With two cells per pixel, every blocked pixel contains a whole cell, so no obstacle disappears.
CELLS_PER_PIXEL = 2
_OVERLAP_TOLERANCE_PX = 1e-6


class ResampledMask:
    """A mask of square cells that covers every walkable pixel, and exceeds them by less than one cell.

    Offsets are measured from the outer corner of element (0, 0). Pixels and cells are (column, row).

    Args:
        walkable: (H, W) walkable pixels.
        pixel_size_m: (2,) width and height of a pixel.

    Attributes:
        cell_m: Side of a cell.
        walkable: Cells that overlap a walkable pixel.

    Raises:
        InputError: If the resampled mask would exceed the maximum grid size.
    """

    def __init__(self, walkable: np.ndarray, pixel_size_m: np.ndarray) -> None:
        self.cell_m = float(pixel_size_m.min()) / CELLS_PER_PIXEL
        extent_cells = np.array(walkable.shape[::-1]) * pixel_size_m / self.cell_m
        validate_grid_size("The resampled image", extent_cells[1], extent_cells[0], self.cell_m)
        self._column_ranges = _compute_pixel_ranges(walkable.shape[1], self.cell_m / pixel_size_m[0])
        self._row_ranges = _compute_pixel_ranges(walkable.shape[0], self.cell_m / pixel_size_m[1])
        resampled_rows = walkable[self._row_ranges[0]] | walkable[self._row_ranges[1]]
        self.walkable = resampled_rows[:, self._column_ranges[0]] | resampled_rows[:, self._column_ranges[1]]

    def find_cells(self, offsets_m: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Return the (B, 2) cells at (B, 2) offsets. On a cell border, select one that overlaps (B, 2) `pixels`."""
        cells = np.floor(offsets_m / self.cell_m).astype(np.int64)
        for axis, (first_pixels, last_pixels) in enumerate((self._column_ranges, self._row_ranges)):
            first_cells = np.searchsorted(last_pixels, pixels[:, axis], "left")
            last_cells = np.searchsorted(first_pixels, pixels[:, axis], "right") - 1
            cells[:, axis] = np.minimum(np.maximum(cells[:, axis], first_cells), last_cells)
        return cells

    def find_overlapping_pixels(self, offsets_m: np.ndarray) -> np.ndarray:
        """Return the (B, 4, 2) pixels, with repetitions, that overlap the cells at (B, 2) offsets."""
        last_cell = np.array(self.walkable.shape[::-1]) - 1
        cells = np.clip(np.floor(offsets_m / self.cell_m), 0, last_cell).astype(np.int64)
        columns = self._column_ranges[:, cells[:, 0]].T
        rows = self._row_ranges[:, cells[:, 1]].T
        return np.stack([np.tile(columns, 2), np.repeat(rows, 2, axis=1)], axis=-1)


def _compute_pixel_ranges(pixel_count: int, cell_px: float) -> np.ndarray:
    """Return (2, C) indices: the first and the last pixel that each cell overlaps along one axis."""
    cell_count = math.ceil((pixel_count - _OVERLAP_TOLERANCE_PX) / cell_px)
    edges_px = np.arange(cell_count + 1) * cell_px
    ranges = np.floor([edges_px[:-1] + _OVERLAP_TOLERANCE_PX, edges_px[1:] - _OVERLAP_TOLERANCE_PX])
    return np.minimum(ranges, pixel_count - 1).astype(np.int64)
