# Unitree Go2, a quadruped of 0.70 x 0.31 x 0.40 m [vendor], as its velocity controller moves it.
# A figure that no source gives is marked "assumed".
# [vendor] Unitree's product page and URDF, quoted second-hand.
body:
  radius_m: 0.205  # assumed: half the width, plus 5 cm
  height_m: 0.4  # [vendor]
  climb_m: 0.16  # [vendor]
  hole_m: 0.3  # assumed; it closes the gaps of a scanned floor
  slope_deg: 30  # [vendor], the Air model; 40 for the others
dynamics:
  type: holonomic
  max_speed_mps: 2.5  # [vendor], the Air model; 3.5 for the Pro and 3.7 for the Edu
  max_lateral_speed_mps: 1.0  # assumed
  max_yaw_rate_radps: 2.0  # assumed
  max_acceleration_mps2: 2.5  # assumed
  max_yaw_acceleration_radps2: 6.0  # assumed
sensors:
  camera:
    width: 640  # assumed
    height: 360  # assumed
    hfov_deg: 120  # assumed
    mount_height_m: 0.36  # assumed; 0.043 m above the base [vendor]
    mount_forward_m: 0.15  # assumed; the real 0.327 [vendor] is outside the cylinder, and would enter walls
