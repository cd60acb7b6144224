"""The base class of the tasks whose episodes have one goal point."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.sensors.base import Sensor, SensorContext
from wandersplat.sim.sensors.goal import GoalImageSensor, GoalSensor, ReferencePathSensor
from wandersplat.sim.tasks.base import TaskContext
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode, snap_and_resolve_episode
from wandersplat.sim.termination import GOAL_REACHED, RUNNING

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


class SingleGoalTask:
    """Implements `Task`. A subclass sets the class attributes, and may extend any method.

    Attributes:
        observation_keys: See `Task`.
        ends_on_arrival: See `Task`.
        faces_path_by_default: Whether `start_heading=auto` faces along the reference path.
    """

    observation_keys: frozenset[str]
    ends_on_arrival: bool
    faces_path_by_default = False

    def __init__(self, context: TaskContext) -> None:
        self.context = context

    def create_sensors(self, context: SensorContext) -> list[Sensor]:
        """Construct the sensors of `goal`, `goal_body`, `ref_path` and `goal_image`."""
        return [GoalSensor(), ReferencePathSensor(context), GoalImageSensor(context)]

    def resolve_episode(self, episode: Episode, scene: Scene) -> ResolvedEpisode | SkippedEpisode:
        """Snap the start and the goal, and skip the episode if no path connects them."""
        start_heading = self.context.start_heading
        faces_path = self.faces_path_by_default if start_heading == "auto" else start_heading == "route"
        return snap_and_resolve_episode(episode, scene, max_shift_m=self.context.max_shift_m, faces_path=faces_path)

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        """Return (B,) termination codes. With `ends_on_arrival`, a start within the goal radius is an arrival."""
        return self._check_arrivals(state, env_ids)

    def step_envs(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        """Return (B,) termination codes."""
        return self._check_arrivals(state, env_ids)

    def _check_arrivals(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        if not self.ends_on_arrival:
            return np.full(len(env_ids), RUNNING)
        has_arrived = state.goal_distances_m[env_ids] <= state.goal_radii_m[env_ids]
        return np.where(has_arrived, GOAL_REACHED, RUNNING)
