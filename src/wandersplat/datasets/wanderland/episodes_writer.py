"""Writer for `episodes.json`."""

import json
import math
import os
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scene import Episode, Landmark
from wandersplat.datasets.wanderland.episodes import PATH_SPACING_M
from wandersplat.datasets.wanderland.frames import convert_heading_to_quaternion, transform_to_dataset
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import write_text_atomically


def write_episodes(
    path: str | os.PathLike[str],
    episodes: Iterable[Episode],
    scan: ScanAlignment | None = None,
    *,
    interpolate_paths: bool = True,
    labels: Iterable[Landmark] | None = None,
) -> None:
    """Write episodes with all ten keys of Wanderland's schema, and the further goal fields that they have.

    Args:
        path: The file to write. An existing file is replaced, atomically.
        episodes: The episodes, in the world frame.
        scan: The alignment of their scene, if it is a scan.
        interpolate_paths: Whether to fill `gt_locations`, so that a reference path is read back with a point every
            0.25 m or less. If false, it is read back unchanged.
        labels: Labelled objects of the scene, from which semantic images are computed.

    Raises:
        InputError: If an episode contains a value that is not finite, or the file cannot be written.
    """
    path = Path(path)
    goal_sets = _GoalSetTable()
    episode_lines = ",\n".join(_serialize_episode(episode, interpolate_paths, goal_sets) for episode in episodes)
    label_lines = [
        json.dumps({"id": label.id, "label": label.label, "corners": transform_to_dataset(label.corners_m).tolist()})
        for label in labels or ()
    ]
    further_lists = _format_list("goal_sets", goal_sets.lines) + _format_list("object_boxes", label_lines)
    scan_line = f'"scan": {json.dumps(scan.to_json(path.parent))},\n' if scan else ""
    # One line per episode keeps the file readable and its diffs small.
    write_text_atomically(path, f'{{{scan_line}"episodes": [\n{episode_lines}\n]{further_lists}}}\n')


def _format_list(key: str, lines: list[str]) -> str:
    return f',\n"{key}": [\n' + ",\n".join(lines) + "\n]" if lines else ""


class _GoalSetTable:
    """The distinct goal sets of a file. A set may have thousands of points, so it is stored once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indices: dict[tuple[str, bytes, bytes], int] = {}

    def add_goal_set(self, episode: Episode) -> int:
        """Return the index of the episode's goal set."""
        arrays_m = {
            name: np.asarray([] if points_m is None else points_m, np.float64).reshape(-1, 3)
            for name, points_m in (("points", episode.goal_points_m), ("object_positions", episode.object_positions_m))
        }
        key = (episode.object_category, arrays_m["points"].tobytes(), arrays_m["object_positions"].tobytes())
        if key not in self._indices:
            entry = {name: transform_to_dataset(points_m).tolist() for name, points_m in arrays_m.items()}
            self._indices[key] = len(self.lines)
            self.lines.append(json.dumps({"category": episode.object_category} | entry, allow_nan=False))
        return self._indices[key]


def _serialize_episode(episode: Episode, interpolate_path: bool, goal_sets: _GoalSetTable) -> str:
    try:
        entry = _create_entry(episode, interpolate_path)
        if episode.goal_heading_rad is not None:
            entry["goal_rotation"] = convert_heading_to_quaternion(episode.goal_heading_rad)
        if episode.object_category or episode.goal_points_m is not None:
            entry["goal_set"] = goal_sets.add_goal_set(episode)
        return json.dumps(entry, allow_nan=False, default=np.generic.item)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"Episode {episode.id} cannot be written ({error}). Its points must be finite, with three coordinates."
        ) from None


def _create_entry(episode: Episode, interpolate_path: bool) -> dict[str, Any]:
    empty_path_m = np.empty((0, 3))
    waypoints_m = empty_path_m if episode.reference_path_m is None else transform_to_dataset(episode.reference_path_m)
    dense_path_m = _interpolate_path(waypoints_m) if interpolate_path else empty_path_m
    return {
        "episode_id": episode.id,
        "scene_id": f"Urbansim/{episode.scene_id}",
        "start_position": transform_to_dataset(episode.start_m).tolist(),
        "start_rotation": convert_heading_to_quaternion(episode.start_heading_rad),
        "goals": [{"position": transform_to_dataset(episode.goal_m).tolist(), "radius": episode.goal_radius_m}],
        "geodesic_distance": episode.geodesic_distance_m,
        "reference_path": waypoints_m.tolist(),
        "gt_locations": dense_path_m.tolist(),
        "gt_steps": max(0, len(dense_path_m) - 1),
        "instruction": episode.instruction,
    }


def _interpolate_path(waypoints_m: np.ndarray) -> np.ndarray:
    """Divide each segment of a (P, 3) path into equal steps of at most `PATH_SPACING_M`."""
    segments_m = [waypoints_m[:1]]
    for start_m, end_m in pairwise(waypoints_m):
        step_count = math.ceil(math.dist(start_m, end_m) / PATH_SPACING_M)
        segments_m.append(np.linspace(start_m, end_m, step_count + 1)[1:])
    return np.concatenate(segments_m)
