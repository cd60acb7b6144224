import numpy as np
import pytest
from navmesh.colliders import (
    build_ground,
    create_box,
    create_floor,
    create_perimeter_walls,
    create_stairs,
    create_wall,
    merge_meshes,
)

from wandersplat.navmesh import Body

CAMERA_HEIGHTS_M = [0.8, 1.2, 1.6]
SUBFLOOR_DEPTHS_M = [0.4, 0.8, 1.2, 1.25, 1.5, 2.0, 2.6, 4.0]


def create_room():
    """10 x 8 m, with a table, and a hole in the floor at x = 4 to 5.4 and y = 3 to 4.4."""
    return merge_meshes(
        create_floor(0, 10, 0, 3),
        create_floor(0, 10, 4.4, 8),
        create_floor(0, 4, 3, 4.4),
        create_floor(5.4, 10, 3, 4.4),
        create_perimeter_walls(0, 10, 0, 8, top=2.6),
        create_box(7, 8.2, 5, 7, top=0.75, bottom=0.7),
    )


def assert_samples_snap_to_themselves(ground, height_m):
    expected, _ = ground.sample_points(np.random.default_rng(0), 3000)
    positions, nodes = ground.snap_points(expected + np.array([0, 0, height_m]))
    assert (nodes >= 0).all()
    np.testing.assert_allclose(positions, expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("depth_m", SUBFLOOR_DEPTHS_M)
@pytest.mark.parametrize("body", [Body(), Body(radius_m=0.1, height_m=0.35, climb_m=0.1)])
def test_points_snap_to_floor_above_subfloor(depth_m, body):
    ground = build_ground(create_room(), create_floor(-1, 11, -1, 9, z=-depth_m), body=body)
    on_floor = [2, 2]
    beside_wall = [0.05, 6]
    at_hole_edge = [3.95, 3.7]
    over_hole = [4.4, 3.7]
    at_table = [7.2, 6]
    for height_m in [-0.1, 0.0, 0.1, 0.3, *CAMERA_HEIGHTS_M]:
        points = [[*xy, height_m] for xy in (on_floor, beside_wall, at_hole_edge, over_hole, at_table)]
        positions, nodes = ground.snap_points(points)
        assert (ground.get_regions(nodes) == 0).all(), height_m
        np.testing.assert_allclose(positions[:, 2], 0, atol=1e-6, err_msg=str(height_m))


@pytest.mark.parametrize("depth_m", [1.25, 2.0, 2.6])
def test_point_on_lower_surface_stays_on_it(depth_m):
    ground = build_ground(create_room(), create_floor(-1, 11, -1, 9, z=-depth_m))
    points = np.array([[2, 2, -depth_m], [4.7, 3.7, -depth_m], [9, 7, -depth_m]])
    positions, _ = ground.snap_points(points)
    np.testing.assert_allclose(positions, points, atol=1e-6)
    assert ground.distance(points[0], points[2]) == pytest.approx(np.hypot(7, 5))


@pytest.mark.parametrize("depth_m", [1.25, 2.0, 4.0])
def test_distance_and_height_map_use_floor_above_subfloor(depth_m):
    expected_ground = build_ground(create_room())
    expected_m = expected_ground.distance((3, 3.7), (6.5, 3.7))
    assert expected_m > 3.7  # The path avoids the hole.
    ground = build_ground(create_room(), create_floor(0, 10, 0, 8, z=-depth_m))
    assert ground.distance((3, 3.7), (6.5, 3.7)) == pytest.approx(expected_m)
    for height_m in [0.0, *CAMERA_HEIGHTS_M]:
        assert ground.distance((3, 3.7, height_m), (6.5, 3.7, height_m)) == pytest.approx(expected_m)
        heights_m, is_main = ground.get_height_map(height_m)
        assert np.array_equal(is_main, expected_ground.get_height_map(0.0)[1])
        assert np.nanmax(np.abs(heights_m)) < 1e-6
    assert np.nanmax(ground.get_height_map(-depth_m)[0][20:40, 20:40]) == pytest.approx(-depth_m)


@pytest.mark.parametrize("step_count", [8, 12, 16])
@pytest.mark.parametrize("height_m", [0.0, 0.8, 1.2])
def test_points_on_stairs_and_mezzanine_keep_their_level(step_count, height_m):
    deck = create_floor(2 + 0.28 * step_count, 10, 0, 5, z=0.17 * step_count)
    ground = build_ground(create_floor(0, 10, 0, 8), create_stairs(2, 2, 3.5, step_count), deck, yaw_deg=14)
    assert_samples_snap_to_themselves(ground, height_m)


@pytest.mark.parametrize("height_m", [0.0, 0.8, 1.2])
def test_points_on_and_under_open_ramp_keep_their_level(height_m):
    ramp = create_floor(1, 9, 3, 5, z=0, z_at_x1=2.5)
    ground = build_ground(create_floor(0, 12, 0, 8), ramp, create_floor(9, 12, 0, 8, z=2.5))
    assert_samples_snap_to_themselves(ground, height_m)


def test_points_on_steep_ramp_do_not_shift_downhill():
    ramp = create_floor(3, 4, 0, 3, z=0, z_at_x1=1.6)
    body = Body(climb_m=0.5, slope_deg=70)
    ground = build_ground(create_floor(0, 3, 0, 3), ramp, create_floor(4, 8, 0, 3, z=1.6), body=body, yaw_deg=90)
    assert ground.area_m2 > 18
    assert_samples_snap_to_themselves(ground, 0.0)


@pytest.mark.parametrize("platform_z_m", [0.5, 0.8, 1.2, 1.6, 2.0])
def test_points_on_both_sides_of_ledge_keep_their_level(platform_z_m):
    ground = build_ground(create_floor(0, 12, 0, 6), create_box(7, 12, 0, 6, top=platform_z_m))
    floor_points = np.array([[6.6, 3, 0], [6.9, 3, 0], [7.4, 3, platform_z_m]])
    for height_m in (0.0, 1.2):
        positions, _ = ground.snap_points(floor_points + np.array([0, 0, height_m]))
        np.testing.assert_allclose(positions[:, 2], floor_points[:, 2], atol=1e-6)


@pytest.mark.parametrize("deck_z_m", [1.3, 1.6, 2.0])
def test_point_on_non_walkable_border_of_mezzanine_stays_on_it(deck_z_m):
    ground = build_ground(create_floor(0, 12, 0, 6), create_floor(8, 12, 0, 6, z=deck_z_m))
    positions, _ = ground.snap_points([[8.05, 3, deck_z_m]])
    np.testing.assert_allclose(positions[0], [8.2, 3, deck_z_m], atol=0.05)


def test_camera_at_height_of_disconnected_canopy_stays_on_floor():
    ground = build_ground(create_floor(0, 12, 0, 6), create_floor(8, 12, 0, 6, z=1.5))
    positions, _ = ground.snap_points([[10, 3, 1.45], [10, 3, 1.6], [10, 3, 1.5]])
    assert positions[:, 2].tolist() == [0, 0, 1.5]


def test_point_on_small_loft_stays_on_it():
    ground = build_ground(create_floor(0, 12, 0, 6), create_floor(9, 12, 0, 3, z=2.0))
    assert ground.snap_points([[10, 1, 2.0]])[0].tolist() == [[10, 1, 2.0]]


def test_point_in_small_disconnected_room_stays_above_subfloor():
    walls = [create_wall((2.5, 0), (2.5, 2.5), top=2.6), create_wall((0, 2.5), (2.5, 2.5), top=2.6)]
    ground = build_ground(create_room(), *walls, create_floor(0, 10, 0, 8, z=-1.3))
    for height_m in (0.0, 0.8, 1.2):
        positions, _ = ground.snap_points([[1, 1, height_m]])
        np.testing.assert_allclose(positions[0], [1, 1, 0], atol=1e-6)


@pytest.mark.parametrize("top_m", [0.45, 0.75, 1.1, 1.2])
@pytest.mark.parametrize("height_m", [0.0, 1.2, 1.6])
def test_point_at_table_snaps_to_floor(top_m, height_m):
    ground = build_ground(create_floor(0, 8, 0, 8), create_box(3, 4.4, 3, 6, top=top_m, bottom=top_m - 0.05))
    positions, _ = ground.snap_points([[3.3, 4.5, height_m]])
    np.testing.assert_allclose(positions[0], [2.8, 4.5, 0], atol=0.05)


def test_camera_over_large_table_snaps_to_floor():
    ground = build_ground(create_floor(0, 12, 0, 12), create_box(3, 8, 3, 8, top=0.75, bottom=0.7))
    positions, _ = ground.snap_points([[3.4, 5, 1.2]])
    np.testing.assert_allclose(positions[0], [2.8, 5, 0], atol=0.05)


def test_height_map_shows_requested_level_of_overlapping_main_region():
    deck = create_floor(2 + 0.28 * 8, 10, 0, 5, z=1.36)
    ground = build_ground(create_floor(0, 10, 0, 8), create_stairs(2, 2, 3.5, 8), deck)
    column, row = ((np.array([8, 2]) - ground.corner_m) / ground.cell_m).astype(int)
    for z_m, expected_m in ((0.0, 0.0), (1.2, 0.0), (1.36, 1.36)):
        heights_m, is_main = ground.get_height_map(z_m)
        assert heights_m[row, column] == pytest.approx(expected_m, abs=1e-6)
        assert is_main[row, column]


def test_point_is_never_shifted_through_wall():
    # The gap at x = 3 to 3.3 is too narrow for the body. The wall in front of it ends at head height, as in a scan.
    wall = create_wall((3, 0), (3, 4), top=1.64)
    ground = build_ground(create_floor(0, 6, 0, 4), wall, create_box(3.3, 6, 0, 4, top=1.0, bottom=0.1))
    _, nodes = ground.snap_points([[3.1, 2, 0.0], [2.9, 2, 0.0]])
    assert nodes[0] == -1
    assert nodes[1] >= 0
    positions, nodes = ground.snap_points([[3.1, 2, 1.8], [2.9, 2, 1.8]])
    assert nodes[0] == -1 or positions[0, 0] > 3
    np.testing.assert_allclose(positions[1], [2.775, 2, 0], atol=0.03)


def test_points_without_ground_are_returned_unchanged():
    points = np.array([[2, 2, 9.0], [2, 2, -2.0], [9, 2, 0], [np.nan, 2, 0], [2, 2, np.inf], [1e300, 0, 0]])
    positions, nodes = build_ground(create_floor(0, 4, 0, 4)).snap_points(points)
    assert (nodes == -1).all()
    np.testing.assert_array_equal(positions, points)
