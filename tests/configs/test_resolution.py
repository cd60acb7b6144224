import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from wandersplat.configs.resolution import resolve_config, resolve_named_policy
from wandersplat.configs.schema import (
    EpisodeSamplingConfig,
    EvaluationConfig,
    ReportConfig,
    SceneConfig,
    ServeConfig,
    SplitSamplingConfig,
    TrainingConfig,
    VideoRenderConfig,
)
from wandersplat.sim.config import PRESETS
from wandersplat.sim.tasks.base import TaskConfig
from wandersplat.sim.tasks.point_goal import PointGoalConfig
from wandersplat.utils.errors import InputError

EXPERIMENT = "exp_config=configs/gn_bench/interiorgs/test_seen.yaml"
NAMESPACE_TARGET = "_target_: types.SimpleNamespace"


def resolve_overrides(overrides, root_class=EvaluationConfig, **options):
    return resolve_config(root_class, overrides.split(), **options)


def assert_one_line_error(overrides, message, root_class=EvaluationConfig, **options):
    with pytest.raises(InputError, match=message) as raised:
        resolved = resolve_overrides(overrides, root_class, **options)
        if resolved.policy:
            resolved.policy()
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_overrides_reach_the_runner_the_simulation_and_the_policy():
    resolved = resolve_overrides(
        "policy=constant_forward policy.vx_const=0.8 runner.num_envs=64 "
        "env.device=cpu env.max_steps=50 task=instruction"
    )
    assert resolved.config.runner.num_envs == 64
    assert resolved.config.device == "cpu"
    assert resolved.config.simulation.max_steps == 50
    assert resolved.config.simulation.rules.task == "instruction"
    assert resolved.policy().vx_const == 0.8


def test_default_simulation_is_the_wanderland_preset():
    simulation = resolve_overrides("policy=random").config.simulation
    rules = simulation.rules
    assert simulation == PRESETS["wanderland"]
    assert (rules.dt, rules.camera_height_m, rules.body.radius_m, rules.body.climb_m) == (0.1, 1.2, 0.2, 0.25)
    assert (rules.camera.width, rules.camera.height, rules.camera.focal_px) == (640, 360, pytest.approx(320))


@pytest.mark.parametrize(
    "overrides",
    [
        "dataset.split=a.parquet",
        EXPERIMENT,
        "env.scene=interior env.episodes_json=e.json",
        "env.usd_path=interior env.episodes_json=e.json",
        "+dataset.split=${oc.select:absent,a.parquet}",
    ],
)
@pytest.mark.parametrize("root_class", [EvaluationConfig, TrainingConfig])
def test_dataset_selects_its_preset_unless_rules_is_explicit(overrides, root_class, write_files):
    write_files({"interior/occupancy.json": "{}"})
    assert resolve_overrides(f"policy=straight {overrides}", root_class).config.simulation == PRESETS["gn_bench"]
    simulation = resolve_overrides(f"policy=straight {overrides} rules=wanderland", root_class).config.simulation
    assert simulation.rules.task == "point_goal"


def test_split_in_a_policy_yaml_selects_its_preset(write_policy_yaml):
    write_policy_yaml("# @package _global_\npolicy: {_target_: a.B, dt: '${env.dt}'}\ndataset: {split: a.parquet}")
    resolved = resolve_overrides("policy=mine")
    assert resolved.config.simulation == PRESETS["gn_bench"]
    assert resolved.policy.settings["dt"] == 0.2


def test_precedence_rises_from_policy_yaml_through_experiment_and_flags_to_overrides(write_policy_yaml):
    write_policy_yaml("# @package _global_\npolicy: {_target_: a.B, gain: 1}\nenv: {width: 1, height: 1, dt: 1}")
    flags = {"env.height": 3, "env.max_steps": 3, "policy.gain": 3, "output.dir": "${seed}", "seed": None}
    resolved = resolve_overrides(f"policy=mine {EXPERIMENT} robot.sensors.camera.height=4 policy.gain=4", flags=flags)
    rules = resolved.config.simulation.rules
    assert (rules.dt, rules.width, rules.max_steps, rules.height) == (1, 480, 3, 4)
    assert resolved.policy.settings["gain"] == 4
    assert resolved.config.output.dir == "${seed}"


def test_flat_and_nested_keys_interpolate_to_the_same_value(write_policy_yaml):
    references = ["env.body_radius_m", "robot.body.radius_m", "env.dt", "seed", "env.device", "env.task"]
    write_policy_yaml(yaml.safe_dump({"_target_": "a.B", "values": [f"${{{key}}}" for key in references]}))
    for key in ("env.body_radius_m", "robot.body.radius_m"):
        resolved = resolve_overrides(f"policy=mine {key}=0.3 seed=7 task=instruction")
        assert resolved.config.simulation.robot.body.radius_m == 0.3
        assert resolved.policy.settings["values"] == [0.3, 0.3, 0.1, 7, "auto", "instruction"]


def test_registered_task_and_added_sensor_take_their_own_fields(monkeypatch):
    @dataclass(frozen=True, kw_only=True)
    class PatrolConfig(PointGoalConfig):
        type = "patrol"
        lap_count: int = 1

    monkeypatch.setitem(TaskConfig.registry._entries, "patrol", PatrolConfig)
    overrides = "policy=random task.lap_count=3 task=patrol robot.sensors.rear=camera +robot.sensors.rear.width=32"
    simulation = resolve_overrides(overrides).config.simulation
    assert simulation.task == PatrolConfig(lap_count=3)
    assert simulation.robot.sensors["rear"].width == 32
    assert_one_line_error("policy=random task=patrol task.lap_cont=3", r"Did you mean task.lap_count\?")


@pytest.mark.parametrize("text", ["1_839920", "0007", "1e5", "1.50", "true", "null", "-a_B", "nan"])
def test_id_stays_as_typed(text):
    assert resolve_overrides(f"policy=random scene_id={text}").config.selection.scene_ids == (text,)


@pytest.mark.parametrize(
    "path", ["my scans/é.usdz", "a,b/c", "lr=3/x", "[old]/x (2)", "it's/x", "{a}/#1", "C:\\data\\", "場所/x", "5$/x"]
)
def test_path_needs_no_quoting(path):
    resolved = resolve_config(EvaluationConfig, ["policy=random", f"env.usd_path={path}", f"+policy.checkpoint={path}"])
    assert resolved.dataset_keys == {"env.scene": path}
    assert resolved.policy.settings["checkpoint"] == path


def test_hydra_quoting_lists_deletion_and_interpolation_work():
    resolved = resolve_overrides(
        "policy=random scene_id='0007' output.dir=runs/${scene_id} +policy.sizes=[1,2] ~policy.vx_max"
    )
    assert resolved.config.output.dir == "runs/0007"
    assert resolved.policy.settings["sizes"] == [1, 2]
    assert "vx_max" not in resolved.policy.settings


def test_training_takes_open_ppo_arguments_and_reward_weights():
    train = resolve_overrides("policy=random +train.ppo.ent_coef=0.1 train.reward.time=0", TrainingConfig).config.train
    assert train.ppo["ent_coef"] == 0.1
    assert train.ppo["n_steps"] == 128
    assert train.reward.time == 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "add policy=NAME"),
        ("policy=orcale", r"Did you mean oracle\?"),
        ("policy=random runner.num_env=3", r"Did you mean runner.num_envs\?"),
        ("policy=random max_steps=3", r"Did you mean env.max_steps\?"),
        ("policy=random +env.max_step=3", r"Did you mean env.max_steps\?"),
        ("policy=random robot.body.radius=3", r"Did you mean robot.body.radius_m\?"),
        ("policy=random dataset.subsett=3", r"Did you mean dataset.subset\?"),
        ("policy=constant_forward policy.vx_cont=1", r"Did you mean policy.vx_const\?"),
        ("policy=constant_forward policy.vx_const=0,8", "vx_const"),
        ("policy=constant_forward policy.context_size=-1", "context_size is -1"),
        ("policy=random env.max_steps=many", "env.max_steps"),
        ("policy=random env.width=0", "env.width"),
        ("policy=random env.dt=nan", "dt is nan"),
        ("policy=random runner.num_envs=0", "num_envs is 0"),
        ("policy=random runner.query_every_n=0", "query_every_n is 0"),
        ("policy=random runner=3", "runner is a section"),
        ("policy=random task=pointgoal", "point_goal"),
        ("policy=random rules=mine", "wanderland"),
        ("policy=random scene_id=${nope}", "nope"),
        ("policy=random stray", "KEY=VALUE"),
        ("policy=random env.body_radius_m=0.3 robot.body.radius_m=0.3", "same field"),
        ("policy=random task=instruction env.task=instruction", "same field"),
        ("policy=random env.scene=a env.usd_path=a", "same field"),
        ("policy=remote policy.ports=[1] runner.num_gpus=2", "ports"),
    ],
)
def test_invalid_override_gives_one_line_with_the_fix(overrides, message):
    assert_one_line_error(overrides, message)


@pytest.mark.parametrize(
    ("root_class", "overrides"),
    [
        (EvaluationConfig, "policy=random train.n_timesteps=5"),
        (EvaluationConfig, "policy=random video.fps=5"),
        (EvaluationConfig, "policy=random +made.up=1"),
        (EvaluationConfig, "policy=random ~made.up"),
        (EvaluationConfig, "policy=random hydra.run.dir=a"),
        (EvaluationConfig, "policy=random scene_id=a dataset.success_distance=3.5"),
        (EvaluationConfig, "policy=random scene_id=a dataset.subset_seed=1"),
        (EvaluationConfig, f"policy=random {EXPERIMENT} env.scene=a"),
        (EvaluationConfig, "policy=random dagger.teacher_share=0"),
        (EvaluationConfig, "policy=random dagger.enabled=true dagger.future_actions=4"),
        (EvaluationConfig, "policy=random output.save_media=images output.video_fps=10"),
        (EvaluationConfig, "policy=random runner.in_process=true runner.num_gpus=2"),
        (VideoRenderConfig, f"{EXPERIMENT} policy=oracle"),
        (VideoRenderConfig, f"{EXPERIMENT} runner.num_envs=2"),
        (VideoRenderConfig, f"{EXPERIMENT} env.max_steps=2"),
        (VideoRenderConfig, f"{EXPERIMENT} output.save_media=video"),
        (TrainingConfig, "policy=random output.dir=a"),
        (TrainingConfig, "policy=random runner.num_envs=2"),
        (ServeConfig, "policy=random scene_id=a"),
        (SceneConfig, "env.scene=a"),
        (SceneConfig, "seed=1"),
        (EpisodeSamplingConfig, "env.usd_path=a"),
        (EpisodeSamplingConfig, "env.width=64"),
        (SplitSamplingConfig, "env.body_radius_mm=0.5"),
        (ReportConfig, "policy.vx_max=1.5"),
        (ReportConfig, "env.max_steps=1"),
    ],
)
def test_key_without_effect_is_an_error_that_names_it(root_class, overrides):
    key = overrides.split()[-1].partition("=")[0].lstrip("+~")
    assert_one_line_error(overrides, key, root_class)


def test_key_that_an_argument_supersedes_is_an_error():
    reserved_keys = {"scene_id": "--scene-list selects the scenes"}
    assert_one_line_error("policy=random scene_id=a", "--scene-list", TrainingConfig, reserved_keys=reserved_keys)


def test_default_of_the_gn0_launcher_is_accepted_without_video():
    resolve_overrides("policy=random", flags={"output.video_fps": 5.0, "output.video_codec": "h264"})


def test_yaml_may_set_keys_of_other_commands_but_no_unknown_key(write_policy_yaml):
    text = "# @package _global_\npolicy: {_target_: a.B}\ntrain: {num_envs: 2}\noutput: {dir: a}\nenv: {width: 64}"
    write_policy_yaml(text)
    assert resolve_overrides("policy=mine").config.output.dir == "a"
    assert resolve_overrides(f"policy=mine {EXPERIMENT}", TrainingConfig).config.train.num_envs == 2
    assert resolve_overrides("policy=mine", ServeConfig).config.simulation.rules.width == 64
    write_policy_yaml(text.replace("num_envs", "num_env"))
    assert_one_line_error("policy=mine", "train.num_env in .*mine.yaml")
    write_policy_yaml(f"{text}\nrobot: {{sensors: {{camera: {{width: 64}}}}}}")
    assert_one_line_error("policy=mine", "same field")


def test_user_policy_nests_targets_from_the_working_directory_and_replaces_a_packaged_one(
    write_policy_yaml, write_files
):
    write_files({"nested_parts.py": "from types import SimpleNamespace as Part"})
    text = "_target_: nested_parts.Part\nhome: ${hydra:runtime.cwd}\narm:\n  _target_: nested_parts.Part\n  gain: 1\n"
    write_policy_yaml(text, "random.yaml")
    policy = resolve_overrides("policy=random policy.arm.gain=2").policy()
    assert policy.arm.gain == 2
    assert policy.home == str(Path.cwd())


def test_policy_yaml_may_use_a_defaults_list_and_a_byte_order_mark(write_policy_yaml):
    write_policy_yaml("size: 1", "model/small.yaml")
    write_policy_yaml("size: 2", "model/large.yaml")
    write_policy_yaml("defaults: [straight, {model: small}, _self_]\nvx_max: 0.5")
    settings = resolve_overrides("policy=mine policy/model=large").policy.settings
    assert (settings["vx_max"], settings["yaw_rate_max"], settings["model"]) == (0.5, 1.5, {"size": 2})

    write_policy_yaml("\ufeff# @package _global_\ndefaults: [override /rules: gn_bench]\npolicy: {_target_: a.B}")
    assert resolve_overrides("policy=mine").config.simulation == PRESETS["gn_bench"]


@pytest.mark.parametrize(
    "target", ["wandersplat.policies.pilot.PilotPolicy", "wandersplat.configs.trained.load_residual"]
)
def test_renamed_target_in_a_user_yaml_is_importable(target, write_policy_yaml):
    write_policy_yaml(f"{NAMESPACE_TARGET}\nbase: {{_target_: {target}, _partial_: true}}")
    assert resolve_overrides("policy=mine").policy().base.func.__name__ == target.rpartition(".")[2]


ALIAS_BOMB = "_target_: a.B\na0: &a0 [1]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]\n" for level in range(12)
)


@pytest.mark.parametrize(
    ("file_name", "text", "message"),
    [
        ("mine.yaml", "", "names no class"),
        ("mine.yaml", "policy: {_target_: a.B}", "@package _global_"),
        ("mine.yaml", "- a", "mine.yaml"),
        ("mine.yaml", "_target_: a.B\n\tx: 1", "mine.yaml.*line 2"),
        ("mine.yaml", "_target_: a.B\nx: 1\nx: 2", "duplicate key"),
        ("mine.yaml", "_target_: nowhere.B", "No module named 'nowhere'.*Check _target_"),
        ("mine.yaml", "_target_: fractions.Fraction\nspeed: 1", "speed"),
        ("mine.yaml", "_target_: a.B\nweights: ???", "policy.weights=VALUE"),
        ("mine.yaml", "_target_: a.B\napi_key: ???", "policy.api_key=VALUE"),
        pytest.param("mine.yaml", ALIAS_BOMB, "100,000 values", id="alias bomb"),
        ("mine.yaml", "_target_: a.B\nx: &x [*x]", "100,000 values"),
        ("mine.yml", "_target_: a.B", "Rename it"),
    ],
)
def test_invalid_policy_yaml_gives_one_line(write_policy_yaml, file_name, text, message):
    write_policy_yaml(text, file_name)
    assert_one_line_error("policy=mine", message)


@pytest.mark.parametrize("line", ['api_key: "made-up-1', "api_key: made-up-1: a", "api_key: made-up-1${", "api_key: 1"])
def test_config_error_quotes_no_credential(write_policy_yaml, line):
    write_policy_yaml(f"_target_: a.B\n{line}\napi_key: made-up-1")
    assert "made-up" not in assert_one_line_error("policy=mine", "mine.yaml")


def test_stored_settings_hold_no_credentials_and_no_nan(write_policy_yaml, monkeypatch):
    monkeypatch.setenv("MY_LOGIN", "made-up")
    write_policy_yaml("_target_: a.B\nlogin: ${oc.env:MY_LOGIN}\nhf_token: abc\nmax_tokens: 5\nfar: .inf")
    stored_settings = resolve_overrides("policy=mine").policy.compute_identity().policy_settings
    assert list(stored_settings.values()) == ["a.B", "${oc.env:MY_LOGIN}", "(hidden)", 5, "inf"]


def test_shown_settings_have_every_used_key_and_no_credential():
    shown = yaml.safe_load(resolve_overrides("policy=random env.width=64 +policy.api_key=abc").format_settings())
    assert shown["env"]["width"] == shown["robot"]["sensors"]["camera"]["width"] == 64
    assert shown["env"]["device"] == "auto"
    assert shown["runner"]["num_envs"] == 16
    assert shown["dataset"]["start_idx"] == 0
    assert shown["policy"]["api_key"] == "(hidden)"
    assert "train" not in shown


def test_policy_factory_for_the_api_takes_literal_settings(write_policy_yaml):
    write_policy_yaml(f"{NAMESPACE_TARGET}\ndt: ${{env.dt}}\nseed: ${{seed}}\ngain: 1")
    settings = {"gain": None, "prompt": "${name}", "path": Path("a")}
    policy = resolve_named_policy("mine", settings, {"seed": 3}, default_preset="gn_bench").get_policy()()
    assert vars(policy) == {"dt": 0.2, "seed": 3, "gain": None, "prompt": "${name}", "path": "a"}


def test_resolution_and_identity_import_neither_torch_nor_numba():
    code = """
import sys
from wandersplat.configs import resolution, run_config, schema
for name in ("remote", "citywalker", "oracle"):
    resolution.resolve_config(schema.EvaluationConfig, [f"policy={name}"]).policy.compute_identity()
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numba"} & set(modules)
