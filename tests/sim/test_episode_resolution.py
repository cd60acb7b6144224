"""Snapping of starts, goals and reference paths."""

import math
from dataclasses import replace

import numpy as np
import pytest
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_marker_splats,
    create_two_room_scene,
    run_policy,
)

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.navmesh import Ground
from wandersplat.policies.base import Step
from wandersplat.sim.simulator import resolve_episode
from wandersplat.sim.tasks.episode_resolution import compute_goal_heading, resolve_snapped_episode


def resolve_in_two_rooms(episode, overrides=None):
    return resolve_episode(episode, create_two_room_scene(), SIMULATION.apply_overrides(overrides or {}))


@pytest.fixture(scope="module")
def two_level_scene():
    """Two 8 x 8 m floors at z = 0 and z = -2, which are not connected."""
    corners_m = np.array([(0, 0, 0), (8, 0, 0), (8, 8, 0), (0, 8, 0)], float)
    triangles = np.array([(0, 1, 2), (0, 2, 3)])
    ground = Ground.from_mesh(np.vstack([corners_m, corners_m - (0, 0, 2)]), np.vstack([triangles, triangles + 4]))
    return Scene("levels", create_marker_splats(), np.eye(4), ground)


@pytest.mark.parametrize(
    ("overrides", "expected_heading_deg"),
    [
        ({}, -30),
        ({"start_heading": "route"}, 90),
        ({"task": "instruction"}, 90),
        ({"task": "instruction", "start_heading": "dataset"}, -30),
    ],
)
def test_start_heading_follows_the_config_and_the_task(overrides, expected_heading_deg):
    episode = create_episode(goal=(6, 8), heading_deg=-30, path=[(2, 5), (2, 5), (2, 8), (6, 8)])
    resolved = resolve_in_two_rooms(episode, overrides)
    assert math.degrees(resolved.start_heading_rad) == pytest.approx(expected_heading_deg)


def test_unresolvable_episode_is_skipped_with_its_reason():
    episodes = [
        create_episode(start=(-5, 5), id=1),
        create_episode(goal=(50, 5), id=2),
        create_episode(goal=(19, 1), id=3),
        create_episode(id=4),
    ]
    policy = ScriptedPolicy(Step.STOP)
    without_start, without_goal, disconnected, _ = run_policy(policy, episodes)
    assert "start" in without_start.reason
    assert "goal" in without_goal.reason
    assert "no route" in disconnected.reason
    assert policy.reset_session_ids == ["rooms_4"]


def test_start_near_a_wall_is_shifted_to_the_same_side():
    (record,) = run_policy(ScriptedPolicy(Step.STOP), [create_episode(start=(9.9, 2))])
    assert 0.1 < record.start_shift_m < 0.3
    assert record.trajectory.positions_m[0, 0] < 9.9


@pytest.mark.parametrize(
    ("path", "is_accepted"),
    [(None, None), ([(8, 2), (9.9, 8.1), (10.1, 8.1), (12, 2)], True), ([(8, 2), (12, 2)], False)],
)
def test_reference_path_may_touch_a_wall_but_not_cross_it(path, is_accepted):
    assert resolve_in_two_rooms(create_episode((8, 2), (12, 2), path=path)).route_accepted is is_accepted


@pytest.mark.parametrize("floor_z_m", [0.0, -2.0])
@pytest.mark.parametrize("start_height_m", [0.0, 1.2])
@pytest.mark.parametrize("goal_height_m", [0.0, 1.2])
def test_points_at_floor_or_camera_height_snap_to_their_own_level(
    two_level_scene, floor_z_m, start_height_m, goal_height_m
):
    start_m = np.array([2, 2, floor_z_m + start_height_m])
    goal_m = np.array([6, 6, floor_z_m + goal_height_m])
    path_m = np.array([(2, 2, start_m[2]), (6, 6, start_m[2])])
    episode = Episode(1, "levels", start_m, 0.0, goal_m, 0.5, reference_path_m=path_m)
    resolved = resolve_episode(episode, two_level_scene, SIMULATION)
    assert resolved.start_m == pytest.approx((2, 2, floor_z_m), abs=0.05)
    assert resolved.goal_m == pytest.approx((6, 6, floor_z_m), abs=0.05)
    assert resolved.route_accepted


def test_snapped_episode_resolves_like_the_dataset_episode():
    expected = resolve_in_two_rooms(create_episode((8, 2), (12, 2)))
    resolved = resolve_snapped_episode(
        replace(expected.episode, start_m=expected.start_m, goal_m=expected.goal_m),
        expected.scene,
        start_m=expected.start_m,
        start_node=expected.start_node,
        goal_m=expected.goal_m,
        field=expected.field,
    )
    assert resolved.goal_heading_rad == expected.goal_heading_rad
    assert np.array_equal(resolved.reference_path_m, expected.reference_path_m)


def test_goal_heading_is_the_direction_of_the_last_metre():
    path_m = np.array([(0, 0, 0), (4, 0, 0), (4, 3, 0)], float)
    assert compute_goal_heading(path_m, 0.3) == pytest.approx(math.pi / 2)
    assert compute_goal_heading(path_m[:1], 0.3) == pytest.approx(0.3)
