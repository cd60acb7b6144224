"""Scans of box-shaped rooms and terrain, whose dimensions are known exactly."""

import numpy as np
from scans.scan_fixtures import concatenate_splats, create_splats, sample_plane


def sample_wall(rng, start_xy, end_xy, bottom_m, top_m, density_per_m2):
    edge = (*np.subtract(end_xy, start_xy), 0)
    return sample_plane(rng, (*start_xy, bottom_m), edge, (0, 0, top_m - bottom_m), density_per_m2)


def sample_box(rng, min_xy, size_m, density_per_m2):
    """Return the top, then the four sides, of a box that stands on z = 0."""
    width_m, depth_m, height_m = size_m
    corners = np.add(min_xy, [(0, 0), (width_m, 0), (width_m, depth_m), (0, depth_m)])
    top = sample_plane(rng, (*min_xy, height_m), (width_m, 0, 0), (0, depth_m, 0), density_per_m2)
    return [
        top,
        *(sample_wall(rng, corners[index - 1], corners[index], 0, height_m, density_per_m2) for index in range(4)),
    ]


def create_bedroom(seed, *, is_furnished=True):
    """Return a closed 4.5 x 4 m room whose ceiling has more Gaussians than its floor."""
    rng = np.random.default_rng(seed)
    parts = sample_box(rng, (0, 0), (4.5, 4, 2.6), 60)
    parts.append(sample_plane(rng, (0, 0, 0), (4.5, 0, 0), (0, 4, 0), 45))
    if is_furnished:
        parts += sample_box(rng, (0.4, 1.0), (2.0, 1.6, 0.65), 60)
        parts += sample_box(rng, (3.2, 0.5), (0.7, 1.4, 0.8), 60)
    return concatenate_splats(*parts)


def create_room_row(door_widths_m, *, ceiling_height_m=2.6, door_height_m=2.05, density_per_m2=250):
    """Return 3 x 3 m rooms along x. Door i is in the wall at x = 3 (i + 1), centred on y = 1."""
    rng = np.random.default_rng(0)
    length_m = 3 * (len(door_widths_m) + 1)
    parts = sample_box(rng, (0, 0), (length_m, 3, ceiling_height_m), density_per_m2)
    parts.append(sample_plane(rng, (0, 0, 0), (length_m, 0, 0), (0, 3, 0), density_per_m2))
    for index, width_m in enumerate(door_widths_m):
        x_m = 3 * (index + 1)
        left_xy = (x_m, 1 - width_m / 2)
        right_xy = (x_m, 1 + width_m / 2)
        parts.append(sample_wall(rng, (x_m, 0), left_xy, 0, ceiling_height_m, density_per_m2))
        parts.append(sample_wall(rng, right_xy, (x_m, 3), 0, ceiling_height_m, density_per_m2))
        parts.append(sample_wall(rng, left_xy, right_xy, door_height_m, ceiling_height_m, density_per_m2))
    return concatenate_splats(*parts)


def create_grassy_mound(seed):
    """Return a shed on a 30 m mound of upright blades, none of which has a vertical normal."""
    rng = np.random.default_rng(seed)
    points_xy = rng.uniform(-15, 15, (4000, 2))
    points_xy = points_xy[np.abs(points_xy).max(axis=1) > 3]
    heights_m = 2 * np.exp(-np.square(points_xy).sum(axis=1) / 150) - 1.8 + rng.normal(0, 0.03, len(points_xy))
    grass = create_splats(np.column_stack([points_xy, heights_m]), (0.005, 0.05, 0.1), 0.8)
    return concatenate_splats(grass, *sample_box(rng, (-3, -3), (6, 6, 4), 20))
