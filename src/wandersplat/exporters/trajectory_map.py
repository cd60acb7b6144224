"""Top-down images of an episode's trajectory on the walkable map."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from wandersplat.runs.records import EpisodeRecord
from wandersplat.runs.social_metrics import LEVEL_SEPARATION_M, POSE_CHANNEL

if TYPE_CHECKING:
    from wandersplat.navmesh import Ground

SUPERSAMPLING = 3  # Pillow does not anti-alias lines.
BLOCKED_RGBA = (20, 24, 32, 190)
WALKABLE_RGBA = (235, 235, 228, 235)
REFERENCE_PATH_RGB = (150, 150, 150)
TRAJECTORY_RGB = (30, 110, 235)
GOAL_RGB = (20, 160, 70)
AGENT_RGB = (235, 70, 40)
PEDESTRIAN_RGB = (150, 60, 200)
PEDESTRIAN_RADIUS_PX = 3
GOAL_RADIUS_PX = 3
ROUTE_MARGIN_M = 1.5
AGENT_RADIUS_PX = 7
MAX_AGENT_RADIUS_FRACTION = 0.06  # of the image's longer side
AGENT_CORNER_ANGLES_RAD = np.radians([0, 145, -145])


class TrajectoryMap:
    """The floor level of an episode's start, with +X to the right and +Y up.

    Args:
        ground: The scene's ground.
        record: The episode.
        side_px: Length of the image's longer side.
        is_cropped: Whether to show only a square around the trajectory and the reference path, and not all ground.
    """

    def __init__(self, ground: Ground, record: EpisodeRecord, *, side_px: int, is_cropped: bool = False) -> None:
        self._trajectory = record.trajectory
        self._pedestrian_poses = record.channels.get(POSE_CHANNEL)
        is_walkable, corner_m = ground.get_walkable_mask(record.trajectory.positions_m[0, 2])
        if is_cropped:
            route_m = np.concatenate([record.trajectory.positions_m, record.reference_path_m, record.goal_m[None]])
            is_walkable, corner_m = _crop_to_points(is_walkable, corner_m, ground.cell_m, route_m[:, :2])
        self._agent_radius_px = min(AGENT_RADIUS_PX, MAX_AGENT_RADIUS_FRACTION * side_px) * SUPERSAMPLING
        row_count, column_count = is_walkable.shape
        pixels_per_cell = side_px * SUPERSAMPLING / max(row_count, column_count)
        self._pixels_per_m = pixels_per_cell / ground.cell_m
        self._top_left_m = np.add(corner_m, (0, row_count * ground.cell_m))

        cell_colors = np.array([BLOCKED_RGBA, WALKABLE_RGBA], np.uint8)[is_walkable[::-1].astype(np.intp)]
        size_px = (round(column_count * pixels_per_cell), round(row_count * pixels_per_cell))
        self._background = Image.fromarray(cell_colors).resize(size_px)
        canvas = ImageDraw.Draw(self._background)
        canvas.line(self._convert_to_pixels(record.reference_path_m), REFERENCE_PATH_RGB, SUPERSAMPLING)
        # A circle of the goal radius would be misleading, because success is measured around walls.
        corners_px = GOAL_RADIUS_PX * SUPERSAMPLING * np.array([[-1], [1]])
        for goal_px in self._convert_to_pixels(record.all_goals_m):
            canvas.ellipse((goal_px + corners_px).ravel().tolist(), GOAL_RGB)

    def render_step(self, step: int) -> Image.Image:
        """Return an RGBA image of the trajectory up to `step`, with the agent's pose there."""
        image = self._background.copy()
        canvas = ImageDraw.Draw(image)
        trajectory_px = self._convert_to_pixels(self._trajectory.positions_m[: step + 1])
        canvas.line(trajectory_px, TRAJECTORY_RGB, 2 * SUPERSAMPLING, joint="curve")
        if self._pedestrian_poses is not None:
            poses = self._pedestrian_poses[step]
            is_on_floor = np.abs(poses[:, 2] - self._trajectory.positions_m[step, 2]) < LEVEL_SEPARATION_M
            corners_px = PEDESTRIAN_RADIUS_PX * SUPERSAMPLING * np.array([[-1], [1]])
            for centre_px in self._convert_to_pixels(poses[is_on_floor]):
                canvas.ellipse((centre_px + corners_px).ravel().tolist(), PEDESTRIAN_RGB)
        x_px, y_px = trajectory_px[-1]
        radius_px = self._agent_radius_px
        angles_rad = self._trajectory.headings_rad[step] + AGENT_CORNER_ANGLES_RAD
        corners_px = [(x_px + radius_px * np.cos(angle), y_px - radius_px * np.sin(angle)) for angle in angles_rad]
        canvas.polygon(corners_px, AGENT_RGB)
        return image.reduce(SUPERSAMPLING)

    def _convert_to_pixels(self, points_m: np.ndarray) -> list[tuple[float, float]]:
        offsets_px = (points_m[:, :2] - self._top_left_m) * self._pixels_per_m
        return [(x, -y) for x, y in offsets_px.tolist()]


def _crop_to_points(
    is_walkable: np.ndarray, corner_m: np.ndarray, cell_m: float, points_xy_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the square part of a mask that covers (N, 2) points with a margin, and that part's corner."""
    grid_xy = ((points_xy_m - corner_m) / cell_m).clip(0, is_walkable.shape[::-1])
    side_cells = math.ceil(np.ptp(grid_xy, axis=0).max() + 2 * ROUTE_MARGIN_M / cell_m)
    min_cell = np.rint((grid_xy.min(axis=0) + grid_xy.max(axis=0) - side_cells) / 2).astype(int)
    cropped_image = Image.fromarray(is_walkable).crop((*min_cell.tolist(), *(min_cell + side_cells).tolist()))
    return np.asarray(cropped_image), corner_m + min_cell * cell_m
