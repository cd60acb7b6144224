"""Snapping of a dataset's episodes to the ground. The result does not depend on the policy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.collision import snap_scene_points
from wandersplat.utils.polylines import RESAMPLE_SPACING_M, resample_polyline

if TYPE_CHECKING:
    from wandersplat.navmesh import DistanceField, Ground

PATH_TOLERANCE_M = 0.3  # A dataset's path follows the corners of its own map, which differ slightly from the ground's.
HEADING_LOOKAHEAD_M = 1.0
MAX_GOAL_POINT_SHIFT_M = 0.1  # A viewpoint that moves further may no longer see its object.


@dataclass(frozen=True, eq=False, kw_only=True)
class ResolvedEpisode:
    """An episode whose start and goal are on the ground.

    Attributes:
        episode: The dataset's episode.
        scene: Its scene.
        start_m: (3,) start position.
        start_node: Navigation mesh node of `start_m`.
        start_heading_rad: Counter-clockwise from +X.
        goal_m: (3,) goal position. Of several goal points, the one nearest to the start.
        field: Geodesic distances to the nearest goal.
        reference_path_m: (P, 3) the dataset's path or, if it has none, the shortest path.
        route_accepted: Whether the dataset's path is traversable on the ground; None if the dataset has no path.
        goal_points_m: (G, 3) those of the episode's goal points that the start is connected to, if it has any.
    """

    episode: Episode
    scene: Scene
    start_m: np.ndarray
    start_node: int
    start_heading_rad: float
    goal_m: np.ndarray
    field: DistanceField
    reference_path_m: np.ndarray
    route_accepted: bool | None
    goal_points_m: np.ndarray | None = None

    @cached_property
    def goal_heading_rad(self) -> float:
        """The heading of the goal image: the episode's, or else the direction in which the reference path arrives."""
        if self.episode.goal_heading_rad is not None:
            return self.episode.goal_heading_rad
        return compute_goal_heading(self.reference_path_m, self.episode.start_heading_rad)


def snap_and_resolve_episode(
    episode: Episode, scene: Scene, *, max_shift_m: float, faces_path: bool
) -> ResolvedEpisode | SkippedEpisode:
    """Snap an episode's start and goal to the ground, and compute its distance field. Thread-safe and expensive.

    Args:
        episode: Its start and goal may be at floor height or at camera height.
        scene: The episode's scene.
        max_shift_m: Maximum horizontal distance by which the start and the goal may be moved.
        faces_path: Whether the start heading follows the reference path instead of the dataset's heading.

    Returns:
        A `SkippedEpisode` if the start or the goal has no ground, or no path connects them.
    """
    endpoints_m = np.array([episode.start_m, episode.goal_m], np.float64)
    snapped_m, nodes = snap_scene_points(scene, endpoints_m, max_shift_m=max_shift_m)
    if episode.goal_points_m is not None and nodes[0] >= 0:
        return _resolve_goal_points(episode, scene, snapped_m[0], nodes[0], faces_path=faces_path)
    for name, point_m, node in zip(("start", "goal"), endpoints_m, nodes, strict=True):
        if node < 0:
            coordinates = ", ".join(f"{coordinate_m:.2f}" for coordinate_m in point_m)
            reason = f"no ground within {max_shift_m} m of the {name}, at world ({coordinates})"
            return _create_skipped_episode(episode, scene, reason)
    start_region, goal_region = scene.ground.get_regions(nodes)
    # GN-Bench, whose scenes have occupancy maps, scores an episode without a path as a failure.
    if start_region != goal_region and scene.occupancy_map is None:
        return _create_skipped_episode(episode, scene, "no route: the ground does not connect the start to the goal")
    return resolve_snapped_episode(
        episode,
        scene,
        start_m=snapped_m[0],
        start_node=nodes[0],
        goal_m=snapped_m[1],
        field=scene.ground.get_distance_field(snapped_m[1], nodes[1]),
        faces_path=faces_path,
    )


def _resolve_goal_points(
    episode: Episode, scene: Scene, start_m: np.ndarray, start_node: int, *, faces_path: bool
) -> ResolvedEpisode | SkippedEpisode:
    """Resolve an episode with several goal points, of which those off the start's region are dropped."""
    ground = scene.ground
    points_m = np.asarray(episode.goal_points_m, np.float64).reshape(-1, 3)
    goals_m, nodes = snap_scene_points(scene, points_m, max_shift_m=MAX_GOAL_POINT_SHIFT_M)
    is_reachable = ground.get_regions(nodes) == ground.get_regions(np.array([start_node]))
    is_reachable &= np.hypot(*(goals_m - points_m)[:, :2].T) <= MAX_GOAL_POINT_SHIFT_M
    if not is_reachable.any():
        reason = f"no route: the ground connects the start to none of the {len(points_m)} goal points"
        return _create_skipped_episode(episode, scene, reason)
    field = ground.get_nearest_goal_field(goals_m[is_reachable], nodes[is_reachable])
    goal_m = field.trace_path(start_m, start_node)[-1]
    return resolve_snapped_episode(
        episode, scene, start_m=start_m, start_node=start_node, goal_m=goal_m, field=field, faces_path=faces_path
    )


def resolve_snapped_episode(
    episode: Episode,
    scene: Scene,
    *,
    start_m: np.ndarray,
    start_node: int,
    goal_m: np.ndarray,
    field: DistanceField,
    faces_path: bool = False,
) -> ResolvedEpisode:
    """Resolve an episode whose start and goal are already on the ground, without snapping them again.

    Args:
        episode: Supplies the start heading and any reference path.
        scene: The episode's scene.
        start_m: (3,) start position.
        start_node: Navigation mesh node of `start_m`.
        goal_m: (3,) goal position.
        field: The distance field of `goal_m`, or of all goal points.
        faces_path: Whether the start heading follows the reference path instead of the episode's heading.
    """
    # Tracing also expands the field as far as the start, which moves that work to the prefetching thread.
    shortest_path_m = field.trace_path(start_m, start_node)
    route_accepted = None
    if episode.reference_path_m is not None:
        reference_path_m = episode.reference_path_m
        route_accepted = _is_path_traversable(scene.ground, field, reference_path_m)
    elif len(shortest_path_m):
        reference_path_m = shortest_path_m
    else:
        reference_path_m = np.array([start_m, goal_m])
    start_heading_rad = episode.start_heading_rad
    if faces_path:
        start_heading_rad = _compute_initial_heading(reference_path_m, start_heading_rad)
    return ResolvedEpisode(
        episode=episode,
        scene=scene,
        start_m=start_m,
        start_node=start_node,
        start_heading_rad=start_heading_rad,
        goal_m=goal_m,
        field=field,
        reference_path_m=reference_path_m,
        route_accepted=route_accepted,
        goal_points_m=None if episode.goal_points_m is None else field.goals_m,
    )


def compute_goal_heading(path_m: np.ndarray, default_heading_rad: float) -> float:
    """Return the direction of the last metre of a path, counter-clockwise from +X and not wrapped.

    Args:
        path_m: (P, 3) path from the start to the goal, with P >= 1.
        default_heading_rad: The result for a path of zero length.
    """
    return _compute_initial_heading(path_m[::-1], default_heading_rad - math.pi) + math.pi


def _compute_initial_heading(path_m: np.ndarray, default_heading_rad: float) -> float:
    lookahead_count = round(HEADING_LOOKAHEAD_M / RESAMPLE_SPACING_M)
    points_m = resample_polyline(path_m)[: lookahead_count + 1]
    offset_m = points_m[-1, :2] - points_m[0, :2]
    return math.atan2(offset_m[1], offset_m[0]) if offset_m.any() else default_heading_rad


def _is_path_traversable(ground: Ground, field: DistanceField, path_m: np.ndarray) -> bool:
    """Return whether the path has ground along its whole length and crosses no obstacle."""
    snapped_m, nodes = ground.snap_points(resample_polyline(path_m), max_shift_m=PATH_TOLERANCE_M)
    if (nodes < 0).any():
        return False
    distances_m = field.get_distances(snapped_m, nodes)
    if not np.isfinite(distances_m).all():
        return False
    # The goal distance is discontinuous across an obstacle.
    max_difference_m = 2 * (RESAMPLE_SPACING_M + 2 * PATH_TOLERANCE_M)
    return bool((np.abs(np.diff(distances_m)) <= max_difference_m).all())


def _create_skipped_episode(episode: Episode, scene: Scene, reason: str) -> SkippedEpisode:
    route_accepted = None if episode.reference_path_m is None else False
    return SkippedEpisode(scene_id=scene.id, episode_id=episode.id, reason=reason, route_accepted=route_accepted)
