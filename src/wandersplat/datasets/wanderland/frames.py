"""Conversion between Wanderland's dataset frame (+Y down) and the world frame (+Z up).

The dataset point (x, y, z) is the world point (x, z, -y).
"""

import math

import numpy as np

DATASET_TO_WORLD = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
DATASET_TO_WORLD.flags.writeable = False
WORLD_TO_DATASET = DATASET_TO_WORLD.T.copy()
WORLD_TO_DATASET.flags.writeable = False

_MIN_HORIZONTAL_NORM = 1e-6


def transform_to_world(points_dataset_m: np.ndarray) -> np.ndarray:
    """Transform (..., 3) points from the dataset frame to the world frame."""
    return points_dataset_m @ DATASET_TO_WORLD[:3, :3].T


def transform_to_dataset(points_world_m: np.ndarray) -> np.ndarray:
    """Transform (..., 3) points from the world frame to the dataset frame."""
    return points_world_m @ WORLD_TO_DATASET[:3, :3].T


def convert_quaternion_to_heading(camera_xyzw: np.ndarray) -> float | None:
    """Return the world heading, in radians, of a camera's optical axis.

    Args:
        camera_xyzw: (4,) COLMAP (world-to-camera) rotation in the dataset frame, of any length.

    Returns:
        The heading, or None if the quaternion is zero or the optical axis is vertical.
    """
    norm = math.hypot(*camera_xyzw) or 1.0
    x, y, z, w = np.divide(camera_xyzw, norm)
    # The optical axis is the third row of the rotation matrix.
    forward_x = 2 * (x * z - w * y)
    forward_z = w * w + z * z - x * x - y * y
    if math.hypot(forward_x, forward_z) <= _MIN_HORIZONTAL_NORM:
        return None
    return math.atan2(forward_z, forward_x)


def convert_heading_to_quaternion(heading_rad: float) -> list[float]:
    """Return the COLMAP rotation (x, y, z, w) of a horizontal camera with this world heading."""
    half_angle_rad = (heading_rad - math.pi / 2) / 2
    return [0.0, math.sin(half_angle_rad), 0.0, math.cos(half_angle_rad)]
