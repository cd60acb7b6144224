"""Reconstruction of the episode that GN0 would have executed from the one that the simulator executed."""

import math

import numpy as np

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.navmesh.gn0_geodesic import Gn0EpisodeTracker
from wandersplat.navmesh.occupancy_map import OccupancyMap
from wandersplat.runs import gn0_scores
from wandersplat.runs.gn0_scores import Gn0Result, encode_distance
from wandersplat.runs.records import EpisodeRecord
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.stall_recovery import REVERSE_STEP_COUNT
from wandersplat.utils.polylines import compute_arc_lengths_m

_LIMIT_REASONS = {
    "environment": gn0_scores.ENVIRONMENT_LIMIT_REASON,
    "evaluation": gn0_scores.EVALUATION_LIMIT_REASON,
}


class Gn0Scorer:
    """Computes the `gn0` result of finished episodes. Thread-safe.

    GN0's episode consists of the same commands as the recorded one, with two differences. Its stall rule can force a
    STOP earlier, and it does not relocate a blocked start, so that its agent never leaves that pixel.

    Args:
        simulation: The config that the episodes ran with.
    """

    def __init__(self, simulation: SimulationConfig) -> None:
        self._max_steps = simulation.max_steps
        self._stall_steps = simulation.stall.stuck_steps
        self._max_recoveries = simulation.stall.max_recoveries
        self._limit_reason = _LIMIT_REASONS[simulation.step_limit_source]

    def score_episode(self, record: EpisodeRecord, scene: Scene, episode: Episode) -> Gn0Result | None:
        """Measure an episode as GN0 would have.

        Args:
            record: The simulator's record, with unrounded commands and the policy's notes.
            scene: The scene, which must have an occupancy map.
            episode: The dataset's episode, whose start and goal have not been relocated.

        Returns:
            The result, or None if arrival ends the task's episodes. GN0 would continue such an episode until a STOP,
            so the record does not determine its score. It is also None for several goal points, which GN0 lacks.
        """
        if record.ends_on_arrival or record.goal_points_m is not None:
            return None
        occupancy_map = scene.occupancy_map
        assert occupancy_map is not None
        motion_count = record.trajectory.num_steps - (record.termination == "stopped")
        positions_m = record.trajectory.positions_m[: motion_count + 1]
        tracker = Gn0EpisodeTracker(occupancy_map, episode.start_m, episode.goal_m, self._stall_steps)
        tracker.update_positions(positions_m)

        forced_stop_step = self._find_forced_stop_step(tracker)
        if forced_stop_step is None:
            last_step = motion_count
            stop_issued, stop_reason = self._convert_termination(record)
        else:
            last_step = forced_stop_step
            stop_issued = True
            stop_reason = gn0_scores.STALL_STOP_REASON

        if tracker.is_trapped:
            positions_m = _simulate_trapped_agent(record, last_step, occupancy_map, episode.start_m)
        x_m, y_m = positions_m[last_step, :2].tolist()
        return Gn0Result(
            start_distance_m=encode_distance(tracker.compute_distance_m(0)),
            final_distance_m=encode_distance(tracker.compute_distance_m(last_step)),
            min_distance_m=encode_distance(tracker.compute_min_distance_m(last_step)),
            path_length_m=float(compute_arc_lengths_m(positions_m[: last_step + 1])[-1]),
            stop_issued=stop_issued,
            stop_reason=stop_reason,
            action_count=last_step + stop_issued,
            final_pose=(x_m, y_m, float(record.trajectory.headings_rad[last_step])),
        )

    def _find_forced_stop_step(self, tracker: Gn0EpisodeTracker) -> int | None:
        """Return the number of actions before GN0's forced STOP, or None if the record ends first."""
        stall_step = tracker.find_stall_step()
        for _ in range(self._max_recoveries):
            if stall_step is None:
                break
            tracker.reset_stall_counter(stall_step + REVERSE_STEP_COUNT)
            stall_step = tracker.find_stall_step()
        # STOP counts toward the action limit, so a stall that the last allowed action completes gets none.
        return stall_step if stall_step is not None and stall_step < self._max_steps else None

    def _convert_termination(self, record: EpisodeRecord) -> tuple[bool, str]:
        """Return whether GN0 issues a STOP where the record ends, and the reason that it logs."""
        if record.termination == "stopped":
            return True, str(record.notes.get("stop") or gn0_scores.POLICY_STOP_REASON)
        if record.trajectory.num_steps >= self._max_steps:
            return False, self._limit_reason
        if record.termination == "stuck":
            return True, gn0_scores.STALL_STOP_REASON
        # GN0 executes an unparsable reply as a STOP. A policy error remains a failure.
        return record.termination == "unparsable", record.termination


def _simulate_trapped_agent(
    record: EpisodeRecord, step_count: int, occupancy_map: OccupancyMap, start_m: np.ndarray
) -> np.ndarray:
    """Return the (step_count + 1, 2) positions of an agent that executes the record's commands in a blocked pixel.

    A move within the pixel succeeds, and any other move ends at the pixel's centre.
    """
    assert record.commands is not None
    positions_m = np.empty((step_count + 1, 2))
    positions_m[0] = start_m[:2]
    start_pixel = occupancy_map.to_pixels(positions_m[:1])
    centre_m = occupancy_map.to_world(start_pixel)[0, :2]
    for step in range(step_count):
        forward_m, left_m = record.commands[step, :2].tolist()
        cos_heading = math.cos(record.trajectory.headings_rad[step])
        sin_heading = math.sin(record.trajectory.headings_rad[step])
        delta_m = (cos_heading * forward_m - sin_heading * left_m, sin_heading * forward_m + cos_heading * left_m)
        target_m = positions_m[step] + delta_m
        is_in_pixel = (occupancy_map.to_unclamped_pixels(target_m[None]) == start_pixel).all()
        positions_m[step + 1] = target_m if is_in_pixel or not any(delta_m) else centre_m
    return positions_m
