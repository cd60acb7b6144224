"""Random scenes and poses, and a brute-force renderer against which the back ends are tested."""

import math

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

import wandersplat as ws


def create_random_splats(
    seed, count=400, *, degree=3, scale_range_m=(0.02, 0.3), extent_m=3.0, center_m=(0, 0, 0), antialiased=False
):
    """Sample Gaussians in the cube `center_m` ± `extent_m`, with log-uniform scales. A third have opacity 1."""
    rng = np.random.default_rng(seed)
    sh = rng.normal(0, 0.15, (count, (degree + 1) ** 2, 3))
    sh[:, 0] = rng.uniform(-1.7, 1.7, (count, 3))
    return ws.Splats(
        means=rng.uniform(-extent_m, extent_m, (count, 3)) + center_m,
        quats=rng.normal(size=(count, 4)),
        scales=np.exp(rng.uniform(*np.log(scale_range_m), (count, 3))),
        opacities=np.minimum(rng.uniform(0, 1.5, count), 1),
        sh=sh,
        antialiased=antialiased,
    )


def create_random_poses(seed, count, *, extent_m=2.0, center_m=(0, 0, 0)):
    """Sample (count, 4, 4) world-to-camera matrices, with positions in the cube `center_m` ± `extent_m`."""
    rng = np.random.default_rng(seed)
    camera_to_world = np.tile(np.eye(4), (count, 1, 1))
    camera_to_world[:, :3, :3] = Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    camera_to_world[:, :3, 3] = rng.uniform(-extent_m, extent_m, (count, 3)) + center_m
    return np.linalg.inv(camera_to_world)


def _evaluate_sh_basis(direction, coefficient_count):
    polar_rad = np.arccos(direction[2])
    azimuth_rad = np.arctan2(direction[1], direction[0])
    basis = []
    for degree in range(math.isqrt(coefficient_count)):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), polar_rad, azimuth_rad)
            if order < 0:
                basis.append(math.sqrt(2) * value.imag)
            elif order == 0:
                basis.append(value.real)
            else:
                basis.append(math.sqrt(2) * value.real)
    return np.array(basis)


def _clip_at_lens(mean_m, covariance_m2, camera):
    """Return a camera-frame Gaussian's covariance after clipping, computed as a Kalman update of its depth."""
    extents_m = 3 * np.sqrt(np.diag(covariance_m2))
    radius_m = max(camera.width / 2 / camera.focal_px, 1)
    strength = np.clip((1 - max(abs(mean_m[0]) - extents_m[0], abs(mean_m[1])) / radius_m) / 0.3, 0, 1)
    if extents_m[2] <= mean_m[2]:
        return covariance_m2
    gain = 1 - (1 - strength * (1 - mean_m[2] / extents_m[2])) ** 2
    return covariance_m2 - gain * np.outer(covariance_m2[2], covariance_m2[2]) / covariance_m2[2, 2]


def render_brute_force(splats, pose, camera, background=0.0, *, render_mode="classic"):
    """Evaluate every Gaussian at every pixel in float64. The anti-aliased mode selects no cut here.

    Returns:
        (H, W, 3) RGB in [0, 1], (H, W) expected depth in metres, and (H, W) accumulated alpha.
    """
    image_size = np.array([camera.width, camera.height])
    pixel_indices = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    pixel_centers = pixel_indices + 0.5 - image_size / 2
    accumulated_rgb = np.zeros((camera.height, camera.width, 3))
    accumulated_depth_m = np.zeros((camera.height, camera.width))
    transmittance = np.ones((camera.height, camera.width))
    rotation = pose[:3, :3]
    camera_means = splats.means @ rotation.T + pose[:3, 3]
    slope_limit = 0 if camera.orthographic else 0.65 * image_size / camera.focal_px
    is_classic = render_mode == "classic"
    squared_resolution_ratio = 1 if is_classic else min(camera.focal_px / 768, 1) ** 2
    reference_dilation = 0.3 * squared_resolution_ratio * np.eye(2)
    pixel_filter = 0.085 * (1 - squared_resolution_ratio) * np.eye(2)

    for index in np.argsort(camera_means[:, 2], kind="stable"):
        mean = camera_means[index]
        depth_m = mean[2]
        if depth_m <= camera.near_m:
            continue
        orientation = Rotation.from_quat(splats.quats[index].astype(float), scalar_first=True).as_matrix()
        covariance_factor = rotation @ (orientation * splats.scales[index])
        covariance_m2 = covariance_factor @ covariance_factor.T
        if not is_classic and not camera.orthographic:
            covariance_m2 = _clip_at_lens(mean, covariance_m2, camera)
        px_per_m = camera.focal_px if camera.orthographic else camera.focal_px / depth_m
        jacobian = px_per_m * np.column_stack([np.eye(2), -np.clip(mean[:2] / depth_m, -slope_limit, slope_limit)])
        covariance = jacobian @ covariance_m2 @ jacobian.T
        dilated_covariance = covariance + reference_dilation + pixel_filter
        unfiltered_covariance = covariance if splats.antialiased else covariance + reference_dilation
        determinant_ratio = max(np.linalg.det(unfiltered_covariance), 0) / np.linalg.det(dilated_covariance)
        opacity = float(splats.opacities[index]) * np.sqrt(determinant_ratio)

        offsets = pixel_centers - px_per_m * mean[:2]
        squared_distances = (offsets @ np.linalg.inv(dilated_covariance) * offsets).sum(-1)
        alpha = np.minimum(opacity * np.exp(-0.5 * squared_distances), 0.999)
        weight = np.where(alpha >= (1 / 255 if is_classic else 1 / 128), alpha, 0) * transmittance
        if not is_classic:
            weight = np.where(transmittance - weight <= 1 / 64, transmittance, weight)
        if weight.any():
            basis = _evaluate_sh_basis(mean @ rotation / np.linalg.norm(mean), splats.sh.shape[1])
            color = np.maximum(basis @ splats.sh[index] + 0.5, 0)
            accumulated_rgb += weight[..., None] * color
            accumulated_depth_m += weight * depth_m
            transmittance -= weight

    rgb = np.clip(accumulated_rgb + transmittance[..., None] * background, 0, 1)
    accumulated_alpha = 1 - transmittance
    return rgb, accumulated_depth_m / np.maximum(accumulated_alpha, 1e-10), accumulated_alpha


def compute_psnr_db(rgb, expected_rgb):
    """Compare a uint8 image with an image in [0, 1]."""
    mean_squared_error = np.mean((np.asarray(rgb) / 255 - expected_rgb) ** 2)
    return -10 * np.log10(max(mean_squared_error, 1e-12))


def assert_frame_matches(frames, index, expected_rgb, expected_depth_m, expected_alpha):
    """Check one frame against the results of a reference renderer."""
    assert compute_psnr_db(frames.rgb[index].cpu(), expected_rgb) >= 50
    depth_m = frames.depth[index].cpu().numpy()
    assert np.isfinite(depth_m).all()
    is_opaque = expected_alpha > 0.9
    assert np.isclose(depth_m[is_opaque], expected_depth_m[is_opaque], rtol=0.01).sum() >= 0.99 * is_opaque.sum()
    # Rounding may cover a few pixels at the edge of a footprint.
    assert (depth_m[expected_alpha == 0] != 0).sum() <= 0.002 * depth_m.size
