"""The floor levels of a scene: the ground that each one contains, and the level that a position belongs to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from wandersplat.navmesh import Ground

HEIGHT_TOLERANCE_M = 0.3  # Two heights that differ by less belong to the same surface.
MAX_LEVEL_OFFSET_M = 1.5  # On a slope, a position that is further above or below a level belongs to another one.


class CellType(IntEnum):
    """The content of one cell of a walkable map."""

    BLOCKED = 0
    MAIN_REGION = 1
    DISCONNECTED = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class FloorLevel:
    """The ground around one height, with at most one surface per cell. Columns run along +X, and rows along +Y.

    Attributes:
        z_m: The height at which the level was selected.
        heights_m: (rows, columns) world heights, NaN where the level has no ground.
        is_main_region: (rows, columns) mask of the ground's main region.
        corner_m: (2,) world position of the outer corner of cell (0, 0).
        cell_m: Side length of a cell.
    """

    z_m: float
    heights_m: np.ndarray
    is_main_region: np.ndarray
    corner_m: np.ndarray
    cell_m: float

    @classmethod
    def from_ground(cls, ground: Ground, z_m: float) -> FloorLevel:
        """Return the level of `ground` at the floor height `z_m`, as `Ground.get_height_map` selects it."""
        heights_m, is_main_region = ground.get_height_map(z_m)
        return cls(
            z_m=float(z_m),
            heights_m=heights_m,
            is_main_region=is_main_region,
            corner_m=ground.corner_m,
            cell_m=ground.cell_m,
        )

    @cached_property
    def cell_types(self) -> np.ndarray:
        """The (rows, columns) uint8 `CellType` of each cell."""
        cell_types = np.isfinite(self.heights_m) * np.uint8(CellType.DISCONNECTED)
        cell_types[self.is_main_region] = CellType.MAIN_REGION
        return cell_types

    def find_cells(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (...,) rows and columns of (..., 2) or (..., 3) world points, clamped to the grid."""
        row_count, column_count = self.heights_m.shape
        grid_xy = (points_m[..., :2] - self.corner_m) / self.cell_m
        rows = grid_xy[..., 1].clip(0, row_count - 1).astype(np.intp)
        columns = grid_xy[..., 0].clip(0, column_count - 1).astype(np.intp)
        return rows, columns

    def contains_positions(self, positions_m: np.ndarray) -> np.ndarray:
        """Return whether each of (..., 3) positions on the ground is on this level, and not above or below it."""
        level_offsets_m = np.abs(positions_m[..., 2] - self.z_m)
        surface_offsets_m = np.abs(positions_m[..., 2] - self.heights_m[self.find_cells(positions_m)])
        is_on_surface = (surface_offsets_m <= HEIGHT_TOLERANCE_M) & (level_offsets_m <= MAX_LEVEL_OFFSET_M)
        # A position on the edge of the ground can round into an empty cell, so the level's own height always counts.
        return is_on_surface | (level_offsets_m <= HEIGHT_TOLERANCE_M)

    def find_nearest_position(self, point_xy_m: np.ndarray, *, max_shift_m: float) -> np.ndarray | None:
        """Project a point onto this level.

        Args:
            point_xy_m: (2,) world point.
            max_shift_m: Maximum horizontal distance between the point and the cell that it moves to.

        Returns:
            The (3,) centre of the nearest walkable cell, or None if no cell is in range.
        """
        row, column = self.find_cells(point_xy_m)
        radius_cells = math.ceil(max_shift_m / self.cell_m)
        first_row = max(int(row) - radius_cells, 0)
        first_column = max(int(column) - radius_cells, 0)
        window_m = self.heights_m[first_row : row + radius_cells + 1, first_column : column + radius_cells + 1]
        rows, columns = np.nonzero(np.isfinite(window_m))
        centres_m = self.corner_m + (np.column_stack([columns + first_column, rows + first_row]) + 0.5) * self.cell_m
        distances_m = np.linalg.norm(centres_m - point_xy_m, axis=1)
        if distances_m.min(initial=math.inf) > max_shift_m + self.cell_m:
            return None
        nearest_index = distances_m.argmin()
        return np.append(centres_m[nearest_index], window_m[rows[nearest_index], columns[nearest_index]])


def group_by_floor_level(ground: Ground, positions_m: np.ndarray) -> list[tuple[FloorLevel, np.ndarray]]:
    """Partition positions by floor level.

    Args:
        ground: The scene's ground.
        positions_m: (N, 3) finite positions on the ground.

    Returns:
        Each level, with the indices of the positions that it contains. Every index occurs once.
    """
    groups = []
    pending_indices = np.argsort(positions_m[:, 2], kind="stable")
    while len(pending_indices):
        # The most frequent height is that of a floor, whereas the lowest or the median one may be on a staircase.
        heights_m = positions_m[pending_indices, 2]
        window_ends = np.searchsorted(heights_m, heights_m + HEIGHT_TOLERANCE_M, "right")
        window_start = np.argmax(window_ends - np.arange(len(heights_m)))
        level = FloorLevel.from_ground(ground, heights_m[(window_start + window_ends[window_start]) // 2])
        is_on_level = level.contains_positions(positions_m[pending_indices])
        groups.append((level, pending_indices[is_on_level]))
        pending_indices = pending_indices[~is_on_level]
    return groups
