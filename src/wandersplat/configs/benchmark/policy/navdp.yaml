_target_: wandersplat.policies.remote.navdp_protocol.NavDpPolicy
host: 127.0.0.1
port: 8888 # worker k uses port + k
ports: null # or a list, which is distributed among the workers
request_timeout: 600
connect_timeout: 600
goal: auto # or point, image, point_and_image, none
stop_threshold: -3.0
speed_mps: 0.5
yaw_rate_radps: 0.5
waypoint_spacing_m: 0.3
stop_distance_m: 0.05
