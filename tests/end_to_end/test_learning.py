import json
import signal

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from end_to_end.tools import SMALL_IMAGES, add_policy, read_summaries, wait_until
from PIL import Image
from policies.remote.mock_servers import run_mock_server

from wandersplat.policies.checkpoints import read_residual_metadata
from wandersplat.policies.recurrent_checkpoints import read_recurrent_checkpoint

SMALL_TRAINING = ("env.width=8", "env.height=8", "train.ppo.n_steps=16", "train.ppo.batch_size=32")
BASE_POLICY_SOURCE = "from wandersplat.policies.baselines import StraightPolicy as Policy"
IMAGE_SAVING_POLICY_SOURCE = """
from PIL import Image
from wandersplat.policies.base import PolicyCapabilities, Step

class Policy:
    capabilities = PolicyCapabilities(context_size=1)

    def act(self, observation):
        assert "goal" not in observation and "shortest_route" not in observation
        Image.fromarray(observation["images"][0]).save(f"{observation['session_id']}-{observation['step']}.png")
        return Step.LEFT if observation["step"] < 3 else Step.STOP
"""


def wait_for_file(process, directory, pattern):
    wait_until(lambda: list(directory.glob(pattern)) or process.poll() is not None, 180)


def test_interrupted_training_saves_resumes_and_is_scored_over_its_base(wandersplat, background, results, tmp_path):
    pytest.importorskip("stable_baselines3")
    add_policy(tmp_path, "base", BASE_POLICY_SOURCE, "_target_: base.Policy\nvx_max: 1")
    (tmp_path / "configs/benchmark").rename(tmp_path / "configs/train")
    train = ("train", "policy=base", "policy.vx_max=0.3", "scene_id=flat_1", "train.num_envs=2", *SMALL_TRAINING)
    process = background(*train, "train.save_dir=first", "train.save_every=64")
    wait_for_file(process, tmp_path, "first/base_*/checkpoints/model*.zip")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130, process.stderr.read()
    (first_path,) = tmp_path.glob("first/base_*/model.zip")
    first_step_count = read_residual_metadata(first_path).step_count
    assert f"stopped after {first_step_count:,} of 500,000 steps" in process.stderr.read()

    wandersplat(*train, "train.save_dir=second", f"train.resume_from={first_path}", "train.n_timesteps=64")
    (second_path,) = tmp_path.glob("second/base_*/model.zip")
    assert read_residual_metadata(second_path).step_count == first_step_count + 64

    score = ("benchmark", "policy=residual", f"policy.checkpoint={second_path}", "scene_id=flat_1", "env.max_steps=10")
    wandersplat(*score, *SMALL_IMAGES)
    # The base policy moves at its stored 0.3 m/s, and not at its YAML's 1 m/s.
    assert 0 < max(episode["metrics"]["path_length"] for episode in results()["episodes"]) < 0.6

    (tmp_path / "base.py").write_text(BASE_POLICY_SOURCE + "\nPolicy.act = None\n")
    assert "another base policy" in wandersplat(*score, "output.dir=changed", code=2).stderr


def test_a_curriculum_chains_checkpoints_and_resumes_after_a_kill(wandersplat, background, gn_data, tmp_path):
    pytest.importorskip("stable_baselines3")
    (tmp_path / "scenes.txt").write_text("0000_839920\n0001_839921\n")
    flags = ("--scene-list=scenes.txt", "--base-out=stages", "--per-scene-timesteps=640", "--num-envs=2")
    overrides = ("exp_config=configs/gn_bench/interiorgs/test_seen.yaml", "task=point_goal", "train.save_every=64")
    command = ("curriculum", "--policy=straight", *flags, *overrides, *SMALL_TRAINING)
    assert wandersplat(*command, "--dry-run").stdout.count("640 steps to go") == 2
    assert not (tmp_path / "stages").exists()

    process = background(*command)
    wait_for_file(process, tmp_path, "stages/001_*/checkpoints/model*.zip")
    process.kill()
    process.wait()
    assert not list(tmp_path.glob("stages/001_*/model.zip"))
    output = wandersplat(*command).stdout
    assert "000_0000_839920: done" in output
    assert "640 steps to go" not in output
    final_paths = sorted(tmp_path.glob("stages/*/model.zip"))
    assert [read_residual_metadata(path).step_count for path in final_paths] == [640, 1280]


def test_terminated_imitation_saves_a_policy_that_benchmark_runs_by_name(wandersplat, background, results, tmp_path):
    process = background("imitate", "--name", "mine", "--flats", 1, "--rounds", 10_000, "--num-envs", 1)
    wait_for_file(process, tmp_path, "checkpoints/mine_*/round_*.safetensors")
    process.terminate()
    assert process.wait() == 130, process.stderr.read()
    metadata, _ = read_recurrent_checkpoint(tmp_path / "checkpoints/mine.safetensors")
    assert f"stopped after {metadata.round_count} rounds, 0% of the training" in process.stderr.read()

    wandersplat("benchmark", "policy=mine", "scene_id=flat_1", "env.max_steps=3")
    assert results()["rules"]["width"] == 64
    assert results()["summary"]["num_policy_errors"] == 0
    rejected = wandersplat("benchmark", "policy=mine", "scene_id=flat_1", *SMALL_IMAGES, "output.dir=other", code=2)
    assert "trained with env.height=64" in rejected.stderr


def test_samples_hold_the_policys_images_and_assisted_runs_have_no_score(wandersplat, gn_data, tmp_path):
    add_policy(tmp_path, "saver", IMAGE_SAVING_POLICY_SOURCE)
    arguments = ("--policy=saver", "--end-idx=2", *SMALL_IMAGES)
    wandersplat("evaluate", "--dagger", "--result-dir=unassisted", *arguments)
    lines = [line for path in tmp_path.glob("unassisted/*/sample.json") for line in path.read_text().splitlines()]
    samples = [json.loads(line) for line in lines]
    assert [sample["step_idx"] for sample in samples] == [0, 1, 2, 3] * 2
    for sample in samples:
        policy_image = Image.open(tmp_path / f"{sample['episode_id']}-{sample['step_idx']}.png")
        np.testing.assert_array_equal(Image.open(tmp_path / sample["input"]["image_paths"][0]), policy_image)
        assert sample["gt_true_pair"]["output"]["vlnce"].count("<") == 8

    output = wandersplat("collect", "--dagger-teacher-share=1", "--result-dir=assisted", *arguments).stdout
    assert "expert intervened in 2" in output
    assert "SPL" not in output
    assert not (tmp_path / "assisted/log").exists()
    assert all(
        summary["success"] and summary["teacher_helped"] for summary in read_summaries(tmp_path / "assisted").values()
    )
    assert "not the policy's" in wandersplat("results", "assisted", code=2).stderr


def test_a_servers_states_become_lerobot_episodes(wandersplat, gn_data, tmp_path):
    with run_mock_server(lambda *_: {"actions": np.zeros((1, 3))}) as port:  # Each reply is a continuous stop.
        flags = (f"--server-port={port}", "--end-idx=1", "--dagger-output-root=data set")
        wandersplat("collect", *flags, "env.max_steps=4", *SMALL_IMAGES)
    root = tmp_path / "data set"
    info = json.loads((root / "meta/info.json").read_text())
    episode_lines = (root / "meta/episodes.jsonl").read_text().splitlines()
    assert (info["total_episodes"], info["total_frames"]) == (3, 198)
    assert json.loads(episode_lines[2])["query_step"] == 3

    path_fields = {"episode_chunk": 0, "episode_index": 2, "video_key": "observation.images.rgb"}
    table = pq.read_table(root / info["data_path"].format(**path_fields))
    extrinsics = np.array(table["observation.camera_extrinsic"].to_pylist())
    assert np.allclose(np.linalg.det(extrinsics), 1)
    assert np.allclose(extrinsics[:, 2, 3], 1.3)
    translations_m = np.diff(extrinsics[33:, :3, 3], axis=0)
    forward_distance_m = (translations_m * extrinsics[33:-1, :3, 2]).sum()
    assert forward_distance_m > 0.95 * np.linalg.norm(translations_m, axis=1).sum() > 1
    with av.open(root / info["video_path"].format(**path_fields)) as video:
        assert len(list(video.decode())) == len(extrinsics) == 66
