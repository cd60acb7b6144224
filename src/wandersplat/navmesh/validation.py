"""Conversion of callers' arrays to the dtypes that the kernels are compiled for.

Kernels do not check bounds, so shapes are checked here.
"""

from typing import NoReturn

import numpy as np


def to_index_array(name: str, values: np.ndarray, length: int | None = None) -> np.ndarray:
    """Return `values` as a contiguous (B,) int64 array.

    Raises:
        ValueError: If it is not one-dimensional, or `length` is not None and differs from B.
    """
    values = np.ascontiguousarray(values, np.int64)
    if values.ndim != 1 or length not in (None, len(values)):
        raise ValueError(f"{name} has shape {values.shape}, expected ({'B' if length is None else length},).")
    return values


def to_float_matrix(name: str, values: np.ndarray, row_count: int, column_count: int) -> np.ndarray:
    """Return `values` as a contiguous float64 array.

    Raises:
        ValueError: If its shape is not (row_count, column_count).
    """
    values = np.ascontiguousarray(values, np.float64)
    if values.shape != (row_count, column_count):
        raise ValueError(f"{name} has shape {values.shape}, expected {(row_count, column_count)}.")
    return values


def raise_invalid_position(agent: int, positions_m: np.ndarray, nodes: np.ndarray) -> NoReturn:
    """Raise the `ValueError` for an agent whose position does not lie on its node."""
    raise ValueError(
        f"Position {positions_m[agent]} is not on node {nodes[agent]}. "
        "Pass a pair that `snap_points`, `sample_points` or `move_agents` of this ground returned."
    )
