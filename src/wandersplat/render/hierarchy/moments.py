"""Conversion between Gaussians and aggregates. An aggregate holds the moments of the Gaussians that it merges.

A Gaussian's *mass* is its opacity times its area, where the area is the square root of the second invariant of its 3D
covariance: the product of the two larger standard deviations of a flat Gaussian. Up to a constant factor, this is the
integral of its alpha over the image, as a root mean square over all viewing directions.
"""

import math

import numba
import numpy as np

from wandersplat.render.gaussian_math import FULL_OPACITY_DEPTH_PX, SH_C0
from wandersplat.render.structs import Gaussian
from wandersplat.utils.jit import jit_cached

# The fields of an aggregate. Merging averages those before AREA_SUM by mass, and adds the others.
MEAN = 0  # x, y, z
VARIANCE = 3  # xx, yy, zz
COVARIANCE = 6  # xy, xz, yz
COLOR = 9  # red, green, blue
AREA_SUM = 12  # Σ opacity * area
LENGTH_SUM = 13  # Σ opacity * sqrt(trace of the covariance)
OPACITY_SUM = 14  # Σ opacity
AGGREGATE_FIELD_COUNT = 15

MIN_MASS = 1e-20
MIN_VARIANCE_M2 = 1e-20
# Overlapping Gaussians cover less than their summed mass, so the opacity of a coarse Gaussian saturates at this value.
MAX_COARSE_OPACITY = 1.3
# A flat aggregate is usually inside a surface, which must stay opaque. Its limit is higher by up to this value.
PLANAR_OPACITY_BONUS = 8.0
FLATNESS_EXPONENT = 12
# Cameras draw a coarse Gaussian at about this depth, in pixel sizes of its level, give or take FIT_DEPTH_RATIO.
TYPICAL_DEPTH_PX = 130.0
FIT_DEPTH_RATIO = 2.4
JACOBI_SWEEP_COUNT = 4
JACOBI_TOLERANCE = 1e-4

_QUAT_FIELD = Gaussian._fields.index("quat_w")
_SCALE_FIELD = Gaussian._fields.index("scale_x")
_LOG2_OPACITY_FIELD = Gaussian._fields.index("log2_opacity")
OPACITY_EXPONENT_FIELD = len(Gaussian._fields)

# Without fast-math flags, the results do not depend on the CPU's instruction set.
jit_kernel = jit_cached(error_model="numpy")
jit_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


@jit_inline
def compute_invariants(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple[float, float]:
    """Return the second invariant and the determinant of a symmetric 3 x 3 matrix."""
    minor_x = yy * zz - yz * yz
    minor_y = xx * zz - xz * xz
    minor_z = xx * yy - xy * xy
    determinant = xx * minor_x - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    return minor_x + minor_y + minor_z, determinant


@jit_inline
def compute_mass(aggregates: np.ndarray, index: int, dilation_m2: float) -> float:
    """Return an aggregate's mass in m² after each of its Gaussians is dilated. It is exact for equal Gaussians."""
    area_term = np.float64(aggregates[index, AREA_SUM]) ** 2
    length_term = 2 * dilation_m2 * np.float64(aggregates[index, LENGTH_SUM]) ** 2
    opacity_term = 3 * (dilation_m2 * aggregates[index, OPACITY_SUM]) ** 2
    return math.sqrt(area_term + length_term + opacity_term) + MIN_MASS


@jit_kernel
def create_aggregates(gaussians: np.ndarray, constant_sh: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Convert each Gaussian to an aggregate.

    Args:
        gaussians: (N, 11) fields of `Gaussian`.
        constant_sh: (N, 3) coefficients of the constant spherical harmonic.
        order: (N,) index of the Gaussian of each aggregate.

    Returns:
        (N, AGGREGATE_FIELD_COUNT) float32.
    """
    aggregates = np.empty((len(order), AGGREGATE_FIELD_COUNT), np.float32)
    for index, source_index in enumerate(order):
        w = gaussians[source_index, _QUAT_FIELD]
        x = gaussians[source_index, _QUAT_FIELD + 1]
        y = gaussians[source_index, _QUAT_FIELD + 2]
        z = gaussians[source_index, _QUAT_FIELD + 3]
        row_x = (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y))
        row_y = (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x))
        row_z = (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y))
        variances = (
            np.float64(gaussians[source_index, _SCALE_FIELD]) ** 2,
            np.float64(gaussians[source_index, _SCALE_FIELD + 1]) ** 2,
            np.float64(gaussians[source_index, _SCALE_FIELD + 2]) ** 2,
        )
        aggregates[index, VARIANCE] = _compute_weighted_dot(row_x, row_x, variances)
        aggregates[index, VARIANCE + 1] = _compute_weighted_dot(row_y, row_y, variances)
        aggregates[index, VARIANCE + 2] = _compute_weighted_dot(row_z, row_z, variances)
        aggregates[index, COVARIANCE] = _compute_weighted_dot(row_x, row_y, variances)
        aggregates[index, COVARIANCE + 1] = _compute_weighted_dot(row_x, row_z, variances)
        aggregates[index, COVARIANCE + 2] = _compute_weighted_dot(row_y, row_z, variances)
        for axis in range(3):
            aggregates[index, MEAN + axis] = gaussians[source_index, axis]
            aggregates[index, COLOR + axis] = max(0.5 + SH_C0 * constant_sh[source_index, axis], 0.0)

        opacity = np.exp2(gaussians[source_index, _LOG2_OPACITY_FIELD])
        area_m2 = math.sqrt(variances[0] * variances[1] + (variances[0] + variances[1]) * variances[2])
        aggregates[index, AREA_SUM] = opacity * area_m2
        aggregates[index, LENGTH_SUM] = opacity * math.sqrt(variances[0] + variances[1] + variances[2])
        aggregates[index, OPACITY_SUM] = opacity
    return aggregates


@jit_kernel
def fit_gaussians(aggregates: np.ndarray, dilation_m2: float) -> np.ndarray:
    """Fit one Gaussian to each aggregate.

    Args:
        aggregates: (M, AGGREGATE_FIELD_COUNT).
        dilation_m2: The reference's uncompensated dilation at TYPICAL_DEPTH_PX.

    Returns:
        (M, 12) float32: the fields of `Gaussian`, and then `GaussianCut.opacity_exponent`.
    """
    gaussians = np.empty((len(aggregates), OPACITY_EXPONENT_FIELD + 1), np.float32)
    covariance = np.empty((3, 3))
    quat = np.empty(4)
    for index in range(len(aggregates)):
        for axis in range(3):
            covariance[axis, axis] = aggregates[index, VARIANCE + axis]
            for other_axis in range(axis):
                covariance[axis, other_axis] = aggregates[index, COVARIANCE + axis + other_axis - 1]
                covariance[other_axis, axis] = covariance[axis, other_axis]
        _diagonalize(covariance, quat)
        variances = (
            max(covariance[0, 0], MIN_VARIANCE_M2),
            max(covariance[1, 1], MIN_VARIANCE_M2),
            max(covariance[2, 2], MIN_VARIANCE_M2),
        )
        for axis in range(3):
            gaussians[index, axis] = aggregates[index, MEAN + axis]
            gaussians[index, _SCALE_FIELD + axis] = math.sqrt(variances[axis])
        for component in range(4):
            gaussians[index, _QUAT_FIELD + component] = quat[component]

        # Fit a line to log2(opacity) over log2(depth).
        near_log2_opacity = _fit_log2_opacity(aggregates, index, variances, dilation_m2 / FIT_DEPTH_RATIO**2)
        central_log2_opacity = _fit_log2_opacity(aggregates, index, variances, dilation_m2)
        far_log2_opacity = _fit_log2_opacity(aggregates, index, variances, dilation_m2 * FIT_DEPTH_RATIO**2)
        exponent = max(far_log2_opacity - near_log2_opacity, 0.0) / (2 * math.log2(FIT_DEPTH_RATIO))
        mean_log2_opacity = (near_log2_opacity + central_log2_opacity + far_log2_opacity) / 3
        log2_gain = exponent * math.log2(FULL_OPACITY_DEPTH_PX / TYPICAL_DEPTH_PX)
        gaussians[index, _LOG2_OPACITY_FIELD] = mean_log2_opacity + log2_gain
        gaussians[index, OPACITY_EXPONENT_FIELD] = exponent
    return gaussians


@jit_inline
def _compute_weighted_dot(first: tuple[float, ...], second: tuple[float, ...], weights: tuple[float, ...]) -> float:
    return weights[0] * first[0] * second[0] + weights[1] * first[1] * second[1] + weights[2] * first[2] * second[2]


@jit_inline
def _compute_max_opacity(variances: tuple[float, float, float]) -> float:
    """Return the opacity at which a coarse Gaussian with these positive principal variances saturates."""
    squared_area, determinant = compute_invariants(variances[0], variances[1], variances[2], 0.0, 0.0, 0.0)
    trace = variances[0] + variances[1] + variances[2]
    # Both factors are 1 for a disc. The first is 0 for a sphere, and the second for a line.
    flatness = max(1 - 4 * determinant * trace / squared_area**2, 0.0)
    roundness = min(4 * squared_area / trace**2, 1.0)
    return MAX_COARSE_OPACITY + PLANAR_OPACITY_BONUS * roundness * flatness**FLATNESS_EXPONENT


@jit_inline
def _fit_log2_opacity(
    aggregates: np.ndarray, index: int, variances: tuple[float, float, float], dilation_m2: float
) -> float:
    """Return the log2(opacity) that preserves an aggregate's dilated mass, limited by a smooth saturation."""
    squared_area, _ = compute_invariants(
        variances[0] + dilation_m2, variances[1] + dilation_m2, variances[2] + dilation_m2, 0.0, 0.0, 0.0
    )
    opacity = compute_mass(aggregates, index, dilation_m2) / math.sqrt(squared_area)
    return math.log2(opacity / math.sqrt(1 + (opacity / _compute_max_opacity(variances)) ** 2))


@jit_inline
def _diagonalize(matrix: np.ndarray, quat: np.ndarray) -> None:
    """Diagonalise a symmetric 3 x 3 matrix in place by Jacobi rotations, and write their wxyz product to `quat`."""
    quat[0] = 1.0
    for axis in range(3):
        quat[1 + axis] = 0.0
    for _ in range(JACOBI_SWEEP_COUNT):
        for axis in range(3):
            first = (axis + 1) % 3
            second = (axis + 2) % 3
            off_diagonal = matrix[first, second]
            if abs(off_diagonal) <= JACOBI_TOLERANCE * abs(matrix[first, first] + matrix[second, second]):
                continue
            half_difference = 0.5 * (matrix[first, first] - matrix[second, second])
            radius = math.sqrt(half_difference**2 + off_diagonal**2)
            tangent = off_diagonal / (half_difference + math.copysign(radius, half_difference))
            cosine = 1 / math.sqrt(1 + tangent * tangent)
            sine = tangent * cosine
            matrix[first, first] += tangent * off_diagonal
            matrix[second, second] -= tangent * off_diagonal
            matrix[first, second] = 0.0
            matrix[second, first] = 0.0
            matrix[axis, first] = cosine * matrix[first, axis] + sine * matrix[second, axis]
            matrix[axis, second] = cosine * matrix[second, axis] - sine * matrix[first, axis]
            matrix[first, axis] = matrix[axis, first]
            matrix[second, axis] = matrix[axis, second]

            # Multiply the quaternion on the right by that of the rotation about `axis`.
            half_cosine = math.sqrt(0.5 + 0.5 * cosine)
            half_sine = 0.5 * sine / half_cosine
            quat_w = quat[0]
            quat_first = quat[1 + first]
            quat[0] = half_cosine * quat_w - half_sine * quat[1 + axis]
            quat[1 + axis] = half_cosine * quat[1 + axis] + half_sine * quat_w
            quat[1 + first] = half_cosine * quat_first + half_sine * quat[1 + second]
            quat[1 + second] = half_cosine * quat[1 + second] - half_sine * quat_first
