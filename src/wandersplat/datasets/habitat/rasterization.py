"""Converts the triangles of a Habitat navigation mesh into strips.

Every cell that a triangle overlaps is walkable, so no passage closes and no point of the mesh is off the ground. The
mesh is already eroded, so its obstacles are several cells wide and survive. x and y are in cells.
"""

import numpy as np

from wandersplat.datasets.habitat.navmesh_file import HabitatNavMesh
from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import MAX_CELLS, Grid, create_grid
from wandersplat.navmesh.strips import NavMeshData, label_regions
from wandersplat.utils.errors import InputError
from wandersplat.utils.ranges import expand_ranges

FINE_CELL_M = 0.025
COARSE_CELL_M = 0.05
MAX_FINE_AREA_M2 = 2500.0
MAX_SAMPLE_COUNT = 25_000_000  # Cells summed over all triangles. It bounds the memory and the run time.
MIN_RADIUS_CELLS = 1.5  # An obstacle of twice this width covers a whole cell at any angle.
LEVEL_GAP_FRACTION = 2 / 3  # Of the agent's height. Surfaces in one cell that are nearer than this are one level.
MIN_TRIANGLE_AREA_CELLS = 1e-3
BOUNDARY_TOLERANCE_CELLS = 1e-3  # Covers the float32 rounding of a vertex on a cell boundary.
EXTRAPOLATED_WEIGHT = 1e-6


def rasterize_navmesh(navmesh: HabitatNavMesh, body: Body) -> NavMeshData:
    """Return the strips of a navigation mesh, whose largest island is the main region.

    Raises:
        InputError: If the mesh is too large, has no area, or is eroded by too small a radius for its cells.
    """
    grid = _select_grid(navmesh)
    triangles = (navmesh.triangles_m - grid.origin_m) / [grid.cell_m, grid.cell_m, 1.0]
    level_gap_m = LEVEL_GAP_FRACTION * navmesh.agent_height_m
    cells, heights_m = _merge_levels(*_sample_triangles(triangles, grid.shape[1]), level_gap_m)

    # Levels are `level_gap_m` apart, so at most one in an adjacent cell is within half of that.
    right_links = _link_levels(cells, heights_m, 1, level_gap_m / 2)
    upper_links = _link_levels(cells, heights_m, grid.shape[1], level_gap_m / 2)
    first_levels = np.arange(len(cells))
    (left_levels,) = (right_links >= 0).nonzero()
    first_levels[right_links[left_levels]] = left_levels
    while not np.array_equal(ancestors := first_levels[first_levels], first_levels):  # Pointer jumping.
        first_levels = ancestors
    is_first = first_levels == np.arange(len(cells))
    level_strips = (np.cumsum(is_first) - 1)[first_levels]
    lengths = np.bincount(level_strips)
    rows, columns = np.divmod(cells[is_first], grid.shape[1])

    has_upper = upper_links >= 0
    join_keys = np.unique(level_strips[has_upper] * len(lengths) + level_strips[upper_links[has_upper]])
    joins = np.column_stack(np.divmod(join_keys, len(lengths))).astype(np.int32)
    return NavMeshData(
        frame=np.array([*grid.origin_m, grid.cell_m, body.climb_m, body.height_m]),
        shape=np.array(grid.shape, np.int64),
        extents=np.column_stack([rows, columns, columns + lengths]).astype(np.int32),
        joins=joins,
        regions=label_regions(joins, lengths),
        heights=heights_m[np.argsort(level_strips, kind="stable")].astype(np.float32),
        solid_cells=np.empty(0, np.int32),
        solid_spans=np.empty((0, 2), np.float32),
    )


def _select_grid(navmesh: HabitatNavMesh) -> Grid:
    min_corner_m = navmesh.triangles_m.min(axis=(0, 1))
    max_corner_m = navmesh.triangles_m.max(axis=(0, 1))
    area_m2 = np.abs(_compute_normals(navmesh.triangles_m)[:, 2]).sum() / 2
    fine_cell_count = np.prod((max_corner_m - min_corner_m)[:2] / FINE_CELL_M + 4)
    cell_m = FINE_CELL_M if area_m2 <= MAX_FINE_AREA_M2 and fine_cell_count <= MAX_CELLS else COARSE_CELL_M
    grid = create_grid("The navigation mesh", min_corner_m, max_corner_m, cell_m)
    if navmesh.agent_radius_m < MIN_RADIUS_CELLS * cell_m:
        raise InputError(
            f"The navigation mesh was built for an agent radius of {navmesh.agent_radius_m:.3g} m, so its walls may be "
            f"thinner than the cells of {cell_m} m. Build it with a radius of at least 0.1 m."
        )
    # The polygons' vertices lie on the lattice that the mesh was built on, so cell boundaries are aligned with it.
    vertex_m = navmesh.triangles_m[0, 0]
    grid.origin_m[:2] -= (grid.origin_m[:2] - vertex_m[:2]) % cell_m
    return grid


def _compute_normals(triangles: np.ndarray) -> np.ndarray:
    """Return the (T, 3) normals of (T, 3, 3) triangles, with a length of twice the area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def _sample_triangles(triangles: np.ndarray, column_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the flat cell index, the height and the weight of each overlap of a triangle and a cell."""
    normals = _compute_normals(triangles)
    has_area = np.abs(normals[:, 2]) >= 2 * MIN_TRIANGLE_AREA_CELLS
    triangles = triangles[has_area]
    slopes = -normals[has_area, :2] / normals[has_area, 2:]
    min_corners = triangles.min(axis=1)
    max_corners = triangles.max(axis=1)

    # A run is the part of one triangle in one row. Its temporary arrays are larger than those of a cell.
    run_triangles, rows = _list_cells(min_corners[:, 1], max_corners[:, 1], MAX_SAMPLE_COUNT // 8)
    corners = triangles[run_triangles]
    runs, columns = _list_cells(*_clip_to_rows(corners, rows, rows + 1), MAX_SAMPLE_COUNT)
    if not len(runs):
        raise InputError("The navigation mesh has no walkable area. Check that it is in metres with +Y up.")
    slopes = slopes[run_triangles]
    offsets = np.column_stack([np.full(len(rows), 0.5), rows + 0.5]) - corners[:, 0, :2]
    first_column_heights_m = corners[:, 0, 2] + (slopes * offsets).sum(axis=1)
    heights_m = first_column_heights_m[runs] + slopes[runs, 0] * columns
    heights_m = heights_m.clip(min_corners[run_triangles, 2][runs], max_corners[run_triangles, 2][runs])
    min_center_x, max_center_x = _clip_to_rows(corners, rows + 0.5, rows + 0.5)
    contains_center = (min_center_x[runs] <= columns + 0.5) & (columns + 0.5 <= max_center_x[runs])
    weights = np.where(contains_center, np.float32(1), np.float32(EXTRAPOLATED_WEIGHT))
    return rows[runs] * column_count + columns, heights_m, weights


def _list_cells(starts: np.ndarray, ends: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the interval index and the cell of each overlap of an interval and a cell, along one axis."""
    first_cells = np.floor(starts + BOUNDARY_TOLERANCE_CELLS).astype(np.int64)
    counts = np.maximum(np.ceil(ends - BOUNDARY_TOLERANCE_CELLS).astype(np.int64) - first_cells, 0)
    if counts.sum() > max_count:
        raise InputError(
            f"The navigation mesh's triangles cover too many cells: the limit is {MAX_SAMPLE_COUNT:,}, or about "
            "50,000 m². Check that it is in metres, or split the scene."
        )
    return expand_ranges(first_cells, counts)


def _clip_to_rows(corners: np.ndarray, min_y: np.ndarray, max_y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) minimum and maximum x of (N, 3, 3) triangles between `min_y` and `max_y`; inverted if empty."""
    min_x = np.full(len(corners), np.inf)
    max_x = np.full(len(corners), -np.inf)
    for edge in range(3):
        start_x, start_y, _ = corners[:, edge].T
        end_x, end_y, _ = corners[:, edge - 1].T
        low_y = np.maximum(np.minimum(start_y, end_y), min_y)
        high_y = np.minimum(np.maximum(start_y, end_y), max_y)
        is_crossed = (low_y <= high_y) & (start_y != end_y)  # The other two edges supply a horizontal edge's ends.
        x_per_y = (end_x - start_x) / np.where(is_crossed, end_y - start_y, 1.0)
        for y in (low_y, high_y):
            x = start_x + (y - start_y) * x_per_y
            np.minimum(min_x, x, out=min_x, where=is_crossed)
            np.maximum(max_x, x, out=max_x, where=is_crossed)
    return min_x, max_x


def _merge_levels(
    cells: np.ndarray, heights_m: np.ndarray, weights: np.ndarray, level_gap_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell and the mean height of each level of each cell, sorted by cell and then by height."""
    order = np.argsort(_compute_sort_keys(cells, heights_m), kind="stable")
    cells = cells[order]
    heights_m = heights_m[order]
    weights = weights[order]
    is_first = np.concatenate([[True], (np.diff(cells) > 0) | (np.diff(heights_m) > level_gap_m)])
    levels = np.cumsum(is_first) - 1
    return cells[is_first], np.bincount(levels, weights * heights_m) / np.bincount(levels, weights)


def _compute_sort_keys(cells: np.ndarray, heights_m: np.ndarray) -> np.ndarray:
    """Return int64 keys that order by cell, and then by height in steps of a micrometre, up to 4 km."""
    return (cells << 32) + (heights_m.clip(0, 4000) * 1e6).astype(np.int64)


def _link_levels(cells: np.ndarray, heights_m: np.ndarray, cell_offset: int, max_step_m: float) -> np.ndarray:
    """Return the index of each level's continuation in the cell at `cell_offset`, or -1."""
    lowest_keys = _compute_sort_keys(cells + cell_offset, heights_m - max_step_m)
    candidates = np.searchsorted(_compute_sort_keys(cells, heights_m), lowest_keys).clip(max=len(cells) - 1)
    is_linked = (cells[candidates] == cells + cell_offset) & (np.abs(heights_m[candidates] - heights_m) < max_step_m)
    return np.where(is_linked, candidates, -1)
