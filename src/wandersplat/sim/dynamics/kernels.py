"""Compiled per-env arithmetic of latency, kinematic limits and actuation noise."""

import math

import numpy as np

from wandersplat.sim.actions import FORWARD, LEFT, TURN
from wandersplat.sim.dynamics.limits import MotionLimits
from wandersplat.sim.kernels import LIMIT_TOLERANCE, MAX_TRANSLATION_M, STEERING, X, Y
from wandersplat.sim.random_kernels import compute_step_key, sample_normal
from wandersplat.utils.jit import jit_cached

TRUNCATION_STD_COUNT = 3.0
MAX_REJECTION_COUNT = 64
MAX_ERROR_COUNT = 1000.0  # In one step. It bounds the work for an absurd command.

type Displacement = tuple[float, float, float]


@jit_cached(nogil=False)
def clip_magnitude(value: float, limit: float) -> float:
    """Clip `value` to [-limit, limit]. A value that exceeds the limit only by rounding is returned bit for bit."""
    return value if abs(value) <= limit * (1 + LIMIT_TOLERANCE) else math.copysign(limit, value)


@jit_cached(nogil=False)
def _limit_change(previous: float, target: float, max_change: float) -> float:
    change = clip_magnitude(target - previous, max_change)
    return target if change == target - previous else previous + change


@jit_cached(nogil=False)
def limit_command(drive_state: np.ndarray, command: Displacement, limits: MotionLimits, dt: float) -> Displacement:
    """Return the feasible displacement that is nearest to `command`, and update the (4,) `drive_state` in place."""
    commanded_forward_m, commanded_left_m, turn_rad = command
    forward_m = clip_magnitude(commanded_forward_m, MAX_TRANSLATION_M)
    if forward_m < 0:
        forward_m = clip_magnitude(forward_m, limits.reverse_speed_mps * dt)
    left_m = clip_magnitude(commanded_left_m, min(limits.lateral_speed_mps * dt, MAX_TRANSLATION_M))
    length_m = math.hypot(forward_m, left_m)
    if length_m > limits.speed_mps * dt * (1 + LIMIT_TOLERANCE):
        forward_m *= limits.speed_mps * dt / length_m
        left_m *= limits.speed_mps * dt / length_m

    forward_change_m = forward_m - drive_state[FORWARD] * dt
    left_change_m = left_m - drive_state[LEFT] * dt
    change_m = math.hypot(forward_change_m, left_change_m)
    max_change_m = limits.acceleration_mps2 * dt * dt
    if change_m > max_change_m * (1 + LIMIT_TOLERANCE):
        forward_m = drive_state[FORWARD] * dt + forward_change_m * max_change_m / change_m
        left_m = drive_state[LEFT] * dt + left_change_m * max_change_m / change_m

    if limits.wheelbase_m > 0:
        steering_rad = drive_state[STEERING]
        if commanded_forward_m != 0 or turn_rad != 0:  # A car that only brakes keeps its steering angle.
            direction = -1.0 if commanded_forward_m < 0 else 1.0
            steering_rad = math.atan2(direction * turn_rad * limits.wheelbase_m, abs(commanded_forward_m))
        steering_rad = clip_magnitude(steering_rad, limits.steering_rad)
        drive_state[STEERING] = _limit_change(drive_state[STEERING], steering_rad, limits.steering_rate_radps * dt)
        achieved_turn_rad = forward_m * math.tan(drive_state[STEERING]) / limits.wheelbase_m
        if abs(achieved_turn_rad - turn_rad) > LIMIT_TOLERANCE * abs(turn_rad):
            turn_rad = achieved_turn_rad
    else:
        turn_rad = clip_magnitude(turn_rad, min(limits.yaw_rate_radps * dt, MAX_TRANSLATION_M))
        turn_rad = _limit_change(drive_state[TURN] * dt, turn_rad, limits.yaw_acceleration_radps2 * dt * dt)
    drive_state[FORWARD] = forward_m / dt
    drive_state[LEFT] = left_m / dt
    drive_state[TURN] = turn_rad / dt
    return forward_m, left_m, turn_rad


@jit_cached(nogil=False, boundscheck=True)
def limit_commands(
    drive_states: np.ndarray, env_ids: np.ndarray, commands: np.ndarray, limits: MotionLimits, dt: float
) -> np.ndarray:
    """Apply `limit_command` to (B, 3) `commands`, and return the (B, 3) displacements."""
    if not np.isfinite(commands).all():
        raise ValueError("The commands must be finite.")
    displacements = np.empty_like(commands)
    for row, env_id in enumerate(env_ids):
        command = (commands[row, FORWARD], commands[row, LEFT], commands[row, TURN])
        displacement = limit_command(drive_states[env_id], command, limits, dt)
        for column in range(3):
            displacements[row, column] = displacement[column]
    return displacements


@jit_cached(nogil=False)
def compute_braking_speed(distance: float, final_speed: float, deceleration: float, dt: float) -> float:
    """Return the maximum speed for the next step from which `final_speed` is reached within `distance`.

    The units are metres or radians. With a `final_speed` of 0, the steps end exactly at `distance`.
    """
    if deceleration == math.inf or final_speed == math.inf:
        return max(distance / dt, final_speed)
    speed_change = deceleration * dt
    total_distance = distance + final_speed * (final_speed + speed_change) / (2 * deceleration)
    braking_step_count = np.floor(math.sqrt(0.25 + 2 * total_distance / (speed_change * dt)) - 0.5)
    return total_distance / (dt * (braking_step_count + 1)) + speed_change * braking_step_count / 2


@jit_cached(nogil=False)
def get_logged_command(command_log: np.ndarray, step: int) -> Displacement:
    """Return the command of `step` in one env's (max_steps, 4) log. Before the episode, it is zero."""
    if step < 0:
        return 0.0, 0.0, 0.0
    return command_log[step, FORWARD], command_log[step, LEFT], command_log[step, TURN]


@jit_cached(nogil=False)
def blend_commands(newer: Displacement, older: Displacement, older_fraction: float) -> Displacement:
    """Return the command of a step during whose first `older_fraction` the older command still applies."""
    return (
        newer[FORWARD] + older_fraction * (older[FORWARD] - newer[FORWARD]),
        newer[LEFT] + older_fraction * (older[LEFT] - newer[LEFT]),
        newer[TURN] + older_fraction * (older[TURN] - newer[TURN]),
    )


@jit_cached(nogil=False, boundscheck=True)
def delay_commands(
    command_log: np.ndarray, steps: np.ndarray, env_ids: np.ndarray, commands: np.ndarray, latency_steps: float
) -> np.ndarray:
    """Return the (B, 4) commands that reach the motors in this step, given the (B, 4) `commands` that are sent now."""
    if not np.isfinite(commands).all():
        raise ValueError("The commands must be finite.")
    whole_steps = int(latency_steps)
    delayed_commands = commands.copy()
    for row, env_id in enumerate(env_ids):
        newer = (commands[row, FORWARD], commands[row, LEFT], commands[row, TURN])
        if whole_steps:
            newer = get_logged_command(command_log[env_id], steps[env_id] - whole_steps)
        older = get_logged_command(command_log[env_id], steps[env_id] - whole_steps - 1)
        command = blend_commands(newer, older, latency_steps - whole_steps)
        for column in range(3):
            delayed_commands[row, column] = command[column]
    return delayed_commands


@jit_cached(nogil=False)
def reduce_blocked_velocities(
    drive_states: np.ndarray,
    env_ids: np.ndarray,
    displacements: np.ndarray,
    start_positions_m: np.ndarray,
    translations_m: np.ndarray,
    end_positions_m: np.ndarray,
    collided: np.ndarray,
    turns_by_driving: bool,
) -> None:
    """Scale the velocity of each env that collided to its progress. A car's turn in `displacements` is scaled too."""
    for row, env_id in enumerate(env_ids):
        squared_length_m2 = translations_m[row, X] ** 2 + translations_m[row, Y] ** 2
        if not collided[row] or squared_length_m2 == 0:
            continue
        progress_m2 = 0.0
        for axis in (X, Y):
            progress_m2 += (end_positions_m[row, axis] - start_positions_m[row, axis]) * translations_m[row, axis]
        fraction = min(max(progress_m2 / squared_length_m2, 0.0), 1.0)
        drive_states[env_id, FORWARD] *= fraction
        drive_states[env_id, LEFT] *= fraction
        if turns_by_driving:
            drive_states[env_id, TURN] *= fraction
            displacements[row, TURN] *= fraction


@jit_cached(nogil=False)
def _sample_truncated_normal(key: np.uint64, index: int, lower_bound: float) -> float:
    lower_bound = max(lower_bound, -TRUNCATION_STD_COUNT)
    for attempt in range(MAX_REJECTION_COUNT):
        sample = sample_normal(key, index * MAX_REJECTION_COUNT + attempt)
        if lower_bound <= sample <= TRUNCATION_STD_COUNT:
            return sample
    return 0.0


@jit_cached(nogil=False, boundscheck=True)
def add_actuation_noise(
    episode_keys: np.ndarray,
    stream_key: np.uint64,
    motion_totals: np.ndarray,
    env_ids: np.ndarray,
    displacements: np.ndarray,
    means: np.ndarray,
    stds: np.ndarray,
    reference_amounts: np.ndarray,
    lower_bounds: np.ndarray,
) -> np.ndarray:
    """Return (B, 3) `displacements` with errors. Each reference amount of motion has one error, spread evenly over it.

    Args:
        episode_keys: `state.episode_keys`.
        stream_key: The key of the noise's stream.
        motion_totals: (num_envs, 2) translation and turn so far, in reference amounts. It is updated in place.
        env_ids: (B,) envs.
        displacements: (B, 3) feasible displacements.
        means: (2, 3) mean errors of a forward translation and of a left turn, by column of a displacement.
        stds: (2, 3) their standard deviations.
        reference_amounts: (2,) the translation in metres and the turn in radians that those figures are for.
        lower_bounds: (2, 3) where each distribution is truncated, in standard deviations.
    """
    noisy = displacements.copy()
    for row, env_id in enumerate(env_ids):
        length_m = math.hypot(displacements[row, FORWARD], displacements[row, LEFT])
        amounts = (length_m, abs(displacements[row, TURN]))
        for motion in range(2):
            start = motion_totals[env_id, motion]
            end = start + min(amounts[motion] / reference_amounts[motion], MAX_ERROR_COUNT)
            motion_totals[env_id, motion] = end
            for error_index in range(int(start), math.ceil(end)):
                fraction = min(end, error_index + 1) - max(start, error_index)
                key = compute_step_key(episode_keys[env_id], stream_key, error_index)
                for column in range(3):
                    sample = _sample_truncated_normal(key, 3 * motion + column, lower_bounds[motion, column])
                    error = fraction * (means[motion, column] + stds[motion, column] * sample)
                    is_reversed = motion == 0 and column != TURN and displacements[row, FORWARD] < 0
                    is_right_turn = motion == 1 and column == TURN and displacements[row, TURN] < 0
                    noisy[row, column] += -error if is_reversed or is_right_turn else error
    return noisy
