"""A random subset of a scan's Gaussians with their surface normals. Nothing here depends on the scan's unit."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from wandersplat.datasets.scan.alignment import compute_splats_to_world
from wandersplat.datasets.scan.extent import find_foreground
from wandersplat.splats import Splats

MIN_OPACITY = 0.1
SAMPLE_COUNTS = (40_000, 16_000, 6_000)
PLANARITY_TEST_COUNT = 1500
MIN_SAMPLE_COUNT = 100
NEIGHBOR_COUNT = 12
LINKED_NEIGHBOR_COUNT = 6
MAX_PLANAR_VARIANCE_RATIO = 0.25  # Between the two smallest principal variances of a planar neighbourhood.
MIN_ELONGATION_RATIO = 3.0
# Relative to the median radius of a neighbourhood. The first limit discounts reflections and distant background.
MAX_AREA_RADIUS_RATIO = 1.5
MAX_INLIER_RADIUS_RATIO = 6.0


class SurfaceSamples(NamedTuple):
    """N Gaussians, without outliers. Normals come from neighbouring centres, because grass has no flat Gaussians."""

    centers: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3), zero where the neighbourhood is not planar
    areas: np.ndarray  # (N,) fraction of the total surface area that each sample represents
    major_axes: np.ndarray  # (N, 3), zero for Gaussians that are not elongated
    log_sizes: np.ndarray  # (N,) logarithm of each Gaussian's median standard deviation
    edges: np.ndarray  # (E, 2) indices of neighbouring samples
    spacing: float  # The median radius of a neighbourhood.


def sample_opaque_indices(splats: Splats, max_count: int) -> np.ndarray:
    """Return the indices of at most `max_count` random Gaussians that are not faint. The result is deterministic."""
    indices = np.random.default_rng(0).choice(len(splats), min(len(splats), max_count), replace=False)
    return indices[splats.opacities[indices] > MIN_OPACITY]


def compute_gaussian_axes(splats: Splats, indices: np.ndarray, axis_indices: np.ndarray) -> np.ndarray:
    """Return the (N, 3) direction of one local axis for each of the (N,) selected Gaussians."""
    return Rotation.from_quat(splats.quats[indices][:, [1, 2, 3, 0]]).apply(np.eye(3)[axis_indices])


def sample_surfaces(splats: Splats) -> SurfaceSamples | None:
    """Return samples of the scan's foreground, or None if it has too few distinct Gaussians."""
    indices = sample_opaque_indices(splats, SAMPLE_COUNTS[0])
    if len(indices) < MIN_SAMPLE_COUNT:
        return None
    indices = indices[find_foreground(splats.means[indices])]
    # Captured surfaces are thick, so in a small scene only sparser samples have planar neighbourhoods.
    subsets = [indices[:count] for count in SAMPLE_COUNTS]
    indices = max(subsets, key=lambda subset: _measure_planarity(splats.means[subset].astype(float)))
    centers = splats.means[indices].astype(float)
    distances, neighbors = KDTree(centers).query(centers, NEIGHBOR_COUNT)
    radii = distances[:, -1]
    spacing = float(np.median(radii))
    if spacing == 0:
        return None

    is_inlier = radii < MAX_INLIER_RADIUS_RATIO * spacing
    neighbors = neighbors[is_inlier]
    areas = np.minimum(radii[is_inlier], MAX_AREA_RADIUS_RATIO * spacing) ** 2

    inlier_indices = np.where(is_inlier, np.cumsum(is_inlier) - 1, -1)
    targets = inlier_indices[neighbors[:, 1 : LINKED_NEIGHBOR_COUNT + 1]].ravel()
    sources = np.arange(len(neighbors)).repeat(LINKED_NEIGHBOR_COUNT)

    indices = indices[is_inlier]
    scales = splats.scales[indices]
    _, median_scales, major_scales = np.sort(scales, axis=1).T
    is_elongated = major_scales > MIN_ELONGATION_RATIO * median_scales
    return SurfaceSamples(
        centers=centers[is_inlier],
        normals=_fit_normals(centers[neighbors]),
        areas=areas / areas.sum(),
        major_axes=compute_gaussian_axes(splats, indices, scales.argmax(axis=1)) * is_elongated[:, None],
        log_sizes=np.log(median_scales + 1e-6 * spacing),
        edges=np.column_stack([sources, targets])[targets >= 0],
        spacing=spacing,
    )


def _fit_normals(neighborhoods: np.ndarray) -> np.ndarray:
    """Return the (N, 3) normals of (N, K, 3) points, with zero for those that are not planar."""
    offsets = neighborhoods - neighborhoods.mean(axis=1, keepdims=True)
    variances, principal_axes = np.linalg.eigh(offsets.transpose(0, 2, 1) @ offsets)
    is_planar = variances[:, 0] < MAX_PLANAR_VARIANCE_RATIO * variances[:, 1]
    return principal_axes[:, :, 0] * is_planar[:, None]


def _measure_planarity(centers: np.ndarray) -> float:
    """Estimate the fraction of (N, 3) shuffled centres whose neighbourhood is planar."""
    _, neighbors = KDTree(centers, balanced_tree=False).query(centers[:PLANARITY_TEST_COUNT], NEIGHBOR_COUNT)
    return float(_fit_normals(centers[neighbors]).any(axis=1).mean())


def fit_vertical_direction(normals: np.ndarray, initial_up: np.ndarray, windows_deg: tuple[int, ...]) -> np.ndarray:
    """Return the unit vector near `initial_up` that is normal to floors and parallel to walls.

    Args:
        normals: (N, 3) unit or zero vectors, of either sign.
        initial_up: (3,) unit vector.
        windows_deg: The width of the weighting window in each iteration of reweighted least squares.
    """
    up = initial_up
    for window_deg in windows_deg:
        rotation = compute_splats_to_world(up)
        world_normals = normals @ rotation.T
        normals_xy = world_normals[:, :2]
        normals_z = world_normals[:, 2]
        window = math.sin(math.radians(window_deg))
        floor_weights = np.exp(-0.5 * np.square(normals_xy).sum(axis=1) / window**2) * normals_z**2
        wall_weights = np.exp(-0.5 * normals_z**2 / window**2)
        # A floor's normal should equal up + tilt, and a wall's normal should be perpendicular to it.
        matrix = (floor_weights.sum() + 1) * np.eye(2) + (wall_weights[:, None] * normals_xy).T @ normals_xy
        tilt = np.linalg.solve(matrix, ((floor_weights - wall_weights) * normals_z) @ normals_xy)
        up = up + tilt[0] * rotation[0] + tilt[1] * rotation[1]
        up /= np.linalg.norm(up)
    return up
