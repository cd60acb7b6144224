"""Conversion between dataset configs and the flat keys that users type and that runs store."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args, get_type_hints

from wandersplat.datasets.registry import DatasetConfig, infer_dataset_class
from wandersplat.datasets.scene import EPISODES_KEY, SCENE_KEY
from wandersplat.datasets.selection import SelectionConfig
from wandersplat.utils.config_parser import dump_config, parse_config
from wandersplat.utils.errors import InputError, format_suggestion

_PREFIX = "dataset."
# Any other field NAME has the key dataset.NAME.
_KEYS_BY_FIELD = {
    "scene": SCENE_KEY,
    "episodes_json": EPISODES_KEY,
    "scene_ids": "scene_id",
    "scene_list": "scene_list",
}
_FIELDS_BY_KEY = {key: name for name, key in _KEYS_BY_FIELD.items()} | {"env.usd_path": "scene"}
_SELECTION_FIELDS = [field.name for field in fields(SelectionConfig)]


def is_dataset_key(key: str) -> bool:
    """Return whether a dotted key belongs to `parse_dataset_keys`."""
    return key in _FIELDS_BY_KEY or key.startswith(_PREFIX)


def parse_dataset_keys(keys: Mapping[str, Any]) -> tuple[DatasetConfig, SelectionConfig]:
    """Choose the dataset type that the user's keys imply, and build its config and the selection.

    Args:
        keys: The values that the user set, without defaults, by dotted key: `scene_id`, `scene_list`, `env.scene`,
            `env.usd_path`, `env.episodes_json` and `dataset.NAME`. None and the empty string mean unset.

    Raises:
        InputError: If the dataset type does not use a key, two keys conflict, or a value is invalid. Missing files
            are reported later, by the adapter.
    """
    values = _convert_keys_to_fields(keys)
    selection_values = {name: values.pop(name) for name in _SELECTION_FIELDS if name in values}
    if "subset_seed" in selection_values and "subset" not in selection_values:
        raise InputError("dataset.subset_seed has no effect without dataset.subset. Set dataset.subset, or remove it.")
    if isinstance(selection_values.get("scene_ids"), str | int):
        selection_values["scene_ids"] = [str(selection_values["scene_ids"])]
    return _create_config(values), parse_config(SelectionConfig, selection_values, prefix="dataset")


def dump_dataset_keys(config: DatasetConfig, selection: SelectionConfig) -> dict[str, Any]:
    """Return every key of `config` and `selection` with its JSON-compatible value, for display."""
    values = dump_config(config) | dump_config(selection)
    if len(selection.scene_ids) <= 1:
        values["scene_ids"] = next(iter(selection.scene_ids), None)
    return {_get_key(name): value for name, value in values.items()}


def restore_dataset_config(
    locations: Mapping[str, Any],
    run_path: Path,
    overrides: Mapping[str, Any] | None = None,
    instruction_column: str | None = None,
) -> DatasetConfig:
    """Rebuild the config of one scene of a stored run. This is the inverse of `SceneSource.locations`.

    Args:
        locations: The content of `records/SCENE/source.json`, whose paths are relative to `run_path`.
        run_path: The run directory.
        overrides: The user's dataset keys, which replace stored ones, such as the new path of data that has moved.
        instruction_column: The column in the run's header.

    Raises:
        InputError: If a key is not used by the dataset type, or a value is invalid.
    """
    values = _convert_keys_to_fields(locations)
    for name in _list_path_fields() & values.keys():
        values[name] = os.path.normpath(run_path.resolve() / str(values[name]))
    values |= _convert_keys_to_fields(overrides or {})
    # A stored run may name a column although the scene's own record lacks the split, as when it never loaded.
    if instruction_column and "instruction_column" in _list_fields(infer_dataset_class(values)):
        values["instruction_column"] = instruction_column
    return _create_config(values)


def _convert_keys_to_fields(keys: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    used_keys: dict[str, str] = {}
    for key, value in keys.items():
        if not is_dataset_key(key):
            raise InputError(f"{key} is not a dataset key. Remove it.")
        if value is None or value == "":
            continue
        name = _FIELDS_BY_KEY.get(key, key.removeprefix(_PREFIX))
        if name in used_keys:
            raise InputError(f"Both {used_keys[name]} and {key} are set, and they name the same field. Remove one.")
        used_keys[name] = key
        values[name] = value
    return values


def _create_config(values: Mapping[str, Any]) -> DatasetConfig:
    config_class = infer_dataset_class(values)
    field_names = _list_fields(config_class)
    for name in values:
        if name != "type" and name not in field_names:
            raise InputError(_describe_unused_field(name, config_class))
    return parse_config(DatasetConfig, {**values, "type": config_class.type}, prefix="dataset")


def _describe_unused_field(name: str, config_class: type[DatasetConfig]) -> str:
    key = _get_key(name)
    valid_keys = [_get_key(valid_name) for valid_name in (*_list_fields(config_class), *_SELECTION_FIELDS)]
    owner_types = [other.type for other in _list_config_classes() if name in _list_fields(other)]
    if owner_types:
        return (
            f"The config key {key} is not used by a {config_class.type} dataset, only by: {', '.join(owner_types)}. "
            f"Remove it, or remove the keys that select {config_class.type}."
        )
    all_keys = [_get_key(known_name) for other in _list_config_classes() for known_name in _list_fields(other)]
    advice = format_suggestion(key, [*valid_keys, *all_keys]) or f"Valid keys: {', '.join(valid_keys)}."
    return f"Unknown config key {key}. {advice}"


def _get_key(field_name: str) -> str:
    return _KEYS_BY_FIELD.get(field_name, _PREFIX + field_name)


def _list_config_classes() -> list[type[DatasetConfig]]:
    return [DatasetConfig.registry.get_class(name) for name in DatasetConfig.registry.list_names()]


def _list_fields(config_class: Any) -> list[str]:
    return [field.name for field in fields(config_class)]


def _list_path_fields() -> set[str]:
    return {
        name
        for config_class in _list_config_classes()
        for name, annotation in get_type_hints(config_class).items()
        if Path in (annotation, *get_args(annotation))
    }
