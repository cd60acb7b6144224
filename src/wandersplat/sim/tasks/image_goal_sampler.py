"""Samples goal poses whose rendered view shows something recognisable."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.sampling import GoalRequest, SampledGoal, sample_headings, sample_usable_points
from wandersplat.render import Renderer, level_poses
from wandersplat.sim.sensors.mount import LEVEL_CAMERA_TO_BODY
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.sim.sensors.camera import CameraConfig

PREVIEW_PIXEL_COUNT = 96 * 54
TILE_SIDE_PX = 6
MIN_EDGE_CONTRAST = 0.07  # The second difference of luminance, from 0 to 1. Shading and smears have less.
MIN_EDGE_FRACTION = 0.1  # of the pixels of a tile that has detail
MIN_DETAIL_FRACTION = 0.35  # of the tiles of a view
MIN_MEDIAN_DEPTH_M = 1.5
MIN_SURFACE_DISTANCE_M = 0.6
MAX_NEAR_FRACTION = 0.1  # of the pixels, which show a surface that is nearer than that
MIN_OBJECT_HEIGHT_M = 0.3  # A surface that is lower is the floor.
MAX_OBJECT_DISTANCE_M = 15.0  # A surface that is further away looks the same from many positions.
MIN_OBJECT_DETAIL_FRACTION = 0.2  # of the tiles, which have detail on something other than floor or background
MAX_VIEW_ATTEMPTS = 500
LUMINANCE_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32) / 255


class ImageGoalSampler:
    """Renders a small preview of each candidate. It uses the CPU, so that a seed gives the same goals on any device.

    Args:
        request: The scene and the limits.
        camera: The camera that will take the goal images.
    """

    def __init__(self, request: GoalRequest, camera: CameraConfig) -> None:
        request.validate_splats("image_goal")
        request.validate_no_categories()
        self._request = request
        factor = math.sqrt(PREVIEW_PIXEL_COUNT / (camera.width * camera.height)) / TILE_SIDE_PX
        width, height = (TILE_SIDE_PX * max(round(factor * side_px), 1) for side_px in (camera.width, camera.height))
        self._camera = camera.intrinsics.resize(width, height)
        self._body_to_camera = camera.body_to_camera
        rays = self._camera.compute_rays()
        rays = rays if self._camera.depth_is_range else rays / rays[..., 2:]
        self._heights_per_depth = np.nan_to_num(rays @ camera.body_to_camera[:3, 2])
        self._camera_height_m = camera.mount_height_m
        # A low camera always sees the floor from nearby.
        self._min_surface_distance_m = min(MIN_SURFACE_DISTANCE_M, camera.mount_height_m)
        self._renderer = Renderer(request.scene.splats, device="cpu")

    def sample_goal(self, rng: np.random.Generator) -> SampledGoal:
        """Return a goal with its heading.

        Raises:
            InputError: If `MAX_VIEW_ATTEMPTS` consecutive views show nothing recognisable.
        """
        scene = self._request.scene
        quality = self._request.quality
        for _ in range(MAX_VIEW_ATTEMPTS):
            positions_m, nodes = sample_usable_points(scene, rng, 1, quality)
            headings_rad = sample_headings(rng, positions_m, quality)
            if quality is not None and not quality.check_recognisable_views(positions_m, headings_rad)[0]:
                continue
            if self.check_view(positions_m[0], float(headings_rad[0])):
                field = scene.ground.get_distance_field(positions_m[0], nodes[0])
                return SampledGoal(field, self._request.goal_radius_m, {"goal_heading_rad": float(headings_rad[0])})
        raise InputError(
            f"None of {MAX_VIEW_ATTEMPTS} random views of scene {scene.id} shows enough detail for task=image_goal. "
            "Check the scene with `wandersplat inspect`, or write episodes with a goal_rotation."
        )

    def check_view(self, position_m: np.ndarray, heading_rad: float) -> bool:
        """Return whether the view from a (3,) floor position has sharp detail above the floor, at some distance."""
        world_to_body = LEVEL_CAMERA_TO_BODY @ level_poses(position_m[None], np.array([heading_rad]))
        # An InteriorGS transform may have a slight scale, which a camera pose must not have.
        splats_to_camera = self._body_to_camera @ world_to_body @ np.linalg.inv(self._request.scene.world_to_splats)
        left, _, right = np.linalg.svd(splats_to_camera[:, :3, :3])
        splats_to_camera[:, :3, :3] = left @ right
        frames = self._renderer.render(splats_to_camera, self._camera)
        depth_m = frames.depth[0].numpy()
        has_surface = depth_m > 0
        is_near = has_surface & (depth_m < self._min_surface_distance_m)
        heights_m = self._camera_height_m + depth_m * self._heights_per_depth
        is_object = has_surface & (heights_m >= MIN_OBJECT_HEIGHT_M) & (depth_m <= MAX_OBJECT_DISTANCE_M)
        if is_near.mean() > MAX_NEAR_FRACTION or not is_object.any():
            return False
        is_edge = _detect_edges(frames.rgb[0].numpy() @ LUMINANCE_WEIGHTS)
        return bool(
            np.median(depth_m[is_object]) >= MIN_MEDIAN_DEPTH_M
            and _compute_detail_fraction(is_edge) >= MIN_DETAIL_FRACTION
            and _compute_detail_fraction(is_edge & is_object) >= MIN_OBJECT_DETAIL_FRACTION
        )


def _detect_edges(luminance: np.ndarray) -> np.ndarray:
    padded = np.pad(luminance, 1, mode="edge")
    contrasts = np.maximum(np.abs(np.diff(padded[1:-1], 2, axis=1)), np.abs(np.diff(padded[:, 1:-1], 2, axis=0)))
    return contrasts >= MIN_EDGE_CONTRAST


def _compute_detail_fraction(is_edge: np.ndarray) -> float:
    tiles = is_edge.reshape(len(is_edge) // TILE_SIDE_PX, TILE_SIDE_PX, -1, TILE_SIDE_PX)
    return float((tiles.mean(axis=(1, 3)) >= MIN_EDGE_FRACTION).mean())
