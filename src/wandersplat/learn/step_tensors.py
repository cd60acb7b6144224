"""The tensors in which an env returns its rewards and flags."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


class StepTensor(torch.Tensor):
    """A tensor on any device that NumPy can read, as Gymnasium's statistics and reward wrappers require.

    NumPy's operations copy it to the host. Those of torch return plain tensors, except for the four below, which
    the wrappers apply before NumPy reads the result.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(force=True), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        arrays = [value.numpy(force=True) if isinstance(value, torch.Tensor) else value for value in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def __getitem__(self, index: Any) -> "StepTensor":
        return super().__getitem__(index).as_subclass(StepTensor)

    def __iter__(self) -> Iterator["StepTensor"]:
        return (self[index] for index in range(len(self)))

    def __truediv__(self, divisor: Any) -> "StepTensor":
        return torch.div(self, divisor).as_subclass(StepTensor)

    def __rsub__(self, minuend: Any) -> "StepTensor":
        subtrahend = self.int() if self.dtype == torch.bool else self  # NumPy accepts `1 - flags`, and torch does not.
        return torch.rsub(subtrahend, minuend).as_subclass(StepTensor)


def convert_step_arrays(
    rewards: np.ndarray, terminated: np.ndarray, truncated: np.ndarray, device: torch.device
) -> tuple[StepTensor, StepTensor, StepTensor]:
    """Return (B,) rewards as float32, and both (B,) flags, on `device`."""
    reward_tensor = torch.from_numpy(rewards.astype(np.float32)).to(device, non_blocking=True)
    # Each transfer has a fixed cost, so the flags share one.
    flags = torch.from_numpy(np.array([terminated, truncated])).to(device, non_blocking=True).as_subclass(StepTensor)
    return reward_tensor.as_subclass(StepTensor), flags[0], flags[1]
