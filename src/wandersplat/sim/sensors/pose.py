"""The robot's pose, its odometry, and its positions at the frames of the camera history.

With `robot.odometry`, all of them are estimates, and only `TruePoseSensor` reveals the true pose.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, SensorContext

if TYPE_CHECKING:
    from wandersplat.sim.state import SimulationState


def compute_ego_yaws(headings_rad: np.ndarray) -> np.ndarray:
    """Convert headings to `ego_yaw` values, or the reverse. Yaw 0 faces world -X, and both are in (-π, π]."""
    return headings_rad + np.where(headings_rad > 0, -np.pi, np.pi)


class PoseSensor:
    """Produces `ego_pos`, the (3,) world position on the ground, and `ego_yaw`, in wanderland-lab's convention."""

    def __init__(self) -> None:
        self.observation_specs = {
            "ego_pos": ObservationSpec((3,), np.float64),
            "ego_yaw": ObservationSpec((), np.float64),
        }

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return both keys."""
        state = state.create_estimated_view(env_ids)
        return {"ego_pos": state.positions_m[env_ids], "ego_yaw": compute_ego_yaws(state.headings_rad[env_ids])}


class BumperSensor:
    """Produces `collided`: whether an obstacle blocked or deflected the latest step."""

    def __init__(self) -> None:
        self.observation_specs = {"collided": ObservationSpec((), np.bool_)}

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor reads the state log."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the flags."""
        return {"collided": state.get_collision_flags(env_ids)}


class TruePoseSensor:
    """Produces the privileged `true_pose`: the current x, y, z and heading, without drift or latency."""

    def __init__(self) -> None:
        self.observation_specs = {"true_pose": ObservationSpec((4,), np.float64)}

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the poses."""
        state = state.latest
        return {"true_pose": np.column_stack([state.positions_m[env_ids], state.headings_rad[env_ids]])}


class OdometrySensor:
    """Produces `odometry.pose` and `odometry.velocity`, each as (forward, left, counter-clockwise).

    The pose is relative to the start of the episode. The velocity is that of the latest step, in the body frame.
    """

    def __init__(self, context: SensorContext) -> None:
        self._dt = context.dt
        self.observation_specs = {
            "odometry.pose": ObservationSpec((3,), np.float64),
            "odometry.velocity": ObservationSpec((3,), np.float64),
        }

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor reads the logged estimates."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return both keys."""
        state = state.create_estimated_view(env_ids)
        previous_steps = np.maximum(state.steps[env_ids] - 1, 0)
        return {
            "odometry.pose": _compute_motion_since(state, env_ids, np.zeros_like(env_ids)),
            "odometry.velocity": _compute_motion_since(state, env_ids, previous_steps) / self._dt,
        }


def _compute_motion_since(state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the (B, 3) current poses in the body frames of the (B,) `steps`."""
    positions_m, headings_rad = state.get_logged_poses(env_ids, steps)
    offsets_m = state.positions_m[env_ids] - positions_m
    translations_m = (offsets_m[:, 0] + 1j * offsets_m[:, 1]) * np.exp(-1j * headings_rad)
    turns_rad = np.angle(np.exp(1j * (state.headings_rad[env_ids] - headings_rad)))
    return np.column_stack([translations_m.real, translations_m.imag, turns_rad])


class TrackSensor:
    """Produces the (T,) `frame_steps` of the history, and `track_body`, their (T, 2) positions as (forward, left)."""

    def __init__(self, context: SensorContext) -> None:
        self._request = context.request
        self.observation_specs = {
            "frame_steps": ObservationSpec((context.request.context_size,), np.int64, is_metadata=True),
            "track_body": ObservationSpec((context.request.context_size, 2), np.float64),
        }

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor reads the state log."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return both keys."""
        state = state.create_estimated_view(env_ids)
        frame_steps = self._request.compute_frame_steps(state.steps[env_ids])
        positions_m, _ = state.get_logged_poses(env_ids[:, None], frame_steps)
        return {"frame_steps": frame_steps, "track_body": state.transform_to_body(env_ids, positions_m)}
