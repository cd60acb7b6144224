"""The pedestrians' states and the robot's room to evade them, which only a privileged policy may read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wandersplat.runs.social_metrics import HEADING, POSE_CHANNEL
from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, SensorContext

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState

PEDESTRIANS_KEY = "pedestrians"
DETOURS_KEY = "detours"
DETOUR_BEARINGS_RAD = np.radians(np.arange(-180, 180, 20))
DETOUR_LENGTHS_M = (0.4, 0.9, 1.6)


class PedestrianSensor:
    """Produces `pedestrians`: the (K, 5) forward, left and up offsets in metres, and forward and left speeds in m/s.

    The speeds are relative to the ground, over the latest step. They are 0 at the start of an episode.
    """

    def __init__(self, context: SensorContext, pedestrian_count: int) -> None:
        self.observation_specs = {PEDESTRIANS_KEY: ObservationSpec((pedestrian_count, 5), np.float64)}
        self._dt = context.dt

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the pedestrians in the body frame of each env."""
        positions_m = state.read_channel(POSE_CHANNEL, env_ids)[..., :HEADING]
        previous_poses = state.channels[POSE_CHANNEL][env_ids, np.maximum(state.steps[env_ids] - 1, 0)]
        offsets_m = state.transform_to_body(env_ids, positions_m)
        velocities_mps = (offsets_m - state.transform_to_body(env_ids, previous_poses[..., :HEADING])) / self._dt
        heights_m = positions_m[..., 2:] - state.positions_m[env_ids, None, 2:]
        return {PEDESTRIANS_KEY: np.concatenate([offsets_m, heights_m, velocities_mps], axis=2)}


class DetourSensor:
    """Produces `detours`: (D, 3) straight motions in all directions, each of which ends at the first wall.

    A row holds the forward and left coordinates of the end point, and the change of the goal distance, in metres.
    """

    def __init__(self) -> None:
        self._translations_m = np.outer(DETOUR_LENGTHS_M, np.exp(1j * DETOUR_BEARINGS_RAD)).ravel()
        self.observation_specs = {DETOURS_KEY: ObservationSpec((len(self._translations_m), 3), np.float64)}

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the detours of each env."""
        latest = state.latest  # Only the latest position has a node.
        count = len(self._translations_m)
        detours_m = np.empty((len(env_ids), count, 3))
        for row, env_id in enumerate(env_ids.tolist()):
            resolved = state.episodes[env_id]
            translations_m = self._translations_m * np.exp(1j * latest.headings_rad[env_id])
            ends_m, nodes, _ = resolved.scene.ground.move_agents(
                np.tile(latest.positions_m[env_id], (count, 1)),
                np.full(count, latest.nodes[env_id]),
                np.column_stack([translations_m.real, translations_m.imag]),
                slide=False,
            )
            detours_m[row, :, :2] = state.transform_to_body(env_ids[row : row + 1], ends_m[None])[0]
            with np.errstate(invalid="ignore"):  # Both distances are infinite where no path exists.
                changes_m = resolved.field.get_distances(ends_m, nodes) - latest.goal_distances_m[env_id]
            detours_m[row, :, 2] = np.nan_to_num(changes_m, posinf=0.0, neginf=0.0)
        return {DETOURS_KEY: detours_m}
