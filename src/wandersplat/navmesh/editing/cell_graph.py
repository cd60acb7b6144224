"""A navigation mesh as single linked cells, which can be removed and added."""

from dataclasses import replace

import numpy as np

from wandersplat.navmesh.strips import CELL_SIZE, MAIN_REGION, ORIGIN_Z, NavMeshData, label_regions

FLOOR_THICKNESS_M = 0.05
NO_LINK = -1


def list_cells(navmesh: NavMeshData) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N,) rows, columns, world heights and regions of the walkable cells, in strip order."""
    rows, starts, ends = navmesh.extents.T
    lengths = ends - starts
    heights_m = navmesh.heights + navmesh.frame[ORIGIN_Z]
    return np.repeat(rows, lengths), _concatenate_ranges(starts, ends), heights_m, np.repeat(navmesh.regions, lengths)


class CellGraph:
    """The walkable cells and the solid spans of a navigation mesh. Heights are world heights.

    A removed cell keeps its index, so links need no update.

    Attributes:
        rows: (N,) row of each cell.
        columns: (N,) column of each cell.
        heights_m: (N,) height of each cell.
        is_present: (N,) false for a cell that has been removed.
        is_main: (N,) whether the cell was in the main region of the original mesh.
        region_areas_m2: (N,) area of the cell's region in the original mesh, or inf for an added cell.
        links: (N, 2) index of the connected cell in the next column and in the next row, or `NO_LINK`.
        solid_cells: (M,) flat grid index of each solid span, in any order.
        solid_spans_m: (M, 2) bottom and top of each solid span.
    """

    def __init__(self, navmesh: NavMeshData) -> None:
        self._navmesh = navmesh
        self._origin_z_m = navmesh.frame[ORIGIN_Z]
        _, starts, ends = navmesh.extents.T
        lengths = ends - starts
        offsets = np.cumsum(lengths) - lengths - starts  # The index of a cell is its strip's offset plus its column.
        self.rows, self.columns, self.heights_m, regions = list_cells(navmesh)
        self.is_present = np.ones(len(self.rows), bool)
        self.is_main = regions == MAIN_REGION
        areas_m2 = np.bincount(navmesh.regions, lengths) * navmesh.frame[CELL_SIZE] ** 2
        self.region_areas_m2 = areas_m2.astype(np.float32)[regions]

        self.links = np.full((len(self.rows), 2), NO_LINK, np.int32)
        self.links[:, 0] = np.arange(1, len(self.rows) + 1)
        self.links[offsets + ends - 1, 0] = NO_LINK
        lower, upper = navmesh.joins.T
        portal_starts = np.maximum(starts[lower], starts[upper])
        portal_ends = np.minimum(ends[lower], ends[upper])
        portal_columns = _concatenate_ranges(portal_starts, portal_ends)
        widths = portal_ends - portal_starts
        self.links[np.repeat(offsets[lower], widths) + portal_columns, 1] = (
            np.repeat(offsets[upper], widths) + portal_columns
        )
        self.solid_cells = navmesh.solid_cells
        self.solid_spans_m = navmesh.solid_spans + self._origin_z_m

    def add_cells(self, rows: np.ndarray, columns: np.ndarray, heights_m: np.ndarray) -> np.ndarray:
        """Add (K,) cells without links, and return their indices."""
        count = len(rows)
        indices = len(self.rows) + np.arange(count)
        self.rows = np.concatenate([self.rows, rows], dtype=np.int32)
        self.columns = np.concatenate([self.columns, columns], dtype=np.int32)
        self.heights_m = np.concatenate([self.heights_m, heights_m])
        self.is_present = np.concatenate([self.is_present, np.ones(count, bool)])
        self.is_main = np.concatenate([self.is_main, np.zeros(count, bool)])
        self.region_areas_m2 = np.concatenate([self.region_areas_m2, np.full(count, np.inf, np.float32)])
        self.links = np.concatenate([self.links, np.full((count, 2), NO_LINK, np.int32)])
        return indices

    def add_solids(self, rows: np.ndarray, columns: np.ndarray, spans_m: np.ndarray) -> None:
        """Add (K, 2) solid spans in (K,) grid cells."""
        self.solid_cells = np.concatenate([self.solid_cells, rows * self._navmesh.shape[1] + columns], dtype=np.int32)
        self.solid_spans_m = np.concatenate([self.solid_spans_m, spans_m])

    def add_floor_solids(self, rows: np.ndarray, columns: np.ndarray, heights_m: np.ndarray) -> None:
        """Record floor in (K,) grid cells, as a builder does for floor that is too close to an obstacle."""
        self.add_solids(rows, columns, np.column_stack([heights_m - FLOOR_THICKNESS_M, heights_m]))

    def remove_solids(self, indices: np.ndarray) -> None:
        """Remove solid spans, which changes the indices of the others."""
        self.solid_cells = np.delete(self.solid_cells, indices)
        self.solid_spans_m = np.delete(self.solid_spans_m, indices, axis=0)

    def build_navmesh(self, weights: np.ndarray) -> NavMeshData:
        """Assemble the present cells. The main region is the one with the highest sum of the (N,) `weights`."""
        cells = np.flatnonzero(self.is_present)
        compact_indices = np.full(len(self.rows) + 1, NO_LINK)  # `NO_LINK` indexes the last entry.
        compact_indices[cells] = np.arange(len(cells))
        links = compact_indices[self.links[cells]]
        rows = self.rows[cells]
        columns = self.columns[cells]

        x_edges = _list_edges(links[:, 0])
        labels = label_regions(x_edges, np.ones(len(cells)))
        is_first = np.ones(len(cells), bool)
        is_first[x_edges[:, 1]] = False
        first_cells = np.flatnonzero(is_first)
        first_cells = first_cells[np.lexsort((columns[first_cells], rows[first_cells]))]
        strips = np.argsort(labels[first_cells])[labels]
        lengths = np.bincount(strips)
        starts = columns[first_cells]
        heights = np.empty(len(cells), np.float32)
        heights[(np.cumsum(lengths) - lengths - starts)[strips] + columns] = self.heights_m[cells] - self._origin_z_m

        lower, upper = strips[_list_edges(links[:, 1])].T
        joins = np.column_stack(np.divmod(np.unique(lower * len(lengths) + upper), len(lengths))).astype(np.int32)
        regions = label_regions(joins, np.bincount(strips, weights[cells]))

        disconnected_cells = cells[(regions[strips] != MAIN_REGION) & self.is_main[cells]]
        self.add_floor_solids(
            self.rows[disconnected_cells], self.columns[disconnected_cells], self.heights_m[disconnected_cells]
        )
        solid_order = np.argsort(self.solid_cells, kind="stable")
        return replace(
            self._navmesh,
            extents=np.column_stack([rows[first_cells], starts, starts + lengths]).astype(np.int32),
            joins=joins,
            regions=regions,
            heights=heights,
            solid_cells=self.solid_cells[solid_order],
            solid_spans=(self.solid_spans_m[solid_order] - self._origin_z_m).astype(np.float32),
        )


def _concatenate_ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    lengths = ends - starts
    return (np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)).astype(np.int32)


def _list_edges(links: np.ndarray) -> np.ndarray:
    sources = np.flatnonzero(links != NO_LINK)
    return np.column_stack([sources, links[sources]])
