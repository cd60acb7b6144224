"""The selection of perturbations, and the paired comparison."""

import json

import numpy as np
import pytest
from sim.scene_fixtures import SIMULATION
from typer.testing import CliRunner

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.evaluation.perturbations import PERTURBATIONS, select_perturbation
from wandersplat.noise.config import CameraNoiseConfig
from wandersplat.runs.comparison import find_differences
from wandersplat.sim.config import PRESETS
from wandersplat.utils.config_parser import dump_config

SHORT_SIMULATION = SIMULATION.apply_overrides({"env.max_steps": 8, "start_heading": "dataset"})


class MarkerPolicy:
    """Moves forward while the red marker at the centre of the depth image is measured."""

    capabilities = ws.PolicyCapabilities(context_size=0, needs_depth=True)
    identity = "marker"
    query_count = 0

    def reset(self, session_id):
        pass

    def act(self, observation):
        self.query_count += 1
        return ws.Action(vx=4.0 * bool(observation["depth"][9, 16] > 0))


def test_each_noise_field_belongs_to_one_perturbation():
    names = [name for perturbation in PERTURBATIONS.values() for name in perturbation.noise_values]
    assert sorted(names) == sorted(vars(CameraNoiseConfig()))


@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_each_perturbation_changes_the_config_and_can_be_removed(preset):
    assert select_perturbation(preset, "none") == preset
    combined = select_perturbation(preset, "all")
    configs = [select_perturbation(preset, name) for name in PERTURBATIONS]
    assert all(configs.count(config) == 1 and config != preset for config in configs)
    assert [select_perturbation(combined, name) for name in PERTURBATIONS] == configs
    assert select_perturbation(combined, "none") == preset


def test_configured_values_replace_the_standard_ones():
    sensors = {"rear": {"type": "camera", "noise": {"read_noise": 0.3}}, "top": {"type": "camera"}}
    sensors["top"]["model"] = "equirectangular"
    config = SIMULATION.apply_overrides({"robot.sensors": sensors, "robot.actuation_noise": "pyrobot"})
    baseline = select_perturbation(config, "none")

    def list_changed_keys(name):
        differences = find_differences(dump_config(baseline), dump_config(select_perturbation(config, name)))
        return [text.split()[0].removeprefix("robot.") for text in differences]

    assert list_changed_keys("sensor_noise") == ["sensors.rear.noise"]
    assert select_perturbation(config, "sensor_noise").robot.sensors["rear"].noise == CameraNoiseConfig(read_noise=0.3)
    assert list_changed_keys("actuation") == ["actuation_noise"]
    assert select_perturbation(config, "actuation").robot.actuation_noise.type == "pyrobot"
    assert list_changed_keys("intrinsics") == ["sensors.camera.noise", "sensors.rear.noise"]


def test_report_pairs_the_runs_and_resumes_them(data):
    # The marker is at x = 6, so the policy stops at x = 3.6, which is within the radius of only the first goal.
    simulation = SHORT_SIMULATION.apply_overrides(
        {"robot.sensors.camera": {"depth_method": "surface", "noise": {"min_depth_m": 2.5}}}
    )
    policy = MarkerPolicy()
    options = {**data, "simulation": simulation, "perturbations": ["depth_range", "depth_quantization"]}
    report = ws.evaluate_robustness(policy, **options | {"episodes": iter(data["episodes"])})
    assert report.baseline.run.summary.success_rate == 1
    assert report.estimate_differences("depth_quantization")["success_rate"] == (0, 0, 0)
    difference = report.estimate_differences("depth_range")["success_rate"]
    assert difference.mean == pytest.approx(-2 / 3)
    assert difference.low < difference.mean < difference.high
    row = report.create_table()[2]
    assert [*row[:2], *row[-2:]] == ["depth_range", "33.3", "2", "0"]

    query_count = policy.query_count
    assert ws.evaluate_robustness(policy, **options).create_table() == report.create_table()
    assert policy.query_count == query_count
    with pytest.raises(ws.InputError, match="seed"):
        ws.evaluate_robustness(policy, seed=1, **options)


def test_unknown_perturbation_is_rejected_before_any_run(data, tmp_path):
    with pytest.raises(ws.InputError, match=r"'motion_blurr'.*motion_blur"):
        ws.evaluate_robustness(MarkerPolicy(), perturbations=["motion_blurr"], **data)
    assert not (tmp_path / "out").exists()


def test_command_skips_camera_noise_for_a_policy_without_images(data):
    from wandersplat.datasets import wanderland

    vertices_m = np.array([[0, 0, 0], [8, 0, 0], [8, 8, 0], [0, 8, 0]], float)
    wanderland.write_scene("scene.usdz", data["scenes"][0].splats, vertices_m, np.array([[0, 1, 2], [0, 2, 3]]))
    wanderland.write_episodes("episodes.json", data["episodes"])
    overrides = "policy=straight env.scene=scene.usdz env.episodes_json=episodes.json runner.in_process=true"
    result = CliRunner().invoke(app, ["robustness", *overrides.split(), "--format", "json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    summary = json.loads(result.stdout)
    assert list(summary["perturbed"]) == ["actuation", "action_latency", "observation_latency", "odometry", "all"]
    assert len(summary["skipped"]) == len(PERTURBATIONS) - 4
    for name in ("actuation", "all"):
        mean_change_m = summary["perturbed"][name]["differences"]["trajectory_length"][0]
        lengths_m = [scores["trajectory_length"] for scores in (summary["baseline"], summary["perturbed"][name])]
        assert mean_change_m == pytest.approx(lengths_m[1] - lengths_m[0])
        assert mean_change_m != 0
    assert ws.load_run("results/straight-robustness/odometry").header.simulation["robot"]["odometry"]["type"] == "wheel"
