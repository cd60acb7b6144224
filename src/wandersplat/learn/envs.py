"""The navigation tasks as Gymnasium envs. docs/learning.md describes their actions, observations and rewards."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch

from wandersplat.datasets.sampling import STARTS_PER_GOAL
from wandersplat.learn.autoreset import AutoresetVectorEnv
from wandersplat.learn.env_batch import EnvBatch
from wandersplat.learn.episode_sampler import DEFAULT_GOAL_RADIUS_M, DEFAULT_LENGTH_RANGE_M, EpisodeSampler
from wandersplat.learn.interface import AgentInterface
from wandersplat.learn.observation_spaces import ObservationConverter
from wandersplat.learn.scene_arguments import EpisodesLike, ScenesLike, load_scenes_and_episodes
from wandersplat.learn.step_tensors import convert_step_arrays
from wandersplat.policies.reply_parser import parse_replies
from wandersplat.render import resolve_device
from wandersplat.sim.actions import Step
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.dynamics.discrete_steps import StepCommands
from wandersplat.sim.rewards import StepResult
from wandersplat.sim.robot_files import RobotLike, load_robot
from wandersplat.sim.rules import Reward, Rules
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.sim.tasks.base import Task
from wandersplat.utils.config_parser import parse_config
from wandersplat.utils.errors import InputError, require_extra

with require_extra("learn"):
    import gymnasium
    from gymnasium import spaces
    from gymnasium.vector import AutoresetMode
    from gymnasium.vector.utils import batch_space

DEFAULT_RULES = Rules(width=128, height=128, max_steps=500)
# By default, an env observes the goal through the first of these keys that its task allows, or else the instruction.
_GOAL_OBSERVATIONS = {"goal_body": "goal", "goal_image": "goal_image", "object_category_id": "object_category_id"}


class PointNavVectorEnv(AutoresetVectorEnv):
    """A batch of navigation envs that are simulated and rendered together.

    Args:
        num_envs: Number of envs.
        scenes: One or more scenes, or their paths. The default is a generated apartment.
        task: The name of a task. It replaces the config's task.
        rules: The flat form of the simulation config, applied to the `wanderland` preset, or a whole config.
        simulation: A whole simulation config, instead of `rules`.
        robot: The name of a robot, the path of its file, or a `RobotConfig`. It replaces the config's robot.
        overrides: Config values by key, such as `{"env.pedestrian_count": 5}`. They apply last.
        episodes: A dataset's episodes, or the path of an episodes file. By default, fresh ones are sampled.
        length_m: Minimum and maximum geodesic length of a fresh episode.
        goal_radius_m: Goal radius of a fresh episode.
        scenes_at_once: Size of the moving window of scenes in which fresh episodes are sampled.
        quality_mask: Whether fresh episodes in a scan stay where its views are usable.
        observations: `rgb`, `goal`, `goal_polar`, `goal_world`, or any observation key that a policy may request. The
            default is `rgb`, `depth`, and the form in which the task gives the goal.
        layout, context_size, frame_spacing, privileged, discrete, max_speeds, allow_reverse, action_repeat: The fields
            of `AgentInterface`.
        reward: Weights of the reward terms.
        tensors: Whether observations, rewards and flags are tensors on the render device.
        device: The render device.
        autoreset_mode: An `AutoresetMode`, or its value.
        max_episode_steps: Number of actions after which an episode is truncated. It replaces the config's limit.
        render_mode: With `rgb_array`, `render` returns the camera images.

    Attributes:
        interface: The observations and the actions, with which `AgentPolicy` scores a trained agent.
        simulation: The complete simulation config.

    Raises:
        InputError: If an argument is invalid, or the task withholds one of `observations`.
    """

    single_observation_space: spaces.Dict

    def __init__(
        self,
        num_envs: int = 1,
        scenes: ScenesLike = None,
        *,
        task: str | None = None,
        rules: Rules | SimulationConfig | None = None,
        simulation: SimulationConfig | None = None,
        robot: RobotLike | None = None,
        overrides: Mapping[str, Any] | None = None,
        episodes: EpisodesLike = None,
        length_m: tuple[float, float] = DEFAULT_LENGTH_RANGE_M,
        goal_radius_m: float = DEFAULT_GOAL_RADIUS_M,
        scenes_at_once: int = 8,
        quality_mask: bool = True,
        observations: Sequence[str] | None = None,
        layout: Literal["default", "cnn"] = "default",
        context_size: int = 1,
        frame_spacing: int = 1,
        privileged: bool = False,
        discrete: bool = False,
        max_speeds: Sequence[float] = (1.0, 1.5),
        allow_reverse: bool = True,
        action_repeat: int = 1,
        reward: Reward = Reward(),  # noqa: B008 (frozen)
        tensors: bool = False,
        device: str = "auto",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if num_envs < 1:
            raise InputError(f"num_envs is {num_envs}; expected at least 1.")
        simulation = _select_simulation(rules, simulation)
        if task is not None and task != simulation.task.type:
            simulation = simulation.apply_overrides({"task": task})
        if robot is not None:
            simulation = replace(simulation, robot=load_robot(robot))
        simulation = simulation.apply_overrides(overrides or {})
        task_instance = simulation.create_task()
        interface_values = {
            "observations": _get_default_observations(task_instance) if observations is None else observations,
            "layout": layout,
            "context_size": context_size,
            "frame_spacing": frame_spacing,
            "privileged": privileged,
            "discrete": discrete,
            "max_speeds": max_speeds,
            "allow_reverse": allow_reverse,
            "has_stop_action": not task_instance.ends_on_arrival,
            "action_repeat": action_repeat,
        }
        self.interface = parse_config(AgentInterface, interface_values)
        self._step_commands = StepCommands.from_simulation(simulation)
        steps_per_action = int(self._step_commands.lengths.max()) if discrete else action_repeat
        if max_episode_steps is not None:
            simulation = simulation.apply_overrides({"max_steps": max_episode_steps * steps_per_action})
        self.simulation = simulation
        self._rules = simulation.rules

        # The observations are validated before any scene is loaded.
        request = ObservationRequest(
            keys=self.interface.simulator_keys,
            context_size=context_size,
            frame_spacing=frame_spacing,
            privileged=privileged,
            on_device=tensors,
        )
        self._tensor_device = resolve_device(device) if tensors else None
        specs = SensorRig(simulation, request).observation_specs
        self._converter = ObservationConverter(self.interface, specs, self._tensor_device)

        scenes, episodes = load_scenes_and_episodes(scenes, episodes, simulation.robot.body)
        sampler = EpisodeSampler(
            scenes,
            simulation,
            episodes,
            length_m=length_m,
            goal_radius_m=goal_radius_m,
            scenes_at_once=scenes_at_once,
            quality_mask=quality_mask,
            adds_instructions="instruction" in request.keys or simulation.task.type == "instruction",
        )
        starts_per_goal = max(num_envs, STARTS_PER_GOAL)  # Bounds the number of new distance fields per step.
        batch = EnvBatch(num_envs, sampler, simulation, reward=reward, device=device, starts_per_goal=starts_per_goal)
        super().__init__(batch, autoreset_mode, render_mode=render_mode, privileged=privileged)
        batch.configure_observations(request)
        self.metadata["render_fps"] = max(round(1 / (simulation.dt * steps_per_action)), 1)
        self.single_observation_space = self._converter.space
        action_shape = self.interface.action_shape
        self.single_action_space = spaces.Discrete(len(Step)) if discrete else spaces.Box(-1, 1, action_shape)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """See `AutoresetVectorEnv.step`. With `tensors`, the rewards and the flags are tensors too."""
        observations, rewards, terminated, truncated, info = super().step(actions)
        if self._tensor_device is not None:
            rewards, terminated, truncated = convert_step_arrays(rewards, terminated, truncated, self._tensor_device)
        return observations, rewards, terminated, truncated, info

    def _read_observations(self, env_ids: np.ndarray) -> dict[str, Any]:
        return self._converter.convert_batch(self.batch.simulator.read_observations(env_ids), len(env_ids))

    def _execute_actions(self, env_ids: np.ndarray, actions: np.ndarray) -> StepResult:
        command_batch = parse_replies(
            self.interface.convert_actions_to_replies(actions),
            len(env_ids),
            self._rules,
            holonomic=self.interface.is_holonomic,
            hold_steps=self.interface.action_repeat,
            step_commands=self._step_commands,
        )
        return self.batch.execute_commands(env_ids, command_batch.commands, command_batch.lengths)


class PointNavEnv(gymnasium.Env):
    """One navigation env.

    Args:
        scenes: One or more scenes, or their paths. The default is a generated apartment.
        **arguments: The other keyword arguments of `PointNavVectorEnv`, except `autoreset_mode`.

    Attributes:
        interface, simulation: As in `PointNavVectorEnv`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012 (Gymnasium's form)

    def __init__(self, scenes: ScenesLike = None, **arguments: Any) -> None:
        arguments.setdefault("max_episode_steps", _get_make_step_limit(self))
        self._vector_env = PointNavVectorEnv(1, scenes, autoreset_mode=AutoresetMode.DISABLED, **arguments)
        self.interface = self._vector_env.interface
        self.simulation = self._vector_env.simulation
        self.render_mode = self._vector_env.render_mode
        self.metadata = self.metadata | {"render_fps": self._vector_env.metadata["render_fps"]}
        self.observation_space = self._vector_env.single_observation_space
        self.action_space = self._vector_env.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and its description.

        Args:
            seed: Restarts the sequence of episodes.
            options: The fields of `ResetOptions`, which select a scene, an episode, or a start and a goal.

        Raises:
            InputError: If `options` is invalid.
        """
        super().reset(seed=seed)
        observations, info = self._vector_env.reset(seed=seed, options=options)
        return _extract_observation(observations), _extract_info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Execute an action, and return the observation, reward, termination, truncation and info."""
        actions = action[None] if isinstance(action, torch.Tensor) else np.asarray(action)[None]
        observations, rewards, terminated, truncated, info = self._vector_env.step(actions)
        observation = _extract_observation(observations)
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _extract_info(info)

    def render(self) -> Any:
        """Return the current (H, W, 3) uint8 camera image, or None without a `render_mode`."""
        frames = self._vector_env.render()
        return None if frames is None else frames[0]


def _select_simulation(rules: Rules | SimulationConfig | None, simulation: SimulationConfig | None) -> SimulationConfig:
    if rules is not None and simulation is not None:
        raise InputError("Both rules and simulation are set. Pass only one of them.")
    config = simulation or rules or DEFAULT_RULES
    return config if isinstance(config, SimulationConfig) else SimulationConfig.from_rules(config)


def _get_default_observations(task: Task) -> tuple[str, ...]:
    goal_names = (name for key, name in _GOAL_OBSERVATIONS.items() if key in task.observation_keys)
    return "rgb", "depth", next(goal_names, "instruction")


def _extract_observation(observations: dict[str, Any]) -> dict[str, Any]:
    # The ellipsis keeps a scalar observation an array, as its `Box` requires.
    return {name: values[0] if isinstance(values, tuple) else values[0, ...] for name, values in observations.items()}


def _extract_info(vector_info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: values.item() if values.ndim == 1 else values[0]
        for key, values in vector_info.items()
        if not key.startswith("_")
    }


def _get_make_step_limit(env: PointNavEnv) -> int | None:
    """Return the `max_episode_steps` of the `gymnasium.make` call that is constructing `env`, if there is one.

    `make` applies that argument in a `TimeLimit` wrapper, and has no public way to tell the env, whose own limit would
    then end a longer episode first. So its arguments are read from its stack frame.
    """
    frame = inspect.currentframe()
    frame = frame and frame.f_back
    while frame is not None and frame.f_locals.get("self") is env:  # The constructors of `env` and its subclasses.
        frame = frame.f_back
    if frame is None or frame.f_code is not gymnasium.make.__code__:
        return None
    step_limit = frame.f_locals["max_episode_steps"] or getattr(frame.f_locals["id"], "max_episode_steps", None)
    return None if step_limit == -1 else step_limit  # -1 means no wrapper.
