from dataclasses import replace

import numpy as np
import pytest
import torch
from learn.env_fixtures import ENV_ID, create_vector_env
from sim.scene_fixtures import RULES, SIMULATION, create_episode, create_two_room_scene

from wandersplat.policies.base import Step
from wandersplat.sim.rules import Reward
from wandersplat.utils.errors import InputError

gymnasium = pytest.importorskip("gymnasium")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "arguments", [{}, {"discrete": True, "scenes": create_two_room_scene(), "observations": ["depth"], "rules": RULES}]
)
def test_the_registered_env_passes_gymnasiums_checker(arguments):
    from gymnasium.utils.env_checker import check_env

    check_env(gymnasium.make(ENV_ID, **arguments).unwrapped)


def test_the_vector_env_is_seeded_and_its_tensors_equal_its_arrays():
    def run_steps(seed, **arguments):
        scene = create_two_room_scene()
        envs = gymnasium.make_vec(ENV_ID, 5, scenes=scene, rules=RULES, max_episode_steps=7, device="cpu", **arguments)
        envs.reset(seed=seed)
        return [envs.step(torch.full((5, 2), 0.5)) for _ in range(20)][-1]

    arrays, *_ = run_steps(0)
    tensors, tensor_rewards, *_ = run_steps(0, tensors=True)
    other_arrays, *_ = run_steps(1)
    for key, values in arrays.items():
        np.testing.assert_array_equal(tensors[key].numpy(), values)
    assert torch.is_tensor(tensor_rewards)
    assert not np.array_equal(arrays["goal"], other_arrays["goal"])


@pytest.mark.parametrize(
    ("start", "goal", "expected_reward", "expected_terminated"),
    [
        ((2, 5), (5, 5), 2 * 0.5 - 0.05, False),
        ((3.6, 5), (5, 5), 2 * 0.5 + 10 - 0.05, True),
        ((9.75, 5), (12, 5), -5 - 0.05, False),
    ],
)
def test_the_reward_sums_progress_success_collisions_and_time(start, goal, expected_reward, expected_terminated):
    weights = Reward(progress=2, success=10, collision=-1, time=-0.01)
    envs = create_vector_env(episodes=[create_episode(start, goal, radius_m=0.95)], reward=weights, action_repeat=5)
    envs.reset(seed=0)
    _, rewards, terminated, _, _ = envs.step([[1, 0]])
    assert rewards == pytest.approx([expected_reward], abs=1e-3)
    assert terminated.tolist() == [expected_terminated]


def run_past_truncation(autoreset_mode):
    episodes = [create_episode((2, 5), (8, 5))]
    envs = create_vector_env(episodes=episodes, max_episode_steps=2, autoreset_mode=autoreset_mode)
    envs.reset(seed=0)
    observations, rewards, terminated, truncated, infos = zip(*[envs.step([[1, 0]]) for _ in range(3)], strict=True)
    assert not np.any(terminated)
    assert np.ravel(truncated).tolist() == [False, True, False]
    return [observation["goal"][0, 0] for observation in observations], rewards, infos


def test_next_step_autoreset_starts_the_new_episode_without_a_reward():
    goal_distances_m, rewards, infos = run_past_truncation("NextStep")
    assert goal_distances_m == pytest.approx([5.9, 5.8, 6])
    assert rewards[2] == 0
    assert ["episode_id" in info for info in infos] == [False, False, True]


def test_same_step_autoreset_keeps_the_final_observation():
    goal_distances_m, _, infos = run_past_truncation("SameStep")
    assert goal_distances_m == pytest.approx([5.9, 6, 5.9])
    assert infos[1]["final_obs"][0]["goal"][0] == pytest.approx(5.8)


def test_disabled_autoreset_requires_a_reset():
    with pytest.raises(gymnasium.error.ResetNeeded):
        run_past_truncation("Disabled")


def test_a_stop_outside_the_goal_radius_terminates_without_success():
    envs = create_vector_env(discrete=True)
    envs.reset(seed=0)
    _, _, terminated, _, info = envs.step([Step.STOP])
    assert terminated[0]
    assert not info["is_success"][0]


@pytest.mark.parametrize(("actions", "message"), [([np.nan], "finite"), ([7], "0 to 3"), ([1, 1], "shape")])
def test_invalid_actions_are_rejected(actions, message):
    envs = create_vector_env(discrete=True)
    envs.reset(seed=0)
    with pytest.raises(InputError, match=message):
        envs.step(actions)


def test_a_dataset_without_a_solvable_episode_is_rejected():
    with pytest.raises(InputError, match="None of the 1 episodes has a path"):
        create_vector_env(episodes=[create_episode(goal=(19, 1))]).reset()


def count_steps_until_truncation(env):
    """Drive in a circle, so that only a step limit ends the episode."""
    env.reset(seed=0)
    action = np.ones(env.action_space.shape, np.float32)
    return next(step for step in range(1, 2000) if np.any(env.step(action)[3]))


@pytest.mark.parametrize(
    ("arguments", "expected_step_count"),
    [
        ({}, 500),
        ({"max_episode_steps": 800}, 800),
        ({"max_episode_steps": 30}, 30),
        ({"max_episode_steps": 600, "action_repeat": 2}, 600),
        ({"max_episode_steps": 450, "rules": RULES}, 450),
        ({"rules": replace(RULES, max_steps=700)}, 700),
    ],
)
@pytest.mark.parametrize("constructor", ["make", "spec", "vector_entry_point", "sync"])
def test_an_episode_is_truncated_at_max_episode_steps(constructor, arguments, expected_step_count):
    arguments = arguments | {"scenes": create_two_room_scene(), "observations": ["goal"]}
    arguments["episodes"] = [create_episode((4, 4), (15, 5))]
    if constructor == "make":
        env = gymnasium.make(ENV_ID, **arguments)
    elif constructor == "spec":
        env = gymnasium.make(gymnasium.make(ENV_ID, **arguments).spec)
    else:
        env = gymnasium.make_vec(ENV_ID, 1, vectorization_mode=constructor, **arguments)
    assert count_steps_until_truncation(env) == expected_step_count


def test_the_step_limit_of_an_enclosing_env_does_not_apply():
    from wandersplat.learn.envs import PointNavEnv

    class EnclosingEnv(gymnasium.Env):
        def __init__(self):
            episodes = [create_episode((4, 4), (15, 5))]
            self.inner_env = PointNavEnv(create_two_room_scene(), rules=RULES, observations=["goal"], episodes=episodes)

    spec = gymnasium.envs.registration.EnvSpec("Enclosing-v0", EnclosingEnv, disable_env_checker=True)
    inner_env = gymnasium.make(spec, max_episode_steps=3).unwrapped.inner_env
    assert count_steps_until_truncation(inner_env) == RULES.max_steps


def test_spaces_derive_from_the_sensors_of_a_simulation_config():
    simulation = SIMULATION.apply_overrides({"robot.sensors.wide": {"type": "camera", "width": 6, "height": 4}})
    names = ["rgb", "goal_image", "ego_yaw", "wide.images", "wide.depth"]
    envs = create_vector_env(2, simulation=simulation, observations=names)
    observations, _ = envs.reset(seed=0)
    assert observations in envs.observation_space
    shapes = [envs.single_observation_space[name].shape for name in names]
    assert shapes == [(18, 32, 3), (18, 32, 3), (), (4, 6, 3), (4, 6)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rules": replace(RULES, task="instruction"), "observations": ["goal"]}, "withholds"),
        ({"observations": ["dept"]}, "Did you mean depth"),
        ({"observations": ["instruction"], "layout": "cnn"}, "fixed shape"),
        ({"rules": RULES, "simulation": SIMULATION}, "only one"),
        ({"action_repeat": 0}, "action_repeat is 0"),
        ({"length_m": (5, 2)}, "length_m"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        create_vector_env(**arguments)


def test_the_speed_limit_of_scoring_applies():
    envs = create_vector_env(episodes=[create_episode((1, 5), (9, 5))], max_speeds=(50, 1), observations=["goal"])
    envs.reset(seed=0)
    assert envs.step([[1, 0]])[0]["goal"][0, 0] == pytest.approx(7.5)
