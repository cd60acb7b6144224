"""Reads Habitat's episode files for PointNav, ImageNav, ObjectNav and VLN."""

import gzip
import hashlib
import io
import math
import zlib
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from wandersplat.datasets.habitat.frames import convert_points_to_world, convert_rotation_to_heading
from wandersplat.datasets.scene import Episode
from wandersplat.utils.file_formats import (
    CORRUPT_FILE_ADVICE,
    FormatError,
    compute_decompression_limit,
    open_data_file,
)
from wandersplat.utils.polylines import compute_3d_length_m

type HabitatTask = Literal["pointnav", "imagenav", "objectnav", "vln"]

MAX_JSON_BYTES = 256 << 20
MAX_PATH_LENGTH_M = 10_000.0
SCENE_SUFFIXES = (".gs.ply", ".3dgs.ply")
_GZIP_MAGIC = b"\x1f\x8b"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"

type _Coordinate = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
type _Point = tuple[_Coordinate, _Coordinate, _Coordinate]


class _AgentState(msgspec.Struct, gc=False):
    position: _Point


class _ViewPoint(msgspec.Struct, gc=False):
    agent_state: _AgentState


class _Goal(msgspec.Struct, gc=False):
    position: _Point
    object_category: str | None = None
    view_points: list[_ViewPoint] | None = None


class _Info(msgspec.Struct, gc=False):
    geodesic_distance: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None


class _Instruction(msgspec.Struct, gc=False):
    instruction_text: str


class _StoredEpisode(msgspec.Struct, gc=False):
    episode_id: str | int
    scene_id: Annotated[str, msgspec.Meta(max_length=1000)]
    start_position: _Point
    start_rotation: tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate]
    goals: list[_Goal] = []
    info: _Info | None = None
    object_category: str | None = None
    reference_path: Annotated[list[_Point], msgspec.Meta(min_length=1)] | None = None
    instruction: _Instruction | None = None


class _StoredFile(msgspec.Struct):
    episodes: list[_StoredEpisode]
    goals_by_category: dict[str, list[_Goal]] = {}
    category_to_task_category_id: dict[str, Annotated[int, msgspec.Meta(ge=0, le=1 << 31)]] = {}


def get_scene_name(scene_reference: str) -> str:
    """Return the scene id of an episode's `scene_id`: the name of its file of Gaussians, without the suffixes."""
    file_name = PurePosixPath(scene_reference).name
    suffix = next((suffix for suffix in SCENE_SUFFIXES if file_name.endswith(suffix)), None)
    if suffix is None:
        raise FormatError(
            f"scene_id is {scene_reference!r}, expected a path that ends in {' or '.join(SCENE_SUFFIXES)}, because "
            "only scenes of Gaussians are supported"
        )
    return file_name.removesuffix(suffix)


def read_episode_file(path: Path, task: HabitatTask, goal_radius_m: float) -> dict[str, list[Episode]]:
    """Read a `.json.gz` or `.json` file of episodes.

    Args:
        path: The file.
        task: The task of its episodes.
        goal_radius_m: The success distance. Habitat takes it from its config, and ignores the goals' `radius`.

    Returns:
        The episodes in the world frame, by the file's own `scene_id`. It is empty for the index of a split.

    Raises:
        InputError: If the file is missing, corrupt or too large, or an episode is invalid for `task`.
    """
    with open_data_file(path) as data:
        try:
            stored_file = msgspec.json.decode(_decompress_file(data), type=_StoredFile)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise FormatError(f"is not a valid Habitat episode file: {str(error)[:200]}.") from None
        converter = _EpisodeConverter(stored_file, task, goal_radius_m)
        episodes_by_scene: dict[str, list[Episode]] = {}
        for index, stored in enumerate(stored_file.episodes):
            try:
                episodes_by_scene.setdefault(stored.scene_id, []).append(converter.convert_episode(stored, index))
            except FormatError as error:
                raise FormatError(f"in episodes[{index}], {error}.") from None
        return episodes_by_scene


def _decompress_file(data: memoryview) -> bytes:
    max_bytes = min(compute_decompression_limit(len(data)), MAX_JSON_BYTES)
    content = bytes(data[: max_bytes + 1])
    if len(content) <= max_bytes and content.startswith(_GZIP_MAGIC):
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(max_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise FormatError(f"is corrupt gzip data ({error}). {CORRUPT_FILE_ADVICE}") from None
    if len(content) > max_bytes:
        raise FormatError(f"holds more than the limit of {max_bytes >> 20} MiB of JSON. Split it by scene.")
    return content.removeprefix(_BYTE_ORDER_MARK)


class _EpisodeConverter:
    """Converts the episodes of one file. Those of one object category share their arrays of goals."""

    def __init__(self, stored_file: _StoredFile, task: HabitatTask, goal_radius_m: float) -> None:
        self._file = stored_file
        self._task = task
        self._goal_radius_m = goal_radius_m
        self._object_goals: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def convert_episode(self, stored: _StoredEpisode, index: int) -> Episode:
        category = stored.object_category or (stored.goals[0].object_category if stored.goals else None)
        self._validate_task(stored, category)
        scene_name = get_scene_name(stored.scene_id)
        start_m = convert_points_to_world(stored.start_position)
        fields = self._convert_object_goal(stored, category, start_m) if category else self._convert_point_goal(stored)
        if self._task == "imagenav":
            # Habitat seeds this heading with a hash that differs between processes, so any uniform one is equivalent.
            digest = hashlib.sha256(f"{scene_name}/{stored.episode_id}".encode()).digest()
            fields["goal_heading_rad"] = math.tau * (int.from_bytes(digest[:6]) / (1 << 48) - 0.5)
        return Episode(
            id=str(
                index if category else stored.episode_id
            ),  # Habitat renumbers ObjectNav's episodes, whose ids repeat.
            scene_id=scene_name,
            start_m=start_m,
            start_heading_rad=convert_rotation_to_heading(stored.start_rotation),
            goal_radius_m=self._goal_radius_m,
            **fields,
        )

    def _validate_task(self, stored: _StoredEpisode, category: str | None) -> None:
        for field_name, value, task in (
            ("object_category", category, "objectnav"),
            ("instruction", stored.instruction, "vln"),
        ):
            if value and self._task != task:
                raise FormatError(f"{field_name} is set, but dataset.task is {self._task}. Set dataset.task={task}")
            if not value and self._task == task:
                raise FormatError(f"{field_name} is missing, and dataset.task={task} requires it")

    def _convert_point_goal(self, stored: _StoredEpisode) -> dict[str, Any]:
        if len(stored.goals) != 1:
            raise FormatError(f"goals has {len(stored.goals)} entries, expected 1 for {self._task}")
        path_m = None
        if stored.reference_path and len(stored.reference_path) > 1:
            path_m = convert_points_to_world(stored.reference_path)
            if compute_3d_length_m(path_m) > MAX_PATH_LENGTH_M:
                raise FormatError(f"reference_path is longer than the limit of {MAX_PATH_LENGTH_M:,.0f} m")
        return {
            "goal_m": convert_points_to_world(stored.goals[0].position),
            "geodesic_distance_m": stored.info.geodesic_distance if stored.info else None,
            "reference_path_m": path_m,
            "instruction": stored.instruction.instruction_text if stored.instruction else "",
        }

    def _convert_object_goal(self, stored: _StoredEpisode, category: str, start_m: np.ndarray) -> dict[str, Any]:
        """The stored geodesic distance is omitted, because it leads to a random viewpoint, not the nearest."""
        key = f"{PurePosixPath(stored.scene_id).name}_{category}"
        if key not in self._object_goals:
            goals = self._file.goals_by_category.get(key, stored.goals)
            viewpoints_m = [point.agent_state.position for goal in goals for point in goal.view_points or ()]
            if not viewpoints_m:
                raise FormatError(f"the category has no view_points under the key {key!r} of goals_by_category")
            positions_m = [goal.position for goal in goals]
            self._object_goals[key] = (convert_points_to_world(viewpoints_m), convert_points_to_world(positions_m))
        goal_points_m, object_positions_m = self._object_goals[key]
        return {
            "goal_m": goal_points_m[np.square(goal_points_m - start_m).sum(axis=1).argmin()],
            "object_category": category,
            "object_category_index": self._file.category_to_task_category_id.get(category),
            "goal_points_m": goal_points_m,
            "object_positions_m": object_positions_m,
        }
