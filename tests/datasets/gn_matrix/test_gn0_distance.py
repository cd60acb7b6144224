"""GN0's goal distance and ring search."""

import math
from itertools import product

import numpy as np
import pytest
from datasets.gn_matrix.gn0_reference import ReferenceMap, compute_line
from datasets.gn_matrix.map_fixtures import SQUARE_LAYOUT, MapLayout, create_random_image, create_scene

from wandersplat.navmesh import grid_search
from wandersplat.navmesh.gn0_geodesic import Gn0EpisodeTracker, Gn0GoalDistance


def create_goal_distance(scene, goal_pixel):
    return Gn0GoalDistance(scene.occupancy_map, scene.occupancy_map.to_world(np.array([goal_pixel]))[0])


def create_two_door_image():
    """A wall at column 60 with a 10 px door at rows 20 to 29, which only margin 4 passes, and a wide one below."""
    image = np.pad(np.full((138, 198), 255, np.uint8), 1)
    image[:, 60] = 0
    image[20:30, 60] = 255
    image[100:130, 60] = 255
    return image


def test_distance_sums_pixel_steps_in_world_metres(tmp_path):
    layout = MapLayout(pixel_size_m=(0.06, 0.04))
    goal_distance = create_goal_distance(create_scene(tmp_path, layout=layout), (100, 70))
    assert goal_distance.compute_pixel_distance_m((140, 90)) == pytest.approx(20 * 0.06 + 20 * math.hypot(0.06, 0.04))
    assert goal_distance.compute_pixel_distance_m((100, 100)) == pytest.approx(30 * 0.04)
    assert goal_distance.compute_pixel_distance_m((100, 70)) == 0


def test_start_pixel_is_not_tested_against_the_margin(tmp_path):
    goal_distance = create_goal_distance(create_scene(tmp_path, create_two_door_image()), (40, 24))
    # Column 67 is blocked for margin 7 and adjacent to a free column, so its path detours through the wide door.
    assert goal_distance.select_margin_px((67, 40)) == 7
    assert goal_distance.compute_pixel_distance_m((67, 40)) > 8
    assert goal_distance.select_margin_px((66, 40)) == 6
    assert goal_distance.select_margin_px((65, 40)) == 5
    assert goal_distance.select_margin_px((60, 24)) == 5
    assert goal_distance.compute_pixel_distance_m((60, 24)) == pytest.approx(1.0)


def test_goal_pixel_is_tested_against_the_margin(tmp_path):
    goal_distance = create_goal_distance(create_scene(tmp_path, create_two_door_image()), (55, 40))
    assert goal_distance.select_margin_px((90, 24)) == 4
    assert goal_distance.compute_pixel_distance_m((90, 24)) < 3


def test_distance_to_a_sealed_room_is_infinite(tmp_path):
    goal_distance = create_goal_distance(create_scene(tmp_path), (175, 17))
    position_m = np.array(SQUARE_LAYOUT.to_world((100, 70)))
    assert goal_distance.compute_distance_m(position_m) == math.inf
    assert goal_distance.compute_path_m(position_m).shape == (0, 3)


def test_ring_search_scans_top_and_bottom_by_column_and_then_the_sides_by_row():
    expected_order = [(1, 1), (1, 3), (2, 1), (2, 3), (3, 1), (3, 3), (1, 2), (3, 2), (0, 0), (0, 4), (1, 0)]
    squared_clearance = np.full((5, 5), 100, np.int16)
    squared_clearance[2, 2] = 0
    for column, row in expected_order:
        assert grid_search.snap_pixels(squared_clearance, 4, np.array([[2, 2]])).tolist() == [[column, row]]
        squared_clearance[row, column] = 0


def test_line_rounds_halves_toward_its_start():
    for end in product(range(13), repeat=2):
        line = list(compute_line((6, 6), end))
        squared_clearance = np.zeros((13, 13), np.int16)
        for column, row in line:
            squared_clearance[row, column] = 100
        reached = grid_search.trace_lines(squared_clearance, 4, np.array([[6, 6]]), np.array([end]))
        assert tuple(reached[0]) == end


@pytest.mark.parametrize("seed", range(4))
def test_paths_and_distances_match_the_reference_on_random_maps(tmp_path, seed):
    rng = np.random.default_rng(seed)
    layout = MapLayout(90, 70, pixel_size_m=(0.05, 0.05) if seed % 2 else (0.056, 0.047))
    image = create_random_image(rng, 90, 70)
    scene = create_scene(tmp_path, image, layout)
    reference = ReferenceMap(image, layout)
    for goal in map(tuple, rng.integers((90, 70), size=(3, 2)).tolist()):
        goal_distance = create_goal_distance(scene, goal)
        for start in map(tuple, rng.integers((90, 70), size=(8, 2)).tolist()):
            start_m = np.array(layout.to_world(start))
            free_start = reference.search_rings(start)
            assert goal_distance.find_free_pixel(start_m) == free_start
            assert goal_distance.compute_distance_m(start_m) == pytest.approx(reference.compute_distance_m(start, goal))
            if margin_px := goal_distance.select_margin_px(free_start):
                path = reference.find_path(free_start, reference.search_rings(goal), margin_px)
                expected_m = [layout.to_world(pixel) for pixel in reference.smooth_path(path)]
                np.testing.assert_allclose(goal_distance.compute_path_m(start_m)[:, :2], expected_m)


@pytest.mark.parametrize("seed", range(10))
def test_pruned_minimum_equals_the_minimum_over_all_pixels(tmp_path, seed):
    rng = np.random.default_rng(seed)
    layout = MapLayout(90, 70, pixel_size_m=(0.05, 0.05) if seed % 2 else (0.056, 0.047))
    scene = create_scene(tmp_path, create_random_image(rng, 90, 70), layout)
    free_pixels = np.argwhere(scene.occupancy_map.walkable)[:, ::-1]
    for goal in rng.choice(free_pixels, 5):
        distant_pixels = free_pixels[np.linalg.norm(free_pixels - goal, axis=1) > 30]
        starts = [tuple(pixel) for pixel in rng.choice(distant_pixels, 60).tolist()]
        expected_m = min(map(create_goal_distance(scene, goal).compute_pixel_distance_m, starts))
        assert create_goal_distance(scene, goal).compute_min_distance_m(starts) == expected_m


def test_distance_is_not_updated_for_a_displacement_within_the_tolerance(tmp_path):
    scene = create_scene(tmp_path)
    boundary_m = np.array([*SQUARE_LAYOUT.to_world((120.5, 70)), 0])
    positions_m = boundary_m + np.outer([-4e-5, 4e-5, 1e-3], (1, 0, 0))
    tracker = Gn0EpisodeTracker(scene.occupancy_map, positions_m[0], np.array(SQUARE_LAYOUT.to_world((100, 70))), 17)
    tracker.update_positions(positions_m)
    assert [tracker.compute_distance_m(step) for step in range(3)] == [1.05, 1.05, 1.0]


def test_blocked_position_is_measured_from_the_last_free_one(tmp_path):
    scene = create_scene(tmp_path)
    positions_m = scene.occupancy_map.to_world(np.array([(70, 50), (61, 50)]))
    tracker = Gn0EpisodeTracker(scene.occupancy_map, positions_m[0], np.array(SQUARE_LAYOUT.to_world((100, 50))), 17)
    tracker.update_positions(positions_m)
    assert tracker.compute_distance_m(1) == 1.5


def test_stall_search_evaluates_few_distances_for_a_moving_agent(tmp_path, monkeypatch):
    scene = create_scene(tmp_path)
    searched_starts = []
    find_astar_path = grid_search.find_astar_path

    def record_search(*arguments):
        searched_starts.append(arguments[4])
        return find_astar_path(*arguments)

    monkeypatch.setattr(grid_search, "find_astar_path", record_search)
    positions_m = scene.occupancy_map.to_world(np.array([(column, 60) for column in range(180, 70, -1)]))
    tracker = Gn0EpisodeTracker(scene.occupancy_map, positions_m[0], np.array(SQUARE_LAYOUT.to_world((30, 30))), 17)
    tracker.update_positions(positions_m)
    assert tracker.find_stall_step() is None
    assert math.isfinite(tracker.compute_min_distance_m(len(positions_m) - 1))
    assert len(searched_starts) < len(positions_m) / 5
