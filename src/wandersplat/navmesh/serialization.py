"""The file format of a navigation mesh: a NumPy archive, whose checksums detect corruption."""

from dataclasses import astuple
from pathlib import Path

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import MAX_CELLS
from wandersplat.navmesh.strips import CELL_SIZE, NavMeshData
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import atomic_path

# Part of every cache key. Increment it whenever the same geometry and body would give a different file.
VERSION = 2

_ARRAY_FORMATS = {
    "frame": (np.float64, (6,)),
    "shape": (np.int64, (2,)),
    "extents": (np.int32, (-1, 3)),
    "joins": (np.int32, (-1, 2)),
    "regions": (np.int32, (-1,)),
    "heights": (np.float32, (-1,)),
    "solid_cells": (np.int32, (-1,)),
    "solid_spans": (np.float32, (-1, 2)),
}


def write_navmesh(path: Path, navmesh: NavMeshData, body: Body | None) -> None:
    """Atomically write a navigation mesh, and the body that it was built for, to `path`."""
    arrays = dict(vars(navmesh))
    if body is not None:
        arrays["body"] = np.array(astuple(body))
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, version=VERSION, **arrays)


def read_navmesh(path: Path) -> tuple[NavMeshData, Body | None]:
    """Read a file of `write_navmesh`.

    Returns:
        The navigation mesh, and its body if the file stores one. Version 1 stores none.

    Raises:
        InputError: If the file is missing, corrupt or of an unsupported version.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if not 1 <= archive["version"] <= VERSION:
                raise ValueError(f"its version is {archive['version']}; the maximum supported is {VERSION}")
            arrays = {
                name: np.ascontiguousarray(archive[name], dtype).reshape(shape)
                for name, (dtype, shape) in _ARRAY_FORMATS.items()
            }
            body = Body(*archive["body"].tolist()) if "body" in archive else None
        navmesh = NavMeshData(**arrays)
        if not _is_consistent(navmesh):
            raise ValueError("its tables are inconsistent")
    except Exception as error:  # zipfile, zlib and NumPy's header parser raise many exception types.
        raise InputError(f"{path} is not a readable ground file ({str(error)[:100]}). Rebuild it.") from error
    return navmesh, body


def _is_consistent(navmesh: NavMeshData) -> bool:
    """Check every index in the tables, because kernels do not check bounds."""
    row_count, column_count = navmesh.shape.tolist()
    rows, starts, ends = navmesh.extents.T
    lower, upper = navmesh.joins.T
    return bool(
        np.isfinite(navmesh.frame).all()
        and navmesh.frame[CELL_SIZE] > 0
        and row_count * column_count <= 2 * MAX_CELLS
        and ((rows >= 0) & (rows < row_count) & (starts >= 0) & (starts < ends) & (ends <= column_count)).all()
        and (np.diff(rows) >= 0).all()
        and len(navmesh.heights) == (ends - starts).sum()
        and len(navmesh.regions) == len(rows)
        and 0 <= navmesh.regions.min() <= navmesh.regions.max() < len(rows)
        and (navmesh.joins >= 0).all()
        and ((rows[upper] == rows[lower] + 1) & (starts[upper] < ends[lower]) & (starts[lower] < ends[upper])).all()
        and len(navmesh.solid_cells) == len(navmesh.solid_spans)
    )
