"""The ground of a Habitat navigation mesh."""

from pathlib import Path

import numpy as np

from wandersplat.datasets.habitat.agent import HABITAT_BODY
from wandersplat.datasets.habitat.navmesh_file import read_navmesh_file
from wandersplat.datasets.habitat.rasterization import rasterize_navmesh
from wandersplat.navmesh import Body, Ground, load_or_build_ground
from wandersplat.navmesh.ground import DEFAULT_MAX_SHIFT_M
from wandersplat.navmesh.strips import END, START, NavMeshData
from wandersplat.utils.errors import InputError
from wandersplat.utils.ranges import expand_ranges
from wandersplat.utils.storage import compute_file_digest

GROUND_VERSION = 1  # Part of the cache key. Increment it whenever the same file would give other strips.
MAX_HEIGHT_ERROR_M = 0.3
SIZE_TOLERANCE_M = 1e-4


class HabitatGround(Ground):
    """A ground whose datasets give positions on the surface, so that even a small or raised island keeps its points."""

    def __reduce__(self) -> tuple[type, tuple[NavMeshData, Body | None]]:
        return HabitatGround, (self.navmesh, self.body)

    def snap_points(
        self, points_m: np.ndarray, *, max_shift_m: float = DEFAULT_MAX_SHIFT_M
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep each point that is on a surface there, and snap the others as `Ground.snap_points` does."""
        positions_m, nodes = super().snap_points(points_m, max_shift_m=max_shift_m)
        points_m = np.asarray(points_m, np.float64)
        (point_indices,) = (nodes >= 0).nonzero()
        x, y = ((points_m[point_indices, :2] - self.corner_m) / self.cell_m).T
        strips = self._tables.strips
        first_strips = np.searchsorted(self.navmesh.extents[:, 0], np.floor(y))
        end_strips = np.searchsorted(self.navmesh.extents[:, 0], np.floor(y), "right")
        owners, candidates = expand_ranges(first_strips, end_strips - first_strips)
        is_inside = (strips[candidates, START] <= x[owners]) & (x[owners] <= strips[candidates, END])
        point_indices = point_indices[owners[is_inside]]
        candidates = candidates[is_inside]

        # A zero displacement interpolates the height.
        deltas_m = np.zeros((len(candidates), 2))
        surface_m, _, _ = self.move_agents(points_m[point_indices], candidates, deltas_m, slide=False)
        is_on_surface = np.abs(surface_m[:, 2] - points_m[point_indices, 2]) <= MAX_HEIGHT_ERROR_M
        positions_m[point_indices[is_on_surface]] = surface_m[is_on_surface]
        nodes[point_indices[is_on_surface]] = candidates[is_on_surface]
        return positions_m, nodes


def load_habitat_ground(path: Path, body: Body = HABITAT_BODY) -> Ground:
    """Load the ground of a `.navmesh` file. The file, not `body`, determines what is walkable.

    Raises:
        InputError: If the file is invalid, or `body` is larger than both the file's agent and Habitat's default one.
    """
    navmesh = read_navmesh_file(path)
    for key, size_m, max_size_m in (
        ("env.body_radius_m", body.radius_m, max(navmesh.agent_radius_m, HABITAT_BODY.radius_m)),
        ("env.body_height_m", body.height_m, max(navmesh.agent_height_m, HABITAT_BODY.height_m)),
    ):
        if size_m > max_size_m + SIZE_TOLERANCE_M:
            raise InputError(
                f"{path}: {key} is {size_m}, and this navigation mesh allows at most {max_size_m:.3g}. "
                f"Lower {key}, or build the navigation mesh for that body."
            )

    def build_ground() -> Ground:
        try:
            return Ground(rasterize_navmesh(navmesh, body), body)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    ground = load_or_build_ground(f"habitat/{GROUND_VERSION}/{compute_file_digest(path)}", body, build_ground)
    return HabitatGround(ground.navmesh, body)
