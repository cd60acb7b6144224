"""`MapEdit`: one correction of a map, as it is stored. Shapes describe the physical scene, and so fit every body."""

import hashlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from wandersplat.utils.errors import InputError

MAX_VERTEX_COUNT = 1000
MAX_MASK_SIDE_CELLS = 100_000
MAX_MASK_CELLS = 50_000_000
MAX_EDGE_SAMPLES = 50_000
COORDINATE_DECIMALS = 6

Coordinate = Annotated[float, msgspec.Meta(ge=-1e8, le=1e8)]
CellIndex = Annotated[int, msgspec.Meta(ge=0, le=MAX_MASK_SIDE_CELLS)]
EditAction = Literal["block", "free", "crop"]


class Window(NamedTuple):
    """A rectangle of square cells. x increases with the column, and y with the row."""

    corner_m: np.ndarray  # (2,) world position of the outer corner of cell (0, 0)
    shape: tuple[int, int]  # row count and column count
    cell_m: float

    def convert_to_cells(self, points_m: np.ndarray) -> np.ndarray:
        """Return the fractional column and row of (N, 2) world points."""
        return (points_m - self.corner_m) / self.cell_m


class CellMask(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A set of cells on a grid of its own.

    Attributes:
        corner_m: World position of the outer corner of cell (0, 0).
        cell_m: The cell size.
        runs: The row, first column and exclusive end column of each run of cells.
    """

    corner_m: tuple[Coordinate, Coordinate]
    cell_m: Annotated[float, msgspec.Meta(ge=1e-9, le=1e8)]
    runs: Annotated[tuple[tuple[CellIndex, CellIndex, CellIndex], ...], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        rows, starts, ends = np.array(self.runs).T
        if (starts >= ends).any() or (rows.max() + 1) * ends.max() > MAX_MASK_CELLS:
            raise ValueError(f"expected runs of [row, start, end] with start < end, within {MAX_MASK_CELLS:,} cells")

    @classmethod
    def from_array(cls, mask: np.ndarray, corner_m: np.ndarray, cell_m: float) -> "CellMask":
        """Encode a (rows, columns) boolean array with at least one true cell."""
        rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
        runs = np.column_stack([rows[::2], columns[::2], columns[1::2]])
        return cls(corner_m=_round_pair(corner_m), cell_m=cell_m, runs=tuple(map(tuple, runs.tolist())))

    def to_array(self) -> np.ndarray:
        """Return the (rows, columns) boolean array."""
        row_count, _, column_count = np.max(self.runs, axis=0) + np.array([1, 0, 0])
        mask = np.zeros((row_count, column_count), bool)
        for row, start, end in self.runs:
            mask[row, start:end] = True
        return mask


class MapEdit(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One correction, in world metres. Its shape is either a polygon or a set of cells.

    Attributes:
        action: `block` makes the shape an obstacle, and `free` makes it clear floor. `crop` removes the ground outside
            it, on every floor level.
        z_range_m: The minimum and maximum height of the floor level that the edit was made on.
        polygon_m: The x and y of each vertex.
        cells: The cells that were painted in an image.
        source: Identifies the exported map that was painted, so that importing it again replaces this edit.
    """

    action: EditAction
    z_range_m: tuple[Coordinate, Coordinate]
    polygon_m: Annotated[tuple[tuple[Coordinate, Coordinate], ...], msgspec.Meta(max_length=MAX_VERTEX_COUNT)] = ()
    cells: CellMask | None = None
    source: str = ""

    def __post_init__(self) -> None:
        if (self.cells is None and len(self.polygon_m) < 3) or (self.cells is not None and self.polygon_m):
            raise ValueError("expected either polygon_m with 3 or more vertices, or cells")
        if self.z_range_m[0] > self.z_range_m[1]:
            raise ValueError(f"z_range_m is {list(self.z_range_m)}, expected the minimum before the maximum")

    def compute_bounds_m(self) -> np.ndarray:
        """Return the (2, 2) minimum and maximum corner of the shape."""
        if self.cells is None:
            return np.array([np.min(self.polygon_m, axis=0), np.max(self.polygon_m, axis=0)])
        rows, starts, ends = np.array(self.cells.runs).T
        bounds_cells = np.array([[starts.min(), rows.min()], [ends.max(), rows.max() + 1]])
        return self.cells.corner_m + self.cells.cell_m * bounds_cells

    def rasterize_shape(self, window: Window) -> np.ndarray:
        """Return the mask of the cells whose centres are in the shape. No part of an obstacle is too thin to appear."""
        if self.cells is None:
            vertices = window.convert_to_cells(np.array(self.polygon_m))
            mask = _fill_polygon(vertices, window.shape)
            samples = _sample_outline(vertices)
        else:
            source_mask = self.cells.to_array()
            source = Window(np.array(self.cells.corner_m), source_mask.shape, self.cells.cell_m)
            mask = _resample_mask(source_mask, source, window)
            samples = window.convert_to_cells(
                source.corner_m + (np.argwhere(source_mask)[:, ::-1] + 0.5) * source.cell_m
            )
        if self.action == "block":
            is_inside = ((samples >= 0) & (samples < window.shape[::-1])).all(axis=1)
            columns, rows = samples[is_inside].astype(np.intp).T
            mask[rows, columns] = True
        return mask

    def scale_coordinates(self, factor: float) -> "MapEdit":
        """Return this edit for a scene that is `factor` times as large."""
        if factor == 1:
            return self
        cells = self.cells
        if cells is not None:
            corner_m = _round_pair(np.multiply(cells.corner_m, factor))
            cells = msgspec.structs.replace(cells, corner_m=corner_m, cell_m=cells.cell_m * factor)
        return msgspec.structs.replace(
            self,
            z_range_m=_round_pair(np.multiply(self.z_range_m, factor)),
            polygon_m=tuple(_round_pair(np.multiply(vertex_m, factor)) for vertex_m in self.polygon_m),
            cells=cells,
        )


def parse_edits(values: Any) -> tuple[MapEdit, ...]:
    """Convert a JSON list to edits.

    Raises:
        InputError: If an entry is invalid.
    """
    try:
        return msgspec.convert(values, tuple[MapEdit, ...])
    except msgspec.ValidationError as error:
        raise InputError(f'"edits" is invalid: {error}') from None


def compute_edits_digest(edits: Sequence[MapEdit]) -> str:
    """Return a digest of everything in `edits` that affects a ground."""
    content = msgspec.json.encode([msgspec.structs.replace(edit, source="") for edit in edits])
    return hashlib.sha256(content).hexdigest()[:16]


def _round_pair(values: np.ndarray) -> tuple[float, float]:
    first, second = (np.round(values, COORDINATE_DECIMALS) + 0.0).tolist()
    return first, second


def _fill_polygon(vertices: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the mask of the cell centres with a non-zero winding number. `vertices` are (V, 2), in cells."""
    row_count, column_count = shape
    crossings = np.zeros((row_count, column_count + 1), np.int16)
    for start, end in zip(vertices, np.roll(vertices, -1, axis=0), strict=True):
        first_row, end_row = np.ceil(np.sort([start[1], end[1]]) - 0.5).clip(0, row_count).astype(int)
        if first_row < end_row:
            rows = np.arange(first_row, end_row)
            x = start[0] + (rows + 0.5 - start[1]) * (end[0] - start[0]) / (end[1] - start[1])
            crossings[rows, np.ceil(x - 0.5).clip(0, column_count).astype(int)] += 1 if end[1] > start[1] else -1
    return crossings.cumsum(axis=1, dtype=np.int16)[:, :-1] != 0


def _sample_outline(vertices: np.ndarray) -> np.ndarray:
    """Return points on the edges of a (V, 2) polygon, at most half a cell apart."""
    ends = np.roll(vertices, -1, axis=0)
    sample_counts = np.minimum(2 * np.abs(ends - vertices).max(axis=1) + 2, MAX_EDGE_SAMPLES).astype(int)
    return np.concatenate([np.linspace(*edge) for edge in zip(vertices, ends, sample_counts, strict=True)])


def _resample_mask(mask: np.ndarray, source: Window, target: Window) -> np.ndarray:
    indices = []
    for axis in range(2):
        centres_m = target.corner_m[1 - axis] + (np.arange(target.shape[axis]) + 0.5) * target.cell_m
        source_indices = np.floor((centres_m - source.corner_m[1 - axis]) / source.cell_m)
        indices.append(source_indices.clip(-1, source.shape[axis]).astype(np.intp) + 1)
    return np.pad(mask, 1)[np.ix_(*indices)]
