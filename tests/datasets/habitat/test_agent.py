import math

import numpy as np
import pytest
from datasets.habitat.habitat_fixtures import create_episode, create_object_fields, create_rectangle, write_dataset
from scipy.spatial.transform import Rotation

import wandersplat as ws
from wandersplat.datasets.habitat_adapter import HabitatDatasetConfig
from wandersplat.datasets.registry import find_scene_sources
from wandersplat.policies.habitat_agent import HabitatAgentPolicy
from wandersplat.policies.remote.native_messages import decode_reply, encode_replies
from wandersplat.policies.reply_parser import parse_replies
from wandersplat.runs.metrics import compute_metrics
from wandersplat.sim.dynamics.discrete_steps import StepCommands
from wandersplat.sim.rules import Rules
from wandersplat.utils.errors import InputError

POSE_SENSORS = ["pointgoal_with_gps_compass", "gps", "compass"]
SMALL_IMAGES = {"env.width": 64, "env.height": 64}


class ScriptedAgent:
    def __init__(self, actions):
        self.actions = actions

    def reset(self):
        self.observations = []

    def act(self, observations):
        self.observations.append(observations)
        return self.actions[min(len(self.observations), len(self.actions)) - 1]


class GoalFollower:
    def reset(self):
        self.start_distance_m = None

    def act(self, observations):
        distance_m, bearing_rad = observations["pointgoal_with_gps_compass"]
        self.start_distance_m = self.start_distance_m or distance_m
        assert distance_m <= self.start_distance_m  # It fails if two episodes share the agent.
        if distance_m < 0.2:
            return {"action": "stop"}
        return 1 if abs(bearing_rad) < 0.1 else 2 if bearing_rad > 0 else 3


def run_actions(tmp_path, actions, episode, *, simulation=None, dataset_options=None, **settings):
    agent = ScriptedAgent(actions)
    dataset = {"episodes": write_dataset(tmp_path, [episode], **dataset_options or {})}
    policy = HabitatAgentPolicy(agent, **settings)
    run = ws.evaluate(policy, dataset=dataset, simulation=simulation, output_directory=tmp_path / "run", device="cpu")
    return agent.observations, run.read_record("room", "0")


def find_peak(channel):
    rows, columns = np.indices(channel.shape) + 0.5
    return np.average(rows, weights=channel), np.average(columns, weights=channel)


@pytest.mark.parametrize("yaw_deg", [0, 70, -160])
def test_pose_sensors_follow_habitats_definitions(tmp_path, yaw_deg):
    episode = create_episode(start=(2, 0, -4), goal=(6, 0, -1), yaw_deg=yaw_deg)
    actions = [*np.random.default_rng(1).choice([1, 2, 2, 3], 20), 0]
    observations, _ = run_actions(tmp_path, actions, episode, sensors=POSE_SENSORS)

    position_m = np.array(episode["start_position"], float)
    rotation = start_rotation = Rotation.from_quat(episode["start_rotation"])
    for action, observation in zip(actions, observations, strict=True):
        right_m, _, back_m = rotation.inv().apply(episode["goals"][0]["position"] - position_m)
        offset_m = start_rotation.inv().apply(position_m - episode["start_position"])
        expected = {
            "pointgoal_with_gps_compass": [math.hypot(right_m, back_m), -math.atan2(right_m, -back_m)],
            "gps": [-offset_m[2], offset_m[0]],
            "compass": [(start_rotation.inv() * rotation).as_rotvec()[1]],
        }
        assert observation.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(observation[name], np.float32(values), atol=1e-5, strict=True)
        position_m += rotation.apply([0, 0, -0.25 * (action == 1)])
        rotation = rotation * Rotation.from_euler("y", {2: 10, 3: -10}.get(action, 0), degrees=True)


def test_images_have_habitats_axes_and_normalised_depth(tmp_path):
    (observation,), _ = run_actions(tmp_path, ["STOP"], create_episode(), simulation=SMALL_IMAGES)
    rgb = observation["rgb"]
    depth = observation["depth"]
    assert observation.keys() == {"rgb", "depth", "pointgoal_with_gps_compass"}
    assert (rgb.shape, rgb.dtype, depth.shape, depth.dtype) == ((64, 64, 3), np.uint8, (64, 64, 1), np.float32)
    assert find_peak(rgb[..., 0]) == pytest.approx((32, 48), abs=0.2)
    assert find_peak(rgb[..., 1]) == pytest.approx((32 + 32 * math.tan(math.radians(30)), 32), abs=0.2)
    assert depth[32, 48, 0] == pytest.approx(0.4, abs=0.002)
    assert depth[0, 0, 0] == 0


def test_look_actions_pitch_the_camera_and_take_one_step_each(tmp_path):
    simulation = {**SMALL_IMAGES, "robot.can_pitch_cameras": True}
    actions = ["look_down", 2, 3, 4, 0]
    observations, record = run_actions(
        tmp_path, actions, create_episode(), simulation=simulation, min_depth=0.5, max_depth=5
    )
    assert find_peak(observations[3]["rgb"][..., 1]) == pytest.approx((32, 32), abs=0.2)
    assert observations[1]["depth"][32, 32, 0] == pytest.approx((2 - 0.5) / 4.5, abs=0.005)
    np.testing.assert_allclose(observations[4]["rgb"], observations[0]["rgb"], atol=1)
    assert np.degrees(record.channels["camera_pitch_rad"]).round().tolist() == [0, -30, -30, -30, 0, 0]


@pytest.mark.parametrize(
    ("action", "message"), [("look_up", "can_pitch_cameras"), (6, "returned 6"), ({"action": "teleport"}, "teleport")]
)
def test_unsupported_action_fails_the_episode(tmp_path, action, message):
    _, record = run_actions(tmp_path, [action], create_episode(), sensors=[])
    assert (record.termination, record.trajectory.num_steps) == ("policy_error", 0)
    assert message in record.error


def test_objectnav_gives_the_category_number_and_measures_to_the_nearest_viewpoint(tmp_path):
    viewpoints = {"chair": [(4.5, 0, -1), (2, 0, -5)], "plant": [(2, 0, -2)]}  # The first chair is behind the wall.
    episode = create_episode(id=9, goals=[], object_category="chair", info={"geodesic_distance": 11})
    options = {"task": "objectnav", **create_object_fields(viewpoints)}
    actions = ["look_down", *[1] * 16, 0]
    observations, record = run_actions(tmp_path, actions, episode, simulation=SMALL_IMAGES, dataset_options=options)
    assert observations[0].keys() == {"rgb", "depth", "objectgoal", "gps", "compass"}
    np.testing.assert_array_equal(observations[0]["objectgoal"], np.array([7], np.int64), strict=True)
    metrics = compute_metrics(record)
    assert (record.goal_radius_m, metrics.success, metrics.spl_geodesic) == (0.1, True, None)
    assert (metrics.shortest_path_length, metrics.spl) == pytest.approx((4, 1))


def test_imagenav_gives_only_the_view_from_the_goal(tmp_path):
    episode = create_episode(start=(6, 0, -1), goal=(2, 0, -1))
    (source,) = find_scene_sources(
        HabitatDatasetConfig(episodes=write_dataset(tmp_path, [episode], "imagenav"))
    ).sources
    yaw_deg = math.degrees(source.episodes[0].goal_heading_rad) - 90
    goal_m = [4 + 2 * math.sin(math.radians(yaw_deg)), 0, -5 + 2 * math.cos(math.radians(yaw_deg))]
    episode = create_episode(start=(6, 0, -1), goal=goal_m)  # Its heading faces the red Gaussian from 2 m.
    options = {"task": "imagenav", "polygons": [create_rectangle(0, 8, -8, 0)]}
    (observation,), _ = run_actions(tmp_path, [0], episode, simulation=SMALL_IMAGES, dataset_options=options)
    assert observation.keys() == {"rgb", "depth", "imagegoal"}
    assert find_peak(observation["imagegoal"][..., 0]) == pytest.approx((32, 32), abs=0.2)


def test_vln_gives_the_instruction_and_its_tokens(tmp_path):
    episode = create_episode(instruction={"instruction_text": "Pass the wall, then STOP."})
    (observation,), _ = run_actions(tmp_path, [0], episode, simulation=SMALL_IMAGES, dataset_options={"task": "vln"})
    assert observation.keys() == {"rgb", "depth", "instruction", "gps", "compass"}
    expected = {"text": "Pass the wall, then STOP.", "tokens": ["pass", "the", "wall", "then", "stop"]}
    assert observation["instruction"] == expected


def test_success_needs_stop_and_no_stall_ends_an_episode(tmp_path):
    _, record = run_actions(tmp_path, [1, 1, 1, 1, 2], create_episode(goal=(2, 0, -2)), sensors=[])
    metrics = compute_metrics(record)
    assert (record.termination, record.trajectory.num_steps) == ("frame_cap", 500)
    assert (metrics.success, metrics.oracle_success, metrics.spl, metrics.soft_spl) == (False, True, 0, 1)


def test_measures_include_the_height_of_a_ramp(tmp_path):
    floor = [(0, 0, 0), (4, 0, 0), (4, 0, -2), (0, 0, -2)]
    ramp = [(0, 0, -2), (4, 0, -2), (4, 3, -6), (0, 3, -6)]
    episode = create_episode(start=(2, 0, -1), goal=(2, 1.5, -4))
    actions = [1] * 14 + [2] * 18 + [1, 1, 0]
    _, record = run_actions(tmp_path, actions, episode, dataset_options={"polygons": [floor, ramp]}, sensors=[])
    metrics = compute_metrics(record)
    shortest_m = math.hypot(3, 1.5)  # Habitat's straight segments ignore the kink at the foot of the ramp.
    path_m = 1 + 3 * 1.25
    assert metrics.success
    assert metrics.path_length == pytest.approx(path_m, abs=0.01)
    assert (metrics.spl, metrics.soft_spl) == pytest.approx((shortest_m / path_m,) * 2, abs=0.002)


def test_agent_slides_along_a_wall(tmp_path):
    _, record = run_actions(tmp_path, [1, 0], create_episode(start=(3.85, 0, -1), yaw_deg=-60), sensors=[])
    assert record.trajectory.positions_m[1] == pytest.approx([3.9, 1 + 0.25 * 0.5, 0], abs=1e-4)
    assert compute_metrics(record).collisions == 1


@pytest.mark.parametrize("agent_count", [1, 3])
def test_each_agent_runs_one_episode_at_a_time(tmp_path, agent_count):
    episodes = [create_episode(goal=(1, 0, -2 - index), yaw_deg=50 * index, id=index) for index in range(6)]
    policy = HabitatAgentPolicy(GoalFollower, agent_count=agent_count, sensors=POSE_SENSORS)
    dataset = {"episodes": write_dataset(tmp_path, episodes)}
    assert ws.evaluate(policy, dataset=dataset, output_directory=tmp_path / "run").summary.num_success == 6


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        (object(), {}, "lacks reset"),
        (GoalFollower(), {"agent_count": 2}, "one object"),
        (GoalFollower, {"sensors": ["semantic"]}, "policy.sensors"),
        (GoalFollower, {"min_depth": 10}, "policy.min_depth"),
    ],
)
def test_invalid_settings_are_rejected(agent, settings, message):
    with pytest.raises(InputError, match=message):
        HabitatAgentPolicy(agent, **settings)


def test_camera_pitch_survives_the_wire_protocol():
    replies = [ws.CameraPitch(-30), ws.CameraPitch(math.nan)]
    rules = Rules()
    batch = parse_replies(
        replies, 2, rules, holonomic=False, hold_steps=1, step_commands=StepCommands.from_step_sizes(rules)
    )
    pitch, error = map(decode_reply, encode_replies(replies, batch))
    assert pitch == replies[0]
    assert "must be finite" in str(error)
