"""Checks that a trained policy is scored under the config values that its features and actions depend on.

Values are named by the keys that users type, such as `env.dt` and `runner.query_every_n`.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wandersplat.policies.checkpoints import ResidualMetadata
from wandersplat.sim.config import ENV_KEYS, SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.config_parser import dump_config, flatten_mapping
from wandersplat.utils.errors import InputError

QUERY_RATE_KEY = "runner.query_every_n"
RENDER_MODE_KEY = "renderer.mode"
ROBOT_NAME_KEY = "robot.name"
# The residual's features are computed from these values, or they scale its actions or those of its base policy.
_REQUIRED_RESIDUAL_KEYS = (
    "env.dt",
    "env.hfov_deg",
    "env.camera_height_m",
    "env.near_m",
    "env.body_height_m",
    "env.climb_m",
    "env.forward_step_m",
    "env.turn_step_deg",
    RENDER_MODE_KEY,
)
# Its depth features are pooled into fixed sectors, so a residual can also be used with other values of these keys.
_RESIZABLE_KEYS = ("env.width", "env.height", "env.background")
_FLAT_KEYS = {path: key for key, path in ENV_KEYS.items()}


def get_required_residual_values(metadata: ResidualMetadata) -> dict[str, Any]:
    """Return the values that a residual must be run with. A value that the checkpoint does not record is omitted.

    Raises:
        InputError: If the stored config is invalid.
    """
    simulation = deserialize_simulation(metadata.rules, metadata.simulation)
    values = {key: simulation.get_value(key) for key in _REQUIRED_RESIDUAL_KEYS}
    if metadata.simulation is not None:
        values |= select_required_robot_values(dump_config(simulation.robot))
    if metadata.query_every_n is not None:
        values[QUERY_RATE_KEY] = metadata.query_every_n
    return values


def get_default_residual_values(metadata: ResidualMetadata) -> dict[str, Any]:
    """Return the values that a residual is scored with, unless the user sets others. They include the required ones."""
    values = get_required_residual_values(metadata)
    if metadata.simulation is not None:  # Runs of older checkpoints used the preset's image size, and must resume.
        simulation = deserialize_simulation(metadata.rules, metadata.simulation)
        values |= flatten_robot_values(dump_config(simulation.robot))
        values["env.background"] = simulation.renderer.background
    return values


def get_resumed_residual_values(metadata: ResidualMetadata) -> dict[str, Any]:
    """Return the values that a residual's training must continue with, which include its whole robot."""
    return {key: value for key, value in get_default_residual_values(metadata).items() if key not in _RESIZABLE_KEYS}


def flatten_robot_values(robot_fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the serialized fields of a `RobotConfig` by the keys that users type."""
    return {_FLAT_KEYS.get(path, path): value for path, value in flatten_mapping(robot_fields, "robot.").items()}


def select_required_robot_values(robot_fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the name and the dynamics of a serialized robot. A policy may be scored with other noise or latency."""
    return flatten_robot_values({name: robot_fields[name] for name in ("name", "dynamics") if name in robot_fields})


def validate_training_conditions(
    trained_values: Mapping[str, Any], config: SimulationConfig | Rules, query_every_n: int, checkpoint_path: Path
) -> None:
    """Check the current config against the values of the training.

    Args:
        trained_values: The required values, by key.
        config: The current config. A server knows only the `Rules`, and so skips the other fields.
        query_every_n: The current query rate.
        checkpoint_path: For the error message.

    Raises:
        InputError: Naming each key that differs, and its required value.
    """
    rules = config if isinstance(config, Rules) else config.rules
    current_values = {f"env.{name}": value for name, value in dump_config(rules).items()}
    current_values[QUERY_RATE_KEY] = query_every_n
    if isinstance(config, SimulationConfig):
        robot_values = flatten_robot_values(dump_config(config.robot))
        # A sensor or a noise model that only one of the two robots has is a mismatch too.
        for key in trained_values:
            if key.startswith("robot."):
                is_section = any(other.startswith(f"{key}.") for other in robot_values)
                current_values[key] = "set" if is_section else None
        current_values |= robot_values
        current_values[RENDER_MODE_KEY] = config.renderer.mode
    mismatched_keys = [key for key, value in trained_values.items() if current_values.get(key, value) != value]
    if ROBOT_NAME_KEY in mismatched_keys:  # It explains the others.
        mismatched_keys = [ROBOT_NAME_KEY]
    if mismatched_keys:
        raise InputError(
            f"Config mismatch: {checkpoint_path} was trained with {_format_values(trained_values, mismatched_keys)}, "
            f"but this run has {_format_values(current_values, mismatched_keys)}. Use the values of the training."
        )


def validate_goal_is_observable(rules: Rules) -> None:
    """Check that the task gives policies the goal, which both kinds of trained policy need.

    Raises:
        InputError: If it does not.
    """
    if "goal_body" not in rules.create_task().observation_keys:
        raise InputError(f"task={rules.task} withholds the goal, which this policy needs. Set task=point_goal.")


def _format_values(values: Mapping[str, Any], keys: list[str]) -> str:
    return " ".join(f"{key}={json.dumps(values[key])}" for key in keys)
