"""Compiled per-env arithmetic. It is scalar code, so that an env's result cannot depend on its batch.

The kernels hold the GIL: each takes microseconds, and regaining the GIL from a prefetching thread takes far longer.
"""

import cmath
import math

import numpy as np

from wandersplat.sim.actions import FORWARD, LEFT, STOP, TURN
from wandersplat.sim.random_kernels import compute_step_key, sample_normal
from wandersplat.sim.termination import FRAME_CAP, RUNNING, STOPPED, STUCK
from wandersplat.utils.jit import jit_cached

# Columns of a state row.
X = 0
Y = 1
Z = 2
HEADING = 3
GOAL_DISTANCE = 4
COLLIDED = 5
STATE_SIZE = 6

# A drive state is the forward speed, the leftward speed and the yaw rate, in the columns of a command, and then:
STEERING = 3
DRIVE_STATE_SIZE = 4

MAX_TRANSLATION_M = 10_000.0  # Longer than any scene, and short enough for the collision trace.
LIMIT_TOLERANCE = 1e-6  # Relative. A command at exactly the limit is not limited because of float32 rounding.


@jit_cached(nogil=False)
def wrap_angle(angle_rad: float) -> float:
    """Wrap an angle into (-π, π]. An angle in that range is returned bit for bit."""
    if -math.pi < angle_rad <= math.pi:
        return angle_rad
    return math.pi - (math.pi - angle_rad) % (2 * math.pi)


@jit_cached(nogil=False)
def limit_translations(commands: np.ndarray, max_translation_m: float, forward_step_m: float) -> np.ndarray:
    """Return (B, 3) displacements whose translation is scaled down to `max_translation_m`.

    A command that equals the discrete forward step is kept, even if it is longer.
    """
    displacements = commands.copy()
    for row in range(len(commands)):
        forward_m = commands[row, FORWARD]
        left_m = commands[row, LEFT]
        is_forward_step = forward_m == forward_step_m and left_m == 0 and commands[row, TURN] == 0
        if is_forward_step or math.hypot(forward_m, left_m) <= max_translation_m * (1 + LIMIT_TOLERANCE):
            continue
        # Normalising by the larger component first prevents an overflow of the norm.
        largest_m = max(abs(forward_m), abs(left_m))
        forward_fraction = forward_m / largest_m
        left_fraction = left_m / largest_m
        scale_m = max_translation_m / math.hypot(forward_fraction, left_fraction)
        displacements[row, FORWARD] = forward_fraction * scale_m
        displacements[row, LEFT] = left_fraction * scale_m
    return displacements


@jit_cached(nogil=False)
def gather_motion_inputs(
    current_states: np.ndarray,
    nodes: np.ndarray,
    steps: np.ndarray,
    max_steps: int,
    env_ids: np.ndarray,
    displacements: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (B, 3) positions, (B,) nodes and (B, 2) world-frame translations that collision takes.

    Compiled code does not check bounds, so this first kernel of a step validates the indices for the later ones.
    """
    if displacements.shape != (len(env_ids), 3):
        raise ValueError("The displacements must have shape (len(env_ids), 3).")
    positions_m = np.empty((len(env_ids), 3))
    start_nodes = np.empty(len(env_ids), np.int64)
    translations_m = np.empty((len(env_ids), 2))
    for row, env_id in enumerate(env_ids):
        if not 0 <= env_id < len(steps) or steps[env_id] >= max_steps:
            raise IndexError("env_ids contains an env that does not exist or has already executed max_steps steps.")
        for axis in range(3):
            if not math.isfinite(displacements[row, axis]):
                raise ValueError("The displacements must be finite.")
            positions_m[row, axis] = current_states[env_id, axis]
        start_nodes[row] = nodes[env_id]
        forward_m = displacements[row, FORWARD]
        left_m = displacements[row, LEFT]
        scale = MAX_TRANSLATION_M / max(abs(forward_m), abs(left_m), MAX_TRANSLATION_M)
        scaled_cos = math.cos(current_states[env_id, HEADING]) * scale
        scaled_sin = math.sin(current_states[env_id, HEADING]) * scale
        translations_m[row, 0] = scaled_cos * forward_m - scaled_sin * left_m
        translations_m[row, 1] = scaled_sin * forward_m + scaled_cos * left_m
    return positions_m, start_nodes, translations_m


@jit_cached(nogil=False)
def append_commands(
    command_log: np.ndarray,
    limited_step_counts: np.ndarray,
    steps: np.ndarray,
    env_ids: np.ndarray,
    commands: np.ndarray,
    applied_commands: np.ndarray,
    displacements: np.ndarray,
) -> None:
    """Log the (B, 4) commands, and count the steps in which the dynamics changed the commands that reached them."""
    for row, env_id in enumerate(env_ids):
        is_limited = False
        for column in range(STOP):
            is_limited |= applied_commands[row, column] != displacements[row, column]
        limited_step_counts[env_id] += is_limited
        for column in range(STOP + 1):
            command_log[env_id, steps[env_id], column] = commands[row, column]


@jit_cached(nogil=False)
def append_states(
    current_states: np.ndarray,
    state_log: np.ndarray,
    nodes: np.ndarray,
    steps: np.ndarray,
    collision_counts: np.ndarray,
    env_ids: np.ndarray,
    displacements: np.ndarray,
    end_positions_m: np.ndarray,
    end_nodes: np.ndarray,
    goal_distances_m: np.ndarray,
    collided: np.ndarray,
) -> None:
    """Make the result of a step each env's current state, and append it to the log."""
    for row, env_id in enumerate(env_ids):
        steps[env_id] += 1
        nodes[env_id] = end_nodes[row]
        collision_counts[env_id] += collided[row]
        for axis in range(3):
            current_states[env_id, axis] = end_positions_m[row, axis]
        current_states[env_id, HEADING] = wrap_angle(current_states[env_id, HEADING] + displacements[row, TURN])
        current_states[env_id, GOAL_DISTANCE] = goal_distances_m[row]
        current_states[env_id, COLLIDED] = collided[row]
        for column in range(STATE_SIZE):
            state_log[env_id, steps[env_id], column] = current_states[env_id, column]


@jit_cached(nogil=False)
def integrate_odometry(
    pose_log: np.ndarray,
    state_log: np.ndarray,
    steps: np.ndarray,
    env_ids: np.ndarray,
    episode_keys: np.ndarray,
    stream_key: np.uint64,
    noise_stds: np.ndarray,
    biases: np.ndarray,
) -> None:
    """Append the estimated pose after the latest step to `pose_log`, which has the first four columns of `state_log`.

    `noise_stds` is that of the position and of the heading, as in `OdometryConfig`. A row of (num_envs, 3) `biases` is
    the relative error of distances, the relative error of turns, and the heading error in radians per metre.
    """
    for env_id in env_ids:
        step = steps[env_id]
        key = compute_step_key(episode_keys[env_id], stream_key, step)
        previous_state = state_log[env_id, step - 1]
        state = state_log[env_id, step]
        translation_m = complex(state[X] - previous_state[X], state[Y] - previous_state[Y])
        turn_rad = wrap_angle(state[HEADING] - previous_state[HEADING])
        length_m = abs(translation_m)
        position_error_m = complex(sample_normal(key, 0), sample_normal(key, 1)) * noise_stds[0] * math.sqrt(length_m)
        heading_error_rad = sample_normal(key, 2) * noise_stds[1] * math.sqrt(length_m + abs(turn_rad) / (math.pi / 2))
        heading_error_rad += biases[env_id, 1] * turn_rad + biases[env_id, 2] * length_m

        previous_pose = pose_log[env_id, step - 1]
        frame_error = cmath.rect(1.0, previous_pose[HEADING] - previous_state[HEADING])
        measured_m = translation_m * frame_error * (1 + biases[env_id, 0]) + position_error_m
        pose_log[env_id, step, X] = previous_pose[X] + measured_m.real
        pose_log[env_id, step, Y] = previous_pose[Y] + measured_m.imag
        pose_log[env_id, step, Z] = previous_pose[Z]
        pose_log[env_id, step, HEADING] = wrap_angle(previous_pose[HEADING] + turn_rad + heading_error_rad)


@jit_cached(nogil=False)
def update_stall_anchors(
    anchors: np.ndarray,
    anchor_steps: np.ndarray,
    steps: np.ndarray,
    env_ids: np.ndarray,
    coordinates: np.ndarray,
    radius: float,
    stuck_steps: int,
) -> np.ndarray:
    """Move each anchor to its env's row of (num_envs, 2 or more) `coordinates`, if that is at least `radius` away.

    Returns:
        (B,) whether the anchor has not moved for `stuck_steps` steps.
    """
    is_stuck = np.empty(len(env_ids), np.bool_)
    for row, env_id in enumerate(env_ids):
        x = coordinates[env_id, X]
        y = coordinates[env_id, Y]
        if math.hypot(x - anchors[env_id, X], y - anchors[env_id, Y]) >= radius:
            anchors[env_id, X] = x
            anchors[env_id, Y] = y
            anchor_steps[env_id] = steps[env_id]
        is_stuck[row] = steps[env_id] - anchor_steps[env_id] >= stuck_steps
    return is_stuck


@jit_cached(nogil=False)
def check_terminations(
    terminations: np.ndarray,
    steps: np.ndarray,
    max_steps: int,
    env_ids: np.ndarray,
    commands: np.ndarray,
    task_terminations: np.ndarray,
    is_stuck: np.ndarray,
) -> np.ndarray:
    """Store each env's termination code: the task's, or else STOP, a stall or the step limit, in that order.

    Returns:
        (B,) whether each episode has ended.
    """
    if len(task_terminations) != len(env_ids):
        raise ValueError("Task.step_envs must return one termination code for each of env_ids.")
    is_done = np.empty(len(env_ids), np.bool_)
    for row, env_id in enumerate(env_ids):
        if task_terminations[row] != RUNNING:
            terminations[env_id] = task_terminations[row]
        elif commands[row, STOP] != 0:
            terminations[env_id] = STOPPED
        elif is_stuck[row]:
            terminations[env_id] = STUCK
        elif steps[env_id] == max_steps:
            terminations[env_id] = FRAME_CAP
        is_done[row] = terminations[env_id] != RUNNING
    return is_done


@jit_cached(nogil=False, boundscheck=True)
def transform_to_body(current_states: np.ndarray, env_ids: np.ndarray, points_m: np.ndarray) -> np.ndarray:
    """Return (B, K, 2) forward and left coordinates of (B, K, 2 or more) world points."""
    points_body_m = np.empty((len(env_ids), points_m.shape[1], 2))
    for row, env_id in enumerate(env_ids):
        cos = math.cos(current_states[env_id, HEADING])
        sin = math.sin(current_states[env_id, HEADING])
        for index in range(points_m.shape[1]):
            offset_x_m = points_m[row, index, 0] - current_states[env_id, X]
            offset_y_m = points_m[row, index, 1] - current_states[env_id, Y]
            points_body_m[row, index, 0] = cos * offset_x_m + sin * offset_y_m
            points_body_m[row, index, 1] = cos * offset_y_m - sin * offset_x_m
    return points_body_m
