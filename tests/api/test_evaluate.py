import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sim.scene_fixtures import create_episode

import wandersplat as ws
from wandersplat.api.reports import prepare_rerun
from wandersplat.policies.baselines import StraightPolicy


class CountingPolicy(StraightPolicy):
    def __init__(self, identity=None):
        super().__init__()
        self.identity = identity
        self.session_ids = []

    def reset(self, session_id):
        self.session_ids.append(session_id)


def test_a_policy_object_is_scored_and_the_run_loads_again_without_any_output(data, capfd):
    reported = []
    run = ws.evaluate(CountingPolicy(), **data, on_episode=reported.append)
    assert (run.summary.success_rate, run.summary.scored, run.label) == (1, "3 of 3 scored", "CountingPolicy")
    assert ws.load_run("out").summary == run.summary
    assert sorted(episode.key for episode in reported) == [episode.key for episode in run.episodes]
    assert run.read_record("rooms", 2).trajectory.positions_m[-1, 0] == pytest.approx(5, abs=0.11)
    assert {"goal", "ego_pos"} <= set(run.policy_metadata.policy_inputs)
    assert "images" not in run.policy_metadata.policy_inputs
    assert capfd.readouterr() == ("", "")


def test_a_policy_object_resumes_only_with_the_same_identity_or_tag(data):
    ws.evaluate(CountingPolicy("v1"), **data | {"episodes": data["episodes"][:2]})
    policy = CountingPolicy("v1")
    assert ws.evaluate(policy, **data).summary.num_episodes == 3
    assert policy.session_ids == ["rooms_2"]
    with pytest.raises(ws.InputError, match="policy_identity was"):
        ws.evaluate(CountingPolicy("v2"), **data)

    data["output_directory"] = "anonymous"
    ws.evaluate(CountingPolicy(), **data)
    with pytest.raises(ws.InputError, match="no `identity` and no policy_tag"):
        ws.evaluate(CountingPolicy(), **data)

    data["output_directory"] = "tagged"
    for _ in range(2):
        ws.evaluate(CountingPolicy(), **data, policy_tag="a")
    with pytest.raises(ws.InputError, match="policy_tag was"):
        ws.evaluate(CountingPolicy(), **data, policy_tag="b")


def test_a_resume_rejects_another_scene_config_or_episode(data):
    ws.evaluate(CountingPolicy("v1"), **data)
    (scene,) = data["scenes"]
    changes = {
        "data of scene rooms has changed": {
            "scenes": [replace(scene, splats=replace(scene.splats, sh=-scene.splats.sh))]
        },
        "episode 0 of rooms has changed": {"episodes": [create_episode(goal=(3.5, 5), id=0)]},
        "rules.dt was 0.1": {"simulation": {"env.dt": 0.2}},
        "max_speed_mps was 5.0": {"simulation": {"env.max_speed_mps": 1}},
        "query_every_n was 1": {"runner": {"query_every_n": 2}},
    }
    for message, arguments in changes.items():
        with pytest.raises(ws.InputError, match=message):
            ws.evaluate(CountingPolicy("v1"), **data | arguments)


def test_limited_steps_are_counted_in_the_results(data):
    class FastPolicy:
        capabilities = ws.PolicyCapabilities(context_size=0)

        def act(self, observation):
            return ws.Action(vx=100)

    run = ws.evaluate(FastPolicy(), **data)
    step_lengths_m = np.diff(run.read_record("rooms", 2).trajectory.positions_m[:, 0])
    assert step_lengths_m == pytest.approx(0.5)
    assert run.summary.num_limited_steps == sum(episode.num_steps for episode in run.scored_episodes) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": {"split": "a.parquet"}}, "either"),
        ({"episodes": []}, "at least one"),
        ({"episodes": [replace(create_episode(), scene_id="other")]}, "not in `scenes`"),
        ({"scenes": ["scan.ply"]}, "load_scene"),
        ({"simulation": "gn"}, "wanderland, gn_bench"),
        ({"simulation": {"env.widht": 3}}, "Unknown config key"),
        ({"runner": {"num_env": 3}}, "Did you mean runner.num_envs"),
        ({"runner": {"procs_per_gpu": 2}}, "runs in this process"),
        ({"policy_settings": {"vx_max": 1}}, "by name"),
        ({"exporters": ["vidoe"]}, "Did you mean video"),
    ],
)
def test_invalid_arguments_are_rejected_before_anything_is_written(data, arguments, message):
    with pytest.raises(ws.InputError, match=message):
        ws.evaluate(StraightPolicy(), **data | arguments)
    assert not list(Path().iterdir())


def test_exporters_write_one_frame_for_each_state(data):
    run = ws.evaluate(StraightPolicy(), **data, simulation={"env.width": 16, "env.height": 8}, exporters=["images"])
    for episode in run.scored_episodes:
        assert len(list(Path("out", episode.session_id, "image/rgb").iterdir())) == episode.num_steps + 1


def test_a_script_without_a_main_guard_scores_a_named_policy_on_a_scan_and_the_command_reports_on_it(tmp_path):
    script = """
import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.splats.ply_writer import write_compressed_ply
from pathlib import Path

apartment = generate("flat", seed=2, num_gaussians=20_000, size_m=(6, 6), sh_degree=0)
write_compressed_ply(Path("scan.ply"), apartment.splats)
scene = ws.load_scene("scan.ply", up="+z")
episodes = ws.sample_episodes(scene, count=4, length_m=(1.5, 4))
print(ws.evaluate("oracle", scenes=[scene], episodes=episodes, policy_settings={"speed": 1.0}).summary.success_rate)
try:
    ws.evaluate("oracle", scenes=[scene], episodes=episodes, simulation={"env.body_radius_m": 0.3})
except ws.InputError as error:
    print(error)
"""
    (tmp_path / "script.py").write_text(script)
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "check": True}
    success_rate, error = subprocess.run([sys.executable, "script.py"], **options).stdout.splitlines()
    assert success_rate == "1.0"
    assert "built for another body" in error
    assert json.loads((tmp_path / "results/oracle/run.json").read_text())["policy_settings"]["speed"] == 1.0
    command = [sys.executable, "-m", "wandersplat", "report", "--path", "results/oracle", "--no-pictures"]
    assert "warning" not in subprocess.run(command, **options).stderr


def test_a_named_policy_supplies_config_values_and_arguments_override_them(data):
    yaml_path = Path("configs/benchmark/policy/mine.yaml")
    yaml_path.parent.mkdir(parents=True)
    yaml_path.write_text(
        "# @package _global_\nseed: 7\nenv: {dt: 0.5, max_steps: 2}\nrunner: {query_every_n: 2}\npolicy:\n"
        "  _target_: wandersplat.policies.baselines.ConstantForwardPolicy\n  context_size: 0\n  vx_const: ${env.dt}\n"
    )
    run = ws.evaluate("mine", **data, runner={"in_process": True})
    assert (run.header.seed, run.header.query_every_n) == (7, 2)
    assert run.summary.path_length_mean == pytest.approx(2 * 0.5 * 0.5)

    data["output_directory"] = "overridden"
    runner = {"in_process": True, "query_every_n": 1}
    run = ws.evaluate("mine", **data, runner=runner, simulation={"env.dt": 0.3}, seed=0)
    assert (run.header.seed, run.header.query_every_n) == (0, 1)
    assert run.summary.path_length_mean == pytest.approx(2 * 0.3 * 0.3)


def test_of_two_concurrent_calls_with_unidentified_policies_only_one_runs(data):
    class OvertakenPolicy(CountingPolicy):
        def prepare(self, rules, query_every_n):
            if self is slower_policy:
                ws.evaluate(OvertakenPolicy(), **data)

    slower_policy = OvertakenPolicy()
    with pytest.raises(ws.InputError, match="no `identity` and no policy_tag"):
        ws.evaluate(slower_policy, **data)
    assert slower_policy.session_ids == []


def test_a_rerun_does_not_replace_a_python_policy_by_the_yaml_of_the_same_name(data):
    def oracle():
        return StraightPolicy()

    run = ws.evaluate(oracle, **data, runner={"in_process": True})
    with pytest.raises(ws.InputError, match="the Python object oracle"):
        prepare_rerun(run, "0", [])


def test_a_replacement_worker_does_not_load_weights_that_changed_during_the_run(data):
    Path("crashing.py").write_text(
        "import os\nfrom wandersplat import PolicyCapabilities\n"
        "class Policy:\n"
        "    capabilities = PolicyCapabilities(context_size=0)\n"
        "    def __init__(self, weights): pass\n"
        "    def act(self, observation):\n"
        "        os.system('echo new > weights.pt')\n"
        "        os._exit(1)\n"
    )
    Path("weights.pt").write_text("old")
    Path("configs/benchmark/policy").mkdir(parents=True)
    Path("configs/benchmark/policy/crashing.yaml").write_text("_target_: crashing.Policy\nweights: weights.pt\n")
    with pytest.raises(ws.InputError, match=r"weights\.pt has changed"):
        ws.evaluate("crashing", **data)
