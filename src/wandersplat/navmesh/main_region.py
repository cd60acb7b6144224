"""Detects a floor above the region that scored highest.

A reflection, a slab, a basement or terrain can form a large walkable surface under the real floor. Height cannot
separate the two, because a roof also lies above a floor. Obstacles can: walls and furniture stand on a floor, while a
roof and a slab are bare. A region's obstacle area is the vertical area of the obstacles along its boundary.
"""

import math

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import Grid
from wandersplat.navmesh.jit import jit_kernel
from wandersplat.navmesh.levels import LEVEL_TOLERANCE_M, MAX_FURNITURE_HEIGHT_M
from wandersplat.navmesh.spans import Spans
from wandersplat.navmesh.strips import MAIN_REGION, find_insertion_index
from wandersplat.navmesh.surface import Surface

MIN_FLOOR_AREA_M2 = 2.0
MAX_SAMPLE_COUNT = 20_000

PROBE_MARGIN_M = 0.3  # Obstacles are detected up to this distance beyond the body's radius.
MAX_OBSTACLE_HEIGHT_M = 2.0  # Taller obstacles are clamped. A wall still counts twice as much as a parapet.
MIN_OBSTACLE_AREA_M2 = 2.0  # A smaller area is noise.

# The ratio of obstacle areas that an upper level needs to replace the lower one. A reflection has the same walls as
# the floor but no furniture, so a tie selects the upper level. A furnished lower level is a floor in its own right.
UNFURNISHED_AREA_RATIO = 0.8
FURNISHED_AREA_RATIO = 1.5

# A bare region is a crawl space if this fraction of it has another region less than a room's height above.
MIN_ROOM_HEIGHT_M = 2.1
CRAWL_SPACE_FRACTION = 0.4


def find_floor_region(
    spans: Spans, surface: Surface, walkable_spans: np.ndarray, regions: np.ndarray, grid: Grid, body: Body
) -> int:
    """Return the region of the real floor: `MAIN_REGION`, unless that lies under the floor.

    Args:
        spans: The solid heightfield.
        surface: Its walkable surface.
        walkable_spans: (N,) indices of the walkable spans.
        regions: (N,) region of each walkable span. Regions are numbered in descending order of their score.
        grid: The grid of the heightfield.
        body: The traversal limits.
    """
    is_large_region = np.bincount(regions) * grid.cell_m**2 >= MIN_FLOOR_AREA_M2
    region_count = len(is_large_region)
    if not is_large_region[MAIN_REGION + 1 :].any():
        return MAIN_REGION
    main_spans = walkable_spans[regions == MAIN_REGION]

    obstacle_heights_m = np.zeros((len(walkable_spans), 2), np.float32)
    probe_cells = math.ceil((body.radius_m + PROBE_MARGIN_M) / grid.cell_m)
    _measure_obstacles(
        *spans, *surface, walkable_spans, grid.shape[1], probe_cells, body.climb_m, body.height_m, obstacle_heights_m
    )
    boundary = np.flatnonzero(obstacle_heights_m[:, 0])
    is_counted = regions[boundary] == MAIN_REGION
    is_candidate = is_large_region[regions[boundary]] & ~is_counted
    candidate_spans = walkable_spans[boundary[is_candidate]]
    is_counted[is_candidate] = _is_above_main_level(spans, surface, main_spans, candidate_spans, grid)
    boundary = boundary[is_counted]

    def sum_by_region(values: np.ndarray) -> np.ndarray:
        return np.bincount(regions[boundary], values, region_count)

    obstacle_areas_m2 = sum_by_region(obstacle_heights_m[boundary, 0] * grid.cell_m)
    furniture_areas_m2 = sum_by_region(obstacle_heights_m[boundary, 1] * grid.cell_m)
    main_area_m2 = obstacle_areas_m2[MAIN_REGION]
    upper_regions = np.setdiff1d(regions[boundary], [MAIN_REGION])
    if len(upper_regions):
        # Narrow doorways can split the floor into several regions, so all regions at one height count together.
        height_sums_m = sum_by_region(surface.heights[walkable_spans[boundary]])
        heights_m = height_sums_m[upper_regions] / sum_by_region(np.ones(len(boundary)))[upper_regions]
        level_height_m = heights_m[obstacle_areas_m2[upper_regions].argmax()]
        level_regions = upper_regions[np.abs(heights_m - level_height_m) <= LEVEL_TOLERANCE_M]
        min_furniture_m2 = max(0.5 * furniture_areas_m2[level_regions].sum(), MIN_OBSTACLE_AREA_M2)
        is_main_furnished = furniture_areas_m2[MAIN_REGION] >= min_furniture_m2
        ratio = FURNISHED_AREA_RATIO if is_main_furnished else UNFURNISHED_AREA_RATIO
        if obstacle_areas_m2[level_regions].sum() >= max(ratio * main_area_m2, MIN_OBSTACLE_AREA_M2):
            return int(level_regions.min())

    if main_area_m2 < MIN_OBSTACLE_AREA_M2:
        return _find_region_above_crawl_space(spans, surface, walkable_spans, regions, main_spans)
    return MAIN_REGION


def _is_above_main_level(
    spans: Spans, surface: Surface, main_spans: np.ndarray, query_spans: np.ndarray, grid: Grid
) -> np.ndarray:
    """Return whether the main region's surface continues under each query span, even if it has no headroom there."""
    from scipy.spatial import KDTree

    samples = main_spans[:: len(main_spans) // MAX_SAMPLE_COUNT + 1]
    sample_tree = KDTree(np.column_stack(np.divmod(spans.get_cells(samples), grid.shape[1])))
    query_cells = spans.get_cells(query_spans)
    _, nearest = sample_tree.query(np.column_stack(np.divmod(query_cells, grid.shape[1])))
    main_heights_m = surface.heights[samples[nearest]]

    has_lower_surface = np.zeros(len(query_spans), bool)
    lowest_spans = spans.starts[query_cells]
    for level in range(int((query_spans - lowest_spans).max(initial=0)) + 1):
        bottoms_m, tops_m = spans.bounds[np.minimum(lowest_spans + level, query_spans)].T
        distances_m = np.maximum(bottoms_m - main_heights_m, main_heights_m - tops_m)
        has_lower_surface |= distances_m <= 0.5 * LEVEL_TOLERANCE_M
    return has_lower_surface & (surface.heights[query_spans] > main_heights_m + LEVEL_TOLERANCE_M)


def _find_region_above_crawl_space(
    spans: Spans, surface: Surface, walkable_spans: np.ndarray, regions: np.ndarray, main_spans: np.ndarray
) -> int:
    """Return the region that covers the main region at less than a room's height, or `MAIN_REGION` if none does."""
    span_regions = np.full(len(spans.bounds), -1, np.int32)
    span_regions[walkable_spans] = regions
    is_covered = main_spans + 1 < spans.starts[spans.get_cells(main_spans) + 1]
    covered_spans = main_spans[is_covered]
    is_low = surface.heights[covered_spans + 1] - surface.heights[covered_spans] < MIN_ROOM_HEIGHT_M
    cover_regions = span_regions[covered_spans[is_low] + 1]
    cover_counts = np.bincount(cover_regions[cover_regions >= 0], minlength=1)
    if cover_counts.max() >= CRAWL_SPACE_FRACTION * len(main_spans):
        return int(cover_counts.argmax())
    return MAIN_REGION


@jit_kernel
def _measure_obstacles(
    starts: np.ndarray,
    bounds: np.ndarray,
    links: np.ndarray,
    heights: np.ndarray,
    is_walkable: np.ndarray,
    walkable_spans: np.ndarray,
    column_count: int,
    probe_cells: int,
    climb_m: float,
    headroom_m: float,
    obstacle_heights_m: np.ndarray,
) -> None:
    """Sum the height of the obstacle beyond each boundary edge of a span: all in column 0, furniture in column 1."""
    for index in range(len(walkable_spans)):
        span = walkable_spans[index]
        for direction in range(4):
            if is_walkable[links[span, direction]]:
                continue
            cell = find_insertion_index(starts, span + 1) - 1
            floor_z = heights[span]
            overhead_z = bounds[span + 1, 1] if span + 1 < starts[cell + 1] else math.inf
            stride = (column_count if direction & 1 else 1) * (1 if direction < 2 else -1)
            top_z = floor_z
            for step in range(1, probe_cells + 1):
                probed_cell = cell + step * stride
                if not 0 <= probed_cell < len(starts) - 1:
                    break
                for other in range(starts[probed_cell], starts[probed_cell + 1]):
                    if bounds[other, 0] < floor_z + headroom_m:
                        top_z = max(top_z, bounds[other, 1])
            height_m = min(top_z - floor_z, MAX_OBSTACLE_HEIGHT_M)
            is_low = height_m <= MAX_FURNITURE_HEIGHT_M
            # Where a low slab overhead leaves no headroom, it merges with this surface. That is not an obstacle on it.
            is_overhead_slab = is_low and abs(top_z - overhead_z) <= LEVEL_TOLERANCE_M
            if height_m > climb_m and not is_overhead_slab:
                obstacle_heights_m[index, 0] += height_m
                if is_low:
                    obstacle_heights_m[index, 1] += height_m
