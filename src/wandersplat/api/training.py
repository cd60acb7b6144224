"""Training: a residual over a frozen policy, and a recurrent policy by imitation. Nothing here prints."""

from __future__ import annotations

import csv
import io
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import yaml
from msgspec import Meta

from wandersplat.configs.hydra_frontend import USER_CONFIG_DIRECTORY
from wandersplat.configs.policy_factory import PolicyFactory
from wandersplat.configs.schema import TrainingConfig
from wandersplat.configs.value_trees import escape_interpolations
from wandersplat.datasets.config_keys import parse_dataset_keys
from wandersplat.datasets.registry import find_all_scene_sources
from wandersplat.datasets.scene import Scene, SceneSource
from wandersplat.evaluation.scene_cache import get_thread_count
from wandersplat.policies import checkpoints
from wandersplat.policies.training_conditions import (
    get_resumed_residual_values,
    validate_goal_is_observable,
    validate_training_conditions,
)
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.robot import RobotConfig
from wandersplat.sim.serialization import restore_stored_defaults, serialize_simulation
from wandersplat.utils.config_parser import dump_config, validate_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import WriteError, write_text_atomically

if TYPE_CHECKING:
    from wandersplat.learn.imitation import ImitationTrainer, RoundMetrics
    from wandersplat.navmesh import Body

FIRST_APARTMENT_SEED = 1000
APARTMENT_SIDE_RANGE_M = (8, 14)
GAUSSIANS_PER_M2 = 1000
IMITATION_SAVE_INTERVAL_S = 30.0
KEPT_IMITATION_CHECKPOINTS = 3
CURVE_COLUMNS = ("seconds", "frames", "loss", "done", "teacher_share", "success")  # The fields of `RoundMetrics`.

type ProgressFactory = Callable[[int], AbstractContextManager[Callable[[float], None]]]
"""Given the total amount of work, returns a context that yields a function to call with each completed amount."""


def ignore_progress(total: int) -> AbstractContextManager[Callable[[float], None]]:
    """The default `ProgressFactory`."""
    return nullcontext(lambda amount: None)


class TrainingInterrupted(KeyboardInterrupt):
    """Training was interrupted, and whatever it had learned has been saved.

    Attributes:
        progress: How far it got, as text such as "1,024 of 500,000 steps".
        checkpoint_path: The saved checkpoint, or None if no update was completed.
    """

    def __init__(self, progress: str, checkpoint_path: Path | None) -> None:
        super().__init__(progress)
        self.progress = progress
        self.checkpoint_path = checkpoint_path


def train_residual(
    config: TrainingConfig,
    policy: PolicyFactory,
    *,
    output_directory: Path | None = None,
    create_progress: ProgressFactory = ignore_progress,
) -> Path:
    """Train a residual over a frozen policy with PPO, and return the path of the final checkpoint.

    Args:
        config: The scenes, the simulation and the training parameters.
        policy: The base policy.
        output_directory: Receives the checkpoints and logs. The default is a new directory in `train.save_dir`.
        create_progress: Reports time steps.

    Raises:
        InputError: If the config is invalid or contradicts `train.resume_from`, or the base policy fails.
        TrainingInterrupted: On `KeyboardInterrupt` during training.
    """
    config = restore_checkpoint_defaults(config)
    train = config.train
    validate_goal_is_observable(config.simulation.rules)
    sources = find_all_scene_sources(config.dataset, config.selection)
    resume_path = Path(train.resume_from).expanduser() if train.resume_from else None
    if resume_path:
        policy = _validate_resume(config, policy, resume_path)
    # The checks above come first, because these imports take seconds.
    from wandersplat.learn.ppo import ResidualTrainer
    from wandersplat.learn.residual import ResidualPolicyWrapper
    from wandersplat.learn.wandb_logging import open_wandb_run

    with ExitStack() as cleanup:
        base_policy = policy()
        if hasattr(base_policy, "close"):
            cleanup.callback(base_policy.close)
        env = ResidualPolicyWrapper(
            _create_vector_env(config, sources), base_policy, max_vx=train.max_vx, max_yaw_rate=train.max_yaw_rate
        )
        rules, simulation = serialize_simulation(config.simulation)
        metadata = checkpoints.ResidualMetadata(
            base=policy.compute_identity(),
            rules=rules,
            simulation=simulation,
            query_every_n=config.runner.query_every_n,
            seed=config.seed,
            max_vx=train.max_vx,
            max_yaw_rate=train.max_yaw_rate,
        )
        trainer = ResidualTrainer(env, metadata, train.ppo, resume_path, update_identity=policy.add_opened_files)
        initial_step_count = trainer.step_count
        output_directory = output_directory or _create_run_directory(Path(train.save_dir).expanduser(), policy.name)
        logged_config = {"policy": policy.name, "seed": config.seed, "train": dump_config(train)}
        logged_config |= {"simulation": dump_config(config.simulation), "scenes": list(env.batch.sampler.scenes)}
        on_metrics = cleanup.enter_context(
            open_wandb_run(train.wandb_project, output_directory.parent, output_directory.name, logged_config)
        )
        try:
            with create_progress(train.n_timesteps) as on_progress:
                trainer.train(
                    output_directory,
                    train.n_timesteps,
                    save_every=train.save_every,
                    on_progress=on_progress,
                    on_metrics=on_metrics,
                )
        except KeyboardInterrupt:
            progress = f"{trainer.step_count - initial_step_count:,} of {train.n_timesteps:,} steps"
            raise TrainingInterrupted(progress, trainer.saved_path) from None
    return output_directory / checkpoints.FINAL_CHECKPOINT_NAME


def restore_checkpoint_defaults(config: TrainingConfig) -> TrainingConfig:
    """Return `config` with the legacy value of each simulation field that `train.resume_from` predates."""
    if not config.train.resume_from:
        return config
    metadata = checkpoints.read_residual_metadata(Path(config.train.resume_from).expanduser())
    return replace(config, simulation=restore_stored_defaults(config.simulation, metadata.simulation))


def _validate_resume(config: TrainingConfig, policy: PolicyFactory, path: Path) -> PolicyFactory:
    """Check the config against a checkpoint, and return the base policy as that checkpoint had it."""
    metadata = checkpoints.read_residual_metadata(path)
    checkpoints.validate_final_checkpoint(path)
    required_values = get_resumed_residual_values(metadata)
    validate_training_conditions(required_values, config.simulation, config.runner.query_every_n, path)
    policy = policy.restore_stored_defaults(metadata.base)
    differences = policy.find_differences(metadata.base)
    for name in ("max_vx", "max_yaw_rate"):
        if getattr(metadata, name) != getattr(config.train, name):
            differences.append(f"train.{name} was {getattr(metadata, name)} and is now {getattr(config.train, name)}")
    if differences:
        raise InputError(f"Config mismatch in {path}: {differences[0]}. Use the values of the training.")
    return policy


def _create_vector_env(config: TrainingConfig, sources: Sequence[SceneSource]) -> Any:
    from wandersplat.learn.envs import PointNavVectorEnv
    from wandersplat.learn.episode_sampler import DEFAULT_GOAL_RADIUS_M, DEFAULT_LENGTH_RANGE_M

    episodes = [episode for source in sources for episode in source.episodes]
    # Fresh episodes have the goal radius of the dataset, and are longer by as much as that exceeds the default.
    goal_radius_m = min(episode.goal_radius_m for episode in episodes)
    extra_length_m = max(goal_radius_m - DEFAULT_GOAL_RADIUS_M, 0.0)
    min_length_m, max_length_m = DEFAULT_LENGTH_RANGE_M
    return PointNavVectorEnv(
        config.train.num_envs,
        [source.load_scene(config.simulation.robot.body) for source in sources],
        simulation=config.simulation,
        episodes=None if config.train.fresh_episodes else episodes,
        length_m=(min_length_m + extra_length_m, max_length_m + extra_length_m),
        goal_radius_m=goal_radius_m,
        quality_mask=config.train.quality_mask,
        action_repeat=config.runner.query_every_n,
        reward=config.train.reward,
        device=config.device,
        autoreset_mode="SameStep",
    )


def _create_run_directory(parent: Path, name: str) -> Path:
    """Create `NAME_TIMESTAMP` in `parent`, with a suffix if another run has taken that name."""
    stem = f"{name}_{time.strftime('%Y%m%d_%H%M%S')}"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        for suffix_length in itertools.count():
            directory = parent / (stem + "_" * suffix_length)
            try:
                directory.mkdir()
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise WriteError(f"cannot write to {parent}: {error.strerror}; choose another path") from error
    return directory


@dataclass(frozen=True, kw_only=True)
class ImitationConfig:
    """The parameters of `wandersplat imitate`.

    Attributes:
        name: The name of the policy, and the stem of its files.
        output_directory: Receives the checkpoint, the learning curve and the periodic checkpoints.
        scene_list: A file of Wanderland scene ids. By default, apartments are generated.
        apartment_count: Number of generated apartments.
        duration_s: Training time, without the preparation of the scenes.
        max_rounds: Train for this many rounds instead.
        num_envs: Envs in a rollout.
        seed: Seeds the weights and the episodes.
        device: The device for rendering and training.
        wandb_project: A Weights & Biases project that also receives the learning curve.
        robot: The robot.
    """

    name: Annotated[str, Meta(pattern=r"^[A-Za-z][\w-]*\Z")] = "pilot"
    output_directory: Path = Path("checkpoints")
    scene_list: Path | None = None
    apartment_count: Annotated[int, Meta(ge=1, le=4000)] = 200
    duration_s: Annotated[float, Meta(gt=0)] = 180.0
    max_rounds: Annotated[int, Meta(ge=1)] | None = None
    num_envs: Annotated[int, Meta(ge=1)] = 512
    seed: Annotated[int, Meta(ge=0)] = 0
    device: str = "auto"
    wandb_project: str | None = None
    robot: RobotConfig = field(default_factory=RobotConfig)

    def __post_init__(self) -> None:
        validate_config(self)


def train_imitation(config: ImitationConfig, *, create_progress: ProgressFactory = ignore_progress) -> Path:
    """Train a recurrent point-goal policy, write its files, and return the path of its checkpoint.

    Args:
        config: The scenes, the duration and the output.
        create_progress: Reports percent.

    Raises:
        InputError: If one of the files exists already, or a scene cannot be loaded.
        TrainingInterrupted: On `KeyboardInterrupt` during training.
    """
    from wandersplat.learn.imitation import ImitationTrainer, create_simulation
    from wandersplat.learn.wandb_logging import open_wandb_run

    simulation = create_simulation(config.robot)
    output = _ImitationOutput(config, simulation)
    scenes = _load_imitation_scenes(config, simulation.robot.body)
    trainer = ImitationTrainer(scenes, simulation, num_envs=config.num_envs, seed=config.seed, device=config.device)
    curve: list[RoundMetrics] = []

    def get_percent() -> float:
        elapsed_s = curve[-1].elapsed_s if curve else 0.0
        return 100 * min(len(curve) / config.max_rounds if config.max_rounds else elapsed_s / config.duration_s, 1.0)

    log_directory = config.output_directory.expanduser()
    wandb_run = open_wandb_run(config.wandb_project, log_directory, config.name, dump_config(config))
    try:
        with wandb_run as on_metrics, create_progress(100) as on_progress:

            def handle_round(metrics: RoundMetrics) -> None:
                previous_percent = get_percent()
                curve.append(metrics)
                on_metrics(metrics._asdict(), metrics.frame_count)
                on_progress(get_percent() - previous_percent)
                output.save_periodic_checkpoint(trainer)

            trainer.train(duration_s=config.duration_s, max_rounds=config.max_rounds, on_round=handle_round)
    except KeyboardInterrupt:
        checkpoint_path = output.save_final_files(trainer, curve) if curve else None
        progress = f"{len(curve):,} rounds, {int(get_percent())}% of the training"
        raise TrainingInterrupted(progress, checkpoint_path) from None
    return output.save_final_files(trainer, curve)


class _ImitationOutput:
    """The files of one imitation run. Construction checks that it will replace none."""

    def __init__(self, config: ImitationConfig, simulation: SimulationConfig) -> None:
        from wandersplat.policies.recurrent_checkpoints import CAMERA_FIELDS

        self._name = config.name
        self._directory = config.output_directory.expanduser()
        self._checkpoint_path = self._directory / f"{config.name}.safetensors"
        self._curve_path = self._directory / f"{config.name}.csv"
        self._yaml_path = USER_CONFIG_DIRECTORY / "policy" / f"{config.name}.yaml"
        policy_settings = {
            "_target_": "wandersplat.policies.recurrent.PilotPolicy",
            "checkpoint": escape_interpolations(str(self._checkpoint_path)),
            "device": "${env.device}",
            "blank_images": False,
        }
        camera_values = {name: getattr(simulation.rules, name) for name in CAMERA_FIELDS}
        yaml_body = yaml.safe_dump({"policy": policy_settings, "env": camera_values}, sort_keys=False)
        self._yaml_text = f"# @package _global_\n{yaml_body}"
        self._periodic_directory: Path | None = None
        self._periodic_paths: deque[Path] = deque()
        self._last_save_s = -np.inf
        if existing_path := self._find_existing_file():
            raise InputError(f"{existing_path} exists. Choose another --name, or move that file.")
        _create_run_directory(self._directory, f".{config.name}").rmdir()  # Fails early if it cannot be written.

    def save_periodic_checkpoint(self, trainer: ImitationTrainer) -> None:
        """Save if the interval has passed. The first call also writes the YAML, with which they can be scored."""
        if time.monotonic() - self._last_save_s >= IMITATION_SAVE_INTERVAL_S:
            self._save_round(trainer)

    def save_final_files(self, trainer: ImitationTrainer, curve: Sequence[RoundMetrics]) -> Path:
        """Write the checkpoint, the YAML and the learning curve, and return the checkpoint's path."""
        if existing_path := self._find_existing_file():
            raise InputError(
                f"{existing_path} was created during the training, and is left unchanged. "
                f"The trained weights are in {self._save_round(trainer)}."
            )
        _write_weights(self._checkpoint_path, trainer)
        write_text_atomically(self._yaml_path, self._yaml_text, keep_existing=True)
        curve_text = io.StringIO()
        csv.writer(curve_text, lineterminator="\n").writerows([CURVE_COLUMNS, *curve])
        write_text_atomically(self._curve_path, curve_text.getvalue(), keep_existing=True)
        return self._checkpoint_path

    def _save_round(self, trainer: ImitationTrainer) -> Path:
        self._periodic_directory = self._periodic_directory or _create_run_directory(self._directory, self._name)
        path = self._periodic_directory / f"round_{trainer.round_count:06d}.safetensors"
        write_text_atomically(self._yaml_path, self._yaml_text, keep_existing=True)
        _write_weights(path, trainer)
        self._last_save_s = time.monotonic()
        self._periodic_paths.append(path)
        if len(self._periodic_paths) > KEPT_IMITATION_CHECKPOINTS:
            self._periodic_paths.popleft().unlink(missing_ok=True)
        return path

    def _find_existing_file(self) -> Path | None:
        paths = [self._checkpoint_path, self._curve_path]
        # An identical YAML, which a killed run leaves, does not need to be replaced.
        if not (self._yaml_path.is_file() and self._yaml_path.read_bytes() == self._yaml_text.encode()):
            paths.append(self._yaml_path)
        return next((path for path in paths if os.path.lexists(path)), None)


def _write_weights(path: Path, trainer: ImitationTrainer) -> None:
    from wandersplat.policies.recurrent_checkpoints import write_recurrent_checkpoint

    write_recurrent_checkpoint(path, trainer.create_metadata(), trainer.network.state_dict())


def _load_imitation_scenes(config: ImitationConfig, body: Body) -> list[Scene]:
    with ThreadPoolExecutor(get_thread_count()) as pool:
        if config.scene_list:
            sources = find_all_scene_sources(*parse_dataset_keys({"scene_list": str(config.scene_list)}))
            return list(pool.map(lambda source: source.load_scene(body), sources))
        seeds = range(FIRST_APARTMENT_SEED, FIRST_APARTMENT_SEED + config.apartment_count)
        return list(pool.map(lambda seed: _generate_apartment(seed, body), seeds))


def _generate_apartment(seed: int, body: Body) -> Scene:
    from wandersplat.datasets.generated import generate

    width_m, depth_m = np.random.default_rng(seed).uniform(*APARTMENT_SIDE_RANGE_M, 2)
    gaussian_count = int(GAUSSIANS_PER_M2 * width_m * depth_m)
    apartment = generate("flat", seed=seed, num_gaussians=gaussian_count, size_m=(width_m, depth_m), sh_degree=0)
    return apartment.scene(f"flat_{seed}", body)
