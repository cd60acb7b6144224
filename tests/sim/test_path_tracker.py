"""The path tracker, and the oracle that uses it."""

from contextlib import closing
from functools import cache

import numpy as np
import pytest
from policies.remote.mock_servers import serve_policy
from sim.scene_fixtures import SIMULATION, ScriptedPolicy, create_episode, create_marker_splats, run_episode, run_policy

from wandersplat import Ground, Scene, Step, Waypoints
from wandersplat.datasets.sampling import sample_episodes
from wandersplat.policies.baselines import OraclePolicy
from wandersplat.policies.intervention import InterventionConfig, InterventionPolicy
from wandersplat.policies.remote.client import RemotePolicy
from wandersplat.runs.metrics import compute_metrics

ANGLES_RAD = np.linspace(0, np.pi, 40)[1:]
SEMICIRCLE_M = 1.5 * np.column_stack([np.sin(ANGLES_RAD), 1 - np.cos(ANGLES_RAD)])
LATENCIES = {"robot.action_latency_s": 0.25, "robot.observation_latency_s": 0.2}


@cache
def create_cluttered_scene():
    free = np.ones((160, 160), bool)
    for row, column, height, width in np.random.default_rng(0).integers((0, 0, 3, 3), (150, 150, 25, 25), (22, 4)):
        free[row : row + height, column : column + width] = False
    scene = Scene("rooms", create_marker_splats(), np.eye(4), Ground.from_occupancy(free, cell_m=0.05, radius_m=0.2))
    return scene, sample_episodes(scene, count=12, seed=0)


@pytest.mark.parametrize("name", ["default", "turtlebot4", "jackal", "go2", "stretch", "f1tenth"])
@pytest.mark.parametrize("overrides", [{}, LATENCIES], ids=["prompt", "delayed"])
def test_curve_is_tracked_closely_with_feasible_commands(name, overrides):
    policy = ScriptedPolicy(Waypoints(SEMICIRCLE_M, step_count=400, then_stop=True))
    record = run_episode(policy, simulation=SIMULATION.apply_overrides({"robot": name, **overrides}))
    positions_m = record.trajectory.positions_m[:, :2] - (2, 5)
    assert (record.termination, len(policy.observations)) == ("stopped", 1)
    assert abs(np.linalg.norm(positions_m - (0, 1.5), axis=1) - 1.5).max() < 0.08
    assert np.linalg.norm(positions_m[-1] - (0, 3)) < 0.05
    if not overrides:
        assert record.limited_step_count == 0


@pytest.mark.parametrize("name", ["turtlebot4", "f1tenth"])
def test_robot_reverses_where_the_direction_is_negative(name):
    policy = ScriptedPolicy(Waypoints([(1, 0, 1), (-1, 0, -1)], step_count=400), Step.STOP)
    trajectory = run_episode(policy, simulation=SIMULATION.apply_overrides({"robot": name})).trajectory
    assert (trajectory.positions_m[:, 0].max(), trajectory.positions_m[-1, 0]) == pytest.approx((3, 1), abs=0.01)
    assert abs(trajectory.headings_rad).max() < 1e-6


def test_path_is_followed_until_the_next_query():
    policy = ScriptedPolicy(Waypoints([(5, 0)], speed_mps=0.5), Waypoints([(0, 0)]), Step.STOP)
    run_episode(policy, query_every_n=4)
    assert [observation["step"] for observation in policy.observations] == [0, 4, 5]
    assert policy.observations[2]["ego_pos"][0] == pytest.approx(2.2)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Waypoints([]), "shape"),
        (Waypoints([(1, np.nan)]), "nan"),
        (Waypoints([(1, 0, 0.3)]), "third column"),
        (Waypoints([(1, 0)], speed_mps=0), "speed_mps=0"),
        (Waypoints([(1, 0)], step_count=0.5), "step_count=0.5"),
    ],
)
def test_invalid_waypoints_are_a_policy_error(reply, message):
    assert message in run_episode(ScriptedPolicy(reply)).error


@pytest.mark.parametrize("name", ["turtlebot4", "f1tenth"])
def test_served_oracle_moves_as_the_local_one_does(name):
    simulation = SIMULATION.apply_overrides({"robot": name})
    episode = create_episode(goal=(2, 8))
    with serve_policy(OraclePolicy) as port, closing(RemotePolicy(host="127.0.0.1", port=port)) as policy:
        record = run_episode(policy, episode, simulation=simulation)
    assert record.termination == "goal_reached"
    np.testing.assert_array_equal(record.commands, run_episode(OraclePolicy(), episode, simulation=simulation).commands)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *[(name, {}) for name in ("turtlebot4", "jackal", "go2", "stretch", "f1tenth")],
        ("jackal", {"env.slide": False, "task": "instruction"}),
        ("go2", {**LATENCIES, "robot.actuation_noise": "gaussian", "robot.odometry": "wheel"}),
    ],
)
def test_oracle_solves_cluttered_episodes(name, overrides):
    scene, episodes = create_cluttered_scene()
    simulation = SIMULATION.apply_overrides({"robot": name, **overrides, "env.stuck_steps": 100, "env.max_steps": 1000})
    metrics = [
        compute_metrics(record) for record in run_policy(OraclePolicy(), episodes, scene=scene, simulation=simulation)
    ]
    assert all(values.success for values in metrics)
    assert np.mean([values.spl for values in metrics]) > (0.75 if name == "f1tenth" else 0.95)


def test_expert_of_dagger_drives_a_limited_robot_through_a_door():
    policy = InterventionPolicy(ScriptedPolicy(Step.LEFT), InterventionConfig(expert_fraction=1.0), "cpu")
    record = run_episode(
        policy, create_episode((8, 5), (12, 5)), simulation=SIMULATION.apply_overrides({"robot": "turtlebot4"})
    )
    assert record.termination == "goal_reached"
    assert record.limited_step_count == 0
