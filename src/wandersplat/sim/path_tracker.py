"""The path tracker, which converts `Waypoints` into commands that the robot's dynamics can execute."""

from collections.abc import Mapping

import numpy as np

from wandersplat.sim import tracking_kernels
from wandersplat.sim.actions import STOP, Waypoints
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.state import SimulationState


class PathTracker:
    """Follows paths in closed loop, as the robot's own controller would.

    It knows the robot's limits, velocity and action latency, and its pose as the odometry estimates it. It does not
    avoid obstacles.

    Args:
        config: The simulation.
        state: The current state.
        env_ids: (B,) envs.
        paths_by_row: A path for some rows of `env_ids`, in the body frame of the env's latest observation.
    """

    def __init__(
        self,
        config: SimulationConfig,
        state: SimulationState,
        env_ids: np.ndarray,
        paths_by_row: Mapping[int, Waypoints],
    ) -> None:
        self._config = config
        self._limits = config.robot.dynamics.limits
        self._state = state
        paths = list(paths_by_row.values())
        self._path_indices = np.full(len(env_ids), -1)  # By row.
        self._path_indices[list(paths_by_row)] = np.arange(len(paths))
        env_ids = env_ids[list(paths_by_row)]
        self._env_ids = env_ids
        point_arrays = [np.asarray(path.points_m, np.float64) for path in paths]
        self._point_counts = np.array([len(points) + 1 for points in point_arrays])
        self._points = np.zeros((len(paths), self._point_counts.max(), 3))  # The first point is the robot's position.
        self._points[..., tracking_kernels.DIRECTION] = 1
        for index, points in enumerate(point_arrays):
            self._points[index, 1 : len(points) + 1, : points.shape[1]] = points
        observed_steps = np.maximum(state.steps[env_ids] - config.observation_latency_steps, 0)
        observed_poses = state.estimated_pose_log[env_ids, observed_steps]
        tracking_kernels.convert_paths_to_world(self._points, self._point_counts, observed_poses)
        self._target_indices = np.ones(len(paths), np.int64)
        self._max_rates = np.array([(path.speed_mps, path.yaw_rate_radps) for path in paths], np.float64)
        self._stops_at_end = np.array([path.then_stop for path in paths], bool)

    def write_commands(self, rows: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """Replace the (N, 4) `commands` of those (N,) `rows` that have a path, and return (N,) if it is complete."""
        state = self._state
        has_path = self._path_indices[rows] >= 0
        path_indices = self._path_indices[rows[has_path]]
        path_commands, is_path_complete = tracking_kernels.compute_tracking_commands(
            path_indices,
            self._env_ids[path_indices],
            state.estimated_pose_log,
            state.current_states,
            state.drive_states,
            state.command_log,
            state.steps,
            self._points,
            self._point_counts,
            self._target_indices,
            self._max_rates,
            self._limits,
            self._config.action_latency_steps,
            self._config.dt,
        )
        path_commands[:, STOP] = is_path_complete & self._stops_at_end[path_indices]
        commands[has_path] = path_commands
        is_complete = np.zeros(len(rows), bool)
        is_complete[has_path] = is_path_complete
        return is_complete
