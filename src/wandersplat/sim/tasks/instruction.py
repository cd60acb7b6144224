"""Vision-and-language navigation."""

from dataclasses import dataclass

from wandersplat.sim.tasks.base import Task, TaskConfig, TaskContext
from wandersplat.sim.tasks.single_goal import SingleGoalTask


class InstructionTask(SingleGoalTask):
    """The goal is withheld. The policy follows the episode's instruction, and must send STOP within the goal radius."""

    observation_keys = frozenset[str]()
    ends_on_arrival = False
    faces_path_by_default = True


@dataclass(frozen=True, kw_only=True)
class InstructionConfig(TaskConfig):
    """Config of `InstructionTask`."""

    type = "instruction"

    def create_task(self, context: TaskContext) -> Task:
        """Construct the task."""
        return InstructionTask(context)
