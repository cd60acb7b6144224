"""Errors between the displacement that the motors are given and the one that the robot makes.

Each model states the errors of a reference translation and a reference turn. One error is sampled for each such amount
of motion, and is spread over the steps that make it. So the errors do not depend on `dt`, a robot at rest stays at
rest, and no jitter between steps lengthens the path.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from wandersplat.sim.actions import FORWARD, TURN, StepSizes
from wandersplat.sim.random import RandomStream
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.registry import ComponentConfig, Registry

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState

NoiseLevel = Annotated[float, Meta(ge=0, le=100)]

# PyRobot's measurements of a LoCoBot, as habitat-sim lists them. The rows are a forward step and a turn, and the
# columns are the forward, rightward and counter-clockwise errors.
PYROBOT_MEANS = {
    "ilqr": ((0.014, 0.009, 0.008), (0.003, 0.003, 0.023)),
    "proportional": ((0.017, 0.042, 0.031), (0.001, 0.005, 0.043)),
}
PYROBOT_VARIANCES = {
    "ilqr": ((0.006, 0.005, 0.004), (0.002, 0.003, 0.012)),
    "proportional": ((0.007, 0.023, 0.026), (0.001, 0.004, 0.017)),
}
PYROBOT_MAX_UNDERSHOOT_FRACTION = 0.95

_STREAM = RandomStream("actuation_noise")


class ErrorDistributions(NamedTuple):
    """The parameters of `kernels.add_actuation_noise`, which documents them."""

    means: np.ndarray
    stds: np.ndarray
    reference_amounts: np.ndarray
    lower_bounds: np.ndarray


class ActuationNoise:
    """Adds errors to the displacements of a batch of envs."""

    def __init__(self, distributions: ErrorDistributions, num_envs: int) -> None:
        from wandersplat.sim.dynamics.kernels import add_actuation_noise  # A config must import without Numba.

        self._add_actuation_noise = add_actuation_noise
        self._distributions = distributions
        self._motion_totals = np.zeros((num_envs, 2))

    def reset_envs(self, env_ids: np.ndarray) -> None:
        """Start the errors of new episodes."""
        self._motion_totals[env_ids] = 0

    def add_errors(self, state: SimulationState, env_ids: np.ndarray, displacements: np.ndarray) -> np.ndarray:
        """Return the (B, 3) displacements that the robots make."""
        return self._add_actuation_noise(
            state.episode_keys, _STREAM.key, self._motion_totals, env_ids, displacements, *self._distributions
        )


class ActuationNoiseConfig(ComponentConfig):
    """Base class of the configs that `robot.actuation_noise.type` selects."""

    registry = Registry(
        "actuation_noise",
        {"gaussian": f"{__name__}:GaussianNoiseConfig", "pyrobot": f"{__name__}:PyRobotNoiseConfig"},
    )

    def create_distributions(self, step_sizes: StepSizes) -> ErrorDistributions:
        """Return the model's parameters for a robot with these discrete steps."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class GaussianNoiseConfig(ActuationNoiseConfig):
    """Unbiased errors, truncated at 3 standard deviations.

    Attributes:
        forward_std_m: Standard deviation of the forward error after 1 m.
        lateral_std_m: Standard deviation of the lateral error after 1 m.
        heading_std_deg: Standard deviation of the heading error after 1 m.
        turn_std_deg: Standard deviation of the heading error after a turn of 90 degrees.
    """

    type = "gaussian"
    forward_std_m: NoiseLevel = 0.02
    lateral_std_m: NoiseLevel = 0.01
    heading_std_deg: NoiseLevel = 1.0
    turn_std_deg: NoiseLevel = 2.0

    def __post_init__(self) -> None:
        validate_config(self, "robot.actuation_noise")

    def create_distributions(self, step_sizes: StepSizes) -> ErrorDistributions:
        """See `ActuationNoiseConfig.create_distributions`."""
        translation_stds = (self.forward_std_m, self.lateral_std_m, math.radians(self.heading_std_deg))
        stds = np.array([translation_stds, (0, 0, math.radians(self.turn_std_deg))])
        return ErrorDistributions(np.zeros_like(stds), stds, np.array([1, math.pi / 2]), np.full_like(stds, -math.inf))


@dataclass(frozen=True, kw_only=True)
class PyRobotNoiseConfig(ActuationNoiseConfig):
    """Habitat's PyRobot model of a LoCoBot. One discrete step has the errors of one action in Habitat.

    Attributes:
        controller: The controller that was measured.
        multiplier: Scales the errors. The Habitat Challenge of 2021 used `proportional` with 0.5.
    """

    type = "pyrobot"
    controller: Literal["ilqr", "proportional"] = "ilqr"
    multiplier: NoiseLevel = 1.0

    def __post_init__(self) -> None:
        validate_config(self, "robot.actuation_noise")

    def create_distributions(self, step_sizes: StepSizes) -> ErrorDistributions:
        """See `ActuationNoiseConfig.create_distributions`."""
        means = np.array(PYROBOT_MEANS[self.controller]) * (1, -1, 1)  # A displacement's lateral axis points left.
        stds = np.sqrt(PYROBOT_VARIANCES[self.controller])
        amounts = np.array([step_sizes.forward_step_m, math.radians(step_sizes.turn_step_deg)])
        lower_bounds = np.full_like(stds, -math.inf)
        commanded = ([0, 1], [FORWARD, TURN])
        lower_bounds[commanded] = (-PYROBOT_MAX_UNDERSHOOT_FRACTION * amounts - means[commanded]) / stds[commanded]
        return ErrorDistributions(means * self.multiplier, stds * self.multiplier, amounts, lower_bounds)
