import math

import numpy as np
import pytest

import wandersplat as ws
from wandersplat.render import level_poses

HEIGHT_M = 0.3


def create_floor(sigma_m, count):
    """Return a bright floor of flat Gaussians at z = 0, which is 20 m square."""
    rng = np.random.default_rng(0)
    return ws.Splats(
        means=rng.uniform(-10, 10, (count, 3)) * (1, 1, 0),
        quats=np.tile([1, 0, 0, 0], (count, 1)),
        scales=np.tile([sigma_m, sigma_m, 0.001], (count, 1)),
        opacities=np.full(count, 0.9),
        sh=np.ones((count, 1, 3)),
    )


def create_low_poses(count):
    rng = np.random.default_rng(1)
    return level_poses(rng.uniform(-2, 2, (count, 3)) * (1, 1, 0) + (0, 0, HEIGHT_M), rng.uniform(-3, 3, count))


@pytest.mark.parametrize("hfov_deg", [90, 140])
def test_floor_beside_a_low_lens_does_not_cover_the_sky(device, hfov_deg):
    camera = ws.Camera(width=96, height=64, focal_px=48 / math.tan(math.radians(hfov_deg) / 2))
    floor = create_floor(sigma_m=0.3, count=6000)
    poses = create_low_poses(16)
    classic_frames = ws.Renderer(floor, device, render_mode="classic").render(poses, camera)
    frames = ws.Renderer(floor, device).render(poses, camera)
    assert classic_frames.rgb[:, :28].float().mean() > 10
    assert frames.rgb[:, :28].float().mean() < 0.05 * classic_frames.rgb[:, :28].float().mean()
    assert frames.rgb[:, 36:].float().mean() > 0.9 * classic_frames.rgb[:, 36:].float().mean()
    assert frames.depth[:, 36:42].min() > 0.15  # The floor is at least 0.55 m away in these rows.


@pytest.mark.parametrize(("sigma_m", "count"), [(0.2, 15_000), (0.06, 120_000)])
def test_surface_depth_of_a_floor_is_exact_at_grazing_angles(device, sigma_m, count):
    camera = ws.Camera(width=128, height=128, focal_px=64.0)
    depths_m = ws.Renderer(create_floor(sigma_m, count), device).render_surface(create_low_poses(8), camera).depth
    rows = np.arange(69, 128)  # From 3.5 m, where the ray meets the floor at 5 degrees.
    relative_errors = depths_m[:, rows].cpu().numpy() / (HEIGHT_M * 64 / (rows - 63.5))[:, None] - 1
    assert np.abs(np.median(relative_errors, axis=(0, 2))).max() < 0.05
    assert np.quantile(np.abs(relative_errors), 0.9) < 0.02
