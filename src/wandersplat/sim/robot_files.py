"""Robot files: the packaged presets, and the user's YAML files. docs/robots.md describes their keys."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from wandersplat.sim.robot import DEFAULT_ROBOT_NAME, RobotConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.sensors.mount import MountedSensorConfig
from wandersplat.utils.config_parser import parse_config
from wandersplat.utils.errors import FieldError, InputError, format_suggestion
from wandersplat.utils.yaml_files import create_yaml_error, read_yaml_text

USER_ROBOT_DIRECTORY = Path("configs/robot")
PACKAGED_ROBOT_DIRECTORY = Path(__file__).parent.parent / "configs" / "robot"
ROBOT_FILE_SUFFIXES = (".yaml", ".yml")
BASE_KEY = "base"
CALIBRATION_KEY = "calibration"
MIN_MOUNT_HEIGHT_M = 0.02

type RobotLike = RobotConfig | str | os.PathLike[str]


def load_robot(robot: RobotLike) -> RobotConfig:
    """Return the robot that `robot=NAME` selects.

    Args:
        robot: The name of a file in `configs/robot/` or of a preset, in that order of precedence; the path of a YAML
            file; `default`; or a `RobotConfig`, which is returned unchanged.

    Raises:
        InputError: If there is no such robot, or its file is invalid. The message names the file and the key.
    """
    if isinstance(robot, RobotConfig):
        return robot
    if not isinstance(robot, str | os.PathLike):
        raise InputError(f"robot is {robot!r}, expected a name, the path of a YAML file or a RobotConfig.")
    return _load_named_robot(os.fspath(robot), Path(), ())


def _load_named_robot(name: str, directory: Path, derived_paths: tuple[Path, ...]) -> RobotConfig:
    """Load a robot. A path is relative to `directory`, and `derived_paths` are the files that are based on it."""
    if name.lower().endswith(ROBOT_FILE_SUFFIXES):
        path = directory / Path(name).expanduser()
        if path.resolve() in derived_paths:
            raise InputError(f"{BASE_KEY} is {name!r}, which is itself based on this file.")
        return _load_robot_file(path, derived_paths)
    # A file is never its own base, so that the user's `jackal.yaml` can extend the preset of that name.
    paths = [
        path for path in _list_robot_files(directory if derived_paths else None) if path.resolve() not in derived_paths
    ]
    matching_paths = [path for path in paths if path.stem == name]
    if not matching_paths:
        if name == DEFAULT_ROBOT_NAME:
            return RobotConfig()
        names = sorted({DEFAULT_ROBOT_NAME, *(path.stem for path in paths)})
        choices = f"Use one of {', '.join(names)}, or write {USER_ROBOT_DIRECTORY}/NAME.yaml."
        key = BASE_KEY if derived_paths else "robot"
        raise InputError(f"{key} is {name!r}, which is not a known robot. {format_suggestion(name, names) or choices}")
    first_path, *other_paths = matching_paths
    for other_path in other_paths:
        if other_path.parent == first_path.parent and other_path != first_path:
            raise InputError(f"Both {first_path} and {other_path} define the robot {name!r}. Remove one of them.")
    return _load_robot_file(first_path, derived_paths)


def _list_robot_files(first_directory: Path | None) -> list[Path]:
    """Return the robot files in order of precedence."""
    directories = filter(None, (first_directory, USER_ROBOT_DIRECTORY, PACKAGED_ROBOT_DIRECTORY))
    paths = [path for directory in directories for path in sorted(directory.glob("*"))]
    return [path for path in paths if path.suffix.lower() in ROBOT_FILE_SUFFIXES]


def _load_robot_file(path: Path, derived_paths: tuple[Path, ...]) -> RobotConfig:
    values = _read_mapping(path)
    try:
        base_name = values.pop(BASE_KEY, None)
        base = RobotConfig()
        if base_name is not None:
            base = _load_named_robot(str(base_name), path.parent, (*derived_paths, path.resolve()))
        _resolve_calibration_paths(values.get("sensors"), path.parent)
        robot = parse_config(RobotConfig, {"name": path.stem, **values}, base=base, prefix="robot")
        _validate_body(robot)
        _validate_mounts(robot)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return robot


def _read_mapping(path: Path) -> dict[str, Any]:
    text = read_yaml_text(path)
    try:
        values = yaml.load(text, _UniqueKeyLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise create_yaml_error(path, error) from None
    if not isinstance(values, dict) or not values:
        raise InputError(f"{path} holds no mapping of a robot's keys. Write keys such as body, dynamics and sensors.")
    return values


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects a repeated key, whose first value PyYAML would silently discard."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = set()
        for key_node, _ in node.value:
            if isinstance(key_node, yaml.ScalarNode):
                if key_node.value in keys:
                    raise yaml.YAMLError(f"the key {key_node.value} is repeated on line {key_node.start_mark.line + 1}")
                keys.add(key_node.value)
        return super().construct_mapping(node, deep)


def _resolve_calibration_paths(sensors: Any, directory: Path) -> None:
    """Make each sensor's calibration file relative to the robot file, in place."""
    for name, sensor in sensors.items() if isinstance(sensors, dict) else ():
        if isinstance(sensor, Mapping) and isinstance(sensor.get(CALIBRATION_KEY), str):
            sensors[name] = {**sensor, CALIBRATION_KEY: str(directory / Path(sensor[CALIBRATION_KEY]).expanduser())}


def _validate_mounts(robot: RobotConfig) -> None:
    for name, sensor in robot.sensors.items():
        if isinstance(sensor, MountedSensorConfig) and sensor.mount_height_m < MIN_MOUNT_HEIGHT_M:
            reason = f"expected at least {MIN_MOUNT_HEIGHT_M}, because a lower sensor is inside the floor"
            raise FieldError(f"robot.sensors.{name}", "mount_height_m", sensor.mount_height_m, reason)


def _validate_body(robot: RobotConfig) -> None:
    """Check the body against the ranges of `Rules`, which are narrower than those of `Body`."""
    body = robot.body
    try:
        Rules(body_radius_m=body.radius_m, body_height_m=body.height_m, climb_m=body.climb_m, hole_m=body.hole_m)
    except InputError as error:
        raise InputError(str(error).replace("env.body_", "env.").replace("env.", "robot.body.")) from None
