"""Top-down images of one floor level, with +X to the right and +Y up."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from wandersplat.report.floor_levels import HEIGHT_TOLERANCE_M, MAX_LEVEL_OFFSET_M, FloorLevel

if TYPE_CHECKING:
    from wandersplat.datasets.scene import Scene
    from wandersplat.sim.scene_renderer import SceneRenderer

MARGIN_M = 2.0
MAX_SIDE_PX = 1600
MIN_PIXEL_SIZE_M = 0.015
MIN_UPPER_LEVEL_AREA_M2 = 4.0  # A smaller surface above the floor, such as a shelf, does not lower the camera.

# The RGBA colour of each `CellType`.
OVERLAY_PALETTE = np.array([(0, 0, 0, 0), (40, 200, 110, 90), (245, 165, 35, 110)], np.uint8)
OPAQUE_PALETTE = np.array([(38, 42, 50, 255), (232, 234, 228, 255), (150, 135, 105, 255)], np.uint8)


def get_splat_scale(scene: Scene) -> np.ndarray:
    """Return the (2,) metres in the frame of the Gaussians per world metre, along x and y."""
    return np.ones(2) if scene.occupancy_map is None else scene.occupancy_map.splat_scale[:2]


@dataclass(frozen=True, eq=False, kw_only=True)
class TopDownView:
    """A rectangle of one floor level. Every image of it covers exactly that rectangle.

    Attributes:
        scene: The scene.
        level: The floor level.
        min_cell: (2,) column and row of the bottom left cell. It may lie outside the level's grid.
        end_cell: (2,) exclusive column and row of the top right corner.
    """

    scene: Scene
    level: FloorLevel
    min_cell: np.ndarray
    end_cell: np.ndarray

    @classmethod
    def from_level(cls, scene: Scene, level: FloorLevel, points_m: np.ndarray) -> TopDownView:
        """Return the view that covers the level's part of the main region, and the (N, 3) world points, with N >= 1."""
        grid_xy = (points_m[:, :2] - level.corner_m) / level.cell_m
        floor_mask = _get_floor_mask(level)
        if floor_mask.any():
            columns = np.flatnonzero(floor_mask.any(axis=0))
            rows = np.flatnonzero(floor_mask.any(axis=1))
            grid_xy = np.vstack([grid_xy, (columns[0], rows[0]), (columns[-1], rows[-1])])
        # The clipping bounds the image size if a stored point is far outside the scene.
        margin_cells = MARGIN_M / level.cell_m
        grid_size = np.array(floor_mask.shape[::-1])
        min_cell = np.clip(grid_xy.min(axis=0) - margin_cells, -margin_cells, grid_size).astype(int)
        end_cell = np.clip(grid_xy.max(axis=0) + margin_cells, 1, grid_size + margin_cells).astype(int)
        return cls(scene=scene, level=level, min_cell=min_cell, end_cell=np.maximum(end_cell, min_cell + 1))

    @property
    def min_corner_m(self) -> np.ndarray:
        """The (2,) world position of the bottom left corner."""
        return self.level.corner_m + self.min_cell * self.level.cell_m

    @property
    def size_m(self) -> np.ndarray:
        """The (2,) extent along x and y."""
        return (self.end_cell - self.min_cell) * self.level.cell_m

    @property
    def centre_m(self) -> np.ndarray:
        """The (2,) world position of the centre."""
        return self.min_corner_m + self.size_m / 2

    def convert_to_pixels(self, points_m: np.ndarray, image: Image.Image) -> np.ndarray:
        """Return the (..., 2) fractional x and y of (..., 2) or (..., 3) world points, in an image of this view."""
        fractions = (points_m[..., :2] - self.min_corner_m) / self.size_m
        return fractions * (image.width, -image.height) + (0, image.height)

    def render_scene(self, renderer: SceneRenderer, scene_index: int) -> Image.Image:
        """Return an orthographic RGB render from below the ceiling. `scene_index` is that of `scene` in `renderer`."""
        from wandersplat.sim.scene_renderer import CEILING_CUT_M  # A map without a render needs no torch.

        pixel_size_m = max(self.size_m.max() / MAX_SIDE_PX, MIN_PIXEL_SIZE_M)
        # The camera's pixels are square in the frame of the Gaussians, whose axes may be scaled unequally.
        splat_scale = get_splat_scale(self.scene)
        render_pixel_size_m = pixel_size_m * splat_scale.max()
        render_size_px = _round_size(self.size_m * splat_scale / render_pixel_size_m)
        centre_m = np.append(self.centre_m, self._select_camera_z_m(CEILING_CUT_M) - CEILING_CUT_M)
        rgb = renderer.render_top_down(centre_m, render_size_px, render_pixel_size_m, scene_index)
        return Image.fromarray(rgb).resize(_round_size(self.size_m / pixel_size_m))

    def render_walkable_map(self, palette: np.ndarray) -> Image.Image:
        """Return a palette image with one pixel per cell. `palette` holds the (3, 4) uint8 RGBA of each `CellType`."""
        crop_box = (*self.min_cell.tolist(), *self.end_cell.tolist())
        image = Image.fromarray(self.level.cell_types).crop(crop_box).transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        image.putpalette(palette.tobytes(), "RGBA")
        return image

    def _select_camera_z_m(self, default_height_m: float) -> float:
        """Return a height that is above the whole level, and below any level that would occlude it."""
        level = self.level
        max_floor_z_m = float(level.heights_m[_get_floor_mask(level)].max(initial=level.z_m))
        if max_floor_z_m > level.z_m + MAX_LEVEL_OFFSET_M:  # The level is a long slope.
            return max_floor_z_m - MAX_LEVEL_OFFSET_M + default_height_m

        camera_z_m = level.z_m + default_height_m
        upper_heights_m, _ = self.scene.ground.get_height_map(camera_z_m)
        is_overhead = upper_heights_m > np.maximum(level.heights_m, level.z_m) + 2 * HEIGHT_TOLERANCE_M
        if np.count_nonzero(is_overhead) * level.cell_m**2 < MIN_UPPER_LEVEL_AREA_M2:
            return camera_z_m
        return min(camera_z_m, float(np.median(upper_heights_m[is_overhead])) - HEIGHT_TOLERANCE_M)


def _get_floor_mask(level: FloorLevel) -> np.ndarray:
    """Return the level's part of the main region or, if it has none, all of its ground."""
    return level.is_main_region if level.is_main_region.any() else np.isfinite(level.heights_m)


def _round_size(size_px: np.ndarray) -> tuple[int, int]:
    width, height = size_px.tolist()
    return max(round(width), 1), max(round(height), 1)
