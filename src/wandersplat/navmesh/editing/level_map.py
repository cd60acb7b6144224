"""`LevelMap`: one floor level as a user sees it, from which occupancy images and edits are made."""

import math

import numpy as np
from msgspec.structs import replace
from scipy import ndimage

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.editing.edits import CellMask, EditAction, MapEdit, Window
from wandersplat.navmesh.editing.free_space import (
    CellBox,
    FreeSpace,
    compute_free_space,
    dilate_mask,
    interpolate_heights,
)
from wandersplat.navmesh.editing.level_surface import compute_level_surface, estimate_main_floor_z_m
from wandersplat.navmesh.ground import Ground
from wandersplat.navmesh.levels import LEVEL_TOLERANCE_M
from wandersplat.navmesh.strips import ORIGIN_Z
from wandersplat.utils.errors import InputError

MAP_MARGIN_M = 2.0
HEIGHT_SEARCH_M = 0.5  # The floor within this distance of a shape determines the shape's height range.
GROUP_DISTANCE_M = 1.0  # Painted cells that are closer form one edit.
STORED_DECIMALS = 3


class LevelMap:
    """The ground that `compute_level_surface` shows, with a margin.

    Attributes:
        window: The rectangle that the map covers. Its cells are cells of the ground's grid.
        box: The same rectangle, as indices of that grid.

    Raises:
        InputError: If there is no ground at `z_m`.
    """

    def __init__(self, ground: Ground, z_m: float) -> None:
        heights_m, _ = compute_level_surface(ground, z_m)
        is_walkable = np.isfinite(heights_m)
        if not is_walkable.any():
            raise InputError(
                f"There is no ground at a height of {z_m:g} m. "
                f"The main floor level is at {estimate_main_floor_z_m(ground):.2f} m."
            )
        margin_cells = math.ceil(MAP_MARGIN_M / ground.cell_m)
        rows, columns = _expand_slices(ndimage.find_objects(is_walkable.astype(np.uint8))[0], margin_cells)
        self._ground = ground
        self._heights_m = heights_m[rows, columns].astype(np.float64)
        self.box = CellBox(rows.start, columns.start, self._heights_m.shape)
        corner_m = ground.corner_m + ground.cell_m * np.array([columns.start, rows.start])
        self.window = Window(corner_m, self.box.shape, ground.cell_m)

    def compute_free_space(self, body: Body) -> FreeSpace:
        """Return the level's free space and obstacles. `body` is the one that the ground was built for."""
        navmesh = self._ground.navmesh
        indices, cells = self.box.select_cells(*np.divmod(navmesh.solid_cells, navmesh.shape[1]))
        spans_m = navmesh.solid_spans[indices] + navmesh.frame[ORIGIN_Z]
        is_walkable = np.isfinite(self._heights_m)
        floor_heights_m = interpolate_heights(self._heights_m)
        space = compute_free_space(is_walkable, floor_heights_m, cells, spans_m, body, self.window.cell_m)
        # Floor that is enclosed by obstacles, such as that inside a wall, would clutter the map.
        return space._replace(is_free=ndimage.binary_propagation(is_walkable, mask=space.is_free))

    def create_polygon_edit(self, action: EditAction, vertices_m: np.ndarray) -> MapEdit:
        """Return an edit of this level, for (V, 2) world vertices with V >= 3."""
        polygon_m = tuple(map(tuple, np.round(vertices_m, STORED_DECIMALS).tolist()))
        return self._attach_height_range(MapEdit(action=action, z_range_m=(0.0, 0.0), polygon_m=polygon_m))

    def create_mask_edits(self, action: EditAction, mask: np.ndarray, window: Window, source: str) -> list[MapEdit]:
        """Return an edit of this level for each group of nearby true cells of `mask`, which covers `window`."""
        labels, _ = ndimage.label(dilate_mask(mask, GROUP_DISTANCE_M / 2 / window.cell_m))
        labels *= mask
        edits = []
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            corner_m = window.corner_m + window.cell_m * np.array([columns.start, rows.start])
            cells = CellMask.from_array(labels[rows, columns] == label, corner_m, window.cell_m)
            edit = MapEdit(action=action, z_range_m=(0.0, 0.0), cells=cells, source=source)
            edits.append(self._attach_height_range(edit))
        return edits

    def _attach_height_range(self, edit: MapEdit) -> MapEdit:
        """Set the range to that of the floor in and around the shape or, without any, of the nearest floor."""
        window = self.window
        search_cells = HEIGHT_SEARCH_M / window.cell_m
        bounds = window.convert_to_cells(edit.compute_bounds_m())
        first_cell = np.clip(bounds[0] - search_cells, 0, np.subtract(window.shape[::-1], 1)).astype(int)
        end_cell = np.maximum(bounds[1] + search_cells + 1, first_cell + 1).astype(int)
        heights_m = self._heights_m[first_cell[1] : end_cell[1], first_cell[0] : end_cell[0]]
        shape_window = Window(window.corner_m + first_cell * window.cell_m, heights_m.shape, window.cell_m)
        heights_m = heights_m[dilate_mask(edit.rasterize_shape(shape_window), search_cells) & np.isfinite(heights_m)]
        if not len(heights_m):
            cells = np.argwhere(np.isfinite(self._heights_m))
            row, column = cells[np.linalg.norm(cells[:, ::-1] - bounds.mean(axis=0), axis=1).argmin()]
            heights_m = self._heights_m[row, column]
        min_z_m = round(float(heights_m.min()) - LEVEL_TOLERANCE_M, STORED_DECIMALS)
        max_z_m = round(float(heights_m.max()) + LEVEL_TOLERANCE_M, STORED_DECIMALS)
        return replace(edit, z_range_m=(min_z_m, max_z_m))


def _expand_slices(slices: tuple[slice, slice], margin: int) -> tuple[slice, ...]:
    return tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in slices)
