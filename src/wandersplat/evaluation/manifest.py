"""The manifest of a run: the id of each episode, with a digest of what the dataset says about it."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np

from wandersplat.datasets.scene import Episode, SceneSource
from wandersplat.runs.records import format_session_id
from wandersplat.runs.run_directory import EpisodeManifest
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import encode_file_name, validate_scene_id

DIGEST_DECIMALS = 6  # The last bit of an angle may differ between machines.


def create_manifest(sources: Sequence[SceneSource]) -> EpisodeManifest:
    """Return the manifest of the sources' episodes.

    Raises:
        InputError: If an id cannot name a file, or two episodes would share a session id or a file.
    """
    file_names: set[str] = set()
    manifest: EpisodeManifest = {}
    for source in sources:
        validate_scene_id(source.scene_id)
        if source.scene_id in manifest:
            raise InputError(f"More than one scene has the id {source.scene_id}. Give each its own id.")
        manifest[source.scene_id] = []
        for episode in source.episodes:
            session_id = format_session_id(source.scene_id, episode.id)
            file_name = encode_file_name(session_id).lower()  # Some file systems ignore case.
            if file_name in file_names:
                raise InputError(f"More than one episode has the id {session_id}, ignoring case. Give each its own id.")
            file_names.add(file_name)
            manifest[source.scene_id].append((episode.id, _compute_episode_digest(episode, source.alignment_key)))
    return manifest


def _compute_episode_digest(episode: Episode, alignment_key: str) -> str:
    numbers = [*episode.start_m, episode.start_heading_rad, *episode.goal_m, episode.goal_radius_m]
    rounded_numbers = [round(float(number), DIGEST_DECIMALS) + 0.0 for number in numbers]  # no negative zero
    text = json.dumps([rounded_numbers, episode.geodesic_distance_m, episode.instruction])
    # Absent goal fields add no bytes, so stored runs keep their digests.
    content = text.encode() + _encode_numbers(episode.reference_path_m) + alignment_key.encode()
    content += _encode_numbers(episode.goal_heading_rad) + episode.object_category.encode()
    return hashlib.sha256(content + _encode_numbers(episode.goal_points_m)).hexdigest()[:16]


def _encode_numbers(values: np.ndarray | float | None) -> bytes:
    return b"" if values is None else (np.round(values, DIGEST_DECIMALS) + 0.0).astype("<f8").tobytes()
