"""The `train.*` config keys. They are defined outside `learn`, because importing that package imports Gymnasium."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta

from wandersplat.sim.rules import Reward
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError

DEFAULT_PPO_ARGUMENTS = {"n_steps": 128, "batch_size": 256, "learning_rate": 5e-4, "gamma": 0.97}
# Arguments of Stable-Baselines3's PPO that the trainer sets itself or overrides.
_RESERVED_PPO_ARGUMENTS = ("policy", "env", "policy_kwargs", "seed", "device", "tensorboard_log", "verbose")


@dataclass(frozen=True, kw_only=True)
class ResidualTrainingConfig:
    """How `wandersplat train` trains a residual. A time step is one query of the base policy in one env.

    Attributes:
        num_envs: Envs that are stepped in one batch.
        n_timesteps: Time steps to train for, rounded up to a whole number of rollouts.
        save_dir: Parent of the directory that receives the checkpoints and logs.
        save_every: Minimum number of time steps between periodic checkpoints.
        resume_from: A checkpoint whose weights, optimiser state and normalisation statistics are restored.
        fresh_episodes: Sample new episodes instead of using the dataset's.
        quality_mask: Whether fresh episodes in a scan stay where its views are usable.
        wandb_project: A Weights & Biases project that also receives the metrics.
        max_vx: Maximum correction of the forward speed, in m/s.
        max_yaw_rate: Maximum correction of the yaw rate, in rad/s.
        reward: Weights of the reward terms.
        ppo: Keyword arguments of Stable-Baselines3's `PPO`, merged with `DEFAULT_PPO_ARGUMENTS`.
    """

    num_envs: Annotated[int, Meta(ge=1, le=65_536)] = 8
    n_timesteps: Annotated[int, Meta(ge=1)] = 500_000
    save_dir: str = "checkpoints"
    save_every: Annotated[int, Meta(ge=1)] = 50_000
    resume_from: str | None = None
    fresh_episodes: bool = False
    quality_mask: bool = True
    wandb_project: str | None = None
    max_vx: Annotated[float, Meta(gt=0)] = 1.0
    max_yaw_rate: Annotated[float, Meta(gt=0)] = 3.0
    reward: Reward = field(default_factory=Reward)
    ppo: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validate_config(self, "train")
        for name in _RESERVED_PPO_ARGUMENTS:
            if name in self.ppo:
                raise InputError(f"The config key train.ppo.{name} is not used: the trainer sets it. Remove it.")
        object.__setattr__(self, "ppo", DEFAULT_PPO_ARGUMENTS | self.ppo)
