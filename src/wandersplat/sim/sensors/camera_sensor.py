"""Cameras with RGB and depth outputs.

Rendering is deferred. Nothing is rendered while agents move: a read renders the history from the logged poses in one
batch, except for the frames that an earlier read has already rendered.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, Sensor, SensorContext, ViewOutput
from wandersplat.sim.sensors.views import MountedSensor, compute_logged_mounts, render_sensor_views

if TYPE_CHECKING:
    from torch import Tensor

    from wandersplat.sim.sensors.image_buffer import ImageBuffer
    from wandersplat.sim.state import SimulationState


class RigCamera(NamedTuple):
    """One camera, and the names of its outputs."""

    sensor: MountedSensor
    images_key: str
    depth_key: str


class _CameraFrames(NamedTuple):
    """One camera's rendered images, and the depths of its current frames."""

    images: Any
    depths_m: Tensor


class CameraSensor:
    """Produces each camera's (T, H, W, 3) uint8 history, oldest first, and its current (H, W) float32 depth.

    Rendered values are tensors. With `new_frames`, T varies by env, and the images are a list of arrays.

    Args:
        cameras: They are rendered in one batch, so the same outputs must be requested of all of them.
        context: Parameters of the simulation.
        image_size: Their height and width.
        uses_surface_depth: Whether their depth is that of the first surface instead of the blended one.
    """

    def __init__(
        self,
        cameras: Sequence[RigCamera],
        context: SensorContext,
        image_size: tuple[int, int],
        uses_surface_depth: bool,
    ) -> None:
        request = context.request
        self._cameras = cameras
        self._sensors = [camera.sensor for camera in cameras]
        self._context = context
        self._request = request
        self._image_size = image_size
        self._renders_images = cameras[0].images_key in request.keys and request.context_size > 0
        self._renders_depth = cameras[0].depth_key in request.keys
        self._renders_surface = self._renders_depth and uses_surface_depth
        frame_count = None if request.new_frames else request.context_size
        self.observation_specs = {}
        for camera in cameras:
            self.observation_specs[camera.images_key] = ObservationSpec(
                (frame_count, *image_size, 3), np.uint8, requires_rendering=request.context_size > 0
            )
            self.observation_specs[camera.depth_key] = ObservationSpec(image_size, np.float32, requires_rendering=True)
        # Each env has a ring buffer that spans one history. The frame of step s is at index s % ring_length.
        self._ring_length = max(request.context_size - 1, 0) * request.frame_spacing + 1
        self._ring_steps = np.full((context.num_envs, self._ring_length), -1)
        self._first_unread_steps = np.zeros(context.num_envs, np.int64)

    @property
    def batch_key(self) -> tuple[object, ...]:
        """A value that is equal for the sensors whose cameras can be rendered in one batch."""
        rendered_sizes = frozenset((sensor.camera.height, sensor.camera.width) for sensor in self._sensors)
        return self._image_size, rendered_sizes, self._renders_images, self._renders_depth, self._renders_surface

    def merge_sensor(self, other: CameraSensor) -> CameraSensor:
        """Return a sensor with the cameras of two unused sensors whose `batch_key` is equal."""
        return CameraSensor([*self._cameras, *other._cameras], self._context, self._image_size, self._renders_surface)

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Invalidate the frames of the previous episodes."""
        self._ring_steps[env_ids] = -1
        self._first_unread_steps[env_ids] = 0

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Render the requested outputs."""
        if not self._renders_images and not self._renders_depth:
            return {camera.images_key: self._create_empty_history(len(env_ids)) for camera in self._cameras}
        if not self._renders_images:
            camera_frames = self._render_depths(state, env_ids, state.steps[env_ids])
        elif self._request.new_frames:
            camera_frames = self._render_new_frames(state, env_ids)
        elif self._request.context_size > 1:
            camera_frames = self._render_history(state, env_ids)
        else:
            camera_frames = self._render_current_frames(state, env_ids)
        observations = {}
        for camera, buffer, frames in zip(self._cameras, self._buffers, camera_frames, strict=True):
            observations[camera.images_key] = frames.images
            if self._renders_depth:
                observations[camera.depth_key] = buffer.copy_to_output_device(frames.depths_m)
        return observations

    def render_logged_steps(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> Tensor:
        """Return the first camera's (B, H, W, 3) images at the (B,) `steps` of (B,) `env_ids`, which may repeat."""
        return self._render_steps(state, env_ids, steps, None)[0].images

    def render_logged_frames(
        self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray
    ) -> tuple[Tensor, Tensor | None]:
        """As `render_logged_steps`, with the (B, H, W) depths if they are requested."""
        images, depths_m = self._render_steps(state, env_ids, steps, None)[0]
        return images, depths_m if self._renders_depth else None

    def get_logged_mounts(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the first camera's true (B, 4, 4) body-to-camera transforms."""
        return np.broadcast_to(compute_logged_mounts(self._sensors[0], state, env_ids, steps), (len(steps), 4, 4))

    def _render_current_frames(self, state: SimulationState, env_ids: np.ndarray) -> list[_CameraFrames]:
        rendered = self._render_steps(state, env_ids, state.steps[env_ids], None)
        return [
            _CameraFrames(buffer.copy_to_output_device(rgb)[:, None], depths_m)
            for buffer, (rgb, depths_m) in zip(self._buffers, rendered, strict=True)
        ]

    def _render_history(self, state: SimulationState, env_ids: np.ndarray) -> list[_CameraFrames]:
        current_steps = state.steps[env_ids]
        frame_steps = self._request.compute_frame_steps(current_steps)
        ring_indices = env_ids[:, None] * self._ring_length + frame_steps % self._ring_length
        past_steps = frame_steps[:, :-1]
        is_outdated = self._ring_steps.take(ring_indices[:, :-1]) != past_steps
        is_distinct = past_steps != frame_steps[:, 1:]  # The padding repeats step 0.
        missing_rows, missing_columns = np.nonzero(is_outdated & is_distinct)

        render_env_ids = np.concatenate([env_ids, env_ids[missing_rows]])
        render_steps = np.concatenate([current_steps, frame_steps[missing_rows, missing_columns]])
        rendered = self._render_steps(state, render_env_ids, render_steps, slice(len(env_ids)))
        render_ring_indices = render_env_ids * self._ring_length + render_steps % self._ring_length
        camera_frames = []
        for buffer, (rgb, depths_m) in zip(self._buffers, rendered, strict=True):
            buffer.write_images(render_ring_indices, rgb)
            images = buffer.read_images(ring_indices.ravel()).unflatten(0, ring_indices.shape)
            camera_frames.append(_CameraFrames(images, depths_m))
        self._ring_steps.put(render_ring_indices, render_steps)
        return camera_frames

    def _render_new_frames(self, state: SimulationState, env_ids: np.ndarray) -> list[_CameraFrames]:
        end_steps = state.steps[env_ids] + 1
        frame_counts = np.clip(end_steps - self._first_unread_steps[env_ids], 1, self._request.context_size)
        self._first_unread_steps[env_ids] = end_steps
        end_rows = np.cumsum(frame_counts)
        render_steps = np.arange(end_rows[-1]) + (end_steps - end_rows).repeat(frame_counts)
        rendered = self._render_steps(state, env_ids.repeat(frame_counts), render_steps, (end_rows - 1).tolist())
        return [
            _CameraFrames(np.split(buffer.copy_to_output_device(rgb).numpy(force=True), end_rows[:-1]), depths_m)
            for buffer, (rgb, depths_m) in zip(self._buffers, rendered, strict=True)
        ]

    def _render_steps(
        self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray, current_rows: slice | list[int] | None
    ) -> list[_CameraFrames]:
        """Return each camera's images at `steps`, and its depths at `current_rows` of them, or else at all."""
        sensor_views = render_sensor_views(self._context, state, self._sensors, env_ids, steps, "color")
        rows = slice(None) if current_rows is None else current_rows
        surfaces = self._render_depths(state, env_ids[rows], steps[rows]) if self._renders_surface else None
        needs_depth = self._renders_depth and surfaces is None
        camera_frames = []
        for index, (sensor, views) in enumerate(zip(self._sensors, sensor_views, strict=True)):
            rgb, depths_m = sensor.process_frames(
                state, env_ids, steps, views.rgb, views.depth, needs_depth=needs_depth
            )
            if surfaces is not None:
                depths_m = surfaces[index].depths_m
            elif self._renders_depth and current_rows is not None:
                depths_m = depths_m[current_rows]
            camera_frames.append(_CameraFrames(rgb, depths_m))
        return camera_frames

    def _render_depths(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> list[_CameraFrames]:
        output: ViewOutput = "surface" if self._renders_surface else "depth"
        sensor_views = render_sensor_views(self._context, state, self._sensors, env_ids, steps, output)
        no_images = self._create_empty_history(len(env_ids))
        return [
            _CameraFrames(no_images, sensor.process_frames(state, env_ids, steps, None, views.depth)[1])
            for sensor, views in zip(self._sensors, sensor_views, strict=True)
        ]

    def _create_empty_history(self, env_count: int) -> np.ndarray:
        return np.empty((env_count, 0, *self._image_size, 3), np.uint8)

    @cached_property
    def _buffers(self) -> list[ImageBuffer]:
        from wandersplat.sim.sensors.image_buffer import ImageBuffer  # A run without images never imports torch.

        assert self._context.renderer is not None
        device = self._context.renderer.device
        return [
            ImageBuffer(self._ring_steps.size, self._image_size, device, on_device=self._request.on_device)
            for _ in self._cameras
        ]


def merge_cameras(sensors: Sequence[Sensor]) -> list[Sensor]:
    """Return `sensors`, in which the cameras that can be rendered in one batch form one sensor."""
    cameras: dict[tuple[object, ...], CameraSensor] = {}
    other_sensors = []
    for sensor in sensors:
        if type(sensor) is not CameraSensor:
            other_sensors.append(sensor)
        elif sensor.batch_key in cameras:
            cameras[sensor.batch_key] = cameras[sensor.batch_key].merge_sensor(sensor)
        else:
            cameras[sensor.batch_key] = sensor
    return [*other_sensors, *cameras.values()]
