"""Random corruption of files, at the level of bytes or of the values in a JSON or YAML document."""

import json

import yaml
from splats.file_tools import create_zip, mutate_bytes, read_zip_members

REPLACEMENT_VALUES = [
    None,
    True,
    -1,
    0,
    2**40,
    10**400,
    1e308,
    float("nan"),
    "",
    "x",
    "../../x",
    "${oc.env:HOME}",
    [],
    {},
    [[]],
    [1],
    {"a": 1},
]


def corrupt_content(name, content, rng):
    """Return the content of the file `name` with some bytes changed or, for a structured format, usually one value."""
    if name.endswith(".zip") and rng.random() < 0.7:
        members = read_zip_members(content)
        return create_zip({key: corrupt_content(key, member, rng) for key, member in members.items()})
    if not name.endswith((".json", ".jsonl", ".yaml")) or rng.random() < 0.3:
        return mutate_bytes(content, rng)
    if name.endswith(".jsonl"):
        lines = content.splitlines()
        line_index = rng.integers(len(lines))
        lines[line_index] = corrupt_content("line.json", lines[line_index], rng)
        return b"\n".join(lines) + b"\n"
    if name.endswith(".yaml"):
        return yaml.safe_dump(_mutate_value(yaml.safe_load(content), rng)).encode()
    return json.dumps(_mutate_value(json.loads(content), rng)).encode()


def _mutate_value(value, rng):
    """Replace or delete one randomly selected node of a document, in place where possible. Return the document."""
    has_children = isinstance(value, dict | list) and len(value) > 0
    if not has_children or rng.random() < 0.12:
        return REPLACEMENT_VALUES[rng.integers(len(REPLACEMENT_VALUES))]
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key = keys[rng.integers(len(keys))]
    if rng.random() < 0.08:
        del value[key]
    else:
        value[key] = _mutate_value(value[key], rng)
    return value
