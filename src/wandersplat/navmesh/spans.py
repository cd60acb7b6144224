"""The solid heightfield: vertical solid spans in each cell of a grid.

Spans that are separated by less than the body's height are merged. This removes the underside of a two-sided floor and
the space under a table without using normals: the top of every span is a surface with sufficient headroom.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import Grid
from wandersplat.navmesh.jit import jit_helper, jit_kernel

# A node of a cell's linked list of spans, in ascending order. Index 0 terminates a list.
_NODE_DTYPE = np.dtype([("bottom", "f4"), ("top", "f4"), ("next", "i4")])
_MAX_POLYGON_VERTICES = 7  # A triangle that is clipped to one row, with its first vertex repeated.


class Spans(NamedTuple):
    """The spans of all cells, in compressed sparse row format."""

    starts: np.ndarray  # (cell count + 1,) int32 index of each cell's lowest span
    bounds: np.ndarray  # (N, 2) float32 bottom and top, in metres above the grid's origin

    def get_cells(self, span_indices: np.ndarray) -> np.ndarray:
        """Return the int32 flat cell index of each span."""
        return (np.searchsorted(self.starts, span_indices.astype(np.int32), "right") - 1).astype(np.int32)

    def find_tops(self, cells: np.ndarray, heights_m: np.ndarray) -> np.ndarray:
        """Return the (N,) mask of the spans whose top is exactly one of `heights_m`, in the corresponding cell."""
        is_match = np.zeros(len(self.bounds), bool)
        indices = self.starts[cells]
        while len(indices):
            is_match[indices[self.bounds[indices, 1] == heights_m]] = True
            has_next = indices + 1 < self.starts[cells + 1]
            indices = indices[has_next] + 1
            cells = cells[has_next]
            heights_m = heights_m[has_next]
        return is_match


def rasterize_mesh(vertices: np.ndarray, triangles: np.ndarray, grid: Grid, body: Body) -> Spans:
    """Return the spans of a mesh, with the floor gaps that `body` crosses filled.

    Args:
        vertices: (V, 3) positions inside the grid, with x and y in cells and z in metres.
        triangles: (T, 3) vertex indices.
        grid: The target grid.
        body: Determines which spans merge and which gaps are filled.
    """
    polygon_buffer = np.empty((_MAX_POLYGON_VERTICES, 2))
    return _build_spans(grid, body, _insert_triangles, vertices, triangles, polygon_buffer)


def merge_voxel_runs(cells: np.ndarray, bounds_m: np.ndarray, grid: Grid, body: Body) -> Spans:
    """Return the spans of vertical voxel runs, with the floor gaps that `body` crosses filled.

    Args:
        cells: (N,) flat cell index of each run.
        bounds_m: (N, 2) bottom and top of each run.
        grid: The target grid.
        body: Determines which spans merge and which gaps are filled.
    """
    return _build_spans(grid, body, _insert_runs, cells, bounds_m)


def _build_spans(grid: Grid, body: Body, insert_geometry: Callable[..., int], *geometry: object) -> Spans:
    row_count, column_count = grid.shape
    heads = np.zeros(row_count * column_count, np.int32)
    nodes = np.empty(min(len(heads), 1 << 22) + 1024, _NODE_DTYPE)
    node_count = np.ones(1, np.int64)

    def run_kernel(kernel: Callable[..., int], *arguments: object) -> Spans:
        # A kernel that exhausts `nodes` returns the index at which to resume. Insertion is idempotent.
        nonlocal nodes
        resume_index = 0
        while True:
            resume_index = kernel(*arguments, column_count, body.height_m, heads, nodes, node_count, resume_index)
            if resume_index < 0:
                break
            node_bytes = nodes.view(np.uint8)
            nodes = np.concatenate([node_bytes, node_bytes]).view(_NODE_DTYPE)
        starts = np.empty(len(heads) + 1, np.int32)
        bounds = np.empty((node_count[0], 2), np.float32)
        _compact_spans(heads, nodes, starts, bounds)
        return Spans(starts, bounds[: starts[-1]])

    spans = run_kernel(insert_geometry, *geometry)
    # A body that is too wide to stand in a gap may cross it even if the gap has a shallow bottom.
    is_wider_than_gaps = body.hole_m <= 2 * body.radius_m
    min_gap_depth_m = body.climb_m if is_wider_than_gaps else body.height_m + body.climb_m
    return run_kernel(_fill_gaps, *spans, body.hole_m / grid.cell_m, body.climb_m, min_gap_depth_m)


@jit_helper
def _insert_span(
    heads: np.ndarray,
    nodes: np.ndarray,
    node_count: np.ndarray,
    cell: int,
    bottom: float,
    top: float,
    headroom_m: float,
) -> bool:
    """Insert a span, merging it with those closer than `headroom_m`. Return False if `nodes` is full."""
    previous = 0
    current = heads[cell]
    while current and nodes[current].top + headroom_m <= bottom:
        previous = current
        current = nodes[current].next
    if current and nodes[current].bottom < top + headroom_m:
        span = nodes[current]
        span.bottom = min(span.bottom, bottom)
        span.top = max(span.top, top)
        while span.next and nodes[span.next].bottom < span.top + headroom_m:
            span.top = max(span.top, nodes[span.next].top)
            span.next = nodes[span.next].next
        return True
    if node_count[0] == len(nodes):
        return False
    span = nodes[node_count[0]]
    span.bottom = bottom
    span.top = top
    span.next = current
    if previous:
        nodes[previous].next = node_count[0]
    else:
        heads[cell] = node_count[0]
    node_count[0] += 1
    return True


@jit_helper
def _clip_segment(start: float, end: float, index: int) -> tuple[float, float]:
    """Return the parameter range of a 1D segment inside [index, index + 1]. An empty range is reversed."""
    if start == end:
        return (0.0, 1.0) if index <= start <= index + 1 else (1.0, 0.0)
    lower_t = (index - start) / (end - start)
    upper_t = (index + 1 - start) / (end - start)
    return max(min(lower_t, upper_t), 0.0), min(max(lower_t, upper_t), 1.0)


@jit_kernel
def _insert_triangles(
    vertices: np.ndarray,
    triangles: np.ndarray,
    polygon: np.ndarray,
    column_count: int,
    headroom_m: float,
    heads: np.ndarray,
    nodes: np.ndarray,
    node_count: np.ndarray,
    resume_index: int,
) -> int:
    """Rasterise conservatively: each cell that a triangle touches gets its exact z range, so thin walls are kept."""
    for triangle in range(resume_index, len(triangles)):
        y0 = vertices[triangles[triangle, 0], 1]
        y1 = vertices[triangles[triangle, 1], 1]
        y2 = vertices[triangles[triangle, 2], 1]
        for row in range(int(min(y0, y1, y2)), int(max(y0, y1, y2)) + 1):
            # `polygon` receives the (x, z) vertices of the triangle's intersection with this row.
            vertex_count = 0
            min_x = math.inf
            max_x = 0.0
            for edge in range(3):
                start = triangles[triangle, edge]
                end = triangles[triangle, (edge + 1) % 3]
                entry_t, exit_t = _clip_segment(vertices[start, 1], vertices[end, 1], row)
                if entry_t > exit_t:
                    continue
                for t in (entry_t, exit_t):
                    x = vertices[start, 0] + t * (vertices[end, 0] - vertices[start, 0])
                    polygon[vertex_count, 0] = x
                    polygon[vertex_count, 1] = vertices[start, 2] + t * (vertices[end, 2] - vertices[start, 2])
                    vertex_count += 1
                    min_x = min(min_x, x)
                    max_x = max(max_x, x)
                    if exit_t == 1:  # The next edge contributes the end vertex.
                        break
            if vertex_count == 0:
                continue
            polygon[vertex_count, 0] = polygon[0, 0]
            polygon[vertex_count, 1] = polygon[0, 1]
            for column in range(int(min_x), int(max_x) + 1):
                bottom = math.inf
                top = -math.inf
                for edge in range(vertex_count):
                    entry_t, exit_t = _clip_segment(polygon[edge, 0], polygon[edge + 1, 0], column)
                    if entry_t <= exit_t:
                        rise = polygon[edge + 1, 1] - polygon[edge, 1]
                        entry_z = polygon[edge, 1] + entry_t * rise
                        exit_z = polygon[edge, 1] + exit_t * rise
                        bottom = min(bottom, entry_z, exit_z)
                        top = max(top, entry_z, exit_z)
                cell = row * column_count + column
                if bottom <= top and not _insert_span(heads, nodes, node_count, cell, bottom, top, headroom_m):
                    return triangle
    return -1


@jit_kernel
def _insert_runs(
    cells: np.ndarray,
    bounds: np.ndarray,
    column_count: int,
    headroom_m: float,
    heads: np.ndarray,
    nodes: np.ndarray,
    node_count: np.ndarray,
    resume_index: int,
) -> int:
    for run in range(resume_index, len(cells)):
        if not _insert_span(heads, nodes, node_count, cells[run], bounds[run, 0], bounds[run, 1], headroom_m):
            return run
    return -1


@jit_kernel
def _fill_gaps(
    starts: np.ndarray,
    bounds: np.ndarray,
    max_gap_cells: float,
    climb_m: float,
    min_gap_depth_m: float,
    column_count: int,
    headroom_m: float,
    heads: np.ndarray,
    nodes: np.ndarray,
    node_count: np.ndarray,
    resume_index: int,
) -> int:
    """Interpolate a floor across each gap narrower than `max_gap_cells` that has the same level on both sides."""
    for cell in range(resume_index, len(heads)):
        for span in range(starts[cell], starts[cell + 1]):
            z = bounds[span, 1]
            for direction in range(4):  # (-1, 1), (0, 1), (1, 1) and (1, 0)
                step_x = 1 if direction == 3 else direction - 1
                step_y = 0 if direction == 3 else 1
                stride = step_y * column_count + step_x
                step_length = math.sqrt(2.0) if step_x and step_y else 1.0
                step_count = 0
                far_span = -1
                while far_span < 0 and step_count * step_length < max_gap_cells - 1e-9:
                    step_count += 1
                    far_cell = cell + step_count * stride
                    if far_cell >= len(heads):
                        break
                    if step_count > 1 and not 0 <= cell % column_count + step_count * step_x < column_count:
                        break
                    for candidate in range(starts[far_cell], starts[far_cell + 1]):
                        if bounds[candidate, 1] >= z - min_gap_depth_m and bounds[candidate, 0] < z + headroom_m:
                            far_span = candidate
                if far_span >= 0 and abs(bounds[far_span, 1] - z) <= climb_m:
                    for step in range(1, step_count):
                        gap_z = z + (bounds[far_span, 1] - z) * step / step_count
                        if not _insert_span(heads, nodes, node_count, cell + step * stride, gap_z, gap_z, headroom_m):
                            return cell
    return -1


@jit_kernel
def _compact_spans(heads: np.ndarray, nodes: np.ndarray, starts: np.ndarray, bounds: np.ndarray) -> None:
    span_count = 0
    for cell in range(len(heads)):
        starts[cell] = span_count
        current = heads[cell]
        while current:
            bounds[span_count, 0] = nodes[current].bottom
            bounds[span_count, 1] = nodes[current].top
            span_count += 1
            current = nodes[current].next
    starts[len(heads)] = span_count
