"""The classic images of both back ends match those of the reference renderers."""

from dataclasses import replace

import numpy as np
import pytest
from render.splat_fixtures import (
    assert_frame_matches,
    compute_psnr_db,
    create_random_poses,
    create_random_splats,
    render_brute_force,
)

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.render import level_poses

CAMERA = ws.Camera(width=61, height=43, focal_px=40.0)
IDENTITY_POSES = np.eye(4)[None]


def render_and_compare(splats, poses, device, camera=CAMERA, background=0.0, render_expected=render_brute_force):
    frames = ws.Renderer(splats, device, render_mode="classic").render(poses, camera, background)
    for index, pose in enumerate(poses):
        assert_frame_matches(frames, index, *render_expected(splats, pose, camera, np.array(background)))
    return frames


@pytest.mark.parametrize("orthographic", [False, True])
@pytest.mark.parametrize("antialiased", [False, True])
def test_brute_force_renderer_matches_independent_reference(render_reference, orthographic, antialiased):
    splats = create_random_splats(0, antialiased=antialiased)
    camera = replace(CAMERA, focal_px=20.0, orthographic=orthographic)
    pose = create_random_poses(0, 1)[0]
    actual_outputs = render_brute_force(splats, pose, camera)
    expected_outputs = render_reference(splats, pose, camera)
    for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("degree", range(4))
def test_each_sh_degree_matches_reference(device, degree):
    splats = create_random_splats(degree, degree=degree)
    render_and_compare(splats, create_random_poses(degree, 3), device, background=(0.2, 0.5, 1.0))


@pytest.mark.parametrize("seed", range(8))
def test_random_scenes_and_intrinsics_match_reference(device, seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(1, 90, 2).tolist()
    camera = ws.Camera(
        width=width,
        height=height,
        focal_px=rng.uniform(8, 120),
        near_m=rng.choice([0.01, 0.5]),
        orthographic=seed % 4 == 3,
    )
    splats = create_random_splats(seed, 1500, scale_range_m=(0.001, 0.6), antialiased=seed % 2 == 1)
    render_and_compare(splats, create_random_poses(seed, 2), device, camera, background=rng.random())


@pytest.mark.parametrize(
    ("width", "height", "gaussian_count"), [(1, 1, 300), (1, 300, 300), (300, 1, 300), (1920, 1080, 30), (8192, 9, 300)]
)
def test_extreme_image_sizes_match_reference(device, width, height, gaussian_count):
    camera = ws.Camera(width=width, height=height, focal_px=0.5 * max(width, height))
    splats = create_random_splats(1, gaussian_count, scale_range_m=(0.1, 0.6))
    render_and_compare(splats, create_random_poses(1, 1), device, camera)


@pytest.mark.parametrize("gaussian_count", [0, 50])
def test_empty_frustum_gives_background_and_zero_depth(device, render_mode, gaussian_count):
    splats_behind_camera = create_random_splats(0, gaussian_count, center_m=(0, 0, -9))
    frames = ws.Renderer(splats_behind_camera, device, render_mode=render_mode).render(
        IDENTITY_POSES, CAMERA, (0.0, 0.2, 1.0)
    )
    assert (frames.rgb.cpu().numpy() == (0, 51, 255)).all()
    assert not frames.depth.any()


def test_camera_inside_gaussians_matches_reference(device):
    splats = create_random_splats(2, 40, scale_range_m=(0.3, 2.0), extent_m=0.2)
    render_and_compare(splats, create_random_poses(2, 4, extent_m=0.05), device)


@pytest.mark.parametrize("length_m", [3.0, 10.0, 100.0])
def test_highly_anisotropic_gaussians_near_camera_match_reference(device, length_m):
    splats = create_random_splats(3, 30, extent_m=0.3, center_m=(0, 0, 0.5))
    splats = replace(splats, scales=np.tile([length_m, 1e-4, 0.0], (30, 1)))
    render_and_compare(splats, IDENTITY_POSES, device, ws.Camera(width=240, height=180, focal_px=257.0))


def test_large_distant_gaussians_match_reference(device):
    splats = create_random_splats(4, 60, scale_range_m=(50, 3000), extent_m=5000)
    render_and_compare(splats, create_random_poses(4, 3), device)


def test_scene_far_from_origin_keeps_precision(device):
    center_m = (1000, -1000, 300)
    splats = create_random_splats(5, 1500, scale_range_m=(0.005, 0.1), center_m=center_m)
    render_and_compare(splats, create_random_poses(5, 3, center_m=center_m), device)


def test_equal_depths_are_ordered_by_source_index(device):
    splats = create_random_splats(6, 2500, extent_m=1.5)
    splats.means[:, 2] = 2.0
    render_and_compare(splats, IDENTITY_POSES, device)


@pytest.mark.parametrize("kind", ["flat", "street"])
def test_generated_scenes_match_reference(device, render_reference, kind):
    generated = generate(kind, seed=3, num_gaussians=None if device == "cuda" else 150_000)
    poses = level_poses(*generated.eye_poses(4))
    large_camera = ws.Camera(width=480, height=360, focal_px=257.07)
    small_camera = ws.Camera(width=128, height=128, focal_px=68.55)
    render_and_compare(generated.splats, poses, device, large_camera, render_expected=render_reference)
    render_and_compare(generated.splats, poses[:2], device, small_camera, render_expected=render_reference)


def test_real_capture_matches_reference(device, render_reference, shared):
    splats = ws.load_splats(next(shared("samples/formats").glob("**/*.compressed.ply")))
    lower_m, center_m, upper_m = np.quantile(splats.means, [0.1, 0.5, 0.9], axis=0)
    poses = create_random_poses(7, 3, extent_m=0.0, center_m=center_m)
    poses[:, 2, 3] += np.linalg.norm(upper_m - lower_m)
    camera = ws.Camera(width=160, height=120, focal_px=140.0)
    frames = render_and_compare(splats, poses, device, camera, render_expected=render_reference)
    assert compute_psnr_db(frames.rgb.cpu(), 0.0) < 35  # The images are not black.
