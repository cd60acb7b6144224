"""Ordering of Gaussians by k-d tree splits, which gives clusters tighter bounds than Morton order does."""

import numpy as np

from wandersplat.render.hierarchy.moments import jit_inline, jit_kernel
from wandersplat.render.structs import CLUSTER_SIZE, GROUP_SIZE

MAX_PARTITION_ROUNDS = 32  # Bounds the time for equal coordinates. An inexact split only loosens the bounds.
EXTENT_SAMPLE_COUNT = 64


@jit_kernel
def sort_into_clusters(indices: np.ndarray, means_m: np.ndarray, offset: int) -> None:
    """Reorder a range of a scene's Gaussians, so that each group and each cluster in it is spatially compact.

    Args:
        indices: (N,) int32 rows of `means_m`, which are reordered in place.
        means_m: (all Gaussians, 3) float32 means.
        offset: The position of `indices[0]` in the packed scene, which determines the boundaries of clusters.
    """
    # Each row is a mean and the bits of its index, so that one swap moves both.
    points = np.empty((len(indices), 4), np.float32)
    point_bits = points.view(np.int32)
    for row, index in enumerate(indices):
        for axis in range(3):
            points[row, axis] = means_m[index, axis]
        point_bits[row, 3] = index

    point_words = points.view(np.int64)
    pending_ranges = [(0, len(indices))]
    while pending_ranges:
        start, end = pending_ranges.pop()
        split = _find_central_boundary(start + offset, end + offset, GROUP_SIZE) - offset
        if not start < split < end:
            split = _find_central_boundary(start + offset, end + offset, CLUSTER_SIZE) - offset
        if start < split < end:
            _partition_points(points, point_words, _find_longest_axis(points, start, end), start, split, end)
            pending_ranges.append((start, split))
            pending_ranges.append((split, end))

    for row in range(len(indices)):
        indices[row] = point_bits[row, 3]


@jit_inline
def _find_central_boundary(start: int, end: int, node_size: int) -> int:
    """Return the multiple of `node_size` that is nearest to the middle of a range."""
    return (start + end + node_size) // (2 * node_size) * node_size


@jit_inline
def _find_longest_axis(points: np.ndarray, start: int, end: int) -> int:
    """Return the axis with the largest extent, in a sample of the range."""
    stride = max((end - start) // EXTENT_SAMPLE_COUNT, 1)
    longest_axis = 0
    longest_extent_m = 0.0
    for axis in range(3):
        lower_m = points[start, axis]
        upper_m = lower_m
        for row in range(start, end, stride):
            lower_m = min(lower_m, points[row, axis])
            upper_m = max(upper_m, points[row, axis])
        if upper_m - lower_m > longest_extent_m:
            longest_axis = axis
            longest_extent_m = upper_m - lower_m
    return longest_axis


@jit_inline
def _partition_points(points: np.ndarray, point_words: np.ndarray, axis: int, start: int, split: int, end: int) -> None:
    """Move the points of a range with the lowest coordinates before row `split`, by a branchless quickselect."""
    for round_index in range(MAX_PARTITION_ROUNDS):
        if split in (start, end):
            break
        pivot_row = start + (split - start + round_index) % (end - start)
        pivot_m = points[pivot_row, axis]
        _swap_rows(point_words, pivot_row, end - 1)
        boundary = start
        for row in range(start, end - 1):
            is_lower = points[np.uint64(row), np.uint64(axis)] < pivot_m
            _swap_rows(point_words, row, boundary)
            boundary += is_lower
        _swap_rows(point_words, boundary, end - 1)
        if boundary < split:
            start = boundary + 1
        else:
            end = boundary


@jit_inline
def _swap_rows(point_words: np.ndarray, first_row: int, second_row: int) -> None:
    for column in range(2):
        first_word = point_words[np.uint64(first_row), column]
        point_words[np.uint64(first_row), column] = point_words[np.uint64(second_row), column]
        point_words[np.uint64(second_row), column] = first_word
