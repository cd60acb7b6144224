"""The dynamics model that enforces `MotionLimits`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.dynamics.limits import MotionLimits

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


class LimitedDynamics:
    """Changes the velocity toward the commanded one, as far as `MotionLimits` allows in one step."""

    def __init__(self, limits: MotionLimits, dt: float) -> None:
        from wandersplat.sim.dynamics.kernels import limit_commands  # A config must import without Numba.

        self._limit_commands = limit_commands
        self._limits = limits
        self._dt = dt

    def compute_displacements(self, state: SimulationState, env_ids: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """See `Dynamics.compute_displacements`. It also updates `state.drive_states`."""
        return self._limit_commands(state.drive_states, env_ids, commands, self._limits, self._dt)
