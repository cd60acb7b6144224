"""Download of Wanderland scenes from the Hugging Face Hub, through the dataset's manifest."""

import csv
import io
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from wandersplat.datasets.wanderland.download_ledger import DownloadLedger, RemoteFile
from wandersplat.utils.errors import InputError, format_suggestion
from wandersplat.utils.file_formats import read_text
from wandersplat.utils.hub_errors import explain_hub_denial
from wandersplat.utils.identifiers import validate_scene_id

REPOSITORY = "ai4ce/wanderland"
MANIFEST_NAME = "wanderland_public_manifest.csv"

_MAX_CONCURRENT_LISTINGS = 8
_RECONSTRUCTION_INPUTS = ("images.tar.gz", "images_mask.tar.gz", "sparse/")


@dataclass(frozen=True)
class Modality:
    """A subset of a scene's files.

    Attributes:
        file_names: Names of files, and of directories with a trailing slash. None selects every file.
        min_file_count: A scene with fewer of those files lacks the modality.
    """

    file_names: tuple[str, ...] | None
    min_file_count: int = 1

    def includes_file(self, name: str) -> bool:
        """Return whether a path relative to the scene's directory belongs to the modality."""
        if self.file_names is None:
            return True
        return any(name == entry or (entry.endswith("/") and name.startswith(entry)) for entry in self.file_names)


MODALITIES = {
    "navigation": Modality(("scene.usdz", "episodes.json"), min_file_count=2),
    "3d": Modality(_RECONSTRUCTION_INPUTS),
    "nvs": Modality((*_RECONSTRUCTION_INPUTS, "raw_pcd.ply", "3dgs.ply", "nvs_split/")),
    "full": Modality(None),
}


@dataclass(frozen=True)
class ManifestEntry:
    """One row of the manifest. `data_path` is the scene's directory in the repository."""

    scene_id: str
    quality_tier: str
    release_version: str
    data_path: str


def read_manifest(path: Path) -> list[ManifestEntry]:
    """Read the dataset's manifest. Column names, tiers and versions are case-insensitive.

    Raises:
        InputError: If the file is not CSV, or lacks a required column.
    """
    reader = csv.DictReader(io.StringIO(read_text(path).lstrip(), newline=""), restval="")
    try:
        rows = [{key.strip().lower(): value.strip() for key, value in row.items() if key} for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}: the manifest is not valid CSV ({error}). Download it again.") from error
    if not rows or not {"scene_id", "quality_tier"} <= rows[0].keys():
        raise InputError(f"{path}: the manifest needs the comma-separated columns scene_id and quality_tier.")
    return [
        ManifestEntry(
            scene_id=row["scene_id"],
            quality_tier=row["quality_tier"].lower(),
            release_version=row.get("release_version", "").lower(),
            data_path=(row.get("data_path") or f"data/{row['scene_id']}").strip("/"),
        )
        for row in rows
        if row["scene_id"]
    ]


def select_manifest_entries(
    entries: Sequence[ManifestEntry], *, scene_ids: Sequence[str], quality_tier: str | None, release_version: str | None
) -> list[ManifestEntry]:
    """Return the entries that pass every filter that is set, in the order of `scene_ids` or else of the manifest.

    Raises:
        InputError: If a filter's value does not occur in the manifest, or a scene has several matching entries.
    """
    filters = {"quality_tier": quality_tier, "release_version": release_version}
    active_filters = {name: value.lower() for name, value in filters.items() if value}
    for name, value in active_filters.items():
        known_values = sorted({getattr(entry, name) for entry in entries})
        if value not in known_values:
            raise InputError(f"No scene has the {name} {value!r}. Use one of: {', '.join(known_values)}.")

    entries_by_id: dict[str, list[ManifestEntry]] = {}
    for entry in dict.fromkeys(entries):
        entries_by_id.setdefault(entry.scene_id, []).append(entry)
    selected_entries = []
    for scene_id in dict.fromkeys(scene_ids or entries_by_id):
        if scene_id not in entries_by_id:
            advice = format_suggestion(scene_id, entries_by_id) or "It may have been withdrawn. Remove it."
            raise InputError(f"The manifest has no scene {scene_id}. {advice}")
        matches = [
            entry
            for entry in entries_by_id[scene_id]
            if all(getattr(entry, name) == value for name, value in active_filters.items())
        ]
        if len(matches) > 1:
            raise InputError(f"The manifest lists {scene_id} more than once. Select one with --release-version.")
        selected_entries += matches
    return selected_entries


class HubClient:
    """Reads the revision of the repository that is current when the client is created.

    Every method raises `InputError` if the Hub cannot be reached or rejects a request.
    """

    def __init__(self) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import HfApi
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()
        self._api = HfApi()
        with _convert_hub_errors():
            revision = self._api.dataset_info(REPOSITORY).sha
        self._revision_arguments: dict[str, Any] = {"repo_type": "dataset", "revision": revision}

    def fetch_manifest(self) -> list[ManifestEntry]:
        """Download and parse the manifest."""
        with _convert_hub_errors():
            path = self._api.hf_hub_download(REPOSITORY, MANIFEST_NAME, **self._revision_arguments)
        return read_manifest(Path(path))

    def list_files(
        self, entries: Sequence[ManifestEntry], modality: Modality, max_scene_count: int | None = None
    ) -> tuple[dict[str, list[RemoteFile]], list[str]]:
        """List the files of the first `max_scene_count` scenes that have `modality`.

        Returns:
            The files by scene id, and the ids of the scenes that were omitted because they lack the modality.
        """
        target_count = max_scene_count or len(entries)
        files_by_scene: dict[str, list[RemoteFile]] = {}
        omitted_ids: list[str] = []
        next_index = 0
        with ThreadPoolExecutor(_MAX_CONCURRENT_LISTINGS) as executor:
            while next_index < len(entries) and len(files_by_scene) < target_count:
                batch = entries[next_index : next_index + target_count - len(files_by_scene)]
                next_index += len(batch)
                listings = executor.map(lambda entry: self._list_scene_files(entry, modality), batch)
                for entry, files in zip(batch, listings, strict=True):
                    if len(files) >= modality.min_file_count:
                        files_by_scene[entry.scene_id] = files
                    else:
                        omitted_ids.append(entry.scene_id)
        return files_by_scene, omitted_ids

    def download_file(self, file: RemoteFile, ledger: DownloadLedger, on_progress: Callable[[int], None]) -> bool:
        """Download one file. It appears at its destination only when it is complete.

        Args:
            file: The file.
            ledger: The ledger of the output directory.
            on_progress: Called with each number of newly received bytes.

        Returns:
            False if the download was discarded, because the user modified the destination in the meantime.
        """
        from tqdm import tqdm

        class ProgressForwarder(tqdm):
            def __init__(self, *_arguments: Any, initial: int = 0, **_options: Any) -> None:
                super().__init__(disable=True)
                on_progress(initial)

            def update(self, byte_count: int = 1) -> None:
                on_progress(byte_count)

        options = {"local_dir": ledger.staging_directory, "tqdm_class": ProgressForwarder, **self._revision_arguments}
        with _convert_hub_errors():
            staged_path = self._api.hf_hub_download(REPOSITORY, file.hub_path, **options)
            return ledger.install_file(file, Path(staged_path))

    def _list_scene_files(self, entry: ManifestEntry, modality: Modality) -> list[RemoteFile]:
        from huggingface_hub.errors import EntryNotFoundError
        from huggingface_hub.hf_api import RepoFile

        validate_scene_id(entry.scene_id)
        with _convert_hub_errors():
            try:
                tree = self._api.list_repo_tree(REPOSITORY, entry.data_path, recursive=True, **self._revision_arguments)
                repo_files = [node for node in tree if isinstance(node, RepoFile)]
            except EntryNotFoundError:
                return []
        files = []
        for repo_file in repo_files:
            name = repo_file.path.removeprefix(entry.data_path + "/")
            if not modality.includes_file(name):
                continue
            if ".." in PurePosixPath(repo_file.path).parts or name.startswith("/") or set(name) & set("\\:"):
                raise InputError(
                    f"The Hub lists {repo_file.path!r}, which is outside its scene's directory. "
                    "Report it to the dataset's maintainers."
                )
            content_id = repo_file.lfs.sha256 if repo_file.lfs else repo_file.blob_id
            files.append(RemoteFile(repo_file.path, Path(entry.scene_id, name), repo_file.size, content_id))
        return files


def validate_free_space(files: Sequence[RemoteFile], output_directory: Path) -> None:
    """Check that the disk of `output_directory`, which need not exist, can hold `files`.

    Raises:
        InputError: If it cannot.
    """
    required_bytes = sum(file.size_bytes for file in files)
    existing_path = next(path for path in (output_directory, *output_directory.resolve().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_path).free
    if required_bytes > free_bytes:
        raise InputError(
            f"{output_directory} has {free_bytes / 1e9:.1f} GB free, but {required_bytes / 1e9:.1f} GB are required. "
            "Select fewer scenes."
        )


@contextmanager
def _convert_hub_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The client raises the exceptions of its HTTP library, which varies between releases.
        if advice := explain_hub_denial(error):
            raise InputError(f"Cannot download https://huggingface.co/datasets/{REPOSITORY}. {advice}") from error
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"Cannot download {REPOSITORY} ({cause}). Run the same command again to resume.") from error
