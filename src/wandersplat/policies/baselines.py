"""The built-in baselines: three lower bounds, and a privileged upper bound."""

import hashlib
import math
from dataclasses import replace
from numbers import Real

import numpy as np

from wandersplat.policies.base import (
    Action,
    Observation,
    Policy,
    PolicyCapabilities,
    PoseDeltas,
    Reply,
    Step,
    Waypoints,
)
from wandersplat.policies.pedestrian_avoidance import PedestrianAvoider
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.expert import add_corner_clearance, follow_path
from wandersplat.sim.rules import Rules
from wandersplat.sim.sensors.drivable_path import DRIVABLE_PATH_KEY
from wandersplat.utils.errors import InputError
from wandersplat.utils.polylines import compute_arc_lengths_m

# The oracle aims at this fraction of `stop_distance_m` from the goal. The margin keeps the path of the next query,
# which is traced again and may be slightly longer, within that distance.
TARGET_DISTANCE_FRACTION = 2 / 3
STOP_RADIUS_FRACTION = 0.9  # The oracle stops within this fraction of a goal radius that the task defines.
MAX_TRACKING_TIME_S = 0.5  # A robot that is not ideal leaves its path, which is then traced again.


class RandomPolicy(Policy):
    """Samples a forward speed and a yaw rate uniformly at each query.

    Args:
        seed: Seeds each episode's generator, together with its session id.
        vx_max: Maximum forward speed, in m/s.
        yaw_rate_max: Maximum magnitude of the yaw rate, in rad/s.
    """

    capabilities = PolicyCapabilities(context_size=0)

    def __init__(self, seed: int = 0, vx_max: float = 1.0, yaw_rate_max: float = 1.5) -> None:
        self.seed = seed
        self.vx_max = _validate_positive("vx_max", vx_max)
        self.yaw_rate_max = _validate_positive("yaw_rate_max", yaw_rate_max)
        self._generators: dict[str, np.random.Generator] = {}

    def reset(self, session_id: str) -> None:
        """Create the episode's own generator, so that its result depends on neither the batch nor the order."""
        digest = hashlib.sha256(f"{self.seed}/{session_id}".encode()).digest()  # `hash` differs between processes.
        self._generators[session_id] = np.random.default_rng(int.from_bytes(digest))

    def finish(self, session_id: str) -> None:
        """Discard the episode's generator."""
        self._generators.pop(session_id, None)

    def act(self, observation: Observation) -> Reply:
        """Return a random velocity."""
        speed_sample, yaw_sample = self._generators[observation["session_id"]].random(2)
        return Action(vx=speed_sample * self.vx_max, yaw_rate=(2 * yaw_sample - 1) * self.yaw_rate_max)


class ConstantForwardPolicy(Policy):
    """Moves straight ahead. It requests images, so it also measures the cost of rendering.

    Args:
        vx_const: Forward speed, in m/s.
        context_size: Number of frames to request.
    """

    def __init__(self, vx_const: float = 0.5, context_size: int = 1) -> None:
        self.capabilities = PolicyCapabilities(context_size=context_size)
        if not isinstance(vx_const, Real):
            raise InputError(f"policy.vx_const is {vx_const!r}, expected a number such as 0.8.")
        self.vx_const: float = float(vx_const)

    def act(self, observation: Observation) -> Reply:
        """Return the constant velocity."""
        return Action(vx=self.vx_const)


class StraightPolicy(Policy):
    """Steers toward the goal with a proportional controller, and ignores obstacles.

    Args:
        vx_max: Maximum forward speed, in m/s.
        yaw_rate_max: Maximum magnitude of the yaw rate, in rad/s.
        turn_time_s: Time constant of the controller. It should be at least `query_every_n * dt`.
    """

    capabilities = PolicyCapabilities(context_size=0)

    def __init__(self, vx_max: float = 1.0, yaw_rate_max: float = 1.5, turn_time_s: float = 0.5) -> None:
        self.vx_max = _validate_positive("vx_max", vx_max)
        self.yaw_rate_max = _validate_positive("yaw_rate_max", yaw_rate_max)
        self.turn_time_s = _validate_positive("turn_time_s", turn_time_s)

    def act(self, observation: Observation) -> Reply:
        """Return a velocity toward the goal.

        Raises:
            InputError: If the task withholds `goal_body`.
        """
        if "goal_body" not in observation:
            raise InputError("The policy straight requires goal_body, which this task withholds. Set task=point_goal.")
        forward_m, left_m = observation["goal_body"]
        bearing_rad = math.atan2(left_m, forward_m)
        # Slowing near the goal keeps the turning radius below the remaining distance, which prevents an orbit.
        max_speed_mps = min(self.vx_max, math.hypot(forward_m, left_m) / self.turn_time_s)
        speed_mps = max_speed_mps * max(math.cos(bearing_rad), 0.0)
        yaw_rate = max(-self.yaw_rate_max, min(self.yaw_rate_max, bearing_rad / self.turn_time_s))
        return Action(vx=speed_mps, yaw_rate=yaw_rate)


class OraclePolicy(Policy):
    """Follows the shortest path to the goal. It is privileged.

    An ideal robot receives exact pose deltas, and any other receives `Waypoints`. A car's path respects its turning
    radius. Among pedestrians, it also slows down, waits or makes a detour.

    Args:
        speed: Maximum speed, in m/s. A lower speed limit of the robot takes precedence.
        yaw_rate_max: Maximum magnitude of the yaw rate, in rad/s.
        chunk_steps: Number of steps planned at each query.
        watches: Whether to request every frame, which measures the cost of rendering.
        stop_distance_m: If the task requires STOP, the oracle stops within this path length of the goal, and does not
            move onto the goal, because GN0 scores a STOP in the goal's pixel as a failure. 0 disables this.
    """

    def __init__(
        self,
        speed: float = 1.2,
        yaw_rate_max: float = 1.5,
        chunk_steps: int = 20,
        watches: bool = False,
        stop_distance_m: float = 0.15,
    ) -> None:
        self.speed = _validate_positive("speed", speed)
        self.yaw_rate_max = _validate_positive("yaw_rate_max", yaw_rate_max)
        self.chunk_steps = math.ceil(_validate_positive("chunk_steps", chunk_steps))
        self.stop_distance_m = 0.0 if stop_distance_m == 0 else _validate_positive("stop_distance_m", stop_distance_m)
        self.capabilities = PolicyCapabilities(
            context_size=self.chunk_steps if watches else 0, holonomic=True, new_frames=bool(watches), privileged=True
        )
        self._stops_before_goal = False
        self._speed_limit_mps = math.inf
        self._max_stop_distance_m = math.inf
        self._is_ideal_robot = True
        self._avoider: PedestrianAvoider | None = None

    def prepare_simulation(self, config: SimulationConfig, query_every_n: int) -> None:
        """Read the robot's limits, because a plan that exceeded them would leave the path."""
        self._is_ideal_robot = config.robot.is_ideal
        is_car = config.robot.dynamics.limits.wheelbase_m > 0
        keys = [DRIVABLE_PATH_KEY] if is_car else []
        self._avoider = None
        if config.pedestrians.count:
            self._avoider = PedestrianAvoider(config, speed_mps=self.speed, yaw_rate_radps=self.yaw_rate_max)
            keys.extend(self._avoider.observation_keys)
        self.capabilities = replace(self.capabilities, observation_keys=tuple(keys))
        self._speed_limit_mps = config.robot.dynamics.max_speed_mps or math.inf
        self._max_stop_distance_m = STOP_RADIUS_FRACTION * (config.task.goal_radius_m or math.inf)
        self.prepare(config.rules, query_every_n)

    def prepare(self, rules: Rules, query_every_n: int) -> None:
        """Read whether the task requires STOP."""
        self._stops_before_goal = self.stop_distance_m > 0 and not rules.ends_on_arrival

    def act(self, observation: Observation) -> Reply:
        """Return the next motion along the path, or STOP at its end."""
        dt = observation["dt"]
        path_m = observation[DRIVABLE_PATH_KEY if DRIVABLE_PATH_KEY in observation else "shortest_route"]
        if self._stops_before_goal and DRIVABLE_PATH_KEY not in observation:
            path_m = self._shorten_path(path_m)
        if self._avoider and len(path_m):
            return self._avoider.select_reply(observation, path_m)
        if DRIVABLE_PATH_KEY in observation:
            return self._create_waypoints(path_m, dt)
        if not self._is_ideal_robot:
            return self._create_waypoints(add_corner_clearance(path_m), dt)
        step_m = min(self.speed, self._speed_limit_mps) * dt
        pose_deltas = follow_path(path_m, step_m=step_m, turn_rad=self.yaw_rate_max * dt, num_steps=self.chunk_steps)
        return PoseDeltas(pose_deltas) if len(pose_deltas) else Step.STOP

    def _create_waypoints(self, path_m: np.ndarray, dt: float) -> Reply:
        if not len(path_m):
            return Step.STOP
        step_count = min(self.chunk_steps, math.ceil(MAX_TRACKING_TIME_S / dt))
        return Waypoints(path_m, self.speed, self.yaw_rate_max, step_count)

    def _shorten_path(self, path_m: np.ndarray) -> np.ndarray:
        """Return the (P, 2) corners up to a point shortly before the goal, or none if the robot should stop."""
        points_m = np.vstack([np.zeros(2), path_m])
        arc_lengths_m = compute_arc_lengths_m(points_m)
        stop_distance_m = min(self.stop_distance_m, self._max_stop_distance_m)
        if arc_lengths_m[-1] <= stop_distance_m:
            return path_m[:0]
        end_length_m = arc_lengths_m[-1] - TARGET_DISTANCE_FRACTION * stop_distance_m
        end_point_m = [np.interp(end_length_m, arc_lengths_m, coordinates_m) for coordinates_m in points_m.T]
        return np.vstack([path_m[arc_lengths_m[1:] < end_length_m], end_point_m])


def _validate_positive(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InputError(f"policy.{name} is {value!r}, expected a positive number.")
    return value
