"""The timeline of an episode: a stored one, or one that a policy is extending step by step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wandersplat.datasets.scene import Episode
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Unavailable
from wandersplat.runs.metrics import compute_metrics
from wandersplat.runs.records import EpisodeRecord, SkippedEpisode, Termination, format_session_id
from wandersplat.runs.social_metrics import POSE_CHANNEL
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.simulator import Simulator, resolve_episode
from wandersplat.utils.credentials import redact_text
from wandersplat.utils.errors import InputError
from wandersplat.viewer.sensor_panel import read_replay_sensors
from wandersplat.viewer.teleoperation import TeleoperationAgent

POINT_DECIMALS = 3
TERMINATION_TEXTS = {
    "goal_reached": "reached the goal",
    "stopped": "the policy stopped",
    "stuck": "made no progress",
    "frame_cap": "reached the step limit",
    "policy_error": "the policy failed",
    "unparsable": "the policy's reply was unparsable",
}
_ENV_IDS = np.zeros(1, np.int64)


@dataclass(frozen=True, kw_only=True)
class PolicySetup:
    """A policy that has not been built yet, and the config that its YAML file or checkpoint selects."""

    build_policy: Callable[[], Any]
    simulation: SimulationConfig
    query_every_n: int = 1
    seed: int = 0


class LiveEpisode:
    """Runs a policy on one episode with the simulator of an evaluation, one query at a time.

    Attributes:
        record: The episode so far. Its `termination` is meaningful only once `has_ended`.
        has_ended: Whether the episode is over.

    Raises:
        InputError: If the episode is not solvable, or the policy is unavailable or requests a withheld observation.
    """

    def __init__(self, adapter: PolicyAdapter, episode: Episode, agent: TeleoperationAgent, seed: int) -> None:
        resolved = resolve_episode(episode, agent.scene, adapter.simulation)
        if isinstance(resolved, SkippedEpisode):
            raise InputError(f"This episode cannot be run: {resolved.reason}.")
        self._adapter = adapter
        self._session_id = format_session_id(agent.scene.id, episode.id)
        self._simulator = Simulator(adapter.simulation, adapter.request, num_envs=1, seed=seed, renderer=agent.renderer)
        self.has_ended = False
        (has_ended,) = self._simulator.reset_envs(_ENV_IDS, [resolved], agent.scene_index)
        try:
            error = adapter.reset_episode(self._session_id)
        except Unavailable as unavailable:
            raise InputError(f"The policy is unavailable: {unavailable}") from None
        self._update_record(has_ended=has_ended, error=error)

    def query_policy(self) -> None:
        """Execute one reply of the policy."""
        batch = self._adapter.compute_commands(self._simulator.read_observations(_ENV_IDS))
        error = batch.errors.get(0) or batch.unavailable.get(0)
        (has_ended,) = self._simulator.execute_commands(
            _ENV_IDS, batch.commands, batch.lengths, batch.paths, batch.camera_pitches_deg
        )
        self._update_record(has_ended=has_ended, error=error, termination="unparsable" if batch.unparsable else None)

    def end_episode(self) -> None:
        """Tell the policy that the episode is over, unless it has been told."""
        if not self.has_ended:
            self.has_ended = True
            self._adapter.finish_episode(self._session_id)

    def _update_record(self, *, has_ended: bool, error: str | None, termination: Termination | None = None) -> None:
        if has_ended or error or termination:
            self.end_episode()
        else:
            termination = "stopped"
        self.record = self._simulator.create_record(0, error=error, termination=termination)


class Playback:
    """A position in an episode.

    Args:
        source: A stored record, or a live episode.
        label: Names the episode or the policy.
        agent: Is moved to the pose of the current step.
        seed: The seed of the episode's run, which reproduces the sensors' noise.

    Attributes:
        step: The current step.
        is_playing: Whether `advance_step` should be called.
    """

    def __init__(self, source: EpisodeRecord | LiveEpisode, label: str, agent: TeleoperationAgent, seed: int) -> None:
        self._seed = seed
        self._source = source
        self._label = label
        self._agent = agent
        self._replay: EpisodeReplay | None = None
        self._constant_observations: dict[str, Any] = {}
        self._outcome = ""
        self.is_playing = True
        self.seek_step(0)

    @property
    def record(self) -> EpisodeRecord:
        """The episode so far."""
        return self._source.record if isinstance(self._source, LiveEpisode) else self._source

    @property
    def is_live(self) -> bool:
        """Whether a policy will add more steps."""
        return isinstance(self._source, LiveEpisode) and not self._source.has_ended

    def read_sensors(self) -> dict[str, Any] | None:
        """Return the observations at the current step, or None if the user has moved the agent off the trajectory."""
        agent = self._agent
        trajectory = self.record.trajectory
        is_at_position = np.array_equal(agent.position_m, trajectory.positions_m[self.step])
        if not is_at_position or agent.heading_rad != trajectory.headings_rad[self.step]:
            return None
        if self._replay is None or self._replay.record is not self.record:
            self._replay = EpisodeReplay(
                self.record, agent.scene, agent.simulation, agent.renderer, agent.scene_index, seed=self._seed
            )
        return read_replay_sensors(self._replay, self.step, self._constant_observations)

    def seek_step(self, step: int) -> None:
        """Go to a step, which is clamped to the recorded ones."""
        trajectory = self.record.trajectory
        step = min(max(step, 0), trajectory.num_steps)
        self.step = step
        collided = bool(trajectory.collided[step])
        self._agent.set_pose(trajectory.positions_m[step], trajectory.headings_rad[step], collided=collided)

    def set_playing(self, is_playing: bool) -> None:
        """Play or pause. An episode that has been played to its end starts again."""
        self.is_playing = is_playing
        if is_playing and self._is_at_end():
            self.seek_step(0)

    def advance_step(self) -> None:
        """Go to the next step, and query the policy if that step has not been simulated yet."""
        if isinstance(self._source, LiveEpisode) and self.is_live and self.step == self.record.trajectory.num_steps:
            self._source.query_policy()
        self.seek_step(self.step + 1)
        self.is_playing = not self._is_at_end()

    def close_playback(self) -> None:
        """End a live episode."""
        if isinstance(self._source, LiveEpisode):
            self._source.end_episode()

    def describe_progress(self) -> dict[str, Any]:
        """Return the key `playback` of the page's state."""
        record = self.record
        if not self._outcome and (self._source is record or self._is_at_end()):
            self._outcome = _describe_outcome(record)
        pedestrians = record.channels.get(POSE_CHANNEL)
        goal_distance_m = float(record.trajectory.goal_distances_m[self.step])
        return {
            "label": self._label,
            "is_stored": self._source is record,
            "step": self.step,
            "last_step": record.trajectory.num_steps,
            "is_playing": self.is_playing,
            "goal_distance_m": goal_distance_m if np.isfinite(goal_distance_m) else None,
            "outcome": self._outcome,
            "pedestrians_m": None if pedestrians is None else convert_to_map_points(pedestrians[self.step]),
        }

    def describe_markers(self) -> dict[str, Any]:
        """Return the key `markers` of the page's state."""
        record = self.record
        positions_m = record.trajectory.positions_m
        return {
            "start_m": convert_to_map_points(positions_m[0]),
            "goal_m": convert_to_map_points(record.goal_m),
            "goal_radius_m": record.goal_radius_m,
            "instruction": record.instruction,
            "reference_path_m": convert_to_map_points(record.reference_path_m),
            "trajectory_m": convert_to_map_points(positions_m),
            "collisions_m": convert_to_map_points(positions_m[record.trajectory.collided]),
        }

    def _is_at_end(self) -> bool:
        return not self.is_live and self.step == self.record.trajectory.num_steps


def convert_to_map_points(points_m: np.ndarray | None) -> list[Any] | None:
    """Return the x and y of (..., 3) world points as JSON."""
    return None if points_m is None else points_m[..., :2].round(POINT_DECIMALS).tolist()


def _describe_outcome(record: EpisodeRecord) -> str:
    metrics = compute_metrics(record)
    reason = TERMINATION_TEXTS.get(record.termination, record.termination)
    text = (
        f"{'Success' if metrics.success else 'Failure'}: {reason}, after {metrics.path_length:.1f} m "
        f"and {metrics.collisions} collisions. SPL {metrics.spl:.2f}."
    )
    if metrics.human_collision is not None:
        text += f" It touched {'a' if metrics.human_collision else 'no'} pedestrian."
    return f"{text} {redact_text(record.error)}" if record.error else text
