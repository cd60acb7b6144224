"""The host's part of the noise: the random mount and the kernels' parameters of each view, and the flow table."""

import math
from collections.abc import Callable

import numpy as np

from wandersplat.noise.config import CameraNoiseConfig
from wandersplat.noise.structs import ViewNoise
from wandersplat.utils.jit import jit_cached

MOUNT_SAMPLE_COUNT = 6  # The translation, and the rotation vector.
IMAGE_SAMPLE_COUNT = 6  # The exposure, the red and the blue gain, the focal length, cx and cy.
NO_DEPTH_LIMIT_M = 1e30
DERIVATIVE_STEP_PX = 0.05

_SEED_MASK = (1 << 24) - 1
_FIELD_COUNT = len(ViewNoise._fields)
_GAIN_INDEX = ViewNoise._fields.index("gain_red")
_SOURCE_INDEX = ViewNoise._fields.index("source_scale")
_TRANSLATION_INDEX = ViewNoise._fields.index("translation_x")
_ROTATION_INDEX = ViewNoise._fields.index("rotation_x")
_COMMON_INDEX = ViewNoise._fields.index("shot_variance")


def compute_source_focal_scale(
    config: CameraNoiseConfig, size_px: tuple[int, int], principal_point_px: tuple[float, float]
) -> float:
    """Return the factor on the focal length of the rendered image, such that it covers every jittered image."""
    scale = 1.0
    for side_px, centre_px in zip(size_px, principal_point_px, strict=True):
        border_distance_px = max(min(centre_px + 0.5, side_px - 0.5 - centre_px), 0.25 * side_px)
        scale = min(scale, border_distance_px / (border_distance_px + config.principal_point_jitter * side_px))
    return scale * (1 - config.focal_jitter)


def compute_mount_offsets(config: CameraNoiseConfig, samples: np.ndarray) -> np.ndarray:
    """Return the (B, 4, 4) transforms from the nominal camera frame to the jittered one.

    Args:
        config: The jitter.
        samples: (B, MOUNT_SAMPLE_COUNT) uniform samples in (0, 1).
    """
    return _compute_mount_offsets(samples, config.mount_jitter_m, math.radians(config.mount_jitter_deg))


def create_view_parameters(
    config: CameraNoiseConfig,
    size_px: tuple[int, int],
    principal_point_px: tuple[float, float],
    frame_keys: np.ndarray,
    samples: np.ndarray,
    motions: np.ndarray | None,
    dt: float,
) -> np.ndarray:
    """Return one float32 row with the fields of `ViewNoise` for each of B views.

    Args:
        config: The noise.
        size_px: Width and height of the images.
        principal_point_px: The nominal cx and cy.
        frame_keys: (B,) uint64 seeds of the pixel noise.
        samples: (B, IMAGE_SAMPLE_COUNT) uniform samples in (0, 1), which are constant during an episode.
        motions: (B, 4, 4) transforms from the camera frame of the previous step to the current one, or None.
        dt: Duration of a step, in seconds.
    """
    common_fields = (
        config.shot_noise**2,
        config.read_noise**2,
        config.additive_noise,
        config.min_depth_m,
        config.max_depth_m or NO_DEPTH_LIMIT_M,
        config.depth_noise_m,  # At 1 m, a small change of the depth equals that of its inverse.
        config.disparity_step_m,
        config.depth_step_m,
        config.depth_dropout,
        1 / config.depth_dropout_patch_px,
        config.depth_edge_dropout,
    )
    parameters = np.zeros((len(frame_keys), _FIELD_COUNT), np.float32)
    parameters[:, _COMMON_INDEX:] = common_fields
    _fill_random_fields(
        parameters,
        frame_keys.view(np.int64),
        samples,
        (config.exposure_offset_ev, config.exposure_jitter_ev, config.white_balance_jitter_ev),
        config.focal_jitter,
        compute_source_focal_scale(config, size_px, principal_point_px),
        principal_point_px,
        (config.principal_point_jitter * size_px[0], config.principal_point_jitter * size_px[1]),
    )
    if motions is not None:
        _fill_motion_fields(parameters, motions, config.motion_blur_s / dt)
    return parameters


def compute_flow_table(
    compute_rays: Callable[[np.ndarray], np.ndarray], size_px: tuple[int, int], *, is_depth_range: bool
) -> np.ndarray:
    """Return the linear map from a small motion to the optical flow of each pixel, for any lens.

    Args:
        compute_rays: Maps (..., 2) pixel coordinates to (..., 3) unit rays, which are NaN where the lens has none.
        size_px: Width and height of the image.
        is_depth_range: Whether depth is the distance along the ray. Otherwise it is z.

    Returns:
        (2, 6, H, W) float32. For the flow's x and y in pixels, the coefficients of the scene's translation divided by
        the depth, and then those of its rotation vector.
    """
    pixels = np.stack(np.meshgrid(np.arange(size_px[0]), np.arange(size_px[1])), axis=-1).astype(np.float64)
    rays = compute_rays(pixels)
    tangent_x, tangent_y = (
        (compute_rays(pixels + step_px) - compute_rays(pixels - step_px)) / (2 * DERIVATIVE_STEP_PX)
        for step_px in np.eye(2) * DERIVATIVE_STEP_PX
    )
    # The dual basis of the two tangents converts a change of the ray to a change of the pixel.
    gradients = np.stack([np.cross(tangent_y, rays), np.cross(rays, tangent_x)])
    with np.errstate(divide="ignore", invalid="ignore"):
        gradients /= (tangent_x * gradients[0]).sum(axis=-1, keepdims=True)
        translation_terms = gradients if is_depth_range else gradients * rays[..., 2:]
        table = np.concatenate([translation_terms, np.cross(rays, gradients)], axis=-1)
    return np.ascontiguousarray(np.nan_to_num(table, posinf=0.0, neginf=0.0).transpose(0, 3, 1, 2), np.float32)


@jit_cached(nogil=False)
def _compute_mount_offsets(samples: np.ndarray, jitter_m: float, jitter_rad: float) -> np.ndarray:
    offsets = np.zeros((len(samples), 4, 4))
    rotation = np.empty(3)
    for row in range(len(samples)):
        for i in range(3):
            rotation[i] = jitter_rad * (2 * samples[row, 3 + i] - 1)
        angle_rad = max(math.sqrt(rotation[0] ** 2 + rotation[1] ** 2 + rotation[2] ** 2), 1e-12)
        sine_term = math.sin(angle_rad) / angle_rad
        cosine = math.cos(angle_rad)
        offset = offsets[row]
        for i in range(3):  # Rodrigues' formula.
            for j in range(3):
                offset[i, j] = (1 - cosine) * rotation[i] * rotation[j] / angle_rad**2
            offset[i, i] += cosine
            offset[i, (i + 1) % 3] -= sine_term * rotation[(i + 2) % 3]
            offset[i, (i + 2) % 3] += sine_term * rotation[(i + 1) % 3]
            for j in range(3):
                offset[i, 3] -= offset[i, j] * jitter_m * (2 * samples[row, j] - 1)
        offset[3, 3] = 1
    return offsets


@jit_cached(nogil=False)
def _fill_random_fields(
    parameters: np.ndarray,
    frame_keys: np.ndarray,
    samples: np.ndarray,
    gains_ev: tuple[float, float, float],
    focal_jitter: float,
    source_focal_scale: float,
    principal_point_px: tuple[float, float],
    principal_jitter_px: tuple[float, float],
) -> None:
    offset_ev, exposure_jitter_ev, white_balance_jitter_ev = gains_ev
    for row in range(len(parameters)):
        fields = parameters[row]
        fields[0] = frame_keys[row] & _SEED_MASK
        fields[1] = frame_keys[row] >> 24 & _SEED_MASK
        exposure_ev = offset_ev + exposure_jitter_ev * (2 * samples[row, 0] - 1)
        fields[_GAIN_INDEX] = 2.0 ** (exposure_ev + white_balance_jitter_ev * (2 * samples[row, 1] - 1))
        fields[_GAIN_INDEX + 1] = 2.0**exposure_ev
        fields[_GAIN_INDEX + 2] = 2.0 ** (exposure_ev + white_balance_jitter_ev * (2 * samples[row, 2] - 1))
        source_scale = source_focal_scale / (1 + focal_jitter * (2 * samples[row, 3] - 1))
        fields[_SOURCE_INDEX] = source_scale
        for axis in range(2):
            jittered_px = principal_point_px[axis] + principal_jitter_px[axis] * (2 * samples[row, 4 + axis] - 1)
            fields[_SOURCE_INDEX + 1 + axis] = principal_point_px[axis] - source_scale * jittered_px


@jit_cached(nogil=False)
def _fill_motion_fields(parameters: np.ndarray, motions: np.ndarray, step_fraction: float) -> None:
    """Write the logarithm of each rigid motion, multiplied by `step_fraction`."""
    rotation = np.empty(3)
    for row in range(len(parameters)):
        motion = motions[row]
        for i in range(3):
            rotation[i] = 0.5 * (motion[(i + 2) % 3, (i + 1) % 3] - motion[(i + 1) % 3, (i + 2) % 3])
        sine = max(math.sqrt(rotation[0] ** 2 + rotation[1] ** 2 + rotation[2] ** 2), 1e-12)
        angle_rad = math.atan2(sine, 0.5 * (motion[0, 0] + motion[1, 1] + motion[2, 2] - 1))
        for i in range(3):
            rotation[i] *= angle_rad / sine
        for i in range(3):
            second = (i + 1) % 3
            third = (i + 2) % 3
            cross_term = rotation[second] * motion[third, 3] - rotation[third] * motion[second, 3]
            parameters[row, _TRANSLATION_INDEX + i] = step_fraction * (motion[i, 3] - 0.5 * cross_term)  # First order.
            parameters[row, _ROTATION_INDEX + i] = step_fraction * rotation[i]
