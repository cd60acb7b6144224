"""Detects the Gaussians that represent sky, fog or distant scenery, and so have no meaningful position."""

import numpy as np
from scipy.spatial.transform import Rotation

from wandersplat.splats import Splats

MAX_MINOR_SIGMA_M = 0.4
MAX_MAJOR_SIGMA_M = 4.0
# A Gaussian is coarse if its middle sigma exceeds both this length and this quantile of the scene.
MIN_COARSE_SIGMA_M = 0.15
COARSE_QUANTILE = 0.8
# A coarse Gaussian belongs to a captured surface if the 3 x 3 x 3 blocks around it contain enough fine Gaussians.
BLOCK_SIZE_M = 0.6
MIN_FINE_COUNT = 4
# A Gaussian with a smaller vertical sigma may be part of a floor, however coarse it is.
MAX_FLOOR_SIGMA_M = 0.1


def find_background(splats: Splats, rotation: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the background Gaussians.

    Args:
        splats: Gaussians in metres.
        rotation: (3, 3) rotation from their frame to the world.
    """
    first_m, second_m, third_m = splats.scales.T
    smaller_m = np.minimum(first_m, second_m)
    larger_m = np.maximum(first_m, second_m)
    middle_m = np.maximum(smaller_m, np.minimum(larger_m, third_m))
    is_valid = (np.minimum(smaller_m, third_m) <= MAX_MINOR_SIGMA_M) & (
        np.maximum(larger_m, third_m) <= MAX_MAJOR_SIGMA_M
    )
    if not is_valid.any():
        return ~is_valid
    quantile_m = np.quantile(middle_m[is_valid], COARSE_QUANTILE)
    is_coarse = is_valid & (middle_m > max(MIN_COARSE_SIGMA_M, quantile_m))

    key_strides = np.array([1 << 42, 1 << 21, 1])
    with np.errstate(all="ignore"):
        keys = np.floor(splats.means @ (rotation.T / BLOCK_SIZE_M).astype(np.float32)).astype(np.int64) @ key_strides
    fine_keys, block_counts = np.unique(keys[is_valid & ~is_coarse], return_counts=True)
    cumulative_counts = np.append(0, np.cumsum(block_counts))
    coarse_keys, coarse_blocks = np.unique(keys[is_coarse], return_inverse=True)
    fine_counts = np.zeros(len(coarse_keys), np.int64)
    for offset in np.ndindex(3, 3):  # The three blocks of a column have consecutive keys.
        column_keys = coarse_keys + np.subtract(offset, 1) @ key_strides[:2]
        fine_counts += cumulative_counts[np.searchsorted(fine_keys, column_keys + 2)]
        fine_counts -= cumulative_counts[np.searchsorted(fine_keys, column_keys - 1)]
    coarse_axes = Rotation.from_quat(splats.quats[is_coarse][:, [1, 2, 3, 0]]).as_matrix()
    vertical_sigmas_m = np.linalg.norm(rotation[2] @ coarse_axes * splats.scales[is_coarse], axis=1)
    is_valid[is_coarse] = (fine_counts[coarse_blocks] >= MIN_FINE_COUNT) | (vertical_sigmas_m <= MAX_FLOOR_SIGMA_M)
    return ~is_valid
