"""The walkable surface: which span tops a body can occupy, and how they are connected."""

import math
from typing import NamedTuple

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.jit import jit_helper, jit_kernel
from wandersplat.navmesh.spans import Spans

# Columns of `Surface.links`. Adding 1 modulo 4 turns left, and adding 2 reverses.
POSITIVE_X, POSITIVE_Y, NEGATIVE_X, NEGATIVE_Y = range(4)

# Kinds of surface in a capture. The top of an obstacle is not walkable, whatever its shape.
HARD_FLOOR, ROUGH_FLOOR, OBSTACLE = range(3)
# The edge of a planted bed is rounded and uneven, so it continues where it is at least this fraction of a step high.
ROUGH_EDGE_FRACTION = 0.5

ROUGHNESS_M = 0.08  # Smaller height differences are scan noise, not steps.
NOISE_FILTER_RADIUS_M = 0.1
STEP_WINDOW_M = 0.2  # The total rise within this distance is one step, because scans round off edges.
RAMP_FILTER_RADIUS_M = 0.2  # Two box filters of this radius turn stairs into a ramp for the camera.


class Surface(NamedTuple):
    """Properties of the top of each of N spans."""

    links: np.ndarray  # (N, 4) int32 connected span in each direction, or -1
    heights: np.ndarray  # (N,) float32 smoothed height, in metres above the grid's origin
    is_walkable: np.ndarray  # (N,) bool


def find_walkable_surface(
    spans: Spans, column_count: int, body: Body, cell_m: float, surface_kinds: np.ndarray | None = None
) -> Surface:
    """Connect and smooth the span tops, and erode them by the body's radius.

    Args:
        spans: The solid heightfield. The last row and the last column of its grid must be empty.
        column_count: The width of the grid, in cells.
        body: The traversal limits.
        cell_m: The cell size.
        surface_kinds: (N,) kind of each span's top, if the heightfield was reconstructed from a capture.
    """
    span_count = len(spans.bounds)
    links = np.full((span_count, 4), -1, np.int32)
    _link_spans(*spans, column_count, body.climb_m + ROUGHNESS_M, body.height_m, links)
    if surface_kinds is not None:
        _unlink_blocked_spans(surface_kinds == OBSTACLE, links)
    heights = spans.bounds[:, 1].copy()
    buffer = np.empty(span_count, np.float32)

    def smooth_heights(radius_m: float, max_difference_m: float) -> None:
        radius_cells = round(radius_m / cell_m)
        _apply_box_filter(links, POSITIVE_X, radius_cells, max_difference_m, heights, buffer)
        _apply_box_filter(links, POSITIVE_Y, radius_cells, max_difference_m, buffer, heights)

    smooth_heights(NOISE_FILTER_RADIUS_M, min(ROUGHNESS_M, body.climb_m))
    is_blocked = np.zeros(span_count, bool)
    step_window_cells = max(int(STEP_WINDOW_M / cell_m + 1e-9), 1)
    if surface_kinds is None:
        _block_high_steps(links, heights, step_window_cells, body.climb_m + 1e-4, is_blocked)
    else:
        _block_captured_steps(links, heights, surface_kinds == ROUGH_FLOOR, step_window_cells, body.climb_m, is_blocked)
    _unlink_blocked_spans(is_blocked, links)
    smooth_heights(RAMP_FILTER_RADIUS_M, math.inf)
    smooth_heights(RAMP_FILTER_RADIUS_M, math.inf)
    max_rise_per_cell_m = math.tan(math.radians(body.slope_deg)) * cell_m + 1e-5
    _block_boundaries_and_slopes(links, heights, max_rise_per_cell_m, is_blocked)

    # A boundary cell is already one cell from the obstacle. It is removed even for a radius of 0, so that every wall
    # has a non-zero width.
    erosion_cells = max(body.radius_m / cell_m - 1, 0.0) + 1e-9
    is_walkable = np.empty(span_count, bool)
    _erode_surface(links, is_blocked, erosion_cells, buffer, is_walkable)
    return Surface(links, heights, is_walkable)


@jit_kernel
def _link_spans(
    starts: np.ndarray, bounds: np.ndarray, column_count: int, max_step_m: float, headroom_m: float, links: np.ndarray
) -> None:
    """Link adjacent span tops that differ by at most `max_step_m` and share `headroom_m` of free space."""
    for cell in range(len(starts) - 1):
        for span in range(starts[cell], starts[cell + 1]):
            ceiling = bounds[span + 1, 0] if span + 1 < starts[cell + 1] else math.inf
            for axis in range(2):
                adjacent_cell = cell + (column_count if axis else 1)
                for other in range(starts[adjacent_cell], starts[adjacent_cell + 1]):
                    other_ceiling = bounds[other + 1, 0] if other + 1 < starts[adjacent_cell + 1] else math.inf
                    shared_headroom_m = min(ceiling, other_ceiling) - max(bounds[span, 1], bounds[other, 1])
                    if (
                        abs(bounds[span, 1] - bounds[other, 1]) <= max_step_m
                        and shared_headroom_m >= headroom_m
                        and links[other, axis + 2] < 0
                    ):
                        links[span, axis] = other
                        links[other, axis + 2] = span
                        break


@jit_kernel
def _apply_box_filter(
    links: np.ndarray, axis: int, radius: int, max_difference_m: float, heights: np.ndarray, filtered: np.ndarray
) -> None:
    """Average along one axis, ignoring differences over `max_difference_m`. A symmetric window preserves slopes."""
    for span in range(len(links)):
        forward = links[span, axis]
        backward = links[span, axis + 2]
        difference_sum = 0.0
        sample_count = 1
        while sample_count < 2 * radius and forward >= 0 and backward >= 0:
            for difference in (heights[forward] - heights[span], heights[backward] - heights[span]):
                difference_sum += difference if abs(difference) <= max_difference_m else 0.0
            forward = links[forward, axis]
            backward = links[backward, axis + 2]
            sample_count += 2
        filtered[span] = heights[span] + difference_sum / sample_count


@jit_helper
def _get_diagonal_link(links: np.ndarray, span: int, first_direction: int, second_direction: int) -> int:
    return links[links[span, first_direction], second_direction] if links[span, first_direction] >= 0 else -1


@jit_kernel
def _block_high_steps(
    links: np.ndarray, heights: np.ndarray, window_cells: int, climb_m: float, is_blocked: np.ndarray
) -> None:
    """Block the centre of each axial or diagonal window whose height range exceeds `climb_m`."""
    for span in range(len(links)):
        for orientation in range(4):
            is_axial = orientation < 2
            step_count = window_cells if is_axial else int(window_cells / math.sqrt(2.0))
            min_height = heights[span]
            max_height = heights[span]
            for half in range(2):
                current = span
                direction = (orientation + 2 * half) & 3
                for _ in range((step_count + half) >> 1):
                    if is_axial:
                        current = links[current, direction]
                    else:
                        current = _get_diagonal_link(links, current, direction, (direction + 1) & 3)
                    if current < 0:
                        break
                    min_height = min(min_height, heights[current])
                    max_height = max(max_height, heights[current])
            if max_height - min_height > climb_m:
                is_blocked[span] = True


def _block_captured_steps(
    links: np.ndarray,
    heights: np.ndarray,
    is_rough: np.ndarray,
    window_cells: int,
    climb_m: float,
    is_blocked: np.ndarray,
) -> None:
    """Block the upper side of each step over `climb_m`, and of the lower rough edges that continue it."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rises_m = np.zeros(len(links), np.float32)
    _measure_rises(links, heights, window_cells, rises_m)
    is_high = rises_m > climb_m + 1e-4
    edge_spans = np.flatnonzero(is_high | (is_rough & (rises_m > max(ROUGH_EDGE_FRACTION * climb_m, ROUGHNESS_M))))
    # The nosing of a stair is rough too, but only along a line.
    neighbors = links[edge_spans]
    rough_counts = ((neighbors >= 0) & is_rough[neighbors]).sum(axis=1)
    edge_spans = edge_spans[is_high[edge_spans] | (rough_counts >= 3)]
    neighbors = links[edge_spans, :2]
    sources, axes = np.nonzero(np.isin(neighbors, edge_spans))
    targets = np.searchsorted(edge_spans, neighbors[sources, axes])
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), shape=(len(edge_spans), len(edge_spans)))
    _, edges = connected_components(graph, directed=False)
    frontier = edge_spans[np.bincount(edges, is_high[edge_spans])[edges] > 0]
    is_blocked[frontier] = True
    for _ in range(window_cells):  # Closes short dips in a rough edge.
        neighbors = links[frontier[is_rough[frontier]]]
        frontier = np.unique(neighbors[neighbors >= 0])
        frontier = frontier[is_rough[frontier] & (rises_m[frontier] > ROUGHNESS_M) & ~is_blocked[frontier]]
        is_blocked[frontier] = True


@jit_kernel
def _measure_rises(links: np.ndarray, heights: np.ndarray, window_cells: int, rises: np.ndarray) -> None:
    """Write the height of each span above the lowest one within `window_cells`, along the axes and the diagonals."""
    for span in range(len(links)):
        for orientation in range(8):
            is_axial = orientation < 4
            direction = orientation & 3
            current = span
            for _ in range(window_cells if is_axial else int(window_cells / math.sqrt(2.0))):
                if is_axial:
                    current = links[current, direction]
                else:
                    current = _get_diagonal_link(links, current, direction, (direction + 1) & 3)
                if current < 0:
                    break
                rises[span] = max(rises[span], heights[span] - heights[current])


@jit_kernel
def _unlink_blocked_spans(is_blocked: np.ndarray, links: np.ndarray) -> None:
    for span in range(len(links)):
        for direction in range(4):
            if links[span, direction] >= 0 and (is_blocked[span] or is_blocked[links[span, direction]]):
                links[span, direction] = -1


@jit_kernel
def _block_boundaries_and_slopes(
    links: np.ndarray, heights: np.ndarray, max_rise_per_cell_m: float, is_blocked: np.ndarray
) -> None:
    """Block spans that lack a link, are too steep, or whose two paths to a diagonal cell end on different levels."""
    for span in range(len(links)):
        for direction in range(4):
            left = (direction + 1) & 3
            diagonal = _get_diagonal_link(links, span, direction, left)
            if links[span, direction] < 0 or diagonal != _get_diagonal_link(links, span, left, direction):
                is_blocked[span] = True
        if not is_blocked[span]:
            rise_x = heights[links[span, POSITIVE_X]] - heights[links[span, NEGATIVE_X]]
            rise_y = heights[links[span, POSITIVE_Y]] - heights[links[span, NEGATIVE_Y]]
            is_blocked[span] = math.sqrt(rise_x**2 + rise_y**2) > 2 * max_rise_per_cell_m


@jit_kernel
def _erode_surface(
    links: np.ndarray, is_blocked: np.ndarray, radius: float, clearance_x: np.ndarray, is_walkable: np.ndarray
) -> None:
    """Mark the spans with no blocked span within `radius` cells on their level. Unblocked spans have all four links."""
    for span in range(len(links)):  # The neighbour toward -x always has a lower index.
        clearance_x[span] = 0 if is_blocked[span] else clearance_x[links[span, NEGATIVE_X]] + 1
    for span in range(len(links) - 1, -1, -1):
        if not is_blocked[span]:
            clearance_x[span] = min(clearance_x[span], clearance_x[links[span, POSITIVE_X]] + 1)
    for span in range(len(links)):
        is_clear = clearance_x[span] > radius
        forward = span
        backward = span
        for offset_y in range(1, int(radius) + 1):
            if not is_clear:
                break
            forward = links[forward, POSITIVE_Y]
            backward = links[backward, NEGATIVE_Y]
            is_clear = min(clearance_x[forward], clearance_x[backward]) ** 2 + offset_y**2 > radius**2
        is_walkable[span] = is_clear
