_target_: wandersplat.policies.baselines.RandomPolicy
seed: ${seed}
vx_max: 1.0
yaw_rate_max: 1.5
