"""A path to the goal that a car can drive, which only a privileged policy may read."""

from __future__ import annotations

import cmath
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.car_planner import CarPath, CarPlanner
from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec

if TYPE_CHECKING:
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.state import SimulationState

DRIVABLE_PATH_KEY = "drivable_route"
MAX_LATERAL_ERROR_M = 0.1
MAX_HEADING_ERROR_RAD = 0.35
PASSING_TOLERANCE_M = 0.01
MIN_PROGRESS_M = 0.01  # Between two reads. A car that has moved less is blocked, or its plan is of no use.


class DrivablePathSensor:
    """Produces `drivable_route`: (P, 3) points of `Waypoints`, with P = 0 at the goal and if no path was found.

    A plan is kept while the car follows it. The first point is the latest one that the car has passed.
    """

    def __init__(self, config: SimulationConfig) -> None:
        self.observation_specs = {DRIVABLE_PATH_KEY: ObservationSpec((None, 3), np.float64)}
        self._planner = CarPlanner(config.robot.dynamics.limits, config.collision)
        self._paths: dict[int, CarPath] = {}
        self._read_steps: dict[int, int] = {}

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Discard the plans of the previous episodes."""
        for env_id in env_ids.tolist():
            self._paths.pop(env_id, None)

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return a list with the path of each env."""
        paths_body_m = []
        for row, env_id in enumerate(env_ids.tolist()):
            path = self._update_path(state.latest, env_id)
            points_m = np.column_stack([path.positions_m.real, path.positions_m.imag])
            points_body_m = state.transform_to_body(env_ids[row : row + 1], points_m[None])[0]
            paths_body_m.append(np.column_stack([points_body_m, path.directions]))
        return {DRIVABLE_PATH_KEY: paths_body_m}

    def _update_path(self, state: SimulationState, env_id: int) -> CarPath:
        path = self._advance_path(state, env_id) if env_id in self._paths else None
        if path is None:
            path = self._planner.plan_path(
                state.episodes[env_id], state.positions_m[env_id], state.nodes[env_id], state.headings_rad[env_id]
            )
        self._paths[env_id] = path
        self._read_steps[env_id] = int(state.steps[env_id])
        return path

    def _advance_path(self, state: SimulationState, env_id: int) -> CarPath | None:
        """Return the rest of the env's plan, or None if the car has left it or reached its end."""
        path = self._paths[env_id]
        if state.steps[env_id] == self._read_steps[env_id]:
            return path
        position_m = complex(*state.positions_m[env_id, :2])
        previous_position_m = complex(*state.state_log[env_id, self._read_steps[env_id], :2])
        if abs(position_m - previous_position_m) < MIN_PROGRESS_M:
            return None
        offsets_m = (position_m - path.positions_m) * np.exp(-1j * path.headings_rad)  # In each point's body frame.
        is_ahead = offsets_m.real * path.directions < -PASSING_TOLERANCE_M
        # After a change of direction, the car is in front of the points before it again.
        distances_m = np.abs(offsets_m) + np.abs(
            np.angle(np.exp(1j * (path.headings_rad - state.headings_rad[env_id])))
        )
        reach = (
            int(np.searchsorted(np.abs(np.diff(path.positions_m)).cumsum(), self._measure_travel(state, env_id))) + 3
        )
        nearest_index = int(distances_m[:reach].argmin()) if len(distances_m) else 0
        (ahead_indices,) = is_ahead[max(nearest_index, 1) :].nonzero()
        if not len(ahead_indices):
            return None
        heading_error_rad = cmath.phase(cmath.rect(1, state.headings_rad[env_id] - path.headings_rad[nearest_index]))
        if abs(offsets_m[nearest_index].imag) > MAX_LATERAL_ERROR_M or abs(heading_error_rad) > MAX_HEADING_ERROR_RAD:
            return None
        first_index = max(nearest_index, 1) + ahead_indices[0] - 1
        return CarPath(*(values[first_index:] for values in path))

    def _measure_travel(self, state: SimulationState, env_id: int) -> float:
        """Return the distance that the car has driven since the previous read."""
        positions_m = state.state_log[env_id, self._read_steps[env_id] : state.steps[env_id] + 1, :2]
        return float(np.linalg.norm(np.diff(positions_m, axis=0), axis=1).sum())
