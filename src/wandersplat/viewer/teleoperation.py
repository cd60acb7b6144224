"""An agent that a user controls, with the camera and the collision model of a simulation config."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from wandersplat.datasets.scene import Scene
from wandersplat.navmesh import Ground
from wandersplat.navmesh.editing.level_surface import compute_level_surface
from wandersplat.report.floor_levels import HEIGHT_TOLERANCE_M, CellType, FloorLevel
from wandersplat.report.top_down_view import OVERLAY_PALETTE, get_splat_scale
from wandersplat.report.viewpoints import select_viewpoints
from wandersplat.sim.collision import snap_scene_points
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.viewer.teleoperation_crowd import TeleoperationCrowd

GROUND_PIXEL_TOLERANCE_M = 0.15  # A pixel whose surface is this close to the ground's height shows the ground.
# A position on the edge of the ground can round into an empty cell, so the cells at these offsets count too.
EDGE_OFFSETS_M = 1e-4 * np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)])


def create_floor_level(ground: Ground, z_m: float) -> FloorLevel:
    """Return the level at the floor height `z_m`, as the viewer and an exported map show it."""
    heights_m, is_main_region = compute_level_surface(ground, z_m)
    return FloorLevel(
        z_m=float(z_m),
        heights_m=heights_m,
        is_main_region=is_main_region,
        corner_m=ground.corner_m,
        cell_m=ground.cell_m,
    )


class TeleoperationAgent:
    """One agent in one scene. It starts at an unobstructed pose on the main region.

    Args:
        scene: The scene, with its Gaussians.
        simulation: Gives the camera, the step sizes and the collision model.
        device: The render device.

    Attributes:
        scene: The scene.
        simulation: The config.
        renderer: A renderer that holds only this scene.
        scene_index: Index of `scene` in `renderer`.
        position_m: (3,) world position on the ground. `set_pose` changes it.
        heading_rad: Counter-clockwise from +X.
        collided: Whether the last step was obstructed.
        step_count: Number of calls of `execute_step`.

    Raises:
        InputError: If the scene does not support the collision model, or the device is unavailable.
    """

    def __init__(self, scene: Scene, simulation: SimulationConfig, *, device: str) -> None:
        self.scene = scene
        self.simulation = simulation
        self._collision_model = simulation.collision.create_model(scene)
        self.renderer = SceneRenderer(simulation, device=device)
        self.scene_index = self.renderer.add_scene(scene)
        self.step_count = 0
        self.reset_pose()

    def reset_pose(self) -> None:
        """Move to the initial pose."""
        positions_m, headings_rad = select_viewpoints(self.scene.ground, 1)
        self.set_pose(positions_m[0], headings_rad[0])
        self._floor_level = create_floor_level(self.scene.ground, self.position_m[2])

    def replace_scene(self, scene: Scene, *, scale_factor: float = 1.0) -> None:
        """Continue near the same position in an edited version of the scene, `scale_factor` times as large."""
        if scene.splats is not self.scene.splats:
            self.renderer.remove_scene(self.scene_index)
            self.scene_index = self.renderer.add_scene(scene)
        self.scene = scene
        self._collision_model = self.simulation.collision.create_model(scene)
        position_m = scale_factor * self.position_m
        self._floor_level = create_floor_level(scene.ground, position_m[2])
        if not self.teleport_to_point(position_m[:2]):
            self.reset_pose()

    def get_floor_level(self) -> FloorLevel:
        """Return the floor level that the agent is on. The same object is returned until the agent leaves it."""
        level = self._floor_level
        nearby_heights_m = level.heights_m[level.find_cells(self.position_m[:2] + EDGE_OFFSETS_M)]
        is_on_surface = (np.abs(nearby_heights_m - self.position_m[2]) <= HEIGHT_TOLERANCE_M).any()
        if not (is_on_surface or level.contains_positions(self.position_m)):
            self._floor_level = create_floor_level(self.scene.ground, self.position_m[2])
        return self._floor_level

    def move_to_level(self, z_m: float) -> bool:
        """Move to the nearest position on the floor level at a height, and return whether there is one."""
        level = create_floor_level(self.scene.ground, z_m)
        heights_m = np.where(np.abs(level.heights_m - z_m) <= HEIGHT_TOLERANCE_M, level.heights_m, np.nan)
        diagonal_m = level.cell_m * math.hypot(*heights_m.shape)
        position_m = replace(level, heights_m=heights_m).find_nearest_position(
            self.position_m[:2], max_shift_m=diagonal_m
        )
        if position_m is not None:
            self._floor_level = level
            self.set_pose(position_m, self.heading_rad)
        return position_m is not None

    def set_pose(self, position_m: np.ndarray, heading_rad: float, *, collided: bool = False) -> None:
        """Set the exact pose, such as a recorded one. `position_m` is a (3,) world position on the ground."""
        self.position_m = position_m
        self.heading_rad = float(heading_rad)
        self.collided = collided
        self._node: int | None = None  # The next step snaps the position, which determines the node.
        self._crowd: TeleoperationCrowd | None = None

    def get_crowd(self) -> TeleoperationCrowd | None:
        """Return the config's pedestrians, if it has any. They are spawned again after each `set_pose`."""
        if self._crowd is None and self.simulation.pedestrians.count:
            _, nodes = snap_scene_points(self.scene, self.position_m[None], max_shift_m=self.simulation.max_shift_m)
            self._crowd = TeleoperationCrowd(self.simulation, self.scene.ground, self.position_m, int(nodes[0]))
        return self._crowd

    def find_position(self, point_xy_m: np.ndarray) -> np.ndarray | None:
        """Return the (3,) position on the current floor level for a (2,) point, or None if none is in range.

        A point on walkable ground stays on it. Any other point moves to the main region, if that is in range.
        """
        level = self.get_floor_level()
        main_level = replace(level, heights_m=np.where(level.is_main_region, level.heights_m, np.nan))
        max_shift_m = self.simulation.max_shift_m
        for searched_level, shift_m in ((level, 0.0), (main_level, max_shift_m), (level, max_shift_m)):
            position_m = searched_level.find_nearest_position(point_xy_m, max_shift_m=shift_m)
            if position_m is not None:
                return position_m
        return None

    def teleport_to_point(self, point_xy_m: np.ndarray) -> bool:
        """Move to the result of `find_position`, and return whether there is one."""
        position_m = self.find_position(point_xy_m)
        if position_m is not None:
            self.set_pose(position_m, self.heading_rad)
        return position_m is not None

    def execute_step(self, *, forward_steps: int = 0, left_turns: int = 0) -> None:
        """Translate and then turn, by multiples of the robot's step sizes. Either count may be negative."""
        if self._node is None:
            max_shift_m = self.simulation.max_shift_m
            snapped_m, snapped_nodes = snap_scene_points(self.scene, self.position_m[None], max_shift_m=max_shift_m)
            self.position_m = snapped_m[0]
            self._node = int(snapped_nodes[0])

        # The node is carried between steps, as in the simulator, because it identifies the level where levels overlap.
        robot = self.simulation.robot
        direction = np.array([math.cos(self.heading_rad), math.sin(self.heading_rad)])
        translation_m = forward_steps * robot.forward_step_m * direction
        crowd = self.get_crowd()
        free_fraction = crowd.compute_free_fraction(self.position_m, translation_m) if crowd else 1.0
        positions_m, nodes, collided = self._collision_model.move_agents(
            self.position_m[None], np.array([self._node]), free_fraction * translation_m[None]
        )
        if crowd:
            crowd.advance_pedestrians(self.position_m, positions_m[0])
        self.step_count += 1
        self.position_m = positions_m[0]
        self._node = int(nodes[0])
        self.collided = bool(collided[0]) or free_fraction < 1
        self.heading_rad = math.remainder(self.heading_rad + left_turns * math.radians(robot.turn_step_deg), math.tau)

    def tint_walkable_pixels(self, rgb: np.ndarray, depth_m: np.ndarray) -> np.ndarray:
        """Return the (H, W, 3) uint8 camera image with its pixels on the ground tinted, given its (H, W) depth."""
        overlay_rgba = OVERLAY_PALETTE[self._classify_pixels(depth_m)].astype(np.float32)
        alpha = overlay_rgba[..., 3:] / 255
        return (rgb + alpha * (overlay_rgba[..., :3] - rgb)).astype(np.uint8)

    def find_visible_point(self, image_fractions: tuple[float, float]) -> np.ndarray | None:
        """Return the (3,) world point at fractions of the camera image's width and height, or None if it is empty."""
        depths_m = self.renderer.render_views(
            self.position_m[None], np.array([self.heading_rad]), self.scene_index, output="surface"
        ).depth
        depth_m = depths_m[0].cpu().numpy()
        size_px = np.array(depth_m.shape[::-1])
        column, row = np.minimum(image_fractions * size_px, size_px - 1).astype(int)
        return self._unproject_depth(depth_m)[row, column] if depth_m[row, column] > 0 else None

    def _classify_pixels(self, depth_m: np.ndarray) -> np.ndarray:
        """Return the (H, W) `CellType` of the surface at each pixel of a depth image."""
        points_m = self._unproject_depth(depth_m)
        level = self.get_floor_level()
        cells = level.find_cells(points_m)
        is_on_ground = np.abs(points_m[..., 2] - level.heights_m[cells]) < GROUND_PIXEL_TOLERANCE_M
        return np.where(is_on_ground, level.cell_types[cells], CellType.BLOCKED)

    def _unproject_depth(self, depth_m: np.ndarray) -> np.ndarray:
        """Return the (H, W, 3) world point of each pixel of a depth image."""
        camera_to_body = np.linalg.inv(self.simulation.robot.camera.body_to_camera)
        points_body_m = (depth_m[..., None] * self._depth_rays) @ camera_to_body[:3, :3].T + camera_to_body[:3, 3]

        # The body's axes are orthonormal in the frame of the Gaussians, which may be scaled relative to the world.
        splat_scale = get_splat_scale(self.scene)
        forward = splat_scale * (math.cos(self.heading_rad), math.sin(self.heading_rad))
        forward /= np.linalg.norm(forward)
        body_axes = np.eye(3)
        body_axes[:2, :2] = np.array([forward, (-forward[1], forward[0])]) / splat_scale
        return self.position_m + points_body_m @ body_axes

    @cached_property
    def _depth_rays(self) -> np.ndarray:
        """The (H, W, 3) point in the camera frame of each pixel at a depth of 1, or zero where the lens has no ray."""
        camera = self.simulation.robot.camera.intrinsics
        rays = camera.compute_rays()
        return np.nan_to_num(rays if camera.depth_is_range else rays / rays[..., 2:])
