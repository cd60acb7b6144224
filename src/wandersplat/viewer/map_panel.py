"""The images of the viewer's top-down map. The page draws the markers on them."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from wandersplat.navmesh.editing.level_surface import find_floor_levels
from wandersplat.report.floor_levels import FloorLevel
from wandersplat.report.top_down_view import OVERLAY_PALETTE, TopDownView
from wandersplat.viewer.images import encode_image
from wandersplat.viewer.teleoperation import TeleoperationAgent

MAX_DETAIL_MARGIN_M = 50.0  # beyond the ground's grid


class MapPanel:
    """Shows the floor level that an agent is on, and renders only the images that have become outdated.

    Attributes:
        state: The keys `map_photo`, `map_detail`, `map_overlay` and `levels` of the page's state.
    """

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self._view: TopDownView | None = None
        self._floor_heights_m: list[float] = []

    def update_images(self, agent: TeleoperationAgent) -> None:
        """Follow a change of the agent's scene, ground or floor level."""
        level = agent.get_floor_level()
        previous = self._view
        if previous and previous.level is level:
            return
        is_new_ground = previous is None or previous.scene.ground is not agent.scene.ground
        is_edited = previous is not None and is_new_ground and previous.scene.splats is agent.scene.splats
        view = TopDownView.from_level(agent.scene, level, agent.position_m[None])
        # After an edit, the photo and therefore the page's zoom are kept, unless the agent had to leave the level.
        if not (is_edited and previous and _has_common_surface(previous.level, level)):
            self.state["map_photo"] = _describe_image(view, view.render_scene(agent.renderer, agent.scene_index))
            self.state["map_detail"] = None
        grid_view = replace(view, min_cell=np.zeros(2, int), end_cell=np.array(level.heights_m.shape[::-1]))
        self.state["map_overlay"] = _describe_image(grid_view, grid_view.render_walkable_map(OVERLAY_PALETTE))
        if is_new_ground:
            self._floor_heights_m = find_floor_levels(agent.scene.ground)
        selected_index = int(np.abs(np.subtract(self._floor_heights_m, level.z_m)).argmin())
        self.state["levels"] = {"heights_m": self._floor_heights_m, "selected_index": selected_index}
        self._view = view

    def render_detail(self, agent: TeleoperationAgent, corners_m: np.ndarray) -> None:
        """Render the rectangle between (2, 2) minimum and maximum corners, from just above the floor in it."""
        self.update_images(agent)
        level = agent.get_floor_level()
        margin_cells = MAX_DETAIL_MARGIN_M / level.cell_m
        max_cell = np.array(level.heights_m.shape[::-1]) + margin_cells
        min_cell, end_cell = np.clip((corners_m - level.corner_m) / level.cell_m, -margin_cells, max_cell).astype(int)
        end_cell = np.maximum(end_cell, min_cell) + 1
        is_visible_floor = np.zeros_like(level.is_main_region)
        cells = np.s_[max(min_cell[1], 0) : max(end_cell[1], 0), max(min_cell[0], 0) : max(end_cell[0], 0)]
        is_visible_floor[cells] = level.is_main_region[cells]
        if is_visible_floor.any():
            z_m = float(np.median(level.heights_m[is_visible_floor]))
            level = replace(level, z_m=z_m, is_main_region=is_visible_floor)
        view = TopDownView(scene=agent.scene, level=level, min_cell=min_cell, end_cell=end_cell)
        self.state["map_detail"] = _describe_image(view, view.render_scene(agent.renderer, agent.scene_index))


def _has_common_surface(first: FloorLevel, second: FloorLevel) -> bool:
    return bool(np.isclose(first.heights_m, second.heights_m, rtol=0, atol=1e-3).any())


def _describe_image(view: TopDownView, image: Image.Image) -> dict[str, Any]:
    return {"url": encode_image(image), "corner_m": view.min_corner_m.tolist(), "size_m": view.size_m.tolist()}
