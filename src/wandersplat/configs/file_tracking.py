"""Records the files that a policy's own code reads and writes, through an audit hook.

The reads find weights and modules that no setting names. The writes exempt a policy's logs and caches from its
identity. Each worker appends both to a log in the run directory, so that they can be checked without building the
policy again.
"""

import os
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal

import msgspec

from wandersplat.configs.policy_sources import (
    NATIVE_WEIGHT_SUFFIXES,
    PACKAGE_DIRECTORY,
    PolicySources,
    is_library_path,
)
from wandersplat.utils.credentials import is_credential
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import compute_file_digest, get_cache_directory

WEIGHT_SUFFIXES = (
    *NATIVE_WEIGHT_SUFFIXES,
    *(".pth", ".ckpt", ".bin", ".npy", ".npz", ".pkl", ".pickle", ".joblib", ".msgpack", ".keras", ".zip", ".tar"),
)
_SYSTEM_DIRECTORIES = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")
# A frame of these packages calls the policy, so the frames outside it are not the policy's.
_CALLER_DIRECTORIES = tuple(str(PACKAGE_DIRECTORY / name) + os.sep for name in ("api", "cli", "evaluation", "learn"))
# These read files for the interpreter: imports, which the `exec` event reports, and the lines of a traceback.
_INTERPRETER_MODULES = ("importlib", "_frozen_importlib", "zipimport", "linecache", "tokenize")
_CREATING_EVENTS = {"os.mkdir": 0, "os.remove": 0, "os.rename": 1, "sqlite3.connect": 0}  # The index of the path.
_TRACKED_EVENTS = frozenset({"open", "exec", "os.listdir", "os.scandir", *_CREATING_EVENTS})

type AccessKind = Literal["read", "written", "listed"]


class FileAccess(msgspec.Struct, frozen=True, omit_defaults=True):
    """One line of a file log.

    Attributes:
        kind: What the policy did.
        path: The file or directory, as `PathAnchors.format_path` gives it.
        digest: Digest of a file that was read.
        weight_names: The weight files in a directory that was listed, among which the policy may have chosen.
    """

    kind: AccessKind
    path: str
    digest: str = ""
    weight_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class PathAnchors:
    """Converts between absolute paths and stored paths, which stay valid when a project directory moves.

    Attributes:
        directories: The directory that each first component of a stored path stands for, in order of preference.
    """

    directories: Mapping[str, Path]

    @classmethod
    def from_sources(cls, sources: PolicySources) -> "PathAnchors":
        """Anchor paths at the working directory, the directories that the policy is imported from, and the home."""
        roots = {name: paths[0].parent for name, paths in sources.installed_packages.items()} | sources.import_roots
        named_roots = {f"<{name}>": roots[name] for name in sorted(roots)}
        return cls({".": Path.cwd(), **named_roots, "~": Path.home()})

    def format_path(self, path: str | Path) -> str:
        """Return the stored form of a path. A relative path stays relative to the working directory."""
        absolute_path = Path(os.path.normpath(Path(path).absolute()))
        if not Path(path).is_absolute():
            return Path(os.path.relpath(absolute_path, self.directories["."])).as_posix()
        for name, directory in self.directories.items():
            if absolute_path.is_relative_to(directory):
                return Path(name, absolute_path.relative_to(directory)).as_posix()
        return absolute_path.as_posix()

    def resolve_path(self, stored_path: str) -> Path:
        """Return the absolute path that a stored path stands for on this machine."""
        anchor, _, remainder = stored_path.partition("/")
        is_anchored = anchor in self.directories
        path = self.directories[anchor] / remainder if is_anchored else self.directories["."] / stored_path
        return Path(os.path.normpath(path))


class FileTracker:
    """Collects the file accesses of one policy in this process.

    Args:
        sources: The policy's code. An access counts if that code is on the call stack.
        ignored_paths: Absolute paths whose reads are not recorded.

    Attributes:
        accesses: The first access of each kind to each path.
    """

    def __init__(self, sources: PolicySources, ignored_paths: Iterable[Path]) -> None:
        self.accesses: list[FileAccess] = []
        self._anchors = PathAnchors.from_sources(sources)
        self._ignored_paths = set(ignored_paths)
        self._source_files = {str(file) for file in sources.modules.values()}
        self._package_paths = tuple(str(path) for paths in sources.installed_packages.values() for path in paths)
        self._seen: set[tuple[AccessKind, str]] = set()
        self._start_time_ns = time.time_ns()
        self._log_path: Path | None = None

    def start_tracking(self) -> None:
        """Send audit events to this tracker instead of any earlier one. A packaged policy needs no hook."""
        global _active_tracker
        if self._source_files or self._package_paths:
            _install_audit_hook()
            _active_tracker = self

    def add_nested_policy(self, sources: PolicySources, input_files: Iterable[Path]) -> None:
        """Treat another policy, which this one builds, as part of it. A residual builds its base policy so.

        Args:
            sources: The nested policy's code.
            input_files: The files that its settings name.
        """
        self._source_files.update(str(file) for file in sources.modules.values())
        for path in (*sources.modules.values(), *sources.weight_files, *input_files):
            self.record_access("read", path)

    def start_log(self, directory: Path) -> None:
        """Append the accesses so far, and each later one, to a new file in `directory`."""
        self._log_path = directory.absolute() / f"{uuid.uuid4().hex}.jsonl"
        for access in list(self.accesses):
            self._append_to_log(access)

    def stop_log(self) -> None:
        """Stop appending to the log."""
        self._log_path = None

    def record_access(self, kind: AccessKind, path: str | Path) -> None:
        """Record an access, unless it is a repetition or cannot affect the policy's behaviour."""
        absolute_path = Path(os.path.normpath(Path(path).absolute()))
        stored_path = self._anchors.format_path(path)
        access = None
        if kind == "written":
            access = FileAccess(kind, stored_path)
        elif kind == "listed" and absolute_path.is_dir() and not self._is_environment_path(absolute_path):
            access = FileAccess(kind, stored_path, weight_names=_list_weight_names(absolute_path))
        elif kind == "read" and self._is_input_file(absolute_path, stored_path):
            access = FileAccess(kind, stored_path, digest=compute_file_digest(absolute_path))
        if access is None or "__pycache__" in absolute_path.parts:
            return
        self.accesses.append(access)
        self._append_to_log(access)
        if kind == "read" and absolute_path.name == "config.json":
            # Hugging Face models read this file in Python, and the weights beside it in native code.
            for weights_path in sorted(Path(path).parent.glob("*.safetensors")):
                self.record_access("read", weights_path)

    def handle_event(self, event: str, arguments: tuple[Any, ...], frame: FrameType) -> None:
        """Record an audit event that `frame` raised, if the policy's code caused it."""
        kind, path = _classify_event(event, arguments)
        if not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.fsdecode(path)
        if (kind, path) in self._seen or not self._is_policy_call(frame):
            return
        if event != "exec" and str(frame.f_globals.get("__name__")).startswith(_INTERPRETER_MODULES):
            return
        if kind != "read" or Path(path).exists():
            self._seen.add((kind, path))
            self.record_access(kind, path)
        if event == "exec" and Path(path).is_file() and not is_library_path(Path(path)):
            self._source_files.add(path)

    def _is_policy_call(self, frame: FrameType | None) -> bool:
        while frame is not None and not frame.f_code.co_filename.startswith(_CALLER_DIRECTORIES):
            file_name = frame.f_code.co_filename
            if file_name in self._source_files or file_name.startswith(self._package_paths):
                return True
            frame = frame.f_back
        return False

    def _is_environment_path(self, path: Path) -> bool:
        if str(path).startswith(self._package_paths):
            return path.suffix == ".py"  # The digest of the whole package covers it.
        directories = (*_SYSTEM_DIRECTORIES, str(get_cache_directory()))
        return is_library_path(path) or any(path.is_relative_to(directory) for directory in directories)

    def _is_input_file(self, path: Path, stored_path: str) -> bool:
        if path in self._ignored_paths or not path.is_file() or self._is_environment_path(path):
            return False
        if self._start_time_ns < path.stat().st_mtime_ns <= time.time_ns():
            return False  # Native code or a subprocess of the policy wrote it.
        if path.name.endswith((*WEIGHT_SUFFIXES, ".py")):
            return True
        is_hidden = any(part.startswith(".") and part != ".." for part in Path(stored_path).parts)
        return not (is_hidden or path.suffix in (".pem", ".key") or is_credential(path.stem, ""))

    def _append_to_log(self, access: FileAccess) -> None:
        if self._log_path is not None:
            self._log_path.parent.mkdir(parents=True, exist_ok=True)
            with self._log_path.open("ab") as log_file:
                log_file.write(msgspec.json.encode(access) + b"\n")


def read_file_log(directory: Path) -> list[FileAccess]:
    """Return the accesses of every worker that has logged to `directory`. A truncated line is skipped."""
    accesses = []
    for log_path in sorted(directory.glob("*.jsonl")):
        for line in log_path.read_bytes().splitlines() if log_path.is_file() else ():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                accesses.append(msgspec.json.decode(line, type=FileAccess))
    return list(dict.fromkeys(accesses))


def find_changed_inputs(accesses: Iterable[FileAccess], anchors: PathAnchors, written_paths: set[Path]) -> list[str]:
    """Describe each file or directory that differs from what a policy read.

    Args:
        accesses: The recorded accesses.
        anchors: Locates the recorded paths.
        written_paths: Absolute paths that the policy wrote. They are not compared.
    """
    differences = []
    for access in accesses:
        path = anchors.resolve_path(access.path)
        if access.kind == "read" and path not in written_paths:
            if not os.path.isfile(path):  # noqa: PTH113 (`Path.is_file` raises for some invalid paths)
                differences.append(f"the file {access.path}, which the policy read, is missing")
            elif compute_file_digest(path) != access.digest:
                differences.append(f"the file {access.path}, which the policy read, has changed")
        elif access.kind == "listed":
            changed_names = set(access.weight_names) ^ set(_list_weight_names(path))
            differences += [
                f"{name} was added to or removed from {access.path}, which the policy searched"
                for name in sorted(changed_names)
                if path / name not in written_paths
            ]
    return differences


def _list_weight_names(directory: Path) -> tuple[str, ...]:
    try:
        return tuple(sorted(path.name for path in directory.iterdir() if path.name.endswith(WEIGHT_SUFFIXES)))
    except (OSError, ValueError):
        return ()


def _classify_event(event: str, arguments: tuple[Any, ...]) -> tuple[AccessKind, Any]:
    """Return the kind of access of an audit event, and its path, which may also be a file descriptor or None."""
    if event == "exec":
        return "read", getattr(arguments[0], "co_filename", None)
    if event in _CREATING_EVENTS:
        return "written", arguments[_CREATING_EVENTS[event]]
    if event != "open":
        return "listed", arguments[0] or "."
    path, _, flags = arguments
    # `np.memmap` opens weights for update by default, and rarely writes them.
    is_update = flags & os.O_RDWR and not str(path).endswith(WEIGHT_SUFFIXES)
    is_write = is_update or flags & (os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    return "written" if is_write else "read", path


_active_tracker: FileTracker | None = None
_hook_state = threading.local()


@cache
def _install_audit_hook() -> None:
    """Install the hook once, because an audit hook cannot be removed."""
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _TRACKED_EVENTS or _active_tracker is None or getattr(_hook_state, "is_running", False):
        return
    _hook_state.is_running = True  # Hashing and logging raise events themselves.
    try:
        # An exception here would replace the result of the policy's own call, which reports its own errors.
        with suppress(OSError, ValueError, InputError):
            _active_tracker.handle_event(event, arguments, sys._getframe(1))
    finally:
        _hook_state.is_running = False
