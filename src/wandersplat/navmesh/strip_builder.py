"""Converts the walkable surface of a heightfield into strips, portals and regions."""

from collections.abc import Callable

import numpy as np

from wandersplat.navmesh.body import Body
from wandersplat.navmesh.grid import Grid
from wandersplat.navmesh.jit import jit_kernel
from wandersplat.navmesh.main_region import find_floor_region
from wandersplat.navmesh.spans import Spans
from wandersplat.navmesh.strips import MAIN_REGION, NavMeshData, label_regions
from wandersplat.navmesh.surface import NEGATIVE_X, POSITIVE_X, POSITIVE_Y, find_walkable_surface

# Maps (N, 3) walkable world points to (N,) scores, which are higher on the floor.
PointScorer = Callable[[np.ndarray], np.ndarray]
SCORED_POINT_COUNT = 4000


def build_from_spans(
    spans: Spans, grid: Grid, body: Body, scorer: PointScorer | None = None, surface_kinds: np.ndarray | None = None
) -> NavMeshData | None:
    """Build a navigation mesh from a solid heightfield.

    The main region is the one with the highest total score, unless `find_floor_region` finds the floor above it.

    Args:
        spans: The heightfield.
        grid: Its grid.
        body: The traversal limits.
        scorer: Scores uniformly sampled points. Without it, the score is the area that has no span below it.
        surface_kinds: As for `find_walkable_surface`.

    Returns:
        The navigation mesh, or None if no cell is walkable.
    """
    column_count = grid.shape[1]
    surface = find_walkable_surface(spans, column_count, body, grid.cell_m, surface_kinds)
    links, heights, is_walkable = surface
    if not is_walkable.any():
        return None

    # Erosion removed the boundary, so every walkable span has all four links.
    first_spans = np.flatnonzero(is_walkable & ~is_walkable[links[:, NEGATIVE_X]])
    strip_count = len(first_spans)
    lengths = np.zeros(strip_count, np.int64)
    lowest_counts = np.zeros(strip_count, np.int64)
    span_strips = np.full(len(links), -1, np.int32)
    walkable_spans = np.empty(np.count_nonzero(is_walkable), np.int32)
    is_lowest = np.zeros(len(links) + 1, bool)
    is_lowest[spans.starts] = True
    _trace_strips(links, is_walkable, is_lowest, first_spans, span_strips, walkable_spans, lengths, lowest_counts)

    lower = span_strips[walkable_spans]
    upper = span_strips[links[walkable_spans, POSITIVE_Y]]
    is_new_pair = np.concatenate([[True], (lower[1:] != lower[:-1]) | (upper[1:] != upper[:-1])])
    is_portal_start = (upper >= 0) & is_new_pair
    joins = np.column_stack([lower[is_portal_start], upper[is_portal_start]])

    if scorer is None:
        # A roof is often larger than the furnished floor under it, so raised cells have a low weight.
        weights = lowest_counts + 0.01 * lengths
    else:
        samples = walkable_spans[np.linspace(0, len(walkable_spans) - 1, SCORED_POINT_COUNT).astype(int)]
        sample_rows, sample_columns = np.divmod(spans.get_cells(samples), column_count)
        samples_xy_m = (np.column_stack([sample_columns, sample_rows]) + 0.5) * grid.cell_m
        scores = scorer(grid.origin_m + np.column_stack([samples_xy_m, heights[samples]]))
        weights = np.bincount(span_strips[samples], scores, strip_count) + 1e-9 * lengths
    regions = label_regions(joins, weights)
    floor_region = find_floor_region(spans, surface, walkable_spans, regions[lower], grid, body)
    regions = np.where(regions == floor_region, MAIN_REGION, regions + (regions < floor_region)).astype(np.int32)

    rows, columns = np.divmod(spans.get_cells(first_spans), column_count)
    solid_spans = np.flatnonzero(~is_walkable | (regions[span_strips] != MAIN_REGION))
    return NavMeshData(
        frame=np.array([*grid.origin_m, grid.cell_m, body.climb_m, body.height_m]),
        shape=np.array(grid.shape, np.int64),
        extents=np.column_stack([rows, columns, columns + lengths]).astype(np.int32),
        joins=joins,
        regions=regions,
        heights=heights[walkable_spans],
        solid_cells=spans.get_cells(solid_spans),
        solid_spans=spans.bounds[solid_spans],
    )


@jit_kernel
def _trace_strips(
    links: np.ndarray,
    is_walkable: np.ndarray,
    is_lowest: np.ndarray,
    first_spans: np.ndarray,
    span_strips: np.ndarray,
    walkable_spans: np.ndarray,
    lengths: np.ndarray,
    lowest_counts: np.ndarray,
) -> None:
    """Follow each strip from its first span, and write the last four arrays. `walkable_spans` is in strip order."""
    span_count = 0
    for strip in range(len(first_spans)):
        span = first_spans[strip]
        while is_walkable[span]:
            span_strips[span] = strip
            walkable_spans[span_count] = span
            span_count += 1
            lengths[strip] += 1
            lowest_counts[strip] += is_lowest[span]
            span = links[span, POSITIVE_X]
