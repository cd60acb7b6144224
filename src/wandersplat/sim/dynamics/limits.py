"""The kinematic limits of a robot."""

from __future__ import annotations

import math
from typing import Annotated, NamedTuple

from msgspec import Meta

Limit = Annotated[float, Meta(ge=0.001, le=1e6)]
LimitOrZero = Annotated[float, Meta(ge=0, le=1e6)]


class MotionLimits(NamedTuple):
    """What a robot can execute. The dynamics enforce these limits, and the path tracker plans within them.

    Attributes:
        speed_mps: Planar speed.
        reverse_speed_mps: Speed backward.
        lateral_speed_mps: Speed sideways. It is 0 unless the robot is holonomic.
        yaw_rate_radps: Turn rate.
        acceleration_mps2: Change of the body-frame velocity, which includes braking.
        yaw_acceleration_radps2: Change of the turn rate.
        wheelbase_m: Distance between the axles of a car, or 0 for a robot that turns in place.
        steering_rad: Steering angle of a car.
        steering_rate_radps: Change of that angle.
    """

    speed_mps: float = math.inf
    reverse_speed_mps: float = math.inf
    lateral_speed_mps: float = math.inf
    yaw_rate_radps: float = math.inf
    acceleration_mps2: float = math.inf
    yaw_acceleration_radps2: float = math.inf
    wheelbase_m: float = 0.0
    steering_rad: float = 0.0
    steering_rate_radps: float = math.inf

    @classmethod
    def from_optional(cls, **limits: float | None) -> MotionLimits:
        """Return the given limits. None is no limit."""
        return cls(**{name: value for name, value in limits.items() if value is not None})

    @property
    def is_ideal(self) -> bool:
        """Whether the planar speed is the only limit."""
        return self == MotionLimits(speed_mps=self.speed_mps)

    @property
    def turning_radius_m(self) -> float:
        """The minimum turning radius, which is 0 for a robot that turns in place."""
        return self.wheelbase_m / math.tan(self.steering_rad) if self.wheelbase_m else 0.0
