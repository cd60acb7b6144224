"""Conversion of episodes in an InteriorGS scene to the rows of a GN-Matrix split."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wandersplat.datasets.gn_matrix.map_frame import read_map_frame
from wandersplat.datasets.instructions import InstructionGenerator, format_label
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.navmesh.occupancy_map import OccupancyMap
from wandersplat.utils.polylines import compute_arc_lengths_m


def create_split_rows(
    directory: Path, scene: Scene, episodes: Sequence[Episode], instruction_generator: InstructionGenerator
) -> list[dict[str, Any]]:
    """Create one row for each episode, with every column but `split`.

    `instruction` names the object at the goal, and `grounded_instruction` describes the path from the start heading.

    Args:
        directory: The scene directory.
        scene: The scene loaded from it.
        episodes: Episodes with reference paths on the scene's ground.
        instruction_generator: Supplies both instructions.
    """
    frame = read_map_frame(directory)
    rows = []
    for episode in episodes:
        assert scene.occupancy_map is not None and episode.reference_path_m is not None
        pixels = _rasterize_path(scene.occupancy_map, episode.start_m, episode.reference_path_m)
        path_m = frame.to_world(pixels)
        heading_rad = episode.start_heading_rad
        target = instruction_generator.find_nearest_landmark(episode.goal_m[None])
        path_description = instruction_generator.describe_path(episode.reference_path_m, heading_rad)
        row = {
            "scene": directory.absolute().name,
            "trajectory_id": episode.id,
            "label_ins_id": target.id if target else "",
            "label_label": target.label if target else "",
            "instruction": f"Find the {format_label(target.label)}." if target else path_description,
            "grounded_instruction": path_description,
            "start_facing_unit_dx": math.cos(heading_rad),
            "start_facing_unit_dy": math.sin(heading_rad),
            "start_facing_heading_degrees": math.degrees(heading_rad),
        }
        for axis, coordinates_m, coordinates_px in zip("xy", path_m.T.tolist(), pixels.T.tolist(), strict=True):
            row[f"start_world_{axis}"] = coordinates_m[0]
            row[f"goal_world_{axis}"] = coordinates_m[-1]
            row[f"path_raster_world_{axis}"] = coordinates_m
            row[f"path_raster_pixel_{axis}"] = coordinates_px
            row[f"label_goal_pixel_{axis}"] = coordinates_px[-1]
        rows.append(row)
    return rows


def _rasterize_path(occupancy_map: OccupancyMap, start_m: np.ndarray, reference_path_m: np.ndarray) -> np.ndarray:
    """Return (P, 2) pixels along a collision-free version of a path, about one pixel apart."""
    path_m = np.vstack([start_m, occupancy_map.build_safe_path(reference_path_m)])
    arc_lengths_m = compute_arc_lengths_m(path_m)
    sample_count = math.ceil(arc_lengths_m[-1] / occupancy_map.pixel_size_m.min()) + 1
    samples_m = np.linspace(0, arc_lengths_m[-1], sample_count)
    points_m = np.column_stack([np.interp(samples_m, arc_lengths_m, axis) for axis in path_m.T[:2]])
    pixels = occupancy_map.to_pixels(points_m)
    # A start on the border of the ground can be in a blocked pixel, where GN0's agent would be trapped.
    pixels[:1] = occupancy_map.find_walkable_pixels(points_m[:1])
    return pixels
