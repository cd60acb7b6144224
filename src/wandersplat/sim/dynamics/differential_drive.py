"""A robot that drives along its heading and turns in place, such as a two-wheeled or a skid-steer base."""

from dataclasses import dataclass

from wandersplat.sim.dynamics.base import Dynamics, DynamicsConfig, DynamicsContext
from wandersplat.sim.dynamics.limited import LimitedDynamics
from wandersplat.sim.dynamics.limits import Limit, LimitOrZero, MotionLimits
from wandersplat.utils.config_parser import validate_config


@dataclass(frozen=True, kw_only=True)
class DifferentialDriveConfig(DynamicsConfig):
    """A differential drive. Its translation and its turn are limited separately, and None is no limit.

    Attributes:
        max_speed_mps: Limit of the speed.
        max_reverse_speed_mps: A lower limit of the speed backward.
        max_yaw_rate_radps: Limit of the turn rate.
        max_acceleration_mps2: Limit of the acceleration and of braking.
        max_yaw_acceleration_radps2: Limit of the angular acceleration.
    """

    type = "differential_drive"
    max_speed_mps: Limit | None = None
    max_reverse_speed_mps: LimitOrZero | None = None
    max_yaw_rate_radps: Limit | None = None
    max_acceleration_mps2: Limit | None = None
    max_yaw_acceleration_radps2: Limit | None = None

    def __post_init__(self) -> None:
        validate_config(self, "robot.dynamics")

    @property
    def limits(self) -> MotionLimits:
        """See `DynamicsConfig.limits`."""
        return MotionLimits.from_optional(
            speed_mps=self.max_speed_mps,
            reverse_speed_mps=self.max_reverse_speed_mps,
            lateral_speed_mps=0.0,
            yaw_rate_radps=self.max_yaw_rate_radps,
            acceleration_mps2=self.max_acceleration_mps2,
            yaw_acceleration_radps2=self.max_yaw_acceleration_radps2,
        )

    def create_dynamics(self, context: DynamicsContext) -> Dynamics:
        """Construct the dynamics model of one simulator."""
        return LimitedDynamics(self.limits, context.dt)
