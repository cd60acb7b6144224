"""Polylines, by default measured horizontally. A path is a (P, 2) or (P, 3) array of points in metres."""

import math

import numpy as np

RESAMPLE_SPACING_M = 0.25
MAX_SAMPLE_COUNT = 20_000  # 5 km at full density. It bounds the time spent on an extremely long trajectory.
DTW_BLOCK_ROW_COUNT = 64  # It bounds the memory of the cost matrix.


def compute_3d_length_m(path_m: np.ndarray) -> float:
    """Return the length of a (P, 3) path. It includes changes of height."""
    return float(np.linalg.norm(np.diff(path_m, axis=0), axis=1).sum())


def compute_arc_lengths_m(path_m: np.ndarray) -> np.ndarray:
    """Return the (P,) distances along the path from its first point to each point."""
    x_m = path_m[:, 0]
    y_m = path_m[:, 1]
    segment_lengths_m = np.hypot(x_m[1:] - x_m[:-1], y_m[1:] - y_m[:-1])
    return np.concatenate([[0.0], segment_lengths_m.cumsum()])


def resample_polyline(path_m: np.ndarray, *, drop_last_m: float = 0.0) -> np.ndarray:
    """Return evenly spaced points, at most `RESAMPLE_SPACING_M` apart, which depend only on the path's shape.

    Args:
        path_m: The path.
        drop_last_m: Length to remove from its end.
    """
    arc_lengths_m = compute_arc_lengths_m(path_m)
    length_m = max(arc_lengths_m[-1] - drop_last_m, 0.0)
    # The tolerance keeps rounding from adding a point when the length is a multiple of the spacing.
    sample_count = min(math.ceil(length_m / RESAMPLE_SPACING_M - 1e-6) + 1, MAX_SAMPLE_COUNT)
    sample_lengths_m = np.linspace(0.0, length_m, sample_count)
    points_m = np.empty((sample_count, path_m.shape[1]))
    for axis in range(path_m.shape[1]):
        points_m[:, axis] = np.interp(sample_lengths_m, arc_lengths_m, path_m[:, axis])
    return points_m


def simplify_polyline(path_m: np.ndarray, tolerance_m: float) -> np.ndarray:
    """Return the sorted indices of the points that the Douglas-Peucker algorithm keeps, including both ends."""
    points = _convert_to_complex(path_m)
    kept_indices = {0, len(points) - 1}
    pending_ranges = [(0, len(points) - 1)]
    while pending_ranges:
        first, last = pending_ranges.pop()
        if last - first <= 1:
            continue
        offsets = points[first:last] - points[first]
        chord = points[last] - points[first]
        projections = np.clip((offsets / chord).real, 0, 1) * chord if chord else 0
        deviations_m = np.abs(offsets - projections)
        if deviations_m.max() > tolerance_m:
            split_index = first + int(deviations_m.argmax())
            kept_indices.add(split_index)
            pending_ranges += [(first, split_index), (split_index, last)]
    return np.array(sorted(kept_indices))


def compute_dtw_distance_m(first_path_m: np.ndarray, second_path_m: np.ndarray) -> float:
    """Return the dynamic time warping distance: the minimum sum of distances over order-preserving pairings."""
    row_points, column_points = sorted(map(_convert_to_complex, (first_path_m, second_path_m)), key=len)
    padded_costs = np.full(len(column_points) + 1, np.inf)
    minimum_costs = padded_costs[1:]  # Of reaching each column of the current row.
    diagonal_costs = padded_costs[:-1]  # The same memory, shifted by one column.
    minimum_costs[:] = np.abs(column_points - row_points[0]).cumsum()
    for first_row in range(1, len(row_points), DTW_BLOCK_ROW_COUNT):
        costs = np.abs(column_points - row_points[first_row : first_row + DTW_BLOCK_ROW_COUNT, None])
        cumulative_costs = costs.cumsum(axis=1)
        # Entering a row at column k and continuing to j costs inclusive_costs[j] - exclusive_costs[k], so a running
        # minimum over k fills the whole row at once.
        for inclusive_costs, exclusive_costs in zip(cumulative_costs, cumulative_costs - costs, strict=True):
            entry_costs = np.minimum(minimum_costs, diagonal_costs) - exclusive_costs
            np.add(inclusive_costs, np.minimum.accumulate(entry_costs), out=minimum_costs)
    return float(minimum_costs[-1])


def _convert_to_complex(path_m: np.ndarray) -> np.ndarray:
    return path_m[:, 0] + 1j * path_m[:, 1]
