"""What an agent observes, and what its actions mean. An env and the policy that scores its agent share this."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from msgspec import Meta

from wandersplat.sim.actions import Step
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError

_SIMULATOR_KEYS = {"rgb": "images", "goal": "goal_body", "goal_polar": "goal_body", "goal_world": "goal"}


def get_simulator_key(name: str) -> str:
    """Return the simulator's observation key for the name of an env's observation."""
    return _SIMULATOR_KEYS.get(name, name)


@dataclass(frozen=True, kw_only=True)
class AgentInterface:
    """The observations and the actions of an env. Each field but `has_stop_action` is an argument of the env.

    Attributes:
        observations: The names of the observations.
        layout: With `cnn`, each image is (C, H, W) uint8, any other observation is a float32 vector, and `_` replaces
            `.` in the names.
        context_size: Number of frames in a camera's history.
        frame_spacing: Number of simulator steps between those frames.
        privileged: Whether the observations and `info` may hold what the task withholds.
        discrete: Whether an action is a `Step`.
        max_speeds: The forward speed in m/s and the yaw rate in rad/s of a continuous action of 1. A third value adds
            an action component for the speed to the left, in m/s.
        allow_reverse: If false, a forward action from -1 to 1 gives a speed from 0 to the maximum.
        has_stop_action: Whether a continuous action has a last component that sends STOP if it is above 0.5.
        action_repeat: Simulator steps for which a continuous action is held.
    """

    observations: Annotated[tuple[str, ...], Meta(min_length=1)]
    layout: Literal["default", "cnn"] = "default"
    context_size: Annotated[int, Meta(ge=1)] = 1
    frame_spacing: Annotated[int, Meta(ge=1)] = 1
    privileged: bool = False
    discrete: bool = False
    max_speeds: Annotated[tuple[float, ...], Meta(min_length=2, max_length=3)] = (1.0, 1.5)
    allow_reverse: bool = True
    has_stop_action: bool = False
    action_repeat: Annotated[int, Meta(ge=1)] = 1

    def __post_init__(self) -> None:
        validate_config(self)

    @property
    def simulator_keys(self) -> frozenset[str]:
        """The simulator's observation keys from which the observations are computed."""
        return frozenset(map(get_simulator_key, self.observations))

    @property
    def is_holonomic(self) -> bool:
        """Whether a continuous action has a lateral speed."""
        return len(self.max_speeds) == 3

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one env's action."""
        return () if self.discrete else (len(self.max_speeds) + self.has_stop_action,)

    def convert_actions_to_replies(self, actions: np.ndarray) -> np.ndarray:
        """Return a policy's array reply for (B, *action_shape) actions: (B,) steps, or (B, 4) velocities and STOP.

        Raises:
            InputError: If a discrete action is not a `Step`.
        """
        if self.discrete:
            if not np.isin(actions, list(Step)).all():
                raise InputError(f"actions is {actions.tolist()}; expected 0 to 3: stop, forward, left or right.")
            return actions.astype(np.int64)
        fractions = actions.astype(np.float64).clip(-1, 1)
        forward_fractions = fractions[:, 0] if self.allow_reverse else (fractions[:, 0] + 1) / 2
        replies = np.zeros((len(actions), 4))
        replies[:, 0] = forward_fractions * self.max_speeds[0]
        replies[:, 2] = fractions[:, 1] * self.max_speeds[1]
        if self.is_holonomic:
            replies[:, 1] = fractions[:, 2] * -self.max_speeds[2]  # A reply's vy is to the right.
        if self.has_stop_action:
            replies[:, 3] = fractions[:, -1]
        return replies


def parse_actions(actions: Any, expected_shape: tuple[int, ...] | None) -> np.ndarray:
    """Return an array, a tensor or a nested list of actions as an array.

    Raises:
        InputError: If `actions` has another shape or is not finite.
    """
    array = actions.numpy(force=True) if isinstance(actions, torch.Tensor) else np.asarray(actions)
    if array.shape != expected_shape or not np.isfinite(array).all():
        raise InputError(f"actions has shape {array.shape}; expected {expected_shape} finite values.")
    return array
