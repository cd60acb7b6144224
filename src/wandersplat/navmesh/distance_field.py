"""Geodesic distance fields: one per goal or set of goals, with a batched lookup for many envs."""

import math
import threading
from typing import NamedTuple

import numpy as np

from wandersplat.navmesh import distance_lookup
from wandersplat.navmesh.strips import (
    BUCKET_CELLS,
    CELL_SIZE,
    END,
    FIRST_BUCKET,
    REGION,
    ROW,
    START,
    NavMeshData,
    NavMeshTables,
)
from wandersplat.navmesh.validation import raise_invalid_position, to_float_matrix, to_index_array
from wandersplat.navmesh.wavefront import (
    CONE_DTYPE,
    EVENT_DTYPE,
    MAX_ADVANCE,
    MAX_SLOPE,
    ROOT_DTYPE,
    expand_wavefront,
)

_FULLY_EXPANDED = 1 << 62
_INITIAL_CAPACITY = 64
_GOAL_INSET_CELLS = 1e-7  # A goal on a grid line would give cones of zero depth.
# With this key, each of many goals first advances only 3 rows, after which its neighbours clip most of its cones.
_FIRST_KEY = 2 - MAX_ADVANCE


class _FieldSnapshot(NamedTuple):
    """A partially expanded field. The entries that it references are immutable, so reading needs no lock."""

    descriptor: np.ndarray  # Holds the addresses of the arrays below.
    bucket_heads: np.ndarray
    cones: np.ndarray
    roots: np.ndarray


class DistanceField:
    """Exact horizontal geodesic distances to the nearest of its goals. `Ground` creates and caches it.

    The field expands from the goal only as far as queries require. It is thread-safe, and no result depends on earlier
    queries. To prefetch, query the start's distance in another thread.

    Args:
        navmesh: The navigation mesh.
        tables: Its tables.
        goals_m: (G, 3) positions in one connected region, with G >= 1.
        goal_nodes: (G,) their nodes.

    Attributes:
        goals_m: The argument.
        goal_m: (3,) world position of the first goal.
        goal_node: That goal's node.
    """

    def __init__(
        self, navmesh: NavMeshData, tables: NavMeshTables, goals_m: np.ndarray, goal_nodes: np.ndarray
    ) -> None:
        self.goal_m = goals_m[0]
        self.goal_node = int(goal_nodes[0])
        self.goals_m = goals_m
        self._navmesh = navmesh
        self._tables = tables
        self._lock = threading.Lock()
        self._corner_distances = np.zeros(len(tables.corners))
        goal_count = len(goal_nodes)
        # The used lengths of the heap, the cones and the roots.
        self._counts = np.array([2 * goal_count, 1, distance_lookup.GOAL_ROOT + goal_count])

        strips = tables.strips[goal_nodes]
        rows = strips[:, ROW]
        self._goal_row_range = (int(rows.min()), int(rows.max()))
        x, y = ((goals_m[:, :2] - navmesh.frame[:2]) / navmesh.frame[CELL_SIZE]).T
        roots = np.zeros(_INITIAL_CAPACITY + goal_count, ROOT_DTYPE)
        roots[distance_lookup.WORLD_GOAL_ROOT] = (self.goal_m[0], self.goal_m[1], 0, 0, 0)
        goal_roots = roots[distance_lookup.GOAL_ROOT : self._counts[2]]
        goal_roots["x"] = x.clip(strips[:, START] + _GOAL_INSET_CELLS, strips[:, END] - _GOAL_INSET_CELLS)
        goal_roots["y"] = y.clip(rows + _GOAL_INSET_CELLS, rows + 1 - _GOAL_INSET_CELLS)
        goal_roots["strip"] = goal_nodes
        self._heap = np.zeros(_INITIAL_CAPACITY + 2 * goal_count, EVENT_DTYPE)
        events = self._heap[: 2 * goal_count].reshape(goal_count, 2)
        events[:] = [(_FIRST_KEY if goal_count > 1 else 0, -MAX_SLOPE, MAX_SLOPE, 0, 0, step) for step in (1, -1)]
        events["root"] = np.arange(distance_lookup.GOAL_ROOT, self._counts[2])[:, None]
        events["target"] = goal_nodes[:, None]
        cones = np.zeros(1, CONE_DTYPE)
        first_bucket = int(strips[0, FIRST_BUCKET])
        self._publish_snapshot(np.zeros(0, np.int32), first_bucket, cones, roots, settled_distance=-1)

    @property
    def nbytes(self) -> int:
        """The current size of the field's arrays."""
        return sum(array.nbytes for array in (*self._snapshot, self._heap, self._corner_distances))

    def get_distances(self, positions_m: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return geodesic distances to the goal.

        Args:
            positions_m: (B, 3) positions on the ground.
            nodes: (B,) nodes of the positions.

        Returns:
            (B,) distances in metres, inf where no path exists.

        Raises:
            ValueError: If a shape is wrong, or a position is not on its node.
        """
        return self._look_up_distances(positions_m, nodes)[0]

    def trace_path(self, position_m: np.ndarray, node: int) -> np.ndarray:
        """Return the shortest path to the goal.

        Args:
            position_m: (3,) start position on the ground.
            node: The start's node.

        Returns:
            (P, 3) world points: the start, each corner and the nearest goal. P is 0 if no path exists.

        Raises:
            ValueError: If the position is not on its node.
        """
        distances_m, root_ids = self._look_up_distances(np.asarray(position_m)[None], np.array([node]))
        if distances_m[0] == math.inf:
            return np.empty((0, 3))
        path_m = np.empty((root_ids[0] + 1, 3))  # A root's parent has a lower index, which bounds the length.
        path_m[0] = position_m
        point_count, goal_index = distance_lookup.write_path_corners(
            self._tables.strips,
            self._tables.portals,
            self._navmesh.heights,
            self._navmesh.frame,
            self._snapshot.roots,
            root_ids[0],
            path_m,
        )
        path_m[point_count] = self.goals_m[goal_index]
        return path_m[: point_count + 1].copy()

    def _look_up_distances(self, positions_m: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = to_index_array("nodes", nodes)
        positions_m = to_float_matrix("positions_m", positions_m, len(nodes), 3)
        distances_m = np.empty(len(nodes))
        root_ids = np.empty(len(nodes), np.int64)
        field_indices = np.zeros(len(nodes), np.int64)
        strips = self._tables.strips
        frame = self._navmesh.frame
        while True:
            snapshot = self._snapshot
            status = distance_lookup.look_up_distances(
                strips, frame, snapshot.descriptor[None], field_indices, positions_m, nodes, distances_m, root_ids
            )
            if status == distance_lookup.SUCCESS:
                return distances_m, root_ids
            if status != distance_lookup.NEEDS_EXPANSION:
                raise_invalid_position(status, positions_m, nodes)
            pending_m = positions_m[np.isnan(distances_m)]
            settled_distance = int(snapshot.descriptor[distance_lookup.SETTLED_DISTANCE])
            if settled_distance == _FULLY_EXPANDED:
                raise RuntimeError(f"The fully expanded distance field of {self.goal_m} does not cover {pending_m[0]}.")
            offsets_m = (pending_m - pending_m.clip(self.goals_m.min(axis=0), self.goals_m.max(axis=0)))[:, :2]
            euclidean_distance = np.hypot(*offsets_m.T).max() / frame[CELL_SIZE]
            # The margin limits the number of expansions for an agent that moves away from the goal.
            self._expand_field(int(1.25 * max(settled_distance, euclidean_distance)) + 64)

    def _expand_field(self, max_distance: int) -> None:
        """Settle every position within a geodesic distance of `max_distance` cells."""
        tables = self._tables
        row_count, column_count = self._navmesh.shape
        with self._lock:
            descriptor, old_heads, cones, roots = self._snapshot
            if descriptor[distance_lookup.SETTLED_DISTANCE] >= max_distance - 1:
                return

            # A new array of heads keeps older snapshots valid. It covers only the rows that the wavefront can reach.
            min_row, max_row = self._goal_row_range
            row_radius = max_distance + MAX_ADVANCE + 3
            strip_range = tables.row_starts[[max(min_row - row_radius, 0), min(max_row + row_radius, row_count)]]
            first_bucket, end_bucket = tables.strips[strip_range, FIRST_BUCKET].tolist()
            heads = np.zeros(end_bucket - first_bucket, np.int32)
            old_offset = descriptor[distance_lookup.FIRST_HEAD] - first_bucket
            heads[old_offset : old_offset + len(old_heads)] = old_heads

            # Modifying copies keeps the field consistent if an interrupt arrives between two kernel calls.
            heap = self._heap.copy()
            corner_distances = self._corner_distances.copy()
            counts = self._counts.copy()
            max_events_per_event = 3 * tables.max_portal_count + 4
            max_cones_per_event = (MAX_ADVANCE + 3) * (column_count // BUCKET_CELLS + 2)
            reserves = np.array([max_events_per_event, max_cones_per_event, 1])
            while counts[0] and heap["key"][0] <= max_distance:
                heap, cones, roots = map(_ensure_capacity, (heap, cones, roots), counts, reserves)
                max_counts = np.array([len(heap), len(cones), len(roots)]) - reserves
                expand_wavefront(
                    tables.strips,
                    tables.portals,
                    tables.corners,
                    corner_distances,
                    heap,
                    cones,
                    roots,
                    counts,
                    max_counts,
                    heads,
                    first_bucket,
                    float(max_distance),
                )
            self._heap = heap
            self._corner_distances = corner_distances
            self._counts = counts
            settled_distance = max_distance - 1 if counts[0] else _FULLY_EXPANDED
            self._publish_snapshot(heads, first_bucket, cones, roots, settled_distance=settled_distance)

    def _publish_snapshot(
        self, heads: np.ndarray, first_bucket: int, cones: np.ndarray, roots: np.ndarray, *, settled_distance: int
    ) -> None:
        descriptor = [
            heads.ctypes.data,
            first_bucket,
            len(heads),
            cones.ctypes.data,
            roots.ctypes.data,
            settled_distance,
            self._tables.strips[self.goal_node, REGION],
        ]
        self._snapshot = _FieldSnapshot(np.array(descriptor, np.int64), heads, cones, roots)


def _ensure_capacity(array: np.ndarray, used_count: int, extra_count: int) -> np.ndarray:
    if used_count + extra_count <= len(array):
        return array
    resized = np.empty(2 * (used_count + extra_count), array.dtype)
    resized[:used_count].view(np.uint8)[:] = array[:used_count].view(np.uint8)  # Faster than a field-wise copy.
    return resized


class DistanceFieldBatch:
    """One distance field per env, looked up in one kernel call. It is not thread-safe.

    An env keeps its field alive even if the ground's cache evicts it. Several envs may share a field.

    Example:
        fields = ground.create_field_batch(num_envs=64)
        fields.assign_field(env_id, ground.get_distance_field(goal_m, goal_node))  # at each reset
        distances_m = fields.get_env_distances(env_ids, positions_m, nodes)  # at each step
    """

    def __init__(self, navmesh: NavMeshData, tables: NavMeshTables, num_envs: int) -> None:
        self._tables = tables
        self._frame = navmesh.frame
        self._descriptors = np.zeros((num_envs, distance_lookup.DESCRIPTOR_LENGTH), np.int64)
        # Each snapshot owns the memory that its row of `_descriptors` addresses.
        self._assignments: dict[int, tuple[DistanceField, _FieldSnapshot]] = {}

    def assign_field(self, env_id: int, field: DistanceField) -> None:
        """Set the field of an env.

        Raises:
            ValueError: If `field` belongs to another ground, or `env_id` is out of range.
        """
        if field._tables is not self._tables:
            raise ValueError("The field belongs to another ground.")
        if not 0 <= env_id < len(self._descriptors):
            raise ValueError(f"env_id is {env_id}, expected 0 to {len(self._descriptors) - 1}.")
        snapshot = field._snapshot
        self._assignments[int(env_id)] = (field, snapshot)
        self._descriptors[env_id] = snapshot.descriptor

    def get_env_distances(self, env_ids: np.ndarray, positions_m: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return each position's distance to the goal of its env, equal to `DistanceField.get_distances`.

        Args:
            env_ids: (B,) envs, which may repeat.
            positions_m: (B, 3) positions on the ground.
            nodes: (B,) nodes of the positions.

        Returns:
            (B,) distances in metres, inf where no path exists.

        Raises:
            ValueError: If a shape is wrong, an env has no field, or a position is not on its node.
        """
        nodes = to_index_array("nodes", nodes)
        env_ids = to_index_array("env_ids", env_ids, len(nodes))
        positions_m = to_float_matrix("positions_m", positions_m, len(nodes), 3)
        distances_m = np.empty(len(nodes))
        root_ids = np.empty(len(nodes), np.int64)
        status = distance_lookup.look_up_distances(
            self._tables.strips, self._frame, self._descriptors, env_ids, positions_m, nodes, distances_m, root_ids
        )
        if status == distance_lookup.NEEDS_EXPANSION:
            for agent in np.flatnonzero(np.isnan(distances_m)):
                field, _ = self._assignments[env_ids[agent]]
                distances_m[agent] = field.get_distances(positions_m[agent, None], nodes[agent, None])[0]
                self.assign_field(env_ids[agent], field)
        elif status != distance_lookup.SUCCESS:
            if env_ids[status] not in self._assignments:
                raise ValueError(f"Env {env_ids[status]} has no field. Call assign_field first.")
            raise_invalid_position(status, positions_m, nodes)
        return distances_m
