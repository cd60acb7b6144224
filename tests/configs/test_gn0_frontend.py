from pathlib import Path

import pytest

from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import EvaluationConfig, VideoRenderConfig
from wandersplat.sim.config import PRESETS
from wandersplat.utils.errors import InputError

EXPERIMENT_YAML = """
EVAL: {IDENTIFICATION: gs, EARLY_STOP_ROTATION: 25, EARLY_STOP_STEPS: 400, COLLECTER: {VIDEO_FPS: 30, SMOOTH_WINDOW: 9}}
TASK_CONFIG:
  ENVIRONMENT: {MAX_EPISODE_STEPS: 500, ITERATOR_OPTIONS: {SHUFFLE: true}}
  SIMULATOR: {TURN_ANGLE: 30, COLLIDABLE: true, RGB_SENSOR: {WIDTH: 200, HEIGHT: 100, HFOV: 90, TYPE: x}}
  TASK: {TYPE: VLN-v0, SUCCESS_DISTANCE: 2, SPL: {SUCCESS_DISTANCE: 2.0}}
  DATASET: {TYPE: GN_Matrix, DATA_PATH: a.json, PARQUET_PATH: "données (1)/b,${c}.parquet", SCENES_DIR: s}
"""


@pytest.mark.parametrize("split", ["train_seen", "test_seen", "test_unseen"])
def test_packaged_experiment_gives_the_gn_bench_preset(split):
    overrides = ["policy=oracle", f"exp_config=configs/gn_bench/interiorgs/{split}.yaml"]
    config = resolve_config(EvaluationConfig, overrides).config
    assert config.simulation == PRESETS["gn_bench"]
    assert config.dataset.split.name.endswith(f"_{split}.parquet")
    assert config.simulation.rules.camera.focal_px == pytest.approx(257.07, abs=0.005)


def test_gn0_experiment_is_read_unchanged_and_overrides_take_precedence():
    Path("e.yaml").write_text(EXPERIMENT_YAML, encoding="utf-8-sig", newline="\r\n")
    config = resolve_config(EvaluationConfig, ["policy=oracle", "env.turn_step_deg=10", "exp_config=e.yaml"]).config
    rules = config.simulation.rules
    assert (rules.max_steps, rules.stuck_steps, rules.turn_step_deg) == (401, 26, 10)
    assert config.simulation.step_limit_source == "evaluation"
    assert rules.camera.focal_px == pytest.approx(50)
    assert config.dataset.split == Path("données (1)/b,${c}.parquet")
    assert config.dataset.success_distance == 2
    assert resolve_config(VideoRenderConfig, ["exp_config=e.yaml"]).config.video.fps == 30


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("COLLIDABLE: true", "COLLIDABLE: false", "not supported"),
        ("DISTANCE: 2.0", "DISTANCE: 3.0", "Make them equal"),
        ("TURN_ANGLE", "TURN_ANGLES", "Did you mean TURN_ANGLE"),
        ("WIDTH: 200", "WIDTH: wide", "WIDTH is 'wide'"),
        ("HFOV: 90", "HFOV: 180", "HFOV is 180"),
        ("TASK_CONFIG:", "TASK_CONFIG: [", "Correct the YAML"),
        ("IDENTIFICATION: gs", "IDENTIFICATION: &a [*a]", "100,000 values"),
    ],
)
def test_experiment_that_would_be_misread_is_rejected(old_text, new_text, message):
    Path("e.yaml").write_text(EXPERIMENT_YAML.replace(old_text, new_text), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        resolve_config(EvaluationConfig, ["policy=oracle", "exp_config=e.yaml"])
