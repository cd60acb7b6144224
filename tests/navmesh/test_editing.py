"""Edited grounds are compared with grounds that are built from a mesh with the same change."""

import math
from functools import cache

import numpy as np
import pytest
from navmesh.colliders import (
    build_ground,
    create_box,
    create_floor,
    create_house,
    create_perimeter_walls,
    create_wall,
    follow_path,
    merge_meshes,
)
from scipy import ndimage

from wandersplat import InputError
from wandersplat.navmesh import Body, Ground
from wandersplat.navmesh.editing.application import apply_edits
from wandersplat.navmesh.editing.level_map import LevelMap

ROOM = merge_meshes(create_floor(0, 8, 0, 5), create_perimeter_walls(0, 8, 0, 5, top=2))
RADII_M = [0.0, 0.12, 0.4]


@cache
def build_house():
    return build_ground(create_house())


def create_edit(ground, action, x0, x1, y0, y1, z_m=0.0):
    return LevelMap(ground, z_m).create_polygon_edit(action, np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], float))


def edit_ground(ground, *arguments, **options):
    return apply_edits(ground, [create_edit(ground, *arguments, **options)])


def create_divided_room(door_width_m):
    return merge_meshes(ROOM, create_wall((4, 0), (4, 2)), create_wall((4, 2 + door_width_m), (4, 5)))


def is_walkable(ground, point_m):
    positions_m, nodes = ground.snap_points(np.array([point_m], float), max_shift_m=0)
    return nodes[0] >= 0 and abs(positions_m[0, 2] - point_m[2]) < 0.1


def assert_same_main_region(ground, expected_ground):
    """The masks may differ only along their outline, by one cell."""
    mask = ground.get_height_map(0)[1]
    expected_mask = expected_ground.get_height_map(0)[1]
    assert not ndimage.binary_erosion(mask ^ expected_mask, np.ones((2, 2))).any()
    assert ground.area_m2 == pytest.approx(expected_ground.area_m2, rel=0.02)


@pytest.mark.parametrize("radius_m", RADII_M)
def test_blocked_polygon_equals_an_obstacle_in_the_mesh(radius_m):
    body = Body(radius_m=radius_m)
    edited = edit_ground(build_ground(ROOM, body=body), "block", 3, 5, 1.5, 3)
    assert_same_main_region(edited, build_ground(ROOM, create_box(3, 5, 1.5, 3, top=1.0), body=body))


@pytest.mark.parametrize("radius_m", RADII_M)
def test_free_polygon_equals_a_mesh_without_the_obstacle(radius_m):
    body = Body(radius_m=radius_m)
    edited = edit_ground(build_ground(ROOM, create_box(3, 5, 1.5, 3, top=0.7), body=body), "free", 2.9, 5.1, 1.4, 3.1)
    assert_same_main_region(edited, build_ground(ROOM, body=body))
    assert edited.distance((1, 2.2), (7, 2.2)) == pytest.approx(6)
    assert not is_walkable(edited, (4, 2.2, 0.7))


@pytest.mark.parametrize(("radius_m", "is_passable"), [(0.2, True), (0.3, False)])
def test_widened_doorway_admits_only_a_body_that_fits(radius_m, is_passable):
    ground = build_ground(create_divided_room(0.3), body=Body(radius_m=radius_m))
    assert ground.distance((1, 2), (7, 2)) == math.inf
    edited = edit_ground(ground, "free", 3.9, 4.1, 2.27, 2.52)  # The original gap counts toward the width.
    assert math.isfinite(edited.distance((1, 2), (7, 2))) == is_passable
    assert (edited.area_m2 > 1.9 * ground.area_m2) == is_passable


def test_polygon_thinner_than_a_cell_blocks_and_the_larger_part_stays_the_main_region():
    edited = edit_ground(build_ground(ROOM, body=Body(radius_m=0.0)), "block", 2.01, 2.015, -1, 6)
    assert edited.distance((1, 2), (7, 2)) == math.inf
    assert edited.sample_points(np.random.default_rng(0), 100)[0][:, 0].min() > 2


def test_later_edit_replaces_an_earlier_one():
    ground = build_ground(ROOM)
    block = create_edit(ground, "block", 3, 5, 1, 4)
    free = create_edit(ground, "free", 2.9, 5.1, 0.9, 4.1)
    assert apply_edits(ground, [block, free]).area_m2 == pytest.approx(ground.area_m2)
    assert apply_edits(ground, [free, block]).area_m2 == pytest.approx(apply_edits(ground, [block]).area_m2)


@pytest.mark.parametrize(("edited_z_m", "other_z_m"), [(0.0, 2.04), (2.04, 0.0)])
def test_edit_changes_only_its_own_floor_level(edited_z_m, other_z_m):
    ground = build_house()
    blocked = edit_ground(ground, "block", 9.5, 10.5, 2, 3, z_m=edited_z_m)
    assert not is_walkable(blocked, (10, 2.5, edited_z_m))
    assert is_walkable(blocked, (10, 2.5, other_z_m))
    restored = edit_ground(blocked, "free", 9.4, 10.6, 1.9, 3.1, z_m=edited_z_m)
    assert restored.area_m2 == pytest.approx(ground.area_m2)
    assert restored.distance((10, 2.5, 0), (10, 2.5, 2.04)) == pytest.approx(
        ground.distance((10, 2.5, 0), (10, 2.5, 2.04))
    )


def test_free_polygon_follows_a_slope_across_a_gap():
    ground = build_ground(create_floor(0, 6, 0, 4, 0.0, 1.2), create_floor(8, 14, 0, 4, 1.6, 2.8))
    edited = edit_ground(ground, "free", 5.5, 8.5, 0.5, 3.5, z_m=1.4)
    positions_m, nodes = edited.snap_points(np.array([(x_m, 2, 0.2 * x_m) for x_m in (1, 6.5, 7, 7.5, 13)]))
    assert positions_m[:, 2] == pytest.approx(0.2 * positions_m[:, 0], abs=0.06)
    assert edited.get_regions(nodes).tolist() == [0] * 5


def test_crop_keeps_the_body_inside_and_can_select_a_disconnected_room():
    ground = build_ground(ROOM, create_wall((5, 0), (5, 5)))
    positions_m, _ = edit_ground(ground, "crop", 1, 4, 1, 4).sample_points(np.random.default_rng(0), 2000)
    assert positions_m[:, :2].min(axis=0) == pytest.approx([1.2, 1.2], abs=0.05)
    assert positions_m[:, :2].max(axis=0) == pytest.approx([3.8, 3.8], abs=0.05)
    small_room = edit_ground(ground, "crop", 4.5, 9, -1, 6)
    assert small_room.sample_points(np.random.default_rng(0), 100)[0][:, 0].min() > 5
    with pytest.raises(InputError, match="leave no ground"):
        edit_ground(ground, "crop", 20, 30, 20, 30)


@pytest.mark.parametrize("seed", range(3))
def test_random_edits_leave_a_consistent_ground_whose_paths_can_be_followed(seed, tmp_path):
    rng = np.random.default_rng(seed)
    ground = build_house()
    for action in rng.choice(["block", "free", "free"], 8):
        vertices_m = rng.uniform((0, 0), (12, 8)) + rng.uniform(-2, 2, (4, 2))
        level_map = LevelMap(ground, rng.choice([0.0, 1.0, 2.04]))
        ground = apply_edits(ground, [level_map.create_polygon_edit(str(action), vertices_m)])
    ground.save(tmp_path / "ground")
    assert Ground.load(tmp_path / "ground").compute_digest() == ground.compute_digest()  # Loading checks the tables.
    positions_m, nodes = ground.sample_points(rng, 8)
    field = ground.get_distance_field(positions_m[0], nodes[0])
    for position_m, node in zip(positions_m[1:], nodes[1:], strict=True):
        trajectory_m, _, has_collided = follow_path(ground, field.trace_path(position_m, node), node)
        assert not has_collided
        assert trajectory_m[-1] == pytest.approx(positions_m[0], abs=1e-3)
        assert np.abs(np.diff(trajectory_m[:, 2])).max() < 0.25
