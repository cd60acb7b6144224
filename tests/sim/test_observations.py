"""The observations of the built-in sensors, and the number of frames rendered for them."""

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
    run_policy,
)

from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Action, Step
from wandersplat.policies.observation_formats import stack_dicts
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.sensors.rig import list_withheld_keys
from wandersplat.utils.errors import InputError

TURNING_ACTION = Action(1.0, 0, 0.7)
INSTRUCTION_SIMULATION = SIMULATION.apply_overrides({"task": "instruction"})


class TensorPolicy(ScriptedPolicy):
    def __init__(self, **capabilities):
        super().__init__(tensors=True, **capabilities)

    def act_batch(self, batch):
        self.observations.append(batch)
        return torch.tensor([1.0, 0, 0.5], requires_grad=True).expand(len(batch["session_id"]), 3)


@pytest.fixture
def rendered_batch_sizes(monkeypatch):
    batch_sizes = []
    render_views = SceneRenderer.render_views

    def record_batch_size(renderer, positions_m, *arguments, **options):
        if options.get("output", "color") == "color":
            batch_sizes.append(len(positions_m))
        return render_views(renderer, positions_m, *arguments, **options)

    monkeypatch.setattr(SceneRenderer, "render_views", record_batch_size)
    return batch_sizes


def render_record(record, simulation=SIMULATION):
    renderer = SceneRenderer(simulation, device="cpu")
    scene_index = renderer.add_scene(create_two_room_scene())
    frames = renderer.render_views(record.trajectory.positions_m, record.trajectory.headings_rad, scene_index)
    return frames.rgb.numpy(), frames.depth.numpy()


def find_marker_column(image):
    return image[..., 0].sum(axis=0).argmax()


def test_observation_has_the_documented_keys():
    policy = ScriptedPolicy(Step.STOP, context_size=2, needs_depth=True, needs_goal_image=True)
    run_episode(policy, create_episode((2, 5), (3, 8), heading_deg=90, path=[(2, 5), (3, 8)], id=7))
    (observation,) = policy.observations
    for key, shape, dtype in [
        ("images", (2, 18, 32, 3), np.uint8),
        ("goal_image", (18, 32, 3), np.uint8),
        ("depth", (18, 32), np.float32),
        ("ref_path", (2, 3), np.float64),
    ]:
        assert observation[key].shape == shape
        assert observation[key].dtype == dtype
    assert observation["ego_pos"] == pytest.approx((2, 5, 0))
    assert observation["goal"] == pytest.approx((3, 8, 0))
    assert observation["goal_body"] == pytest.approx((3, -1))
    assert [observation[key] for key in ("dt", "session_id", "instruction", "step")] == [0.1, "rooms_7", "", 0]
    assert type(observation["step"]) is int
    assert type(observation["ego_yaw"]) is float
    assert "shortest_route" not in observation


def test_ref_path_is_absent_if_the_dataset_has_no_path():
    policy = ScriptedPolicy(Step.STOP)
    run_episode(policy)
    assert "ref_path" not in policy.observations[0]


def test_pose_and_image_agree_on_forward_right_and_counter_clockwise():
    def measure_marker(action):
        """Return the marker's column and its growth after 1 s. The episode starts 4 m from it, facing it."""
        policy = ScriptedPolicy(action, context_size=1, holonomic=True)
        run_episode(policy, query_every_n=10, max_steps=11)
        first_image, second_image = (observation["images"][0] for observation in policy.observations)
        return find_marker_column(second_image), second_image[..., 0].sum() / first_image[..., 0].sum()

    assert measure_marker(Action(2, 0, 0)) == (pytest.approx(15.5, abs=0.5), pytest.approx(3.5, abs=0.6))
    assert measure_marker(Action(0, 2, 0))[0] == pytest.approx(15.5 - 8, abs=0.5)
    assert measure_marker(Action(0, 0, np.arctan(0.5)))[0] == pytest.approx(15.5 + 8, abs=0.5)


@pytest.mark.parametrize(
    ("context_size", "frame_spacing", "query_every_n", "expected_frame_count"),
    [(0, 1, 1, 0), (1, 1, 5, 4), (3, 1, 5, 10), (3, 1, 1, 20), (7, 1, 5, 16), (3, 10, 5, 4), (3, 2, 3, 18)],
)
def test_history_holds_the_last_steps_and_no_other_frame_is_rendered(
    rendered_batch_sizes, context_size, frame_spacing, query_every_n, expected_frame_count
):
    policy = ScriptedPolicy(
        TURNING_ACTION,
        context_size=context_size,
        frame_spacing=frame_spacing,
        needs_depth=context_size > 0,
        needs_track=True,
    )
    record = run_episode(policy, query_every_n=query_every_n, max_steps=20)
    assert sum(rendered_batch_sizes) == expected_frame_count
    images, depths_m = render_record(record)
    positions_m = record.trajectory.positions_m
    assert len({image.tobytes() for image in images}) == 21
    # The comparison follows the run, so it also shows that a returned observation is never overwritten.
    for query_index, observation in enumerate(policy.observations):
        step = query_index * query_every_n
        frame_steps = [max(step - age * frame_spacing, 0) for age in reversed(range(context_size))]
        assert np.array_equal(observation["images"], images[frame_steps])
        assert np.array_equal(observation["ego_pos"], positions_m[step])
        assert observation["frame_steps"].tolist() == frame_steps
        offsets_m = (positions_m[frame_steps] - positions_m[step]) @ (1, 1j, 0)
        expected_track_m = offsets_m * np.exp(-1j * record.trajectory.headings_rad[step])
        assert observation["track_body"] @ (1, 1j) == pytest.approx(expected_track_m)
        if context_size:
            assert np.array_equal(observation["depth"], depths_m[step])


def test_new_frames_are_the_frames_since_the_previous_query():
    replies = [[Step.LEFT] * 2, [Step.FORWARD] * 5, Step.STOP]
    policy = ScriptedPolicy(*replies, context_size=3, new_frames=True, needs_depth=True)
    images, depths_m = render_record(run_episode(policy))
    for observation, frame_steps in zip(policy.observations, [[0], [1, 2], [5, 6, 7]], strict=True):
        assert np.array_equal(observation["images"], images[frame_steps])
        assert np.array_equal(observation["depth"], depths_m[frame_steps[-1]])


def test_depth_without_images_renders_no_rgb_and_equals_the_rgbd_depth(rendered_batch_sizes):
    policy = ScriptedPolicy(TURNING_ACTION, context_size=0, needs_depth=True)
    record = run_episode(policy, max_steps=4)
    assert rendered_batch_sizes == []
    _, expected_depths_m = render_record(record)
    assert np.array_equal([observation["depth"] for observation in policy.observations], expected_depths_m[:-1])


def test_reused_env_never_returns_frames_of_the_previous_episode():
    policy = ScriptedPolicy(TURNING_ACTION, context_size=4)
    for record in run_policy(policy, create_random_episodes(7), num_envs=3, query_every_n=2, max_steps=5):
        images, _ = render_record(record)
        session_id = f"rooms_{record.episode_id}"
        histories = [item["images"] for item in policy.observations if item["session_id"] == session_id]
        assert np.array_equal(histories, images[[[0, 0, 0, 0], [0, 0, 1, 2], [1, 2, 3, 4]]])


def test_goal_image_is_rendered_once_facing_the_arrival_direction(rendered_batch_sizes):
    policy = ScriptedPolicy(TURNING_ACTION, needs_goal_image=True)
    episodes = [create_episode((1, 1), (6, 3), path=[(1, 1), (6, 1), (6, 3)]), create_episode((1, 1), (6, 1), id=2)]
    run_policy(policy, episodes, num_envs=1, max_steps=3)
    assert rendered_batch_sizes == [1, 1]
    assert find_marker_column(policy.observations[2]["goal_image"]) in (15, 16)
    assert policy.observations[3]["goal_image"][..., 0].max() == 0


def test_second_camera_has_its_own_keys_and_parameters():
    camera_values = {"width": 12, "height": 10, "mount_height_m": 0.5, "depth_method": "blended"}
    simulation = SIMULATION.apply_overrides({"robot.sensors.low": {"type": "camera", **camera_values}})
    policy = ScriptedPolicy(TURNING_ACTION, context_size=1, observation_keys=("low.images", "low.depth"))
    record = run_episode(policy, simulation=simulation, max_steps=3)
    low_images, low_depths_m = render_record(
        record, SIMULATION.apply_overrides({"robot.sensors.camera": camera_values})
    )
    images, _ = render_record(record)
    for step, observation in enumerate(policy.observations):
        assert np.array_equal(observation["images"][0], images[step])
        assert np.array_equal(observation["low.images"][0], low_images[step])
        assert np.array_equal(observation["low.depth"], low_depths_m[step])


def test_map_sensor_returns_read_only_images_and_pixels():
    scene = create_two_room_grid_scene()
    policy = ScriptedPolicy(Step.FORWARD, needs_map=True)
    run_episode(policy, create_episode((2.025, 5.025)), scene=scene, max_steps=2)
    observation = policy.observations[1]
    assert observation["start_pixel"].tolist() == [359, 100]
    assert observation["map_pixel"].tolist() == [354, 100]
    assert np.array_equal(observation["occupancy"], scene.occupancy_map.image)
    assert find_marker_column(observation["top_view"]) in (279, 280)
    assert not observation["occupancy"].flags.writeable
    assert not observation["top_view"].flags.writeable


def test_map_sensor_requires_an_occupancy_map():
    with pytest.raises(InputError, match="scene rooms has no occupancy map"):
        run_episode(ScriptedPolicy(Step.STOP, needs_map=True))


@pytest.mark.parametrize(
    ("capabilities", "message"),
    [
        ({"needs_goal_image": True}, "task=instruction withholds"),
        ({"observation_keys": ("goal_body",)}, "task=instruction withholds"),
        ({"observation_keys": ("shortest_route",)}, "task=instruction withholds"),
        ({"observation_keys": ("dept",)}, "Did you mean depth?"),
        ({"observation_keys": ("lidar.ranges",), "privileged": True}, "robot.sensors.NAME.type"),
        ({"observation_keys": "depth"}, "expected a tuple of strings"),
    ],
)
def test_withheld_or_unknown_key_is_rejected_before_the_run(capabilities, message):
    with pytest.raises(InputError, match=message):
        PolicyAdapter(ScriptedPolicy(Step.STOP, **capabilities), INSTRUCTION_SIMULATION)


def test_withheld_keys_follow_the_task():
    goal_keys = {"goal", "goal_body", "goal_image", "ref_path"}
    assert list_withheld_keys(SIMULATION) == {"true_pose", "shortest_route"}
    assert list_withheld_keys(INSTRUCTION_SIMULATION) == {"true_pose", "shortest_route", *goal_keys}


@pytest.mark.parametrize("simulation", [SIMULATION, INSTRUCTION_SIMULATION], ids=["point_goal", "instruction"])
@pytest.mark.parametrize(
    "capabilities", [{}, {"context_size": 2, "needs_track": True}, {"privileged": True, "needs_depth": True}]
)
def test_adapter_reports_the_keys_that_the_policy_receives(simulation, capabilities):
    policy = ScriptedPolicy(Step.STOP, **capabilities)
    run_episode(policy, create_episode(goal=(5, 5), path=[(2, 5), (5, 5)]), simulation=simulation)
    received_keys = sorted(key for key, value in policy.observations[0].items() if np.size(value))
    assert PolicyAdapter(policy, simulation).observation_keys == received_keys


def test_adapter_reports_only_the_keys_that_a_policy_forwards():
    policy = ScriptedPolicy(Step.STOP, context_size=1)
    policy.input_keys = {"images", "instruction", "depth"}
    assert PolicyAdapter(policy, SIMULATION).observation_keys == ["images", "instruction"]


@pytest.mark.parametrize("context_size", [1, 3])
def test_modifying_an_observation_has_no_side_effect(context_size):
    class MutatingPolicy(ScriptedPolicy):
        def act(self, observation):
            reply = super().act({key: np.copy(value) for key, value in observation.items()})
            for value in observation.values():
                if isinstance(value, np.ndarray):
                    value[...] = 7
            observation.clear()
            return reply

    capabilities = {"needs_goal_image": True, "needs_depth": True, "needs_track": True, "privileged": True}
    mutating_policy = MutatingPolicy(TURNING_ACTION, context_size=context_size, **capabilities)
    reference_policy = ScriptedPolicy(TURNING_ACTION, context_size=context_size, **capabilities)
    episodes = [create_episode((2, y_m), (8, 8), path=[(2, y_m), (8, 8)], id=y_m) for y_m in (2, 3)]
    record = run_policy(mutating_policy, episodes, max_steps=5)[0]
    reference_record = run_policy(reference_policy, episodes, max_steps=5)[0]
    np.testing.assert_equal(mutating_policy.observations, reference_policy.observations)
    np.testing.assert_equal(vars(record.trajectory), vars(reference_record.trajectory))
    assert record.reference_path_m.tolist() == [[2, 2, 0], [8, 8, 0]]


@pytest.mark.parametrize(("context_size", "normalize"), [(0, True), (1, True), (2, False)])
def test_tensor_form_holds_the_values_of_the_dict_form(context_size, normalize):
    capabilities = {
        "context_size": context_size,
        "rgb_normalize": normalize,
        "needs_goal_image": True,
        "needs_depth": True,
        "needs_track": True,
        "privileged": True,
    }
    tensor_policy = TensorPolicy(**capabilities)
    dict_policy = ScriptedPolicy(Action(1, 0, 0.5), **capabilities)
    for policy in (tensor_policy, dict_policy):
        run_policy(policy, create_random_episodes(3), max_steps=4)
    assert len(tensor_policy.observations) == 4
    for index, observation in enumerate(dict_policy.observations):
        query_index, row = divmod(index, 3)
        batch = tensor_policy.observations[query_index]
        assert batch["session_id"][row] == observation["session_id"]
        for key in ("ego_pos", "ego_yaw", "goal", "goal_body", "track_body", "depth", "images", "goal_image"):
            is_rgb = key in ("images", "goal_image")
            expected_values = observation[key] / 255 if is_rgb and normalize else observation[key]
            assert batch[key].dtype == (torch.uint8 if is_rgb and not normalize else torch.float32)
            np.testing.assert_allclose(batch[key][row], expected_values, rtol=1e-6)

    last_batch = tensor_policy.observations[-1]
    stacked_batch = stack_dicts(dict_policy.observations[-3:], device=torch.device("cpu"), normalize=normalize)
    assert {key: type(value) for key, value in stacked_batch.items()} == {
        key: type(value) for key, value in last_batch.items()
    }
    assert type(last_batch["step"]) is type(last_batch["frame_steps"]) is np.ndarray
    assert last_batch["dt"] == 0.1
    for key, value in last_batch.items():
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(stacked_batch[key], value, rtol=0, atol=0)
        else:
            np.testing.assert_equal(stacked_batch[key], value)
