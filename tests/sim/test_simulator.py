"""Motion, termination and records."""

import math

import msgspec
import numpy as np
import pytest
import torch
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_random_episodes,
    create_two_room_grid_scene,
    create_two_room_scene,
    run_episode,
)

from wandersplat.policies.base import Action, PoseDeltas, Step
from wandersplat.runs.metrics import compute_metrics
from wandersplat.runs.serialization import StoredRecord, deserialize_record, serialize_episode
from wandersplat.sim.simulator import Simulator, resolve_episode
from wandersplat.utils.errors import InputError


def get_final_pose(record):
    """Return x and y in metres, and the heading in degrees."""
    return (*record.trajectory.positions_m[-1, :2], math.degrees(record.trajectory.headings_rad[-1]))


@pytest.mark.parametrize(
    ("action", "holonomic", "expected_xy_m"),
    [(Action(1, 0, 0), False, (4, 5)), (Action(0, 1, 0), True, (5, 6)), (Action(0, 1, 0), False, (5, 5))],
)
def test_at_zero_yaw_vx_moves_along_negative_x_and_vy_along_positive_y(action, holonomic, expected_xy_m):
    policy = ScriptedPolicy(action, holonomic=holonomic)
    record = run_episode(policy, create_episode((5, 5), heading_deg=180), max_steps=10)
    assert policy.observations[0]["ego_yaw"] == 0
    assert get_final_pose(record) == pytest.approx((*expected_xy_m, 180))


def test_yaw_rate_is_counter_clockwise_and_yaw_is_wrapped():
    policy = ScriptedPolicy(Action(0, 0, math.radians(100)))
    record = run_episode(policy, create_episode(heading_deg=90), max_steps=30)
    assert get_final_pose(record)[2] == pytest.approx(30)
    yaws_deg = np.degrees([observation["ego_yaw"] for observation in policy.observations])
    assert yaws_deg[[0, 1, 10, 29]] == pytest.approx([-90, -80, 10, -160])


def test_action_is_held_between_queries():
    policy = ScriptedPolicy(Action(1, 0, 0), Action(-0.5, 0, 0))
    record = run_episode(policy, query_every_n=5, max_steps=8)
    assert len(policy.observations) == 2
    assert np.diff(record.trajectory.positions_m[:, 0]) == pytest.approx([0.1] * 5 + [-0.05] * 3)


def test_discrete_steps_execute_once_and_stop_cancels_the_rest():
    policy = ScriptedPolicy(Step.FORWARD, [Step.LEFT] * 7 + [Step.RIGHT, Step.FORWARD], [Step.STOP, Step.FORWARD])
    record = run_episode(policy, query_every_n=5)
    assert record.termination == "stopped"
    assert record.trajectory.num_steps == 11
    assert len(policy.observations) == 3
    assert get_final_pose(record) == pytest.approx((2.25, 5.25, 90))
    assert not compute_metrics(record).success


@pytest.mark.parametrize("convert_rows", [list, np.array, lambda rows: torch.tensor(rows, requires_grad=True)])
def test_each_pose_delta_is_in_the_body_frame_before_its_step(convert_rows):
    pose_deltas = PoseDeltas(convert_rows([(1, 0.5, math.pi / 2), (1, 0.25, 0)]))
    record = run_episode(ScriptedPolicy(pose_deltas, Step.STOP), max_speed_mps=None)
    assert get_final_pose(record) == pytest.approx((2.75, 6.5, 90))


def test_arrival_ends_the_episode_during_a_held_action():
    record = run_episode(ScriptedPolicy(Action(1, 0, 0)), create_episode(goal=(6.25, 5)), query_every_n=50)
    assert record.termination == "goal_reached"
    assert record.trajectory.num_steps == 33


@pytest.mark.parametrize("speed_mps", [1, 50, 1e6, 1e308])
def test_goal_behind_thin_wall_is_not_reached_at_any_speed(speed_mps):
    episode = create_episode((8, 2), (10.5, 2), radius_m=3)
    record = run_episode(ScriptedPolicy(Action(speed_mps, 0, 0)), episode, max_speed_mps=None)
    metrics = compute_metrics(record)
    assert record.termination == "stuck"
    assert not metrics.success
    assert not metrics.oracle_success
    assert metrics.navigation_error < 1
    assert metrics.geodesic_error > 12
    assert metrics.collisions >= 29


def test_slide_selects_whether_the_robot_moves_along_a_wall():
    episode = create_episode((9, 2), heading_deg=45)
    sliding_record = run_episode(ScriptedPolicy(Action(1, 0, 0)), episode, max_steps=30)
    halting_record = run_episode(ScriptedPolicy(Action(1, 0, 0)), episode, max_steps=30, slide=False)
    assert get_final_pose(sliding_record)[1] > 3.9
    assert get_final_pose(halting_record)[1] < 2.9


def test_grid_motion_stops_at_the_centre_of_the_last_free_pixel():
    episode = create_episode((9.01, 2.01))
    scene = create_two_room_grid_scene()
    record = run_episode(ScriptedPolicy(Step.FORWARD), episode, scene=scene, motion="grid", slide=False, stuck_steps=3)
    assert record.termination == "stuck"
    assert record.trajectory.num_steps == 6
    assert get_final_pose(record) == pytest.approx((9.725, 2.025, 0))


def test_grid_motion_requires_an_occupancy_map():
    with pytest.raises(InputError, match="scene rooms has none"):
        run_episode(ScriptedPolicy(Step.STOP), motion="grid", slide=False)


@pytest.mark.parametrize(
    ("speed_mps", "termination", "step_count"), [(0, "stuck", 30), (0.03, "stuck", 30), (0.04, "frame_cap", 400)]
)
def test_robot_is_stuck_if_it_stays_within_the_stuck_radius(speed_mps, termination, step_count):
    record = run_episode(ScriptedPolicy(Action(speed_mps, 0, 0)))
    assert record.termination == termination
    assert record.trajectory.num_steps == step_count


def test_stall_recovery_reverses_the_robot_and_cancels_its_commands():
    policy = ScriptedPolicy([Step.LEFT, Step.RIGHT] * 50)
    record = run_episode(policy, stall_recoveries=2, stuck_steps=10)
    assert record.termination == "stuck"
    assert [observation["step"] for observation in policy.observations] == [0, 18, 36]
    assert get_final_pose(record) == pytest.approx((2 - 2 * 8 * 0.08, 5, 0))


def test_start_within_the_goal_radius_ends_the_episode_without_a_query():
    policy = ScriptedPolicy(Action())
    record = run_episode(policy, create_episode(goal=(2.5, 5)))
    assert record.termination == "goal_reached"
    assert record.trajectory.num_steps == 0
    assert policy.observations == []


def test_instruction_task_withholds_the_goal_and_requires_stop():
    episode = create_episode(goal=(5, 5), path=[(2, 5), (5, 5)], instruction="Walk forward.")
    forward_policy = ScriptedPolicy(Action(1, 0, 0))
    metrics = compute_metrics(run_episode(forward_policy, episode, task="instruction"))
    assert metrics.oracle_success
    assert not metrics.success
    observation = forward_policy.observations[0]
    assert observation.keys() == {"images", "ego_pos", "ego_yaw", "dt", "step", "session_id", "instruction"}
    assert observation["instruction"] == "Walk forward."
    stopping_policy = ScriptedPolicy([Step.FORWARD] * 10, Step.STOP)
    assert compute_metrics(run_episode(stopping_policy, episode, task="instruction")).success


def test_record_stores_commands_that_collided():
    replies = [Action(1.0, 0, 0)] * 3 + [Action(0.5, 0, -1.0), Step.STOP]
    record = run_episode(ScriptedPolicy(*replies), create_episode(start=(9.7, 5)))
    record_json = serialize_episode(record).record_json
    assert record.trajectory.collided[1:4].all()
    stored_commands = msgspec.json.decode(record_json)["commands"]
    assert stored_commands == [[0, 0.1, 0, 0, 0], [3, 0.05, 0, -0.1, 0], [4, 0, 0, 0, 1]]
    restored_record = deserialize_record(msgspec.json.decode(record_json, type=StoredRecord))
    np.testing.assert_allclose(restored_record.commands, record.commands)


def test_batch_across_scenes_equals_single_env_runs():
    scenes = [create_two_room_scene(), create_two_room_grid_scene()]
    episodes = [
        resolve_episode(episode, scenes[episode.id % 2], SIMULATION) for episode in create_random_episodes(6)[1:]
    ]
    commands = np.random.default_rng(0).uniform(-0.4, 0.4, (len(episodes), 40, 4)) * (1, 1, 1, 0) + (0.3, 0, 0, 0)
    lengths = np.arange(len(episodes)) * 10
    env_ids = np.array([4, 0, 3, 1, 2])
    batch_simulator = Simulator(SIMULATION, num_envs=len(episodes))
    batch_simulator.reset_envs(env_ids, episodes)
    batch_simulator.execute_commands(env_ids, commands, lengths)

    single_simulator = Simulator(SIMULATION, num_envs=1)
    first_env = np.array([0])
    for row, env_id in enumerate(env_ids):
        single_simulator.reset_envs(first_env, [episodes[row]])
        single_simulator.execute_commands(first_env, commands[row, None], lengths[row, None])
        expected = single_simulator.state.get_trajectory(0)
        np.testing.assert_equal(vars(batch_simulator.state.get_trajectory(env_id)), vars(expected))
    assert batch_simulator.state.collision_counts.any()


def test_invalid_step_arguments_are_rejected_without_changing_the_state():
    config = SIMULATION.apply_overrides({"max_steps": 1})
    simulator = Simulator(config, num_envs=1)
    env_ids = np.array([0])
    simulator.reset_envs(env_ids, [resolve_episode(create_episode(), create_two_room_scene(), config)])
    with pytest.raises(ValueError, match="shape"):
        simulator.step_envs(env_ids, np.zeros((2, 4)))
    with pytest.raises(ValueError, match="finite"):
        simulator.step_envs(env_ids, np.array([[0, 0, math.nan, 0]]))
    with pytest.raises(IndexError, match="does not exist"):
        simulator.step_envs(np.array([1]), np.zeros((1, 4)))
    assert simulator.step_envs(env_ids, np.zeros((1, 4))).all()
    with pytest.raises(IndexError, match="max_steps"):
        simulator.step_envs(env_ids, np.zeros((1, 4)))
    assert simulator.create_record(0).trajectory.num_steps == 1
