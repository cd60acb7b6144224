_target_: wandersplat.policies.baselines.ConstantForwardPolicy
vx_const: 0.5
context_size: 1
