"""Seeds, options and the info of `reset`."""

import math
from dataclasses import replace

import numpy as np
import pytest
from learn.env_fixtures import ENV_ID, create_residual_env, create_vector_env
from sim.scene_fixtures import RULES, ScriptedPolicy, create_episode, create_random_episodes, create_two_room_scene

from wandersplat.policies.base import Action
from wandersplat.utils.errors import InputError

gymnasium = pytest.importorskip("gymnasium")


def create_two_scenes():
    return [create_two_room_scene(), replace(create_two_room_scene(), id="other")]


def create_single_env(**arguments):
    defaults = {"scenes": create_two_room_scene(), "rules": RULES, "observations": ["goal"]}
    return gymnasium.make(ENV_ID, **defaults | arguments)


def collect_goals(seeds, **arguments):
    """Return (steps, envs, 2) goals over several autoresets."""
    envs = create_vector_env(len(seeds), max_episode_steps=3, **arguments)
    envs.reset(seed=seeds)
    return np.array([envs.step(np.ones((len(seeds), 2)))[0]["goal"] for _ in range(14)])


@pytest.mark.parametrize("episodes", [None, create_random_episodes(20)], ids=["fresh", "dataset"])
def test_each_env_depends_only_on_its_own_seed(episodes):
    goals_m = collect_goals([5, 6, 7, 5], episodes=episodes)
    np.testing.assert_array_equal(goals_m[:, 0], goals_m[:, 3])
    np.testing.assert_array_equal(goals_m[:, 2], collect_goals(np.array([7, 9]), episodes=episodes)[:, 0])
    assert not np.array_equal(goals_m[:, 0], goals_m[:, 1])


def test_a_seed_in_a_list_gives_the_episodes_of_a_single_env_with_that_seed():
    _, vector_info = create_vector_env(3).reset(seed=[1, None, 8])
    _, info = create_single_env().reset(seed=8)
    np.testing.assert_array_equal(vector_info["start_m"][2], info["start_m"])


@pytest.mark.parametrize("seed", [[1], [1, -2], [1, 2.5], "ab"])
def test_invalid_seeds_are_rejected(seed):
    with pytest.raises(InputError, match="seed is"):
        create_vector_env(2).reset(seed=seed)


def test_envs_with_equal_seeds_have_distinct_sessions():
    policy = ScriptedPolicy(Action())
    create_residual_env(policy, 3).reset(seed=[4, 4, 4])
    assert len(set(policy.reset_session_ids)) == 3


def test_the_info_describes_the_episode():
    episode = create_episode((2, 5), (8, 5), heading_deg=90, id=7, instruction="Go east.")
    _, info = create_single_env(episodes=[episode]).reset(seed=0)
    assert info.pop("start_m") == pytest.approx([2, 5, 0])
    assert info.pop("goal_m") == pytest.approx([8, 5, 0])
    assert info == {
        "scene_id": "rooms",
        "episode_id": 7,
        "instruction": "Go east.",
        "start_heading_rad": pytest.approx(math.pi / 2),
        "geodesic_distance": pytest.approx(6),
    }


def test_options_select_a_start_and_a_goal():
    env = create_single_env()
    options = {"start_m": np.array([2, 5, 0]), "goal_m": (2, 8, 1.2), "start_heading_rad": math.pi / 2}
    observation, _ = env.reset(options=options | {"goal_radius_m": 2.95})
    assert observation["goal"] == pytest.approx([3, 0], abs=1e-6)
    assert env.step(np.array([1, 0], np.float32))[4]["is_success"]


def test_options_select_an_episode_by_id_or_by_value():
    episodes = create_random_episodes(20)
    env = create_single_env(episodes=episodes)
    assert env.reset(options={"episode_id": 13})[1]["start_m"][:2] == pytest.approx(episodes[13].start_m[:2])
    assert env.reset(options={"episode": create_episode(id="new")})[1]["episode_id"] == "new"


@pytest.mark.parametrize("has_dataset", [False, True])
def test_options_select_a_scene_reproducibly(has_dataset):
    episodes = create_random_episodes(8)
    episodes += [replace(episode, scene_id="other") for episode in episodes]
    envs = create_vector_env(6, create_two_scenes(), episodes=episodes if has_dataset else None)
    first_info, second_info = [envs.reset(seed=3, options={"scene_id": "other"})[1] for _ in range(2)]
    assert set(first_info["scene_id"]) == {"other"}
    np.testing.assert_array_equal(first_info["start_m"], second_info["start_m"])


def test_a_reset_mask_restricts_the_other_options():
    envs = create_vector_env(2, observations=["goal"])
    initial_observations, _ = envs.reset(seed=0)
    options = {"reset_mask": np.array([False, True]), "start_m": (2, 5, 0), "goal_m": (6, 5, 0)}
    observations, info = envs.reset(options=options)
    np.testing.assert_array_equal(observations["goal"], [initial_observations["goal"][0], [4, 0]])
    assert info["_episode_id"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scene": "rooms"}, "Did you mean options.scene_id"),
        ({"scene_id": "attic"}, "expected one of: rooms, other"),
        ({"episode_id": 99}, "matches 0 episodes"),
        ({"episode_id": 1}, "Add options.scene_id"),
        ({"episode_id": 1, "goal_m": (1, 1, 0)}, "twice"),
        ({"episode": create_episode(), "scene_id": "other"}, "the episode is in 'rooms'"),
        ({"start_m": (2, 5, 0)}, "expected both"),
        ({"start_m": (2, 5), "goal_m": (6, 5, 0)}, "options.start_m"),
        ({"start_m": (2, 5, 0), "goal_m": (6, 5, 0)}, "scene_id is required"),
        ({"start_m": (2, 5, 0), "goal_m": (19, 1, 0), "scene_id": "rooms"}, "no route"),
        ({"start_m": (2, 5, 0), "goal_m": (2, 5.1, 0), "scene_id": "rooms"}, "starts in the goal radius"),
        ({"reset_mask": [True, False]}, "expected num_envs=1"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    episodes = [create_episode(), replace(create_episode(), scene_id="other")]
    with pytest.raises(InputError, match=message):
        create_vector_env(1, create_two_scenes(), episodes=episodes).reset(options=options)
