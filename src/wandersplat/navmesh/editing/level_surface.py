"""The surface that a top-down view of one floor level shows, and the list of a ground's floor levels."""

import numpy as np
from scipy import ndimage

from wandersplat.navmesh.editing.cell_graph import list_cells
from wandersplat.navmesh.editing.free_space import interpolate_heights
from wandersplat.navmesh.ground import Ground
from wandersplat.navmesh.levels import LEVEL_TOLERANCE_M, MAX_FURNITURE_AREA_M2
from wandersplat.navmesh.strips import MAIN_REGION

# A main region that overlaps itself on less of its area is one sloping level, with a bridge or a porch.
MAX_OVERLAP_FRACTION = 0.1
MAX_HOLE_RADIUS_M = 1.0  # A lower surface that is this close to the main region shows through a hole in it.
MIN_HIDDEN_DEPTH_M = 0.5
MAX_SAMPLE_COUNT = 2000
MAX_LEVEL_COUNT = 8


def compute_level_surface(ground: Ground, z_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return `Ground.get_height_map(z_m)`, with the whole of a slope and without the surfaces under the floor."""
    heights_m, is_main = ground.get_height_map(z_m)
    if not is_main.any():
        return heights_m, is_main
    _add_rest_of_slope(ground, heights_m, is_main)
    is_other = np.isfinite(heights_m) & ~is_main
    if is_other.any():
        distances_cells, nearest_cells = ndimage.distance_transform_edt(~is_main, return_indices=True)
        is_lower = heights_m < heights_m[tuple(nearest_cells)] - MIN_HIDDEN_DEPTH_M
        heights_m[is_other & is_lower & (distances_cells * ground.cell_m <= MAX_HOLE_RADIUS_M)] = np.nan
    return heights_m, is_main


def find_floor_levels(ground: Ground) -> list[float]:
    """Return a height for each floor level that is larger than furniture. The first is that of the main floor."""
    rows, columns, heights_m, regions = list_cells(ground.navmesh)
    is_large = np.bincount(regions) * ground.cell_m**2 >= MAX_FURNITURE_AREA_M2
    indices = np.flatnonzero(is_large[regions] | (regions == MAIN_REGION))
    stride = len(indices) // MAX_SAMPLE_COUNT + 1
    indices = indices[::stride]
    levels_m = [estimate_main_floor_z_m(ground)]
    while len(levels_m) < MAX_LEVEL_COUNT:
        surface_m, _ = compute_level_surface(ground, levels_m[-1])
        is_shown = np.abs(surface_m[rows[indices], columns[indices]] - heights_m[indices]) <= LEVEL_TOLERANCE_M
        indices = indices[~is_shown & (np.abs(heights_m[indices] - levels_m[-1]) > LEVEL_TOLERANCE_M)]
        if not len(indices):
            break
        z_m, sample_count = _find_most_frequent_height(heights_m[indices])
        if sample_count * stride * ground.cell_m**2 < MAX_FURNITURE_AREA_M2:
            break
        levels_m.append(z_m)
    return levels_m


def estimate_main_floor_z_m(ground: Ground) -> float:
    """Return the most frequent height of the main region. The median may be on a staircase."""
    positions_m, _ = ground.sample_points(np.random.default_rng(0), MAX_SAMPLE_COUNT)
    return _find_most_frequent_height(positions_m[:, 2])[0]


def _find_most_frequent_height(heights_m: np.ndarray) -> tuple[float, int]:
    """Return the median of the height band with the most samples, and their number."""
    heights_m = np.sort(heights_m)
    counts = np.searchsorted(heights_m, heights_m + LEVEL_TOLERANCE_M, "right") - np.arange(len(heights_m))
    first_index = counts.argmax()
    return float(heights_m[first_index + counts[first_index] // 2]), int(counts[first_index])


def _add_rest_of_slope(ground: Ground, heights_m: np.ndarray, is_main: np.ndarray) -> None:
    """Add the main region's cells that are missing only because the region overlaps itself somewhere else."""
    rows, columns, cell_heights_m, regions = list_cells(ground.navmesh)
    cells = np.ravel_multi_index((rows, columns), heights_m.shape)[regions == MAIN_REGION]
    cell_heights_m = cell_heights_m[regions == MAIN_REGION]
    surface_counts = np.bincount(cells, minlength=heights_m.size).reshape(heights_m.shape)
    if np.count_nonzero(surface_counts > 1) > MAX_OVERLAP_FRACTION * np.count_nonzero(surface_counts):
        return
    labels, _ = ndimage.label((surface_counts > 0) & ~is_main)
    is_large = np.bincount(labels.ravel()) * ground.cell_m**2 >= MAX_FURNITURE_AREA_M2
    is_missing = (labels > 0) & is_large[labels]
    if not is_missing.any():
        return
    is_added = is_missing.ravel()[cells]
    cells = cells[is_added]
    cell_heights_m = cell_heights_m[is_added]
    heights_m.ravel()[cells] = cell_heights_m
    is_main |= is_missing
    # Of overlapping surfaces, the one that continues the surrounding floor is written last.
    expected_m = interpolate_heights(np.where(is_main & ~(is_missing & (surface_counts > 1)), heights_m, np.nan))
    order = np.argsort(-np.abs(cell_heights_m - expected_m.ravel()[cells]), kind="stable")
    heights_m.ravel()[cells[order]] = cell_heights_m[order]
