"""The navigation mesh as strips: runs of walkable cells along x, each on one floor level.

Connected strips in adjacent rows share a portal, which is as wide as their overlap. Strips may overlap vertically,
which represents multiple floor levels. A node in the public API is the index of a strip.

Kernels measure x and y in cells: cell (row, column) covers [column, column + 1] x [row, row + 1]. Heights are in metres
above the grid's origin.
"""

import math
from dataclasses import dataclass

import numpy as np

from wandersplat.navmesh.jit import jit_helper

MAIN_REGION = 0
BUCKET_CELLS = 32  # A distance field indexes each strip in buckets of this length.
POSITION_TOLERANCE_CELLS = 1e-3

# Columns of `NavMeshTables.strips`. A strip's portals to the previous row are in [FIRST_DOWN_PORTAL, FIRST_UP_PORTAL).
# Its portals to the next row follow, up to FIRST_DOWN_PORTAL of the next strip.
ROW, START, END, FIRST_CELL, FIRST_BUCKET, FIRST_DOWN_PORTAL, FIRST_UP_PORTAL, REGION = range(8)
# Columns of `NavMeshTables.portals`. The corner index is -1 for an end that is not a corner.
LEFT, RIGHT, NEIGHBOR, LEFT_CORNER, RIGHT_CORNER = range(5)
# Columns of `NavMeshTables.corners`. A corner is a grid point at which one of the four cells is blocked.
# SOLID_X and SOLID_Y are the signs of the direction to that cell.
CORNER_X, CORNER_Y, SOLID_X, SOLID_Y, LOWER_STRIP, UPPER_STRIP = range(6)
# Entries of `NavMeshData.frame`.
ORIGIN_X, ORIGIN_Y, ORIGIN_Z, CELL_SIZE, BODY_CLIMB, BODY_HEIGHT = range(6)


@dataclass(frozen=True, eq=False)
class NavMeshData:
    """The output of a builder. The field names are the keys of the stored archive.

    Attributes:
        frame: (6,) float64 grid origin, cell size, and the body's maximum step and height, in metres.
        shape: (2,) int64 row count and column count.
        extents: (S, 3) int32 row, first column and exclusive end column of each strip, sorted by row.
        joins: (P, 2) int32 strip in the lower row and strip in the upper row of each portal.
        regions: (S,) int32 connected component of each strip.
        heights: (N,) float32 height of each walkable cell, in strip order.
        solid_cells: (M,) int32 flat cell index of each obstacle, ascending. Surfaces outside the main region count as
            obstacles.
        solid_spans: (M, 2) float32 bottom and top of each obstacle.
    """

    frame: np.ndarray
    shape: np.ndarray
    extents: np.ndarray
    joins: np.ndarray
    regions: np.ndarray
    heights: np.ndarray
    solid_cells: np.ndarray
    solid_spans: np.ndarray


class NavMeshTables:
    """Lookup tables for the kernels, derived from a `NavMeshData`.

    Attributes:
        strips: (S + 1, 8) int32. The last row only terminates the index ranges.
        portals: (2 P, 5) int32. Each portal is listed once for each of its two strips.
        corners: (C, 6) int32.
        row_starts: (row count + 1,) index of the first strip of each row.
        max_portal_count: The maximum number of portals on one side of a strip.
        region_areas_m2: (R,) area of each region.
    """

    def __init__(self, navmesh: NavMeshData) -> None:
        rows, starts, ends = navmesh.extents.T
        lower, upper = navmesh.joins.T
        left = np.maximum(starts[lower], starts[upper])
        right = np.minimum(ends[lower], ends[upper])

        corner_ids = np.full((2, len(lower)), -1)
        corners = np.empty((0, 6), np.int32)
        for side, (portal_x, strip_x, solid_x) in enumerate([(left, starts, -1), (right, ends, 1)]):
            indices = np.flatnonzero(strip_x[lower] != strip_x[upper])
            corner_ids[side, indices] = len(corners) + np.arange(len(indices))
            solid_y = np.where(strip_x[upper[indices]] == portal_x[indices], 1, -1)
            side_corners = np.column_stack(
                [
                    portal_x[indices],
                    rows[upper[indices]],
                    np.full(len(indices), solid_x),
                    solid_y,
                    lower[indices],
                    upper[indices],
                ]
            )
            corners = np.concatenate([corners, side_corners.astype(np.int32)])

        # Side 2 s is the lower edge of strip s, and side 2 s + 1 is its upper edge.
        sides = np.concatenate([2 * upper.astype(np.int64), 2 * lower.astype(np.int64) + 1])
        portals = np.concatenate([np.column_stack([left, right, neighbor, *corner_ids]) for neighbor in (lower, upper)])
        portal_counts = np.bincount(sides, minlength=2 * len(rows))
        portal_offsets = _compute_offsets(portal_counts)
        bucket_counts = -((starts - ends) // BUCKET_CELLS)  # Ceiling division.

        self.strips = np.zeros((len(rows) + 1, 8), np.int32)
        self.strips[:-1, :3] = navmesh.extents
        self.strips[:, FIRST_CELL] = _compute_offsets(ends - starts)
        self.strips[:, FIRST_BUCKET] = _compute_offsets(bucket_counts)
        self.strips[:, FIRST_DOWN_PORTAL] = portal_offsets[::2]
        self.strips[:-1, FIRST_UP_PORTAL] = portal_offsets[1::2]
        self.strips[:-1, REGION] = navmesh.regions
        self.portals = np.ascontiguousarray(portals[np.lexsort((portals[:, LEFT], sides))], np.int32)
        self.corners = np.ascontiguousarray(corners)
        self.row_starts = np.searchsorted(rows, np.arange(navmesh.shape[0] + 1))
        self.max_portal_count = int(portal_counts.max(initial=0))
        self.region_areas_m2 = np.bincount(navmesh.regions, weights=ends - starts) * navmesh.frame[CELL_SIZE] ** 2


def _compute_offsets(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts)])


def label_regions(edges: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Label the connected components of a graph in descending order of total weight.

    Args:
        edges: (E, 2) vertex indices.
        weights: (V,) weight of each vertex.

    Returns:
        (V,) int32 labels.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(weights), len(weights)))
    _, labels = connected_components(graph, directed=False)
    order = np.argsort(-np.bincount(labels, weights=weights), kind="stable")
    return np.argsort(order).astype(np.int32)[labels]


@jit_helper
def find_insertion_index(sorted_values: np.ndarray, value: int) -> int:
    """Return the index of the first entry that is not less than `value`, like `np.searchsorted` without allocation."""
    low = 0
    high = len(sorted_values)
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@jit_helper
def get_portal_range(strips: np.ndarray, strip: int, row_step: int) -> tuple[int, int]:
    """Return the index range of a strip's portals to the next row (`row_step` 1) or the previous row (-1)."""
    if row_step > 0:
        return strips[strip, FIRST_UP_PORTAL], strips[strip + 1, FIRST_DOWN_PORTAL]
    return strips[strip, FIRST_DOWN_PORTAL], strips[strip, FIRST_UP_PORTAL]


@jit_helper
def get_nearest_column(strips: np.ndarray, strip: int, x: float) -> int:
    """Return the column of the strip's cell that is nearest to `x`."""
    return math.floor(min(max(x, strips[strip, START]), strips[strip, END] - 1))


@jit_helper
def find_neighbor(strips: np.ndarray, portals: np.ndarray, strip: int, column: int, step_x: int, step_y: int) -> int:
    """Return the strip that contains the adjacent cell along one axis, or -1 if that cell is blocked."""
    if step_y == 0:
        return strip if strips[strip, START] <= column + step_x < strips[strip, END] else -1
    first_portal, end_portal = get_portal_range(strips, strip, step_y)
    for portal in range(first_portal, end_portal):
        if column < portals[portal, RIGHT]:
            return portals[portal, NEIGHBOR] if column >= portals[portal, LEFT] else -1
    return -1


@jit_helper
def _interpolate_along_strip(strips: np.ndarray, heights: np.ndarray, strip: int, x: float) -> float:
    column = get_nearest_column(strips, strip, x - 0.5)
    cell = strips[strip, FIRST_CELL] + column - strips[strip, START]
    if column + 1 == strips[strip, END]:
        return heights[cell]
    return heights[cell] + max(x - 0.5 - column, 0.0) * (heights[cell + 1] - heights[cell])


@jit_helper
def interpolate_height(
    strips: np.ndarray, portals: np.ndarray, heights: np.ndarray, strip: int, x: float, y: float
) -> float:
    """Return the height at a point of a strip, interpolated bilinearly between cell centres."""
    z = _interpolate_along_strip(strips, heights, strip, x)
    offset_y = y - strips[strip, ROW] - 0.5
    column = get_nearest_column(strips, strip, x)
    neighbor = find_neighbor(strips, portals, strip, column, np.int64(0), 1 if offset_y > 0 else -1)
    if neighbor < 0:
        return z
    return z + abs(offset_y) * (_interpolate_along_strip(strips, heights, neighbor, x) - z)


@jit_helper
def is_on_strip(strips: np.ndarray, strip: int, x: float, y: float) -> bool:
    """Return whether `strip` is a valid index and contains the point. This is the kernels' only bounds check."""
    if not 0 <= strip < len(strips) - 1:
        return False
    is_inside_x = strips[strip, START] - POSITION_TOLERANCE_CELLS <= x <= strips[strip, END] + POSITION_TOLERANCE_CELLS
    return is_inside_x and abs(y - strips[strip, ROW] - 0.5) <= 0.5 + POSITION_TOLERANCE_CELLS
