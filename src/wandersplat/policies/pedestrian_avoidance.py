"""The oracle's avoidance of pedestrians: a search over short motions, against their predicted positions.

Planar vectors are complex numbers, with the forward coordinate as the real part and the left one as the imaginary part.
"""

import math

import numpy as np

from wandersplat.policies.base import Observation, PoseDeltas, Reply, Waypoints
from wandersplat.runs.social_metrics import LEVEL_SEPARATION_M, PEDESTRIAN_RADIUS_M, PERSONAL_SPACE_M
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.expert import follow_path
from wandersplat.sim.sensors.pedestrians import DETOURS_KEY, PEDESTRIANS_KEY
from wandersplat.utils.polylines import compute_arc_lengths_m

REPLANNING_INTERVAL_S = 0.2
PREDICTION_TIMES_S = np.arange(1, 17) * 0.1
TIME_WEIGHTS = np.exp(-PREDICTION_TIMES_S / 0.9) / np.exp(-PREDICTION_TIMES_S / 0.9).sum()
STOPPING_HORIZON_S = 0.35  # A pedestrian may stop at any time, so its current position is avoided for this long too.
PATH_SPEED_FRACTIONS = np.array([1.0, 0.5, 0.0])
SAFETY_GAP_M = 0.2
# Costs are in metres of goal distance, for each metre of intrusion.
CONTACT_COST = 60.0
PERSONAL_SPACE_COST = 2.5
DETOUR_COST_M = 0.15
MIN_DETOUR_LENGTH_M = 0.1


class PedestrianAvoider:
    """Selects among following the path, slowing down, waiting and a straight detour. A car makes no detours.

    Args:
        config: The simulation.
        speed_mps: Maximum speed. A lower limit of the robot takes precedence.
        yaw_rate_radps: Maximum turn rate, likewise.

    Attributes:
        observation_keys: The privileged keys that `select_reply` reads.
    """

    observation_keys = (DETOURS_KEY, PEDESTRIANS_KEY)

    def __init__(self, config: SimulationConfig, *, speed_mps: float, yaw_rate_radps: float) -> None:
        limits = config.robot.dynamics.limits
        self._dt = config.dt
        self._step_count = max(round(REPLANNING_INTERVAL_S / config.dt), 1)
        self._speed_mps = min(speed_mps, limits.speed_mps)
        self._yaw_rate_radps = min(yaw_rate_radps, limits.yaw_rate_radps)
        self._is_ideal = config.robot.is_ideal
        self._makes_detours = not (limits.wheelbase_m or config.collision.uses_grid)
        self._contact_distance_m = config.robot.body.radius_m + PEDESTRIAN_RADIUS_M
        latency_s = config.robot.action_latency_s + config.robot.observation_latency_s
        braking_s = latency_s + self._speed_mps / limits.acceleration_mps2 / 2
        stopping_distance_m = self._speed_mps * braking_s
        self._stopping_horizon_s = STOPPING_HORIZON_S + config.dt * (self._step_count == 1) + braking_s
        self._tracking_margin_m = 0.0 if self._is_ideal else SAFETY_GAP_M
        self._safe_distance_m = self._contact_distance_m + SAFETY_GAP_M + stopping_distance_m

    def select_reply(self, observation: Observation, path_m: np.ndarray) -> Reply:
        """Return the next motion, given the (P, 2) or (P, 3) points of `Waypoints` that lead to the goal, P >= 1."""
        points_m = np.vstack([np.zeros(2), path_m[:, :2]])
        arc_lengths_m = compute_arc_lengths_m(points_m)
        corners_m = points_m[:, 0] + 1j * points_m[:, 1]
        detours_m = observation[DETOURS_KEY] if self._makes_detours else np.zeros((0, 3))
        detours_m = detours_m[np.hypot(detours_m[:, 0], detours_m[:, 1]) >= MIN_DETOUR_LENGTH_M]
        ends_m = detours_m[:, 0] + 1j * detours_m[:, 1]

        path_bearing_rad = np.angle(np.interp([MIN_DETOUR_LENGTH_M], arc_lengths_m, corners_m))
        path_travels_m = PATH_SPEED_FRACTIONS[:, None] * self._predict_travels(path_bearing_rad)
        path_travels_m = np.minimum(path_travels_m, arc_lengths_m[-1])
        detour_fractions = np.minimum(self._predict_travels(np.angle(ends_m)) / np.abs(ends_m)[:, None], 1)
        positions_m = np.vstack(
            [np.interp(path_travels_m, arc_lengths_m, corners_m), detour_fractions * ends_m[:, None]]
        )
        detour_costs_m = np.maximum(detours_m[:, 2] * detour_fractions[:, -1], -path_travels_m[0, -1]) + DETOUR_COST_M
        costs_m = np.concatenate([-path_travels_m[:, -1], detour_costs_m])
        best_index = int((costs_m + self._compute_intrusion_costs(observation, positions_m)).argmin())

        if best_index >= len(PATH_SPEED_FRACTIONS):
            detour_m = detours_m[None, best_index - len(PATH_SPEED_FRACTIONS), :2]
            return self._create_reply(detour_m, self._speed_mps)
        return self._create_reply(path_m, PATH_SPEED_FRACTIONS[best_index] * self._speed_mps)

    def _predict_travels(self, bearings_rad: np.ndarray) -> np.ndarray:
        """Return the (C, T) distances that are covered at the prediction times, after a turn to each bearing."""
        must_turn = self._makes_detours and not self._is_ideal
        delays_s = must_turn * np.maximum(np.abs(bearings_rad) - math.pi / 8, 0) / self._yaw_rate_radps
        # The turn is shortened, or else no motion behind the robot would make progress within the horizon.
        return self._speed_mps * np.maximum(PREDICTION_TIMES_S - np.minimum(delays_s, 0.8)[:, None], 0)

    def _compute_intrusion_costs(self, observation: Observation, positions_m: np.ndarray) -> np.ndarray:
        """Return the (C,) costs of the robot's (C, T) positions at the prediction times."""
        pedestrians = observation[PEDESTRIANS_KEY]
        forward_m, left_m, _, forward_mps, left_mps = pedestrians[np.abs(pedestrians[:, 2]) < LEVEL_SEPARATION_M].T
        current_m = forward_m + 1j * left_m
        predicted_m = current_m + (forward_mps + 1j * left_mps) * PREDICTION_TIMES_S[:, None]
        distances_m = np.abs(positions_m[..., None] - predicted_m)
        is_imminent = self._stopping_horizon_s >= PREDICTION_TIMES_S
        current_distances_m = np.abs(positions_m[:, is_imminent, None] - current_m)
        distances_m[:, is_imminent] = np.minimum(distances_m[:, is_imminent], current_distances_m)
        costs_m = CONTACT_COST * np.maximum(self._safe_distance_m - distances_m, 0)
        costs_m += PERSONAL_SPACE_COST * np.maximum(PERSONAL_SPACE_M + SAFETY_GAP_M - distances_m, 0)
        # A motion that would touch a pedestrian at once is the last resort.
        min_distances_m = np.minimum(self._contact_distance_m + self._tracking_margin_m, np.abs(current_m) - 0.001)
        is_touching = (current_distances_m < np.maximum(min_distances_m, self._contact_distance_m + 0.01)).any(
            axis=(1, 2)
        )
        return (costs_m.sum(axis=2) * TIME_WEIGHTS).sum(axis=1) + CONTACT_COST * is_touching

    def _create_reply(self, path_m: np.ndarray, speed_mps: float) -> Reply:
        if not speed_mps:
            return PoseDeltas(np.zeros((self._step_count, 3)))
        if not self._is_ideal:
            return Waypoints(path_m, speed_mps, self._yaw_rate_radps, self._step_count)
        pose_deltas = follow_path(
            path_m,
            step_m=speed_mps * self._dt,
            turn_rad=self._yaw_rate_radps * self._dt,
            num_steps=self._step_count,
            max_bearing_rad=math.pi,
        )
        return PoseDeltas(pose_deltas, then_stop=not len(pose_deltas))
