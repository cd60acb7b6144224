"""The metrics of one episode, as pure functions of its record. docs/metrics.md defines each."""

import math

import msgspec
import numpy as np

from wandersplat.runs.records import EpisodeRecord
from wandersplat.runs.social_metrics import compute_social_metrics
from wandersplat.utils.polylines import (
    compute_3d_length_m,
    compute_arc_lengths_m,
    compute_dtw_distance_m,
    resample_polyline,
)


class Metrics(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """The `metrics` of an episode in a results file. Lengths are in metres, and by default horizontal."""

    success: bool | None = None  # None only where a file stores it beside `metrics` instead
    path_length: float
    navigation_error: float  # straight line, as wanderland-lab defines it
    spl_euclidean: float
    spl_geodesic: float | None  # None if the dataset gives no geodesic distance
    geodesic_error: float | None  # None if there is no path to the goal
    shortest_path_length: float | None
    spl: float
    soft_spl: float
    oracle_success: bool
    ndtw: float
    sdtw: float
    collisions: int
    started_in_goal: bool
    limited_steps: int = 0
    human_collision: bool | None = None  # This and the following fields are None without pedestrians.
    personal_space_compliance: float | None = None
    min_human_distance: float | None = None  # also None if no pedestrian was ever on the robot's floor

    def __post_init__(self) -> None:
        # msgspec would write NaN as null, which a mean then skips.
        if not math.isfinite(sum(filter(None, msgspec.structs.astuple(self)))):
            raise ValueError(f"a metric is not finite: {self}")


def convert_infinity_to_none(value: float) -> float | None:
    """Return a distance as JSON stores it: None stands for infinity."""
    return float(value) if math.isfinite(value) else None


def convert_none_to_infinity(value: float | None) -> float:
    """Invert `convert_infinity_to_none`."""
    return math.inf if value is None else value


def compute_path_efficiency(*, shortest_length_m: float, path_length_m: float) -> float:
    """Return SPL's weight, in [0, 1]. It is 1 where both lengths are 0."""
    return shortest_length_m / path_length_m if path_length_m > shortest_length_m else 1.0


def _compute_straight_distance_m(position_m: np.ndarray, record: EpisodeRecord) -> float:
    goals_xy_m = record.all_goals_m[:, :2]
    nearest_index = np.square(goals_xy_m - position_m[:2]).sum(axis=1).argmin()
    return math.dist(position_m[:2], goals_xy_m[nearest_index])


def compute_metrics(record: EpisodeRecord) -> Metrics:
    """Return the metrics of an episode."""
    positions_m = record.trajectory.positions_m
    goal_distances_m = record.trajectory.goal_distances_m
    radius_m = float(record.goal_radius_m)
    initial_distance_m = float(goal_distances_m[0])
    final_distance_m = float(goal_distances_m[-1])
    straight_distance_m = _compute_straight_distance_m(positions_m[0], record)
    arc_lengths_m = compute_arc_lengths_m(positions_m)
    path_length_m = compute_3d_length_m(positions_m) if record.has_3d_distances else float(arc_lengths_m[-1])
    success = final_distance_m <= radius_m and record.termination in ("goal_reached", "stopped")

    # When arrival ends the episode, no agent can travel the last `radius_m`, so lengths end at the region's boundary.
    boundary_m = radius_m if record.ends_on_arrival else 0.0
    overshoot_m = 0.0
    if record.ends_on_arrival and success and len(goal_distances_m) > 1:
        # Counting the part of the last step beyond the boundary would make the score depend on the step size.
        last_step_m = arc_lengths_m[-1] - arc_lengths_m[-2]
        overshoot_m = float(last_step_m * (radius_m - final_distance_m) / (goal_distances_m[-2] - final_distance_m))

    # With grid motion, an agent can pass diagonally between two blocked pixels, where no geodesic exists.
    has_path = math.isfinite(initial_distance_m)
    shortest_length_m = max((initial_distance_m if has_path else straight_distance_m) - boundary_m, 0.0)
    efficiency = compute_path_efficiency(shortest_length_m=shortest_length_m, path_length_m=path_length_m - overshoot_m)
    remaining_m = max(final_distance_m - boundary_m, 0.0)
    progress = max(1.0 - remaining_m / shortest_length_m, 0.0) if shortest_length_m else float(success)

    reference_points_m = resample_polyline(record.reference_path_m, drop_last_m=boundary_m)
    dtw_distance_m = compute_dtw_distance_m(reference_points_m, resample_polyline(positions_m, drop_last_m=overshoot_m))
    ndtw = math.exp(-dtw_distance_m / (len(reference_points_m) * radius_m))

    def compute_full_length_spl(distance_m: float) -> float:
        return success * compute_path_efficiency(shortest_length_m=distance_m, path_length_m=path_length_m)

    dataset_distance_m = record.geodesic_distance_m
    return Metrics(
        success=success,
        path_length=path_length_m,
        navigation_error=_compute_straight_distance_m(positions_m[-1], record),
        spl_euclidean=compute_full_length_spl(straight_distance_m),
        spl_geodesic=None if dataset_distance_m is None else compute_full_length_spl(dataset_distance_m),
        geodesic_error=convert_infinity_to_none(final_distance_m),
        shortest_path_length=shortest_length_m if has_path else None,
        spl=success * efficiency,
        soft_spl=progress * efficiency,
        oracle_success=bool(goal_distances_m.min() <= radius_m),
        ndtw=ndtw,
        sdtw=success * ndtw,
        collisions=int(np.count_nonzero(record.trajectory.collided)),
        started_in_goal=initial_distance_m <= radius_m,
        limited_steps=record.limited_step_count,
        **compute_social_metrics(record),
    )
