"""Numba kernels for lines and path searches on an occupancy image.

A pixel is (column, row). `squared_clearance[row, column]` is the squared distance in pixels to the nearest obstacle,
and a pixel is free for `margin_px` if that value exceeds `margin_px ** 2`.
"""

import heapq
import math

import numpy as np

from wandersplat.utils.jit import jit_cached

# These kernels allocate arrays, so they need the reference counting that `navmesh.jit` disables.
jit_allocating_kernel = jit_cached()

MAX_MARGIN_PX = 180  # The squared margin must fit in int16.
DIAGONAL_COST_PX = math.sqrt(2.0)
BUCKET_COUNT = 3
# Above the rounding error of a path cost, and below the difference between any two distinct costs.
COST_TOLERANCE_PX = 1e-7


@jit_allocating_kernel
def compute_squared_clearance(is_free: np.ndarray, max_margin_px: int) -> np.ndarray:
    """Return the (H, W) int16 squared clearance of an (H, W) mask. The image border is not an obstacle.

    Values are exact up to `max_margin_px ** 2`, and exceed that value elsewhere.
    """
    row_count, column_count = is_free.shape
    squared_clearance = np.where(is_free, np.int16(max_margin_px * max_margin_px + 1), np.int16(0))
    for row in range(row_count):
        for column in range(column_count):
            if is_free[row, column]:
                continue
            is_boundary = (
                is_free[max(row - 1, 0), column]
                or is_free[min(row + 1, row_count - 1), column]
                or is_free[row, max(column - 1, 0)]
                or is_free[row, min(column + 1, column_count - 1)]
            )
            if not is_boundary:
                continue
            for y in range(max(row - max_margin_px, 0), min(row + max_margin_px + 1, row_count)):
                for x in range(max(column - max_margin_px, 0), min(column + max_margin_px + 1, column_count)):
                    squared_clearance[y, x] = min(squared_clearance[y, x], (y - row) ** 2 + (x - column) ** 2)
    return squared_clearance


@jit_allocating_kernel
def _trace_line(
    squared_clearance: np.ndarray, margin_px: int, column: int, row: int, end_column: int, end_row: int
) -> tuple[int, int]:
    """Return the last pixel of a Bresenham line before its first blocked one. The start pixel is not tested."""
    column_span = abs(end_column - column)
    row_span = abs(end_row - row)
    column_step = 1 if end_column > column else -1
    row_step = 1 if end_row > row else -1
    error = column_span - row_span
    while column != end_column or row != end_row:
        advances_column = 2 * error > -row_span
        advances_row = 2 * error < column_span
        next_column = column + column_step * advances_column
        next_row = row + row_step * advances_row
        if squared_clearance[next_row, next_column] <= margin_px * margin_px:
            break
        column = next_column
        row = next_row
        error += column_span * advances_row - row_span * advances_column
    return column, row


@jit_allocating_kernel
def trace_lines(squared_clearance: np.ndarray, margin_px: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the (B, 2) last free pixel of each line from (B, 2) `starts` to (B, 2) `ends`."""
    reached = np.empty_like(ends)
    for index in range(len(starts)):
        reached[index, 0], reached[index, 1] = _trace_line(
            squared_clearance, margin_px, starts[index, 0], starts[index, 1], ends[index, 0], ends[index, 1]
        )
    return reached


@jit_allocating_kernel
def _search_rings(squared_clearance: np.ndarray, margin_px: int, column: int, row: int) -> tuple[int, int]:
    row_count, column_count = squared_clearance.shape
    for radius in range(max(row_count, column_count)):
        left = max(column - radius, 0)
        right = min(column + radius, column_count - 1)
        top = max(row - radius, 0)
        bottom = min(row + radius, row_count - 1)
        for x in range(left, right + 1):
            for y in (top, bottom):
                if squared_clearance[y, x] > margin_px * margin_px:
                    return x, y
        for y in range(top + 1, bottom):
            for x in (left, right):
                if squared_clearance[y, x] > margin_px * margin_px:
                    return x, y
    return column, row


@jit_allocating_kernel
def snap_pixels(squared_clearance: np.ndarray, margin_px: int, pixels: np.ndarray) -> np.ndarray:
    """Replace each blocked pixel of (B, 2) `pixels` with the first free one in GN0's ring order.

    Square rings of increasing radius are clamped to the image. Each is scanned column by column along its top and
    bottom sides, and then row by row along its left and right sides. The result need not be the nearest free pixel.
    """
    snapped = np.empty_like(pixels)
    for index in range(len(pixels)):
        snapped[index, 0], snapped[index, 1] = _search_rings(
            squared_clearance, margin_px, pixels[index, 0], pixels[index, 1]
        )
    return snapped


@jit_allocating_kernel
def shortcut_path(squared_clearance: np.ndarray, margin_px: int, path: np.ndarray, max_length_px: float) -> np.ndarray:
    """Return the subset of a (P, 2) pixel path that greedy line-of-sight smoothing keeps.

    Each segment ends at the last node whose line is free, both ends included, or else at the next node. The search
    for that node stops before the first node that is more than `max_length_px` away.
    """
    kept_indices = [0]
    index = 0
    while index < len(path) - 1:
        column = path[index, 0]
        row = path[index, 1]
        end_index = index + 1
        if squared_clearance[row, column] > margin_px * margin_px:
            while end_index < len(path) - 1:
                squared_length = (path[end_index + 1, 0] - column) ** 2 + (path[end_index + 1, 1] - row) ** 2
                if squared_length > max_length_px * max_length_px:
                    break
                end_index += 1
        while end_index > index + 1:
            end = (path[end_index, 0], path[end_index, 1])
            if _trace_line(squared_clearance, margin_px, column, row, *end) == end:
                break
            end_index -= 1
        kept_indices.append(end_index)
        index = end_index
    return path[np.array(kept_indices)]


@jit_allocating_kernel
def _compute_start_cost(
    squared_clearance: np.ndarray, margin_px: int, cuts_corners: bool, costs: np.ndarray, column: int, row: int
) -> float:
    """Return the minimum cost through a neighbour of a pixel, which may itself be blocked."""
    row_count, column_count = costs.shape
    min_cost = costs[row, column]
    for y in range(max(row - 1, 0), min(row + 2, row_count)):
        for x in range(max(column - 1, 0), min(column + 2, column_count)):
            if x == column or y == row:
                min_cost = min(min_cost, costs[y, x] + 1.0)
            elif cuts_corners or min(squared_clearance[y, column], squared_clearance[row, x]) > margin_px * margin_px:
                min_cost = min(min_cost, costs[y, x] + DIAGONAL_COST_PX)
    return min_cost


@jit_allocating_kernel
def expand_costs(
    squared_clearance: np.ndarray,
    margin_px: int,
    cuts_corners: bool,
    costs: np.ndarray,
    buckets: np.ndarray,
    bucket_sizes: np.ndarray,
    level: int,
    column: int,
    row: int,
    max_cost_px: float,
) -> tuple[int, float]:
    """Resume Dijkstra's algorithm until the cost of (`column`, `row`) is final or exceeds `max_cost_px`.

    No step costs less than 1, so pixels whose costs have the same integer part need no ordering, and a circular
    queue of three buckets replaces the heap.

    Args:
        squared_clearance: (H, W) squared clearance.
        margin_px: Margin that defines the free pixels.
        cuts_corners: Whether a diagonal step may pass between blocked pixels.
        costs: (H, W) 8-connected path costs from the goal, in pixels. Updated in place.
        buckets: (3, H * W) flat pixel indices that await expansion. Updated in place.
        bucket_sizes: (3,) number of entries in each bucket. Updated in place.
        level: Integer part of the lowest cost that awaits expansion.
        column: Column of the start pixel, which may be blocked.
        row: Row of the start pixel.
        max_cost_px: Cost beyond which the result is not needed.

    Returns:
        The new level, and the cost of the start pixel. A cost above `max_cost_px` may be an overestimate.
    """
    row_count, column_count = costs.shape
    squared_margin = margin_px * margin_px
    while True:
        start_cost = _compute_start_cost(squared_clearance, margin_px, cuts_corners, costs, column, row)
        if level > min(start_cost, max_cost_px) or not bucket_sizes.any():
            return level, start_cost
        for flat_index in buckets[level % BUCKET_COUNT, : bucket_sizes[level % BUCKET_COUNT]]:
            source_row, source_column = divmod(flat_index, column_count)
            source_cost = costs[source_row, source_column]
            for y in range(max(source_row - 1, 0), min(source_row + 2, row_count)):
                for x in range(max(source_column - 1, 0), min(source_column + 2, column_count)):
                    new_cost = source_cost + (DIAGONAL_COST_PX if x != source_column and y != source_row else 1.0)
                    old_cost = costs[y, x]
                    if new_cost >= old_cost or squared_clearance[y, x] <= squared_margin:
                        continue
                    side_clearance = min(squared_clearance[y, source_column], squared_clearance[source_row, x])
                    if side_clearance <= squared_margin and not cuts_corners:
                        continue
                    costs[y, x] = new_cost
                    if old_cost >= int(new_cost) + 1:  # Otherwise the pixel is already in that bucket.
                        bucket = int(new_cost) % BUCKET_COUNT
                        buckets[bucket, bucket_sizes[bucket]] = y * column_count + x
                        bucket_sizes[bucket] += 1
        bucket_sizes[level % BUCKET_COUNT] = 0
        level += 1


@jit_allocating_kernel
def find_astar_path(
    squared_clearance: np.ndarray,
    margin_px: int,
    goal_costs: np.ndarray,
    path_cost_px: float,
    start: tuple[int, int],
    goal: tuple[int, int],
    node_indices: np.ndarray,
) -> np.ndarray:
    """Return the (P, 2) path that GN0's A* finds, with the same tie-breaking.

    The heuristic is the Euclidean distance, and the queue is ordered by estimated cost, column and row. Pixels on no
    shortest path are pruned with `goal_costs`. They are never a parent of a pixel on a shortest path and do not
    affect the order among those, so pruning leaves the result unchanged.

    Args:
        squared_clearance: (H, W) squared clearance.
        margin_px: Margin that defines the free pixels. The start pixel is not tested.
        goal_costs: (H, W) costs from `expand_costs` without corner cutting, final up to `path_cost_px`.
        path_cost_px: Finite cost of the start pixel.
        start: Start pixel.
        goal: Goal pixel.
        node_indices: (H, W) int32 workspace. All zeros on entry and on return.
    """
    row_count, column_count = goal_costs.shape
    # Node 0 is a sentinel, so that 0 in `node_indices` means unvisited.
    pixels = [start, start]
    parents = [0, 0]
    costs = [math.inf, 0.0]
    node_indices[start[1], start[0]] = 1
    queue = [(0.0, start[0], start[1])]
    while queue:
        _, column, row = heapq.heappop(queue)
        if (column, row) == goal:
            break
        parent = node_indices[row, column]
        for y in range(max(row - 1, 0), min(row + 2, row_count)):
            for x in range(max(column - 1, 0), min(column + 2, column_count)):
                is_diagonal = x != column and y != row
                cost = costs[parent] + (DIAGONAL_COST_PX if is_diagonal else 1.0)
                if cost + goal_costs[y, x] > path_cost_px + COST_TOLERANCE_PX or cost >= costs[node_indices[y, x]]:
                    continue
                if is_diagonal and min(squared_clearance[y, column], squared_clearance[row, x]) <= margin_px**2:
                    continue
                if node_indices[y, x] == 0:
                    node_indices[y, x] = len(pixels)
                    pixels.append((x, y))
                    parents.append(0)
                    costs.append(cost)
                parents[node_indices[y, x]] = parent
                costs[node_indices[y, x]] = cost
                heuristic = math.sqrt((x - goal[0]) ** 2 + (y - goal[1]) ** 2)
                heapq.heappush(queue, (cost + heuristic, x, y))

    path = np.empty((int(path_cost_px) + 2, 2), np.int64)
    first_index = len(path)
    node = node_indices[goal[1], goal[0]]
    while node:
        first_index -= 1
        path[first_index, 0], path[first_index, 1] = pixels[node]
        node = parents[node]
    for column, row in pixels:
        node_indices[row, column] = 0
    return path[first_index:]
