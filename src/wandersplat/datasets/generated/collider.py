"""Collision meshes of a layout's boxes: a noise-free one, and one with the artifacts of a LiDAR scan."""

import numpy as np
from numpy.random import Generator

_SCAN_RESOLUTION_M = 0.08
_SCAN_MAX_HEIGHT_M = 1.64
_FLOOR_THICKNESS_M = 0.06

_HOLES_PER_M2 = 0.5
_HOLE_SIDE_M = 0.16
_HOLE_STRIDE = 3  # Holes lie on every third cell of a grid, so that they never merge.

_NOISE_AMPLITUDE_M = 0.025
_NOISE_WAVE_COUNT = 3  # Sinusoids per displacement axis.
_NOISE_WAVENUMBER_STD_RAD_PER_M = 9
_NOISE_SATURATION = 1.5  # The sum of sinusoids that gives the full amplitude.


def create_clean_mesh(obstacles: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangulate the top and side faces of each box, with two triangles per face.

    Args:
        obstacles: (B, 6) minimum and maximum corners of the obstacle boxes, in metres.
        floors: (F, 6) the same for the floor boxes.

    Returns:
        (V, 3) vertices in metres, and (T, 3) int32 vertex indices.
    """
    return _tessellate_faces(_compute_box_faces(np.concatenate([obstacles, floors])), max_edge_m=np.inf)


def create_scanned_mesh(rng: Generator, obstacles: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Create a finely tessellated, noisy mesh that is clipped at head height and has a two-sided floor with holes.

    Args:
        rng: Source of the holes and the noise.
        obstacles: (B, 6) minimum and maximum corners of the obstacle boxes, in metres.
        floors: (F, 6) the same for the floor boxes.

    Returns:
        (V, 3) vertices in metres, and (T, 3) int32 vertex indices.
    """
    clipped_obstacles = obstacles[obstacles[:, 2] < _SCAN_MAX_HEIGHT_M].copy()
    clipped_obstacles[:, 5] = np.minimum(clipped_obstacles[:, 5], _SCAN_MAX_HEIGHT_M)
    faces = _compute_box_faces(np.concatenate([clipped_obstacles, floors]))
    is_horizontal = ~faces[:, 1:, 2].any(axis=1)
    is_on_clip_plane = (faces[:, 0, 2] == _SCAN_MAX_HEIGHT_M) & is_horizontal

    undersides = floors.copy()
    undersides[:, [2, 5]] = floors[:, [2]] - _FLOOR_THICKNESS_M
    underside_faces = _compute_box_faces(undersides)[:, [0, 2, 1]]  # Swapping the edges flips the normal.

    scanned_faces = np.concatenate([faces[~is_on_clip_plane], underside_faces])
    vertices_m, triangles = _tessellate_faces(scanned_faces, max_edge_m=_SCAN_RESOLUTION_M)
    triangles = _cut_floor_holes(rng, vertices_m, triangles, floor_height_m=floors[:, 5].max())
    return _add_vertex_noise(rng, vertices_m), triangles


def _compute_box_faces(boxes: np.ndarray) -> np.ndarray:
    """Return the (F, 3, 3) top and side faces of (B, 6) boxes, without those of zero area.

    A face is a corner and two edge vectors, whose cross product is the outward normal.
    """
    min_corners = boxes[:, :3]
    max_corners = boxes[:, 3:]
    x_edges, y_edges, z_edges = (max_corners - min_corners) * np.eye(3)[:, None]
    faces_by_side = [
        (max_corners, -x_edges, -y_edges),  # +Z
        (min_corners, x_edges, z_edges),  # -Y
        (min_corners, z_edges, y_edges),  # -X
        (max_corners, -z_edges, -x_edges),  # +Y
        (max_corners, -y_edges, -z_edges),  # +X
    ]
    faces = np.concatenate([np.stack(side_faces, axis=1) for side_faces in faces_by_side])
    has_area = np.cross(faces[:, 1], faces[:, 2]).any(axis=1)
    return faces[has_area]


def _tessellate_faces(faces: np.ndarray, max_edge_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return vertices and triangles of a grid on each of the (F, 3, 3) faces, with cell sides up to `max_edge_m`."""
    edge_lengths_m = np.linalg.norm(faces[:, 1:], axis=2)
    grid_shapes = np.maximum(np.ceil(edge_lengths_m / max_edge_m), 1).astype(int)
    vertex_counts = np.prod(grid_shapes + 1, axis=1)
    first_vertex_indices = np.cumsum(vertex_counts) - vertex_counts

    # These arrays have one element per vertex.
    face_indices = np.repeat(np.arange(len(faces)), vertex_counts)
    row_counts, column_counts = grid_shapes[face_indices].T
    indices_in_face = np.arange(len(face_indices)) - first_vertex_indices[face_indices]
    rows, columns = np.divmod(indices_in_face, column_counts + 1)
    vertices_m = (
        faces[face_indices, 0]
        + (rows / row_counts)[:, None] * faces[face_indices, 1]
        + (columns / column_counts)[:, None] * faces[face_indices, 2]
    )

    # A grid cell has the vertices `corners`, `next_row_corners` and the successor of each.
    corners = np.flatnonzero((rows < row_counts) & (columns < column_counts))
    next_row_corners = corners + column_counts[corners] + 1
    first_triangles = [corners, next_row_corners, next_row_corners + 1]
    second_triangles = [corners, next_row_corners + 1, corners + 1]
    triangles = np.stack(first_triangles + second_triangles, axis=1).reshape(-1, 3)
    return vertices_m, triangles.astype(np.int32)


def _cut_floor_holes(
    rng: Generator, vertices_m: np.ndarray, triangles: np.ndarray, floor_height_m: float
) -> np.ndarray:
    """Return the triangles that remain after cutting random holes through both sides of the floor."""
    grid_origin_m = vertices_m[:, :2].min(axis=0)
    vertex_cells = np.floor((vertices_m[:, :2] - grid_origin_m) / _HOLE_SIDE_M).astype(int)
    hole_mask = np.zeros(vertex_cells.max(axis=0) + 1, bool)
    candidate_view = hole_mask[::_HOLE_STRIDE, ::_HOLE_STRIDE]
    hole_probability = _HOLES_PER_M2 * (_HOLE_STRIDE * _HOLE_SIDE_M) ** 2
    candidate_view[:] = rng.random(candidate_view.shape) < hole_probability
    is_in_hole = hole_mask[vertex_cells[:, 0], vertex_cells[:, 1]] & (vertices_m[:, 2] <= floor_height_m)
    hole_vertex_counts = is_in_hole[triangles].sum(axis=1)
    return triangles[hole_vertex_counts < 2]


def _add_vertex_noise(rng: Generator, vertices_m: np.ndarray) -> np.ndarray:
    """Displace (V, 3) vertices by one smooth random field, so that adjacent faces stay connected."""
    wave_vectors = rng.normal(0, _NOISE_WAVENUMBER_STD_RAD_PER_M, (3, 3, _NOISE_WAVE_COUNT))
    phases_rad = rng.uniform(0, 2 * np.pi, (3, _NOISE_WAVE_COUNT))
    noise_by_axis = []
    for axis in range(3):
        angles_rad = (vertices_m @ wave_vectors[axis] + phases_rad[axis]).astype(np.float32)
        noise_by_axis.append(np.sin(angles_rad).sum(axis=1))
    noise = np.clip(np.stack(noise_by_axis, axis=1) / _NOISE_SATURATION, -1, 1)
    return vertices_m + _NOISE_AMPLITUDE_M * noise
