import json
import re
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from wandersplat.cli.main import app
from wandersplat.configs import CONFIG_DIRECTORY_VARIABLE
from wandersplat.configs.resolution import resolve_named_policy
from wandersplat.configs.sweeps import expand_sweeps
from wandersplat.utils.config_parser import flatten_mapping
from wandersplat.utils.errors import InputError


@pytest.fixture(autouse=True)
def restore_config_directory(monkeypatch):
    monkeypatch.setenv(CONFIG_DIRECTORY_VARIABLE, "")


def run_command(arguments, exit_code=0):
    result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout


def show_config(arguments):
    return flatten_mapping(yaml.safe_load(run_command(f"{arguments} --cfg job")))


def test_short_help_works_and_no_summary_is_truncated():
    commands = run_command("-h").partition("Commands:")[2]
    assert "even while a run is in progress." in " ".join(commands.split())
    assert "..." not in commands
    assert "--wam-trace-mode" in run_command("evaluate -h")


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ("scene_id=1_839920,0007,café", ["1_839920", "0007", "café"]),
        ("scene_id='a,b','c'", ["'a,b'", "'c'"]),
        ("scene_id='a,b'", ["'a,b'"]),
        ("output.dir=a,b", ["a,b"]),
        ("seed=range(1,6,2)", ["1", "3", "5"]),
        ("seed=1,2,1", ["1", "2"]),
        ("+policy.size=[1,2],[3]", ["[1,2]", "[3]"]),
        ("policy.ports=[1,2]", ["[1,2]"]),
        ("policy=glob(*_search)", ["image_search", "object_search"]),
    ],
)
def test_sweep_syntax(text, expected_values):
    key = text.partition("=")[0]
    assert [run.overrides for run in expand_sweeps([text])] == [(f"{key}={value}",) for value in expected_values]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("seed=range(1000000000)", "more than 1,000"),
        ("seed=interval(0,1)", "list of values"),
        ("seed=range(0)", "no values"),
        ("seed=1,2 seed=3", "also set"),
    ],
)
def test_invalid_sweep_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        expand_sweeps(overrides.split())


def test_each_run_has_its_own_directory_below_the_root():
    runs = expand_sweeps([f"env.scene=../a/b.ply,..%2Fa%2Fb.ply,{'x' * 300}1,{'x' * 300}2"])
    names = {run.format_directory_name() for run in runs}
    assert len(names) == 4
    assert all("/" not in name and len(name) < 255 for name in names)


def test_sweep_stores_each_run_prints_one_table_and_continues_after_a_failed_run(write_policy_yaml, monkeypatch):
    from sim.scene_fixtures import create_episode, create_two_room_scene

    from wandersplat.api import jobs
    from wandersplat.datasets.scene import SceneSource

    source = SceneSource.from_scene(create_two_room_scene(), [create_episode(goal=(4, 5))], Path("episodes.json"))
    monkeypatch.setattr(jobs, "find_scene_sources", lambda *arguments: ([source], {}))
    write_policy_yaml("_target_: missing_module.Policy")
    arguments = "scene_id=rooms runner.in_process=true env.max_steps=2,90"
    output = run_command(f"benchmark -m policy=mine,straight {arguments}", exit_code=2)
    assert "2 of 4 runs are in results/sweep" in output
    for max_steps, success_rate in ((2, 0), (90, 100)):
        name = f"env.max_steps={max_steps},policy=straight"
        assert json.loads(Path("results/sweep", name, "run.json").read_text())["rules"]["max_steps"] == max_steps
        (row,) = [line for line in output.splitlines() if name in line]
        assert float(re.split(r"\s{2,}", row)[7].split()[0]) == success_rate
    with pytest.raises(InputError, match="add -m"):
        run_command(f"benchmark policy=straight {arguments}")


def test_named_config_composes_its_defaults_and_overrides_take_precedence(write_files):
    write_files(
        {
            "conf/base.yaml": "defaults: [policy: oracle, robot: jackal]\nenv: {max_steps: 7, dt: 0.25}\nscene_id: a",
            "conf/short.yaml": "defaults: [base, {override policy: straight}, _self_]\nenv: {max_steps: 9}\n"
            "policy: {vx_max: '${env.dt}'}\ntrain: {num_envs: 3}\nhydra: {run: {dir: ignored}}",
            "conf/policy/straight.yaml": "_target_: mine.Policy\nvx_max: 1",
        }
    )
    settings = show_config("benchmark --config-dir conf --config-name short env.dt=0.5")
    expected = {
        "policy._target_": "mine.Policy",
        "policy.vx_max": "${env.dt}",
        "robot.name": "jackal",
        "env.max_steps": 9,
        "env.dt": 0.5,
    }
    assert {key: settings[key] for key in expected} == expected
    assert show_config("train -cd conf -cn short.yaml")["train.num_envs"] == 3
    assert show_config("benchmark -cd conf -cn base policy=random")["policy._target_"].endswith("RandomPolicy")


def test_named_config_may_require_a_choice_and_its_errors_name_the_file(write_files):
    write_files({"configs/benchmark/any.yaml": "defaults:\n- policy: ???\nscene_id: a"})
    write_files({"configs/benchmark/typo.yaml": "policy: random\nenv: {max_step: 1}"})
    assert show_config("benchmark -cn any policy=oracle")["policy._target_"].endswith("OraclePolicy")
    for arguments, message in {
        "-cn any": "No policy is selected",
        "-cn typo": r"env\.max_step in .*typo\.yaml",
        "-cn anny": "Did you mean",
        "-cd missing policy=random": "not a directory",
    }.items():
        with pytest.raises(InputError, match=message):
            show_config(f"benchmark {arguments}")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("wanderland_lab.policies.citywalker.CityWalkerPolicy", "use policy=citywalker"),
        ("wanderland_lab.policies.mine.Mine", r"set _target_ to MODULE\.Mine"),
        ("ported.Mine", "replace wanderland_lab in the imports"),
    ],
)
def test_wanderland_lab_target_gets_porting_advice(write_policy_yaml, write_files, target, message):
    write_policy_yaml(f"_target_: {target}")
    write_files({"ported.py": "from wanderland_lab.policies import Policy"})
    with pytest.raises(InputError, match=message):
        resolve_named_policy("mine", {}, {}, default_preset="wanderland").get_policy()()
