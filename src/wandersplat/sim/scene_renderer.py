"""Rendering of agents' views and of top-down views, from poses in the world frame."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from wandersplat.datasets.scene import Scene
from wandersplat.navmesh.occupancy_map import OccupancyMap
from wandersplat.pedestrians.instances import PedestrianInstancer
from wandersplat.render import Camera, Renderer, Sky, level_poses
from wandersplat.render.instances import Instances
from wandersplat.render.lens.plan import Optics
from wandersplat.render.view_parameters import compose_transforms
from wandersplat.sim.config import RendererConfig, SimulationConfig
from wandersplat.sim.sensors.base import ViewOutput, Views
from wandersplat.sim.sensors.mount import LEVEL_CAMERA_TO_BODY

CEILING_CUT_M = 2.0  # Height of a top-down camera above the floor.
MAX_LOADED_SCENES = 4096


class SceneRenderer:
    """A `Renderer` that holds a pool of scenes and takes poses on their ground. Threads may share it.

    Args:
        config: Gives the default camera and the background.
        device: `auto`, `cpu` or a CUDA device.
    """

    def __init__(self, config: SimulationConfig, *, device: str = "auto") -> None:
        self.renderer = Renderer(device=device, render_mode=config.renderer.mode)
        self._pedestrian_instancer = PedestrianInstancer(self.renderer)
        self._camera = config.robot.camera.intrinsics
        self._body_to_camera = config.robot.camera.body_to_camera
        self._world_to_splats = np.empty((MAX_LOADED_SCENES, 4, 4))
        self._splats_to_world = np.empty((MAX_LOADED_SCENES, 4, 4))
        self._background = _create_background(config.renderer, up_vectors=self._splats_to_world[:, 2, :3])
        # The (3,) factors of the scenes whose world frame is scaled relative to their Gaussians, by scene index.
        self._splat_scales: dict[int, np.ndarray] = {}

    @property
    def device(self) -> torch.device:
        """The device of the rendered frames."""
        return self.renderer.device

    def add_scene(self, scene: Scene) -> int:
        """Upload the Gaussians of `scene`, and return its scene index."""
        scene_index = self.renderer.add(scene.splats)
        world_to_splats = scene.world_to_splats
        self._splat_scales.pop(scene_index, None)
        if scene.occupancy_map is not None and (scene.occupancy_map.splat_scale != 1).any():
            # A camera must be rigid, so the scale is applied to its position and heading instead of its matrix.
            self._splat_scales[scene_index] = scene.occupancy_map.splat_scale
            world_to_splats = world_to_splats / np.append(scene.occupancy_map.splat_scale, 1.0)
        self._world_to_splats[scene_index] = world_to_splats
        self._splats_to_world[scene_index] = np.linalg.inv(world_to_splats)
        return scene_index

    def remove_scene(self, scene_index: int) -> None:
        """Release the Gaussians of a scene. Its index may then be reused."""
        self.renderer.remove(scene_index)

    def create_pedestrian_instances(self, poses: np.ndarray) -> Instances:
        """Return the `instances` of `render_views` for (B, K, 6) rows of the channel `pedestrians`."""
        return self._pedestrian_instancer.create_instances(poses)

    def render_views(
        self,
        positions_m: np.ndarray,
        headings_rad: np.ndarray,
        scene_indices: np.ndarray | int,
        *,
        output: ViewOutput = "color",
        camera: Optics | Sequence[Optics] | None = None,
        body_to_camera: np.ndarray | None = None,
        instances: Instances | None = None,
        idle_callback: Callable[[], None] = lambda: None,
    ) -> Views:
        """Render the views of sensors on level bodies. Every sensor's rendering passes through this method.

        Args:
            positions_m: (B, 3) world positions of the bodies, on the ground.
            headings_rad: (B,) headings, counter-clockwise from +X.
            scene_indices: (B,) scene index of each view, or one index for all.
            output: What to render.
            camera: Intrinsics, as `Renderer.render` takes them. By default, those of the primary camera.
            body_to_camera: (4, 4) or (B, 4, 4) transforms from the body frame (x forward, y left, z up) to the
                camera frame. By default, the mount of the primary camera.
            instances: Further scenes in each view, with transforms to the world frame.
            idle_callback: Called while this thread waits for the device. It must not use the renderer.
        """
        scene_indices = np.full(len(positions_m), scene_indices)
        if self._splat_scales:
            positions_m, headings_rad = self._scale_poses(positions_m, headings_rad, scene_indices)
        splats_to_world = self._splats_to_world.take(scene_indices, axis=0)
        mount = self._body_to_camera if body_to_camera is None else body_to_camera
        poses = mount @ _compute_world_to_body(positions_m, headings_rad) @ splats_to_world
        options: dict[str, Any] = {"scene_indices": scene_indices, "idle_callback": idle_callback}
        if instances is not None:
            options["instances"] = self._transform_instances(instances, scene_indices)
        camera = camera or self._camera
        if output == "color":
            frames = self.renderer.render(poses, camera, self._background, **options)
            return Views(frames.rgb, frames.depth)
        if output == "depth":
            return Views(None, self.renderer.render_depth(poses, camera, **options))
        surface = self.renderer.render_surface(poses, camera, **options)
        return Views(None, surface.depth, surface.instance_ids)

    def render_map_view(self, occupancy_map: OccupancyMap, scene_index: int) -> np.ndarray:
        """Return a (H, W, 3) uint8 top-down view whose pixels coincide with those of `occupancy_map`."""
        height, width = occupancy_map.image.shape
        centre_pixel = np.array([[width - 1, height - 1]]) / 2
        centre_m = occupancy_map.to_world(centre_pixel)[0]
        return self.render_top_down(centre_m, (width, height), occupancy_map.cell_m, scene_index, is_rotated=True)

    def render_top_down(
        self,
        centre_m: np.ndarray,
        size_px: tuple[int, int],
        pixel_size_m: float,
        scene_index: int,
        *,
        is_rotated: bool = False,
    ) -> np.ndarray:
        """Render an orthographic view of a floor, from below its ceiling.

        Args:
            centre_m: (3,) world point on the floor at the centre of the image.
            size_px: Width and height of the image.
            pixel_size_m: Side length of a pixel.
            scene_index: The scene.
            is_rotated: Whether the image is rotated by 180 degrees. Otherwise +X is right and +Y is up.

        Returns:
            (H, W, 3) uint8 RGB.
        """
        camera_to_world = np.diag([-1.0, 1, -1, 1] if is_rotated else [1.0, -1, -1, 1])
        camera_to_world[:3, 3] = np.multiply(centre_m, self._splat_scales.get(scene_index, 1.0))
        camera_to_world[2, 3] += CEILING_CUT_M
        camera = Camera(width=size_px[0], height=size_px[1], focal_px=1 / pixel_size_m, orthographic=True)
        splats_to_camera = np.linalg.inv(camera_to_world) @ self._splats_to_world[scene_index]
        frames = self.renderer.render(splats_to_camera[None], camera, self._background, scene_indices=[scene_index])
        return frames.rgb[0].cpu().numpy()

    def _transform_instances(self, instances: Instances, scene_indices: np.ndarray) -> Instances:
        """Return `instances` with transforms to the frame of each scene's Gaussians. A scale only moves them."""
        instance_to_world = np.array(instances.instance_to_world, np.float64)
        for scene_index, scale in self._splat_scales.items():
            instance_to_world[scene_indices == scene_index, :, :3, 3] *= scale
        if instance_to_world.shape[::3] != (len(scene_indices), 4) or instance_to_world.shape[2] != 4:
            raise ValueError(f"instance_to_world has shape {instance_to_world.shape}, expected (B, K, 4, 4).")
        return Instances(
            instances.scene_indices, compose_transforms(self._world_to_splats[scene_indices], instance_to_world)
        )

    def _scale_poses(
        self, positions_m: np.ndarray, headings_rad: np.ndarray, scene_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the poses in the scaled frame of each scene. Those in scenes without a scale are unchanged."""
        positions_m = np.array(positions_m, np.float64)
        headings_rad = np.array(headings_rad, np.float64)
        for row, scene_index in enumerate(scene_indices.tolist()):
            scale = self._splat_scales.get(scene_index)
            if scale is not None:
                positions_m[row] *= scale
                heading_rad = headings_rad[row]
                headings_rad[row] = math.atan2(scale[1] * math.sin(heading_rad), scale[0] * math.cos(heading_rad))
        return positions_m, headings_rad


def _create_background(config: RendererConfig, up_vectors: np.ndarray) -> float | tuple[float, float, float] | Sky:
    """Return the renderer's background. `up_vectors` is a view, so a `Sky` includes the scenes that are added later."""
    if config.zenith_color is None:
        return config.background_color or config.background
    horizon_color = config.background_color or (config.background,) * 3
    return Sky(horizon=horizon_color, zenith=config.zenith_color, up=up_vectors)


def _compute_world_to_body(positions_m: np.ndarray, headings_rad: np.ndarray) -> np.ndarray:
    """Return the (B, 4, 4) transforms to the frames of level bodies."""
    # NumPy may round the sine of a strided array differently, which would change the image.
    return LEVEL_CAMERA_TO_BODY @ level_poses(np.asarray(positions_m, np.float64), np.ascontiguousarray(headings_rad))
