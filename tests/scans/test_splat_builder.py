import math

import numpy as np
import pytest
from scans.scan_fixtures import (
    concatenate_splats,
    count_paths_through_walls,
    create_splats,
    estimate_iou,
    generate_noisy_scan,
    reflect_splats,
    sample_plane,
)

from wandersplat import Camera, Ground, InputError, Renderer, load_splats
from wandersplat.datasets.generated import generate
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.scene import load_scan
from wandersplat.navmesh import Body

X_AXIS, Y_AXIS, Z_AXIS = np.eye(3)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def apartment_splats():
    return generate("flat", seed=3, num_gaussians=60_000, size_m=(9, 8), sh_degree=0).splats


def create_corridor(rng, *parts, density_per_m2=300):
    """Return a floor of 8 x 3 m, with `parts` added."""
    return concatenate_splats(sample_plane(rng, (0, 0, 0), 8 * X_AXIS, 3 * Y_AXIS, density_per_m2), *parts)


def assert_main_region_is_floor(ground, rng):
    floor_points, _ = ground.sample_points(rng, 1000)
    assert np.abs(floor_points[:, 2]).max() < 0.25
    for height_m in (0.0, 1.2):
        positions, _ = ground.snap_points(floor_points + height_m * Z_AXIS)
        np.testing.assert_allclose(positions, floor_points, atol=1e-3)


@pytest.mark.parametrize(("kind", "count", "size_m"), [("flat", 150_000, (12, 10)), ("street", 250_000, (30, 14))])
@pytest.mark.parametrize("seed", [11, 12])
def test_ground_of_noisy_scan_matches_collider(kind, count, size_m, seed):
    splats, vertices, triangles = generate_noisy_scan(kind, seed, num_gaussians=count, size_m=size_m)
    ground = Ground.from_splats(splats)
    assert estimate_iou(ground, Ground.from_mesh(vertices, triangles)) > 0.9
    assert count_paths_through_walls(ground, vertices, triangles) == 0


def test_wall_intersection_metric_detects_ground_without_walls():
    _, vertices, triangles = generate_noisy_scan("flat", 11, slope_deg=0, num_gaussians=1000, size_m=(12, 10))
    assert count_paths_through_walls(Ground.from_occupancy(np.ones((100, 100), bool)), vertices, triangles) > 20


@pytest.mark.parametrize("depth_m", [0.6, 1.25, 1.35, 1.5, 2.0, 3.0])
@pytest.mark.parametrize("margin_m", [0, 5])
def test_main_region_is_floor_above_slab(apartment_splats, rng, depth_m, margin_m):
    corner = (-margin_m, -margin_m, -depth_m)
    slab = sample_plane(rng, corner, (9 + 2 * margin_m) * X_AXIS, (8 + 2 * margin_m) * Y_AXIS, 300)
    assert_main_region_is_floor(Ground.from_splats(concatenate_splats(apartment_splats, slab)), rng)


def test_main_region_is_floor_above_complete_reflection(apartment_splats, rng):
    reflection = reflect_splats(apartment_splats, np.flatnonzero(apartment_splats.means[:, 2] > 0.1))
    assert_main_region_is_floor(Ground.from_splats(concatenate_splats(apartment_splats, reflection)), rng)


def test_main_region_is_floor_under_much_larger_roof(rng):
    walls = [sample_plane(rng, (0, y, 0), 8 * X_AXIS, 2.6 * Z_AXIS, 300) for y in (0, 3)]
    table = sample_plane(rng, (2, 0.5, 0.75), 3 * X_AXIS, 1.2 * Y_AXIS, 3000)
    roof = sample_plane(rng, (-5, -5, 2.6), 18 * X_AXIS, 13 * Y_AXIS, 300)
    ground = Ground.from_splats(create_corridor(rng, *walls, table, roof))
    assert np.abs(ground.sample_points(rng, 500)[0][:, 2]).max() < 0.05


@pytest.mark.parametrize("density_per_m2", [30, 1200])
def test_floor_has_no_holes_at_any_density(rng, density_per_m2):
    ground = Ground.from_splats(create_corridor(rng, density_per_m2=density_per_m2))
    interior_points = rng.uniform((0.5, 0.5, 0), (7.5, 2.5, 0), (2000, 3))
    positions, nodes = ground.snap_points(interior_points, max_shift_m=0)
    assert (nodes >= 0).mean() > 0.99
    assert np.abs(positions[:, 2]).max() < 0.01


def test_glass_is_obstacle_and_equally_transparent_haze_is_not(rng):
    glass = sample_plane(rng, (4, -0.5, 0), 4 * Y_AXIS, 2 * Z_AXIS, 60, opacity_range=(0.04, 0.15))
    assert Ground.from_splats(create_corridor(rng, glass)).distance((1, 1.5), (7, 1.5)) == math.inf
    haze = create_splats(rng.uniform((3, 0, 0.3), (5, 3, 2), (60, 3)), 0.1, rng.uniform(0.04, 0.15, 60))
    assert Ground.from_splats(create_corridor(rng, haze)).distance((1, 1.5), (7, 1.5)) == pytest.approx(6)


def test_thin_pole_is_obstacle_and_floater_is_not(rng):
    floater = create_splats([(4, 1.5, 0.8)] * 5, 0.06, 1.0)
    assert Ground.from_splats(create_corridor(rng, floater)).distance((3.5, 1.5), (4.5, 1.5)) == pytest.approx(1)
    pole = create_splats(np.linspace((4, 1.5, 0), (4, 1.5, 2), 100), (0.015, 0.015, 0.04), 1.0)
    assert Ground.from_splats(create_corridor(rng, pole)).distance((3.5, 1.5), (4.5, 1.5)) > 1.05


@pytest.mark.parametrize(("step_m", "is_traversable"), [(0.15, True), (0.5, False)])
def test_step_is_traversable_within_climb_limit(rng, step_m, is_traversable):
    upper_floor = sample_plane(rng, (8, 0, step_m), 4 * X_AXIS, 3 * Y_AXIS, 300)
    riser = sample_plane(rng, (8, 0, 0), 3 * Y_AXIS, step_m * Z_AXIS, 600)
    ground = Ground.from_splats(create_corridor(rng, upper_floor, riser))
    assert math.isfinite(ground.distance((1, 1.5, 0), (11, 1.5, step_m))) == is_traversable


def test_ramp_connects_overlapping_floor_levels(rng):
    ramp = sample_plane(rng, (8, 0, 0), (6, 0, 2.5), 1.5 * Y_AXIS, 300)
    landing = sample_plane(rng, (14, 0, 2.5), 2 * X_AXIS, 4 * Y_AXIS, 300)
    upper_floor = sample_plane(rng, (0, 2, 2.5), 14 * X_AXIS, 2 * Y_AXIS, 300)
    ground = Ground.from_splats(create_corridor(rng, ramp, landing, upper_floor))
    assert 25 < ground.distance((1, 2.5, 0), (1, 2.5, 2.5)) < 28


def test_ground_plane_replaces_missing_floor(rng):
    wall_bases = [
        ((0, 0, 1), 8 * X_AXIS),
        ((0, 3, 1), 8 * X_AXIS),
        ((0, 0, 1), 3 * Y_AXIS),
        ((8, 0, 1), 3 * Y_AXIS),
        ((4, 0, 1), 2 * Y_AXIS),
    ]
    walls = concatenate_splats(*(sample_plane(rng, corner, edge, 2.5 * Z_AXIS, 300) for corner, edge in wall_bases))
    with pytest.raises(InputError, match="no surface"):
        Ground.from_splats(walls)
    ground = Ground.from_splats(walls, plane_z_m=1.0)
    assert ground.distance((3, 1, 1), (5, 1, 1)) > 3
    assert ground.area_m2 < 24
    assert ground.sample_points(rng, 50)[0][:, 2] == pytest.approx(1)


def test_ground_is_invariant_to_order_and_non_finite_gaussians(rng):
    floor = create_corridor(rng)
    order = rng.permutation(len(floor))
    shuffled = create_splats(floor.means[order], floor.scales[order], floor.opacities[order])
    invalid_means = [(np.nan, 0, 0), (np.inf, 0, 0), (1e30, 0, 0), (4, 1, 0.5)]
    invalid = create_splats(invalid_means, [[0.1], [0.1], [0.1], [np.inf]], 1.0)
    ground = Ground.from_splats(concatenate_splats(shuffled, invalid))
    assert ground.area_m2 == pytest.approx(Ground.from_splats(floor).area_m2, abs=0.01)


def test_ground_height_matches_rendered_depth_of_real_terrain(shared, rng):
    path = shared("samples/scenes/playbot/lod-meta.json")
    scene = load_scan(path, ScanAlignment((0, -1, 0), scale=10), "playbot", Body(), load_splats(path))
    assert 250 < scene.ground.area_m2 < 400  # The tile is 20 x 20 m, and has bushes and boulders.
    points, _ = scene.ground.sample_points(rng, 300)
    camera_to_world = np.tile(np.diag([1.0, -1, -1, 1]), (len(points), 1, 1))  # Facing down.
    camera_to_world[:, :3, 3] = points + Z_AXIS
    splats_to_camera = np.linalg.inv(scene.world_to_splats @ camera_to_world)
    renderer = Renderer(scene.splats, "cpu", render_mode="classic")
    frames = renderer.render(splats_to_camera, Camera(width=4, height=4, focal_px=20))
    depth_errors_m = np.abs(frames.depth.mean((1, 2)).numpy() - 1)
    assert np.quantile(depth_errors_m, 0.9) < 0.1
