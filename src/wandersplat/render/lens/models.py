"""The inverse of each lens model: unit rays from the normalised coordinates x = (u - cx) / fx and y = (v - cy) / fy.

A ray is NaN where the lens forms no image: beyond the model's maximum angle, or where its polynomial folds over.
"""

import numpy as np
from numpy.polynomial.polynomial import polyval

MAX_FISHEYE_FOV_DEG = 200.0
MAX_DISTORTED_PINHOLE_FOV_DEG = 170.0
TABLE_LENGTH = 8192
TANGENTIAL_ITERATION_COUNT = 8


def unproject_pinhole(x: np.ndarray, y: np.ndarray, distortion: tuple[float, ...]) -> np.ndarray:
    """Return the (..., 3) rays of a pinhole with OpenCV's coefficients k1, k2, p1, p2, k3, k4, k5 and k6."""
    if any(distortion):
        x, y = _remove_distortion(x, y, distortion)
    rays = np.stack([x, y, np.ones_like(x)], axis=-1)
    return rays / np.sqrt(x * x + y * y + 1)[..., None]


def unproject_fisheye(x: np.ndarray, y: np.ndarray, distortion: tuple[float, ...]) -> np.ndarray:
    """Return the (..., 3) rays of the Kannala-Brandt model with the coefficients k1 to k4."""
    table_angles_rad = np.linspace(0, np.radians(MAX_FISHEYE_FOV_DEG / 2), TABLE_LENGTH)
    table_radii = table_angles_rad * polyval(table_angles_rad**2, (1, *distortion))
    radii = np.hypot(x, y)
    angles_rad = np.interp(radii, *_truncate_to_increasing(table_radii, table_angles_rad), right=np.nan)
    scales = np.sin(angles_rad) / np.maximum(radii, 1e-300)
    return np.stack([x * scales, y * scales, np.cos(angles_rad)], axis=-1)


def unproject_equirectangular(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the (..., 3) rays at the longitudes `x`, to the right, and the latitudes `y`, downwards, in radians."""
    return np.stack([np.cos(y) * np.sin(x), np.sin(y), np.cos(y) * np.cos(x)], axis=-1)


def _remove_distortion(
    distorted_x: np.ndarray, distorted_y: np.ndarray, distortion: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Invert the radial term by a table, and the small tangential term by fixed-point iteration."""
    k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(distortion, (0, 8 - len(distortion)))
    slopes = np.tan(np.linspace(0, np.radians(MAX_DISTORTED_PINHOLE_FOV_DEG / 2), TABLE_LENGTH))
    gains = polyval(slopes**2, (1, k1, k2, k3)) / polyval(slopes**2, (1, k4, k5, k6))
    table_radii, table_gains = _truncate_to_increasing(slopes * gains, gains)
    x = np.zeros_like(distorted_x)
    y = np.zeros_like(distorted_y)
    for _ in range(TANGENTIAL_ITERATION_COUNT if p1 or p2 else 1):
        squared_slopes = x * x + y * y
        radial_x = distorted_x - 2 * p1 * x * y - p2 * (squared_slopes + 2 * x * x)
        radial_y = distorted_y - 2 * p2 * x * y - p1 * (squared_slopes + 2 * y * y)
        radii = np.hypot(radial_x, radial_y)
        pixel_gains = np.interp(radii, table_radii, table_gains)
        x = radial_x / pixel_gains
        y = radial_y / pixel_gains
    return np.where(radii <= table_radii[-1], x, np.nan), y


def _truncate_to_increasing(radii: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the longest prefixes of two tables in which `radii` increases."""
    length = np.argmin(np.append(np.diff(radii) > 0, False)) + 1
    return radii[:length], values[:length]
