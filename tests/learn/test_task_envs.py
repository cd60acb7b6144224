"""The env of each task observes what a benchmark policy can, and nothing else."""

import numpy as np
import pytest
from learn.env_fixtures import create_vector_env
from sim.scene_fixtures import RULES, SIMULATION, create_episode, create_two_room_grid_scene, run_policy
from sim.tasks.task_fixtures import LENGTH_M, create_furnished_scene

from wandersplat.learn import ENV_ARGUMENTS
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.sim.tasks.base import TaskConfig
from wandersplat.utils.errors import InputError

gymnasium = pytest.importorskip("gymnasium")
RIG_OVERRIDES = {
    "robot.sensors.rear": {"type": "camera", "width": 8, "height": 8, "yaw_deg": 180},
    "robot.sensors.lidar": {"type": "lidar", "beam_count": 12},
}
PRIVILEGED_INFO_KEYS = {"goal_m", "geodesic_distance"}


def create_task_env(env_id, **arguments):
    return gymnasium.make(env_id, scenes=create_furnished_scene(), rules=RULES, length_m=LENGTH_M, **arguments)


def test_every_built_in_task_has_an_env():
    tasks = {arguments.get("task", "point_goal") for arguments in ENV_ARGUMENTS.values()}
    assert tasks == set(TaskConfig.registry.list_names())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "goal_name"),
    [
        ("PointNavStop", "goal"),
        ("InstructionNav", "instruction"),
        ("ImageNav", "goal_image"),
        ("ObjectNav", "object_category_id"),
    ],
)
def test_a_task_env_passes_gymnasiums_checker_and_observes_its_goal(name, goal_name):
    from gymnasium.utils.env_checker import check_env

    env = create_task_env(f"Wandersplat/{name}-v0").unwrapped
    check_env(env, skip_render_check=True)
    observation, _ = env.reset(seed=0)
    assert set(observation) == {"rgb", "depth", goal_name}
    assert np.any(np.array(observation[goal_name], bool))


@pytest.mark.parametrize("name", ["InstructionNav", "ImageNav", "ObjectNav"])
def test_a_withheld_goal_is_in_neither_the_observations_nor_the_info(name):
    env_id = f"Wandersplat/{name}-v0"
    for observation_name in ("goal", "goal_polar", "goal_world", "ref_path", "shortest_route", "true_pose"):
        with pytest.raises(InputError, match="withholds"):
            create_task_env(env_id, observations=[observation_name])
    arguments = {"scenes": create_furnished_scene(), "rules": RULES, "length_m": LENGTH_M, "autoreset_mode": "SameStep"}
    for privileged in (False, True):
        envs = gymnasium.make_vec(env_id, 2, observations=["instruction"], privileged=privileged, **arguments)
        observations, reset_info = envs.reset(seed=0)
        *_, step_info = envs.step([0, 2])
        keys = {*reset_info, *step_info, *step_info["final_info"]}
        assert keys & PRIVILEGED_INFO_KEYS == (PRIVILEGED_INFO_KEYS if privileged else set())
        assert observations["instruction"] == tuple(reset_info["instruction"])
    instruction = observations["instruction"][0]
    assert (instruction == "", instruction.startswith("Find the")) == (name == "ImageNav", name == "ObjectNav")


def test_every_key_of_a_policy_can_be_observed_through_automatic_resets():
    simulation = SIMULATION.apply_overrides(RIG_OVERRIDES | {"env.pedestrian_count": 1, "env.max_steps": 2})
    sensor_rig = SensorRig(simulation)
    names = [*sensor_rig.available_specs.keys() - sensor_rig.withheld_keys, "goal_world", "goal_polar"]
    envs = create_vector_env(
        2, create_two_room_grid_scene(), simulation=simulation, observations=names, context_size=2, discrete=True,
        autoreset_mode="SameStep",
    )  # fmt: skip
    assert envs.reset(seed=0)[0] in envs.observation_space
    observations, *_, info = envs.step([0, 1])
    assert observations in envs.observation_space
    assert observations["step"].tolist() == [0, 1]
    assert observations["session_id"][0] != info["final_obs"][0]["session_id"]
    assert observations["images"].shape == (2, 2, 18, 32, 3)


def test_collided_reports_the_step_that_hits_a_wall():
    envs = create_vector_env(episodes=[create_episode((9.5, 5), (12, 5))], observations=["collided"])
    assert not envs.reset(seed=0)[0]["collided"][0]
    flags = [envs.step([[speed, 0]])[0]["collided"][0] for speed in (1, 1, 1, 1, -1)]
    assert flags == [False, False, True, True, False]


def test_a_continuous_action_can_stop_where_the_task_requires_it():
    envs = create_vector_env(
        task="point_goal_stop", episodes=[create_episode((2, 5), (3.05, 5))], observations=["goal"]
    )
    envs.reset(seed=0)
    assert not envs.step([[1, 0, 0]])[2][0]
    _, _, terminated, _, info = envs.step([[1, 0, 1]])
    assert (terminated[0], info["is_success"][0]) == (True, True)


@pytest.mark.parametrize(
    ("arguments", "action", "expected_goal_m"),
    [
        ({"allow_reverse": False}, [-1, 0], (6, 0)),
        ({"allow_reverse": False}, [0, 0], (5.95, 0)),
        ({"max_speeds": (1, 1, 2)}, [0, 0, 1], (6, -0.2)),
    ],
)
def test_action_options(arguments, action, expected_goal_m):
    envs = create_vector_env(episodes=[create_episode((2, 5), (8, 5))], observations=["goal"], **arguments)
    envs.reset(seed=0)
    assert envs.step([action])[0]["goal"][0] == pytest.approx(expected_goal_m, abs=1e-5)


def test_the_cnn_layout_holds_the_same_values():
    names = ["rgb", "depth", "semantic", "lidar.ranges", "object_category_id", "ego_yaw"]
    arguments = {"task": "object_goal", "overrides": RIG_OVERRIDES, "observations": names, "context_size": 2}
    arguments |= {"scenes": create_furnished_scene(), "length_m": LENGTH_M}
    default, _ = create_vector_env(2, **arguments).reset(seed=0)
    envs = create_vector_env(2, layout="cnn", **arguments)
    cnn, _ = envs.reset(seed=0)
    assert cnn in envs.observation_space
    np.testing.assert_array_equal(cnn["rgb"][:, 3:], default["rgb"][:, 1].transpose(0, 3, 1, 2))
    expected_depths = np.where(default["depth"] > 0, 255 / (1 + 0.7 * default["depth"]), 0)
    np.testing.assert_allclose(cnn["depth"][:, 0], expected_depths, atol=1)
    np.testing.assert_array_equal(cnn["semantic"][:, 1], default["semantic"] // 256 % 256)
    np.testing.assert_array_equal(cnn["lidar_ranges"], default["lidar.ranges"])
    category_ids = cnn["object_category_id"].astype(np.int64) @ 2 ** np.arange(31)
    np.testing.assert_array_equal(category_ids, default["object_category_id"])


@pytest.mark.parametrize("arguments", [{"layout": "cnn", "context_size": 2}, {"max_speeds": (1, 1, 1)}])
def test_an_agent_policy_sees_and_moves_as_in_its_env(arguments):
    from wandersplat.learn.agent_policy import AgentPolicy

    episode = create_episode((2, 5), (8, 7))
    names = ["rgb", "depth", "goal_polar", "odometry.velocity", "collided", "step"]
    envs = create_vector_env(episodes=[episode], observations=names, max_episode_steps=4, **arguments)
    received = []

    def compute_actions(observations):
        received.append(observations)
        return np.full(envs.action_space.shape, 0.7)

    observations, _ = envs.reset(seed=0)
    for _ in range(4):
        observations, *_ = envs.step(compute_actions(observations))
    policy = AgentPolicy(compute_actions, envs.interface)
    (record,) = run_policy(policy, [episode], simulation=envs.simulation)
    np.testing.assert_array_equal(record.trajectory.positions_m[-1], envs.batch.simulator.state.positions_m[0])
    for expected, actual in zip(received[:4], received[4:], strict=True):
        for name, values in expected.items():
            np.testing.assert_allclose(actual[name], values, rtol=1e-6, atol=1e-6, strict=True, err_msg=name)
    with pytest.raises(InputError, match="query_every_n=1"):
        policy.prepare_simulation(envs.simulation, 5)


def test_scenes_of_another_type_are_rejected():
    with pytest.raises(InputError, match="scenes contains a int"):
        create_vector_env(scenes=7)
