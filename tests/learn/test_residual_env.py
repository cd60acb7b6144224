from dataclasses import replace

import numpy as np
import pytest
from learn.env_fixtures import create_residual_env, create_vector_env
from sim.scene_fixtures import RULES, ScriptedPolicy, create_episode, run_episode

from wandersplat.datasets.scene import Episode
from wandersplat.policies.base import Action, Step
from wandersplat.policies.baselines import OraclePolicy, StraightPolicy

pytest.importorskip("gymnasium")


def create_scripted_policy():
    return ScriptedPolicy(Action(1, 0, 0.2), Action(100, 0, 0), [Step.LEFT, Step.FORWARD, Step.STOP])


@pytest.mark.parametrize("create_policy", [StraightPolicy, OraclePolicy, create_scripted_policy])
def test_a_zero_residual_gives_the_scored_trajectory_of_the_base_policy(create_policy):
    env = create_residual_env(create_policy(), episodes=[create_episode()], action_repeat=3)
    env.reset(seed=0)
    while not np.any(env.step(np.zeros((1, 2)))[2:4]):
        pass
    training_record = env.batch.simulator.create_record(0)
    scored_record = run_episode(create_policy(), query_every_n=3)
    assert training_record.termination == scored_record.termination
    np.testing.assert_array_equal(training_record.trajectory.positions_m, scored_record.trajectory.positions_m)


def test_a_residual_is_clipped_to_its_bounds():
    bounds = {"max_vx": 0.25, "max_yaw_rate": 0.5}
    env = create_residual_env(ScriptedPolicy(Action(1, 0, 0)), episodes=[create_episode()], bounds=bounds)
    env.reset(seed=0)
    features, *_ = env.step([[-9, 9]])
    state = env.batch.simulator.state
    assert (state.positions_m[0, 0], state.headings_rad[0]) == pytest.approx((2.075, 0.05))
    assert features in env.observation_space
    assert features[0, 3] == 1


@pytest.mark.parametrize("start_heading", ["auto", "route"])
def test_a_fresh_episode_gives_the_observations_of_the_same_scored_episode(start_heading):
    training_policy = ScriptedPolicy(Step.STOP, needs_goal_image=True)
    env = create_residual_env(training_policy, 6, rules=replace(RULES, start_heading=start_heading))
    _, info = env.reset(seed=0)
    for env_id, observation in enumerate(training_policy.observations):
        heading_rad = info["start_heading_rad"][env_id]
        path_m = observation["ref_path"]
        episode = Episode(0, "rooms", info["start_m"][env_id], heading_rad, info["goal_m"][env_id], 0.5, path_m)
        scored_policy = ScriptedPolicy(Step.STOP, needs_goal_image=True)
        record = run_episode(scored_policy, episode, start_heading=start_heading)
        assert np.hypot(*np.diff(path_m[:, :2], axis=0).T).sum() == pytest.approx(record.trajectory.goal_distances_m[0])
        for key in ("goal_image", "ego_yaw", "goal_body"):
            np.testing.assert_array_equal(observation[key], scored_policy.observations[0][key], err_msg=key)


def test_fresh_episodes_of_an_instruction_task_start_along_the_path():
    envs = create_vector_env(8, task="instruction", observations=["ego_yaw"], length_m=(2, 3), privileged=True)
    _, info = envs.reset(seed=0)
    offsets_m = (info["goal_m"] - info["start_m"])[:, :2]
    has_direct_path = np.isclose(np.hypot(*offsets_m.T), info["geodesic_distance"])
    assert has_direct_path.any()
    bearings_rad = np.arctan2(offsets_m[:, 1], offsets_m[:, 0])
    np.testing.assert_allclose(info["start_heading_rad"][has_direct_path], bearings_rad[has_direct_path], atol=1e-9)
