_target_: timed_navigation.policy.ClearancePolicy
min_clearance_m: 0.3
