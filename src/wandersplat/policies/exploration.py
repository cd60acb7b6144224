"""Greedy exploration from depth and odometry, on which the baselines of the search tasks build."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from wandersplat.policies.base import Observation, Policy, Reply, Step, Waypoints
from wandersplat.sim.config import SimulationConfig
from wandersplat.utils.errors import InputError

MAX_SAMPLED_COLUMNS = 64
OBSTACLE_CELL_M = 0.05
VISIT_CELL_M = 0.75
MAX_OBSTACLE_RANGE_M = 3.0
LOOKAHEAD_M = 2.0
MIN_FREE_DISTANCE_M = 0.25
MIN_PROGRESS_M = 0.03  # With less in two consecutive replies, something that the camera did not see is in the way.
DIRECTIONS_RAD = np.radians(np.arange(-180, 180, 15))
VISIT_COST = 0.5  # These weights are in metres of free distance.
TURN_COST = 0.4
TARGET_REWARD = 2.0
SPEED_MPS = 1.0
YAW_RATE_RADPS = 1.5
REPLY_TIME_S = 0.5


@dataclass
class SearchState:
    """The memory of one episode, in the frame of its odometry."""

    obstacle_cells: np.ndarray = field(default_factory=lambda: np.empty(0, complex))
    visit_counts: Counter[complex] = field(default_factory=Counter)
    target_m: complex | None = None
    position_m: complex = 0j
    heading: complex = 1
    blocked_count: int = 0


class SearchPolicy(Policy):
    """Moves in the direction that is most open and least visited, and toward a target once a subclass detects one.

    Horizontal points are complex numbers, so that a rotation is a product.
    """

    def __init__(self) -> None:
        self._states: dict[str, SearchState] = {}
        self._rays: np.ndarray | None = None

    def prepare_simulation(self, config: SimulationConfig, query_every_n: int) -> None:
        """Read the robot's body and camera."""
        camera = config.robot.camera
        rays = camera.intrinsics.compute_rays()
        rays = rays if camera.intrinsics.depth_is_range else rays / rays[..., 2:]
        camera_to_body = np.linalg.inv(camera.body_to_camera)
        self._rays = np.nan_to_num(rays) @ camera_to_body[:3, :3].T
        self._camera_position_m = camera_to_body[:3, 3]
        self._body = config.robot.body
        self._step_count = math.ceil(REPLY_TIME_S / config.dt)

    def reset(self, session_id: str) -> None:
        """Start with an empty map."""
        self._states[session_id] = SearchState()

    def finish(self, session_id: str) -> None:
        """Discard the episode's map."""
        self._states.pop(session_id, None)

    def act(self, observation: Observation) -> Reply:
        """Return a short path, or STOP at the target.

        Raises:
            InputError: If `prepare_simulation` was not called.
        """
        if self._rays is None:
            raise InputError(f"{type(self).__name__} needs the robot's camera. Call prepare_simulation first.")
        state = self._states[observation["session_id"]]
        position_m = complex(*observation["ego_pos"][:2])
        heading = -complex(math.cos(observation["ego_yaw"]), math.sin(observation["ego_yaw"]))
        has_moved = abs(position_m - state.position_m) + abs(heading - state.heading) > MIN_PROGRESS_M
        state.blocked_count = 0 if has_moved else state.blocked_count + 1
        state.position_m = position_m
        state.heading = heading
        points_m = self._camera_position_m + self._rays * observation["depth"][..., None]
        if self.update_target(state, observation, points_m):
            return Step.STOP
        self._update_map(state, points_m, observation["depth"])
        waypoint_m = self._select_waypoint(state)
        return Waypoints(np.array([[waypoint_m.real, waypoint_m.imag]]), SPEED_MPS, YAW_RATE_RADPS, self._step_count)

    def update_target(self, state: SearchState, observation: Observation, points_m: np.ndarray) -> bool:
        """Update `state.target_m` from the (H, W, 3) body-frame points of the pixels. Return whether to stop."""
        raise NotImplementedError

    def _update_map(self, state: SearchState, points_m: np.ndarray, depth_m: np.ndarray) -> None:
        stride = math.ceil(depth_m.shape[1] / MAX_SAMPLED_COLUMNS)
        forward_m, left_m, heights_m = points_m[::stride, ::stride][depth_m[::stride, ::stride] > 0].T
        offsets_m = forward_m + 1j * left_m
        is_obstacle = (heights_m > max(self._body.climb_m, 0.1)) & (heights_m < self._body.height_m)
        offsets_m = offsets_m[is_obstacle & (np.abs(offsets_m) < MAX_OBSTACLE_RANGE_M)]
        if state.blocked_count:
            offsets_m = np.append(offsets_m, self._body.radius_m + 2 * OBSTACLE_CELL_M)
        cells = np.round((state.position_m + state.heading * offsets_m) / OBSTACLE_CELL_M)
        state.obstacle_cells = np.union1d(state.obstacle_cells, cells)
        state.visit_counts[complex(np.round(state.position_m / VISIT_CELL_M))] += 1

    def _select_waypoint(self, state: SearchState) -> complex:
        """Return a point in the body frame."""
        directions = np.exp(1j * DIRECTIONS_RAD)
        world_directions = state.heading * directions
        offsets_m = OBSTACLE_CELL_M * state.obstacle_cells - state.position_m
        offsets_m = offsets_m[np.abs(offsets_m) < MAX_OBSTACLE_RANGE_M] / world_directions[:, None]
        radius_m = self._body.radius_m
        is_in_the_way = (offsets_m.real > radius_m / 2) & (np.abs(offsets_m.imag) < radius_m)
        free_m = offsets_m.real.min(axis=1, where=is_in_the_way, initial=LOOKAHEAD_M + radius_m) - radius_m
        probes_m = state.position_m + (world_directions * free_m)[:, None] * np.array([0.5, 1.0])
        visit_counts = [
            [state.visit_counts[cell] for cell in row] for row in np.round(probes_m / VISIT_CELL_M).tolist()
        ]
        scores = free_m - VISIT_COST * np.sqrt(visit_counts).sum(axis=1) - TURN_COST * np.abs(DIRECTIONS_RAD)
        if state.target_m is not None:
            target_offset_m = state.target_m - state.position_m
            scores -= np.maximum(free_m - min(abs(target_offset_m), LOOKAHEAD_M) / 2, 0)
            scores -= TARGET_REWARD * np.abs(np.angle(target_offset_m / world_directions))
        index = np.argmax(np.where(free_m >= MIN_FREE_DISTANCE_M, scores, scores - 100))
        return complex(directions[index] * max(free_m[index], MIN_FREE_DISTANCE_M))
