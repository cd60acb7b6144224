"""A sparse voxel grid of a scan's opacity and level of detail, and rays through it.

A voxel sums the cross-sections of its Gaussians, which gives its opacity, and their number, which gives the spacing of
its detail. Rays through the grid estimate the blur of thousands of panoramas in the time that rendering takes for ten.
"""

import math
from typing import NamedTuple

import numpy as np

from wandersplat.navmesh.jit import jit_helper, jit_kernel
from wandersplat.splats import Splats
from wandersplat.splats.gaussians import SH_C0

BLOCK_SIDE = 4  # Voxels are allocated in cubic blocks.
SAMPLES_PER_VOXEL_FACE = 6  # A large Gaussian is divided into this many samples per voxel face of its cross-section.
MAX_SAMPLES_PER_GAUSSIAN = 2048
MIN_TRANSMITTANCE = 0.05
# Every capture is blurred from very near, so nearer surfaces are judged as if they were at this distance.
MIN_VIEW_DISTANCE_M = 1.0
# The nearest floor in a level view is at this distance. With this minimum, a doorway is judged like an open space.
MIN_CAPTURE_DISTANCE_M = 2.5
MIN_CONTENT_DISTANCE_M = 0.5
# A plain wall needs few Gaussians, and looks right. It is opaque, thin, vertical, coplanar and of one colour.
PLAIN_CONTRAST = 0.05  # The standard deviation of luminance at which a voxel is 37% plain.
PLAIN_THICKNESS_M = 0.05  # Likewise, for the smallest sigma of a Gaussian.
PLAIN_LOG_BLUR = math.log(math.radians(1.0))

# The sums in a voxel. The last four are weighted by cross-section. The wall terms are the cosine and sine of twice the
# azimuth of a Gaussian's normal, so they add up only for parallel, vertical Gaussians.
SUM_COUNT = 6
CROSS_SECTION, COUNT, LUMINANCE, SQUARED_LUMINANCE, WALL_COSINE, WALL_SINE = range(SUM_COUNT)
VOXEL_OPACITY, LOG_SPACING, PLAINNESS = range(3)  # The properties of a voxel.
OPACITY, LOG_BLUR, LOG_CAPTURE_BLUR, CONTENT = range(4)  # The properties of a ray.


class DetailVolume(NamedTuple):
    """The grid. Block 0 is empty, and stands for all the blocks that are not allocated."""

    corner_m: np.ndarray  # (3,) world position of the minimum corner
    voxel_m: float
    block_indices: np.ndarray  # (X, Y, Z) int32
    voxels: np.ndarray  # (blocks * BLOCK_SIDE³, 3) float32 VOXEL_OPACITY, LOG_SPACING in metres, and PLAINNESS


def build_detail_volume(
    splats: Splats, splats_to_world: np.ndarray, min_corner_m: np.ndarray, max_corner_m: np.ndarray, voxel_m: float
) -> DetailVolume:
    """Accumulate the Gaussians inside a box.

    Args:
        splats: Gaussians in metres.
        splats_to_world: (4, 4) rigid transform from their frame to the world.
        min_corner_m: (3,) minimum corner of the box.
        max_corner_m: (3,) maximum corner of the box.
        voxel_m: The side of a voxel.
    """
    block_indices = np.zeros(np.ceil((max_corner_m - min_corner_m) / (BLOCK_SIDE * voxel_m)).astype(int), np.int32)
    splats_to_grid = np.column_stack([splats_to_world[:3, :3], splats_to_world[:3, 3] - min_corner_m]) / voxel_m
    luminances = np.clip(0.5 + SH_C0 * np.einsum("ij->i", splats.sh[:, 0]) / 3, 0, 1)
    normal_samples = np.random.default_rng(0).standard_normal((2 * MAX_SAMPLES_PER_GAUSSIAN, 3))
    gaussians = (splats.means, splats.quats, splats.scales, splats.opacities, luminances)
    arguments = (*gaussians, splats_to_grid, voxel_m, normal_samples, block_indices)
    block_count = _accumulate_gaussians(*arguments, np.zeros((0, SUM_COUNT), np.float32))
    sums = np.zeros((block_count * BLOCK_SIDE**3, SUM_COUNT), np.float32)
    _accumulate_gaussians(*arguments, sums)
    return DetailVolume(min_corner_m, voxel_m, block_indices, _compute_voxel_properties(sums, voxel_m))


def _compute_voxel_properties(sums: np.ndarray, voxel_m: float) -> np.ndarray:
    voxels = np.zeros((len(sums), 3), np.float32)
    occupied = np.flatnonzero(sums[:, COUNT])
    cross_sections, counts, *weighted_sums = sums[occupied].T
    luminances, squared_luminances, wall_cosines, wall_sines = np.array(weighted_sums) / cross_sections
    opacities = -np.expm1(-cross_sections)
    variances = np.maximum(squared_luminances - luminances**2, 0)
    coplanarities = np.hypot(wall_cosines, wall_sines)
    voxels[occupied, VOXEL_OPACITY] = opacities
    voxels[occupied, LOG_SPACING] = np.log(voxel_m * np.sqrt(opacities / counts))
    voxels[occupied, PLAINNESS] = (opacities * coplanarities) ** 4 * np.exp(-variances / PLAIN_CONTRAST**2)
    return voxels


@jit_helper
def _get_voxel_offset(x: int, y: int, z: int) -> int:
    return (x % BLOCK_SIDE * BLOCK_SIDE + y % BLOCK_SIDE) * BLOCK_SIDE + z % BLOCK_SIDE


@jit_helper
def _is_inside(block_indices: np.ndarray, x: float, y: float, z: float) -> bool:
    size_x, size_y, size_z = block_indices.shape
    return 0 <= x < size_x * BLOCK_SIDE and 0 <= y < size_y * BLOCK_SIDE and 0 <= z < size_z * BLOCK_SIDE


@jit_helper
def _compute_dot_product(row: np.ndarray, vector: tuple[float, float, float]) -> float:
    return row[0] * vector[0] + row[1] * vector[1] + row[2] * vector[2]


@jit_helper
def _rotate_vector(quat: np.ndarray, x: float, y: float, z: float) -> tuple[float, float, float]:
    cross_x = 2 * (quat[2] * z - quat[3] * y)
    cross_y = 2 * (quat[3] * x - quat[1] * z)
    cross_z = 2 * (quat[1] * y - quat[2] * x)
    return (
        x + quat[0] * cross_x + quat[2] * cross_z - quat[3] * cross_y,
        y + quat[0] * cross_y + quat[3] * cross_x - quat[1] * cross_z,
        z + quat[0] * cross_z + quat[1] * cross_y - quat[2] * cross_x,
    )


@jit_kernel
def _accumulate_gaussians(
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    luminances: np.ndarray,
    splats_to_grid: np.ndarray,
    voxel_m: float,
    normal_samples: np.ndarray,
    block_indices: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Add the Gaussians to `sums`. If `sums` is empty, fill `block_indices` instead, and return the block count."""
    block_count = 1
    for index in range(len(means)):
        scale_x = scales[index, 0]
        scale_y = scales[index, 1]
        scale_z = scales[index, 2]
        thin_axis = 0 if scale_x <= min(scale_y, scale_z) else 1 if scale_y <= scale_z else 2
        # The unit of a cross-section is one voxel face.
        cross_section = 2 * math.pi * max(scale_x * scale_y, scale_y * scale_z, scale_z * scale_x) / voxel_m**2
        if not 1e-9 < cross_section * opacities[index] < 1e9:
            continue
        sample_count = int(min(1 + SAMPLES_PER_VOXEL_FACE * cross_section, MAX_SAMPLES_PER_GAUSSIAN))
        count = opacities[index] / sample_count
        weight = count * cross_section
        normal = _rotate_vector(quats[index], 1.0 * (thin_axis == 0), 1.0 * (thin_axis == 1), 1.0 * (thin_axis == 2))
        normal_x = voxel_m * _compute_dot_product(splats_to_grid[0], normal)
        normal_y = voxel_m * _compute_dot_product(splats_to_grid[1], normal)
        wall_weight = weight * math.exp(-((scales[index, thin_axis] / PLAIN_THICKNESS_M) ** 2))
        for sample_index in range(sample_count):
            sample = normal_samples[index % MAX_SAMPLES_PER_GAUSSIAN + sample_index]
            x, y, z = _rotate_vector(quats[index], scale_x * sample[0], scale_y * sample[1], scale_z * sample[2])
            point = (x + means[index, 0], y + means[index, 1], z + means[index, 2])
            grid_x = _compute_dot_product(splats_to_grid[0], point) + splats_to_grid[0, 3]
            grid_y = _compute_dot_product(splats_to_grid[1], point) + splats_to_grid[1, 3]
            grid_z = _compute_dot_product(splats_to_grid[2], point) + splats_to_grid[2, 3]
            if not _is_inside(block_indices, grid_x, grid_y, grid_z):
                continue
            block = (int(grid_x) // BLOCK_SIDE, int(grid_y) // BLOCK_SIDE, int(grid_z) // BLOCK_SIDE)
            if block_indices[block] == 0:
                block_indices[block] = block_count
                block_count += 1
            if len(sums) == 0:
                continue
            voxel = block_indices[block] * BLOCK_SIDE**3 + _get_voxel_offset(int(grid_x), int(grid_y), int(grid_z))
            sums[voxel, CROSS_SECTION] += weight
            sums[voxel, COUNT] += count
            sums[voxel, LUMINANCE] += weight * luminances[index]
            sums[voxel, SQUARED_LUMINANCE] += weight * luminances[index] ** 2
            sums[voxel, WALL_COSINE] += wall_weight * (normal_x**2 - normal_y**2)
            sums[voxel, WALL_SINE] += wall_weight * 2 * normal_x * normal_y
    return block_count


def trace_rays(volume: DetailVolume, origins_m: np.ndarray, directions: np.ndarray, range_m: float) -> np.ndarray:
    """Trace (R, 3) unit `directions` from each of (B, 3) `origins_m`, up to `range_m`.

    Returns:
        (B, R, 4) float32. OPACITY is the ray's total. LOG_BLUR is the logarithm of the angular spacing of detail in
        radians, summed over the visible voxels and weighted by their contributions to that total. LOG_CAPTURE_BLUR is
        the same, but with no surface nearer than `MIN_CAPTURE_DISTANCE_M`. CONTENT is the part of the total
        that is neither a plain wall nor nearer than `MIN_CONTENT_DISTANCE_M`.
    """
    distances_m = np.arange(0.5 * volume.voxel_m, range_m, volume.voxel_m)
    log_distances = np.log(np.maximum(distances_m[:, None], [MIN_VIEW_DISTANCE_M, MIN_CAPTURE_DISTANCE_M]))
    origins = (origins_m - volume.corner_m) / volume.voxel_m
    rays = np.zeros((len(origins), len(directions), 4), np.float32)
    _trace_rays(volume.block_indices, volume.voxels, origins, directions, distances_m, log_distances, rays)
    return rays


@jit_kernel
def _trace_rays(
    block_indices: np.ndarray,
    voxels: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    distances_m: np.ndarray,
    log_distances: np.ndarray,
    rays: np.ndarray,
) -> None:
    for origin_index in range(len(origins)):
        for ray_index in range(len(directions)):
            transmittance = 1.0
            ray = rays[origin_index, ray_index]
            for step in range(len(log_distances)):
                x = origins[origin_index, 0] + (step + 0.5) * directions[ray_index, 0]
                y = origins[origin_index, 1] + (step + 0.5) * directions[ray_index, 1]
                z = origins[origin_index, 2] + (step + 0.5) * directions[ray_index, 2]
                if transmittance < MIN_TRANSMITTANCE or not _is_inside(block_indices, x, y, z):
                    break
                block_index = block_indices[int(x) // BLOCK_SIDE, int(y) // BLOCK_SIDE, int(z) // BLOCK_SIDE]
                if block_index == 0:
                    continue
                voxel = block_index * BLOCK_SIDE**3 + _get_voxel_offset(int(x), int(y), int(z))
                if voxels[voxel, VOXEL_OPACITY] == 0:
                    continue
                weight = transmittance * voxels[voxel, VOXEL_OPACITY]
                plainness = voxels[voxel, PLAINNESS]
                for channel in (LOG_BLUR, LOG_CAPTURE_BLUR):
                    log_blur = voxels[voxel, LOG_SPACING] - log_distances[step, channel - LOG_BLUR]
                    ray[channel] += weight * (log_blur - plainness * max(log_blur - PLAIN_LOG_BLUR, 0.0))
                ray[CONTENT] += weight * (plainness < 0.5) * (distances_m[step] >= MIN_CONTENT_DISTANCE_M)
                transmittance -= weight
            ray[OPACITY] = 1 - transmittance
