"""A camera with noise. Every sample is a function of the seed, the session id, the camera's name and the step."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wandersplat.noise import parameters
from wandersplat.noise.config import CameraNoiseConfig
from wandersplat.render import Camera
from wandersplat.sim.random import RandomStream
from wandersplat.sim.sensors.base import SensorContext
from wandersplat.sim.sensors.views import MountedSensor

if TYPE_CHECKING:
    from torch import Tensor

    from wandersplat.noise.image_noise import ImageNoise
    from wandersplat.sim.state import SimulationState


class _PreparedFrames(NamedTuple):
    """The kernel's parameters, and the array of steps whose identity marks the rendering that they belong to."""

    steps: np.ndarray
    view_parameters: Tensor


class NoisyCamera(MountedSensor):
    """Jitters a camera's mount, and passes its frames through the noise kernel.

    Args:
        camera: The nominal intrinsics. If they are jittered, a wider view is rendered and then resampled.
        body_to_camera: The nominal (4, 4) mount.
        config: The noise.
        name: The camera's name, which makes its random numbers independent of other cameras'.
        context: Parameters of the simulation.
    """

    camera: Camera

    def __init__(
        self, camera: Camera, body_to_camera: np.ndarray, config: CameraNoiseConfig, name: str, context: SensorContext
    ) -> None:
        fx, fy, cx, cy = camera.projection
        self._size_px = (camera.width, camera.height)
        self._principal_point_px = (float(cx), float(cy))
        if config.jitters_intrinsics:
            scale = parameters.compute_source_focal_scale(config, self._size_px, self._principal_point_px)
            camera = replace(camera, focal_px=fx * scale, fx=fx * scale, fy=fy * scale, skew=camera.skew * scale)
        super().__init__(camera, body_to_camera)
        self._config = config
        self._context = context
        self._changes_frames = config.changes_rgb or config.changes_depth
        self._mount_stream = RandomStream(f"{name}.mount_jitter")
        self._image_stream = RandomStream(f"{name}.image_jitter")
        self._pixel_stream = RandomStream(f"{name}.pixel_noise")
        self._prepared: _PreparedFrames | None = None

    def get_body_to_camera(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the mount of each env's episode."""
        if not self._config.jitters_mount:
            return self.body_to_camera
        samples = self._mount_stream.sample_uniform(state, env_ids, parameters.MOUNT_SAMPLE_COUNT, steps=0)
        return parameters.compute_mount_offsets(self._config, samples) @ self.body_to_camera

    def prepare_frames(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> None:
        """Compute and upload the kernel's parameters, unless that is done already."""
        if not self._changes_frames or (self._prepared is not None and self._prepared.steps is steps):
            return
        self._prepared = _PreparedFrames(steps, self._create_view_parameters(self._image_noise, state, env_ids, steps))

    def process_frames(
        self,
        state: SimulationState,
        env_ids: np.ndarray,
        steps: np.ndarray,
        rgb: Tensor | None,
        depth: Tensor,
        *,
        needs_depth: bool = True,
    ) -> tuple[Tensor | None, Tensor]:
        """Return the frames with their noise."""
        self.prepare_frames(state, env_ids, steps)
        prepared = self._prepared
        self._prepared = None
        if prepared is None:
            return rgb, depth
        return self._image_noise.apply_noise(prepared.view_parameters, rgb, depth, needs_depth=needs_depth)

    def align_labels(self, state: SimulationState, env_ids: np.ndarray, labels: Tensor) -> Tensor:
        """Resample labels as a depth image without noise, so that they come from the same pixels as the depth."""
        if not self._config.jitters_intrinsics:
            return labels
        view_parameters = self._create_view_parameters(self._label_resampler, state, env_ids, np.zeros_like(env_ids))
        return self._label_resampler.apply_noise(view_parameters, None, labels.float())[1].to(labels.dtype)

    def _create_view_parameters(
        self, noise: ImageNoise, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray
    ) -> Tensor:
        view_parameters = parameters.create_view_parameters(
            noise.config,
            self._size_px,
            self._principal_point_px,
            self._pixel_stream.compute_keys(state, env_ids, steps),
            self._image_stream.sample_uniform(state, env_ids, parameters.IMAGE_SAMPLE_COUNT, steps=0),
            self._compute_motions(state, env_ids, steps) if noise.config.motion_blur_s else None,
            self._context.dt,
        )
        return noise.upload_parameters(view_parameters)

    def _compute_motions(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the (B, 4, 4) transforms from the camera frame of the previous step to that of `steps`."""
        step_pairs = np.stack([np.maximum(steps - 1, 0), steps])
        positions_m, _headings_rad = state.get_logged_poses(env_ids, step_pairs)
        body_to_world = state.get_logged_body_rotations(env_ids, step_pairs)
        mounts = np.broadcast_to(self.get_body_to_camera(state, env_ids, steps), (len(steps), 4, 4))
        camera_to_world = body_to_world @ mounts[:, :3, :3].swapaxes(1, 2)
        previous_eyes_m, eyes_m = positions_m[..., None] - camera_to_world @ mounts[:, :3, 3:]
        world_to_camera = camera_to_world[1].swapaxes(1, 2)
        motions = np.tile(np.eye(4), (len(steps), 1, 1))
        motions[:, :3, :3] = world_to_camera @ camera_to_world[0]
        motions[:, :3, 3:] = world_to_camera @ (previous_eyes_m - eyes_m)
        return motions

    @cached_property
    def _image_noise(self) -> ImageNoise:
        return self._create_image_noise(self._config)

    @cached_property
    def _label_resampler(self) -> ImageNoise:
        config = self._config
        return self._create_image_noise(
            CameraNoiseConfig(focal_jitter=config.focal_jitter, principal_point_jitter=config.principal_point_jitter)
        )

    def _create_image_noise(self, config: CameraNoiseConfig) -> ImageNoise:
        from wandersplat.noise.image_noise import ImageNoise  # A run without images never imports torch.

        assert self._context.renderer is not None
        flow_table = None
        if config.motion_blur_s:
            flow_table = parameters.compute_flow_table(
                self.camera.compute_rays, self._size_px, is_depth_range=self.camera.depth_is_range
            )
        return ImageNoise(config, self._context.renderer.device, flow_table)
