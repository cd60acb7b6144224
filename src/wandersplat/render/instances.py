"""Scenes that are placed inside a camera's scene, each with a rigid transform.

A camera draws one or more *parts*: its scene, which is part 0, and then its instances. Each part has its own view,
which is the camera's pose in the frame of that part's Gaussians.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wandersplat.utils.errors import InputError

MAX_INSTANCES = 63  # per camera
NO_SCENE = -1


@dataclass(frozen=True, eq=False)
class Instances:
    """K instances for each of B cameras. Their Gaussians are sorted by depth together with those of the scene.

    Attributes:
        scene_indices: (B, K) indices that `Renderer.add` returned, and -1 where a camera has fewer instances.
        instance_to_world: (B, K, 4, 4) rigid transforms from the frame of each instance's splats to the frame of the
            splats of its camera's scene, with translations in metres. Those of the index -1 are ignored.
    """

    scene_indices: ArrayLike
    instance_to_world: ArrayLike

    def compute_camera_poses(self, world_to_camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (B, K) scene indices, and the (B, K, 4, 4) transforms from each instance to its camera.

        Raises:
            InputError: If a shape does not match the (B, 4, 4) `world_to_camera`, or K exceeds MAX_INSTANCES.
        """
        from wandersplat.render.view_parameters import compose_transforms  # It imports Numba.

        indices = np.asarray(self.scene_indices)
        transforms = np.ascontiguousarray(self.instance_to_world, np.float64)
        camera_count = len(world_to_camera)
        if indices.ndim != 2 or len(indices) != camera_count or transforms.shape != (*indices.shape, 4, 4):
            raise InputError(
                f"instances has scene_indices of shape {indices.shape} and instance_to_world of shape "
                f"{transforms.shape}; expected ({camera_count}, K) and ({camera_count}, K, 4, 4)."
            )
        if indices.shape[1] > MAX_INSTANCES:
            raise InputError(f"instances has {indices.shape[1]} instances per camera; the maximum is {MAX_INSTANCES}.")
        poses = compose_transforms(world_to_camera, transforms)
        poses[indices == NO_SCENE] = np.eye(4)
        return indices, poses
