"""Residual training on a list of scenes in turn, each stage starting from the checkpoint of the previous one."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from wandersplat.api.training import ProgressFactory, ignore_progress, restore_checkpoint_defaults, train_residual
from wandersplat.configs.policy_factory import PolicyFactory
from wandersplat.configs.schema import TrainingConfig
from wandersplat.datasets.registry import find_all_scene_sources
from wandersplat.datasets.selection import read_scene_list
from wandersplat.policies import checkpoints
from wandersplat.runs.comparison import find_differences
from wandersplat.runs.header import PolicyIdentity
from wandersplat.sim.serialization import deserialize_simulation, restore_stored_defaults, serialize_simulation
from wandersplat.utils.config_parser import dump_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import atomic_path, read_json_file, write_text_atomically


class StageHeader(PolicyIdentity, frozen=True, kw_only=True):
    """`stage_NNN.json`: what a stage was started with. A field that is None was not recorded.

    Attributes:
        scene: The stage's scene id.
        initial_checkpoint: `train.resume_from`, from which the first stage started.
        rules: The flat form of the simulation config.
        simulation: Its other fields.
        query_every_n: Simulator steps for which an action is held.
        step_count: Time steps of each stage.
    """

    scene: str
    initial_checkpoint: str | None = msgspec.field(name="from")
    rules: dict[str, Any]
    simulation: dict[str, Any] | None = None
    query_every_n: int | None = None
    step_count: int = msgspec.field(name="steps")


def train_curriculum(
    config: TrainingConfig,
    policy: PolicyFactory,
    output_directory: Path,
    *,
    dry_run: bool = False,
    on_stage: Callable[[Path, int], None] = lambda stage_directory, remaining_step_count: None,
    create_progress: ProgressFactory = ignore_progress,
) -> None:
    """Train for `train.n_timesteps` on each selected scene. Calling it again resumes from the newest checkpoint.

    Args:
        config: Its selection lists the scenes, in order. An episode range or subset applies to each scene.
        policy: The base policy.
        output_directory: Receives a header and a directory for each stage.
        dry_run: Validate and report the stages, and write nothing.
        on_stage: Called before each stage with its directory and its remaining time steps, which are 0 if it is done.
        create_progress: Reports the time steps of each stage.

    Raises:
        InputError: If a scene cannot be read, or the config differs from that of a stored stage.
        TrainingInterrupted: On `KeyboardInterrupt` during training.
    """
    output_directory = output_directory.expanduser()
    config = restore_checkpoint_defaults(config)
    first_header = _read_stage_header(output_directory, 0)
    if first_header:
        config = replace(config, simulation=restore_stored_defaults(config.simulation, first_header.simulation))
        policy = policy.restore_stored_defaults(first_header)
    stage_configs = _create_stage_configs(config)
    identity = policy.compute_identity()
    headers = [_create_stage_header(stage_config, identity) for stage_config in stage_configs]
    for index, header in enumerate(headers):
        _validate_stage_header(output_directory, index, header, policy)

    previous_path = Path(config.train.resume_from).expanduser() if config.train.resume_from else None
    previous_step_count = checkpoints.read_residual_metadata(previous_path).step_count if previous_path else 0
    for index, (stage_config, header) in enumerate(zip(stage_configs, headers, strict=True)):
        stage_directory = output_directory / f"{index:03}_{header.scene}"
        final_path = stage_directory / checkpoints.FINAL_CHECKPOINT_NAME
        saved_paths = _find_stage_checkpoints(stage_directory)
        step_count = max(saved_paths, default=previous_step_count)
        newest_path = saved_paths.get(step_count, previous_path)
        remaining_step_count = max(previous_step_count + header.step_count - step_count, 0)
        on_stage(stage_directory, remaining_step_count)
        if dry_run:
            previous_step_count = step_count + remaining_step_count
            continue
        if remaining_step_count:
            header_text = msgspec.json.format(msgspec.json.encode(header)).decode()
            write_text_atomically(_get_header_path(output_directory, index), header_text, keep_existing=True)
            _validate_stage_header(output_directory, index, header, policy)  # A concurrent run may have been first.
            resume_from = str(newest_path) if newest_path else None
            train = replace(config.train, n_timesteps=remaining_step_count, resume_from=resume_from)
            newest_path = train_residual(
                replace(stage_config, train=train),
                policy,
                output_directory=stage_directory,
                create_progress=create_progress,
            )
        assert newest_path is not None
        if not final_path.exists():  # The process was killed right after its last periodic checkpoint.
            with atomic_path(final_path) as temporary_path:
                shutil.copyfile(newest_path, temporary_path)
        previous_path = newest_path
        previous_step_count = checkpoints.read_residual_metadata(newest_path).step_count


def _create_stage_configs(config: TrainingConfig) -> list[TrainingConfig]:
    """Return one config for each scene. Every scene is checked now, instead of when its stage starts."""
    selection = config.selection
    scene_ids = read_scene_list(selection.scene_list) if selection.scene_list else selection.scene_ids
    find_all_scene_sources(config.dataset, selection)  # Rejects keys that name the files of a single scene.
    stage_configs = []
    for scene_id in scene_ids:
        stage_selection = replace(selection, scene_ids=(scene_id,), scene_list=None)
        find_all_scene_sources(config.dataset, stage_selection)
        stage_configs.append(replace(config, selection=stage_selection))
    if not stage_configs:
        raise InputError("A curriculum needs selection.scene_ids or selection.scene_list, and both are empty.")
    return stage_configs


def _create_stage_header(config: TrainingConfig, identity: PolicyIdentity) -> StageHeader:
    rules, simulation = serialize_simulation(config.simulation)
    return StageHeader(
        **msgspec.structs.asdict(identity),
        scene=config.selection.scene_ids[0],
        initial_checkpoint=config.train.resume_from,
        rules=rules,
        simulation=simulation,
        query_every_n=config.runner.query_every_n,
        step_count=config.train.n_timesteps,
    )


def _get_header_path(output_directory: Path, index: int) -> Path:
    return output_directory / f"stage_{index:03}.json"


def _read_stage_header(output_directory: Path, index: int) -> StageHeader | None:
    path = _get_header_path(output_directory, index)
    try:
        return msgspec.convert(read_json_file(path), StageHeader | None)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: schema validation failed: {error}. Restore the file.") from None


def _validate_stage_header(output_directory: Path, index: int, expected: StageHeader, policy: PolicyFactory) -> None:
    stored = _read_stage_header(output_directory, index)
    if stored is None:
        return

    def get_values(header: StageHeader) -> dict[str, Any]:
        return {
            **dump_config(deserialize_simulation(header.rules, header.simulation)),
            "scene": header.scene,
            "train.resume_from": header.initial_checkpoint,
            "runner.query_every_n": header.query_every_n or expected.query_every_n,
            "--per-scene-timesteps": header.step_count,
        }

    differences = [*find_differences(get_values(stored), get_values(expected))]
    differences += policy.find_differences(stored, current=expected)
    if differences:
        path = _get_header_path(output_directory, index)
        raise InputError(f"Config mismatch in {path}: {'; '.join(differences[:5])}. Set --base-out to a new directory.")


def _find_stage_checkpoints(stage_directory: Path) -> dict[int, Path]:
    """Return a stage's checkpoints by step count. The final one takes precedence over a periodic one."""
    saved_paths = checkpoints.find_periodic_checkpoints(stage_directory)
    final_path = stage_directory / checkpoints.FINAL_CHECKPOINT_NAME
    if final_path.exists():
        saved_paths[checkpoints.read_residual_metadata(final_path).step_count] = final_path
    return saved_paths
