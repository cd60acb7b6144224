# Clearpath Jackal, a skid-steer base of 0.508 x 0.430 x 0.250 m [vendor]. It is sold without sensors.
# A figure that no source gives is marked "assumed".
# [vendor] Clearpath's data sheet, quoted second-hand.
# [control] jackal/jackal, commit c6ab6ca, control.yaml. These are the controller's limits, not measurements.
# [Velodyne] ros-drivers/velodyne, commit 29abd0e, VLP16db.yaml.
body:
  radius_m: 0.265  # assumed: half the width, plus 5 cm
  height_m: 0.5  # assumed, with the sensors
  climb_m: 0.1  # assumed
  hole_m: 0.3  # assumed; it closes the gaps of a scanned floor
  slope_deg: 30  # assumed
dynamics:
  type: differential_drive
  max_speed_mps: 2.0  # [control]
  max_yaw_rate_radps: 4.0  # [control]
  max_acceleration_mps2: 20  # [control]
  max_yaw_acceleration_radps2: 25  # [control]
sensors:
  camera:  # assumed: the colour camera of a RealSense D435
    width: 640
    height: 360
    hfov_deg: 69
    mount_height_m: 0.35
    mount_forward_m: 0.15
  lidar:  # assumed: a Velodyne VLP-16
    type: lidar
    ring_count: 16  # [Velodyne]
    elevation_range_deg: [-15, 15]  # [Velodyne]
    beam_count: 1800  # assumed
    min_range_m: 0.4  # assumed
    max_range_m: 100  # assumed
    mount_height_m: 0.45  # assumed
