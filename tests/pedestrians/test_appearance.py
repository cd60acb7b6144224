"""Pedestrians in the sensors."""

import msgspec
import numpy as np
import pytest
from sim.scene_fixtures import SIMULATION, ScriptedPolicy, create_episode, create_two_room_scene, run_episode

from wandersplat.learn.envs import PointNavVectorEnv
from wandersplat.pedestrians.appearance import APPEARANCES, STANDING_FRAME, create_pedestrian_splats
from wandersplat.pedestrians.config import APPEARANCE_COUNT
from wandersplat.policies.base import Action
from wandersplat.runs.serialization import StoredRecord, deserialize_record, serialize_episode
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.simulator import Simulator, resolve_episode


def test_each_appearance_stands_on_the_floor_at_its_height():
    assert len(APPEARANCES) == APPEARANCE_COUNT
    for index, appearance in enumerate(APPEARANCES):
        heights_m = create_pedestrian_splats(index, STANDING_FRAME).means[:, 2]
        assert (heights_m.min(), heights_m.max()) == pytest.approx((0, appearance.height_m), abs=0.04)


@pytest.mark.parametrize(("frame", "leading_side"), [(0, 1), (6, -1)])
def test_each_leg_leads_in_turn_with_the_opposite_arm(frame, leading_side):
    x, y, z = create_pedestrian_splats(0, frame).means.T
    side_offsets_m = y * leading_side
    is_foot = z < 0.15
    is_hand = (np.abs(z - 0.9) < 0.15) & (np.abs(y) > 0.21)
    assert x[is_foot & (side_offsets_m > 0)].mean() - x[is_foot & (side_offsets_m < 0)].mean() > 0.5
    assert x[is_hand & (side_offsets_m < 0)].mean() - x[is_hand & (side_offsets_m > 0)].mean() > 0.2


def test_a_pedestrian_appears_at_its_position_in_rgb_depth_and_lidar():
    lidar = {"type": "lidar", "beam_count": 180, "mount_height_m": 1.1}
    overrides = {"env.pedestrian_count": 1, "env.width": 96, "env.height": 54, "robot.sensors.lidar": lidar}
    config = SIMULATION.apply_overrides(overrides)
    scene = create_two_room_scene()
    renderer = SceneRenderer(config, device="cpu")
    request = ObservationRequest(keys=frozenset({"images", "depth", "lidar.ranges"}))
    simulator = Simulator(config, request, num_envs=1, renderer=renderer)
    env_ids = np.arange(1)
    simulator.reset_envs(env_ids, [resolve_episode(create_episode((2, 2)), scene, config)], renderer.add_scene(scene))
    simulator.state.channels["pedestrians"][0, 0, 0] = (4.5, 2, 0, np.pi, -1, 0)  # Appearance 0 has a red shirt.
    observations = {key: np.asarray(value) for key, value in simulator.read_observations(env_ids).items()}

    red, green, blue = observations["images"][0, 0, 27, 48].astype(int)
    assert red > 2 * max(green, blue)
    assert observations["depth"][0].reshape(54, 96)[27, 48] == pytest.approx(2.37, abs=0.08)
    ranges_m = observations["lidar.ranges"].ravel()
    person_ranges_m = ranges_m[(ranges_m > 0) & (ranges_m < 3)]
    assert 4 <= len(person_ranges_m) <= 8  # About 0.5 m at 2.5 m, in steps of 2 degrees.
    assert person_ranges_m.min() == pytest.approx(2.37, abs=0.08)


def test_replay_of_a_stored_record_reproduces_the_policys_images():
    simulation = SIMULATION.apply_overrides({"env.pedestrian_count": 3, "pedestrians.range_m": 4, "env.max_steps": 8})
    policy = ScriptedPolicy(Action(yaw_rate=8.0), context_size=1)
    record = run_episode(policy, create_episode((4, 3)), simulation=simulation)
    stored = deserialize_record(msgspec.json.decode(serialize_episode(record).record_json, type=StoredRecord))
    np.testing.assert_array_equal(stored.channels["pedestrians"], record.channels["pedestrians"])

    scene = create_two_room_scene()
    renderer = SceneRenderer(simulation, device="cpu")
    replay = EpisodeReplay(stored, scene, simulation, renderer, renderer.add_scene(scene), seed=99)
    expected_images = np.stack([observation["images"][0] for observation in policy.observations])
    np.testing.assert_array_equal(list(replay.iter_frames(range(8))), expected_images)
    np.testing.assert_array_equal(replay.read_observations(["images"], range(8))["images"][:, 0], expected_images)
    trajectory = stored.trajectory
    empty_images = list(replay.iter_frames_at(trajectory.positions_m[:8], trajectory.headings_rad[:8]))
    assert not np.array_equal(empty_images, expected_images)


def test_the_env_spawns_pedestrians_from_its_seed():
    simulation = SIMULATION.apply_overrides({"env.pedestrian_count": 2})
    env = PointNavVectorEnv(2, create_two_room_scene(), simulation=simulation, observations=("depth",), device="cpu")
    poses = []
    for seed in (0, 1, 0):
        env.reset(seed=seed)
        env.step(np.zeros((2, 2)))
        poses.append(env.batch.simulator.state.read_channel("pedestrians", np.arange(2)))
    np.testing.assert_array_equal(poses[0], poses[2])
    assert not np.array_equal(poses[0], poses[1])
