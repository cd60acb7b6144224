"""The exporters `video` and `images`, which write GN0's media streams `rgb` and `bev_traj` for each episode.

Each further camera or lidar of the robot has the stream `sensor_NAME`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from wandersplat.exporters.base import ExporterConfig
from wandersplat.exporters.sensor_images import iter_sensor_images, list_secondary_sensors
from wandersplat.exporters.video import VideoFormat
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.identifiers import encode_file_name
from wandersplat.utils.storage import atomic_path

if TYPE_CHECKING:
    from wandersplat.runs.records import EpisodeRecord
    from wandersplat.runs.run import Run
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

MAP_SIDE_PX = 480
CAMERA_STREAM = "rgb"
MAP_STREAM = "bev_traj"
SENSOR_STREAM = "sensor_{name}"

# Receives the episode's directory, the stream's name and its (H, W, 3) uint8 frames.
type StreamWriter = Callable[[Path, str, Iterable[np.ndarray]], None]


@dataclass(frozen=True, kw_only=True)
class VideoExporterConfig(ExporterConfig):
    """Writes `ID/video/STREAM.mp4`, at `fps` frames per second with the FFmpeg encoder `codec`."""

    type = "video"
    fps: float = 5.0
    codec: str = "h264"

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> MediaExporter:
        video_format = VideoFormat(self.fps, self.codec)

        def write_video(episode_path: Path, stream_name: str, frames: Iterable[np.ndarray]) -> None:
            video_format.write_video(episode_path / "video" / f"{stream_name}.mp4", frames)

        return MediaExporter(run_path, write_video, "*/video/{stream}.mp4", simulation)


@dataclass(frozen=True, kw_only=True)
class ImageExporterConfig(ExporterConfig):
    """Writes `ID/image/STREAM/STEP.png`."""

    type = "images"

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> MediaExporter:
        return MediaExporter(run_path, _write_images, "*/image/{stream}/*.png", simulation)


@dataclass(frozen=True, kw_only=True)
class OutputConfig:
    """The `output.*` keys.

    Attributes:
        dir: The run directory. The default is `results/POLICY`.
        save_media: The exporter that saves each episode's frames, if any.
        video_fps: Frame rate of saved videos.
        video_codec: FFmpeg encoder of saved videos.
    """

    dir: str | None = None
    save_media: Literal["none", "images", "video"] = "none"
    video_fps: float = 5.0
    video_codec: str = "h264"

    def __post_init__(self) -> None:
        validate_config(self, "output")

    def create_exporter_configs(self) -> list[ExporterConfig]:
        """Return the exporters that these keys select."""
        configs: dict[str, list[ExporterConfig]] = {
            "none": [],
            "images": [ImageExporterConfig()],
            "video": [VideoExporterConfig(fps=self.video_fps, codec=self.video_codec)],
        }
        return configs[self.save_media]


@dataclass(frozen=True)
class MediaExporter:
    """Writes every stream, with one frame for the initial state and one for each step.

    Attributes:
        run_path: The run directory, which gets one subdirectory for each episode.
        write_stream: Writes one stream.
        output_pattern: A glob, relative to `run_path`, that matches the files of the stream named `{stream}`.
        simulation: Gives the robot's sensors.
    """

    run_path: Path
    write_stream: StreamWriter
    output_pattern: str
    simulation: SimulationConfig

    def prepare_export(self) -> None:
        sensor_streams = [SENSOR_STREAM.format(name=name) for name in list_secondary_sensors(self.simulation)]
        patterns = [self.output_pattern.format(stream=name) for name in (CAMERA_STREAM, MAP_STREAM, *sensor_streams)]
        RunDirectory(self.run_path).validate_reserved_paths(patterns)

    def export_episode(self, record: EpisodeRecord, replay: EpisodeReplay) -> None:
        from wandersplat.exporters.trajectory_map import TrajectoryMap

        episode_path = self.run_path / encode_file_name(record.session_id)
        self.write_stream(episode_path, CAMERA_STREAM, replay.iter_frames())
        for name in list_secondary_sensors(self.simulation):
            self.write_stream(episode_path, SENSOR_STREAM.format(name=name), iter_sensor_images(replay, name))
        trajectory_map = TrajectoryMap(replay.scene.ground, record, side_px=MAP_SIDE_PX)
        steps = range(record.trajectory.num_steps + 1)
        map_frames = (np.asarray(trajectory_map.render_step(step).convert("RGB")) for step in steps)
        self.write_stream(episode_path, MAP_STREAM, map_frames)

    def finalize_export(self, run: Run) -> None:
        pass


def _write_images(episode_path: Path, stream_name: str, frames: Iterable[np.ndarray]) -> None:
    from PIL import Image

    for step, rgb in enumerate(frames):
        with atomic_path(episode_path / "image" / stream_name / f"{step}.png") as temporary_path:
            Image.fromarray(rgb).save(temporary_path, compress_level=1)
