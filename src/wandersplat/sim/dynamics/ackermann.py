"""A car, as the kinematic bicycle model. The robot's position is the middle of the rear axle."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from wandersplat.sim.dynamics.base import Dynamics, DynamicsConfig, DynamicsContext
from wandersplat.sim.dynamics.limited import LimitedDynamics
from wandersplat.sim.dynamics.limits import Limit, LimitOrZero, MotionLimits
from wandersplat.utils.config_parser import validate_config


@dataclass(frozen=True, kw_only=True)
class AckermannConfig(DynamicsConfig):
    """A car. It steers toward the curvature of a command, which is its turn divided by its forward displacement.

    Attributes:
        wheelbase_m: Distance between the axles.
        max_steering_rad: Limit of the steering angle.
        max_steering_rate_radps: Limit of its rate of change, or None for no limit, as in the other fields.
        max_speed_mps: Limit of the speed.
        max_reverse_speed_mps: A lower limit of the speed backward.
        max_acceleration_mps2: Limit of the acceleration and of braking.
    """

    type = "ackermann"
    wheelbase_m: Annotated[float, Meta(ge=0.01, le=10)]
    max_steering_rad: Annotated[float, Meta(ge=0.01, le=1.5)]
    max_steering_rate_radps: Limit | None = None
    max_speed_mps: Limit | None = None
    max_reverse_speed_mps: LimitOrZero | None = None
    max_acceleration_mps2: Limit | None = None

    def __post_init__(self) -> None:
        validate_config(self, "robot.dynamics")

    @property
    def limits(self) -> MotionLimits:
        """See `DynamicsConfig.limits`."""
        return MotionLimits.from_optional(
            speed_mps=self.max_speed_mps,
            reverse_speed_mps=self.max_reverse_speed_mps,
            lateral_speed_mps=0.0,
            acceleration_mps2=self.max_acceleration_mps2,
            wheelbase_m=self.wheelbase_m,
            steering_rad=self.max_steering_rad,
            steering_rate_radps=self.max_steering_rate_radps,
        )

    def create_dynamics(self, context: DynamicsContext) -> Dynamics:
        """Construct the dynamics model of one simulator."""
        return LimitedDynamics(self.limits, context.dt)
