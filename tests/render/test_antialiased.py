"""The anti-aliased mode approximates a supersampled classic image, on both back ends."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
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
from wandersplat.render.packing import SOURCE_INDEX_FIELD, pack_scene
from wandersplat.render.structs import GaussianCut, View
from wandersplat.render.view_parameters import create_views

SMALL_CAMERA = ws.Camera(width=64, height=64, focal_px=32.0)


def render_supersampled(splats, poses, camera, device, background=0.0):
    """Return the classic RGB in [0, 1] and depth at a focal length of at least 768 px, averaged to `camera`'s size."""
    factor = int(np.ceil(768 / camera.focal_px))
    large_camera = replace(
        camera, width=factor * camera.width, height=factor * camera.height, focal_px=factor * camera.focal_px
    )
    frames = ws.Renderer(splats, device, render_mode="classic").render(poses, large_camera, background)
    rgb = torch.nn.functional.avg_pool2d(frames.rgb.permute(0, 3, 1, 2) / 255, factor).permute(0, 2, 3, 1)
    depth_m = torch.nn.functional.avg_pool2d(frames.depth, factor)
    return rgb.cpu().numpy(), depth_m.cpu().numpy()


def select_cut(splats, pose, camera):
    """Return the Gaussians of a camera's cut, by testing every Gaussian of the packed scene."""
    scene = pack_scene(splats, torch.device("cpu"), "antialiased")
    fields = scene.gaussians.transpose(1, 2).flatten(0, 1).numpy()
    view = View(*create_views(pose[None], camera, (0.0, 0.0, 0.0), "antialiased")[0, : len(View._fields)])
    depths_m = fields[:, :3] @ pose[2, :3] + pose[2, 3]
    pixel_sizes_m = (1.0 if camera.orthographic else depths_m) / view.cut_focal_px
    cuts = GaussianCut(*fields[:, SOURCE_INDEX_FIELD + 1 :].T)
    is_in_cut = (cuts.min_pixel_size_m <= pixel_sizes_m) & (pixel_sizes_m < cuts.max_pixel_size_m)
    depth_ratios = np.maximum(512 * cuts.min_pixel_size_m / (pixel_sizes_m * view.cut_focal_px), 1)
    opacities = np.exp2(fields[:, 10]) / depth_ratios**cuts.opacity_exponent
    fields = fields[is_in_cut]
    source_indices = fields.view(np.int32)[:, SOURCE_INDEX_FIELD]
    return SimpleNamespace(
        means=fields[:, :3],
        quats=fields[:, 3:7],
        scales=fields[:, 7:10],
        opacities=opacities[is_in_cut],
        sh=np.concatenate([splats.sh, scene.coarse_sh])[source_indices],
        antialiased=splats.antialiased,
        coarse_count=(source_indices >= len(splats)).sum(),
    )


def create_wall(scale_m=0.025, count=120_000):
    """Return an opaque, textured wall with no thickness at x = 0, which is 8 m wide and 4 m high."""
    rng = np.random.default_rng(0)
    means_m = rng.uniform(-1, 1, (count, 3)) * (0, 4, 2)
    brightness = np.sin(3 * means_m[:, 1]) * np.sin(2 * means_m[:, 2])
    return ws.Splats(
        means=means_m,
        quats=np.tile([1, 0, 0, 0], (count, 1)),
        scales=np.tile([0.0, scale_m, scale_m], (count, 1)),
        opacities=np.full(count, 0.9),
        sh=np.tile(brightness[:, None, None], (1, 1, 3)),
    )


def create_poses_facing_origin(distances_m, heading_rad):
    direction = np.array([np.cos(heading_rad), np.sin(heading_rad), 0.0])
    return level_poses(-distances_m[:, None] * direction, np.full(len(distances_m), heading_rad))


@pytest.fixture(scope="module")
def apartment():
    return generate("flat", seed=5, num_gaussians=150_000, size_m=(8, 10))


def test_default_mode_is_antialiased():
    assert ws.Renderer(device="cpu").render_mode == "antialiased"


@pytest.mark.parametrize("orthographic", [False, True])
@pytest.mark.parametrize("antialiased", [False, True])
def test_image_matches_brute_force_rendering_of_the_cut(device, orthographic, antialiased):
    splats = create_random_splats(0, 5000, scale_range_m=(0.01, 0.1), extent_m=1.0, antialiased=antialiased)
    camera = ws.Camera(width=45, height=30, focal_px=1.2 if orthographic else 12.0, orthographic=orthographic)
    pose = create_random_poses(0, 1, extent_m=0.0)[0]
    pose[2, 3] += 3.0
    cut = select_cut(splats, pose, camera)
    assert cut.coarse_count > 100
    frames = ws.Renderer(splats, device).render(pose[None], camera, 0.3)
    assert_frame_matches(frames, 0, *render_brute_force(cut, pose, camera, 0.3, render_mode="antialiased"))


@pytest.mark.parametrize("focal_px", [8.0, 40.0])
def test_gaussians_beside_the_lens_match_brute_force_clipping(device, focal_px):
    splats = create_random_splats(1, 600, scale_range_m=(0.02, 0.5))
    splats = replace(splats, opacities=splats.opacities / 3)
    camera = ws.Camera(width=45, height=30, focal_px=focal_px)
    poses = create_random_poses(1, 3)
    frames = ws.Renderer(splats, device).render(poses, camera, 0.3)
    for index, pose in enumerate(poses):
        cut = select_cut(splats, pose, camera)
        assert_frame_matches(frames, index, *render_brute_force(cut, pose, camera, 0.3, render_mode="antialiased"))


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize(
    ("camera", "min_psnr_db"),
    [
        (SMALL_CAMERA, 30),
        (ws.Camera(width=128, height=128, focal_px=64.0), 33),
        (ws.Camera(width=480, height=360, focal_px=257.07), 38),
    ],
)
def test_generated_scene_matches_supersampled_reference(device, apartment, camera, min_psnr_db, antialiased):
    splats = replace(apartment.splats, antialiased=antialiased)
    poses = level_poses(*apartment.eye_poses(2))
    expected_rgb, expected_depth_m = render_supersampled(splats, poses, camera, device)
    frames = ws.Renderer(splats, device).render(poses, camera)
    assert compute_psnr_db(frames.rgb.cpu(), expected_rgb) >= min_psnr_db
    assert np.isclose(frames.depth.cpu(), expected_depth_m, rtol=0.1).mean() > 0.975


def test_real_capture_is_closer_to_reference_than_in_classic_mode(device, shared):
    splats = ws.load_splats(shared("samples/scenes/academic_tarot_cards.splat"))
    poses = np.eye(4)[None]
    poses[0, 2, 3] = 1.5
    expected_rgb, _ = render_supersampled(splats, poses, SMALL_CAMERA, device)
    classic_rgb = ws.Renderer(splats, device, render_mode="classic").render(poses, SMALL_CAMERA).rgb.cpu()
    rgb = ws.Renderer(splats, device).render(poses, SMALL_CAMERA).rgb.cpu()
    assert compute_psnr_db(rgb, expected_rgb) >= max(30, compute_psnr_db(classic_rgb, expected_rgb) + 6)


@pytest.mark.parametrize("focal_px", [64.0, 256.0])
def test_gaussians_smaller_than_reference_dilation_do_not_fade(device, focal_px):
    wall = create_wall(scale_m=0.001)
    camera = ws.Camera(width=int(focal_px / 4), height=int(focal_px / 4), focal_px=focal_px)
    poses = create_poses_facing_origin(np.array([6.0, 9.0, 13.0]), heading_rad=0.0)
    expected_rgb, _ = render_supersampled(wall, poses, camera, device)
    rgb = ws.Renderer(wall, device).render(poses, camera).rgb.cpu().numpy() / 255
    # A flat Gaussian that replaces dilated points covers too much from the front, and too little from the side.
    brightness_ratios = rgb.mean((1, 2, 3)) / expected_rgb.mean((1, 2, 3))
    assert brightness_ratios.min() > 0.9
    assert brightness_ratios.max() < 3**0.5


def test_orthographic_view_matches_supersampled_reference(device):
    wall = create_wall()
    camera = ws.Camera(width=48, height=24, focal_px=8.0, orthographic=True)
    poses = create_poses_facing_origin(np.array([1.0, 500.0]), heading_rad=0.0)
    expected_rgb, _ = render_supersampled(wall, poses[:1], camera, device)
    rgb = ws.Renderer(wall, device).render(poses, camera).rgb.cpu()
    assert compute_psnr_db(rgb[0], expected_rgb[0]) >= 30
    assert compute_psnr_db(rgb[1], expected_rgb[0]) >= 30


@pytest.mark.parametrize("antialiased", [False, True])
@pytest.mark.parametrize("focal_px", [768.0, 2000.0])
def test_modes_agree_from_reference_focal_length(device, apartment, focal_px, antialiased):
    splats = replace(apartment.splats, antialiased=antialiased)
    poses = level_poses(*apartment.eye_poses(2))
    camera = ws.Camera(width=640, height=480, focal_px=focal_px)
    classic_rgb = ws.Renderer(splats, device, render_mode="classic").render(poses, camera).rgb.cpu().numpy()
    rgb = ws.Renderer(splats, device).render(poses, camera).rgb.cpu()
    assert compute_psnr_db(rgb, classic_rgb / 255) >= 42


@pytest.mark.parametrize("heading_rad", [0.0, 0.9])
def test_thin_wall_stays_opaque_at_every_distance(device, heading_rad):
    renderer = ws.Renderer(create_wall(), device)
    poses = create_poses_facing_origin(np.geomspace(1, 12, 80), heading_rad)
    on_black = renderer.render(poses, SMALL_CAMERA, background=0.0).rgb
    on_white = renderer.render(poses, SMALL_CAMERA, background=1.0).rgb
    central_transmittance = (on_white / 255 - on_black / 255)[:, 29:35, 29:35]
    assert central_transmittance.max() < 0.05


def test_forward_walk_has_no_abrupt_change(device):
    # The steps are 0.3% of the distance. A frontal wall is the worst case, since all of it changes level in one step.
    poses = create_poses_facing_origin(np.geomspace(10, 2, 500), heading_rad=0.0)
    rgb = ws.Renderer(create_wall(), device).render(poses, SMALL_CAMERA).rgb.cpu().numpy()[:, 27:37, 27:37] / 255
    rms_changes = np.sqrt(np.mean(np.diff(rgb, axis=0) ** 2, axis=(1, 2, 3)))
    assert rms_changes.max() < 0.025


def test_far_outliers_do_not_degrade_the_image(device, apartment):
    poses = level_poses(*apartment.eye_poses(2))
    means_m = apartment.splats.means.copy()
    means_m[:60] *= np.geomspace(1e2, 1e12, 60)[:, None]
    splats = replace(apartment.splats, means=means_m)
    expected_rgb, _ = render_supersampled(splats, poses, SMALL_CAMERA, device)
    frames = ws.Renderer(splats, device).render(poses, SMALL_CAMERA)
    assert compute_psnr_db(frames.rgb.cpu(), expected_rgb) >= 30
    assert frames.depth.isfinite().all()


def test_image_does_not_depend_on_unit_of_length(device):
    splats = create_random_splats(0, 20_000, scale_range_m=(0.01, 0.1))
    poses = create_random_poses(0, 2)
    poses[:, 2, 3] += 8  # Clipping beside the lens has a radius in metres.
    scaled_splats = replace(splats, means=64 * splats.means, scales=64 * splats.scales)
    scaled_poses = poses.copy()
    scaled_poses[:, :3, 3] *= 64
    expected_rgb = ws.Renderer(splats, device).render(poses, SMALL_CAMERA).rgb.cpu().numpy() / 255
    rgb = ws.Renderer(scaled_splats, device).render(scaled_poses, replace(SMALL_CAMERA, near_m=0.64)).rgb.cpu()
    assert compute_psnr_db(rgb, expected_rgb) >= 50
