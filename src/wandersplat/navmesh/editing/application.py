"""Applies edits to a built ground. The radius of its body is applied to each shape exactly once."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.editing import free_space
from wandersplat.navmesh.editing.cell_graph import NO_LINK, CellGraph
from wandersplat.navmesh.editing.edits import MapEdit, Window
from wandersplat.navmesh.editing.free_space import CellBox, dilate_mask, erode_mask, interpolate_heights
from wandersplat.navmesh.ground import Ground
from wandersplat.navmesh.levels import LEVEL_TOLERANCE_M, MAX_FURNITURE_AREA_M2
from wandersplat.utils.errors import InputError

CONTEXT_MARGIN_M = 1.5  # The floor within this distance of a free shape determines its heights.
OBSTACLE_HEIGHT_M = 1.0  # High enough that no start or goal is snapped across a blocked shape.
ROUGHNESS_M = 0.01  # Adjacent cells may differ by this much more than the body's slope allows.
# The weights of a cell in the selection of the main region, relative to a cell of the original main region.
SECONDARY_REGION_WEIGHT = 0.2
OTHER_LEVEL_WEIGHT = 1e-6


def apply_edits(ground: Ground, edits: Sequence[MapEdit]) -> Ground:
    """Return a ground with `edits` applied in order, or `ground` itself if there are none.

    The main region of the result is the one that holds most of the original main region, unless a crop has selected
    other ground.

    Raises:
        InputError: If no walkable cell remains.
    """
    if not edits:
        return ground
    editor = _GroundEditor(ground)
    handlers = {"block": editor.block_shape, "free": editor.free_shape, "crop": editor.crop_to_shape}
    for edit in edits:
        handlers[edit.action](edit)
    graph = editor.graph
    if not graph.is_present.any():
        raise InputError("The map edits leave no ground that the body fits on. Undo the last crop or blocked shape.")

    crops = [edit for edit in edits if edit.action == "crop"]
    if crops:
        level_weights = np.where(graph.is_main, 1.0, SECONDARY_REGION_WEIGHT)
        weights = np.where(_is_on_level(graph.heights_m, crops[-1]), level_weights, OTHER_LEVEL_WEIGHT)
    else:
        weights = np.where(graph.is_main, 1.0, OTHER_LEVEL_WEIGHT)
    return Ground(graph.build_navmesh(weights), ground.body)


def _is_on_level(heights_m: np.ndarray, edit: MapEdit) -> np.ndarray:
    return (heights_m >= edit.z_range_m[0]) & (heights_m <= edit.z_range_m[1])


class _GroundEditor:
    """Applies one edit at a time to `graph`, in a box around its shape."""

    def __init__(self, ground: Ground) -> None:
        self.graph = CellGraph(ground.navmesh)
        self._body = ground.body or Body(radius_m=0.0)
        self._corner_m = ground.corner_m
        self._cell_m = ground.cell_m
        self._grid_size = ground.navmesh.shape[::-1]
        self._radius_cells = self._body.radius_m / ground.cell_m

    def block_shape(self, edit: MapEdit) -> None:
        graph = self.graph
        box, shape_mask = self._rasterize_edit(edit, self._body.radius_m)
        indices, cells = box.select_cells(graph.rows, graph.columns)
        is_removed = dilate_mask(shape_mask, self._radius_cells)[cells] & _is_on_level(graph.heights_m[indices], edit)
        self._convert_to_border(indices[is_removed])
        rows, columns = box.list_cells(shape_mask)
        span_m = (edit.z_range_m[0], edit.z_range_m[1] + OBSTACLE_HEIGHT_M)
        graph.add_solids(rows, columns, np.tile(span_m, (len(rows), 1)))

    def crop_to_shape(self, edit: MapEdit) -> None:
        graph = self.graph
        box, shape_mask = self._rasterize_edit(edit, 0.0)
        indices, cells = box.select_cells(graph.rows, graph.columns)
        is_inside = np.zeros(len(graph.rows), bool)
        is_inside[indices] = shape_mask[cells]
        graph.is_present &= is_inside
        self._convert_to_border(indices[~erode_mask(shape_mask, self._radius_cells)[cells]])
        solid_indices, solid_cells = self._select_solids(box)
        is_solid_outside = np.ones(len(graph.solid_cells), bool)
        is_solid_outside[solid_indices] = ~shape_mask[solid_cells]
        graph.remove_solids(np.flatnonzero(is_solid_outside))

    def free_shape(self, edit: MapEdit) -> None:
        graph = self.graph
        body = self._body
        box, shape_mask = self._rasterize_edit(edit, 2 * body.radius_m + CONTEXT_MARGIN_M)
        if not shape_mask.any():
            return
        floor_indices = self._select_floor_cells(box, edit)
        is_walkable = floor_indices != NO_LINK
        heights_m = self._interpolate_floor(floor_indices, edit)
        solid_indices, solid_cells = self._select_solids(box)
        solid_spans_m = graph.solid_spans_m[solid_indices]
        space = free_space.compute_free_space(is_walkable, heights_m, solid_cells, solid_spans_m, body, self._cell_m)
        is_affected = dilate_mask(shape_mask, self._radius_cells)
        is_added = erode_mask(space.is_free | shape_mask, self._radius_cells) & is_affected & ~is_walkable

        # Another surface within the body's height is the top of a removed obstacle or, in the main region, a staircase.
        indices, cells = box.select_cells(graph.rows, graph.columns)
        is_overlapping = graph.is_present[indices] & ~is_walkable[cells]
        is_overlapping &= np.abs(graph.heights_m[indices] - heights_m[cells]) < body.height_m
        is_staircase = is_overlapping & graph.is_main[indices]
        is_added[cells[0][is_staircase], cells[1][is_staircase]] = False
        is_added &= ~self._find_steep_cells(heights_m, is_added | is_walkable)
        graph.is_present[indices[is_overlapping & ~is_staircase & (shape_mask | is_added)[cells]]] = False

        bottoms_m, tops_m = (solid_spans_m - heights_m[solid_cells][:, None]).T
        is_in_body = (bottoms_m < body.height_m) & (tops_m > -free_space.get_floor_tolerance_m(body))
        graph.remove_solids(solid_indices[is_in_body & shape_mask[solid_cells]])
        graph.add_floor_solids(*box.list_cells(shape_mask), heights_m[shape_mask])
        floor_indices[is_added] = graph.add_cells(*box.list_cells(is_added), heights_m[is_added])
        self._link_added_cells(floor_indices, is_added)

    def _rasterize_edit(self, edit: MapEdit, margin_m: float) -> tuple[CellBox, np.ndarray]:
        """Return the part of the grid within `margin_m` of the edit's bounds, and the mask of its shape there."""
        min_corner, max_corner = (edit.compute_bounds_m() - self._corner_m) / self._cell_m
        margin_cells = margin_m / self._cell_m + 2
        first_cell = np.clip(min_corner - margin_cells, 0, self._grid_size - 1).astype(int)
        end_cell = np.clip(max_corner + margin_cells, first_cell + 1, self._grid_size).astype(int)
        column_count, row_count = (end_cell - first_cell).tolist()
        box = CellBox(int(first_cell[1]), int(first_cell[0]), (row_count, column_count))
        return box, edit.rasterize_shape(Window(self._corner_m + first_cell * self._cell_m, box.shape, self._cell_m))

    def _select_solids(self, box: CellBox) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        return box.select_cells(*np.divmod(self.graph.solid_cells, np.int32(self._grid_size[0])))

    def _convert_to_border(self, indices: np.ndarray) -> None:
        """Remove walkable cells, but keep their floor, which a later free shape may make walkable again."""
        graph = self.graph
        indices = indices[graph.is_present[indices]]
        graph.is_present[indices] = False
        graph.add_floor_solids(graph.rows[indices], graph.columns[indices], graph.heights_m[indices])

    def _select_floor_cells(self, box: CellBox, edit: MapEdit) -> np.ndarray:
        """Return the index of the edit's floor in each cell of `box`, or `NO_LINK`. Furniture tops are excluded."""
        graph = self.graph
        indices, cells = box.select_cells(graph.rows, graph.columns)
        is_candidate = graph.is_present[indices] & _is_on_level(graph.heights_m[indices], edit)
        floor_indices = np.full(box.shape, NO_LINK)

        def fill_empty_cells(is_selected: np.ndarray) -> None:
            is_selected = is_selected & is_candidate & (floor_indices[cells] == NO_LINK)
            floor_indices[cells[0][is_selected], cells[1][is_selected]] = indices[is_selected]

        fill_empty_cells(graph.is_main[indices])
        fill_empty_cells(graph.region_areas_m2[indices] >= MAX_FURNITURE_AREA_M2)
        expected_heights_m = self._interpolate_floor(floor_indices, edit)[cells]
        fill_empty_cells(np.abs(graph.heights_m[indices] - expected_heights_m) <= LEVEL_TOLERANCE_M)
        return floor_indices

    def _interpolate_floor(self, floor_indices: np.ndarray, edit: MapEdit) -> np.ndarray:
        is_walkable = floor_indices != NO_LINK
        if not is_walkable.any():
            return np.full(floor_indices.shape, np.mean(edit.z_range_m))
        return interpolate_heights(np.where(is_walkable, self.graph.heights_m[floor_indices], np.nan))

    def _find_steep_cells(self, heights_m: np.ndarray, is_floor: np.ndarray) -> np.ndarray:
        """Return the cells whose height differs from that of an adjacent floor cell by more than the body's slope."""
        max_rise_m = math.tan(math.radians(self._body.slope_deg)) * self._cell_m + ROUGHNESS_M
        cross = ndimage.generate_binary_structure(2, 1)
        highest_m = ndimage.maximum_filter(np.where(is_floor, heights_m, -np.inf), footprint=cross)
        lowest_m = ndimage.minimum_filter(np.where(is_floor, heights_m, np.inf), footprint=cross)
        return np.maximum(highest_m - heights_m, heights_m - lowest_m) > max_rise_m

    def _link_added_cells(self, floor_indices: np.ndarray, is_added: np.ndarray) -> None:
        # The transposes turn rows into columns, for the links along y.
        for axis, (indices, is_new) in enumerate([(floor_indices, is_added), (floor_indices.T, is_added.T)]):
            previous = indices[:, :-1]
            following = indices[:, 1:]
            is_linked = (previous != NO_LINK) & (following != NO_LINK) & (is_new[:, :-1] | is_new[:, 1:])
            self.graph.links[previous[is_linked], axis] = following[is_linked]
