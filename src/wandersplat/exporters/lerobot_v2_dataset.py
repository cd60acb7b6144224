"""The files of a LeRobot v2.0 dataset in GN0's layout, assembled from the clips that workers have staged."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wandersplat.exporters.dataset_directory import DatasetDirectory
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import encode_file_name
from wandersplat.utils.storage import read_json_file

FPS = 10 / 3
HISTORY_LENGTH = 33
EPISODES_PER_CHUNK = 1000
VIDEO_KEY = "observation.images.rgb"
POSE_KEY = "observation.camera_extrinsic"
INSTRUCTION_KEY = "annotation.language.language_instruction"
DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
STAGING_DIRECTORY_NAME = "staged"
CLIPS_FILE_NAME = "clips.json"
METADATA_FILE_NAMES = ("tasks.jsonl", "episodes.jsonl", "step_filter.jsonl", "modality.json", "info.json")


class StagedClip(msgspec.Struct, frozen=True, kw_only=True):
    """One labelled state, which becomes one LeRobot episode.

    Attributes:
        tasks: The instruction, as a list of one.
        source_episode_id: Session id of the episode that visited the state.
        query_step: The step at which it did.
        goal_position_world: (3,) goal position, in metres.
        history_frame_indices: The step of each history frame.
        oracle_reason: `shortest_path`, or `stop_at_goal` if the state is inside the stop radius.
        expert_intervened: Whether the expert acted in the source episode.
        poses: For each frame, the camera's x, y and z in metres and its heading in radians.
    """

    tasks: tuple[str]
    source_episode_id: str
    query_step: int
    goal_position_world: list[float]
    history_frame_indices: list[int]
    oracle_reason: str
    expert_intervened: bool = msgspec.field(name="teacher_helped")
    poses: list[tuple[float, float, float, float]]


class _EpisodeFiles(msgspec.Struct, frozen=True, kw_only=True):
    data_path: Path
    table: Any
    video_path: Path
    staged_video_path: Path


class LeRobotDataset:
    """Numbers the staged clips, and writes the data, video and metadata files.

    Args:
        directory: The dataset directory.
        image_shape: Height and width of the frames, in pixels.
    """

    def __init__(self, directory: DatasetDirectory, image_shape: tuple[int, int]) -> None:
        self._directory = directory
        self._root = directory.path
        self._image_shape = image_shape

    def get_staging_directory(self, session_id: str) -> Path:
        """Return the directory for the `STEP.mp4` files and the clip list of one source episode."""
        return self._root / STAGING_DIRECTORY_NAME / encode_file_name(session_id)

    def list_assembled_files(self) -> list[Path]:
        """Return the paths that `assemble_files` could replace."""
        return [
            *(self._root / "meta" / name for name in METADATA_FILE_NAMES),
            *self._root.glob("data/chunk-*/episode_*.parquet"),
            *self._root.glob(f"videos/chunk-*/{VIDEO_KEY}/episode_*.mp4"),
        ]

    def assemble_files(self, session_ids: Iterable[str]) -> None:
        """Write the dataset of these source episodes. Its videos are hard links to the staged ones.

        Raises:
            InputError: If a file that would be replaced was modified or written by another tool.
        """
        import pyarrow.parquet as pq

        self._directory.validate_files(self.list_assembled_files())
        episode_rows: list[dict[str, Any]] = []
        for files in self._iter_episode_files(session_ids, episode_rows):
            with self._directory.create_file(files.data_path) as temporary_path:
                pq.write_table(files.table, temporary_path)
            self._directory.link_file(files.video_path, files.staged_video_path)
        for name, text in self._format_metadata(episode_rows).items():
            self._directory.write_text(self._root / "meta" / name, text)

    def register_unmodified_files(self) -> None:
        """For a dataset that has no ledger: register each assembled file that equals what its staged clips give."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            lines = (self._root / "meta/episodes.jsonl").read_bytes().splitlines()
            session_ids = {str(json.loads(line)["source_episode_id"]) for line in lines}
            episode_rows: list[dict[str, Any]] = []
            for files in self._iter_episode_files(session_ids, episode_rows):
                if files.data_path.exists() and pq.read_table(files.data_path).equals(files.table):
                    self._directory.register_content(files.data_path, files.data_path)
                self._directory.register_content(files.video_path, files.staged_video_path)
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException):
            return  # The files are absent or modified, so they stay unregistered.
        for name, text in self._format_metadata(episode_rows).items():
            path = self._root / "meta" / name
            if path.is_file() and path.read_bytes() == text.encode():
                self._directory.register_content(path, path)

    def _read_clips(self, session_id: str) -> list[StagedClip]:
        path = self.get_staging_directory(session_id) / CLIPS_FILE_NAME
        try:
            return msgspec.convert(read_json_file(path), list[StagedClip])
        except msgspec.ValidationError as error:
            raise InputError(
                f"{path} is missing or invalid ({error}), so the dataset would lack episode {session_id}. "
                "Restore it, or collect into a new directory."
            ) from None

    def _iter_episode_files(
        self, session_ids: Iterable[str], episode_rows: list[dict[str, Any]]
    ) -> Iterator[_EpisodeFiles]:
        """Yield the files of each LeRobot episode, and append its row of `episodes.jsonl` to `episode_rows`."""
        task_indices: dict[str, int] = {}
        first_frame_index = 0
        for session_id in sorted(session_ids):
            for clip in self._read_clips(session_id):
                episode_index = len(episode_rows)
                task_index = task_indices.setdefault(clip.tasks[0], len(task_indices))
                path_fields = {
                    "episode_chunk": episode_index // EPISODES_PER_CHUNK,
                    "episode_index": episode_index,
                    "video_key": VIDEO_KEY,
                }
                yield _EpisodeFiles(
                    data_path=self._root / DATA_PATH.format(**path_fields),
                    table=_create_frame_table(np.array(clip.poses), episode_index, task_index, first_frame_index),
                    video_path=self._root / VIDEO_PATH.format(**path_fields),
                    staged_video_path=self.get_staging_directory(session_id) / f"{clip.query_step}.mp4",
                )
                row = {"episode_index": episode_index, "length": len(clip.poses), **msgspec.to_builtins(clip)}
                del row["poses"]
                episode_rows.append(row)
                first_frame_index += len(clip.poses)

    def _format_metadata(self, episode_rows: list[dict[str, Any]]) -> dict[str, str]:
        """Return the text of each file of `meta/`."""
        tasks = list(dict.fromkeys(row["tasks"][0] for row in episode_rows))
        task_rows = [{"task_index": index, "task": task} for index, task in enumerate(tasks)]
        # As in GN0, the filter lists every frame except the current one.
        filter_rows = [
            {
                "episode_index": row["episode_index"],
                "step_indices": [index for index in range(row["length"]) if index != HISTORY_LENGTH],
            }
            for row in episode_rows
        ]
        modality = {
            "video": {"rgb": {"original_key": VIDEO_KEY}},
            "annotation": {INSTRUCTION_KEY.removeprefix("annotation."): {"original_key": INSTRUCTION_KEY}},
        }
        info = {
            "codebase_version": "v2.0",
            "robot_type": "navigation",
            "fps": FPS,
            "chunks_size": EPISODES_PER_CHUNK,
            "total_episodes": len(episode_rows),
            "total_videos": len(episode_rows),
            "total_frames": sum(row["length"] for row in episode_rows),
            "total_tasks": len(tasks),
            "total_chunks": math.ceil(len(episode_rows) / EPISODES_PER_CHUNK),
            "splits": {"train": f"0:{len(episode_rows)}"},
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH,
            "features": self._describe_features(),
        }
        return {
            "tasks.jsonl": _format_json_lines(task_rows),
            "episodes.jsonl": _format_json_lines(episode_rows),
            "step_filter.jsonl": _format_json_lines(filter_rows),
            "modality.json": json.dumps(modality, indent=2),
            "info.json": json.dumps(info, indent=2),
        }

    def _describe_features(self) -> dict[str, Any]:
        integer_keys = ("frame_index", "index", "episode_index", "task_index", INSTRUCTION_KEY)
        return {
            **{key: {"dtype": "int64", "shape": [1]} for key in integer_keys},
            "timestamp": {"dtype": "float32", "shape": [1]},
            POSE_KEY: {"dtype": "float32", "shape": [4, 4]},
            VIDEO_KEY: {"dtype": "video", "shape": [*self._image_shape, 3], "names": ["height", "width", "channel"]},
        }


def _create_frame_table(poses: np.ndarray, episode_index: int, task_index: int, first_frame_index: int) -> Any:
    import pyarrow as pa

    frame_indices = np.arange(len(poses))
    matrix_type = pa.list_(pa.list_(pa.float32(), 4), 4)
    return pa.table(
        {
            POSE_KEY: pa.array(_compute_extrinsics(poses).tolist(), matrix_type),
            "timestamp": (frame_indices / FPS).astype(np.float32),
            "frame_index": frame_indices,
            "index": first_frame_index + frame_indices,
            "episode_index": np.full_like(frame_indices, episode_index),
            "task_index": np.full_like(frame_indices, task_index),
            INSTRUCTION_KEY: np.full_like(frame_indices, task_index),
        }
    )


def _compute_extrinsics(poses: np.ndarray) -> np.ndarray:
    """Return (N, 4, 4) camera-to-world matrices, whose columns are left, up, forward and position."""
    cosines = np.cos(poses[:, 3])
    sines = np.sin(poses[:, 3])
    matrices = np.zeros((len(poses), 4, 4), np.float32)
    matrices[:, :2, 0] = np.column_stack([-sines, cosines])
    matrices[:, 2, 1] = 1
    matrices[:, :2, 2] = np.column_stack([cosines, sines])
    matrices[:, :3, 3] = poses[:, :3]
    matrices[:, 3, 3] = 1
    return matrices


def _format_json_lines(rows: Iterable[dict[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
