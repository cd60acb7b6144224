"""ROS 2 messages, in the conventions of REP 103, 117 and 118. This module needs the extra `ros`."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from wandersplat.exporters.episode_values import compute_camera_matrix
from wandersplat.sim.sensors.camera import CameraConfig
from wandersplat.sim.sensors.lidar import LidarConfig
from wandersplat.sim.sensors.mount import LEVEL_CAMERA_TO_BODY
from wandersplat.utils.errors import require_extra

with require_extra("ros"):
    from rosbags.typesys import Stores, get_typestore

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
NANOSECONDS_PER_SECOND = 10**9
FLOAT32_DATATYPE = 7
PLUMB_BOB_LENGTH = 5
FISHEYE_LENGTH = 4


def create_message(type_name: str, /, **fields: Any) -> Any:
    """Return a message of the type `PACKAGE/NAME`."""
    return TYPESTORE.types[type_name.replace("/", "/msg/")](**fields)


def create_header(time_ns: int, frame_id: str) -> Any:
    """Return a Header."""
    seconds, nanoseconds = divmod(time_ns, NANOSECONDS_PER_SECOND)
    stamp = create_message("builtin_interfaces/Time", sec=seconds, nanosec=nanoseconds)
    return create_message("std_msgs/Header", stamp=stamp, frame_id=frame_id)


def create_transforms(time_ns: int, transforms: dict[tuple[str, str], np.ndarray]) -> Any:
    """Return the TFMessage of (4, 4) child-to-parent transforms, whose keys are the parent and the child frame."""
    messages = []
    for (parent_frame, child_frame), matrix in transforms.items():
        transform = create_message(
            "geometry_msgs/Transform", translation=_create_vector(matrix[:3, 3]), rotation=_create_quaternion(matrix)
        )
        header = create_header(time_ns, parent_frame)
        messages.append(
            create_message(
                "geometry_msgs/TransformStamped", header=header, child_frame_id=child_frame, transform=transform
            )
        )
    return create_message("tf2_msgs/TFMessage", transforms=messages)


def create_pose(matrix: np.ndarray) -> Any:
    """Return the Pose of a (4, 4) transform."""
    position = _create_vector(matrix[:3, 3], "geometry_msgs/Point")
    return create_message("geometry_msgs/Pose", position=position, orientation=_create_quaternion(matrix))


def create_twist(velocity: np.ndarray) -> Any:
    """Return the Twist of a forward speed, a leftward speed and a yaw rate."""
    linear = _create_vector([velocity[0], velocity[1], 0])
    return create_message("geometry_msgs/Twist", linear=linear, angular=_create_vector([0, 0, velocity[2]]))


def create_odometry(header: Any, child_frame: str, pose: np.ndarray, velocity: np.ndarray) -> Any:
    """Return an Odometry message, whose covariances are zero."""
    covariance = np.zeros(36)
    return create_message(
        "nav_msgs/Odometry",
        header=header,
        child_frame_id=child_frame,
        pose=create_message("geometry_msgs/PoseWithCovariance", pose=create_pose(pose), covariance=covariance),
        twist=create_message("geometry_msgs/TwistWithCovariance", twist=create_twist(velocity), covariance=covariance),
    )


def create_image(header: Any, image: np.ndarray) -> Any:
    """Return the Image of a (H, W, 3) uint8 or a (H, W) float32 array."""
    return create_message(
        "sensor_msgs/Image",
        header=header,
        height=image.shape[0],
        width=image.shape[1],
        encoding="rgb8" if image.ndim == 3 else "32FC1",
        is_bigendian=0,
        step=image[0].nbytes,
        data=image.ravel().view(np.uint8),
    )


def create_camera_info(header: Any, config: CameraConfig) -> Any:
    """Return the CameraInfo of a pinhole or a fisheye camera."""
    distortion = config.intrinsics.distortion
    if config.model == "fisheye":
        model = "equidistant"
        coefficients = np.array(distortion or np.zeros(FISHEYE_LENGTH))
    else:
        model = "rational_polynomial" if len(distortion) > PLUMB_BOB_LENGTH else "plumb_bob"
        coefficients = np.pad(np.array(distortion, np.float64), (0, max(PLUMB_BOB_LENGTH - len(distortion), 0)))
    camera_matrix = compute_camera_matrix(config)
    return create_message(
        "sensor_msgs/CameraInfo",
        header=header,
        height=config.height,
        width=config.width,
        distortion_model=model,
        d=coefficients,
        k=camera_matrix.ravel(),
        r=np.eye(3).ravel(),
        p=np.column_stack([camera_matrix, np.zeros(3)]).ravel(),
        binning_x=0,
        binning_y=0,
        roi=create_message("sensor_msgs/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False),
    )


def create_laser_scan(header: Any, config: LidarConfig, ranges_m: np.ndarray, scan_time_s: float) -> Any:
    """Return the LaserScan of a planar lidar. A surface that is too near is -inf, and no return is +inf."""
    azimuths_rad = config.azimuths_rad
    return create_message(
        "sensor_msgs/LaserScan",
        header=header,
        angle_min=azimuths_rad[0],
        angle_max=azimuths_rad[-1],
        angle_increment=np.ptp(azimuths_rad) / max(config.beam_count - 1, 1),
        time_increment=0.0,
        scan_time=scan_time_s,
        range_min=config.min_range_m,
        range_max=config.max_range_m,
        ranges=_mark_invalid_ranges(config, ranges_m),
        intensities=np.empty(0, np.float32),
    )


def create_point_cloud(header: Any, config: LidarConfig, ranges_m: np.ndarray) -> Any:
    """Return a PointCloud2 with one row for each ring. A beam without a valid return is NaN."""
    ranges_m = _mark_invalid_ranges(config, ranges_m).reshape(config.ring_count, config.beam_count, 1)
    rays = config.beams.compute_rays() @ LEVEL_CAMERA_TO_BODY[:3, :3].T
    points_m = (rays * np.where(np.isfinite(ranges_m), ranges_m, np.nan)).astype(np.float32)
    fields = [
        create_message("sensor_msgs/PointField", name=name, offset=4 * index, datatype=FLOAT32_DATATYPE, count=1)
        for index, name in enumerate("xyz")
    ]
    return create_message(
        "sensor_msgs/PointCloud2",
        header=header,
        height=config.ring_count,
        width=config.beam_count,
        fields=fields,
        is_bigendian=False,
        point_step=points_m[0, 0].nbytes,
        row_step=points_m[0].nbytes,
        data=points_m.ravel().view(np.uint8),
        is_dense=False,
    )


def _mark_invalid_ranges(config: LidarConfig, ranges_m: np.ndarray) -> np.ndarray:
    conditions = [ranges_m >= np.float32(config.max_range_m), ranges_m <= np.float32(config.min_range_m)]
    return np.select(conditions, [np.inf, -np.inf], ranges_m).astype(np.float32)


def _create_vector(values: Any, type_name: str = "geometry_msgs/Vector3") -> Any:
    return create_message(type_name, **dict(zip("xyz", map(float, values), strict=True)))


def _create_quaternion(matrix: np.ndarray) -> Any:
    components = Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()
    return create_message("geometry_msgs/Quaternion", **dict(zip("xyzw", components, strict=True)))
