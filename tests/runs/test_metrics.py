import math
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from runs.trajectory_fixtures import create_record

from wandersplat.runs.metrics import compute_metrics
from wandersplat.runs.records import SkippedEpisode
from wandersplat.runs.serialization import serialize_episode
from wandersplat.runs.summary import summarize_episodes
from wandersplat.utils.polylines import compute_dtw_distance_m


def test_straight_path_to_the_goal_boundary_scores_one():
    metrics = compute_metrics(create_record([(0, 0), (7, 0)], goal_m=(10, 0), radius_m=3, dataset_distance_m=10.0))
    assert metrics.success and metrics.oracle_success and not metrics.started_in_goal
    assert (metrics.path_length, metrics.navigation_error, metrics.geodesic_error) == (7, 3, 3)
    assert (metrics.spl, metrics.soft_spl, metrics.ndtw, metrics.sdtw) == pytest.approx((1, 1, 1, 1))


def test_a_50_percent_detour_scores_two_thirds_where_the_full_distance_would_give_one():
    metrics = compute_metrics(
        create_record([(0, 0), (0, 1.5), (0, 0), (6, 0)], goal_m=(9, 0), radius_m=3, dataset_distance_m=9.0)
    )
    assert metrics.path_length == 9
    assert metrics.spl == pytest.approx(2 / 3)
    assert metrics.spl_geodesic == metrics.spl_euclidean == 1


@pytest.mark.parametrize("last_x_m", [6.0, 6.1, 8.5])
def test_overshoot_of_the_last_step_does_not_change_spl(last_x_m):
    metrics = compute_metrics(
        create_record([(0, 0), (0, 1.5), (0, 0), (5, 0), (last_x_m, 0)], goal_m=(9, 0), radius_m=3)
    )
    assert metrics.spl == pytest.approx(2 / 3)


def test_wanderland_spl_metrics_use_the_full_distance():
    metrics = compute_metrics(
        create_record([(0, 0), (0, 4), (0, 0), (2, 0)], goal_m=(3, 0), radius_m=1, dataset_distance_m=4.0)
    )
    assert (metrics.spl_euclidean, metrics.spl_geodesic, metrics.spl) == pytest.approx((0.3, 0.4, 0.2))


def test_a_failure_keeps_its_progress_in_soft_spl_only():
    metrics = compute_metrics(create_record([(0, 0), (-4, 0), (4, 0)], goal_m=(10, 0), radius_m=2, termination="stuck"))
    assert (metrics.success, metrics.spl, metrics.spl_euclidean, metrics.sdtw) == (False, 0, 0, 0)
    assert metrics.soft_spl == pytest.approx((1 - 4 / 8) * 8 / 12)
    assert metrics.spl_geodesic is None


def test_ending_farther_away_is_no_progress():
    assert (
        compute_metrics(create_record([(0, 0), (-4, 0)], goal_m=(10, 0), radius_m=2, termination="frame_cap")).soft_spl
        == 0
    )


def test_when_stop_is_needed_spl_uses_the_full_distance():
    corners = [(0, 0), (0, 2.5), (0, 0), (10, 0)]
    metrics = compute_metrics(
        create_record(corners, goal_m=(10, 0), radius_m=3, termination="stopped", ends_on_arrival=False)
    )
    assert (metrics.success, metrics.spl) == (True, pytest.approx(10 / 15))


@pytest.mark.parametrize("termination", ["stuck", "frame_cap", "policy_error"])
def test_reaching_the_goal_without_stop_is_only_an_oracle_success(termination):
    metrics = compute_metrics(
        create_record([(0, 0), (10, 0)], goal_m=(10, 0), radius_m=3, termination=termination, ends_on_arrival=False)
    )
    assert metrics.oracle_success and not metrics.success


def test_a_start_inside_the_radius_succeeds_and_is_counted():
    record = create_record([(0, 0)], goal_m=(1, 0), radius_m=3, dataset_distance_m=0.0)
    metrics = compute_metrics(record)
    assert (metrics.spl, metrics.soft_spl, metrics.ndtw, metrics.spl_geodesic) == (1, 1, 1, 1)
    assert summarize_episodes([serialize_episode(record).summary], num_total=1).num_started_in_goal == 1


def test_ndtw_of_a_parallel_path_is_set_by_its_offset():
    record = create_record(
        [(0, 1), (10, 1)],
        goal_m=(10, 0),
        radius_m=2,
        reference_m=[(0, 0), (10, 0)],
        termination="stopped",
        ends_on_arrival=False,
    )
    assert compute_metrics(record).ndtw == pytest.approx(math.exp(-1 / 2))


def test_ndtw_ignores_step_size_pauses_and_how_the_reference_is_stored():
    def subdivide_path(corners, part_count):
        segments = [np.linspace(start, end, part_count + 1) for start, end in pairwise(corners)]
        return np.concatenate(segments)  # Each corner is repeated, as it is by a turn in place.

    path = [(0, 0), (3, 2), (4, 6)]
    reference = [(0, 0), (5, 0), (5, 9)]
    values = [
        compute_metrics(
            create_record(
                subdivide_path(path, i),
                goal_m=(5, 9),
                radius_m=3,
                reference_m=subdivide_path(reference, j),
                termination="stuck",
            )
        ).ndtw
        for i in (1, 7, 300)
        for j in (1, 40)
    ]
    assert 0.1 < values[0] < 0.9
    assert values == pytest.approx([values[0]] * 6, abs=1e-9)


@pytest.mark.parametrize("seed", range(10))
def test_dtw_equals_the_textbook_recurrence(seed):
    rng = np.random.default_rng(seed)
    first, second = (rng.normal(size=(rng.integers(1, 15), 2)) for _ in range(2))
    table = np.full((len(first) + 1, len(second) + 1), np.inf)
    table[0, 0] = 0
    for i, j in np.ndindex(len(first), len(second)):
        table[i + 1, j + 1] = math.dist(first[i], second[j]) + min(table[i, j], table[i + 1, j], table[i, j + 1])
    assert compute_dtw_distance_m(first, second) == pytest.approx(table[-1, -1])


def test_policy_errors_stay_in_the_denominator_and_skipped_episodes_do_not():
    records = [
        create_record([(0, 0), (7, 0)], goal_m=(10, 0), radius_m=3, dataset_distance_m=10.0),
        create_record([(0, 0)], goal_m=(10, 0), radius_m=3, termination="policy_error"),
    ]
    skipped = [SkippedEpisode(episode_id=3, reason="no route", route_accepted=False)]
    summary = summarize_episodes([serialize_episode(outcome).summary for outcome in records + skipped], num_total=4)
    assert (summary.success_rate, summary.spl_mean, summary.navigation_error_mean) == (0.5, 0.5, 6.5)
    assert (summary.spl_geodesic_mean, summary.num_with_geodesic_distance) == (1.0, 1)
    assert (summary.num_policy_errors, summary.num_skipped, summary.num_not_run) == (1, 1, 1)
    assert (summary.num_dataset_routes, summary.num_dataset_routes_accepted) == (1, 0)
    assert summary.scored == "2 of 4 scored"


def test_mean_over_no_episodes_is_none():
    assert summarize_episodes([], num_total=0).success_rate is None


def test_scoring_needs_neither_torch_nor_numba():
    code = "import sys, wandersplat.runs.run_directory; assert not {'torch', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
