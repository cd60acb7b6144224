"""Writers of the files that the coordinator derives from a run's records."""

import glob
from collections.abc import Mapping, Sequence

from wandersplat.runs import result_files
from wandersplat.runs.records import EpisodeKey, EpisodeSummary, format_session_id
from wandersplat.runs.run import SUMMARY_NAME
from wandersplat.runs.run_directory import RunDirectory, create_foreign_file_error
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.utils.identifiers import encode_file_name


class ResultWriter:
    """Base class whose hooks do nothing. The coordinator calls them in the order in which they are defined."""

    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory

    def validate_outputs(self, scene_ids: Sequence[str], pending_keys: Sequence[EpisodeKey]) -> None:
        """Raise `InputError` if running `pending_keys` would replace, or mix with, a file that is not ours."""

    def on_run_start(self) -> None:
        """Called once the run directory is claimed."""

    def on_episode_end(self, summary: EpisodeSummary) -> None:
        """Called before the episode's record is stored, which marks the episode as done."""

    def on_scene_end(self, scene_id: str, episode_ids: Sequence[int | str]) -> None:
        """Called when this command has finished a scene, or stops. `episode_ids` are all of the scene's in the run."""

    def on_run_end(self) -> None:
        """Called when this command ends for any reason."""


class SummaryWriter(ResultWriter):
    """Writes `summary.json`, which also records the scenes that could not be read."""

    def __init__(self, directory: RunDirectory, unreadable_scenes: Mapping[str, str]) -> None:
        super().__init__(directory)
        self._unreadable_scenes = unreadable_scenes

    def validate_outputs(self, scene_ids: Sequence[str], pending_keys: Sequence[EpisodeKey]) -> None:
        result_files.validate_derived_file(self._directory.path, self._directory.path / SUMMARY_NAME)

    def on_run_start(self) -> None:
        if self._unreadable_scenes:  # Tables must show them even if this process is killed.
            self.on_run_end()

    def on_run_end(self) -> None:
        result_files.write_summary(self._directory, self._unreadable_scenes)


class SceneResultsWriter(ResultWriter):
    """Writes wanderland-lab's results file for each scene."""

    def validate_outputs(self, scene_ids: Sequence[str], pending_keys: Sequence[EpisodeKey]) -> None:
        run_path = self._directory.path
        for scene_id in scene_ids:
            result_files.validate_derived_file(run_path, result_files.get_results_path(run_path, scene_id))

    def on_scene_end(self, scene_id: str, episode_ids: Sequence[int | str]) -> None:
        result_files.write_scene_results(self._directory, scene_id, episode_ids)


class Gn0LogWriter(ResultWriter):
    """Writes GN0's log for each episode."""

    def validate_outputs(self, scene_ids: Sequence[str], pending_keys: Sequence[EpisodeKey]) -> None:
        for key in pending_keys:
            path = result_files.get_gn0_log_path(self._directory.path, format_session_id(*key))
            # Our own log can exist without its record, if the run was killed between the two.
            if path.exists() and b'"wandersplat"' not in path.read_bytes():
                raise create_foreign_file_error(path)

    def on_episode_end(self, summary: EpisodeSummary) -> None:
        if isinstance(summary, ScoredEpisode):
            result_files.write_gn0_log(self._directory.path, summary)


class DatasetVideoGuard(ResultWriter):
    """Protects other tools' videos from `wandersplat render`, whose workers write the files."""

    def validate_outputs(self, scene_ids: Sequence[str], pending_keys: Sequence[EpisodeKey]) -> None:
        run_path = self._directory.path
        self._directory.validate_reserved_paths(
            f"{glob.escape(scene_id)}/*{suffix}" for scene_id in scene_ids for suffix in (".mp4", ".poses.json")
        )
        for key in pending_keys:
            path = run_path / get_dataset_video_name(key)
            if path.exists() and not path.with_suffix(".poses.json").exists():  # We write the poses first.
                raise create_foreign_file_error(path)


def get_dataset_video_name(key: EpisodeKey) -> str:
    """Return the path of an episode's dataset video, relative to the run directory."""
    return f"{key[0]}/{encode_file_name(key[1])}.mp4"
