"""Sensors that reveal the goal. A task creates them, and its allowlist decides which keys a policy may read."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.objects import compute_category_id
from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, SensorContext

if TYPE_CHECKING:
    from wandersplat.sim.sensors.image_buffer import ImageBuffer
    from wandersplat.sim.state import SimulationState


class GoalSensor:
    """Produces `goal`, the (3,) world position of the goal, and `goal_body`, its (forward, left) coordinates."""

    def __init__(self) -> None:
        self.observation_specs = {
            "goal": ObservationSpec((3,), np.float64),
            "goal_body": ObservationSpec((2,), np.float64),
        }

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the goals in both frames."""
        state = state.create_estimated_view(env_ids)
        goals_m = state.goals_m.take(env_ids, axis=0)
        return {"goal": goals_m, "goal_body": state.transform_to_body(env_ids, goals_m[:, None])[:, 0]}


class ReferencePathSensor:
    """Produces `ref_path`, the dataset's (P, 3) reference path, for the episodes that have one."""

    def __init__(self, context: SensorContext) -> None:
        self.observation_specs = {"ref_path": ObservationSpec((None, 3), np.float64)}
        self._paths_m = np.empty(context.num_envs, object)
        # Tensor consumers use large batches, so they share read-only arrays instead of paying for a copy per env.
        self._returns_copies = not context.request.on_device

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Store a read-only copy of each new episode's path."""
        for env_id in env_ids.tolist():
            path_m = state.episodes[env_id].episode.reference_path_m
            if path_m is not None:
                path_m = np.array(path_m, np.float64)
                path_m.flags.writeable = False
            self._paths_m[env_id] = path_m

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return a list with the path, or None, of each env."""
        paths_m = self._paths_m[env_ids].tolist()
        if self._returns_copies:
            paths_m = [None if path_m is None else path_m.copy() for path_m in paths_m]
        return {"ref_path": paths_m}


class ObjectCategorySensor:
    """Produces `object_category`, such as `chair`, and `object_category_id`, its value in semantic images."""

    def __init__(self, context: SensorContext) -> None:
        self.observation_specs = {
            "object_category": ObservationSpec((), str),
            "object_category_id": ObservationSpec((), np.int32),
        }
        self._categories = np.empty(context.num_envs, object)
        self._category_ids = np.zeros(context.num_envs, np.int32)

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Store the categories of the new episodes."""
        for env_id in env_ids.tolist():
            self._categories[env_id] = state.episodes[env_id].episode.object_category
            self._category_ids[env_id] = compute_category_id(self._categories[env_id])

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return both keys."""
        return {
            "object_category": self._categories[env_ids].tolist(),
            "object_category_id": self._category_ids[env_ids],
        }


class CategoryIndexSensor:
    """Produces `object_category_index`, the dataset's own number of the category, or -1 if it has none."""

    def __init__(self) -> None:
        self.observation_specs = {"object_category_index": ObservationSpec((), np.int64)}

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the indices."""
        indices = [state.episodes[env_id].episode.object_category_index for env_id in env_ids.tolist()]
        return {"object_category_index": np.array([-1 if index is None else index for index in indices], np.int64)}


class GoalImageSensor:
    """Produces `goal_image`, the primary camera's (H, W, 3) view at the goal pose. It is rendered once per episode."""

    def __init__(self, context: SensorContext) -> None:
        image_shape = (context.primary_camera.height, context.primary_camera.width, 3)
        self.observation_specs = {"goal_image": ObservationSpec(image_shape, np.uint8, requires_rendering=True)}
        self._context = context
        self._is_rendered = np.zeros(context.num_envs, bool)

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Invalidate the images of the previous episodes."""
        self._is_rendered[env_ids] = False

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return a tensor of the goal images."""
        pending_env_ids = env_ids[~self._is_rendered[env_ids]]
        if len(pending_env_ids):
            assert self._context.renderer is not None
            headings_rad = np.array([state.episodes[env_id].goal_heading_rad for env_id in pending_env_ids.tolist()])
            frames = self._context.renderer.render_views(
                state.goals_m[pending_env_ids],
                headings_rad,
                state.scene_indices[pending_env_ids],
                idle_callback=self._context.idle_callback,
            )
            self._buffer.write_images(pending_env_ids, frames.rgb)
            self._is_rendered[pending_env_ids] = True
        return {"goal_image": self._buffer.read_images(env_ids)}

    @cached_property
    def _buffer(self) -> ImageBuffer:
        from wandersplat.sim.sensors.image_buffer import ImageBuffer  # A run without images never imports torch.

        context = self._context
        assert context.renderer is not None
        image_size = (context.primary_camera.height, context.primary_camera.width)
        return ImageBuffer(context.num_envs, image_size, context.renderer.device, on_device=context.request.on_device)
