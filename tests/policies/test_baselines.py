"""The built-in baseline policies."""

import math

import pytest
from sim.scene_fixtures import (
    create_episode,
    create_random_episodes,
    create_two_room_grid_scene,
    run_episode,
    run_policy,
)

from wandersplat.evaluation.gn0_scoring import Gn0Scorer
from wandersplat.policies.baselines import ConstantForwardPolicy, OraclePolicy, RandomPolicy, StraightPolicy
from wandersplat.runs.gn0_scores import compute_gn0_scores
from wandersplat.runs.metrics import compute_metrics
from wandersplat.sim.config import PRESETS


def test_constant_forward_moves_at_its_speed():
    record = run_episode(ConstantForwardPolicy(vx_const=0.8, context_size=0), max_steps=50)
    assert compute_metrics(record).path_length == pytest.approx(4.0)


@pytest.mark.parametrize("query_every_n", [1, 5])
def test_straight_reaches_a_small_goal_radius_from_any_heading(query_every_n):
    episodes = [
        create_episode(goal=(6, 3), heading_deg=heading_deg, radius_m=0.2, id=heading_deg)
        for heading_deg in range(0, 360, 45)
    ]
    for record in run_policy(StraightPolicy(), episodes, query_every_n=query_every_n):
        assert compute_metrics(record).spl > 0.9


def test_straight_reports_that_the_task_withholds_the_goal():
    assert "task=point_goal" in run_episode(StraightPolicy(), task="instruction").error


def test_random_depends_on_the_seed_and_the_episode():
    def compute_final_position(seed, episode_id):
        record = run_episode(RandomPolicy(seed), create_episode(id=episode_id), max_steps=5)
        return tuple(record.trajectory.positions_m[-1])

    position_m = compute_final_position(0, 1)
    assert compute_final_position(0, 1) == position_m
    assert len({position_m, compute_final_position(1, 1), compute_final_position(0, 2)}) == 3


@pytest.mark.parametrize("options", [{}, {"slide": False}, {"task": "instruction"}, {"query_every_n": 5, "dt": 0.5}])
def test_oracle_follows_the_shortest_path_through_the_door(options):
    metrics = compute_metrics(run_episode(OraclePolicy(), create_episode((8, 2), (12, 2), heading_deg=-90), **options))
    assert metrics.success
    assert metrics.spl > 0.98
    assert metrics.ndtw > 0.95


@pytest.mark.parametrize(("speed_mps", "max_speed_mps"), [(1.2, 0.5), (20, 5)])
def test_oracle_plans_within_the_speed_limit(speed_mps, max_speed_mps):
    record = run_episode(OraclePolicy(speed=speed_mps), create_episode((8, 2), (12, 2)), max_speed_mps=max_speed_mps)
    assert record.limited_step_count == 0
    assert compute_metrics(record).spl > 0.98


@pytest.mark.parametrize("motion", ["grid", "continuous"])
def test_oracle_succeeds_in_both_gn_bench_scorings(motion):
    scene = create_two_room_grid_scene()
    simulation = PRESETS["gn_bench"].apply_overrides({"env.motion": motion})
    episodes = [episode for episode in create_random_episodes(30) if abs(episode.start_m[0] - 10) > 0.3]
    records = run_policy(OraclePolicy(), episodes, scene=scene, simulation=simulation)
    for episode, record in zip(episodes, records, strict=True):
        gn0_result = Gn0Scorer(simulation).score_episode(record, scene, episode)
        assert compute_metrics(record).success
        assert compute_gn0_scores(gn0_result, success_distance_m=3.0).success == 1


@pytest.mark.parametrize(("settings", "expected_distance_m"), [({}, 0.1), ({"stop_distance_m": 0}, 0.0)])
def test_oracle_stops_before_the_goal_unless_its_stop_distance_is_zero(settings, expected_distance_m):
    record = run_episode(OraclePolicy(**settings), create_episode(goal=(6, 5)), task="instruction")
    assert record.termination == "stopped"
    assert math.dist(record.trajectory.positions_m[-1], record.goal_m) == pytest.approx(expected_distance_m, abs=1e-9)


def test_oracle_reaches_a_goal_radius_below_its_stop_distance_if_arrival_ends_the_episode():
    assert run_episode(OraclePolicy(), create_episode(goal=(6, 5), radius_m=0.01)).termination == "goal_reached"
