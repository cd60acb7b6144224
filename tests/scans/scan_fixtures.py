"""Generated scans with the artefacts of real captures, and metrics that compare grounds."""

from dataclasses import replace

import numpy as np
from navmesh.colliders import create_wall, merge_meshes
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from wandersplat.datasets.generated import generate
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.splats import Splats


def create_splats(means, scales, opacities, rotation=None):
    """Return grey Gaussians. `scales`, `opacities` and `rotation` are broadcast."""
    count = len(means)
    quats = (rotation or Rotation.identity()).as_quat()[..., [3, 0, 1, 2]]
    return Splats(
        means,
        np.broadcast_to(quats, (count, 4)),
        np.broadcast_to(scales, (count, 3)),
        np.broadcast_to(opacities, count),
        np.zeros((count, 1, 3)),
    )


def concatenate_splats(*parts):
    names = ("means", "quats", "scales", "opacities")
    arrays = [np.concatenate([getattr(part, name) for part in parts]) for name in names]
    return Splats(*arrays, np.concatenate([part.sh[:, :1] for part in parts]))


def sample_plane(rng, corner, first_edge, second_edge, density_per_m2, opacity_range=(0.5, 1.0)):
    """Return flat Gaussians at random positions on a parallelogram."""
    normal = np.cross(first_edge, second_edge)
    count = int(density_per_m2 * np.linalg.norm(normal))
    means = corner + rng.random((count, 2)) @ np.array([first_edge, second_edge], float)
    sigma = min(0.8 / np.sqrt(density_per_m2), 0.15)
    rotation, _ = Rotation.align_vectors([normal], [(0, 0, 1)])
    return create_splats(means, (sigma, sigma, 0.002), rng.uniform(*opacity_range, count), rotation)


def reflect_splats(splats, indices, scale_factor=1.0):
    """Return the selected Gaussians, mirrored in the plane z = 0."""
    return Splats(
        splats.means[indices] * (1, 1, -1),
        splats.quats[indices] * (1, -1, -1, 1),
        scale_factor * splats.scales[indices],
        splats.opacities[indices],
        splats.sh[indices],
    )


def sink_floor_discs(splats, floor_points, radius_m=0.3, depth_m=0.4):
    """Lower the floor around each point. A trained floor has such gaps in its top layer, above deeper Gaussians."""
    distances_m, nearest = KDTree(floor_points).query(splats.means, distance_upper_bound=radius_m)
    indices = np.flatnonzero(np.isfinite(distances_m))
    indices = indices[np.abs(splats.means[indices, 2] - floor_points[nearest[indices], 2]) < 0.05]
    means = splats.means.copy()
    means[indices, 2] -= depth_m
    return replace(splats, means=means)


def generate_noisy_scan(kind, seed, *, slope_deg=3.0, **options):
    """Return Gaussians, and the vertices and triangles of their ground-truth collider.

    A generated scene receives a slope, gaps in its floor, opaque floaters, haze, faint vertical smears, a glass pane
    and a distant cluster. An indoor scene also receives a reflection under the floor, and a roof that is wider than the
    building.
    """
    rng = np.random.default_rng(seed)
    generated = generate(kind, seed=seed, sh_degree=0, **options)
    splats = generated.splats
    min_corner = generated.vertices_m.min(axis=0)
    size = generated.vertices_m.max(axis=0) - min_corner
    eye_positions, _ = generated.eye_poses(int(np.prod(size[:2]) / 3), seed)
    floor_points = eye_positions - (0, 0, 1.2)
    point_count = len(floor_points)

    def sample_floaters(sigma_range, opacity_range):
        anchors = floor_points[rng.permutation(point_count)]
        means = anchors + rng.uniform((-0.5, -0.5, 0.35), (0.5, 0.5, 2), floor_points.shape)
        scales = rng.uniform(*sigma_range, floor_points.shape)
        opacities = rng.uniform(*opacity_range, point_count)
        return create_splats(means, scales, opacities, Rotation.random(point_count, rng))

    floaters = sample_floaters((0.005, 0.06), (0.3, 1))
    haze = sample_floaters((0.1, 0.35), (0.01, 0.12))
    pane_base = floor_points[0]
    pane = sample_plane(rng, pane_base - (0.7, 0, 0), (1.4, 0, 0), (0, 0, 2), 60, opacity_range=(0.04, 0.15))
    pane_x, pane_y, pane_z = pane_base
    pane_mesh = create_wall((pane_x - 0.7, pane_y), (pane_x + 0.7, pane_y), top=pane_z + 2, bottom=pane_z)
    distant_cluster = sample_plane(rng, (200, 150, -3), (6, 0, 0), (0, 6, 0), 100)
    smear_means = floor_points[::8] + np.array([0, 0, 0.6])
    smear_rotations = Rotation.from_euler("z", np.arange(len(smear_means))[:, None])
    smears = create_splats(smear_means, (0.6, 0.002, 0.4), 0.2, smear_rotations)
    parts = [sink_floor_discs(splats, floor_points[1::2]), floaters, haze, smears, pane, distant_cluster]
    if kind != "street":
        reflected_indices = np.flatnonzero((rng.random(len(splats)) < 0.15) & (splats.means[:, 2] > 0.1))
        parts.append(reflect_splats(splats, reflected_indices, scale_factor=2.5))
        width, depth, _ = size + 4
        roof_corner = (min_corner[0] - 2, min_corner[1] - 2, 3.1)
        parts.append(sample_plane(rng, roof_corner, (width, 0, 0), (0, depth, 0), 400))
    slope = Rotation.from_euler("x", slope_deg, degrees=True).as_matrix()
    vertices, triangles = merge_meshes((generated.vertices_m, generated.triangles), pane_mesh)
    return rotate_splats(concatenate_splats(*parts), slope), vertices @ slope.T, triangles


def estimate_iou(first, second, sample_count=20_000):
    """Estimate the intersection over union of two grounds' main regions, by sampling each in the other."""
    intersections_m2 = []
    for source, target in ((first, second), (second, first)):
        points, _ = source.sample_points(np.random.default_rng(0), sample_count)
        positions, nodes = target.snap_points(points, max_shift_m=0)
        is_shared = (target.get_regions(nodes) == 0) & (np.abs(positions - points)[:, 2] < 0.15)
        intersections_m2.append(source.area_m2 * is_shared.mean())
    intersection_m2 = min(intersections_m2)
    return intersection_m2 / (first.area_m2 + second.area_m2 - intersection_m2)


def count_paths_through_walls(ground, vertices, triangles, path_count=200):
    """Count the shortest paths that intersect a triangle over 1.8 m tall.

    Lower triangles are ignored, because lamps and plants are thinner than their collision boxes.
    """
    corners = vertices[triangles]
    corners = corners[np.ptp(corners[..., 2], axis=1) > 1.8]
    origins = corners[:, 0]
    edges = corners[:, 1:] - corners[:, :1]
    normals = np.cross(edges[:, 0], edges[:, 1])
    positions, nodes = ground.sample_points(np.random.default_rng(1), 2 * path_count)
    intersecting_count = 0
    for index in range(path_count):
        field = ground.get_distance_field(positions[-index - 1], nodes[-index - 1])
        path = field.trace_path(positions[index], nodes[index])
        path[:, 2] += 0.9
        signed_distances = np.einsum("ptk,tk->pt", path[:, None] - origins, normals)
        segments, planes = np.nonzero(signed_distances[:-1] * signed_distances[1:] < 0)
        start_distances = signed_distances[segments, planes]
        fractions = start_distances / (start_distances - signed_distances[segments + 1, planes])
        intersections = path[segments] + fractions[:, None] * (path[segments + 1] - path[segments])
        barycentric = np.einsum("nk,nkj->nj", intersections - origins[planes], np.linalg.pinv(edges[planes]))
        is_inside = (barycentric >= 0).all(axis=1) & (barycentric.sum(axis=1) <= 1)
        intersecting_count += bool(is_inside.any())
    return intersecting_count
