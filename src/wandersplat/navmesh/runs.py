"""Vertical runs of voxels, and their connected components."""

from typing import NamedTuple

import numpy as np

from wandersplat.navmesh.grid import Grid
from wandersplat.navmesh.jit import jit_helper, jit_kernel


class Runs(NamedTuple):
    """N vertical intervals, sorted by cell."""

    cells: np.ndarray  # (N,) int32 flat cell indices
    bounds_m: np.ndarray  # (N, 2) float32 bottom and top, in metres above the grid's origin

    def select(self, indices: np.ndarray) -> "Runs":
        """Return the runs at `indices`, which may be a mask."""
        indices = np.flatnonzero(indices) if indices.dtype == bool else indices
        return Runs(self.cells[indices], self.bounds_m.take(indices, axis=0))  # `take` copies rows much faster.


def compute_cell_starts(cells: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the (cell count + 1,) int32 index of each cell's first element in the sorted array `cells`."""
    starts = np.zeros(grid.shape[0] * grid.shape[1] + 1, np.int32)
    np.add.at(starts[1:], cells, np.int32(1))
    return np.cumsum(starts, out=starts)


def label_components(runs: Runs, grid: Grid, max_gap_m: float, *, link_in_cell: bool = False) -> np.ndarray:
    """Return the (N,) index of the first run of each run's component.

    Runs are connected if their cells are 8-neighbours, and their vertical gap is at most `max_gap_m`. With
    `link_in_cell`, they may also be in the same cell.
    """
    components = np.arange(len(runs.cells), dtype=np.int32)
    _label_connected_runs(*runs, grid.shape[1], max_gap_m, link_in_cell, components)
    return components


def compute_component_extents(runs: Runs, components: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the (N, 3) size of the bounding box of each run's component along x, y and z, in metres."""
    rows, columns = np.divmod(runs.cells, grid.shape[1])
    y_m = grid.cell_m * rows.astype(np.float32)
    x_m = grid.cell_m * columns.astype(np.float32)
    extents_m = np.empty((len(components), 3), np.float32)
    bottoms_m, tops_m = runs.bounds_m.T
    for axis, (run_min_m, run_max_m) in enumerate([(x_m, x_m), (y_m, y_m), (bottoms_m, tops_m)]):
        component_min_m = run_min_m.copy()
        component_max_m = run_max_m.copy()
        np.minimum.at(component_min_m, components, run_min_m)
        np.maximum.at(component_max_m, components, run_max_m)
        extents_m[:, axis] = (component_max_m - component_min_m)[components]
    return extents_m


@jit_helper
def find_root(parents: np.ndarray, run: int) -> int:
    """Return the root of an element of a union-find forest, and shorten its path."""
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@jit_kernel
def _label_connected_runs(
    cells: np.ndarray, bounds: np.ndarray, column_count: int, max_gap_m: float, link_in_cell: bool, parents: np.ndarray
) -> None:
    """Apply union-find to runs that are sorted by cell. Each run's label is the first run of its component."""
    for cell_offset in (0, 1, column_count - 1, column_count, column_count + 1):
        if cell_offset == 0 and not link_in_cell:
            continue
        first_neighbor = 0
        for run in range(len(cells)):
            while first_neighbor < len(cells) and cells[first_neighbor] < cells[run] + cell_offset:
                first_neighbor += 1
            neighbor = first_neighbor if cell_offset else run + 1
            while neighbor < len(cells) and cells[neighbor] == cells[run] + cell_offset:
                if (
                    bounds[neighbor, 0] <= bounds[run, 1] + max_gap_m
                    and bounds[run, 0] <= bounds[neighbor, 1] + max_gap_m
                ):
                    root = find_root(parents, run)
                    neighbor_root = find_root(parents, neighbor)
                    parents[max(root, neighbor_root)] = min(root, neighbor_root)
                neighbor += 1
    for run in range(len(cells)):
        parents[run] = parents[parents[run]]
