"""The Gaussians that training leaves away from any surface."""

import numpy as np
from numpy.random import Generator

from wandersplat.datasets.generated.geometry import Box, compute_floor_areas, sample_floor_boxes
from wandersplat.datasets.generated.quaternions import Axis, create_axis_quats, multiply_quats
from wandersplat.datasets.generated.splat_statistics import GaussianBatch, SplatStatistics

_MIN_GAUSSIANS_PER_SUBFLOOR_OUTLIER = 40
_SUBFLOOR_CLUSTER_STD_M = 0.45
_SUBFLOOR_MIN_DEPTH_M = 0.25
_SUBFLOOR_MEAN_EXTRA_DEPTH_M = 0.35

_GAUSSIANS_PER_FLOATER = 1500
_FLOATER_HEIGHT_RANGE_M = (0.2, 2.5)
_FLOATER_OPACITY_FACTOR = 0.06

_GAUSSIANS_PER_BACKGROUND_OUTLIER = 2000
# With this distance to the scene, the background is behind every surface from every viewpoint.
_BACKGROUND_CLEARANCE_M = 70
_MIN_BACKGROUND_THICKNESS_M = 10
_BACKGROUND_ELEVATION_RANGE_RAD = (-0.25, 0.03)

_FOREGROUND_MEDIAN_SCALE_M = 0.03
_FOREGROUND_SCALE_LOG_STD = 0.5
_MINOR_TO_MAJOR_RATIO_RANGE = (0.1, 0.7)
_NORMAL_TO_MAJOR_RATIO_RANGE = (0.005, 0.1)
_OPACITY_RANGE = (0.1, 1)
_BASE_COLOR = np.array([[0.5], [0.52], [0.45]])
_BRIGHTNESS_RANGE = (0.7, 1.2)


def sample_outliers(
    rng: Generator, floors: list[Box], statistics: SplatStatistics, scene_gaussian_count: int
) -> GaussianBatch:
    """Sample clusters below the floor, nearly transparent floaters above it, and a distant background shell.

    Args:
        rng: Source of all random values.
        floors: The floor boxes, in the layout frame.
        statistics: Density, size and distance of the outliers.
        scene_gaussian_count: Number of Gaussians in the scene, outliers included.

    Returns:
        The outliers, which are less than 3% of `scene_gaussian_count`.
    """
    floor_boxes = np.array(floors)
    floor_area_m2 = compute_floor_areas(floor_boxes).sum()
    max_subfloor_count = scene_gaussian_count // _MIN_GAUSSIANS_PER_SUBFLOOR_OUTLIER
    subfloor_count = min(max_subfloor_count, int(statistics.subfloor_outliers_per_m2 * floor_area_m2))
    floater_count = scene_gaussian_count // _GAUSSIANS_PER_FLOATER
    background_count = scene_gaussian_count // _GAUSSIANS_PER_BACKGROUND_OUTLIER
    foreground_count = subfloor_count + floater_count
    outlier_count = foreground_count + background_count

    subfloor_means_m = _sample_subfloor_means(rng, floor_boxes, statistics, subfloor_count)
    floater_means_m = _sample_floor_points(rng, floor_boxes, floater_count)
    floater_means_m[:, 2] += rng.uniform(*_FLOATER_HEIGHT_RANGE_M, floater_count)
    # The exponents give long tails: few background Gaussians are far into the shell, and only those are large.
    shell_fractions = np.linspace(1, 0, background_count) ** 4
    background_scales_m = statistics.max_scale_m * (0.05 + 0.95 * shell_fractions**8)
    background_means_m = _sample_background_means(rng, floor_boxes, statistics, shell_fractions)
    means_m = np.concatenate([subfloor_means_m, floater_means_m, background_means_m]).T

    foreground_scales_m = rng.lognormal(np.log(_FOREGROUND_MEDIAN_SCALE_M), _FOREGROUND_SCALE_LOG_STD, foreground_count)
    major_scales_m = np.concatenate([foreground_scales_m, background_scales_m])
    minor_ratios = rng.uniform(*_MINOR_TO_MAJOR_RATIO_RANGE, outlier_count)
    normal_ratios = rng.uniform(*_NORMAL_TO_MAJOR_RATIO_RANGE, outlier_count)
    scales_m = major_scales_m * np.stack([np.ones(outlier_count), minor_ratios, normal_ratios])

    opacities = rng.uniform(*_OPACITY_RANGE, outlier_count)
    opacities[subfloor_count:foreground_count] *= _FLOATER_OPACITY_FACTOR
    quats = _sample_orientations(rng, outlier_count)
    colors = rng.uniform(*_BRIGHTNESS_RANGE, outlier_count) * _BASE_COLOR
    return GaussianBatch(means_m, quats, scales_m, opacities, colors)


def _sample_floor_points(rng: Generator, floor_boxes: np.ndarray, count: int) -> np.ndarray:
    boxes = sample_floor_boxes(rng, floor_boxes, count)
    return rng.uniform(boxes[:, :3], boxes[:, 3:])


def _sample_subfloor_means(
    rng: Generator, floor_boxes: np.ndarray, statistics: SplatStatistics, count: int
) -> np.ndarray:
    cluster_count = count // statistics.subfloor_outliers_per_cluster + 1
    cluster_centers_m = _sample_floor_points(rng, floor_boxes, cluster_count)
    cluster_indices = rng.integers(cluster_count, size=count)
    means_m = cluster_centers_m[cluster_indices] + rng.normal(0, _SUBFLOOR_CLUSTER_STD_M, (count, 3))
    means_m[:, 2] = -_SUBFLOOR_MIN_DEPTH_M - rng.exponential(_SUBFLOOR_MEAN_EXTRA_DEPTH_M, count)
    return means_m


def _sample_background_means(
    rng: Generator, floor_boxes: np.ndarray, statistics: SplatStatistics, shell_fractions: np.ndarray
) -> np.ndarray:
    """Return (N, 3) points in a spherical shell, at the (N,) `shell_fractions` of its thickness."""
    scene_min_m = floor_boxes[:, :3].min(axis=0)
    scene_max_m = floor_boxes[:, 3:].max(axis=0)
    scene_center_m = (scene_min_m + scene_max_m) / 2
    inner_radius_m = 0.5 * float(np.linalg.norm(scene_max_m - scene_min_m)) + _BACKGROUND_CLEARANCE_M
    thickness_m = max(statistics.max_distance_m - inner_radius_m, _MIN_BACKGROUND_THICKNESS_M)
    distances_m = inner_radius_m + shell_fractions * thickness_m

    azimuths_rad = rng.uniform(0, 2 * np.pi, len(shell_fractions))
    elevations_rad = rng.uniform(*_BACKGROUND_ELEVATION_RANGE_RAD, len(shell_fractions))
    directions_x = np.cos(azimuths_rad) * np.cos(elevations_rad)
    directions_y = np.sin(azimuths_rad) * np.cos(elevations_rad)
    directions = np.stack([directions_x, directions_y, np.sin(elevations_rad)], axis=1)
    return scene_center_m + distances_m[:, None] * directions


def _sample_orientations(rng: Generator, count: int) -> np.ndarray:
    """Return (4, count) float32 quaternions with uniformly distributed Z-X-Z Euler angles."""
    yaws_rad, tilts_rad, rolls_rad = rng.uniform(0, 2 * np.pi, (3, count)).astype(np.float32)
    plane_quats = multiply_quats(create_axis_quats(Axis.Z, yaws_rad), create_axis_quats(Axis.X, tilts_rad))
    return multiply_quats(plane_quats, create_axis_quats(Axis.Z, rolls_rad))
