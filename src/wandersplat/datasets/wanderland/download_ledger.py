"""Tracks downloaded content, so that a download updates its own files and never replaces the user's."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import msgspec

from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import HASH_CHUNK_BYTES, WriteError, atomic_path

STAGING_DIRECTORY_NAME = ".partial"
LEDGER_DIRECTORY_NAME = ".downloads"


@dataclass(frozen=True)
class RemoteFile:
    """One file on the Hub.

    Attributes:
        hub_path: Its path in the repository.
        relative_path: Its path in the output directory.
        size_bytes: Its size.
        content_id: The SHA-256 of an LFS file, or the git blob id of any other.
    """

    hub_path: str
    relative_path: Path
    size_bytes: int
    content_id: str


class FileStatus(Enum):
    """The state of a local file relative to the Hub."""

    MISSING = auto()
    CURRENT = auto()  # It has the Hub's content.
    OUTDATED = auto()  # It has content that the Hub had earlier.
    MODIFIED = auto()  # It has any other content, which belongs to the user.


class _Entry(msgspec.Struct, frozen=True, kw_only=True):
    """What is known about one local path.

    Attributes:
        stat_key: The file's size, times and inode when it was hashed. While they match, the hashes are reused.
        sha256: SHA-256 of the file.
        git_blob_id: Git blob id of the file.
        upstream_sha256: SHA-256 of the latest content at this path that came from the Hub.
        upstream_content_id: The id under which the Hub listed that content.
    """

    stat_key: tuple[int, ...] = ()
    sha256: str = ""
    git_blob_id: str = ""
    upstream_sha256: str = ""
    upstream_content_id: str = ""


class DownloadLedger:
    """One entry per downloaded file, in a hidden directory of the output directory.

    Losing an entry is safe: a file that differs from the Hub's is then treated as the user's.

    Args:
        output_directory: The directory that contains one directory per scene.
        read_only: Whether to leave the ledger unchanged, for a dry run.
    """

    def __init__(self, output_directory: Path, *, read_only: bool = False) -> None:
        self.output_directory = output_directory
        self.staging_directory = output_directory / STAGING_DIRECTORY_NAME
        self._read_only = read_only

    def get_status(self, file: RemoteFile, *, force_rehash: bool = False) -> FileStatus:
        """Compare the local copy of `file` with the Hub's. It is hashed only if it was touched, or on `force_rehash`.

        Raises:
            InputError: If the local file cannot be read.
        """
        path = self.output_directory / file.relative_path
        if not path.is_file():
            return FileStatus.MODIFIED if path.exists() or path.is_symlink() else FileStatus.MISSING
        stored_entry = self._read_entry(file)
        entry = stored_entry
        if force_rehash or entry.stat_key != _get_stat_key(path):
            entry = _hash_file(path, entry)

        local_ids = (entry.sha256, entry.git_blob_id)
        if file.content_id in local_ids:
            entry = _mark_as_upstream(entry, file.content_id)
        elif not entry.upstream_sha256 and (etag := self._read_client_etag(file)) in local_ids:
            entry = _mark_as_upstream(entry, etag)
        if entry != stored_entry:
            self._write_entry(file, entry)

        if entry.sha256 != entry.upstream_sha256:
            return FileStatus.MODIFIED
        if entry.upstream_content_id == file.content_id and path.stat().st_size == file.size_bytes:
            return FileStatus.CURRENT
        # A download never creates a symbolic link, so a link is the user's.
        return FileStatus.MODIFIED if path.is_symlink() else FileStatus.OUTDATED

    def install_file(self, file: RemoteFile, staged_path: Path) -> bool:
        """Move a complete download to its destination, unless the user has written there since it started.

        Returns:
            Whether the file was installed.
        """
        entry = _mark_as_upstream(_hash_file(staged_path, _Entry()), file.content_id)
        if self.get_status(file, force_rehash=True) is FileStatus.MODIFIED:
            staged_path.unlink()
            return False
        path = self.output_directory / file.relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        staged_path.replace(path)
        self._write_entry(file, msgspec.structs.replace(entry, stat_key=_get_stat_key(path)))
        return True

    def _read_client_etag(self, file: RemoteFile) -> str:
        """Return the content id that the Hub client noted at its latest download of `file`, or the empty string.

        This is the only record in a directory that version 0.2.0 downloaded. The client's own reader returns nothing
        once the file has left the staging directory.
        """
        metadata_path = self.staging_directory / ".cache/huggingface/download" / f"{file.hub_path}.metadata"
        try:
            _commit_hash, etag, _timestamp = metadata_path.read_text(encoding="utf-8").split()
        except (OSError, ValueError):
            return ""
        return etag

    def _get_entry_path(self, file: RemoteFile) -> Path:
        return self.output_directory / LEDGER_DIRECTORY_NAME / f"{file.relative_path}.json"

    def _read_entry(self, file: RemoteFile) -> _Entry:
        try:
            return msgspec.json.decode(self._get_entry_path(file).read_bytes(), type=_Entry)
        except (OSError, ValueError):
            return _Entry()

    def _write_entry(self, file: RemoteFile, entry: _Entry) -> None:
        if self._read_only:
            return
        # In a read-only directory, the file is hashed again at the next call.
        with suppress(WriteError), atomic_path(self._get_entry_path(file)) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(entry))


def _mark_as_upstream(entry: _Entry, content_id: str) -> _Entry:
    return msgspec.structs.replace(entry, upstream_sha256=entry.sha256, upstream_content_id=content_id)


def _get_stat_key(path: Path) -> tuple[int, ...]:
    # The change time reveals an edit whose modification time was restored.
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _hash_file(path: Path, entry: _Entry) -> _Entry:
    """Return `entry` with the current hashes of `path`, which are computed in one pass."""
    try:
        stat_key = _get_stat_key(path)
        sha256 = hashlib.sha256()
        git_blob_hash = hashlib.sha1(b"blob %d\0" % path.stat().st_size, usedforsecurity=False)
        with path.open("rb") as file:
            while chunk := file.read(HASH_CHUNK_BYTES):
                sha256.update(chunk)
                git_blob_hash.update(chunk)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its permissions.") from error
    return msgspec.structs.replace(
        entry, stat_key=stat_key, sha256=sha256.hexdigest(), git_blob_id=git_blob_hash.hexdigest()
    )
