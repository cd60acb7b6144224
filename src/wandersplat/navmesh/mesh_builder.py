"""Builds a navigation mesh from a triangle mesh."""

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import MAX_CELLS, Grid, create_grid
from wandersplat.navmesh.jit import jit_kernel
from wandersplat.navmesh.spans import rasterize_mesh
from wandersplat.navmesh.strip_builder import build_from_spans
from wandersplat.navmesh.strips import NavMeshData
from wandersplat.utils.errors import InputError

MAX_RASTERIZED_CELLS = 8 * MAX_CELLS  # Summed over all triangles. It bounds the run time.


def build_from_mesh(vertices_m: np.ndarray, triangles: np.ndarray, body: Body, cell_m: float | None) -> NavMeshData:
    """Build a navigation mesh. `Ground.from_mesh` documents the arguments and exceptions."""
    vertices_m = np.asarray(vertices_m)
    triangles = np.asarray(triangles)
    _validate_topology(vertices_m, triangles)
    triangles = np.array(triangles, np.int32, order="C")
    vertices, grid = _transform_to_grid(vertices_m, triangles, cell_m)
    cell_count = _estimate_rasterized_cells(vertices, triangles)
    if cell_count > MAX_RASTERIZED_CELLS:
        raise InputError(
            f"The mesh's triangles cover {cell_count:.3g} cells of {grid.cell_m} m in total, over the limit of "
            f"{MAX_RASTERIZED_CELLS:,}. Check its indices, remove duplicate layers, or use larger cells."
        )
    navmesh = build_from_spans(rasterize_mesh(vertices, triangles, grid, body), grid, body)
    if navmesh is None:
        raise InputError(
            f"The mesh has no walkable surface for {body}. Check that it is in metres with Z up, or use a smaller body."
        )
    return navmesh


def _validate_topology(vertices_m: np.ndarray, triangles: np.ndarray) -> None:
    if vertices_m.shape[1:] != (3,) or triangles.shape[1:] != (3,) or triangles.dtype.kind not in "iu":
        raise InputError(
            f"The mesh has vertices of shape {vertices_m.shape} and {triangles.dtype} triangles of shape "
            f"{triangles.shape}, expected (V, 3) positions and (T, 3) integer indices."
        )
    if len(triangles) == 0:
        raise InputError("The mesh has no triangles. Use a collider that includes the floor.")
    if triangles.min() < 0 or triangles.max() >= len(vertices_m):
        raise InputError(
            f"The mesh's triangles have vertex indices from {triangles.min()} to {triangles.max()}, but it has "
            f"{len(vertices_m)} vertices. Use zero-based indices."
        )


def _transform_to_grid(vertices_m: np.ndarray, triangles: np.ndarray, cell_m: float | None) -> tuple[np.ndarray, Grid]:
    """Create a grid over the referenced vertices, and return them relative to it, with x and y in cells."""
    is_referenced = np.zeros(len(vertices_m), bool)
    is_referenced[triangles] = True
    vertices = np.array(vertices_m, np.float64, order="C")
    vertices[~is_referenced] = vertices[triangles[0, 0]]
    min_corner_m = np.array([coordinates.min() for coordinates in vertices.T])
    max_corner_m = np.array([coordinates.max() for coordinates in vertices.T])
    if not np.isfinite([min_corner_m, max_corner_m]).all():
        # Omitting the affected triangles could open a hole in a wall.
        index = np.flatnonzero(is_referenced & ~np.isfinite(vertices).all(axis=1))[0]
        raise InputError(f"The mesh's vertex {index} is {vertices[index]}. Make it finite, or remove its triangles.")
    grid = create_grid("The mesh", min_corner_m, max_corner_m, cell_m)
    vertices -= grid.origin_m
    vertices[:, :2] /= grid.cell_m
    return vertices, grid


@jit_kernel
def _estimate_rasterized_cells(vertices: np.ndarray, triangles: np.ndarray) -> float:
    """Sum each triangle's horizontal area and the L1 length of its longer leading edge."""
    cell_count = 0.0
    for triangle in range(len(triangles)):
        origin = triangles[triangle, 0]
        x1 = vertices[triangles[triangle, 1], 0] - vertices[origin, 0]
        y1 = vertices[triangles[triangle, 1], 1] - vertices[origin, 1]
        x2 = vertices[triangles[triangle, 2], 0] - vertices[origin, 0]
        y2 = vertices[triangles[triangle, 2], 1] - vertices[origin, 1]
        cell_count += 0.5 * abs(x1 * y2 - x2 * y1) + max(abs(x1) + abs(y1), abs(x2) + abs(y2))
    return cell_count
