"""A camera's image is independent of its batch, and invalid arguments are rejected."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from render.conftest import requires_gpu
from render.splat_fixtures import create_random_poses, create_random_splats

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.render import level_poses, resolve_device

CAMERA = ws.Camera(width=150, height=100, focal_px=80.0)
MIB = 1 << 20


@pytest.fixture(scope="module")
def apartment():
    return generate("flat", seed=2, num_gaussians=1_500_000 if torch.cuda.is_available() else 100_000)


@pytest.fixture(scope="module")
def apartment_poses(apartment):
    return level_poses(*apartment.eye_poses(70))


def assert_frames_equal(frames, expected_frames, expected_rows=slice(None)):
    assert torch.equal(frames.rgb, expected_frames.rgb[expected_rows])
    assert torch.equal(frames.depth, expected_frames.depth[expected_rows])


@pytest.mark.parametrize("camera", [CAMERA, ws.Camera(width=480, height=360, focal_px=257.07)])
def test_images_are_identical_in_any_batch(device, render_mode, apartment, apartment_poses, camera):
    renderer = ws.Renderer(apartment.splats, device, render_mode=render_mode)
    full_batch = renderer.render(apartment_poses, camera)
    single_rows = [[row] for row in range(20)]
    for rows in [*single_rows, [5, 3], [9, 9, 1, 60, 2, 8, 33], list(range(64))]:
        assert_frames_equal(renderer.render(apartment_poses[rows], camera), full_batch, rows)


def test_scene_indices_select_each_cameras_scene(device, render_mode):
    scenes = [
        create_random_splats(0, 3000),
        create_random_splats(1, 0),
        create_random_splats(2, 100, degree=0, antialiased=True),
    ]
    poses = create_random_poses(0, 9)
    scene_indices = np.tile([2, 0, 1], 3)
    full_batch = ws.Renderer(scenes, device, render_mode=render_mode).render(poses, CAMERA, scene_indices=scene_indices)
    for scene_index, splats in enumerate(scenes):
        rows = np.flatnonzero(scene_indices == scene_index)
        renderer = ws.Renderer(splats, device, render_mode=render_mode)
        assert_frames_equal(renderer.render(poses[rows], CAMERA), full_batch, rows)


def test_depth_only_request_gives_the_same_depth(device, render_mode):
    renderer = ws.Renderer([create_random_splats(0, 3000), create_random_splats(1)], device, render_mode=render_mode)
    poses = create_random_poses(0, 3)
    expected_depth_m = renderer.render(poses, CAMERA, scene_indices=[0, 1, 0]).depth
    assert torch.equal(renderer.render_depth(poses, CAMERA, scene_indices=[0, 1, 0]), expected_depth_m)


def test_removed_scene_index_is_rejected_until_reused(device):
    renderer = ws.Renderer(device=device)
    poses = create_random_poses(0, 2)
    assert renderer.add(create_random_splats(0, antialiased=True)) == 0
    assert renderer.add(create_random_splats(1)) == 1
    renderer.render(poses, CAMERA, scene_indices=[0, 1])

    renderer.remove(0)
    with pytest.raises(ws.InputError, match=r"among \[1\]"):
        renderer.render(poses, CAMERA, scene_indices=[0, 1])

    assert renderer.add(create_random_splats(2, 5000)) == 0
    new_renderer = ws.Renderer([create_random_splats(2, 5000), create_random_splats(1)], device)
    expected_frames = new_renderer.render(poses, CAMERA, scene_indices=[0, 1])
    assert_frames_equal(renderer.render(poses, CAMERA, scene_indices=[0, 1]), expected_frames)


def test_concurrent_calls_do_not_overwrite_frames(device):
    renderer = ws.Renderer(create_random_splats(0, 3000), device)
    poses = create_random_poses(0, 24)
    with ThreadPoolExecutor(3) as executor:
        single_frames = list(executor.map(lambda pose: renderer.render(pose[None], CAMERA), poses))
    full_batch = renderer.render(poses, CAMERA)
    for row, frames in enumerate(single_frames):
        assert_frames_equal(frames, full_batch, [row])


def test_strided_tensors_lists_and_empty_batches_are_accepted(device):
    renderer = ws.Renderer(create_random_splats(0), device)
    poses = create_random_poses(0, 3)
    expected_frames = renderer.render(poses, CAMERA)
    strided_poses = torch.tensor(poses, device=device).mT.contiguous().mT
    assert_frames_equal(renderer.render(strided_poses, CAMERA), expected_frames)
    assert_frames_equal(renderer.render(poses.tolist(), CAMERA), expected_frames)
    assert renderer.render(poses[:0], CAMERA).rgb.shape == (0, 100, 150, 3)


@requires_gpu
def test_batch_exceeding_memory_budget_is_split(apartment, apartment_poses):
    poses = np.tile(apartment_poses, (5, 1, 1))
    expected_frames = ws.Renderer(apartment.splats, "cuda").render(poses, CAMERA)
    renderer = ws.Renderer(apartment.splats, "cuda", memory_budget_bytes=300 * MIB)
    torch.cuda.reset_peak_memory_stats()
    initial_bytes = torch.cuda.memory_allocated()
    frames = renderer.render(poses, CAMERA)
    assert torch.cuda.max_memory_allocated() - initial_bytes < 310 * MIB + frames.rgb.nbytes + frames.depth.nbytes
    assert_frames_equal(frames, expected_frames)


@requires_gpu
def test_batch_exceeding_free_gpu_memory_is_split(apartment, apartment_poses):
    expected_frames = ws.Renderer(apartment.splats, "cuda").render(apartment_poses, CAMERA)
    renderer = ws.Renderer(apartment.splats, "cuda")
    torch.cuda.empty_cache()
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 300 * MIB) / total_bytes)
    try:
        frames = renderer.render(apartment_poses, CAMERA)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert_frames_equal(frames, expected_frames)


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"world_to_camera": np.eye(4)}, r"pose\[None\]"),
        ({"world_to_camera": np.diag([2.0, 2, 2, 1])[None]}, "scale the scene"),
        ({"world_to_camera": np.diag([-1.0, 1, 1, 1])[None]}, "mirrored"),
        ({"world_to_camera": create_random_poses(0, 1).transpose(0, 2, 1)}, "transposed"),
        ({"world_to_camera": np.full((1, 4, 4), np.nan)}, "finite"),
        ({"background": 255}, "from 0 to 1"),
        ({"scene_indices": [1]}, r"among \[0\]"),
    ],
)
def test_invalid_render_arguments_are_rejected(invalid_arguments, message):
    renderer = ws.Renderer(create_random_splats(0), "cpu")
    valid_arguments = {"world_to_camera": create_random_poses(0, 1), "camera": CAMERA}
    with pytest.raises(ws.InputError, match=message):
        renderer.render(**(valid_arguments | invalid_arguments))


@pytest.mark.parametrize("field", ["means", "quats", "scales", "opacities", "sh"])
def test_non_finite_splats_are_rejected(field):
    splats = create_random_splats(0)
    getattr(splats, field)[7] = np.nan
    with pytest.raises(ws.InputError, match="NaN"):
        ws.Renderer(splats, "cpu")


@pytest.mark.parametrize(("field", "value"), [("width", 0), ("height", 8.5), ("focal_px", np.nan), ("near_m", 0)])
def test_invalid_camera_field_is_named(field, value):
    with pytest.raises(ws.InputError, match=f"Camera.{field} is {value}"):
        ws.Camera(**(vars(CAMERA) | {field: value}))


def test_unknown_render_mode_is_rejected():
    with pytest.raises(ws.InputError, match="render_mode is 'fast'; expected antialiased or classic"):
        ws.Renderer(device="cpu", render_mode="fast")


@pytest.mark.parametrize(("name", "message"), [("gpu", "expected auto, cpu"), ("cuda:99", "cuda:99 is unavailable")])
def test_invalid_device_is_rejected(name, message):
    with pytest.raises(ws.InputError, match=message):
        resolve_device(name)
