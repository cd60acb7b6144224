"""Computes what identifies a policy: its settings without credentials, and digests of its code and its files."""

import hashlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from wandersplat.configs.file_tracking import WEIGHT_SUFFIXES, PathAnchors
from wandersplat.configs.policy_sources import PolicySources
from wandersplat.configs.value_trees import (
    KeyPath,
    format_key,
    get_value,
    has_interpolation,
    iter_leaves,
    map_leaves,
)
from wandersplat.runs.run_directory import HEADER_NAME, POLICY_METADATA_NAME
from wandersplat.utils.credentials import HIDDEN, find_secrets, is_credential, redact_credentials
from wandersplat.utils.storage import compute_file_digest

# Each key of `policy_digests` is one of these prefixes and a name.
SOURCE_PREFIX = "source:"  # A module of the user.
PACKAGE_PREFIX = "package:"  # An installed package.
VALUE_PREFIX = "value:"  # The resolved value of a setting that has an interpolation.
HIDDEN_PREFIX = "hidden:"  # A value that is hidden only for its form, so that it may not be a credential.
FILE_PREFIX = "file:"  # A file that a setting or the source names.
DIRECTORY_PREFIX = "directory:"  # The files of a directory that a setting names, apart from its weights.
OPENED_PREFIX = "opened:"  # Another file that the built policy has read.
WRITTEN_PREFIX = "written:"  # A path that the built policy has written. Its digest is empty.
RESOLVED_SUFFIX = " resolved"  # Marks the digest of a resolved value in `policy_files`.

# Deeper levels of a directory such as `cache_dir` may hold every model that the user has ever downloaded.
MAX_OUTPUT_DIRECTORY_DEPTH = 2

_OUTPUT_KEY = re.compile(r"(^|_)(logs?|out|output|cache|save|tmp|temp|debug)(dir|file|path|_|$)", re.IGNORECASE)
_LOCATION_KEY = re.compile(r"(dir|directory|folder|file|path|root)$", re.IGNORECASE)
_ENVIRONMENT_REFERENCE = re.compile(r"oc\.env\s*:\s*['\"]?(\w+)['\"]?\s*(?:,\s*['\"]?([^}'\"]*))?")


@dataclass(frozen=True)
class NamedPath:
    """A file or directory that a setting names.

    Attributes:
        key_path: The setting.
        path: Its value, with `~` expanded.
        files: The visible files of a directory, or the file itself.
    """

    key_path: KeyPath
    path: Path
    files: tuple[Path, ...]

    @property
    def hashed_files(self) -> tuple[Path, ...]:
        """The files that count by content.

        Native code writes logs and videos without an audit event, so under a key such as `save_path` only weights
        count here. The file tracker adds any other file that the policy reads. A run directory below a model's
        directory, as in `output.dir=checkpoint/eval`, is no part of the model.
        """
        if is_output_key(self.key_path):
            return self.separately_hashed_files
        run_paths = {file.parent for file in self.files if file.name == HEADER_NAME} - {self.path}
        run_paths = {path for path in run_paths if (path / POLICY_METADATA_NAME).is_file()}
        return tuple(file for file in self.files if run_paths.isdisjoint(file.parents)) if run_paths else self.files

    @property
    def separately_hashed_files(self) -> tuple[Path, ...]:
        """The hashed files that have a digest of their own, which counts even if the policy writes beside them."""
        if self.files == (self.path,) and not is_output_key(self.key_path):
            return self.files
        return tuple(file for file in self.files if file.name.endswith(WEIGHT_SUFFIXES))


def is_output_key(key_path: KeyPath) -> bool:
    """Return whether a setting is named like the location of a log, a cache or another output."""
    return any(_OUTPUT_KEY.search(str(key)) for key in key_path)


def find_policy_secrets(written_settings: Mapping[str, Any], settings: Mapping[str, Any]) -> set[str]:
    """Return the credentials in a policy's settings, including those read from variables such as `HF_TOKEN`.

    Args:
        written_settings: The settings with interpolations unresolved.
        settings: The same settings, resolved.
    """
    return find_secrets(settings) | _find_environment_secrets(written_settings)


def _find_environment_secrets(written_settings: Mapping[str, Any]) -> set[str]:
    secrets: set[str] = set()
    for _, value in iter_leaves(written_settings):
        for name, default in _ENVIRONMENT_REFERENCE.findall(value) if has_interpolation(value) else ():
            secrets.update(text for text in (os.environ.get(name), default) if text and is_credential(name, text))
    return secrets


def format_public_settings(written_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings as strict JSON, without credentials."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): convert_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [convert_value(item) for item in value]
        is_json = value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
        return value if is_json else str(value)

    return redact_credentials(convert_value(written_settings))


def find_named_paths(settings: Mapping[str, Any]) -> list[NamedPath]:
    """Return the existing files and directories that resolved settings name, apart from files of credentials."""
    named_paths = []
    public_settings = redact_credentials(settings)
    for key_path, value in iter_leaves(settings):
        is_text = isinstance(value, str | Path) and key_path[-1] != "_target_"
        if not is_text or get_value(public_settings, key_path) != value:
            continue
        # Any text can occur here, and unlike these functions, the methods of `Path` raise for some of it.
        path = os.path.expanduser(value)  # noqa: PTH111
        if os.path.isfile(path):  # noqa: PTH113
            named_paths.append(NamedPath(key_path, Path(path), (Path(path),)))
        elif os.path.isdir(path) and not Path.cwd().is_relative_to(Path(path).resolve()):  # noqa: PTH112
            max_depth = MAX_OUTPUT_DIRECTORY_DEPTH if is_output_key(key_path) else math.inf
            named_paths.append(NamedPath(key_path, Path(path), _list_visible_files(Path(path), max_depth)))
    return named_paths


class DigestCalculator:
    """Computes both sets of digests of a `PolicyIdentity`, and reads each file once.

    Args:
        written_settings: The settings that belong to the identity, with interpolations unresolved.
        settings: The same settings, resolved.
        sources: The policy's code.
    """

    def __init__(self, written_settings: dict[str, Any], settings: dict[str, Any], sources: PolicySources) -> None:
        self._written_settings = written_settings
        self._settings = settings
        self._sources = sources
        self._secrets = find_policy_secrets(written_settings, settings)
        self._compute_file_digest = cache(compute_file_digest)

    @cached_property
    def _named_paths(self) -> list[NamedPath]:
        return find_named_paths(self._settings)

    def compute_policy_digests(self) -> dict[str, str]:
        """Return `policy_digests`. None depends on a known credential or on the location of the project."""
        anchors = PathAnchors.from_sources(self._sources)
        digests = {}
        for name, file in self._sources.modules.items():
            digests[SOURCE_PREFIX + name] = self._compute_file_digest(file)
        for name, paths in self._sources.installed_packages.items():
            files = [file for path in paths for file in (_list_visible_files(path) if path.is_dir() else [path])]
            code_files = [file for file in files if file.suffix in (".py", ".so", ".pyd")]
            digests[PACKAGE_PREFIX + name] = self._combine_digests(code_files, paths[0].parent)
        for file in self._sources.weight_files:
            digests[FILE_PREFIX + anchors.format_path(file)] = self._compute_file_digest(file)

        for named_path in self._named_paths:
            single_files = named_path.separately_hashed_files
            other_files = sorted(set(named_path.hashed_files).difference(single_files))
            with ThreadPoolExecutor() as pool:
                for file, digest in zip(single_files, pool.map(self._compute_file_digest, single_files), strict=True):
                    digests[FILE_PREFIX + anchors.format_path(file)] = digest
            if other_files:
                directory_key = DIRECTORY_PREFIX + anchors.format_path(named_path.path)
                digests[directory_key] = self._combine_digests(other_files, named_path.path)

        return dict(sorted((digests | self.compute_value_digests() | self.compute_hidden_digests()).items()))

    def compute_value_digests(self) -> dict[str, str]:
        """Return the entries of `policy_digests` that stand for the resolved values of interpolations."""
        digests = {}
        for key_path, value in self._iter_interpolated_values():
            is_location = _LOCATION_KEY.search(str(key_path[-1])) or (isinstance(value, str) and "/" in value)
            is_device = get_value(self._written_settings, key_path) == "${env.device}"
            if not (is_output_key(key_path) and is_location) and not is_device:
                portable_value = map_leaves(self._redact_value(key_path, value), _remove_working_directory)
                digests[VALUE_PREFIX + format_key(key_path)] = _compute_text_digest(repr(portable_value))
        return digests

    def compute_hidden_digests(self) -> dict[str, str]:
        """Return the entries of `policy_digests` for random-looking values under keys such as `turn_token`.

        Such a value is hidden in case it is a credential, and counts in case it is not. Its digest is therefore that
        of a password: salted, and slow to compute.
        """
        digests = {}
        environment_secrets = _find_environment_secrets(self._written_settings)
        for key_path, value in iter_leaves(self._settings):
            names = [name for name in key_path if isinstance(name, str)]
            is_ambiguous = not any(is_credential(name, "") for name in names) and str(value) not in environment_secrets
            if names and is_ambiguous and is_credential(names[-1], value):
                key = format_key(key_path)
                digest = hashlib.scrypt(ascii(value).encode(), salt=ascii(key).encode(), n=1 << 14, r=8, p=1, dklen=16)
                digests[HIDDEN_PREFIX + key] = digest.hex()
        return digests

    def compute_resolved_digests(self) -> dict[str, str]:
        """Return the entries of `policy_files` that stand for the resolved values of interpolations."""
        return {
            format_key(key_path) + RESOLVED_SUFFIX: _compute_text_digest(repr(value))[:8]
            for key_path, value in self._iter_interpolated_values()
            if not is_output_key(key_path) and self._redact_value(key_path, value) == value
        }

    def compute_policy_files(self) -> dict[str, str]:
        """Return `policy_files`, the only digests that runs and checkpoints without `policy_digests` hold."""
        digests = self.compute_resolved_digests()
        for named_path in self._named_paths:
            if is_output_key(named_path.key_path):
                continue
            if named_path.path.is_dir():
                digests[format_key(named_path.key_path)] = self._combine_digests(named_path.files, named_path.path)
            else:
                digests[format_key(named_path.key_path)] = self._compute_file_digest(named_path.path)
        for key_path, target in iter_leaves(self._settings):
            parts = str(target).split(".") if key_path[-1] == "_target_" else []
            for name in ("/".join(parts[:count]) + ".py" for count in range(1, len(parts))):
                if name in self._sources.modules:
                    digests[name] = self._compute_file_digest(self._sources.modules[name])
        return digests

    def _iter_interpolated_values(self) -> Iterator[tuple[KeyPath, Any]]:
        public_settings = redact_credentials(self._written_settings)
        for key_path, written_value in iter_leaves(self._written_settings):
            if has_interpolation(written_value) and get_value(public_settings, key_path, HIDDEN) != HIDDEN:
                yield key_path, get_value(self._settings, key_path)

    def _redact_value(self, key_path: KeyPath, value: Any) -> Any:
        def remove_secrets(_path: KeyPath, leaf: Any) -> Any:
            if isinstance(leaf, str):
                for secret in sorted(self._secrets, key=len, reverse=True):
                    leaf = leaf.replace(secret, HIDDEN)
            return leaf

        return HIDDEN if is_credential(key_path[-1], value) else map_leaves(redact_credentials(value), remove_secrets)

    def _combine_digests(self, files: list[Path] | tuple[Path, ...], directory: Path) -> str:
        with ThreadPoolExecutor() as pool:
            digests = list(pool.map(self._compute_file_digest, files))
        names = [Path(os.path.relpath(file, directory)).as_posix() for file in files]
        return _compute_text_digest("\n".join(f"{name} {digest}" for name, digest in zip(names, digests, strict=True)))


def _list_visible_files(directory: Path, max_depth: float = math.inf) -> tuple[Path, ...]:
    files = []
    for parent, directory_names, file_names in os.walk(directory):
        is_deepest = len(Path(parent).parts) - len(directory.parts) + 1 >= max_depth
        directory_names[:] = [] if is_deepest else [name for name in directory_names if _is_visible(name)]
        files += [Path(parent, name) for name in file_names if _is_visible(name)]
    return tuple(sorted(file for file in files if file.is_file()))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__pycache__"))


def _remove_working_directory(_path: KeyPath, value: Any) -> Any:
    is_inside = isinstance(value, str) and f"{value}{os.sep}".startswith(f"{Path.cwd()}{os.sep}")
    return os.path.relpath(value) if is_inside else value


def _compute_text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]
