"""Greedy merging of neighbouring aggregates, wherever the estimated image error at a pixel size is small enough."""

from typing import NamedTuple

import numpy as np

from wandersplat.render.hierarchy import moments
from wandersplat.render.hierarchy.moments import compute_invariants, compute_mass, jit_inline, jit_kernel
from wandersplat.render.structs import Real

MAX_MERGE_ERROR = 0.0125  # The limit on `_estimate_merge_error`.
MIN_SQUARED_CONTRAST = 0.12  # A change of shape is visible against other Gaussians, even if the pair has one colour.
ERROR_FILTER_PX2 = 0.02  # The error is estimated after a pixel filter of this variance.
NEIGHBOR_COUNT = 8  # An aggregate is compared with this many on each side in Morton order.
PASS_COUNT = 3  # One pass merges disjoint pairs.
# Scales the variance that the distance between two means adds. Exact moments would leave gaps between neighbours.
SPREAD_FACTOR = 1.3
SEGMENT_SIZE = 1024  # Aggregates that are merged independently of all others, so that they stay in the cache.

_CONDITION_FLOOR = 1e-4  # The least variance relative to the trace, which keeps float32 determinants accurate.


class _Candidate(NamedTuple):
    """An aggregate after the pixel filter, with lengths in pixels."""

    mean_x: Real
    mean_y: Real
    mean_z: Real
    variance_x: Real
    variance_y: Real
    variance_z: Real
    covariance_xy: Real
    covariance_xz: Real
    covariance_yz: Real
    red: Real
    green: Real
    blue: Real
    mass: Real
    spread: Real  # The fourth root of the covariance's determinant.
    alpha: Real  # The peak alpha, saturated to [0, 1).


# Candidates are staged field by field, so that the loop over pairs vectorises. Up to the colour, the fields are those
# of an aggregate. The padding keeps the fields in different cache sets.
_STRIDE = SEGMENT_SIZE + 16
_MASS_OFFSET = _Candidate._fields.index("mass") * _STRIDE
_SPREAD_OFFSET = _Candidate._fields.index("spread") * _STRIDE
_ALPHA_OFFSET = _Candidate._fields.index("alpha") * _STRIDE
_STAGING_SIZE = len(_Candidate._fields) * _STRIDE


@jit_kernel
def merge_aggregates(aggregates: np.ndarray, pixel_size_m: float, dilation_m2: float) -> tuple[np.ndarray, np.ndarray]:
    """Merge aggregates that a camera cannot tell apart.

    Args:
        aggregates: (N, AGGREGATE_FIELD_COUNT) in Morton order. The array is overwritten.
        pixel_size_m: The side length of a pixel at the aggregates' depth.
        dilation_m2: The uncompensated dilation that adds to their mass.

    Returns:
        The (M, AGGREGATE_FIELD_COUNT) merged aggregates in the same order, and each input's (N,) index among them.
    """
    merged_indices = np.empty(len(aggregates), np.int32)
    staging = np.empty(_STAGING_SIZE, np.float32)
    merged_count = 0
    for start in range(0, len(aggregates), SEGMENT_SIZE):
        segment = aggregates[start : start + SEGMENT_SIZE]
        segment_indices = merged_indices[start : start + SEGMENT_SIZE]
        for index in range(len(segment)):
            segment_indices[index] = index
        for _ in range(PASS_COUNT):
            _stage_candidates(segment, pixel_size_m, dilation_m2, staging)
            partners = _find_best_partners(staging, len(segment))
            new_indices, remaining_count = _merge_partners(segment, partners, staging)
            if remaining_count == len(segment):
                break
            segment = segment[:remaining_count]
            for index in range(len(segment_indices)):
                segment_indices[index] = new_indices[segment_indices[index]]

        for index in range(len(segment_indices)):
            segment_indices[index] += merged_count
        for index in range(len(segment)):
            _copy_aggregate(aggregates, start + index, merged_count)
            merged_count += 1
    return aggregates[:merged_count], merged_indices


@jit_inline
def _copy_aggregate(aggregates: np.ndarray, source_index: int, target_index: int) -> None:
    for field in range(moments.AGGREGATE_FIELD_COUNT):
        aggregates[np.uint64(target_index), field] = aggregates[np.uint64(source_index), field]


@jit_inline
def _load_field(staging: np.ndarray, field: int, index: int) -> float:
    return staging[np.uint64(field * _STRIDE + index)]  # An unsigned index needs no test for a negative value.


@jit_inline
def _load_candidate(staging: np.ndarray, index: int) -> _Candidate:
    return _Candidate(
        mean_x=_load_field(staging, 0, index),
        mean_y=_load_field(staging, 1, index),
        mean_z=_load_field(staging, 2, index),
        variance_x=_load_field(staging, 3, index),
        variance_y=_load_field(staging, 4, index),
        variance_z=_load_field(staging, 5, index),
        covariance_xy=_load_field(staging, 6, index),
        covariance_xz=_load_field(staging, 7, index),
        covariance_yz=_load_field(staging, 8, index),
        red=_load_field(staging, 9, index),
        green=_load_field(staging, 10, index),
        blue=_load_field(staging, 11, index),
        mass=_load_field(staging, 12, index),
        spread=_load_field(staging, 13, index),
        alpha=_load_field(staging, 14, index),
    )


@jit_kernel
def _stage_candidates(segment: np.ndarray, pixel_size_m: float, dilation_m2: float, staging: np.ndarray) -> None:
    """Convert the aggregates of a segment to candidates."""
    px_per_m = np.float32(1 / pixel_size_m)
    px2_per_m2 = px_per_m * px_per_m
    for index in range(len(segment)):
        variance_sum_m2 = (
            segment[index, moments.VARIANCE]
            + segment[index, moments.VARIANCE + 1]
            + segment[index, moments.VARIANCE + 2]
        )
        filter_px2 = np.float32(ERROR_FILTER_PX2) + np.float32(_CONDITION_FLOOR) * px2_per_m2 * variance_sum_m2
        for axis in range(3):
            mean_field = moments.MEAN + axis
            variance_field = moments.VARIANCE + axis
            covariance_field = moments.COVARIANCE + axis
            color_field = moments.COLOR + axis
            staging[mean_field * _STRIDE + index] = segment[index, mean_field] * px_per_m
            staging[variance_field * _STRIDE + index] = segment[index, variance_field] * px2_per_m2 + filter_px2
            staging[covariance_field * _STRIDE + index] = segment[index, covariance_field] * px2_per_m2
            staging[color_field * _STRIDE + index] = segment[index, color_field]
        staging[_MASS_OFFSET + index] = compute_mass(segment, index, dilation_m2) * px2_per_m2

    for index in range(len(segment)):
        candidate = _load_candidate(staging, index)
        squared_area, determinant = compute_invariants(
            candidate.variance_x,
            candidate.variance_y,
            candidate.variance_z,
            candidate.covariance_xy,
            candidate.covariance_xz,
            candidate.covariance_yz,
        )
        staging[_SPREAD_OFFSET + index] = np.sqrt(np.sqrt(determinant))
        staging[_ALPHA_OFFSET + index] = candidate.mass / (candidate.mass + np.sqrt(squared_area))


@jit_inline
def _estimate_merge_error(first: _Candidate, second: _Candidate) -> float:
    """Estimate the squared colour error, summed over pixels, of replacing two candidates by one.

    It is the product of the squared alpha, the area in pixels, the squared contrast, and the relative growth of the
    spread. That growth is 0 for equal Gaussians, and rises with their distance and with their difference in shape.
    """
    one = np.float32(1)
    mass = first.mass + second.mass
    first_weight = first.mass / mass
    second_weight = one - first_weight
    offset_weight = first_weight * second_weight
    dx = first.mean_x - second.mean_x
    dy = first.mean_y - second.mean_y
    dz = first.mean_z - second.mean_z
    squared_area, determinant = compute_invariants(
        first_weight * first.variance_x + second_weight * second.variance_x + offset_weight * dx * dx,
        first_weight * first.variance_y + second_weight * second.variance_y + offset_weight * dy * dy,
        first_weight * first.variance_z + second_weight * second.variance_z + offset_weight * dz * dz,
        first_weight * first.covariance_xy + second_weight * second.covariance_xy + offset_weight * dx * dy,
        first_weight * first.covariance_xz + second_weight * second.covariance_xz + offset_weight * dx * dz,
        first_weight * first.covariance_yz + second_weight * second.covariance_yz + offset_weight * dy * dz,
    )
    growth = np.sqrt(np.sqrt(determinant)) / (first_weight * first.spread + second_weight * second.spread) - one
    area = np.sqrt(squared_area)
    merged_alpha = mass / (mass + area)
    peak_alpha = max(first.alpha, second.alpha, merged_alpha)
    red = first.red - second.red
    green = first.green - second.green
    blue = first.blue - second.blue
    squared_contrast = red * red + green * green + blue * blue + np.float32(MIN_SQUARED_CONTRAST)
    # If rounding loses the determinant of a distant pair, the error is large or NaN, and the pair is never selected.
    return peak_alpha * merged_alpha * area * squared_contrast * abs(growth)


@jit_kernel
def _find_best_partners(staging: np.ndarray, count: int) -> np.ndarray:
    """Return each candidate's neighbour with the least error, or its own index if all exceed MAX_MERGE_ERROR."""
    partners = np.arange(count).astype(np.int32)
    best_errors = np.full(count, MAX_MERGE_ERROR, np.float32)
    errors = np.empty(count, np.float32)
    for distance in range(1, min(NEIGHBOR_COUNT + 1, count)):
        pair_count = count - distance
        for index in range(pair_count):
            first = _load_candidate(staging, index)
            second = _load_candidate(staging, index + distance)
            errors[index] = _estimate_merge_error(first, second)
        _update_partners(errors[:pair_count], distance, best_errors, partners)
        _update_partners(errors[:pair_count], 0, best_errors[distance:], partners[distance:])
    return partners


@jit_inline
def _update_partners(errors: np.ndarray, first_partner: int, best_errors: np.ndarray, partners: np.ndarray) -> None:
    """Where `errors[index]` is the least so far, select the partner `first_partner + index`."""
    for index in range(len(errors)):
        error = errors[index]
        best_error = best_errors[index]
        partner = partners[index]
        is_better = error < best_error
        partners[index] = np.int32(first_partner + index) if is_better else partner
        best_errors[index] = error if is_better else best_error


@jit_kernel
def _merge_partners(segment: np.ndarray, partners: np.ndarray, staging: np.ndarray) -> tuple[np.ndarray, int]:
    """Merge disjoint pairs, mutual partners first, and compact the segment. Return the new indices and their count."""
    matches = np.full(len(segment), -1, np.int32)
    for index, partner in enumerate(partners):
        if partner != index and partners[partner] == index:
            matches[index] = partner
    for index, partner in enumerate(partners):
        if matches[index] < 0 and matches[partner] < 0 and partner != index:
            matches[index] = partner
            matches[partner] = index

    new_indices = np.empty(len(segment), np.int32)
    count = 0
    for index, match in enumerate(matches):
        if 0 <= match < index:
            new_indices[index] = new_indices[match]
            continue
        if match > index:
            match_mass = staging[_MASS_OFFSET + match]
            _absorb_aggregate(segment, index, match, match_mass / (match_mass + staging[_MASS_OFFSET + index]))
        _copy_aggregate(segment, index, count)
        new_indices[index] = count
        count += 1
    return new_indices, count


@jit_inline
def _absorb_aggregate(segment: np.ndarray, target: int, source: int, source_weight: float) -> None:
    """Merge aggregate `source` into aggregate `target`. `source_weight` is its fraction of their mass."""
    dx = segment[source, moments.MEAN] - segment[target, moments.MEAN]
    dy = segment[source, moments.MEAN + 1] - segment[target, moments.MEAN + 1]
    dz = segment[source, moments.MEAN + 2] - segment[target, moments.MEAN + 2]
    for field in range(moments.AREA_SUM):
        segment[target, field] += source_weight * (segment[source, field] - segment[target, field])
    for field in range(moments.AREA_SUM, moments.AGGREGATE_FIELD_COUNT):
        segment[target, field] += segment[source, field]
    offset_weight = SPREAD_FACTOR * source_weight * (1 - source_weight)
    segment[target, moments.VARIANCE] += offset_weight * dx * dx
    segment[target, moments.VARIANCE + 1] += offset_weight * dy * dy
    segment[target, moments.VARIANCE + 2] += offset_weight * dz * dz
    segment[target, moments.COVARIANCE] += offset_weight * dx * dy
    segment[target, moments.COVARIANCE + 1] += offset_weight * dx * dz
    segment[target, moments.COVARIANCE + 2] += offset_weight * dy * dz
