_target_: wandersplat.policies.baselines.StraightPolicy
vx_max: 1.0
yaw_rate_max: 1.5
turn_time_s: 0.5 # time constant of the controller; at least runner.query_every_n x env.dt
