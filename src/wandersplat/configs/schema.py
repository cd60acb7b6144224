"""The root config of each command. Each states which keys its command uses, so that any other key is an error."""

from dataclasses import dataclass, field
from typing import ClassVar

from wandersplat.configs.residual_training import ResidualTrainingConfig
from wandersplat.datasets.registry import DatasetConfig
from wandersplat.datasets.selection import SelectionConfig
from wandersplat.evaluation.config import DatasetVideoConfig, RunnerConfig
from wandersplat.exporters.dagger import DaggerConfig
from wandersplat.exporters.media import OutputConfig
from wandersplat.sim.config import ENV_KEYS, SimulationConfig
from wandersplat.utils.config_parser import validate_config

# Each entry of these groups stands for a key and all the keys below it.
POLICY_KEYS = ("policy", "policy_tag", "seed")
SIMULATION_KEYS = (
    "rules",
    "task",
    "robot",
    "renderer",
    "collision",
    "stall",
    "pedestrians",
    "step_limit_source",
    *ENV_KEYS,
)
DATASET_KEYS = ("exp_config", "scene_id", "scene_list", "env.scene", "env.episodes_json", "dataset")
DATA_LOCATION_KEYS = (
    *("exp_config", "env.scene", "env.episodes_json"),
    *("dataset.type", "dataset.split", "dataset.scenes_dir", "dataset.success_distance"),
)
_BODY_KEYS = ("rules", "robot.body")
_CAMERA_KEYS = ("robot.sensors.camera", "renderer", "env.device")
_WORKER_KEYS = tuple(f"runner.{name}" for name in ("num_gpus", "procs_per_gpu", "ray_address"))


@dataclass(frozen=True, kw_only=True)
class CommandConfig:
    """Base class of the root configs.

    Attributes:
        used_keys: The keys that the command uses. An entry also stands for the keys below it.
        default_preset: The simulation preset if neither the user nor a dataset selects one.
    """

    used_keys: ClassVar[tuple[str, ...]] = ()
    default_preset: ClassVar[str] = "wanderland"

    def __post_init__(self) -> None:
        validate_config(self)

    def list_inactive_keys(self, *, is_remote_policy: bool) -> dict[str, str]:
        """Return the keys that other values of this config make ineffective, each with the reason and the fix."""
        return {}


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(CommandConfig):
    """The config of `benchmark`, `evaluate` and `collect`.

    Attributes:
        dataset: The source of the scenes and episodes.
        selection: The scenes and episodes to run.
        simulation: Everything else that affects a score, apart from the policy.
        runner: Batching and workers.
        output: The run directory and saved media.
        dagger: Collection of labelled states.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        seed: The run's seed, which a policy's YAML reads as `${seed}`.
        policy_tag: The user's label for anything that distinguishes the policy and that its identity lacks.
    """

    used_keys = (*POLICY_KEYS, *SIMULATION_KEYS, *DATASET_KEYS, "env.device", "runner", "output", "dagger")

    dataset: DatasetConfig
    selection: SelectionConfig = field(default_factory=SelectionConfig)
    simulation: SimulationConfig = field(default_factory=SimulationConfig)
    runner: RunnerConfig = field(default_factory=RunnerConfig)
    output: OutputConfig = field(default_factory=OutputConfig)
    dagger: DaggerConfig = field(default_factory=DaggerConfig)
    device: str = "auto"
    seed: int = 0
    policy_tag: str | None = None

    def list_inactive_keys(self, *, is_remote_policy: bool) -> dict[str, str]:
        inactive_keys = _list_inactive_worker_keys(self.runner)
        if self.output.save_media != "video":
            reason = "no video is saved. Add output.save_media=video"
            inactive_keys |= _list_changed_keys("output", self.output, ("video_fps", "video_codec"), reason)

        dagger = self.dagger
        if not dagger.enabled:
            reason = "DAgger is off. Add --dagger or dagger.enabled=true"
            return inactive_keys | {f"dagger.{name}": reason for name in vars(dagger) if name != "enabled"}
        if dagger.format != "lerobot" and not (dagger.format == "auto" and is_remote_policy):
            reason = "only GN0's LeRobot episodes use it. Add dagger.format=lerobot"
            names = ("future_actions", "history_sampling", "history_end")
            inactive_keys |= _list_changed_keys("dagger", dagger, names, reason)
        if not (is_remote_policy if dagger.stuck_rescue is None else dagger.stuck_rescue):
            reason = "the rescue is off. Add dagger.stuck_rescue=true"
            inactive_keys |= _list_changed_keys("dagger", dagger, ("rescue_horizon",), reason)
        return inactive_keys


@dataclass(frozen=True, kw_only=True)
class RerunConfig(EvaluationConfig):
    """The config of `report --episodes`. The stored run selects the scenes and the episodes."""

    used_keys = (*POLICY_KEYS, *SIMULATION_KEYS, *DATA_LOCATION_KEYS, "env.device", "runner", "output", "dagger")


@dataclass(frozen=True, kw_only=True)
class VideoRenderConfig(CommandConfig):
    """The config of `render`. `video` holds the camera path and the encoding; see `EvaluationConfig` for the rest."""

    used_keys = (
        *(*DATASET_KEYS, *_BODY_KEYS, *_CAMERA_KEYS, *_WORKER_KEYS, "output.dir", "video"),
        *("task", "robot.sensors"),
        *(f"runner.{name}" for name in ("split_id", "split_num", "in_process", "timeout_s", "scene_memory_gb")),
    )

    dataset: DatasetConfig
    selection: SelectionConfig = field(default_factory=SelectionConfig)
    simulation: SimulationConfig = field(default_factory=SimulationConfig)
    runner: RunnerConfig = field(default_factory=RunnerConfig)
    output: OutputConfig = field(default_factory=OutputConfig)
    video: DatasetVideoConfig = field(default_factory=DatasetVideoConfig)
    device: str = "auto"

    def list_inactive_keys(self, *, is_remote_policy: bool) -> dict[str, str]:
        reason = "render writes ideal images. Run the oracle with this key, and then use `wandersplat export`"
        noise_keys = {f"robot.sensors.{name}.noise": reason for name in self.simulation.robot.sensors}
        return _list_inactive_worker_keys(self.runner) | noise_keys


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(CommandConfig):
    """The config of `train` and `curriculum`. `train` holds the training parameters; see `EvaluationConfig`."""

    used_keys = (*POLICY_KEYS, *SIMULATION_KEYS, *DATASET_KEYS, "env.device", "runner.query_every_n", "train")

    dataset: DatasetConfig
    selection: SelectionConfig = field(default_factory=SelectionConfig)
    simulation: SimulationConfig = field(default_factory=SimulationConfig)
    runner: RunnerConfig = field(default_factory=RunnerConfig)
    train: ResidualTrainingConfig = field(default_factory=ResidualTrainingConfig)
    device: str = "auto"
    seed: int = 0
    policy_tag: str | None = None


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(CommandConfig):
    """The values that a policy's YAML can refer to when it is built outside a command; see `EvaluationConfig`."""

    used_keys: ClassVar[tuple[str, ...]] = (*POLICY_KEYS, *SIMULATION_KEYS, "env.device", "runner.query_every_n")

    simulation: SimulationConfig = field(default_factory=SimulationConfig)
    runner: RunnerConfig = field(default_factory=RunnerConfig)
    device: str = "auto"
    seed: int = 0
    policy_tag: str | None = None


@dataclass(frozen=True, kw_only=True)
class NamedPolicyConfig(PolicyConfig):
    """The values that a policy's YAML or checkpoint supplies to `wandersplat.evaluate`."""

    used_keys = (*PolicyConfig.used_keys, "runner")


@dataclass(frozen=True, kw_only=True)
class ServeConfig(PolicyConfig):
    """The config of `serve`. Its simulation applies to GN0's clients, which send no rules."""

    default_preset = "gn_bench"


@dataclass(frozen=True, kw_only=True)
class RobotSelectionConfig(CommandConfig):
    """The config of `demo` and `imitate`, which take only the robot of `simulation` from the overrides."""

    used_keys = ("robot",)

    simulation: SimulationConfig = field(default_factory=SimulationConfig)


@dataclass(frozen=True, kw_only=True)
class SplitSamplingConfig(CommandConfig):
    """The config of `episodes` for a Parquet split. Only the body of `simulation` is used."""

    used_keys: ClassVar[tuple[str, ...]] = _BODY_KEYS
    default_preset = "gn_bench"

    simulation: SimulationConfig = field(default_factory=SimulationConfig)


@dataclass(frozen=True, kw_only=True)
class EpisodeSamplingConfig(CommandConfig):
    """The config of a command that loads one scene with its ground.

    Attributes:
        simulation: Only its body is used.
        scene_id: The id of the scene. The default comes from its path.
        episodes_json: An episodes file whose alignment applies to the scene.
    """

    used_keys: ClassVar[tuple[str, ...]] = (*_BODY_KEYS, "scene_id", "env.episodes_json")

    simulation: SimulationConfig = field(default_factory=SimulationConfig)
    scene_id: str | None = None
    episodes_json: str | None = None


@dataclass(frozen=True, kw_only=True)
class TaskSamplingConfig(EpisodeSamplingConfig):
    """The config of `episodes` for a JSON file. The task of `simulation` selects the goals, for its robot's camera."""

    used_keys: ClassVar[tuple[str, ...]] = (*EpisodeSamplingConfig.used_keys, "task")


@dataclass(frozen=True, kw_only=True)
class SceneConfig(EpisodeSamplingConfig):
    """The config of `inspect`, which also renders on `device` with the camera of `simulation`."""

    used_keys: ClassVar[tuple[str, ...]] = (*EpisodeSamplingConfig.used_keys, *_CAMERA_KEYS)

    device: str = "auto"


@dataclass(frozen=True, kw_only=True)
class ViewerConfig(SceneConfig):
    """The config of `view` for a scene, in which the user also moves the robot and runs policies."""

    used_keys = (*SceneConfig.used_keys, *SIMULATION_KEYS)


@dataclass(frozen=True, kw_only=True)
class ViewerPolicyConfig(ViewerConfig):
    """The config of `view` together with one policy; see `EvaluationConfig`."""

    used_keys = (*ViewerConfig.used_keys, *POLICY_KEYS, "runner.query_every_n")

    runner: RunnerConfig = field(default_factory=RunnerConfig)
    seed: int = 0
    policy_tag: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReportConfig(CommandConfig):
    """The config of `report` and `view` for a stored run, which render on `device` and may need to find its data."""

    used_keys = (*DATA_LOCATION_KEYS, "env.device")

    device: str = "auto"


def _list_inactive_worker_keys(runner: RunnerConfig) -> dict[str, str]:
    if not runner.in_process:
        return {}
    names = tuple(key.removeprefix("runner.") for key in _WORKER_KEYS)
    return _list_changed_keys("runner", runner, names, "runner.in_process starts no workers. Remove one of them")


def _list_changed_keys(section: str, config: object, names: tuple[str, ...], reason: str) -> dict[str, str]:
    """Default values are exempt, because scripts for GN0's launcher spell out every default."""
    return {f"{section}.{name}": reason for name in names if getattr(config, name) != getattr(type(config), name)}
