"""The top-down images on which a report shows its episodes: one for each floor level of each scene."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from wandersplat.datasets.scene import SceneSource
from wandersplat.evaluation.scene_cache import get_thread_count
from wandersplat.report.episode_table import SceneEndpoints
from wandersplat.report.floor_levels import HEIGHT_TOLERANCE_M, FloorLevel, group_by_floor_level
from wandersplat.report.report_data import BackgroundMap, EpisodeRow
from wandersplat.report.top_down_view import OPAQUE_PALETTE, OVERLAY_PALETTE, TopDownView
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.replay import iter_rendered_frames
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.sim.scene_renderer import SceneRenderer

MAX_CONCURRENT_SCENES = 4  # It bounds the memory for Gaussians.
MAX_GOAL_IMAGE_COUNT = 100  # It bounds the rendering time and the page's size.
GOAL_IMAGE_SIZE_PX = (320, 320)


class LevelBackground(NamedTuple):
    """The background of one floor level, and the rows of the episodes that start on it."""

    background_map: BackgroundMap
    rows: list[EpisodeRow]


def render_background_maps(
    sources: Mapping[str, SceneSource | str],
    endpoints_by_scene: Mapping[str, SceneEndpoints],
    simulation: SimulationConfig,
    *,
    device: str | None,
) -> tuple[list[BackgroundMap], list[str]]:
    """Render the background of each floor level on which an episode starts, and any goal images.

    Args:
        sources: By scene id, the source, or the reason why it is unavailable.
        endpoints_by_scene: The scored episodes. Their rows receive the fields that depend on the scene.
        simulation: The run's config.
        device: The render device. If it is None, the backgrounds hold only the walkable map.

    Returns:
        The backgrounds, and the reason for each scene that has none. A reason may contain local paths, so it must not
        be put on the page.
    """
    renderer = None
    if device and any(isinstance(source, SceneSource) for source in sources.values()):
        from wandersplat.sim.scene_renderer import SceneRenderer  # torch is slow to import.

        renderer = SceneRenderer(simulation, device=device)

    all_rows = [row for endpoints in endpoints_by_scene.values() for row in endpoints.rows]
    prioritized_rows = sorted(all_rows, key=lambda row: (row.video_url is None, row.success))
    goal_image_ids = {row.session_id for row in prioritized_rows[:MAX_GOAL_IMAGE_COUNT]}

    def render_scene_backgrounds(scene_id: str) -> list[LevelBackground] | str:
        source = sources[scene_id]
        if isinstance(source, str):
            return source
        try:
            scene = source.load_scene(simulation.robot.body, include_splats=renderer is not None)
        except InputError as error:
            return str(error)
        endpoints = endpoints_by_scene[scene_id]
        starts_m = np.array(endpoints.starts_m)
        goals_m = np.array(endpoints.goals_m)
        scene_index = renderer.add_scene(scene) if renderer else 0
        scene_backgrounds = []
        for level, indices in group_by_floor_level(scene.ground, starts_m):
            view = TopDownView.from_level(scene, level, np.concatenate([starts_m[indices], goals_m[indices]]))
            rows = [endpoints.rows[index] for index in indices]
            for row, is_on_level in zip(rows, _contains_goals(level, goals_m[indices]).tolist(), strict=True):
                row.has_goal_on_map = is_on_level
            scene_backgrounds.append(LevelBackground(_render_background_map(view, renderer, scene_index), rows))
        if renderer:
            _render_goal_images(endpoints, goal_image_ids, renderer, scene_index)
            renderer.remove_scene(scene_index)
        return scene_backgrounds

    backgrounds: list[LevelBackground] = []
    unavailable_reasons = []
    with ThreadPoolExecutor(min(get_thread_count(), MAX_CONCURRENT_SCENES)) as executor:
        for result in executor.map(render_scene_backgrounds, endpoints_by_scene):
            if isinstance(result, str):
                unavailable_reasons.append(result)
            else:
                backgrounds += result
    for background_index, background in enumerate(backgrounds):
        for row in background.rows:
            row.background_index = background_index
    return [background.background_map for background in backgrounds], unavailable_reasons


def _contains_goals(level: FloorLevel, goals_m: np.ndarray) -> np.ndarray:
    """Unlike `contains_positions`, this accepts any height of a slope that the level's map shows."""
    surface_offsets_m = np.abs(goals_m[:, 2] - level.heights_m[level.find_cells(goals_m)])
    return (surface_offsets_m <= HEIGHT_TOLERANCE_M) | level.contains_positions(goals_m)


def _render_goal_images(
    endpoints: SceneEndpoints, session_ids: set[str], renderer: SceneRenderer, scene_index: int
) -> None:
    indices = [index for index, row in enumerate(endpoints.rows) if row.session_id in session_ids]
    if not endpoints.goal_headings_rad:
        return
    goals_m = np.array(endpoints.goals_m)[indices]
    frames = iter_rendered_frames(renderer, scene_index, goals_m, np.array(endpoints.goal_headings_rad)[indices])
    for index, rgb in zip(indices, frames, strict=True):
        image = Image.fromarray(rgb)
        image.thumbnail(GOAL_IMAGE_SIZE_PX)
        endpoints.rows[index].goal_image_url = _encode_data_url(image, "jpeg")


def _render_background_map(view: TopDownView, renderer: SceneRenderer | None, scene_index: int) -> BackgroundMap:
    walkable_map = view.render_walkable_map(OVERLAY_PALETTE if renderer else OPAQUE_PALETTE)
    return BackgroundMap(
        min_corner_m=view.min_corner_m.tolist(),
        size_m=view.size_m.tolist(),
        floor_z_m=view.level.z_m,
        walkable_map_url=_encode_data_url(walkable_map, "png"),
        render_url=_encode_data_url(view.render_scene(renderer, scene_index), "jpeg") if renderer else None,
    )


def _encode_data_url(image: Image.Image, image_format: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
