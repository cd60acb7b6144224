"""The gradient background."""

import numpy as np
import pytest
import torch
from render.splat_fixtures import create_random_poses, create_random_splats

import wandersplat as ws

CAMERA = ws.Camera(width=45, height=30, focal_px=20.0)
HORIZON = np.array([0.9, 0.5, 0.1])
ZENITH = np.array([0.0, 0.4, 1.0])


def compute_sky_image(pose, up):
    columns, rows = np.meshgrid(np.arange(CAMERA.width) - 22, np.arange(CAMERA.height) - 14.5)
    rays = np.stack([columns, rows, np.full_like(rows, CAMERA.focal_px)], axis=-1) @ pose[:3, :3]
    sines = rays @ up / np.linalg.norm(rays, axis=-1) / np.linalg.norm(up)
    return HORIZON + sines.clip(0)[..., None] * (ZENITH - HORIZON)


def test_sky_is_composited_by_transmittance_and_follows_the_up_axis_of_each_scene(device, render_mode):
    scenes = [create_random_splats(seed, 60, degree=0, scale_range_m=(0.1, 0.5)) for seed in (0, 1)]
    renderer = ws.Renderer(scenes, device, render_mode=render_mode)
    poses = create_random_poses(1, 4)
    scene_indices = [1, 0, 0, 1]
    up_vectors = np.array([[0.0, 0.0, 2.0], [0.6, -0.8, 0.0]])
    sky = ws.Sky(horizon=HORIZON, zenith=ZENITH, up=up_vectors)
    black, white, frames = (renderer.render(poses, CAMERA, color, scene_indices=scene_indices) for color in (0, 1, sky))

    foreground = black.rgb.cpu().numpy().astype(float)
    on_white = white.rgb.cpu().numpy()
    transmittance = (on_white - foreground).max(axis=-1, keepdims=True) / 255
    is_measurable = (on_white.min(axis=-1) < 255) | (foreground.max(axis=-1) == 0)  # White saturates elsewhere.
    skies = np.stack(list(map(compute_sky_image, poses, up_vectors[scene_indices])))
    errors = np.abs(frames.rgb.cpu().numpy() - np.minimum(foreground + 255 * transmittance * skies, 255))
    assert ((transmittance > 0.1) & (transmittance < 0.9))[is_measurable].sum() > 100
    assert errors[is_measurable].max() <= 2
    assert torch.equal(frames.depth, black.depth)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"zenith": (0, 0, 255)}, "Sky.zenith is"),
        ({"up": (0, 1)}, "Sky.up has shape"),
        ({"up": (0, 0, 0)}, "Sky.up is zero"),
        ({"up": np.zeros((0, 3))}, "Sky.up has 0 rows"),
    ],
)
def test_invalid_sky_is_rejected(fields, message):
    renderer = ws.Renderer(create_random_splats(0, 10), "cpu", render_mode="classic")
    with pytest.raises(ws.InputError, match=message):
        renderer.render(np.eye(4)[None], CAMERA, ws.Sky(**{"horizon": HORIZON, "zenith": ZENITH, **fields}))
