"""The horizontal grid on which a navigation mesh is built."""

from typing import NamedTuple

import numpy as np

from wandersplat.utils.errors import InputError

MAX_CELLS = 50_000_000
CELL_SIZES_M = (0.05, 0.1, 0.15)  # For squares of up to 350, 700 and 1,060 m.
MAX_HEIGHT_M = 2000.0  # float32 heights are accurate to 0.1 mm up to this height.
MAX_COORDINATE_M = 1e8


class Grid(NamedTuple):
    """A grid of square cells. Cell (row, column) has the flat index `row * shape[1] + column`."""

    origin_m: np.ndarray  # (3,) world position of the corner of cell (0, 0), at height 0
    shape: tuple[int, int]  # row count and column count
    cell_m: float


def create_grid(subject: str, min_corner_m: np.ndarray, max_corner_m: np.ndarray, cell_m: float | None) -> Grid:
    """Return a grid that covers a bounding box, with a border of empty cells.

    Args:
        subject: Names the geometry in error messages, such as "The mesh".
        min_corner_m: (3,) minimum corner of the box.
        max_corner_m: (3,) maximum corner of the box.
        cell_m: Cell size, or None for the smallest of `CELL_SIZES_M` that stays within `MAX_CELLS`.

    Raises:
        InputError: If `cell_m` is out of range, or the box is too large or too far from the origin.
    """
    width_m, depth_m, height_m = (max_corner_m - min_corner_m).tolist()
    if cell_m is None:
        valid_sizes_m = (size for size in CELL_SIZES_M if (depth_m / size + 4) * (width_m / size + 4) <= MAX_CELLS)
        cell_m = next(valid_sizes_m, CELL_SIZES_M[-1])
    validate_cell_size(cell_m)
    validate_grid_size(subject, depth_m / cell_m + 4, width_m / cell_m + 4, cell_m)
    if height_m > MAX_HEIGHT_M or np.abs(min_corner_m).max() > MAX_COORDINATE_M:
        raise InputError(
            f"{subject} extends from {min_corner_m} to {max_corner_m}, over the limits of {MAX_HEIGHT_M:.0f} m in "
            "height and 1e8 m from the origin. Check that it is in metres, and remove distant outliers."
        )
    # Round coordinates fall on cell centres, where a rounding error cannot move a wall into the adjacent cell.
    origin_xy_m = (np.round(min_corner_m[:2] / cell_m) - 1.5) * cell_m
    origin_m = np.append(origin_xy_m, min_corner_m[2])
    column_count, row_count = ((max_corner_m - origin_m)[:2] / cell_m).astype(int) + 3
    return Grid(origin_m, (int(row_count), int(column_count)), float(cell_m))


def validate_grid_size(subject: str, row_count: float, column_count: float, cell_m: float) -> None:
    """Raise an `InputError` that names `subject` if a grid would have more than `MAX_CELLS` cells."""
    if row_count * column_count > MAX_CELLS:
        raise InputError(
            f"{subject} spans {column_count * cell_m:.4g} x {row_count * cell_m:.4g} m, over the limit of "
            f"{MAX_CELLS:,} cells of {cell_m} m. Check that it is in metres, remove distant outliers, or use larger "
            "cells."
        )


def validate_cell_size(cell_m: float) -> None:
    """Raise an `InputError` if `cell_m` is outside the supported range."""
    if not 0.001 <= cell_m <= 10:
        raise InputError(f"cell_m is {cell_m!r}, expected a size from 0.001 to 10 m, such as 0.05.")
