"""Reads the YAML files that users supply."""

import io
from itertools import chain
from pathlib import Path

import yaml

from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import read_text

MAX_NODE_COUNT = 100_000
MAX_MESSAGE_LENGTH = 300


def read_yaml_text(path: Path) -> str:
    """Return the text of a YAML file, once it is known to be well-formed and of bounded size.

    A few lines of aliases can stand for billions of values, so the nodes are counted before any value is constructed.

    Raises:
        InputError: If the file is unreadable or malformed, or expands to more than `MAX_NODE_COUNT` nodes.
    """
    text = "" if path.is_file() and path.stat().st_size == 0 else read_text(path)
    try:
        # An error in a stream, unlike one in a string, does not quote the line, which may hold a credential.
        nodes = [yaml.compose(io.StringIO(text), yaml.SafeLoader)]
        for node in nodes:
            if isinstance(node, yaml.MappingNode):
                nodes.extend(chain.from_iterable(node.value))
            elif isinstance(node, yaml.SequenceNode):
                nodes.extend(node.value)
            if len(nodes) > MAX_NODE_COUNT:
                raise yaml.YAMLError(f"it expands to more than {MAX_NODE_COUNT:,} values")
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise create_yaml_error(path, error) from None
    return text


def create_yaml_error(path: Path, error: Exception) -> InputError:
    """Return a one-line error that names a YAML file and the reason why it could not be loaded."""
    reason = " ".join(str(error).split())[:MAX_MESSAGE_LENGTH]
    return InputError(f"{path}: {reason.rstrip('.')}. Correct the YAML.")
