"""Gymnasium spaces and observations, derived from the simulator's `observation_specs`."""

import math
import string
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from wandersplat.learn.interface import AgentInterface, get_simulator_key
from wandersplat.policies.recurrent import encode_depths
from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec
from wandersplat.utils.errors import InputError, require_extra

with require_extra("learn"):
    from gymnasium import spaces

MAX_MAGNITUDE = 1e4  # Bounds every float observation, because Gymnasium's checker rejects infinite bounds.
MAX_ENCODED_TEXT_LENGTH = 4096
POLAR_GOAL_NAME = "goal_polar"
CATEGORY_ID_KEY = "object_category_id"
CATEGORY_ID_BIT_COUNT = 31


class UnicodeText(spaces.Text):
    """Contains every string. Gymnasium can flatten only those of up to 4,096 printable ASCII characters."""

    def __init__(self) -> None:
        super().__init__(MAX_ENCODED_TEXT_LENGTH, min_length=0, charset=string.printable)

    def contains(self, x: Any) -> bool:
        """Return whether `x` is a string."""
        return isinstance(x, str)


class VariableArray(spaces.Space[np.ndarray]):
    """NumPy arrays of one dtype, in whose `axis_lengths` None marks an axis of any length."""

    def __init__(self, axis_lengths: tuple[int | None, ...], dtype: Any) -> None:
        super().__init__(None, dtype)
        self.axis_lengths = axis_lengths

    @property
    def is_np_flattenable(self) -> bool:
        """False, because the size varies."""
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> np.ndarray:
        """Return an array of zeros and ones, with 1 to 8 elements along each variable axis."""
        shape = [length or int(self.np_random.integers(1, 9)) for length in self.axis_lengths]
        return self.np_random.integers(2, size=shape).astype(self.dtype)

    def contains(self, x: Any) -> bool:
        """Return whether `x` is an array with the dtype and the fixed lengths."""
        if not isinstance(x, np.ndarray) or x.dtype != self.dtype or x.ndim != len(self.axis_lengths):
            return False
        return all(expected in (None, actual) for expected, actual in zip(self.axis_lengths, x.shape, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VariableArray) and (self.axis_lengths, self.dtype) == (other.axis_lengths, other.dtype)


class ObservationConverter:
    """Converts the simulator's batches to the observations of a vector env.

    Floats become float32, and an RGB history of one frame loses its time axis. A batch of strings or of arrays whose
    shape varies is a tuple.

    Args:
        interface: Gives the names and the layout.
        specs: The simulator's specs.
        tensor_device: The device of the returned tensors, or None for NumPy arrays.

    Attributes:
        space: The observation space of one env.

    Raises:
        InputError: If the layout is `cnn`, and an observation is not a numeric array of fixed shape.
    """

    def __init__(
        self, interface: AgentInterface, specs: Mapping[str, ObservationSpec], tensor_device: torch.device | None
    ) -> None:
        self._is_cnn_layout = interface.layout == "cnn"
        self._tensor_device = tensor_device
        self._sources: dict[str, tuple[str, ObservationSpec]] = {}
        self.space = spaces.Dict()
        for name in sorted(interface.observations):
            key = get_simulator_key(name)
            # torch does not accept a dot in the name of a module, and the libraries name an encoder after its input.
            output_name = name.replace(".", "_") if self._is_cnn_layout else name
            self._sources[output_name] = key, specs[key]
            self.space[output_name] = self._create_space(name, specs[key])

    def convert_batch(self, batch: ObservationBatch, env_count: int) -> dict[str, Any]:
        """Return the observations of `env_count` envs by name. The batch's rendered tensors may be modified."""
        observations: dict[str, Any] = {}
        for name, (key, spec) in self._sources.items():
            values = batch[key]
            if not spec.is_stackable:
                observations[name] = tuple(_convert_unstackable(value, self.space[name]) for value in values)
                continue
            if isinstance(values, float):
                values = np.full(env_count, values)
            if name == POLAR_GOAL_NAME:
                values = _convert_to_polar(values)
            if isinstance(values, np.ndarray):
                values = torch.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values)
            elif values.is_floating_point():
                values = values.float().clamp_max_(MAX_MAGNITUDE)
            if self._is_cnn_layout:
                values = _convert_to_cnn_layout(key, spec, values)
            elif _has_single_frame(spec):
                values = values.squeeze(1)
            if self._tensor_device is None:
                observations[name] = values.numpy(force=True)
            else:
                observations[name] = values.to(self._tensor_device, non_blocking=True)
        return observations

    def _create_space(self, name: str, spec: ObservationSpec) -> spaces.Space:
        dtype: Any = np.dtype(spec.dtype)
        if not spec.is_stackable:
            if self._is_cnn_layout:
                raise InputError(f"observations contains {name!r}, which has no fixed shape, as layout='cnn' requires.")
            is_text = dtype.kind == "U"
            return UnicodeText() if is_text else VariableArray(spec.shape, np.float32 if dtype.kind == "f" else dtype)
        shape: Any = spec.shape[1:] if _has_single_frame(spec) else spec.shape
        if name == POLAR_GOAL_NAME:
            shape = (3,)
        if self._is_cnn_layout:
            if spec.is_rgb:
                return spaces.Box(0, 255, (3 * math.prod(shape[:-3]), *shape[-3:-1]), np.uint8)
            if _is_depth(name, spec):
                return spaces.Box(0, 255, (1, *shape), np.uint8)
            if _is_id_image(spec):
                return spaces.Box(0, 255, (3, *shape), np.uint8)
            length = CATEGORY_ID_BIT_COUNT if name == CATEGORY_ID_KEY else math.prod(shape)
            return spaces.Box(-MAX_MAGNITUDE, MAX_MAGNITUDE, (length,), np.float32)
        if dtype.kind == "f":
            # Rendered floats are distances.
            return spaces.Box(0 if spec.requires_rendering else -MAX_MAGNITUDE, MAX_MAGNITUDE, shape, np.float32)
        if dtype.kind == "b":
            return spaces.Box(0, 1, shape, dtype)
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def _has_single_frame(spec: ObservationSpec) -> bool:
    return spec.is_rgb and len(spec.shape) == 4 and spec.shape[0] == 1


def _is_depth(key: str, spec: ObservationSpec) -> bool:
    return key.rpartition(".")[2] == "depth" and len(spec.shape) == 2


def _is_id_image(spec: ObservationSpec) -> bool:
    return spec.requires_rendering and len(spec.shape) == 2 and np.dtype(spec.dtype) == np.int32


def _convert_to_cnn_layout(key: str, spec: ObservationSpec, values: torch.Tensor) -> torch.Tensor:
    if spec.is_rgb:
        return values.movedim(-1, -3).flatten(1, -3)  # The frames of a history become further channels.
    if _is_depth(key, spec):
        return encode_depths(values)[:, None]
    # An id is a hash, whose magnitude has no meaning and which float32 would round.
    if _is_id_image(spec):
        return torch.stack([values & 255, values >> 8 & 255, values >> 16 & 255], dim=1).to(torch.uint8)
    if key == CATEGORY_ID_KEY:
        values = values[:, None] >> torch.arange(CATEGORY_ID_BIT_COUNT, device=values.device) & 1
    return values.reshape(len(values), -1).float()


def _convert_to_polar(goals_m: np.ndarray | torch.Tensor) -> np.ndarray:
    """Return the (B, 3) distance, and cosine and sine of the bearing, of (B, 2) forward and left coordinates."""
    goals_m = goals_m.numpy(force=True) if isinstance(goals_m, torch.Tensor) else goals_m
    bearings_rad = np.arctan2(goals_m[:, 1], goals_m[:, 0])
    return np.column_stack([np.hypot(*goals_m.T), np.cos(bearings_rad), np.sin(bearings_rad)])


def _convert_unstackable(value: Any, space: spaces.Space) -> Any:
    if not isinstance(space, VariableArray):
        return value or ""
    if value is None:
        return np.zeros([length or 0 for length in space.axis_lengths], space.dtype)
    return np.asarray(value, space.dtype)
