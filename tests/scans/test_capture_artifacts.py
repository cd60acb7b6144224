"""The ground of scenes with the artefacts of real captures, and of the real geometry that resembles them."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scans.scan_fixtures import (
    concatenate_splats,
    create_splats,
    estimate_iou,
    reflect_splats,
    sample_plane,
    sink_floor_discs,
)

import wandersplat as ws
from wandersplat import Ground, InputError
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.navmesh import Body

X_AXIS, Y_AXIS, Z_AXIS = np.eye(3)
DENSITY_PER_M2 = 1200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def create_floor(rng, corner=(0, 0, 0), size_m=(6, 4)):
    return sample_plane(rng, corner, size_m[0] * X_AXIS, size_m[1] * Y_AXIS, DENSITY_PER_M2)


def create_ground(*parts, **options):
    return Ground.from_splats(concatenate_splats(*parts), **options)


def get_regions_at(ground, points_m):
    """Return the region at each point's own height, or -1."""
    points_m = np.array(points_m, float)
    positions_m, nodes = ground.snap_points(points_m, max_shift_m=0)
    return np.where(np.abs(positions_m - points_m)[:, 2] < 0.1, ground.get_regions(nodes), -1)


def create_stairs(rng, corner, width_m, rise_m, step_count, tread_m=0.28):
    parts = []
    for step in range(step_count):
        base = np.add(corner, (step * tread_m, 0, step * rise_m))
        parts.append(sample_plane(rng, base, width_m * Y_AXIS, rise_m * Z_AXIS, 3000))
        parts.append(sample_plane(rng, base + rise_m * Z_AXIS, tread_m * X_AXIS, width_m * Y_AXIS, 3000))
    return concatenate_splats(*parts)


@pytest.mark.parametrize("depth_m", [0.3, 0.8])
def test_gaps_in_top_layer_are_floor_for_any_body(rng, depth_m):
    gap_points = np.array([(1.5, 2, 0), (3, 1.9, 0), (4.5, 2.1, 0)])
    floor = sink_floor_discs(create_floor(rng), gap_points, 0.35, depth_m)
    assert (get_regions_at(create_ground(floor, method="density"), gap_points) != 0).all()
    for body in (Body(), Body(radius_m=0.1, height_m=0.3, climb_m=0.04, hole_m=0.05)):
        ground = create_ground(floor, body=body)
        assert (get_regions_at(ground, gap_points) == 0).all()
        assert ground.distance((0.5, 2), (5.5, 2)) == pytest.approx(5)


def test_passage_between_two_beds_is_not_a_gap(rng):
    beds = [create_floor(rng, (2, y_m, 0.5), (2, 1.6)) for y_m in (0, 2.4)]
    assert create_ground(create_floor(rng), *beds).distance((1, 2), (5, 2)) == pytest.approx(4)


def test_slot_between_two_floors_is_not_a_gap(rng):
    ground = create_ground(create_floor(rng), create_floor(rng, (6.6, 0, 0), (2, 4)))
    assert ground.distance((5, 2, 0), (7.5, 2, 0)) == math.inf


def test_narrow_doorway_with_haze_is_open_at_full_and_half_density(rng):
    walls = [sample_plane(rng, (3, y_m, 0), 1.85 * Y_AXIS, 2 * Z_AXIS, DENSITY_PER_M2) for y_m in (-0.2, 2.35)]
    haze = create_splats([(3, 2, 0.3), (3, 2, 0.8)], [(0.15, 0.25, 0.08), (0.002, 0.3, 0.4)], [0.45, 0.2])
    scan = concatenate_splats(create_floor(rng), *walls)
    half = ws.Splats(scan.means[::2], scan.quats[::2], 1.3 * scan.scales[::2], scan.opacities[::2], scan.sh[::2])
    assert create_ground(scan, haze, method="density").distance((1, 2), (5, 2)) == math.inf
    grounds = [create_ground(splats, haze) for splats in (scan, half)]
    for ground in grounds:
        assert ground.distance((1, 2), (5, 2)) == pytest.approx(4, abs=0.01)
        assert ground.distance((1, 0.5), (5, 0.5)) > 4.5
    assert estimate_iou(*grounds) > 0.95


def test_table_blocks_only_a_body_that_is_taller(rng):
    parts = (create_floor(rng), create_floor(rng, (2.5, -0.5, 0.6), (1, 5)))
    assert create_ground(*parts).distance((1, 2, 0), (5, 2, 0)) == math.inf
    short_body = Body(height_m=0.35, climb_m=0.05)
    assert create_ground(*parts, body=short_body).distance((1, 2, 0), (5, 2, 0)) == pytest.approx(4)


def test_low_bar_blocks_only_a_body_that_cannot_climb_it(rng):
    parts = (create_floor(rng), sample_plane(rng, (3, -0.5, 0), 5 * Y_AXIS, 0.15 * Z_AXIS, 3000))
    assert create_ground(*parts).distance((1, 2), (5, 2)) == pytest.approx(4)
    assert create_ground(*parts, body=Body(climb_m=0.03)).distance((1, 2, 0), (5, 2, 0)) == math.inf


@pytest.mark.parametrize(("rise_m", "tread_m"), [(0.17, 0.28), (0.2, 0.25)])
def test_stairs_lead_up_and_down(rng, rise_m, tread_m):
    top = np.array([3 + 8 * tread_m, 1.5, 8 * rise_m])
    stairs = create_stairs(rng, (3, 1.5, 0), 1.0, rise_m, 8, tread_m)
    ground = create_ground(create_floor(rng), stairs, create_floor(rng, top, (2, 1)))
    assert ground.distance((1, 2, 0), top + np.array([1, 0.5, 0])) == pytest.approx(top[0], abs=0.05)

    bottom = top * (1, 1, -1)
    stairs = create_stairs(rng, (3, 1.5, 0), 1.0, -rise_m, 8, tread_m)
    sides = [create_floor(rng, (3, y_m, 0), (3, 1.5)) for y_m in (0, 2.5)]
    ground = create_ground(create_floor(rng, size_m=(3, 4)), *sides, stairs, create_floor(rng, bottom, (2, 1)))
    assert ground.distance((1, 2, 0), bottom + np.array([1, 0.5, 0])) == pytest.approx(top[0], abs=0.05)


def test_uneven_planted_bed_is_obstacle_and_lawn_is_not(rng):
    def create_foliage(min_x_m, max_x_m, compute_heights_m):
        means = rng.uniform((min_x_m, 0, -0.05), (max_x_m, 4, 0.05), (12_000, 3))
        means[:, 2] += compute_heights_m(means[:, 1]) + 0.04 * np.sin(30 * means[:, 0]) * np.sin(30 * means[:, 1])
        return create_splats(means, 0.025, 0.7)

    lawn = create_foliage(0, 3, np.zeros_like)
    bed = create_foliage(3, 6, lambda y_m: 0.27 + 0.07 * np.sin(1.5 * y_m))
    ground = create_ground(lawn, bed)
    assert ground.distance((0.5, 2, 0), (2.5, 2, 0)) == pytest.approx(2)
    assert ground.distance((0.5, 2, 0), (5, 2, 0.3)) == math.inf


@pytest.mark.parametrize("fraction", [0.05, 1.0])
def test_reflected_ceiling_is_no_level_and_lower_storey_is(rng, fraction):
    wall = sample_plane(rng, (0, 0, 0), 6 * X_AXIS, 2.5 * Z_AXIS, DENSITY_PER_M2)
    room = concatenate_splats(create_floor(rng), wall, create_floor(rng, (0, 0, 2.5)))
    indices = np.flatnonzero((room.means[:, 2] > 0.1) & (rng.random(len(room)) < fraction))
    reflection = reflect_splats(room, indices, fraction**-0.5)
    points_m = [(3, 2, 0), (3, 2, -2.5)]
    assert get_regions_at(create_ground(room, reflection), points_m).tolist() == [0, -1]
    assert get_regions_at(create_ground(room, reflection, method="density"), points_m)[1] >= 0
    lower_wall = sample_plane(rng, (0, 0, -2.8), 6 * X_AXIS, 2.8 * Z_AXIS, DENSITY_PER_M2)
    two_storeys = create_ground(room, lower_wall, create_floor(rng, (0, 0, -2.8)))
    assert (get_regions_at(two_storeys, [(3, 2, 0), (3, 2, -2.8)]) >= 0).all()


def test_stored_scan_object_selects_its_ground_method(tmp_path):
    released = {"up": [0, 0, 1], "scale": 1.0, "ground_plane_m": None, "mesh": None}
    stored = ScanAlignment.from_json(released, tmp_path)
    assert stored.ground_method == "density"
    assert stored.key == "[0.0, 0.0, 1.0, 1.0, None]"
    current = ScanAlignment.from_json({"up": "+z"}, tmp_path)
    assert current == replace(stored, ground_method="visibility")
    assert current.key != stored.key
    for alignment in (stored, current):
        assert ScanAlignment.from_json(json.loads(json.dumps(alignment.to_json(tmp_path))), tmp_path) == alignment
    with pytest.raises(InputError, match="'voxels', expected visibility or density"):
        ScanAlignment.from_json(released | {"ground_method": "voxels"}, tmp_path)


def test_real_field_is_open_and_its_building_is_not(shared):
    episodes_path = shared("samples/inputs/granary_field.json")
    scene = ws.load_scene(shared("samples/scenes/granary/granary.sog"), episodes_json=episodes_path)
    episodes = ws.load_episodes(episodes_path, scene)
    starts_m, nodes = scene.ground.snap_points(np.array([episode.start_m for episode in episodes]))
    deltas_m = np.array([episode.goal_m for episode in episodes]) - starts_m
    _, _, collided = scene.ground.move_agents(starts_m, nodes, deltas_m[:, :2], slide=False)
    assert collided.sum() <= 1
    assert 18 < scene.ground.distance((2, -8), (2, 8)) < 40
