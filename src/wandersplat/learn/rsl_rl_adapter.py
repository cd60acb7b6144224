"""Training from pixels with rsl_rl, which keeps the rollouts and the networks on the render device."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from wandersplat.learn.agent_policy import AgentPolicy
from wandersplat.learn.envs import PointNavVectorEnv
from wandersplat.learn.scene_arguments import ScenesLike
from wandersplat.render import resolve_device
from wandersplat.sim.config import SimulationConfig
from wandersplat.utils.config_parser import dump_config
from wandersplat.utils.errors import InputError, require_extra

with require_extra("rsl-rl"):
    from rsl_rl.env import VecEnv
    from rsl_rl.models import MLPModel
    from rsl_rl.utils import resolve_class
    from tensordict import TensorDict

IMAGE_EMBEDDING_SIZE = 192
VECTOR_EMBEDDING_SIZE = 128


class RslRlVecEnv(VecEnv):
    """A `PointNavVectorEnv` as the env of rsl_rl's on-policy runner. Each observation is an observation group.

    Args:
        num_envs: Number of envs.
        scenes: One or more scenes, or their paths.
        seed: Seeds the episodes.
        **arguments: The other arguments of `PointNavVectorEnv`, except `layout`, `tensors` and `autoreset_mode`.

    Attributes:
        env: The wrapped env.

    Raises:
        InputError: If an argument is invalid, or the actions are discrete.
    """

    def __init__(self, num_envs: int, scenes: ScenesLike = None, *, seed: int = 0, **arguments: Any) -> None:
        if arguments.get("discrete"):
            raise InputError("discrete is True, but rsl_rl has only continuous actions. Remove it.")
        self.env = PointNavVectorEnv(
            num_envs, scenes, layout="cnn", tensors=True, autoreset_mode="SameStep", **arguments
        )
        self.env.keeps_final_observations = False
        self.num_envs = num_envs
        (self.num_actions,) = self.env.interface.action_shape
        self.max_episode_length = -(-self.env.simulation.max_steps // self.env.interface.action_repeat)
        self.device = resolve_device(self.env.batch.device)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=self.device)
        self.cfg = {"simulation": dump_config(self.env.simulation), "interface": dump_config(self.env.interface)}
        observations, _ = self.env.reset(seed=seed)
        self._observations = TensorDict(observations, batch_size=[num_envs])

    def get_observations(self) -> TensorDict:
        """Return the current observations."""
        return self._observations

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        """Execute (num_envs, num_actions) actions, and return the observations, rewards, done flags and extras."""
        # The runner steps in inference mode, and a render buffer that is allocated in it cannot be written outside it.
        with torch.inference_mode(False):
            observations, rewards, terminated, truncated, info = self.env.step(actions)
        self._observations = TensorDict(observations, batch_size=[self.num_envs])
        is_done = terminated | truncated
        self.episode_length_buf = (self.episode_length_buf + 1).masked_fill_(is_done, 0)
        extras: dict[str, Any] = {"time_outs": truncated}
        successes = info["is_success"][info["_is_success"]]
        if len(successes):
            extras["log"] = {"success": torch.from_numpy(successes).float()}
        return self._observations, rewards, is_done, extras


class PixelModel(MLPModel):
    """An rsl_rl model that encodes all images with one small CNN, and all vectors with one layer.

    Unlike rsl_rl's `CNNModel`, it takes uint8 images, so a rollout needs a quarter of the memory. The images must have
    one size, of at least 8x8 pixels, and there must be a vector.

    Args:
        obs, obs_groups, obs_set, output_dim, **arguments: As for `MLPModel`.
        cnns: The actor's image encoder, which rsl_rl passes to the critic if `share_cnn_encoders` is set.
    """

    def __init__(
        self,
        obs: TensorDict,
        obs_groups: dict[str, list[str]],
        obs_set: str,
        output_dim: int,
        cnns: nn.Module | None = None,
        **arguments: Any,
    ) -> None:
        image_names = [name for name in obs_groups[obs_set] if obs[name].ndim == 4]
        vector_names = [name for name in obs_groups[obs_set] if name not in image_names]
        image_sizes = {tuple(obs[name].shape[2:]) for name in image_names}
        if len(image_sizes) != 1 or not vector_names:
            raise InputError(f"obs_groups is {obs_groups[obs_set]}; expected images of one size, and a vector.")
        super().__init__(obs, {obs_set: vector_names}, obs_set, output_dim, **arguments)
        self._image_names = image_names
        channel_count = sum(obs[name].shape[1] for name in image_names)
        self.cnns = _create_image_encoder(channel_count, *image_sizes.pop()) if cnns is None else cnns
        self.vector_encoder = nn.Sequential(
            nn.Linear(self.obs_dim, VECTOR_EMBEDDING_SIZE), nn.LayerNorm(VECTOR_EMBEDDING_SIZE), nn.ELU()
        )

    def get_latent(self, obs: TensorDict, masks: Tensor | None = None, hidden_state: Any = None) -> Tensor:
        """Return the concatenated embeddings of the images and the vectors."""
        images = torch.cat([obs[name] for name in self._image_names], dim=1)
        normalized_images = (images.contiguous(memory_format=torch.channels_last) / 64.0).sub_(1.5)
        return torch.cat([self.cnns(normalized_images), self.vector_encoder(super().get_latent(obs))], dim=1)

    def _get_latent_dim(self) -> int:
        return IMAGE_EMBEDDING_SIZE + VECTOR_EMBEDDING_SIZE


def _create_image_encoder(channel_count: int, height: int, width: int) -> nn.Module:
    convolutions = nn.Sequential(
        nn.Conv2d(channel_count, 32, kernel_size=4, stride=4),
        nn.ReLU(),
        nn.Conv2d(32, 64, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(64, 64, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
    )
    feature_count = convolutions(torch.zeros(1, channel_count, height, width)).shape[1]
    projection = [nn.Linear(feature_count, IMAGE_EMBEDDING_SIZE), nn.LayerNorm(IMAGE_EMBEDDING_SIZE), nn.ELU()]
    return nn.Sequential(*convolutions, *projection)


class RslRlPolicy(AgentPolicy):
    """Scores the mean action of an rsl_rl actor that has no memory. `format_policy_yaml` gives its settings.

    Args:
        checkpoint: A file that the runner saved. No code in it is unpickled.
        actor: The `actor` entry of the runner's config.
        observation_groups: The actor's entry of the runner's `obs_groups`.
        interface: The fields of the env's `interface`.
        device: The device of the actor.

    Raises:
        InputError: If the checkpoint is missing. Preparation raises it if the weights do not match the observations.
    """

    def __init__(
        self,
        checkpoint: str,
        actor: Mapping[str, Any],
        observation_groups: list[str],
        interface: Mapping[str, Any],
        device: str = "auto",
    ) -> None:
        super().__init__(self._compute_actions, interface, tensors=True, device=device)
        self._path = Path(checkpoint).expanduser()
        self._actor_config = dict(actor)
        self._observation_groups = {"actor": list(observation_groups)}
        if not self._path.is_file():
            raise InputError(f"policy.checkpoint is {self._path}, which is not a file.")
        self._weights = torch.load(self._path, map_location="cpu", weights_only=True)["actor_state_dict"]

    def prepare_simulation(self, simulation: SimulationConfig, query_every_n: int) -> None:
        """Build the actor for the simulation's sensors, and load its weights."""
        super().prepare_simulation(simulation, query_every_n)
        example = {name: torch.from_numpy(space.sample())[None] for name, space in self._converter.space.items()}
        actor_class, arguments = resolve_class(self._actor_config)
        (action_count,) = self._interface.action_shape
        observations = TensorDict(example, batch_size=[1])
        self._actor = actor_class(observations, self._observation_groups, "actor", action_count, **arguments)
        if self._actor.is_recurrent:
            raise InputError(f"policy.actor is a {actor_class.__name__}, which is recurrent; expected no memory.")
        try:
            self._actor.load_state_dict(self._weights)
        except RuntimeError as error:
            details = " ".join(str(error).split())[:200]
            raise InputError(f"{self._path}: its weights do not match the actor and the sensors: {details}") from None
        self._actor.to(self._tensor_device).eval()

    def _compute_actions(self, observations: dict[str, Tensor]) -> Tensor:
        return self._actor(observations)


def format_policy_yaml(env: RslRlVecEnv, runner_config: Mapping[str, Any], checkpoint_path: Path) -> str:
    """Return a policy's YAML file, with which `wandersplat benchmark` scores a checkpoint under the env's conditions.

    It sets the robot with its sensors, the render mode, the time step and the query rate, and leaves the episodes'
    limits to the benchmark.
    """
    simulation = dump_config(env.env.simulation)
    policy_settings = {
        "_target_": f"{__name__}.{RslRlPolicy.__name__}",
        "_convert_": "all",
        "checkpoint": str(checkpoint_path).replace("${", "\\${"),
        "actor": runner_config["actor"],
        "observation_groups": runner_config["obs_groups"]["actor"],
        "interface": dump_config(env.env.interface),
        "device": "${env.device}",
    }
    values = {
        "policy": policy_settings,
        "task": simulation["task"],
        "robot": simulation["robot"],
        "renderer": simulation["renderer"],
        "env": {"dt": simulation["dt"]},
        "runner": {"query_every_n": env.env.interface.action_repeat},
    }
    return f"# @package _global_\n{yaml.safe_dump(values, sort_keys=False)}"
