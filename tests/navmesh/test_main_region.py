import numpy as np
import pytest
from navmesh.colliders import (
    build_ground,
    create_box,
    create_floor,
    create_perimeter_walls,
    create_wall,
    merge_meshes,
    simulate_scan,
)

CEILING_Z_M = 2.6


def create_room(*, is_furnished=True, z=0.0):
    meshes = [create_floor(0, 8, 0, 6), create_perimeter_walls(0, 8, 0, 6, top=CEILING_Z_M)]
    if is_furnished:
        meshes += [create_box(2, 4, 2, 3, top=0.75), create_box(6, 8, 0, 2, top=0.5)]
    vertices, triangles = merge_meshes(*meshes)
    return vertices + np.array([0, 0, z]), triangles


def create_ceiling(overhang_m=0.0):
    return create_floor(-overhang_m, 8 + overhang_m, -overhang_m, 6 + overhang_m, z=CEILING_Z_M)


def assert_main_region_height(ground, expected_z_m):
    positions, _ = ground.sample_points(np.random.default_rng(0), 200)
    np.testing.assert_allclose(positions[:, 2], expected_z_m, atol=0.15)


@pytest.mark.parametrize("depth_m", [0.5, 1.0, 1.25, 2.0, 3.0, 6.0])
@pytest.mark.parametrize("margin_m", [0.0, 6.0])
@pytest.mark.parametrize("has_ceiling", [False, True])
@pytest.mark.parametrize("has_foundation", [False, True])
def test_main_region_is_floor_above_slab(depth_m, margin_m, has_ceiling, has_foundation):
    meshes = [create_room(), create_floor(-margin_m, 8 + margin_m, -margin_m, 6 + margin_m, z=-depth_m)]
    if has_ceiling:
        meshes.append(create_ceiling())
    if has_foundation:
        meshes.append(create_perimeter_walls(0, 8, 0, 6, top=0, bottom=-depth_m))
    assert_main_region_height(build_ground(*meshes, yaw_deg=14), 0.0)


@pytest.mark.parametrize("depth_m", [1.35, 2.0])
def test_main_region_is_floor_above_slab_in_noisy_scan(depth_m):
    mesh = merge_meshes(create_room(), create_floor(-1, 9, -1, 7, z=-depth_m), create_ceiling())
    assert_main_region_height(build_ground(simulate_scan(mesh)), 0.0)


@pytest.mark.parametrize("is_furnished", [False, True])
def test_main_region_is_floor_above_its_reflection(is_furnished):
    vertices, triangles = merge_meshes(create_room(is_furnished=is_furnished), create_ceiling())
    assert_main_region_height(build_ground((vertices, triangles), (vertices * (1, 1, -1), triangles)), 0.0)


def test_main_region_is_largest_room_of_partitioned_floor_above_basement():
    partitions = [create_wall((x, 0), (x, 6), top=CEILING_Z_M) for x in (2, 4.4)]
    basement = create_box(0, 8, 0, 6, top=0, bottom=-2.5)
    ground = build_ground(create_room(is_furnished=False), *partitions, basement, create_ceiling())
    assert_main_region_height(ground, 0.0)
    assert ground.area_m2 == pytest.approx(3.2 * 5.6, rel=0.05)


@pytest.mark.parametrize(("gap_m", "is_upper"), [(1.5, True), (2.0, True), (2.6, False)])
def test_bare_surfaces_are_distinguished_by_headroom(gap_m, is_upper):
    ground = build_ground(create_floor(0, 8, 0, 6), create_floor(0, 8, 0, 6, z=gap_m))
    assert_main_region_height(ground, gap_m if is_upper else 0.0)


@pytest.mark.parametrize("overhang_m", [0.0, 1.0])
@pytest.mark.parametrize("is_furnished", [False, True])
def test_roof_with_parapet_and_chimney_is_not_main_region(overhang_m, is_furnished):
    parapet = create_perimeter_walls(
        -overhang_m, 8 + overhang_m, -overhang_m, 6 + overhang_m, top=CEILING_Z_M + 1.1, bottom=CEILING_Z_M
    )
    chimney = create_box(3, 3.8, 3, 3.8, top=CEILING_Z_M + 2, bottom=CEILING_Z_M)
    ground = build_ground(create_room(is_furnished=is_furnished), create_ceiling(overhang_m), parapet, chimney)
    assert_main_region_height(ground, 0.0)


def test_top_of_low_ceiling_is_not_main_region():
    assert_main_region_height(build_ground(create_box(0, 8, 0, 6, top=1.9)), 0.0)


def test_furnished_lower_level_remains_main_region():
    assert_main_region_height(build_ground(create_room(), create_room(z=CEILING_Z_M)), 0.0)


def test_bridge_with_railings_is_not_main_region():
    facades = [create_wall((0, y), (30, y), top=6) for y in (0, 8)]
    railings = [create_wall((x, 0), (x, 8), top=5.1, bottom=4) for x in (14, 17)]
    ground = build_ground(create_floor(0, 30, 0, 8), *facades, create_floor(14, 17, 0, 8, z=4), *railings)
    assert_main_region_height(ground, 0.0)


def test_points_without_height_use_floor_instead_of_roof():
    ground = build_ground(create_box(0, 6, 0, 6, top=2.6), create_box(2, 4, 2, 4, top=0.8))
    assert ground.sample_points(np.random.default_rng(0), 100)[0][:, 2].max() == 0
    assert ground.distance((1, 1), (5, 1)) == 4
    assert ground.distance((1, 3), (5, 3)) > 4.5  # The path avoids the block.
