import pytest
import yaml
from typer.testing import CliRunner

from wandersplat.cli.main import app
from wandersplat.utils.config_parser import flatten_mapping
from wandersplat.utils.errors import InputError


def show_settings(arguments):
    result = CliRunner().invoke(app, [*arguments.split(), "--show-settings"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return flatten_mapping(yaml.safe_load(result.output))


def test_flags_set_their_keys_and_overrides_take_precedence():
    settings = show_settings(
        "collect --server-ports 8000,8001 --num-gpus 2 --stall-patience 4 --enable-stall-recovery --result-dir 1e5 "
        "--remote-stop-eps 0.5 --no-dagger-stuck-rescue --save-media video --remote-video-fps 9 --end-idx 3 "
        "--wam-trace-mode none --wam-rollout-base-seed 0 dataset.end_idx=5"
    )
    expected = {
        "policy.ports": [8000, 8001],
        "policy.stop_eps": 0.5,
        "runner.num_gpus": 2,
        "env.stuck_steps": 5,
        "env.stall_recoveries": 2,
        "output.dir": "1e5",
        "output.video_fps": 9,
        "dagger.enabled": True,
        "dagger.stuck_rescue": False,
        "dataset.end_idx": 5,
    }
    assert {key: settings[key] for key in expected} == expected


def test_model_path_selects_bae_with_prompt_v1():
    settings = show_settings("evaluate --model-path 0007")
    assert settings["policy._target_"].endswith("BaePolicy")
    assert settings["policy.model"] == "0007"
    assert settings["policy.prompt_type"] == "V1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--policy oracle --server-port 8001", "policy.port"),
        ("--dagger-output-root out", "DAgger is off"),
        ("--subset-seed 1", "dataset.subset"),
        ("--server-ports 8000,x", "--server-ports"),
        ("--server-ports 8000 --server-port 8001", "--server-port has no effect"),
        ("--wam-trace-mode sidecar", "--wam-trace-mode is 'sidecar'"),
        ("--wam-rollout-base-seed 7", "--wam-rollout-base-seed is 7"),
        ("--exp-config configs/gn_bench/interiorgs/test_seen.yaml env.scene=a", "env.scene"),
    ],
)
def test_flag_that_is_invalid_or_has_no_effect_is_an_error(arguments, message):
    with pytest.raises(InputError, match=message):
        show_settings(f"evaluate {arguments}")
