"""The topics of an episode's bag, and the frames of REP 105. This module needs the extra `ros`."""

import heapq
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wandersplat.exporters import ros_messages as messages
from wandersplat.exporters.episode_values import compute_body_poses, compute_estimated_poses, compute_velocities
from wandersplat.sim.actions import STOP
from wandersplat.sim.body_rotation import compute_body_rotations
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.sensors.camera import CameraConfig
from wandersplat.sim.sensors.lidar import LidarConfig
from wandersplat.sim.sensors.mount import LEVEL_CAMERA_TO_BODY

START_TIME_NS = messages.NANOSECONDS_PER_SECOND  # To tf, the time 0 means "the latest".
MAP_FRAME = "map"
ODOMETRY_FRAME = "odom"
BASE_FRAME = "base_link"
STATIC_TRANSFORMS_TOPIC = "/tf_static"
LATCHED_TOPICS = (STATIC_TRANSFORMS_TOPIC, "/goal_pose", "/instruction")


class TopicMessage(NamedTuple):
    """A message, with its time and topic."""

    time_ns: int
    topic: str
    message: Any


def write_bag(replay: EpisodeReplay, cameras: Mapping[str, CameraConfig], path: Path, *, include_depth: bool) -> None:
    """Write the bag directory `path`, which must not exist, with `cameras` and every lidar of the replay's robot."""
    from rosbags.rosbag2 import StoragePlugin, Writer

    step_count = replay.record.trajectory.num_steps
    step_ns = round(replay.simulation.dt * messages.NANOSECONDS_PER_SECOND)
    times_ns = [START_TIME_NS + step * step_ns for step in range(step_count + 1)]
    sensors = replay.simulation.robot.sensors
    lidars = {name: config for name, config in sensors.items() if isinstance(config, LidarConfig)}
    scan_name = next((name for name, config in lidars.items() if config.is_planar), None)
    streams = [_iter_episode_messages(replay, cameras, lidars), _iter_motion_messages(replay, times_ns)]
    streams += [_iter_camera_messages(replay, times_ns, name, cameras[name], include_depth) for name in cameras]
    streams += [_iter_lidar_messages(replay, times_ns, name, lidars[name], name == scan_name) for name in lidars]

    connections = {}
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        for time_ns, topic, message in heapq.merge(*streams, key=lambda item: item.time_ns):
            if topic not in connections:
                profiles = [_create_latched_profile()] if topic in LATCHED_TOPICS else []
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=messages.TYPESTORE, offered_qos_profiles=profiles
                )
            writer.write(connections[topic], time_ns, messages.TYPESTORE.serialize_cdr(message, message.__msgtype__))


def _iter_episode_messages(
    replay: EpisodeReplay, cameras: Mapping[str, CameraConfig], lidars: Mapping[str, LidarConfig]
) -> Iterator[TopicMessage]:
    """Yield the messages that are published once. A bag's player keeps only the last one of `/tf_static`."""
    record = replay.record
    transforms = {(_get_link_frame(name), _get_optical_frame(name)): LEVEL_CAMERA_TO_BODY for name in cameras}
    for name, config in lidars.items():
        transforms[BASE_FRAME, _get_link_frame(name)] = np.linalg.inv(LEVEL_CAMERA_TO_BODY @ config.body_to_camera)
    for name in cameras:
        mounts = replay.compute_camera_mounts(name)
        if (mounts == mounts[0]).all():
            transforms[BASE_FRAME, _get_link_frame(name)] = mounts[0] @ LEVEL_CAMERA_TO_BODY.T
    yield TopicMessage(START_TIME_NS, STATIC_TRANSFORMS_TOPIC, messages.create_transforms(START_TIME_NS, transforms))

    goal_to_map = np.eye(4)
    goal_to_map[:3, :3] = compute_body_rotations(np.array(replay.resolved_episode.goal_heading_rad))
    goal_to_map[:3, 3] = record.goal_m
    header = messages.create_header(START_TIME_NS, MAP_FRAME)
    goal = messages.create_message("geometry_msgs/PoseStamped", header=header, pose=messages.create_pose(goal_to_map))
    yield TopicMessage(START_TIME_NS, "/goal_pose", goal)
    if record.instruction:
        instruction = messages.create_message("std_msgs/String", data=record.instruction)
        yield TopicMessage(START_TIME_NS, "/instruction", instruction)


def _iter_motion_messages(replay: EpisodeReplay, times_ns: list[int]) -> Iterator[TopicMessage]:
    """The frame `odom` starts level at the robot's first pose. Its transform to `map` absorbs the drift."""
    record = replay.record
    dt = replay.simulation.dt
    base_to_map = compute_body_poses(record)
    start_to_map = base_to_map[0].copy()
    start_to_map[:3, :3] = compute_body_rotations(record.trajectory.headings_rad[0])
    base_to_odom = np.linalg.inv(start_to_map) @ compute_estimated_poses(record)
    odom_to_map = base_to_map @ np.linalg.inv(base_to_odom)
    odometry_topics = [
        ("/odom", ODOMETRY_FRAME, base_to_odom, compute_velocities(base_to_odom, dt)),
        ("/ground_truth/odom", MAP_FRAME, base_to_map, compute_velocities(base_to_map, dt)),
    ]
    for step, time_ns in enumerate(times_ns):
        transforms = {(MAP_FRAME, ODOMETRY_FRAME): odom_to_map[step], (ODOMETRY_FRAME, BASE_FRAME): base_to_odom[step]}
        yield TopicMessage(time_ns, "/tf", messages.create_transforms(time_ns, transforms))
        for topic, frame_id, poses, velocities in odometry_topics:
            header = messages.create_header(time_ns, frame_id)
            odometry = messages.create_odometry(header, BASE_FRAME, poses[step], velocities[step])
            yield TopicMessage(time_ns, topic, odometry)
        if record.commands is not None and step < len(record.commands):
            header = messages.create_header(time_ns, BASE_FRAME)
            twist = messages.create_twist(record.commands[step, :STOP] / dt)
            command = messages.create_message("geometry_msgs/TwistStamped", header=header, twist=twist)
            yield TopicMessage(time_ns, "/cmd_vel", command)


def _iter_camera_messages(
    replay: EpisodeReplay, times_ns: list[int], name: str, config: CameraConfig, include_depth: bool
) -> Iterator[TopicMessage]:
    has_ros_model = config.model != "equirectangular"
    depth_prefix = f"/{name}/depth" if has_ros_model else f"/{name}/range"
    depth_scales = config.intrinsics.compute_rays()[..., 2].astype(np.float32) if config.model == "fisheye" else 1
    mounts = replay.compute_camera_mounts(name)
    is_moving = (mounts != mounts[0]).any()
    frames = replay.iter_camera_frames(sensor=name, include_depth=include_depth)
    for time_ns, frame, mount in zip(times_ns, frames, mounts, strict=True):
        if is_moving:
            transforms = {(BASE_FRAME, _get_link_frame(name)): mount @ LEVEL_CAMERA_TO_BODY.T}
            yield TopicMessage(time_ns, "/tf", messages.create_transforms(time_ns, transforms))
        images = {f"/{name}": frame.rgb}
        if frame.depth_m is not None:
            depth_m = frame.depth_m * depth_scales  # ROS's depth is z, and a fisheye renders the range.
            images[depth_prefix] = np.where(depth_m > 0, depth_m, np.float32(np.nan))
        header = messages.create_header(time_ns, _get_optical_frame(name))
        for prefix, image in images.items():
            yield TopicMessage(time_ns, f"{prefix}/image_raw", messages.create_image(header, image))
            if has_ros_model:
                yield TopicMessage(time_ns, f"{prefix}/camera_info", messages.create_camera_info(header, config))


def _iter_lidar_messages(
    replay: EpisodeReplay, times_ns: list[int], name: str, config: LidarConfig, is_primary_scan: bool
) -> Iterator[TopicMessage]:
    for time_ns, ranges_m in zip(times_ns, replay.iter_frames(sensor=name), strict=True):
        header = messages.create_header(time_ns, _get_link_frame(name))
        if config.is_planar:
            scan = messages.create_laser_scan(header, config, ranges_m, replay.simulation.dt)
            yield TopicMessage(time_ns, "/scan" if is_primary_scan else f"/{name}/scan", scan)
        else:
            yield TopicMessage(time_ns, f"/{name}/points", messages.create_point_cloud(header, config, ranges_m))


def _get_link_frame(sensor_name: str) -> str:
    return f"{sensor_name}_frame"


def _get_optical_frame(camera_name: str) -> str:
    return f"{camera_name}_optical_frame"


def _create_latched_profile() -> Any:
    from rosbags import interfaces

    unlimited = interfaces.QosTime(0, 0)
    return interfaces.Qos(
        history=interfaces.QosHistory.KEEP_LAST,
        depth=1,
        reliability=interfaces.QosReliability.RELIABLE,
        durability=interfaces.QosDurability.TRANSIENT_LOCAL,
        deadline=unlimited,
        lifespan=unlimited,
        liveliness=interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unlimited,
        avoid_ros_namespace_conventions=False,
    )
