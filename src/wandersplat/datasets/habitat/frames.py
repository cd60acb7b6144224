"""Conversion from Habitat's frame, in which +Y is up and an unrotated agent faces -Z, to the world frame."""

import math

import numpy as np
from numpy.typing import ArrayLike

from wandersplat.utils.file_formats import FormatError

HABITAT_TO_WORLD = np.array([[1.0, 0.0, 0.0], [0.0, 0.0, -1.0], [0.0, 1.0, 0.0]])
MAX_TILT_DEG = 1.0
MAX_NORM_ERROR = 0.01


def convert_points_to_world(points_m: ArrayLike) -> np.ndarray:
    """Return the float64 world coordinates of (..., 3) points in Habitat's frame."""
    return np.asarray(points_m, np.float64) @ HABITAT_TO_WORLD.T


def convert_rotation_to_heading(rotation_xyzw: tuple[float, float, float, float]) -> float:
    """Return the heading of an agent's rotation, counter-clockwise from world +X, in [-π, π].

    Raises:
        FormatError: If the quaternion is not a unit rotation about Habitat's +Y.
    """
    x, y, z, w = rotation_xyzw
    is_unit = abs(math.hypot(x, y, z, w) - 1) <= MAX_NORM_ERROR
    if not is_unit or math.hypot(x, z) > math.sin(math.radians(MAX_TILT_DEG) / 2):
        raise FormatError(
            f"start_rotation is {list(rotation_xyzw)}, expected a unit quaternion [x, y, z, w] that rotates about +Y"
        )
    return math.remainder(2 * math.atan2(y, w) + math.pi / 2, math.tau)
