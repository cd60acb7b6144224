"""The files of a LeRobot v3.0 dataset, written with PyArrow and PyAV."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from wandersplat.exporters.dataset_directory import DatasetDirectory
from wandersplat.exporters.episode_dataset import EpisodeEntry
from wandersplat.exporters.video import VideoFormat

FILES_PER_CHUNK = 1000
EPISODES_PER_DATA_FILE = 1000
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
INDEX_KEYS = ("frame_index", "episode_index", "index", "task_index")
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
HISTOGRAM_STRIDE_PX = 8
STAGED_ARRAYS_NAME = "arrays.npz"
# LeRobot's logarithmic quantisation. Its minimum is 0 here, so that a pixel without a surface stays 0.
MAX_DEPTH_CODE = 4095
MAX_DEPTH_M = 100.0
DEPTH_SHIFT_M = 3.5
_CODES_PER_LOG_UNIT = MAX_DEPTH_CODE / math.log1p(MAX_DEPTH_M / DEPTH_SHIFT_M)
# LeRobot reads a task's text from the pandas index. Without this, each instruction would be its row number.
_TASKS_PANDAS_METADATA = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": "task", "field_name": "task", "pandas_type": "unicode", "numpy_type": "object", "metadata": None}
    ],
}


def quantize_depth(depth_m: np.ndarray) -> np.ndarray:
    """Return the uint16 codes of depths, which are limited to `MAX_DEPTH_M`."""
    codes = np.log(depth_m.clip(0, MAX_DEPTH_M) / DEPTH_SHIFT_M + 1) * _CODES_PER_LOG_UNIT
    return np.rint(codes).astype(np.uint16)


def write_staged_arrays(directory: Path, arrays: Mapping[str, Any]) -> None:
    """Store an episode's (N, D) columns and its videos' histograms, by feature key."""
    np.savez_compressed(directory / STAGED_ARRAYS_NAME, **arrays)


@dataclass
class StreamWriter:
    """Encodes frames, and counts a grid of their pixels in the (channels, values) `histogram`."""

    encode_frame: Callable[[np.ndarray], None]
    histogram: np.ndarray

    def write_frame(self, image: np.ndarray) -> None:
        """Add one frame."""
        self.encode_frame(image)
        samples = image[::HISTOGRAM_STRIDE_PX, ::HISTOGRAM_STRIDE_PX].reshape(-1, len(self.histogram))
        for counts, values in zip(self.histogram, samples.T, strict=True):
            counts += np.bincount(values, minlength=len(counts))


@dataclass(frozen=True)
class VideoStream:
    """A video feature, with its key, its height and width, and its encoder."""

    key: str
    shape: tuple[int, int]
    video_format: VideoFormat

    @contextmanager
    def open_writer(self, directory: Path) -> Iterator[StreamWriter]:
        """Yield the writer of an episode's staged video."""
        histogram_shape = (1, MAX_DEPTH_CODE + 1) if self.video_format.is_depth else (3, 256)
        with self.video_format.open_video(self.get_staged_path(directory)) as encode_frame:
            yield StreamWriter(encode_frame, np.zeros(histogram_shape, np.int64))

    def get_staged_path(self, directory: Path) -> Path:
        """Return the path of the video in an episode's staging directory."""
        return directory / f"{self.key}.mp4"

    def describe_feature(self, fps: float) -> dict[str, Any]:
        """Return the entry of `features` in `info.json`."""
        import av

        is_depth = self.video_format.is_depth
        channel_count = 1 if is_depth else 3
        video_values = {
            "height": self.shape[0],
            "width": self.shape[1],
            "codec": av.Codec(self.video_format.encoder_name, "w").canonical_name,
            "pix_fmt": self.video_format.pixel_format,
            "fps": fps,
            "channels": channel_count,
            "g": self.video_format.keyframe_interval,
        }
        info: dict[str, Any] = {"has_audio": False, "is_depth_map": is_depth}
        if is_depth:
            video_values |= {"depth_min": 0.0, "depth_max": MAX_DEPTH_M, "shift": DEPTH_SHIFT_M, "use_log": True}
            info["depth_unit"] = "m"
        return {
            "dtype": "video",
            "shape": [*self.shape, channel_count],
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": value for name, value in video_values.items()} | info,
        }

    def compute_statistics(self, histogram: np.ndarray, frame_count: int) -> dict[str, Any]:
        """Return (channels, 1, 1) statistics, from 0 to 1 for a colour and in metres for a depth."""
        codes = np.arange(histogram.shape[1])
        values = DEPTH_SHIFT_M * np.expm1(codes / _CODES_PER_LOG_UNIT) if self.video_format.is_depth else codes / 255
        weights = histogram / histogram.sum(axis=1, keepdims=True)
        means = weights @ values
        statistics = {
            "min": values[(histogram > 0).argmax(axis=1)],
            "max": values[::-1][(histogram[:, ::-1] > 0).argmax(axis=1)],
            "mean": means,
            "std": np.sqrt((weights * (values - means[:, None]) ** 2).sum(axis=1)),
            **{name: values[(weights.cumsum(axis=1) >= level).argmax(axis=1)] for name, level in QUANTILES.items()},
        }
        return {name: array[:, None, None].tolist() for name, array in statistics.items()} | {"count": [frame_count]}


class LeRobotV3Dataset:
    """Numbers the staged episodes, and writes the data, video and metadata files.

    Args:
        directory: The dataset directory.
        column_names: The names of the components of each float32 vector feature, by key.
        streams: The video features, which have one frame rate.
        robot_name: The dataset's `robot_type`.
    """

    def __init__(
        self,
        directory: DatasetDirectory,
        column_names: Mapping[str, list[str]],
        streams: Sequence[VideoStream],
        robot_name: str,
    ) -> None:
        self._directory = directory
        self._root = directory.path
        self._column_names = column_names
        self._streams = streams
        self._robot_name = robot_name
        frame_rate = streams[0].video_format.frame_rate
        self._fps = frame_rate.numerator if frame_rate.is_integer() else float(frame_rate)

    def assemble_files(self, episodes: Sequence[tuple[EpisodeEntry, Path]], calibrations: Mapping[str, Any]) -> None:
        """Write the dataset. Its videos are hard links to the staged ones.

        Args:
            episodes: The entry and the staging directory of each episode.
            calibrations: The content of `meta/cameras.json`.

        Raises:
            InputError: If a file that would be replaced was modified or written by another tool.
        """
        import pyarrow as pa

        # LeRobot reads every data file that exists. Without `info.json`, it rejects a partly assembled dataset.
        outdated_paths = [self._root / "meta/info.json", *self._root.glob("data/chunk-*/file-*.parquet")]
        self._directory.validate_files([*outdated_paths, self._root / "meta/stats.json"])
        for path in outdated_paths:
            path.unlink(missing_ok=True)
        if not episodes:
            return
        entries = [entry for entry, _ in episodes]
        task_indices = {task: index for index, task in enumerate(dict.fromkeys(e.values["task"] for e in entries))}
        lengths = np.array([entry.values["length"] for entry in entries])
        boundaries = np.concatenate([[0], lengths.cumsum()])
        frame_count = int(boundaries[-1])
        columns, histograms = self._read_staged_arrays([path for _, path in episodes])
        frame_indices = np.arange(frame_count) - boundaries[:-1].repeat(lengths)
        columns |= {
            "timestamp": (frame_indices / self._fps).astype(np.float32),
            "frame_index": frame_indices,
            "episode_index": np.arange(len(entries)).repeat(lengths),
            "index": np.arange(frame_count),
            "task_index": np.repeat([task_indices[entry.values["task"]] for entry in entries], lengths),
        }
        self._write_data_files(columns, boundaries)
        for episode_index, (_, staging_path) in enumerate(episodes):
            for stream in self._streams:
                video_path = self._root / VIDEO_PATH.format(video_key=stream.key, **_locate_file(episode_index))
                self._directory.link_file(video_path, stream.get_staged_path(staging_path))

        rows = [self._describe_episode(index, entry, int(boundaries[index])) for index, entry in enumerate(entries)]
        self._write_table("meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
        tasks = {"task_index": list(task_indices.values()), "task": list(task_indices)}
        self._write_table(
            "meta/tasks.parquet", pa.table(tasks, metadata={"pandas": json.dumps(_TASKS_PANDAS_METADATA)})
        )
        statistics = {key: _compute_column_statistics(values) for key, values in columns.items()}
        for stream in self._streams:
            statistics[stream.key] = stream.compute_statistics(histograms[stream.key], frame_count)
        info = self._describe_dataset(len(entries), frame_count, len(task_indices))
        for name, content in {"cameras.json": calibrations, "stats.json": statistics, "info.json": info}.items():
            self._directory.write_text(self._root / "meta" / name, json.dumps(content, indent=2))

    def _read_staged_arrays(self, directories: Sequence[Path]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the concatenated columns, and the summed histograms."""
        column_parts: dict[str, list[np.ndarray]] = {key: [] for key in self._column_names}
        histograms: dict[str, Any] = {stream.key: 0 for stream in self._streams}
        for directory in directories:
            with np.load(directory / STAGED_ARRAYS_NAME) as arrays:
                for key, parts in column_parts.items():
                    parts.append(arrays[key].astype(np.float32))
                for key in histograms:
                    histograms[key] += arrays[key]
        return {key: np.concatenate(parts) for key, parts in column_parts.items()}, histograms

    def _write_data_files(self, columns: Mapping[str, np.ndarray], boundaries: np.ndarray) -> None:
        import pyarrow as pa

        arrays = {
            key: values if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for key, values in columns.items()
        }
        table = pa.table(arrays)
        file_boundaries = [*boundaries[:-1:EPISODES_PER_DATA_FILE], boundaries[-1]]
        for file_number, (first_row, end_row) in enumerate(pairwise(file_boundaries)):
            self._write_table(DATA_PATH.format(**_locate_file(file_number)), table[first_row:end_row])

    def _write_table(self, relative_path: str, table: Any) -> None:
        import pyarrow.parquet as pq

        with self._directory.create_file(self._root / relative_path) as temporary_path:
            pq.write_table(table, temporary_path)

    def _describe_episode(self, episode_index: int, entry: EpisodeEntry, first_index: int) -> dict[str, Any]:
        length = entry.values["length"]
        row = {"episode_index": episode_index, "tasks": [entry.values["task"]], "length": length}
        data_location = _locate_file(episode_index // EPISODES_PER_DATA_FILE)
        row |= {f"data/{name}": index for name, index in data_location.items()}
        row |= {"dataset_from_index": first_index, "dataset_to_index": first_index + length}
        video_location = _locate_file(episode_index) | {"from_timestamp": 0.0, "to_timestamp": length / self._fps}
        for stream in self._streams:
            row |= {f"videos/{stream.key}/{name}": value for name, value in video_location.items()}
        row |= {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0}
        return row | {"session_id": entry.session_id, "success": entry.success}

    def _describe_dataset(self, episode_count: int, frame_count: int, task_count: int) -> dict[str, Any]:
        features = {stream.key: stream.describe_feature(self._fps) for stream in self._streams}
        for key, names in self._column_names.items():
            features[key] = {"dtype": "float32", "shape": [len(names)], "names": names}
        features["timestamp"] = {"dtype": "float32", "shape": [1], "names": None}
        features |= {key: {"dtype": "int64", "shape": [1], "names": None} for key in INDEX_KEYS}
        return {
            "codebase_version": "v3.0",
            "fps": self._fps,
            "features": features,
            "total_episodes": episode_count,
            "total_frames": frame_count,
            "total_tasks": task_count,
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH,
            "robot_type": self._robot_name,
            "splits": {"train": f"0:{episode_count}"},
        }


def _locate_file(file_number: int) -> dict[str, int]:
    chunk_index, file_index = divmod(file_number, FILES_PER_CHUNK)
    return {"chunk_index": chunk_index, "file_index": file_index}


def _compute_column_statistics(values: np.ndarray) -> dict[str, Any]:
    values = values.reshape(len(values), -1).astype(np.float64)
    statistics = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    statistics |= dict(zip(QUANTILES, np.quantile(values, list(QUANTILES.values()), axis=0), strict=True))
    return {name: array.tolist() for name, array in statistics.items()} | {"count": [len(values)]}
