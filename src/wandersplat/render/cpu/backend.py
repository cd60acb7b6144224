"""Rendering on the CPU. Each thread renders one camera, or a horizontal strip of one, slab by slab."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
import torch

from wandersplat.render.cpu.blend import blend_records, reset_tiles, shade_records, write_tiles
from wandersplat.render.cpu.formats import CHANNELS, RECORD_SIZE, TILE_SIZE, TILE_STATE_SIZE
from wandersplat.render.cpu.project import cull_nodes, project_clusters
from wandersplat.render.instances import NO_SCENE
from wandersplat.render.modes import RenderMode
from wandersplat.render.packing import pack_scene
from wandersplat.render.structs import CLUSTER_SIZE, GROUP_SIZE, DepthRange, ImageSize, SkyGradient, View
from wandersplat.render.view_parameters import SKY_INDEX
from wandersplat.splats import Splats

# Slab i ends where this many groups in the frustum start nearer. Each slab adds 1.4 times as many as the previous one.
SLAB_END_GROUP_COUNTS = np.cumsum(16 * 1.4 ** np.arange(32)).astype(int)
FAR_M = float(np.finfo(np.float32).max)

_ROOT_INDICES = np.zeros(1, np.int64)
_EMPTY_PROJECTION = (np.empty((0, RECORD_SIZE), np.float32), np.empty(0, np.int64))
_SOURCE_INDEX_MASK = 0xFFFFFFFF  # The low word of a sort key.


class CpuScene:
    """A packed scene in host memory. Several threads may render it at the same time."""

    def __init__(self, splats: Splats, render_mode: RenderMode) -> None:
        packed_scene = pack_scene(splats, torch.device("cpu"), render_mode)
        self.gaussians = packed_scene.gaussians.numpy()
        self.clusters = packed_scene.clusters.numpy()
        self.groups = packed_scene.groups.numpy()[None]  # The groups are the children of one root.
        self.sh = np.ascontiguousarray(splats.sh, np.float32)
        self.coarse_sh = packed_scene.coarse_sh
        self.group_count = self.groups.shape[2]


class _Part(NamedTuple):
    """A camera's scene or one of its instances."""

    number: int  # 0 for the scene
    scene: CpuScene
    view: View
    source_offset: int  # Added to its source indices, which makes them distinct from those of the other parts.


def _render_strip(
    parts: list[_Part],
    sky: SkyGradient,
    tile_rows: np.ndarray,
    rgb: np.ndarray,
    depth_m: np.ndarray,
    is_antialiased: bool,
    is_surface: bool,
) -> None:
    """Render some rows of tiles of one image.

    Args:
        parts: The camera's scene, and then its instances.
        sky: The gradient of the background.
        tile_rows: Indices of the tile rows to render. The other pixels of the outputs are not written.
        rgb: (H, W, 3) uint8 output, or (H, W, 0) to render only depth.
        depth_m: (H, W) float32 output.
        is_antialiased: Whether the render mode is `antialiased`.
        is_surface: Whether to render the surface instead of blending.
    """
    height, width = depth_m.shape
    size = ImageSize(float(width), float(height))
    grid_shape = (math.ceil(height / TILE_SIZE), math.ceil(width / TILE_SIZE))
    tiles = np.empty((*grid_shape, TILE_STATE_SIZE), np.float32)
    active_masks = np.zeros(grid_shape, np.int64)  # Tiles outside the strip stay inactive, so culling skips them.
    reset_tiles(tiles, active_masks, tile_rows, width, height)

    _, scene, view, _ = parts[0]
    is_depth_only = rgb.size == 0
    for slab in _plan_slabs(scene, view, size, active_masks):
        if not active_masks.any():
            break
        active_sat = _build_summed_area_table(active_masks)
        projections = [_project_part(part, size, slab, active_sat, is_surface) for part in parts]
        records, sort_keys = projections[0] if len(parts) == 1 else map(np.concatenate, zip(*projections, strict=True))
        order = np.argsort(sort_keys)
        blend_records(
            view,
            records.take(order, axis=0),
            sort_keys[order] & _SOURCE_INDEX_MASK,
            scene.sh,
            scene.coarse_sh,
            tiles,
            active_masks,
            is_antialiased,
            is_depth_only,
            is_surface,
        )
    write_tiles(view, sky, tiles, tile_rows, rgb, depth_m, is_surface)


def _plan_slabs(scene: CpuScene, view: View, size: ImageSize, active_masks: np.ndarray) -> list[DepthRange]:
    """Partition the frustum into depth slabs, nearest first."""
    frustum = DepthRange(view.near_m, FAR_M)
    active_sat = _build_summed_area_table(active_masks)
    _, min_depths_m = _find_visible_nodes(view, size, frustum, active_sat, scene.groups, _ROOT_INDICES)
    boundary_ranks = SLAB_END_GROUP_COUNTS[len(min_depths_m) > SLAB_END_GROUP_COUNTS]
    inner_boundaries_m = np.sort(min_depths_m)[boundary_ranks].tolist()
    boundaries_m = sorted({view.near_m, *inner_boundaries_m, FAR_M})
    return [DepthRange(near_m, far_m) for near_m, far_m in pairwise(boundaries_m)]


def _project_part(
    part: _Part, size: ImageSize, slab: DepthRange, active_sat: np.ndarray, is_surface: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the records and the sort keys of a part's visible Gaussians in a slab. An instance's are shaded."""
    number, scene, view, source_offset = part
    group_indices, _ = _find_visible_nodes(view, size, slab, active_sat, scene.groups, _ROOT_INDICES)
    if not len(group_indices):
        return _EMPTY_PROJECTION
    cluster_indices, _ = _find_visible_nodes(view, size, slab, active_sat, scene.clusters, group_indices)
    capacity = len(cluster_indices) * CLUSTER_SIZE
    records = np.empty((capacity, RECORD_SIZE), np.float32)
    sort_keys = np.empty(capacity, np.int64)
    count = project_clusters(
        view, size, slab, active_sat, scene.gaussians, cluster_indices, records, sort_keys, is_surface
    )
    records = records[:count]
    sort_keys = sort_keys[:count]
    if number > 0:
        if is_surface:
            records[:, CHANNELS] = number
        else:
            shade_records(view, records, sort_keys & _SOURCE_INDEX_MASK, scene.sh, scene.coarse_sh)
        sort_keys += source_offset
    return records, sort_keys


class CpuBackend:
    """Implements `renderer.Backend` with Numba kernels, on as many threads as PyTorch uses."""

    def __init__(self, render_mode: RenderMode) -> None:
        self._render_mode = render_mode

    def prepare_scene(self, splats: Splats) -> CpuScene:
        return CpuScene(splats, self._render_mode)

    def set_scenes(self, scenes: Sequence[Any]) -> None:
        self._scenes = list(scenes)

    def render_views(
        self,
        views: np.ndarray,
        scene_indices: np.ndarray,
        rgb: torch.Tensor | None,
        depth: torch.Tensor,
        is_surface: bool,
        idle_callback: Callable[[], None],
    ) -> None:
        thread_count = torch.get_num_threads()
        tile_row_count = math.ceil(depth.shape[1] / TILE_SIZE)
        # Images are split only if there are more threads than cameras.
        strip_count = min(math.ceil(thread_count / len(views)), tile_row_count)
        strips = np.array_split(np.arange(tile_row_count), strip_count)
        rgb_images = np.empty((*depth.shape, 0), np.uint8) if rgb is None else rgb.numpy()
        depth_images = depth.numpy()

        def render_strip(camera_index: int, tile_rows: np.ndarray) -> None:
            parts = self._list_parts(views[camera_index], scene_indices[camera_index])
            is_antialiased = self._render_mode == "antialiased"
            sky = SkyGradient(*views[camera_index, 0, SKY_INDEX:].tolist())
            _render_strip(
                parts, sky, tile_rows, rgb_images[camera_index], depth_images[camera_index], is_antialiased, is_surface
            )

        with ThreadPoolExecutor(thread_count) as executor:
            work_items = product(range(len(views)), strips)
            results = executor.map(lambda work_item: render_strip(*work_item), work_items)
            idle_callback()
            list(results)  # Waits for the threads, and raises their exceptions.

    def _list_parts(self, views: np.ndarray, scene_indices: np.ndarray) -> list[_Part]:
        parts = []
        source_offset = 0
        for number, scene_index in enumerate(scene_indices.tolist()):
            if scene_index != NO_SCENE:
                scene = self._scenes[scene_index]
                parts.append(_Part(number, scene, View(*views[number, :SKY_INDEX].tolist()), source_offset))
                source_offset += scene.group_count * GROUP_SIZE
        return parts


def _find_visible_nodes(
    view: View, size: ImageSize, slab: DepthRange, active_sat: np.ndarray, nodes: np.ndarray, parent_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Call `cull_nodes`, and return the indices and the minimum depths in metres of the visible children."""
    capacity = len(parent_indices) * nodes.shape[2]
    visible_indices = np.empty(capacity, np.int64)
    min_depths_m = np.empty(capacity, np.float32)
    count = cull_nodes(view, size, slab, active_sat, nodes, parent_indices, visible_indices, min_depths_m)
    return visible_indices[:count], min_depths_m[:count]


def _build_summed_area_table(active_masks: np.ndarray) -> np.ndarray:
    """Return the 2D prefix sum of the tiles that have an active pixel, with a first row and column of zeros."""
    row_count, column_count = active_masks.shape
    active_sat = np.zeros((row_count + 1, column_count + 1), np.int32)
    active_sat[1:, 1:] = (active_masks != 0).cumsum(0).cumsum(1)
    return active_sat
