"""The labelled objects of a scene, their categories and their boxes."""

import zlib
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wandersplat.datasets.gn_matrix.labels import load_labels
from wandersplat.datasets.instructions import format_label
from wandersplat.datasets.scene import Landmark, Scene

MIN_EDGE_M = 1e-3

_default_labels: WeakKeyDictionary[Scene, tuple[Landmark, ...]] = WeakKeyDictionary()


def normalize_category(label: str) -> str:
    """Return the category of a label: `Floor_lamp` becomes `floor lamp`."""
    return format_label(label).lower()


def compute_category_id(category: str) -> int:
    """Return the positive int32 that stands for a category in semantic images. It is the same in every scene."""
    return zlib.crc32(normalize_category(category).encode()) >> 1 or 1


def read_scene_labels(scene: Scene, path: Path) -> tuple[Landmark, ...]:
    """Read a file in the format of InteriorGS's `labels.json`, whose boxes are in the frame of the scene's file.

    Raises:
        InputError: If the file is missing or invalid.
    """
    scale = scene.alignment.scale if scene.alignment else 1.0
    world_to_file = scene.world_to_splats.copy()
    world_to_file[:3, 3] += scene.splats.offset
    return tuple(load_labels(path, world_to_file, scale))


def list_objects(scene: Scene) -> tuple[Landmark, ...]:
    """Return the scene's labelled objects, followed by the inserted ones.

    Raises:
        InputError: If the scene's `labels_path` is used and is invalid.
    """
    if scene.labels is not None or scene.labels_path is None:
        return (*(scene.labels or ()), *scene.inserted_objects)
    if scene not in _default_labels:
        _default_labels[scene] = read_scene_labels(scene, scene.labels_path)
    return (*_default_labels[scene], *scene.inserted_objects)


class OrientedBox(NamedTuple):
    """A box in the world frame.

    Attributes:
        centre_m: (3,) its centre.
        axes: (3, 3) its orthonormal axes, as columns. The last one is the nearest to +Z.
        half_sizes_m: (3,) half of its side along each axis.
    """

    centre_m: np.ndarray
    axes: np.ndarray
    half_sizes_m: np.ndarray

    @classmethod
    def from_corners(cls, corners_m: np.ndarray) -> "OrientedBox":
        """Return the box of (8, 3) corners in any order. It encloses them even if they do not form a box."""
        offsets_m = corners_m - corners_m[0]
        directions = np.eye(3)  # These complete the axes of a box without volume.
        axes = []
        for _ in range(2):
            # Of the offsets from a corner, the shortest is an edge.
            lengths_m = np.linalg.norm(offsets_m, axis=1)
            if lengths_m.max() >= MIN_EDGE_M:
                edge = offsets_m[np.argmin(np.where(lengths_m >= MIN_EDGE_M, lengths_m, np.inf))]
            else:
                edge = directions[np.linalg.norm(directions, axis=1).argmax()]
            axes.append(edge / np.linalg.norm(edge))
            projection = np.eye(3) - np.outer(axes[-1], axes[-1])
            offsets_m = offsets_m @ projection
            directions = directions @ projection
        matrix = np.column_stack([*axes, np.cross(*axes)])
        matrix = matrix[:, np.argsort(np.abs(matrix[2]))]
        matrix[:, 2] *= np.sign(matrix[2, 2])
        local_m = corners_m @ matrix
        return cls(matrix @ (local_m.min(axis=0) + local_m.max(axis=0)) / 2, matrix, np.ptp(local_m, axis=0) / 2)

    def transform_to_local(self, points_m: np.ndarray) -> np.ndarray:
        """Return the coordinates of (..., 3) world points along the axes, from the centre."""
        return (points_m - self.centre_m) @ self.axes
