"""The dynamics extension point."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from wandersplat.sim.dynamics.limits import MotionLimits
from wandersplat.utils.registry import ComponentConfig, Registry

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


class Dynamics(Protocol):
    """Converts commands into the displacements that the robot can execute in one step."""

    def compute_displacements(self, state: SimulationState, env_ids: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """Limit a batch of commands, before collision.

        Args:
            state: The state before the step.
            env_ids: (B,) envs that execute the step.
            commands: (B, 3) float64 forward_m, left_m and turn_rad. The array may be modified and returned.

        Returns:
            (B, 3) float64 displacements. A row that differs from its command counts as a limited step.
        """
        ...


@dataclass(frozen=True, kw_only=True)
class DynamicsContext:
    """The parameters of the simulation that a dynamics model may depend on.

    Attributes:
        num_envs: Size of the env axis.
        dt: Duration of a step, in seconds.
        forward_step_m: Length of the discrete forward step.
    """

    num_envs: int
    dt: float
    forward_step_m: float


class DynamicsConfig(ComponentConfig):
    """Base class of the configs that `robot.dynamics.type` selects. Entry point group: `wandersplat.dynamics`.

    Attributes:
        max_speed_mps: The planar speed that a planner must not exceed, or None. A subclass may make it a field.
    """

    registry = Registry(
        "dynamics",
        {
            "holonomic": "wandersplat.sim.dynamics.holonomic:HolonomicConfig",
            "differential_drive": "wandersplat.sim.dynamics.differential_drive:DifferentialDriveConfig",
            "ackermann": "wandersplat.sim.dynamics.ackermann:AckermannConfig",
        },
    )
    max_speed_mps: float | None = None

    @property
    def limits(self) -> MotionLimits:
        """The limits within which the path tracker and the discrete steps plan.

        A model that reports a limit of acceleration must also keep `state.drive_states` current.
        """
        return MotionLimits.from_optional(speed_mps=self.max_speed_mps)

    def create_dynamics(self, context: DynamicsContext) -> Dynamics:
        """Construct the dynamics model of one simulator."""
        raise NotImplementedError
