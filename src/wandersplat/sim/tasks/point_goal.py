"""Point-goal navigation."""

from dataclasses import dataclass

from wandersplat.sim.tasks.base import Task, TaskConfig, TaskContext
from wandersplat.sim.tasks.single_goal import SingleGoalTask


class PointGoalTask(SingleGoalTask):
    """The policy observes the goal, and the episode ends when the robot is within the goal radius."""

    observation_keys = frozenset({"goal", "goal_body", "goal_image", "ref_path"})
    ends_on_arrival = True


@dataclass(frozen=True, kw_only=True)
class PointGoalConfig(TaskConfig):
    """Config of `PointGoalTask`."""

    type = "point_goal"

    def create_task(self, context: TaskContext) -> Task:
        """Construct the task."""
        return PointGoalTask(context)


class PointGoalStopTask(SingleGoalTask):
    """The policy observes only the goal's position, and must send STOP within the goal radius, as in Habitat."""

    observation_keys = frozenset({"goal", "goal_body"})
    ends_on_arrival = False


@dataclass(frozen=True, kw_only=True)
class PointGoalStopConfig(TaskConfig):
    """Config of `PointGoalStopTask`."""

    type = "point_goal_stop"

    def create_task(self, context: TaskContext) -> Task:
        """Construct the task."""
        return PointGoalStopTask(context)
