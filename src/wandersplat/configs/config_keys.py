"""The config keys that users type: their canonical spelling, their defaults, and whether a command uses them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from wandersplat.configs.overrides import Override
from wandersplat.configs.residual_training import ResidualTrainingConfig
from wandersplat.configs.schema import CommandConfig
from wandersplat.configs.value_trees import has_key_prefix
from wandersplat.datasets.config_keys import dump_dataset_keys, parse_dataset_keys
from wandersplat.evaluation.config import DatasetVideoConfig, RunnerConfig
from wandersplat.exporters.dagger import DaggerConfig
from wandersplat.exporters.media import OutputConfig
from wandersplat.sim.config import ENV_KEYS, SimulationConfig
from wandersplat.utils.config_parser import dump_config, flatten_mapping
from wandersplat.utils.errors import InputError, format_suggestion

KEY_ALIASES = {**ENV_KEYS, "env.usd_path": "env.scene"}
"""The canonical key of each key that has two spellings."""

ROBOT_FILE_KEY = "robot_file"
"""The canonical key of `robot=NAME`, which would otherwise be both a value and the section of the robot's fields."""

_SECTION_CLASSES = {
    "runner": RunnerConfig,
    "output": OutputConfig,
    "video": DatasetVideoConfig,
    "train": ResidualTrainingConfig,
    "dagger": DaggerConfig,
}
_ROBOT_COMPONENTS = ("robot.dynamics", "robot.actuation_noise", "robot.odometry")
# The fields below these keys depend on a component's type or on a library, which validates them.
_OPEN_SECTIONS = ("policy", "task", "robot.sensors", *_ROBOT_COMPONENTS, "dataset", "train.ppo")
_SIMULATION_FIELDS = frozenset(field.name for field in fields(SimulationConfig))


@dataclass(frozen=True)
class ConfigLayer:
    """The keys of one source, apart from the policy's settings.

    Attributes:
        source: Names the source in error messages.
        overrides: Its keys, as they were written.
        is_shared: Whether the source is a file that several commands read. A key of another command is then skipped.
    """

    source: str
    overrides: list[Override]
    is_shared: bool = False

    @classmethod
    def from_mapping(cls, source: str, values: Mapping[str, Any], *, is_shared: bool = False) -> "ConfigLayer":
        """Create a layer from values by dotted or nested key."""
        return cls(source, [Override(str(key), value) for key, value in values.items()], is_shared)


def is_simulation_key(canonical_key: str) -> bool:
    """Return whether a canonical key is a field of `SimulationConfig`."""
    return canonical_key.partition(".")[0] in _SIMULATION_FIELDS


def is_used_key(canonical_key: str, root_class: type[CommandConfig]) -> bool:
    """Return whether a command uses a canonical key."""
    if canonical_key in ("robot", ROBOT_FILE_KEY):  # A command that uses any part of a robot takes a whole one.
        return any(has_key_prefix(key, "robot") for key in root_class.used_keys)
    return any(has_key_prefix(canonical_key, KEY_ALIASES.get(key, key)) for key in root_class.used_keys)


@cache
def get_default_values() -> Mapping[str, Any]:
    """Return the default of each canonical key that belongs to neither the simulation nor the policy."""
    sections = {name: dump_config(config_class()) for name, config_class in _SECTION_CLASSES.items()}
    return {
        **{"rules": None, "exp_config": None, "seed": 0, "policy_tag": None, "env.device": "auto"},
        **dump_dataset_keys(*parse_dataset_keys({})),
        **flatten_mapping(sections),
    }


def merge_layers(
    layers: Iterable[ConfigLayer], root_class: type[CommandConfig], base_values: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Merge layers in order of rising precedence.

    Args:
        layers: The sources.
        root_class: The command's root config.
        base_values: An earlier result of this function, which has the lowest precedence.

    Returns:
        The unresolved value of each canonical key that a layer sets and the command uses.

    Raises:
        InputError: If a key is unknown, the command does not use a key that was given to it alone, or one layer sets
            a field under both of its keys.
    """
    values = dict(base_values or {})
    for layer in layers:
        written_keys: dict[str, str] = {}
        # A robot file replaces the robot of the layers below, and the other keys of its own layer apply to it.
        for override in sorted(layer.overrides, key=lambda item: item.key != "robot"):
            is_nested = isinstance(override.value, Mapping)
            leaves = flatten_mapping({override.key: override.value}) if is_nested else {override.key: override.value}
            for written_key, value in leaves.items():
                key = _get_canonical_key(written_key, value)
                is_known = _is_known_key(written_key)
                if is_known and layer.is_shared and not is_used_key(key, root_class):
                    continue
                if not (is_known and is_used_key(key, root_class)):
                    raise _create_key_error(written_key, layer, root_class, is_known=is_known)
                if written_keys.setdefault(key, written_key) != written_key:
                    raise InputError(
                        f"Both {written_keys[key]} and {written_key} are set in {layer.source}, and they name the same "
                        "field. Remove one."
                    )
                if key == ROBOT_FILE_KEY:
                    values = {other: values[other] for other in values if not has_key_prefix(other, "robot")}
                values = {other: values[other] for other in values if not has_key_prefix(other, key)}
                if override.operation != "delete":
                    values = {other: values[other] for other in values if not has_key_prefix(key, other)}
                    values[key] = value
    return values


def _get_canonical_key(key: str, value: Any) -> str:
    """A string selects the type of a component, so that `task=NAME` is `task.type=NAME`."""
    if key == "robot":
        return ROBOT_FILE_KEY
    is_component = key in ("task", *_ROBOT_COMPONENTS) or key.rpartition(".")[0] == "robot.sensors"
    return f"{key}.type" if is_component and isinstance(value, str) else KEY_ALIASES.get(key, key)


@cache
def _list_known_keys() -> tuple[str, ...]:
    simulation_keys = flatten_mapping(dump_config(SimulationConfig()))
    # A top-level field such as `dt` is written only as `env.dt`.
    nested_keys = [key for key in simulation_keys if "." in key or key not in ENV_KEYS.values()]
    return (*get_default_values(), *KEY_ALIASES, "policy", "task", "robot", *nested_keys)


def _is_known_key(key: str) -> bool:
    return key in _list_known_keys() or any(has_key_prefix(key, section) for section in _OPEN_SECTIONS)


def _create_key_error(key: str, layer: ConfigLayer, root_class: type[CommandConfig], *, is_known: bool) -> InputError:
    used_keys = [known for known in _list_known_keys() if is_used_key(KEY_ALIASES.get(known, known), root_class)]
    field_keys = [used for used in used_keys if used.startswith(f"{key}.")]
    if field_keys:
        return InputError(f"The config key {key} is a section. Set one of its fields, such as {field_keys[0]}.")
    advice = format_suggestion(key, used_keys)
    if not advice:
        advice = f"This command takes: {', '.join(_summarize_keys(root_class.used_keys))}."
    if is_known:
        return InputError(f"The config key {key} is not used by this command. Remove it. {advice}")
    return InputError(f"Unknown config key {key}{f' in {layer.source}' if layer.is_shared else ''}. {advice}")


def _summarize_keys(keys: Iterable[str]) -> list[str]:
    """Abbreviate the list of a command's keys, for an error message."""
    keys = list(keys)
    has_all_rules = set(ENV_KEYS) <= set(keys)
    names = []
    for key in keys:
        is_section = any(known.startswith(f"{key}.") for known in _list_known_keys()) and key != "task"
        names.append("env.RULE" if has_all_rules and key in ENV_KEYS else f"{key}.*" if is_section else key)
    if any(has_key_prefix(key, "robot") for key in keys):
        names.append("robot")
    return list(dict.fromkeys(names))
