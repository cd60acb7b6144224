"""The size of a scan, without its sky and its distant outliers. Nothing here depends on the scan's unit."""

import numpy as np

from wandersplat.splats import Splats

MAX_EXTENT_SAMPLES = 100_000
# The foreground ends where doubling the distance from the centre adds less than this fraction of the Gaussians.
MAX_GAP_FRACTION = 0.01
# A sky shell is a sphere that fits the outermost Gaussians, and is much larger than the bulk of the scene.
SHELL_FIT_FRACTION = 0.005
MIN_SHELL_FIT_COUNT = 20
MAX_SHELL_THICKNESS_RATIO = 0.03  # Of its radius.
MIN_SHELL_RADIUS_RATIO = 4.0  # To the median distance of the other Gaussians from their centre.


def compute_extent_m(splats_m: Splats, splats_to_world: np.ndarray) -> np.ndarray:
    """Return the (3,) size of a scene's foreground along the world axes, from the 0.5th to the 99.5th percentile.

    Args:
        splats_m: Gaussians in metres.
        splats_to_world: (3, 3) rotation from their frame to the world.
    """
    centers_m = splats_m.means[:: len(splats_m) // MAX_EXTENT_SAMPLES + 1] @ splats_to_world.T
    return np.ptp(np.quantile(centers_m[find_foreground(centers_m)], [0.005, 0.995], axis=0), axis=0)


def find_foreground(centers: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of (N, 3) centres, which is false for a sky shell and for outliers beyond an empty gap."""
    is_foreground = ~_find_sky_shell(centers)
    distances = _compute_center_distances(centers, is_foreground)
    sorted_distances = np.sort(distances[is_foreground])
    count = len(sorted_distances)
    ranks = np.arange(count // 2, count)
    added_counts = np.searchsorted(sorted_distances, 2 * sorted_distances[ranks], side="right") - (ranks + 1)
    gap_rank = ranks[np.argmax(added_counts < MAX_GAP_FRACTION * count)]
    return is_foreground & (distances <= 2 * sorted_distances[gap_rank])


def _compute_center_distances(centers: np.ndarray, is_selected: np.ndarray | slice) -> np.ndarray:
    """Return the (N,) distances from the median of the selected centres."""
    return np.linalg.norm(centers - np.median(centers[is_selected], axis=0), axis=1)


def _find_sky_shell(centers: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of the centres on a sphere around the scene. It is all false if there is no such sphere."""
    no_shell = np.zeros(len(centers), bool)
    fit_count = max(MIN_SHELL_FIT_COUNT, int(SHELL_FIT_FRACTION * len(centers)))
    if len(centers) <= 2 * fit_count:
        return no_shell
    outer_indices = np.argpartition(_compute_center_distances(centers, slice(None)), -fit_count)[-fit_count:]
    points = centers[outer_indices].astype(float)
    # |p|² = 2 p·c + (r² - |c|²) is linear in the centre c.
    design_matrix = np.column_stack([2 * points, np.ones(fit_count)])
    sphere_center = np.linalg.lstsq(design_matrix, np.square(points).sum(axis=1))[0][:3]
    radii = np.linalg.norm(centers - sphere_center, axis=1)
    radius = np.median(radii[outer_indices])
    is_shell = np.abs(radii - radius) <= MAX_SHELL_THICKNESS_RATIO * radius
    if not is_shell[outer_indices].all() or is_shell.all():
        return no_shell
    scene_radius = np.median(_compute_center_distances(centers, ~is_shell)[~is_shell])
    surrounds_scene = np.median(radii[~is_shell]) < radius / 2
    return is_shell if surrounds_scene and radius > MIN_SHELL_RADIUS_RATIO * scene_radius else no_shell
