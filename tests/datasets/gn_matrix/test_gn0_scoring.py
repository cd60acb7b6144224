"""The `gn0` row beside the `wandersplat` row, through the closed loop."""

import math

import msgspec
import numpy as np
import pytest
from datasets.gn_matrix.closed_loop import ReplayPolicy, create_episode, run_policy, run_replies
from datasets.gn_matrix.gn0_reference import ReferenceMap
from datasets.gn_matrix.map_fixtures import SQUARE_LAYOUT, MapLayout, create_random_image, create_scene

from wandersplat.evaluation.gn0_scoring import Gn0Scorer
from wandersplat.policies.base import PoseDeltas, Step, Unparsable
from wandersplat.runs.gn0_scores import compute_gn0_scores, create_gn0_log, restore_gn0_result
from wandersplat.sim.config import PRESETS

STALL_REASON = "distance_to_goal_unchanged"
SEALED_PIXEL = (175, 17)
BLOCKED_PIXEL = (62, 50)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return create_scene(tmp_path_factory.mktemp("scenes"))


@pytest.mark.parametrize(
    ("replies", "termination", "success", "gn0_success", "action_count", "stop_reason"),
    [
        pytest.param([Step.FORWARD], "stopped", True, 1, 2, "policy_discrete_stop", id="stop"),
        pytest.param([Step.FORWARD] * 8, "stopped", True, 0, 9, "policy_discrete_stop", id="goal pixel"),
        pytest.param([Step.LEFT] * 16, "stopped", True, 1, 17, "policy_discrete_stop", id="16 turns"),
        pytest.param([Step.LEFT] * 17, "stuck", False, 1, 18, STALL_REASON, id="17 turns"),
        pytest.param([Unparsable()], "unparsable", False, 1, 1, "unparsable", id="unparsable"),
        pytest.param([ValueError("failure")], "policy_error", False, 0, 0, "policy_error", id="policy error"),
    ],
)
def test_each_termination_is_scored_by_both_definitions(
    scene, replies, termination, success, gn0_success, action_count, stop_reason
):
    outcome = run_replies(scene, replies)
    assert (outcome.record.termination, outcome.metrics.success) == (termination, success)
    assert (outcome.gn0_scores.success, outcome.gn0_scores.oracle_success) == (gn0_success, 1)
    assert (outcome.gn0.action_count, outcome.gn0.stop_reason) == (action_count, stop_reason)


def test_distance_equal_to_the_radius_fails_only_in_gn0(scene):
    outcome = run_replies(scene, [], start_pixel=(160, 50))
    assert outcome.gn0_scores == (0, 3, 0, 0, 0)
    assert outcome.metrics.geodesic_error == pytest.approx(3)


@pytest.mark.parametrize(("max_steps", "success", "stop_reason"), [(17, 0, "environment_done"), (18, 1, STALL_REASON)])
def test_forced_stop_requires_a_remaining_action(scene, max_steps, success, stop_reason):
    outcome = run_replies(scene, [Step.LEFT] * 30, max_steps=max_steps)
    assert (outcome.gn0_scores.success, outcome.gn0.stop_reason) == (success, stop_reason)
    assert outcome.gn0.action_count == max_steps


def test_evaluation_step_limit_has_its_own_stop_reason(scene):
    record = run_replies(scene, [Step.FORWARD] * 5, max_steps=3).record
    simulation = PRESETS["gn_bench"].apply_overrides({"max_steps": 3, "step_limit_source": "evaluation"})
    result = Gn0Scorer(simulation).score_episode(record, scene, create_episode(scene, (140, 50), (100, 50)))
    assert (result.stop_issued, result.stop_reason) == (False, "evaluation_step_limit")


@pytest.mark.parametrize("stall_threshold", [0, 3, 16])
def test_episode_without_a_path_is_truncated_however_the_agent_moves(scene, stall_threshold):
    outcome = run_replies(scene, [Step.FORWARD] * 20, (180, 70), SEALED_PIXEL, stuck_steps=stall_threshold + 1)
    log = create_gn0_log(outcome.gn0, "id", 3.0)
    assert (log["distance_to_goal"], log["success"], log["stop"]) == (math.inf, 0, STALL_REASON)
    assert math.isnan(log["spl"])
    assert log["path_length"] == pytest.approx(0.25 * stall_threshold)
    assert outcome.metrics.path_length == pytest.approx(5)
    assert outcome.metrics.geodesic_error is None


def test_moves_between_pixels_of_equal_distance_stall_gn0_and_later_steps_are_ignored(scene):
    oscillation = PoseDeltas([(0, 0.2, 0), (0, -0.2, 0)] * 10)
    outcome = run_replies(scene, [oscillation, [Step.FORWARD] * 8, ValueError("failure")], (170, 68), (100, 70))
    assert (outcome.gn0.action_count, outcome.gn0.stop_reason) == (18, STALL_REASON)
    assert outcome.gn0_scores.path_length == pytest.approx(17 * 0.2)
    assert outcome.gn0_scores.oracle_success == 0
    assert outcome.metrics.oracle_success


def test_blocked_start_traps_only_the_gn0_agent(scene):
    outcome = run_replies(scene, [Step.FORWARD] * 25, BLOCKED_PIXEL, (100, 47), heading_deg=180)
    assert outcome.gn0_scores == (0, 1.75, 1, 1, 1)  # The ring search gives (65, 47).
    assert (outcome.gn0.action_count, outcome.gn0.stop_reason) == (18, STALL_REASON)
    assert outcome.gn0.final_pose[:2] == pytest.approx(SQUARE_LAYOUT.to_world(BLOCKED_PIXEL))
    assert outcome.metrics.path_length == pytest.approx(6.25)
    assert not outcome.metrics.success


def test_trapped_agent_cannot_succeed_by_reaching_the_goal(scene):
    outcome = run_replies(scene, [Step.FORWARD] * 14, BLOCKED_PIXEL, (140, 47), heading_deg=180)
    assert outcome.metrics.success
    assert outcome.gn0_scores == (0, 3.75, 0, 0, 0)


def test_trapped_agent_moves_within_its_pixel_and_collides_to_its_centre(scene):
    outcome = run_replies(scene, [PoseDeltas([(0.01, 0, 0), (0.25, 0, 0), (0.25, 0, 0)])], (61.8, 50))
    assert outcome.gn0.path_length_m == pytest.approx(0.01 + 0.02)


def test_trapped_agent_does_not_leave_the_image(scene):
    assert run_replies(scene, [Step.FORWARD] * 5, (0, 50)).gn0.path_length_m == 0


def test_rescoring_uses_the_minimum_and_final_distance(scene):
    outcome = run_replies(scene, [PoseDeltas([(1.5, 0, 0), (-1, 0, 0)])])
    assert compute_gn0_scores(outcome.gn0, 1.6) == pytest.approx((2.5, 1.5, 1, 1, 0.8))
    assert compute_gn0_scores(outcome.gn0, 1.5) == pytest.approx((2.5, 1.5, 1, 0, 0))
    assert compute_gn0_scores(outcome.gn0, 0.5) == pytest.approx((2.5, 1.5, 0, 0, 0))


def test_task_that_ends_on_arrival_has_no_gn0_result(scene):
    assert run_replies(scene, [Step.FORWARD] * 8, (170, 50), task="point_goal").gn0 is None


@pytest.mark.parametrize(
    ("termination", "success", "stop_reason"),
    [
        ("stopped", 1, "action_near_zero"),
        ("stuck", 1, STALL_REASON),
        ("unparsable", 1, "unparsable"),
        ("frame_cap", 0, "environment_done"),
        ("policy_error", 0, "policy_error"),
    ],
)
def test_record_with_only_distances_keeps_its_scores(termination, success, stop_reason):
    result = restore_gn0_result(
        [4.0, 2.0, 1.0], termination=termination, path_length_m=5.0, policy_stop_reason="action_near_zero"
    )
    assert compute_gn0_scores(result, 3.0) == (5, 2, 1, success, 0.8 * success)
    assert result.stop_reason == stop_reason


def test_stall_recovery_reverses_twice_and_sends_those_frames(scene):
    policy = ReplayPolicy({42: [[Step.FORWARD] * 8] * 20}, context_size=64, new_frames=True)
    episode = create_episode(scene, (65, 50), (100, 50))
    (outcome,) = run_policy(scene, [episode], policy, stall_recoveries=2, width=8, height=6)
    is_reversing = np.isclose(np.diff(outcome.record.trajectory.positions_m[:, 0]), -0.08)
    assert is_reversing.sum() == 16
    assert is_reversing[17:25].all()
    assert (outcome.record.termination, outcome.gn0.stop_reason) == ("stuck", STALL_REASON)
    assert [len(observation["images"]) for observation in policy.observations[:4]] == [1, 8, 8, 1 + 8]


def test_stall_recovery_without_a_path_reverses_after_every_16_actions(scene):
    outcome = run_replies(scene, [[Step.FORWARD] * 8] * 20, (180, 70), SEALED_PIXEL, stall_recoveries=2)
    assert np.flatnonzero(outcome.record.commands[:, 0] < 0).tolist() == [*range(16, 24), *range(40, 48)]
    assert (outcome.gn0.action_count, outcome.gn0.stop_reason) == (65, STALL_REASON)


def test_blocked_reversal_is_completed_although_it_is_longer_than_a_stall(scene):
    outcome = run_replies(scene, [Step.LEFT] * 3, (65, 50), heading_deg=135, stuck_steps=3, stall_recoveries=2)
    assert (outcome.gn0.action_count, outcome.gn0.stop_reason) == (3 + 8 + 1, "policy_discrete_stop")


def sample_chunks(rng):
    """Chunks of (forward_m, left_m, turn_rad): steps, turns, small and random moves. None is STOP."""
    chunks = []
    for _ in range(rng.integers(1, 9)):
        alternatives = [(0.25, 0, 0), (0, 0, 0.26), (0.01, 0.005, 0.3), tuple(rng.normal(0, 0.2, 3))]
        preferred_index = rng.integers(4)
        indices = np.where(rng.random(8) < 0.8, preferred_index, rng.integers(4, size=8))
        chunks.append([alternatives[index] for index in indices])
    chunks[-1][rng.integers(1, 8) :] = [None]
    return chunks


@pytest.mark.parametrize("max_recoveries", [0, 2])
@pytest.mark.parametrize(("stall_threshold", "seed"), [(16, 0), (5, 1), (1, 2), (0, 3)])
def test_random_episodes_match_the_reference(tmp_path, stall_threshold, seed, max_recoveries):
    rng = np.random.default_rng([seed, max_recoveries])
    layout = MapLayout(80, 60, pixel_size_m=(0.05, 0.05) if seed % 2 else (0.054, 0.048))
    image = create_random_image(rng, 80, 60)
    image[45, :] = 0  # Some episodes have no path.
    scene = create_scene(tmp_path, image, layout)
    episodes = [
        create_episode(scene, rng.uniform(1, (78, 58)), rng.uniform(1, (78, 58)), rng.uniform(-180, 180), index)
        for index in range(16)
    ]
    chunks_by_id = {episode.id: sample_chunks(rng) for episode in episodes}
    replies_by_id = {
        episode_id: [PoseDeltas(list(filter(None, chunk)), then_stop=None in chunk) for chunk in chunks]
        for episode_id, chunks in chunks_by_id.items()
    }
    policy = ReplayPolicy(replies_by_id)
    outcomes = run_policy(
        scene, episodes, policy, max_steps=45, stuck_steps=stall_threshold + 1, stall_recoveries=max_recoveries
    )

    reference = ReferenceMap(image, layout)
    for episode, outcome in zip(episodes, outcomes, strict=True):
        expected = reference.run_episode(
            tuple(episode.start_m[:2]),
            episode.start_heading_rad,
            episode.goal_m,
            chunks_by_id[episode.id],
            max_steps=45,
            stall_threshold=stall_threshold,
            max_recoveries=max_recoveries,
        )
        stored = msgspec.structs.asdict(outcome.gn0)
        actual = {key: math.inf if stored[key] is None else stored[key] for key in expected}
        assert actual == pytest.approx(expected), episode.id
