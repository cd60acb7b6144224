"""The base class of the vector envs: seeding, reset options and Gymnasium's three autoreset modes."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch

from wandersplat.learn.env_batch import EnvBatch
from wandersplat.learn.interface import parse_actions
from wandersplat.learn.reset_options import parse_reset_options
from wandersplat.sim.rewards import StepResult
from wandersplat.utils.errors import InputError, require_extra

with require_extra("learn"):
    from gymnasium.error import ResetNeeded
    from gymnasium.vector import AutoresetMode, VectorEnv


class AutoresetVectorEnv(VectorEnv):
    """A Gymnasium vector env over an `EnvBatch`. A subclass defines the observations and the actions.

    Args:
        batch: The envs.
        autoreset_mode: An `AutoresetMode`, or its value: `NextStep`, `SameStep` or `Disabled`.
        render_mode: With `rgb_array`, `render` returns the camera images.
        privileged: Whether `info` has the goal and its distance even if the task withholds them.

    Attributes:
        keeps_final_observations: If false, `SameStep` omits `final_obs`, and so renders once per step instead of twice.

    Raises:
        InputError: If `render_mode` is unknown.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012 (Gymnasium reads it from the class)

    def __init__(
        self,
        batch: EnvBatch,
        autoreset_mode: AutoresetMode | str,
        *,
        render_mode: str | None = None,
        privileged: bool = False,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode is {render_mode!r}; expected 'rgb_array' or None.")
        if render_mode:
            batch.create_renderer()
        self.batch = batch
        self.num_envs = batch.num_envs
        self.render_mode = render_mode
        self.metadata = self.metadata | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.keeps_final_observations = True
        self._info_has_goal = privileged or batch.simulation.rules.shows_goal
        self._env_ids = np.arange(batch.num_envs)
        self._is_done = np.ones(batch.num_envs, bool)
        self._observations: Any = None

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start new episodes.

        Args:
            seed: One integer for the whole batch, or one for each env. In a list, None leaves an env's seed unchanged.
            options: The fields of `ResetOptions`. They apply to this reset, and not to later automatic ones.

        Returns:
            The observations of all envs, and the info of the episodes that were started.

        Raises:
            InputError: If `seed` or `options` is invalid. No env has then changed.
        """
        reset_options = parse_reset_options(options)
        env_ids = reset_options.select_env_ids(self.num_envs)
        episode = reset_options.resolve_episode(self.batch.sampler)
        if self._observations is None:
            env_ids = self._env_ids
        self._seed_envs(seed, env_ids)
        self._reset_envs(env_ids, scene_id=reset_options.scene_id, episode=episode)
        self._update_observations(env_ids)
        info = self._get_episode_info(env_ids)
        if self._info_has_goal:
            info["geodesic_distance"] = self.batch.simulator.state.goal_distances_m.copy()
            info["_geodesic_distance"] = np.isin(self._env_ids, env_ids)
        return self._observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Execute one action in each env.

        Args:
            actions: An array or tensor with the shape of `action_space`.

        Returns:
            The observations, the (num_envs,) rewards, terminations and truncations, and the info.

        Raises:
            ResetNeeded: If an env has no running episode, and the autoreset mode does not start one.
            InputError: If `actions` has another shape or is not finite.
        """
        mode = self.metadata["autoreset_mode"]
        is_running = ~self._is_done
        if self._observations is None or (mode != AutoresetMode.NEXT_STEP and self._is_done.any()):
            raise ResetNeeded("An env has no running episode. Call reset first.")
        actions = parse_actions(actions, self.action_space.shape)

        (running_env_ids,) = is_running.nonzero()
        (reset_env_ids,) = self._is_done.nonzero()
        result = self._execute_actions(running_env_ids, actions.take(running_env_ids, axis=0))
        if len(reset_env_ids):
            self._reset_envs(reset_env_ids)
        self._is_done = result.terminated | result.truncated
        info: dict[str, Any] = {"is_success": result.success, "_is_success": self._is_done.copy()}
        if self._info_has_goal:
            info |= {"geodesic_distance": result.goal_distances_m, "_geodesic_distance": is_running}
        stale_env_ids = self._env_ids
        if mode == AutoresetMode.SAME_STEP and self._is_done.any():
            reset_env_ids = np.flatnonzero(self._is_done)
            if self.keeps_final_observations:
                self._update_observations(self._env_ids)
                info |= self._get_final_info(info, reset_env_ids)
                stale_env_ids = reset_env_ids
            self._reset_envs(reset_env_ids)
        self._update_observations(stale_env_ids)
        if len(reset_env_ids):
            info |= self._get_episode_info(reset_env_ids)
        return self._observations, result.rewards, result.terminated, result.truncated, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        """Return the current (H, W, 3) uint8 camera image of each env, or None without a `render_mode`.

        Raises:
            ResetNeeded: If no episode has been started.
        """
        if self.render_mode is None:
            return None
        if self._observations is None:
            raise ResetNeeded("No episode has been started. Call reset first.")
        return tuple(self.batch.render_frames())

    def _read_observations(self, env_ids: np.ndarray) -> Any:
        """Return an array, or a dict of arrays or tensors, with one row for each of `env_ids`."""
        raise NotImplementedError

    def _execute_actions(self, env_ids: np.ndarray, actions: np.ndarray) -> StepResult:
        raise NotImplementedError

    def _reset_envs(self, env_ids: np.ndarray, **selection: Any) -> None:
        self.batch.reset_envs(env_ids, **selection)
        self._is_done[env_ids] = False

    def _seed_envs(self, seed: Any, env_ids: np.ndarray) -> None:
        is_per_env = isinstance(seed, Sequence | np.ndarray)
        seeds = list(seed) if is_per_env else [seed] * self.num_envs
        are_valid = all(value is None or (isinstance(value, Integral) and int(value) >= 0) for value in seeds)
        if len(seeds) != self.num_envs or not are_valid:
            raise InputError(f"seed is {seed!r}; expected a non-negative integer, or a list of {self.num_envs}.")
        shared_seed = None if is_per_env or seed is None else int(seed)
        super().reset(seed=shared_seed)
        if shared_seed is not None or self._observations is None:
            self.batch.seed_shared_stream(self.np_random, env_ids)
        for env_id in env_ids.tolist():
            if is_per_env and seeds[env_id] is not None:
                self.batch.seed_env(env_id, int(seeds[env_id]))

    def _update_observations(self, env_ids: np.ndarray) -> None:
        if len(env_ids) == self.num_envs:
            self._observations = self._read_observations(env_ids)
        elif len(env_ids):
            self._observations = _replace_rows(self._observations, env_ids, self._read_observations(env_ids))

    def _get_final_info(self, info: dict[str, Any], env_ids: np.ndarray) -> dict[str, Any]:
        final_observations = np.full(self.num_envs, None)
        for env_id in env_ids.tolist():
            final_observations[env_id] = _get_row(self._observations, env_id)
        return {
            "final_info": dict(info),
            "_final_info": self._is_done.copy(),
            "final_obs": final_observations,
            "_final_obs": self._is_done.copy(),
        }

    def _get_episode_info(self, env_ids: np.ndarray) -> dict[str, Any]:
        """Describe new episodes in Gymnasium's vector form, in which `_KEY` marks the envs that have a `KEY`."""
        state = self.batch.simulator.state
        scene_ids, episode_ids, instructions = np.full((3, self.num_envs), None)
        for env_id in env_ids.tolist():
            episode = state.episodes[env_id].episode
            scene_ids[env_id] = episode.scene_id
            episode_ids[env_id] = episode.id
            instructions[env_id] = episode.instruction
        info = {
            "scene_id": scene_ids,
            "episode_id": episode_ids,
            "instruction": instructions,
            "start_m": state.positions_m.copy(),
            "start_heading_rad": state.headings_rad.copy(),
        }
        if self._info_has_goal:
            info["goal_m"] = state.goals_m.copy()
        is_new = np.zeros(self.num_envs, bool)
        is_new[env_ids] = True
        return info | {f"_{key}": is_new.copy() for key in info}


def _get_row(observations: Any, env_id: int) -> Any:
    if isinstance(observations, dict):
        return {key: values[env_id] for key, values in observations.items()}
    return observations[env_id]


def _replace_rows(observations: Any, env_ids: np.ndarray, new_rows: Any) -> Any:
    """Return a modified copy, because the caller may still hold `observations`."""
    if isinstance(observations, dict):
        return {key: _replace_rows(values, env_ids, new_rows[key]) for key, values in observations.items()}
    if isinstance(observations, tuple):
        rows_by_env_id = dict(zip(env_ids.tolist(), new_rows, strict=True))
        return tuple(rows_by_env_id.get(env_id, row) for env_id, row in enumerate(observations))
    updated = observations.clone() if isinstance(observations, torch.Tensor) else observations.copy()
    updated[env_ids.tolist()] = new_rows
    return updated
