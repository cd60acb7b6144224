"""Output files that may be replaced only while they still hold content that Wandersplat wrote.

A ledger is a directory with one empty file for the digest of each content that was written. The default ledger is in
the cache directory. Losing a ledger is safe: the files are then treated as the user's.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import atomic_path, compute_file_digest, get_cache_directory


def validate_replaceable(path: Path, ledger_directory: Path | None = None) -> None:
    """Check that `path` is absent, or holds content that is in the ledger. Call it before expensive work.

    Raises:
        InputError: If Wandersplat did not write the file, or it has been modified.
    """
    if path.exists() and not (path.is_file() and _get_ledger_entry(path, ledger_directory).exists()):
        raise InputError(
            f"{path} exists, and Wandersplat did not write its current content. "
            "Move or delete it, or choose another output path."
        )


def record_ownership(path: Path, ledger_directory: Path | None = None) -> None:
    """Add the current content of `path` to the ledger."""
    entry = _get_ledger_entry(path, ledger_directory)
    with suppress(OSError):  # With a read-only ledger, the file is later treated as the user's.
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.touch()


@contextmanager
def owned_path(path: Path, ledger_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, unless that would lose content of the user's.

    Raises:
        InputError: If `path` holds other content that Wandersplat did not write.
    """
    with atomic_path(path) as temporary_path:
        yield temporary_path
        record_ownership(temporary_path, ledger_directory)
        validate_replaceable(path, ledger_directory)


def _get_ledger_entry(path: Path, ledger_directory: Path | None) -> Path:
    return (ledger_directory or get_cache_directory() / "written") / compute_file_digest(path)
