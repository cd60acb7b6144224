# The F1TENTH car, 0.58 x 0.31 m [gym]. A figure that no source gives is marked "assumed".
# [gym] f1tenth/f1tenth_gym, commit 4fdb9c7, f110_env.py and its laser model.
body:
  radius_m: 0.205  # assumed: half the width, plus 5 cm
  height_m: 0.2  # assumed
  climb_m: 0.1  # assumed; the real car climbs less, but a scanned floor is too rough for a lower value
  hole_m: 0.3  # assumed; it closes the gaps of a scanned floor
  slope_deg: 20  # assumed
dynamics:
  type: ackermann
  wheelbase_m: 0.3302  # [gym]
  max_steering_rad: 0.4189  # [gym]
  max_steering_rate_radps: 3.2  # [gym]
  max_speed_mps: 20  # [gym]
  max_reverse_speed_mps: 5  # [gym]
  max_acceleration_mps2: 9.51  # [gym]
sensors:
  camera:  # assumed: the colour camera of a RealSense D435
    width: 640
    height: 360
    hfov_deg: 69
    mount_height_m: 0.15
  lidar:
    type: lidar
    beam_count: 1080  # [gym]
    hfov_deg: 269.3  # [gym]
    max_range_m: 30  # [gym]
    mount_height_m: 0.12  # assumed
