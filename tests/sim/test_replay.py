"""Reading frames and observations from a record."""

from dataclasses import replace

import numpy as np
import pytest
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_marker_splats,
    create_two_room_scene,
    run_episode,
)

from wandersplat.datasets.scene import Scene
from wandersplat.navmesh.occupancy_map import OccupancyMap
from wandersplat.policies.base import Action
from wandersplat.sim.replay import REPLAY_BATCH_SIZE, EpisodeReplay
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.utils.errors import InputError

STEP_COUNT = REPLAY_BATCH_SIZE + 5


@pytest.fixture(scope="module")
def live_run():
    """The replay of an episode, and the observations that its policy received."""
    capabilities = {"needs_depth": True, "needs_goal_image": True, "needs_track": True, "privileged": True}
    policy = ScriptedPolicy(Action(1.0, 0, 0.2), context_size=3, frame_spacing=2, **capabilities)
    episode = create_episode(path=[(2, 5), (10, 8.7), (15, 5)], instruction="Pass the door.")
    record = run_episode(policy, episode, max_steps=STEP_COUNT)
    scene = create_two_room_scene()
    renderer = SceneRenderer(SIMULATION, device="cpu")
    return EpisodeReplay(record, scene, SIMULATION, renderer, renderer.add_scene(scene)), policy.observations


def test_replayed_observations_equal_the_live_ones(live_run):
    replay, observations = live_run
    steps = np.arange(STEP_COUNT)[::-1]
    batch = replay.read_observations(observations[0].keys(), steps, context_size=3, frame_spacing=2)
    assert batch.keys() == observations[0].keys()
    for row, step in enumerate(steps):
        np.testing.assert_equal({key: values[row] for key, values in batch.items()}, observations[step])


def test_frames_cover_the_start_and_every_step(live_run):
    replay, observations = live_run
    frames = list(replay.iter_frames())
    assert len(frames) == STEP_COUNT + 1
    assert np.array_equal(frames[:-1], [observation["images"][-1] for observation in observations])
    assert np.array_equal(list(replay.iter_frames([7, 2])), [frames[7], frames[2]])


def test_keys_without_rendering_need_no_renderer_and_include_withheld_ones(live_run):
    replay, observations = live_run
    replay = replace(replay, renderer=None, simulation=SIMULATION.apply_overrides({"task": "instruction"}))
    assert np.array_equal(replay.read_observations(["goal_body"], [4])["goal_body"], [observations[4]["goal_body"]])


@pytest.mark.parametrize("step", [-1, STEP_COUNT + 1])
def test_step_outside_the_episode_is_rejected(live_run, step):
    with pytest.raises(InputError, match=f"steps contains {step}"):
        live_run[0].iter_frames([0, step])


def test_scene_with_unequal_axis_scales_is_rendered_from_the_scaled_pose():
    image = np.full((200, 400), 255, np.uint8)
    occupancy_map = OccupancyMap(image, cell_m=0.05, corner_m=(40.0, 0.0), radius_m=0.2, pixel_size_m=(0.1, 0.05))
    scaled_scene = Scene("scaled", create_marker_splats(), np.diag([0.5, 1, 1, 1]), occupancy_map.ground, occupancy_map)
    renderer = SceneRenderer(SIMULATION, device="cpu")
    scene_indices = np.array([renderer.add_scene(scaled_scene), renderer.add_scene(create_two_room_scene())])
    positions_m = np.array([(8.0, 3.0, 0.0), (4.0, 3.0, 0.0)])
    headings_rad = np.arctan2([2, 2], [4, 2])  # Both face the marker.
    scaled_image, expected_image = renderer.render_views(positions_m, headings_rad, scene_indices).rgb.numpy()
    assert expected_image[..., 0].max() > 100
    np.testing.assert_allclose(scaled_image, expected_image, atol=1)
