import math

import numpy as np
import pytest
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_two_room_grid_scene,
    create_two_room_scene,
    run_episode,
)

from wandersplat.policies.base import Action, PoseDeltas, Step
from wandersplat.policies.intervention import InterventionConfig, InterventionPolicy, is_stationary
from wandersplat.policies.remote.gn0_actions import ChunkConfig, parse_action_chunk
from wandersplat.sim.simulator import resolve_episode

FORWARD_ROW = [0.1, 0.0, 0.0]
ZERO_ROW = [0.0, 0.0, 0.0]
REMOTE_RULES = {"stop_override": True, "stuck_rescue": True, "end_on_leaving_radius": True}


class ScriptedServerPolicy(ScriptedPolicy):
    """Parses its replies as the client of a GN0 server does, and receives every new frame."""

    def __init__(self, *payloads, **chunk_values):
        super().__init__(*payloads, context_size=64, new_frames=True)
        self.chunk_config = ChunkConfig(**chunk_values)

    def act(self, observation):
        self.chunk = parse_action_chunk({"actions": super().act(observation)}, self.chunk_config)
        return self.chunk.reply

    def get_stop_reason(self, session_id):
        return self.chunk.stop_reason if self.chunk.has_stop else None


def run_with_expert(policy, episode=None, *, config=REMOTE_RULES, on_grid=True, **env_values):
    wrapper = InterventionPolicy(policy, InterventionConfig(**config), "cpu")
    values = {"task": "instruction", "start_heading": "dataset", "max_steps": 12, "stuck_steps": 100}
    if on_grid:
        values |= {"motion": "grid", "slide": False}
    scene = create_two_room_grid_scene() if on_grid else create_two_room_scene()
    episode = episode or create_episode((2.025, 5.025), (8.025, 5.025))
    wrapper.register_episode(resolve_episode(episode, scene, SIMULATION))
    record = run_episode(wrapper, episode, scene=scene, **values | env_values)
    assert record.error is None
    return record


@pytest.mark.parametrize("on_grid", [True, False])
def test_a_zero_row_within_a_chunk_becomes_one_expert_step_and_a_new_query(on_grid):
    policy = ScriptedServerPolicy([FORWARD_ROW, FORWARD_ROW, ZERO_ROW, FORWARD_ROW], [0])
    record = run_with_expert(policy, on_grid=on_grid)
    assert record.notes["teacher_steps"] == [2]
    assert record.notes["query_steps"] == [0, 3]
    assert np.diff(record.trajectory.positions_m[:, 0]) == pytest.approx([0.1, 0.1, 0.15, 0], abs=0.005)


def test_a_reply_under_the_chunk_minimum_is_overridden():
    record = run_with_expert(ScriptedServerPolicy([FORWARD_ROW], min_chunk_translation=0.15), max_steps=3)
    assert record.notes["teacher_steps"] == [0, 1, 2]


@pytest.mark.parametrize(
    "policy",
    [ScriptedServerPolicy([0]), ScriptedServerPolicy([1, 0]), ScriptedServerPolicy([]), ScriptedPolicy(Step.STOP)],
    ids=["discrete", "discrete_in_chunk", "empty", "in_process"],
)
def test_a_discrete_stop_or_an_empty_reply_is_never_overridden(policy):
    record = run_with_expert(policy)
    assert record.termination == "stopped"
    assert record.notes["teacher_steps"] == []


def test_a_stop_is_tested_at_the_pose_that_the_chunk_has_reached():
    episode = create_episode((2.025, 5.025), (3.675, 5.025))
    record = run_with_expert(ScriptedServerPolicy([FORWARD_ROW, FORWARD_ROW, ZERO_ROW]), episode)
    assert (record.termination, record.notes["teacher_steps"]) == ("stopped", [])


@pytest.mark.parametrize(("on_grid", "is_overridden"), [(True, True), (False, False)])
def test_the_radius_uses_gn0s_distance_where_there_is_a_map(on_grid, is_overridden):
    episode = create_episode((2.025, 5.025), (3.325, 5.625))  # 1.43 m in a straight line, and 1.55 m in pixel steps.
    record = run_with_expert(ScriptedServerPolicy([ZERO_ROW]), episode, on_grid=on_grid)
    assert bool(record.notes["teacher_steps"]) == is_overridden


def test_a_stop_without_a_path_to_the_goal_is_not_overridden():
    record = run_with_expert(ScriptedServerPolicy([ZERO_ROW]), create_episode(goal=(19, 1)))
    assert (record.termination, record.notes["teacher_steps"]) == ("stopped", [])


@pytest.mark.parametrize("on_grid", [True, False])
def test_overrides_alone_lead_around_a_wall_into_the_stop_radius(on_grid):
    episode = create_episode((9.7, 5), (12, 4), heading_deg=-90)
    record = run_with_expert(ScriptedServerPolicy([ZERO_ROW]), episode, on_grid=on_grid, max_steps=200)
    assert record.termination == "stopped"
    assert 1.2 < record.trajectory.goal_distances_m[-1] <= 1.5


def test_a_stationary_discrete_policy_is_rescued_by_one_step_after_five():
    record = run_with_expert(ScriptedServerPolicy([2] * 8), max_steps=13)
    assert record.notes["teacher_steps"] == [5, 11]
    assert record.notes["query_steps"] == [0, 6, 12]


@pytest.mark.parametrize("policy", [ScriptedServerPolicy([[0.0, 0.0, 0.2]] * 8), ScriptedPolicy(Action(yaw_rate=1))])
def test_a_non_zero_delta_clears_the_stuck_counter(policy):
    assert run_with_expert(policy).notes["teacher_steps"] == []


def test_no_rescue_occurs_inside_the_radius():
    record = run_with_expert(ScriptedServerPolicy([2] * 8), create_episode((2, 5), (3, 5)))
    assert record.notes["teacher_steps"] == []


def test_the_rescue_horizon_applies_after_ten_rescues_that_do_not_move_the_agent():
    record = run_with_expert(ScriptedPolicy(Step.LEFT), max_steps=24, max_speed_mps=0.001)
    assert record.notes["teacher_steps"] == [*range(5, 16), 23]


def test_leaving_the_radius_ends_the_episode_within_a_chunk_without_either_switch():
    policy = ScriptedServerPolicy([[0.25, 0, 0], [-0.25, 0, 0], *[[0.25, 0, 0]] * 6])
    episode = create_episode((2.025, 5.025), (3.675, 5.025))
    record = run_with_expert(policy, episode, config={"end_on_leaving_radius": True})
    assert (record.termination, record.trajectory.num_steps) == ("stopped", 3)
    assert record.notes["stop"] == "dagger_left_stop_radius"


def test_the_policy_receives_the_same_observations_as_without_the_wrapper():
    payloads = [[FORWARD_ROW, [0.1, 0.0, 0.3], FORWARD_ROW], [1, 2], [0]]
    wrapped_policy = ScriptedServerPolicy(*payloads)
    plain_policy = ScriptedServerPolicy(*payloads)
    run_with_expert(wrapped_policy, create_episode(path=[(2, 5), (15, 5)]), on_grid=False)
    run_episode(plain_policy, create_episode(), task="instruction", start_heading="dataset")
    assert [len(observation["images"]) for observation in wrapped_policy.observations] == [1, 3, 2]
    np.testing.assert_equal(wrapped_policy.observations, plain_policy.observations)


def test_a_stall_recovery_drops_the_rest_of_a_chunk():
    policy = ScriptedPolicy(PoseDeltas([[0, 0, 0.1]] * 8))
    record = run_with_expert(policy, on_grid=False, stuck_steps=3, stall_recoveries=1, max_steps=13)
    assert record.notes["query_steps"] == [0, 11]


def test_an_expert_fraction_of_one_reaches_the_goal():
    record = run_with_expert(ScriptedPolicy(Step.LEFT), config={"expert_fraction": 1.0}, on_grid=False, max_steps=50)
    assert record.termination == "stopped"
    assert record.trajectory.goal_distances_m[-1] < 0.01


def test_an_oscillating_agent_is_stationary_after_eight_steps():
    positions_m = {step: np.array([0.25 * math.sin(step * math.pi / 2), 0, 0]) for step in range(9)}
    assert [step for step in positions_m if is_stationary(positions_m, step)] == [8]
