"""Print the statistics of generated scenes beside those of two real captures.

python benchmarks/scene_statistics.py [flat street block] [--seed 0] [--views 32]
"""

import argparse
import time
from typing import NamedTuple

import numba
import numpy as np
from rich.console import Console
from rich.table import Table
from scipy.spatial.transform import Rotation

from wandersplat.datasets.generated import generate
from wandersplat.datasets.generated.generator import EYE_HEIGHT_M
from wandersplat.render import level_poses

WIDTH_PX = 480
HEIGHT_PX = 360
FOCAL_PX = 257.07
HEADINGS_PER_POSITION = 4  # With one heading, the visible fraction needs hundreds of views to converge.

NEAR_PLANE_M = 0.01
FRUSTUM_MARGIN_SIGMAS = 6
JACOBIAN_CLAMP_IMAGE_SIZES = 0.65
DILATION_PX2 = 0.3

TILE_PX = 8
MACRO_TILE_PX = 128
BLEND_GROUP_SIZE = 32
MAX_EXPONENT = 6
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
OPAQUE_TRANSMITTANCE = 1e-3

FLOOR_SAMPLE_COUNT = 1500
FLOOR_SAMPLE_HALF_SIDE_M = 0.5
FLOOR_TOLERANCE_M = 0.12
SUBFLOOR_MIN_DEPTH_M = 0.2
OBSTACLE_MIN_HEIGHT_M = 0.2
OBSTACLE_MAX_HEIGHT_M = 1.5
OBSTACLE_MIN_GAUSSIAN_COUNT = 10

SHAPE_PERCENTILES = (10, 50, 90, 99)
TILE_PERCENTILES = (50, 99, 100)
FLOOR_PERCENTILES = (10, 50, 90)


class TableRow(NamedTuple):
    """The title of a statistic, and its values in captures of an apartment (1.49 M Gaussians) and a street (0.83 M)."""

    title: str
    real_apartment: str = ""
    real_street: str = ""


TABLE_ROWS = {
    "major_scale_mm": TableRow("Largest sigma, mm (10/50/90/99%)", "19 / 40 / 77 / 227", "32 / 76 / 302 / 1194"),
    "minor_scale_mm": TableRow("Middle sigma, mm", "6 / 20 / 50 / 139", "10 / 32 / 152 / 663"),
    "normal_scale_mm": TableRow("Smallest sigma, mm", "0.1 / 1.6 / 10 / 34", "0.0 / 1.0 / 13 / 66"),
    "opacity": TableRow("Opacity", "0.12 / 0.69 / 1 / 1", "0.29 / 0.96 / 1 / 1"),
    "extremes_m": TableRow("Maximum sigma / maximum distance, m", "11 / 220", "13 / 140"),
    "visible_percent": TableRow("Visible Gaussians, %"),
    "tile_entry_percent": TableRow("Entries in 128 px tiles, % of Gaussians", "33", "21"),
    "mean_blend_count": TableRow("Blended per tile, mean", "190", "190"),
    "blend_count": TableRow("Blended per tile (50/99/100%)", real_street="long-tailed"),
    "opaque_tile_percent": TableRow("Opaque tiles, %"),
    "floor_density": TableRow("Means per m² of floor (10/50/90%)", "51 / 680 / 1176", "31 / 372 / 596"),
    "subfloor_density": TableRow("Outliers per m² below the floor", "0 / 5 / 20", "0 / 5 / 36"),
}


def project_gaussians(splats, world_to_camera):
    """Project the Gaussians that overlap the image, sorted from near to far.

    Args:
        splats: The Gaussians, in the world frame.
        world_to_camera: (4, 4) camera pose.

    Returns:
        (N, 2) means in pixels, (N, 2, 2) covariances in square pixels, (N,) opacities, and (N, 4) inclusive pixel
        bounding boxes as x_min, y_min, x_max, y_max.
    """
    image_size_px = np.array([WIDTH_PX, HEIGHT_PX])
    rotation = world_to_camera[:3, :3]
    points_m = splats.means @ rotation.T + world_to_camera[:3, 3]

    # A conservative frustum test avoids projecting most invisible Gaussians.
    max_lateral_offsets_m = points_m[:, 2] + FRUSTUM_MARGIN_SIGMAS * splats.scales.max(axis=1)
    is_in_frustum = (points_m[:, 2] > NEAR_PLANE_M) & (np.abs(points_m[:, 0]) < max_lateral_offsets_m)
    indices = np.flatnonzero(is_in_frustum & (splats.opacities > MIN_ALPHA))
    indices = indices[np.argsort(points_m[indices, 2])]
    depths_m = points_m[indices, 2]
    normalized_points = points_m[indices, :2] / depths_m[:, None]
    means_px = FOCAL_PX * normalized_points + image_size_px / 2
    opacities = splats.opacities[indices]

    clamp_limits = JACOBIAN_CLAMP_IMAGE_SIZES * image_size_px / FOCAL_PX
    jacobians = np.zeros((len(indices), 2, 3))
    jacobians[:, :, :2] = np.eye(2)
    jacobians[:, :, 2] = -np.clip(normalized_points, -clamp_limits, clamp_limits)
    quats_xyzw = splats.quats[indices][:, [1, 2, 3, 0]]
    axes_m = Rotation.from_quat(quats_xyzw).as_matrix() * splats.scales[indices, None]
    axes_px = (FOCAL_PX / depths_m)[:, None, None] * jacobians @ rotation @ axes_m
    covariances_px2 = axes_px @ axes_px.transpose(0, 2, 1) + DILATION_PX2 * np.eye(2)

    variances_px2 = covariances_px2[:, [0, 1], [0, 1]]
    radii_px = np.sqrt(2 * np.log(opacities / MIN_ALPHA)[:, None] * variances_px2)
    min_pixels = np.maximum(np.ceil(means_px - radii_px - 0.5), 0)
    max_pixels = np.minimum(np.floor(means_px + radii_px - 0.5), image_size_px - 1)
    is_visible = (min_pixels <= max_pixels).all(axis=1)
    boxes_px = np.hstack([min_pixels, max_pixels])[is_visible].astype(int)
    return means_px[is_visible], covariances_px2[is_visible], opacities[is_visible], boxes_px


@numba.njit(cache=True)
def blend_tile(transmittance, tile_row, tile_column, mean_px, covariance_px2, opacity):
    """Blend one Gaussian into a tile of the (H, W) `transmittance`, and return the tile's maximum transmittance."""
    variance_x = covariance_px2[0, 0]
    covariance_xy = covariance_px2[0, 1]
    variance_y = covariance_px2[1, 1]
    determinant = variance_x * variance_y - covariance_xy * covariance_xy
    max_transmittance = 0.0
    for y in range(tile_row * TILE_PX, (tile_row + 1) * TILE_PX):
        for x in range(tile_column * TILE_PX, (tile_column + 1) * TILE_PX):
            dx = x + 0.5 - mean_px[0]
            dy = y + 0.5 - mean_px[1]
            exponent = (variance_y * dx * dx - 2 * covariance_xy * dx * dy + variance_x * dy * dy) / (2 * determinant)
            alpha = opacity * np.exp(-exponent) if exponent < MAX_EXPONENT else 0.0
            if alpha >= MIN_ALPHA:
                transmittance[y, x] *= 1 - min(alpha, MAX_ALPHA)
            max_transmittance = max(max_transmittance, transmittance[y, x])
    return max_transmittance


@numba.njit(cache=True)
def count_blended_gaussians(means_px, covariances_px2, opacities, boxes_px):
    """Blend the results of `project_gaussians`, and count the Gaussians that each tile processes until it is opaque.

    Returns:
        The counts, rounded up to multiples of `BLEND_GROUP_SIZE`, and whether each tile became opaque. Both have the
        shape (tile rows, tile columns).
    """
    blend_counts = np.zeros((HEIGHT_PX // TILE_PX, WIDTH_PX // TILE_PX), np.int64)
    is_opaque = np.zeros(blend_counts.shape, np.bool_)
    transmittance = np.ones((HEIGHT_PX, WIDTH_PX))
    for index in range(len(means_px)):
        x_min, y_min, x_max, y_max = boxes_px[index]
        for tile_row in range(y_min // TILE_PX, y_max // TILE_PX + 1):
            for tile_column in range(x_min // TILE_PX, x_max // TILE_PX + 1):
                if is_opaque[tile_row, tile_column]:
                    continue
                blend_counts[tile_row, tile_column] += 1
                max_transmittance = blend_tile(
                    transmittance, tile_row, tile_column, means_px[index], covariances_px2[index], opacities[index]
                )
                is_opaque[tile_row, tile_column] = max_transmittance <= OPAQUE_TRANSMITTANCE
    group_counts = (blend_counts + BLEND_GROUP_SIZE - 1) // BLEND_GROUP_SIZE
    return group_counts * BLEND_GROUP_SIZE, is_opaque


def measure_gaussian_statistics(splats):
    """Return the values of the `TABLE_ROWS` that describe sizes, opacities and distances."""
    normal_scales_mm, minor_scales_mm, major_scales_mm = 1000 * np.sort(splats.scales, axis=1).T
    distances_m = np.linalg.norm(splats.means - np.median(splats.means, axis=0), axis=1)
    return {
        "major_scale_mm": np.percentile(major_scales_mm, SHAPE_PERCENTILES),
        "minor_scale_mm": np.percentile(minor_scales_mm, SHAPE_PERCENTILES),
        "normal_scale_mm": np.percentile(normal_scales_mm, SHAPE_PERCENTILES),
        "opacity": np.percentile(splats.opacities, SHAPE_PERCENTILES),
        "extremes_m": [splats.scales.max(), distances_m.max()],
    }


def measure_view_statistics(generated_scene, seed, view_count):
    """Return the values of the `TABLE_ROWS` that describe the rendering workload of `view_count` random views."""
    splats = generated_scene.splats
    eye_positions_m, base_headings_rad = generated_scene.eye_poses(view_count // HEADINGS_PER_POSITION, seed)
    heading_offsets_rad = np.linspace(0, 2 * np.pi, HEADINGS_PER_POSITION, endpoint=False)
    headings_rad = (base_headings_rad[:, None] + heading_offsets_rad).ravel()
    poses = level_poses(eye_positions_m.repeat(HEADINGS_PER_POSITION, axis=0), headings_rad)

    visible_counts = []
    tile_entry_counts = []
    blend_counts = []
    opaque_masks = []
    for world_to_camera in poses:
        means_px, covariances_px2, opacities, boxes_px = project_gaussians(splats, world_to_camera)
        visible_counts.append(len(boxes_px))
        macro_tile_spans = boxes_px[:, 2:] // MACRO_TILE_PX - boxes_px[:, :2] // MACRO_TILE_PX + 1
        tile_entry_counts.append(np.prod(macro_tile_spans, axis=1).sum())
        view_blend_counts, is_opaque = count_blended_gaussians(means_px, covariances_px2, opacities, boxes_px)
        blend_counts.append(view_blend_counts)
        opaque_masks.append(is_opaque)
    return {
        "visible_percent": [100 * np.mean(visible_counts) / len(splats)],
        "tile_entry_percent": [100 * np.mean(tile_entry_counts) / len(splats)],
        "mean_blend_count": [np.mean(blend_counts)],
        "blend_count": np.percentile(blend_counts, TILE_PERCENTILES),
        "opaque_tile_percent": [100 * np.mean(opaque_masks)],
    }


def measure_floor_statistics(generated_scene, seed):
    """Return the values of the `TABLE_ROWS` that count Gaussians on and below obstacle-free square metres of floor."""
    eye_positions_m, _ = generated_scene.eye_poses(FLOOR_SAMPLE_COUNT, seed)
    floor_points_m = (eye_positions_m - (0, 0, EYE_HEIGHT_M)).astype(np.float32)
    means_m = generated_scene.splats.means
    sorted_means_m = means_m[np.argsort(means_m[:, 0])]
    sorted_x_m = np.ascontiguousarray(sorted_means_m[:, 0])

    floor_counts = []
    subfloor_counts = []
    for x, y, floor_z in floor_points_m:
        x_range_m = np.float32([x - FLOOR_SAMPLE_HALF_SIDE_M, x + FLOOR_SAMPLE_HALF_SIDE_M])
        start, stop = np.searchsorted(sorted_x_m, x_range_m)
        strip_means_m = sorted_means_m[start:stop]
        is_in_square = np.abs(strip_means_m[:, 1] - y) < FLOOR_SAMPLE_HALF_SIDE_M
        heights_m = strip_means_m[is_in_square, 2] - floor_z
        obstacle_count = np.count_nonzero((heights_m > OBSTACLE_MIN_HEIGHT_M) & (heights_m < OBSTACLE_MAX_HEIGHT_M))
        if obstacle_count < OBSTACLE_MIN_GAUSSIAN_COUNT:
            floor_counts.append(np.count_nonzero(np.abs(heights_m) <= FLOOR_TOLERANCE_M))
            subfloor_counts.append(np.count_nonzero(heights_m < -SUBFLOOR_MIN_DEPTH_M))
    return {
        "floor_density": np.percentile(floor_counts, FLOOR_PERCENTILES),
        "subfloor_density": np.percentile(subfloor_counts, FLOOR_PERCENTILES),
    }


def format_values(values):
    """Join values with slashes, as integers from 10 upward and with two significant digits below."""
    return " / ".join(f"{value:.0f}" if value >= 10 else f"{value:.2g}" for value in values)


def print_comparison(kind, seed, view_count):
    """Generate a scene of the default size, and print its statistics beside those of the matching real capture."""
    wall_start_s = time.perf_counter()
    cpu_start_s = time.process_time()
    generated_scene = generate(kind, seed=seed)
    wall_time_s = time.perf_counter() - wall_start_s
    cpu_time_s = time.process_time() - cpu_start_s

    statistics = measure_gaussian_statistics(generated_scene.splats)
    statistics |= measure_view_statistics(generated_scene, seed, view_count)
    statistics |= measure_floor_statistics(generated_scene, seed)
    title = f"{kind}: {len(generated_scene.splats):,} Gaussians in {wall_time_s:.1f} s ({cpu_time_s:.1f} s of CPU)"
    table = Table("", "Generated", "Real", title=title)
    for key, row in TABLE_ROWS.items():
        real_values = row.real_street if kind == "street" else row.real_apartment
        table.add_row(row.title, format_values(statistics[key]), real_values)
    Console(width=100).print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["flat", "street"], help="kinds of scene to generate")
    parser.add_argument("--seed", type=int, default=0, help="seed of the scenes and the views")
    parser.add_argument("--views", type=int, default=32, help=f"number of views, a multiple of {HEADINGS_PER_POSITION}")
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        print_comparison(kind, arguments.seed, arguments.views)


if __name__ == "__main__":
    main()
