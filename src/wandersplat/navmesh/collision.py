"""Collision of a moving point with the boundary of the navigation mesh.

The mesh is already eroded by the body's radius, so the body is a point. Lengths are in cells unless a name has a unit.
"""

import math

import numpy as np

from wandersplat.navmesh.jit import jit_helper, jit_kernel
from wandersplat.navmesh.strips import (
    CELL_SIZE,
    END,
    ORIGIN_X,
    ORIGIN_Y,
    ORIGIN_Z,
    ROW,
    START,
    find_neighbor,
    get_nearest_column,
    interpolate_height,
    is_on_strip,
)

# Shortest paths touch corners and follow walls, so rounding may penetrate a wall by this distance.
CONTACT_TOLERANCE = 1e-5
# A diagonal wall is rasterised as a staircase. Its tangent is estimated from this many edges in each direction.
LOOKAHEAD_EDGE_COUNT = 8
MIN_SLIDE_FRACTION = 0.08  # A motion with a smaller tangential fraction does not slide.
MAX_SLIDE_ITERATIONS = 100_000
MAX_STEP_CELLS = 1e7  # Longer than any grid. It keeps the arithmetic finite.

# A boundary edge of a cell: strip, column, the normal that points into the wall (x, y), and the tangent (x, y).
Edge = tuple[int, int, int, int, int, int]
_STRIP, _COLUMN, _NORMAL_X, _NORMAL_Y, _TANGENT_X, _TANGENT_Y = range(6)


@jit_helper
def _cast_ray(
    strips: np.ndarray, portals: np.ndarray, strip: int, column: int, x: float, y: float, dx: float, dy: float
) -> tuple[float, int, int, int, int]:
    """Traverse the cells of a segment.

    Returns the traversed fraction, the last strip and column, and the normal of the wall that was hit or (0, 0).
    """
    sign_x = 1 if dx > 0 else -1
    sign_y = 1 if dy > 0 else -1
    last_sidestep_fraction = -1.0
    while True:
        row = strips[strip, ROW]
        exit_x = (column + 0.5 + sign_x * (0.5 + CONTACT_TOLERANCE) - x) / dx if dx != 0 else math.inf
        exit_y = (row + 0.5 + sign_y * (0.5 + CONTACT_TOLERANCE) - y) / dy if dy != 0 else math.inf
        fraction = max(min(exit_x, exit_y), 0.0)
        if fraction >= 1:
            return 1.0, strip, column, 0, 0
        step_x = sign_x if exit_x < exit_y else 0
        step_y = 0 if exit_x < exit_y else sign_y
        next_strip = find_neighbor(strips, portals, strip, column, step_x, step_y)
        if next_strip < 0:
            # A ray on the boundary between two cells may be able to continue from the other cell.
            lateral_offset = y + fraction * dy - row - 0.5 if step_x else x + fraction * dx - column - 0.5
            side = 1 if lateral_offset > 0 else -1
            side_x = side * abs(step_y)
            side_y = side * abs(step_x)
            if abs(lateral_offset) >= 0.5 - CONTACT_TOLERANCE and fraction > last_sidestep_fraction:
                side_strip = find_neighbor(strips, portals, strip, column, side_x, side_y)
                if side_strip >= 0:
                    next_strip = find_neighbor(strips, portals, side_strip, column + side_x, step_x, step_y)
            if next_strip < 0:
                contact_fraction = max(fraction - CONTACT_TOLERANCE / abs(dx if step_x else dy), 0.0)
                return contact_fraction, strip, column, step_x, step_y
            column += side_x
            last_sidestep_fraction = fraction
        strip = next_strip
        column += step_x


@jit_helper
def _get_next_edge(strips: np.ndarray, portals: np.ndarray, edge: Edge) -> Edge:
    strip, column, normal_x, normal_y, tangent_x, tangent_y = edge
    next_strip = find_neighbor(strips, portals, strip, column, tangent_x, tangent_y)
    if next_strip < 0:  # A concave corner.
        return strip, column, tangent_x, tangent_y, -normal_x, -normal_y
    diagonal_strip = find_neighbor(strips, portals, next_strip, column + tangent_x, normal_x, normal_y)
    if diagonal_strip < 0:  # A straight wall.
        return next_strip, column + tangent_x, normal_x, normal_y, tangent_x, tangent_y
    return diagonal_strip, column + tangent_x + normal_x, -tangent_x, -tangent_y, normal_x, normal_y


@jit_helper
def _compute_distance_to_edge_end(strips: np.ndarray, edge: Edge, x: float, y: float) -> float:
    to_center_x = edge[_COLUMN] + 0.5 - x
    to_center_y = strips[edge[_STRIP], ROW] + 0.5 - y
    return 0.5 + to_center_x * edge[_TANGENT_X] + to_center_y * edge[_TANGENT_Y]


@jit_helper
def _probe_wall(
    strips: np.ndarray, portals: np.ndarray, edge: Edge, x: float, y: float, direction_x: float, direction_y: float
) -> tuple[float, float, float]:
    """Follow a wall for up to `LOOKAHEAD_EDGE_COUNT` edges.

    Returns the maximum progress along the motion's direction per lookahead edge, and the final offset (x, y).
    """
    length = _compute_distance_to_edge_end(strips, edge, x, y)
    offset_x = 0.0
    offset_y = 0.0
    total_length = 0.0
    max_progress_rate = 0.0
    while total_length < LOOKAHEAD_EDGE_COUNT:
        length = min(length, LOOKAHEAD_EDGE_COUNT - total_length)
        offset_x += length * edge[_TANGENT_X]
        offset_y += length * edge[_TANGENT_Y]
        total_length += length
        progress = offset_x * direction_x + offset_y * direction_y
        if progress > 10 * CONTACT_TOLERANCE:
            max_progress_rate = max(max_progress_rate, progress / LOOKAHEAD_EDGE_COUNT)
        if progress > 2:  # The probe has passed a convex corner, so further edges belong to another wall.
            break
        edge = _get_next_edge(strips, portals, edge)
        length = 1.0
    return max_progress_rate, offset_x, offset_y


@jit_helper
def _slide_along_edge(
    strips: np.ndarray,
    portals: np.ndarray,
    contact: tuple[int, int, int, int],
    x: float,
    y: float,
    direction_x: float,
    direction_y: float,
    remaining_length: float,
) -> tuple[int, int, float, float, float]:
    """Slide along at most one edge, and return the new strip, column, x, y and remaining length.

    Of the two tangents, the one with more progress is used. The point therefore stops in a concave corner, but not in
    a step of a rasterised wall. Its speed is the projection of the motion onto the wall's mean tangent.
    """
    strip, column, normal_x, normal_y = contact
    left_edge = (strip, column, normal_x, normal_y, -normal_y, normal_x)
    right_edge = (strip, column, normal_x, normal_y, normal_y, -normal_x)
    left_rate, left_x, left_y = _probe_wall(strips, portals, left_edge, x, y, direction_x, direction_y)
    right_rate, right_x, right_y = _probe_wall(strips, portals, right_edge, x, y, direction_x, direction_y)
    if left_rate >= right_rate:
        edge = left_edge
        chord_x = left_x - right_x
        chord_y = left_y - right_y
    else:
        edge = right_edge
        chord_x = right_x - left_x
        chord_y = right_y - left_y
    progress_rate = max(left_rate, right_rate)
    if progress_rate == 0:
        return strip, column, x, y, 0.0

    # The edges are longer than the wall that they approximate, by the ratio of the chord's L1 and L2 norms.
    projection = chord_x * direction_x + chord_y * direction_y
    speed = projection * (abs(chord_x) + abs(chord_y)) / (chord_x**2 + chord_y**2 + 1e-12)
    is_perpendicular = speed < MIN_SLIDE_FRACTION and progress_rate * LOOKAHEAD_EDGE_COUNT < 1.5
    if is_perpendicular:
        return strip, column, x, y, 0.0
    speed = min(max(speed, 0.5 * progress_rate, MIN_SLIDE_FRACTION), 1.0)

    length = _compute_distance_to_edge_end(strips, edge, x, y)
    if length < CONTACT_TOLERANCE:
        edge = _get_next_edge(strips, portals, edge)
        length = 1.0
        x = edge[_COLUMN] + 0.5 + 0.5 * (edge[_NORMAL_X] - edge[_TANGENT_X])
        y = strips[edge[_STRIP], ROW] + 0.5 + 0.5 * (edge[_NORMAL_Y] - edge[_TANGENT_Y])
    length = min(length, remaining_length * speed)
    x += length * edge[_TANGENT_X]
    y += length * edge[_TANGENT_Y]
    return edge[_STRIP], edge[_COLUMN], x, y, remaining_length - length / speed


@jit_kernel
def move_agents(
    strips: np.ndarray,
    portals: np.ndarray,
    heights: np.ndarray,
    frame: np.ndarray,
    positions_m: np.ndarray,
    nodes: np.ndarray,
    deltas_m: np.ndarray,
    slide: bool,
    collided: np.ndarray,
) -> int:
    """Apply (B, 2) `deltas_m` to (B, 3) `positions_m` and (B,) `nodes` in place, and write (B,) `collided`.

    Returns:
        The index of the first agent with invalid input, or -1.
    """
    cell_m = frame[CELL_SIZE]
    for agent in range(len(nodes)):
        strip = nodes[agent]
        collided[agent] = False
        if strip == -1:
            continue
        x = (positions_m[agent, 0] - frame[ORIGIN_X]) / cell_m
        y = (positions_m[agent, 1] - frame[ORIGIN_Y]) / cell_m
        length_m = math.hypot(deltas_m[agent, 0], deltas_m[agent, 1])
        if not (is_on_strip(strips, strip, x, y) and length_m < math.inf):
            return agent
        direction_x = deltas_m[agent, 0] / length_m
        direction_y = deltas_m[agent, 1] / length_m
        remaining_length = min(length_m / cell_m, MAX_STEP_CELLS)
        column = get_nearest_column(strips, strip, x)
        for _ in range(MAX_SLIDE_ITERATIONS if length_m > 0 else 0):
            dx = remaining_length * direction_x
            dy = remaining_length * direction_y
            fraction, strip, column, normal_x, normal_y = _cast_ray(strips, portals, strip, column, x, y, dx, dy)
            x += fraction * dx
            y += fraction * dy
            remaining_length *= 1 - fraction
            if normal_x == 0 and normal_y == 0:
                break
            collided[agent] = True
            if not slide:
                break
            contact = (strip, column, normal_x, normal_y)
            strip, column, x, y, remaining_length = _slide_along_edge(
                strips, portals, contact, x, y, direction_x, direction_y, remaining_length
            )
            if remaining_length < CONTACT_TOLERANCE:
                break
        if collided[agent]:
            if not is_on_strip(strips, strip, x, y):
                # For a ray that is almost parallel to the wall, the contact point can precede the last traversed row.
                x = min(max(x, strips[strip, START]), strips[strip, END])
                y = min(max(y, strips[strip, ROW]), strips[strip, ROW] + 1)
            positions_m[agent, 0] = frame[ORIGIN_X] + x * cell_m
            positions_m[agent, 1] = frame[ORIGIN_Y] + y * cell_m
        else:  # Adding the delta directly avoids the rounding error of the conversion to cells.
            positions_m[agent, 0] += deltas_m[agent, 0]
            positions_m[agent, 1] += deltas_m[agent, 1]
        positions_m[agent, 2] = frame[ORIGIN_Z] + interpolate_height(strips, portals, heights, strip, x, y)
        nodes[agent] = strip
    return -1
