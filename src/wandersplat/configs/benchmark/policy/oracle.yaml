_target_: wandersplat.policies.baselines.OraclePolicy
speed: 1.2 # m/s
yaw_rate_max: 1.5 # rad/s
chunk_steps: 20 # steps planned at each query
watches: false # true requests every frame, which measures the cost of rendering
stop_distance_m: 0.15 # if the task requires STOP, it stops within this distance of the goal, but not on it
