"""Decides whether a stored policy identity and a current one describe the same policy."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from omegaconf import OmegaConf

from wandersplat.configs.file_tracking import WEIGHT_SUFFIXES
from wandersplat.configs.migrations import upgrade_stored_settings
from wandersplat.configs.policy_identity import (
    DIRECTORY_PREFIX,
    FILE_PREFIX,
    OPENED_PREFIX,
    RESOLVED_SUFFIX,
    VALUE_PREFIX,
    WRITTEN_PREFIX,
)
from wandersplat.configs.value_trees import KeyPath, format_key, get_value, iter_leaves
from wandersplat.runs.comparison import find_differences
from wandersplat.runs.header import PolicyIdentity
from wandersplat.utils.credentials import HIDDEN, redact_credentials

PACKAGED_CONFIG_DIRECTORY = Path(__file__).parent / "benchmark"
_ABSENT = object()
_INPUT_PATH_PREFIXES = (FILE_PREFIX, DIRECTORY_PREFIX, OPENED_PREFIX)
_KIND_NAMES = {"opened": "file", "value": "setting", "hidden": "setting"}


def find_identity_differences(
    stored: PolicyIdentity, current: PolicyIdentity, is_written: Callable[[str], bool] = lambda _: False
) -> list[str]:
    """Describe each difference between two identities, without quoting a credential.

    These are not differences: a credential, a renamed `_target_`, a key that a packaged YAML has gained and that has
    its packaged value, and a digest that the stored identity's release did not compute.

    Args:
        stored: The identity in a run, a checkpoint or a handshake.
        current: The identity to compare it with.
        is_written: Whether the policy writes to a stored path, or below it. Such a path is not compared.
    """
    differences = [
        *find_differences(stored.policy, current.policy, "policy"),
        *find_differences(stored.policy_tag, current.policy_tag, "policy_tag"),
        *_find_setting_differences(stored, current),
    ]
    if stored.policy_digests is None or current.policy_digests is None:
        return differences + list(_find_policy_file_differences(stored, current))

    keys = list({**stored.policy_digests, **current.policy_digests})
    written_trees = _find_written_trees(keys)
    for key in keys:
        stored_digest = stored.policy_digests.get(key)
        current_digest = current.policy_digests.get(key)
        kind, _, name = key.partition(":")
        if stored_digest == current_digest or key.startswith(WRITTEN_PREFIX):
            continue
        if key.startswith((VALUE_PREFIX, OPENED_PREFIX)) and None in (stored_digest, current_digest):
            continue  # The settings are compared above, and a policy may not have opened every file yet.
        if key.startswith(_INPUT_PATH_PREFIXES) and (name in written_trees or is_written(name)):
            continue
        change = "is new" if stored_digest is None else "is missing" if current_digest is None else "has changed"
        differences.append(f"the policy's {_KIND_NAMES.get(kind, kind)} {name} {change}")
    return differences


def find_metadata_differences(stored: Any, current: Any, prefix: str = "policy_identity") -> list[str]:
    """Describe each difference between two values of a policy's own `identity`, or two servers' handshakes.

    Credentials are ignored. The part of a handshake that is a `PolicyIdentity` is compared as one.

    Args:
        stored: The JSON value in a run's `policy.json`.
        current: The JSON value that the built policy reports.
        prefix: Dotted path of both values, for the descriptions.
    """
    try:
        stored_identity = msgspec.convert(stored, PolicyIdentity)
        current_identity = msgspec.convert(current, PolicyIdentity)
    except msgspec.ValidationError:
        return list(_find_value_differences(redact_credentials(stored), redact_credentials(current), (prefix,)))
    differences = [f"{prefix}: {text}" for text in find_identity_differences(stored_identity, current_identity)]
    for key in {**stored, **current}:
        if key not in PolicyIdentity.__struct_fields__:
            differences += find_metadata_differences(stored.get(key), current.get(key), f"{prefix}.{key}")
    return differences


def normalize_written_paths(identity: PolicyIdentity) -> PolicyIdentity:
    """Return an identity that is equal for all processes of one policy, although each may write logs of its own.

    A written path is kept only in the form of the input paths that it exempts from comparison.
    """
    digests = identity.policy_digests or {}
    written_trees = _find_written_trees(digests)
    normalized_digests = {}
    for key, digest in digests.items():
        name = key.partition(":")[2]
        if key.startswith(_INPUT_PATH_PREFIXES) and name in written_trees:
            normalized_digests[WRITTEN_PREFIX + name] = ""
        elif not key.startswith(WRITTEN_PREFIX):
            normalized_digests[key] = digest
    return msgspec.structs.replace(identity, policy_digests=normalized_digests)


@cache
def load_packaged_settings(target: str) -> dict[str, Any]:
    """Return the unresolved settings of the packaged policy YAML with this `_target_`, or an empty mapping."""
    if target.startswith("wandersplat."):
        for path in sorted(PACKAGED_CONFIG_DIRECTORY.glob("policy/*.yaml")):
            if f"_target_: {target}" in path.read_text(encoding="utf-8").splitlines():
                settings: Any = OmegaConf.to_container(OmegaConf.load(path))
                return settings
    return {}


def _find_written_trees(digest_keys: Iterable[str]) -> set[str]:
    """Return each written path, and each directory that contains one."""
    paths = [PurePosixPath(key.removeprefix(WRITTEN_PREFIX)) for key in digest_keys if key.startswith(WRITTEN_PREFIX)]
    return {str(tree) for path in paths for tree in (path, *path.parents)}


def _find_setting_differences(stored: PolicyIdentity, current: PolicyIdentity) -> Iterator[str]:
    stored_settings = upgrade_stored_settings(redact_credentials(stored.policy_settings))
    current_settings = upgrade_stored_settings(redact_credentials(current.policy_settings))
    packaged_settings = load_packaged_settings(str(current_settings.get("_target_")))

    def is_equivalent(key_path: KeyPath, stored_value: Any, current_value: Any) -> bool:
        if stored_value is _ABSENT:
            return current_value == get_value(packaged_settings, key_path[1:], _ABSENT)
        return _is_moved_path(stored_value, current_value, stored.policy_digests or {})

    return _find_value_differences(stored_settings, current_settings, ("policy",), is_equivalent)


def _find_value_differences(
    stored: Any, current: Any, key_path: KeyPath, is_equivalent: Callable[[KeyPath, Any, Any], bool] | None = None
) -> Iterator[str]:
    if HIDDEN in (stored, current) or stored == current:
        return
    if isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        stored = dict(enumerate(stored))
        current = dict(enumerate(current))
    if isinstance(stored, dict) and isinstance(current, dict):
        for key in {**stored, **current}:
            stored_value = stored.get(key, _ABSENT)
            current_value = current.get(key, _ABSENT)
            yield from _find_value_differences(stored_value, current_value, (*key_path, key), is_equivalent)
        return
    if is_equivalent is not None and is_equivalent(key_path, stored, current):
        return
    # An absent setting takes the constructor's default, which need not be null.
    absent_value = None if is_equivalent is None else "(not set)"
    stored = absent_value if stored is _ABSENT else stored
    current = absent_value if current is _ABSENT else current
    yield from find_differences(stored, current, format_key(key_path))


def _is_moved_path(stored: Any, current: Any, stored_digests: dict[str, str]) -> bool:
    """Return whether two absolute paths name the same input of a project that has moved."""
    if not (isinstance(stored, str) and isinstance(current, str) and Path(current).is_absolute()):
        return False
    for key in stored_digests:
        if key.startswith((FILE_PREFIX, DIRECTORY_PREFIX)):
            hashed_path = PurePosixPath(key.partition(":")[2])
            for suffix in (hashed_path, *hashed_path.parents[:-1]):
                if all(Path(value).as_posix().endswith(f"/{suffix}") for value in (stored, current)):
                    return True
    return False


def _find_policy_file_differences(stored: PolicyIdentity, current: PolicyIdentity) -> Iterator[str]:
    public_values = {format_key(key_path): value for key_path, value in iter_leaves(current.policy_settings)}
    hidden_keys = tuple(f"{key}." for key, value in public_values.items() if value == HIDDEN)
    for key, stored_digest in stored.policy_files.items():
        current_digest = current.policy_files.get(key)
        is_credential = key.endswith(RESOLVED_SUFFIX) or f"{key}.".startswith(hidden_keys)
        if current_digest != stored_digest and not (current_digest is None and is_credential):
            yield f"the content of the policy's {key} has changed"
    for key in current.policy_files.keys() - stored.policy_files.keys():
        is_stored_setting = get_value(stored.policy_settings, tuple(key.split("."))) == public_values.get(key)
        if is_stored_setting and str(public_values.get(key)).endswith(WEIGHT_SUFFIXES):
            yield f"the file that policy.{key} names is new"
