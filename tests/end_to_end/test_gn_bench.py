"""GN0's commands on generated InteriorGS scenes."""

import json
import re

import av
import numpy as np
import pytest
from end_to_end.tools import SMALL_IMAGES, add_policy, read_records, read_summaries
from PIL import Image
from policies.tiny_qwen import PROMPTS, save_tiny_qwen

EPISODE_COUNT = 24
IMAGE_POLICY_SOURCE = """
import torch
from wandersplat.policies.base import Action, PolicyCapabilities, PoseDeltas, Step

class DictPolicy:
    capabilities = PolicyCapabilities(context_size=2, holonomic=True, needs_depth=True)

    def act(self, observation):
        total = int(observation["images"].sum()) + int(observation["depth"].sum())
        if observation["session_id"].endswith("_5"):
            raise ValueError("deliberate failure")
        replies = [Action(1, 0.3, total % 7 / 7), [Step.LEFT, Step.FORWARD], PoseDeltas([(0.2, 0.1, 1)], total % 5 < 1)]
        return replies[total % 3]

    def finish(self, session_id):
        return {"session_id": session_id}

class TensorPolicy:
    capabilities = PolicyCapabilities(context_size=1, tensors=True)

    def act_batch(self, batch):
        return torch.cat([batch["images"][:, 0, 9, 9] + batch["ego_pos"] % 1, batch["ego_yaw"][:, None] - 2], 1)
"""


def read_json_results(wandersplat, path):
    return json.loads(wandersplat("results", "--path", path, "--format", "json").stdout)


def test_oracle_solves_every_reachable_episode_in_both_scorings(wandersplat, gn_data, tmp_path):
    table = wandersplat("evaluate", "--policy", "oracle", "--result-dir", "out").stdout
    assert re.search(r"oracle \(privileged\) +wandersplat +24 of 24 +0", table)
    assert re.search(r" gn0 +24 of 24", table)
    # The other goals are relocated into an enclosed region, such as a wardrobe.
    reachable = [
        summary for summary in read_summaries(tmp_path / "out").values() if summary["metrics"]["shortest_path_length"]
    ]
    assert 20 <= len(reachable) < EPISODE_COUNT
    assert all(summary["success"] and not summary["metrics"]["collisions"] for summary in reachable)

    gn0_results = read_json_results(wandersplat, "out")
    assert (gn0_results["scoring"], gn0_results["missing"]) == ("gn0", 0)
    for results in (gn0_results, gn0_results["wandersplat"]):
        assert (results["episodes"], results["without_route"]) == (EPISODE_COUNT, EPISODE_COUNT - len(reachable))
        assert results["success_count"] == results["oracle_success_count"] == len(reachable)
        assert results["spl_total"] >= 0.95 * len(reachable)

    # A directory of GN0's has only the logs.
    (tmp_path / "logs_only").mkdir()
    (tmp_path / "out/log").rename(tmp_path / "logs_only/log")
    log_results = read_json_results(wandersplat, "logs_only")
    assert (log_results["scoring"], log_results["missing"]) == ("gn0", None)
    for key in ("trajectory_length", "navigation_error", "oracle_success", "success_rate", "spl"):
        assert log_results[key] == gn0_results[key]


@pytest.mark.parametrize(("class_name", "exit_code"), [("DictPolicy", 1), ("TensorPolicy", 0)])
def test_served_policy_gives_the_records_of_a_local_one(
    wandersplat, background, gn_data, tmp_path, class_name, exit_code
):
    add_policy(tmp_path, "image_policy", IMAGE_POLICY_SOURCE, f"_target_: image_policy.{class_name}")
    server = background("serve", "policy=image_policy", "--port", 0)
    port = server.stdout.readline().rpartition(":")[2].strip()
    arguments = ["--end-idx", 12, *SMALL_IMAGES, "env.max_steps=15"]
    wandersplat("evaluate", "--policy", "image_policy", "--result-dir", "local", *arguments, code=exit_code)
    wandersplat("evaluate", "--server-port", port, "--result-dir", "served", *arguments, code=exit_code)
    assert len(read_records(tmp_path / "local")) == 12
    assert read_records(tmp_path / "local") == read_records(tmp_path / "served")


def test_media_are_saved_as_images_or_videos(wandersplat, gn_data, tmp_path):
    for media_type in ("images", "video"):
        flags = ["--result-dir", media_type, "--save-media", media_type, "--end-idx", 2]
        wandersplat("evaluate", "--policy", "oracle", *flags, *SMALL_IMAGES)
    summaries = read_summaries(tmp_path / "images").values()
    assert len(summaries) == 2
    for summary in summaries:
        session_id = f"{summary['scene_id']}_{summary['episode_id']}"
        frame_count = summary["num_steps"] + 1
        assert Image.open(tmp_path / f"images/{session_id}/image/rgb/{frame_count - 1}.png").size == (64, 36)
        assert len(list(tmp_path.glob(f"images/{session_id}/image/bev_traj/*.png"))) == frame_count
        with av.open(tmp_path / f"video/{session_id}/video/rgb.mp4") as video:
            assert len(list(video.decode())) == frame_count


def test_render_writes_only_the_missing_videos(wandersplat, gn_data, tmp_path):
    assert "3 videos written" in wandersplat("render", "--end-idx", 3, "--result-dir", "videos", *SMALL_IMAGES).stdout
    video_paths = sorted(tmp_path.glob("videos/*/*.mp4"))
    for path in video_paths:
        poses = json.loads(path.with_suffix(".poses.json").read_text())
        assert np.linalg.norm(np.diff(poses["positions_m"], axis=0), axis=1).max() <= 0.05 + 1e-9
        with av.open(path) as video:
            assert video.streams.video[0].average_rate == 10
            assert len(list(video.decode())) == len(poses["headings_rad"])

    deleted_path = video_paths.pop(0)
    deleted_path.unlink()
    modification_times_ns = [path.stat().st_mtime_ns for path in video_paths]
    assert "2 videos written" in wandersplat("render", "--end-idx", 4, "--result-dir", "videos", *SMALL_IMAGES).stdout
    assert deleted_path.exists()
    assert [path.stat().st_mtime_ns for path in video_paths] == modification_times_ns


def test_missing_scene_is_reported_and_is_evaluated_on_resume(wandersplat, gn_data, tmp_path):
    scene_directory = gn_data / "scene_datasets/InteriorGS/0001_839921"
    scene_directory.rename(tmp_path / "moved")
    process = wandersplat("evaluate", "--policy", "oracle", "--result-dir", "out", code=3)
    assert "16 of 24 scored" in process.stdout
    assert "0001_839921/occupancy.png: no such file" in process.stderr
    (tmp_path / "moved").rename(scene_directory)
    assert "24 of 24 scored" in wandersplat("evaluate", "--policy", "oracle", "--result-dir", "out").stdout


def test_model_path_selects_bae_with_prompt_v1(wandersplat, gn_data, tmp_path):
    save_tiny_qwen(tmp_path / "model_zoo/GN-BAE")
    (tmp_path / "gn0_prompts.py").write_text(PROMPTS)
    flags = ["--model-path", "model_zoo/GN-BAE", "--prompt-file", "gn0_prompts.py", "--end-idx", 10]
    table = wandersplat("evaluate", *flags, "policy.max_new_tokens=4", *SMALL_IMAGES).stdout
    assert "bae (V1) (edited prompt): 10 unparsable replies" in table
