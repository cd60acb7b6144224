"""The task extension point."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol

import numpy as np

from wandersplat.datasets.sampling import GoalRequest, GoalSampler, GoalSelector, PointGoalSampler
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.sensors.base import Sensor, SensorContext
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.utils.registry import ComponentConfig, Registry

if TYPE_CHECKING:
    from wandersplat.sim.sensors.camera import CameraConfig
    from wandersplat.sim.state import SimulationState

StartHeading = Literal["auto", "dataset", "route"]


class Task(Protocol):
    """Defines the goal, the termination condition and the observation allowlist, for a batch of envs.

    The simulator itself ends an episode at a STOP, a stall and the step limit. An episode succeeds if it ends with
    `GOAL_REACHED` or `STOPPED` within the goal radius.

    Attributes:
        observation_keys: The keys of the task's sensors that any policy may read. The others are withheld.
        ends_on_arrival: Whether reaching the goal radius ends the episode. Otherwise the policy must send STOP.
    """

    observation_keys: frozenset[str]
    ends_on_arrival: bool

    def create_sensors(self, context: SensorContext) -> list[Sensor]:
        """Construct the sensors that observe the goal or other task state."""
        ...

    def resolve_episode(self, episode: Episode, scene: Scene) -> ResolvedEpisode | SkippedEpisode:
        """Snap an episode to its scene, or reject it. This runs on any thread, and on any instance of the task."""
        ...

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        """Initialise task state for the (B,) `env_ids`, which are at step 0. Return (B,) termination codes."""
        ...

    def step_envs(self, state: SimulationState, env_ids: np.ndarray) -> np.ndarray:
        """Advance task state after the (B,) `env_ids` have moved. Return (B,) termination codes."""
        ...


@dataclass(frozen=True, kw_only=True)
class TaskContext:
    """The parameters of the simulation that a task may depend on. `SimulationConfig` documents them."""

    dt: float
    max_steps: int
    start_heading: StartHeading
    max_shift_m: float


class TaskConfig(ComponentConfig):
    """Base class of the configs that `task=NAME` selects. Entry point group: `wandersplat.tasks`.

    Attributes:
        goal_radius_m: The goal radius of every episode that is sampled for the task, or None if the user selects it.
        samples_goals_from_splats: Whether `create_goal_sampler` needs the scene's Gaussians.
    """

    goal_radius_m: ClassVar[float | None] = None
    samples_goals_from_splats: ClassVar[bool] = False

    registry = Registry(
        "tasks",
        {
            "point_goal": "wandersplat.sim.tasks.point_goal:PointGoalConfig",
            "point_goal_stop": "wandersplat.sim.tasks.point_goal:PointGoalStopConfig",
            "instruction": "wandersplat.sim.tasks.instruction:InstructionConfig",
            "image_goal": "wandersplat.sim.tasks.image_goal:ImageGoalConfig",
            "object_goal": "wandersplat.sim.tasks.object_goal:ObjectGoalConfig",
        },
    )

    def create_task(self, context: TaskContext) -> Task:
        """Construct the task. It is also constructed to validate a config, so this should be inexpensive."""
        raise NotImplementedError

    def create_goal_sampler(self, request: GoalRequest, camera: CameraConfig) -> GoalSampler:
        """Construct the distribution of goals in one scene, for a robot whose primary camera is `camera`."""
        return PointGoalSampler(request)

    def create_goal_selector(self, request: GoalRequest, camera: CameraConfig) -> GoalSelector | None:
        """Construct the function that converts a point that a user selects to a goal, or None if it is the goal."""
        return None
