"""Builds a navigation mesh from Gaussians, without a collider."""

from functools import partial

import numpy as np
from scipy.spatial import KDTree

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.floors import Floors, reconstruct_floors
from wandersplat.navmesh.grid import Grid, create_grid
from wandersplat.navmesh.levels import CAMERA_HEIGHT_M
from wandersplat.navmesh.methods import GroundMethod, validate_ground_method
from wandersplat.navmesh.obstacles import find_obstacles
from wandersplat.navmesh.opacity_volume import cast_rays
from wandersplat.navmesh.phantom_regions import remove_phantom_regions
from wandersplat.navmesh.runs import Runs, compute_component_extents, label_components
from wandersplat.navmesh.spans import Spans, merge_voxel_runs
from wandersplat.navmesh.strip_builder import build_from_spans
from wandersplat.navmesh.strips import NavMeshData, label_regions
from wandersplat.navmesh.surface import HARD_FLOOR, OBSTACLE, ROUGH_FLOOR
from wandersplat.navmesh.voxels import voxelize_splats
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError

# The scene is the connected set of dense blocks that contains the most Gaussians.
BLOCK_SIZE_M = 2.0
MIN_GAUSSIANS_PER_BLOCK = 12
BOUNDS_MARGIN_M = 1.0
MAX_HEIGHT_M = 200.0
MAX_FLOATER_SIZE_M = 0.4  # An isolated component that is smaller along every axis is removed.
MAX_SUBSURFACE_DEPTH_M = 0.5  # The Gaussians under an opaque surface belong to it, down to this depth.
MAX_DENSITY_SAMPLES = 200_000


class NoGroundError(InputError):
    """The Gaussians contain no walkable surface."""


def build_from_splats(
    splats: Splats, rotation: np.ndarray, body: Body, plane_z_m: float | None, method: GroundMethod
) -> NavMeshData:
    """Build a navigation mesh. `Ground.from_splats` documents the arguments and exceptions."""
    validate_ground_method(method)
    with np.errstate(all="ignore"):
        centers_m = splats.means @ rotation.T.astype(np.float32)
    min_corner_m, max_corner_m = _compute_scene_bounds(centers_m)
    if plane_z_m is not None:
        min_corner_m[2] = plane_z_m
        max_corner_m[2] = plane_z_m + body.height_m + BOUNDS_MARGIN_M
    height_m = max_corner_m[2] - min_corner_m[2]
    if not height_m <= MAX_HEIGHT_M:
        raise NoGroundError(f"The Gaussians are {height_m:.0f} m tall, over the limit of {MAX_HEIGHT_M:.0f} m")

    grid = create_grid("The scene", min_corner_m, max_corner_m, None)
    if method == "density":
        spans = _build_spans_from_density(splats, rotation, grid, height_m, body, has_plane=plane_z_m is not None)
        surface_kinds = None
    else:
        spans, surface_kinds = _build_spans_from_visibility(
            splats, rotation, grid, height_m, body, has_plane=plane_z_m is not None
        )

    samples_m = centers_m[:: len(splats) // MAX_DENSITY_SAMPLES + 1]
    centers = KDTree(samples_m[np.isfinite(samples_m).all(axis=1)])
    score_points = partial(_score_by_density, centers)
    navmesh = build_from_spans(spans, grid, body, score_points, surface_kinds)
    if navmesh is None:
        raise NoGroundError("The Gaussians have no surface that the body fits on")
    if method == "density":
        return navmesh
    return remove_phantom_regions(navmesh, spans, partial(centers.query_ball_point, r=0.5, return_length=True))


def _build_spans_from_visibility(
    splats: Splats, rotation: np.ndarray, grid: Grid, height_m: float, body: Body, *, has_plane: bool
) -> tuple[Spans, np.ndarray]:
    """Return the heightfield, and the kind of each span's top."""
    geometry = cast_rays(splats, rotation, grid, height_m, min(body.height_m, MAX_SUBSURFACE_DEPTH_M))
    if has_plane:
        plane_cells = _list_interior_cells(grid)
        zeros = np.zeros(len(plane_cells), np.float32)
        floors = Floors(plane_cells, heights_m=zeros, areas_m2=zeros, is_rough=zeros.astype(bool))
    else:
        floors = reconstruct_floors(geometry, grid, body)
    obstacles = find_obstacles(geometry, floors, grid, body)
    cells = np.append(floors.cells, obstacles.cells)
    bounds_m = np.vstack([np.column_stack([floors.heights_m, floors.heights_m]), obstacles.bounds_m])
    spans = merge_voxel_runs(cells, bounds_m, grid, body)
    surface_kinds = np.full(len(spans.bounds), HARD_FLOOR, np.int8)
    rough_floors = floors.select(floors.is_rough)
    surface_kinds[spans.find_tops(rough_floors.cells, rough_floors.heights_m)] = ROUGH_FLOOR
    surface_kinds[spans.find_tops(obstacles.cells, obstacles.bounds_m[:, 1])] = OBSTACLE
    return spans, surface_kinds


def _build_spans_from_density(
    splats: Splats, rotation: np.ndarray, grid: Grid, height_m: float, body: Body, *, has_plane: bool
) -> Spans:
    """Return the heightfield that stored episodes of version 0.2.0 depend on. It must not change."""
    runs = Runs(*voxelize_splats(splats, rotation, grid, height_m))
    components = label_components(runs, grid, 1.5 * grid.cell_m)
    is_retained = compute_component_extents(runs, components, grid).max(axis=1) >= MAX_FLOATER_SIZE_M
    if has_plane:
        is_retained &= runs.bounds_m[:, 1] > body.climb_m
    cells, bounds_m = runs.select(is_retained)
    if has_plane:
        plane_cells = _list_interior_cells(grid)
        cells = np.append(plane_cells, cells)
        bounds_m = np.vstack([np.zeros((len(plane_cells), 2), np.float32), bounds_m])
    return merge_voxel_runs(cells, bounds_m, grid, body)


def _list_interior_cells(grid: Grid) -> np.ndarray:
    return np.arange(np.prod(grid.shape), dtype=np.int32).reshape(grid.shape)[1:-2, 1:-2].ravel()


def _compute_scene_bounds(centers_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum corner of the scene, excluding outliers and distant clusters."""
    max_block = 2**20  # Three block coordinates then fit in one int64 key.
    key_shape = (2 * max_block, 2 * max_block, 2 * max_block - 1)
    centers_m = centers_m[(np.abs(centers_m) < BLOCK_SIZE_M * max_block).all(axis=1)]
    blocks = np.clip(np.floor(centers_m / BLOCK_SIZE_M).astype(np.int64) + max_block, 0, 2 * max_block - 2)
    keys, block_indices, counts = np.unique(
        np.ravel_multi_index(blocks.T, key_shape), return_inverse=True, return_counts=True
    )
    dense_indices = np.flatnonzero(counts >= MIN_GAUSSIANS_PER_BLOCK)
    if not len(dense_indices):
        raise NoGroundError(
            f"No {BLOCK_SIZE_M:g} m block contains {MIN_GAUSSIANS_PER_BLOCK} Gaussians, so they are too sparse to form "
            "a surface"
        )
    dense_blocks = np.column_stack(np.unravel_index(keys[dense_indices], key_shape))
    adjacent_pairs = KDTree(dense_blocks).query_pairs(1.8, output_type="ndarray")  # 26-connectivity
    is_scene_block = np.zeros(len(keys), bool)
    is_scene_block[dense_indices] = label_regions(adjacent_pairs, counts[dense_indices]) == 0
    inliers_m = centers_m[is_scene_block[block_indices]]
    min_corner_m = inliers_m.min(axis=0).astype(float) - BOUNDS_MARGIN_M
    max_corner_m = inliers_m.max(axis=0).astype(float) + BOUNDS_MARGIN_M
    return min_corner_m, max_corner_m


def _score_by_density(centers: KDTree, points_m: np.ndarray) -> np.ndarray:
    """Score walkable points by the number of Gaussians at eye height, which is largest where the camera moved."""
    eye_counts = centers.query_ball_point(np.add(points_m, (0, 0, CAMERA_HEIGHT_M)), 1.0, return_length=True)
    floor_counts = centers.query_ball_point(points_m, 1.0, return_length=True)
    return eye_counts + 0.002 * floor_counts
