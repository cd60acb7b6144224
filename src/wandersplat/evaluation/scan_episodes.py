"""A run's copy of a scan's episodes file, which defines the scan's ground.

After a map edit, users often sample new episodes into the same path. The copy keeps the run's reports and replays
working, on the ground that the run was made with.
"""

from collections.abc import Sequence
from pathlib import Path

from wandersplat.datasets.scene import SceneSource
from wandersplat.datasets.wanderland import read_episodes_file, write_episodes
from wandersplat.evaluation.result_writers import ResultWriter
from wandersplat.runs.run_directory import RunDirectory


def get_scan_episodes_path(directory: RunDirectory, scene_id: str) -> Path:
    """Return the path of the copy, whether or not it exists."""
    return directory.path / "records" / scene_id / "scan_episodes.json"


class ScanEpisodesWriter(ResultWriter):
    """Copies the whole file of each scan among `sources`, so that every shard writes the same content."""

    def __init__(self, directory: RunDirectory, sources: Sequence[SceneSource]) -> None:
        super().__init__(directory)
        self._episodes_files = [
            read_episodes_file(source.episodes_path, source.scene_id)
            for source in sources
            if source.alignment and source.episodes_path
        ]

    def on_run_start(self) -> None:
        for scene_id, episodes, alignment, labels in self._episodes_files:
            path = get_scan_episodes_path(self._directory, scene_id)
            write_episodes(path, episodes, alignment, interpolate_paths=False, labels=labels)
