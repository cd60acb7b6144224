"""Conversion of the simulator's batched observations to the dict form and the tensor form (docs/policies.md).

Both forms derive from the sensors' `ObservationSpec`s, so a new sensor needs no code here.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from wandersplat.policies.base import Observation
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec
from wandersplat.sim.sensors.rig import SensorRig

if TYPE_CHECKING:
    import torch


def convert_to_dicts(batch: ObservationBatch) -> list[Observation]:
    """Return one dict of NumPy and Python values for each env. Arrays are views of the batch, not copies.

    Args:
        batch: It must contain `session_id`. A value of None in a list omits the key from that env's dict.
    """
    env_count = len(batch["session_id"])
    columns: list[Any] = []
    optional_keys = []
    for key, values in batch.items():
        if isinstance(values, float):
            values = repeat(values, env_count)
        elif isinstance(values, list):
            if not isinstance(values[0], str):
                optional_keys.append(key)
        else:
            array = values if isinstance(values, np.ndarray) else values.numpy(force=True)
            values = array.tolist() if array.ndim == 1 else array
        columns.append(values)
    observations = [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]
    for key in optional_keys:
        for observation in observations:
            if observation[key] is None:
                del observation[key]
    return observations


class TensorConverter:
    """Converts batches to the tensor form, without a loop over envs and without waiting for the device.

    Each stackable key that is not metadata becomes a tensor on `device`, and floats become float32.

    Args:
        specs: The spec of each key of the batches.
        device: Device of the tensors.
        normalize: Whether RGB images become float32 in [0, 1].
    """

    def __init__(self, specs: Mapping[str, ObservationSpec], *, device: torch.device, normalize: bool) -> None:
        self._device = device
        self._vector_specs: dict[str, ObservationSpec] = {}
        self._other_keys: list[str] = []
        self._normalized_keys: list[str] = []
        for key, spec in specs.items():
            if spec.is_metadata or not spec.is_stackable:
                continue
            if len(spec.shape) <= 1 and np.dtype(spec.dtype).kind == "f":
                self._vector_specs[key] = spec
            else:
                self._other_keys.append(key)
            if normalize and spec.is_rgb:
                self._normalized_keys.append(key)

    def convert_batch(self, batch: ObservationBatch) -> Observation:
        """Return the tensor form of `batch`."""
        converted = dict(batch)
        host_vector_keys = []
        for key in self._vector_specs:
            if isinstance(batch[key], np.ndarray):
                host_vector_keys.append(key)
            elif not isinstance(batch[key], float):
                converted[key] = self._copy_to_device(batch[key])
        if host_vector_keys:
            converted.update(self._copy_vectors_to_device(batch, host_vector_keys))
        for key in self._other_keys:
            converted[key] = self._copy_to_device(batch[key])
        for key in self._normalized_keys:
            converted[key] = converted[key] / 255
        return converted

    def _copy_vectors_to_device(self, batch: ObservationBatch, keys: list[str]) -> dict[str, torch.Tensor]:
        """Transfer all small float arrays as one matrix, because each transfer has a fixed cost."""
        blocks = [batch[key] if batch[key].ndim == 2 else batch[key][:, None] for key in keys]
        matrix = self._copy_to_device(np.concatenate(blocks, axis=1, dtype=np.float32))
        tensors = {}
        start_column = 0
        for key, block in zip(keys, blocks, strict=True):
            end_column = start_column + block.shape[1]
            is_scalar = not self._vector_specs[key].shape
            tensors[key] = matrix[:, start_column] if is_scalar else matrix[:, start_column:end_column]
            start_column = end_column
        return tensors

    def _copy_to_device(self, values: np.ndarray | torch.Tensor) -> torch.Tensor:
        import torch

        tensor = torch.from_numpy(np.ascontiguousarray(values)) if isinstance(values, np.ndarray) else values
        dtype = torch.float32 if tensor.dtype.is_floating_point else tensor.dtype
        if tensor.dtype == dtype and tensor.device == self._device:  # `to` would release the GIL even then.
            return tensor
        # A transfer to the host must block, or the policy could read the tensor before it is complete.
        return tensor.to(self._device, dtype, non_blocking=tensor.is_cpu)


def stack_dicts(
    observations: list[Observation],
    *,
    device: torch.device,
    normalize: bool,
    specs: Mapping[str, ObservationSpec] | None = None,
) -> Observation:
    """Convert observations in the dict form to the tensor form.

    Args:
        observations: One or more dicts, such as those that a wrapper or a server receives.
        device: Device of the tensors.
        normalize: Whether RGB images become float32 in [0, 1].
        specs: The sensors' specs. A key that neither these nor a built-in sensor describes is stacked if its values
            are numeric and equal in shape.
    """
    known_specs = {**_get_builtin_specs(), **(specs or {})}
    keys = dict.fromkeys(key for observation in observations for key in observation)
    if "goal" in keys:
        keys["ref_path"] = None  # The dict form omits it for episodes without a path, and the tensor form does not.
    batch: ObservationBatch = {}
    stacked_specs = {}
    for key in keys:
        values = [observation.get(key) for observation in observations]
        spec = known_specs.get(key)
        is_stackable = spec.is_stackable if spec else _are_stackable(values)
        if key == "dt":
            batch[key] = values[0]
        elif is_stackable:
            batch[key] = np.array(values)
            is_metadata = spec is not None and spec.is_metadata
            stacked_specs[key] = ObservationSpec(batch[key].shape[1:], batch[key].dtype, is_metadata=is_metadata)
        else:
            batch[key] = values
    return TensorConverter(stacked_specs, device=device, normalize=normalize).convert_batch(batch)


@cache
def _get_builtin_specs() -> dict[str, ObservationSpec]:
    return SensorRig(SimulationConfig()).available_specs


def _are_stackable(values: list[Any]) -> bool:
    is_numeric = all(isinstance(value, np.ndarray | np.number | np.bool_ | int | float) for value in values)
    return is_numeric and len({np.shape(value) for value in values}) == 1
