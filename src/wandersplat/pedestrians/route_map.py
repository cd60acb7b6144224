"""The part of a ground on which a person fits, with precomputed routes to a set of destinations.

The map has two levels. Cells are those of the ground, and bound the motion. Vertices are the connected parts of square
blocks of cells, and form the graph on which routes are planned. Both may overlap vertically, as floors do.
"""

from __future__ import annotations

import math
import threading
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from wandersplat.navmesh import Ground
from wandersplat.navmesh.strips import ORIGIN_Z, NavMeshData, label_regions
from wandersplat.runs.social_metrics import PEDESTRIAN_RADIUS_M
from wandersplat.utils.jit import jit_cached
from wandersplat.utils.ranges import expand_ranges

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_CELL = -1
POSITIVE_X, NEGATIVE_X, POSITIVE_Y, NEGATIVE_Y = range(4)  # Columns of `RouteMap.neighbors`.
HEADROOM_RANGE_M = (0.4, 1.6)  # An obstacle in this range above the floor blocks a person, but perhaps not the robot.
MIN_COMPONENT_FRACTION = 0.1  # Of the largest connected area. Smaller areas get no pedestrians.
MIN_BLOCK_SIZE_M = 0.25
MAX_BLOCK_COUNT = 30_000  # Larger scenes get larger blocks, which bounds the time and the memory of the routes.
MAX_DESTINATION_COUNT = 192
DESTINATION_SPACING_M = 1.5
COMFORTABLE_CLEARANCE_M = 0.4  # A route that is closer than this to the boundary has a higher cost.
BOUNDARY_COST = 2.0


class RouteMap(NamedTuple):
    """The arrays of N cells, V vertices and D destinations. It has no cells if a person fits nowhere.

    Attributes:
        cell_m: The cell size.
        cell_centres_m: (N, 3) world positions.
        neighbors: (N, 4) int32 adjacent cell in each direction, or `NO_CELL`.
        cell_vertices: (N,) int32 vertex that contains each cell.
        vertex_cells: (V,) int32 cell with the largest clearance in each vertex. Vertices are sorted by their nearest
            destination.
        vertex_points_m: (V, 3) x and y of that cell, and its clearance.
        destination_vertices: (D,) int32.
        vertex_offsets: (D + 1,) int32 range of the vertices that are nearest to each destination.
        next_vertices: (D, V) int32 next vertex on the route to each destination; negative at it or without a route.
    """

    cell_m: float
    cell_centres_m: np.ndarray
    neighbors: np.ndarray
    cell_vertices: np.ndarray
    vertex_cells: np.ndarray
    vertex_points_m: np.ndarray
    destination_vertices: np.ndarray
    vertex_offsets: np.ndarray
    next_vertices: np.ndarray

    @property
    def area_m2(self) -> float:
        """The area that the centre of a pedestrian can occupy."""
        return len(self.neighbors) * self.cell_m**2


_route_maps: WeakKeyDictionary[Ground, dict[tuple[int, float], RouteMap]] = WeakKeyDictionary()
_route_maps_lock = threading.Lock()


def get_route_map(ground: Ground, node: int, robot_radius_m: float) -> RouteMap:
    """Return the map of the ground's region that contains `node`. It is built once. Thread-safe.

    Args:
        ground: The robot's ground.
        node: A node of the ground.
        robot_radius_m: The radius by which the ground is already eroded.
    """
    key = (int(ground.navmesh.regions[node]), robot_radius_m)
    route_map = _route_maps.get(ground, {}).get(key)
    if route_map is not None:
        return route_map
    with _route_maps_lock:
        region_maps = _route_maps.setdefault(ground, {})
        if key not in region_maps:
            region_maps[key] = _build_route_map(ground, *key)
        return region_maps[key]


def _build_route_map(ground: Ground, region: int, robot_radius_m: float) -> RouteMap:
    navmesh = ground.navmesh
    cell_m = ground.cell_m
    rows, columns, regions, neighbors = _list_cells(navmesh)
    centres_m = np.column_stack([(columns + 0.5) * cell_m, (rows + 0.5) * cell_m, navmesh.heights])
    centres_m += navmesh.frame[: ORIGIN_Z + 1]

    is_free = regions == region
    is_on_boundary = is_free & (neighbors == NO_CELL).any(axis=1)
    is_covered = is_free & _find_covered_cells(navmesh, rows * navmesh.shape[1] + columns)
    # Each distance is from the nearest point of a cell, so that the whole of a free cell has the clearance.
    wall_distances_m = _compute_distances(neighbors, centres_m, is_on_boundary) + robot_radius_m
    overhang_distances_m = _compute_distances(neighbors, centres_m, is_covered) - cell_m
    clearances_m = np.minimum(wall_distances_m, overhang_distances_m) - PEDESTRIAN_RADIUS_M
    is_free &= clearances_m > -1e-6

    cell_edges = _list_edges(neighbors, is_free)
    components = label_regions(cell_edges, is_free.astype(float))
    component_sizes = np.bincount(components, is_free)
    is_free &= component_sizes[components] >= MIN_COMPONENT_FRACTION * component_sizes[0]

    new_indices = np.append(np.where(is_free, np.cumsum(is_free) - 1, NO_CELL), NO_CELL).astype(np.int32)
    block_size = math.ceil(max(MIN_BLOCK_SIZE_M / cell_m, math.sqrt(is_free.sum() / MAX_BLOCK_COUNT)) - 1e-6)
    blocks = (rows // block_size) * navmesh.shape[1] + columns // block_size
    return _plan_routes(
        cell_m, centres_m[is_free], new_indices[neighbors[is_free]], blocks[is_free], clearances_m[is_free]
    )


def _list_cells(navmesh: NavMeshData) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the column, the region and the (4,) neighbours of each walkable cell, in strip order."""
    strip_rows, starts, ends = navmesh.extents.astype(np.int64).T
    strips, columns = expand_ranges(starts, ends - starts)
    cells = np.arange(len(strips))
    column_to_cell = np.cumsum(ends - starts) - ends  # By strip.
    neighbors = np.full((len(cells), 4), NO_CELL, np.int32)
    neighbors[:, POSITIVE_X] = np.where(columns + 1 < ends[strips], cells + 1, NO_CELL)
    neighbors[:, NEGATIVE_X] = np.where(columns > starts[strips], cells - 1, NO_CELL)
    portal_starts = starts[navmesh.joins].max(axis=1)
    portals, portal_columns = expand_ranges(portal_starts, ends[navmesh.joins].min(axis=1) - portal_starts)
    lower_cells, upper_cells = column_to_cell[navmesh.joins[portals]].T + portal_columns
    neighbors[lower_cells, POSITIVE_Y] = upper_cells
    neighbors[upper_cells, NEGATIVE_Y] = lower_cells
    return strip_rows[strips], columns, navmesh.regions[strips], neighbors


def _find_covered_cells(navmesh: NavMeshData, grid_indices: np.ndarray) -> np.ndarray:
    """Return whether each walkable cell is under an obstacle that is lower than a person, such as a table."""
    first_spans = np.searchsorted(navmesh.solid_cells, grid_indices, "left")
    end_spans = np.searchsorted(navmesh.solid_cells, grid_indices, "right")
    cells, spans = expand_ranges(first_spans, end_spans - first_spans)
    bottoms_m, tops_m = navmesh.solid_spans[spans].T - navmesh.heights[cells]
    is_covered = np.zeros(len(grid_indices), bool)
    is_covered[cells[(tops_m > HEADROOM_RANGE_M[0]) & (bottoms_m < HEADROOM_RANGE_M[1])]] = True
    return is_covered


@jit_cached()
def _compute_distances(neighbors: np.ndarray, centres_m: np.ndarray, is_source: np.ndarray) -> np.ndarray:
    """Return each cell's horizontal distance to the nearest source, by a breadth-first search that propagates it."""
    distances_m = np.empty(len(neighbors))
    sources = np.empty(len(neighbors), np.int32)
    queue = np.empty(len(neighbors), np.int32)
    queue_length = 0
    for cell in range(len(neighbors)):
        distances_m[cell] = 0.0 if is_source[cell] else math.inf
        sources[cell] = cell
        if is_source[cell]:
            queue[queue_length] = cell
            queue_length += 1
    queue_index = 0
    while queue_index < queue_length:
        cell = queue[queue_index]
        queue_index += 1
        source = sources[cell]
        for direction in range(4):
            neighbor = neighbors[cell, direction]
            if neighbor == NO_CELL:
                continue
            offset_x_m = centres_m[neighbor, 0] - centres_m[source, 0]
            offset_y_m = centres_m[neighbor, 1] - centres_m[source, 1]
            distance_m = math.sqrt(offset_x_m**2 + offset_y_m**2)
            if distances_m[neighbor] == math.inf:
                queue[queue_length] = neighbor
                queue_length += 1
            if distance_m < distances_m[neighbor]:
                distances_m[neighbor] = distance_m
                sources[neighbor] = source
    return distances_m


def _list_edges(neighbors: np.ndarray, is_included: np.ndarray) -> np.ndarray:
    """Return the (E, 2) pairs of adjacent cells that are both included, each pair once."""
    targets = neighbors[:, [POSITIVE_X, POSITIVE_Y]]
    cells, directions = np.nonzero((targets != NO_CELL) & is_included[:, None] & is_included[targets])
    return np.column_stack([cells, targets[cells, directions]])


def _plan_routes(
    cell_m: float, centres_m: np.ndarray, neighbors: np.ndarray, blocks: np.ndarray, clearances_m: np.ndarray
) -> RouteMap:
    cell_count = len(neighbors)
    if not cell_count:
        no_indices = np.zeros(0, np.int32)
        return RouteMap(
            cell_m,
            centres_m,
            neighbors,
            no_indices,
            no_indices,
            centres_m,
            no_indices,
            no_indices,
            np.zeros((0, 0), np.int32),
        )
    cell_edges = _list_edges(neighbors, np.ones(cell_count, bool))
    is_inside_block = blocks[cell_edges[:, 0]] == blocks[cell_edges[:, 1]]
    cell_vertices = label_regions(cell_edges[is_inside_block], np.ones(cell_count))
    cell_order = np.argsort(-clearances_m, kind="stable")
    vertex_cells = cell_order[np.unique(cell_vertices[cell_order], return_index=True)[1]]
    vertex_points_m = np.column_stack([centres_m[vertex_cells, :2], clearances_m[vertex_cells]])

    graph = _create_graph(cell_vertices[np.vstack([cell_edges, _list_diagonal_edges(neighbors)])], vertex_points_m)
    destination_vertices, nearest_destinations, next_vertices = _select_destinations(graph, vertex_points_m[:, 2])

    vertex_order = np.argsort(nearest_destinations, kind="stable")
    new_indices = np.append(np.argsort(vertex_order), -1).astype(np.int32)
    vertex_offsets = np.searchsorted(nearest_destinations[vertex_order], np.arange(len(destination_vertices) + 1))
    return RouteMap(
        cell_m=cell_m,
        cell_centres_m=centres_m,
        neighbors=neighbors,
        cell_vertices=new_indices[cell_vertices],
        vertex_cells=vertex_cells[vertex_order].astype(np.int32),
        vertex_points_m=vertex_points_m[vertex_order],
        destination_vertices=new_indices[destination_vertices],
        vertex_offsets=vertex_offsets.astype(np.int32),
        next_vertices=np.ascontiguousarray(new_indices[np.maximum(next_vertices[:, vertex_order], -1)]),
    )


def _list_diagonal_edges(neighbors: np.ndarray) -> np.ndarray:
    (cells,) = np.nonzero(neighbors[:, POSITIVE_X] != NO_CELL)
    targets = neighbors[neighbors[cells, POSITIVE_X], POSITIVE_Y:]
    rows, directions = np.nonzero(targets != NO_CELL)
    return np.column_stack([cells[rows], targets[rows, directions]])


def _create_graph(edges: np.ndarray, vertex_points_m: np.ndarray) -> csr_array:
    """Return the symmetric matrix of the costs of (E, 2) `edges`, which may repeat."""
    from scipy.sparse import coo_array  # A simulation without pedestrians must not wait for this import.

    edges = edges[edges[:, 0] != edges[:, 1]]
    edges = np.vstack([edges, edges[:, ::-1]])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(vertex_points_m),) * 2).tocsr()
    start_points_m = np.repeat(vertex_points_m, np.diff(graph.indptr), axis=0)
    end_points_m = vertex_points_m[graph.indices]
    lengths_m = np.hypot(*(end_points_m - start_points_m)[:, :2].T)
    clearances_m = (start_points_m[:, 2] + end_points_m[:, 2]) / 2
    graph.data = lengths_m * (1 + BOUNDARY_COST * np.maximum(1 - clearances_m / COMFORTABLE_CLEARANCE_M, 0))
    return graph


def _select_destinations(graph: csr_array, clearances_m: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Select destinations by farthest-point sampling, with a preference for open space.

    Returns:
        The (D,) vertices, the (V,) index of each vertex's nearest destination, and the (D, V) next vertices.
    """
    from scipy.sparse.csgraph import dijkstra

    weights = np.clip(clearances_m / COMFORTABLE_CLEARANCE_M, 0.1, 1.0)
    nearest_costs_m = np.full(len(weights), 1e9)  # Finite, so that the weights also order unreached vertices.
    nearest_destinations = np.zeros(len(weights), np.int64)
    vertices: list[int] = []
    next_vertices = []
    while len(vertices) < MAX_DESTINATION_COUNT:
        scores_m = nearest_costs_m * weights
        vertex = int(scores_m.argmax())
        if scores_m[vertex] < DESTINATION_SPACING_M:
            break
        costs_m, predecessors = dijkstra(graph, indices=vertex, return_predecessors=True)
        nearest_destinations[costs_m < nearest_costs_m] = len(vertices)
        nearest_costs_m = np.minimum(nearest_costs_m, costs_m)
        vertices.append(vertex)
        next_vertices.append(predecessors)
    return np.array(vertices), nearest_destinations, np.array(next_vertices)
