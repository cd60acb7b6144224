"""`robot=NAME`: its files, its precedence, and what is stored."""

import json
import re
from pathlib import Path

import pytest
from sim.scene_fixtures import create_episode, create_two_room_scene

import wandersplat as ws
from wandersplat.api.runs import read_comparable_scores
from wandersplat.configs import schema
from wandersplat.configs.resolution import resolve_config
from wandersplat.policies.checkpoints import ResidualMetadata
from wandersplat.policies.training_conditions import (
    get_default_residual_values,
    get_required_residual_values,
    get_resumed_residual_values,
    validate_training_conditions,
)
from wandersplat.sim.config import PRESETS
from wandersplat.sim.robot_files import PACKAGED_ROBOT_DIRECTORY
from wandersplat.sim.serialization import deserialize_simulation, serialize_simulation

PRESET_PATHS = sorted(PACKAGED_ROBOT_DIRECTORY.glob("*.yaml"))


@pytest.fixture
def write_robot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(text, name="rover.yaml"):
        path = Path("configs/robot", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write_file


@pytest.mark.parametrize("path", PRESET_PATHS, ids=lambda path: path.stem)
@pytest.mark.parametrize("preset", PRESETS)
def test_preset_survives_storage(path, preset):
    config = PRESETS[preset].apply_overrides(
        {"robot": path.stem, "robot.odometry": "wheel", "robot.actuation_noise": "pyrobot"}
    )
    assert config.robot.name == path.stem
    assert deserialize_simulation(*json.loads(json.dumps(serialize_simulation(config)))) == config


@pytest.mark.parametrize("path", PRESET_PATHS, ids=lambda path: path.stem)
def test_every_figure_of_a_preset_has_a_source_or_is_marked_as_assumed(path):
    is_section_assumed = False
    for line in path.read_text().splitlines():
        if re.match(r" {0,2}\w+:( +#.*)?$", line):
            is_section_assumed = "assumed" in line
        elif re.match(r" +\w+: [-\[\d]", line):
            assert is_section_assumed or re.search(r"#.*(assumed|\[\w+\])", line), line


def test_user_file_extends_a_preset_of_the_same_name(write_robot):
    packaged = ws.load_robot("jackal")
    write_robot("base: jackal\ndynamics: {max_speed_mps: 5e-1}\nsensors: {lidar: null}", "jackal.yml")
    robot = ws.load_robot("jackal")
    assert (robot.dynamics.max_speed_mps, robot.dynamics.max_yaw_rate_radps) == (0.5, 4.0)
    assert (robot.body, list(robot.sensors)) == (packaged.body, ["camera"])


@pytest.mark.parametrize(
    ("text", "expected_parts"),
    [
        ("body: {radius: 0.3}", ["robot.body.radius", "radius_m"]),
        ("body: {radius_m: 7}", ["robot.body.radius_m", "7"]),
        ("body: {height_m: 0.2}", ["body.climb_m", "0.25"]),
        ("dynamics: {type: tank}", ["robot.dynamics", "'tank'"]),
        ("dynamics: {type: ackermann}", ["robot.dynamics.wheelbase_m", "required"]),
        ("dynamics: {max_acceleration_mps2: -1}", ["robot.dynamics.max_acceleration_mps2", "-1"]),
        ("actuation_noise: {multiplier: 2}", ["robot.actuation_noise.type", "pyrobot"]),
        ("action_latency_s: 100 ms", ["robot.action_latency_s", "100 ms"]),
        ("sensors: {rear: {type: camera, fx: 0}}", ["robot.sensors.rear.fx", "0"]),
        ("sensors: {rear: {width: 64}}", ["robot.sensors.rear.type", "lidar"]),
        ("sensors: {camera: {mount_height_m: -0.1}}", ["robot.sensors.camera.mount_height_m", "-0.1"]),
        ("sensors: {camera: {mount_height_m: 0}}", ["robot.sensors.camera.mount_height_m", "floor"]),
        (
            "sensors: {camera: {calibration: lens.yaml}}",
            ["robot.sensors.camera.calibration", "configs/robot/lens.yaml"],
        ),
        ("base: turtlebot", ["base", "turtlebot4"]),
        ("base: rover.yaml", ["base", "itself"]),
        ("body: {radius_m: 0.3}\nbody: {height_m: 1}", ["body", "line 2"]),
        ("- body", ["mapping"]),
        ("", ["mapping"]),
    ],
)
def test_error_names_the_file_the_key_and_the_value(write_robot, text, expected_parts):
    path = write_robot(text)
    with pytest.raises(ws.InputError) as error:
        ws.load_robot("rover")
    assert [part for part in [str(path), *expected_parts] if part not in str(error.value)] == []


def test_stored_run_cannot_select_a_file():
    rules, _ = serialize_simulation(ws.SimulationConfig())
    with pytest.raises(ws.InputError, match="not a mapping"):
        deserialize_simulation(rules, {"robot": "jackal"})


@pytest.mark.parametrize(
    "config_class",
    [schema.PolicyConfig, schema.SceneConfig, schema.SplitSamplingConfig, schema.RobotSelectionConfig],
)
def test_overrides_apply_to_the_robot_in_any_order(config_class):
    policy = ["policy=oracle"] if config_class is schema.PolicyConfig else []
    robot = resolve_config(config_class, [*policy, "env.climb_m=0.05", "robot=go2"]).config.simulation.robot
    assert (robot.name, robot.body.climb_m, robot.body.height_m) == ("go2", 0.05, 0.4)


def test_runs_of_different_robots_are_neither_resumed_nor_compared(write_robot):
    def evaluate_robot(output_directory, robot="rover"):
        return ws.evaluate(
            "straight",
            scenes=create_two_room_scene(),
            episodes=[create_episode()],
            robot=robot,
            simulation={"env.max_steps": 3},
            runner={"in_process": True},
            output_directory=output_directory,
        )

    write_robot("dynamics: {max_acceleration_mps2: 1}")
    assert evaluate_robot("first").summary.num_limited_steps == 3
    evaluate_robot("first")
    write_robot("dynamics: {max_acceleration_mps2: 2}")
    with pytest.raises(ws.InputError, match=r"robot\.dynamics\.max_acceleration_mps2"):
        evaluate_robot("first")
    with pytest.raises(ws.InputError, match='robot was "rover" and is now "jackal"'):
        evaluate_robot("first", "jackal")
    evaluate_robot("second")
    with pytest.raises(ws.InputError, match=r"robot\.dynamics\.max_acceleration_mps2"):
        read_comparable_scores([Path("first"), Path("second")])


def test_residual_checkpoint_restores_its_robot_and_resumes_with_no_other():
    config = ws.SimulationConfig().apply_overrides({"robot": "turtlebot4", "robot.action_latency_s": 0.1})
    rules, simulation = serialize_simulation(config)
    metadata = ResidualMetadata(base=None, rules=rules, simulation=simulation, seed=0, max_vx=1, max_yaw_rate=1)
    assert ws.SimulationConfig().apply_overrides(get_default_residual_values(metadata)) == config
    validate_training_conditions(get_resumed_residual_values(metadata), config, 1, Path("model.zip"))
    for key, value in {"robot.odometry": "wheel", "robot.sensors.lidar": None, "env.body_radius_m": 0.3}.items():
        changed = config.apply_overrides({key: value})
        validate_training_conditions(get_required_residual_values(metadata), changed, 1, Path("model.zip"))
        with pytest.raises(ws.InputError, match=key):
            validate_training_conditions(get_resumed_residual_values(metadata), changed, 1, Path("model.zip"))
    with pytest.raises(ws.InputError, match="turtlebot4"):
        validate_training_conditions(
            get_required_residual_values(metadata), ws.SimulationConfig(), 1, Path("model.zip")
        )
