"""Synthetic colliders, as (vertices, triangles) pairs, and helpers for the navigation mesh tests."""

import numpy as np
from scipy import ndimage

from wandersplat.navmesh import Ground


def create_quad(*corners):
    """The two triangles have opposite winding, which the builder must tolerate."""
    return np.array(corners, float), np.array([[0, 1, 2], [0, 3, 2]])


def create_floor(x0, x1, y0, y1, z=0.0, z_at_x1=None):
    end_z = z if z_at_x1 is None else z_at_x1
    return create_quad((x0, y0, z), (x1, y0, end_z), (x1, y1, end_z), (x0, y1, z))


def create_wall(start, end, top=2.0, bottom=0.0):
    return create_quad((*start, bottom), (*end, bottom), (*end, top), (*start, top))


def create_perimeter_walls(x0, x1, y0, y1, top, bottom=0.0):
    corners = [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
    return merge_meshes(*[create_wall(corners[index - 1], corners[index], top, bottom) for index in range(4)])


def create_box(x0, x1, y0, y1, top, bottom=0.0):
    return merge_meshes(
        create_floor(x0, x1, y0, y1, top),
        create_floor(x0, x1, y0, y1, bottom),
        create_perimeter_walls(x0, x1, y0, y1, top, bottom),
    )


def create_stairs(x0, y0, y1, step_count, rise=0.17, tread=0.28):
    steps = [
        create_box(x0 + index * tread, x0 + (index + 1) * tread, y0, y1, (index + 1) * rise)
        for index in range(step_count)
    ]
    return merge_meshes(*steps)


def create_house():
    """12 x 8 m, with a wall at x = 3, a door at y = 6 to 6.9, a table, a kerb, and stairs to a deck at z = 2.04."""
    return merge_meshes(
        create_floor(0, 12, 0, 8),
        create_perimeter_walls(0, 12, 0, 8, top=4),
        create_wall((3, 0), (3, 6), top=4),
        create_wall((3, 6.9), (3, 8), top=4),
        create_box(0.8, 2.0, 3, 5, top=0.75, bottom=0.7),
        create_box(0, 3, 0, 1.5, top=0.2),
        create_stairs(5, 0, 1.5, step_count=12),
        create_floor(8.36, 12, 0, 5, z=2.04),
    )


def merge_meshes(*meshes):
    vertex_arrays, triangle_arrays = zip(*meshes, strict=True)
    offsets = np.cumsum([0, *map(len, vertex_arrays[:-1])])
    shifted_triangles = [triangles + offset for triangles, offset in zip(triangle_arrays, offsets, strict=True)]
    return np.concatenate(vertex_arrays), np.concatenate(shifted_triangles)


def rotate_points(points, yaw_deg, tilt_deg=0.0):
    """Rotate about y by `tilt_deg`, then about z by `yaw_deg`."""
    cos_yaw = np.cos(np.radians(yaw_deg))
    sin_yaw = np.sin(np.radians(yaw_deg))
    cos_tilt = np.cos(np.radians(tilt_deg))
    sin_tilt = np.sin(np.radians(tilt_deg))
    yaw = np.array([[cos_yaw, -sin_yaw, 0], [sin_yaw, cos_yaw, 0], [0, 0, 1]])
    tilt = np.array([[cos_tilt, 0, -sin_tilt], [0, 1, 0], [sin_tilt, 0, cos_tilt]])
    return np.asarray(points, float) @ (yaw @ tilt).T


def build_ground(*meshes, yaw_deg=0.0, **options):
    vertices, triangles = merge_meshes(*meshes)
    return Ground.from_mesh(rotate_points(vertices, yaw_deg), triangles, **options)


def simulate_scan(mesh, seed=0, max_z_m=np.inf, voxel_m=(0.08, 0.08, 0.04)):
    """Return a rounded, two-sided shell around `mesh`, with height noise of 3.5 cm and random winding."""
    rng = np.random.default_rng(seed)
    vertices, triangles = mesh
    corners = vertices[triangles]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1) / 2
    sampled_corners = corners[rng.choice(len(areas), int(areas.sum() * 2500), p=areas / areas.sum())]
    points = np.einsum("nk,nkd->nd", rng.dirichlet(np.ones(3), len(sampled_corners)), sampled_corners)
    origin = points.min(axis=0) - 0.3
    voxels = ((points[points[:, 2] < max_z_m] - origin) / voxel_m + 0.5).astype(int)
    occupancy = np.zeros(voxels.max(axis=0) + 4, np.float32)
    occupancy[tuple(voxels.T)] = 1
    vertices, triangles = _extract_isosurface(ndimage.gaussian_filter(occupancy, 0.5) - 0.4)
    vertices = origin + vertices * voxel_m
    noise = rng.uniform(-0.035, 0.035, occupancy.shape[:2])
    vertices[:, 2] += ndimage.map_coordinates(noise, ((vertices - origin) / voxel_m).T[:2], order=1)
    return vertices, rng.permuted(triangles, axis=1)


def _extract_isosurface(values):
    """Mesh the zero level set with surface nets: one vertex per crossed cube, and one quad per crossed edge."""
    cubes = []
    crossings = []
    for axis in range(3):
        edge_step, u, v = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        edges = np.argwhere(np.diff(values > 0, axis=axis))
        start_values = values[tuple(edges.T)]
        end_values = values[tuple((edges + edge_step).T)]
        crossings.append(edges + edge_step * (start_values / (start_values - end_values))[:, None])
        adjacent_cubes = [np.ravel_multi_index((edges - offset).T, values.shape) for offset in (0, u, u + v, v)]
        cubes.append(np.stack(adjacent_cubes, 1))
    quads = np.unique(np.concatenate(cubes), return_inverse=True)[1].reshape(-1, 4)
    sums = [np.bincount(quads.ravel(), np.repeat(coordinates, 4)) for coordinates in np.concatenate(crossings).T]
    vertices = np.column_stack(sums) / np.bincount(quads.ravel())[:, None]
    return vertices, np.concatenate([quads[:, :3], quads[:, [0, 2, 3]]])


def create_cluttered_grid(seed, shape=(60, 80)):
    """Return free cells among blobs, single blocked cells and thin walls, including cells that share only a corner."""
    rng = np.random.default_rng(seed)
    free = ndimage.gaussian_filter(rng.normal(size=shape), 2.5) > -0.09
    free &= rng.random(shape) > rng.choice([0, 0.01, 0.15])
    for _ in range(3):
        row, column = rng.integers(shape)
        free[row, column : column + 25] = False
        free[row : row + 20, column] = False
    return free


def follow_path(ground, path, node, step_m=0.1):
    """Move along a path without sliding. Return every position, the last node, and whether any step collided."""
    positions = path[:1]
    nodes = np.array([node])
    trajectory = [path[0]]
    has_collided = False
    for waypoint in path[1:, :2]:
        step_count = int(np.ceil(np.linalg.norm(waypoint - positions[0, :2]) / step_m))
        for remaining_count in range(step_count, 0, -1):
            deltas = (waypoint - positions[:, :2]) / remaining_count
            positions, nodes, collided = ground.move_agents(positions, nodes, deltas, slide=False)
            trajectory.append(positions[0])
            has_collided |= collided[0]
    return np.array(trajectory), nodes[0], has_collided


def compute_path_length(path):
    return np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1).sum()
