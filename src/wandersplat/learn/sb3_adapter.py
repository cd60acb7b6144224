"""The batched envs as a Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wandersplat.learn.autoreset import AutoresetVectorEnv
from wandersplat.learn.envs import PointNavVectorEnv
from wandersplat.learn.scene_arguments import ScenesLike
from wandersplat.utils.errors import InputError, require_extra

with require_extra("learn"):
    from gymnasium.vector import AutoresetMode
    from stable_baselines3.common.vec_env import VecEnv, VecMonitor

_FINAL_KEYS = ("is_success", "geodesic_distance")


class Sb3VecEnv(VecEnv):
    """Presents one batched env as a `VecEnv`. Its attributes and methods are shared by all indices.

    Args:
        env: It must return arrays, and use `SameStep` autoreset.

    Raises:
        InputError: If `env` has another autoreset mode.
    """

    def __init__(self, env: AutoresetVectorEnv) -> None:
        autoreset_mode = env.metadata["autoreset_mode"]
        if autoreset_mode != AutoresetMode.SAME_STEP:
            raise InputError(f"env has autoreset_mode={autoreset_mode.value!r}; expected 'SameStep'.")
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        self.metadata = env.metadata | self.metadata

    def reset(self) -> Any:
        """Start new episodes, with the seed of `seed` and the options of `set_options`, and return the observations."""
        seed = self._seeds[0]  # One stream for all envs lets them share distance fields.
        options_by_env = list(self._options)
        self._reset_seeds()
        self._reset_options()
        observations, info = self.env.reset(seed=seed)
        self._store_reset_infos(info)
        for env_id, options in enumerate(options_by_env):
            if options:
                observations, info = self.env.reset(
                    options=options | {"reset_mask": np.arange(self.num_envs) == env_id}
                )
                self._store_reset_infos(info)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        """Store the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> Any:
        """Return the observations, rewards, done flags and infos. Only an env that is done has a non-empty info."""
        observations, rewards, terminated, truncated, batch_info = self.env.step(self._actions)
        is_done = terminated | truncated
        env_infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env_id in np.flatnonzero(is_done):
            env_infos[env_id] = {key: batch_info[key][env_id].item() for key in _FINAL_KEYS if key in batch_info}
            env_infos[env_id]["terminal_observation"] = batch_info["final_obs"][env_id]
            env_infos[env_id]["TimeLimit.truncated"] = bool(truncated[env_id])
        self._store_reset_infos(batch_info)
        return observations, rewards, is_done, env_infos

    def get_images(self) -> Sequence[np.ndarray | None]:
        """Return each env's camera image, or None for each without a `render_mode`."""
        return self.env.render() or [None] * self.num_envs

    def close(self) -> None:
        """Close the batched env."""
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        """Return the batched env's attribute once for each index."""
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        """Set an attribute of the batched env."""
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        """Call a method of the batched env once, and return its result once for each index."""
        result = getattr(self.env, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        """Return False for each index, because there are no single envs to wrap."""
        return [False for _ in self._get_indices(indices)]

    def _store_reset_infos(self, info: dict[str, Any]) -> None:
        keys = [key for key in ("scene_id", "episode_id", "start_m", "start_heading_rad", "goal_m") if key in info]
        for env_id in np.flatnonzero(info.get("_scene_id", ())):
            self.reset_infos[env_id] = {key: info[key][env_id] for key in (*keys, "instruction")}


def create_sb3_env(num_envs: int, scenes: ScenesLike = None, **arguments: Any) -> VecMonitor:
    """Return a monitored `VecEnv` for `MultiInputPolicy`, which encodes each RGB or depth image with a CNN.

    Args:
        num_envs: Number of envs.
        scenes: One or more scenes, or their paths.
        **arguments: The other arguments of `PointNavVectorEnv`, except `layout`, `tensors` and `autoreset_mode`.

    Raises:
        InputError: If an argument is invalid, or an observation has no fixed shape.
    """
    env = PointNavVectorEnv(num_envs, scenes, layout="cnn", tensors=False, autoreset_mode="SameStep", **arguments)
    return VecMonitor(Sb3VecEnv(env))
