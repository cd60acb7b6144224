"""Conversion between plain mappings and typed, validated config dataclasses.

A field states its range or choices in its annotation: `Annotated[float, msgspec.Meta(gt=0)]` or `Literal[...]`.
"""

import math
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from wandersplat.utils.errors import FieldError, InputError, format_suggestion
from wandersplat.utils.registry import ComponentConfig


def parse_config[Config](
    config_class: type[Config], values: Any, *, base: Config | None = None, prefix: str = ""
) -> Config:
    """Build a config dataclass from a nested mapping.

    Args:
        config_class: A dataclass, or the base config of an extension point. For the latter, the key `type` selects
            the implementation, and a plain string stands for `{"type": string}`.
        values: The mapping. A value that is already a config of the expected class is kept.
        base: Supplies the fields that `values` omits, recursively. Without it, they take their defaults.
        prefix: Dotted path of this config, for error messages.

    Raises:
        InputError: If a key is unknown or missing, or a value has the wrong type or is out of range.
    """
    if isinstance(values, config_class):
        return values
    concrete_class: Any = config_class
    if issubclass(config_class, ComponentConfig) and isinstance(values, str):
        values = {"type": values}
    if not isinstance(values, Mapping):
        raise InputError(f"Invalid config: {prefix or 'the root'} is {reprlib.repr(values)}, expected a mapping.")
    if issubclass(config_class, ComponentConfig):
        values = dict(values)
        type_name = values.pop("type", getattr(base or config_class, "type", None))
        if type_name is None:
            names = ", ".join(config_class.registry.list_names())
            raise InputError(f"The config key {_join_key(prefix, 'type')} is required. Use one of: {names}.")
        try:
            concrete_class = config_class.registry.get_class(str(type_name))
        except InputError as error:
            raise InputError(f"{prefix}: {error}" if prefix else str(error)) from None
    if type(base) is not concrete_class:
        base = None

    try:
        return _create_config(concrete_class, values, base, prefix)
    except FieldError as error:
        raise InputError(f"Invalid config: {FieldError(prefix or error.args[0], *error.args[1:])}") from None


def _create_config(concrete_class: Any, values: Mapping[str, Any], base: Any, prefix: str) -> Any:
    config_fields = {field.name: field for field in fields(concrete_class) if field.init}
    arguments = {}
    for name, value in values.items():
        key = _join_key(prefix, name)
        if name not in config_fields:
            known_keys = [_join_key(prefix, known_name) for known_name in config_fields]
            advice = format_suggestion(key, known_keys) or f"Valid keys: {', '.join(known_keys) or 'none'}."
            raise InputError(f"Unknown config key {key}. {advice}")
        base_value = _get_default(config_fields[name]) if base is None else getattr(base, name)
        arguments[name] = _parse_value(_get_annotations(concrete_class)[name], value, base_value, key)
    if hasattr(concrete_class, "complete_arguments"):  # Only here can a class tell given fields from inherited ones.
        arguments = concrete_class.complete_arguments(arguments, base)
    if base is not None:
        return replace(base, **arguments)
    for name, field in config_fields.items():
        if name not in arguments and field.default is MISSING and field.default_factory is MISSING:
            raise InputError(f"The config key {_join_key(prefix, name)} is required.")
    return concrete_class(**arguments)


def validate_config(config: Any, prefix: str = "") -> None:
    """Check the fields of a config against their annotations. Call it from `__post_init__`.

    Values are normalised in place, so that `1` and `1.0`, or a list and a tuple, give equal configs.

    Args:
        config: A dataclass instance, which may be frozen.
        prefix: Dotted path of this config, for error messages.

    Raises:
        InputError: If a value has the wrong type or is out of range.
    """
    config_class: Any = type(config)
    annotations = _get_annotations(config_class)
    for field in fields(config):
        key = _join_key(prefix, field.name)
        value = _parse_value(annotations[field.name], getattr(config, field.name), None, key)
        object.__setattr__(config, field.name, value)


def dump_config(config: Any) -> Any:
    """Return the JSON-compatible form of a config, which `parse_config` accepts."""
    if is_dataclass(config):
        type_entry: dict[str, Any] = {"type": config.type} if isinstance(config, ComponentConfig) else {}
        return type_entry | {field.name: dump_config(getattr(config, field.name)) for field in fields(config)}
    if isinstance(config, Mapping):
        return {key: dump_config(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return [dump_config(value) for value in config]
    return str(config) if isinstance(config, Path) else config


def flatten_mapping(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested mappings by dotted key. A list is one value, and an empty mapping is none."""
    values: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            values |= flatten_mapping(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def _parse_value(annotation: Any, value: Any, base_value: Any, key: str) -> Any:
    is_optional = get_origin(annotation) in (Union, UnionType) and NoneType in get_args(annotation)
    if is_optional and value is None:
        return None
    if is_optional and len(get_args(annotation)) == 2:
        (annotation,) = set(get_args(annotation)) - {NoneType}
    if _is_config_class(annotation):
        return parse_config(annotation, value, base=base_value, prefix=key)

    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is tuple and _is_config_class(arguments[0]) and isinstance(value, list | tuple):
        return tuple(parse_config(arguments[0], item, prefix=f"{key}.{index}") for index, item in enumerate(value))
    if origin in (dict, Mapping) and _is_config_class(arguments[1]) and isinstance(value, Mapping):
        # Named entries merge with the base's, and null removes one.
        base_entries = base_value or {}
        return {
            name: parse_config(arguments[1], entry, base=base_entries.get(name), prefix=f"{key}.{name}")
            for name, entry in {**base_entries, **value}.items()
            if entry is not None
        }
    return _parse_leaf(annotation, value, key)


def _parse_leaf(annotation: Any, value: Any, key: str) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if annotation in (str, Path) and isinstance(value, str | Path | int) and not isinstance(value, bool):
        return annotation(str(value))  # YAML reads an id such as 17 as an integer.
    try:
        parsed = msgspec.convert(value, annotation, strict=False)
    except (msgspec.ValidationError, OverflowError) as error:
        choices = [choice for choice in get_args(annotation) if isinstance(choice, str)]
        reason = f"Use one of: {', '.join(choices)}" if choices else str(error)
        raise InputError(f"Invalid config: {key} is {reprlib.repr(value)}. {reason}.") from None
    numbers = parsed if isinstance(parsed, Sequence) else [parsed]
    if any(isinstance(number, float) and not math.isfinite(number) for number in numbers):
        raise InputError(f"Invalid config: {key} is {reprlib.repr(value)}. Expected a finite number.")
    return parsed


def _is_config_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and (is_dataclass(annotation) or issubclass(annotation, ComponentConfig))


def _get_default(field: Field[Any]) -> Any:
    if field.default_factory is not MISSING:
        return field.default_factory()
    return None if field.default is MISSING else field.default


@cache
def _get_annotations(config_class: Any) -> dict[str, Any]:
    return get_type_hints(config_class, include_extras=True)


def _join_key(prefix: str, name: Any) -> str:
    return f"{prefix}.{name}" if prefix else str(name)
