"""Navigation tasks, which own the goal, the termination condition and the observation allowlist."""
