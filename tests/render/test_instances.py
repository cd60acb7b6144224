from dataclasses import replace

import numpy as np
import pytest
import torch
from render.splat_fixtures import compute_psnr_db, create_random_poses, create_random_splats
from scipy.spatial.transform import Rotation

import wandersplat as ws
from wandersplat.render import level_poses

CAMERA = ws.Camera(width=70, height=44, focal_px=40.0)
MODES = ("classic", "antialiased")


def create_transforms(seed, shape):
    rng = np.random.default_rng(seed)
    transforms = np.tile(np.eye(4), (*shape, 1, 1))
    transforms[..., :3, :3] = Rotation.random(np.prod(shape), rng=rng).as_matrix().reshape(*shape, 3, 3)
    transforms[..., :3, 3] = rng.uniform(-1, 1, (*shape, 3))
    return transforms


def merge_into_scene(scene, asset, transforms):
    """Return `scene` with a transformed copy of `asset`, whose colours are constant, for each transform."""
    parts = [scene]
    for transform in transforms:
        rotations = Rotation.from_matrix(transform[:3, :3]) * Rotation.from_quat(asset.quats, scalar_first=True)
        means_m = asset.means @ transform[:3, :3].T + transform[:3, 3]
        parts.append(replace(asset, means=means_m, quats=rotations.as_quat(scalar_first=True)))
    names = ("means", "quats", "scales", "opacities", "sh")
    return ws.Splats(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


def create_panel(x_m, half_size_m):
    """Return an opaque square that faces the X axis."""
    y_m, z_m = np.mgrid[-1:1:21j, -1:1:21j].reshape(2, -1) * half_size_m
    return ws.Splats(
        means=np.column_stack([np.full_like(y_m, x_m), y_m, z_m]),
        quats=np.tile([1, 0, 0, 0], (len(y_m), 1)),
        scales=np.tile([0, 0.07 * half_size_m, 0.07 * half_size_m], (len(y_m), 1)),
        opacities=np.full(len(y_m), 0.95),
        sh=np.zeros((len(y_m), 1, 3)),
    )


@pytest.mark.parametrize("render_mode", MODES)
def test_instances_match_a_merged_scene(device, render_mode):
    scene = create_random_splats(0, 2000, degree=0)
    asset = create_random_splats(1, 1500, degree=0)
    camera = replace(CAMERA, focal_px=768.0) if render_mode == "antialiased" else CAMERA  # No level of detail.
    poses = create_random_poses(0, 3)
    transforms = create_transforms(0, (3, 3))
    indices = np.array([[1, 1, 1], [-1, 1, -1], [-1, -1, -1]])
    renderer = ws.Renderer([scene, asset], device, render_mode=render_mode)
    frames = renderer.render(poses, camera, scene_indices=[0] * 3, instances=ws.Instances(indices, transforms))
    for row in range(3):
        merged = merge_into_scene(scene, asset, transforms[row, indices[row] >= 0])
        expected = ws.Renderer(merged, device, render_mode=render_mode).render(poses[row, None], camera)
        assert compute_psnr_db(frames.rgb[row].cpu(), expected.rgb[0].cpu().numpy() / 255) > 50
        assert (frames.depth[row] - expected.depth[0]).abs().quantile(0.99) < 0.01


def test_view_dependent_colour_rotates_with_an_instance(device):
    asset = create_random_splats(1, 1500, degree=3)
    poses = create_random_poses(1, 2)
    transforms = create_transforms(1, (2, 1))
    renderer = ws.Renderer([create_random_splats(0, 0), asset], device)
    frames = renderer.render(poses, CAMERA, scene_indices=[0, 0], instances=ws.Instances([[1], [1]], transforms))
    expected = renderer.render(poses @ transforms[:, 0], CAMERA, scene_indices=[1, 1])
    assert expected.rgb.any()
    assert compute_psnr_db(frames.rgb.cpu(), expected.rgb.cpu().numpy() / 255) > 60


@pytest.mark.parametrize("method", ["render", "render_surface"])
def test_image_with_instances_does_not_depend_on_the_batch(device, method):
    scenes = [create_random_splats(0, 20_000), create_random_splats(1, 3000), create_random_splats(2, 50, degree=1)]
    render = getattr(ws.Renderer(scenes, device), method)
    poses = create_random_poses(3, 19)
    indices = np.random.default_rng(0).choice([-1, 1, 2], (19, 4))
    transforms = create_transforms(2, indices.shape)
    transforms[:, 1] = transforms[:, 0]  # Coincident instances have equal depths.
    batch = render(poses, CAMERA, scene_indices=[0] * 19, instances=ws.Instances(indices, transforms))
    for row in (0, 7, 18):
        instances = ws.Instances(indices[row, None], transforms[row, None])
        single = render(poses[row, None], CAMERA, scene_indices=[0], instances=instances)
        for name, images in vars(batch).items():
            assert torch.equal(getattr(single, name)[0], images[row])


@pytest.mark.parametrize("render_mode", MODES)
def test_surface_identifies_instances_and_never_mixes_depths(device, render_mode):
    renderer = ws.Renderer([create_panel(6, 8), create_panel(0, 0.5)], device, render_mode=render_mode)
    transforms = np.tile(np.eye(4), (1, 3, 1, 1))
    transforms[0, :, :3, 3] = [(2, 0.8, 0), (7, 0, 0), (3, -0.8, 0)]  # The second is behind the scene's wall.
    poses = level_poses(np.zeros((1, 3)), np.zeros(1))
    surface = renderer.render_surface(poses, CAMERA, scene_indices=[0], instances=ws.Instances([[1, 1, 1]], transforms))
    instance_ids = surface.instance_ids[0].cpu().numpy()
    assert instance_ids[22, [2, 19, 35, 45]].tolist() == [0, 1, 0, 3]
    expected_depths_m = np.array([6, 2, np.nan, 3])[instance_ids]
    assert surface.depth[0].cpu().numpy() == pytest.approx(expected_depths_m, abs=0.03)


@pytest.mark.parametrize(
    ("indices", "transforms", "message"),
    [
        ([[2]], np.eye(4)[None, None], "scene index 2"),
        ([0], np.eye(4)[None], r"expected \(1, K\)"),
        ([[0]], 2 * np.eye(4)[None, None], "instance_to_world"),
        ([[0] * 64], np.tile(np.eye(4), (1, 64, 1, 1)), "maximum is 63"),
    ],
)
def test_invalid_instances_are_rejected(indices, transforms, message):
    renderer = ws.Renderer(create_panel(1, 1), "cpu")
    with pytest.raises(ws.InputError, match=message):
        renderer.render(np.eye(4)[None], CAMERA, instances=ws.Instances(indices, transforms))
