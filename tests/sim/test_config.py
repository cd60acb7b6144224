"""`SimulationConfig`, its flat form and its stored form."""

import json
import pickle
import subprocess
import sys
from dataclasses import asdict, fields

import pytest

from wandersplat.sim.config import ENV_KEYS, PRESETS, SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.serialization import deserialize_simulation, restore_stored_defaults, serialize_simulation
from wandersplat.utils.errors import InputError

# Every field differs from its default, and every number is distinct, so that a wrong entry of ENV_KEYS is detected.
CUSTOM_RULES = Rules(
    task="instruction",
    start_heading="route",
    dt=0.3,
    width=11,
    height=12,
    hfov_deg=61,
    camera_height_m=0.7,
    near_m=0.02,
    background=0.6,
    body_radius_m=0.15,
    body_height_m=1.7,
    climb_m=0.1,
    hole_m=0.4,
    slope_deg=31,
    max_shift_m=0.9,
    motion="grid",
    slide=False,
    forward_step_m=0.35,
    turn_step_deg=10,
    max_steps=77,
    stuck_steps=9,
    stuck_radius_m=0.05,
    stall_recoveries=2,
)
WITH_SECOND_CAMERA = PRESETS["wanderland"].apply_overrides(
    {"robot.sensors.low": "camera", "robot.sensors.low.mount_height_m": 0.3, "env.max_speed_mps": 2}
)


def test_rules_convert_to_a_config_and_back():
    config = SimulationConfig.from_rules(CUSTOM_RULES)
    assert config.rules == CUSTOM_RULES
    assert config.robot.body == CUSTOM_RULES.body
    assert config.robot.camera.intrinsics == CUSTOM_RULES.camera
    assert set(ENV_KEYS) == {f"env.{rule.name}" for rule in fields(Rules)} | {
        "env.max_speed_mps",
        "env.pedestrian_count",
    }


def test_default_rules_are_the_wanderland_preset():
    assert SimulationConfig.from_rules(Rules()) == SimulationConfig() == PRESETS["wanderland"]
    assert PRESETS["wanderland"].get_value("env.max_speed_mps") == 5


def test_base_supplies_the_fields_that_rules_lack():
    config = SimulationConfig.from_rules(Rules(), base=PRESETS["gn_bench"])
    assert config.rules == Rules()
    assert config.get_value("env.max_speed_mps") is None


def test_changing_the_task_or_the_motion_keeps_the_other_rules():
    config = PRESETS["gn_bench"].apply_overrides({"task": "point_goal", "env.motion": "continuous"})
    assert asdict(config.rules) == asdict(PRESETS["gn_bench"].rules) | {"task": "point_goal", "motion": "continuous"}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"env.width": 0}, "width is 0"),
        ({"env.dt": float("nan")}, "dt is nan"),
        ({"env.max_speed_mps": 0}, "max_speed_mps is 0"),
        ({"robot.body.radius_m": 7}, "radius_m is 7"),
        ({"env.motion": "grid"}, "env.slide=false"),
        ({"task": "pointgoal"}, "Did you mean point_goal?"),
        ({"robot.sensors.camera.widht": 3}, "Did you mean robot.sensors.camera.width?"),
        ({"robot.sensors.camera": None}, "robot.sensors.camera must exist"),
        ({"robot.sensors.a b": "camera"}, "not an identifier"),
        ({"env.width": 8, "robot.sensors.camera.width": 8}, "another key also sets"),
        ({"env.task": "instruction", "task": "instruction"}, "another key also sets"),
        ({"task": "instruction", "env.task": "instruction"}, "another key also sets"),
    ],
)
def test_invalid_override_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        SimulationConfig().apply_overrides(overrides)


@pytest.mark.parametrize("config", [*PRESETS.values(), SimulationConfig.from_rules(CUSTOM_RULES), WITH_SECOND_CAMERA])
def test_config_survives_storage_and_pickling(config):
    rules, simulation = json.loads(json.dumps(serialize_simulation(config)))
    assert rules == asdict(config.rules)
    assert deserialize_simulation(rules, simulation) == config
    assert pickle.loads(pickle.dumps(config)) == config


def test_stored_simulation_holds_only_the_fields_that_rules_lack():
    simulation = serialize_simulation(PRESETS["wanderland"])[1]
    camera = simulation["robot"].pop("sensors")["camera"]
    assert camera["type"] == "camera"
    assert camera.keys().isdisjoint({"width", "height", "hfov_deg", "mount_height_m", "near_m"})
    robot = simulation.pop("robot")
    assert robot.keys().isdisjoint({"body", "forward_step_m", "turn_step_deg"})
    assert robot["dynamics"].items() >= {"type": "holonomic", "max_speed_mps": 5.0}.items()
    assert simulation.pop("pedestrians")["count"] == 0
    assert simulation == {
        "stall": {"use_gn0_rule": False},
        "step_limit_source": "environment",
        "distances": "horizontal",
        "renderer": {"mode": "antialiased", "background_color": None, "zenith_color": None},
    }


@pytest.mark.parametrize("preset_name", ["wanderland", "gn_bench"])  # The presets of version 0.2.0.
def test_run_without_stored_simulation_resumes_with_the_legacy_values(preset_name):
    config = PRESETS[preset_name].apply_overrides({"env.width": 64, "env.max_steps": 20})
    stored_config = deserialize_simulation(asdict(config.rules), None)
    assert stored_config.get_value("env.max_speed_mps") is None
    assert not stored_config.stall.use_gn0_rule
    assert restore_stored_defaults(config, None) == stored_config


@pytest.mark.parametrize(("preset_name", "max_speed_mps"), [("wanderland", 2.0), ("gn_bench", 5.0)])
def test_departure_from_the_preset_is_not_replaced_by_a_legacy_value(preset_name, max_speed_mps):
    config = PRESETS[preset_name].apply_overrides({"env.max_speed_mps": max_speed_mps})
    assert restore_stored_defaults(config, None).get_value("env.max_speed_mps") == max_speed_mps


def test_field_that_the_run_stores_is_not_replaced_by_a_legacy_value():
    _, stored_simulation = serialize_simulation(WITH_SECOND_CAMERA)
    assert restore_stored_defaults(PRESETS["wanderland"], stored_simulation) == PRESETS["wanderland"]


def test_config_and_policy_adapter_import_neither_torch_nor_numba():
    code = (
        "import sys, wandersplat.sim.serialization, wandersplat.sim.replay, wandersplat.policies.baselines;"
        "import wandersplat.policies.adapter; from wandersplat.sim.sensors.rig import list_withheld_keys;"
        "[list_withheld_keys(config) for config in wandersplat.sim.config.PRESETS.values()]; print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in modules
    assert not {"torch", "numba"} & set(modules)
