"""The pose of a sensor on the robot. The body frame has x forward, y left and z up, with its origin on the ground."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from wandersplat.sim.sensors.base import SensorConfig

MountHeightM = Annotated[float, Meta(ge=0, le=100)]
MountOffsetM = Annotated[float, Meta(ge=-10, le=10)]
MountAngleDeg = Annotated[float, Meta(ge=-360, le=360)]

LEVEL_CAMERA_TO_BODY = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


@dataclass(frozen=True, kw_only=True)
class MountedSensorConfig(SensorConfig):
    """Base class of the sensors that have a pose. They are turned by the yaw, then the pitch, and then the roll.

    Attributes:
        mount_height_m: Height above the ground.
        mount_forward_m: Offset ahead of the body's centre.
        mount_left_m: Offset to the left of it.
        yaw_deg: Rotation to the left.
        pitch_deg: Rotation upwards. A sensor that faces the floor has a negative pitch.
        roll_deg: Rotation about the viewing direction, which lowers the right side.
    """

    mount_height_m: MountHeightM = 1.2
    mount_forward_m: MountOffsetM = 0.0
    mount_left_m: MountOffsetM = 0.0
    yaw_deg: MountAngleDeg = 0.0
    pitch_deg: Annotated[float, Meta(ge=-90, le=90)] = 0.0
    roll_deg: MountAngleDeg = 0.0

    @cached_property
    def body_to_camera(self) -> np.ndarray:
        """The read-only (4, 4) transform from the body frame to the sensor's frame, which has OpenCV's axes."""
        transform = np.eye(4)
        transform[:3, 3] = -np.array([self.mount_forward_m, self.mount_left_m, self.mount_height_m])
        for axis, angle_deg in ((2, self.yaw_deg), (1, -self.pitch_deg), (0, self.roll_deg)):
            transform = _create_rotation(axis, -math.radians(angle_deg)) @ transform
        transform = LEVEL_CAMERA_TO_BODY.T @ transform
        transform.flags.writeable = False
        return transform


def _create_rotation(axis: int, angle_rad: float) -> np.ndarray:
    """Return the (4, 4) counter-clockwise rotation about a coordinate axis."""
    first = (axis + 1) % 3
    second = (axis + 2) % 3
    rotation = np.eye(4)
    rotation[first, first] = rotation[second, second] = math.cos(angle_rad)
    rotation[second, first] = math.sin(angle_rad)
    rotation[first, second] = -math.sin(angle_rad)
    return rotation
