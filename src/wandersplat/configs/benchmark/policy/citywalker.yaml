_target_: wandersplat.policies.citywalker.policy.CityWalkerPolicy
model:
  _target_: wandersplat.policies.citywalker.model.load_citywalker
  pretrained_model_name_or_path: ai4ce/citywalker # or a local directory
  revision: null # null selects the pinned revision
  crop: training # or config
policy_config:
  _target_: wandersplat.policies.citywalker.policy.CityWalkerConfig
  vx_max: 0.8
  yaw_rate_max: 1.0
  append_goal_row: true
  normalize_coords: true
  target_horizon_m: 5.0
  step_scale: 1.0
device: ${env.device}
precision: float32 # or bfloat16
