"""The smoothed camera path of a dataset video."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.polylines import compute_arc_lengths_m

MAX_FRAMES = 200_000


@dataclass(frozen=True)
class CameraPathConfig:
    """How a path is converted to camera poses.

    Attributes:
        step_m: Maximum arc length between consecutive frames.
        lookahead_m: Arc length to the point that the camera faces.
        yaw_window: Number of frames in the triangular filter that smooths the heading.
    """

    step_m: Annotated[float, Meta(ge=0.001)] = 0.05
    lookahead_m: Annotated[float, Meta(gt=0)] = 0.5
    yaw_window: Annotated[int, Meta(ge=1, le=1001)] = 9

    def __post_init__(self) -> None:
        validate_config(self, "video")


def compute_camera_path(episode: Episode, scene: Scene, config: CameraPathConfig) -> tuple[np.ndarray, np.ndarray]:
    """Compute the camera poses along an episode's reference path.

    Args:
        episode: The episode. Without a reference path, the camera stays at its start.
        scene: Its scene. If it has an occupancy map, the path first gets GN0's line-of-sight smoothing.
        config: Spacing and smoothing.

    Returns:
        (N, 3) positions on the ground, and (N,) headings in radians. The first heading is the episode's.

    Raises:
        InputError: If the path needs more than `MAX_FRAMES` frames.
    """
    from wandersplat.navmesh.grid_search import shortcut_path
    from wandersplat.navmesh.occupancy_map import GN0_SMOOTHING_MARGIN_PX

    path_m = np.array([episode.start_m]) if episode.reference_path_m is None else episode.reference_path_m
    if occupancy_map := scene.occupancy_map:
        pixels = occupancy_map.to_pixels(path_m)
        waypoints = shortcut_path(occupancy_map.squared_clearance, GN0_SMOOTHING_MARGIN_PX, pixels, math.inf)
        path_m = occupancy_map.to_world(waypoints)
    return sample_camera_poses(path_m, episode.start_heading_rad, config)


def sample_camera_poses(
    path_m: np.ndarray, start_heading_rad: float, config: CameraPathConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Resample a polyline evenly by arc length, with smoothed look-ahead headings.

    Args:
        path_m: (P, 3) polyline, with P of at least 1.
        start_heading_rad: Heading of the first pose.
        config: Spacing and smoothing.

    Returns:
        (N, 3) positions and (N,) unwrapped headings in radians, with N of at least 2.

    Raises:
        InputError: If N would exceed `MAX_FRAMES`.
    """
    arc_lengths_m = compute_arc_lengths_m(path_m)
    length_m = arc_lengths_m[-1]
    if length_m / config.step_m > MAX_FRAMES:
        raise InputError(
            f"The path of {length_m:,.0f} m needs over {MAX_FRAMES:,} frames at step_m={config.step_m:g}. "
            "Check the path, or increase video.step_m."
        )

    def interpolate_positions(distances_m: np.ndarray) -> np.ndarray:
        return np.column_stack([np.interp(distances_m, arc_lengths_m, axis) for axis in path_m.T])

    # The tolerance prevents an extra frame when the length is a multiple of the step.
    frame_count = max(2, math.ceil(length_m / config.step_m - 1e-9) + 1)
    frame_distances_m = np.linspace(0, length_m, frame_count)
    positions_m = interpolate_positions(frame_distances_m)
    directions_m = interpolate_positions(frame_distances_m + config.lookahead_m) - positions_m
    directions_m[-1] = positions_m[-1] - positions_m[-2]
    bearings_rad = np.arctan2(directions_m[:, 1], directions_m[:, 0])
    headings_rad = np.where(directions_m.any(axis=1), bearings_rad, start_heading_rad)
    headings_rad[0] = start_heading_rad
    headings_rad = _smooth_headings(np.unwrap(headings_rad), config.yaw_window // 2)
    headings_rad[0] = start_heading_rad
    return positions_m, headings_rad


def _smooth_headings(headings_rad: np.ndarray, half_window: int) -> np.ndarray:
    if len(headings_rad) <= 2 * half_window:
        return headings_rad
    weights = half_window + 1 - np.abs(np.arange(-half_window, half_window + 1))
    return np.convolve(np.pad(headings_rad, half_window, "edge"), weights / weights.sum(), "valid")
