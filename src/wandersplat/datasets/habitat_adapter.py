"""The `habitat` dataset: the scenes, navigation meshes and episodes of Habitat-GS."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta

from wandersplat.datasets.habitat.episodes import HabitatTask, get_scene_name, read_episode_file
from wandersplat.datasets.habitat.frames import HABITAT_TO_WORLD
from wandersplat.datasets.registry import DatasetConfig, SceneListing
from wandersplat.datasets.scene import Episode, Scene, SceneSource
from wandersplat.datasets.scene_paths import expand_path
from wandersplat.datasets.selection import SelectionConfig, select_episode_range
from wandersplat.navmesh import Body
from wandersplat.splats import Splats, load_splats
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import validate_scene_id

SUCCESS_DISTANCES_M: dict[HabitatTask, float] = {"pointnav": 0.2, "imagenav": 0.2, "objectnav": 0.1, "vln": 3.0}
CONTENT_DIRECTORY_NAME = "content"


@dataclass(frozen=True, kw_only=True)
class HabitatDatasetConfig(DatasetConfig):
    """One split or one episode file of Habitat-GS.

    Attributes:
        episodes: The directory of a split, its index file, or any file of episodes.
        task: The task of those episodes. By default, the nearest directory above them that has a task's name.
        scenes_dir: The directory that holds the scenes. By default, the directories above `episodes` are searched.
        success_distance: The goal radius of every episode, in metres. By default, Habitat's for the task.
    """

    type: ClassVar[str] = "habitat"
    preset: ClassVar[str] = "habitat"

    episodes: Path
    task: Literal["pointnav", "imagenav", "objectnav", "vln"] | None = None
    scenes_dir: Path | None = None
    success_distance: Annotated[float, Meta(gt=0, lt=1e9)] | None = None

    def __post_init__(self) -> None:
        validate_config(self, "dataset")
        object.__setattr__(self, "task", self.infer_task())

    @classmethod
    def recognize_fields(cls, values: Mapping[str, Any]) -> bool:
        """Return whether `episodes` is set."""
        return "episodes" in values

    def infer_task(self) -> HabitatTask:
        """Return `task` or its default. The content cannot decide, because PointNav and ImageNav share one schema."""
        if self.task:
            return self.task
        for name in reversed(_make_absolute(self.episodes).parts):
            for task in SUCCESS_DISTANCES_M:
                if name.lower() == task:
                    return task
        raise InputError(
            f"No directory above {self.episodes} names the task of its episodes. "
            f"Set dataset.task to one of: {', '.join(SUCCESS_DISTANCES_M)}."
        )

    def get_preset(self) -> str:
        """Return the variant of the `habitat` preset for the task."""
        return self.preset if self.task == "pointnav" else f"{self.preset}_{self.task}"

    def create_adapter(self) -> "HabitatAdapter":
        return HabitatAdapter(self)


class HabitatAdapter:
    """Reads a split's episodes, and the Gaussians and navigation mesh of each of its scenes."""

    def __init__(self, config: HabitatDatasetConfig) -> None:
        self._task = config.infer_task()
        self._episodes_path = _make_absolute(config.episodes)
        self._scenes_directory = _make_absolute(config.scenes_dir) if config.scenes_dir else None
        self._goal_radius_m = config.success_distance or SUCCESS_DISTANCES_M[self._task]

    def list_scenes(self, selection: SelectionConfig) -> SceneListing:
        """List the selected scenes in the order of their files. The episode range counts through those scenes."""
        scene_ids = selection.read_scene_ids()
        sources: dict[str, SceneSource] = {}
        for path, episodes_by_scene in self._read_episode_files(scene_ids).items():
            for scene_reference, episodes in episodes_by_scene.items():
                scene_id = episodes[0].scene_id
                if scene_ids and scene_id not in scene_ids:
                    continue
                if scene_id in sources:
                    raise InputError(
                        f"{path}: the scene name {scene_id!r} occurs in two files or with two paths. "
                        "Set dataset.episodes to a file in which it is unique."
                    )
                _validate_ids(path, scene_id, episodes)
                sources[scene_id] = self._create_source(scene_reference, episodes)
        unreadable = {
            scene_id: f"{self._episodes_path} has no episodes of scene {scene_id}."
            for scene_id in scene_ids
            if scene_id not in sources
        }
        selected_sources = select_episode_range(list(sources.values()), selection.start_idx, selection.end_index)
        return SceneListing(selected_sources, unreadable)

    def load_scene(self, source: SceneSource, body: Body, *, include_splats: bool) -> Scene:
        """Load a scene that `list_scenes` listed. See `DatasetAdapter`."""
        from wandersplat.datasets.habitat.ground import load_habitat_ground  # It imports Numba.

        ground = load_habitat_ground(source.files["navmesh"], body)
        splats = load_splats(source.files["scene"]) if include_splats else Splats.empty()
        world_to_splats = np.eye(4)
        world_to_splats[:3, :3] = HABITAT_TO_WORLD.T
        world_to_splats[:3, 3] -= splats.offset
        return Scene(source.scene_id, splats, world_to_splats, ground)

    def _read_episode_files(self, scene_ids: list[str]) -> dict[Path, dict[str, list[Episode]]]:
        """Read the given file or the split's index, and then, as Habitat does, `content/SCENE.json.gz` beside it."""
        path = self._episodes_path
        is_directory = os.path.isdir(path)  # noqa: PTH112 (`Path.is_dir` raises on Python 3.12)
        index_paths = _list_episode_files(path) if is_directory else [path]
        files = {index_path: self._read_file(index_path) for index_path in index_paths}
        if is_directory or not files[path]:
            content_paths = _list_episode_files((path if is_directory else path.parent) / CONTENT_DIRECTORY_NAME)
            if not content_paths and not any(files.values()):
                raise InputError(
                    f"{path} has no episodes, and no {CONTENT_DIRECTORY_NAME}/SCENE.json.gz files. "
                    "Set dataset.episodes to the directory of one split, such as episodes/pointnav/val."
                )
            for content_path in content_paths:
                if not scene_ids or _get_file_stem(content_path) in scene_ids:
                    files[content_path] = self._read_file(content_path)
        return files

    def _read_file(self, path: Path) -> dict[str, list[Episode]]:
        return read_episode_file(path, self._task, self._goal_radius_m)

    def _create_source(self, scene_reference: str, episodes: list[Episode]) -> SceneSource:
        scene_id = get_scene_name(scene_reference)
        splats_path = self._find_splats_path(scene_reference, f"{scene_id}.navmesh")
        locations = {
            "dataset.episodes": self._episodes_path,
            "dataset.task": self._task,
            "dataset.success_distance": self._goal_radius_m,
        }
        if self._scenes_directory:
            locations["dataset.scenes_dir"] = self._scenes_directory
        return SceneSource(
            scene_id,
            episodes,
            self,
            files={"scene": splats_path, "navmesh": splats_path.with_name(f"{scene_id}.navmesh")},
            locations=locations,
            episodes_path=self._episodes_path,
            split_name=_get_file_stem(self._episodes_path),
        )

    def _find_splats_path(self, scene_reference: str, navmesh_name: str) -> Path:
        """Return the longest tail of the stored path that has a navigation mesh, below one of the scene directories.

        Without one, the result is a path that does not exist, so that the scene's episodes are counted as errors.
        """
        *directory_names, file_name = (part for part in PurePosixPath(scene_reference).parts if part.strip("/."))
        roots = [self._scenes_directory] if self._scenes_directory else list(self._episodes_path.parents)
        directories = [
            root.joinpath(*directory_names[start:]) for start in range(len(directory_names) + 1) for root in roots
        ]
        existing = (directory for directory in directories if os.path.exists(directory / navmesh_name))  # noqa: PTH110
        return next(existing, directories[0]) / file_name


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(expand_path(path)))  # noqa: PTH100 (`resolve` would follow symbolic links)


def _list_episode_files(directory: Path) -> list[Path]:
    """Return the compressed files. Habitat reads no others, so an unpacked copy beside its original is ignored."""
    return sorted(path for path in directory.glob("*.json.gz") if not path.name.startswith("."))


def _get_file_stem(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".json")


def _validate_ids(path: Path, scene_id: str, episodes: list[Episode]) -> None:
    try:
        validate_scene_id(scene_id)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    seen_ids = set()
    for episode in episodes:
        if episode.id in seen_ids:
            raise InputError(f"{path}: episode_id {episode.id!r} occurs twice in scene {scene_id}. Make it unique.")
        seen_ids.add(episode.id)
