"""Compiled helpers of `motion` that locate one pedestrian, and select and follow its route on a `RouteMap`."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from wandersplat.pedestrians.route_map import NEGATIVE_X, NEGATIVE_Y, NO_CELL, POSITIVE_X, POSITIVE_Y, RouteMap
from wandersplat.runs.social_metrics import (
    LEVEL_SEPARATION_M,
    PEDESTRIAN_RADIUS_M,
)
from wandersplat.utils.jit import jit_cached

# No kernel allocates, and reference counting of the map's arrays would dominate the time of a step.
jit_kernel = jit_cached(nogil=False, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
jit_helper = register_jitable(error_model="numpy", _nrt=False, no_cfunc_wrapper=True, forceinline=True)

MAX_LOOKAHEAD_COUNT = 6
MIN_TRIP_LENGTH_M = 2.0


@jit_helper
def compute_norm(x: float, y: float) -> float:
    return math.sqrt(x * x + y * y)  # Several times faster than `math.hypot`.


@jit_helper
def compute_distance(person: Any, x: float, y: float, z: float) -> float:
    """Return the horizontal distance to a point, or infinity if it is on another floor."""
    return compute_norm(x - person.x, y - person.y) if abs(z - person.z) < LEVEL_SEPARATION_M else math.inf


@jit_helper
def is_within(person: Any, x: float, y: float, z: float, distance_m: float) -> bool:
    """Return whether a point is on the same floor and closer than `distance_m`, without a square root."""
    return ((x - person.x) ** 2 + (y - person.y) ** 2 < distance_m**2) & (abs(z - person.z) < LEVEL_SEPARATION_M)


@jit_helper
def wrap_angle(angle_rad: float) -> float:
    return angle_rad - 2 * math.pi * np.rint(angle_rad / (2 * math.pi))


@jit_helper
def _compute_destination_cost(route_map: RouteMap, destination: int, person: Any, robot: np.ndarray) -> float:
    """Return a destination's squared distance from the robot, or infinity if a spawned `person` cannot select it."""
    point_m = route_map.cell_centres_m[route_map.vertex_cells[route_map.destination_vertices[destination]]]
    if person.cell != NO_CELL:
        has_route = route_map.next_vertices[destination, route_map.cell_vertices[person.cell]] >= 0
        is_near = is_within(person, point_m[0], point_m[1], point_m[2], MIN_TRIP_LENGTH_M)
        if is_near or not has_route or destination == person.destination:
            return math.inf
    return (point_m[0] - robot[0]) ** 2 + (point_m[1] - robot[1]) ** 2 + (point_m[2] - robot[2]) ** 2


@jit_helper
def sample_destination(route_map: RouteMap, person: Any, robot: np.ndarray, range_m: float, sample: float) -> int:
    """Return a random destination within `range_m` of the robot, or else the nearest, or else the current one."""
    selected = person.destination
    min_squared_distance_m2 = math.inf
    candidate_count = 0
    for destination in range(len(route_map.destination_vertices)):
        squared_distance_m2 = _compute_destination_cost(route_map, destination, person, robot)
        candidate_count += squared_distance_m2 <= range_m**2
        if squared_distance_m2 < min_squared_distance_m2:
            min_squared_distance_m2 = squared_distance_m2
            selected = destination
    remaining_count = int(sample * candidate_count)
    for destination in range(len(route_map.destination_vertices) if candidate_count else 0):
        if _compute_destination_cost(route_map, destination, person, robot) <= range_m**2:
            if remaining_count == 0:
                return destination
            remaining_count -= 1
    return selected


@jit_helper
def find_target(route_map: RouteMap, person: Any) -> tuple[float, float]:
    """Return the offset to the farthest vertex of the route that the clearances allow a straight line to."""
    points_m = route_map.vertex_points_m
    vertex = route_map.cell_vertices[person.cell]
    clearance_m = points_m[vertex, 2]
    for lookahead_count in range(MAX_LOOKAHEAD_COUNT):
        next_vertex = route_map.next_vertices[person.destination, vertex]
        if next_vertex < 0:
            break
        max_distance_m = clearance_m + points_m[next_vertex, 2] + PEDESTRIAN_RADIUS_M
        is_visible = is_within(person, points_m[next_vertex, 0], points_m[next_vertex, 1], person.z, max_distance_m)
        if lookahead_count > 0 and not is_visible:
            break
        vertex = next_vertex
    return points_m[vertex, 0] - person.x, points_m[vertex, 1] - person.y


@jit_helper
def move_along_axis(route_map: RouteMap, cell: int, axis: int, coordinate_m: float) -> tuple[int, float]:
    """Move from `cell` toward `coordinate_m`, until a wall. Return the cell and the coordinate that are reached."""
    half_cell_m = route_map.cell_m / 2
    while True:
        centre_m = route_map.cell_centres_m[cell, axis]
        if abs(coordinate_m - centre_m) <= half_cell_m + 1e-9:
            return cell, coordinate_m
        if coordinate_m > centre_m:
            neighbor = route_map.neighbors[cell, POSITIVE_Y if axis else POSITIVE_X]
        else:
            neighbor = route_map.neighbors[cell, NEGATIVE_Y if axis else NEGATIVE_X]
        if neighbor == NO_CELL:
            return cell, centre_m + math.copysign(half_cell_m, coordinate_m - centre_m)
        cell = neighbor
