"""The vertical arrangement of regions: which lie under the main region, and the height map of one floor level."""

import math

import numpy as np

from wandersplat.navmesh.jit import jit_kernel
from wandersplat.navmesh.strips import (
    END,
    FIRST_CELL,
    MAIN_REGION,
    ORIGIN_Z,
    REGION,
    ROW,
    START,
    NavMeshData,
    NavMeshTables,
)

MAX_FURNITURE_AREA_M2 = 10.0  # A smaller raised region is the top of a piece of furniture.
MAX_FURNITURE_HEIGHT_M = 1.5
LEVEL_TOLERANCE_M = 0.3  # Surfaces that differ by less are on the same level.
FLOOR_TOLERANCE_M = 0.15  # A point that is this close to a surface is on it.
CAMERA_HEIGHT_M = 1.2  # The typical height of a carried camera.
MAP_RANGE_M = 1.5  # A height map shows large regions within this distance of its level.


def compute_region_depths(navmesh: NavMeshData, tables: NavMeshTables) -> np.ndarray:
    """Return the (R,) mean depth of each region under the main region, in metres.

    The depth is inf unless the two overlap on at least half of the smaller one's area.
    """
    region_count = len(tables.region_areas_m2)
    depths_m = np.full(region_count, math.inf)
    if region_count == 1:
        return depths_m
    overlap_counts = np.zeros(region_count, np.int64)
    depth_sums_m = np.zeros(region_count)
    row_buffer = np.empty(navmesh.shape[1], np.float32)
    _accumulate_depths(tables.strips, tables.row_starts, navmesh.heights, row_buffer, overlap_counts, depth_sums_m)
    cell_counts = np.bincount(navmesh.regions, np.diff(tables.strips[:, FIRST_CELL]))
    is_underneath = 2 * overlap_counts >= np.maximum(np.minimum(cell_counts, cell_counts[MAIN_REGION]), 1)
    depths_m[is_underneath] = depth_sums_m[is_underneath] / overlap_counts[is_underneath]
    return depths_m


@jit_kernel
def _accumulate_depths(
    strips: np.ndarray,
    row_starts: np.ndarray,
    heights: np.ndarray,
    main_heights: np.ndarray,
    overlap_counts: np.ndarray,
    depth_sums_m: np.ndarray,
) -> None:
    """Count each region's cells under the lowest level of the main region. `main_heights` is a buffer for one row."""
    for row in range(len(row_starts) - 1):
        for column in range(len(main_heights)):
            main_heights[column] = math.inf
        for strip in range(row_starts[row], row_starts[row + 1]):
            if strips[strip, REGION] == MAIN_REGION:
                offset = strips[strip, FIRST_CELL] - strips[strip, START]
                for column in range(strips[strip, START], strips[strip, END]):
                    main_heights[column] = min(main_heights[column], heights[offset + column])
        for strip in range(row_starts[row], row_starts[row + 1]):
            offset = strips[strip, FIRST_CELL] - strips[strip, START]
            for column in range(strips[strip, START], strips[strip, END]):
                depth_m = main_heights[column] - heights[offset + column]
                if 0 < depth_m < math.inf:
                    overlap_counts[strips[strip, REGION]] += 1
                    depth_sums_m[strips[strip, REGION]] += depth_m


def compute_height_map(
    navmesh: NavMeshData, tables: NavMeshTables, region_depths_m: np.ndarray, z_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the height map of one floor level. `Ground.get_height_map` documents the selection and the result."""
    strips = tables.strips
    lengths = np.diff(strips[:, FIRST_CELL])
    heights_m = navmesh.heights + np.float32(navmesh.frame[ORIGIN_Z])
    cell_offsets = strips[:-1, ROW] * int(navmesh.shape[1]) + strips[:-1, START] - strips[:-1, FIRST_CELL]
    cells = np.repeat(cell_offsets, lengths) + np.arange(len(heights_m), dtype=np.int32)
    is_main = np.repeat(navmesh.regions == MAIN_REGION, lengths)
    is_large = np.repeat((tables.region_areas_m2 >= MAX_FURNITURE_AREA_M2)[navmesh.regions], lengths) | is_main
    is_underneath = np.repeat(np.isfinite(region_depths_m)[navmesh.regions], lengths)

    is_on_level = is_large & (np.abs(heights_m - z_m) <= LEVEL_TOLERANCE_M)
    if not is_on_level.any():  # `z_m` is a camera height, so the level is the first floor below it.
        is_below = is_large & (heights_m < z_m) & (heights_m >= z_m - CAMERA_HEIGHT_M - 1.0)
        if is_below.any():
            z_m = float(heights_m[is_below].max())
            is_on_level = is_large & (np.abs(heights_m - z_m) <= LEVEL_TOLERANCE_M)

    max_offsets_m = np.where(is_large & ~is_underneath, np.float32(MAP_RANGE_M), np.float32(LEVEL_TOLERANCE_M))
    is_visible = np.abs(heights_m - z_m) <= max_offsets_m
    has_main = np.zeros(navmesh.shape, bool)
    has_main.ravel()[cells[is_main]] = True
    is_main_single_level = np.count_nonzero(has_main) == np.count_nonzero(is_main)
    if is_main_single_level and (is_visible & is_main).any():
        is_visible |= is_main

    # Where levels overlap, later layers replace earlier ones.
    is_preferred = is_main if (is_on_level & is_main).any() or not is_on_level.any() else is_on_level
    is_overhead = heights_m > z_m + FLOOR_TOLERANCE_M
    height_map_m = np.full(navmesh.shape, np.nan, np.float32)
    for is_layer, select_height in (
        (~is_preferred & is_overhead, np.fmin),
        (~is_preferred & ~is_overhead, np.fmax),
        (is_preferred & is_overhead, np.fmin),
        (is_preferred & ~is_overhead, np.fmax),
    ):
        indices = np.flatnonzero(is_visible & is_layer)
        height_map_m.ravel()[cells[indices]] = np.nan
        select_height.at(height_map_m.ravel(), cells[indices], heights_m[indices])
    main_mask = np.zeros(navmesh.shape, bool)
    is_selected = height_map_m.ravel()[cells] == heights_m
    main_mask.ravel()[cells[is_selected & is_main]] = True
    return height_map_m, main_mask
