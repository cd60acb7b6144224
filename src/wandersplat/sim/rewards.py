"""The rewards and the Gymnasium flags of an action. They are compiled, as part of every training step."""

import math
from typing import NamedTuple

import numpy as np

from wandersplat.sim.rules import Reward
from wandersplat.sim.state import SimulationState
from wandersplat.sim.termination import GOAL_REACHED, RUNNING, STOPPED
from wandersplat.utils.jit import jit_cached


class StepResult(NamedTuple):
    """The outcome of one action. Each field has the shape (num_envs,), and is zero for the envs that did not act.

    Attributes:
        rewards: The weighted sum of the reward terms.
        terminated: Whether the episode ended by arrival or STOP.
        truncated: Whether it ended by the step limit or a stall.
        success: Whether it terminated within the goal radius.
        goal_distances_m: Geodesic distance to the goal after the action.
    """

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    goal_distances_m: np.ndarray


class RewardTracker:
    """Scores an action by comparing the state after it with a snapshot of the state before it.

    Args:
        reward: Weights of the reward terms.
    """

    def __init__(self, reward: Reward) -> None:
        self._weights = (float(reward.progress), float(reward.success), float(reward.collision), float(reward.time))

    def take_snapshot(self, state: SimulationState) -> None:
        """Store the quantities that the reward depends on. Call it immediately before an action."""
        self._previous_distances_m = state.goal_distances_m.copy()
        self._previous_collision_counts = state.collision_counts.copy()
        self._previous_steps = state.steps.copy()

    def compute_step_result(self, state: SimulationState, env_ids: np.ndarray) -> StepResult:
        """Return the outcome of the action that the (B,) `env_ids` have executed since `take_snapshot`."""
        fields = _compute_step_result(
            env_ids,
            self._weights,
            self._previous_distances_m,
            state.goal_distances_m,
            state.goal_radii_m,
            state.collision_counts - self._previous_collision_counts,
            state.steps - self._previous_steps,
            state.terminations,
        )
        return StepResult(*fields)


@jit_cached(nogil=False, boundscheck=True)
def _compute_step_result(
    env_ids: np.ndarray,
    weights: tuple[float, float, float, float],
    previous_distances_m: np.ndarray,
    current_distances_m: np.ndarray,
    goal_radii_m: np.ndarray,
    collision_counts: np.ndarray,
    step_counts: np.ndarray,
    terminations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `StepResult`. Every array but `env_ids` has one element per env."""
    progress_weight, success_weight, collision_weight, time_weight = weights
    num_envs = len(terminations)
    rewards = np.zeros(num_envs)
    terminated = np.zeros(num_envs, np.bool_)
    truncated = np.zeros(num_envs, np.bool_)
    success = np.zeros(num_envs, np.bool_)
    goal_distances_m = np.zeros(num_envs)
    for env_id in env_ids:
        distance_m = current_distances_m[env_id]
        goal_distances_m[env_id] = distance_m
        terminated[env_id] = terminations[env_id] in (GOAL_REACHED, STOPPED)
        truncated[env_id] = terminations[env_id] != RUNNING and not terminated[env_id]
        success[env_id] = terminated[env_id] and distance_m <= goal_radii_m[env_id]
        has_path = math.isfinite(previous_distances_m[env_id] + distance_m)
        progress_m = previous_distances_m[env_id] - distance_m if has_path else 0.0
        goal_reward = progress_weight * progress_m + success_weight * success[env_id]
        penalty = collision_weight * collision_counts[env_id] + time_weight * step_counts[env_id]
        rewards[env_id] = goal_reward + penalty
    return rewards, terminated, truncated, success, goal_distances_m
