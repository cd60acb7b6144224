"""The occupancy map of a GN-Bench scene, and the robot's pixel on it."""

from __future__ import annotations

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, SensorContext
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.navmesh.occupancy_map import OccupancyMap
    from wandersplat.sim.state import SimulationState


class MapSensor:
    """Produces the read-only images `occupancy` and `top_view`, and `start_pixel` and `map_pixel` as (column, row)."""

    def __init__(self, context: SensorContext) -> None:
        self.observation_specs = {
            "occupancy": ObservationSpec((None, None), np.uint8),
            "top_view": ObservationSpec((None, None, 3), np.uint8, requires_rendering=True),
            "start_pixel": ObservationSpec((2,), np.int64),
            "map_pixel": ObservationSpec((2,), np.int64),
        }
        self._context = context
        self._top_views: WeakKeyDictionary[OccupancyMap, np.ndarray] = WeakKeyDictionary()

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the cached images belong to scenes, not to episodes."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Return the requested keys.

        Raises:
            InputError: If a scene has no occupancy map.
        """
        state = state.create_estimated_view(env_ids)
        start_positions_m, _ = state.get_logged_poses(env_ids, np.zeros_like(env_ids))
        start_pixels = np.empty((len(env_ids), 2), np.int64)
        current_pixels = np.empty((len(env_ids), 2), np.int64)
        occupancy_images: list[np.ndarray | None] = [None] * len(env_ids)
        top_views: list[np.ndarray | None] = [None] * len(env_ids)
        for active_scene, rows in state.group_by_scene(env_ids):
            occupancy_map = active_scene.scene.occupancy_map
            if occupancy_map is None:
                raise InputError(
                    f"The policy requests a map, and scene {active_scene.scene.id} has no occupancy map. "
                    "Use a GN-Bench scene, or a policy without needs_map."
                )
            scene_env_ids = env_ids[rows]
            start_pixels[rows] = occupancy_map.to_pixels(start_positions_m[rows])
            current_pixels[rows] = occupancy_map.to_pixels(state.positions_m[scene_env_ids])
            occupancy_image = occupancy_map.image.view()
            occupancy_image.flags.writeable = False
            top_view = self._get_top_view(occupancy_map, int(state.scene_indices[scene_env_ids[0]]))
            for row in np.arange(len(env_ids))[rows].tolist():
                occupancy_images[row] = occupancy_image
                top_views[row] = top_view
        return {
            "occupancy": occupancy_images,
            "top_view": top_views,
            "start_pixel": start_pixels,
            "map_pixel": current_pixels,
        }

    def _get_top_view(self, occupancy_map: OccupancyMap, scene_index: int) -> np.ndarray | None:
        if "top_view" in self._context.request.keys and occupancy_map not in self._top_views:
            assert self._context.renderer is not None
            top_view = self._context.renderer.render_map_view(occupancy_map, scene_index)
            top_view.flags.writeable = False
            self._top_views[occupancy_map] = top_view
        return self._top_views.get(occupancy_map)
