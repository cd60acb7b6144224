import numpy as np
import pytest
from scans.scan_fixtures import create_splats

from wandersplat.datasets.scan.extent import compute_extent_m, find_foreground

ROOM_SIZE_M = np.array([6.0, 5.0, 2.5])


def sample_box(count, size_m):
    """Return points on the faces of a box."""
    rng = np.random.default_rng(0)
    points = rng.random((count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
    return points * size_m


def sample_sphere(count, radius_m):
    directions = np.random.default_rng(1).normal(size=(count, 3))
    return radius_m * directions / np.linalg.norm(directions, axis=1, keepdims=True)


OUTLIERS_M = {
    "none": np.empty((0, 3)),
    "sparse shell": sample_sphere(100, 240),
    "shell with most of the Gaussians": sample_sphere(5000, 240),
    "near shell": sample_sphere(500, 20),
    "dome": np.abs(sample_sphere(800, 100)),
    "two shells": np.vstack([sample_sphere(200, 100), sample_sphere(200, 1000)]),
    "sky box": sample_box(500, np.full(3, 400)) - 200,
    "distant cluster": sample_box(300, np.ones(3)) + 80,
    "scattered floaters": np.random.default_rng(2).uniform(-100, 100, (100, 3)),
}


@pytest.mark.parametrize("unit", [1, 0.01])
@pytest.mark.parametrize("kind", OUTLIERS_M)
def test_extent_ignores_sky_and_outliers(kind, unit):
    splats = create_splats(unit * np.vstack([sample_box(2000, ROOM_SIZE_M), OUTLIERS_M[kind]]), 0.1, 1)
    np.testing.assert_allclose(compute_extent_m(splats, np.eye(3)), unit * ROOM_SIZE_M, rtol=0.01)


def test_shell_is_found_behind_a_continuous_background():
    background_m = sample_sphere(1000, 1) * np.geomspace(5, 200, 1000)[:, None]
    centers_m = np.vstack([sample_box(2000, ROOM_SIZE_M), background_m, sample_sphere(300, 240)])
    assert find_foreground(centers_m).tolist() == [True] * 3000 + [False] * 300


@pytest.mark.parametrize("centers_m", [sample_box(2000, [90, 3, 3]), sample_sphere(2000, 5), np.zeros((1, 3))])
def test_scene_without_outliers_is_all_foreground(centers_m):
    assert find_foreground(centers_m).all()
