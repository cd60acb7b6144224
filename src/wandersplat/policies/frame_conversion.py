"""Conversion of velocities in wanderland-lab's convention, which policies use, to commands (docs/frames.md)."""

import numpy as np

from wandersplat.sim.actions import COMMAND_SIZE, FORWARD, LEFT, TURN


def convert_velocities_to_commands(velocities: np.ndarray, *, dt: float, holonomic: bool) -> np.ndarray:
    """Return the (B, 4) commands that hold velocities for one step.

    Args:
        velocities: (B, 3 or more) rows that start with vx (m/s forward), vy (m/s to the right) and yaw_rate (rad/s).
        dt: Duration of a step, in seconds.
        holonomic: If false, vy is ignored.
    """
    commands = np.zeros((len(velocities), COMMAND_SIZE))
    commands[:, FORWARD] = velocities[:, 0] * dt
    if holonomic:
        commands[:, LEFT] = velocities[:, 1] * -dt
    commands[:, TURN] = velocities[:, 2] * dt
    return commands
