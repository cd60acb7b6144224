"""The base of the exporters that write one directory for each episode, and then index those directories.

An episode is written under `.partial/` and then renamed, so it is either complete or absent. The index is rebuilt from
the complete episodes. An interrupted export therefore resumes without losing or repeating an episode.
"""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from wandersplat.exporters.base import ExporterConfig
from wandersplat.exporters.dataset_directory import DatasetDirectory
from wandersplat.exporters.episode_values import select_cameras
from wandersplat.runs.metrics import compute_metrics
from wandersplat.runs.run import Run
from wandersplat.utils.config_parser import dump_config, validate_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import encode_file_name
from wandersplat.utils.storage import WriteError, read_json_file, write_text_atomically

if TYPE_CHECKING:
    from wandersplat.runs.records import EpisodeRecord
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

SETTINGS_FILE_NAME = "export.json"
ENTRY_FILE_NAME = ".episode.json"
LOCK_FILE_NAME = ".lock"
PARTIAL_DIRECTORY_NAME = ".partial"
OMITTED_DIRECTORY_NAME = ".omitted"
DEFAULT_INSTRUCTION = "Go to the goal."


@dataclass(frozen=True, kw_only=True)
class EpisodeDatasetConfig(ExporterConfig):
    """Base class of the configs of `EpisodeDatasetExporter`.

    Attributes:
        output_root: The dataset directory. The default is `exports/TYPE` in the run directory.
        successful_only: Whether to omit the episodes that the policy failed.
        cameras: Names in `robot.sensors`. The default is every camera.
        depth: Whether to write each camera's depth.
    """

    output_root: str | None = None
    successful_only: bool = False
    cameras: tuple[str, ...] | None = None
    depth: bool = False

    def __post_init__(self) -> None:
        validate_config(self)

    def get_output_path(self, run_path: Path) -> Path:
        """Return the dataset directory of the run in `run_path`."""
        return Path(self.output_root).expanduser() if self.output_root else run_path / "exports" / self.type

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> EpisodeDatasetExporter[Any]:
        """Construct the exporter."""
        raise NotImplementedError


class OmittedEpisodeError(Exception):
    """The layout cannot hold an episode. The message gives the reason."""


class EpisodeEntry(msgspec.Struct, frozen=True, kw_only=True):
    """The content of an episode's `.episode.json`.

    Attributes:
        session_id: The episode.
        trajectory_digest: Identifies the record that was exported.
        success: Whether the policy succeeded in that record.
        omission_reason: Why the dataset lacks the episode, if it does.
        values: The JSON data that `write_episode` returned.
    """

    session_id: str
    trajectory_digest: str
    success: bool
    omission_reason: str | None = None
    values: dict[str, Any] = {}


class EpisodeDatasetExporter[Config: EpisodeDatasetConfig]:
    """An `Exporter` whose subclasses define `write_episode` and `write_index`.

    Attributes:
        episodes_directory_name: The parent of the episodes' directories, relative to the dataset directory.
        config: The config.
        directory: The dataset directory.
        cameras: The selected cameras, by name.
        settings: The JSON data that must be equal for an export to resume.
        lock: Held while the index is written. It is reentrant.

    Raises:
        InputError: If the robot has no camera of a selected name.
    """

    episodes_directory_name: ClassVar[str] = ""

    def __init__(self, config: Config, run_path: Path, simulation: SimulationConfig) -> None:
        from filelock import FileLock

        self.config = config
        output_path = config.get_output_path(run_path)
        self.directory = DatasetDirectory(output_path, run_path, is_default=not config.output_root)
        self.cameras = select_cameras(simulation, config.cameras)
        self.settings = dump_config(config) | {"cameras": list(self.cameras), "episodes": "all"}
        del self.settings["output_root"]
        self.lock = FileLock(output_path / LOCK_FILE_NAME)

    def write_episode(self, replay: EpisodeReplay, directory: Path) -> dict[str, Any]:
        """Create `directory` with an episode's files, and return the JSON data that `write_index` needs.

        Raises:
            OmittedEpisodeError: If the layout cannot hold the episode.
        """
        raise NotImplementedError

    def write_index(self, entries: Sequence[EpisodeEntry]) -> None:
        """Write the files that depend on all episodes, through `directory`."""

    def prepare_export(self) -> None:
        """Claim the dataset directory, unless it holds another dataset or one with other settings."""
        self.directory.validate_owner()
        self.directory.claim_ownership()
        path = self.directory.path / SETTINGS_FILE_NAME
        write_text_atomically(
            path, msgspec.json.format(msgspec.json.encode(self.settings).decode()), keep_existing=True
        )
        stored_settings = read_json_file(path)
        for name, value in self.settings.items():
            stored_value = stored_settings.get(name) if isinstance(stored_settings, dict) else None
            if stored_value != value:
                raise InputError(
                    f"Config mismatch in {path}: {name} is {value!r}, expected {stored_value!r}. "
                    "Use the same options to resume, or export to a new directory."
                )

    def is_exported(self, record: EpisodeRecord) -> bool:
        """Return whether this record has been written or omitted."""
        digest = _compute_trajectory_digest(record)
        return any(entry.trajectory_digest == digest for entry in self.read_entries([record.session_id]))

    def export_episode(self, record: EpisodeRecord, replay: EpisodeReplay) -> None:
        """Write one episode, and replace that of an earlier record unless the user has changed it."""
        output_path = self.get_episode_path(record.session_id)
        omission_path = self._get_omission_path(record.session_id)
        partial_path = self.directory.path / PARTIAL_DIRECTORY_NAME / output_path.name
        entry = EpisodeEntry(
            session_id=record.session_id,
            trajectory_digest=_compute_trajectory_digest(record),
            success=bool(compute_metrics(record).success),
        )
        try:
            partial_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(partial_path, ignore_errors=True)
            if output_path.exists():
                _validate_unmodified(output_path)
                output_path.rename(partial_path)
                shutil.rmtree(partial_path)
            omission_path.unlink(missing_ok=True)
            if self.config.successful_only and not entry.success:
                raise OmittedEpisodeError("the policy did not succeed")
            entry = msgspec.structs.replace(entry, values=self.write_episode(replay, partial_path))
            (partial_path / ENTRY_FILE_NAME).write_bytes(msgspec.json.encode(entry))
            output_path.parent.mkdir(parents=True, exist_ok=True)
            partial_path.rename(output_path)
        except OmittedEpisodeError as error:
            entry = msgspec.structs.replace(entry, omission_reason=str(error))
            write_text_atomically(omission_path, msgspec.json.encode(entry).decode())
        except OSError as error:
            raise WriteError(f"cannot write {output_path}: {error.strerror or error}") from error

    def finalize_export(self, run: Run) -> None:
        """Index every scored episode of `run`, in the dataset's order."""
        with self.lock:
            episodes = Run(run.directory).scored_episodes  # Another shard may have finished since the snapshot.
            self.index_episodes([episode.session_id for episode in episodes])

    def index_episodes(self, session_ids: Sequence[str]) -> list[EpisodeEntry]:
        """Write the index of these episodes, and return their entries. The caller holds `lock`.

        Raises:
            InputError: If an episode has not been exported.
        """
        entries = self.read_entries(session_ids)
        if len(entries) < len(session_ids):
            raise InputError(
                f"{self.directory.path} lacks {len(session_ids) - len(entries)} of the run's episodes. "
                f"Add them with `wandersplat export --format {self.config.type}` and the same options."
            )
        self.write_index([entry for entry in entries if entry.omission_reason is None])
        return entries

    def get_episode_path(self, session_id: str) -> Path:
        """Return the directory of an episode."""
        return self.directory.path / self.episodes_directory_name / encode_file_name(session_id)

    def read_entries(self, session_ids: Iterable[str]) -> list[EpisodeEntry]:
        """Return the entry of each of these episodes that has been written or omitted."""
        entries = []
        for session_id in session_ids:
            path = self.get_episode_path(session_id) / ENTRY_FILE_NAME
            values = read_json_file(path) or read_json_file(self._get_omission_path(session_id))
            try:
                entries += [] if values is None else [msgspec.convert(values, EpisodeEntry)]
            except msgspec.ValidationError as error:
                raise InputError(f"{path} is invalid ({error}). Delete its directory, and export again.") from None
        return entries

    def _get_omission_path(self, session_id: str) -> Path:
        return self.directory.path / OMITTED_DIRECTORY_NAME / f"{encode_file_name(session_id)}.json"


def _compute_trajectory_digest(record: EpisodeRecord) -> str:
    trajectory = record.trajectory
    poses = np.column_stack([trajectory.positions_m, trajectory.headings_rad])
    return hashlib.sha256(poses.tobytes()).hexdigest()


def _validate_unmodified(episode_path: Path) -> None:
    """The entry is written last, so a newer file is the user's."""
    entry_path = episode_path / ENTRY_FILE_NAME
    if not entry_path.is_file() or any(
        path.stat().st_mtime_ns > entry_path.stat().st_mtime_ns for path in episode_path.rglob("*") if path.is_file()
    ):
        raise InputError(
            f"{episode_path} exists, and Wandersplat did not write its current content. "
            "Move or delete it, or choose another output path."
        )
