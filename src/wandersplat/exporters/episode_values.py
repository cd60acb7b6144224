"""Poses, velocities, cameras and the kind of goal of a finished episode, as the exporters store them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wandersplat.runs.records import EpisodeRecord
from wandersplat.sim.body_rotation import TILT_CHANNEL, compute_body_rotations
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.sensors.camera import CameraConfig
from wandersplat.utils.errors import InputError


def compute_body_poses(record: EpisodeRecord) -> np.ndarray:
    """Return the true (N + 1, 4, 4) body-to-world transforms. The body's origin is on the ground."""
    trajectory = record.trajectory
    rotations = compute_body_rotations(trajectory.headings_rad, record.channels.get(TILT_CHANNEL))
    return _create_transforms(rotations, trajectory.positions_m)


def compute_estimated_poses(record: EpisodeRecord) -> np.ndarray:
    """Return the odometry's (N + 1, 4, 4) body-to-world transforms, which are the true ones if the robot has none."""
    from wandersplat.sim.state import ODOMETRY_CHANNEL  # The coordinator must not import Numba.

    if ODOMETRY_CHANNEL not in record.channels:
        return compute_body_poses(record)
    poses = record.channels[ODOMETRY_CHANNEL]
    return _create_transforms(compute_body_rotations(poses[:, 3]), poses[:, :3])


def compute_velocities(body_poses: np.ndarray, dt: float) -> np.ndarray:
    """Return the (N + 1, 3) forward speed, leftward speed and yaw rate of the step that led to each pose."""
    motions = np.linalg.inv(body_poses[:-1]) @ body_poses[1:]
    turns_rad = np.arctan2(motions[:, 1, 0], motions[:, 0, 0])
    return np.vstack([np.zeros(3), np.column_stack([motions[:, :2, 3], turns_rad]) / dt])


def is_image_goal(simulation: SimulationConfig) -> bool:
    """Return whether the task gives the policy an image of the goal, and not its position."""
    keys = simulation.create_task().observation_keys
    return "goal_image" in keys and "goal_body" not in keys


def select_cameras(simulation: SimulationConfig, names: Sequence[str] | None = None) -> dict[str, CameraConfig]:
    """Return the robot's cameras of these names, or else all. An unknown name raises `InputError`."""
    cameras = {name: config for name, config in simulation.robot.sensors.items() if isinstance(config, CameraConfig)}
    if names is None:
        return cameras
    if not names or not cameras.keys() >= set(names):
        raise InputError(f"cameras is {list(names)}, expected one or more of the robot's: {', '.join(cameras)}.")
    return {name: cameras[name] for name in names}


def compute_camera_matrix(config: CameraConfig) -> np.ndarray:
    """Return OpenCV's (3, 3) camera matrix."""
    fx, fy, cx, cy = config.intrinsics.projection
    return np.array([[fx, config.intrinsics.skew, cx], [0, fy, cy], [0, 0, 1]], np.float64)


def describe_camera(config: CameraConfig) -> dict[str, Any]:
    """Return a camera's nominal calibration as JSON data."""
    return {
        "model": config.model,
        "width": config.width,
        "height": config.height,
        "camera_matrix": compute_camera_matrix(config).tolist(),
        "distortion": list(config.intrinsics.distortion),
        "depth_is_range": config.intrinsics.depth_is_range,
        "camera_to_body": np.linalg.inv(config.body_to_camera).tolist(),
    }


def _create_transforms(rotations: np.ndarray, positions_m: np.ndarray) -> np.ndarray:
    transforms = np.tile(np.eye(4), (len(positions_m), 1, 1))
    transforms[:, :3, :3] = rotations
    transforms[:, :3, 3] = positions_m
    return transforms
