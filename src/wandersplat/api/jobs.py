"""Evaluations and video renderings that are validated and ready to run."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from wandersplat.api.policy_sources import ConfiguredPolicy, PolicySource
from wandersplat.configs.policy_factory import PolicyFactory
from wandersplat.configs.schema import EvaluationConfig, VideoRenderConfig
from wandersplat.datasets.gn_matrix.camera_path import CameraPathConfig
from wandersplat.datasets.registry import find_scene_sources
from wandersplat.datasets.scene import SceneSource
from wandersplat.datasets.selection import select_episodes_by_key
from wandersplat.evaluation import result_writers
from wandersplat.evaluation.config import RunnerConfig
from wandersplat.evaluation.coordinator import RunCoordinator
from wandersplat.evaluation.episode_sets import find_stored_episodes_paths
from wandersplat.evaluation.evaluation_job import EvaluationJob
from wandersplat.evaluation.job import Job
from wandersplat.evaluation.scan_episodes import ScanEpisodesWriter
from wandersplat.evaluation.video_job import VideoJob
from wandersplat.exporters.base import Exporter, ExporterConfig
from wandersplat.exporters.dagger import DaggerConfig, DaggerSetup, configure_dagger
from wandersplat.exporters.video import VideoFormat
from wandersplat.runs.episode_selection import select_episodes, selects_failures
from wandersplat.runs.header import FORMAT_VERSION, RunHeader, VideoRunHeader
from wandersplat.runs.records import EpisodeSummary
from wandersplat.runs.run import Run
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.serialization import restore_stored_defaults, serialize_simulation
from wandersplat.utils.config_parser import dump_config
from wandersplat.utils.errors import InputError

DEFAULT_OUTPUT_ROOT = Path("results")


@dataclass(frozen=True, kw_only=True)
class EpisodeData:
    """The episodes of a job.

    Attributes:
        sources: The scenes and their selected episodes.
        unreadable_scenes: The reason, by scene id, for each requested scene whose episodes could not be listed.
        include_gn0_scores: Whether the dataset's results are GN0's logs.
        instruction_column: The column of a split that the instructions came from.
        is_selection: Whether the user selected the episodes by id or outcome.
    """

    sources: Sequence[SceneSource]
    unreadable_scenes: Mapping[str, str] = field(default_factory=dict)
    include_gn0_scores: bool = False
    instruction_column: str | None = None
    is_selection: bool = False


@dataclass(frozen=True, kw_only=True)
class PreparedJob:
    """A job whose config, data and run directory have been validated. Nothing has been written yet.

    Attributes:
        label: A name for progress displays.
        coordinator: Holds the run directory, the episode count and the summaries of the episodes that are done.
        job: The work of each worker.
        data: The episodes.
        device: The render device.
        exporters: The coordinator's instance of each exporter.
        dagger: The DAgger components, if the run collects samples.
        extra_timeout_s: Time for which the policy may wait under a timeout of its own.
    """

    label: str
    coordinator: RunCoordinator
    job: Job
    data: EpisodeData
    device: str
    exporters: Sequence[Exporter] = ()
    dagger: DaggerSetup | None = None
    extra_timeout_s: float = 0.0

    def run_job(self, on_episode: Callable[[EpisodeSummary], None] = lambda summary: None) -> None:
        """Run the episodes that the directory lacks, as `RunCoordinator.run_job` does, and then finalize exports."""
        for exporter in self.exporters:
            exporter.prepare_export()
        self.coordinator.run_job(
            self.job, device=self.device, on_episode=on_episode, extra_timeout_s=self.extra_timeout_s
        )
        for exporter in self.exporters:
            exporter.finalize_export(Run(self.coordinator.directory))


def prepare_evaluation(
    policy: PolicySource,
    data: EpisodeData,
    directory: RunDirectory,
    *,
    simulation: SimulationConfig,
    runner: RunnerConfig,
    exporter_configs: Sequence[ExporterConfig],
    device: str,
    seed: int,
    dagger_config: DaggerConfig | None = None,
    extra_writers: Sequence[result_writers.ResultWriter] = (),
) -> PreparedJob:
    """Validate an evaluation against its run directory. Every front end ends here.

    Raises:
        InputError: If the directory holds another run, or files that this one would replace.
    """
    policy.attach_directory(directory)
    simulation = _restore_simulation(simulation, directory)
    dagger = None
    if dagger_config and dagger_config.enabled:
        dagger = configure_dagger(
            dagger_config, is_remote=policy.is_remote, policy_values=policy.settings, run_path=directory.path, seed=seed
        )
        exporter_configs = [dagger.exporter_config, *exporter_configs]
    exporters = [config.create_exporter(directory.path, simulation) for config in exporter_configs]

    rules, simulation_fields = serialize_simulation(simulation)
    header = RunHeader(
        **msgspec.structs.asdict(policy.identity),
        format_version=FORMAT_VERSION,
        rules=rules,
        simulation=simulation_fields,
        query_every_n=runner.query_every_n,
        seed=seed,
        instruction_column=data.instruction_column,
        is_selection=data.is_selection,
        dagger=dump_config(dagger_config) if dagger else None,
    )
    # If the expert can intervene, the records are not the policy's, and no score file is written.
    writers = [] if dagger and dagger.may_intervene else _create_score_writers(directory, data)
    job = EvaluationJob(
        policy_builder=policy,
        simulation=simulation,
        runner=runner,
        device=device,
        seed=seed,
        run_path=directory.path,
        exporter_configs=exporter_configs,
        dagger=dagger,
        include_gn0_scores=data.include_gn0_scores,
    )
    return PreparedJob(
        label=header.policy,
        coordinator=RunCoordinator(directory, header, data.sources, runner, [*writers, *extra_writers], policy),
        job=job,
        data=data,
        device=device,
        exporters=exporters,
        dagger=dagger,
        extra_timeout_s=policy.max_wait_s,
    )


def prepare_configured_evaluation(
    config: EvaluationConfig, factory: PolicyFactory, data: EpisodeData, directory: RunDirectory
) -> PreparedJob:
    """As `prepare_evaluation`, for a resolved config and its policy."""
    return prepare_evaluation(
        ConfiguredPolicy(factory),
        data,
        directory,
        simulation=config.simulation,
        runner=config.runner,
        exporter_configs=config.output.create_exporter_configs(),
        device=config.device,
        seed=config.seed,
        dagger_config=config.dagger,
    )


def prepare_benchmark(
    config: EvaluationConfig, factory: PolicyFactory, episode_selector: str | None = None
) -> PreparedJob | None:
    """Find the episodes and the run directory of a resolved config, and validate the evaluation.

    Args:
        config: The config.
        factory: Its policy.
        episode_selector: Run only these episodes, as `select_episodes` reads them. If the directory holds a run that
            they would distort, they go to a new sibling directory.

    Returns:
        None if the selector is `failed`, and no episode has failed.

    Raises:
        InputError: If the data is invalid, or as `prepare_evaluation` does.
    """
    sources, unreadable_scenes = find_scene_sources(
        config.dataset, config.selection, config.simulation.goal_sampler_factory
    )
    directory = select_run_directory(config.output.dir, factory.name, sources)
    if episode_selector is not None:
        stored_header = directory.read_header()
        if stored_header is None and selects_failures(episode_selector):
            raise InputError(
                f"{directory.path} holds no run, so no episode has failed. Set output.dir to the first run."
            )
        known_keys = [(source.scene_id, str(episode.id)) for source in sources for episode in source.episodes]
        keys = select_episodes(episode_selector, known_keys, directory.read_summaries(directory.read_manifest()))
        if not keys:
            return None
        is_stored_selection = isinstance(stored_header, RunHeader) and stored_header.is_selection
        if stored_header and (selects_failures(episode_selector) or not is_stored_selection):
            directory = RunDirectory(directory.find_unused_sibling())
        sources = select_episodes_by_key(sources, keys)
        unreadable_scenes = {}
    data = EpisodeData(
        sources=sources,
        unreadable_scenes=unreadable_scenes,
        include_gn0_scores=config.dataset.result_format == "gn0",
        instruction_column=config.dataset.instruction_column,
        is_selection=episode_selector is not None,
    )
    return prepare_configured_evaluation(config, factory, data, directory)


def prepare_video_rendering(config: VideoRenderConfig) -> PreparedJob:
    """Validate the rendering of a dataset's reference paths.

    Raises:
        InputError: If the config or the data is invalid, or the directory holds another run or another tool's videos.
    """
    video = config.video
    camera_path = CameraPathConfig(step_m=video.step_m, lookahead_m=video.lookahead_m, yaw_window=video.yaw_window)
    video_format = VideoFormat(video.fps, video.codec)
    sources, unreadable_scenes = find_scene_sources(
        config.dataset, config.selection, config.simulation.goal_sampler_factory
    )
    directory = select_run_directory(config.output.dir, "videos", sources)
    simulation = _restore_simulation(config.simulation, directory)
    rules, simulation_fields = serialize_simulation(simulation)
    header = VideoRunHeader(
        format_version=FORMAT_VERSION, rules=rules, simulation=simulation_fields, video=dump_config(video)
    )
    job = VideoJob(
        run_path=directory.path,
        simulation=simulation,
        device=config.device,
        video_format=video_format,
        camera_path=camera_path,
        scene_memory_gb=config.runner.scene_memory_gb,
    )
    writers = [result_writers.DatasetVideoGuard(directory)]
    return PreparedJob(
        label="rendering",
        coordinator=RunCoordinator(directory, header, sources, config.runner, writers),
        job=job,
        data=EpisodeData(sources=sources, unreadable_scenes=unreadable_scenes),
        device=config.device,
    )


def select_run_directory(
    path: str | os.PathLike[str] | None, name: str, sources: Sequence[SceneSource]
) -> RunDirectory:
    """Return the directory `path`, or else the default: `results/NAME`, or `results/NAME-SPLIT` for a further split."""
    if path:
        return RunDirectory(path)
    directory = RunDirectory(DEFAULT_OUTPUT_ROOT / name)
    source = sources[0] if sources else None
    if source is None or source.split_name is None or source.episodes_path is None:
        return directory
    split_directory = RunDirectory(DEFAULT_OUTPUT_ROOT / f"{name}-{source.split_name}")
    stored_paths = find_stored_episodes_paths(directory, source, directory.read_manifest())
    holds_other_split = any(path.name != source.episodes_path.resolve().name for path in stored_paths)
    return split_directory if holds_other_split or split_directory.path.exists() else directory


def _restore_simulation(simulation: SimulationConfig, directory: RunDirectory) -> SimulationConfig:
    stored_header = directory.read_header()
    return restore_stored_defaults(simulation, stored_header.simulation) if stored_header else simulation


def _create_score_writers(directory: RunDirectory, data: EpisodeData) -> list[result_writers.ResultWriter]:
    writers: list[result_writers.ResultWriter] = []
    if data.include_gn0_scores:
        writers.append(result_writers.Gn0LogWriter(directory))
    if not any(source.split_name for source in data.sources):
        writers.append(result_writers.SceneResultsWriter(directory))
    writers.append(ScanEpisodesWriter(directory, data.sources))
    return [*writers, result_writers.SummaryWriter(directory, data.unreadable_scenes)]
