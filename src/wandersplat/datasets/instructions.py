"""Rule-based instructions that describe a path by its turns and by the labelled objects beside it."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.scene import Episode, Landmark
from wandersplat.utils.polylines import compute_arc_lengths_m, resample_polyline, simplify_polyline

if TYPE_CHECKING:
    from wandersplat.navmesh import Ground

SIMPLIFICATION_TOLERANCE_M = 0.45  # between the path and a straight segment
MIN_SEGMENT_LENGTH_M = 0.7
SEGMENT_MARGIN_POINTS = 3  # An object next to the end of a segment is not passed.
MIN_RISE_M = 0.5  # A segment goes up or down if it exceeds both this height difference and the gradient below.
MIN_GRADIENT = 0.15

MAX_LANDMARK_DISTANCE_M = 1.5
MIN_LANDMARK_SIZE_M = 0.4
MIN_LANDMARK_TOP_M = 0.3  # above the floor, which excludes rugs
MAX_LANDMARK_BOTTOM_M = 1.5  # above the floor, which excludes ceiling lamps
CONTACT_TOLERANCE_M = 0.09  # If the body gets this close to an object, no wall is between them.

EXCLUDED_LABELS = frozenset({"wall", "floor", "ceiling", "room", "other", "others", "unknown", "object"})
_TURN_PHRASES_BY_MIN_ANGLE_DEG = {150: "turn around", 55: "turn {side}", 20: "bear {side}"}


class InstructionGenerator:
    """Generates instructions for paths in one scene.

    Args:
        ground: The scene's ground, which decides whether a wall hides an object.
        landmarks: The objects that instructions may name.
        body_radius_m: Radius of the body that `ground` was built for.
    """

    def __init__(self, ground: Ground, landmarks: Iterable[Landmark] = (), *, body_radius_m: float) -> None:
        self._ground = ground
        self._contact_distance_m = body_radius_m + CONTACT_TOLERANCE_M
        self._landmarks = [landmark for landmark in landmarks if landmark.label.strip().lower() not in EXCLUDED_LABELS]
        corners_m = np.array([landmark.corners_m for landmark in self._landmarks]).reshape(-1, 8, 3)
        self._lower_bounds_m = corners_m.min(axis=1)
        self._upper_bounds_m = corners_m.max(axis=1)

    def add_instructions(self, episodes: Iterable[Episode]) -> list[Episode]:
        """Return copies of `episodes` whose instructions describe their reference paths."""
        return [
            replace(episode, instruction=self.describe_path(np.asarray(episode.reference_path_m)))
            for episode in episodes
        ]

    def describe_path(self, path_m: np.ndarray, heading_rad: float | None = None) -> str:
        """Return one sentence for each straight segment of a path, and one for the stop.

        Args:
            path_m: (P, 3) points on the ground.
            heading_rad: The start heading. If None, the agent is assumed to face along the path.
        """
        goal_landmark = self.find_nearest_landmark(path_m[-1:])
        mentioned_labels = {goal_landmark.label} if goal_landmark else set()
        sentences = []
        for start_index, end_index in pairwise(_find_turn_indices(path_m)):
            segment_m = path_m[start_index : end_index + 1]
            displacement_m = segment_m[-1] - segment_m[0]
            segment_heading_rad = math.atan2(displacement_m[1], displacement_m[0])
            turn_phrase = _describe_turn(heading_rad, segment_heading_rad)
            heading_rad = segment_heading_rad

            sentence = _describe_translation(segment_m)
            if turn_phrase:
                sentence = f"{turn_phrase} and {sentence}"
            interior_points_m = resample_polyline(segment_m)[SEGMENT_MARGIN_POINTS:-SEGMENT_MARGIN_POINTS]
            landmark = self.find_nearest_landmark(interior_points_m, excluded_labels=mentioned_labels)
            if landmark:
                mentioned_labels.add(landmark.label)
                sentence += f", past the {format_label(landmark.label)} on your {_get_side(segment_m, landmark)}"
            sentences.append(f"{sentence[0].upper()}{sentence[1:]}.")
        sentences.append(f"Stop by the {format_label(goal_landmark.label)}." if goal_landmark else "Stop there.")
        return " ".join(sentences)

    def find_nearest_landmark(self, points_m: np.ndarray, excluded_labels: Container[str] = ()) -> Landmark | None:
        """Return the nearest object that the body can reach in a straight line from one of `points_m`, if any.

        Args:
            points_m: (P, 3) points on the ground.
            excluded_labels: Labels of objects to ignore.
        """
        if len(points_m) == 0 or not self._landmarks:
            return None
        nearest_landmark = None
        nearest_distance_m = MAX_LANDMARK_DISTANCE_M
        for landmark in self._find_candidate_landmarks(points_m):
            if landmark.label in excluded_labels:
                continue
            offsets_m = _compute_footprint_offsets(points_m, landmark.corners_m)
            distances_m = np.hypot(offsets_m[:, 0], offsets_m[:, 1])
            point_index = distances_m.argmin()
            is_nearer = distances_m[point_index] < nearest_distance_m
            if is_nearer and self._is_reachable(landmark, points_m[point_index], offsets_m[point_index]):
                nearest_landmark = landmark
                nearest_distance_m = distances_m[point_index]
        return nearest_landmark

    def _find_candidate_landmarks(self, points_m: np.ndarray) -> list[Landmark]:
        """Return the conspicuous objects whose bounding boxes are close to that of `points_m`."""
        floor_height_m = points_m[:, 2].mean()
        gaps_m = np.maximum(self._lower_bounds_m - points_m.max(axis=0), points_m.min(axis=0) - self._upper_bounds_m)
        is_candidate = gaps_m[:, :2].max(axis=1) < MAX_LANDMARK_DISTANCE_M
        is_candidate &= self._upper_bounds_m[:, 2] > floor_height_m + MIN_LANDMARK_TOP_M
        is_candidate &= self._lower_bounds_m[:, 2] < floor_height_m + MAX_LANDMARK_BOTTOM_M
        is_candidate &= (self._upper_bounds_m - self._lower_bounds_m).max(axis=1) > MIN_LANDMARK_SIZE_M
        return [self._landmarks[index] for index in np.flatnonzero(is_candidate)]

    def _is_reachable(self, landmark: Landmark, point_m: np.ndarray, offset_xy_m: np.ndarray) -> bool:
        positions_m, nodes = self._ground.snap_points(point_m[None])
        end_positions_m, _, _ = self._ground.move_agents(positions_m, nodes, offset_xy_m[None], slide=False)
        remaining_offset_m = _compute_footprint_offsets(end_positions_m, landmark.corners_m)[0]
        return bool(np.hypot(*remaining_offset_m) <= self._contact_distance_m)


def format_label(label: str) -> str:
    """Convert a label such as `floor_lamp` to words."""
    return " ".join(label.replace("_", " ").split())


def _find_turn_indices(path_m: np.ndarray) -> list[int]:
    """Return the indices of the segments' endpoints. A segment that is short or ends in no turn joins the next."""
    indices = [0]
    for index in simplify_polyline(path_m, SIMPLIFICATION_TOLERANCE_M)[1:-1].tolist():
        distance_from_previous_m = math.dist(path_m[index, :2], path_m[indices[-1], :2])
        distance_to_goal_m = math.dist(path_m[index, :2], path_m[-1, :2])
        if min(distance_from_previous_m, distance_to_goal_m) >= MIN_SEGMENT_LENGTH_M:
            indices.append(index)
    indices.append(len(path_m) - 1)
    displacements_m = np.diff(path_m[indices], axis=0)
    headings_rad = np.arctan2(displacements_m[:, 1], displacements_m[:, 0]).tolist()
    turn_indices = [
        index
        for index, (before_rad, after_rad) in zip(indices[1:-1], pairwise(headings_rad), strict=True)
        if _describe_turn(before_rad, after_rad)
    ]
    return [indices[0], *turn_indices, indices[-1]]


def _describe_turn(before_rad: float | None, after_rad: float) -> str | None:
    if before_rad is None:
        return None
    angle_deg = math.remainder(math.degrees(after_rad - before_rad), 360)
    for min_angle_deg, phrase in _TURN_PHRASES_BY_MIN_ANGLE_DEG.items():
        if abs(angle_deg) >= min_angle_deg:
            return phrase.format(side="left" if angle_deg > 0 else "right")
    return None


def _describe_translation(segment_m: np.ndarray) -> str:
    rounded_length_m = max(round(compute_arc_lengths_m(segment_m)[-1]), 1)
    unit = "metre" if rounded_length_m == 1 else "metres"
    phrase = f"walk {rounded_length_m} {unit}"
    rise_m = segment_m[-1, 2] - segment_m[0, 2]
    if abs(rise_m) > max(MIN_RISE_M, MIN_GRADIENT * rounded_length_m):
        phrase += " up" if rise_m > 0 else " down"
    return phrase


def _get_side(segment_m: np.ndarray, landmark: Landmark) -> str:
    direction_m = segment_m[-1] - segment_m[0]
    offset_m = landmark.corners_m.mean(axis=0) - segment_m[0]
    return "left" if direction_m[0] * offset_m[1] > direction_m[1] * offset_m[0] else "right"


def _compute_footprint_offsets(points_m: np.ndarray, corners_m: np.ndarray) -> np.ndarray:
    """Return (P, 2) horizontal offsets from (P, 3) points to the outline of a box with (8, 3) corners.

    The order of the corners is unknown, so every pair is an edge. From outside, the nearest edge is on the outline.
    """
    start_indices, end_indices = np.triu_indices(8, 1)
    edge_starts_m = corners_m[start_indices, :2]
    edges_m = corners_m[end_indices, :2] - edge_starts_m
    start_offsets_m = edge_starts_m - points_m[:, None, :2]
    squared_lengths_m2 = np.square(edges_m).sum(axis=1) + 1e-12
    fractions = np.clip(-(start_offsets_m * edges_m).sum(axis=2) / squared_lengths_m2, 0, 1)
    offsets_m = start_offsets_m + fractions[..., None] * edges_m
    nearest_edge_indices = np.square(offsets_m).sum(axis=2).argmin(axis=1)
    return offsets_m[np.arange(len(points_m)), nearest_edge_indices]
