"""The `options` of an env's `reset`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from wandersplat.datasets.scene import Episode
from wandersplat.learn.episode_sampler import EpisodeSampler
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.utils.config_parser import parse_config
from wandersplat.utils.errors import InputError

CUSTOM_EPISODE_ID = "custom"


@dataclass(frozen=True, kw_only=True)
class ResetOptions:
    """The keys of `options`. At most one of `episode`, `episode_id`, and `start_m` with `goal_m` selects the episode.

    Attributes:
        reset_mask: (num_envs,) booleans that select the envs to reset.
        scene_id: The scene. Without another selection, episodes are sampled in it.
        episode: An `Episode` in one of the env's scenes.
        episode_id: The id of one of the env's `episodes`.
        start_m: World position of the start, on the ground or at camera height.
        goal_m: World position of the goal, likewise.
        start_heading_rad: Heading at `start_m`, counter-clockwise from +X. The default is 0.
        goal_radius_m: Goal radius at `goal_m`. The default is the env's.
    """

    reset_mask: list[bool] | None = None
    scene_id: str | None = None
    episode: Episode | None = None
    episode_id: str | None = None
    start_m: tuple[float, float, float] | None = None
    goal_m: tuple[float, float, float] | None = None
    start_heading_rad: float | None = None
    goal_radius_m: Annotated[float, Meta(gt=0)] | None = None

    def select_env_ids(self, num_envs: int) -> np.ndarray:
        """Return the ids of the envs to reset.

        Raises:
            InputError: If `reset_mask` has another length than `num_envs`.
        """
        if self.reset_mask is None:
            return np.arange(num_envs)
        if len(self.reset_mask) != num_envs:
            raise InputError(f"options.reset_mask has {len(self.reset_mask)} values, expected num_envs={num_envs}.")
        return np.flatnonzero(self.reset_mask)

    def resolve_episode(self, sampler: EpisodeSampler) -> ResolvedEpisode | None:
        """Return the selected episode, or None if episodes are to be sampled.

        Raises:
            InputError: If the options conflict, name an unknown scene or episode, or select one that cannot be run.
        """
        if self.scene_id is not None:
            sampler.get_scene(self.scene_id)
        pose_values = (self.start_m, self.goal_m, self.start_heading_rad, self.goal_radius_m)
        has_pose = any(value is not None for value in pose_values)
        if sum([self.episode is not None, self.episode_id is not None, has_pose]) > 1:
            raise InputError("options selects the episode twice. Use episode, or episode_id, or start_m and goal_m.")
        episode = self.episode
        if self.episode_id is not None:
            episode = self._find_dataset_episode(sampler)
        elif has_pose:
            episode = self._create_custom_episode(sampler)
        if episode is None:
            return None
        if self.scene_id not in (None, episode.scene_id):
            raise InputError(f"options.scene_id is {self.scene_id!r}, but the episode is in {episode.scene_id!r}.")
        resolved = sampler.resolve_episode(episode)
        if isinstance(resolved, SkippedEpisode):
            raise InputError(f"The episode that options selects cannot be run: {resolved.reason}.")
        return resolved

    def _find_dataset_episode(self, sampler: EpisodeSampler) -> Episode:
        matches = [
            episode
            for episode in sampler.episodes or ()
            if str(episode.id) == self.episode_id and self.scene_id in (None, episode.scene_id)
        ]
        if len(matches) != 1:
            advice = "Add options.scene_id." if matches else "Use the id of one of the env's episodes."
            raise InputError(f"options.episode_id={self.episode_id!r} matches {len(matches)} episodes. {advice}")
        return matches[0]

    def _create_custom_episode(self, sampler: EpisodeSampler) -> Episode:
        if self.start_m is None or self.goal_m is None:
            raise InputError(f"options.start_m is {self.start_m} and options.goal_m is {self.goal_m}; expected both.")
        if self.scene_id is None and len(sampler.scenes) > 1:
            raise InputError(f"options.scene_id is required with start_m: the env has {len(sampler.scenes)} scenes.")
        return Episode(
            id=CUSTOM_EPISODE_ID,
            scene_id=self.scene_id or next(iter(sampler.scenes)),
            start_m=np.array(self.start_m),
            start_heading_rad=self.start_heading_rad or 0.0,
            goal_m=np.array(self.goal_m),
            goal_radius_m=self.goal_radius_m or sampler.goal_radius_m,
        )


def parse_reset_options(options: Mapping[str, Any] | None) -> ResetOptions:
    """Validate the `options` of `reset`.

    Raises:
        InputError: If a key is unknown or a value has the wrong type.
    """
    return parse_config(ResetOptions, options or {}, prefix="options")
