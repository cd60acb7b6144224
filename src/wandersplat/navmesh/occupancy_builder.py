"""Builds a flat navigation mesh from an occupancy grid."""

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import validate_cell_size, validate_grid_size
from wandersplat.navmesh.strips import NavMeshData, label_regions
from wandersplat.utils.errors import InputError


def build_from_occupancy(free: np.ndarray, cell_m: float, radius_m: float, origin_m: tuple[float, ...]) -> NavMeshData:
    """Build a navigation mesh whose strips are in row-major order.

    `Ground.from_occupancy` documents the arguments and exceptions. `origin_m` is its origin with the floor height.
    """
    free = np.asarray(free)
    body = Body(radius_m=radius_m)
    validate_cell_size(cell_m)
    if free.ndim != 2:
        raise InputError(f"free has shape {free.shape}, expected (rows, columns) with one value per cell.")
    if len(origin_m) != 3 or not np.isfinite(origin_m).all():
        raise InputError(f"origin_xy_m and floor_z_m are {origin_m}, expected three finite numbers in total.")
    row_count, column_count = free.shape
    validate_grid_size("The occupancy array", row_count, column_count, cell_m)
    if free.dtype != bool:
        # Grey often means unknown, so there is no safe default threshold.
        if not ((free == 0) | (free == 1) | (free == 255)).all():
            raise InputError("free has values other than 0, 1 and 255. Apply a threshold, such as `image >= 200`.")
        free = free != 0

    walkable = free
    if radius_m > 0:
        from scipy.ndimage import distance_transform_edt

        clearance_cells = distance_transform_edt(np.pad(free, 1))[1:-1, 1:-1]
        walkable = clearance_cells > radius_m / cell_m + 1e-9
    if not walkable.any():
        raise InputError(f"The occupancy array has no walkable cell for radius_m={radius_m}. Free cells must be true.")

    extents = _find_runs(walkable)
    first_cells = extents[:, 0] * column_count + extents[:, 1]
    portal_rows, portal_columns, _ = _find_runs(walkable[:-1] & walkable[1:]).T
    portal_cells = portal_rows * column_count + portal_columns
    lower_strips = np.searchsorted(first_cells, portal_cells, "right") - 1
    upper_strips = np.searchsorted(first_cells, portal_cells + column_count, "right") - 1
    joins = np.column_stack([lower_strips, upper_strips])
    lengths = extents[:, 2] - extents[:, 1]
    solid_cells = np.flatnonzero(~free).astype(np.int32)
    return NavMeshData(
        frame=np.array([*origin_m, cell_m, body.climb_m, body.height_m], np.float64),
        shape=np.array(free.shape, np.int64),
        extents=extents,
        joins=joins.astype(np.int32),
        regions=label_regions(joins, lengths),
        heights=np.zeros(lengths.sum(), np.float32),
        solid_cells=solid_cells,
        solid_spans=np.tile(np.array([0, body.height_m], np.float32), (len(solid_cells), 1)),
    )


def _find_runs(mask: np.ndarray) -> np.ndarray:
    """Return the row, first column and exclusive end column of each horizontal run of true cells."""
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    return np.column_stack([rows[::2], columns[::2], columns[1::2]]).astype(np.int32)
