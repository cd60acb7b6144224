"""The loading of the scene argument of `inspect`, `episodes`, `map` and `view`."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import typer

from wandersplat.api import scenes
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import EpisodeSamplingConfig
from wandersplat.datasets.scan.alignment import UP_AXIS_ROTATIONS, find_nearest_axis
from wandersplat.datasets.scan_adapter import AmbiguousUpAxisError
from wandersplat.datasets.scene import Scene
from wandersplat.datasets.scene_file_adapter import AlignmentOptions
from wandersplat.navmesh import Body
from wandersplat.sim.robot import DEFAULT_ROBOT_NAME, RobotConfig
from wandersplat.utils.errors import InputError

MIN_REPORTED_TILT_DEG = 0.01


def load_scene_argument[Config: EpisodeSamplingConfig](
    path: Path,
    options: AlignmentOptions,
    config_class: type[Config],
    overrides: Sequence[str],
    *,
    include_splats: bool | Callable[[Config], bool] = True,
    labels_path: Path | None = None,
    objects_path: Path | None = None,
    on_prompted: Callable[[str], None] = lambda up: None,
) -> tuple[Scene, Config]:
    """Resolve a command's config with the preset of its scene, and load that scene.

    On a terminal, the user is prompted for an up axis that the Gaussians do not determine.

    Args:
        path: The scene argument.
        options: The alignment flags.
        config_class: The command's root config, which determines the accepted keys.
        overrides: The KEY=VALUE arguments.
        include_splats: If false, the Gaussians may be omitted. A function decides that from the config.
        labels_path: The file of `--labels`.
        objects_path: The file of `--objects`.
        on_prompted: Called with the up axis that the user enters at the prompt.

    Raises:
        InputError: If the scene is invalid, or a key or flag does not apply to it.
    """
    preset = scenes.get_dataset_class(path).preset
    config = resolve_config(config_class, overrides, default_preset=preset).config
    body = config.simulation.robot.body
    load_scene = partial(
        scenes.load_scene,
        path,
        body=body,
        scene_id=config.scene_id,
        episodes_json=config.episodes_json,
        labels=labels_path,
        objects=objects_path,
        include_splats=include_splats(config) if callable(include_splats) else include_splats,
    )
    try:
        scene = load_scene(**asdict(options))
    except AmbiguousUpAxisError as error:
        if not sys.stdin.isatty():
            raise
        up = typer.prompt(f"The up axis is ambiguous: {error.evidence}. Up axis", default=error.suggested_axis)
        on_prompted(up)
        scene = load_scene(**asdict(replace(options, up=up)))
    if scene.occupancy_map is not None:
        validate_occupancy_body(config.simulation.robot, path)
    return scene, config


def validate_occupancy_body(robot: RobotConfig, path: Path) -> None:
    """Check that the body sets only its radius, the one field that affects the ground of an occupancy map.

    A robot file describes its robot for every kind of scene, so it may set the other fields too.

    Raises:
        InputError: If another field differs from its default.
    """
    if robot.name != DEFAULT_ROBOT_NAME:
        return
    body = robot.body
    default_values = asdict(Body(radius_m=body.radius_m))
    for name, value in asdict(body).items():
        if value != default_values[name]:
            raise InputError(
                f"The body's {name} is set to {value}, but the ground of {path} comes from an occupancy map, which "
                "uses only env.body_radius_m. Remove that key."
            )


def format_up_vector(up: np.ndarray) -> str:
    """Describe a (3,) unit vector by its nearest axis and its tilt from that axis."""
    axis = find_nearest_axis(up)
    cosine = min(UP_AXIS_ROTATIONS[axis][2] @ up, 1)
    tilt_deg = math.degrees(math.acos(cosine))
    return f"{axis}, levelled by {tilt_deg:.1f} degrees" if tilt_deg > MIN_REPORTED_TILT_DEG else axis
