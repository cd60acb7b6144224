"""Samples object categories, each with the viewpoints of all its instances."""

from collections import defaultdict

import numpy as np

from wandersplat.datasets.instructions import EXCLUDED_LABELS
from wandersplat.datasets.object_visibility import ViewpointFinder
from wandersplat.datasets.objects import OrientedBox, list_objects, normalize_category
from wandersplat.datasets.sampling import GoalRequest, SampledGoal
from wandersplat.utils.errors import InputError, format_suggestion

POSITION_DECIMALS = 4  # Episodes files and records store every viewpoint.


class ObjectGoalSampler:
    """Samples uniformly from the categories that have a viewpoint. It computes the viewpoints of each on first use.

    Args:
        request: The scene and the limits.
        eye_height_m: Height of the camera above the ground.
        success_distance_m: The goal radius of no viewpoint extends further than this from its object.

    Raises:
        InputError: If the scene has no objects, or none of a requested category.
    """

    def __init__(self, request: GoalRequest, *, eye_height_m: float, success_distance_m: float) -> None:
        scene = request.scene
        self._request = request
        self._corners_m: dict[str, list[np.ndarray]] = defaultdict(list)
        for landmark in list_objects(scene):
            self._corners_m[normalize_category(landmark.label)].append(landmark.corners_m)
        available = sorted(self._corners_m.keys() - EXCLUDED_LABELS - {""})
        if not available:
            raise InputError(
                f"task=object_goal needs labelled objects, and scene {scene.id} has none. Pass --labels FILE or, "
                "for a scan, --objects FILE (labels= and objects= of load_scene in Python)."
            )
        self._categories = sorted(set(map(normalize_category, request.categories))) or available
        for category in self._categories:
            if category not in self._corners_m:
                advice = format_suggestion(category, available) or f"It has: {', '.join(available[:50])}."
                raise InputError(f"Scene {scene.id} has no object of the category {category!r}. {advice}")
        request.validate_splats("object_goal")
        max_distance_m = success_distance_m - request.goal_radius_m
        self._finder = ViewpointFinder(scene, eye_height_m=eye_height_m, max_distance_m=max_distance_m)
        self._goals: dict[str, SampledGoal | None] = {}

    def sample_goal(self, rng: np.random.Generator) -> SampledGoal:
        """Return the goal of a random category.

        Raises:
            InputError: If no category has a viewpoint.
        """
        return self._get_first_goal([self._categories[index] for index in rng.permutation(len(self._categories))])

    def find_nearest_goal(self, point_m: np.ndarray) -> SampledGoal:
        """Return the goal of the category whose object is nearest to a (3,) point, of those that have a viewpoint.

        Raises:
            InputError: If no category has a viewpoint.
        """

        def compute_distance_m(category: str) -> float:
            corners_m = np.array(self._corners_m[category])
            return float(np.linalg.norm(point_m - point_m.clip(corners_m.min(1), corners_m.max(1)), axis=1).min())

        return self._get_first_goal(sorted(self._categories, key=compute_distance_m))

    def get_goal(self, category: str) -> SampledGoal | None:
        """Return the goal of one of the scene's categories, or None if it has no viewpoint."""
        if category not in self._goals:
            self._goals[category] = self._create_goal(category)
        return self._goals[category]

    def _get_first_goal(self, categories: list[str]) -> SampledGoal:
        for category in categories:
            if goal := self.get_goal(category):
                return goal
        raise InputError(
            f"No object of scene {self._request.scene.id} ({', '.join(self._categories[:10])}) is visible from nearby "
            "walkable ground. Check that the boxes are in the axes and units of the scene's file."
        )

    def _create_goal(self, category: str) -> SampledGoal | None:
        ground = self._request.scene.ground
        boxes = [OrientedBox.from_corners(corners_m) for corners_m in self._corners_m[category]]
        points_m = np.vstack([self._finder.find_viewpoints(box)[0] for box in boxes]).round(POSITION_DECIMALS)
        goals_m, nodes = ground.snap_points(points_m, max_shift_m=0.01)
        is_valid = ground.get_regions(nodes) == 0
        if not is_valid.any():
            return None
        episode_fields = {
            "object_category": category,
            "goal_points_m": points_m[is_valid],
            "object_positions_m": np.array([box.centre_m for box in boxes]).round(POSITION_DECIMALS),
        }
        field = ground.get_nearest_goal_field(goals_m[is_valid], nodes[is_valid])
        return SampledGoal(field, self._request.goal_radius_m, episode_fields)
