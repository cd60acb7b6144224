"""An InteriorGS occupancy image, with GN-Bench's collision rules."""

import math
from functools import cached_property

import numpy as np

from wandersplat.navmesh import grid_search
from wandersplat.navmesh.ground import Ground
from wandersplat.navmesh.occupancy_resampling import ResampledMask
from wandersplat.utils.errors import InputError
from wandersplat.utils.polylines import compute_arc_lengths_m

MIN_FREE_VALUE = 200
GN0_MARGINS_PX = (7, 6, 5, 4)  # In the order in which GN0's planner tries them.
GN0_SMOOTHING_MARGIN_PX = GN0_MARGINS_PX[0]
GN0_COLLISION_MARGIN_PX = GN0_MARGINS_PX[-1]
# GN0's margins are pixel counts at any scale, so a body radius is converted with InteriorGS's pixel size.
NOMINAL_PIXEL_M = 0.05
MAX_SAFE_SEGMENT_PX = 4.0
_PATH_SAMPLES_PER_PIXEL = 3
_PROBE_OFFSETS_PX = 1e-3 * np.array([(0, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])


class OccupancyMap:
    """A level floor at z = 0. World +X points to the left of the image and +Y to its bottom. Thread-safe.

    A pixel is (column, row).

    Args:
        image: (H, W) uint8 grey levels. Values of at least 200 are free.
        cell_m: Side of a pixel in the splats' frame, which is `scale` in `occupancy.json`.
        corner_m: World x and y of the top left corner of the image.
        radius_m: Body radius. Obstacles are dilated by one pixel per 0.05 m, whatever the pixel size.
        pixel_size_m: Width and height of a pixel in the world frame. Both default to `cell_m`.

    Attributes:
        margin_px: Dilation radius for collisions.
        squared_clearance: (H, W) squared distance to the nearest obstacle, in pixels.
        walkable: (H, W) pixels that are free after dilation.
        splat_scale: (3,) metres in the splats' frame per world metre, along each axis.
        ground: The walkable area, for exact geodesic distances. With rectangular pixels, it exceeds the walkable
            pixels by less than half a pixel.

    Raises:
        InputError: If `radius_m` is too large, or no pixel is walkable.
    """

    def __init__(
        self,
        image: np.ndarray,
        *,
        cell_m: float,
        corner_m: tuple[float, float],
        radius_m: float,
        pixel_size_m: tuple[float, float] | None = None,
    ) -> None:
        self.image = image
        self.cell_m = cell_m
        self.pixel_size_m = np.array(pixel_size_m or (cell_m, cell_m), float)
        self.splat_scale = np.append(cell_m / self.pixel_size_m, 1.0)
        self.margin_px = round(radius_m / NOMINAL_PIXEL_M)
        if self.margin_px > grid_search.MAX_MARGIN_PX:
            max_radius_m = grid_search.MAX_MARGIN_PX * NOMINAL_PIXEL_M
            raise InputError(f"The body radius is {radius_m} m. An occupancy map supports at most {max_radius_m:g} m.")
        self.squared_clearance = grid_search.compute_squared_clearance(
            image >= MIN_FREE_VALUE, max(self.margin_px, *GN0_MARGINS_PX)
        )
        self.walkable = self.squared_clearance > self.margin_px**2

        self._corner_m = np.array(corner_m)
        self._pixel_step_m = self.pixel_size_m * (-1, 1)
        self._last_pixel = np.array(image.shape[::-1]) - 1
        self._region_labels: dict[int, np.ndarray] = {}

        # The ground's columns increase with world X, so its mask is the mirrored image.
        self._ground_origin_m = np.array([corner_m[0] - image.shape[1] * self.pixel_size_m[0], corner_m[1]])
        self._ground_mask = self.walkable[:, ::-1]
        self._resampled_mask = None
        ground_cell_m = float(self.pixel_size_m[0])
        if self.pixel_size_m[0] != self.pixel_size_m[1]:
            self._resampled_mask = ResampledMask(self._ground_mask, self.pixel_size_m)
            self._ground_mask = self._resampled_mask.walkable
            ground_cell_m = self._resampled_mask.cell_m
        self.ground = Ground.from_occupancy(self._ground_mask, ground_cell_m, origin_xy_m=self._ground_origin_m)

    def to_pixels(self, points_m: np.ndarray) -> np.ndarray:
        """Return the (B, 2) int64 pixels of (B, 2) or (B, 3) world points, clamped to the image."""
        return np.minimum(np.maximum(self.to_unclamped_pixels(points_m), 0), self._last_pixel).astype(np.int64)

    def to_unclamped_pixels(self, points_m: np.ndarray) -> np.ndarray:
        """Return the (B, 2) float64 pixels of (B, 2) or (B, 3) world points. Halves round to even."""
        return np.rint((points_m[:, :2] - self._corner_m) / self._pixel_step_m - 0.5)

    def to_world(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (B, 3) world positions of the centres of (B, 2) pixels."""
        points_m = np.zeros((len(pixels), 3))
        points_m[:, :2] = self._corner_m + (pixels + 0.5) * self._pixel_step_m
        return points_m

    def snap_points(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Project points to the floor, and move each blocked one to a free pixel by GN0's ring search.

        Args:
            points_m: (B, 3) world points.

        Returns:
            (B, 3) positions and (B,) nodes of `ground`.
        """
        pixels = grid_search.snap_pixels(self.squared_clearance, self.margin_px, self.to_pixels(points_m))
        positions_m, nodes, _ = self._constrain_to_pixels(points_m * (1, 1, 0), pixels)
        return positions_m, nodes

    def move_agents(
        self, positions_m: np.ndarray, deltas_xy_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move agents along Bresenham lines. An agent that collides stops at the centre of the last free pixel.

        Args:
            positions_m: (B, 3) positions on walkable pixels.
            deltas_xy_m: (B, 2) world displacements.

        Returns:
            (B, 3) positions, (B,) nodes of `ground` and (B,) collision flags.
        """
        targets_m = positions_m.copy()
        targets_m[:, :2] += deltas_xy_m
        reached_pixels = grid_search.trace_lines(
            self.squared_clearance, self.margin_px, self.to_pixels(positions_m), self.to_pixels(targets_m)
        )
        return self._constrain_to_pixels(targets_m, reached_pixels)

    def build_safe_path(self, path_m: np.ndarray) -> np.ndarray:
        """Convert a shortest path on `ground`, which touches obstacle corners, to one that `move_agents` can follow.

        Args:
            path_m: (P, 3) path that begins at the agent.

        Returns:
            (Q, 3) pixel centres, at most four pixels apart, without the agent's own pixel. A path of fewer than two
            points is returned unchanged.
        """
        if len(path_m) < 2:
            return path_m
        arc_lengths_px = compute_arc_lengths_m(path_m) / self.pixel_size_m.min()
        sample_count = math.ceil(_PATH_SAMPLES_PER_PIXEL * arc_lengths_px[-1]) + 2
        samples_px = np.linspace(0, arc_lengths_px[-1], sample_count)
        points_m = np.column_stack([np.interp(samples_px, arc_lengths_px, axis) for axis in path_m.T[:2]])
        pixels = self.find_walkable_pixels(points_m)
        waypoints = grid_search.shortcut_path(self.squared_clearance, self.margin_px, pixels, MAX_SAFE_SEGMENT_PX)
        return self.to_world(waypoints[1:])

    def find_walkable_pixels(self, points_m: np.ndarray) -> np.ndarray:
        """Return a walkable pixel (B, 2) for each of (B, 2) points on `ground`, whose border touches blocked pixels."""
        point_count = len(points_m)
        probes_m = (points_m[:, None] + _PROBE_OFFSETS_PX * self.pixel_size_m).reshape(-1, 2)
        candidates = self.to_pixels(probes_m).reshape(point_count, -1, 2)
        if self._resampled_mask:
            mirrored_pixels = self._resampled_mask.find_overlapping_pixels(probes_m - self._ground_origin_m)
            overlapping_pixels = self._mirror_pixels(mirrored_pixels.reshape(point_count, -1, 2))
            candidates = np.concatenate([candidates, overlapping_pixels], axis=1)
        first_walkable = self.walkable[candidates[..., 1], candidates[..., 0]].argmax(axis=1)
        return candidates[np.arange(point_count), first_walkable]

    def get_region_labels(self, margin_px: int) -> np.ndarray:
        """Return cached (H, W) labels of the 4-connected free regions for one of GN0's margins. 0 is blocked."""
        if margin_px not in self._region_labels:
            from scipy import ndimage

            self._region_labels[margin_px] = ndimage.label(self.squared_clearance > margin_px**2)[0]
        return self._region_labels[margin_px]

    def _constrain_to_pixels(
        self, points_m: np.ndarray, pixels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Move each point that is outside its pixel to the pixel's centre, in place."""
        is_outside = (self.to_unclamped_pixels(points_m) != pixels).any(axis=1)
        if is_outside.any():
            points_m[is_outside] = self.to_world(pixels[is_outside])
        if self._resampled_mask:
            offsets_m = points_m[:, :2] - self._ground_origin_m
            cells = self._resampled_mask.find_cells(offsets_m, self._mirror_pixels(pixels))
            nodes = self._cell_nodes[cells[:, 1], cells[:, 0]]
        else:
            nodes = self._cell_nodes[:, ::-1][pixels[:, 1], pixels[:, 0]]
        return points_m, nodes.astype(np.int64), is_outside

    def _mirror_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return pixels * (-1, 1) + (self._last_pixel[0], 0)

    @cached_property
    def _cell_nodes(self) -> np.ndarray:
        """The node of each walkable cell of `ground`, which numbers its strips in row-major order."""
        is_strip_start = self._ground_mask & np.diff(self._ground_mask, axis=1, prepend=False)
        return np.cumsum(is_strip_start, dtype=np.int32).reshape(is_strip_start.shape) - 1
