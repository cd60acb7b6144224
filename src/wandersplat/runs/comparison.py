"""Field-by-field comparison of stored and current JSON values."""

import json
from collections.abc import Iterator
from typing import Any

MAX_VALUE_LENGTH = 80


def find_differences(stored: Any, current: Any, prefix: str = "") -> Iterator[str]:
    """Yield one description for each field that differs. A missing key is equal to null.

    Args:
        stored: A JSON value, as it was read from a file.
        current: The JSON value to compare it with.
        prefix: Dotted path of both values.
    """
    if isinstance(stored, dict) and isinstance(current, dict):
        for key in {**stored, **current}:
            yield from find_differences(stored.get(key), current.get(key), f"{prefix}.{key}" if prefix else key)
    elif stored != current:
        yield f"{prefix} was {_format_value(stored)} and is now {_format_value(current)}"


def find_robot_name_difference(first: dict[str, Any] | None, second: dict[str, Any] | None) -> list[str]:
    """Describe a difference in the robot's name between two stored `simulation` mappings. It explains any others."""
    names = [(simulation or {}).get("robot", {}).get("name", "default") for simulation in (first, second)]
    return list(find_differences(names[0], names[1], "robot"))


def _format_value(value: Any) -> str:
    return json.dumps(value)[:MAX_VALUE_LENGTH]
