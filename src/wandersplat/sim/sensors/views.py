"""The rendering of mounted sensors at logged steps, through which every camera and lidar is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.render.lens.beams import Beams
from wandersplat.runs.social_metrics import POSE_CHANNEL
from wandersplat.sim.camera_pitch import PITCH_CHANNEL, compute_pitch_transforms
from wandersplat.sim.sensors.base import SensorContext, ViewOutput, Views

if TYPE_CHECKING:
    from torch import Tensor

    from wandersplat.render.lens.plan import Optics
    from wandersplat.sim.state import SimulationState


class MountedSensor:
    """The optics and the pose of one camera or lidar. A subclass may perturb its pose and its frames.

    The methods take (B,) `env_ids`, which may repeat, and the (B,) logged `steps` that are rendered.

    Args:
        camera: What is rendered.
        body_to_camera: The (4, 4) mount.
    """

    def __init__(self, camera: Optics, body_to_camera: np.ndarray) -> None:
        self.camera = camera
        self.body_to_camera = body_to_camera

    def get_body_to_camera(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the mount, as one (4, 4) transform or (B, 4, 4)."""
        return self.body_to_camera

    def prepare_frames(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> None:
        """Do the host's part of `process_frames` while the device renders. It is called any number of times."""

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
        """Return the sensor's outputs from its rendered (B, H, W, 3) `rgb`, if any, and (B, H, W) `depth`.

        Unless `needs_depth`, the caller discards the returned depth.
        """
        return rgb, depth

    def align_labels(self, state: SimulationState, env_ids: np.ndarray, labels: Tensor) -> Tensor:
        """Return rendered (B, H, W) non-negative integer `labels` at the pixels of the outputs of `process_frames`."""
        return labels


def compute_logged_mounts(
    sensor: MountedSensor, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Return the (4, 4) or (B, 4, 4) body-to-sensor transforms, with the pitch that the policy has given a camera."""
    body_to_camera = sensor.get_body_to_camera(state, env_ids, steps)
    if PITCH_CHANNEL not in state.channels or isinstance(sensor.camera, Beams):
        return body_to_camera
    return compute_pitch_transforms(state.channels[PITCH_CHANNEL][env_ids, steps]) @ body_to_camera


def render_sensor_views(
    context: SensorContext,
    state: SimulationState,
    sensors: Sequence[MountedSensor],
    env_ids: np.ndarray,
    steps: np.ndarray,
    output: ViewOutput,
) -> list[Views]:
    """Render sensors of one image size in one batch, at the (B,) logged `steps` of (B,) `env_ids`.

    Returns:
        The B views of each sensor, before `process_frames`.
    """

    def use_idle_time(sensor_env_ids: np.ndarray = env_ids, sensor_steps: np.ndarray = steps) -> None:
        for sensor in sensors:
            sensor.prepare_frames(state, sensor_env_ids, sensor_steps)
        context.idle_callback()

    assert context.renderer is not None
    mounts = [compute_logged_mounts(sensor, state, env_ids, steps) for sensor in sensors]
    body_to_camera = mounts[0]
    view_count = len(env_ids)
    if len(sensors) > 1:
        body_to_camera = np.concatenate([np.broadcast_to(mount, (view_count, 4, 4)) for mount in mounts])
        env_ids = np.tile(env_ids, len(sensors))
        steps = np.tile(steps, len(sensors))
    positions_m, headings_rad = state.get_logged_poses(env_ids, steps)
    if state.is_tilted:
        body_to_camera = body_to_camera @ _compute_level_to_body(state, env_ids, steps, headings_rad)
    instances = None
    if POSE_CHANNEL in state.channels:
        instances = context.renderer.create_pedestrian_instances(state.channels[POSE_CHANNEL][env_ids, steps])
    views = context.renderer.render_views(
        positions_m,
        headings_rad,
        state.scene_indices[env_ids],
        output=output,
        camera=sensors[0].camera if len(sensors) == 1 else [sensor.camera for sensor in sensors],
        body_to_camera=body_to_camera,
        instances=instances,
        idle_callback=use_idle_time,
    )
    if len(sensors) == 1:
        return [views]
    blocks = [slice(index * view_count, (index + 1) * view_count) for index in range(len(sensors))]
    return [Views._make(None if images is None else images[rows] for images in views) for rows in blocks]


def compute_camera_to_world(
    state: SimulationState, sensor: MountedSensor, env_ids: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Return the (B, 4, 4) poses at which `render_sensor_views` renders one sensor."""
    positions_m, _ = state.get_logged_poses(env_ids, steps)
    body_to_world = np.tile(np.eye(4), (len(env_ids), 1, 1))
    body_to_world[:, :3, :3] = state.get_logged_body_rotations(env_ids, steps)
    body_to_world[:, :3, 3] = positions_m
    return body_to_world @ np.linalg.inv(sensor.get_body_to_camera(state, env_ids, steps))


def _compute_level_to_body(
    state: SimulationState, env_ids: np.ndarray, steps: np.ndarray, headings_rad: np.ndarray
) -> np.ndarray:
    """Return the (B, 4, 4) rotations from the frame of a level body to that of the body on its slope."""
    headings_rad = np.ascontiguousarray(headings_rad)
    level_to_world = np.tile(np.eye(4), (len(env_ids), 1, 1))
    level_to_world[:, 0, 0] = level_to_world[:, 1, 1] = np.cos(headings_rad)
    level_to_world[:, 1, 0] = np.sin(headings_rad)
    level_to_world[:, 0, 1] = -level_to_world[:, 1, 0]
    level_to_world[:, :3] = state.get_logged_body_rotations(env_ids, steps).transpose(0, 2, 1) @ level_to_world[:, :3]
    return level_to_world
