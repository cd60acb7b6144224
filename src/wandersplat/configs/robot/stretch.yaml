# Hello Robot Stretch, with its arm stowed. A figure that no source gives is marked "assumed".
# [params] hello-robot/stretch_body, commit 6af4f5c, robot_params_SE3.py.
# [Habitat] facebookresearch/habitat-lab, commit 0fb6f43, instance_imagenav_hm3d_v2.yaml.
body:
  radius_m: 0.17  # [Habitat]
  height_m: 1.41  # [Habitat]
  climb_m: 0.1  # assumed; the real robot climbs less, but a scanned floor is too rough for a lower value
  hole_m: 0.3  # assumed; it closes the gaps of a scanned floor
  slope_deg: 20  # assumed
dynamics:
  type: differential_drive
  max_speed_mps: 0.3  # [params]; the robot's default setting is 0.12
  max_yaw_rate_radps: 1.9  # assumed: both wheels at their limit, 0.315 m apart
  max_acceleration_mps2: 0.3  # [params]; the robot's default setting is 0.12
  max_yaw_acceleration_radps2: 1.9  # assumed, as the yaw rate is
sensors:
  camera:
    width: 360  # [Habitat]
    height: 640  # [Habitat]
    hfov_deg: 42  # [Habitat]
    mount_height_m: 1.31  # [Habitat]
