"""Separates obstacles from floors: an obstacle is something visible that the body cannot step over."""

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.floors import Floors
from wandersplat.navmesh.grid import Grid
from wandersplat.navmesh.jit import jit_kernel
from wandersplat.navmesh.opacity_volume import VisibleGeometry
from wandersplat.navmesh.runs import Runs, compute_cell_starts, compute_component_extents, label_components
from wandersplat.navmesh.surface import ROUGHNESS_M

MAX_FLOATER_SIZE_M = 0.4  # A component that touches no floor, and is smaller along every axis, is removed.
MIN_OBSTACLE_VOLUME_M3 = 0.001  # A smaller component is a blade of grass or noise.
CLUSTER_CELL_M = 0.15
MIN_GLASS_SIZE_M = 0.6  # The minimum width and height of a pane.
MIN_GLASS_AREA_M2 = 0.6
MAX_GLASS_GAP_M = 0.075
FLOOR_OFFSET_M = 0.001  # Voxels below a floor end this far under it, so that the floor is the top of their span.


def find_obstacles(geometry: VisibleGeometry, floors: Floors, grid: Grid, body: Body) -> Runs:
    """Return the solid runs, in any order, without floaters and without what lies within a step above a floor."""
    floor_starts = compute_cell_starts(floors.cells, grid)
    step_m = max(body.climb_m, ROUGHNESS_M)
    opaque, is_on_floor = _subtract_steps(geometry.opaque, floors, floor_starts, step_m)
    is_obstacle = _find_significant_runs(opaque, is_on_floor, label_components(opaque, grid, 1.5 * grid.cell_m), grid)
    # Tall grass and thin branches consist of many small components.
    small_indices = np.flatnonzero(~is_obstacle)
    small = opaque.select(small_indices)
    clusters = _label_clusters(small, grid)
    is_obstacle[small_indices] = _find_significant_runs(small, is_on_floor[small_indices], clusters, grid)
    opaque = opaque.select(is_obstacle)
    glass, _ = _subtract_steps(_find_panes(geometry.glass, grid), floors, floor_starts, step_m)
    return Runs(np.append(opaque.cells, glass.cells), np.vstack([opaque.bounds_m, glass.bounds_m]))


def _find_significant_runs(runs: Runs, is_on_floor: np.ndarray, components: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the (N,) mask of the runs whose component is neither a floater nor noise."""
    is_large = compute_component_extents(runs, components, grid).max(axis=1) >= MAX_FLOATER_SIZE_M
    is_grounded = np.bincount(components, is_on_floor)[components] > 0
    is_visible = _count_voxels(runs, components, grid) * grid.cell_m**3 >= MIN_OBSTACLE_VOLUME_M3
    return (is_large | is_grounded) & is_visible


def _label_clusters(runs: Runs, grid: Grid) -> np.ndarray:
    """Return the (N,) component of each run on a grid whose cells measure `CLUSTER_CELL_M`."""
    factor = round(CLUSTER_CELL_M / grid.cell_m)
    rows, columns = np.divmod(runs.cells, grid.shape[1])
    coarse_cells = rows // factor * grid.shape[1] + columns // factor
    order = np.argsort(coarse_cells, kind="stable")
    clusters = np.empty(len(order), np.int32)
    coarse_runs = Runs(coarse_cells, runs.bounds_m).select(order)
    clusters[order] = order[label_components(coarse_runs, grid, CLUSTER_CELL_M, link_in_cell=True)]
    return clusters


def _find_panes(glass: Runs, grid: Grid) -> Runs:
    """Return the translucent runs that form a pane. Smaller sheets are the fringes of walls, or noise."""
    components = label_components(glass, grid, MAX_GLASS_GAP_M)
    extents_m = compute_component_extents(glass, components, grid)
    is_large = np.minimum(np.hypot(extents_m[:, 0], extents_m[:, 1]), extents_m[:, 2]) >= MIN_GLASS_SIZE_M
    return glass.select(is_large & (_count_voxels(glass, components, grid) * grid.cell_m**2 >= MIN_GLASS_AREA_M2))


def _count_voxels(runs: Runs, components: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the (N,) number of voxels in each run's component."""
    run_lengths = np.diff(runs.bounds_m)[:, 0] / grid.cell_m + 1
    return np.bincount(components, run_lengths)[components]


def _subtract_steps(runs: Runs, floors: Floors, floor_starts: np.ndarray, step_m: float) -> tuple[Runs, np.ndarray]:
    """Remove the range from each floor to `step_m` above it. Also return which remaining runs start at that height."""
    capacity = len(runs.cells) + len(floors.cells)
    remaining = Runs(np.empty(capacity, np.int32), np.empty((capacity, 2), np.float32))
    is_on_floor = np.empty(capacity, bool)
    run_count = _split_runs(*runs, floor_starts, floors.heights_m, step_m, *remaining, is_on_floor)
    return Runs(remaining.cells[:run_count], remaining.bounds_m[:run_count]), is_on_floor[:run_count]


@jit_kernel
def _split_runs(
    cells: np.ndarray,
    bounds: np.ndarray,
    floor_starts: np.ndarray,
    floor_heights: np.ndarray,
    step_m: float,
    split_cells: np.ndarray,
    split_bounds: np.ndarray,
    is_on_floor: np.ndarray,
) -> int:
    split_count = 0
    for run in range(len(cells)):
        bottom = float(bounds[run, 0])
        end_floor = floor_starts[cells[run] + 1]
        step_top = -np.inf
        for floor in range(floor_starts[cells[run]], end_floor + 1):
            floor_z = floor_heights[floor] if floor < end_floor else np.inf
            top = min(bounds[run, 1], floor_z - FLOOR_OFFSET_M)
            if bottom <= top:
                split_cells[split_count] = cells[run]
                split_bounds[split_count, 0] = bottom
                split_bounds[split_count, 1] = top
                is_on_floor[split_count] = bottom < step_top + ROUGHNESS_M
                split_count += 1
            step_top = floor_z + step_m
            bottom = max(bottom, step_top)
    return split_count
