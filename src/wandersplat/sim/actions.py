"""Discrete actions, pose deltas, waypoints, and the command rows that every policy reply is converted to.

A command is one simulator step: (forward_m, left_m, turn_rad, stop). The robot translates in its body frame and then
turns counter-clockwise. A command whose `stop` is 1 ends the episode.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

# Columns of a command. A displacement has the first three.
FORWARD = 0
LEFT = 1
TURN = 2
STOP = 3
COMMAND_SIZE = 4


class Step(IntEnum):
    """A discrete action, whose size is `forward_step_m` or `turn_step_deg`."""

    STOP = 0
    FORWARD = 1
    LEFT = 2
    RIGHT = 3


@dataclass(frozen=True, eq=False)
class PoseDeltas:
    """A sequence of displacements, of which the simulator executes one per step.

    Attributes:
        rows: (K, 3) forward_m, left_m and counter-clockwise turn_rad, each in the body frame before its step.
        then_stop: Whether a STOP follows the last row.
    """

    rows: ArrayLike
    then_stop: bool = False


@dataclass(frozen=True, eq=False)
class Waypoints:
    """A path, which the robot's path tracker follows within the robot's limits. It does not avoid obstacles.

    Attributes:
        points_m: (P, 2) forward and left coordinates in the body frame of the observation. In an optional third
            column, -1 makes the robot reverse to that point, and 1 makes it drive forward.
        speed_mps: Maximum speed. A lower limit of the robot takes precedence.
        yaw_rate_radps: Maximum turn rate, likewise.
        step_count: Number of steps until the next query, which is earlier if the path is complete. The default is
            `query_every_n`.
        then_stop: Whether a STOP follows if the path is complete within those steps.
    """

    points_m: ArrayLike
    speed_mps: float = 1.0
    yaw_rate_radps: float = 1.5
    step_count: int | None = None
    then_stop: bool = False


@dataclass(frozen=True)
class CameraPitch:
    """Spends one step at rest, and sets the pitch of every camera. It requires `robot.can_pitch_cameras`.

    Attributes:
        pitch_deg: Rotation upwards from each camera's mount. It holds until the next such reply or episode.
    """

    pitch_deg: float


class StepSizes(Protocol):
    """The sizes of the discrete actions. Both `RobotConfig` and `Rules` have them."""

    @property
    def forward_step_m(self) -> float: ...

    @property
    def turn_step_deg(self) -> float: ...


def convert_steps_to_commands(steps: ArrayLike, step_sizes: StepSizes) -> np.ndarray:
    """Return the (..., 4) commands for an array of `Step` values."""
    turn_step_rad = math.radians(step_sizes.turn_step_deg)
    commands_by_step = np.zeros((len(Step), COMMAND_SIZE))
    commands_by_step[Step.STOP, STOP] = 1
    commands_by_step[Step.FORWARD, FORWARD] = step_sizes.forward_step_m
    commands_by_step[Step.LEFT, TURN] = turn_step_rad
    commands_by_step[Step.RIGHT, TURN] = -turn_step_rad
    return commands_by_step[np.asarray(steps, np.int64)]


def convert_deltas_to_commands(pose_deltas: np.ndarray) -> np.ndarray:
    """Return the (K, 4) commands for (K, 3) rows of forward_m, left_m and turn_rad."""
    return np.column_stack([pose_deltas, np.zeros(len(pose_deltas))])
