"""`wandersplat.export_run`: a stored run as ROS 2 bags or as a training dataset."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wandersplat.api.reports import find_run_sources, require_source, select_run_episodes, validate_device
from wandersplat.api.runs import load_run
from wandersplat.api.scenes import PathLike
from wandersplat.datasets.scene import Episode
from wandersplat.datasets.selection import select_episodes_by_key
from wandersplat.evaluation.config import RunnerConfig
from wandersplat.evaluation.scene_cache import LoadedScene, process_episodes
from wandersplat.exporters.base import ExporterConfig
from wandersplat.exporters.episode_dataset import EpisodeDatasetConfig, EpisodeDatasetExporter
from wandersplat.runs.records import EpisodeKey
from wandersplat.runs.run import Run
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.config_parser import parse_config
from wandersplat.utils.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    """The state of a dataset after `export_run`.

    Attributes:
        path: The dataset directory.
        session_ids: The episodes that it holds, in order.
        omitted_episodes: By session id, the reason for each selected episode that it does not hold.
        resumed_count: Number of episodes that an earlier call had already written or omitted.
    """

    path: Path
    session_ids: list[str]
    omitted_episodes: dict[str, str]
    resumed_count: int


def export_run(
    run: Run | PathLike,
    export_format: str,
    output_directory: PathLike | None = None,
    *,
    episodes: str = "all",
    device: str = "auto",
    dataset_keys: Mapping[str, Any] | None = None,
    on_progress: Callable[[int, int], None] = lambda finished_count, total_count: None,
    **options: Any,
) -> ExportResult:
    """Render the scored episodes of a stored run again, and write them in another format. The same call resumes.

    Args:
        run: The run or its directory. Its policy is not needed.
        export_format: `rosbag`, `lerobot_v3`, `streamvln` or `uninavid`.
        output_directory: The dataset directory. The default is `exports/FORMAT` in the run directory.
        episodes: `all`, `failed`, or ids separated by commas.
        device: The render device.
        dataset_keys: The location of data that has moved since the run, such as `{"env.scene": PATH}`.
        on_progress: Called with the number of finished episodes, and the number that this call exports.
        options: Fields of the format's config: `cameras`, `depth`, `poses`, `actions`, `successful_only`, `codec`
            and `prompt_file`.

    Raises:
        InputError: If an argument is invalid, a scene is missing or has changed, or the directory holds another
            dataset or files of the user's.
    """
    from filelock import Timeout

    run = load_run(run.path if isinstance(run, Run) else run)
    config = _parse_export_config(export_format, output_directory, options)
    simulation = deserialize_simulation(run.header.rules, run.header.simulation)
    exporter = config.create_exporter(run.path, simulation)
    selected_keys = select_run_episodes(run, episodes)
    selected_episodes = [episode for episode in run.scored_episodes if episode.key in selected_keys]
    if not selected_episodes:
        raise InputError(f"episodes is {episodes!r}, which selects no scored episode of {run.path}.")
    validate_device(device)
    exporter.settings["episodes"] = episodes
    exporter.prepare_export()
    try:
        exporter.lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is exporting to {exporter.directory.path}. Wait until it ends.") from None
    try:
        keys = [episode.key for episode in selected_episodes]
        pending_keys = [key for key in keys if not exporter.is_exported(run.read_record(*key))]
        if pending_keys:
            _export_episodes(run, exporter, pending_keys, simulation, device, dataset_keys or {}, on_progress)
        entries = exporter.index_episodes([episode.session_id for episode in selected_episodes])
    finally:
        exporter.lock.release()
    return ExportResult(
        path=exporter.directory.path,
        session_ids=[entry.session_id for entry in entries if entry.omission_reason is None],
        omitted_episodes={entry.session_id: entry.omission_reason for entry in entries if entry.omission_reason},
        resumed_count=len(keys) - len(pending_keys),
    )


def _parse_export_config(
    export_format: str, output_directory: PathLike | None, options: Mapping[str, Any]
) -> EpisodeDatasetConfig:
    registry = ExporterConfig.registry
    names = [name for name in registry.list_names() if issubclass(registry.get_class(name), EpisodeDatasetConfig)]
    if export_format not in names:
        raise InputError(f"The export format is {export_format!r}, expected one of: {', '.join(names)}.")
    values = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    values |= {"type": export_format, "output_root": output_directory and str(output_directory)}
    config = parse_config(ExporterConfig, values, prefix=export_format)
    assert isinstance(config, EpisodeDatasetConfig)
    return config


def _export_episodes(
    run: Run,
    exporter: EpisodeDatasetExporter[Any],
    keys: Sequence[EpisodeKey],
    simulation: SimulationConfig,
    device: str,
    dataset_keys: Mapping[str, Any],
    on_progress: Callable[[int, int], None],
) -> None:
    sources = find_run_sources(run, list(dict.fromkeys(scene_id for scene_id, _ in keys)), dataset_keys)
    selected_sources = select_episodes_by_key([require_source(source) for source in sources.values()], set(keys))
    # These imports take seconds, so a missing scene is reported first.
    from wandersplat.sim.replay import EpisodeReplay
    from wandersplat.sim.scene_renderer import SceneRenderer

    renderer = SceneRenderer(simulation, device=device)

    def export_episode(scene_future: Future[LoadedScene], episode: Episode) -> None:
        loaded = scene_future.result()
        record = run.read_record(episode.scene_id, episode.id)
        replay = EpisodeReplay(record, loaded.scene, simulation, renderer, loaded.scene_index, run.header.seed)
        exporter.export_episode(record, replay)

    budget_bytes = RunnerConfig().scene_memory_gb * 1e9
    results = process_episodes(selected_sources, export_episode, simulation.robot.body, renderer, budget_bytes)
    for finished_count, _ in enumerate(results, start=1):
        on_progress(finished_count, len(keys))
