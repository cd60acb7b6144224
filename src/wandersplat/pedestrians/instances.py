"""The conversion of logged pedestrian poses to the renderer's instances."""

import math
import threading

import numpy as np

from wandersplat.pedestrians.appearance import STANDING_FRAME, WALK_FRAME_COUNT, create_pedestrian_splats
from wandersplat.pedestrians.config import APPEARANCE_COUNT
from wandersplat.render import Renderer
from wandersplat.render.instances import NO_SCENE, Instances
from wandersplat.runs.social_metrics import APPEARANCE, GAIT_PHASE, HEADING
from wandersplat.utils.jit import jit_cached

FRAME_COUNT = STANDING_FRAME + 1


class PedestrianInstancer:
    """Adds each frame of each appearance to a renderer's pool, when it is first needed. Thread-safe."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._scene_indices = np.full(APPEARANCE_COUNT * FRAME_COUNT, NO_SCENE)
        self._lock = threading.Lock()

    def create_instances(self, poses: np.ndarray) -> Instances:
        """Return the instances of (B, K, 6) rows of the pose channel, with transforms to the world frame."""
        asset_indices = np.empty(poses.shape[:2], np.int64)
        transforms = np.zeros((*poses.shape[:2], 4, 4))
        _convert_poses(np.ascontiguousarray(poses, np.float64), asset_indices, transforms)
        if self._scene_indices.take(asset_indices).min(initial=0) == NO_SCENE:
            self._add_assets(np.unique(asset_indices))
        return Instances(self._scene_indices.take(asset_indices), transforms)

    def _add_assets(self, asset_indices: np.ndarray) -> None:
        with self._lock:
            for asset_index in asset_indices.tolist():
                if self._scene_indices[asset_index] == NO_SCENE:
                    splats = create_pedestrian_splats(*divmod(asset_index, FRAME_COUNT))
                    self._scene_indices[asset_index] = self._renderer.add(splats)


@jit_cached(nogil=False, boundscheck=True)
def _convert_poses(poses: np.ndarray, asset_indices: np.ndarray, transforms: np.ndarray) -> None:
    for row in range(len(poses)):
        for index in range(poses.shape[1]):
            phase = poses[row, index, GAIT_PHASE]
            frame = STANDING_FRAME if phase < 0 else int(phase * WALK_FRAME_COUNT) % WALK_FRAME_COUNT
            asset_indices[row, index] = int(poses[row, index, APPEARANCE]) % APPEARANCE_COUNT * FRAME_COUNT + frame
            cos = math.cos(poses[row, index, HEADING])
            sin = math.sin(poses[row, index, HEADING])
            transforms[row, index, 0, 0] = cos
            transforms[row, index, 0, 1] = -sin
            transforms[row, index, 1, 0] = sin
            transforms[row, index, 1, 1] = cos
            transforms[row, index, 2, 2] = 1
            transforms[row, index, 3, 3] = 1
            for axis in range(3):
                transforms[row, index, axis, 3] = poses[row, index, axis]
