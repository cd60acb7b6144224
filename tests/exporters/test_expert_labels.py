import math

import numpy as np
import pytest
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_marker_splats,
    create_random_episodes,
    create_two_room_grid_scene,
    create_two_room_scene,
    run_episode,
)

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.exporters.expert_labels import compute_discrete_labels
from wandersplat.exporters.lerobot_v2 import select_labelled_steps
from wandersplat.navmesh import Ground
from wandersplat.policies.base import PoseDeltas, Step
from wandersplat.policies.expert_planner import ExpertPlanner
from wandersplat.sim.replay import EpisodeReplay

INSTRUCTION_SIMULATION = SIMULATION.apply_overrides({"env.task": "instruction", "env.start_heading": "dataset"})


def create_two_level_scene(upper_floor_z_m):
    """Return two 8 x 8 m floors. A wall at x = 4, from y = 0 to 6, stands on the lower one only."""
    quads = [[(0, 0, z_m), (8, 0, z_m), (8, 8, z_m), (0, 8, z_m)] for z_m in (0, upper_floor_z_m)]
    quads.append([(4, 0, 0), (4, 6, 0), (4, 6, 1), (4, 0, 1)])
    triangles = [np.add(corners, 4 * index) for index in range(len(quads)) for corners in ((0, 1, 2), (0, 2, 3))]
    ground = Ground.from_mesh(np.array(quads, float).reshape(-1, 3), np.array(triangles))
    return Scene("levels", create_marker_splats(), np.eye(4), ground)


@pytest.mark.parametrize("slide", [False, True])
def test_the_discrete_labels_reach_the_goal_along_the_shortest_path(slide):
    simulation = INSTRUCTION_SIMULATION.apply_overrides({"env.slide": slide})
    for episode in create_random_episodes(8):
        record = run_episode(ScriptedPolicy(Step.STOP), episode, simulation=simulation)
        (actions,) = compute_discrete_labels(EpisodeReplay(record, create_two_room_scene(), simulation), 150).actions
        expert_record = run_episode(ScriptedPolicy(list(map(Step, actions))), episode, simulation=simulation)
        goal_distances_m = expert_record.trajectory.goal_distances_m
        assert expert_record.termination == "stopped"
        assert goal_distances_m[-1] <= 0.3
        assert np.count_nonzero(actions == Step.FORWARD) * 0.25 <= 1.05 * goal_distances_m[0] + 0.25


@pytest.mark.parametrize("upper_floor_z_m", [1.5, 2.0, 2.8])
@pytest.mark.parametrize("is_upper", [False, True])
def test_labels_are_computed_on_the_floor_level_of_the_agent(upper_floor_z_m, is_upper):
    scene = create_two_level_scene(upper_floor_z_m)
    z_m = upper_floor_z_m if is_upper else 0.0
    episode = Episode(0, scene.id, np.array([2, 1, z_m]), 0.0, np.array([7, 1, z_m]), 0.5)
    record = run_episode(
        ScriptedPolicy(Step.FORWARD, Step.STOP), episode, scene=scene, simulation=INSTRUCTION_SIMULATION
    )
    labels = compute_discrete_labels(EpisodeReplay(record, scene, INSTRUCTION_SIMULATION), 3)
    assert labels.actions.tolist() == [[Step.FORWARD if is_upper else Step.LEFT] * 3] * 2
    poses = ExpertPlanner(scene, record.goal_m, 1.5).plan_poses(record.trajectory.positions_m[1], 0.0, 32)
    np.testing.assert_allclose(poses.positions_m[:, 2], z_m, atol=0.05)
    assert (poses.positions_m[-1, 1] < 1.01) == is_upper


@pytest.mark.parametrize("create_scene", [create_two_room_scene, create_two_room_grid_scene])
def test_the_continuous_expert_turns_while_it_advances_and_holds_its_pose_inside_the_radius(create_scene):
    planner = ExpertPlanner(create_scene(), np.array([6.025, 5.025, 0]), 1.5)
    start_m = np.array([2.025, 5.025, 0])
    positions_m, headings_rad = planner.plan_poses(start_m, math.radians(120), 32)
    step_lengths_m = np.linalg.norm(np.diff([start_m, *positions_m], axis=0), axis=1)
    assert step_lengths_m == pytest.approx([0.15] * 17 + [0] * 15, abs=0.003)
    assert 0 < headings_rad[2] < headings_rad[1] < headings_rad[0] < math.radians(120)
    assert headings_rad[4:] == pytest.approx(0, abs=1e-9)

    held_positions_m, held_headings_rad = planner.plan_poses(positions_m[-1], 1.0, 4)
    np.testing.assert_array_equal(held_positions_m, [positions_m[-1]] * 4)
    assert held_headings_rad.tolist() == [1.0] * 4


@pytest.mark.parametrize(
    ("deltas", "expected_steps"),
    [
        ([[0.25, 0, 0]] * 3, [1, 2, 3]),
        ([[0, 0, math.radians(2)]] * 5, [1, 3, 5]),
        ([[0.009, 0, 0]] * 7, [1, 4, 7]),
        ([[0, 0, 0]] * 3, [1]),
    ],
)
def test_a_pose_is_skipped_only_near_the_last_selected_one(deltas, expected_steps):
    record = run_episode(ScriptedPolicy(PoseDeltas(deltas, then_stop=True)))
    assert select_labelled_steps(record.trajectory) == expected_steps
