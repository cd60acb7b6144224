_target_: wandersplat.policies.habitat_agent.HabitatAgentPolicy
agent:
  _target_: ??? # A class with reset() and act(observations). Add its arguments as +policy.agent.NAME=VALUE.
  _partial_: true
agent_count: 1 # concurrent episodes, each with its own agent
sensors: null # null selects rgb, depth and the sensors of the task
min_depth: 0.0 # m
max_depth: 10.0 # m
normalize_depth: true
tilt_angle: 30.0 # degrees of look_up and look_down
