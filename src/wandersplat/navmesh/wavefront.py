"""Exact shortest distances from the nearest goal, by Dijkstra's algorithm on visibility cones.

A shortest path is straight except at corners. Each goal, and each corner at which a path can turn, is a root that
propagates a cone across the strips, row by row. Portals narrow and split a cone, and it is clipped where another root
gives a shorter distance. Each strip lists the cones that crossed it. The distance at a point is then the minimum of
`root distance + Euclidean distance to the root` over the few cones that contain it, so no work is done per cell.

A cone is the set of rays `x - root.x = slope * |y - root.y|` with `min_slope <= slope <= max_slope`. Its depth at a
row is `|y - root.y|`. Lengths are in cells.
"""

import math

import numpy as np

from wandersplat.navmesh.jit import jit_helper, jit_kernel
from wandersplat.navmesh.strips import (
    BUCKET_CELLS,
    CORNER_X,
    CORNER_Y,
    FIRST_BUCKET,
    LEFT,
    LEFT_CORNER,
    LOWER_STRIP,
    NEIGHBOR,
    RIGHT,
    ROW,
    SOLID_X,
    SOLID_Y,
    START,
    UPPER_STRIP,
    get_nearest_column,
    get_portal_range,
)

# A node of a bucket's linked list of cones. Index 0 terminates a list.
CONE_DTYPE = np.dtype([("min_slope", "f8"), ("max_slope", "f8"), ("root", "i4"), ("next", "i4")])
ROOT_DTYPE = np.dtype([("x", "f8"), ("y", "f8"), ("distance", "f8"), ("parent", "i4"), ("strip", "i4")])
# With `row_step` 1 or -1, a cone that enters strip `target`. With `row_step` 0, the arrival at corner `target`.
EVENT_DTYPE = np.dtype(
    [("key", "f8"), ("min_slope", "f8"), ("max_slope", "f8"), ("root", "i4"), ("target", "i4"), ("row_step", "i8")]
)

MAX_SLOPE = 1e15  # Represents a ray parallel to the x axis.
CONE_TOLERANCE = 1e-6  # A point at most this far outside a cone counts as inside.
DISTANCE_TOLERANCE = 1e-10  # Distances that differ by less are equal.
MAX_ADVANCE = 16  # The distance by which one event may advance a cone.
MAX_FRONT_RANGE = 96  # A cone whose front spans a larger range of distances is split, to keep the expansion ordered.


@jit_helper
def _push_event(
    heap: np.ndarray, size: int, key: float, min_slope: float, max_slope: float, root: int, target: int, row_step: int
) -> int:
    """Insert an event into a binary min-heap, and return the new size."""
    index = size
    while index > 0 and heap[(index - 1) >> 1].key > key:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    event = heap[index]
    event.key = key
    event.min_slope = min_slope
    event.max_slope = max_slope
    event.root = root
    event.target = target
    event.row_step = row_step
    return size + 1


@jit_helper
def _pop_event(heap: np.ndarray, size: int) -> int:
    """Remove the first event, and return the new size."""
    size -= 1
    index = 0
    child = 1
    while child < size:
        if child + 1 < size and heap[child + 1].key < heap[child].key:
            child += 1
        if heap[child].key >= heap[size].key:
            break
        heap[index] = heap[child]
        index = child
        child = 2 * child + 1
    heap[index] = heap[size]
    return size


@jit_helper
def compute_distance_via(root: np.record, x: float, y: float) -> float:
    """Return the length of the path from a point to the goal that passes through `root`."""
    return root.distance + math.sqrt((x - root.x) ** 2 + (y - root.y) ** 2)


@jit_helper
def get_bucket(strips: np.ndarray, strip: int, x: float) -> int:
    """Return the global index of the strip's bucket that is nearest to `x`."""
    return strips[strip, FIRST_BUCKET] + (get_nearest_column(strips, strip, x) - strips[strip, START]) // BUCKET_CELLS


@jit_helper
def _compute_min_front_distance(root: np.record, min_slope: float, max_slope: float, depth: float) -> float:
    return root.distance + depth * math.sqrt(1 + max(min_slope, -max_slope, 0.0) ** 2)


@jit_helper
def _find_dominated_end(
    cones: np.ndarray, roots: np.ndarray, cone: int, root: np.record, x: float, end_x: float, y: float
) -> float:
    """Return how far from `x` toward `end_x` one cone of a linked list gives a distance no longer than `root`'s."""
    sign = 1.0 if end_x > x else -1.0
    own_distance = compute_distance_via(root, x, y) + DISTANCE_TOLERANCE
    depth = abs(y - root.y)
    dominated_end_x = x
    while cone:
        other = roots[cones[cone].root]
        other_depth = abs(y - other.y)
        left_x = other.x + cones[cone].min_slope * other_depth
        right_x = other.x + cones[cone].max_slope * other_depth
        near_x = right_x if sign < 0 else left_x
        far_x = left_x if sign < 0 else right_x
        cone = cones[cone].next
        if (
            (near_x - x) * sign > DISTANCE_TOLERANCE
            or (far_x - dominated_end_x) * sign <= DISTANCE_TOLERANCE
            or compute_distance_via(other, x, y) > own_distance
        ):
            continue
        if (far_x - end_x) * sign > 0:
            far_x = end_x
        # The difference of the two distances has at most one extremum, where the two rays have equal slopes.
        extremum_x = (root.x * other_depth - other.x * depth) / (other_depth - depth)
        if (extremum_x - x) * (far_x - extremum_x) > 0 and _is_shorter_via(root, other, extremum_x, y):
            far_x = extremum_x
        if _is_shorter_via(root, other, far_x, y):  # Bisect for the point at which the two distances are equal.
            undominated_x = far_x
            far_x = x
            while abs(undominated_x - far_x) > 0.25:
                middle_x = 0.5 * (far_x + undominated_x)
                if _is_shorter_via(root, other, middle_x, y):
                    undominated_x = middle_x
                else:
                    far_x = middle_x
        if (far_x - dominated_end_x) * sign > 0:
            dominated_end_x = far_x
    return dominated_end_x


@jit_helper
def _is_shorter_via(root: np.record, other: np.record, x: float, y: float) -> bool:
    return compute_distance_via(other, x, y) > compute_distance_via(root, x, y) + DISTANCE_TOLERANCE


@jit_helper
def _relax_corner(
    corners: np.ndarray,
    corner_distances: np.ndarray,
    heap: np.ndarray,
    size: int,
    roots: np.ndarray,
    root_id: int,
    corner: int,
) -> int:
    """Update a corner that is visible from a root, and return the new heap size."""
    x = float(corners[corner, CORNER_X])
    y = float(corners[corner, CORNER_Y])
    root = roots[root_id]
    distance = compute_distance_via(root, x, y)
    if corner_distances[corner] != 0 and distance >= corner_distances[corner] - DISTANCE_TOLERANCE:
        return size
    corner_distances[corner] = distance
    if (x - root.x) * corners[corner, SOLID_X] > 0 and (y - root.y) * corners[corner, SOLID_Y] > 0:
        return size  # The ray points into the blocked cell, so no path turns here.
    return _push_event(heap, size, distance, 0.0, 0.0, root_id, corner, np.int64(0))


@jit_helper
def _find_next_corner(strips: np.ndarray, portals: np.ndarray, strip: int, row_step: int, x: float, sign: int) -> int:
    """Return the first corner beyond `x`, in the direction `sign`, on one side of a strip, or -1."""
    first_portal, end_portal = get_portal_range(strips, strip, row_step)
    for index in range(2 * (end_portal - first_portal)):
        endpoint = 2 * first_portal + index if sign > 0 else 2 * end_portal - 1 - index
        portal = endpoint >> 1
        side = endpoint & 1
        if (portals[portal, LEFT + side] - x) * sign > 0:
            return portals[portal, LEFT_CORNER + side]
    return -1


@jit_kernel
def expand_wavefront(
    strips: np.ndarray,
    portals: np.ndarray,
    corners: np.ndarray,
    corner_distances: np.ndarray,
    heap: np.ndarray,
    cones: np.ndarray,
    roots: np.ndarray,
    counts: np.ndarray,
    max_counts: np.ndarray,
    bucket_heads: np.ndarray,
    first_bucket: int,
    max_distance: float,
) -> None:
    """Process events in place, until the next key exceeds `max_distance` or a count exceeds its maximum.

    Suspending the expansion never changes the order of events, so results do not depend on the order of queries.

    Args:
        strips: `NavMeshTables.strips`.
        portals: `NavMeshTables.portals`.
        corners: `NavMeshTables.corners`.
        corner_distances: (C,) best distance of each corner: 0 if it is unvisited, and -1 if it has become a root.
        heap: Pending events, of `EVENT_DTYPE`.
        cones: Storage of the linked lists, of `CONE_DTYPE`.
        roots: Roots, of `ROOT_DTYPE`. A root's parent has a lower index.
        counts: (3,) used lengths of `heap`, `cones` and `roots`.
        max_counts: (3,) maximum used lengths at which one more event is certain to fit.
        bucket_heads: The first cone of each bucket from `first_bucket` onward.
        first_bucket: Global index of `bucket_heads[0]`.
        max_distance: The distance up to which the field is expanded.
    """
    size = counts[0]
    cone_count = counts[1]
    root_count = counts[2]
    while (
        0 < size <= max_counts[0]
        and cone_count <= max_counts[1]
        and root_count <= max_counts[2]
        and heap[0].key <= max_distance
    ):
        key = heap[0].key
        min_slope = heap[0].min_slope
        max_slope = heap[0].max_slope
        row_step = heap[0].row_step
        root_id = np.int64(heap[0].root)
        target = np.int64(heap[0].target)
        root = roots[root_id]
        size = _pop_event(heap, size)

        if row_step == 0:
            # The corner becomes a root. Its cone covers the occluded sector between the incoming ray and the wall.
            corner = target
            if corner_distances[corner] != key:
                continue
            corner_distances[corner] = -1
            solid_x = np.int64(corners[corner, SOLID_X])
            solid_y = np.int64(corners[corner, SOLID_Y])
            x = float(corners[corner, CORNER_X])
            y = float(corners[corner, CORNER_Y])
            incoming_x = (x - root.x) * solid_x
            incoming_y = (y - root.y) * solid_y
            is_wall_along_x = incoming_x > 0 or incoming_y < 0
            row_step = -solid_y if is_wall_along_x else solid_y
            strip = np.int64(corners[corner, UPPER_STRIP if row_step > 0 else LOWER_STRIP])
            new_root = roots[root_count]
            new_root.x = x
            new_root.y = y
            new_root.distance = key
            new_root.parent = root_id
            new_root.strip = strip
            root_id = root_count
            root_count += 1

            incoming_slope = min(max(incoming_x / abs(incoming_y), -MAX_SLOPE), MAX_SLOPE)
            # The cone is slightly wider than the sector, so that a ray that touches walls on both sides continues.
            ray_slope = incoming_slope - 1e-9 * (1 + abs(incoming_slope))
            wall_slope = MAX_SLOPE if is_wall_along_x else 0.0
            min_slope = -wall_slope if solid_x < 0 else ray_slope
            max_slope = -ray_slope if solid_x < 0 else wall_slope
            if not (is_wall_along_x and incoming_y == 0):
                size = _push_event(heap, size, key, min_slope, max_slope, root_id, strip, row_step)
            if is_wall_along_x or incoming_y == 0:  # A ray parallel to x crosses no row, so no cone contains it.
                sign = solid_x if is_wall_along_x else -solid_x
                corner = _find_next_corner(strips, portals, strip, -row_step, x, sign)
                if corner >= 0:
                    size = _relax_corner(corners, corner_distances, heap, size, roots, root_id, corner)
            continue

        strip = target
        y = strips[strip, ROW] + 0.5 - 0.5 * row_step
        depth = (y - root.y) * row_step
        if depth > 0:  # Clip the dominated rays from both sides of the cone.
            x = root.x + min_slope * depth
            end_x = root.x + max_slope * depth
            is_dominated = False
            for side in range(2):
                start_x = x
                while not is_dominated:
                    cone = np.int64(bucket_heads[get_bucket(strips, strip, x) - first_bucket])
                    previous_x = x
                    x = _find_dominated_end(cones, roots, cone, root, x, end_x, y)
                    if x == previous_x:
                        break
                    is_dominated = x == end_x
                if abs(x - start_x) > 1e-3:  # A small overlap remains, so that rounding leaves no gap.
                    if side == 0:
                        min_slope = (x - 1e-4 - root.x) / depth
                    else:
                        max_slope = (x + 1e-4 - root.x) / depth
                clipped_x = x
                x = end_x
                end_x = clipped_x
            if is_dominated:
                continue
            front_distance = _compute_min_front_distance(root, min_slope, max_slope, depth)
            max_front_distance = root.distance + depth * math.sqrt(1 + max(-min_slope, max_slope) ** 2)
            if max_front_distance > front_distance + MAX_FRONT_RANGE:
                middle_slope = 0.5 * (min_slope + max_slope)
                left_key = _compute_min_front_distance(root, min_slope, middle_slope, depth)
                right_key = _compute_min_front_distance(root, middle_slope, max_slope, depth)
                size = _push_event(heap, size, left_key, min_slope, middle_slope, root_id, strip, row_step)
                size = _push_event(heap, size, right_key, middle_slope, max_slope, root_id, strip, row_step)
                continue
            if front_distance > key + MAX_ADVANCE:
                size = _push_event(heap, size, front_distance, min_slope, max_slope, root_id, strip, row_step)
                continue

        initial_size = size
        while strip >= 0:  # Cross strips until the cone creates an event or has advanced by MAX_ADVANCE.
            entry_depth = max(depth, 0.0)
            depth += 1
            min_x = root.x + min(min_slope * entry_depth, min_slope * depth) - CONE_TOLERANCE
            max_x = root.x + max(max_slope * entry_depth, max_slope * depth) + CONE_TOLERANCE
            left_bucket = get_bucket(strips, strip, min_x) - first_bucket
            right_bucket = get_bucket(strips, strip, max_x) - first_bucket
            for bucket in range(left_bucket, right_bucket + 1):
                new_cone = cones[cone_count]
                new_cone.min_slope = min_slope
                new_cone.max_slope = max_slope
                new_cone.root = root_id
                new_cone.next = bucket_heads[bucket]
                bucket_heads[bucket] = cone_count
                cone_count += 1

            entry_min_slope = min_slope
            entry_max_slope = max_slope
            left_x = root.x + min_slope * depth - CONE_TOLERANCE
            right_x = root.x + max_slope * depth + CONE_TOLERANCE
            first_portal, end_portal = get_portal_range(strips, strip, row_step)
            strip = np.int64(-1)
            for portal in range(first_portal, end_portal):
                if portals[portal, RIGHT] < left_x:
                    continue
                if portals[portal, LEFT] > right_x:
                    break
                for side in range(2):
                    corner = np.int64(portals[portal, LEFT_CORNER + side])
                    if corner >= 0 and left_x <= portals[portal, LEFT + side] <= right_x:
                        size = _relax_corner(corners, corner_distances, heap, size, roots, root_id, corner)
                portal_min_slope = max(entry_min_slope, (portals[portal, LEFT] - root.x) / depth)
                portal_max_slope = min(entry_max_slope, (portals[portal, RIGHT] - root.x) / depth)
                if (portal_max_slope - portal_min_slope) * depth > DISTANCE_TOLERANCE:
                    if strip >= 0:  # The cone splits. Its last part continues in this loop.
                        front_distance = _compute_min_front_distance(root, min_slope, max_slope, depth)
                        size = _push_event(heap, size, front_distance, min_slope, max_slope, root_id, strip, row_step)
                    min_slope = portal_min_slope
                    max_slope = portal_max_slope
                    strip = np.int64(portals[portal, NEIGHBOR])
            if strip >= 0:
                front_distance = _compute_min_front_distance(root, min_slope, max_slope, depth)
                if size > initial_size or front_distance > key + MAX_ADVANCE:
                    size = _push_event(heap, size, front_distance, min_slope, max_slope, root_id, strip, row_step)
                    break
    counts[0] = size
    counts[1] = cone_count
    counts[2] = root_count
