"""The pedestrians' motion, against the geometry from which each ground was built."""

import numpy as np
import pytest
from navmesh.colliders import build_ground, create_box, create_floor, create_house
from scipy.spatial import KDTree
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_random_episodes,
    create_two_room_grid_scene,
    create_two_room_mask,
    create_two_room_scene,
    run_episode,
    run_policy,
)

from wandersplat.datasets.scene import Scene
from wandersplat.navmesh import Body, Ground
from wandersplat.policies.base import Action
from wandersplat.policies.baselines import OraclePolicy, RandomPolicy
from wandersplat.runs.metrics import compute_metrics
from wandersplat.sim.simulator import Simulator, resolve_episode
from wandersplat.utils.errors import InputError

CONTACT_DISTANCE_M = 0.45
ROUNDING_M = 0.002  # Positions are logged in millimetres.


def create_scene(ground):
    return Scene("rooms", None, np.eye(4), ground)


def start_simulator(scene, episode, *, num_envs=1, **overrides):
    config = SIMULATION.apply_overrides({"env.stuck_steps": 1000, **overrides})
    simulator = Simulator(config, num_envs=num_envs)
    resolved = resolve_episode(episode, scene, config)
    simulator.reset_envs(np.arange(num_envs), [resolved] * num_envs, episode_ids=range(num_envs))
    return simulator


def simulate_crowd(scene, episode, *, step_count=300, num_envs=4, **overrides):
    """Return the (num_envs, step_count + 1, K, 6) poses around a robot that stands still."""
    simulator = start_simulator(scene, episode, num_envs=num_envs, **overrides)
    for _ in range(step_count):
        simulator.step_envs(np.arange(num_envs), np.zeros((num_envs, 4)))
    return simulator.state.channels["pedestrians"][:, : step_count + 1]


def compute_robot_distances(record):
    offsets_m = record.channels["pedestrians"][..., :2] - record.trajectory.positions_m[:, None, :2]
    return np.linalg.norm(offsets_m, axis=-1).min(axis=1)


@pytest.mark.parametrize("dt", [0.1, 0.5])
def test_pedestrians_keep_walking_and_never_overlap_walls_or_each_other(dt):
    overrides = {"env.pedestrian_count": 20, "env.dt": dt}
    positions_m = simulate_crowd(create_two_room_scene(), create_episode((8, 5)), **overrides)[..., :2]

    rows, columns = np.nonzero(~np.pad(create_two_room_mask(), 1))
    wall_centres_m = (np.column_stack([columns, rows]) - 0.5) * 0.05
    assert (
        KDTree(wall_centres_m).query(positions_m.reshape(-1, 2))[0].min() >= 0.25 - 0.05
    )  # The radius, within a cell.
    pair_distances_m = np.linalg.norm(positions_m[:, :, None] - positions_m[:, :, :, None], axis=-1)
    assert pair_distances_m[..., ~np.eye(20, dtype=bool)].min() >= 0.5 - ROUNDING_M

    is_crossing = np.diff(positions_m[..., 0] > 10, axis=1)
    assert is_crossing.sum() > 10
    assert positions_m[:, 1:][is_crossing][:, 1].min() > 7.9  # Only through the door.
    speeds_mps = np.linalg.norm(np.diff(positions_m, axis=1), axis=-1) / dt
    assert speeds_mps.max() < 1.5
    assert speeds_mps.mean() > 0.7
    assert speeds_mps.mean(axis=1).min() > 0.3


def test_pedestrians_do_not_walk_through_a_table_that_a_low_robot_passes_under():
    body = Body(radius_m=0.1, height_m=0.3, climb_m=0.05)
    ground = build_ground(create_floor(0, 8, 0, 6), create_box(3, 5, 2, 4, top=0.75, bottom=0.7), body=body)
    assert ground.distance((1, 3, 0), (7, 3, 0)) == pytest.approx(6)
    overrides = {"env.pedestrian_count": 5, "env.body_radius_m": 0.1}
    positions_m = simulate_crowd(create_scene(ground), create_episode((1, 1), (7, 5)), **overrides)[..., :2]
    table_distances_m = np.linalg.norm(np.maximum(np.abs(positions_m - (4, 3)) - 1, 0), axis=-1)
    assert 0.2 < table_distances_m.min() < 0.6


def test_pedestrians_use_the_stairs_between_floors():
    ground = build_ground(create_house())
    start_m, goal_m = ground.sample_points(np.random.default_rng(0), 2)[0]
    episode = create_episode(start_m[:2], goal_m[:2], radius_m=0.1)
    heights_m = simulate_crowd(create_scene(ground), episode, **{"env.pedestrian_count": 5})[..., 2]
    assert np.ptp(heights_m, axis=1).max() > 2
    assert np.abs(np.diff(heights_m, axis=1)).max() < 0.3


@pytest.mark.parametrize("motion", ["continuous", "grid"])
def test_a_pedestrian_blocks_even_a_step_that_would_end_beyond_it(motion):
    overrides = {"env.pedestrian_count": 1, "pedestrians.speed_mps": 0, "pedestrians.range_m": 3}
    overrides |= {"env.motion": motion, "env.slide": False, "env.max_speed_mps": None}
    scene = create_two_room_grid_scene() if motion == "grid" else create_two_room_scene()
    simulator = start_simulator(scene, create_episode((5, 5)), **overrides)
    offset_m = simulator.state.channels["pedestrians"][0, 0, 0, :2] - simulator.state.positions_m[0, :2]
    for scale in (1.5, -0.2):
        simulator.step_envs(np.arange(1), np.array([[*offset_m * scale, 0, 0]]))
    record = simulator.create_record(0, termination="stopped")
    tolerance_m = 0.06 if motion == "grid" else ROUNDING_M
    assert compute_robot_distances(record)[1] == pytest.approx(CONTACT_DISTANCE_M, abs=tolerance_m)
    assert record.trajectory.collided.tolist() == [False, True, False]
    assert record.channels["pedestrian_contacts"].tolist() == [False, True, False]


@pytest.mark.parametrize("reactive", [True, False])
def test_only_pedestrians_that_do_not_react_walk_into_a_standing_robot(reactive):
    simulation = SIMULATION.apply_overrides({"pedestrians.reactive": reactive, "pedestrians.range_m": 5})
    episode = create_episode((5, 5))
    record = run_episode(ScriptedPolicy(Action()), episode, simulation=simulation, pedestrian_count=10, stuck_steps=400)
    assert compute_metrics(record).human_collision is not reactive
    assert compute_robot_distances(record).min() >= CONTACT_DISTANCE_M - ROUNDING_M
    assert not record.trajectory.collided.any()


def test_pedestrians_depend_on_neither_the_batch_nor_the_order():
    episodes = create_random_episodes(6)
    options = {"pedestrian_count": 6, "max_steps": 80}
    expected_records = run_policy(RandomPolicy(), episodes, num_envs=1, **options)
    records = run_policy(RandomPolicy(), episodes[::-1], num_envs=4, **options)[::-1]
    for record, expected in zip(records, expected_records, strict=True):
        np.testing.assert_array_equal(record.channels["pedestrians"], expected.channels["pedestrians"])
        np.testing.assert_array_equal(record.trajectory.positions_m, expected.trajectory.positions_m)


def test_envs_in_different_scenes_move_as_they_do_alone():
    scenes = [create_two_room_scene(), create_scene(Ground.from_occupancy(np.ones((140, 140), bool), radius_m=0.2))]
    episode = create_episode((1, 1), (6, 6))
    simulator = start_simulator(scenes[0], episode, num_envs=2, **{"env.pedestrian_count": 3})
    simulator.reset_envs(np.array([1]), [resolve_episode(episode, scenes[1], simulator.config)], episode_ids=[0])
    for _ in range(20):
        simulator.step_envs(np.arange(2), np.zeros((2, 4)))
    for poses, scene in zip(simulator.state.channels["pedestrians"], scenes, strict=True):
        expected_poses = simulate_crowd(scene, episode, step_count=20, num_envs=1, **{"env.pedestrian_count": 3})[0]
        np.testing.assert_array_equal(poses[:21], expected_poses)


def test_pedestrians_do_not_reveal_the_goal():
    first_poses, second_poses = (
        simulate_crowd(create_two_room_scene(), create_episode(goal=goal), step_count=50, **{"env.pedestrian_count": 4})
        for goal in ((15, 5), (2, 9))
    )
    np.testing.assert_array_equal(first_poses, second_poses)
    assert not np.array_equal(first_poses[0], first_poses[1])
    with pytest.raises(InputError, match="withholds"):
        run_episode(ScriptedPolicy(Action(), observation_keys=("pedestrians",)), pedestrian_count=1)


@pytest.mark.parametrize("size", [(40, 40), (9, 100)])
def test_a_scene_that_is_too_small_for_the_pedestrians_is_an_error(size):
    scene = create_scene(Ground.from_occupancy(np.ones(size, bool), radius_m=0.2))
    with pytest.raises(InputError, match=r"env\.pedestrian_count is 20"):
        start_simulator(scene, create_episode((0.3, 0.22), (1.5, 0.22)), **{"env.pedestrian_count": 20})


@pytest.mark.parametrize("task", ["point_goal", "instruction"])
def test_oracle_reaches_its_goals_without_touching_a_pedestrian(task):
    records = run_policy(OraclePolicy(), create_random_episodes(10), pedestrian_count=10, task=task, stuck_steps=100)
    metrics = [compute_metrics(record) for record in records]
    assert all(values.success and not values.human_collision for values in metrics)
    assert min(values.min_human_distance for values in metrics) < 1
