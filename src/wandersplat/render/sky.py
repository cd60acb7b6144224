"""A background that varies with the elevation of each ray."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wandersplat.utils.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class Sky:
    """A gradient behind the Gaussians, which is linear in the sine of a ray's elevation. It has no depth.

    Attributes:
        horizon: RGB at and below the horizon, from 0 to 1.
        zenith: RGB straight up, from 0 to 1.
        up: The (3,) upward direction in the frame of the splats, or one such row for each scene index.

    Raises:
        InputError: If a colour is out of range, or `up` has the wrong shape.
    """

    horizon: Sequence[float]
    zenith: Sequence[float]
    up: ArrayLike = (0.0, 0.0, 1.0)

    def __post_init__(self) -> None:
        for name, color in (("horizon", self.horizon), ("zenith", self.zenith)):
            if np.shape(color) != (3,) or not all(0 <= channel <= 1 for channel in color):
                raise InputError(f"Sky.{name} is {color}; expected three RGB values, from 0 to 1.")
        if np.shape(self.up)[-1:] != (3,) or np.ndim(self.up) > 2:
            raise InputError(f"Sky.up has shape {np.shape(self.up)}; expected (3,), or a row of 3 for each scene.")

    def get_up_vectors(self, scene_indices: np.ndarray) -> np.ndarray:
        """Return the (B, 3) upward directions of (B,) scenes.

        Raises:
            InputError: If `up` has no row for a scene.
        """
        up_vectors = np.asarray(self.up, np.float64)
        if up_vectors.ndim == 1:
            return np.tile(up_vectors, (len(scene_indices), 1))
        if scene_indices.max(initial=-1) >= len(up_vectors):
            raise InputError(f"Sky.up has {len(up_vectors)} rows; expected one for scene index {scene_indices.max()}.")
        return up_vectors[scene_indices]
