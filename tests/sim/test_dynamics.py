"""Kinematic limits, latency, actuation noise and slope following."""

import math

import numpy as np
import pytest
from scipy import stats
from sim.robot_fixtures import create_simulator, execute_steps
from sim.scene_fixtures import SIMULATION, ScriptedPolicy, create_episode, run_episode

from wandersplat import Action, Ground, Scene, Step

PRESET_NAMES = ["turtlebot4", "jackal", "go2", "stretch", "f1tenth"]


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_random_commands_never_exceed_the_limits(name):
    simulator = create_simulator({"robot": name}, 16, episode=create_episode((5, 5)))
    limits = simulator.config.robot.dynamics.limits
    commands = np.random.default_rng(0).normal(0, 0.3, (3, 16, 3)).repeat(4, axis=0)
    velocities = execute_steps(simulator, commands) / 0.1
    assert not simulator.state.collision_counts.any()
    accelerations = np.diff(velocities, axis=1, prepend=0) / 0.1
    maxima = {
        "speed_mps": np.linalg.norm(velocities[..., :2], axis=-1).max(),
        "lateral_speed_mps": abs(velocities[..., 1]).max(),
        "yaw_rate_radps": abs(velocities[..., 2]).max(),
        "acceleration_mps2": np.linalg.norm(accelerations[..., :2], axis=-1).max(),
        "yaw_acceleration_radps2": abs(accelerations[..., 2]).max(),
    }
    for key, maximum in maxima.items():
        assert maximum <= getattr(limits, key) * (1 + 1e-5) + 1e-9, key
    assert maxima["acceleration_mps2"] == pytest.approx(limits.acceleration_mps2)
    assert (abs(velocities[..., 2]) * limits.turning_radius_m <= abs(velocities[..., 0]) + 1e-6).all()


def test_robot_accelerates_to_its_speed_limit_and_only_those_steps_are_counted():
    record = run_episode(
        ScriptedPolicy(Action(vx=0.4)), simulation=SIMULATION.apply_overrides({"robot": "turtlebot4"}), max_steps=8
    )
    np.testing.assert_allclose(
        np.diff(record.trajectory.positions_m[:, 0]) / 0.1, [0.09, 0.18, 0.27, 0.36, 0.4, 0.4, 0.4, 0.4]
    )
    assert record.limited_step_count == 4


def test_command_of_the_size_of_a_discrete_step_is_limited_too():
    motion = execute_steps(create_simulator({"robot": "turtlebot4"}), [(0.25, 0, 0)])
    assert motion[0, 0, 0] == pytest.approx(0.009)


def test_car_drives_on_the_circle_of_its_turning_radius_and_cannot_turn_in_place():
    simulator = create_simulator({"robot": "f1tenth", "env.dt": 0.02}, episode=create_episode((5, 5)))
    motion = execute_steps(simulator, [(0, 0, 1)] * 10 + [(0.02, 0, 1)] * 260)
    assert not motion[0, :10].any()
    diameter_m = np.ptp(simulator.state.state_log[0, :271, 1])
    assert diameter_m == pytest.approx(2 * 0.3302 / math.tan(0.4189), abs=1e-3)


@pytest.mark.parametrize("name", ["turtlebot4", "f1tenth"])
def test_collision_stops_the_robot(name):
    simulator = create_simulator({"robot": name, "env.slide": False}, episode=create_episode((9.6, 5)))
    execute_steps(simulator, [(0.04, 0, 0.002)] * 12)
    heading_rad = simulator.state.headings_rad[0]
    execute_steps(simulator, [(0.04, 0, 0.002)])
    assert simulator.state.drive_states[0, 0] == pytest.approx(0, abs=1e-3)
    assert (simulator.state.headings_rad[0] == pytest.approx(heading_rad, abs=1e-6)) == (name == "f1tenth")


@pytest.mark.parametrize("name", PRESET_NAMES)
@pytest.mark.parametrize("latency_s", [0, 0.25])
def test_discrete_steps_have_their_size_and_take_the_time_that_the_limits_need(name, latency_s):
    simulation = SIMULATION.apply_overrides({"robot": name, "robot.action_latency_s": latency_s})
    policy = ScriptedPolicy(Step.FORWARD, [Step.LEFT, Step.LEFT, Step.RIGHT], Step.STOP)
    record = run_episode(policy, simulation=simulation, stuck_steps=100)
    _, after_forward, after_turns = policy.observations
    np.testing.assert_allclose(after_forward["ego_pos"], (2.25, 5, 0), atol=1e-6)
    assert after_forward["step"] * 0.1 > 0.25 / simulation.robot.dynamics.max_speed_mps
    assert record.trajectory.headings_rad[-1] == pytest.approx(math.radians(15), abs=1e-6)
    assert np.allclose(after_turns["ego_pos"], after_forward["ego_pos"]) == (name != "f1tenth")


@pytest.mark.parametrize(
    ("latency_s", "expected_m"),
    [(0.3, [0, 0, 0, 0.1, 0.2]), (0.125, [0, 0.075, 0.175, 0.05, 0]), (0.05, [0.05, 0.15, 0.1, 0, 0])],
)
def test_action_latency_delays_commands_by_fractions_of_a_step(latency_s, expected_m):
    simulator = create_simulator({"robot.action_latency_s": latency_s})
    motion = execute_steps(simulator, [(0.1, 0, 0), (0.2, 0, 0), *[(0, 0, 0)] * 3])
    np.testing.assert_allclose(motion[0, :, 0], expected_m, atol=1e-12)
    assert simulator.state.limited_step_counts[0] == 0


def test_observation_latency_delays_every_sensor_but_not_the_clock():
    def observe(latency_s):
        policy = ScriptedPolicy(Action(vx=1.0, yaw_rate=1.0), context_size=2, needs_depth=True, needs_track=True)
        run_episode(
            policy, simulation=SIMULATION.apply_overrides({"robot.observation_latency_s": latency_s}), max_steps=6
        )
        return policy.observations

    prompt_observations = observe(0)
    assert not np.array_equal(prompt_observations[1]["images"], prompt_observations[2]["images"])
    for step, delayed in enumerate(observe(0.15)):
        assert delayed.pop("step") == step
        for key, value in delayed.items():
            np.testing.assert_array_equal(value, prompt_observations[max(step - 2, 0)][key], key)


@pytest.mark.parametrize("substep_count", [1, 5])
def test_pyrobot_errors_of_a_turn_have_the_distributions_of_habitat(substep_count):
    overrides = {"robot.actuation_noise": "pyrobot", "robot.actuation_noise.controller": "proportional"}
    simulator = create_simulator(overrides, 3000)
    turn_rad = math.radians(15)
    motion = execute_steps(simulator, [(0, 0, -turn_rad / substep_count)] * substep_count).sum(axis=1)
    yaw_std_rad = math.sqrt(0.017)
    distributions = [
        (motion[:, 0], stats.truncnorm(-3, 3, 0.001, math.sqrt(0.001))),
        (-motion[:, 1], stats.truncnorm(-3, 3, 0.005, math.sqrt(0.004))),
        (-motion[:, 2] - turn_rad, stats.truncnorm((-0.95 * turn_rad - 0.043) / yaw_std_rad, 3, 0.043, yaw_std_rad)),
    ]
    for errors, expected in distributions:
        assert stats.kstest(errors, expected.cdf).pvalue > 0.001


def test_gaussian_errors_have_their_size_after_a_metre_and_none_at_rest():
    overrides = {"robot.actuation_noise": "gaussian", "robot.actuation_noise.forward_std_m": 0.1}
    motion = execute_steps(create_simulator(overrides, 2000), [(0, 0, 0), *[(0.1, 0, 0)] * 10])
    assert not motion[:, 0].any()
    np.testing.assert_allclose(motion.sum(axis=1).std(axis=0), [0.1, 0.01, math.radians(1)], rtol=0.06)


def test_actuation_errors_depend_on_the_seed_and_the_episode_but_not_on_the_batch():
    def compute_motion(num_envs, seed):
        return execute_steps(
            create_simulator({"robot.actuation_noise": "pyrobot"}, num_envs, seed=seed), [(0.1, 0, 0.1)] * 5
        )

    motion = compute_motion(3, seed=0)
    np.testing.assert_array_equal(compute_motion(1, seed=0)[0], motion[0])
    assert not np.allclose(motion[0], motion[1])
    assert not np.allclose(compute_motion(1, seed=1)[0], motion[0])


@pytest.mark.parametrize("heading_deg", [0, 90, 200])
def test_body_is_normal_to_a_ramp(heading_deg):
    gradient = np.array([0.2, 0.1])
    corners_m = np.array([(0, 0), (4, 0), (4, 4), (0, 4)], float)
    ground = Ground.from_mesh(np.column_stack([corners_m, corners_m @ gradient]), np.array([(0, 1, 2), (0, 2, 3)]))
    scene = Scene("rooms", None, np.eye(4), ground)
    episode = create_episode((2, 2), (3.5, 3.5), heading_deg=heading_deg)
    simulator = create_simulator({"robot.follow_slope": True}, episode=episode, scene=scene)
    execute_steps(simulator, [(0.1, 0, 0.3)])
    rotations = simulator.state.get_logged_body_rotations(np.zeros(2, int), np.arange(2))
    normal = np.append(-gradient, 1) / math.hypot(*gradient, 1)
    np.testing.assert_allclose(rotations[:, :, 2], [normal, normal], atol=0.005)
    headings_rad = np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0])
    np.testing.assert_allclose(headings_rad, simulator.state.state_log[0, :2, 3])
