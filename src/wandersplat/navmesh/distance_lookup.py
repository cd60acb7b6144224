"""Kernels that read distances and paths from the cones of an expanded wavefront."""

import math
from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic

from wandersplat.navmesh.jit import jit_kernel
from wandersplat.navmesh.strips import (
    CELL_SIZE,
    END,
    ORIGIN_X,
    ORIGIN_Y,
    ORIGIN_Z,
    REGION,
    ROW,
    START,
    interpolate_height,
    is_on_strip,
)
from wandersplat.navmesh.wavefront import CONE_DTYPE, CONE_TOLERANCE, ROOT_DTYPE, compute_distance_via, get_bucket
from wandersplat.utils.jit import jit_cached

# Entries of a field descriptor. It holds array addresses, so that one call can read many fields.
DESCRIPTOR_LENGTH = 7
HEADS_ADDRESS, FIRST_HEAD, HEAD_COUNT, CONES_ADDRESS, ROOTS_ADDRESS, SETTLED_DISTANCE, GOAL_REGION = range(
    DESCRIPTOR_LENGTH
)

WORLD_GOAL_ROOT = 0  # This root only stores the goal in world metres.
GOAL_ROOT = 1  # The first goal. Further goals follow it, and the parent of each goal is WORLD_GOAL_ROOT.

# Status codes of `look_up_distances`.
SUCCESS = -1
NEEDS_EXPANSION = -2

_UNBOUNDED_LENGTH = 1 << 31


@intrinsic
def _cast_to_pointer(_context: Any, _address: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate_code


@jit_cached(error_model="numpy")  # `carray` needs the reference counting that `jit_kernel` disables.
def look_up_distances(
    strips: np.ndarray,
    frame: np.ndarray,
    descriptors: np.ndarray,
    field_indices: np.ndarray,
    positions_m: np.ndarray,
    nodes: np.ndarray,
    distances_m: np.ndarray,
    root_ids: np.ndarray,
) -> int:
    """Look up each agent's distance to the goal of its field.

    Args:
        strips: `NavMeshTables.strips`.
        frame: `NavMeshData.frame`.
        descriptors: (F, DESCRIPTOR_LENGTH) field descriptors. An unassigned row is zero.
        field_indices: (B,) row of `descriptors` for each agent.
        positions_m: (B, 3) world positions.
        nodes: (B,) nodes of the positions.
        distances_m: (B,) output: inf where no path exists, and NaN where the field needs further expansion.
        root_ids: (B,) output: the first root on each shortest path.

    Returns:
        `SUCCESS`, `NEEDS_EXPANSION` if a distance is NaN, or the index of the first agent with invalid input.
    """
    status = SUCCESS
    for agent in range(len(nodes)):
        strip = nodes[agent]
        field = field_indices[agent]
        distances_m[agent] = math.inf
        if strip == -1:
            continue
        x = (positions_m[agent, 0] - frame[ORIGIN_X]) / frame[CELL_SIZE]
        y = (positions_m[agent, 1] - frame[ORIGIN_Y]) / frame[CELL_SIZE]
        has_field = 0 <= field < len(descriptors) and descriptors[field, ROOTS_ADDRESS] != 0
        if not (has_field and is_on_strip(strips, strip, x, y)):
            return agent
        if strips[strip, REGION] != descriptors[field, GOAL_REGION]:
            continue
        x = min(max(x, strips[strip, START]), strips[strip, END])
        y = min(max(y, strips[strip, ROW]), strips[strip, ROW] + 1)
        heads = carray(_cast_to_pointer(descriptors[field, HEADS_ADDRESS]), descriptors[field, HEAD_COUNT], np.int32)
        cones = carray(_cast_to_pointer(descriptors[field, CONES_ADDRESS]), _UNBOUNDED_LENGTH, CONE_DTYPE)
        roots = carray(_cast_to_pointer(descriptors[field, ROOTS_ADDRESS]), _UNBOUNDED_LENGTH, ROOT_DTYPE)
        bucket = get_bucket(strips, strip, x) - descriptors[field, FIRST_HEAD]
        cone_index = heads[bucket] if 0 <= bucket < len(heads) else 0
        best_distance = math.inf
        best_root = 0
        while cone_index:
            cone = cones[cone_index]
            root = roots[cone.root]
            offset_x = x - root.x
            depth = abs(y - root.y)
            if (
                offset_x >= cone.min_slope * depth - CONE_TOLERANCE * (1 + abs(cone.min_slope))
                and offset_x <= cone.max_slope * depth + CONE_TOLERANCE * (1 + abs(cone.max_slope))
                and compute_distance_via(root, x, y) <= best_distance
            ):
                best_distance = compute_distance_via(root, x, y)
                best_root = cone.root
            cone_index = cone.next
        root_ids[agent] = best_root
        if best_distance > descriptors[field, SETTLED_DISTANCE]:
            distances_m[agent] = math.nan
            status = NEEDS_EXPANSION
        elif best_root == GOAL_ROOT:  # World coordinates give the Euclidean distance without conversion error.
            goal = roots[WORLD_GOAL_ROOT]
            distances_m[agent] = math.hypot(positions_m[agent, 0] - goal.x, positions_m[agent, 1] - goal.y)
        else:
            distances_m[agent] = best_distance * frame[CELL_SIZE]
    return status


@jit_kernel
def write_path_corners(
    strips: np.ndarray,
    portals: np.ndarray,
    heights: np.ndarray,
    frame: np.ndarray,
    roots: np.ndarray,
    root_id: int,
    path_m: np.ndarray,
) -> tuple[int, int]:
    """Write the corners from `root_id` to the goal, exclusive, into (P, 3) `path_m`, whose first row is the start.

    Returns:
        The number of valid rows, including the start, and the index of the goal at which the path ends.
    """
    point_count = 1
    while roots[root_id].parent != WORLD_GOAL_ROOT:
        root = roots[root_id]
        x_m = frame[ORIGIN_X] + root.x * frame[CELL_SIZE]
        y_m = frame[ORIGIN_Y] + root.y * frame[CELL_SIZE]
        # A corner at the start is omitted, because a path follower needs the next waypoint.
        start_offset_m = abs(x_m - path_m[0, 0]) + abs(y_m - path_m[0, 1])
        if start_offset_m > CONE_TOLERANCE * frame[CELL_SIZE] or point_count > 1:
            height_m = interpolate_height(strips, portals, heights, np.int64(root.strip), root.x, root.y)
            path_m[point_count, 0] = x_m
            path_m[point_count, 1] = y_m
            path_m[point_count, 2] = frame[ORIGIN_Z] + height_m
            point_count += 1
        root_id = root.parent
    return point_count, root_id - GOAL_ROOT
