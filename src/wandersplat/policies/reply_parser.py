"""Validation of policy replies, and their conversion to simulator commands."""

import math
import reprlib
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from wandersplat.policies.base import Action, Unavailable, Unparsable
from wandersplat.policies.errors import (
    InvalidReplyError,
    describe_exception,
    is_caused_by_out_of_memory,
    sanitize_error_text,
)
from wandersplat.policies.frame_conversion import convert_velocities_to_commands
from wandersplat.sim.actions import (
    COMMAND_SIZE,
    STOP,
    CameraPitch,
    PoseDeltas,
    Step,
    Waypoints,
    convert_deltas_to_commands,
    convert_steps_to_commands,
)
from wandersplat.sim.dynamics.discrete_steps import StepCommands
from wandersplat.sim.expert import follow_path
from wandersplat.sim.rules import Rules

STOP_THRESHOLD = 0.5  # Of the fourth column of an array reply.
MAX_WAYPOINT_COUNT = 10_000
MAX_WAYPOINT_DISTANCE_M = 1e6


@dataclass(frozen=True, eq=False)
class CommandBatch:
    """The commands that B envs execute until their next query.

    Attributes:
        commands: (B, K, 4) commands. A sequence that is longer than K repeats its last command.
        lengths: (B,) number of steps in each sequence; 0 for the rows in the other three fields.
        errors: The policy's error, by row.
        unavailable: The reason why the policy was unavailable, by row.
        unparsable: The rows whose reply was `Unparsable`.
        paths: The replies that are `Waypoints`, by row, which the simulator tracks instead of the row's commands. Those
            commands follow the path as an ideal robot would, for a wrapper that modifies them.
        camera_pitches_deg: The angles of the replies that are `CameraPitch`, by row.
    """

    commands: np.ndarray
    lengths: np.ndarray
    errors: dict[int, str] = field(default_factory=dict)
    unavailable: dict[int, str] = field(default_factory=dict)
    unparsable: list[int] = field(default_factory=list)
    paths: dict[int, Waypoints] = field(default_factory=dict)
    camera_pitches_deg: dict[int, float] = field(default_factory=dict)


def parse_replies(
    replies: Any, count: int, rules: Rules, *, holonomic: bool, hold_steps: int, step_commands: StepCommands
) -> CommandBatch:
    """Convert the result of `act_batch` to commands. An invalid reply becomes the error of its row.

    Args:
        replies: A list of `count` replies, in which an `InvalidReplyError` represents a call that raised an exception.
            Or an array or tensor: (count, 3) velocities, (count, 4) with a stop flag, or (count,) integer steps.
        count: Number of observations.
        rules: Gives the time step and the step limit.
        holonomic: Whether lateral velocities are applied.
        hold_steps: Number of steps for which a velocity is held.
        step_commands: The commands of each discrete step.

    Raises:
        InvalidReplyError: If the type or the length of the whole batch is invalid.
    """
    replies = convert_tensor_to_array(replies)
    if isinstance(replies, np.ndarray):
        return _parse_array(replies, count, rules, holonomic, hold_steps, step_commands)
    if not isinstance(replies, list | tuple) or len(replies) != count:
        raise InvalidReplyError(
            f"act_batch returned {_format_reply(replies)}: return a list with one reply for each observation"
        )

    velocities = [(0.0, 0.0, 0.0)] * count
    sequences: dict[int, np.ndarray] = {}
    errors: dict[int, str] = {}
    unavailable: dict[int, str] = {}
    unparsable: list[int] = []
    paths: dict[int, Waypoints] = {}
    pitches_deg: dict[int, float] = {}
    for row, reply in enumerate(replies):
        try:
            if isinstance(reply, Action):
                velocities[row] = (float(reply.vx), float(reply.vy), float(reply.yaw_rate))
            elif isinstance(reply, Unparsable):
                unparsable.append(row)
            elif isinstance(reply, Unavailable):
                unavailable[row] = sanitize_error_text(reply)
            elif isinstance(reply, Waypoints):
                path = _parse_waypoints(reply, hold_steps, rules.max_steps)
                sequences[row] = _compute_ideal_commands(path, rules.dt)
                paths[row] = path
            elif isinstance(reply, CameraPitch):
                if not math.isfinite(reply.pitch_deg):
                    raise InvalidReplyError(f"the policy returned {reply}: the angle must be finite")
                sequences[row] = np.zeros((1, COMMAND_SIZE))
                pitches_deg[row] = float(reply.pitch_deg)
            else:
                sequences[row] = _parse_sequence(reply, rules, step_commands)[: rules.max_steps]
        except InvalidReplyError as error:
            errors[row] = describe_exception(error)
        except (TypeError, ValueError, RuntimeError, OverflowError) as error:
            if is_caused_by_out_of_memory(error):  # CUDA reports it asynchronously, when the reply is copied.
                raise
            errors[row] = f"the policy returned {_format_reply(reply)}, which contains values other than plain numbers"

    velocity_batch = _parse_array(np.array(velocities), count, rules, holonomic, hold_steps, step_commands)
    if not (sequences or errors or unavailable or unparsable):
        return velocity_batch
    max_length = max(map(len, sequences.values()), default=1)
    commands = velocity_batch.commands.repeat(max_length, axis=1)
    lengths = velocity_batch.lengths
    for row, sequence in sequences.items():
        commands[row, : len(sequence)] = sequence
        lengths[row] = len(sequence)
    lengths[[*errors, *unavailable, *unparsable]] = 0
    return CommandBatch(commands, lengths, velocity_batch.errors | errors, unavailable, unparsable, paths, pitches_deg)


def convert_to_reply(batch: CommandBatch, row: int, commands: np.ndarray) -> Any:
    """Return a reply that parses to one row of `batch`, with (K, 4) `commands` instead of that row's commands."""
    if row in batch.errors:
        return InvalidReplyError(batch.errors[row])
    if row in batch.unavailable:
        return Unavailable(batch.unavailable[row])
    if not batch.lengths[row]:
        return Unparsable()
    if row in batch.camera_pitches_deg:
        return CameraPitch(batch.camera_pitches_deg[row])
    command_indices = np.minimum(np.arange(batch.lengths[row]), len(commands) - 1)
    commands = commands[command_indices]
    (stop_indices,) = commands[:, STOP].nonzero()
    has_stop = len(stop_indices) > 0
    pose_deltas = commands[: stop_indices[0] if has_stop else None, :STOP]
    return PoseDeltas(pose_deltas, then_stop=has_stop) if len(pose_deltas) else Step.STOP


def convert_tensor_to_array(value: Any) -> Any:
    """Return a tensor of any device and precision as a NumPy array, and any other value unchanged."""
    if not hasattr(value, "detach"):  # Avoids importing torch.
        return value
    tensor = value.detach().cpu()
    if not tensor.dtype.is_floating_point:
        return tensor.numpy()
    if tensor.dtype.itemsize < 4:  # NumPy has no bfloat16.
        tensor = tensor.float()
    return tensor.numpy().astype(np.float64, copy=False)


def _parse_array(
    replies: np.ndarray, count: int, rules: Rules, holonomic: bool, hold_steps: int, step_commands: StepCommands
) -> CommandBatch:
    if replies.shape == (count,) and replies.dtype.kind in "iu":
        is_valid = (replies >= 0) & (replies < len(Step))
        steps = replies * is_valid
        commands = step_commands.commands[steps]
        lengths = step_commands.lengths[steps] * is_valid
        requirement = "a discrete step must be 0 to 3"
    elif replies.shape in ((count, 3), (count, 4)) and replies.dtype.kind in "fiu":
        replies = replies.astype(np.float64, copy=False)
        commands = convert_velocities_to_commands(replies, dt=rules.dt, holonomic=holonomic)
        is_valid = np.isfinite(np.concatenate([replies, commands], axis=1)).all(axis=1)
        requirement = "velocities must be finite"
        if replies.shape[1] == 4:
            is_stop = replies[:, 3] > STOP_THRESHOLD
            commands[is_stop] = 0
            commands[is_stop, STOP] = 1
        commands = commands[:, None]
        lengths = is_valid * hold_steps
    else:
        raise InvalidReplyError(
            f"act_batch returned {replies.dtype} of shape {replies.shape}: "
            f"return ({count}, 3) velocities, ({count}, 4) with a stop flag, or ({count},) integer steps"
        )
    (invalid_rows,) = (~is_valid).nonzero()
    errors = {row: f"the policy returned {replies[row].tolist()}: {requirement}" for row in invalid_rows.tolist()}
    return CommandBatch(commands, lengths, errors)


def _parse_waypoints(reply: Waypoints, hold_steps: int, max_steps: int) -> Waypoints:
    """Return a validated copy of `reply` that has plain values and a `step_count`."""
    points_m = np.array(convert_tensor_to_array(reply.points_m), np.float64)
    if points_m.ndim != 2 or points_m.shape[1] not in (2, 3) or not 1 <= len(points_m) <= MAX_WAYPOINT_COUNT:
        raise InvalidReplyError(
            f"the policy returned Waypoints of shape {points_m.shape}: "
            f"return shape (P, 2) or (P, 3), with P from 1 to {MAX_WAYPOINT_COUNT}"
        )
    if not (np.abs(points_m) <= MAX_WAYPOINT_DISTANCE_M).all():
        raise InvalidReplyError("the policy returned Waypoints with nan, inf or a coordinate over 1,000 km")
    if not (np.abs(points_m[:, 2:]) == 1).all():
        raise InvalidReplyError("the policy returned Waypoints whose third column is not 1 (forward) or -1 (reverse)")
    speed_mps = float(reply.speed_mps)
    yaw_rate_radps = float(reply.yaw_rate_radps)
    step_count = hold_steps if reply.step_count is None else reply.step_count
    if not (speed_mps > 0 and yaw_rate_radps > 0 and isinstance(step_count, Integral) and int(step_count) > 0):
        raise InvalidReplyError(
            f"the policy returned Waypoints with speed_mps={speed_mps}, yaw_rate_radps={yaw_rate_radps} and "
            f"step_count={_format_reply(step_count)}: each must be positive, and step_count an integer"
        )
    return Waypoints(points_m, speed_mps, yaw_rate_radps, min(int(step_count), max_steps), bool(reply.then_stop))


def _compute_ideal_commands(path: Waypoints, dt: float) -> np.ndarray:
    """Return the (step_count, 4) commands with which an ideal robot follows a parsed path and then rests or stops."""
    assert path.step_count is not None
    points_m = np.asarray(path.points_m)[:, :2]
    deltas = follow_path(
        points_m, step_m=path.speed_mps * dt, turn_rad=path.yaw_rate_radps * dt, num_steps=path.step_count
    )
    commands = np.zeros((path.step_count, COMMAND_SIZE))
    commands[: len(deltas), :STOP] = deltas
    commands[len(deltas) :, STOP] = path.then_stop
    return commands


def _parse_sequence(reply: Any, rules: Rules, step_commands: StepCommands) -> np.ndarray:
    if isinstance(reply, InvalidReplyError):
        raise reply
    if isinstance(reply, PoseDeltas):
        pose_deltas = np.asarray(convert_tensor_to_array(reply.rows), np.float64)
        if pose_deltas.ndim != 2 or pose_deltas.shape[1] != 3 or not len(pose_deltas):
            raise InvalidReplyError(
                f"the policy returned PoseDeltas of shape {pose_deltas.shape}: return shape (K, 3), with K >= 1"
            )
        if not np.isfinite(pose_deltas).all():
            raise InvalidReplyError("the policy returned PoseDeltas with nan or inf: they must be finite")
        commands = convert_deltas_to_commands(pose_deltas)
        if reply.then_stop:
            commands = np.vstack([commands, convert_steps_to_commands(Step.STOP, rules)])
        return commands
    steps = [reply] if isinstance(reply, Step) else reply
    if isinstance(steps, list | tuple) and steps and all(isinstance(step, Step) for step in steps):
        return step_commands.concatenate_steps(np.array(steps[: rules.max_steps]))
    raise InvalidReplyError(
        f"the policy returned {_format_reply(reply)}: "
        "return an Action, a Step, a list of Steps, PoseDeltas or Waypoints"
    )


def _format_reply(reply: Any) -> str:
    return sanitize_error_text(reprlib.repr(reply))
