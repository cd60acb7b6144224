"""Reconstructs floors from the surfaces that downward rays hit.

A captured floor is a thin layer with gaps, above a thick layer of Gaussians that supply its colour. A camera at eye
level sees no depression at a gap. So a floor consists of the locally smooth samples, and is interpolated between them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import Grid
from wandersplat.navmesh.jit import jit_helper, jit_inline, jit_kernel
from wandersplat.navmesh.opacity_volume import OPAQUE_ALPHA, VisibleGeometry
from wandersplat.navmesh.runs import Runs, compute_cell_starts, label_components
from wandersplat.navmesh.spans import Spans

# A sample is smooth if enough of its 5 x 5 neighbours are within the noise and the slope of its height.
NOISE_M = 0.03
MAX_SMOOTH_SLOPE = 0.4
MIN_SUPPORT_COUNT = 13
HARD_NOISE_M = 0.01  # A sample is rough unless as many neighbours are this close, as on a stair tread.
# A patch is a connected set of smooth samples.
MIN_PATCH_AREA_M2 = 0.1  # A stair tread is larger.
LARGE_PATCH_AREA_M2 = 1.0
LEVEL_GAP_M = 0.12  # Samples of one cell that differ by less are on the same floor.
# A chord interpolates between two samples, along an axis or a diagonal of the grid.
MAX_CHORD_M = 1.5
MAX_COVERING_CHORD_M = 1.0  # For a chord above another patch.
MAX_CHORD_SLOPE = 0.15
MAX_SUPPORT_DEPTH_M = 1.0  # Opaque voxels down to this depth show through a gap as the floor.
EXTENSION_M = 0.2


class Floors(NamedTuple):
    """N floor samples, sorted by cell and then by height."""

    cells: np.ndarray  # (N,) int32 flat cell indices
    heights_m: np.ndarray  # (N,) float32, above the grid's origin
    areas_m2: np.ndarray  # (N,) float32 area of the sample's patch
    is_rough: np.ndarray  # (N,) bool, true for foliage and for interpolated samples

    def select(self, indices: np.ndarray) -> "Floors":
        """Return the samples at `indices`, which may be a mask."""
        return Floors(*(array[indices] for array in self))


def reconstruct_floors(geometry: VisibleGeometry, grid: Grid, body: Body) -> Floors:
    """Return every surface that is smooth enough to stand on, including roofs and the tops of furniture."""
    floors = _find_patches(geometry, grid, body)
    opaque = Spans(compute_cell_starts(geometry.opaque.cells, grid), geometry.opaque.bounds_m)
    floors = _interpolate_gaps(floors, opaque, grid, body)
    floors = _extend_edges(floors, opaque, grid)
    return _interpolate_gaps(floors, opaque, grid, body)


def _find_patches(geometry: VisibleGeometry, grid: Grid, body: Body) -> Floors:
    starts = compute_cell_starts(geometry.surface_cells, grid)
    heights_m = np.full(len(geometry.surface_cells), np.nan, np.float32)
    is_rough = np.empty(len(heights_m), bool)
    _smooth_samples(
        geometry.surface_cells, geometry.surface_heights_m, starts, grid.shape[1], grid.cell_m, heights_m, is_rough
    )
    is_smooth = np.isfinite(heights_m)
    cells = geometry.surface_cells[is_smooth]
    heights_m = heights_m[is_smooth]
    patches = label_components(Runs(cells, np.column_stack([heights_m, heights_m])), grid, 0.8 * grid.cell_m)
    sample_counts = np.bincount(patches)[patches]
    areas_m2 = (sample_counts * grid.cell_m**2).astype(np.float32)

    # A translucent sample that would block a larger patch is haze, or the fringe of an obstacle.
    is_haze = geometry.surface_alphas[is_smooth] < OPAQUE_ALPHA
    is_haze[:1] = False
    is_haze[1:] &= (np.diff(cells) == 0) & (np.diff(heights_m) < body.height_m) & (np.diff(areas_m2) < 0)
    return Floors(cells, heights_m, areas_m2, is_rough[is_smooth]).select((areas_m2 >= MIN_PATCH_AREA_M2) & ~is_haze)


def _interpolate_gaps(floors: Floors, opaque: Spans, grid: Grid, body: Body) -> Floors:
    starts = compute_cell_starts(floors.cells, grid)
    min_width_m = max(min(2 * body.radius_m, body.hole_m), 3 * grid.cell_m)  # No narrower depression is walkable.
    arguments = (*floors, starts, *opaque, grid.shape[1], grid.cell_m, body.height_m, min_width_m)
    cells, values = _collect_samples(_trace_chords, arguments, len(floors.cells), 4)
    order = _sort_samples(cells, values[:, 0])
    cells = cells[order]
    heights_m, areas_m2, weights, votes = values.take(order, axis=0).T
    is_first = np.ones(len(cells), bool)
    is_first[1:] = (np.diff(cells) > 0) | (np.diff(heights_m) > LEVEL_GAP_M)
    firsts = np.flatnonzero(is_first)
    mean_heights_m = np.add.reduceat(heights_m * weights, firsts) / np.add.reduceat(weights, firsts)
    interpolated = Floors(
        cells[firsts], mean_heights_m, np.maximum.reduceat(areas_m2, firsts), np.ones(len(firsts), bool)
    )
    return _merge_floors(floors, interpolated.select(np.add.reduceat(votes, firsts) >= 1))


def _extend_edges(floors: Floors, opaque: Spans, grid: Grid) -> Floors:
    """Extend floors horizontally over rough ground and under obstacles, but not over drops."""
    starts = compute_cell_starts(floors.cells, grid)
    arguments = (*floors[:3], starts, *opaque, grid.shape[1], round(EXTENSION_M / grid.cell_m))
    cells, values = _collect_samples(_trace_extensions, arguments, len(floors.cells), 2)
    return _merge_floors(floors, Floors(cells, values[:, 0], values[:, 1], np.ones(len(cells), bool)))


def _collect_samples(
    kernel: Callable[..., int], arguments: tuple[object, ...], capacity: int, value_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells and values that a kernel writes. It runs again if there are more than `capacity`."""
    cells = np.empty(capacity, np.int32)
    values = np.empty((capacity, value_count), np.float32)
    sample_count = kernel(*arguments, cells, values)
    if sample_count > capacity:
        return _collect_samples(kernel, arguments, sample_count, value_count)
    return cells[:sample_count], values[:sample_count]


def _sort_samples(cells: np.ndarray, heights_m: np.ndarray) -> np.ndarray:
    """Return the order by cell and then by height. The bits of a non-negative float are monotonic."""
    height_keys = np.maximum(heights_m, 0).view(np.int32)
    return np.argsort(cells.astype(np.int64) << 32 | height_keys, kind="stable")


def _merge_floors(first: Floors, second: Floors) -> Floors:
    """Return the union of two sets of samples. Of those on the same floor, the highest is kept."""
    merged = Floors(*(np.concatenate(arrays) for arrays in zip(first, second, strict=True)))
    merged = merged.select(_sort_samples(merged.cells, merged.heights_m))
    is_highest = np.ones(len(merged.cells), bool)
    is_highest[:-1] = (np.diff(merged.cells) > 0) | (np.diff(merged.heights_m) > LEVEL_GAP_M)
    return merged.select(is_highest)


@jit_inline
def _find_sample(starts: np.ndarray, heights: np.ndarray, cell: int, min_z: float, max_z: float) -> int:
    """Return the highest sample of `cell` in a range of heights, or -1."""
    if 0 <= cell < len(starts) - 1:
        for sample in range(starts[cell + 1] - 1, starts[cell] - 1, -1):
            if min_z <= heights[sample] <= max_z:
                return sample
    return -1


@jit_helper
def _has_run(starts: np.ndarray, bounds: np.ndarray, cell: int, min_z: float, max_z: float) -> bool:
    """Return whether a run of `cell` overlaps a range of heights."""
    for run in range(starts[cell], starts[cell + 1]):  # noqa: SIM110 (Numba has no generator expressions.)
        if bounds[run, 0] < max_z and bounds[run, 1] > min_z:
            return True
    return False


@jit_kernel
def _smooth_samples(
    cells: np.ndarray,
    heights: np.ndarray,
    starts: np.ndarray,
    column_count: int,
    cell_m: float,
    smoothed: np.ndarray,
    is_rough: np.ndarray,
) -> None:
    """Write the mean height of each smooth sample's supporting neighbours, and whether it is rough."""
    for sample in range(len(cells)):
        z = heights[sample]
        support_count = 0
        level_count = 0
        height_sum = 0.0
        for dy in range(-2, 3):
            for dx in range(-2, 3):
                tolerance = NOISE_M + MAX_SMOOTH_SLOPE * cell_m * math.sqrt(dx * dx + dy * dy)
                cell = cells[sample] + dy * column_count + dx
                neighbor = _find_sample(starts, heights, cell, z - tolerance, z + tolerance)
                if neighbor >= 0:
                    support_count += 1
                    level_count += abs(heights[neighbor] - z) <= HARD_NOISE_M
                    height_sum += heights[neighbor]
        is_rough[sample] = level_count < MIN_SUPPORT_COUNT
        if support_count >= MIN_SUPPORT_COUNT:
            smoothed[sample] = height_sum / support_count


@jit_inline
def _find_chord_end(
    starts: np.ndarray, heights: np.ndarray, cell: int, z: float, stride: int, step_m: float
) -> tuple[int, int]:
    """Return the next sample on the level of `z` in one direction, or -1, and the number of steps to it."""
    for step_count in range(1, math.ceil(MAX_CHORD_M / step_m) + 1):
        cell += stride
        tolerance = 2 * NOISE_M + MAX_CHORD_SLOPE * step_count * step_m
        end = _find_sample(starts, heights, cell, z - tolerance, z + tolerance)
        if end < 0:
            continue
        # An inclined chord must end at the edge of a floor. Otherwise it would be a ramp over a step.
        if step_count == 1 or abs(heights[end] - z) <= 3 * NOISE_M:
            return end, step_count
        if _find_sample(starts, heights, cell - stride, heights[end] - 2 * NOISE_M, heights[end] + 2 * NOISE_M) < 0:
            return end, step_count
    return -1, 0


@jit_kernel
def _trace_chords(
    cells: np.ndarray,
    heights: np.ndarray,
    areas: np.ndarray,
    is_rough: np.ndarray,
    starts: np.ndarray,
    opaque_starts: np.ndarray,
    opaque_bounds: np.ndarray,
    column_count: int,
    cell_m: float,
    headroom_m: float,
    min_width_m: float,
    chord_cells: np.ndarray,
    chord_values: np.ndarray,
) -> int:
    """Return the number of chord samples, and write as many as fit: the height, area, weight and vote of each.

    A cell needs one vote. A chord above a rough patch has half a vote. Above a hard patch or empty space it has a
    quarter, so a hole that is enclosed in all four directions is filled, and a stairwell or a slot is not.
    """
    sample_count = 0
    for sample in range(len(cells)):
        z = heights[sample]
        for direction in range(4):  # (-1, 1), (0, 1), (1, 1) and (1, 0)
            step_x = 1 if direction == 3 else direction - 1
            stride = step_x if direction == 3 else column_count + step_x
            step_m = cell_m if direction & 1 else math.sqrt(2.0) * cell_m
            end, step_count = _find_chord_end(starts, heights, cells[sample], z, stride, step_m)
            if end < 0 or step_count == 1 or not 0 <= cells[sample] % column_count + step_count * step_x < column_count:
                continue
            length_m = step_count * step_m
            area = max(areas[sample], areas[end])
            if area < LARGE_PATCH_AREA_M2 and length_m > min_width_m:
                continue
            vote = 1.0
            covered_count = 0
            hard_count = 0
            # The parallel line is searched too, because a chord can follow the edge of a stair, which has no samples.
            side_offset = 2 if direction < 3 else 2 * column_count
            for step in range(1, step_count):
                for offset in (0, side_offset):
                    cell = cells[sample] + step * stride + offset
                    covered = _find_sample(starts, heights, cell, z - headroom_m, min(z, heights[end]) - LEVEL_GAP_M)
                    if covered < 0:
                        continue
                    covered_count += 1
                    hard_count += not is_rough[covered]
                    is_same_patch = areas[sample] == areas[covered] == areas[end]
                    max_minor_area = max(min(area, LARGE_PATCH_AREA_M2), 0.1 * min(areas[sample], areas[end]))
                    is_coverable = length_m <= min_width_m or is_same_patch or areas[covered] < max_minor_area
                    vote = min(vote, 0.5 if is_coverable and length_m <= MAX_COVERING_CHORD_M else 0.0)
                    break
            if 2 * hard_count > covered_count:
                vote = min(vote, 0.25)
            if vote == 0:
                continue
            for step in range(1, step_count):
                if sample_count < len(chord_cells):
                    cell = cells[sample] + step * stride
                    is_supported = _has_run(opaque_starts, opaque_bounds, cell, z - MAX_SUPPORT_DEPTH_M, z + headroom_m)
                    chord_cells[sample_count] = cell
                    chord_values[sample_count, 0] = z + (heights[end] - z) * step / step_count
                    chord_values[sample_count, 1] = area
                    chord_values[sample_count, 2] = length_m**-2
                    chord_values[sample_count, 3] = vote if is_supported else 0.25
                sample_count += 1
    return sample_count


@jit_kernel
def _trace_extensions(
    cells: np.ndarray,
    heights: np.ndarray,
    areas: np.ndarray,
    starts: np.ndarray,
    opaque_starts: np.ndarray,
    opaque_bounds: np.ndarray,
    column_count: int,
    max_step_count: int,
    extension_cells: np.ndarray,
    extension_values: np.ndarray,
) -> int:
    """Return the number of extension samples, and write as many as fit: the height and area of each."""
    sample_count = 0
    for sample in range(len(cells)):
        z = heights[sample]
        for direction in range(4):
            stride = (column_count if direction & 1 else 1) * (1 if direction < 2 else -1)
            cell = cells[sample]
            for _ in range(max_step_count if areas[sample] >= LARGE_PATCH_AREA_M2 else 1):
                cell += stride
                if _find_sample(starts, heights, cell, z - MAX_SUPPORT_DEPTH_M, z + LEVEL_GAP_M) >= 0:
                    break
                if not _has_run(opaque_starts, opaque_bounds, cell, z - 2 * LEVEL_GAP_M, z + LEVEL_GAP_M):
                    break
                if sample_count < len(extension_cells):
                    extension_cells[sample_count] = cell
                    extension_values[sample_count, 0] = z
                    extension_values[sample_count, 1] = areas[sample]
                sample_count += 1
    return sample_count
