"""Batched rotations. Quaternions are (4, N) arrays in the order w, x, y, z, and an N of 1 broadcasts."""

from enum import IntEnum

import numpy as np


class Axis(IntEnum):
    """A coordinate axis."""

    X = 0
    Y = 1
    Z = 2


def create_axis_quats(axis: Axis, angles_rad: np.ndarray) -> np.ndarray:
    """Return the (4, N) rotations about `axis` by the (N,) `angles_rad`, with the dtype of the angles."""
    half_angles_rad = angles_rad / 2
    quats = np.zeros((4, len(angles_rad)), angles_rad.dtype)
    quats[0] = np.cos(half_angles_rad)
    quats[1 + axis] = np.sin(half_angles_rad)
    return quats


def multiply_quats(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the (4, N) Hamilton products, which rotate by `right` and then by `left`."""
    left_w, left_x, left_y, left_z = left
    right_w, right_x, right_y, right_z = right
    w = left_w * right_w - left_x * right_x - left_y * right_y - left_z * right_z
    x = left_w * right_x + left_x * right_w + left_y * right_z - left_z * right_y
    y = left_w * right_y - left_x * right_z + left_y * right_w + left_z * right_x
    z = left_w * right_z + left_x * right_y - left_y * right_x + left_z * right_w
    return np.stack([w, x, y, z])


def rotate_vectors(quats: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate (3, N) `vectors` by the (4, N) unit quaternions `quats`."""
    doubled_cross_products = 2 * _compute_cross_products(quats[1:], vectors)
    return vectors + quats[0] * doubled_cross_products + _compute_cross_products(quats[1:], doubled_cross_products)


def _compute_cross_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    x = left[1] * right[2] - left[2] * right[1]
    y = left[2] * right[0] - left[0] * right[2]
    z = left[0] * right[1] - left[1] * right[0]
    return np.stack([x, y, z])
