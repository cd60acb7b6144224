"""A robot that translates in any direction, such as a legged or an omnidirectional base."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from wandersplat.sim.dynamics.base import Dynamics, DynamicsConfig, DynamicsContext
from wandersplat.sim.dynamics.limited import LimitedDynamics
from wandersplat.sim.dynamics.limits import Limit, LimitOrZero, MotionLimits
from wandersplat.utils.config_parser import validate_config

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


@dataclass(frozen=True, kw_only=True)
class HolonomicConfig(DynamicsConfig):
    """A holonomic base. None is no limit.

    Attributes:
        max_speed_mps: Limit of the planar speed.
        max_reverse_speed_mps: A lower limit of the speed backward.
        max_lateral_speed_mps: A lower limit of the speed sideways.
        max_yaw_rate_radps: Limit of the turn rate.
        max_acceleration_mps2: Limit of the change of the body-frame velocity.
        max_yaw_acceleration_radps2: Limit of the angular acceleration.
    """

    type = "holonomic"
    max_speed_mps: Annotated[float, Meta(gt=0)] | None = None
    max_reverse_speed_mps: LimitOrZero | None = None
    max_lateral_speed_mps: LimitOrZero | None = None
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
            lateral_speed_mps=self.max_lateral_speed_mps,
            yaw_rate_radps=self.max_yaw_rate_radps,
            acceleration_mps2=self.max_acceleration_mps2,
            yaw_acceleration_radps2=self.max_yaw_acceleration_radps2,
        )

    def create_dynamics(self, context: DynamicsContext) -> Dynamics:
        """Construct the dynamics model of one simulator."""
        return HolonomicDynamics(self, context) if self.limits.is_ideal else LimitedDynamics(self.limits, context.dt)


class HolonomicDynamics:
    """An ideal robot: shortens a translation that exceeds the speed limit, and keeps its direction and the turn.

    The discrete forward step is never shortened, because its length is a parameter of the simulation and does not
    scale with `dt`. It is recognised by its value, so that it survives a wrapper's conversion to `PoseDeltas`.
    """

    def __init__(self, config: HolonomicConfig, context: DynamicsContext) -> None:
        from wandersplat.sim.kernels import limit_translations  # The config must import without Numba.

        self._limit_translations = limit_translations
        self._max_translation_m = math.inf if config.max_speed_mps is None else config.max_speed_mps * context.dt
        self._forward_step_m = context.forward_step_m

    def compute_displacements(self, state: SimulationState, env_ids: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """See `Dynamics.compute_displacements`."""
        return self._limit_translations(commands, self._max_translation_m, self._forward_step_m)
