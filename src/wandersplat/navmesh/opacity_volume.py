"""Finds what is visible in Gaussians, with orthographic rays along the three axes of a voxel grid.

Each Gaussian adds to a ray the alpha that a renderer would blend, in the voxel where its density along that ray peaks.
A Gaussian therefore has its rendered silhouette, and no thickness along the ray. Lengths are in cells unless a name has
a unit.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from wandersplat.navmesh.background import MAX_FLOOR_SIGMA_M, find_background
from wandersplat.navmesh.grid import MAX_CELLS, Grid
from wandersplat.navmesh.jit import jit_helper, jit_inline, jit_kernel
from wandersplat.navmesh.runs import Runs
from wandersplat.navmesh.voxels import MAX_THREAD_COUNT, TILE_SIZE, bin_by_tile, compute_principal_axes
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError

# The thresholds are sums of alphas along a ray.
OPAQUE_ALPHA = 0.5  # Within `WINDOW_RADIUS` voxels on both sides.
SURFACE_ALPHA = 0.25  # From thin Gaussians. Glossy and sparse floors are translucent.
GLASS_ALPHA = 0.08  # In one voxel, from thin Gaussians, which excludes haze.
MIN_VOXEL_ALPHA = 0.05  # A voxel with less is empty.
MIN_ALPHA = 0.02  # Smaller samples are skipped.
WINDOW_RADIUS = 3
# A Gaussian is thin if its standard deviation along the ray is at most:
MAX_GLASS_SIGMA_M = 0.01
MAX_SURFACE_SIGMA_M = 0.05
# A pane consists of many vertical Gaussians. A single wide or inclined one is a smear in the air.
MAX_GLASS_TILT = 0.27
MAX_GLASS_WIDTH_SIGMA_M = 0.25
PIXEL_FILTER_VARIANCE = 0.16  # Prevents aliasing. The filter preserves a Gaussian's integral.
MAX_RAY_SAMPLES = 100 * MAX_CELLS  # Bounds the run time.

# Columns of the Gaussian table. The covariance of axes i and j is in column `CROSS_COVARIANCE + k`, where k is the
# third axis.
CENTER, VARIANCE, CROSS_COVARIANCE, OPACITY, _COLUMN_COUNT = 0, 3, 6, 9, 10
# Channels of a voxel. The first three sum the alphas of the rays along each axis.
Z_AXIS, GLASS_CHANNEL, SURFACE_CHANNEL, WEIGHTED_HEIGHT, _CHANNEL_COUNT = range(2, 7)
# Kinds of extracted records.
OPAQUE_RUN, GLASS_RUN, SURFACE_SAMPLE = range(3)
_PADDED_SIZE = TILE_SIZE + 2 * WINDOW_RADIUS
_BLOCK_SIZE = 8  # Voxels of a column that share one dirty flag. The first and the last block are padding.


class VisibleGeometry(NamedTuple):
    """What the rays hit. Heights are in metres above the grid's origin, and each part is sorted by cell."""

    opaque: Runs
    glass: Runs  # Translucent vertical sheets.
    surface_cells: np.ndarray  # (N,) int32 cells in which a downward ray hits a surface
    surface_heights_m: np.ndarray  # (N,) float32
    surface_alphas: np.ndarray  # (N,) float32


def cast_rays(splats: Splats, rotation: np.ndarray, grid: Grid, height_m: float, clearance_m: float) -> VisibleGeometry:
    """Return the visible geometry of Gaussians.

    Args:
        splats: Gaussians in metres.
        rotation: (3, 3) rotation from their frame to the world.
        grid: The horizontal grid. Voxels are cubes.
        height_m: Height of the voxel volume above the grid's origin.
        clearance_m: A surface is hidden if an opaque one is less than this distance above it.

    Raises:
        InputError: If the Gaussians cover more than `MAX_RAY_SAMPLES` rays in total.
    """
    row_count, column_count = grid.shape
    layer_count = (int(height_m / grid.cell_m) // _BLOCK_SIZE + 3) * _BLOCK_SIZE
    volume_end = np.array([column_count - 2, row_count - 2, layer_count - _BLOCK_SIZE])
    gaussians, extents = _create_gaussian_table(splats, rotation, grid, volume_end)
    tiles_per_row = column_count // TILE_SIZE + 1
    gaussian_indices, tile_starts = bin_by_tile(
        gaussians[:, :2], extents[:, :2] + WINDOW_RADIUS, volume_end[:2], tiles_per_row
    )

    def process_tiles(tiles: np.ndarray) -> list[list[Runs]]:
        voxels = np.zeros((_PADDED_SIZE**2 * layer_count, _CHANNEL_COUNT), np.float32)
        is_dirty = np.zeros(len(voxels) // _BLOCK_SIZE, bool)
        strides = np.array([layer_count, _PADDED_SIZE * layer_count, 1])
        record_buffer = np.empty((TILE_SIZE**2 * 2 * layer_count, 4), np.float32)
        results = [_split_records(record_buffer[:0], 0, column_count)]
        for tile in tiles.tolist():
            corner = np.array([tile % tiles_per_row, tile // tiles_per_row, 0]) * TILE_SIZE
            origin = corner - (WINDOW_RADIUS, WINDOW_RADIUS, 0)
            start = np.maximum(origin, (1, 1, _BLOCK_SIZE))
            end = np.minimum(np.add(origin, (_PADDED_SIZE, _PADDED_SIZE, layer_count)), volume_end)
            indices = gaussian_indices[tile_starts[tile] : tile_starts[tile + 1]]
            _accumulate_alphas(gaussians, indices, start, end, origin, strides, grid.cell_m, voxels, is_dirty)
            record_count = _extract_records(voxels, is_dirty, strides, clearance_m / grid.cell_m, record_buffer)
            _clear_blocks(voxels.reshape(len(is_dirty), -1), is_dirty)
            first_cell = int(corner[1] * column_count + corner[0])
            results.append(_split_records(record_buffer[:record_count], first_cell, column_count))
        return results

    occupied_tiles = np.flatnonzero(np.diff(tile_starts))
    thread_count = min(os.cpu_count() or 1, MAX_THREAD_COUNT)
    partitions = [occupied_tiles[thread::thread_count] for thread in range(thread_count)]
    with ThreadPoolExecutor(thread_count) as pool:
        tile_results = [result for results in pool.map(process_tiles, partitions) for result in results]
        opaque, glass, surfaces = pool.map(_concatenate_tiles, zip(*tile_results, strict=True))
    for heights in (opaque.bounds_m, glass.bounds_m, surfaces.bounds_m[:, 0]):
        heights -= _BLOCK_SIZE
        heights *= np.float32(grid.cell_m)
    return VisibleGeometry(opaque, glass, surfaces.cells, *np.ascontiguousarray(surfaces.bounds_m.T))


def _split_records(records: np.ndarray, first_cell: int, column_count: int) -> list[Runs]:
    """Return a tile's records of each kind, with cells of the grid and with heights in cells."""
    rows, columns = np.divmod(records[:, 0].astype(np.int32), TILE_SIZE)
    runs = Runs(first_cell + rows * column_count + columns, records[:, 2:])
    return [runs.select(np.flatnonzero(records[:, 1] == kind)[::-1]) for kind in range(SURFACE_SAMPLE + 1)]


def _concatenate_tiles(tiles: tuple[Runs, ...]) -> Runs:
    runs = Runs(*map(np.concatenate, zip(*tiles, strict=True)))
    return runs.select(np.argsort(runs.cells, kind="stable"))


def _create_gaussian_table(
    splats: Splats, rotation: np.ndarray, grid: Grid, volume_end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the table of the Gaussians that intersect the volume, and their (N, 3) half extents."""
    gaussians = np.zeros((len(splats), _COLUMN_COUNT), np.float32)
    _compute_covariances(
        splats.means,
        splats.quats,
        splats.scales,
        np.where(find_background(splats, rotation), np.float32(0), splats.opacities),
        np.ascontiguousarray(rotation, np.float64),
        grid.origin_m - (0, 0, _BLOCK_SIZE * grid.cell_m),
        grid.cell_m,
        np.empty((3, 3)),
        gaussians,
    )
    with np.errstate(all="ignore"):
        max_distances_squared = 2 * np.log(gaussians[:, OPACITY, None] / np.float32(MIN_ALPHA))
        extents = np.sqrt(max_distances_squared * (gaussians[:, VARIANCE:CROSS_COVARIANCE] + PIXEL_FILTER_VARIANCE))
        centers = gaussians[:, :VARIANCE]
        is_inside = ((centers + extents >= 1) & (centers - extents < volume_end)).all(axis=1)
    extents = extents[is_inside]
    sample_count = 4 * (extents * np.roll(extents, 1, axis=1)).sum(dtype=float)
    if sample_count > MAX_RAY_SAMPLES:
        raise InputError(
            f"The Gaussians cover {sample_count:.3g} voxels, over the limit of {MAX_RAY_SAMPLES:,}. Lower the scale."
        )
    return gaussians[is_inside], extents


@jit_kernel
def _compute_covariances(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    rotation: np.ndarray,
    origin_m: np.ndarray,
    cell_m: float,
    axes: np.ndarray,
    gaussians: np.ndarray,
) -> None:
    """Write one row of `gaussians` per Gaussian. `axes` is a (3, 3) buffer."""
    for index in range(len(gaussians)):
        scale_m = scales[index]
        gaussian = gaussians[index]
        compute_principal_axes(quats[index], rotation, axes)
        for axis in range(3):
            center_m = -origin_m[axis]
            for component in range(3):
                center_m += rotation[axis, component] * means[index, component]
                variance = (scale_m[component] / cell_m) ** 2
                gaussian[VARIANCE + axis] += variance * axes[axis, component] ** 2
                gaussian[CROSS_COVARIANCE + axis] += variance * axes[axis - 1, component] * axes[axis - 2, component]
            gaussian[CENTER + axis] = center_m / cell_m
        gaussian[OPACITY] = opacities[index]


@jit_kernel
def _accumulate_alphas(
    gaussians: np.ndarray,
    indices: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    origin: np.ndarray,
    strides: np.ndarray,
    cell_m: float,
    voxels: np.ndarray,
    is_dirty: np.ndarray,
) -> None:
    """Add Gaussians to the voxels from `start` to `end`. The rays run along axis w, and are indexed by u and v."""
    for index in indices:
        gaussian = gaussians[index]
        for w in range(3):
            u = 0 if w == 1 else 1
            v = 0 if w == Z_AXIS else Z_AXIS
            covariance_uv = float(gaussian[CROSS_COVARIANCE + w])
            covariance_uw = float(gaussian[CROSS_COVARIANCE + v])
            covariance_vw = float(gaussian[CROSS_COVARIANCE + u])
            variance_u = gaussian[VARIANCE + u] + PIXEL_FILTER_VARIANCE
            variance_v = gaussian[VARIANCE + v] + PIXEL_FILTER_VARIANCE
            determinant = variance_u * variance_v - covariance_uv**2
            raw_determinant = float(gaussian[VARIANCE + u]) * gaussian[VARIANCE + v] - covariance_uv**2
            peak_alpha = gaussian[OPACITY] * math.sqrt(max(raw_determinant, 0.0) / determinant)
            if not peak_alpha > MIN_ALPHA:
                continue
            dw_du = (covariance_uw * variance_v - covariance_vw * covariance_uv) / determinant
            dw_dv = (covariance_vw * variance_u - covariance_uw * covariance_uv) / determinant
            variance_along_ray = gaussian[VARIANCE + w] - dw_du * covariance_uw - dw_dv * covariance_vw
            filter_variance_along_ray = PIXEL_FILTER_VARIANCE * min(dw_du**2 + dw_dv**2, 1.5)
            thickness_m = cell_m * math.sqrt(max(variance_along_ray - filter_variance_along_ray, 0.0))
            if w == Z_AXIS:
                is_horizontal = cell_m * math.sqrt(gaussian[VARIANCE + w]) < MAX_FLOOR_SIGMA_M
                is_thin = is_horizontal and thickness_m < MAX_SURFACE_SIGMA_M
            else:
                is_small = cell_m * math.sqrt(max(variance_u, variance_v)) < MAX_GLASS_WIDTH_SIGMA_M
                is_thin = is_small and abs(dw_dv) < MAX_GLASS_TILT and thickness_m < MAX_GLASS_SIGMA_M
            max_distance_squared = 2 * math.log(peak_alpha / MIN_ALPHA)
            row_variance = determinant / variance_u
            ratio_factor = math.exp(-1 / row_variance)
            stride_v = strides[v]
            stride_w = strides[w]
            start_w = float(start[w])
            end_w = float(end[w])
            extent_u = math.sqrt(max_distance_squared * variance_u)
            first_u = max(math.ceil(gaussian[u] - extent_u - 0.5), start[u])
            for cell_u in range(first_u, min(int(gaussian[u] + extent_u + 0.5), end[u])):
                du = cell_u + 0.5 - gaussian[u]
                row_distance_squared = du * du / variance_u
                row_center = gaussian[v] + du * covariance_uv / variance_u
                extent_v = math.sqrt(max(max_distance_squared - row_distance_squared, 0.0) * row_variance)
                first_v = max(math.ceil(row_center - extent_v - 0.5), start[v])
                end_v = min(int(row_center + extent_v + 0.5), end[v])
                if first_v >= end_v:
                    continue
                # The ratio of consecutive alphas is a geometric sequence, so a row needs only two exponentials.
                offset_v = first_v + 0.5 - row_center
                alpha = peak_alpha * math.exp(-0.5 * (row_distance_squared + offset_v**2 / row_variance))
                ratio = math.exp(-(offset_v + 0.5) / row_variance)
                row_depth = gaussian[w] + dw_du * du + dw_dv * (0.5 - gaussian[v])
                row_voxel = (cell_u - origin[u]) * strides[u] - origin[v] * stride_v - origin[w] * stride_w
                for cell_v in range(first_v, end_v):
                    depth = row_depth + dw_dv * cell_v
                    if start_w <= depth < end_w:
                        voxel = np.uint64(row_voxel + cell_v * stride_v + int(depth) * stride_w)
                        is_dirty[voxel // np.uint64(_BLOCK_SIZE)] = True
                        voxels[voxel, w] += alpha
                        if is_thin and w == Z_AXIS:
                            voxels[voxel, SURFACE_CHANNEL] += alpha
                            voxels[voxel, WEIGHTED_HEIGHT] += alpha * depth
                        elif is_thin:
                            voxels[voxel, GLASS_CHANNEL] += alpha
                    alpha *= ratio
                    ratio *= ratio_factor


@jit_inline
def _sum_channel(voxels: np.ndarray, channel: int, first_voxel: int, stride: int, count: int) -> float:
    total = 0.0
    for step in range(count):
        total += voxels[np.uint64(first_voxel + step * stride), channel]  # Unsigned indices are not wrapped.
    return total


@jit_inline
def _is_opaque(voxels: np.ndarray, voxel: int, axis: int, stride: int) -> bool:
    """Return whether a voxel lies between the depths at which the two opposite rays along `axis` become opaque."""
    alpha = voxels[voxel, axis]
    if alpha < MIN_VOXEL_ALPHA:
        return False
    before = _sum_channel(voxels, axis, voxel - stride, -stride, WINDOW_RADIUS)
    after = _sum_channel(voxels, axis, voxel + stride, stride, WINDOW_RADIUS)
    total = before + alpha + after
    return total >= OPAQUE_ALPHA and alpha + min(before, after) >= min(OPAQUE_ALPHA, 0.5 * total)


@jit_helper
def _is_beside_wall(voxels: np.ndarray, voxel: int, strides: np.ndarray) -> bool:
    """Return whether the horizontal ray that a voxel attenuates most becomes opaque in the window around it."""
    axis = 0 if voxels[voxel, 0] > voxels[voxel, 1] else 1
    first_voxel = voxel - WINDOW_RADIUS * strides[axis]
    return _sum_channel(voxels, axis, first_voxel, strides[axis], 2 * WINDOW_RADIUS + 1) >= OPAQUE_ALPHA


@jit_helper
def _append_record(records: np.ndarray, index: int, cell: int, kind: int, first: float, second: float) -> None:
    records[index, 0] = cell
    records[index, 1] = kind
    records[index, 2] = first
    records[index, 3] = second


@jit_kernel
def _extract_records(
    voxels: np.ndarray, is_dirty: np.ndarray, strides: np.ndarray, clearance: float, records: np.ndarray
) -> int:
    """Write the records of a tile in descending order of cell and height, and return their count.

    A record is a cell of the tile, a kind, and either the bottom and top of a run or the height and alpha of a surface.
    """
    record_count = 0
    for cell in range(TILE_SIZE**2 - 1, -1, -1):
        base = (cell // TILE_SIZE + WINDOW_RADIUS) * strides[1] + (cell % TILE_SIZE + WINDOW_RADIUS) * strides[0]
        max_surface_layer = math.inf
        run = -1
        first_block = base // _BLOCK_SIZE
        for block in range(strides[0] // _BLOCK_SIZE - 1, 0, -1):
            if not is_dirty[np.uint64(first_block + block)]:
                continue
            for layer in range((block + 1) * _BLOCK_SIZE - 1, block * _BLOCK_SIZE - 1, -1):
                voxel = base + layer
                if voxels[voxel, 0] + voxels[voxel, 1] + voxels[voxel, Z_AXIS] < MIN_VOXEL_ALPHA:
                    continue
                is_opaque = _is_opaque(voxels, voxel, Z_AXIS, 1)
                if layer <= max_surface_layer and voxels[voxel, SURFACE_CHANNEL] > 0:
                    upper_alpha = _sum_channel(voxels, SURFACE_CHANNEL, voxel, 1, 3)
                    if upper_alpha >= SURFACE_ALPHA:
                        height = _sum_channel(voxels, WEIGHTED_HEIGHT, voxel, 1, 3) / upper_alpha
                        alpha = upper_alpha + _sum_channel(voxels, SURFACE_CHANNEL, voxel - 1, -1, WINDOW_RADIUS)
                        _append_record(records, record_count, cell, SURFACE_SAMPLE, height, alpha)
                        record_count += 1
                        max_surface_layer = layer - WINDOW_RADIUS - 1
                if is_opaque:
                    max_surface_layer = min(max_surface_layer, layer - clearance)

                if is_opaque or _is_opaque(voxels, voxel, 0, strides[0]) or _is_opaque(voxels, voxel, 1, strides[1]):
                    kind = OPAQUE_RUN
                elif voxels[voxel, GLASS_CHANNEL] >= GLASS_ALPHA and not _is_beside_wall(voxels, voxel, strides):
                    kind = GLASS_RUN
                else:
                    continue
                if run < 0 or records[run, 1] != kind or records[run, 2] != layer + 1.5:
                    run = record_count
                    _append_record(records, run, cell, kind, 0.0, layer + 0.5)
                    record_count += 1
                records[run, 2] = layer + 0.5
    return record_count


@jit_kernel
def _clear_blocks(blocks: np.ndarray, is_dirty: np.ndarray) -> None:
    for block in range(len(is_dirty)):
        if is_dirty[block]:
            is_dirty[block] = False
            for index in range(blocks.shape[1]):
                blocks[block, index] = 0
