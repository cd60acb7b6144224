"""The shortest path to the goal, which only a privileged policy may read."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


class ShortestPathSensor:
    """Produces `shortest_route`: the (P, 2) corners of the path as (forward, left), with P = 0 if no path exists.

    Args:
        uses_grid: Whether agents move on the occupancy map, where the path must connect pixel centres.
    """

    def __init__(self, *, uses_grid: bool) -> None:
        self.observation_specs = {"shortest_route": ObservationSpec((None, 2), np.float64)}
        self._uses_grid = uses_grid

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return a list with the path of each env."""
        paths_body_m = []
        for row, env_id in enumerate(env_ids.tolist()):
            resolved = state.episodes[env_id]
            path_m = resolved.field.trace_path(state.latest.positions_m[env_id], state.nodes[env_id])
            if self._uses_grid:
                assert resolved.scene.occupancy_map is not None
                path_m = resolved.scene.occupancy_map.build_safe_path(path_m)
            paths_body_m.append(state.transform_to_body(env_ids[row : row + 1], path_m[None])[0])
        return {"shortest_route": paths_body_m}
