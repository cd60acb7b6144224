"""Object-goal navigation. The goal points of an episode are the viewpoints of every instance of its category."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from wandersplat.datasets.sampling import GoalRequest, GoalSelector
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.sensors.base import Sensor, SensorContext
from wandersplat.sim.sensors.goal import CategoryIndexSensor, ObjectCategorySensor
from wandersplat.sim.tasks.base import Task, TaskConfig, TaskContext
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.sim.tasks.single_goal import SingleGoalTask

if TYPE_CHECKING:
    from wandersplat.datasets.object_goal_sampler import ObjectGoalSampler
    from wandersplat.sim.sensors.camera import CameraConfig

SUCCESS_DISTANCE_M = 1.0  # from the robot's centre to the footprint of an object's box
VIEWPOINT_RADIUS_M = 0.1


class ObjectGoalTask(SingleGoalTask):
    """The policy observes a category, and must send STOP at a viewpoint of any of its instances."""

    observation_keys = frozenset({"object_category", "object_category_id", "object_category_index"})
    ends_on_arrival = False

    def create_sensors(self, context: SensorContext) -> list[Sensor]:
        """Construct the sensor of the category, and the withheld sensors of the viewpoint nearest to the start."""
        return [ObjectCategorySensor(context), CategoryIndexSensor(), *super().create_sensors(context)]

    def resolve_episode(self, episode: Episode, scene: Scene) -> ResolvedEpisode | SkippedEpisode:
        """Resolve the episode with an instruction that names only the category, and so does not describe the path."""
        if not episode.object_category:
            reason = "it has no object category; sample episodes with `wandersplat episodes SCENE task=object_goal`"
            return SkippedEpisode(scene_id=scene.id, episode_id=episode.id, reason=reason)
        return super().resolve_episode(replace(episode, instruction=f"Find the {episode.object_category}."), scene)


@dataclass(frozen=True, kw_only=True)
class ObjectGoalConfig(TaskConfig):
    """Config of `ObjectGoalTask`."""

    type = "object_goal"
    goal_radius_m = VIEWPOINT_RADIUS_M
    samples_goals_from_splats = True

    def create_task(self, context: TaskContext) -> Task:
        """Construct the task."""
        return ObjectGoalTask(context)

    def create_goal_sampler(self, request: GoalRequest, camera: CameraConfig) -> ObjectGoalSampler:
        """Construct a sampler of the scene's categories."""
        from wandersplat.datasets.object_goal_sampler import ObjectGoalSampler  # It imports Numba and SciPy.

        return ObjectGoalSampler(
            replace(request, goal_radius_m=VIEWPOINT_RADIUS_M),
            eye_height_m=camera.mount_height_m,
            success_distance_m=SUCCESS_DISTANCE_M,
        )

    def create_goal_selector(self, request: GoalRequest, camera: CameraConfig) -> GoalSelector:
        """Construct the function that returns the category of the object nearest to a point."""
        return self.create_goal_sampler(request, camera).find_nearest_goal
