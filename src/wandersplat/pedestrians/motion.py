"""Compiled pedestrian motion. It is scalar code, so that an env's result cannot depend on its batch.

A pedestrian steers toward a point on its route, and away from each neighbour that it is predicted to approach. The
step is then clipped against the neighbours and the map, so that no steering error can cause an overlap.

`people` is a (num_envs, K) array of `PEDESTRIAN_DTYPE`, `group` is one env's row, and `robot` starts with x, y, z.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from wandersplat.pedestrians.config import APPEARANCE_COUNT
from wandersplat.pedestrians.navigation import (
    compute_distance,
    compute_norm,
    find_target,
    is_within,
    jit_helper,
    jit_kernel,
    move_along_axis,
    sample_destination,
    wrap_angle,
)
from wandersplat.pedestrians.route_map import NO_CELL, RouteMap
from wandersplat.runs.social_metrics import (
    APPEARANCE,
    GAIT_PHASE,
    HEADING,
    LEVEL_SEPARATION_M,
    PEDESTRIAN_RADIUS_M,
    STANDING,
)

_FLOAT_FIELDS = ("x", "y", "z", "vx", "vy", "heading_rad", "gait_phase", "preferred_speed_mps", "pause_s", "blocked_s")
_INTEGER_FIELDS = ("cell", "destination", "appearance")
PEDESTRIAN_DTYPE = np.dtype([(name, "f8") for name in _FLOAT_FIELDS] + [(name, "i8") for name in _INTEGER_FIELDS])

SPAWN_ATTEMPT_COUNT = 12
RESET_SAMPLE_COUNT = 4 + 2 * SPAWN_ATTEMPT_COUNT  # Uniform samples per pedestrian.
STEP_SAMPLE_COUNT = 2
MIN_SPAWN_GAP_M = 1.1  # From the robot's surface to a pedestrian's, so that no episode starts in a personal space.
SPEED_VARIATION = 0.2
MAX_SUBSTEP_S = 0.1
RELAXATION_TIME_S = 0.3
PREDICTION_HORIZON_S = 2.5
PERCEPTION_RANGE_M = 4.0
PEDESTRIAN_GAP_M = 0.25  # The gaps between surfaces that steering aims for.
ROBOT_GAP_M = 0.6
MIN_ROBOT_GAP_M = 0.1  # A reactive pedestrian does not step closer.
AVOIDANCE_GAIN = 1.6
MIN_AVOIDANCE_TIME_S = 0.7
RIGHT_SIDE_BIAS_S = 0.05  # Times the relative speed. It breaks the symmetry of a head-on encounter.
ARRIVAL_DISTANCE_M = 0.4
PAUSE_PROBABILITY = 0.3
MAX_PAUSE_S = 3.0
BLOCKED_TIMEOUT_S = 1.2  # After this time without progress, a pedestrian selects another destination.
MIN_WALKING_SPEED_MPS = 0.12
MAX_TURN_RATE_RADPS = 5.0
STRIDE_LENGTH_M = 1.25  # Two steps, which are one gait cycle.
CONTACT_TOLERANCE_M = 1e-3
LOG_SCALE = 1000.0  # Logged values have three decimals, which shortens the stored record.


class MotionParameters(NamedTuple):
    """The scalar parameters of the kernels. `PedestrianConfig` documents those that it shares."""

    dt: float
    robot_radius_m: float
    reactive: bool
    speed_mps: float
    range_m: float


@jit_helper
def _compute_avoidance(
    offset_x_m: float, offset_y_m: float, relative_vx: float, relative_vy: float, distance_m: float
) -> tuple[float, float]:
    """Return the velocity change with which to pass a neighbour at `distance_m`.

    The offset is from the neighbour to the pedestrian, and the velocity is the pedestrian's minus the neighbour's.
    """
    closest_time_s = -(offset_x_m * relative_vx + offset_y_m * relative_vy) / (relative_vx**2 + relative_vy**2 + 1e-9)
    closest_time_s = min(max(closest_time_s, 0.0), PREDICTION_HORIZON_S)
    closest_x_m = offset_x_m + relative_vx * closest_time_s + RIGHT_SIDE_BIAS_S * relative_vy
    closest_y_m = offset_y_m + relative_vy * closest_time_s - RIGHT_SIDE_BIAS_S * relative_vx
    if closest_x_m**2 + closest_y_m**2 >= distance_m**2:
        return 0.0, 0.0
    closest_distance_m = compute_norm(closest_x_m, closest_y_m) + 1e-9
    gain = (
        AVOIDANCE_GAIN
        * (distance_m - closest_distance_m)
        / ((closest_time_s + MIN_AVOIDANCE_TIME_S) * closest_distance_m)
    )
    return gain * closest_x_m, gain * closest_y_m


@jit_helper
def _steer_pedestrian(
    route_map: RouteMap, group: np.ndarray, index: int, robot: np.ndarray, robot_velocity: Any, parameters: Any
) -> tuple[float, float, float, float]:
    """Return the desired velocity of `group[index]`, and the velocity that follows its route."""
    person = group[index]
    target_x_m, target_y_m = find_target(route_map, person)
    scale = 0.0 if person.pause_s > 0 else person.preferred_speed_mps / (compute_norm(target_x_m, target_y_m) + 1e-9)
    route_vx = target_x_m * scale
    route_vy = target_y_m * scale
    vx = route_vx
    vy = route_vy
    for other_index in range(len(group)):
        other = group[other_index]
        if other_index != index and is_within(person, other.x, other.y, other.z, PERCEPTION_RANGE_M):
            change_x, change_y = _compute_avoidance(
                person.x - other.x,
                person.y - other.y,
                route_vx - other.vx,
                route_vy - other.vy,
                2 * PEDESTRIAN_RADIUS_M + PEDESTRIAN_GAP_M,
            )
            vx += change_x
            vy += change_y
    if parameters.reactive and is_within(person, robot[0], robot[1], robot[2], PERCEPTION_RANGE_M):
        change_x, change_y = _compute_avoidance(
            person.x - robot[0],
            person.y - robot[1],
            route_vx - robot_velocity[0],
            route_vy - robot_velocity[1],
            parameters.robot_radius_m + PEDESTRIAN_RADIUS_M + ROBOT_GAP_M,
        )
        vx += change_x
        vy += change_y
    scale = min(person.preferred_speed_mps / (compute_norm(vx, vy) + 1e-9), 1.0)
    return vx * scale, vy * scale, route_vx, route_vy


@jit_helper
def _push_outside(x: float, y: float, centre_x: float, centre_y: float, radius_m: float) -> tuple[float, float]:
    """Return the point nearest to (x, y) that is not inside the circle."""
    squared_distance_m2 = (x - centre_x) ** 2 + (y - centre_y) ** 2
    if squared_distance_m2 >= radius_m**2 or squared_distance_m2 == 0:
        return x, y
    scale = radius_m / math.sqrt(squared_distance_m2)
    return centre_x + (x - centre_x) * scale, centre_y + (y - centre_y) * scale


@jit_helper
def _move_pedestrian(
    route_map: RouteMap, group: np.ndarray, index: int, x: float, y: float, robot: np.ndarray, robot_distance_m: float
) -> None:
    """Move `group[index]` toward (x, y), sliding along neighbours and walls, or leave it if an overlap remains."""
    person = group[index]
    # A pedestrian that the robot has approached may stay, but not come closer.
    current_distance_m = compute_distance(person, robot[0], robot[1], robot[2])
    min_robot_distance_m = min(robot_distance_m, current_distance_m) if current_distance_m < math.inf else 0.0
    x, y = _push_outside(x, y, robot[0], robot[1], min_robot_distance_m)
    for other_index in range(len(group)):
        other = group[other_index]
        if other_index != index and abs(other.z - person.z) < LEVEL_SEPARATION_M:
            x, y = _push_outside(x, y, other.x, other.y, 2 * PEDESTRIAN_RADIUS_M)

    # Alternating between the axes in steps of one cell keeps the path within a cell of the straight line.
    step_count = int(max(abs(x - person.x), abs(y - person.y)) / route_map.cell_m) + 1
    step_x_m = (x - person.x) / step_count
    step_y_m = (y - person.y) / step_count
    cell = person.cell
    x = person.x
    y = person.y
    for _ in range(step_count):
        cell, x = move_along_axis(route_map, cell, np.int64(0), x + step_x_m)
        cell, y = move_along_axis(route_map, cell, np.int64(1), y + step_y_m)

    if compute_norm(x - robot[0], y - robot[1]) < min_robot_distance_m - 1e-9:
        return
    for other_index in range(len(group)):
        if is_within(group[other_index], x, y, person.z, 2 * PEDESTRIAN_RADIUS_M - 1e-9) & (other_index != index):
            return
    person.x = x
    person.y = y
    person.z = route_map.cell_centres_m[cell, 2]
    person.cell = cell


@jit_helper
def _advance_pedestrian(
    route_map: RouteMap,
    group: np.ndarray,
    index: int,
    robot: np.ndarray,
    robot_velocity: Any,
    parameters: Any,
    duration_s: float,
) -> None:
    person = group[index]
    vx, vy, route_vx, route_vy = _steer_pedestrian(route_map, group, index, robot, robot_velocity, parameters)
    blend = duration_s / (RELAXATION_TIME_S + duration_s / 2)
    start_x = person.x
    start_y = person.y
    x = start_x + (person.vx + blend * (vx - person.vx)) * duration_s
    y = start_y + (person.vy + blend * (vy - person.vy)) * duration_s
    robot_gap_m = MIN_ROBOT_GAP_M if parameters.reactive else 0.0
    _move_pedestrian(
        route_map, group, index, x, y, robot, parameters.robot_radius_m + PEDESTRIAN_RADIUS_M + robot_gap_m
    )
    person.vx = (person.x - start_x) / duration_s
    person.vy = (person.y - start_y) / duration_s

    is_progressing = person.vx * route_vx + person.vy * route_vy >= 0.25 * (route_vx**2 + route_vy**2)
    person.blocked_s = max(person.blocked_s + (-duration_s if is_progressing else duration_s), 0.0)
    person.pause_s -= duration_s
    speed_mps = compute_norm(person.vx, person.vy)
    person.gait_phase += speed_mps * duration_s / STRIDE_LENGTH_M
    if speed_mps >= MIN_WALKING_SPEED_MPS:
        turn_rad = wrap_angle(math.atan2(person.vy, person.vx) - person.heading_rad)
        max_turn_rad = MAX_TURN_RATE_RADPS * duration_s
        person.heading_rad += min(max(turn_rad, -max_turn_rad), max_turn_rad)


@jit_helper
def _log_pedestrians(group: np.ndarray, rows: np.ndarray) -> None:
    for index in range(len(group)):
        person = group[index]
        heading_rad = wrap_angle(person.heading_rad)
        is_walking = compute_norm(person.vx, person.vy) >= MIN_WALKING_SPEED_MPS
        rows[index, 0] = np.rint(person.x * LOG_SCALE) / LOG_SCALE
        rows[index, 1] = np.rint(person.y * LOG_SCALE) / LOG_SCALE
        rows[index, 2] = np.rint(person.z * LOG_SCALE) / LOG_SCALE
        rows[index, HEADING] = np.rint(heading_rad * LOG_SCALE) / LOG_SCALE
        rows[index, GAIT_PHASE] = int(person.gait_phase * LOG_SCALE) % 1000 / LOG_SCALE if is_walking else STANDING
        rows[index, APPEARANCE] = person.appearance


@jit_helper
def _is_touching(person: Any, robot: np.ndarray, robot_radius_m: float) -> bool:
    contact_distance_m = robot_radius_m + PEDESTRIAN_RADIUS_M + CONTACT_TOLERANCE_M
    return is_within(person, robot[0], robot[1], robot[2], contact_distance_m)


@jit_kernel
def step_pedestrians(
    route_map: RouteMap,
    parameters: MotionParameters,
    people: np.ndarray,
    env_ids: np.ndarray,
    steps: np.ndarray,
    robot_log: np.ndarray,
    samples: np.ndarray,
    pose_log: np.ndarray,
    contact_log: np.ndarray,
) -> None:
    """Advance the pedestrians of (B,) `env_ids`, whose robots have just moved, and log them at the envs' `steps`.

    `robot_log` is (num_envs, T, 3 or more), and `samples` is (B, K * STEP_SAMPLE_COUNT) uniform.
    """
    substep_count = math.ceil(parameters.dt / MAX_SUBSTEP_S - 1e-9)
    for row in range(len(env_ids)):
        env_id = env_ids[row]
        step = steps[env_id]
        group = people[env_id]
        robot = robot_log[env_id, step]
        robot_vx = (robot[0] - robot_log[env_id, step - 1, 0]) / parameters.dt
        robot_vy = (robot[1] - robot_log[env_id, step - 1, 1]) / parameters.dt
        has_contact = False
        for index in range(len(group)):
            person = group[index]
            has_contact |= _is_touching(person, robot, parameters.robot_radius_m)
            vertex = route_map.destination_vertices[person.destination]
            point_m = route_map.cell_centres_m[route_map.vertex_cells[vertex]]
            has_arrived = is_within(person, point_m[0], point_m[1], point_m[2], ARRIVAL_DISTANCE_M)
            if has_arrived or person.blocked_s > BLOCKED_TIMEOUT_S:
                sample = samples[row, STEP_SAMPLE_COUNT * index]
                pause_sample = samples[row, STEP_SAMPLE_COUNT * index + 1]
                person.destination = sample_destination(route_map, person, robot, parameters.range_m, sample)
                person.blocked_s = 0.0
                if has_arrived and pause_sample < PAUSE_PROBABILITY:
                    person.pause_s = MAX_PAUSE_S * pause_sample / PAUSE_PROBABILITY
        for _ in range(substep_count):
            for index in range(len(group)):
                duration_s = parameters.dt / substep_count
                _advance_pedestrian(route_map, group, index, robot, (robot_vx, robot_vy), parameters, duration_s)
                has_contact |= _is_touching(group[index], robot, parameters.robot_radius_m)
        contact_log[env_id, step] = has_contact
        _log_pedestrians(group, pose_log[env_id, step])


@jit_helper
def _spawn_pedestrian(
    route_map: RouteMap, group: np.ndarray, index: int, robot: np.ndarray, parameters: Any, samples: np.ndarray
) -> bool:
    """Put `group[index]` on a free vertex: a random one near the robot or, failing that, any. Return the success."""
    person = group[index]
    vertex_count = len(route_map.vertex_cells)
    vertex = 0
    for attempt in range(SPAWN_ATTEMPT_COUNT + vertex_count):
        if attempt < SPAWN_ATTEMPT_COUNT:
            destination = sample_destination(route_map, person, robot, parameters.range_m, samples[2 * attempt])
            first_vertex = route_map.vertex_offsets[destination]
            end_vertex = route_map.vertex_offsets[destination + 1]
            vertex = first_vertex + int(samples[2 * attempt + 1] * (end_vertex - first_vertex))
        else:
            vertex = (vertex + 1) % vertex_count
        cell = route_map.vertex_cells[vertex]
        person.x = route_map.cell_centres_m[cell, 0]
        person.y = route_map.cell_centres_m[cell, 1]
        person.z = route_map.cell_centres_m[cell, 2]
        robot_distance_m = compute_distance(person, robot[0], robot[1], robot[2])
        is_free = robot_distance_m >= parameters.robot_radius_m + PEDESTRIAN_RADIUS_M + MIN_SPAWN_GAP_M
        for other_index in range(index):
            other = group[other_index]
            is_free &= compute_distance(person, other.x, other.y, other.z) >= 2 * PEDESTRIAN_RADIUS_M + 0.1
        if is_free:
            person.cell = cell
            person.destination = 0
            while route_map.vertex_offsets[person.destination + 1] <= vertex:
                person.destination += 1
            return True
    return False


@jit_kernel
def reset_pedestrians(
    route_map: RouteMap,
    parameters: MotionParameters,
    group: np.ndarray,
    robot: np.ndarray,
    samples: np.ndarray,
    logged_poses: np.ndarray,
) -> bool:
    """Spawn the (K,) pedestrians of one env from (K, RESET_SAMPLE_COUNT) uniform `samples`, and log them.

    Returns:
        Whether the map has a free position for each.
    """
    if len(route_map.vertex_cells) == 0:
        return False
    for index in range(len(group)):
        person = group[index]
        person.cell = NO_CELL
        if not _spawn_pedestrian(route_map, group, index, robot, parameters, samples[index, 4:]):
            return False
        person.destination = sample_destination(route_map, person, robot, parameters.range_m, samples[index, 0])
        person.preferred_speed_mps = parameters.speed_mps * (1 + SPEED_VARIATION * (2 * samples[index, 1] - 1))
        person.gait_phase = samples[index, 2]
        person.appearance = (int(samples[0, 3] * APPEARANCE_COUNT) + index) % APPEARANCE_COUNT
        person.pause_s = 0.0
        person.blocked_s = 0.0
        target_x_m, target_y_m = find_target(route_map, person)
        person.heading_rad = math.atan2(target_y_m, target_x_m)
        person.vx = person.preferred_speed_mps * math.cos(person.heading_rad)
        person.vy = person.preferred_speed_mps * math.sin(person.heading_rad)
    _log_pedestrians(group, logged_poses)
    return True


@jit_kernel
def compute_free_fractions(
    people: np.ndarray,
    env_ids: np.ndarray,
    starts_m: np.ndarray,
    translations_m: np.ndarray,
    robot_radius_m: float,
    fractions: np.ndarray,
) -> int:
    """Write the (B,) `fractions` of the robots' (B, 2) translations that precede a contact with a pedestrian.

    Returns:
        The number of fractions below 1.
    """
    contact_distance_m = robot_radius_m + PEDESTRIAN_RADIUS_M
    blocked_count = 0
    for row in range(len(env_ids)):
        fraction = 1.0
        length_m = compute_norm(translations_m[row, 0], translations_m[row, 1])
        for index in range(people.shape[1]):
            person = people[env_ids[row], index]
            offset_x_m = person.x - starts_m[row, 0]
            offset_y_m = person.y - starts_m[row, 1]
            along_m = (offset_x_m * translations_m[row, 0] + offset_y_m * translations_m[row, 1]) / length_m
            discriminant = contact_distance_m**2 - (offset_x_m**2 + offset_y_m**2 - along_m**2)
            if along_m > 1e-6 and discriminant > 0 and abs(person.z - starts_m[row, 2]) < LEVEL_SEPARATION_M:
                fraction = min(fraction, max(along_m - math.sqrt(discriminant), 0.0) / length_m)
        fractions[row] = fraction
        blocked_count += fraction < 1
    return blocked_count
