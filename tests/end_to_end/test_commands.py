import json
import os
import re
from pathlib import Path

import av
import numpy as np
import pytest
from end_to_end.tools import SMALL_IMAGES, add_policy

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def test_the_demo_scores_three_policies_and_renders_a_video(wandersplat, results, tmp_path):
    assert "20 of 20 scored" in wandersplat("demo", "--device", "cpu").stdout
    rates = [
        results("flat_0", f"wandersplat-demo/runs/{name}")["summary"]["success_rate"] for name in ("random", "oracle")
    ]
    assert rates[0] < 0.3 and rates[1] == 1
    assert "data:image/jpeg" in (tmp_path / "wandersplat-demo/report.html").read_text()
    with av.open(next(tmp_path.glob("wandersplat-demo/runs/straight/videos/*.mp4"))) as video:
        frames = [frame.to_ndarray(format="gray") for frame in video.decode()]
    assert len(frames) > 30 and np.abs(frames[0].astype(int) - frames[-1]).mean() > 5


def test_the_oracle_solves_a_scanned_flat_given_by_relative_paths(wandersplat, results, tmp_path, data_directory):
    directory = os.path.relpath(data_directory / "flat_1", tmp_path)
    file_keys = f"env.usd_path={directory}/scene.usdz", f"env.episodes_json={directory}/episodes.json"
    process = wandersplat("benchmark", "policy=oracle", "scene_id=flat_1", *file_keys, "output.dir=out")
    assert "6 of 6 scored" in process.stdout
    summary = results(directory="out")["summary"]
    assert summary["success_rate"] == 1 and summary["spl_mean"] >= 0.95
    assert summary["num_dataset_routes_accepted"] == 6


def test_the_policy_in_the_docs_runs(wandersplat, results, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (DOCS_DIRECTORY / "policies.md").read_text(), re.DOTALL))
    add_policy(tmp_path, "wary", blocks["python"], blocks["yaml"])
    wandersplat(*blocks["sh"].replace("=ID", "=flat_1").split()[1:], *SMALL_IMAGES, "env.max_steps=150")
    assert results()["policy_settings"]["ranger"]["clearance_m"] == 0.5
    assert results()["summary"]["num_success"] > 0


@pytest.mark.parametrize("name", ["scene.usdz", "scene_yup.usdz"])
def test_facing_plus_y_in_the_upstream_sample_the_red_wall_is_on_the_right(wandersplat, shared, tmp_path, name):
    source = """
import numpy as np
from wandersplat.policies.base import PolicyCapabilities, Step

class Policy:
    capabilities = PolicyCapabilities(context_size=1)

    def act(self, observation):
        pose = {"yaw": observation["ego_yaw"], "position": observation["ego_pos"]}
        np.savez("observation.npz", image=observation["images"][0], **pose)
        return Step.STOP
"""
    add_policy(tmp_path, "observer", source)
    start = {"episode_id": 1, "start_position": [0, 0.05, 0], "start_rotation": [0, 0, 0, 1]}
    goals = [{"position": [3.5, 0.05, 9], "radius": 1}]
    (tmp_path / "e.json").write_text(json.dumps({"episodes": [{**start, "goals": goals}]}))
    usd_key = f"env.usd_path={shared(f'samples/wanderland-usdz/{name}')}"
    wandersplat("benchmark", "policy=observer", "scene_id=sample", usd_key, "env.episodes_json=e.json")
    observation = np.load(tmp_path / "observation.npz")
    np.testing.assert_allclose([*observation["position"], observation["yaw"]], [0, 0, -1.25, -np.pi / 2], atol=0.01)
    red, green, blue = np.moveaxis(observation["image"].astype(int), 2, 0)
    is_red = red > 2 * np.maximum(green, blue) + 40
    assert is_red[:, 320:].sum() > 3000 and is_red[:, :320].sum() < 50


def test_exit_handlers_of_a_policy_run(wandersplat, tmp_path):
    source = """
from wandersplat.policies.baselines import OraclePolicy

class Policy(OraclePolicy):
    def __init__(self):
        super().__init__()
        self.log = open("mine.log", "w")
        __import__("atexit").register(self.log.close)

    def reset(self, session_id):
        print(session_id, file=self.log)
"""
    add_policy(tmp_path, "logger", source)
    wandersplat("benchmark", "policy=logger", "scene_id=flat_1")
    assert len((tmp_path / "mine.log").read_text().split()) == 6


def test_a_policy_error_keeps_its_episode_in_the_denominator(wandersplat, results, tmp_path):
    source = """
from wandersplat.policies.baselines import OraclePolicy

class Policy(OraclePolicy):
    def act(self, observation):
        if observation["session_id"] == "flat_1_2":
            raise ValueError(chr(27) + "[2J")
        return super().act(observation)
"""
    add_policy(tmp_path, "failing", source)
    process = wandersplat("benchmark", "policy=failing", "scene_id=flat_1", code=1)
    assert "episode 2: ValueError" in process.stderr and "failing.py, line 7" in process.stderr
    assert chr(27) not in process.stdout + process.stderr
    assert results()["summary"]["success_rate"] == 5 / 6


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.usd_path=missing.usdz", "missing.usdz"),
        ("env.episodes_json=missing.json", "missing.json"),
        ("runner.num_env=3", "Did you mean runner.num_envs"),
        ("env.device=tpu", "auto, cpu"),
    ],
)
def test_invalid_input_gets_one_line_and_writes_nothing(wandersplat, tmp_path, override, message):
    (line,) = wandersplat("benchmark", "policy=oracle", "scene_id=flat_1", override, code=2).stderr.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())
