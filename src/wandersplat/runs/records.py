"""The outcome of an episode. Every score is a function of these records alone."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np

from wandersplat.runs.gn0_scores import Gn0Result

Termination = Literal["goal_reached", "stopped", "stuck", "frame_cap", "policy_error", "unparsable"]
EpisodeKey = tuple[str, str]  # the scene id, and the episode id as text
QUERY_STEPS_NOTE = "query_steps"  # This note lists the steps at which the policy was queried.


def format_session_id(scene_id: str, episode_id: int | str) -> str:
    """Return the id under which policies, logs and media know an episode."""
    return f"{scene_id}_{episode_id}"


@dataclass(frozen=True, eq=False)
class Trajectory:
    """The initial state, and the state after each of N steps, in the world frame.

    Attributes:
        positions_m: (N + 1, 3) positions on the ground.
        headings_rad: (N + 1,) headings, counter-clockwise from +X.
        goal_distances_m: (N + 1,) geodesic distances to the goal; infinite where there is no path.
        collided: (N + 1,) whether the step that led to each state was obstructed.
    """

    positions_m: np.ndarray
    headings_rad: np.ndarray
    goal_distances_m: np.ndarray
    collided: np.ndarray

    @property
    def num_steps(self) -> int:
        return len(self.positions_m) - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class EpisodeRecord:
    """An episode that was run to its termination.

    Attributes:
        scene_id: The scene's id.
        episode_id: The episode's id within the scene.
        termination: Why the episode ended.
        trajectory: The agent's states.
        ends_on_arrival: Whether reaching the goal ends the episode. Otherwise the policy had to stop.
        goal_m: (3,) goal position on the ground.
        goal_radius_m: Success distance.
        reference_path_m: (P, 3) the dataset's path or, where it has none, the shortest path.
        geodesic_distance_m: The dataset's own start-to-goal distance.
        route_accepted: Whether the dataset's path is walkable on our ground. None if it has no path.
        start_shift_m: Horizontal distance by which snapping moved the dataset's start.
        goal_shift_m: The same for the goal.
        instruction: The language instruction.
        error: The policy's exception or invalid reply.
        notes: JSON data from the policy's `finish`.
        commands: (N, 4) commanded forward m, left m, turn rad and stop flag. None where a file stores none.
        limited_step_count: Number of steps whose command the dynamics limited.
        channels: Further per-step logs of simulator components, each (N + 1, ...).
        gn0: The episode as GN0 would have measured it, on GN-Bench data.
        goal_heading_rad: The heading of the goal image, if the episode defines one.
        object_category: The category to find, or an empty string.
        goal_points_m: (G, 3) positions on the ground, if any of several is the goal. `goal_m` is the nearest at step 0.
        object_positions_m: (O, 3) centres of the category's instances, if the episode has them.
        has_3d_distances: Whether the goal distances, and so the path length, include changes of height.
    """

    scene_id: str = ""
    episode_id: int | str
    termination: str
    trajectory: Trajectory
    ends_on_arrival: bool
    goal_m: np.ndarray
    goal_radius_m: float
    reference_path_m: np.ndarray
    geodesic_distance_m: float | None = None
    route_accepted: bool | None = None
    start_shift_m: float = 0.0
    goal_shift_m: float = 0.0
    instruction: str = ""
    error: str | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    commands: np.ndarray | None = None
    limited_step_count: int = 0
    channels: dict[str, np.ndarray] = field(default_factory=dict)
    gn0: Gn0Result | None = None
    goal_heading_rad: float | None = None
    object_category: str = ""
    goal_points_m: np.ndarray | None = None
    object_positions_m: np.ndarray | None = None
    has_3d_distances: bool = False

    @property
    def all_goals_m(self) -> np.ndarray:
        """The (G, 3) goal points, or `goal_m` alone."""
        return self.goal_m[None] if self.goal_points_m is None else self.goal_points_m

    @property
    def session_id(self) -> str:
        return format_session_id(self.scene_id, self.episode_id)


class EpisodeSummary(msgspec.Struct, frozen=True, kw_only=True, gc=False, tag_field="status"):
    """The first line of a stored episode. Each subclass has its own `status`."""

    scene_id: str = ""
    episode_id: int | str

    @property
    def status(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def key(self) -> EpisodeKey:
        return self.scene_id, str(self.episode_id)

    @property
    def session_id(self) -> str:
        return format_session_id(self.scene_id, self.episode_id)


class SkippedEpisode(EpisodeSummary, frozen=True, kw_only=True, tag="skipped"):
    """An episode that no policy could solve, such as one whose start is not on the ground."""

    reason: str
    route_accepted: bool | None = None


class FailedEpisode(EpisodeSummary, frozen=True, kw_only=True, tag="error"):
    """An episode whose scene, server or worker failed. It has no score, and a resume runs it again."""

    reason: str


class RenderedEpisode(EpisodeSummary, frozen=True, kw_only=True, tag="filmed"):
    """An episode whose reference path was rendered to `video`, a path relative to the run directory."""

    video: str
    num_frames: int


EpisodeOutcome = EpisodeRecord | SkippedEpisode | FailedEpisode | RenderedEpisode
