"""Converts GN0's experiment YAML to our config keys. The file may also hold keys for other programs."""

import difflib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from wandersplat.sim.sensors.camera import compute_horizontal_fov_deg
from wandersplat.utils.errors import InputError
from wandersplat.utils.yaml_files import create_yaml_error, read_yaml_text

PACKAGED_EXPERIMENT_DIRECTORY = Path("configs/gn_bench/interiorgs")
MAX_DEPTH = 5
MAX_NUMBER = 1e9
MIN_TYPO_SIMILARITY = 0.88

# GN0's defaults.
DEFAULT_WIDTH = 480
DEFAULT_HEIGHT = 360
DEFAULT_VERTICAL_FOV_DEG = 70
DEFAULT_MAX_STEPS = 500
DEFAULT_STALL_STEPS = 16
DEFAULT_SUCCESS_DISTANCE_M = 3.0

_SIMULATOR = "TASK_CONFIG.SIMULATOR"
_DATASET = "TASK_CONFIG.DATASET"
_VIDEO_KEYS = {
    "VIDEO_FPS": "video.fps",
    "VIDEO_CODEC": "video.codec",
    "RESAMPLE_STEP_M": "video.step_m",
    "HEADING_LOOKAHEAD_M": "video.lookahead_m",
    "YAW_SMOOTH_WINDOW": "video.yaw_window",
}
# Where two of GN0's keys give the same key of ours, the later one takes precedence.
_COPIED_KEYS = {
    f"{_SIMULATOR}.FORWARD_STEP_SIZE": "env.forward_step_m",
    f"{_SIMULATOR}.TURN_ANGLE": "env.turn_step_deg",
    f"{_DATASET}.DATA_PATH": "dataset.split",
    f"{_DATASET}.PARQUET_PATH": "dataset.split",
    f"{_DATASET}.SCENES_DIR": "dataset.scenes_dir",
    **{f"EVAL.COLLECTER.{name}": key for name, key in _VIDEO_KEYS.items()},
    **{f"EVAL.RENDERER.{name}": key for name, key in _VIDEO_KEYS.items()},
}
_WIDTH_KEY = f"{_SIMULATOR}.RGB_SENSOR.WIDTH"
_HEIGHT_KEY = f"{_SIMULATOR}.RGB_SENSOR.HEIGHT"
_VERTICAL_FOV_KEY = f"{_SIMULATOR}.RGB_SENSOR.HFOV"  # GN0 uses it as the vertical angle, despite its name.
_MAX_STEPS_KEY = "TASK_CONFIG.ENVIRONMENT.MAX_EPISODE_STEPS"
_EARLY_STOP_KEY = "EVAL.EARLY_STOP_STEPS"
_STALL_STEPS_KEYS = ("EVAL.STALL_PATIENCE", "EVAL.EARLY_STOP_ROTATION")
_SUCCESS_DISTANCE_KEYS = tuple(
    f"TASK_CONFIG.TASK.{measure}SUCCESS_DISTANCE" for measure in ("", "SUCCESS.", "SPL.", "ORACLE_SUCCESS.")
)
_USED_KEYS = (
    *_COPIED_KEYS,
    *(_WIDTH_KEY, _HEIGHT_KEY, _VERTICAL_FOV_KEY, _MAX_STEPS_KEY, _EARLY_STOP_KEY),
    *_STALL_STEPS_KEYS,
    *_SUCCESS_DISTANCE_KEYS,
)


class _ExperimentFile:
    """The values of an experiment YAML, by upper-case dotted key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_yaml_text(path)
        try:
            self.values = dict(_iter_values(yaml.safe_load(io.StringIO(text)), prefix="", depth=0))
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            raise create_yaml_error(path, error) from None

    def get_number(self, key: str, default: float) -> float:
        """Return a non-negative number, as an `int` if it is integral."""
        value = self.values.get(key, default)
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = -1.0
        if not 0 <= number < MAX_NUMBER:
            raise InputError(f"{self.path}: {key} is {value!r}, expected a non-negative number.")
        return int(number) if number.is_integer() else number

    def list_numbers(self, keys: tuple[str, ...]) -> list[float]:
        """Return the numbers under those of `keys` that the file has."""
        return [self.get_number(key, 0) for key in keys if key in self.values]


def read_experiment_keys(name: str) -> dict[str, Any]:
    """Read an experiment YAML.

    Args:
        name: Its path. The three files of GN0's `configs/gn_bench/interiorgs/` are also found in this package.

    Returns:
        Typed values by dotted config key.

    Raises:
        InputError: If the file is invalid, misspells a key that we use, or asks for an unsupported feature.
    """
    path = Path(name).expanduser()
    packaged_path = Path(__file__).parents[1] / name
    if not path.exists() and path.parent == PACKAGED_EXPERIMENT_DIRECTORY and packaged_path.exists():
        path = packaged_path
    experiment = _ExperimentFile(path)
    _validate_experiment(experiment)

    keys: dict[str, Any] = {"rules": "gn_bench"}
    for gn0_key, key in _COPIED_KEYS.items():
        value = experiment.values.get(gn0_key)
        if value not in (None, ""):
            keys[key] = value.strip() if isinstance(value, str) else value
    keys |= _convert_camera(experiment)
    keys |= _convert_step_limits(experiment)

    success_distances_m = set(experiment.list_numbers(_SUCCESS_DISTANCE_KEYS))
    if len(success_distances_m) > 1:
        raise InputError(f"{path}: its SUCCESS_DISTANCE values are {sorted(success_distances_m)}. Make them equal.")
    # The default is left unset, so that it does not replace the distance of a stored run whose data this file locates.
    if success_distances_m - {DEFAULT_SUCCESS_DISTANCE_M}:
        keys["dataset.success_distance"] = success_distances_m.pop()
    return keys


def _convert_camera(experiment: _ExperimentFile) -> dict[str, Any]:
    width = experiment.get_number(_WIDTH_KEY, DEFAULT_WIDTH)
    height = experiment.get_number(_HEIGHT_KEY, DEFAULT_HEIGHT)
    vertical_fov_deg = experiment.get_number(_VERTICAL_FOV_KEY, DEFAULT_VERTICAL_FOV_DEG)
    if height == 0 or not 0 < vertical_fov_deg < 180:
        raise InputError(
            f"{experiment.path}: HEIGHT is {height} and HFOV is {vertical_fov_deg}. "
            "Expected a positive height, and an angle between 0 and 180 degrees."
        )
    horizontal_fov_deg = compute_horizontal_fov_deg(vertical_fov_deg, width, height)
    return {"env.width": width, "env.height": height, "env.hfov_deg": horizontal_fov_deg}


def _convert_step_limits(experiment: _ExperimentFile) -> dict[str, Any]:
    """GN0's evaluation loop stops once a count exceeds its limit, and its environment once a count reaches it."""
    stall_steps = next(iter(experiment.list_numbers(_STALL_STEPS_KEYS)), DEFAULT_STALL_STEPS)
    keys: dict[str, Any] = {"env.stuck_steps": stall_steps + 1}
    max_steps = experiment.get_number(_MAX_STEPS_KEY, DEFAULT_MAX_STEPS)
    early_stop_steps = experiment.get_number(_EARLY_STOP_KEY, max_steps) + 1
    keys["env.max_steps"] = min(max_steps, early_stop_steps)
    if early_stop_steps < max_steps:
        keys["step_limit_source"] = "evaluation"
    return keys


def _validate_experiment(experiment: _ExperimentFile) -> None:
    path = experiment.path
    values = experiment.values
    if not (values.get(f"{_DATASET}.DATA_PATH") or values.get(f"{_DATASET}.PARQUET_PATH")):
        raise InputError(f"{path}: {_DATASET}.DATA_PATH is missing. Use one of GN0's experiment files.")
    if str(values.get(f"{_SIMULATOR}.COLLIDABLE", True)).lower() != "true":
        raise InputError(f"{path}: COLLIDABLE is not true, and motion through walls is not supported. Set it to true.")
    missing_keys = [key.rpartition(".") for key in _USED_KEYS if key not in values]
    for key in sorted(values.keys() - set(_USED_KEYS)):
        section, _, name = key.rpartition(".")
        candidates = [missing_name for missing_section, _, missing_name in missing_keys if missing_section == section]
        matches = difflib.get_close_matches(name, candidates, n=1, cutoff=MIN_TYPO_SIMILARITY)
        if matches:
            raise InputError(f"{path}: unknown key {key}. Did you mean {matches[0]}?")


def _iter_values(tree: Any, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, dict) or depth >= MAX_DEPTH:
        return
    for name, value in tree.items():
        key = prefix + str(name).strip().upper()
        if isinstance(value, dict):
            yield from _iter_values(value, f"{key}.", depth + 1)
        else:
            yield key, value
