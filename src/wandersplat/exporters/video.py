"""MP4 encoding, and replay videos of finished episodes."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import atomic_path

if TYPE_CHECKING:
    from wandersplat.runs.records import EpisodeRecord
    from wandersplat.sim.replay import EpisodeReplay

MIN_FPS = 0.01
MAX_FPS = 1000.0
INSET_HEIGHT_FRACTION = 0.42
INSET_MARGIN_PX = 8
ENCODERS_BY_FOURCC = {"avc1": "h264", "mp4v": "mpeg4"}  # GN0 names its codecs as OpenCV does.
ENCODER_OPTIONS = {
    "libx264": {"crf": "20", "preset": "veryfast"},
    "mpeg4": {"qmin": "3", "qmax": "3"},  # Its default bit rate gives visible blocks.
}
DEPTH_OPTIONS = {"preset": "ultrafast", "x265-params": "lossless=1:ctu=16:pools=none:frame-threads=1:log-level=error"}


@dataclass(frozen=True)
class VideoFormat:
    """An MP4 encoder.

    Attributes:
        fps: Frame rate.
        codec: Name of an FFmpeg video encoder, or one of the FourCC codes in `ENCODERS_BY_FOURCC`.
        keyframe_interval: Maximum number of frames from one keyframe to the next. If it is set, no frame depends on
            a later one. By default, the encoder decides.
        is_depth: Whether frames are (H, W) uint16 codes of 12 bits, which `libx265` encodes losslessly.

    Raises:
        InputError: If the frame rate is out of range, or FFmpeg has no such encoder for MP4.
    """

    fps: float
    codec: str = "h264"
    keyframe_interval: int | None = None
    is_depth: bool = False

    def __post_init__(self) -> None:
        import av

        if not MIN_FPS <= self.fps <= MAX_FPS:
            raise InputError(f"The video frame rate is {self.fps}, expected {MIN_FPS:g} to {MAX_FPS:g}.")
        try:
            with av.open(io.BytesIO(), "w", format="mp4") as container:
                is_video_codec = container.add_stream(self.encoder_name).type == "video"
        except ValueError:
            is_video_codec = False
        if not is_video_codec:
            raise InputError(f"There is no MP4 video encoder {self.codec!r}. Use h264, or another that FFmpeg has.")

    @property
    def encoder_name(self) -> str:
        """FFmpeg's name for `codec`."""
        return ENCODERS_BY_FOURCC.get(self.codec.lower(), self.codec)

    @property
    def frame_rate(self) -> Fraction:
        """The frame rate that the file stores."""
        return Fraction(self.fps).limit_denominator(1000)

    @property
    def pixel_format(self) -> str:
        """FFmpeg's name for the stored pixel format."""
        return "gray12le" if self.is_depth else "yuv420p"

    def write_video(self, path: Path, frames: Iterable[np.ndarray]) -> None:
        """Encode `frames` through `open_video`."""
        with self.open_video(path) as write_frame:
            for frame in frames:
                write_frame(frame)

    @contextmanager
    def open_video(self, path: Path) -> Iterator[Callable[[np.ndarray], None]]:
        """Yield a function that encodes one (H, W, 3) uint8 frame. The file is written atomically.

        Frames are cropped to `compute_video_shape`.
        """
        import av

        with atomic_path(path) as temporary_path, av.open(str(temporary_path), "w") as container:
            stream = container.add_stream(self.encoder_name, rate=self.frame_rate)
            assert isinstance(stream, av.VideoStream)
            encoder = stream.codec_context
            encoder.options = dict(DEPTH_OPTIONS if self.is_depth else ENCODER_OPTIONS.get(encoder.name, {}))
            encoder.thread_count = 1  # Callers encode several videos in parallel instead.
            if self.keyframe_interval is not None:
                encoder.gop_size = self.keyframe_interval
                encoder.max_b_frames = 0
            input_format = self.pixel_format if self.is_depth else "rgb24"

            def write_frame(image: np.ndarray) -> None:
                if not encoder.is_open:
                    encoder.height, encoder.width = compute_video_shape(*image.shape[:2])
                    encoder.pix_fmt = self.pixel_format
                cropped_image = np.ascontiguousarray(image[: encoder.height, : encoder.width])
                container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(cropped_image, format=input_format)))

            yield write_frame
            container.mux(stream.encode())


def compute_video_shape(height: int, width: int) -> tuple[int, int]:
    """Return the encoded height and width. An odd one loses its last pixel, because chroma is subsampled in pairs."""
    return max(height // 2 * 2, 2), max(width // 2 * 2, 2)


def copy_video_prefix(source_path: Path, output_path: Path, frame_count: int) -> None:
    """Copy the first frames of a video that was encoded with a `keyframe_interval`, without encoding them again."""
    import av

    with av.open(str(source_path)) as source, av.open(str(output_path), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in islice(source.demux(video=0), frame_count):
            packet.stream = stream
            output.mux(packet)


def iter_frames_with_map(record: EpisodeRecord, replay: EpisodeReplay) -> Iterator[np.ndarray]:
    """Yield the (H, W, 3) uint8 camera frame of each state, with a map of the trajectory in its top right corner.

    The robot's other cameras and its lidars are shown below it, with their names.
    """
    from PIL import Image

    from wandersplat.exporters.sensor_images import append_sensor_tiles, iter_sensor_images, list_secondary_sensors
    from wandersplat.exporters.trajectory_map import TrajectoryMap

    inset_side_px = round(replay.simulation.rules.height * INSET_HEIGHT_FRACTION)
    trajectory_map = TrajectoryMap(replay.scene.ground, record, side_px=inset_side_px, is_cropped=True)
    sensor_images = {name: iter_sensor_images(replay, name) for name in list_secondary_sensors(replay.simulation)}
    for step, rgb in enumerate(replay.iter_frames()):
        image = Image.fromarray(rgb)
        inset = trajectory_map.render_step(step)
        image.paste(inset, (image.width - inset.width - INSET_MARGIN_PX, INSET_MARGIN_PX), inset)
        yield np.asarray(append_sensor_tiles(image, {name: next(images) for name, images in sensor_images.items()}))
