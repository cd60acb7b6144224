"""Snaps world points to the navigation mesh, on the correct floor level.

A point is either on its floor or at the height of a carried camera, and the caller does not know which. The floor level
is selected in three steps:

1. Find the best surface on the assumption that the point is a camera.
2. Replace it with a higher surface that explains the point better, or that separates the point from it. Furniture does
   not count, because a camera passes over it.
3. If the result is an implausible surface outside the main region, such as a reflection under a hole in the floor,
   replace it with the main region.

x and y are in cells, and z is in metres above the grid's origin.
"""

import math
from typing import NamedTuple

import numpy as np

from wandersplat.navmesh.jit import jit_helper, jit_kernel
from wandersplat.navmesh.levels import (
    CAMERA_HEIGHT_M,
    FLOOR_TOLERANCE_M,
    LEVEL_TOLERANCE_M,
    MAX_FURNITURE_AREA_M2,
    MAX_FURNITURE_HEIGHT_M,
)
from wandersplat.navmesh.strips import (
    BODY_CLIMB,
    BODY_HEIGHT,
    CELL_SIZE,
    END,
    MAIN_REGION,
    ORIGIN_X,
    ORIGIN_Y,
    ORIGIN_Z,
    REGION,
    ROW,
    START,
    find_insertion_index,
    interpolate_height,
)

# Height models: what a point's z is assumed to be.
FLOOR_HEIGHT, CAMERA_HEIGHT, FLOOR_OR_CAMERA_HEIGHT, UNKNOWN_HEIGHT = range(4)

MAX_DEPTH_M = 0.5  # A point is at most this far below its floor.
MAX_EXCESS_HEIGHT_M = 1.0  # A point is at most this far above its expected height.
CAMERA_TOLERANCE_M = FLOOR_TOLERANCE_M + 0.4 * CAMERA_HEIGHT_M  # Camera heights within this range are equally likely.
CONTACT_TOLERANCE_M = 0.02  # The height error of a point that was sampled on the ground.
MAX_CROSSED_HEIGHT_M = 0.8  # A raised point may be shifted across obstacles up to this height.
MAX_ISLAND_AREA_M2 = 1.0  # A smaller region is a gap between obstacles.
MIN_FLOOR_AREA_RATIO = 3.0  # A floor is this many times larger than the furniture or island that it replaces.

_EPSILON_CELLS = 1e-9
_ANY_REGION = -1
_SECONDARY_REGION_COST = 1e3


class SnappingTables(NamedTuple):
    """The arrays of `NavMeshData` and `NavMeshTables` that snapping reads."""

    strips: np.ndarray
    portals: np.ndarray
    heights: np.ndarray
    row_starts: np.ndarray
    region_areas_m2: np.ndarray
    region_depths_m: np.ndarray  # From `levels.compute_region_depths`.
    solid_cells: np.ndarray
    solid_spans: np.ndarray
    shape: np.ndarray
    frame: np.ndarray


class _Query(NamedTuple):
    x: float
    y: float
    z: float
    max_shift: float


class _Candidate(NamedTuple):
    strip: int | np.int64  # -1 if the search found no surface
    region: int | np.int64
    x: float
    y: float
    z: float
    shift_m: float
    cost: float


@jit_helper
def _get_obstacle_top(tables: SnappingTables, row: int, column: int, floor_z: float) -> float:
    """Return the top of the obstacles in a cell that begin below the body's height, or `floor_z` if there are none."""
    if not (0 <= row < tables.shape[0] and 0 <= column < tables.shape[1]):
        return floor_z
    cell = row * tables.shape[1] + column
    head_z = floor_z + tables.frame[BODY_HEIGHT]
    top_z = floor_z
    index = find_insertion_index(tables.solid_cells, cell)
    while index < len(tables.solid_cells) and tables.solid_cells[index] == cell:
        if tables.solid_spans[index, 0] < head_z:
            top_z = max(top_z, tables.solid_spans[index, 1])
        index += 1
    return top_z


@jit_helper
def _is_behind_wall(tables: SnappingTables, query: _Query, x: float, y: float, floor_z: float) -> bool:
    """Return whether a shift to (x, y) enters an obstacle. The point may leave the obstacle that it starts in."""
    dx = x - query.x
    dy = y - query.y
    column = math.floor(query.x)
    row = math.floor(query.y)
    max_crossed_z = min(query.z, floor_z + MAX_CROSSED_HEIGHT_M)
    min_top_z = math.inf
    while True:
        top_z = _get_obstacle_top(tables, row, column, floor_z)
        if top_z > max(min_top_z + tables.frame[BODY_CLIMB], max_crossed_z):
            return True
        min_top_z = min(min_top_z, top_z)
        exit_x = (column + (dx > 0) - query.x) / dx if dx != 0 else math.inf
        exit_y = (row + (dy > 0) - query.y) / dy if dy != 0 else math.inf
        if min(exit_x, exit_y) >= 1:
            return False
        if exit_x < exit_y:
            column += 1 if dx > 0 else -1
        else:
            row += 1 if dy > 0 else -1


@jit_helper
def _compute_cost(shift_m: float, z: float, floor_z: float, expected_height_m: float, tolerance_m: float) -> float:
    """Return the horizontal shift plus a penalty for the height error, or inf if the height is out of range."""
    if not -MAX_DEPTH_M <= z - floor_z <= expected_height_m + MAX_EXCESS_HEIGHT_M:
        return math.inf
    error_m = abs(z - expected_height_m - floor_z)
    return shift_m + 0.01 * error_m + 0.9 * max(error_m - tolerance_m, 0.0)


@jit_helper
def _find_candidate(
    tables: SnappingTables, query: _Query, model: int, min_z: float, max_z: float, min_area_m2: float, region: int
) -> _Candidate:
    """Return the lowest-cost position in [min_z, max_z], in a region of sufficient area, that is not behind a wall."""
    strips = tables.strips
    cell_m = tables.frame[CELL_SIZE]
    best = _Candidate(np.int64(-1), np.int64(-1), 0.0, 0.0, 0.0, 0.0, math.inf)
    for iteration in range(2 * int(query.max_shift) + 5):  # Rows in order of distance, alternating in sign.
        row = math.floor(query.y) + ((iteration + 1) >> 1) * (1 if iteration & 1 else -1)
        if ((iteration - 1) >> 1) * cell_m > best.cost:
            break
        if not 0 <= row < tables.shape[0]:
            continue
        for strip in range(tables.row_starts[row], tables.row_starts[row + 1]):
            strip_region = np.int64(strips[strip, REGION])
            x = min(max(query.x, strips[strip, START]), strips[strip, END])
            y = min(max(query.y, strips[strip, ROW]), strips[strip, ROW] + 1)
            shift = math.sqrt((x - query.x) ** 2 + (y - query.y) ** 2)
            if shift > query.max_shift + _EPSILON_CELLS or tables.region_areas_m2[strip_region] < min_area_m2:
                continue
            if region != _ANY_REGION and strip_region != region:
                continue
            floor_z = interpolate_height(strips, tables.portals, tables.heights, strip, x, y)
            if not min_z <= floor_z <= max_z:
                continue

            shift_m = shift * cell_m
            cost = math.inf
            if model == UNKNOWN_HEIGHT:  # Prefer the lowest level of the main region.
                is_stacked = floor_z > 0 or tables.region_depths_m[strip_region] < math.inf
                is_secondary = strip_region != MAIN_REGION and is_stacked
                cost = shift_m + 1e-3 * floor_z + (_SECONDARY_REGION_COST if is_secondary else 0.0)
            else:
                if model != CAMERA_HEIGHT:
                    cost = _compute_cost(shift_m, query.z, floor_z, 0.0, FLOOR_TOLERANCE_M)
                if model != FLOOR_HEIGHT:
                    cost = min(cost, _compute_cost(shift_m, query.z, floor_z, CAMERA_HEIGHT_M, CAMERA_TOLERANCE_M))
            if cost >= best.cost:
                continue
            origin = _Query(query.x, query.y, floor_z if model == UNKNOWN_HEIGHT else query.z, query.max_shift)
            if shift <= _EPSILON_CELLS or not _is_behind_wall(tables, origin, x, y, floor_z):
                best = _Candidate(strip, strip_region, x, y, floor_z, shift_m, cost)
    return best


@jit_helper
def _find_floor(tables: SnappingTables, query: _Query, model: int, min_z: float, max_z: float) -> _Candidate:
    """Return the best candidate, but replace furniture by a floor below it, and an island by any larger region."""
    best = _find_candidate(tables, query, model, min_z, max_z, 0.0, np.int64(_ANY_REGION))
    if best.strip < 0:
        return best
    area_m2 = tables.region_areas_m2[best.region]
    if area_m2 >= MAX_ISLAND_AREA_M2:
        if area_m2 >= MAX_FURNITURE_AREA_M2 or best.region == MAIN_REGION:
            return best
        max_z = best.z - tables.frame[BODY_CLIMB]
    min_area_m2 = MIN_FLOOR_AREA_RATIO * area_m2
    larger = _find_candidate(tables, query, model, min_z, max_z, min_area_m2, np.int64(_ANY_REGION))
    return larger if larger.strip >= 0 else best


@jit_helper
def _is_subfloor(tables: SnappingTables, region: int) -> bool:
    """Return whether a region lies so close under the main region that it cannot be a habitable level."""
    return tables.region_depths_m[region] <= CAMERA_HEIGHT_M + MAX_EXCESS_HEIGHT_M + FLOOR_TOLERANCE_M


@jit_helper
def _is_furniture(tables: SnappingTables, upper: _Candidate, lower: _Candidate) -> bool:
    """Return whether `upper` is the top of an object that stands on `lower`."""
    if upper.region in (MAIN_REGION, lower.region) or _is_subfloor(tables, lower.region):
        return False
    area_m2 = tables.region_areas_m2[upper.region]
    if area_m2 >= MAX_FURNITURE_AREA_M2 or tables.region_areas_m2[lower.region] < MIN_FLOOR_AREA_RATIO * area_m2:
        return False
    return area_m2 < MAX_ISLAND_AREA_M2 or upper.z - lower.z <= MAX_FURNITURE_HEIGHT_M


@jit_helper
def _is_separated(tables: SnappingTables, query: _Query, upper: _Candidate, lower: _Candidate) -> bool:
    """Return whether the surface of `upper` extends between the point and `lower`."""
    if upper.z - lower.z <= MAX_CROSSED_HEIGHT_M:
        return False
    if upper.shift_m == 0:
        return True
    # The border of a floor is not walkable, so it is stored as an obstacle.
    row = math.floor(query.y)
    column = math.floor(query.x)
    if not (0 <= row < tables.shape[0] and 0 <= column < tables.shape[1]):
        return False
    cell = row * tables.shape[1] + column
    index = find_insertion_index(tables.solid_cells, cell)
    while index < len(tables.solid_cells) and tables.solid_cells[index] == cell:
        bottom_z = tables.solid_spans[index, 0]
        top_z = tables.solid_spans[index, 1]
        is_above_lower = bottom_z > lower.z + MAX_CROSSED_HEIGHT_M
        if is_above_lower and bottom_z - FLOOR_TOLERANCE_M <= upper.z <= top_z + FLOOR_TOLERANCE_M:
            return True
        index += 1
    return False


@jit_helper
def _select_upper_level(tables: SnappingTables, query: _Query, lower: _Candidate, min_gap_m: float) -> _Candidate:
    """Return the surface above `lower` that the point belongs to, or `lower` if there is none."""
    # A point slightly below a surface is on it, unless it is a typical camera that passes under a ramp or a deck.
    camera_error_m = abs(query.z - lower.z - CAMERA_HEIGHT_M)
    max_depth_m = min(CONTACT_TOLERANCE_M + 0.3 * camera_error_m + lower.shift_m, FLOOR_TOLERANCE_M)
    upper = _find_floor(tables, query, np.int64(FLOOR_OR_CAMERA_HEIGHT), lower.z + min_gap_m, query.z + max_depth_m)
    if upper.strip < 0 or _is_furniture(tables, upper, lower):
        return lower
    # A camera over the main region often passes a car's roof or a canopy at its own height.
    is_camera_over_main = lower.region == MAIN_REGION and camera_error_m <= CAMERA_TOLERANCE_M
    if is_camera_over_main and upper.region != MAIN_REGION and abs(query.z - upper.z) > CONTACT_TOLERANCE_M:
        return lower
    return upper if upper.cost < lower.cost or _is_separated(tables, query, upper, lower) else lower


@jit_helper
def _select_main_region(tables: SnappingTables, query: _Query, best: _Candidate, min_gap_m: float) -> _Candidate:
    """Return another level of the main region if `best` is implausible, and otherwise `best`."""
    height_m = query.z - best.z
    if best.region == MAIN_REGION or (best.shift_m == 0 and abs(height_m) <= FLOOR_TOLERANCE_M):
        return best
    area_m2 = tables.region_areas_m2[best.region]
    is_small = area_m2 < min(MAX_FURNITURE_AREA_M2, tables.region_areas_m2[MAIN_REGION] / MIN_FLOOR_AREA_RATIO)
    model = np.int64(FLOOR_OR_CAMERA_HEIGHT)
    main_region = np.int64(MAIN_REGION)

    if is_small or _is_subfloor(tables, best.region):  # The point is over a hole in the floor.
        main = _find_candidate(tables, query, model, best.z + min_gap_m, query.z + LEVEL_TOLERANCE_M, 0.0, main_region)
        if main.strip >= 0:
            return main
    if LEVEL_TOLERANCE_M < height_m < CAMERA_HEIGHT_M - CAMERA_TOLERANCE_M:  # A camera is over a large table.
        min_z = query.z - CAMERA_HEIGHT_M - CAMERA_TOLERANCE_M
        main = _find_candidate(tables, query, model, min_z, best.z - min_gap_m, 0.0, main_region)
        if main.strip >= 0:
            return main
    return best


@jit_helper
def _snap_point(tables: SnappingTables, query: _Query, model: int) -> _Candidate:
    initial_model = np.int64(UNKNOWN_HEIGHT if model == UNKNOWN_HEIGHT else CAMERA_HEIGHT)
    best = _find_floor(tables, query, initial_model, -math.inf, math.inf)
    if best.strip < 0 or model == UNKNOWN_HEIGHT:
        return best
    min_gap_m = min(LEVEL_TOLERANCE_M, 0.9 * tables.frame[BODY_HEIGHT])  # Stacked levels are a body's height apart.
    best = _select_upper_level(tables, query, best, min_gap_m)
    best = _select_main_region(tables, query, best, min_gap_m)

    # The camera model favours lower positions, so on a steep slope it shifts a point that is already on the ground.
    floor_model = np.int64(FLOOR_HEIGHT)
    if model == FLOOR_HEIGHT:
        refined = _find_candidate(tables, query, floor_model, best.z - min_gap_m, best.z + min_gap_m, 0.0, best.region)
    elif best.shift_m > 1e-4:
        unshifted = _Query(query.x, query.y, query.z, 0.0)
        min_z = query.z - CONTACT_TOLERANCE_M
        max_z = query.z + CONTACT_TOLERANCE_M
        refined = _find_candidate(tables, unshifted, floor_model, min_z, max_z, 0.0, best.region)
    else:
        return best
    return refined if refined.strip >= 0 else best


@jit_kernel
def snap_points(
    tables: SnappingTables, model: int, max_shift_m: float, points_m: np.ndarray, nodes: np.ndarray
) -> None:
    """Snap (B, 3) `points_m` in place, and write (B,) `nodes`. A point with no surface is unchanged, with node -1.

    Args:
        tables: The navigation mesh.
        model: `UNKNOWN_HEIGHT` ignores z. `FLOOR_HEIGHT` and `CAMERA_HEIGHT` select the same floor level, and differ
            only in how they rank the positions on it.
        max_shift_m: The maximum horizontal shift.
        points_m: World points.
        nodes: The output nodes.
    """
    frame = tables.frame
    cell_m = frame[CELL_SIZE]
    max_shift = max_shift_m / cell_m
    for index in range(len(nodes)):
        nodes[index] = -1
        x = (points_m[index, 0] - frame[ORIGIN_X]) / cell_m
        y = (points_m[index, 1] - frame[ORIGIN_Y]) / cell_m
        z = points_m[index, 2] - frame[ORIGIN_Z]
        is_near_grid = -max_shift <= x <= tables.shape[1] + max_shift and -max_shift <= y <= tables.shape[0] + max_shift
        if not (is_near_grid and math.isfinite(z)):
            continue
        best = _snap_point(tables, _Query(x, y, z, max_shift), model)
        if best.strip < 0:
            continue
        nodes[index] = best.strip
        # A coordinate that does not shift keeps its exact value.
        if abs(best.x - x) > _EPSILON_CELLS:
            points_m[index, 0] = frame[ORIGIN_X] + best.x * cell_m
        if abs(best.y - y) > _EPSILON_CELLS:
            points_m[index, 1] = frame[ORIGIN_Y] + best.y * cell_m
        points_m[index, 2] = frame[ORIGIN_Z] + best.z
