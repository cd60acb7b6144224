"""Typed access to the files of a run directory, whose layout docs/runs.md describes.

Every file is written atomically, and several runs with the same config may write to one directory at once.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from wandersplat.runs.header import PolicyMetadata, RunHeader, VideoRunHeader
from wandersplat.runs.migrations import convert_stored_json, migrate_document
from wandersplat.runs.records import EpisodeRecord
from wandersplat.runs.serialization import (
    AnyEpisodeSummary,
    ScoredEpisode,
    SerializedEpisode,
    StoredRecord,
    deserialize_record,
    encode_json,
)
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import encode_file_name, validate_scene_id
from wandersplat.utils.storage import atomic_path, compute_file_digest, read_json_file, write_text_atomically

HEADER_NAME = "run.json"
POLICY_METADATA_NAME = "policy.json"
MANIFEST_DIGEST_LENGTH = 16

# By scene id: the id of each episode, and a digest of what the dataset says about it.
type EpisodeManifest = dict[str, list[tuple[int | str, str]]]


class FileFingerprint(msgspec.Struct, frozen=True):
    """A file's content digest. `stamp` is its size, modification time and inode, which spare hashing it again."""

    digest: str
    stamp: list[int]


class RunDirectory:
    """The output directory of a run. Constructing it neither reads nor writes anything."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def find_unused_sibling(self) -> Path:
        """Return the first of NAME-again, NAME-again-2, ... that does not exist."""
        path = self.path.resolve() if self.path.name in ("", "..") else self.path
        suffixes = itertools.chain(["-again"], (f"-again-{number}" for number in itertools.count(2)))
        candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
        return next(candidate for candidate in candidates if not candidate.exists())

    def read_file(self, name: str, schema: Any) -> Any:
        """Return the JSON file at the relative path `name` as the type `schema`, or None if it does not exist.

        Raises:
            InputError: If the file is not valid JSON of that type.
        """
        return convert_stored_json(read_json_file(self.path / name), schema | None, self.path / name)

    def create_file(self, name: str, content: Any) -> None:
        """Write JSON to the relative path `name`, unless it exists. Of concurrent writers, the first one wins."""
        if not (self.path / name).exists():
            text = msgspec.json.format(json.dumps(msgspec.to_builtins(content), allow_nan=False))
            write_text_atomically(self.path / name, text, keep_existing=True)

    def read_header(self) -> RunHeader | VideoRunHeader | None:
        """Return `run.json`, or None if no run has started here."""
        path = self.path / HEADER_NAME
        content = read_json_file(path)
        if content is None:
            return None
        return convert_stored_json(migrate_document(content, path), RunHeader | VideoRunHeader, path)

    def read_evaluation_header(self) -> RunHeader:
        """Return `run.json`.

        Raises:
            InputError: If the directory does not hold an evaluation.
        """
        header = self.read_header()
        if not isinstance(header, RunHeader):
            content = f"has no {HEADER_NAME}" if header is None else "holds videos, and no scores"
            raise InputError(f"{self.path} {content}. Give the output directory of `benchmark` or `evaluate`.")
        return header

    def validate_reserved_paths(self, patterns: Iterable[str]) -> None:
        """Check that no file matches the glob `patterns`, unless a run has started here and so may have written it.

        Raises:
            InputError: Naming the first such file.
        """
        paths = (path for pattern in patterns for path in self.path.glob(pattern))
        # The header is read last, because a concurrent shard writes it first.
        if (path := next(paths, None)) and self.read_header() is None:
            raise create_foreign_file_error(path)

    def read_policy_metadata(self) -> PolicyMetadata | None:
        """Return `policy.json`, or None if no worker has started."""
        return self.read_file(POLICY_METADATA_NAME, PolicyMetadata)

    def get_manifest_path(self, manifest: EpisodeManifest) -> Path:
        """Return the path under which a manifest is stored. It depends only on the manifest's content."""
        digest = hashlib.sha256(json.dumps(manifest).encode()).hexdigest()[:MANIFEST_DIGEST_LENGTH]
        return self.path / "plans" / f"{digest}.json"

    def write_manifest(self, manifest: EpisodeManifest) -> None:
        """Store a manifest as the newest one."""
        write_text_atomically(self.get_manifest_path(manifest), json.dumps(manifest))

    def read_manifests(self) -> dict[Path, EpisodeManifest]:
        """Return the manifest of each command that has run here, oldest first."""
        manifests = {}
        paths = self.path.glob(f"plans/{'[0-9a-f]' * MANIFEST_DIGEST_LENGTH}.json")
        for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
            manifests[path] = convert_stored_json(read_json_file(path), EpisodeManifest, path)
        return manifests

    def read_manifest(self) -> EpisodeManifest:
        """Return every episode that any command here was asked to run."""
        return merge_manifests(self.read_manifests().values())

    def read_fingerprints(self, scene_id: str) -> dict[str, FileFingerprint] | None:
        """Return the fingerprints of a scene's files by role, or None if the scene has no records."""
        return self.read_file(f"records/{scene_id}/data.json", dict[str, FileFingerprint])

    def read_data_digests(self, scene_id: str) -> dict[str, str]:
        """Return the digests of a scene's files by role."""
        return {role: fingerprint.digest for role, fingerprint in (self.read_fingerprints(scene_id) or {}).items()}

    def create_fingerprints(self, scene_id: str, files: Mapping[str, Path], digests: Mapping[str, str]) -> None:
        """Store the fingerprints of a scene's `files`, and the `digests` of its in-memory data, unless it has some."""
        if self.read_fingerprints(scene_id) is None:
            fingerprints = {role: FileFingerprint(digest, []) for role, digest in digests.items()}
            for role, path in files.items():
                if path.exists():  # A policy without image input needs no splat file.
                    fingerprints[role] = FileFingerprint(compute_file_digest(path), _get_stamp(path))
            self.create_file(f"records/{scene_id}/data.json", fingerprints)

    def find_changed_file(self, scene_id: str, files: Mapping[str, Path]) -> Path | None:
        """Return one of a scene's files whose content differs from that of the stored records, or None."""
        for role, fingerprint in (self.read_fingerprints(scene_id) or {}).items():
            path = files.get(role)
            is_touched = path is not None and path.exists() and _get_stamp(path) != fingerprint.stamp
            if path and is_touched and compute_file_digest(path) != fingerprint.digest:
                return path
        return None

    def write_locations(self, scene_id: str, locations: Mapping[str, Any]) -> None:
        """Store the config keys that find a scene's data.

        Paths are stored relative to this directory, so that it can move with its data and names no home directory.
        """
        run_path = self.path.resolve()

        def encode_path(path: Path) -> str:
            path = path.resolve()
            return Path(os.path.relpath(path, run_path) if path.anchor == run_path.anchor else path).as_posix()

        text = json.dumps(locations, default=encode_path)
        write_text_atomically(self.path / f"records/{scene_id}/source.json", text)

    def read_locations(self, scene_id: str) -> dict[str, Any]:
        """Return what `write_locations` stored, with its paths still relative."""
        return self.read_file(f"records/{scene_id}/source.json", dict[str, Any]) or {}

    def write_episode(self, episode: SerializedEpisode) -> None:
        """Store an episode, which marks it as done."""
        lines = (
            [encode_json(episode.summary), episode.record_json]
            if episode.record_json
            else [encode_json(episode.summary)]
        )
        with atomic_path(self._get_episode_path(*episode.summary.key)) as temporary_path:
            temporary_path.write_bytes(b"\n".join(lines) + b"\n")

    def iter_episodes(self, scene_id: str, *, include_records: bool) -> Iterator[SerializedEpisode]:
        """Yield a scene's stored episodes in any order. One that a power failure truncated counts as never run.

        Args:
            scene_id: The scene.
            include_records: Whether to read the second line too. Otherwise `record_json` is empty.
        """
        directory = self.path / "records" / scene_id
        # Path objects would double the time that this loop takes.
        for name in os.listdir(directory) if directory.is_dir() else ():  # noqa: PTH208
            if not name.endswith(".jsonl") or name.startswith("."):
                continue
            path = f"{directory}/{name}"
            with open(path, "rb") as file:  # noqa: PTH123
                summary_line = file.readline()
                record_line = file.readline() if include_records else b"\n"
            try:
                content = json.loads(summary_line.decode())
            except (ValueError, RecursionError):
                continue
            summary = convert_stored_json(content, AnyEpisodeSummary, path)
            if record_line.endswith(b"\n") or not isinstance(summary, ScoredEpisode):
                yield SerializedEpisode(summary, record_line.rstrip())

    def read_summaries(self, scene_ids: Iterable[str], *, verify_records: bool = False) -> list[AnyEpisodeSummary]:
        """Return the summaries of some scenes' episodes. `verify_records` also omits those with a truncated record."""
        return [
            episode.summary
            for scene_id in scene_ids
            for episode in self.iter_episodes(scene_id, include_records=verify_records)
        ]

    def read_stored_record(self, scene_id: str, episode_id: int | str) -> StoredRecord:
        """Return the JSON form of a scored episode's record.

        Raises:
            InputError: If the episode has no valid record.
        """
        path = self._get_episode_path(scene_id, episode_id)
        try:
            content = json.loads(path.read_bytes().partition(b"\n")[2])
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path} holds no readable trajectory ({error}). Run the episode again.") from error
        return convert_stored_json(content, StoredRecord, path)

    def read_record(self, scene_id: str, episode_id: int | str) -> EpisodeRecord:
        """Return the record of a scored episode, as `read_stored_record` does."""
        return deserialize_record(self.read_stored_record(scene_id, episode_id))

    def _get_episode_path(self, scene_id: str, episode_id: int | str) -> Path:
        return self.path / "records" / scene_id / f"{encode_file_name(episode_id)}.jsonl"


def create_foreign_file_error(path: Path) -> InputError:
    """Return the error for a file of another tool or run in the output directory."""
    return InputError(f"{path} belongs to another tool or run. Choose another output directory.")


def merge_manifests(manifests: Iterable[EpisodeManifest]) -> EpisodeManifest:
    """Return the union of some manifests. Where they differ about an episode, the last one wins."""
    entries_by_scene: dict[str, dict[str, tuple[int | str, str]]] = {}
    for manifest in manifests:
        for scene_id, entries in manifest.items():
            validate_scene_id(scene_id)
            entries_by_scene.setdefault(scene_id, {}).update({str(entry[0]): entry for entry in entries})
    return {scene_id: list(entries.values()) for scene_id, entries in entries_by_scene.items()}


def index_manifest(manifest: EpisodeManifest) -> dict[tuple[str, str], str]:
    """Return the digest of each episode by its key, in the manifest's order."""
    return {
        (scene_id, str(episode_id)): digest for scene_id, entries in manifest.items() for episode_id, digest in entries
    }


def _get_stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ino]
