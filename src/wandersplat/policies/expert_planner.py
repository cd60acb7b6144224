"""The continuous expert of remote DAgger, which advances along the shortest path while it turns."""

import math
from typing import NamedTuple

import numpy as np

from wandersplat.datasets.gn_matrix.camera_path import CameraPathConfig, sample_camera_poses
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.navmesh import Ground
from wandersplat.navmesh.gn0_geodesic import Gn0GoalDistance

PATH_CONFIG = CameraPathConfig(step_m=0.15)
PIXEL_TOLERANCE_M = 0.2  # A distance between pixel centres can be this much shorter than that between positions.


class ExpertPoses(NamedTuple):
    """Future poses of the expert, one for each step.

    Attributes:
        positions_m: (K, 3) world positions on the ground.
        headings_rad: (K,) counter-clockwise from +X.
    """

    positions_m: np.ndarray
    headings_rad: np.ndarray


class _GeodesicGoalDistance:
    """Distances and paths on the ground, for scenes that have no occupancy map."""

    def __init__(self, ground: Ground, goals_m: np.ndarray) -> None:
        self._ground = ground
        self._field = ground.get_nearest_goal_field(*ground.snap_points(goals_m))

    def compute_distance_m(self, position_m: np.ndarray) -> float:
        positions_m, nodes = self._ground.snap_points(position_m[None])
        return float(self._field.get_distances(positions_m, nodes)[0])

    def compute_path_m(self, position_m: np.ndarray) -> np.ndarray:
        positions_m, nodes = self._ground.snap_points(position_m[None])
        return self._field.trace_path(positions_m[0], nodes[0])


def limit_stop_radius(stop_radius_m: float, episode: Episode) -> float:
    """Return the expert's stop radius. With an image or an object as the goal, it is at most the goal radius.

    The default suits GN-Bench's success distance, and would teach a policy to stop far outside these goals.
    """
    is_visual_goal = episode.goal_heading_rad is not None or episode.object_category
    return min(stop_radius_m, episode.goal_radius_m) if is_visual_goal else stop_radius_m


class ExpertPlanner:
    """Plans toward one goal. It uses GN0's distance and path where the scene has an occupancy map.

    Args:
        scene: The episode's scene.
        goal_m: (3,) goal position on the ground, or (G, 3) goal points, of which it plans toward the nearest.
        stop_radius_m: Distance from the goal within which the expert holds its pose.
    """

    def __init__(self, scene: Scene, goal_m: np.ndarray, stop_radius_m: float) -> None:
        self._scene = scene
        self.stop_radius_m = stop_radius_m
        self._goal_distance: Gn0GoalDistance | _GeodesicGoalDistance
        goals_m = goal_m.reshape(-1, 3)
        if scene.occupancy_map and len(goals_m) == 1:
            self._goal_distance = Gn0GoalDistance(scene.occupancy_map, goals_m[0])
        else:
            self._goal_distance = _GeodesicGoalDistance(scene.ground, goals_m)

    def compute_distance_m(self, position_m: np.ndarray) -> float:
        """Return the distance from a (3,) position on the ground to the goal, or inf if there is no path."""
        return self._goal_distance.compute_distance_m(position_m)

    def plan_poses(self, position_m: np.ndarray, heading_rad: float, pose_count: int) -> ExpertPoses:
        """Return the expert's next poses. The first pose inside the stop radius repeats until the end.

        Args:
            position_m: (3,) position on the ground, from which a path to the goal exists.
            heading_rad: The current heading.
            pose_count: Number of poses after the current one.
        """
        if self.compute_distance_m(position_m) <= self.stop_radius_m:
            return ExpertPoses(np.tile(position_m, (pose_count, 1)), np.full(pose_count, heading_rad))
        path_m = np.vstack([position_m, self._goal_distance.compute_path_m(position_m)[1:]])
        positions_m, headings_rad = sample_camera_poses(path_m, heading_rad, PATH_CONFIG)
        positions_m = positions_m[: pose_count + 1].copy()
        if not self._scene.occupancy_map:
            self._project_to_ground(positions_m)
        last_index = self._find_stop_index(positions_m, path_m[-1])
        indices = np.minimum(np.arange(1, pose_count + 1), last_index)
        return ExpertPoses(positions_m[indices], headings_rad[indices])

    def _project_to_ground(self, positions_m: np.ndarray) -> None:
        """Correct the heights in place. A path has heights only at its corners, which may be on other floor levels."""
        for index in range(1, len(positions_m)):
            positions_m[index, 2] = positions_m[index - 1, 2]
            snapped_m, _ = self._scene.ground.snap_points(positions_m[index, None])
            positions_m[index, 2] = snapped_m[0, 2]

    def _find_stop_index(self, positions_m: np.ndarray, path_end_m: np.ndarray) -> int:
        for index, position_m in enumerate(positions_m):
            # The straight line is a lower bound, which avoids most path searches.
            is_candidate = math.dist(position_m[:2], path_end_m[:2]) <= self.stop_radius_m + PIXEL_TOLERANCE_M
            if is_candidate and self.compute_distance_m(position_m) <= self.stop_radius_m:
                return index
        return len(positions_m) - 1
