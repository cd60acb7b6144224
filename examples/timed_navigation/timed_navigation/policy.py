"""A policy that reads both new observation keys."""

import math

import numpy as np

from wandersplat.policies.base import Action, Policy, PolicyCapabilities


class ClearancePolicy(Policy):
    """Moves along the unobstructed ray that is nearest to the goal's bearing, fast enough for the deadline."""

    capabilities = PolicyCapabilities(
        context_size=0, holonomic=True, observation_keys=("ring.ranges_m", "deadline.remaining_s")
    )

    def __init__(self, min_clearance_m=0.3):
        self.min_clearance_m = min_clearance_m

    def act(self, observation):
        forward_m, left_m = observation["goal_body"]
        ranges_m = observation["ring.ranges_m"]
        bearings_rad = np.linspace(0, 2 * np.pi, len(ranges_m), endpoint=False)
        alignments = np.cos(bearings_rad - math.atan2(left_m, forward_m))
        bearing_rad = bearings_rad[np.where(ranges_m > self.min_clearance_m, alignments, -np.inf).argmax()]
        speed_mps = 2 * math.hypot(forward_m, left_m) / observation["deadline.remaining_s"]
        return Action(vx=speed_mps * math.cos(bearing_rad), vy=-speed_mps * math.sin(bearing_rad))
