"""The compiled control laws of `PathTracker`. Planar vectors are complex numbers, so a rotation is a product.

A robot that turns in place aims at each waypoint until it has passed it, so it never cuts the corner of a shortest
path. A car uses pure pursuit. Both brake in time for turns, for changes of direction and for the end of the path.
"""

import cmath
import math

import numpy as np

from wandersplat.sim.actions import COMMAND_SIZE, FORWARD, LEFT, TURN
from wandersplat.sim.dynamics.kernels import (
    Displacement,
    blend_commands,
    clip_magnitude,
    compute_braking_speed,
    get_logged_command,
    limit_command,
)
from wandersplat.sim.dynamics.limits import MotionLimits
from wandersplat.sim.kernels import COLLIDED, HEADING, STEERING, X, Y, wrap_angle
from wandersplat.utils.jit import jit_cached

DIRECTION = 2  # The column of a waypoint that is negative if the robot reverses to it.

MIN_SEGMENT_M = 1e-6
PASSING_TOLERANCE_M = 1e-4
ARRIVAL_TOLERANCE_M = 0.02
MAX_DEVIATION_M = 0.03  # From the path, while the robot turns.
MAX_DRIVING_ERROR_RAD = math.radians(45)  # At a larger heading error, the robot turns in place.
MIN_AIM_DISTANCE_M = 0.1  # A nearer target would turn a small lateral error into a large heading error.
CAR_LOOKAHEAD_RADIUS_FRACTION = 0.4
CAR_STEERING_DISTANCE_M = 0.06  # A car travels at most this far until its wheels have turned.


@jit_cached(nogil=False)
def _get_point(points: np.ndarray, index: int) -> complex:
    return complex(points[index, X], points[index, Y])


@jit_cached(nogil=False)
def _get_segment(points: np.ndarray, index: int) -> complex:
    """Return the vector that leads to waypoint `index`."""
    return _get_point(points, index) - _get_point(points, index - 1)


@jit_cached(nogil=False)
def convert_paths_to_world(points: np.ndarray, point_counts: np.ndarray, poses: np.ndarray) -> None:
    """Transform (B, P, 3) body-frame waypoints in place by (B, 4 or more) state rows, and drop repeated points."""
    for row, pose in enumerate(poses):
        rotation = cmath.rect(1.0, pose[HEADING])
        count = 0
        for index in range(point_counts[row]):
            point_m = complex(pose[X], pose[Y]) + rotation * _get_point(points[row], index)
            if count == 0 or abs(point_m - _get_point(points[row], count - 1)) > MIN_SEGMENT_M:
                points[row, count, X] = point_m.real
                points[row, count, Y] = point_m.imag
                points[row, count, DIRECTION] = -1.0 if points[row, index, DIRECTION] < 0 else 1.0
                count += 1
        point_counts[row] = count


@jit_cached(nogil=False)
def _find_target(points: np.ndarray, index: int, position_m: complex, heading_rad: float, limits: MotionLimits) -> int:
    """Return the first waypoint from `index` that the robot has not passed, or `len(points)` at the end."""
    while index < len(points):
        offset_m = _get_point(points, index) - position_m
        segment_m = _get_segment(points, index)
        remaining_m = (offset_m / segment_m).real * abs(segment_m)
        if limits.wheelbase_m > 0 and index == 1 and abs(offset_m) < limits.wheelbase_m:
            # The first segment starts at the car, so a lateral error makes its direction arbitrary.
            remaining_m = (offset_m * cmath.rect(points[index, DIRECTION], -heading_rad)).real
        is_last = index == len(points) - 1
        if is_last and limits.wheelbase_m == 0 and abs(offset_m) > MIN_AIM_DISTANCE_M:
            break
        if remaining_m > PASSING_TOLERANCE_M:
            break
        index += 1
    return index


@jit_cached(nogil=False)
def _compute_heading_error(points: np.ndarray, index: int, position_m: complex, heading_rad: float) -> float:
    offset_m = _get_point(points, index) - position_m
    segment_m = _get_segment(points, index)
    if index < len(points) - 1 or (offset_m / segment_m).real > 0:
        offset_m += segment_m / abs(segment_m) * max(MIN_AIM_DISTANCE_M - abs(offset_m), 0.0)
    return wrap_angle(cmath.phase(offset_m * points[index, DIRECTION]) - heading_rad)


@jit_cached(nogil=False)
def _compute_turning_speed(angle_rad: float, yaw_rate_radps: float, limits: MotionLimits, dt: float) -> float:
    """Return the speed at which the robot deviates by `MAX_DEVIATION_M` while it corrects a heading error."""
    if angle_rad > MAX_DRIVING_ERROR_RAD:
        return 0.0
    if angle_rad < PASSING_TOLERANCE_M:
        return math.inf
    duration_s = dt + max(angle_rad / yaw_rate_radps, 2 * math.sqrt(angle_rad / limits.yaw_acceleration_radps2))
    return 2 * MAX_DEVIATION_M / (duration_s * math.sin(angle_rad))


@jit_cached(nogil=False)
def _compute_approach_speed(
    points: np.ndarray, index: int, position_m: complex, max_rates: np.ndarray, limits: MotionLimits, dt: float
) -> float:
    """Return the maximum speed from which the robot can slow down for each waypoint ahead."""
    speed_mps = min(max_rates[0], limits.speed_mps)
    if points[index, DIRECTION] < 0:
        speed_mps = min(speed_mps, limits.reverse_speed_mps)
    yaw_rate_radps = min(max_rates[1], limits.yaw_rate_radps)
    distance_m = abs(_get_point(points, index) - position_m)
    while True:
        stopping_speed_mps = compute_braking_speed(distance_m, 0.0, limits.acceleration_mps2, dt)
        if index == len(points) - 1 or points[index + 1, DIRECTION] != points[index, DIRECTION]:
            return min(speed_mps, stopping_speed_mps)
        if stopping_speed_mps >= speed_mps:
            return speed_mps
        segment_m = _get_segment(points, index + 1)
        if limits.wheelbase_m == 0:
            angle_rad = abs(cmath.phase(segment_m / _get_segment(points, index)))
            corner_speed_mps = _compute_turning_speed(angle_rad, yaw_rate_radps, limits, dt)
            speed_mps = min(
                speed_mps, compute_braking_speed(distance_m, corner_speed_mps, limits.acceleration_mps2, dt)
            )
        distance_m += abs(segment_m)
        index += 1


@jit_cached(nogil=False)
def _compute_turning_command(
    points: np.ndarray,
    index: int,
    position_m: complex,
    heading_rad: float,
    drive_state: np.ndarray,
    is_blocked: bool,
    max_rates: np.ndarray,
    limits: MotionLimits,
    dt: float,
) -> Displacement:
    """Return the command of a robot that can turn in place."""
    yaw_rate_radps = min(max_rates[1], limits.yaw_rate_radps)
    error_rad = _compute_heading_error(points, index, position_m, heading_rad)
    speed_mps = _compute_approach_speed(points, index, position_m, max_rates, limits, dt)
    translation_m = complex(points[index, DIRECTION] * dt)
    if limits.lateral_speed_mps > 0 and abs(error_rad) <= MAX_DRIVING_ERROR_RAD:
        speed_mps = min(speed_mps, limits.lateral_speed_mps / max(math.sin(abs(error_rad)), MIN_SEGMENT_M))
        translation_m *= cmath.rect(speed_mps, error_rad)
    else:
        translation_m *= min(speed_mps, _compute_turning_speed(abs(error_rad), yaw_rate_radps, limits, dt))

    # The turn follows the translation, so it aims from the position after this step.
    scratch_state = drive_state.copy()
    forward_m, left_m, _ = limit_command(scratch_state, (translation_m.real, translation_m.imag, 0.0), limits, dt)
    if not is_blocked:
        position_m += complex(forward_m, left_m) * cmath.rect(1.0, heading_rad)
        index = _find_target(points, index, position_m, heading_rad, limits)
    error_rad = _compute_heading_error(points, index, position_m, heading_rad) if index < len(points) else 0.0
    braking_rate_radps = compute_braking_speed(abs(error_rad), 0.0, limits.yaw_acceleration_radps2, dt)
    turn_rad = math.copysign(min(yaw_rate_radps, braking_rate_radps) * dt, error_rad)
    return limit_command(drive_state, (forward_m, left_m, turn_rad), limits, dt)


@jit_cached(nogil=False)
def _compute_car_command(
    points: np.ndarray,
    index: int,
    position_m: complex,
    heading_rad: float,
    drive_state: np.ndarray,
    max_rates: np.ndarray,
    limits: MotionLimits,
    dt: float,
) -> Displacement:
    """Return the command that steers along the arc through the point of the path that is one lookahead away."""
    direction = points[index, DIRECTION]
    speed_mps = _compute_approach_speed(points, index, position_m, max_rates, limits, dt)
    turning_radius_m = limits.wheelbase_m / math.tan(limits.steering_rad)
    lookahead_m = max(CAR_LOOKAHEAD_RADIUS_FRACTION * turning_radius_m, 2 * abs(drive_state[FORWARD]) * dt)
    distance_m = abs(_get_point(points, index) - position_m)
    while distance_m < lookahead_m and index + 1 < len(points) and points[index + 1, DIRECTION] == direction:
        index += 1
        distance_m += abs(_get_segment(points, index))
    segment_m = _get_segment(points, index)
    target_m = _get_point(points, index) + segment_m * max((lookahead_m - distance_m) / abs(segment_m), -1.0)
    offset_m = (target_m - position_m) * cmath.rect(1.0, -heading_rad)
    steering_rad = math.atan2(2 * offset_m.imag * limits.wheelbase_m, abs(offset_m) ** 2)
    if offset_m.real * direction < 0:  # The target is behind the car.
        steering_rad = math.copysign(limits.steering_rad, offset_m.imag)
    steering_rad = clip_magnitude(steering_rad, limits.steering_rad)
    curvature = math.tan(steering_rad) / limits.wheelbase_m

    steering_time_s = abs(steering_rad - drive_state[STEERING]) / limits.steering_rate_radps
    if steering_time_s > dt:
        speed_mps = min(speed_mps, CAR_STEERING_DISTANCE_M / steering_time_s)
    if speed_mps * abs(curvature) > max_rates[1]:
        speed_mps = max_rates[1] / abs(curvature)
    forward_m = direction * speed_mps * dt
    forward_m, _, turn_rad = limit_command(drive_state, (forward_m, 0.0, forward_m * curvature), limits, dt)
    return forward_m, 0.0, turn_rad


@jit_cached(nogil=False)
def _predict_pose(
    pose: np.ndarray,
    drive_state: np.ndarray,
    command_log: np.ndarray,
    step: int,
    latency_steps: float,
    limits: MotionLimits,
    dt: float,
) -> tuple[complex, float]:
    """Return the position and heading after the commands that are still delayed, and advance `drive_state`."""
    position_m = complex(pose[X], pose[Y])
    heading_rad = pose[HEADING]
    whole_steps = int(latency_steps)
    fraction = latency_steps - whole_steps
    for sent_step in range(step - whole_steps, step):
        older = get_logged_command(command_log, sent_step - 1)
        command = blend_commands(get_logged_command(command_log, sent_step), older, fraction)
        forward_m, left_m, turn_rad = limit_command(drive_state, command, limits, dt)
        position_m += complex(forward_m, left_m) * cmath.rect(1.0, heading_rad)
        heading_rad += turn_rad
    if fraction > 0:  # This fraction of the latest command has not been applied yet.
        forward_m, left_m, turn_rad = limit_command(drive_state, get_logged_command(command_log, step - 1), limits, dt)
        position_m += fraction * complex(forward_m, left_m) * cmath.rect(1.0, heading_rad)
        heading_rad += fraction * turn_rad
    return position_m, heading_rad


@jit_cached(nogil=False)
def compute_tracking_commands(
    rows: np.ndarray,
    env_ids: np.ndarray,
    pose_log: np.ndarray,
    current_states: np.ndarray,
    drive_states: np.ndarray,
    command_log: np.ndarray,
    steps: np.ndarray,
    paths: np.ndarray,
    point_counts: np.ndarray,
    target_indices: np.ndarray,
    max_rates: np.ndarray,
    limits: MotionLimits,
    latency_steps: float,
    dt: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 4) commands for (N,) `rows` of `paths`, and (N,) whether each robot has come to rest at its end.

    `env_ids` indexes the arrays of the state, and `rows` indexes those from `paths` to `max_rates`, which holds the
    speed and the yaw rate. `target_indices` is advanced in place.
    """
    commands = np.zeros((len(rows), COMMAND_SIZE))
    is_complete = np.zeros(len(rows), np.bool_)
    for output_row, row in enumerate(rows):
        env_id = env_ids[output_row]
        points = paths[row, : point_counts[row]]
        pose = pose_log[env_id, steps[env_id]]
        drive_state = drive_states[env_id].copy()
        position_m, heading_rad = _predict_pose(
            pose, drive_state, command_log[env_id], steps[env_id], latency_steps, limits, dt
        )
        index = _find_target(points, target_indices[row], position_m, heading_rad, limits)
        target_indices[row] = index
        if index == len(points):
            speed_mps = math.hypot(drive_states[env_id, FORWARD], drive_states[env_id, LEFT])
            has_pending_motion = abs(position_m - complex(pose[X], pose[Y])) > ARRIVAL_TOLERANCE_M
            is_complete[output_row] = speed_mps <= limits.acceleration_mps2 * dt and not has_pending_motion
            continue
        if limits.wheelbase_m > 0:
            command = _compute_car_command(
                points, index, position_m, heading_rad, drive_state, max_rates[row], limits, dt
            )
        else:
            is_blocked = current_states[env_id, COLLIDED] != 0
            command = _compute_turning_command(
                points, index, position_m, heading_rad, drive_state, is_blocked, max_rates[row], limits, dt
            )
        for column in (FORWARD, LEFT, TURN):
            commands[output_row, column] = command[column]
    return commands, is_complete
