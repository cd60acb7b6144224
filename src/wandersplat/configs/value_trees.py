"""Functions over trees of plain dicts and lists, which is the form that every front end produces."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

type KeyPath = tuple[Any, ...]


def iter_leaves(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the key path and the value of each leaf. List indices are keys."""
    if isinstance(tree, Mapping):
        for key, value in tree.items():
            yield from iter_leaves(value, (*path, key))
    elif isinstance(tree, list | tuple):
        for index, value in enumerate(tree):
            yield from iter_leaves(value, (*path, index))
    else:
        yield path, tree


def map_leaves(tree: Any, convert: Callable[[KeyPath, Any], Any], path: KeyPath = ()) -> Any:
    """Return a copy of `tree` with each leaf replaced by `convert(key_path, value)`."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(value, convert, (*path, key)) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_leaves(value, convert, (*path, index)) for index, value in enumerate(tree)]
    return convert(path, tree)


def get_value(tree: Any, path: KeyPath, default: Any = None) -> Any:
    """Return the value at a key path, or `default` if there is none."""
    for key in path:
        is_index = isinstance(tree, list) and isinstance(key, int) and key < len(tree)
        if not is_index and not (isinstance(tree, Mapping) and key in tree):
            return default
        tree = tree[key]
    return tree


def format_key(path: KeyPath) -> str:
    """Return the dotted form of a key path."""
    return ".".join(str(key) for key in path)


def set_dotted_value(tree: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Set a value in place. A parent that is absent, or is not a mapping, becomes an empty mapping first."""
    *parent_names, name = dotted_key.split(".")
    for parent_name in parent_names:
        if not isinstance(tree.get(parent_name), dict):
            tree[parent_name] = {}
        tree = tree[parent_name]
    tree[name] = value


def has_key_prefix(dotted_key: str, prefix: str) -> bool:
    """Return whether `dotted_key` is `prefix` or a key below it."""
    return dotted_key == prefix or dotted_key.startswith(f"{prefix}.")


def has_interpolation(value: Any) -> bool:
    """Return whether OmegaConf would parse `value`. An escaped interpolation counts."""
    return isinstance(value, str) and "${" in value


def escape_interpolations(tree: Any) -> Any:
    """Return a copy of `tree` that OmegaConf resolves to exactly `tree`."""

    def escape_leaf(_path: KeyPath, value: Any) -> Any:
        # OmegaConf halves a run of backslashes before `${`, so that run is doubled.
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if has_interpolation(value) else value

    return map_leaves(tree, escape_leaf)
