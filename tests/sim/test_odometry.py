"""Odometry, and that it hides the true pose."""

import math

import numpy as np
import pytest
from sim.robot_fixtures import create_simulator, execute_steps
from sim.scene_fixtures import SIMULATION, ScriptedPolicy, create_episode, create_two_room_grid_scene, run_episode

from wandersplat import Action, InputError
from wandersplat.policies.intervention import InterventionConfig, InterventionPolicy
from wandersplat.sim.kernels import COLLIDED
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.sim.simulator import Simulator, resolve_episode

NO_ERRORS = {"position_std_m": 0, "heading_std_deg": 0, "scale_bias_std": 0, "heading_bias_std_deg": 0}
DRIFTING_SIMULATION = SIMULATION.apply_overrides({"robot.odometry": "wheel"})


def test_odometry_without_errors_gives_the_pose_relative_to_the_start_and_the_velocity():
    policy = ScriptedPolicy(
        Action(1.0, -0.5, 0.2), holonomic=True, observation_keys=("odometry.pose", "odometry.velocity")
    )
    simulation = SIMULATION.apply_overrides({"robot.odometry": NO_ERRORS})
    record = run_episode(policy, create_episode((5, 5), heading_deg=90), simulation=simulation, max_steps=10)
    last = policy.observations[-1]
    x_m, y_m, _ = record.trajectory.positions_m[9]
    np.testing.assert_allclose(last["odometry.pose"], (y_m - 5, 5 - x_m, 0.18))
    np.testing.assert_allclose(last["odometry.velocity"], (1.0, 0.5, 0.2))
    np.testing.assert_allclose(last["ego_pos"], record.trajectory.positions_m[9])


@pytest.mark.parametrize(
    ("field", "value", "column", "expected_std"),
    [
        ("position_std_m", 0.05, 1, 0.05 * math.sqrt(4)),
        ("heading_std_deg", 2, 3, math.radians(2) * math.sqrt(4)),
        ("scale_bias_std", 0.05, 0, 0.05 * 4),
        ("heading_bias_std_deg", 1, 3, math.radians(4)),
    ],
)
def test_drift_after_four_metres_has_the_configured_size(field, value, column, expected_std):
    simulator = create_simulator({"robot.odometry": NO_ERRORS | {field: value}}, 1000)
    execute_steps(simulator, [(0.2, 0, 0)] * 20)
    errors = simulator.state.channels["odometry_pose"][:, 20] - simulator.state.state_log[:, 20, :4]
    assert errors[:, column].std() == pytest.approx(expected_std, rel=0.08)


@pytest.mark.parametrize("latency_s", [0, 0.2])
def test_no_allowed_key_that_is_not_rendered_depends_on_the_true_pose(latency_s):
    config = DRIFTING_SIMULATION.apply_overrides({"robot.observation_latency_s": latency_s})
    rig = SensorRig(config)
    keys = {key for key, spec in rig.available_specs.items() if not spec.requires_rendering} - rig.withheld_keys
    assert keys >= {"ego_pos", "ego_yaw", "goal_body", "track_body", "map_pixel", "odometry.pose"}
    simulator = Simulator(config, ObservationRequest(keys=frozenset(keys), context_size=3), num_envs=1)
    env_ids = np.arange(1)
    simulator.reset_envs(env_ids, [resolve_episode(create_episode(), create_two_room_grid_scene(), config)])
    execute_steps(simulator, [(0.2, 0, 0.1)] * 8)
    expected = simulator.read_observations(env_ids)
    simulator.state.current_states += 1
    simulator.state.state_log[..., :COLLIDED] += 1  # A bumper measures the collision flag, which is not a pose.
    simulator.state.drive_states += 1
    for key, values in simulator.read_observations(env_ids).items():
        np.testing.assert_array_equal(values, expected[key], key)


def test_policy_receives_the_stored_estimate_and_a_replay_reproduces_it():
    policy = ScriptedPolicy(Action(vx=1.0))
    scene = create_two_room_grid_scene()
    record = run_episode(policy, scene=scene, simulation=DRIFTING_SIMULATION, max_steps=30)
    last = policy.observations[-1]
    x_m, y_m, _, heading_rad = record.channels["odometry_pose"][29]
    assert math.dist(last["ego_pos"], record.trajectory.positions_m[29]) > 1e-3
    assert complex(*last["goal_body"]) == pytest.approx(
        complex(15 - x_m, 5 - y_m) * np.exp(-1j * heading_rad), abs=1e-9
    )
    replayed = EpisodeReplay(record, scene, DRIFTING_SIMULATION).read_observations(["ego_pos"], [29])
    np.testing.assert_array_equal(replayed["ego_pos"][0], last["ego_pos"])


def test_true_pose_needs_privilege():
    with pytest.raises(InputError, match=r"true_pose.*withholds"):
        run_episode(ScriptedPolicy(observation_keys=("true_pose",)), simulation=DRIFTING_SIMULATION)


def test_privileged_wrapper_does_not_pass_the_true_pose_to_its_policy():
    plain_policy = ScriptedPolicy(Action(vx=1.0))
    run_episode(plain_policy, simulation=DRIFTING_SIMULATION, max_steps=10)
    policy = ScriptedPolicy(Action(vx=1.0))
    wrapper = InterventionPolicy(policy, InterventionConfig(stop_override=True), "cpu")
    wrapper.register_episode(resolve_episode(create_episode(), create_two_room_grid_scene(), DRIFTING_SIMULATION))
    run_episode(wrapper, simulation=DRIFTING_SIMULATION, max_steps=10)
    np.testing.assert_equal(policy.observations, plain_policy.observations)
