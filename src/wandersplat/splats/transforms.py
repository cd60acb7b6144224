"""Affine transforms of Gaussians, including their view-dependent colour."""

import math
from dataclasses import replace

import numpy as np

from wandersplat.splats.gaussians import Splats
from wandersplat.splats.offsets import select_offset, subtract_offset
from wandersplat.utils.file_formats import FormatError

_FIT_DIRECTION_COUNT = 64
_UNIFORM_SCALE_TOLERANCE = 1e-4  # Relative. Files store matrices with as few as six digits.
_MIN_SCALE = 1e-9
_MAX_MATRIX_ENTRY = 1e12


def transform_splats(splats: Splats, transform: np.ndarray) -> Splats:
    """Apply a (4, 4) affine transform for column vectors. It may mirror, shear, and scale each axis differently.

    Raises:
        FormatError: If the transform is singular, not finite or projective.
    """
    if np.array_equal(transform, np.eye(4)):
        return splats
    matrix = transform[:3, :3]
    is_affine = (np.abs(transform) < _MAX_MATRIX_ENTRY).all() and np.allclose(transform[3], [0, 0, 0, 1])
    if not is_affine or np.linalg.svd(matrix).S[-1] < _MIN_SCALE:
        raise FormatError("has a transform that is singular, not finite or not affine. Correct it, or remove it.")
    left, axis_scales, right = np.linalg.svd(matrix)
    orthogonal_matrix = left @ right
    if np.ptp(axis_scales) < _UNIFORM_SCALE_TOLERANCE * axis_scales[0]:
        # A Gaussian is symmetric about its mean, so a reflection acts on its shape like the opposite rotation.
        quats = _rotate_quats(splats.quats, orthogonal_matrix * np.sign(np.linalg.det(matrix)))
        scales = splats.scales * np.float32(axis_scales.mean())
    else:
        quats, scales = _transform_covariances(splats, matrix)
    positions = splats.means @ matrix.T
    positions += matrix @ splats.offset + transform[:3, 3]
    offset = select_offset(positions)
    sh = _rotate_sh(splats.sh, orthogonal_matrix)
    return replace(splats, means=subtract_offset(positions, offset), quats=quats, scales=scales, sh=sh, offset=offset)


def convert_quat_to_matrix(quat_wxyz: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation of a (4,) quaternion of any non-zero length."""
    w, x, y, z = quat_wxyz / np.linalg.norm(quat_wxyz)
    skew_matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * (w * skew_matrix + skew_matrix @ skew_matrix)


def _rotate_quats(quats: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    from scipy.spatial.transform import Rotation

    x, y, z, w = Rotation.from_matrix(rotation).as_quat()
    # The matrix of left multiplication by the rotation's quaternion, in wxyz order.
    quat_matrix = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]], np.float32)
    return quats @ quat_matrix.T


def _transform_covariances(splats: Splats, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N, 4) orientations and (N, 3) scales of the principal axes after a (3, 3) linear map."""
    from scipy.spatial.transform import Rotation

    axes = matrix @ Rotation.from_quat(splats.quats, scalar_first=True).as_matrix() * splats.scales[:, None]
    variances, rotations = np.linalg.eigh(axes @ axes.mT)
    rotations[:, :, 2] = np.cross(rotations[:, :, 0], rotations[:, :, 1])
    return Rotation.from_matrix(rotations).as_quat(scalar_first=True), np.sqrt(np.maximum(variances, 0))


def _rotate_sh(sh: np.ndarray, orthogonal_matrix: np.ndarray) -> np.ndarray:
    """Rotate or mirror (N, K, 3) coefficients.

    The harmonics of each degree are closed under rotation, so a least-squares fit on random directions is exact.
    """
    count, sh_count, _ = sh.shape
    if sh_count == 1 or np.allclose(orthogonal_matrix, np.eye(3), rtol=0, atol=1e-9):
        return sh
    directions = np.random.default_rng(0).normal(size=(_FIT_DIRECTION_COUNT, 3))
    basis = _evaluate_sh_basis(directions, sh_count)
    rotated_basis = _evaluate_sh_basis(directions @ orthogonal_matrix.T, sh_count)
    sh_matrix = np.linalg.lstsq(rotated_basis, basis)[0]
    # One large matrix product is much faster than one for each Gaussian.
    flat_matrix = np.kron(sh_matrix.T, np.eye(3)).astype(np.float32)
    return (sh.reshape(count, 3 * sh_count) @ flat_matrix).reshape(sh.shape)


def _evaluate_sh_basis(directions: np.ndarray, sh_count: int) -> np.ndarray:
    """Return the (N, K) values of the first K real spherical harmonics in (N, 3) directions."""
    from scipy.special import sph_harm_y

    x, y, z = directions.T
    polar_angles = np.arctan2(np.hypot(x, y), z)
    azimuths = np.arctan2(y, x)
    columns = []
    for degree in range(math.isqrt(sh_count)):
        for order in range(-degree, degree + 1):
            values = sph_harm_y(degree, abs(order), polar_angles, azimuths) * (math.sqrt(2) if order else 1)
            columns.append(values.imag if order < 0 else values.real)
    return np.column_stack(columns)
