"""Bags are read back with two libraries, and their geometry is checked through tf alone."""

from collections import defaultdict

import numpy as np
import pytest
import yaml
from exporters.export_fixtures import compute_face_distances, run_policy, transform_points, unproject_depth
from scipy.spatial.transform import Rotation

import wandersplat as ws

highlevel = pytest.importorskip("rosbags.highlevel")
mcap_reader = pytest.importorskip("mcap_ros2.reader")

MOTION = ws.PoseDeltas([[0.2, 0.05, -0.3]] * 3, then_stop=True)
STATE_COUNT = 5
ROBOT = {
    "robot.odometry": {"type": "wheel", "position_std_m": 0.3, "heading_std_deg": 20},
    "robot.sensors.camera.mount_forward_m": 0.1,
    "robot.sensors.camera.mount_left_m": -0.15,
    "robot.sensors.camera.pitch_deg": -10,
    "robot.sensors.rear": {
        "type": "camera",
        "width": 24,
        "height": 24,
        "model": "fisheye",
        "hfov_deg": 120,
        "yaw_deg": 170,
    },
    "robot.sensors.laser": {"type": "lidar", "beam_count": 60, "yaw_deg": 40, "mount_left_m": 0.1, "max_range_m": 4.2},
    "robot.sensors.dome": {
        "type": "lidar",
        "beam_count": 20,
        "hfov_deg": 60,
        "ring_count": 3,
        "elevation_range_deg": [0, 20],
    },
}


def read_with_rosbags(path):
    with highlevel.AnyReader([path]) as reader:
        return [(c.topic, time_ns, reader.deserialize(data, c.msgtype)) for c, time_ns, data in reader.messages()]


def read_with_mcap(path):
    (mcap_path,) = path.glob("*.mcap")
    return [(item.channel.topic, item.log_time_ns, item.ros_msg) for item in mcap_reader.read_ros2_messages(mcap_path)]


def convert_to_matrix(translation, rotation):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat([rotation.x, rotation.y, rotation.z, rotation.w]).as_matrix()
    matrix[:3, 3] = translation.x, translation.y, translation.z
    return matrix


def get_time_ns(header):
    return header.stamp.sec * 10**9 + header.stamp.nanosec


class Bag:
    def __init__(self, messages):
        self.topics = defaultdict(list)
        self.transforms = {}
        for topic, time_ns, message in messages:
            self.topics[topic].append(message)
            assert not hasattr(message, "header") or get_time_ns(message.header) == time_ns
            for item in message.transforms if topic.startswith("/tf") else []:
                key = (item.child_frame_id, None if topic == "/tf_static" else get_time_ns(item.header))
                assert key not in self.transforms
                matrix = convert_to_matrix(item.transform.translation, item.transform.rotation)
                self.transforms[key] = (item.header.frame_id, matrix)

    def lookup_transform(self, header, frame_id=None, target="map"):
        frame_id = frame_id or header.frame_id
        if frame_id == target:
            return np.eye(4)
        parent, matrix = self.transforms.get((frame_id, None)) or self.transforms[frame_id, get_time_ns(header)]
        return self.lookup_transform(header, parent, target) @ matrix

    def compute_depth_points(self, step):
        image = self.topics["/camera/depth/image_raw"][step]
        info = self.topics["/camera/depth/camera_info"][step]
        assert (image.encoding, info.distortion_model, info.width) == ("32FC1", "plumb_bob", image.width)
        return unproject_depth(decode_depth(image), info.k, self.lookup_transform(image.header))


def decode_depth(image):
    return np.frombuffer(bytes(image.data), "<f4").reshape(image.height, image.step // 4)


@pytest.fixture(scope="module")
def exported(room, tmp_path_factory):
    run = run_policy(room, tmp_path_factory.mktemp("run"), MOTION, overrides=ROBOT)
    result = ws.export_run(run, "rosbag", device="cpu")
    return run.read_record("room", 0), result.path / "room_0"


@pytest.fixture(params=[read_with_rosbags, read_with_mcap])
def bag(request, exported):
    return Bag(request.param(exported[1]))


def test_depth_and_scan_points_lie_on_the_same_walls(bag):
    assert len(bag.topics["/scan"]) == len(bag.topics["/camera/image_raw"]) == STATE_COUNT
    for step, scan in enumerate(bag.topics["/scan"]):
        ranges_m = np.array(scan.ranges)
        angles_rad = scan.angle_min + scan.angle_increment * np.arange(len(ranges_m))
        assert angles_rad[-1] == pytest.approx(scan.angle_max, abs=1e-5)
        rays = np.column_stack([np.cos(angles_rad), np.sin(angles_rad), np.zeros(len(ranges_m))])
        is_valid = np.isfinite(ranges_m)
        scan_points_m = transform_points(bag.lookup_transform(scan.header), rays[is_valid] * ranges_m[is_valid, None])
        scan_distances_m = compute_face_distances(scan_points_m)
        depth_distances_m = compute_face_distances(bag.compute_depth_points(step))
        assert scan_distances_m.min(axis=1).max() < 0.02
        assert np.quantile(depth_distances_m.min(axis=1), 0.98) < 0.02
        far_wall = 4  # y = 4
        assert (scan_distances_m[:, far_wall] < 0.02).sum() >= 5
        assert (depth_distances_m[:, far_wall] < 0.02).sum() >= 20
    assert np.isposinf(bag.topics["/scan"][0].ranges).any()


def test_fisheye_depth_and_point_cloud_lie_on_the_walls(bag):
    image = bag.topics["/rear/depth/image_raw"][2]
    info = bag.topics["/rear/depth/camera_info"][2]
    assert (info.distortion_model, list(info.d)) == ("equidistant", [0] * 4)
    angles_rad = unproject_depth(np.ones((24, 24)), info.k, np.eye(4))[:, :2]
    radii_rad = np.linalg.norm(angles_rad, axis=1, keepdims=True)
    rays = np.hstack([angles_rad / radii_rad * np.tan(radii_rad), np.ones_like(radii_rad)])
    points_m = transform_points(bag.lookup_transform(image.header), rays * decode_depth(image).reshape(-1, 1))
    assert np.quantile(compute_face_distances(points_m).min(axis=1), 0.9) < 0.05

    cloud = bag.topics["/dome/points"][2]
    points_m = np.frombuffer(bytes(cloud.data), "<f4").reshape(cloud.height * cloud.width, 3)
    points_m = transform_points(bag.lookup_transform(cloud.header), points_m)
    assert compute_face_distances(points_m).min(axis=1).max() < 0.03


def test_odometry_drifts_from_the_origin_and_tf_gives_the_true_pose(bag, exported):
    record = exported[0]
    poses = [convert_to_matrix(item.pose.pose.position, item.pose.pose.orientation) for item in bag.topics["/odom"]]
    np.testing.assert_allclose(poses[0], np.eye(4), atol=1e-9)
    for item, pose, position_m in zip(bag.topics["/odom"], poses, record.trajectory.positions_m, strict=True):
        np.testing.assert_allclose(bag.lookup_transform(item.header, item.child_frame_id, "odom"), pose, atol=1e-9)
        np.testing.assert_allclose(bag.lookup_transform(item.header, "base_link")[:3, 3], position_m, atol=1e-9)
    first, *_, last = (bag.lookup_transform(item.header) for item in bag.topics["/odom"])
    assert np.abs(first - last).max() > 0.02
    for twist in (bag.topics["/ground_truth/odom"][1].twist.twist, bag.topics["/cmd_vel"][0].twist):
        assert (twist.linear.x, twist.linear.y, twist.angular.z) == pytest.approx((2, 0.5, -3))
    _, optical_to_link = bag.transforms["camera_optical_frame", None]
    np.testing.assert_allclose(
        optical_to_link[:3, :3], Rotation.from_quat([-0.5, 0.5, -0.5, 0.5]).as_matrix(), atol=1e-9
    )
    assert bag.topics["/instruction"][0].data == record.instruction


def test_static_transforms_are_one_transient_local_message(exported):
    metadata = yaml.safe_load((exported[1] / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    (entry,) = [
        item for item in metadata["topics_with_message_count"] if item["topic_metadata"]["name"] == "/tf_static"
    ]
    assert entry["message_count"] == 1
    assert yaml.safe_load(entry["topic_metadata"]["offered_qos_profiles"])[0]["durability"] == 1


def test_a_pitching_camera_moves_in_tf_and_the_virtual_lidar_stays_level(room, tmp_path):
    overrides = {"robot.can_pitch_cameras": True, "env.max_steps": 2, "robot.sensors.camera.depth_method": "surface"}
    run_policy(room, tmp_path, ws.CameraPitch(-25), overrides=overrides, exporters=["rosbag"])
    bag = Bag(read_with_rosbags(tmp_path / "exports/rosbag/room_0"))
    first, _, last = (decode_depth(image) for image in bag.topics["/camera/depth/image_raw"])
    assert np.abs(first - last).max() > 1
    assert np.quantile(compute_face_distances(bag.compute_depth_points(2)).min(axis=1), 0.98) < 0.02
    np.testing.assert_array_equal(bag.topics["/scan"][0].ranges, bag.topics["/scan"][2].ranges)
