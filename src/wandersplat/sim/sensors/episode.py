"""The episode's identifier, instruction and clock."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, SensorContext

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


class EpisodeSensor:
    """Produces `session_id`, `instruction`, `step` (the number of executed steps) and `dt` (seconds per step)."""

    def __init__(self, context: SensorContext) -> None:
        self.observation_specs = {
            "session_id": ObservationSpec((), str),
            "instruction": ObservationSpec((), str),
            "step": ObservationSpec((), np.int64, is_metadata=True),
            "dt": ObservationSpec((), np.float64, is_metadata=True),
        }
        self._dt = context.dt
        self._instructions = np.empty(context.num_envs, object)

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Store the instructions of the new episodes."""
        for env_id in env_ids.tolist():
            self._instructions[env_id] = state.episodes[env_id].episode.instruction

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return all four keys."""
        return {
            "session_id": state.session_ids[env_ids].tolist(),
            "instruction": self._instructions[env_ids].tolist(),
            "step": state.latest.steps[env_ids],
            "dt": self._dt,
        }
