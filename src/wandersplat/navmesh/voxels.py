"""Voxelisation of Gaussians into vertical runs of solid voxels, for the `density` method.

Stored episodes depend on its exact result. Lengths are in cells unless a name has a unit.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from wandersplat.navmesh.grid import MAX_CELLS, Grid
from wandersplat.navmesh.jit import jit_helper, jit_kernel
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError

SOLID_OPACITY = 0.5  # The minimum sum of opacities in a solid voxel.
MIN_OPACITY = 0.005
# A Gaussian is approximated by a parabola with this support, because its tails would narrow every doorway.
SUPPORT_SIGMAS = 1.8
BLUR_SIGMA = 0.45  # Added horizontally, so that a wall of zero thickness covers a cell centre.
VERTICAL_PADDING = 0.5  # A floor on the boundary between two voxels then contributes fully to both.
GLASS_GAIN = 4.0  # For flat vertical Gaussians. Glass is as transparent as haze, but haze is not flat.
FLOOR_GAIN = 2.5  # For flat horizontal Gaussians. Glossy floors are translucent, and untextured ones are sparse.
# Gaussians that exceed either limit represent fog or sky.
MAX_MINOR_SIGMA_M = 0.25
MAX_MAJOR_SIGMA_M = 4.0
MAX_VOXEL_UPDATES = 400 * MAX_CELLS  # Bounds the run time.
TILE_SIZE = 64
MAX_THREAD_COUNT = 8

# Columns of the ellipsoid table. At the horizontal offset (dx, dy), the vertical chord of an ellipsoid is centred on
# CENTER_Z + DZ_DX * dx + DZ_DY * dy. The CONIC columns are the quadratic form of its horizontal footprint.
_COLUMN_COUNT = 13
CENTER_X, CENTER_Y, CENTER_Z, EXTENT_X, EXTENT_Y, EXTENT_Z = range(6)
CONIC_XX, CONIC_XY, CONIC_YY, DZ_DX, DZ_DY, HALF_THICKNESS, OPACITY = range(6, _COLUMN_COUNT)


def voxelize_splats(splats: Splats, rotation: np.ndarray, grid: Grid, height_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertical runs of solid voxels.

    Args:
        splats: Gaussians in metres.
        rotation: (3, 3) rotation from their frame to the world.
        grid: The horizontal grid. Voxels are cubes.
        height_m: Height of the voxel volume above the grid's origin.

    Returns:
        (N,) ascending flat cell indices, and (N, 2) bottoms and tops in metres above the grid's origin.

    Raises:
        InputError: If the Gaussians cover more than `MAX_VOXEL_UPDATES` voxels in total.
    """
    row_count, column_count = grid.shape
    layer_count = int(height_m / grid.cell_m) + 2
    end_row = row_count - 2
    end_column = column_count - 2
    volume_end = np.array([end_column, end_row, layer_count])
    ellipsoids = _create_ellipsoids(splats, rotation, grid, volume_end)
    tiles_per_row = column_count // TILE_SIZE + 1
    centers = ellipsoids[:, CENTER_X : CENTER_Y + 1]
    extents = ellipsoids[:, EXTENT_X : EXTENT_Y + 1]
    ellipsoid_indices, tile_starts = bin_by_tile(centers, extents, volume_end[:2], tiles_per_row)

    def voxelize_tiles(tiles: np.ndarray) -> list[np.ndarray]:
        voxels = np.zeros((TILE_SIZE, TILE_SIZE, layer_count, 2), np.float32)
        layer_ranges = np.empty((TILE_SIZE, TILE_SIZE, 2), np.int32)
        run_buffer = np.empty((TILE_SIZE * TILE_SIZE * (layer_count // 2 + 1), 4))
        tile_runs = [np.empty((0, 4))]
        for tile in tiles.tolist():
            first_row = TILE_SIZE * (tile // tiles_per_row)
            first_column = TILE_SIZE * (tile % tiles_per_row)
            indices = ellipsoid_indices[tile_starts[tile] : tile_starts[tile + 1]]
            layer_ranges[:] = (layer_count, -1)
            _accumulate_opacity(ellipsoids, indices, first_row, first_column, end_row, end_column, voxels, layer_ranges)
            run_count = _extract_runs(voxels, layer_ranges, first_row, first_column, run_buffer)
            tile_runs.append(run_buffer[:run_count].copy())
        return tile_runs

    occupied_tiles = np.flatnonzero(np.diff(tile_starts))
    thread_count = min(os.cpu_count() or 1, MAX_THREAD_COUNT)
    partitions = [occupied_tiles[thread::thread_count] for thread in range(thread_count)]
    with ThreadPoolExecutor(thread_count) as pool:
        runs = np.concatenate([tile_runs for result in pool.map(voxelize_tiles, partitions) for tile_runs in result])
    cells = (runs[:, 0] * column_count + runs[:, 1]).astype(np.int32)
    order = np.argsort(cells, kind="stable")
    return cells[order], (runs[order, 2:] * grid.cell_m).astype(np.float32)


def _create_ellipsoids(splats: Splats, rotation: np.ndarray, grid: Grid, volume_end: np.ndarray) -> np.ndarray:
    """Return the ellipsoid table of the visible Gaussians that intersect the voxel volume."""
    ellipsoids = np.zeros((len(splats), _COLUMN_COUNT), np.float32)
    _compute_ellipsoids(
        splats.means,
        splats.quats,
        splats.scales,
        splats.opacities,
        np.ascontiguousarray(rotation, np.float64),
        grid.origin_m,
        grid.cell_m,
        np.empty((3, 3)),
        ellipsoids,
    )
    centers = ellipsoids[:, CENTER_X : CENTER_Z + 1]
    extents = ellipsoids[:, EXTENT_X : EXTENT_Z + 1]
    is_inside = ((centers + extents >= 1) & (centers - extents < volume_end)).all(axis=1)
    ellipsoids = ellipsoids[(ellipsoids[:, OPACITY] > MIN_OPACITY) & is_inside]
    footprints = 4 * ellipsoids[:, EXTENT_X] * ellipsoids[:, EXTENT_Y]
    update_count = (footprints * (2 * ellipsoids[:, HALF_THICKNESS] + 2)).sum(dtype=float)
    if update_count > MAX_VOXEL_UPDATES:
        raise InputError(
            f"The Gaussians cover {update_count:.3g} voxels, over the limit of {MAX_VOXEL_UPDATES:,}. Lower the scale."
        )
    return ellipsoids


def bin_by_tile(
    centers: np.ndarray, extents: np.ndarray, end_xy: np.ndarray, tiles_per_row: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the 2D boxes that overlap each tile, concatenated, and each tile's start offset."""
    first_tiles = np.clip(centers - extents, 0, end_xy).astype(np.int32) // TILE_SIZE
    last_tiles = np.clip(centers + extents, 0, end_xy).astype(np.int32) // TILE_SIZE
    widths, depths = (last_tiles - first_tiles + 1).T
    tile_counts = widths * depths
    indices = np.repeat(np.arange(len(centers), dtype=np.int32), tile_counts)
    local_tiles = np.arange(len(indices)) - (np.cumsum(tile_counts) - tile_counts)[indices]
    offsets_y, offsets_x = np.divmod(local_tiles, widths[indices])
    tiles = (first_tiles[indices, 1] + offsets_y) * tiles_per_row + first_tiles[indices, 0] + offsets_x
    tile_starts = np.concatenate([[0], np.cumsum(np.bincount(tiles))])
    return indices[np.argsort(tiles, kind="stable")], tile_starts


@jit_helper
def compute_principal_axes(quat: np.ndarray, rotation: np.ndarray, axes: np.ndarray) -> None:
    """Write the world directions of a Gaussian's principal axes to the columns of the (3, 3) array `axes`."""
    w = quat[0]
    x = quat[1]
    y = quat[2]
    z = quat[3]
    for axis in range(3):
        r0 = rotation[axis, 0]
        r1 = rotation[axis, 1]
        r2 = rotation[axis, 2]
        axes[axis, 0] = r0 * (1 - 2 * (y * y + z * z)) + r1 * 2 * (x * y + w * z) + r2 * 2 * (x * z - w * y)
        axes[axis, 1] = r0 * 2 * (x * y - w * z) + r1 * (1 - 2 * (x * x + z * z)) + r2 * 2 * (y * z + w * x)
        axes[axis, 2] = r0 * 2 * (x * z + w * y) + r1 * 2 * (y * z - w * x) + r2 * (1 - 2 * (x * x + y * y))


@jit_kernel
def _compute_ellipsoids(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    rotation: np.ndarray,
    origin_m: np.ndarray,
    cell_m: float,
    axes: np.ndarray,
    ellipsoids: np.ndarray,
) -> None:
    """Write one row of `ellipsoids` per Gaussian. `axes` is a (3, 3) buffer for the principal axes, as columns."""
    for index in range(len(ellipsoids)):
        major_m = max(scales[index, 0], scales[index, 1], scales[index, 2])
        minor_m = min(scales[index, 0], scales[index, 1], scales[index, 2])
        median_m = scales[index, 0] + scales[index, 1] + scales[index, 2] - major_m - minor_m
        if not (minor_m <= MAX_MINOR_SIGMA_M and major_m <= MAX_MAJOR_SIGMA_M):
            continue
        ellipsoid = ellipsoids[index]
        compute_principal_axes(quats[index], rotation, axes)
        for axis in range(3):
            r0 = rotation[axis, 0]
            r1 = rotation[axis, 1]
            r2 = rotation[axis, 2]
            center_m = r0 * means[index, 0] + r1 * means[index, 1] + r2 * means[index, 2]
            ellipsoid[CENTER_X + axis] = (center_m - origin_m[axis]) / cell_m

        covariance_xx = BLUR_SIGMA**2
        covariance_yy = BLUR_SIGMA**2
        covariance_zz = 0.0
        covariance_xy = 0.0
        covariance_xz = 0.0
        covariance_yz = 0.0
        normal_z = 0.0
        for axis in range(3):
            variance = (scales[index, axis] / cell_m) ** 2
            axis_x = axes[0, axis]
            axis_y = axes[1, axis]
            axis_z = axes[2, axis]
            covariance_xx += variance * axis_x * axis_x
            covariance_yy += variance * axis_y * axis_y
            covariance_zz += variance * axis_z * axis_z
            covariance_xy += variance * axis_x * axis_y
            covariance_xz += variance * axis_x * axis_z
            covariance_yz += variance * axis_y * axis_z
            if scales[index, axis] == minor_m:
                normal_z = axis_z

        determinant = covariance_xx * covariance_yy - covariance_xy * covariance_xy
        dz_dx = (covariance_xz * covariance_yy - covariance_yz * covariance_xy) / determinant
        dz_dy = (covariance_yz * covariance_xx - covariance_xz * covariance_xy) / determinant
        conditional_variance_z = covariance_zz - dz_dx * covariance_xz - dz_dy * covariance_yz
        conic_scale = 1 / (determinant * SUPPORT_SIGMAS**2)
        ellipsoid[EXTENT_X] = SUPPORT_SIGMAS * math.sqrt(covariance_xx)
        ellipsoid[EXTENT_Y] = SUPPORT_SIGMAS * math.sqrt(covariance_yy)
        ellipsoid[EXTENT_Z] = SUPPORT_SIGMAS * math.sqrt(covariance_zz)
        ellipsoid[CONIC_XX] = covariance_yy * conic_scale
        ellipsoid[CONIC_XY] = -2 * covariance_xy * conic_scale
        ellipsoid[CONIC_YY] = covariance_xx * conic_scale
        ellipsoid[DZ_DX] = dz_dx
        ellipsoid[DZ_DY] = dz_dy
        ellipsoid[HALF_THICKNESS] = SUPPORT_SIGMAS * math.sqrt(max(conditional_variance_z, 1e-6))

        # The opacity is attenuated by the blur's gain in area, so that a tiny or thin Gaussian does not become a wall.
        blur_m = BLUR_SIGMA * cell_m
        attenuation = major_m / math.hypot(major_m, blur_m) * median_m / math.hypot(median_m, blur_m)
        opacity = opacities[index]
        is_flat = minor_m < min(0.01, 0.2 * median_m)
        if is_flat and abs(normal_z) < 0.26:
            opacity = min(GLASS_GAIN * opacity, 1.0)
        elif is_flat and abs(normal_z) > 0.9:
            opacity *= FLOOR_GAIN
        ellipsoid[OPACITY] = attenuation * opacity


@jit_kernel
def _accumulate_opacity(
    ellipsoids: np.ndarray,
    indices: np.ndarray,
    first_row: int,
    first_column: int,
    end_row: int,
    end_column: int,
    voxels: np.ndarray,
    layer_ranges: np.ndarray,
) -> None:
    """Add ellipsoids to one tile. Each voxel sums opacity and opacity-weighted surface height."""
    tile_start_row = max(first_row, 1)
    tile_end_row = min(first_row + TILE_SIZE, end_row)
    tile_start_column = max(first_column, 1)
    tile_end_column = min(first_column + TILE_SIZE, end_column)
    for index in indices:
        ellipsoid = ellipsoids[index]
        row_start = max(int(ellipsoid[CENTER_Y] - ellipsoid[EXTENT_Y]), tile_start_row)
        row_stop = min(int(ellipsoid[CENTER_Y] + ellipsoid[EXTENT_Y]) + 1, tile_end_row)
        column_start = max(int(ellipsoid[CENTER_X] - ellipsoid[EXTENT_X]), tile_start_column)
        column_stop = min(int(ellipsoid[CENTER_X] + ellipsoid[EXTENT_X]) + 1, tile_end_column)
        for row in range(row_start, row_stop):
            dy = row + 0.5 - ellipsoid[CENTER_Y]
            for column in range(column_start, column_stop):
                dx = column + 0.5 - ellipsoid[CENTER_X]
                falloff = 1 - (
                    ellipsoid[CONIC_XX] * dx * dx + ellipsoid[CONIC_XY] * dx * dy + ellipsoid[CONIC_YY] * dy * dy
                )
                if not falloff > 0:
                    continue
                center_z = ellipsoid[CENTER_Z] + ellipsoid[DZ_DX] * dx + ellipsoid[DZ_DY] * dy
                half_chord = ellipsoid[HALF_THICKNESS] * math.sqrt(falloff)
                first_layer = max(math.floor(center_z - half_chord - VERTICAL_PADDING), 0)
                last_layer = min(math.floor(center_z + half_chord + VERTICAL_PADDING), voxels.shape[2] - 1)
                layers = voxels[row - first_row, column - first_column]
                layer_range = layer_ranges[row - first_row, column - first_column]
                layer_range[0] = min(layer_range[0], first_layer)
                layer_range[1] = max(layer_range[1], last_layer)
                for layer in range(first_layer, last_layer + 1):
                    gap = max(abs(layer + 0.5 - center_z) - 0.5 - VERTICAL_PADDING, 0.0)
                    normalized_gap = gap / ellipsoid[HALF_THICKNESS]
                    opacity = ellipsoid[OPACITY] * max(falloff - normalized_gap * normalized_gap, 0.0)
                    layers[layer, 0] += opacity
                    layers[layer, 1] += opacity * min(center_z + 0.5 * half_chord, layer + 1.0)


@jit_kernel
def _extract_runs(
    voxels: np.ndarray, layer_ranges: np.ndarray, first_row: int, first_column: int, runs: np.ndarray
) -> int:
    """Write the row, column, bottom and top of each solid run of a tile, clear its voxels, and return the count."""
    run_count = 0
    for row in range(TILE_SIZE):
        for column in range(TILE_SIZE):
            layers = voxels[row, column]
            is_in_run = False
            for layer in range(layer_ranges[row, column, 0], layer_ranges[row, column, 1] + 1):
                is_solid = layers[layer, 0] >= SOLID_OPACITY
                if is_solid and not is_in_run:
                    runs[run_count, 0] = first_row + row
                    runs[run_count, 1] = first_column + column
                    runs[run_count, 2] = layer + VERTICAL_PADDING
                    run_count += 1
                if is_solid:
                    top = max(layers[layer, 1] / layers[layer, 0], layer - 1.0)
                    runs[run_count - 1, 2] = min(runs[run_count - 1, 2], top)
                    runs[run_count - 1, 3] = top
                layers[layer, 0] = 0
                layers[layer, 1] = 0
                is_in_run = is_solid
    return run_count
