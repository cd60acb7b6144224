"""Odometry: the robot's estimate of its own pose, which drifts from the true pose."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from wandersplat.sim.random import RandomStream
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.registry import ComponentConfig, Registry

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState

ErrorLevel = Annotated[float, Meta(ge=0, le=100)]

_BIAS_STREAM = RandomStream("odometry_bias")
_NOISE_STREAM = RandomStream("odometry_noise")


@dataclass(frozen=True, kw_only=True)
class OdometryConfig(ComponentConfig):
    """Dead reckoning from the robot's motion, with random errors and with biases that are sampled for each episode.

    Each field is a standard deviation. The variance of a random error is proportional to the motion.

    Attributes:
        position_std_m: Of the random error along each axis after 1 m.
        heading_std_deg: Of the random heading error after 1 m, or after a turn of 90 degrees.
        scale_bias_std: Of the relative biases of the measured distances and of the measured turns.
        heading_bias_std_deg: Of the bias of the heading per metre.
    """

    registry = Registry("odometry", {"wheel": f"{__name__}:OdometryConfig"})
    type = "wheel"
    position_std_m: ErrorLevel = 0.01
    heading_std_deg: ErrorLevel = 0.5
    scale_bias_std: Annotated[float, Meta(ge=0, le=0.2)] = 0.01
    heading_bias_std_deg: ErrorLevel = 0.3

    def __post_init__(self) -> None:
        validate_config(self, "robot.odometry")


class Odometry:
    """Integrates the measured motion of a batch of envs into `ODOMETRY_CHANNEL`, which it registers in `state`."""

    def __init__(self, config: OdometryConfig, state: SimulationState) -> None:
        from wandersplat.sim.kernels import HEADING, integrate_odometry  # The config must import without Numba.
        from wandersplat.sim.state import ODOMETRY_CHANNEL

        self._integrate_odometry = integrate_odometry
        self._state = state
        self._pose_size = HEADING + 1
        self._noise_stds = np.array([config.position_std_m, math.radians(config.heading_std_deg)])
        heading_bias_std_rad = math.radians(config.heading_bias_std_deg)
        self._bias_stds = np.array([config.scale_bias_std, config.scale_bias_std, heading_bias_std_rad])
        self._biases = np.zeros((state.num_envs, len(self._bias_stds)))
        state.register_channel(ODOMETRY_CHANNEL, (self._pose_size,))
        self._pose_log = state.channels[ODOMETRY_CHANNEL]

    def reset_envs(self, env_ids: np.ndarray) -> None:
        """Start the estimates of the (B,) `env_ids` at their true poses, and sample their biases."""
        state = self._state
        self._pose_log[env_ids, 0] = state.current_states[env_ids, : self._pose_size]
        self._biases[env_ids] = _BIAS_STREAM.sample_normal(state, env_ids, len(self._bias_stds)) * self._bias_stds

    def step_envs(self, env_ids: np.ndarray) -> None:
        """Add the step that the (B,) `env_ids` have just made."""
        state = self._state
        self._integrate_odometry(
            self._pose_log,
            state.state_log,
            state.steps,
            env_ids,
            state.episode_keys,
            _NOISE_STREAM.key,
            self._noise_stds,
            self._biases,
        )
