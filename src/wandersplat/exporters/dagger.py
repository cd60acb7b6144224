"""The `dagger.*` config keys, and what they add to an evaluation: an exporter and a policy wrapper."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from wandersplat.exporters.dagger_samples import DaggerSamplesConfig
from wandersplat.exporters.lerobot_v2 import LeRobotConfig
from wandersplat.exporters.lerobot_v3 import LeRobotV3Config
from wandersplat.policies.intervention import InterventionConfig, InterventionPolicy
from wandersplat.utils.config_parser import validate_config


@dataclass(frozen=True, kw_only=True)
class DaggerConfig:
    """How `wandersplat collect` labels states and lets the expert intervene. A run stores these values.

    Attributes:
        enabled: Whether the evaluation collects samples.
        format: The dataset layout. `auto` is `lerobot` for a remote policy, and otherwise `samples`.
        output_root: The dataset directory. The default is inside the run directory.
        teacher_share: Fraction of the queries at which the expert acts instead of the policy.
        stop_override: Replace a continuous stop outside `stop_radius` by one expert step. None enables it for a remote
            policy.
        stuck_rescue: Let the expert move a stationary agent. None enables it for a remote policy.
        stop_radius: Distance from the goal within which the expert stops, in metres.
        rescue_horizon: Expert steps in a rescue, after single steps have repeatedly failed to move the agent.
        future_actions: Expert poses in a LeRobot episode.
        history_sampling: Whether a LeRobot episode's history is evenly spaced or the most recent frames.
        history_end: Whether that history ends with the current frame or the previous one.
    """

    enabled: bool = False
    format: Literal["auto", "samples", "lerobot", "lerobot_v3"] = "auto"
    output_root: str | None = None
    teacher_share: Annotated[float, Meta(ge=0, le=1)] = 0.0
    stop_override: bool | None = None
    stuck_rescue: bool | None = None
    stop_radius: Annotated[float, Meta(gt=0)] = 1.5
    rescue_horizon: Annotated[int, Meta(ge=1, le=10_000)] = 8
    future_actions: Annotated[int, Meta(ge=1, le=10_000)] = 32
    history_sampling: Literal["uniform", "recent"] = "uniform"
    history_end: Literal["current", "previous"] = "current"

    def __post_init__(self) -> None:
        validate_config(self, "dagger")


@dataclass(frozen=True, kw_only=True)
class DaggerSetup:
    """The components of a DAgger run. It is picklable.

    Attributes:
        exporter_config: Writes the labelled states.
        intervention: When the expert takes over.
        output_path: The dataset directory.
    """

    exporter_config: DaggerSamplesConfig | LeRobotConfig | LeRobotV3Config
    intervention: InterventionConfig
    output_path: Path

    @property
    def may_intervene(self) -> bool:
        """Whether the expert can change a trajectory, so that the run's scores are not the policy's."""
        return self.intervention.may_intervene

    def wrap_policy(self, policy: Any, device: str) -> InterventionPolicy:
        """Wrap a policy, in a worker. The runner must call the result's `register_episode` before each `reset`."""
        return InterventionPolicy(policy, self.intervention, device)


def configure_dagger(
    config: DaggerConfig, *, is_remote: bool, policy_values: Mapping[str, Any], run_path: Path, seed: int
) -> DaggerSetup:
    """Resolve the defaults that depend on the policy. Nothing is written.

    Args:
        config: The `dagger.*` values.
        is_remote: Whether the policy is a server, which selects the behaviour of GN0's remote collector.
        policy_values: The policy's resolved config. Its `prompt_type` and `prompt_file` select the samples' prompt.
        run_path: The run directory.
        seed: The run's seed.
    """
    stop_override = is_remote if config.stop_override is None else config.stop_override
    intervention = InterventionConfig(
        expert_fraction=config.teacher_share,
        stop_override=stop_override,
        stuck_rescue=is_remote if config.stuck_rescue is None else config.stuck_rescue,
        end_on_leaving_radius=is_remote or stop_override,
        stop_radius_m=config.stop_radius,
        rescue_horizon=config.rescue_horizon,
        seed=seed,
    )
    exporter_config: DaggerSamplesConfig | LeRobotConfig | LeRobotV3Config
    if config.format == "lerobot_v3":
        exporter_config = LeRobotV3Config(output_root=config.output_root, actions="expert")
    elif config.format == "lerobot" or (config.format == "auto" and is_remote):
        exporter_config = LeRobotConfig(
            output_root=config.output_root,
            future_actions=config.future_actions,
            history_sampling=config.history_sampling,
            history_end=config.history_end,
            stop_radius_m=config.stop_radius,
        )
    else:
        prompt_type: Any = str(policy_values["prompt_type"]).upper() if "prompt_type" in policy_values else None
        exporter_config = DaggerSamplesConfig(
            output_root=config.output_root, prompt_type=prompt_type, prompt_file=policy_values.get("prompt_file")
        )
    return DaggerSetup(
        exporter_config=exporter_config,
        intervention=intervention,
        output_path=exporter_config.get_output_path(run_path),
    )
