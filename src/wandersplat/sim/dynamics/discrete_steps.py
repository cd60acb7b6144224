"""The commands with which a robot executes the discrete steps."""

import math
from typing import NamedTuple

import numpy as np

from wandersplat.sim.actions import COMMAND_SIZE, FORWARD, TURN, Step, StepSizes, convert_steps_to_commands
from wandersplat.sim.config import SimulationConfig

MIN_REMAINDER = 1e-9  # In metres or radians.


class StepCommands(NamedTuple):
    """The command sequence of each `Step`.

    Attributes:
        commands: (4, K, 4) commands by `Step`, padded with zeros.
        lengths: (4,) number of commands of each `Step`.
    """

    commands: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_step_sizes(cls, step_sizes: StepSizes) -> "StepCommands":
        """Return one command for each `Step`, as an ideal robot executes it."""
        return cls(convert_steps_to_commands(list(Step), step_sizes)[:, None], np.ones(len(Step), np.int64))

    @classmethod
    def from_simulation(cls, config: SimulationConfig) -> "StepCommands":
        """Return the fastest sequences that the robot's limits allow, from rest to rest.

        A car cannot turn in place, so its turn is a forward arc at full steering.
        """
        robot = config.robot
        limits = robot.dynamics.limits
        if limits.is_ideal:
            return cls.from_step_sizes(robot)
        turn_rad = math.radians(robot.turn_step_deg)
        translation_limits = (limits.speed_mps, limits.acceleration_mps2)
        forward = _create_profile(FORWARD, robot.forward_step_m, *translation_limits, config)
        if limits.wheelbase_m:
            left = _create_profile(FORWARD, turn_rad * limits.turning_radius_m, *translation_limits, config)
            left[:, TURN] = left[:, FORWARD] / limits.turning_radius_m
            # The wheels turn first, from any angle. A negligible translation gives the command a curvature.
            steering_step_count = math.ceil(2 * limits.steering_rad / (limits.steering_rate_radps * config.dt))
            steering_step_count = min(steering_step_count, config.max_steps)
            forward = np.vstack([forward[:1].repeat(steering_step_count, axis=0) * MIN_REMAINDER, forward])
            left = np.vstack([left[:1].repeat(steering_step_count, axis=0) * MIN_REMAINDER, left])
        else:
            left = _create_profile(TURN, turn_rad, limits.yaw_rate_radps, limits.yaw_acceleration_radps2, config)
        right = left.copy()
        right[:, TURN] *= -1
        # The last command of a profile can be followed by rest. That step also lets the delayed commands finish.
        rest = np.zeros((1 + math.ceil(config.action_latency_steps), COMMAND_SIZE))
        sequences = [np.vstack([sequence, rest]) for sequence in (forward, left, right)]
        sequences.insert(Step.STOP, convert_steps_to_commands([Step.STOP], robot))
        lengths = np.array([len(sequence) for sequence in sequences])
        commands = np.zeros((len(Step), lengths.max(), COMMAND_SIZE))
        for step, sequence in enumerate(sequences):
            commands[step, : len(sequence)] = sequence
        return cls(commands, lengths)

    def concatenate_steps(self, steps: np.ndarray) -> np.ndarray:
        """Return the (K, 4) commands of (N,) consecutive `Step` values."""
        is_command = np.arange(self.commands.shape[1]) < self.lengths[steps, None]
        return self.commands[steps][is_command]


def _create_profile(
    column: int, distance: float, max_speed: float, acceleration: float, config: SimulationConfig
) -> np.ndarray:
    """Return the (K, 4) commands of a trapezoidal speed profile in one column. The units are metres or radians."""
    from wandersplat.sim.dynamics.kernels import compute_braking_speed  # An ideal robot's policy needs no Numba.

    amounts: list[float] = []
    speed = 0.0
    while distance > MIN_REMAINDER and len(amounts) < config.max_steps:
        braking_speed = compute_braking_speed(distance, 0.0, acceleration, config.dt)
        speed = min(max_speed, speed + acceleration * config.dt, braking_speed)
        amounts.append(speed * config.dt)
        distance -= speed * config.dt
    commands = np.zeros((len(amounts), COMMAND_SIZE))
    commands[:, column] = amounts
    return commands
