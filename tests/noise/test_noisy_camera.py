"""Camera noise in the simulator: its seeding, its replay and its geometry."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from noise.noise_fixtures import EVERY_EFFECT
from sim.scene_fixtures import SIMULATION, create_episode, create_random_episodes, create_two_room_scene

import wandersplat as ws
from wandersplat.noise.parameters import compute_flow_table
from wandersplat.sim.random import RandomStream
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.sensors.base import ObservationRequest, SensorContext
from wandersplat.sim.serialization import deserialize_simulation, serialize_simulation
from wandersplat.sim.simulator import Simulator, resolve_episode

CAMERA_KEY = "robot.sensors.camera"
NOISY = {f"{CAMERA_KEY}.noise": EVERY_EFFECT, "renderer.zenith_color": [0.2, 0.4, 0.9]}
LENSES = {
    "pinhole": {"hfov_deg": 90},
    "distorted": {"fx": 50.0, "fy": 55.0, "cx": 45.0, "cy": 33.0, "distortion": [-0.2, 0.05, 0.001, 0.002]},
    "fisheye": {"model": "fisheye", "hfov_deg": 200},
    "skewed": {"model": "fisheye", "fx": 40.0, "skew": 8.0},
}


class RecordingPolicy:
    """Drives on a circle, and keeps its observations by session id and step."""

    def __init__(self, **capabilities):
        self.capabilities = ws.PolicyCapabilities(needs_depth=True, **capabilities)
        self.observations = {}

    def reset(self, session_id):
        pass

    def act(self, observation):
        self.observations[observation["session_id"], observation["step"]] = observation
        return ws.Action(vx=1.0, yaw_rate=1.0)


def run_recording_policy(path, config, episodes, device, *, seed=5, context_size=3, **runner):
    policy = RecordingPolicy(context_size=context_size)
    options = {"output_directory": path, "simulation": config, "seed": seed, "runner": runner, "device": device}
    return ws.evaluate(policy, scenes=create_two_room_scene(), episodes=episodes, **options), policy.observations


def read_after_step(overrides, device, *, env_count=1, command=(0, 0, 0), keys=("images", "depth"), scene=None):
    """Return the simulator and the observations of envs at one pose, which have different session ids."""
    scene = scene or create_two_room_scene()
    config = SIMULATION.apply_overrides(overrides)
    renderer = SceneRenderer(config, device=device)
    renderer.add_scene(scene)
    simulator = Simulator(config, ObservationRequest(keys=frozenset(keys)), num_envs=env_count, renderer=renderer)
    env_ids = np.arange(env_count)
    episode = resolve_episode(create_episode(goal=(8, 5)), scene, config)
    simulator.reset_envs(env_ids, [episode] * env_count, episode_ids=env_ids.tolist())
    simulator.step_envs(env_ids, np.tile([*command, 0.0], (env_count, 1)))
    return simulator, {key: np.asarray(values) for key, values in simulator.read_observations(env_ids).items()}


def create_marker_scene(position_m):
    """Return a scene that has only one small, white Gaussian."""
    arrays = ([position_m], [[1, 0, 0, 0]], [[0.07] * 3], [0.9], [[[1.5] * 3]])
    return replace(create_two_room_scene(), splats=ws.Splats(*(np.array(array, np.float32) for array in arrays)))


def compute_moments(weights):
    """Return the centroid (x, y) of an (H, W) image, and its covariance."""
    points = np.indices(weights.shape)[::-1].reshape(2, -1)
    return np.average(points, axis=1, weights=weights.ravel()), np.cov(points, aweights=weights.ravel(), ddof=0)


@pytest.mark.parametrize("camera_height_m", [1.2, 0.4], ids=["blended_depth", "surface_depth"])
def test_frames_depend_on_neither_batch_nor_order_and_equal_their_replay(tmp_path, device, camera_height_m):
    config = SIMULATION.apply_overrides(NOISY | {"env.max_steps": 5, "env.camera_height_m": camera_height_m})
    episodes = create_random_episodes(3)
    run, batched = run_recording_policy(tmp_path / "batched", config, episodes, device, num_envs=3)
    # This run renders past frames only when a later query needs them.
    _, deferred = run_recording_policy(tmp_path / "one", config, episodes[:0:-1], device, num_envs=1, query_every_n=2)
    assert len(deferred) == 6
    for key, observation in deferred.items():
        assert np.array_equal(observation["images"], batched[key]["images"])
        assert np.array_equal(observation["depth"], batched[key]["depth"])

    stored_config = deserialize_simulation(run.header.rules, run.header.simulation)
    renderer = SceneRenderer(stored_config, device=device)
    scene_index = renderer.add_scene(create_two_room_scene())
    record = run.read_record("rooms", 2)
    replay = EpisodeReplay(record, create_two_room_scene(), stored_config, renderer, scene_index, run.header.seed)
    observations = [batched["rooms_2", step] for step in range(5)]
    assert np.array_equal(list(replay.iter_frames(range(5))), [entry["images"][-1] for entry in observations])
    replayed_depths = replay.read_observations(["depth"], range(5))["depth"]
    assert replayed_depths.any()
    assert np.array_equal(replayed_depths, [entry["depth"] for entry in observations])
    assert not np.array_equal(next(replace(replay, seed=6).iter_frames([0])), observations[0]["images"][-1])


def test_jitter_is_constant_in_an_episode_and_pixel_noise_is_not(device):
    jitter = {name: value for name, value in EVERY_EFFECT.items() if "jitter" in name}
    for noise, is_constant in ((jitter, True), ({"shot_noise": 0.05}, False)):
        simulator, first = read_after_step({f"{CAMERA_KEY}.noise": noise}, device, env_count=2)
        simulator.step_envs(np.arange(2), np.zeros((2, 4)))
        assert np.array_equal(simulator.read_observations(np.arange(2))["images"], first["images"]) == is_constant
        assert not np.array_equal(*first["images"])


def test_cameras_of_one_batch_have_independent_noise(device):
    camera = {"type": "camera", "width": 32, "height": 18, "noise": EVERY_EFFECT}
    overrides = {f"{CAMERA_KEY}.noise": EVERY_EFFECT, "robot.sensors.twin": camera}
    _, both = read_after_step(overrides, device, command=(0.1, 0, 0.1), keys=["images", "twin.images"])
    _, alone = read_after_step(overrides, device, command=(0.1, 0, 0.1), keys=["twin.images"])
    assert np.array_equal(both["twin.images"], alone["twin.images"])
    assert not np.array_equal(both["twin.images"], both["images"])


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
def test_jittered_camera_images_a_marker_where_the_sampled_calibration_does(device, lens):
    from scipy.spatial.transform import Rotation

    marker_m = np.array([4.0, 6.1, 1.7])
    noise = {"mount_jitter_m": 0.1, "mount_jitter_deg": 4, "focal_jitter": 0.1, "principal_point_jitter": 0.05}
    overrides = {CAMERA_KEY: {"width": 96, "height": 64, **lens, "noise": noise}, "start_heading": "dataset"}
    simulator, observations = read_after_step(overrides, device, env_count=4, scene=create_marker_scene(marker_m))
    state = simulator.state
    nominal = simulator.config.robot.camera
    fx, fy, cx, cy = nominal.intrinsics.projection
    for env_id, image in enumerate(observations["images"][:, 0]):
        mount = 2 * RandomStream("camera.mount_jitter").sample_uniform(state, np.array([env_id]), 6, steps=0)[0] - 1
        lens = 2 * RandomStream("camera.image_jitter").sample_uniform(state, np.array([env_id]), 6, steps=0)[0] - 1
        nominal_point_m = (nominal.body_to_camera @ [*(marker_m - state.positions_m[env_id]), 1])[:3]
        point_m = Rotation.from_rotvec(4 * mount[3:], degrees=True).apply(nominal_point_m - 0.1 * mount[:3])
        scale = 1 + 0.1 * lens[3]
        pixel_fields = {"fx": fx * scale, "fy": fy * scale, "cx": cx + 4.8 * lens[4], "cy": cy + 3.2 * lens[5]}
        pixel_fields["skew"] = nominal.skew * scale
        ray = replace(nominal.intrinsics, focal_px=None, **pixel_fields).compute_rays(compute_moments(image[..., 0])[0])
        assert np.linalg.norm(ray - point_m / np.linalg.norm(point_m)) * fx < 0.3


@pytest.mark.parametrize("lens", [*LENSES.values(), {"model": "equirectangular"}], ids=[*LENSES, "equirectangular"])
def test_flow_table_predicts_the_pixel_of_a_moved_point(lens):
    camera = SIMULATION.apply_overrides({CAMERA_KEY: {"width": 96, "height": 64, **lens}}).robot.camera.intrinsics
    table = compute_flow_table(camera.compute_rays, (96, 64), is_depth_range=camera.depth_is_range)
    assert np.isfinite(table).all()
    translation_m, rotation_rad = np.random.default_rng(0).normal(0, 0.002, (2, 3))
    for column, row in ((48, 32), (5, 30), (80, 12)):
        point_m = 2 * camera.compute_rays([column, row])
        depth_m = 2 if camera.depth_is_range else point_m[2]
        flow_px = table[:, :, row, column] @ [*translation_m / depth_m, *rotation_rad]
        moved_m = point_m + np.cross(rotation_rad, point_m) + translation_m
        ray = camera.compute_rays(np.add(flow_px, (column, row)))
        assert ray == pytest.approx(moved_m / np.linalg.norm(moved_m), abs=5e-5)


def test_blur_of_an_offset_camera_equals_the_marker_path_between_two_steps(device):
    camera = {"width": 96, "height": 64, "mount_forward_m": 0.15, "pitch_deg": -20, "roll_deg": 30}
    # The marker is painted on a wall, so that the pixels beside it have its depth.
    arrays = ([[4, 5, 0.6], [4.05, 5, 0.6]], [[1, 0, 0, 0]] * 2, [[0.04] * 3, [0.001, 9, 9]], [0.9, 1])
    harmonics = np.array([[[1.5] * 3], [[-2] * 3]], np.float32)
    splats = ws.Splats(*(np.array(array, np.float32) for array in arrays), harmonics)
    options = {"scene": replace(create_two_room_scene(), splats=splats), "keys": ["images"]}

    def measure_marker(command, noise=None):
        overrides = {CAMERA_KEY: camera | {"noise": noise}, "start_heading": "dataset"}
        image = read_after_step(overrides, device, command=command, **options)[1]["images"][0, 0, ..., 0]
        return compute_moments(image.astype(float) ** 2)

    command = (0.05, 0.2, 0.1)
    start_px, _ = measure_marker((0, 0, 0))
    end_px, sharp_covariance = measure_marker(command)
    centre_px, covariance = measure_marker(command, {"motion_blur_s": SIMULATION.dt})
    path_px = end_px - start_px
    assert np.linalg.norm(path_px) > 8
    assert centre_px == pytest.approx(end_px, abs=0.3)
    assert covariance - sharp_covariance == pytest.approx(np.outer(path_px, path_px) / 12, abs=0.8)


def test_labels_come_from_the_same_pixels_as_the_depth(device):
    noise = {"focal_jitter": 0.2, "principal_point_jitter": 0.1, "depth_dropout": 0.3}
    simulator, _ = read_after_step({f"{CAMERA_KEY}.noise": noise}, device, env_count=2)
    camera = simulator.config.robot.camera
    renderer = SceneRenderer(simulator.config, device=device)
    context = SensorContext(
        request=ObservationRequest(), num_envs=2, dt=0.1, primary_camera=camera.intrinsics, renderer=renderer
    )
    sensor = camera.create_mounted_sensor("camera", context)
    env_ids = np.arange(2)
    labels = torch.arange(2 * 18 * 32, dtype=torch.int16, device=device).view(2, 18, 32)
    aligned_labels = sensor.align_labels(simulator.state, env_ids, labels)
    _, depth = sensor.process_frames(simulator.state, env_ids, env_ids, None, labels.float())
    assert aligned_labels.dtype == labels.dtype
    assert not torch.equal(aligned_labels, labels)
    assert torch.equal(aligned_labels[depth > 0].float(), depth[depth > 0])
    assert (aligned_labels == 0).float().mean() < 0.01


def test_sky_is_level_in_a_rotated_scene_and_has_no_seam_in_a_panorama(device):
    world_to_splats = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    scene = replace(create_marker_scene((0, 0, 1e4)), world_to_splats=world_to_splats)
    overrides = {
        CAMERA_KEY: {"model": "equirectangular", "width": 64, "height": 32},
        "renderer": {"background_color": [1, 0.2, 0], "zenith_color": [0, 0.2, 1]},
    }
    image = read_after_step(overrides, device, scene=scene, keys=["images"])[1]["images"][0, 0]
    weights = np.cos((np.arange(32) + 0.5) / 32 * np.pi).clip(0)[:, None, None]
    assert np.abs(image - 255 * ([1, 0.2, 0] + weights * [-1, 0, 1])).max() < 4


def test_background_color_replaces_the_grey_level(device):
    overrides = {"renderer.background_color": [1, 0.2, 0], "env.background": 0.5}
    images = read_after_step(overrides, device, scene=create_marker_scene((-5, 5, 0)))[1]["images"]
    assert (images == [255, 51, 0]).all()


def test_noise_is_stored_and_an_older_run_has_none():
    config = SIMULATION.apply_overrides(NOISY)
    assert deserialize_simulation(*serialize_simulation(config)) == config
    assert deserialize_simulation(serialize_simulation(config)[0], None).robot.camera.noise is None


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        ({"noise": {"shot_nois": 0.1}}, r"rear\.noise\.shot_nois\. Did you mean"),
        ({"noise": {"depth_dropout": 5}}, r"rear\.noise\.depth_dropout is 5"),
        ({"noise": {"min_depth_m": 2, "max_depth_m": 1}}, r"rear\.noise\.max_depth_m is 1"),
        ({"model": "equirectangular", "noise": {"focal_jitter": 0.1}}, r"rear\.noise\.focal_jitter is 0\.1"),
        ({"mount_height_m": 0.1, "noise": {"mount_jitter_m": 0.1}}, r"rear\.noise\.mount_jitter_m is 0\.1.*floor"),
    ],
)
def test_invalid_noise_names_its_key_and_value(camera, message):
    with pytest.raises(ws.InputError, match=message):
        SIMULATION.apply_overrides({"robot.sensors.rear": {"type": "camera", **camera}})
