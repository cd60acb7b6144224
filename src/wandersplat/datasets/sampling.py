"""Samples episodes on the ground of any scene. A task may supply its own sampler of goals."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.utils.errors import InputError
from wandersplat.utils.polylines import compute_arc_lengths_m

if TYPE_CHECKING:
    from wandersplat.datasets.scan.view_quality import ViewQuality
    from wandersplat.navmesh import DistanceField

STARTS_PER_GOAL = 64  # Candidate starts share one distance field, which dominates the cost.
MAX_GOAL_ATTEMPTS = 200


class SampledGoal(NamedTuple):
    """The distance field of a goal, its success radius, and the further `Episode` fields that describe it."""

    field: "DistanceField"
    radius_m: float
    episode_fields: Mapping[str, Any] = {}


type GoalSelector = Callable[[np.ndarray], SampledGoal]


class GoalSampler(Protocol):
    """A distribution of goals on the main region of one scene."""

    def sample_goal(self, rng: np.random.Generator) -> SampledGoal:
        """Return a goal that depends only on the state of `rng`."""
        ...


@dataclass(frozen=True, kw_only=True)
class GoalRequest:
    """The arguments of a `GoalSampler`.

    Attributes:
        scene: The scene.
        goal_radius_m: The success radius, unless the task defines its own.
        quality: If set, goals stay where the views are usable.
        categories: If not empty, object goals have one of these categories.
    """

    scene: Scene
    goal_radius_m: float
    quality: "ViewQuality | None" = None
    categories: tuple[str, ...] = ()

    def validate_splats(self, task_name: str) -> None:
        """Raise an `InputError` if the scene was loaded without its Gaussians."""
        if not len(self.scene.splats):
            raise InputError(
                f"Scene {self.scene.id} has no Gaussians, from which task={task_name} selects its goals. "
                "Load it with include_splats=True."
            )

    def validate_no_categories(self) -> None:
        """Raise an `InputError` if categories are requested."""
        if self.categories:
            raise InputError(f"categories is {list(self.categories)}, which applies only to task=object_goal.")


type GoalSamplerFactory = Callable[[GoalRequest], GoalSampler]


class PointGoalSampler:
    """Samples uniformly random positions."""

    def __init__(self, request: GoalRequest) -> None:
        request.validate_no_categories()
        self._request = request

    def sample_goal(self, rng: np.random.Generator) -> SampledGoal:
        """Return a goal without further fields."""
        scene = self._request.scene
        goals_m, nodes = sample_usable_points(scene, rng, 1, self._request.quality)
        return SampledGoal(scene.ground.get_distance_field(goals_m[0], nodes[0]), self._request.goal_radius_m)


def sample_episodes(
    scene: Scene,
    *,
    count: int,
    seed: int = 0,
    goal_radius_m: float = 0.5,
    length_m: tuple[float, float] = (3.0, 30.0),
    min_detour: float = 1.0,
    quality_mask: bool = True,
    categories: tuple[str, ...] = (),
    create_goal_sampler: GoalSamplerFactory = PointGoalSampler,
) -> list[Episode]:
    """Sample solvable episodes on the main region of a scene's ground.

    Each episode has its own goal, a random start heading, and its shortest path as the reference path.
    Starts and goals are at floor height. With the same seed, a larger `count` begins with the same episodes.

    Args:
        scene: The scene.
        count: The number of episodes.
        seed: The random seed.
        goal_radius_m: The success radius of every episode.
        length_m: The minimum and maximum geodesic distance.
        min_detour: The minimum ratio of the geodesic distance to the Euclidean distance.
        quality_mask: Whether the starts, goals and paths in a scan stay where its views are usable.
        categories: See `GoalRequest`.
        create_goal_sampler: Constructs the distribution of goals.

    Raises:
        InputError: If an argument is out of range, or the scene has almost no paths that satisfy the limits.
    """
    min_length_m, max_length_m = length_m
    if count < 0 or seed < 0:
        raise InputError(f"count is {count} and seed is {seed}, expected non-negative integers.")
    if not 0 < goal_radius_m < min_length_m <= max_length_m:
        raise InputError(
            f"goal_radius_m is {goal_radius_m} and length_m is {min_length_m} to {max_length_m}, expected "
            "0 < goal radius < minimum length <= maximum length."
        )
    rng = np.random.default_rng(seed)
    quality = load_quality_mask(scene) if quality_mask and count else None
    request = GoalRequest(scene=scene, goal_radius_m=goal_radius_m, quality=quality, categories=categories)
    goal_sampler = create_goal_sampler(request)
    episodes = []
    for episode_id in range(count):
        goal, starts_m, nodes = sample_starts(scene, goal_sampler, rng, length_m, min_detour, quality=quality)
        path_m = goal.field.trace_path(starts_m[0], nodes[0])
        episodes.append(
            Episode(
                id=episode_id,
                scene_id=scene.id,
                start_m=starts_m[0],
                start_heading_rad=float(sample_headings(rng, starts_m[:1], quality)[0]),
                goal_m=path_m[-1],
                goal_radius_m=goal.radius_m,
                reference_path_m=path_m,
                geodesic_distance_m=float(compute_arc_lengths_m(path_m)[-1]),
                **goal.episode_fields,
            )
        )
    return episodes


def load_quality_mask(scene: Scene) -> "ViewQuality | None":
    """Return the view quality of a scan, or None for any other scene."""
    if not scene.is_scan:
        return None
    from wandersplat.datasets.scan.view_quality import load_view_quality  # scipy.spatial is slow to import.

    return load_view_quality(scene)


def sample_headings(rng: np.random.Generator, starts_m: np.ndarray, quality: "ViewQuality | None") -> np.ndarray:
    """Return (S,) uniformly random headings for (S, 3) starts. With `quality`, each one has a usable view."""
    if quality is None:
        return rng.uniform(-math.pi, math.pi, len(starts_m))
    return quality.sample_headings(rng, starts_m)


def sample_starts(
    scene: Scene,
    goal_sampler: GoalSampler,
    rng: np.random.Generator,
    length_m: tuple[float, float],
    min_detour: float = 1.0,
    candidate_count: int = STARTS_PER_GOAL,
    *,
    quality: "ViewQuality | None" = None,
) -> tuple[SampledGoal, np.ndarray, np.ndarray]:
    """Sample a goal, and one or more starts for it, by rejection sampling.

    Args:
        scene: The scene.
        goal_sampler: The distribution of goals.
        rng: The random generator.
        length_m: The minimum and maximum geodesic distance.
        min_detour: The minimum ratio of the geodesic distance to the Euclidean distance.
        candidate_count: The number of candidate starts per goal.
        quality: If set, the starts and their shortest paths have usable views.

    Returns:
        The goal, and the (S, 3) positions and (S,) nodes of the accepted starts.

    Raises:
        InputError: If `MAX_GOAL_ATTEMPTS` consecutive goals have no valid start.
    """
    ground = scene.ground
    min_length_m, max_length_m = length_m
    for _ in range(MAX_GOAL_ATTEMPTS):
        goal = goal_sampler.sample_goal(rng)
        field = goal.field
        starts_m, nodes = sample_usable_points(scene, rng, candidate_count, quality)
        euclidean_distances_m = np.hypot(*(starts_m - field.goals_m[:, None])[..., :2].T).min(axis=1)
        is_in_range = euclidean_distances_m <= max_length_m  # The field need not expand to the other candidates.
        starts_m = starts_m[is_in_range]
        nodes = nodes[is_in_range]
        min_distances_m = np.maximum(min_length_m, (min_detour - 1e-9) * euclidean_distances_m[is_in_range])
        distances_m = field.get_distances(starts_m, nodes)
        is_valid = (distances_m >= min_distances_m) & (distances_m <= max_length_m)
        indices = np.flatnonzero(is_valid)
        if quality is not None and len(indices):
            indices = indices[
                quality.check_paths([field.trace_path(starts_m[index], nodes[index]) for index in indices])
            ]
        if len(indices):
            return goal, starts_m[indices], nodes[indices]
    message = (
        f"scene {scene.id} has {ground.area_m2:.0f} m² of ground and almost no paths of {min_length_m} to "
        f"{max_length_m} m with a detour of at least {min_detour}. Lower the minimum length or the minimum detour."
    )
    if quality is not None and quality.usable_fraction < 1:
        message += (
            f" Paths are limited to the {quality.usable_fraction:.0%} of the ground that has usable views; "
            "--no-quality-mask (quality_mask=False in Python) removes that limit."
        )
    raise InputError(message)


def sample_usable_points(
    scene: Scene, rng: np.random.Generator, count: int, quality: "ViewQuality | None"
) -> tuple[np.ndarray, np.ndarray]:
    """Return from 1 to `count` uniformly random positions with usable views, and their nodes."""
    if quality is None:
        return scene.ground.sample_points(rng, count)
    while True:  # `usable_fraction` is never 0.
        points_m, nodes = scene.ground.sample_points(rng, math.ceil(count / quality.usable_fraction))
        indices = np.flatnonzero(quality.check_positions(points_m))[:count]
        if len(indices):
            return points_m[indices], nodes[indices]
