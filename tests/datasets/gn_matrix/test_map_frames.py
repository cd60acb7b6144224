"""Agreement between world poses, map pixels and rendered images."""

import json
import math

import numpy as np
import pytest
from datasets.gn_matrix.closed_loop import ReplayPolicy, create_episode, run_policy, run_replies
from datasets.gn_matrix.map_fixtures import (
    MARKER_PIXEL,
    RECTANGULAR_LAYOUT,
    SQUARE_LAYOUT,
    MapLayout,
    create_random_image,
    create_scene,
    write_scene_files,
)

from wandersplat import InputError
from wandersplat.datasets.gn_matrix.labels import load_labels
from wandersplat.datasets.gn_matrix.map_frame import read_map_frame
from wandersplat.policies.base import PoseDeltas, Step
from wandersplat.policies.baselines import OraclePolicy

FOCAL_LENGTH_PX = 257.07
LAYOUTS = [SQUARE_LAYOUT, RECTANGULAR_LAYOUT, MapLayout(pixel_size_m=(0.052, 0.052))]


def find_marker_centre(observation):
    """Row and column of the red Gaussian in the current image."""
    return np.argwhere(observation["images"][-1, ..., 1] < 128).mean(axis=0) + 0.5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_motion_is_in_world_metres_and_the_camera_follows_the_pixels(tmp_path, layout):
    scene = create_scene(tmp_path, layout=layout)
    forward_m = 20 * layout.pixel_size_m[0]
    left_m = 5 * layout.pixel_size_m[1]
    replies = [PoseDeltas([(forward_m, 0, 0)]), PoseDeltas([(0, left_m, 0)]), Step.LEFT, Step.FORWARD]
    policy = ReplayPolicy({42: replies}, context_size=1, needs_depth=True)
    (outcome,) = run_policy(scene, [create_episode(scene, (140, 50), MARKER_PIXEL)], policy)

    positions_m = outcome.record.trajectory.positions_m
    expected_m = [layout.to_world(pixel) for pixel in [(140, 50), (120, 50), (120, 55)]]
    np.testing.assert_allclose(positions_m[:3, :2], expected_m)
    assert outcome.gn0.path_length_m == pytest.approx(forward_m + left_m + 0.25)

    # Among the splats a pixel measures 0.05 m, and the camera faces the pixel that the agent faces.
    turn_rad = math.atan(math.tan(math.radians(15)) * layout.pixel_size_m[0] / layout.pixel_size_m[1])
    bearings_rad = np.array([0, 0, math.atan(0.25), math.atan(0.25) + turn_rad])
    expected_centres = np.column_stack([[180] * 4, 240 + FOCAL_LENGTH_PX * np.tan(bearings_rad)])
    observations = policy.observations
    np.testing.assert_allclose(list(map(find_marker_centre, observations[:4])), expected_centres, atol=0.6)
    assert [observation["depth"][180, 240] for observation in observations[:2]] == pytest.approx([2, 1], abs=0.01)
    assert (observations[0]["images"][0, 0, 0] == 255).all()
    assert "goal" not in observations[0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_top_view_is_aligned_with_the_occupancy_image(tmp_path, layout):
    scene = create_scene(tmp_path, layout=layout)
    policy = ReplayPolicy({42: [Step.FORWARD]}, needs_map=True)
    run_policy(scene, [create_episode(scene, (140, 50), MARKER_PIXEL)], policy)
    observation = policy.observations[1]
    assert observation["start_pixel"].tolist() == [140, 50]
    assert observation["map_pixel"].tolist() == [135, 50]
    assert observation["occupancy"][50, 60] == 0
    assert observation["top_view"].shape == (140, 200, 3)
    assert np.unravel_index(observation["top_view"][..., 1].argmin(), (140, 200)) == MARKER_PIXEL[::-1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_label_boxes_are_converted_to_the_world_frame(tmp_path, layout):
    corner = dict(zip("xyz", layout.to_splat_frame((30, 120)), strict=True))
    (tmp_path / "labels.json").write_text(json.dumps([{"label": "sofa", "bounding_box": [corner] * 8}]))
    frame = read_map_frame(write_scene_files(tmp_path, layout=layout))
    (landmark,) = load_labels(tmp_path / "labels.json", frame.world_to_splats)
    np.testing.assert_allclose(landmark.corners_m[0, :2], layout.to_world((30, 120)))


def test_blocked_step_ends_at_the_last_free_pixel_without_sliding_and_still_turns(tmp_path):
    trajectory = run_replies(create_scene(tmp_path), [PoseDeltas([(0.5, 0.5, 0.3)])], (67, 50)).record.trajectory
    np.testing.assert_allclose(trajectory.positions_m[1, :2], SQUARE_LAYOUT.to_world((65, 52)))
    assert trajectory.collided[1]
    assert trajectory.headings_rad[1] == 0.3


@pytest.mark.parametrize("scale_m", [0.025, 0.05, 0.1])
def test_collision_margin_is_four_pixels_at_any_scale(tmp_path, scale_m):
    layout = MapLayout(scale_m=scale_m, pixel_size_m=(scale_m, scale_m))
    record = run_replies(create_scene(tmp_path, layout=layout), [PoseDeltas([(2, 0, 0)])], (80, 50)).record
    assert layout.to_pixel(record.trajectory.positions_m[1]) == (65, 50)


def test_blocked_start_and_goal_are_relocated_in_ring_order(tmp_path):
    record = run_replies(create_scene(tmp_path), [], (61, 50), (60, 98)).record
    assert SQUARE_LAYOUT.to_pixel(record.trajectory.positions_m[0]) == (65, 46)
    assert SQUARE_LAYOUT.to_pixel(record.goal_m) == (56, 102)


def test_free_image_border_is_a_collision(tmp_path):
    image = np.full((140, 200), 255, np.uint8)
    trajectory = run_replies(create_scene(tmp_path, image), [Step.FORWARD] * 3, (7, 50)).record.trajectory
    np.testing.assert_allclose(trajectory.positions_m[-1, :2], SQUARE_LAYOUT.to_world((0, 50)))
    assert trajectory.collided[2]


def test_geodesic_distance_is_in_world_metres_on_rectangular_pixels(tmp_path):
    scene = create_scene(tmp_path, layout=RECTANGULAR_LAYOUT)
    open_space = run_replies(scene, [], (140, 90), (100, 70))
    assert open_space.metrics.geodesic_error == pytest.approx(math.hypot(40 * 0.0531, 20 * 0.0477))
    through_door = run_replies(scene, [], (80, 50), (40, 50))
    corners_m = np.array([RECTANGULAR_LAYOUT.to_world(pixel) for pixel in [(80, 50), (63.5, 101.5), (60.5, 103.5)]])
    expected_m = 2 * np.linalg.norm(np.diff(corners_m, axis=0), axis=1).sum() + 0.0531
    assert through_door.metrics.geodesic_error == pytest.approx(expected_m, abs=0.08)


@pytest.mark.parametrize("pixel_size_m", [(0.05, 0.05), (0.0501, 0.0499), (0.044, 0.059), (0.08, 0.04)])
def test_oracle_succeeds_in_both_scorings_without_collisions(tmp_path, pixel_size_m):
    rng = np.random.default_rng(0)
    layout = MapLayout(120, 90, pixel_size_m=pixel_size_m)
    scene = create_scene(tmp_path, create_random_image(rng, 120, 90), layout)
    labels = scene.occupancy_map.get_region_labels(4)
    largest_label = np.bincount(labels[labels > 0]).argmax()
    pixels = rng.choice(np.argwhere(labels == largest_label)[:, ::-1], (30, 2), replace=False)
    episodes = [create_episode(scene, start, goal, episode_id=index) for index, (start, goal) in enumerate(pixels)]
    for outcome in run_policy(scene, episodes, OraclePolicy()):
        assert outcome.metrics.success
        assert outcome.metrics.collisions == 0
        assert outcome.gn0_scores.success == 1


def test_bounds_that_give_an_implausible_pixel_size_are_rejected(tmp_path):
    directory = write_scene_files(tmp_path, layout=MapLayout(pixel_size_m=(0.05, 50)))
    with pytest.raises(InputError, match=r"pixels of 0\.05 x 50 m"):
        read_map_frame(directory)
