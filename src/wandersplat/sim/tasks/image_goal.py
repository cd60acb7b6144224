"""Image-goal navigation."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from wandersplat.datasets.sampling import GoalRequest, GoalSampler
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.tasks.base import Task, TaskConfig, TaskContext
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.sim.tasks.single_goal import SingleGoalTask

if TYPE_CHECKING:
    from wandersplat.sim.sensors.camera import CameraConfig


class ImageGoalTask(SingleGoalTask):
    """The policy observes only the image that was taken at the goal, and must send STOP within the goal radius."""

    observation_keys = frozenset({"goal_image"})
    ends_on_arrival = False

    def resolve_episode(self, episode: Episode, scene: Scene) -> ResolvedEpisode | SkippedEpisode:
        """Resolve the episode without its instruction, which describes the path to the goal."""
        if episode.goal_points_m is not None:
            reason = "it has several goal points, and task=image_goal needs one"
            return SkippedEpisode(scene_id=scene.id, episode_id=episode.id, reason=reason)
        return super().resolve_episode(replace(episode, instruction=""), scene)


@dataclass(frozen=True, kw_only=True)
class ImageGoalConfig(TaskConfig):
    """Config of `ImageGoalTask`."""

    type = "image_goal"
    samples_goals_from_splats = True

    def create_task(self, context: TaskContext) -> Task:
        """Construct the task."""
        return ImageGoalTask(context)

    def create_goal_sampler(self, request: GoalRequest, camera: CameraConfig) -> GoalSampler:
        """Construct a sampler of poses that face something recognisable."""
        from wandersplat.sim.tasks.image_goal_sampler import ImageGoalSampler  # It imports torch.

        return ImageGoalSampler(request, camera)
