"""`Ground`: the navigation mesh of one scene, for one body."""

import math
import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from wandersplat.navmesh import collision, snapping
from wandersplat.navmesh.body import Body
from wandersplat.navmesh.distance_field import DistanceField, DistanceFieldBatch
from wandersplat.navmesh.levels import compute_height_map, compute_region_depths
from wandersplat.navmesh.mesh_builder import build_from_mesh
from wandersplat.navmesh.methods import DEFAULT_GROUND_METHOD, GroundMethod
from wandersplat.navmesh.occupancy_builder import build_from_occupancy
from wandersplat.navmesh.serialization import read_navmesh, write_navmesh
from wandersplat.navmesh.strips import CELL_SIZE, MAIN_REGION, NavMeshData, NavMeshTables
from wandersplat.navmesh.validation import raise_invalid_position, to_float_matrix, to_index_array
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import compute_digest

DEFAULT_MAX_SHIFT_M = 1.0
DEFAULT_BODY = Body()
Point = Sequence[float] | np.ndarray


class Ground:
    """The positions that the centre of a body can occupy, on any number of floor levels.

    Coordinates are float64 metres in the world frame, with Z up. A position on the ground is paired with a node, which
    identifies the part of the navigation mesh that contains it. `snap_points` and `sample_points` return such pairs,
    and `move_agents` updates them. Node -1 is off the ground: it does not move and has no path.

    All methods are thread-safe.

    Attributes:
        body: The body that the ground was built for, or None for an occupancy grid.
        field_cache_bytes: The approximate capacity of the cache of distance fields.
    """

    field_cache_bytes = 256 << 20

    def __init__(self, navmesh: NavMeshData, body: Body | None = None) -> None:
        self.body = body
        self._navmesh = navmesh
        self._tables = NavMeshTables(navmesh)
        self._fields: OrderedDict[bytes, DistanceField] = OrderedDict()
        self._fields_lock = threading.Lock()
        self._insertions_until_eviction = 0

    def __reduce__(self) -> tuple[type, tuple[NavMeshData, Body | None]]:
        return Ground, (self._navmesh, self.body)  # Each process computes its own distance fields.

    @classmethod
    def from_occupancy(
        cls,
        free: np.ndarray,
        cell_m: float = 0.05,
        radius_m: float = 0.0,
        origin_xy_m: Point = (0, 0),
        floor_z_m: float = 0.0,
    ) -> "Ground":
        """Build a flat ground from an occupancy grid. Everything outside the grid is blocked.

        Args:
            free: (rows, columns) boolean array that is true for free cells. x increases with the column, and y with
                the row.
            cell_m: The cell size.
            radius_m: A cell is removed if its centre is within this distance of the centre of a blocked cell.
            origin_xy_m: World position of the outer corner of cell (0, 0).
            floor_z_m: The height of the floor.

        Raises:
            InputError: If an argument is invalid, the grid is too large, or no cell is walkable.
        """
        return cls(build_from_occupancy(free, cell_m, radius_m, (*origin_xy_m, floor_z_m)))

    @classmethod
    def from_mesh(
        cls, vertices_m: np.ndarray, triangles: np.ndarray, body: Body = DEFAULT_BODY, cell_m: float | None = None
    ) -> "Ground":
        """Build a ground from a triangle mesh, which may be open, noisy and inconsistently wound.

        Args:
            vertices_m: (V, 3) world positions.
            triangles: (T, 3) zero-based vertex indices.
            body: The agent's shape and traversal limits.
            cell_m: The cell size. The default is 0.05, or 0.1 or 0.15 for a scene that is too large for it.

        Raises:
            InputError: If the mesh is malformed, is too large, or has no walkable surface.
        """
        return cls(build_from_mesh(vertices_m, triangles, body, cell_m), body)

    @classmethod
    def from_splats(
        cls,
        splats: Splats,
        body: Body = DEFAULT_BODY,
        *,
        splats_to_world: np.ndarray | None = None,
        plane_z_m: float | None = None,
        method: GroundMethod = DEFAULT_GROUND_METHOD,
    ) -> "Ground":
        """Build a ground from Gaussians, without a collider.

        Args:
            splats: Gaussians in metres.
            body: The agent's shape and traversal limits.
            splats_to_world: (3, 3) rotation to the Z-up world frame. The default is the identity.
            plane_z_m: If set, the floor is a horizontal plane at this height, and the Gaussians are only obstacles.
            method: `visibility`, or `density` for the ground of version 0.2.0.

        Raises:
            InputError: If the scene is too large or has no walkable surface.
        """
        from wandersplat.navmesh.splat_builder import build_from_splats  # scipy.spatial is slow to import.

        rotation = np.eye(3) if splats_to_world is None else splats_to_world
        return cls(build_from_splats(splats, rotation, body, plane_z_m, method), body)

    @classmethod
    def load(cls, path: str | Path) -> "Ground":
        """Read a file that `save` wrote.

        Raises:
            InputError: If the file is missing or corrupt.
        """
        return cls(*read_navmesh(Path(path)))

    def save(self, path: str | Path) -> None:
        """Atomically write a NumPy archive to `path`, without adding a suffix."""
        write_navmesh(Path(path), self._navmesh, self.body)

    def compute_digest(self) -> str:
        """Return a hexadecimal digest of the navigation mesh. Saving, loading and pickling preserve it."""
        arrays = vars(self._navmesh).values()
        return compute_digest([array.ravel().view(np.uint8).data for array in arrays])

    @property
    def navmesh(self) -> NavMeshData:
        """The arrays of the navigation mesh. They must not be modified."""
        return self._navmesh

    @property
    def cell_m(self) -> float:
        """The cell size of the grid."""
        return float(self._navmesh.frame[CELL_SIZE])

    @property
    def corner_m(self) -> np.ndarray:
        """The (2,) world position of the outer corner of cell (0, 0)."""
        return self._navmesh.frame[:2].copy()

    @property
    def area_m2(self) -> float:
        """The area of the main region."""
        return float(self._tables.region_areas_m2[MAIN_REGION])

    def snap_points(
        self, points_m: np.ndarray, *, max_shift_m: float = DEFAULT_MAX_SHIFT_M
    ) -> tuple[np.ndarray, np.ndarray]:
        """Project points onto their floor level.

        A point may be on the floor or at the height of a carried camera: from 0.5 m below its floor to 2.2 m above it.
        It keeps its x and y if they are walkable, and otherwise shifts to the nearest position that is not behind a
        wall. A floor is preferred to a table top, a tiny island, or a surface underneath the floor.

        Args:
            points_m: (B, 3) world points.
            max_shift_m: The maximum horizontal shift.

        Returns:
            (B, 3) positions and (B,) nodes. A point with no ground in range is returned unchanged, with node -1.

        Raises:
            InputError: If `max_shift_m` is outside [0, 1000].
            ValueError: If `points_m` has the wrong shape.
        """
        if not 0 <= max_shift_m <= 1000:
            raise InputError(f"max_shift_m is {max_shift_m}, expected a distance from 0 to 1000 m.")
        points_m = to_float_matrix("points_m", points_m, len(points_m), 3)
        return self._snap_with_model(points_m, snapping.CAMERA_HEIGHT, max_shift_m)

    def _snap_with_model(self, points_m: np.ndarray, model: int, max_shift_m: float) -> tuple[np.ndarray, np.ndarray]:
        positions_m = points_m.copy()
        nodes = np.empty(len(points_m), np.int64)
        snapping.snap_points(self._snapping_tables, model, float(max_shift_m), positions_m, nodes)
        return positions_m, nodes

    @cached_property
    def _snapping_tables(self) -> snapping.SnappingTables:
        return snapping.SnappingTables(
            strips=self._tables.strips,
            portals=self._tables.portals,
            heights=self._navmesh.heights,
            row_starts=self._tables.row_starts,
            region_areas_m2=self._tables.region_areas_m2,
            region_depths_m=compute_region_depths(self._navmesh, self._tables),
            solid_cells=self._navmesh.solid_cells,
            solid_spans=self._navmesh.solid_spans,
            shape=self._navmesh.shape,
            frame=self._navmesh.frame,
        )

    def move_agents(
        self, positions_m: np.ndarray, nodes: np.ndarray, deltas_xy_m: np.ndarray, *, slide: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move agents along the ground. No agent travels further than the length of its delta.

        Args:
            positions_m: (B, 3) positions on the ground.
            nodes: (B,) nodes of the positions.
            deltas_xy_m: (B, 2) horizontal displacements in the world frame.
            slide: Whether an agent that hits a wall continues along it, instead of stopping.

        Returns:
            (B, 3) new positions, (B,) new nodes and (B,) collision flags.

        Raises:
            ValueError: If a shape is wrong, a delta is not finite, or a position is not on its node.
        """
        nodes = to_index_array("nodes", nodes).copy()
        positions_m = to_float_matrix("positions_m", positions_m, len(nodes), 3).copy()
        deltas_xy_m = to_float_matrix("deltas_xy_m", deltas_xy_m, len(nodes), 2)
        collided = np.empty(len(nodes), bool)
        invalid_agent = collision.move_agents(
            self._tables.strips,
            self._tables.portals,
            self._navmesh.heights,
            self._navmesh.frame,
            positions_m,
            nodes,
            deltas_xy_m,
            bool(slide),
            collided,
        )
        if invalid_agent >= 0:
            if not math.isfinite(math.hypot(*deltas_xy_m[invalid_agent])):
                raise ValueError(f"deltas_xy_m[{invalid_agent}] is {deltas_xy_m[invalid_agent]}, which is not finite.")
            raise_invalid_position(invalid_agent, positions_m, nodes)
        return positions_m, nodes, collided

    def get_distance_field(self, goal_m: np.ndarray, goal_node: int) -> DistanceField:
        """Return the distance field of a goal, from a least-recently-used cache.

        Args:
            goal_m: (3,) position on the ground.
            goal_node: The goal's node.

        Raises:
            ValueError: If the node is -1, or the position is not on it.
        """
        return self.get_nearest_goal_field(np.asarray(goal_m)[None], np.array([goal_node]))

    def get_nearest_goal_field(self, goals_m: np.ndarray, goal_nodes: np.ndarray) -> DistanceField:
        """Return the field of the distance to the nearest of several goals, from the same cache.

        Args:
            goals_m: (G, 3) positions in one connected region, with G >= 1.
            goal_nodes: (G,) their nodes.

        Raises:
            ValueError: If a node is -1, a position is not on its node, or the goals are not in exactly one region.
        """
        goal_nodes = to_index_array("goal_nodes", goal_nodes)
        goals_m = to_float_matrix("goals_m", goals_m, len(goal_nodes), 3).copy()
        key = goals_m[:, :2].tobytes() + goal_nodes.tobytes()
        with self._fields_lock:
            if key in self._fields:
                self._fields.move_to_end(key)
                return self._fields[key]
            if (goal_nodes == -1).any():
                goal_m = goals_m[goal_nodes == -1][0]
                raise ValueError(f"The goal {goal_m} has node -1, so it is not on the ground and has no field.")
            # A zero displacement validates the positions against their nodes.
            self.move_agents(goals_m, goal_nodes, np.zeros((len(goal_nodes), 2)), slide=False)
            region_count = len(set(self._navmesh.regions[goal_nodes].tolist()))
            if region_count != 1:
                raise ValueError(f"goals_m covers {region_count} connected regions, expected 1.")
            self._evict_fields()
            field = DistanceField(self._navmesh, self._tables, goals_m, goal_nodes)
            self._fields[key] = field
            return field

    def _evict_fields(self) -> None:
        # Fields grow after insertion, so their sizes are summed again. The interval keeps the amortised cost constant.
        self._insertions_until_eviction -= 1
        if self._insertions_until_eviction > 0:
            return
        excess_bytes = sum(field.nbytes for field in self._fields.values()) - self.field_cache_bytes
        while excess_bytes > 0 and self._fields:
            _, oldest_field = self._fields.popitem(last=False)
            excess_bytes -= oldest_field.nbytes
        self._insertions_until_eviction = len(self._fields) // 16

    def create_field_batch(self, num_envs: int) -> DistanceFieldBatch:
        """Return a batch that looks up one distance field of this ground for each of `num_envs` envs."""
        return DistanceFieldBatch(self._navmesh, self._tables, num_envs)

    def distance(self, start: Point, goal: Point) -> float:
        """Return the geodesic distance between two points, each snapped to the ground within 1 m.

        Args:
            start: (x, y, z) at floor or camera height, as for `snap_points`, or (x, y) on the main region's lowest
                level.
            goal: Likewise.

        Returns:
            The horizontal length of the shortest path in metres, or inf if there is none.

        Raises:
            InputError: If a point has another shape or is not finite.
        """
        start_m, start_nodes = self._snap_endpoint("start", start)
        goal_m, goal_nodes = self._snap_endpoint("goal", goal)
        if goal_nodes[0] < 0:
            return math.inf
        field = self.get_distance_field(goal_m[0], goal_nodes[0])
        return float(field.get_distances(start_m, start_nodes)[0])

    def _snap_endpoint(self, name: str, point: Point) -> tuple[np.ndarray, np.ndarray]:
        point_m = np.asarray(point, np.float64)
        if point_m.shape not in ((2,), (3,)) or not np.isfinite(point_m).all():
            raise InputError(f"{name} is {point_m.tolist()}, expected finite (x, y) or (x, y, z) coordinates.")
        if len(point_m) == 2:
            point_m = np.append(point_m, self.find_floor_height(point_m) or 0.0)
        return self._snap_with_model(point_m[None], snapping.FLOOR_HEIGHT, DEFAULT_MAX_SHIFT_M)

    def find_floor_height(self, point_xy_m: Point) -> float | None:
        """Return the height of the main region's lowest level at (x, y), or None if no ground is within 1 m."""
        point_m = np.append(np.asarray(point_xy_m, np.float64), 0.0)
        floor_m, nodes = self._snap_with_model(point_m[None], snapping.UNKNOWN_HEIGHT, DEFAULT_MAX_SHIFT_M)
        return float(floor_m[0, 2]) if nodes[0] >= 0 else None

    def get_regions(self, nodes: np.ndarray) -> np.ndarray:
        """Return the connected region of each of (B,) `nodes`: 0 for the main region, and -1 for node -1."""
        nodes = np.asarray(nodes, np.int64)
        return np.where(nodes >= 0, self._navmesh.regions[nodes], -1)

    def sample_points(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Sample positions uniformly on the main region, which is the scene's floor.

        Args:
            rng: The random generator. Each call draws one (count, 2) array.
            count: The number of positions.

        Returns:
            (count, 3) positions and (count,) nodes.
        """
        samples = rng.random((count, 2))
        cumulative_lengths = self._cumulative_main_lengths
        offsets = samples[:, 0] * cumulative_lengths[-1]
        nodes = np.searchsorted(cumulative_lengths, offsets, "right")
        rows, _, ends = self._navmesh.extents[nodes].T
        grid_xy = np.column_stack([ends - (cumulative_lengths[nodes] - offsets), rows + samples[:, 1]])
        positions_m = np.column_stack([self._navmesh.frame[:2] + grid_xy * self.cell_m, np.zeros(count)])
        # A zero displacement computes the heights.
        positions_m, nodes, _ = self.move_agents(positions_m, nodes, np.zeros((count, 2)), slide=False)
        return positions_m, nodes

    @cached_property
    def _cumulative_main_lengths(self) -> np.ndarray:
        _, starts, ends = self._navmesh.extents.T
        return np.cumsum((ends - starts) * (self._navmesh.regions == MAIN_REGION), dtype=np.float64)

    def get_walkable_mask(self, z_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, columns) mask of the cells that `get_height_map(z_m)` shows, and `corner_m`."""
        heights_m, _ = self.get_height_map(z_m)
        return np.isfinite(heights_m), self.corner_m

    def get_height_map(self, z_m: float) -> tuple[np.ndarray, np.ndarray]:
        """Return a top-down map of one floor level.

        The map shows the ground within 1.5 m of the level, without furniture tops and without surfaces underneath the
        floor. Where levels overlap, it shows the first one at or below `z_m`. A main region that does not overlap
        itself is shown completely, whatever its slope.

        Args:
            z_m: The height of the floor. If no floor is at this height, the level is the first floor within a camera's
                height below it.

        Returns:
            (rows, columns) float32 world heights, NaN where there is no ground, and the mask of the main region.
        """
        return compute_height_map(self._navmesh, self._tables, self._snapping_tables.region_depths_m, z_m)
