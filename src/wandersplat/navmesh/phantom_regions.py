"""Removes the regions that no camera walked on: reflections, and surfaces of the distant background."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wandersplat.navmesh.spans import Spans
from wandersplat.navmesh.strips import CELL_SIZE, MAIN_REGION, NavMeshData

MAX_SAMPLES_PER_REGION = 200
# A surface that was only seen from afar, or in a glossy floor, has few Gaussians.
MIN_DENSITY_RATIO = 0.1
# A reflected ceiling is as far under the floor as the ceiling is above it. A lower storey is deeper by a slab.
MIRROR_TOLERANCE_M = 0.12
MIN_MIRRORED_FRACTION = 0.5


def remove_phantom_regions(
    navmesh: NavMeshData, spans: Spans, count_gaussians: Callable[[np.ndarray], np.ndarray]
) -> NavMeshData:
    """Return `navmesh` without its phantom regions. The main region is always kept.

    Args:
        navmesh: A navigation mesh.
        spans: The heightfield that it was built from.
        count_gaussians: Maps (N, 3) world points to the number of Gaussians around each.
    """
    rows, starts, ends = navmesh.extents.T
    lengths = ends - starts
    strips = _sample_strips(navmesh.regions, lengths)
    regions = navmesh.regions[strips]
    offsets = lengths[strips] // 2
    columns = starts[strips] + offsets
    heights_m = navmesh.heights[(np.cumsum(lengths) - lengths)[strips] + offsets]
    xy_m = (np.column_stack([columns, rows[strips]]) + 0.5) * navmesh.frame[CELL_SIZE]

    counts = count_gaussians(navmesh.frame[:3] + np.column_stack([xy_m, heights_m]))
    sample_counts = np.bincount(regions)
    densities = np.bincount(regions, counts) / sample_counts
    is_mirrored = _find_mirrored_ceilings(spans, rows[strips] * navmesh.shape[1] + columns, heights_m)
    is_mirrored &= heights_m < heights_m[regions == MAIN_REGION].max()
    is_real = densities >= MIN_DENSITY_RATIO * densities[MAIN_REGION]
    is_real &= np.bincount(regions, is_mirrored) < MIN_MIRRORED_FRACTION * sample_counts
    is_real[MAIN_REGION] = True

    is_retained = is_real[navmesh.regions]
    strip_indices = np.cumsum(is_retained, dtype=np.int32) - 1
    region_indices = np.cumsum(is_real, dtype=np.int32) - 1
    return replace(
        navmesh,
        extents=navmesh.extents[is_retained],
        joins=strip_indices[navmesh.joins[is_retained[navmesh.joins[:, 0]]]],
        regions=region_indices[navmesh.regions[is_retained]],
        heights=navmesh.heights[np.repeat(is_retained, lengths)],
    )


def _sample_strips(regions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the indices of at least one strip per region, at regular intervals of its area."""
    order = np.argsort(regions, kind="stable")
    cell_counts = np.bincount(regions, lengths)
    sample_counts = np.minimum(cell_counts // 100 + 1, MAX_SAMPLES_PER_REGION).astype(int)
    intervals = np.repeat(cell_counts / sample_counts, sample_counts)
    return order[np.searchsorted(np.cumsum(lengths[order]), np.cumsum(intervals) - 0.5 * intervals)]


def _find_mirrored_ceilings(spans: Spans, cells: np.ndarray, heights_m: np.ndarray) -> np.ndarray:
    """Return whether each surface is the mirror image, in a floor above it, of that floor's ceiling."""
    is_mirrored = np.zeros(len(cells), bool)
    span_counts = spans.starts[cells + 1] - spans.starts[cells]
    for level in range(1, span_counts.max() - 1):
        indices = np.flatnonzero(level + 1 < span_counts)
        floor_spans = spans.starts[cells[indices]] + level
        mirrored_heights_m = 2 * spans.bounds[floor_spans, 1] - spans.bounds[floor_spans + 1, 0]
        is_mirrored[indices] |= np.abs(mirrored_heights_m - heights_m[indices]) <= MIRROR_TOLERANCE_M
    return is_mirrored
