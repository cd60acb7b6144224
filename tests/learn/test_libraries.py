"""The envs under Gymnasium's wrappers and Stable-Baselines3's."""

import av
import numpy as np
import pytest
import torch
from learn.env_fixtures import ENV_ID, create_vector_env
from sim.scene_fixtures import RULES, create_episode, create_two_room_scene

gymnasium = pytest.importorskip("gymnasium")
wrappers = gymnasium.wrappers.vector


def run_steps(envs, step_count=7):
    envs.reset(seed=0)
    return [envs.step(np.full(envs.action_space.shape, 0.5, np.float32)) for _ in range(step_count)]


def read_frame_areas(directory):
    (path,) = directory.glob("*episode-0.mp4")
    with av.open(path) as container:
        return [frame.width * frame.height for frame in container.decode(video=0)]


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_reward_wrappers_give_the_same_results_with_tensors(autoreset_mode):
    results = []
    for tensors in (False, True):
        envs = create_vector_env(
            3, observations=["goal"], max_episode_steps=2, tensors=tensors, autoreset_mode=autoreset_mode
        )
        statistics = wrappers.RecordEpisodeStatistics(envs)
        steps = run_steps(wrappers.ClipReward(wrappers.NormalizeReward(statistics), -1.5, 1.5))
        results.append([*statistics.return_queue, *statistics.length_queue, *np.ravel([step[1] for step in steps])])
        assert statistics.episode_count >= 6
    np.testing.assert_allclose(*results, atol=1e-4)


def test_torch_operations_on_rewards_and_flags_give_plain_tensors():
    _, rewards, terminated, truncated, _ = run_steps(create_vector_env(2, observations=["goal"], tensors=True), 1)[0]
    assert {type(rewards * 2), type(rewards.clone()), type(terminated | truncated)} == {torch.Tensor}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda envs: wrappers.NormalizeObservation(wrappers.FlattenObservation(envs)),
        lambda envs: wrappers.FilterObservation(envs, ["depth"]),
        lambda envs: wrappers.RescaleAction(wrappers.TransformReward(envs, np.sign), 0.0, 1.0),
        wrappers.ClipAction,
    ],
)
def test_observation_and_action_wrappers(wrap):
    envs = wrap(create_vector_env(2, max_episode_steps=2))
    assert all(step[0] in envs.observation_space for step in run_steps(envs, 4))


def test_the_info_converts_to_a_list():
    envs = wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(create_vector_env(2, max_episode_steps=2)))
    _, final_step, reset_step = run_steps(envs, 3)
    assert [(info["episode"]["l"], info["is_success"]) for info in final_step[4]] == [(2, False)] * 2
    assert [info["scene_id"] for info in reset_step[4]] == ["rooms"] * 2


@pytest.mark.parametrize("tensors", [False, True])
def test_render_returns_the_camera_images_even_if_they_are_not_observed(tensors):
    arguments = {"scenes": create_two_room_scene(), "rules": RULES, "device": "cpu", "max_episode_steps": 2}
    envs = gymnasium.make_vec(ENV_ID, 2, render_mode="rgb_array", observations=["goal"], tensors=tensors, **arguments)
    run_steps(envs, 4)
    expected_frames = run_steps(gymnasium.make_vec(ENV_ID, 2, **arguments), 4)[-1][0]["rgb"]
    np.testing.assert_array_equal(envs.render(), expected_frames)


def test_record_video_saves_every_frame_of_a_single_and_of_a_vector_env(tmp_path):
    pytest.importorskip("moviepy")
    arguments = {"scenes": create_two_room_scene(), "rules": RULES, "render_mode": "rgb_array", "max_episode_steps": 3}
    single_env = gymnasium.wrappers.RecordVideo(gymnasium.make(ENV_ID, **arguments), tmp_path / "single")
    vector_env = wrappers.RecordVideo(gymnasium.make_vec(ENV_ID, 4, tensors=True, **arguments), tmp_path / "vector")
    for env in (single_env, vector_env):
        run_steps(env, 3)
        env.close()
    assert read_frame_areas(tmp_path / "single") == [32 * 18] * 4
    assert read_frame_areas(tmp_path / "vector") == [4 * 32 * 18] * 4


def test_the_vec_env_equals_stable_baselines3s_own_over_single_envs():
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    from wandersplat.learn.sb3_adapter import create_sb3_env

    episodes = [create_episode((2, 5), (3.15, 5), id=1), create_episode((2, 5), (8, 5), id=2)]
    arguments = {"rules": RULES, "episodes": episodes, "max_episode_steps": 3, "render_mode": "rgb_array"}
    arguments |= {"scenes": create_two_room_scene(), "device": "cpu"}
    reference = vec_env.DummyVecEnv([lambda: gymnasium.make(ENV_ID, layout="cnn", **arguments)] * 2)
    results = []
    for env in (create_sb3_env(2, **arguments), reference):
        env = vec_env.VecFrameStack(env, 2, "first")
        env.set_options([{"episode_id": "1"}, {"episode_id": "2"}])
        env.reset()
        image = env.render()
        steps = [env.step(np.array([[1.0, 0.0]] * 2)) for _ in range(3)]
        final_infos = [steps[1][3][0], steps[2][3][1]]
        assert [(info["is_success"], info["TimeLimit.truncated"]) for info in final_infos] == [
            (True, False),
            (False, True),
        ]
        observations, rewards, is_done, _ = steps[0]
        results.append(
            [
                image,
                observations,
                rewards.astype(np.float32),
                is_done,
                [info["terminal_observation"] for info in final_infos],
            ]
        )
    np.testing.assert_equal(*results)
