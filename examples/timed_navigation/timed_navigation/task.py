"""Point-goal navigation with a deadline."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from wandersplat.sim.sensors.base import ObservationSpec
from wandersplat.sim.tasks.base import TaskConfig
from wandersplat.sim.tasks.point_goal import PointGoalTask
from wandersplat.sim.termination import FRAME_CAP, RUNNING
from wandersplat.utils.config_parser import validate_config


@dataclass(frozen=True, kw_only=True)
class TimedGoalConfig(TaskConfig):
    """The time limit of an episode is the length of its shortest path divided by `min_speed_mps`."""

    type = "timed_goal"
    min_speed_mps: Annotated[float, Meta(gt=0)] = 0.5

    def __post_init__(self):
        validate_config(self, "task")

    def create_task(self, context):
        return TimedGoalTask(self, context)


class TimedGoalTask(PointGoalTask):
    """Ends an episode at its deadline, and logs the remaining time in a channel."""

    observation_keys = PointGoalTask.observation_keys | {"deadline.remaining_s"}

    def __init__(self, config, context):
        super().__init__(context)
        self._config = config

    def create_sensors(self, context):
        return [*super().create_sensors(context), DeadlineSensor()]

    def reset_envs(self, state, env_ids):
        state.register_channel("remaining_time_s")
        state.write_channel("remaining_time_s", env_ids, state.goal_distances_m[env_ids] / self._config.min_speed_mps)
        return super().reset_envs(state, env_ids)

    def step_envs(self, state, env_ids):
        time_limits_s = state.channels["remaining_time_s"][env_ids, 0]
        remaining_times_s = time_limits_s - state.steps[env_ids] * self.context.dt
        state.write_channel("remaining_time_s", env_ids, remaining_times_s)
        terminations = super().step_envs(state, env_ids)
        return np.where((terminations == RUNNING) & (remaining_times_s <= 0), FRAME_CAP, terminations)


class DeadlineSensor:
    """Produces the remaining time, in seconds."""

    def __init__(self):
        self.observation_specs = {"deadline.remaining_s": ObservationSpec((), np.float64)}

    def reset_envs(self, state, env_ids):
        pass

    def read_observations(self, state, env_ids):
        return {"deadline.remaining_s": state.read_channel("remaining_time_s", env_ids)}
