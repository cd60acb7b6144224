"""The base of the adapters for which each scene is one path, with its episodes in an `episodes.json`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wandersplat.datasets.registry import DatasetConfig, SceneListing
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scene import EPISODES_KEY, SCENE_KEY, Scene, SceneOrigin, SceneSource
from wandersplat.datasets.scene_paths import expand_path, find_labels_file, infer_scene_id, resolve_scene_path
from wandersplat.datasets.selection import SelectionConfig, select_episode_range
from wandersplat.datasets.wanderland.episodes import read_episodes_file
from wandersplat.datasets.wanderland.paths import get_default_scene_paths
from wandersplat.navmesh import Body
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import validate_scene_id


@dataclass(frozen=True, kw_only=True)
class AlignmentOptions:
    """The user's request for the alignment of a scan. `wandersplat.load_scene` documents the fields."""

    up: str | Sequence[float] | None = None
    scale: float | None = None
    level: bool = True
    ground_plane_m: float | None = None
    mesh: str | os.PathLike[str] | None = None
    lod: int | None = None

    def __post_init__(self) -> None:
        # NumPy values become Python values, which can be compared and written as JSON.
        for name in ("up", "scale", "ground_plane_m", "lod"):
            value = getattr(self, name)
            if isinstance(value, np.generic | np.ndarray):
                object.__setattr__(self, name, value.tolist())

    def is_default(self, *equivalent_up_axes: str) -> bool:
        """Return whether nothing is requested, apart from an up axis that is among `equivalent_up_axes`."""
        return any(self == AlignmentOptions(up=up) for up in (None, *equivalent_up_axes))

    def validate_unused(self, directory: Path) -> None:
        """Check that no alignment is requested for `directory`, whose content is already Z up and in metres.

        Raises:
            InputError: If any option is set, other than `up` to +Z.
        """
        if not self.is_default("+z", "z"):
            raise InputError(
                f"{directory} defines its own frame and ground, so up, scale, level, lod, ground_plane and mesh do "
                "not apply. Remove them, or pass a file of Gaussians."
            )


@dataclass(frozen=True, kw_only=True)
class SceneFileDatasetConfig(DatasetConfig):
    """Base config of a dataset of scene files.

    Attributes:
        scene: The scene file or directory (`env.scene`). The default is `ID/scene.usdz` in the data directory.
        episodes_json: The episodes file (`env.episodes_json`). The default is `ID/episodes.json` there.
    """

    scene: Path | None = None
    episodes_json: Path | None = None

    def __post_init__(self) -> None:
        validate_config(self, "dataset")

    def create_adapter(self) -> "SceneFileAdapter":
        raise NotImplementedError


class SceneFileAdapter(ABC):
    """Lists the episodes of scene files. A subclass reads one kind of scene."""

    def __init__(self, config: SceneFileDatasetConfig) -> None:
        self.config = config

    @abstractmethod
    def list_scene_files(self, path: Path, alignment: ScanAlignment | None) -> dict[str, Path]:
        """Return every file that holds the data of the scene at `path`, by role.

        Raises:
            InputError: If the scene is missing.
        """

    @abstractmethod
    def read_scene(
        self, path: Path, scene_id: str, alignment: ScanAlignment | None, body: Body, *, include_splats: bool
    ) -> Scene:
        """Read the scene at `path` with the alignment that its episodes file stores, if any."""

    @abstractmethod
    def align_scene(
        self, path: Path, scene_id: str, options: AlignmentOptions, body: Body, *, include_splats: bool
    ) -> tuple[Scene, ScanAlignment | None]:
        """Read the scene at `path` as `options` request, and return it with the alignment that was applied."""

    def list_scenes(self, selection: SelectionConfig) -> SceneListing:
        """List the selected scenes or, if the selection names none, the scene of the config. See `DatasetAdapter`."""
        scene_ids = selection.read_scene_ids()
        self._validate_scene_count(len(scene_ids))
        sources = []
        unreadable = {}
        if scene_ids:
            with ThreadPoolExecutor() as executor:
                futures = {scene_id: executor.submit(self._create_source, scene_id) for scene_id in scene_ids}
            for scene_id, future in futures.items():
                try:
                    sources.append(future.result())
                except InputError as error:
                    unreadable[scene_id] = str(error)
        else:
            sources.append(self._create_source(None))
        return SceneListing(select_episode_range(sources, selection.start_idx, selection.end_index), unreadable)

    def load_scene(self, source: SceneSource, body: Body, *, include_splats: bool) -> Scene:
        """Load a scene that `list_scenes` listed. See `DatasetAdapter`."""
        path = source.locations[SCENE_KEY]
        scene = self.read_scene(path, source.scene_id, source.alignment, body, include_splats=include_splats)
        return replace(scene, labels=source.labels, labels_path=find_labels_file(self.config.scene or path))

    def open_scene(self, scene_id: str | None, options: AlignmentOptions, body: Body, *, include_splats: bool) -> Scene:
        """Load the config's scene without episodes, and record its origin.

        Args:
            scene_id: Id of the scene. The default is the id in the config's episodes file, or else the file's name.
            options: The requested alignment. The config's episodes file, if it has one, supplies it instead.
            body: The body to build the ground for.
            include_splats: If false, the Gaussians may be omitted.

        Raises:
            InputError: If a file is missing or invalid, or `options` do not apply to this scene.
        """
        if scene_id is not None:
            validate_scene_id(scene_id)
        if self.config.episodes_json:
            if not options.is_default():
                raise InputError(
                    f"Both the episodes file {self.config.episodes_json} and the options up, scale, level, "
                    "lod, ground_plane or mesh define the alignment. Remove one of the two."
                )
            source = self._create_source(scene_id)
            path = source.locations[SCENE_KEY]
            alignment = source.alignment
            scene = self.load_scene(source, body, include_splats=include_splats)
        else:
            path = resolve_scene_path(self.config.scene or get_default_scene_paths(scene_id or "")[0])
            scene_id = scene_id or infer_scene_id(path)
            scene, alignment = self.align_scene(path, scene_id, options, body, include_splats=include_splats)
            scene = replace(scene, labels_path=find_labels_file(self.config.scene or path))
        origin = SceneOrigin(
            dataset_type=self.config.type,
            path=path.absolute(),
            files={role: file.absolute() for role, file in self.list_scene_files(path, alignment).items()},
            alignment=alignment,
            body=body,
            has_splats=include_splats or len(scene.splats) > 0,
        )
        return scene.attach_origin(origin)

    def _validate_scene_count(self, scene_count: int) -> None:
        if scene_count > 1 and (self.config.scene or self.config.episodes_json):
            raise InputError(
                f"env.scene, env.usd_path and env.episodes_json name the files of one scene, but {scene_count} scenes "
                "are selected. Remove those keys, or scene_list."
            )
        if scene_count == 0 and not self.config.scene:
            raise InputError(
                "No scene is selected. Add scene_id=ID, env.scene=FILE, scene_list=FILE or exp_config=YAML."
            )
        if scene_count == 0 and not self.config.episodes_json:
            raise InputError(
                f"The scene {self.config.scene} has no episodes. "
                "Add env.episodes_json=FILE, which `wandersplat episodes` writes."
            )

    def _create_source(self, scene_id: str | None) -> SceneSource:
        if scene_id is not None:
            validate_scene_id(scene_id)
        default_scene_path, default_episodes_path = get_default_scene_paths(scene_id or "")
        scene_path = resolve_scene_path(self.config.scene or default_scene_path)
        episodes_path = expand_path(self.config.episodes_json or default_episodes_path)
        scene_id, episodes, alignment, labels = read_episodes_file(
            episodes_path, scene_id, default_scene_id=infer_scene_id(scene_path)
        )
        return SceneSource(
            scene_id,
            episodes,
            self,
            files=self.list_scene_files(scene_path, alignment),
            alignment=alignment,
            locations={SCENE_KEY: scene_path, EPISODES_KEY: episodes_path},
            episodes_path=episodes_path,
            labels=labels,
        )
