"""The stored form of a `SimulationConfig`: the flat `rules`, and all other fields under `simulation`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from wandersplat.sim.config import PRESETS, RULE_PATHS, SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.utils.config_parser import dump_config, parse_config
from wandersplat.utils.errors import InputError

LEGACY_PRESETS = ("wanderland", "gn_bench")  # Those whose stored runs may lack a field of `LEGACY_VALUES`.
LEGACY_VALUES = {
    "pedestrians.count": 0,
    "renderer.mode": "classic",
    "robot.dynamics.max_speed_mps": None,
    "stall.use_gn0_rule": False,
    "step_limit_source": "environment",
}
"""For each field that a stored file may lack, the value that gives the behaviour from before the field existed."""


def serialize_simulation(config: SimulationConfig) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the JSON-compatible `rules` and `simulation` mappings of `config`. No field occurs in both."""
    simulation = dump_config(config)
    for path in RULE_PATHS.values():
        _remove_path(simulation, path.split("."))
    return asdict(config.rules), simulation


def deserialize_simulation(rules: Mapping[str, Any], simulation: Mapping[str, Any] | None) -> SimulationConfig:
    """Invert `serialize_simulation`.

    Args:
        rules: The stored flat rules.
        simulation: The other stored fields, or None for a file of version 0.2.0. Absent fields take `LEGACY_VALUES`.

    Raises:
        InputError: If a field is unknown or invalid, or names a task, sensor or dynamics that is not installed.
    """
    _reject_file_references(simulation or {})
    flat_rules = parse_config(Rules, rules, prefix="rules")
    rule_values = {RULE_PATHS[name]: value for name, value in asdict(flat_rules).items()}
    legacy_config = SimulationConfig().apply_overrides(LEGACY_VALUES)
    return legacy_config.apply_overrides({**(simulation or {}), **rule_values})


def restore_stored_defaults(config: SimulationConfig, stored_simulation: Mapping[str, Any] | None) -> SimulationConfig:
    """Return the config with which to resume a stored run.

    Each field that the stored run lacks takes its legacy value, unless `config` departs from its preset in that field.
    Such a departure is kept, so that the comparison with the stored run reports it.

    Args:
        config: The config of the current command. Its preset is the one with which it shares the most rules.
        stored_simulation: The stored `simulation` mapping, or None for a run of version 0.2.0.
    """
    preset = min(
        map(PRESETS.__getitem__, LEGACY_PRESETS), key=lambda candidate: _count_different_rules(config, candidate)
    )
    current_values = dump_config(config)
    overrides = {}
    for path, legacy_value in LEGACY_VALUES.items():
        if _has_path(stored_simulation, path) or not _has_path(current_values, path):
            continue
        if config.get_value(path) == preset.get_value(path):
            overrides[path] = legacy_value
    return config.apply_overrides(overrides)


def _reject_file_references(values: Mapping[str, Any]) -> None:
    """A stored config holds only values, so that neither a shared run nor a client can have a local file read."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            _reject_file_references(value)
        elif key == "robot":
            raise InputError("The stored simulation.robot is not a mapping of the robot's fields.")
        elif value is not None and str(key).rpartition(".")[2] == "calibration":
            raise InputError(f"The stored simulation has the key {key}; expected values, not a file.")


def _count_different_rules(first: SimulationConfig, second: SimulationConfig) -> int:
    return sum(first.get_value(path) != second.get_value(path) for path in RULE_PATHS.values())


def _has_path(values: Any, path: str) -> bool:
    for name in path.split("."):
        if not isinstance(values, Mapping) or name not in values:
            return False
        values = values[name]
    return True


def _remove_path(values: dict[str, Any], names: list[str]) -> None:
    """Remove a nested key, and each parent mapping that becomes empty."""
    if len(names) > 1:
        _remove_path(values[names[0]], names[1:])
    if len(names) == 1 or not values[names[0]]:
        del values[names[0]]
