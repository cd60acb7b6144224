"""Finds the passages of a walkable map: the narrowest point of the widest connection between two open areas."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from wandersplat.navmesh.jit import jit_kernel
from wandersplat.navmesh.runs import find_root

MIN_SIDE_AREA_M2 = 0.75  # Of the walkable cells on each side that have more clearance than the passage.
MIN_WIDENING_M = 0.15  # The clearance must grow by this much on each side, so that a corridor is one passage at most.
HEADING_COUNT = 24
HEADING_PROBE_DISTANCES_M = (-0.45, -0.3, -0.15, 0.15, 0.3, 0.45)


class Passages(NamedTuple):
    """N passages, narrowest first."""

    cells: np.ndarray  # (N, 2) rows and columns
    widths_m: np.ndarray  # (N,) width that is available to the centre of the body
    headings_rad: np.ndarray  # (N,) direction through each passage, counter-clockwise from the direction of columns


def find_passages(is_walkable: np.ndarray, cell_m: float) -> Passages:
    """Return the passages of a (rows, columns) mask. A gap that has a wider detour is not a passage."""
    clearances_m = (ndimage.distance_transform_edt(np.pad(is_walkable, 1)) * cell_m).astype(np.float32)
    flat_clearances_m = clearances_m.ravel()
    cells = np.flatnonzero(flat_clearances_m)
    cells = cells[np.argsort(-flat_clearances_m[cells], kind="stable")]
    is_passage = np.zeros(len(cells), bool)
    parents = np.full(clearances_m.size, -1, np.int32)
    sizes = np.ones(clearances_m.size, np.int32)
    min_side_cell_count = MIN_SIDE_AREA_M2 / cell_m**2
    _mark_saddles(cells, flat_clearances_m, clearances_m.shape[1], min_side_cell_count, parents, sizes, is_passage)
    rows, columns = np.unravel_index(cells[is_passage][::-1], clearances_m.shape)

    headings_rad = np.linspace(0, np.pi, HEADING_COUNT, endpoint=False)
    probe_cells = np.array(HEADING_PROBE_DISTANCES_M) / cell_m
    probe_rows = rows[:, None, None] + np.sin(headings_rad)[:, None] * probe_cells
    probe_columns = columns[:, None, None] + np.cos(headings_rad)[:, None] * probe_cells
    probe_clearances_m = ndimage.map_coordinates(clearances_m, [probe_rows, probe_columns], order=1)
    return Passages(
        cells=np.column_stack([rows, columns]) - 1,
        widths_m=2 * clearances_m[rows, columns].astype(float) - cell_m,
        headings_rad=headings_rad[probe_clearances_m.sum(axis=2).argmax(axis=1)],
    )


@jit_kernel
def _mark_saddles(
    cells: np.ndarray,
    clearances_m: np.ndarray,
    column_count: int,
    min_side_cell_count: float,
    parents: np.ndarray,
    sizes: np.ndarray,
    is_passage: np.ndarray,
) -> None:
    """Merge `cells` in descending order of clearance, and mark those that join two open areas.

    The root of each component is its cell with the most clearance.
    """
    for index in range(len(cells)):
        cell = cells[index]
        parents[cell] = cell
        for neighbor in (cell - 1, cell + 1, cell - column_count, cell + column_count):
            if parents[neighbor] < 0:
                continue
            root = find_root(parents, cell)
            child = find_root(parents, neighbor)
            if root == child:
                continue
            if clearances_m[child] >= clearances_m[root]:
                root, child = child, root
            is_wider = clearances_m[child] >= clearances_m[cell] + MIN_WIDENING_M
            if is_wider and min(sizes[root], sizes[child]) >= min_side_cell_count:
                is_passage[index] = True
            parents[child] = root
            sizes[root] += sizes[child]
