"""The positions on the ground that are near an object, and from which a camera sees it."""

import itertools
import math

import numpy as np
from scipy.spatial import ConvexHull

from wandersplat.datasets.objects import OrientedBox
from wandersplat.datasets.scan.detail_volume import BLOCK_SIDE, VOXEL_OPACITY, DetailVolume, build_detail_volume
from wandersplat.datasets.scene import Scene
from wandersplat.splats.composition import select_splats

VIEWPOINT_SPACING_M = 0.125
MIN_VIEWPOINT_SEPARATION_M = 0.04
MAX_OBJECT_SIDE_M = 20.0  # A larger box describes a room or a building.
VOXEL_M = 0.05
BOX_MARGIN_M = 0.05  # A surface this near to a box belongs to its object.
# An object belongs to a floor if its bottom is in this range of heights above that floor.
BOTTOM_HEIGHT_RANGE_M = (-0.5, 2.2)
# Rays aim at this lattice in a box, whose half sizes are 1.
TARGET_LATTICE = np.array(list(itertools.product((-0.7, 0.0, 0.7), repeat=3)))
MIN_VISIBLE_RAY_COUNT = 2
MIN_TRANSMITTANCE = 0.5  # from the camera to the box
MIN_OBJECT_OPACITY = 0.3  # inside the box
VIEWPOINTS_PER_BATCH = 128
_UNIT_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class ViewpointFinder:
    """Finds viewpoints on the main region of one scene. The result depends on neither the device nor the renderer.

    Args:
        scene: A scene with its Gaussians.
        eye_height_m: Height of the camera above the ground. It may face in any direction.
        max_distance_m: Maximum horizontal distance from a viewpoint to the footprint of a box.
    """

    def __init__(self, scene: Scene, *, eye_height_m: float, max_distance_m: float) -> None:
        self._scene = scene
        self._eye_height_m = eye_height_m
        self._max_distance_m = max_distance_m
        self._splats_to_world = np.linalg.inv(scene.world_to_splats)
        rotation = self._splats_to_world[:3, :3].astype(np.float32)
        self._means_m = rotation @ scene.splats.means.T + self._splats_to_world[:3, 3:].astype(np.float32)
        self._reaches_m = 2 * np.maximum.reduce(scene.splats.scales.T)

    def find_viewpoints(self, box: OrientedBox) -> tuple[np.ndarray, np.ndarray]:
        """Return the (V, 3) positions and (V,) nodes of an object's viewpoints, of which there may be none."""
        if 2 * box.half_sizes_m.max() > MAX_OBJECT_SIDE_M:
            return np.empty((0, 3)), np.empty(0, np.int64)
        positions_m, nodes = self._list_candidates(box)
        if not len(nodes):
            return positions_m, nodes
        eyes_m = positions_m + np.array([0, 0, self._eye_height_m])
        volume = self._build_volume(np.vstack([eyes_m, _compute_corners(box, BOX_MARGIN_M)]))
        batches_m = np.array_split(eyes_m, math.ceil(len(eyes_m) / VIEWPOINTS_PER_BATCH))
        is_visible = np.concatenate([_check_visibility(volume, batch_m, box) for batch_m in batches_m])
        return positions_m[is_visible], nodes[is_visible]

    def _list_candidates(self, box: OrientedBox) -> tuple[np.ndarray, np.ndarray]:
        """Return a lattice of walkable positions around a box, with further ones on the boundary of that area."""
        corners_m = _compute_corners(box, 1e-4)  # The margin gives every footprint an area.
        footprint_m = corners_m[ConvexHull(corners_m[:, :2]).vertices, :2]
        extent_m = self._max_distance_m + VIEWPOINT_SPACING_M
        ranges_m = zip(footprint_m.min(axis=0) - extent_m, footprint_m.max(axis=0) + extent_m, strict=True)
        lattice_m = np.meshgrid(*(np.arange(start_m, end_m, VIEWPOINT_SPACING_M) for start_m, end_m in ranges_m))
        points_m = np.column_stack([coordinates_m.ravel() for coordinates_m in lattice_m])
        offsets_m = _compute_footprint_offsets(footprint_m, points_m)
        distances_m = np.hypot(*offsets_m.T)
        points_m -= offsets_m * (1 - self._max_distance_m / np.maximum(distances_m, self._max_distance_m))[:, None]
        points_m = points_m[distances_m <= extent_m]

        ground = self._scene.ground
        bottom_m = corners_m[:, 2].min()
        query_m = np.column_stack([points_m, np.full(len(points_m), bottom_m)])
        positions_m, nodes = ground.snap_points(query_m, max_shift_m=VIEWPOINT_SPACING_M)
        distances_m = np.hypot(*_compute_footprint_offsets(footprint_m, positions_m[:, :2]).T)
        heights_m = bottom_m - positions_m[:, 2]
        is_valid = (ground.get_regions(nodes) == 0) & (distances_m <= self._max_distance_m + 1e-6)
        is_valid &= heights_m == heights_m.clip(*BOTTOM_HEIGHT_RANGE_M)
        indices = np.flatnonzero(is_valid)
        cells = np.floor(positions_m[indices] / MIN_VIEWPOINT_SEPARATION_M)
        indices = indices[np.unique(cells, axis=0, return_index=True)[1]]
        return positions_m[indices], nodes[indices]

    def _build_volume(self, points_m: np.ndarray) -> DetailVolume:
        """Return the opacities in the bounding box of (N, 3) points."""
        min_corner_m = points_m.min(axis=0) - VOXEL_M
        max_corner_m = points_m.max(axis=0) + VOXEL_M
        is_near = np.ones(len(self._reaches_m), bool)
        for coordinates_m, min_m, max_m in zip(
            self._means_m, min_corner_m.tolist(), max_corner_m.tolist(), strict=True
        ):
            is_near &= np.abs(coordinates_m - (min_m + max_m) / 2) <= self._reaches_m + (max_m - min_m) / 2
        splats = select_splats(self._scene.splats, np.flatnonzero(is_near))
        return build_detail_volume(splats, self._splats_to_world, min_corner_m, max_corner_m, VOXEL_M)


def _compute_corners(box: OrientedBox, margin_m: float) -> np.ndarray:
    return box.centre_m + (_UNIT_CORNERS * (box.half_sizes_m + margin_m)) @ box.axes.T


def _compute_footprint_offsets(footprint_m: np.ndarray, points_m: np.ndarray) -> np.ndarray:
    """Return the offsets of (N, 2) points from a counter-clockwise convex (V, 2) polygon. They are 0 inside it."""
    edges_m = np.roll(footprint_m, -1, axis=0) - footprint_m
    offsets_m = points_m[:, None] - footprint_m
    is_outside = (edges_m[:, 0] * offsets_m[..., 1] < edges_m[:, 1] * offsets_m[..., 0]).any(axis=1)
    fractions = ((offsets_m * edges_m).sum(axis=2) / np.square(edges_m).sum(axis=1)).clip(0, 1)
    offsets_m -= fractions[..., None] * edges_m
    nearest_edges = np.square(offsets_m).sum(axis=2).argmin(axis=1)
    return offsets_m[np.arange(len(points_m)), nearest_edges] * is_outside[:, None]


def _check_visibility(volume: DetailVolume, eyes_m: np.ndarray, box: OrientedBox) -> np.ndarray:
    """Return whether enough rays from each of (B, 3) eyes reach the box, and hit something inside it."""
    targets_m = box.centre_m + (TARGET_LATTICE * box.half_sizes_m) @ box.axes.T
    directions = targets_m - eyes_m[:, None]
    directions /= np.linalg.norm(directions, axis=2, keepdims=True) + 1e-9
    half_sizes_m = box.half_sizes_m + BOX_MARGIN_M
    origins_m = box.transform_to_local(eyes_m)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        slab_distances_m = np.array([(side * half_sizes_m - origins_m) / (directions @ box.axes) for side in (-1, 1)])
    entries_m = np.nanmax(slab_distances_m.min(axis=0), axis=2, keepdims=True)
    exits_m = np.nanmin(slab_distances_m.max(axis=0), axis=2, keepdims=True)

    distances_m = np.arange(VOXEL_M / 2, exits_m.max(), VOXEL_M, dtype=np.float32)
    starts = ((eyes_m - volume.corner_m) / VOXEL_M).astype(np.float32).T[:, :, None, None]
    steps = np.moveaxis(directions / VOXEL_M, 2, 0).astype(np.float32)[..., None]
    blocks, offsets = np.divmod((starts + steps * distances_m).astype(np.int32), BLOCK_SIDE)
    # Only samples beyond the box can be outside the volume.
    block_indices = volume.block_indices.take(np.ravel_multi_index(blocks, volume.block_indices.shape, mode="clip"))
    voxel_indices = ((block_indices * BLOCK_SIDE + offsets[0]) * BLOCK_SIDE + offsets[1]) * BLOCK_SIDE + offsets[2]
    transmittances = 1 - volume.voxels[voxel_indices, VOXEL_OPACITY]
    is_before_box = distances_m < entries_m
    is_unoccluded = transmittances.prod(axis=2, where=is_before_box) >= MIN_TRANSMITTANCE
    is_hit = transmittances.prod(axis=2, where=~is_before_box & (distances_m <= exits_m)) <= 1 - MIN_OBJECT_OPACITY
    return (is_unoccluded & is_hit).sum(axis=1) >= MIN_VISIBLE_RAY_COUNT
