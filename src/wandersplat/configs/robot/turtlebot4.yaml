# Clearpath TurtleBot 4. A figure that no source gives is marked "assumed".
# [URDF] turtlebot/turtlebot4, commit d688175.
# [manual] turtlebot/turtlebot4-user-manual, commit f59428c.
# [control] iRobotEducation/create3_sim, commit 7df657e, control.yaml.
body:
  radius_m: 0.175  # [URDF]
  height_m: 0.351  # [manual]
  climb_m: 0.1  # assumed; the real robot climbs less, but a scanned floor is too rough for a lower value
  hole_m: 0.3  # assumed; it closes the gaps of a scanned floor
  slope_deg: 20  # assumed
dynamics:
  type: differential_drive
  max_speed_mps: 0.46  # [control]; 0.31 in the robot's safe mode
  max_yaw_rate_radps: 1.9  # [control]
  max_acceleration_mps2: 0.9  # [control]
  max_yaw_acceleration_radps2: 7.725  # [control]
sensors:
  camera:
    width: 320  # assumed
    height: 240  # assumed
    hfov_deg: 71.62  # [URDF]
    mount_height_m: 0.244  # [URDF]
  lidar:  # RPLIDAR A1
    type: lidar
    beam_count: 640  # [URDF]
    min_range_m: 0.164  # [URDF]
    max_range_m: 12  # [URDF]
    mount_height_m: 0.193  # [URDF]
