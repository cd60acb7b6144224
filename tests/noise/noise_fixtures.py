"""Synthetic images, and a direct call of the noise pass."""

import numpy as np
import torch

from wandersplat.noise.config import CameraNoiseConfig
from wandersplat.noise.image_noise import ImageNoise
from wandersplat.noise.parameters import IMAGE_SAMPLE_COUNT, compute_flow_table, create_view_parameters

FOCAL_PX = 40.0
DT = 0.1
EVERY_EFFECT = {
    "exposure_offset_ev": -0.2,
    "exposure_jitter_ev": 1.0,
    "white_balance_jitter_ev": 0.3,
    "shot_noise": 0.05,
    "read_noise": 0.005,
    "additive_noise": 0.01,
    "motion_blur_s": 0.05,
    "min_depth_m": 0.3,
    "max_depth_m": 30.0,
    "depth_noise_m": 0.002,
    "disparity_step_m": 0.003,
    "depth_step_m": 0.001,
    "depth_dropout": 0.1,
    "depth_dropout_patch_px": 3,
    "depth_edge_dropout": 0.5,
    "mount_jitter_m": 0.02,
    "mount_jitter_deg": 2.0,
    "focal_jitter": 0.03,
    "principal_point_jitter": 0.02,
}


def create_random_images(count, height, width):
    """Return random RGB, and a sloped depth with empty pixels and outliers."""
    rng = np.random.default_rng(0)
    rgb = rng.integers(0, 256, (count, height, width, 3), np.uint8)
    factors = rng.choice([1, 0, 0.1, 20], (count, height, width), p=[0.94, 0.02, 0.02, 0.02])
    return rgb, (np.linspace(2, 3, width) * factors).astype(np.float32)


def create_motion(*, yaw_rad=0.0, translation_m=(0, 0, 0)):
    """Return a transform from the previous camera frame to the current one."""
    motion = np.eye(4)
    motion[::2, :3:2] = [[np.cos(yaw_rad), np.sin(yaw_rad)], [-np.sin(yaw_rad), np.cos(yaw_rad)]]
    motion[:3, 3] = translation_m
    return motion


def apply_noise(rgb, depth, device="cpu", *, seeds=None, samples=None, motion=None, **config_fields):
    """Return the noisy RGB and depth of a centred pinhole camera, as arrays. A view's seed sets all of its samples."""
    config = CameraNoiseConfig(**config_fields)
    count, height, width = depth.shape
    centre_px = ((width - 1) / 2, (height - 1) / 2)

    def compute_rays(pixels):
        rays = np.concatenate([(pixels - centre_px) / FOCAL_PX, np.ones_like(pixels[..., :1])], axis=-1)
        return rays / np.linalg.norm(rays, axis=-1, keepdims=True)

    generators = [np.random.default_rng(seed) for seed in seeds or range(count)]
    keys = np.array([generator.integers(1 << 64, dtype=np.uint64) for generator in generators])
    if samples is None:
        samples = [generator.random(IMAGE_SAMPLE_COUNT) for generator in generators]
    motions = None if motion is None else np.tile(motion, (count, 1, 1))
    parameters = create_view_parameters(config, (width, height), centre_px, keys, np.array(samples, float), motions, DT)
    flow_table = compute_flow_table(compute_rays, (width, height), is_depth_range=False)
    noise = ImageNoise(config, torch.device(device), flow_table)
    rgb_tensor = None if rgb is None else torch.from_numpy(rgb).to(device)
    outputs = noise.apply_noise(noise.upload_parameters(parameters), rgb_tensor, torch.from_numpy(depth).to(device))
    return tuple(None if output is None else output.cpu().numpy() for output in outputs)


def assert_backends_agree(apply_on_other_backend):
    """Compare a back end with the CPU's, which computes in float64, for each variant of the kernel."""
    rgb, depth = create_random_images(2, 13, 21)
    motion = create_motion(yaw_rad=0.2, translation_m=(0.1, 0, -0.2))
    without_resampling = {"motion_blur_s": 0.0, "focal_jitter": 0.0, "principal_point_jitter": 0.0}
    for changes in ({}, {"motion_blur_s": 0.0}, without_resampling):
        options = {"motion": motion, **EVERY_EFFECT, **changes}
        expected_rgb, expected_depth = apply_noise(rgb, depth, **options)
        noisy_rgb, noisy_depth = apply_on_other_backend(rgb, depth, **options)
        assert np.abs(noisy_rgb.astype(int) - expected_rgb).max() <= 1
        assert (noisy_rgb == expected_rgb).mean() > 0.99
        assert np.isclose(noisy_depth, expected_depth, rtol=1e-5).mean() > 0.99
