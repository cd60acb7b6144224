"""Checks that the episodes of a command belong with those that a run directory already holds.

A run may be extended by other scenes, by another range of the same episodes file or split, or by a file that contains
all of its episodes. Anything else would pool two episode sets into one score.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from wandersplat.datasets.scene import SceneSource
from wandersplat.evaluation.manifest import create_manifest
from wandersplat.evaluation.resume import raise_on_differences
from wandersplat.runs.heartbeat import Heartbeat, find_active_heartbeats
from wandersplat.runs.run_directory import EpisodeManifest, RunDirectory, index_manifest, merge_manifests
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import compute_file_digest

SPLIT_SCOPE = ""  # The scope of a split is the whole run. That of an episodes file is the id of its scene.


class EpisodeSet:
    """The episodes of one command.

    Attributes:
        manifest: Their ids and digests.

    Raises:
        InputError: If their ids are not unique.
    """

    def __init__(self, directory: RunDirectory, sources: Sequence[SceneSource]) -> None:
        self.manifest = create_manifest(sources)
        self._directory = directory
        self._manifest_path = directory.get_manifest_path(self.manifest)
        self._sources_by_scope = {
            SPLIT_SCOPE if source.split_name else source.scene_id: source for source in sources if source.episodes_path
        }
        self._compute_digest = cache(compute_file_digest)
        self._file_digests = {
            scope: self._compute_digest(source.episodes_path) for scope, source in self._sources_by_scope.items()
        }

    def validate_episodes(self, heartbeat: Heartbeat | None = None) -> dict[Path, EpisodeManifest]:
        """Compare the episodes with the stored manifests, and return those.

        Args:
            heartbeat: The heartbeat of this command, if it has started.

        Raises:
            InputError: If an episode has changed, or the directory holds another episode set.
        """
        manifests = self._directory.read_manifests()
        is_shared = any(
            not heartbeat or path != heartbeat.path for path in find_active_heartbeats(self._directory.path)
        )
        # The episodes of a scene without records may be corrected, unless another command is running them.
        scene_ids = [scene_id for scene_id in self.manifest if is_shared or self._directory.read_fingerprints(scene_id)]
        self._validate_digests(merge_manifests(manifests.values()), scene_ids)
        self._validate_episode_files(manifests)
        return manifests

    def register_episodes(self, heartbeat: Heartbeat) -> None:
        """Store the manifest. Of commands that register conflicting episodes concurrently, at most one succeeds.

        Args:
            heartbeat: The heartbeat of this command, which must already be visible to other commands.

        Raises:
            InputError: As `validate_episodes` does.
        """
        earlier_manifests = self.validate_episodes(heartbeat)
        stored_digests = index_manifest(merge_manifests(earlier_manifests.values()))
        if index_manifest(self.manifest).items() <= stored_digests.items():
            return
        self._directory.create_file(_get_digests_name(self._manifest_path), self._file_digests)
        self._directory.write_manifest(self.manifest)
        # Shared file systems may have no locks, so each command publishes its manifest and then looks for conflicts.
        manifests = self._directory.read_manifests()
        try:
            for path in manifests.keys() - earlier_manifests.keys():
                self._validate_digests(manifests[path], self.manifest)
            self._validate_episode_files(manifests)
        except InputError:
            if self._manifest_path not in earlier_manifests:
                self._manifest_path.unlink(missing_ok=True)
            raise

    def _validate_digests(self, stored_manifest: EpisodeManifest, scene_ids: Iterable[str]) -> None:
        stored_digests = index_manifest(stored_manifest)
        digests = index_manifest({scene_id: self.manifest[scene_id] for scene_id in scene_ids})
        changed_keys = (key for key, digest in digests.items() if stored_digests.get(key, digest) != digest)
        if key := next(changed_keys, None):
            raise_on_differences(self._directory, [f"episode {key[1]} of {key[0]} has changed"])

    def _validate_episode_files(self, manifests: dict[Path, EpisodeManifest]) -> None:
        other_manifests = {path: manifest for path, manifest in manifests.items() if path != self._manifest_path}
        stored_manifest = merge_manifests(other_manifests.values())
        stored_file_digests = [
            self._directory.read_file(_get_digests_name(path), dict[str, str]) for path in other_manifests
        ]
        for scope, source in self._sources_by_scope.items():
            keys = _get_keys_in_scope(self.manifest, scope)
            stored_keys = _get_keys_in_scope(stored_manifest, scope)
            if keys <= stored_keys or keys >= stored_keys:
                continue
            if any(digests and digests.get(scope) == self._file_digests[scope] for digests in stored_file_digests):
                continue
            if None in stored_file_digests and self._matches_stored_location(source, scope, stored_keys):
                continue
            raise_on_differences(self._directory, [f"its episodes are from another file than {source.episodes_path}"])

    def _matches_stored_location(self, source: SceneSource, scope: str, stored_keys: set[tuple[str, str]]) -> bool:
        """For a manifest that was stored without file digests, compare the file that its records point to."""
        assert source.episodes_path is not None
        for stored_path in find_stored_episodes_paths(self._directory, source, {key[0] for key in stored_keys}):
            if stored_path.is_file():
                is_same_file = self._compute_digest(stored_path) == self._file_digests[scope]
            else:
                is_same_file = stored_path.name == source.episodes_path.name
            if not is_same_file:
                return False
        return True


def find_stored_episodes_paths(directory: RunDirectory, source: SceneSource, scene_ids: Iterable[str]) -> set[Path]:
    """Return the counterparts of `source.episodes_path` that the run directory stores for `scene_ids`."""
    keys = [key for key, value in source.locations.items() if value == source.episodes_path]
    stored_locations = map(directory.read_locations, scene_ids)
    return {directory.path / str(locations[key]) for locations in stored_locations for key in keys if key in locations}


def _get_digests_name(manifest_path: Path) -> str:
    return f"{manifest_path.parent.name}/{manifest_path.stem}.files.json"


def _get_keys_in_scope(manifest: EpisodeManifest, scope: str) -> set[tuple[str, str]]:
    return set(index_manifest(manifest if scope == SPLIT_SCOPE else {scope: manifest.get(scope, [])}))
