"""Stall detection, and recovery by reversing."""

from collections.abc import Callable

import numpy as np

from wandersplat.navmesh.gn0_geodesic import Gn0EpisodeTracker
from wandersplat.sim import kernels
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.state import SimulationState
from wandersplat.sim.termination import RUNNING, STUCK

REVERSE_COMMAND = np.array([-0.08, 0.0, 0.0, 0.0])
REVERSE_STEP_COUNT = 8
GRID_STUCK_RADIUS_PX = 0.5  # Any change of pixel exceeds it.

type StepFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


class StallMonitor:
    """Detects the envs that stay near one position, called the anchor, and reverses them if recoveries remain.

    With `stall.use_gn0_rule`, GN0's stall rule also triggers recoveries, so that the motion equals GN0's. That rule
    never ends an episode here: `Gn0Scorer` applies GN0's forced STOP to the record.

    Args:
        config: Its `stall` field holds the thresholds.
        num_envs: Size of the env axis.
    """

    def __init__(self, config: SimulationConfig, num_envs: int) -> None:
        self._config = config.stall
        self._uses_grid = config.collision.uses_grid
        self._radius = GRID_STUCK_RADIUS_PX if self._uses_grid else config.stall.stuck_radius_m
        self._stuck_steps = min(config.stall.stuck_steps, config.max_steps + 1)  # Keeps it within int64.
        self._pixels = np.zeros((num_envs, 2))
        self._anchors = np.zeros((num_envs, 2))
        self._anchor_steps = np.zeros(num_envs, np.int64)
        self._recovery_counts = np.zeros(num_envs, np.int64)
        self._gn0_trackers: dict[int, Gn0EpisodeTracker] = {}  # By env, while it has a recovery left.
        self._is_detection_suspended = False

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Anchor the (B,) `env_ids` at the starts of their new episodes."""
        self._reset_anchors(state, env_ids)
        self._recovery_counts[env_ids] = 0
        self._release_trackers(env_ids)

    def detect_stalls(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        """Return (B,) whether each env is stuck. The simulator calls this once per step, after the envs have moved."""
        if self._is_detection_suspended:
            return np.zeros(len(env_ids), bool)
        return self._update_anchors(state, env_ids, radius=self._radius)

    def recover_envs(self, state: SimulationState, env_ids: np.ndarray, step_envs: StepFunction) -> np.ndarray:
        """Reverse the stalled envs that have a recovery left, and let their episodes continue.

        If `max_recoveries` is positive, the simulator calls this before a policy's commands and after each of them.

        Args:
            state: The current state, with its termination codes.
            env_ids: (B,) envs that are executing commands.
            step_envs: `Simulator.step_envs`.

        Returns:
            (B,) whether each env was reversed, which cancels the rest of its commands.
        """
        is_recovering = self._select_recovering_envs(state, env_ids)
        if is_recovering.any():
            reversed_env_ids = env_ids[is_recovering]
            self._reverse_envs(state, reversed_env_ids, step_envs)
            # Without a path to the goal, GN0's rule can detect another stall immediately after a reversal.
            self.recover_envs(state, reversed_env_ids[state.terminations[reversed_env_ids] == RUNNING], step_envs)
        return is_recovering

    def _select_recovering_envs(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        """Return (B,) whether each env has stalled and may recover."""
        terminations = state.terminations[env_ids]
        is_stalled = terminations == STUCK
        may_recover = is_stalled | (terminations == RUNNING)
        may_recover &= self._recovery_counts[env_ids] < self._config.max_recoveries
        may_recover &= state.steps[env_ids] < state.max_steps
        if self._config.use_gn0_rule:
            self._release_trackers(env_ids[~may_recover])
            for row in np.flatnonzero(may_recover):
                is_stalled[row] |= self._detect_gn0_stall(state, int(env_ids[row]))
        return is_stalled & may_recover

    def _detect_gn0_stall(self, state: SimulationState, env_id: int) -> bool:
        resolved = state.episodes[env_id]
        occupancy_map = resolved.scene.occupancy_map
        if occupancy_map is None:
            return False
        if env_id not in self._gn0_trackers:
            episode = resolved.episode
            self._gn0_trackers[env_id] = Gn0EpisodeTracker(
                occupancy_map, episode.start_m, episode.goal_m, self._config.stuck_steps
            )
        tracker = self._gn0_trackers[env_id]
        tracker.update_positions(state.state_log[env_id, : state.steps[env_id] + 1])
        return tracker.find_stall_step() is not None

    def _reverse_envs(self, state: SimulationState, env_ids: np.ndarray, step_envs: StepFunction) -> None:
        self._recovery_counts[env_ids] += 1
        self._anchor_steps[env_ids] = state.steps[env_ids]
        state.terminations[env_ids] = RUNNING
        # GN0 completes a reversal even if it is blocked, and restarts its stall counter afterward.
        self._is_detection_suspended = self._config.use_gn0_rule
        moving_env_ids = env_ids
        for _ in range(REVERSE_STEP_COUNT):
            if not len(moving_env_ids):
                break
            is_done = step_envs(moving_env_ids, np.tile(REVERSE_COMMAND, (len(moving_env_ids), 1)))
            moving_env_ids = moving_env_ids[~is_done]
        self._is_detection_suspended = False
        if self._config.use_gn0_rule:
            self._reset_anchors(state, env_ids)
            for env_id in self._gn0_trackers.keys() & env_ids.tolist():
                self._gn0_trackers[env_id].reset_stall_counter(int(state.steps[env_id]))

    def _reset_anchors(self, state: SimulationState, env_ids: np.ndarray) -> None:
        self._update_anchors(state, env_ids, radius=0.0)  # Every position is at least this far from its anchor.

    def _update_anchors(self, state: SimulationState, env_ids: np.ndarray, *, radius: float) -> np.ndarray:
        coordinates = self._compute_coordinates(state, env_ids)
        return kernels.update_stall_anchors(
            self._anchors, self._anchor_steps, state.steps, env_ids, coordinates, radius, self._stuck_steps
        )

    def _release_trackers(self, env_ids: np.ndarray) -> None:
        for env_id in self._gn0_trackers.keys() & env_ids.tolist():
            del self._gn0_trackers[env_id]

    def _compute_coordinates(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        """Return a row per env, valid for `env_ids`, that starts with x and y: in pixels on a grid, else in metres."""
        if not self._uses_grid:
            return state.current_states
        for active_scene, rows in state.group_by_scene(env_ids):
            assert active_scene.scene.occupancy_map is not None
            scene_env_ids = env_ids[rows]
            self._pixels[scene_env_ids] = active_scene.scene.occupancy_map.to_pixels(state.positions_m[scene_env_ids])
        return self._pixels
