"""Cameras and lidars on a robot: their poses, their accuracy, and their outputs in each interface."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image
from policies.remote.mock_servers import create_client, serve_policy
from render.test_calibration import CAMERA, KALIBR_PAIR_TEXT, ROS_TEXT
from render.test_lenses import create_white_splats
from sim.scene_fixtures import SIMULATION, ScriptedPolicy, create_episode, create_two_room_scene, run_episode

import wandersplat as ws
from wandersplat.exporters.media import ImageExporterConfig
from wandersplat.exporters.video import iter_frames_with_map
from wandersplat.render.cpu.backend import CpuBackend
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.sensors.camera import CameraConfig
from wandersplat.sim.sensors.lidar import LidarConfig
from wandersplat.sim.serialization import deserialize_simulation, serialize_simulation

TURNING_ACTION = ws.Action(1.0, 0, 0.5)
RIG_SENSORS = {
    "rear": {"type": "camera", "width": 32, "height": 18, "hfov_deg": 60, "yaw_deg": 180},
    "fisheye": {"type": "camera", "width": 24, "height": 24, "model": "fisheye", "hfov_deg": 200},
    "lidar": {"type": "lidar", "beam_count": 40},
}
RIG = SIMULATION.apply_overrides({"robot.sensors": RIG_SENSORS})
RIG_KEYS = ("rear.images", "fisheye.images", "fisheye.depth", "lidar.ranges")


def create_grid(x_m, y_m, z_m):
    return np.stack(np.meshgrid(x_m, y_m, z_m), axis=-1).reshape(-1, 3)


@cache
def create_corridor_scene():
    """Return a floor, a wall at y = 6, and a panel at y = 5.5 from x = 2 to 2.3, around the start at (2, 5)."""
    floor_m = create_grid(np.arange(0, 8, 0.06), np.arange(2, 6, 0.06), [0])
    wall_m = create_grid(np.arange(-8, 12, 0.06), [6], np.arange(0, 2.6, 0.06))
    panel_m = create_grid(np.arange(2, 2.3, 0.06), [5.5], np.arange(0, 1, 0.06))
    scales_m = np.repeat([(0.05, 0.05, 0.001), (0.05, 0.001, 0.05)], [len(floor_m), len(wall_m) + len(panel_m)], axis=0)
    return replace(
        create_two_room_scene(), splats=create_white_splats(np.vstack([floor_m, wall_m, panel_m]), scales_m, 0.9)
    )


def read_sensor(values, output, *, heading_deg=0, scene=None):
    """Return one output of the sensor with the config `values`, at (2, 5)."""
    policy = ScriptedPolicy(ws.Step.STOP, context_size=1, observation_keys=(f"probe.{output}",))
    simulation = SIMULATION.apply_overrides({"robot.sensors.probe": values})
    episode = create_episode(heading_deg=heading_deg)
    run_episode(policy, episode, scene=scene or create_corridor_scene(), simulation=simulation, start_heading="dataset")
    return policy.observations[0][f"probe.{output}"]


@pytest.mark.parametrize(
    ("mount", "expected_px"),
    [
        ({}, (40, 40)),
        ({"mount_left_m": 1}, (50, 40)),
        ({"mount_left_m": 1, "mount_forward_m": 2}, (60, 40)),
        ({"mount_height_m": 2.2}, (40, 50)),
        ({"yaw_deg": 14.04}, (50, 40)),
        ({"pitch_deg": -14.04}, (40, 30)),
        ({"mount_left_m": 1, "roll_deg": 90}, (40, 30)),
        (
            {"mount_forward_m": 4, "mount_left_m": 4, "mount_height_m": 2.2, "yaw_deg": -90, "pitch_deg": -14.04},
            (40, 40),
        ),
    ],
)
def test_mount_moves_the_marker_that_is_four_metres_ahead(mount, expected_px):
    image = read_sensor(
        {"type": "camera", "width": 81, "height": 81, "fx": 40, **mount}, "images", scene=create_two_room_scene()
    )
    row, column = np.unravel_index(image[0, ..., 0].argmax(), (81, 81))
    assert (column, row) == expected_px


@pytest.mark.parametrize("lens", [{"hfov_deg": 60}, {"model": "fisheye", "hfov_deg": 100}], ids=["pinhole", "fisheye"])
def test_floor_depth_of_a_low_camera_is_right_by_default(lens):
    values = {"width": 96, "height": 64, "mount_height_m": 0.3, "pitch_deg": -5, **lens}
    config = CameraConfig(**values)
    rays = config.intrinsics.compute_rays()
    rays = (rays if config.intrinsics.depth_is_range else rays / rays[..., 2:]) @ config.body_to_camera[:3, :3]
    expected_m = -0.3 / rays[..., 2]
    is_floor = (expected_m > 0) & (expected_m < 3) & (rays[..., 1] < 0)
    depth_m = read_sensor({"type": "camera", **values}, "depth")
    np.testing.assert_allclose(depth_m[is_floor], expected_m[is_floor], rtol=0.05)


def test_only_the_default_view_and_the_classic_mode_keep_blended_depth():
    assert not CameraConfig().uses_surface_depth("antialiased")
    for values in ({"mount_height_m": 0.9}, {"pitch_deg": -20}, {"roll_deg": 5}, {"hfov_deg": 120}, {"cx": 300}):
        assert CameraConfig(**values).uses_surface_depth("antialiased")
        assert not CameraConfig(**values).uses_surface_depth("classic")


@pytest.mark.parametrize(
    ("values", "min_grazing_deg"),
    [({"hfov_deg": 360}, 7), ({"hfov_deg": 270}, 7), ({"ring_count": 4, "elevation_range_deg": (0, 15)}, 10)],
)
def test_lidar_is_within_3_cm_on_a_wall_and_has_no_returns_between_surfaces(values, min_grazing_deg):
    config = LidarConfig(beam_count=2000, **values)
    ranges_m = read_sensor({"type": "lidar", "beam_count": 2000, **values}, "ranges", heading_deg=25)
    azimuths_rad = np.radians(25) + config.azimuths_rad
    y_per_m = np.sin(azimuths_rad) * np.cos(config.elevations_rad)[:, None]
    faces_wall = y_per_m > np.sin(np.radians(min_grazing_deg))
    ranges_m = ranges_m.reshape(y_per_m.shape)
    is_panel = np.abs(ranges_m - 0.5 / y_per_m) < 0.03
    is_wall = np.abs(ranges_m - 1 / y_per_m) < 0.03
    assert (is_panel | is_wall)[faces_wall].all()
    assert is_panel[:, np.abs(np.degrees(azimuths_rad) - 77) < 12].all()
    assert is_wall[faces_wall & (np.abs(np.degrees(azimuths_rad) - 77) > 27)].all()
    assert (ranges_m[y_per_m < -0.05] == config.max_range_m).all()


def test_lidar_rings_ascend_and_ranges_are_clamped():
    values = {"beam_count": 1, "ring_count": 4, "elevation_range_deg": (-45, 0), "min_range_m": 0.5, "max_range_m": 9}
    ranges_m = read_sensor({"type": "lidar", **values}, "ranges")
    np.testing.assert_allclose(ranges_m[:, 0], [0.5, 0.6, 0.3 / np.sin(np.radians(15)), 9], atol=0.01)


def test_cameras_of_one_size_share_a_render_call_and_equal_single_cameras(monkeypatch):
    view_counts = []
    render_views = CpuBackend.render_views

    def record_view_count(backend, views, *arguments):
        view_counts.append(len(views))
        render_views(backend, views, *arguments)

    monkeypatch.setattr(CpuBackend, "render_views", record_view_count)
    policy = ScriptedPolicy(TURNING_ACTION, context_size=2, observation_keys=("rear.images",))
    run_episode(policy, simulation=RIG, max_steps=3)
    assert view_counts == [2, 2, 2]
    single_policy = ScriptedPolicy(TURNING_ACTION, context_size=2)
    run_episode(
        single_policy, simulation=SIMULATION.apply_overrides({"robot.sensors.camera": RIG_SENSORS["rear"]}), max_steps=3
    )
    for observation, single in zip(policy.observations, single_policy.observations, strict=True):
        assert np.array_equal(observation["rear.images"], single["images"])
        assert not np.array_equal(observation["images"], single["images"])


class TensorPolicy(ScriptedPolicy):
    def act_batch(self, batch):
        self.observations.append({key: batch[key][0].numpy() for key in RIG_KEYS})
        return [TURNING_ACTION]


def test_every_interface_gives_the_same_sensor_values(tmp_path):
    capabilities = {"context_size": 1, "observation_keys": RIG_KEYS, "rgb_normalize": False}
    policies = [ScriptedPolicy(TURNING_ACTION, **capabilities) for _ in range(2)]
    policies.append(TensorPolicy(tensors=True, **capabilities))
    simulation = RIG.apply_overrides({"max_steps": 2})
    record = run_episode(policies[0], simulation=simulation)
    with serve_policy(lambda: policies[1]) as port:
        run_episode(create_client(port), simulation=simulation)
    run_episode(policies[2], simulation=simulation)
    expected = policies[0].observations[1]
    assert [expected[key].shape for key in RIG_KEYS] == [(1, 18, 32, 3), (1, 24, 24, 3), (24, 24), (40,)]
    for policy in policies[1:]:
        assert all(np.array_equal(policy.observations[1][key], expected[key]) for key in RIG_KEYS)

    renderer = SceneRenderer(simulation, device="cpu")
    replay = EpisodeReplay(
        record, create_two_room_scene(), simulation, renderer, renderer.add_scene(create_two_room_scene())
    )
    assert np.array_equal(next(replay.iter_frames([1], sensor="lidar")), expected["lidar.ranges"])
    ImageExporterConfig().create_exporter(tmp_path, simulation).export_episode(record, replay)
    assert np.array_equal(Image.open(tmp_path / "rooms_1/image/sensor_fisheye/1.png"), expected["fisheye.images"][0])
    assert (tmp_path / "rooms_1/image/sensor_lidar/2.png").exists()
    assert [frame.shape for frame in iter_frames_with_map(record, replay)] == [(18 + 8, 32, 3)] * 3


@pytest.fixture
def robot_path(tmp_path):
    (tmp_path / "ost.yaml").write_text(ROS_TEXT)
    (tmp_path / "camchain.yaml").write_text(KALIBR_PAIR_TEXT)
    return tmp_path / "rover.yaml"


def test_calibration_is_stored_as_values_and_is_resized_only_on_request(robot_path):
    robot_path.write_text("sensors: {camera: {calibration: ost.yaml}}")
    config = ws.SimulationConfig(robot=ws.load_robot(robot_path))
    assert config.robot.camera.intrinsics == CAMERA
    assert config.rules.camera.focal_px == pytest.approx(CAMERA.fx)
    (robot_path.parent / "ost.yaml").unlink()
    small_config = config.apply_overrides({"env.width": 64, "env.height": 48, "robot.sensors.camera.resize": True})
    assert small_config.robot.camera.intrinsics == CAMERA.resize(64, 48)
    for stored_config in (config, small_config):
        assert deserialize_simulation(*json.loads(json.dumps(serialize_simulation(stored_config)))) == stored_config
    for key, message in [("env.width", "calibration is for 640x480"), ("env.hfov_deg", "hfov_deg is 64.0")]:
        with pytest.raises(ws.InputError, match=message):
            config.apply_overrides({key: 64})


def test_stored_config_cannot_name_a_file(robot_path):
    rules, simulation = serialize_simulation(SIMULATION)
    simulation["robot"]["sensors"]["camera"]["calibration"] = str(robot_path.parent / "ost.yaml")
    with pytest.raises(ws.InputError, match="expected values, not a file"):
        deserialize_simulation(rules, simulation)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("camera, mount_height_m: -0.1", "mount_height_m is -0.1"),
        ("camera, fx: 0", "fx is 0"),
        ("camera, focal: 3", "focal"),
        ("camera, hfov_deg: 180", "hfov_deg is 180.0; expected at most 179"),
        ("camera, model: fisheye, hfov_deg: 220", "hfov_deg is 220.0; expected at most 200"),
        ("camera, fx: 300, hfov_deg: 70", "hfov_deg is 70.0"),
        ("camera, fx: 300, cy: 540", "cy is 540.0"),
        ("camera, distortion: [0.1]", r"distortion is \(0.1,\)"),
        ("camera, calibration: ost.yaml, width: 1280", "width is 1280; the calibration is for 640x480"),
        ("camera, calibration: ost.yaml, fx: 300", "fx is 300.0"),
        ("camera, calibration: camchain.yaml", "calibration is .*camchain.yaml.*cam0, cam1.*calibration_camera"),
        ("camera, calibration: absent.yaml", "calibration is .*absent.yaml"),
        ("lidar, mount_height_m: 0", "mount_height_m is 0"),
        ("lidar, ring_count: 16", r"elevation_range_deg is \[0.0, 0.0\]"),
        ("lidar, min_range_m: 40", "min_range_m is 40.0"),
    ],
)
def test_invalid_sensor_names_the_file_the_key_and_the_value(entry, message, robot_path):
    robot_path.write_text(f"sensors: {{front: {{type: {entry}}}}}")
    with pytest.raises(ws.InputError, match=f"rover.yaml.*sensors.front.{message}"):
        ws.load_robot(robot_path)
