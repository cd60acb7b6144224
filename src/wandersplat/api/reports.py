"""Reports, videos, reruns and replays of a stored run."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from wandersplat.api.jobs import EpisodeData, PreparedJob, prepare_configured_evaluation
from wandersplat.api.runs import read_comparable_scores
from wandersplat.configs.run_config import find_stored_scene_sources, resolve_rerun_config
from wandersplat.datasets.scan_adapter import ScanDatasetConfig
from wandersplat.datasets.scene import Scene, SceneOrigin, SceneSource
from wandersplat.datasets.selection import select_episodes_by_key
from wandersplat.evaluation.resume import CONTENT_ROLE
from wandersplat.navmesh import Body
from wandersplat.report.html_report import RUN_NAMES, write_html_report
from wandersplat.report.videos import render_scene_videos
from wandersplat.runs.episode_selection import select_episodes
from wandersplat.runs.records import EpisodeKey, EpisodeRecord
from wandersplat.runs.result_files import REPORT_NAME, validate_derived_file
from wandersplat.runs.run import Run
from wandersplat.runs.run_directory import RunDirectory, index_manifest
from wandersplat.runs.score_arrays import RunScores
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.credentials import find_secrets, register_secrets
from wandersplat.utils.errors import InputError

MAX_RENDERED_SCENE_COUNT = 20
_PORTABLE_DEVICES = ("auto", "cpu")  # These are valid on every machine.

# The flat dataset keys that the user gave, such as `env.scene`, for data that has moved since the run.
type DatasetKeys = Mapping[str, Any]
type ReplayLoader = Callable[[], tuple[Scene, EpisodeRecord]]


@dataclass(frozen=True, kw_only=True)
class PreparedReport:
    """A report whose arguments have been validated. Nothing has been rendered or written yet.

    Attributes:
        run: The run.
        page_path: The HTML file.
        sources: By scene id, the source, or the reason why it is unavailable.
        device: The render device.
        include_renders: Whether each scene is rendered under its walkable map.
        video_episodes: The episodes that get a replay video. Their scenes are available.
        compared_scores: For a comparison, the scores of `run` and of each other run, on their shared episodes.
        may_remove_images: Whether to replace a page that has images of a scene which is now unavailable.
    """

    run: Run
    page_path: Path
    sources: Mapping[str, SceneSource | str]
    device: str
    include_renders: bool
    video_episodes: Sequence[ScoredEpisode]
    compared_scores: Sequence[RunScores]
    may_remove_images: bool

    def render_videos(self) -> Iterator[Path]:
        """Render the replay videos that the run directory lacks, and yield the path for each of `video_episodes`."""
        episodes_by_scene = defaultdict(list)
        for episode in self.video_episodes:
            episodes_by_scene[episode.scene_id].append(episode)
        for scene_id, episodes in episodes_by_scene.items():
            source = require_source(self.sources[scene_id])
            yield from render_scene_videos(self.run, source, episodes, device=self.device)

    def write_page(self) -> list[str]:
        """Write the HTML file, and return the reason for each scene that has no top-down view."""
        device = self.device if self.include_renders else None
        return write_html_report(
            self.run,
            self.sources,
            self.page_path,
            device=device,
            compared_scores=self.compared_scores,
            may_remove_images=self.may_remove_images,
        )


@dataclass(frozen=True, kw_only=True)
class ViewerContent:
    """What the viewer shows.

    Attributes:
        scene: The initial scene.
        simulation: Gives the camera and the collision model.
        replay_loaders: A loader for each scored episode, under a label that gives its id and outcome.
    """

    scene: Scene
    simulation: SimulationConfig
    replay_loaders: Mapping[str, ReplayLoader]


def prepare_report(
    run: Run,
    page_path: Path,
    dataset_keys: DatasetKeys,
    *,
    device: str,
    include_renders: bool | None = None,
    video_selector: str | None = None,
    other_runs: Sequence[Run] = (),
) -> PreparedReport:
    """Validate the arguments of a report, and find the run's data.

    Args:
        run: The run.
        page_path: The HTML file.
        dataset_keys: The location of data that has moved.
        device: The render device.
        include_renders: Whether to render each scene under its map. The default depends on the number of scenes.
        video_selector: The episodes that get a replay video, as `select_episodes` reads them.
        other_runs: The runs to compare with `run`, which is their baseline.

    Raises:
        InputError: If `page_path` holds a file of the user's, a key or the selector is invalid, the scene of a video is
            unavailable, the expert intervened in a run, or the runs cannot be compared.
    """
    _register_stored_secrets(run)
    run.validate_unassisted()
    validate_derived_file(run.path, page_path)
    compared_scores = _read_compared_scores([run, *other_runs]) if other_runs else []
    video_keys = set() if video_selector is None else select_run_episodes(run, video_selector)
    video_episodes = [episode for episode in run.scored_episodes if episode.key in video_keys]
    sources = find_run_sources(run, run.manifest, dataset_keys)
    for episode in video_episodes:
        require_source(sources[episode.scene_id])
    may_remove_images = include_renders is False
    if include_renders is None:
        include_renders = len(sources) <= MAX_RENDERED_SCENE_COUNT
    validate_device(device)
    return PreparedReport(
        run=run,
        page_path=page_path,
        sources=sources,
        device=device,
        include_renders=include_renders,
        video_episodes=video_episodes,
        compared_scores=compared_scores,
        may_remove_images=may_remove_images,
    )


def write_report(
    run: Run, page_path: Path, dataset_keys: DatasetKeys, *, device: str, include_renders: bool | None = None
) -> list[str]:
    """Validate and write a report without videos. `prepare_report` documents the arguments and the exceptions.

    Returns:
        The reason for each scene that has no top-down view.
    """
    return prepare_report(run, page_path, dataset_keys, device=device, include_renders=include_renders).write_page()


def prepare_rerun(
    run: Run,
    episode_selector: str,
    overrides: Sequence[str],
    *,
    output_path: Path | None = None,
    video_selector: str | None = None,
) -> PreparedJob | None:
    """Validate a new run of some episodes, and the report that follows it.

    Args:
        run: The stored run, which supplies the policy and the config.
        episode_selector: The episodes, as `select_episodes` reads them.
        overrides: Hydra overrides of the stored config.
        output_path: The new run directory. The default is `output.dir`, or else an unused sibling of the stored one.
        video_selector: The episodes of the new run that will get a replay video.

    Returns:
        None if the selector is `failed`, and no episode has failed.

    Raises:
        InputError: If the policy or the data cannot be restored, an override or a selector is invalid, or the new
            run's report would replace a file of the user's.
    """
    _register_stored_secrets(run)
    keys = select_run_episodes(run, episode_selector)
    reserved_keys = {"output.dir": "--out names the new run directory"} if output_path else {}
    resolved = resolve_rerun_config(run.directory, overrides, reserved_keys=reserved_keys)
    if not keys:
        return None
    if video_selector is not None:
        select_episodes(video_selector, keys)  # It raises for an id that the new run will not have.

    config = resolved.config
    directory = RunDirectory(output_path or config.output.dir or run.directory.find_unused_sibling())
    validate_derived_file(directory.path, directory.path / REPORT_NAME)
    validate_device(config.device)
    sources = find_run_sources(run, sorted({scene_id for scene_id, _ in keys}), resolved.dataset_keys)
    data = EpisodeData(
        sources=select_episodes_by_key([require_source(source) for source in sources.values()], keys),
        include_gn0_scores=config.dataset.result_format == "gn0",
        instruction_column=run.header.instruction_column,
        is_selection=True,
    )
    prepared = prepare_configured_evaluation(config, resolved.get_policy(), data, directory)
    if prepared.dagger and prepared.dagger.may_intervene:
        raise InputError(
            "The dagger keys let the expert intervene, so the new run would have no scores to report. "
            "Remove them, or use `collect`."
        )
    return prepared


def load_viewer_content(run: Run, dataset_keys: DatasetKeys) -> ViewerContent:
    """Load the first scene of a run. The other scenes and the records are loaded on demand.

    Raises:
        InputError: If the run has no episodes, a key is invalid, or the first scene's data is missing or has changed.
    """
    if not run.manifest:
        raise InputError(f"{run.path} holds no episodes yet. Wait until the run has started.")
    _register_stored_secrets(run)
    simulation = deserialize_simulation(run.header.rules, run.header.simulation)

    @lru_cache(maxsize=1)
    def load_scene(scene_id: str) -> Scene:
        source = find_run_sources(run, [scene_id], dataset_keys)[scene_id]
        return _load_scene_with_origin(require_source(source), simulation.robot.body)

    def load_replay(episode: ScoredEpisode) -> tuple[Scene, EpisodeRecord]:
        return load_scene(episode.scene_id), run.read_record(*episode.key)

    replay_loaders: dict[str, ReplayLoader] = {}
    for episode in run.scored_episodes:
        outcome = "success" if episode.success else episode.termination
        replay_loaders[f"{episode.session_id}: {outcome}"] = partial(load_replay, episode)
    first_scene_id = next(iter(run.manifest))
    return ViewerContent(scene=load_scene(first_scene_id), simulation=simulation, replay_loaders=replay_loaders)


def select_run_episodes(run: Run, selector: str) -> set[EpisodeKey]:
    """Return the episodes of a run that a selector names, as `select_episodes` does."""
    return select_episodes(selector, index_manifest(run.manifest), run.episodes)


def validate_device(device: str) -> None:
    """Raise `InputError` if `device` is not a render device of this machine."""
    if device not in _PORTABLE_DEVICES:
        from wandersplat.render import resolve_device  # torch is slow to import.

        resolve_device(device)


def find_run_sources(run: Run, scene_ids: Collection[str], dataset_keys: DatasetKeys) -> dict[str, SceneSource | str]:
    """Return, by scene id, the source of a run's scene, or the reason why it is unavailable."""
    sources = find_stored_scene_sources(run.directory, scene_ids, dataset_keys)
    for scene_id in scene_ids:
        # Without a location, the search above uses the default data directory, where another scene may have this id.
        has_location = bool(dataset_keys or run.directory.read_locations(scene_id))
        if not has_location and CONTENT_ROLE in run.directory.read_data_digests(scene_id):
            sources[scene_id] = f"Scene {scene_id} was built in memory, so {run.path} names no file for it."
    return sources


def _read_compared_scores(runs: Sequence[Run]) -> list[RunScores]:
    if len(runs) > len(RUN_NAMES):
        raise InputError(f"{len(runs)} runs were given, expected at most {len(RUN_NAMES)} on one page.")
    for run in runs:
        _register_stored_secrets(run)
    # The page lists the simulation fields that differ, so that it can show the effect of noise or of a sensor.
    scores, _ = read_comparable_scores([run.path for run in runs], compare_simulation=False, shared_only=True)
    return scores


def _load_scene_with_origin(source: SceneSource, body: Body) -> Scene:
    """Load a scene. A scan records its alignment, which the episodes that are saved from it need."""
    scene = source.load_scene(body)
    if source.alignment is None:
        return scene
    origin = SceneOrigin(
        dataset_type=ScanDatasetConfig.type,
        path=source.files["scene"],
        files=source.files,
        alignment=source.alignment,
        body=body,
        has_splats=True,
    )
    return scene.attach_origin(origin)


def require_source(source: SceneSource | str) -> SceneSource:
    """Return a value of `find_run_sources`, or raise its reason as an `InputError`."""
    if isinstance(source, str):
        raise InputError(source)
    return source


def _register_stored_secrets(run: Run) -> None:
    """Release 0.2.0 stored some credentials in its headers, and errors and replies may repeat their values."""
    register_secrets(find_secrets(run.header.policy_settings) | find_secrets(run.policy_metadata.policy_identity))
