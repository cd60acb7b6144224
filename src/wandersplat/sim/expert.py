"""The shortest-path expert: pose deltas that track a path exactly, and discrete steps that descend a distance field."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.actions import Step

if TYPE_CHECKING:
    from wandersplat.sim.simulator import Simulator

CORNER_TOLERANCE_M = 1e-6
CORNER_CLEARANCE_M = 0.03  # Less than a cell, which is the width of the narrowest passage.
TURN_COST_M = 0.005  # Breaks ties between headings, and is small relative to the progress of a step.
MAX_TRANSLATION_BEARING_RAD = math.radians(45)


def follow_path(
    path_body_m: np.ndarray,
    *,
    step_m: float,
    turn_rad: float,
    num_steps: int,
    max_bearing_rad: float = MAX_TRANSLATION_BEARING_RAD,
) -> np.ndarray:
    """Compute pose deltas that track a path. No step passes a corner, because a shortcut there would collide.

    Args:
        path_body_m: (P, 2) corners as (forward, left) in the current body frame.
        step_m: Maximum translation per step.
        turn_rad: Maximum turn per step.
        num_steps: Maximum number of steps.
        max_bearing_rad: At a larger bearing to the next corner, the step only turns.

    Returns:
        (K, 3) forward_m, left_m and turn_rad, each in the body frame before its step. K is 0 at the end of the path.
    """
    # Planar vectors are complex numbers, so that a rotation is a multiplication.
    position_m = 0j
    heading_rad = 0.0
    pose_deltas: list[tuple[float, float, float]] = []
    for forward_m, left_m in path_body_m:
        corner_m = complex(forward_m, left_m)
        while abs(corner_m - position_m) > CORNER_TOLERANCE_M and len(pose_deltas) < num_steps:
            rotation = complex(math.cos(heading_rad), math.sin(heading_rad))
            offset_m = (corner_m - position_m) / rotation
            bearing_rad = math.atan2(offset_m.imag, offset_m.real)
            step_turn_rad = max(-turn_rad, min(turn_rad, bearing_rad))
            translation_m = 0j
            if abs(bearing_rad) <= max_bearing_rad:
                translation_m = offset_m * min(step_m / abs(offset_m), 1.0)
            pose_deltas.append((translation_m.real, translation_m.imag, step_turn_rad))
            position_m += translation_m * rotation
            heading_rad += step_turn_rad
    return np.array(pose_deltas).reshape(-1, 3)


def add_corner_clearance(path_body_m: np.ndarray) -> np.ndarray:
    """Return (P, 2) corners that are moved outward, so that a small tracking error does not touch the obstacles.

    Args:
        path_body_m: (P, 2) a shortest path, whose first and last points stay. Each corner has an obstacle inside it.
    """
    points_m = path_body_m[:, 0] + 1j * path_body_m[:, 1]
    directions = np.exp(1j * np.angle(np.diff(points_m)))
    turns_rad = np.angle(directions[1:] / directions[:-1])
    points_m[1:-1] -= CORNER_CLEARANCE_M * 1j * np.sign(turns_rad) * directions[:-1] * np.exp(0.5j * turns_rad)
    return np.column_stack([points_m.real, points_m.imag])


def probe_forward_distances(
    simulator: Simulator, env_ids: np.ndarray, headings_rad: np.ndarray, bearings_rad: np.ndarray
) -> np.ndarray:
    """Return the (B, K) goal distances after one forward step along each bearing, with collision.

    Args:
        simulator: Its envs do not move.
        env_ids: (B,) envs.
        headings_rad: (B,) their headings.
        bearings_rad: (K,) directions relative to the heading.
    """
    angles_rad = headings_rad[:, None] + bearings_rad
    directions = np.stack([np.cos(angles_rad), np.sin(angles_rad)], axis=-1)
    return simulator.probe_goal_distances(env_ids, simulator.config.robot.forward_step_m * directions)


def compute_expert_steps(
    simulator: Simulator, env_ids: np.ndarray, headings_rad: np.ndarray, *, stop_within_m: float
) -> np.ndarray:
    """Return (B,) `Step` values that turn toward the heading whose forward step is best, and then move along it.

    Args:
        simulator: Its envs do not move.
        env_ids: (B,) envs.
        headings_rad: (B,) their headings.
        stop_within_m: The step is STOP within this goal distance, and also where no path exists.
    """
    turn_step_rad = math.radians(simulator.config.robot.turn_step_deg)
    max_turn_count = int(math.pi / turn_step_rad)
    turn_counts = np.arange(-max_turn_count, max_turn_count + 1)
    probed_distances_m = probe_forward_distances(simulator, env_ids, headings_rad, turn_counts * turn_step_rad)
    costs_m = probed_distances_m + TURN_COST_M * np.abs(turn_counts)
    best_turn_counts = turn_counts[costs_m.argmin(axis=1)]
    steps = np.select([best_turn_counts > 0, best_turn_counts < 0], [Step.LEFT, Step.RIGHT], Step.FORWARD)
    goal_distances_m = simulator.state.goal_distances_m[env_ids]
    should_stop = (goal_distances_m <= stop_within_m) | np.isinf(goal_distances_m)
    return np.where(should_stop, Step.STOP, steps)
