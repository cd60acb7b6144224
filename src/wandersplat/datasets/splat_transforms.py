"""Rotation of splats between the frames of datasets."""

import numpy as np

from wandersplat.splats import Splats
from wandersplat.splats.transforms import transform_splats


def rotate_splats(splats: Splats, rotation: np.ndarray) -> Splats:
    """Rotate splats about the origin, so that a camera with the same rotation renders the same image.

    Args:
        splats: The Gaussians, which are not modified.
        rotation: (3, 3) rotation matrix that acts on column vectors.
    """
    transform = np.eye(4)
    transform[:3, :3] = rotation
    return transform_splats(splats, transform)
