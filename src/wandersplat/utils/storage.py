"""Atomic file writes, file digests and the cache directory."""

import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from wandersplat.utils.errors import InputError

DIGEST_LENGTH = 32  # hexadecimal digits
HASH_CHUNK_BYTES = 16 << 20


class WriteError(InputError, OSError):
    """A file could not be written."""


def get_cache_directory() -> Path:
    """Return `$WANDERSPLAT_CACHE`, or the user's cache directory. Everything in it can be deleted."""
    return Path(os.environ.get("WANDERSPLAT_CACHE") or platformdirs.user_cache_dir("wandersplat"))


@contextmanager
def atomic_path(path: Path, *, keep_existing: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block ends without an exception.

    Args:
        path: The destination. Its parent directories are created.
        keep_existing: Leave an existing file unchanged, so that the first of several concurrent writers wins.

    Raises:
        WriteError: If the block or the replacement raises `OSError`.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        if keep_existing:
            with suppress(OSError):  # Another writer was first, or the file system has no hard links.
                path.hardlink_to(temporary_path)
        if keep_existing and path.exists():
            temporary_path.unlink()
        else:
            temporary_path.replace(path)
    except BaseException as error:
        with suppress(OSError):
            temporary_path.unlink()
        if not isinstance(error, OSError) or isinstance(error, WriteError):
            raise
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "free some space, and run the same command again" if is_disk_full else "choose another path"
        raise WriteError(f"cannot write {path}: {error.strerror}; {advice}") from error


def write_text_atomically(path: Path, text: str, *, keep_existing: bool = False) -> None:
    """Write UTF-8 text through `atomic_path`."""
    with atomic_path(path, keep_existing=keep_existing) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def read_json_file(path: Path) -> Any:
    """Return the content of a JSON file, or None if the file does not exist.

    Raises:
        InputError: If the file cannot be read or is not JSON.
    """
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a readable JSON file ({error}). Check the path, or restore it.") from error


def compute_file_digest(path: Path) -> str:
    """Return a digest of the content of a file, or of the names and contents of a directory's non-hidden files.

    Raises:
        InputError: If a file cannot be read.
    """
    if path.is_dir():
        return _compute_directory_digest(path)
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path and its permissions") from error


def compute_digest(buffers: list[memoryview]) -> str:
    """Return a digest of byte buffers: SHA-256 over the SHA-256 of each chunk, so that chunks hash in parallel."""
    chunks = [
        buffer[start : start + HASH_CHUNK_BYTES]
        for buffer in buffers
        for start in range(0, len(buffer) + 1, HASH_CHUNK_BYTES)
    ]
    with ThreadPoolExecutor() as pool:
        chunk_hashes = pool.map(lambda chunk: hashlib.sha256(chunk).digest(), chunks)
        return hashlib.sha256(b"".join(chunk_hashes)).hexdigest()[:DIGEST_LENGTH]


def _compute_directory_digest(directory: Path) -> str:
    relative_paths = [path.relative_to(directory) for path in sorted(directory.rglob("*")) if path.is_file()]
    visible_paths = [
        path for path in relative_paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)
    ]
    with ThreadPoolExecutor() as pool:
        lines = pool.map(lambda path: f"{path.as_posix()} {compute_file_digest(directory / path)}", visible_paths)
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:DIGEST_LENGTH]
