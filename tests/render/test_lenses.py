"""Lens models, checked against OpenCV and against exact geometry."""

import math
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from render.splat_fixtures import create_random_poses, create_random_splats
from scipy.spatial.transform import Rotation

import wandersplat as ws
from wandersplat.render import renderer as renderer_module
from wandersplat.render.instances import Instances
from wandersplat.splats import SH_C0

IDENTITY_POSES = np.eye(4)[None]
# The fisheye is that of TUM-VI, and the first pinhole has the distortion of EuRoC's.
FISHEYE = ws.Camera(
    width=512,
    height=512,
    model="fisheye",
    fx=190.978,
    fy=190.973,
    cx=254.932,
    cy=256.897,
    distortion=(0.00348239, 0.00071503, -0.00205324, 0.00020294),
)
CALIBRATED_CAMERAS = {
    "radial_tangential": ws.Camera(
        width=376, height=240, fx=229.3, fy=228.6, cx=183.6, cy=124.2, distortion=(-0.283, 0.074, 0.002, -0.003)
    ),
    "rational": ws.Camera(
        width=320, height=288, fx=252, cx=160.3, cy=165.1, distortion=(5.6, 3.4, 1e-4, -1e-4, 0.17, 5.9, 5.3, 0.9)
    ),
    "off_centre": ws.Camera(width=320, height=240, fx=200, fy=260, cx=120.25, cy=140.5),
    "fisheye": FISHEYE,
    "skewed_fisheye": ws.Camera(
        width=320, height=180, model="fisheye", fx=120, skew=3, distortion=(0.06, 0.04, -0.025, 0.004)
    ),
}
SMALL_LENSES = [
    ws.Camera(width=48, height=48, model="fisheye", fx=48 / math.radians(200)),
    ws.Camera(width=48, height=48, model="equirectangular"),
    ws.Camera(width=48, height=48, fx=30, cx=20, distortion=(-0.2, 0.05, 0, 0)),
]


def create_white_splats(means_m, scales_m, opacity, quaternions=(1, 0, 0, 0)):
    count = len(means_m)
    return ws.Splats(
        means=np.asarray(means_m, float),
        quats=np.broadcast_to(quaternions, (count, 4)).astype(float),
        scales=np.broadcast_to(scales_m, (count, 3)).astype(float),
        opacities=np.full(count, opacity),
        sh=np.full((count, 1, 3), 0.5 / SH_C0),
    )


def project_with_opencv(camera, points_m):
    cv2 = pytest.importorskip("cv2")
    fx, fy, cx, cy = camera.projection
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)
    project_points = (
        partial(cv2.fisheye.projectPoints, alpha=camera.skew / fx) if camera.model == "fisheye" else cv2.projectPoints
    )
    distortion = np.array(camera.distortion or (0.0,) * 4)
    return project_points(points_m[:, None], np.zeros(3), np.zeros(3), matrix, distortion)[0][:, 0]


def measure_marker_errors_px(camera, directions, expected_px, device):
    """Render a small marker in each direction, and return the distance of its centroid from its expected pixel."""
    splats = create_white_splats(4 * directions, 4 * 0.8 / camera.focal_px, 0.9)
    image = ws.Renderer(splats, device).render(IDENTITY_POSES, camera).rgb[0, ..., 0].cpu().numpy().astype(float)
    errors_px = []
    for expected in expected_px:
        column, row = np.round(expected).astype(int)
        rows, columns = np.mgrid[row - 4 : row + 5, column - 4 : column + 5]
        weights = image[rows, columns]
        assert weights.max() > 50
        errors_px.append(math.dist(expected, [np.average(axis, weights=weights) for axis in (columns, rows)]))
    return np.array(errors_px)


def create_marker_grid(camera, count):
    """Return (N, 2) pixels that reach to 5 px from each edge."""
    axes = [np.linspace(4.6, side - 5.6, count) for side in (camera.width, camera.height)]
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)


@pytest.mark.parametrize("camera", CALIBRATED_CAMERAS.values(), ids=CALIBRATED_CAMERAS)
def test_markers_are_within_half_a_pixel_of_opencv(camera, device):
    pixels = create_marker_grid(camera, 17)
    directions = camera.compute_rays(pixels)
    is_in_front = directions[:, 2] > 0.01  # OpenCV's fisheye model ends at 180 degrees.
    assert is_in_front.mean() > 0.85
    expected_px = project_with_opencv(camera, directions[is_in_front])
    np.testing.assert_allclose(expected_px, pixels[is_in_front], atol=0.01)
    assert measure_marker_errors_px(camera, directions[is_in_front], expected_px, device).max() < 0.5


def test_fisheye_covers_200_degrees_and_is_black_beyond(device):
    camera = ws.Camera(width=256, height=256, model="fisheye", fx=70)
    angles_rad, azimuths_rad = np.radians(np.meshgrid([30, 60, 80, 96], np.arange(0, 360, 30))).reshape(2, -1)
    radial = np.column_stack([np.cos(azimuths_rad), np.sin(azimuths_rad)])
    directions = np.column_stack([np.sin(angles_rad)[:, None] * radial, np.cos(angles_rad)])
    assert measure_marker_errors_px(camera, directions, 127.5 + 70 * angles_rad[:, None] * radial, device).max() < 0.5

    image = ws.Renderer(create_random_splats(0, 0), device).render(IDENTITY_POSES, camera, 1.0).rgb[0].cpu().numpy()
    pixel_angles_deg = np.degrees(np.hypot(*np.indices((256, 256)) - 127.5) / 70)
    assert (image[pixel_angles_deg < 99.9] == 255).all()
    assert (image[pixel_angles_deg > 100.1] == 0).all()


def test_equirectangular_columns_are_longitudes_and_rows_are_latitudes(device):
    camera = ws.Camera(width=360, height=180, model="equirectangular")
    longitudes_deg, latitudes_deg = np.reshape(np.meshgrid(np.arange(-165, 180, 30), [-50, -20, 0, 45]), (2, -1))
    directions = Rotation.from_euler("YX", np.column_stack([longitudes_deg, latitudes_deg]), degrees=True).apply(
        [0, 0, 1]
    )
    expected_px = np.column_stack([179.5 + longitudes_deg, 89.5 - latitudes_deg])
    assert measure_marker_errors_px(camera, directions, expected_px, device).max() < 0.5


@pytest.mark.parametrize("model", ["fisheye", "equirectangular"])
def test_views_meet_without_seams(model, device):
    """Large, overlapping Gaussians are sorted differently in each view, so unblended views differ by 50 levels."""
    splats = create_random_splats(0, 1500, degree=0, scale_range_m=(0.5, 0.6))
    splats.means[:] *= 5 / np.linalg.norm(splats.means, axis=1, keepdims=True)
    splats.opacities[:] = 0.3
    camera = ws.Camera(width=384, height=192, model=model, fx=130 if model == "fisheye" else None)
    image = ws.Renderer(splats, device).render(IDENTITY_POSES, camera).rgb[0].cpu().numpy().astype(int)
    assert image.std() > 10
    assert max(np.abs(np.diff(image, n=2, axis=axis)).max() for axis in (0, 1)) <= 20


@pytest.mark.parametrize("camera", SMALL_LENSES, ids=lambda camera: camera.model)
def test_surface_is_exact_on_a_plane_and_keeps_edges_and_instance_ids(camera, device):
    camera = camera.resize(128, 128)  # A surface is a tenth of a pixel thick.
    grid_m = np.stack(np.meshgrid(*[np.arange(-6, 6, 0.1)] * 2, [3.0]), axis=-1).reshape(-1, 3)
    wall = create_white_splats(grid_m, (0.08, 0.08, 1e-4), 0.99)
    panel = create_white_splats(grid_m[np.abs(grid_m[:, :2]).max(axis=1) < 0.4], (0.08, 0.08, 1e-4), 0.99)
    panel_to_world = np.eye(4)
    panel_to_world[2, 3] = -2
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xy", (15, 25), degrees=True).as_matrix()
    surface = ws.Renderer([wall, panel], device, render_mode="classic").render_surface(
        pose[None], camera, scene_indices=[0], instances=Instances([[1]], panel_to_world[None, None])
    )
    rays = camera.compute_rays()
    rays = (rays if camera.depth_is_range else rays / rays[..., 2:]) @ pose[:3, :3]
    z_m = surface.depth[0].cpu().numpy() * rays[..., 2]
    is_panel = surface.instance_ids[0].cpu().numpy() == 1
    faces_wall = rays[..., 2] > 0.75 * np.linalg.norm(rays, axis=-1)
    assert 20 < is_panel.sum() < 0.7 * faces_wall.sum()
    errors_m = np.abs(z_m - np.where(is_panel, 1, 3))[faces_wall]
    assert np.median(errors_m) < 1e-3
    assert errors_m.max() < 0.06


def test_lens_images_are_bit_identical_in_every_batch(device, monkeypatch):
    renderer = ws.Renderer([create_random_splats(0), create_random_splats(1)], device)
    cameras = [*SMALL_LENSES, *(ws.Camera(width=48, height=48, focal_px=focal_px) for focal_px in (20, 30))]
    poses = create_random_poses(0, 2 * len(cameras))
    scene_indices = np.arange(len(poses)) % 2
    batches = [renderer.render(poses, cameras, 0.5, scene_indices=scene_indices)]
    assert torch.equal(renderer.render_depth(poses, cameras, scene_indices=scene_indices), batches[0].depth)
    monkeypatch.setattr(renderer_module, "MAX_VIEW_PIXELS", 1)
    batches.append(renderer.render(poses, cameras, 0.5, scene_indices=scene_indices))
    for row, pose in enumerate(poses):
        single = renderer.render(pose[None], cameras[row // 2], 0.5, scene_indices=[row % 2])
        for batch in batches:
            assert torch.equal(batch.rgb[row], single.rgb[0])
            assert torch.equal(batch.depth[row], single.depth[0])
    assert renderer.render(poses[:0], cameras[0], scene_indices=[]).rgb.shape == (0, 48, 48, 3)


def test_resized_camera_has_the_same_rays():
    small = FISHEYE.resize(128, 64)
    np.testing.assert_allclose(small.compute_rays([[10, 20]]), FISHEYE.compute_rays([[41.5, 163.5]]))


def test_pixels_beyond_the_fold_of_a_polynomial_have_no_ray():
    camera = ws.Camera(width=200, height=200, focal_px=100, distortion=(-0.3, 0, 0, 0))
    fold_px = 100 * (2 / 3) / math.sqrt(0.9)
    rays = camera.compute_rays([[99.5 + fold_px - 0.1, 99.5], [99.5 + fold_px + 0.1, 99.5]])
    assert np.isnan(rays).any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "focal_px is None"),
        ({"fx": -3.0}, "fx is -3.0"),
        ({"fx": 30, "focal_px": 40}, "focal_px is 40"),
        ({"fx": 30, "cx": 320}, "cx is 320; expected a position inside the 64x48 image"),
        ({"fx": 30, "model": "omni"}, "model is 'omni'"),
        ({"fx": 30, "model": "fisheye", "distortion": [0.1] * 5}, "expected 0 or 4 finite coefficients"),
        ({"fx": 30, "cx": 3, "orthographic": True}, "orthographic is True"),
    ],
)
def test_invalid_lens_is_rejected(fields, message):
    with pytest.raises(ws.InputError, match=message):
        ws.Camera(width=64, height=48, **fields)


def test_invalid_pose_of_a_lens_is_reported_with_its_index():
    poses = create_random_poses(0, 3)
    poses[2] *= 2
    with pytest.raises(ws.InputError, match=r"world_to_camera\[2\]"):
        ws.Renderer(create_random_splats(0), "cpu").render(poses, SMALL_LENSES[0])


def test_cameras_of_different_sizes_are_rejected():
    with pytest.raises(ws.InputError, match="expected one size"):
        ws.Renderer(create_random_splats(0), "cpu").render(create_random_poses(0, 2), [FISHEYE, SMALL_LENSES[0]])


@pytest.mark.skipif(find_spec("triton") is None, reason="Triton is not installed")
def test_gpu_kernel_matches_the_cpu_kernels(monkeypatch):
    if not torch.cuda.is_available():
        pytest.importorskip("triton", minversion="3.8", reason="older interpreters fail on NumPy 2.4")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    tests_directory = Path(__file__).parents[1]
    process = subprocess.run(
        [sys.executable, "-m", "render.lens_kernel_check"], cwd=tests_directory, capture_output=True, text=True
    )
    assert process.stdout.split() == ["matches"], process.stderr
