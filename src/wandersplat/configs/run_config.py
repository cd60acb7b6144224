"""Rebuilds the config, the policy and the scene sources of a stored run or checkpoint."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from wandersplat.configs.policy_factory import PolicyFactory
from wandersplat.configs.resolution import BaseValues, ResolvedConfig, resolve_config
from wandersplat.configs.schema import PolicyConfig, RerunConfig
from wandersplat.configs.stored_policy import StoredPolicy
from wandersplat.datasets.config_keys import restore_dataset_config
from wandersplat.datasets.registry import DatasetConfig, find_scene_sources
from wandersplat.datasets.scene import EPISODES_KEY, SceneSource
from wandersplat.datasets.selection import SelectionConfig
from wandersplat.evaluation.manifest import create_manifest
from wandersplat.evaluation.scan_episodes import get_scan_episodes_path
from wandersplat.runs.header import PolicyIdentity
from wandersplat.runs.run_directory import EpisodeManifest, RunDirectory
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.errors import InputError

_NO_VALUES: Mapping[str, Any] = MappingProxyType({})


def restore_policy_factory(
    stored: PolicyIdentity,
    source_path: Path,
    *,
    simulation: SimulationConfig | None = None,
    device: str = "auto",
    seed: int = 0,
    query_every_n: int = 1,
) -> PolicyFactory:
    """Return the factory of the policy that a checkpoint describes. Its `find_differences` checks code and weights.

    Args:
        stored: The stored identity. Only the user's YAML of that name selects code.
        source_path: The checkpoint, for error messages.
        simulation: What interpolations such as `${env.dt}` in that YAML refer to.
        device: The value of `${env.device}`.
        seed: The value of `${seed}`.
        query_every_n: The value of `${runner.query_every_n}`.

    Raises:
        InputError: If the YAML is missing, or the stored settings would select code or be interpolated.
    """
    policy = StoredPolicy(identity=stored, source_path=source_path, accepts_overrides=False)
    base = BaseValues(simulation=simulation, policy=policy)
    flags = {"env.device": device, "seed": seed, "runner.query_every_n": query_every_n}
    return resolve_config(PolicyConfig, [], flags, base=base).get_policy()


def resolve_rerun_config(
    run_directory: RunDirectory, overrides: Sequence[str], *, reserved_keys: Mapping[str, str] = _NO_VALUES
) -> ResolvedConfig[RerunConfig]:
    """Return the config and the policy of a stored run, with the user's overrides applied.

    Args:
        run_directory: The run.
        overrides: Hydra overrides. `policy=NAME` replaces the stored policy, and `rules=NAME` the stored simulation.
        reserved_keys: As in `resolve_config`.

    Returns:
        The result, whose `config.dataset` is that of the run's first scene. `find_stored_scene_sources` finds the
        scenes, given its `dataset_keys`.

    Raises:
        InputError: If an override is invalid, or a stored setting cannot be restored.
    """
    header = run_directory.read_evaluation_header()
    if "_target_" not in header.policy_settings and not any(text.startswith("policy=") for text in overrides):
        raise InputError(
            f"{run_directory.path} was made with the Python object {header.policy}, which cannot be built again. "
            "Add policy=NAME, or pass the episodes to wandersplat.evaluate."
        )
    first_scene_id = next(iter(run_directory.read_manifest()), None)
    locations = run_directory.read_locations(first_scene_id) if first_scene_id else {}

    def restore_dataset(dataset_keys: Mapping[str, Any]) -> DatasetConfig:
        return restore_dataset_config(locations, run_directory.path, dataset_keys, header.instruction_column)

    base = BaseValues(
        simulation=deserialize_simulation(header.rules, header.simulation),
        values={"seed": header.seed, "runner.query_every_n": header.query_every_n},
        policy=StoredPolicy(identity=header.identity, source_path=run_directory.path, accepts_overrides=True),
        restore_dataset=restore_dataset,
    )
    return resolve_config(RerunConfig, overrides, reserved_keys=reserved_keys, base=base)


def find_stored_scene_sources(
    run_directory: RunDirectory, scene_ids: Collection[str], dataset_keys: Mapping[str, Any] = _NO_VALUES
) -> dict[str, SceneSource | str]:
    """Find the data of a run's scenes, and check that it is the data that the run was made from.

    Args:
        run_directory: The run.
        scene_ids: Scenes of its manifest.
        dataset_keys: The user's dataset keys, which replace the stored locations.

    Returns:
        By scene id, the source with the run's episodes, or the reason why it is unavailable.

    Raises:
        InputError: If the run's dataset type does not use one of `dataset_keys`.
    """
    header = run_directory.read_evaluation_header()
    instruction_column = header.instruction_column
    scene_ids_by_dataset: dict[DatasetConfig, list[str]] = {}
    for scene_id in scene_ids:
        locations = run_directory.read_locations(scene_id)
        dataset = restore_dataset_config(locations, run_directory.path, dataset_keys, instruction_column)
        scene_ids_by_dataset.setdefault(dataset, []).append(scene_id)

    manifest = run_directory.read_manifest()
    results: dict[str, SceneSource | str] = {}
    for dataset, dataset_scene_ids in scene_ids_by_dataset.items():
        try:
            selection = SelectionConfig(scene_ids=tuple(dataset_scene_ids))
            simulation = deserialize_simulation(header.rules, header.simulation)
            sources, unreadable = find_scene_sources(dataset, selection, simulation.goal_sampler_factory)
        except (InputError, OSError) as error:  # A stored path may be too long, or in a forbidden directory.
            results |= dict.fromkeys(dataset_scene_ids, str(error))
            continue
        results |= unreadable
        results |= {source.scene_id: _select_run_episodes(source, run_directory, manifest) for source in sources}

    for scene_id, result in results.items():
        copy_path = get_scan_episodes_path(run_directory, scene_id)
        if isinstance(result, str) and EPISODES_KEY not in dataset_keys and copy_path.exists():
            copy_keys = {**dataset_keys, EPISODES_KEY: str(copy_path)}
            results[scene_id] = find_stored_scene_sources(run_directory, [scene_id], copy_keys)[scene_id]
    return results


def _select_run_episodes(
    source: SceneSource, run_directory: RunDirectory, manifest: EpisodeManifest
) -> SceneSource | str:
    scene_id = source.scene_id
    stored_digests = {str(episode_id): digest for episode_id, digest in manifest[scene_id]}
    source = replace(source, episodes=[episode for episode in source.episodes if str(episode.id) in stored_digests])
    current_digests = {str(episode_id): digest for episode_id, digest in create_manifest([source])[scene_id]}
    if current_digests != stored_digests or run_directory.find_changed_file(scene_id, source.files):
        return f"The data of {scene_id} is not what {run_directory.path} was made from. Restore it."
    return source
