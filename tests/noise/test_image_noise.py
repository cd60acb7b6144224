"""Each effect of the noise pass, on synthetic images whose result is known."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from noise.noise_fixtures import (
    DT,
    EVERY_EFFECT,
    FOCAL_PX,
    apply_noise,
    assert_backends_agree,
    create_motion,
    create_random_images,
)
from render.conftest import requires_gpu

from wandersplat import InputError
from wandersplat.noise.config import CameraNoiseConfig


def create_uniform_images(level=128, depth_m=2.0, shape=(2, 96, 96)):
    return np.full((*shape, 3), level, np.uint8), np.full(shape, depth_m, np.float32)


def convert_to_light(rgb):
    return (rgb / 255) ** 2


def test_disabled_effects_change_no_value(device):
    rgb, depth = create_random_images(2, 20, 31)
    # These enable both passes and the blur, with no visible effect.
    noisy_rgb, noisy_depth = apply_noise(rgb, depth, device, motion=np.eye(4), motion_blur_s=0.1, max_depth_m=1000)
    assert np.array_equal(noisy_rgb, rgb)
    assert np.array_equal(noisy_depth, depth)


def test_exposure_and_white_balance_scale_the_light(device):
    gains = {"exposure_offset_ev": -1, "exposure_jitter_ev": 2, "white_balance_jitter_ev": 0.5}
    samples = [[0.75, 1, 0, 0, 0, 0], [0.5, 0.5, 0.5, 0, 0, 0]]
    rgb, _ = apply_noise(*create_uniform_images(level=160), device, samples=samples, **gains)
    stops = np.log2(convert_to_light(rgb[:, 0, 0]) / convert_to_light(160))
    assert stops == pytest.approx(np.array([[0.5, 0, -0.5], [-1, -1, -1]]), abs=0.015)
    assert (apply_noise(*create_uniform_images(level=160), device, exposure_offset_ev=2)[0] == 255).all()


@pytest.mark.parametrize("level", [80, 200])
def test_sensor_noise_has_the_configured_variance_and_no_correlation(device, level):
    light = convert_to_light(apply_noise(*create_uniform_images(level), device, shot_noise=0.06, read_noise=0.02)[0])
    expected_light = convert_to_light(level)
    assert light.mean() == pytest.approx(expected_light, abs=0.001)
    assert light.std() == pytest.approx(np.sqrt(0.06**2 * expected_light + 0.02**2), rel=0.02)
    for axis in range(4):  # Frames, rows, columns and channels.
        assert abs(np.corrcoef(light.ravel(), np.roll(light, 1, axis).ravel())[0, 1]) < 0.025


def test_additive_noise_is_approximately_normal(device):
    errors = (apply_noise(*create_uniform_images(), device, additive_noise=0.1)[0] - 128.0) / 255
    assert errors.std() == pytest.approx(0.1, rel=0.02)
    assert (np.abs(errors) < 0.1).mean() == pytest.approx(0.683, abs=0.02)


@pytest.mark.parametrize(
    ("motion", "depth_m", "expected_length_px"),
    [
        (create_motion(yaw_rad=0.5), 0.0, 0.25 * FOCAL_PX),  # The sky is blurred by rotation.
        (create_motion(translation_m=(1, 0, 0)), 0.0, 0.0),
        (create_motion(translation_m=(1, 0, 0)), 2.0, 0.5 * FOCAL_PX / 2),
        (create_motion(translation_m=(1, 0, 0)), 4.0, 0.5 * FOCAL_PX / 4),
        (create_motion(translation_m=(0, 1, 0)), 2.0, 0.0),
    ],
)
def test_motion_blur_spreads_a_line_along_its_flow(device, motion, depth_m, expected_length_px):
    rgb, depth = create_uniform_images(0, depth_m, shape=(1, 5, 81))
    rgb[:, :, 39:42] = 255
    light = convert_to_light(apply_noise(rgb, depth, device, motion=motion, motion_blur_s=DT / 2)[0][0, 2, :, 0])
    variance_px2 = np.average((np.arange(81) - 40) ** 2, weights=light)
    assert np.sqrt(max(12 * (variance_px2 - 2 / 3), 0)) == pytest.approx(expected_length_px, abs=0.4)
    assert light.sum() == pytest.approx(3, rel=0.15)


def test_depth_outside_the_range_is_zero(device):
    depth = np.array([[[0.0, 0.29, 0.31, 4.99, 5.01]]], np.float32)
    assert np.array_equal(apply_noise(None, depth, device, min_depth_m=0.3, max_depth_m=5)[1], depth * [0, 0, 1, 1, 0])


@pytest.mark.parametrize("depth_m", [0.0, 1.0, 4.0])
def test_depth_noise_grows_with_the_square_of_the_depth(device, depth_m):
    _, depth = apply_noise(*create_uniform_images(depth_m=depth_m), device, depth_noise_m=0.005)
    assert depth.mean() == pytest.approx(depth_m, rel=0.002)
    assert depth.std() == pytest.approx(0.005 * depth_m**2, rel=0.02)


def test_quantization_matches_the_redwood_formula_and_millimetres(device):
    depth = np.random.default_rng(0).uniform(0.5, 10, (1, 30, 30)).astype(np.float32)
    expected_depth = 281.04 / np.round(8 * 35.13 / depth)
    assert apply_noise(None, depth, device, disparity_step_m=1 / 281.04)[1] == pytest.approx(expected_depth, rel=1e-5)
    depth_mm = 1000 * apply_noise(None, depth, device, depth_step_m=0.001)[1].astype(float)
    assert depth_mm == pytest.approx(np.round(depth_mm), abs=0.003)
    assert depth_mm == pytest.approx(1000 * depth, abs=0.503)


def test_dropout_removes_whole_patches_at_the_configured_rate(device):
    _, depth = apply_noise(*create_uniform_images(), device, depth_dropout=0.2, depth_dropout_patch_px=3)
    patches = (depth == 0).reshape(2, 32, 3, 32, 3)
    assert np.array_equal(patches.any(axis=(2, 4)), patches.all(axis=(2, 4)))
    assert patches.mean() == pytest.approx(0.2, abs=0.03)


def test_edge_dropout_removes_discontinuities_but_not_a_grazing_floor(device):
    depth = np.tile(FOCAL_PX * 0.3 / np.arange(1, 21)[:, None], (1, 1, 30)).astype(np.float32)
    assert np.array_equal(apply_noise(None, depth, device, depth_edge_dropout=1)[1], depth)
    depth[..., 12:] *= 2
    dropped_columns = np.nonzero(apply_noise(None, depth, device, depth_edge_dropout=1)[1] == 0)[2]
    assert dropped_columns.tolist() == [11, 12] * 20


def test_image_is_identical_in_every_batch_and_depth_is_identical_without_rgb(device):
    rgb, depth = create_random_images(40, 37, 53)
    options = {"motion": create_motion(yaw_rad=0.2, translation_m=(0.1, 0, -0.2)), **EVERY_EFFECT}
    batch_rgb, batch_depth = apply_noise(rgb, depth, device, **options)
    single_rgb, single_depth = apply_noise(rgb[7:8], depth[7:8], device, seeds=[7], **options)
    assert np.array_equal(single_rgb[0], batch_rgb[7])
    assert np.array_equal(single_depth[0], batch_depth[7])
    assert np.array_equal(apply_noise(None, depth, device, **options)[1], batch_depth)


def test_empty_depth_range_is_rejected():
    with pytest.raises(InputError, match=r"noise\.max_depth_m is 0\.2.*min_depth_m, which is 0\.3"):
        CameraNoiseConfig(min_depth_m=0.3, max_depth_m=0.2)


@requires_gpu
def test_gpu_matches_cpu():
    assert_backends_agree(lambda rgb, depth, **options: apply_noise(rgb, depth, "cuda", **options))


def test_gpu_kernel_compiles():
    pytest.importorskip("triton")
    from noise.without_gpu import compile_kernel

    assert compile_kernel().asm["cubin"]


def test_interpreted_gpu_kernel_matches_cpu():
    pytest.importorskip("triton", minversion="3.8", reason="older interpreters fail on NumPy 2.4")
    command = [sys.executable, "-m", "noise.without_gpu"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    process = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert process.stdout.split() == ["matches"], process.stderr
