"""Endless, seeded streams of training episodes."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wandersplat.datasets.instructions import InstructionGenerator
from wandersplat.datasets.objects import list_objects
from wandersplat.datasets.sampling import (
    STARTS_PER_GOAL,
    GoalRequest,
    GoalSampler,
    SampledGoal,
    load_quality_mask,
    sample_headings,
    sample_starts,
)
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.utils.errors import InputError

FRESH_EPISODE_ID = "fresh"
DEFAULT_LENGTH_RANGE_M = (2.0, 15.0)
DEFAULT_GOAL_RADIUS_M = 0.5
GOALS_PER_SCENE = 8  # A goal is replaced when its starts are exhausted.
EPISODES_PER_WINDOW_SHIFT = 64
MAX_FRESH_ATTEMPTS = 1000
# The values of these observation keys depend on neither the reference path nor the goal heading.
_PATH_INDEPENDENT_KEYS = frozenset(
    {"images", "depth", "goal", "goal_body", "collided", "ego_pos", "ego_yaw", "odometry.pose", "odometry.velocity"}
)


class SampledStart(NamedTuple):
    """A start pose, and the goal that it was sampled for."""

    goal: SampledGoal
    position_m: np.ndarray
    node: int
    heading_rad: float


class EpisodeSampler:
    """The distribution of training episodes: those of a dataset, or fresh ones.

    Fresh episodes pair new starts with a slowly refreshed pool of goals, because each goal needs a distance field.
    The task resolves them as it resolves the episodes of an evaluation.

    Args:
        scenes: Scenes with distinct ids.
        simulation: Its task resolves the episodes.
        episodes: The dataset's episodes, or None for fresh ones.
        length_m: Minimum and maximum geodesic length of a fresh episode.
        goal_radius_m: Goal radius of a fresh episode.
        scenes_at_once: Size of the moving window of scenes for fresh episodes. Each active scene adds to a step's cost.
        quality_mask: Whether fresh episodes in a scan stay where its views are usable.
        adds_instructions: Whether a fresh episode gets an instruction that describes its path.

    Raises:
        InputError: If the scene ids are not distinct, an episode names another scene, or a value is out of range.
    """

    def __init__(
        self,
        scenes: Sequence[Scene],
        simulation: SimulationConfig,
        episodes: Sequence[Episode] | None = None,
        *,
        length_m: tuple[float, float] = DEFAULT_LENGTH_RANGE_M,
        goal_radius_m: float = DEFAULT_GOAL_RADIUS_M,
        scenes_at_once: int = 8,
        quality_mask: bool = True,
        adds_instructions: bool = False,
    ) -> None:
        self.scenes = {scene.id: scene for scene in scenes}
        self.episodes = None if episodes is None else list(episodes)
        self.length_range_m = length_m
        self.goal_radius_m = goal_radius_m
        self.window_size = scenes_at_once
        self.uses_quality_mask = quality_mask
        if not scenes or len(self.scenes) < len(scenes):
            raise InputError(f"scenes has the ids {[scene.id for scene in scenes]}; expected one or more distinct ids.")
        for episode in self.episodes or ():
            self.get_scene(episode.scene_id)
        if episodes is None and not (0 < goal_radius_m < length_m[1] >= length_m[0] and scenes_at_once >= 1):
            raise InputError(
                f"goal_radius_m is {goal_radius_m}, length_m is {length_m} and scenes_at_once is {scenes_at_once}; "
                "expected positive values, ascending lengths, and a radius below the maximum length."
            )
        for scene in scenes:
            scene.validate_body(simulation.robot.body)
        self._simulation = simulation
        self._task = simulation.create_task()
        self._goal_samplers: dict[str, GoalSampler] = {}  # From the least to the most recently used scene.
        self._resolved_episodes: dict[Episode, ResolvedEpisode | None] = {}
        self._keeps_start_heading = simulation.start_heading == "dataset" or (
            simulation.start_heading == "auto" and not getattr(self._task, "faces_path_by_default", True)
        )
        self._requires_paths = True
        self._adds_instructions = adds_instructions
        self._instruction_generators: dict[str, InstructionGenerator] = {}

    def set_observation_keys(self, keys: frozenset[str]) -> None:
        """Declare the keys that are read, so that no path is traced for a fresh episode if nothing depends on it."""
        self._requires_paths = self._adds_instructions or not (
            self._keeps_start_heading and keys <= _PATH_INDEPENDENT_KEYS
        )

    def get_scene(self, scene_id: str) -> Scene:
        """Return a scene by its id.

        Raises:
            InputError: If there is no such scene.
        """
        if not isinstance(scene_id, str) or scene_id not in self.scenes:
            raise InputError(f"scene_id is {scene_id!r}; expected one of: {', '.join(list(self.scenes)[:10])}.")
        return self.scenes[scene_id]

    def get_goal_sampler(self, scene: Scene) -> GoalSampler:
        """Return the task's distribution of goals in a scene. Only those of the recent scenes are kept."""
        goal_sampler = self._goal_samplers.pop(scene.id, None)
        if goal_sampler is None:
            quality = load_quality_mask(scene) if self.uses_quality_mask else None
            request = GoalRequest(scene=scene, goal_radius_m=self.goal_radius_m, quality=quality)
            goal_sampler = self._simulation.create_goal_sampler(request)
        self._goal_samplers[scene.id] = goal_sampler
        if len(self._goal_samplers) > 2 * self.window_size:
            del self._goal_samplers[next(iter(self._goal_samplers))]
        return goal_sampler

    def resolve_episode(self, episode: Episode) -> ResolvedEpisode | SkippedEpisode:
        """Resolve an episode, and skip it unless a path leads from outside the goal radius to the goal."""
        resolved = self._task.resolve_episode(episode, self.get_scene(episode.scene_id))
        if isinstance(resolved, SkippedEpisode):
            return resolved
        (distance_m,) = resolved.field.get_distances(resolved.start_m[None], np.array([resolved.start_node]))
        if episode.goal_radius_m < distance_m < math.inf:
            return resolved
        reason = "no path connects the start to the goal" if math.isinf(distance_m) else "it starts in the goal radius"
        return SkippedEpisode(scene_id=episode.scene_id, episode_id=episode.id, reason=reason)

    def sample_dataset_episode(self, rng: np.random.Generator, episodes: Sequence[Episode]) -> ResolvedEpisode:
        """Sample uniformly from those of `episodes` that are not skipped.

        Raises:
            InputError: If all of them are skipped.
        """
        skipped_indices: set[int] = set()
        while len(skipped_indices) < len(episodes):
            index = int(rng.integers(len(episodes)))
            episode = episodes[index]
            if episode not in self._resolved_episodes:
                outcome = self.resolve_episode(episode)
                self._resolved_episodes[episode] = outcome if isinstance(outcome, ResolvedEpisode) else None
            if resolved := self._resolved_episodes[episode]:
                return resolved
            skipped_indices.add(index)
        raise InputError(
            f"None of the {len(episodes)} episodes has a path that starts outside its goal radius. "
            "Check that they belong to the scene."
        )

    def create_fresh_episode(self, scene: Scene, start: SampledStart) -> ResolvedEpisode | SkippedEpisode:
        """Resolve a sampled start. Like an episode of `sample_episodes`, it has the shortest path as its reference."""
        field, radius_m, episode_fields = start.goal
        goal_m = field.goal_m
        episode = Episode(
            FRESH_EPISODE_ID, scene.id, start.position_m, start.heading_rad, goal_m, radius_m, **episode_fields
        )
        if not (self._requires_paths or episode_fields):
            return ResolvedEpisode(
                episode=episode,
                scene=scene,
                start_m=start.position_m,
                start_node=start.node,
                start_heading_rad=start.heading_rad,
                goal_m=goal_m,
                field=field,
                reference_path_m=np.array([start.position_m, goal_m]),
                route_accepted=None,
            )
        resolved = self._task.resolve_episode(episode, scene)
        if self._adds_instructions and isinstance(resolved, ResolvedEpisode):
            # It is resolved again, because the task may withhold or replace the instruction.
            resolved = self._task.resolve_episode(replace(episode, instruction=self._describe_path(resolved)), scene)
        if isinstance(resolved, SkippedEpisode):
            return resolved
        return replace(resolved, episode=replace(resolved.episode, reference_path_m=resolved.reference_path_m))

    def _describe_path(self, resolved: ResolvedEpisode) -> str:
        scene = resolved.scene
        if scene.id not in self._instruction_generators:
            radius_m = self._simulation.robot.body.radius_m
            generator = InstructionGenerator(scene.ground, list_objects(scene), body_radius_m=radius_m)
            self._instruction_generators[scene.id] = generator
        generator = self._instruction_generators[scene.id]
        return generator.describe_path(resolved.reference_path_m, resolved.start_heading_rad)


class EpisodeStream:
    """An endless sequence of episodes, which depends only on the state of its generator.

    Args:
        sampler: The distribution.
        rng: The generator, which the stream advances.
        starts_per_goal: Candidate starts for each fresh goal.
        scene_id: Restricts the stream to one scene.
    """

    def __init__(
        self,
        sampler: EpisodeSampler,
        rng: np.random.Generator,
        starts_per_goal: int = STARTS_PER_GOAL,
        scene_id: str | None = None,
    ) -> None:
        self._sampler = sampler
        self._rng = rng
        self._starts_per_goal = starts_per_goal
        self._scenes = list(sampler.scenes.values()) if scene_id is None else [sampler.get_scene(scene_id)]
        self._episodes = sampler.episodes
        if self._episodes is not None and scene_id is not None:
            self._episodes = [episode for episode in self._episodes if episode.scene_id == scene_id]
        self._sampled_count = 0
        self._prefetched: deque[ResolvedEpisode] = deque()
        self._start_pools: dict[tuple[int, int], list[SampledStart]] = {}  # By scene number and goal index.
        self._scene_streams: dict[str, EpisodeStream] = {}

    def take_episode(self, scene_id: str | None = None) -> ResolvedEpisode:
        """Return the next episode or, with `scene_id`, the next one of an independent stream for that scene."""
        if scene_id is None:
            return self._prefetched.popleft() if self._prefetched else self._sample_episode()
        if scene_id not in self._scene_streams:
            (scene_rng,) = self._rng.spawn(1)
            self._scene_streams[scene_id] = EpisodeStream(self._sampler, scene_rng, self._starts_per_goal, scene_id)
        return self._scene_streams[scene_id].take_episode()

    def prefetch_episodes(self, count: int) -> None:
        """Sample ahead until `count` episodes are queued. The sequence does not change."""
        while len(self._prefetched) < count:
            self._prefetched.append(self._sample_episode())

    def _sample_episode(self) -> ResolvedEpisode:
        if self._episodes is None:
            resolved = self._sample_fresh_episode()
        else:
            resolved = self._sampler.sample_dataset_episode(self._rng, self._episodes)
        self._sampled_count += 1
        return resolved

    def _sample_fresh_episode(self) -> ResolvedEpisode:
        window_size = min(self._sampler.window_size, len(self._scenes))
        window_start = self._sampled_count // EPISODES_PER_WINDOW_SHIFT if window_size < len(self._scenes) else 0
        for _ in range(MAX_FRESH_ATTEMPTS):
            scene_number = window_start + int(self._rng.integers(window_size))
            pool_key = (scene_number, int(self._rng.integers(GOALS_PER_SCENE)))
            scene = self._scenes[scene_number % len(self._scenes)]
            if not self._start_pools.get(pool_key):
                self._start_pools = {key: pool for key, pool in self._start_pools.items() if key[0] >= window_start}
                self._start_pools[pool_key] = self._sample_start_pool(scene)
            outcome = self._sampler.create_fresh_episode(scene, self._start_pools[pool_key].pop())
            if isinstance(outcome, ResolvedEpisode):
                return outcome
        raise InputError(f"The task skipped {MAX_FRESH_ATTEMPTS} consecutive fresh episodes. Pass episodes instead.")

    def _sample_start_pool(self, scene: Scene) -> list[SampledStart]:
        min_length_m, max_length_m = self._sampler.length_range_m
        # An episode that starts within the goal radius would be over before its first step.
        min_length_m = max(min_length_m, math.nextafter(self._sampler.goal_radius_m, math.inf))
        quality = load_quality_mask(scene) if self._sampler.uses_quality_mask else None
        goal_sampler = self._sampler.get_goal_sampler(scene)
        goal, starts_m, nodes = sample_starts(
            scene,
            goal_sampler,
            self._rng,
            (min_length_m, max_length_m),
            candidate_count=self._starts_per_goal,
            quality=quality,
        )
        headings_rad = sample_headings(self._rng, starts_m, quality)
        return [SampledStart(goal, *start) for start in zip(starts_m, nodes, headings_rad, strict=True)]
