"""Reader for `episodes.json`."""

import json
import logging
import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scene import Episode, Landmark
from wandersplat.datasets.wanderland.frames import convert_quaternion_to_heading, transform_to_world
from wandersplat.datasets.wanderland.paths import MISSING_FILE_ADVICE
from wandersplat.utils import file_formats
from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import FormatError

MAX_FILE_BYTES = 256 << 20
MAX_MAGNITUDE = 1e9  # Far beyond any scene, and its square is still finite.
PATH_SPACING_M = 0.25  # between consecutive gt_locations

_MAX_CHECKED_WAYPOINTS = 32
_MAX_QUOTED_LENGTH = 80
_KNOWN_KEYS = frozenset(
    {
        *("episodes", "episode_id", "scene_id", "start_position", "start_rotation", "goals", "position", "radius"),
        *("geodesic_distance", "reference_path", "gt_locations", "instruction", "instruction_text"),
        *("scan", "up", "scale", "ground_plane_m", "mesh", "gaussians", "lod", "offset", "ground_method"),
        *("goal_rotation", "goal_set", "goal_sets", "category", "points", "object_positions"),
    }
)
_RELEASED_SCENE_ID = re.compile(r"[A-Za-z0-9_-]{33}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_logger = logging.getLogger(__name__)

type _Entry = dict[str, Any]


class EpisodesFile(NamedTuple):
    """The content of an episodes file for one scene.

    Attributes:
        scene_id: Id of the scene.
        episodes: Its episodes, in the file's order and the world frame. The list may be empty.
        alignment: The alignment under the key `scan`, if the episodes were made for a scan.
        labels: The labelled objects under the key `object_boxes`, if the file has it.
    """

    scene_id: str
    episodes: list[Episode]
    alignment: ScanAlignment | None
    labels: tuple[Landmark, ...] | None = None


def load_episodes(path: str | os.PathLike[str], *, scene_id: str) -> list[Episode]:
    """Return the episodes that `read_episodes_file` reads for `scene_id`."""
    return read_episodes_file(path, scene_id).episodes


def read_episodes_file(
    path: str | os.PathLike[str], scene_id: str | None, *, default_scene_id: str = ""
) -> EpisodesFile:
    """Read the episodes of one scene.

    Args:
        path: The episodes file.
        scene_id: The scene, or None for the only scene that the file names.
        default_scene_id: The id to use if `scene_id` is None and the file names no scene.

    Raises:
        InputError: If the file is missing or invalid, or belongs to another scene.
    """
    path = Path(path)
    with file_formats.open_data_file(path, if_missing=MISSING_FILE_ADVICE) as data:
        document = _parse_document(data)
        entries = _get_entries(document)
        scene_id = scene_id or _find_only_scene_id(entries) or default_scene_id
        goal_sets = _parse_goal_sets(document)
        episodes: dict[str, Episode] = {}
        for entry_number, entry in _select_scene_entries(entries, scene_id, path):
            episode_id = _parse_episode_id(entry, entry_number)
            if str(episode_id) in episodes:
                raise FormatError(f"episode_id {episode_id} appears twice. Give each episode a unique id.")
            try:
                episodes[str(episode_id)] = _parse_episode(entry, episode_id, scene_id, goal_sets)
            except FormatError as error:
                raise FormatError(f"episode {episode_id}: {error}") from None
        alignment = _parse_alignment(document, path.parent)
        return EpisodesFile(scene_id, list(episodes.values()), alignment, _parse_labels(document))


def _parse_document(data: memoryview) -> Any:
    file_type = file_formats.detect_file_type(data)
    if file_type in (file_formats.ZIP, file_formats.PLY):
        raise FormatError(f"is {file_type}, not episodes.json. Check whether the scene and episodes paths are swapped.")
    if data[:4] == b"PAR1":
        raise FormatError("is a Parquet file, not episodes.json. Pass a GN-Matrix split as dataset.split=FILE.")
    if file_type not in (file_formats.JSON, None):
        raise FormatError("is not JSON text. Pass the scene's episodes.json, uncompressed.")
    if len(data) > MAX_FILE_BYTES:
        raise FormatError(f"exceeds the limit of {MAX_FILE_BYTES >> 20} MiB for episodes. Split it by scene.")
    try:
        return json.loads(bytes(data), object_pairs_hook=_create_object)
    except UnicodeDecodeError as error:
        raise FormatError(f"byte {error.start} is not {error.encoding} text. Save the file as UTF-8.") from None
    except ValueError as error:
        raise FormatError(f"is truncated or not valid JSON ({error}). Correct it, or download it again.") from None
    except RecursionError:
        raise FormatError("its JSON is nested too deeply. Pass the scene's episodes.json.") from None


def _create_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object with normalised keys, and reject duplicates."""
    keys = [_normalize_key(key) for key, _ in pairs]
    json_object = {key: value for key, (_, value) in zip(keys, pairs, strict=True)}
    if len(json_object) < len(pairs):
        duplicate_key = Counter(keys).most_common(1)[0][0]
        has_id = "episode_id" in json_object
        location = f"episode {_format_value(json_object['episode_id'])}" if has_id else "one object"
        raise FormatError(f"the key {_format_value(duplicate_key)} appears twice in {location}. Remove one.")
    return json_object


def _normalize_key(key: str) -> str:
    # A known key in another letter case would be ignored as an extra key, and its value would be lost.
    normalized_key = key.strip().lower()
    return normalized_key if normalized_key in _KNOWN_KEYS else key


def _get_entries(document: Any) -> list[_Entry]:
    entries = document.get("episodes") if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise FormatError('has no "episodes" list. Write {"episodes": [...]}.')
    for entry_number, entry in enumerate(entries, 1):
        if not isinstance(entry, dict):
            raise FormatError(f"entry {entry_number} of the episodes is {_format_value(entry)}. Expected an object.")
    return entries


def _parse_alignment(document: Any, directory: Path) -> ScanAlignment | None:
    values = document.get("scan") if isinstance(document, dict) else None
    if values is None:
        return None
    try:
        return ScanAlignment.from_json(values, directory)
    except InputError as error:
        raise FormatError(str(error)) from None


def _parse_labels(document: Any) -> tuple[Landmark, ...] | None:
    entries = document.get("object_boxes") if isinstance(document, dict) else None
    if entries is None:
        return None
    labels = []
    for index, entry in enumerate(entries if isinstance(entries, list) else [entries]):
        is_labelled = isinstance(entry, dict) and isinstance(entry.get("label"), str)
        corners_m = _parse_path(entry, "corners") if is_labelled else None
        if corners_m is None or len(corners_m) != 8:
            raise FormatError(f"object_boxes[{index}] is {_format_value(entry)}. Expected a label and 8 corners.")
        labels.append(Landmark(str(entry.get("id", index)), entry["label"], corners_m))
    return tuple(labels)


def _find_only_scene_id(entries: list[_Entry]) -> str | None:
    scene_ids = {_normalize_scene_id(entry.get("scene_id")) for entry in entries} - {""}
    return scene_ids.pop() if len(scene_ids) == 1 else None


def _select_scene_entries(entries: list[_Entry], scene_id: str, path: Path) -> list[tuple[int, _Entry]]:
    """Return the entries of a scene with their 1-based numbers.

    Users choose scene ids freely, so only a certain mismatch is rejected.
    """
    expected_id = _normalize_scene_id(scene_id)
    entry_scene_ids = [_normalize_scene_id(entry.get("scene_id")) for entry in entries]
    named_ids = sorted(set(entry_scene_ids) - {""})
    numbered_entries = list(enumerate(entries, 1))
    if len(named_ids) > 1:
        if expected_id not in named_ids or "" in entry_scene_ids:
            raise FormatError(
                f"has episodes of {len(named_ids)} scenes, {_format_value(named_ids)}. "
                "Give each episode a scene_id, and set scene_id to one of them."
            )
        selected_count = entry_scene_ids.count(expected_id)
        _logger.warning("%s: using the %d of %d episodes that are in %s", path, selected_count, len(entries), scene_id)
        return [(number, entry) for number, entry in numbered_entries if entry_scene_ids[number - 1] == expected_id]

    if named_ids and named_ids[0] != expected_id:
        named_id = named_ids[0]
        is_released_scene = _RELEASED_SCENE_ID.fullmatch(expected_id)
        if is_released_scene and _RELEASED_SCENE_ID.fullmatch(named_id):
            raise FormatError(
                f"its episodes are for scene {named_id}, not {expected_id}. "
                "Pass that scene's file, or correct scene_id."
            )
        if is_released_scene or path.parent.name == expected_id:
            quoted_id = _format_value(named_id)
            _logger.warning("%s: its episodes name the scene %s, and are used for %s", path, quoted_id, expected_id)
    return numbered_entries


def _normalize_scene_id(value: Any) -> str:
    """Map `Urbansim/ID`, `ID` and `scenes/ID/scene.usdz` to ID, and None to the empty string."""
    text = "" if value is None else str(value).strip().replace("\\", "/")
    return text.removesuffix("/scene.usdz").rstrip("/").rpartition("/")[2]


def _parse_episode_id(entry: _Entry, entry_number: int) -> int | str:
    value = entry.get("episode_id")
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    if isinstance(value, str) and value.strip() and value.isprintable():
        return value.strip()
    raise FormatError(
        f"entry {entry_number} of the episodes: episode_id is {_format_value(value)}. "
        "Expected an integer or a printable string."
    )


def _parse_goal_sets(document: Any) -> list[_Entry]:
    """Return the `Episode` fields of each entry of `goal_sets`. The episodes of a set share its arrays."""
    entries = document.get("goal_sets", []) if isinstance(document, dict) else []
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise FormatError(f"goal_sets is {_format_value(entries)}. Expected a list of objects.")
    goal_sets = []
    for index, entry in enumerate(entries):
        category = entry.get("category", "")
        try:
            if not (isinstance(category, str) and category.isprintable()):
                raise FormatError(f"category is {_format_value(category)}. Expected printable text.")
            points_m = _parse_path(entry, "points", min_point_count=1)
            positions_m = _parse_path(entry, "object_positions", min_point_count=1)
        except FormatError as error:
            raise FormatError(f"goal_sets[{index}].{error}") from None
        goal_sets.append({"object_category": category, "goal_points_m": points_m, "object_positions_m": positions_m})
    return goal_sets


def _select_goal_set(index: Any, goal_sets: list[_Entry]) -> _Entry:
    if index is None:
        return {}
    if not (_is_valid_number(index) and index in range(len(goal_sets))):
        raise FormatError(f"goal_set is {_format_value(index)}. Expected an index into the {len(goal_sets)} goal_sets.")
    return goal_sets[int(index)]


def _parse_heading(entry: _Entry, key: str) -> float:
    heading_rad = convert_quaternion_to_heading(_parse_vector(entry.get(key), key, 4))
    if heading_rad is None:
        raise FormatError(f"{key} is zero or has a vertical optical axis, so it has no heading. Correct it.")
    return heading_rad


def _parse_episode(entry: _Entry, episode_id: int | str, scene_id: str, goal_sets: list[_Entry]) -> Episode:
    start_dataset_m = _parse_vector(entry.get("start_position"), "start_position", 3)
    start_heading_rad = _parse_heading(entry, "start_rotation")
    goal_dataset_m, goal_radius_m = _parse_first_goal(entry.get("goals"))
    geodesic_distance_m = _parse_geodesic_distance(entry.get("geodesic_distance"))
    waypoints_m = _parse_path(entry, "reference_path")
    dense_path_m = _parse_path(entry, "gt_locations")
    return Episode(
        id=episode_id,
        scene_id=scene_id,
        start_m=transform_to_world(start_dataset_m),
        start_heading_rad=start_heading_rad,
        goal_m=transform_to_world(goal_dataset_m),
        goal_radius_m=goal_radius_m,
        reference_path_m=_select_reference_path(waypoints_m, dense_path_m),
        geodesic_distance_m=geodesic_distance_m,
        instruction=_parse_instruction(entry.get("instruction")),
        goal_heading_rad=None if entry.get("goal_rotation") is None else _parse_heading(entry, "goal_rotation"),
        **_select_goal_set(entry.get("goal_set"), goal_sets),
    )


def _parse_first_goal(goals: Any) -> tuple[np.ndarray, float]:
    if not (isinstance(goals, list) and goals and isinstance(goals[0], dict)):
        raise FormatError(f'goals is {_format_value(goals)}. Expected [{{"position": [x, y, z], "radius": metres}}].')
    radius_m = goals[0].get("radius")
    if not (_is_valid_number(radius_m) and radius_m > 0):
        raise FormatError(f"goals[0].radius is {_format_value(radius_m)}. Expected a positive number of metres.")
    return _parse_vector(goals[0].get("position"), "goals[0].position", 3), float(radius_m)


def _parse_geodesic_distance(value: Any) -> float | None:
    # pandas and path planners write NaN or infinity for an unknown distance.
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if not (_is_valid_number(value) and value >= 0):
        raise FormatError(f"geodesic_distance is {_format_value(value)}. Expected a number of metres, or null.")
    return float(value)


def _parse_instruction(value: Any) -> str:
    # VLN-CE nests the text in an object.
    text = value.get("instruction_text", value) if isinstance(value, dict) else value
    if text is None:
        return ""
    if not isinstance(text, str) or _SURROGATE.search(text):
        raise FormatError(f"instruction is {_format_value(value)}. Expected Unicode text, or null.")
    return text


def _parse_path(entry: _Entry, key: str, *, min_point_count: int = 2) -> np.ndarray | None:
    """Return (P, 3) world points, or None if the path is absent or has fewer than `min_point_count` points."""
    points = entry.get(key)
    if points is None:
        return None
    if not isinstance(points, list):
        raise FormatError(f"{key} is {_format_value(points)}. Expected a list of [x, y, z] points, or null.")
    for index, point in enumerate(points):
        _validate_vector(point, f"{key}[{index}]", 3)
    return transform_to_world(np.array(points, float)) if len(points) >= min_point_count else None


def _select_reference_path(waypoints_m: np.ndarray | None, dense_path_m: np.ndarray | None) -> np.ndarray | None:
    """Prefer `gt_locations` if it is denser and passes through `reference_path`. Otherwise it may be stale."""
    if waypoints_m is None:
        return dense_path_m
    if dense_path_m is None or len(dense_path_m) <= len(waypoints_m):
        return waypoints_m
    # Distances are horizontal, because either path may be at camera height. A subsample bounds the cost.
    stride = 1 + len(waypoints_m) // _MAX_CHECKED_WAYPOINTS
    offsets_m = waypoints_m[::stride, None, :2] - dense_path_m[:, :2]
    waypoint_distances_m = np.linalg.norm(offsets_m, axis=2).min(axis=1)
    endpoint_distances_m = np.linalg.norm(waypoints_m[[0, -1], :2] - dense_path_m[[0, -1], :2], axis=1)
    is_consistent = max(waypoint_distances_m.max(), endpoint_distances_m.max()) <= PATH_SPACING_M
    return dense_path_m if is_consistent else waypoints_m


def _parse_vector(value: Any, key: str, length: int) -> np.ndarray:
    _validate_vector(value, key, length)
    return np.array(value, float)


def _validate_vector(value: Any, key: str, length: int) -> None:
    if not (isinstance(value, list) and len(value) == length and all(map(_is_valid_number, value))):
        raise FormatError(
            f"{key} is {_format_value(value)}. Expected a list of {length} finite numbers below 1e9, without quotes."
        )


def _is_valid_number(value: Any) -> TypeGuard[float]:
    # The exact type excludes booleans, and the comparison excludes NaN.
    return type(value) in (int, float) and abs(value) < MAX_MAGNITUDE


def _format_value(value: Any) -> str:
    text = "missing or null" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_QUOTED_LENGTH else text[: _MAX_QUOTED_LENGTH - 3] + "..."
