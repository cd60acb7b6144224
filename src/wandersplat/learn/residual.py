"""A vector env in which a learner corrects the actions of a frozen policy."""

from dataclasses import replace
from typing import Any

import numpy as np

from wandersplat.learn.autoreset import AutoresetVectorEnv
from wandersplat.learn.envs import PointNavVectorEnv
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Unavailable
from wandersplat.policies.errors import BatchFailedError
from wandersplat.policies.residual import FEATURE_COUNT, MEMORY_SIZE, ResidualController
from wandersplat.policies.training_conditions import validate_goal_is_observable
from wandersplat.sim.actions import COMMAND_SIZE, Step, convert_steps_to_commands
from wandersplat.sim.rewards import StepResult
from wandersplat.utils.errors import InputError, require_extra

with require_extra("learn"):
    from gymnasium import spaces
    from gymnasium.vector.utils import batch_space


class ResidualPolicyWrapper(AutoresetVectorEnv):
    """Lets `policy` propose each action of `env`, and adds the learner's bounded correction.

    An observation is the (FEATURE_COUNT,) features of `ResidualController`. An action is two fractions, from -1 to 1,
    of `max_vx` and `max_yaw_rate`. The wrapper takes over the simulator of `env`, which must not be used afterwards.

    Args:
        env: Its `action_repeat` is the policy's `query_every_n`.
        policy: Any policy.
        max_vx: Maximum correction of the forward speed, in m/s.
        max_yaw_rate: Maximum correction of the yaw rate, in rad/s.

    Raises:
        InputError: If the task withholds the goal, or `policy` cannot hold `env.num_envs` episodes. `reset` and `step`
            raise it if `policy` fails.
    """

    def __init__(self, env: PointNavVectorEnv, policy: Any, *, max_vx: float = 1.0, max_yaw_rate: float = 3.0) -> None:
        super().__init__(env.batch, env.metadata["autoreset_mode"], render_mode=env.render_mode)
        self.metadata = env.metadata
        simulation = env.batch.simulation
        validate_goal_is_observable(simulation.rules)
        self._adapter = PolicyAdapter(
            policy, simulation, query_every_n=env.interface.action_repeat, device=env.batch.device
        )
        max_episodes = self._adapter.max_episodes
        if max_episodes and env.num_envs > max_episodes:
            raise InputError(f"num_envs is {env.num_envs}, but the base policy holds at most {max_episodes} episodes.")
        self._controller = ResidualController(simulation.rules, max_vx, max_yaw_rate)
        request = self._adapter.request
        self.batch.configure_observations(replace(request, keys=request.keys | {"depth"}))

        self._memory = np.zeros((self.num_envs, MEMORY_SIZE))
        self._session_ids: dict[int, str] = {}
        self._base_commands = np.zeros((self.num_envs, 1, COMMAND_SIZE))
        self._base_lengths = np.zeros(self.num_envs, np.int64)
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (FEATURE_COUNT,), np.float32)
        self.single_action_space = spaces.Box(-1, 1, (2,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def _reset_envs(self, env_ids: np.ndarray, **selection: Any) -> None:
        super()._reset_envs(env_ids, **selection)
        self._memory[env_ids] = 0
        # After a reseed, a new session may have the id of an old one in another env, so all old ones finish first.
        for env_id in env_ids.tolist():
            if env_id in self._session_ids:
                self._adapter.finish_episode(self._session_ids.pop(env_id))
        for env_id in env_ids.tolist():
            self._session_ids[env_id] = self.batch.simulator.state.session_ids[env_id]
            try:
                error = self._adapter.reset_episode(self._session_ids[env_id])
            except Unavailable as unavailable:
                error = str(unavailable)
            if error is not None:
                raise InputError(f"The base policy failed: {error}")

    def _read_observations(self, env_ids: np.ndarray) -> np.ndarray:
        state = self.batch.simulator.create_observed_state(env_ids).create_estimated_view(env_ids)
        observations = self.batch.simulator.read_observations(env_ids)
        # The base policy may modify its observations.
        goals_body_m = observations["goal_body"].copy()
        depths_m = observations["depth"].clone()
        self._query_base_policy(env_ids, observations)
        memory = self._memory[env_ids]
        features = self._controller.compute_features(
            base_commands=self._base_commands[env_ids],
            goals_body_m=goals_body_m,
            positions_m=state.positions_m[env_ids],
            headings_rad=state.headings_rad[env_ids],
            steps=state.latest.steps[env_ids],
            depths_m=depths_m,
            memory=memory,
        )
        self._memory[env_ids] = memory
        return features

    def _execute_actions(self, env_ids: np.ndarray, actions: np.ndarray) -> StepResult:
        memory = self._memory[env_ids]
        commands = self._controller.apply_residuals(self._base_commands[env_ids], actions.astype(np.float64), memory)
        self._memory[env_ids] = memory
        return self.batch.execute_commands(env_ids, commands, self._base_lengths[env_ids])

    def _query_base_policy(self, env_ids: np.ndarray, observations: dict[str, Any]) -> None:
        try:
            base = self._adapter.compute_commands(observations)
        except BatchFailedError as error:
            raise InputError(f"The base policy failed: {error}") from error
        if failures := base.errors | base.unavailable:
            raise InputError(f"The base policy failed: {next(iter(failures.values()))}")
        base.commands[base.unparsable] = convert_steps_to_commands(Step.STOP, self.batch.simulation.robot)
        base.lengths[base.unparsable] = 1
        max_length = max(base.commands.shape[1], self._base_commands.shape[1])
        self._base_commands = _pad_commands(self._base_commands, max_length)
        self._base_commands[env_ids] = _pad_commands(base.commands, max_length)
        self._base_lengths[env_ids] = base.lengths


def _pad_commands(commands: np.ndarray, length: int) -> np.ndarray:
    """Extend (B, K, 4) commands to (B, length, 4) by repeating the last one."""
    return commands[:, np.minimum(np.arange(length), commands.shape[1] - 1)]
