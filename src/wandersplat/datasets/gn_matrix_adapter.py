"""Datasets of InteriorGS scenes: `gn_matrix`, with episodes in a Parquet split, and `interiorgs`, with a JSON file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from wandersplat.datasets.gn_matrix.scene import get_interiorgs_files, load_scene
from wandersplat.datasets.gn_matrix.split import read_split
from wandersplat.datasets.registry import DatasetConfig, SceneListing
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scene import Scene, SceneSource
from wandersplat.datasets.scene_file_adapter import AlignmentOptions, SceneFileAdapter, SceneFileDatasetConfig
from wandersplat.datasets.scene_paths import expand_path, is_interiorgs_directory
from wandersplat.datasets.selection import SelectionConfig
from wandersplat.navmesh import Body
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError


@dataclass(frozen=True, kw_only=True)
class GnMatrixDatasetConfig(DatasetConfig):
    """A GN-Matrix split.

    Attributes:
        split: The Parquet file.
        scenes_dir: The directory that contains one InteriorGS directory per scene.
        instruction_column: The column of the split that supplies the instructions.
        success_distance: The goal radius of every episode, in metres.
    """

    type: ClassVar[str] = "gn_matrix"
    preset: ClassVar[str] = "gn_bench"
    result_format: ClassVar[Literal["wanderland", "gn0"]] = "gn0"

    split: Path
    scenes_dir: Path = Path("data/scene_datasets/InteriorGS")
    instruction_column: str = "grounded_instruction"
    success_distance: Annotated[float, Meta(gt=0, lt=1e9)] = 3.0

    def __post_init__(self) -> None:
        validate_config(self, "dataset")

    @classmethod
    def recognize_fields(cls, values: Mapping[str, Any]) -> bool:
        """Return whether `split` is set."""
        return "split" in values

    def create_adapter(self) -> "GnMatrixAdapter":
        return GnMatrixAdapter(self)


class GnMatrixAdapter:
    """Reads a GN-Matrix split and its InteriorGS scenes."""

    def __init__(self, config: GnMatrixDatasetConfig) -> None:
        self._config = config
        self._split_path = expand_path(config.split)
        self._scenes_directory = expand_path(config.scenes_dir)

    def list_scenes(self, selection: SelectionConfig) -> SceneListing:
        """List the selected scenes. As in GN0, the episode range counts through the whole split."""
        scene_ids = selection.read_scene_ids()
        split_scenes = read_split(
            self._split_path,
            self._scenes_directory,
            instruction_column=self._config.instruction_column,
            goal_radius_m=self._config.success_distance,
            start=selection.start_idx,
            end=selection.end_index,
        )
        available_ids = {split_scene.scene_id for split_scene in split_scenes}
        selected_ids = set(scene_ids) or available_ids
        locations = {
            "dataset.split": self._split_path,
            "dataset.scenes_dir": self._scenes_directory,
            "dataset.success_distance": self._config.success_distance,
        }
        sources = [
            SceneSource(
                split_scene.scene_id,
                split_scene.episodes,
                self if split_scene.error is None else _InvalidSceneLoader(split_scene.error),
                files=get_interiorgs_files(self._scenes_directory / split_scene.scene_id),
                locations=locations,
                episodes_path=self._split_path,
                split_name=self._split_path.stem,
            )
            for split_scene in split_scenes
            if split_scene.scene_id in selected_ids
        ]
        unreadable = {
            scene_id: f"{self._config.split} has no episodes of scene {scene_id} in the selected range."
            for scene_id in scene_ids
            if scene_id not in available_ids
        }
        return SceneListing(sources, unreadable)

    def load_scene(self, source: SceneSource, body: Body, *, include_splats: bool) -> Scene:
        """Load a scene that `list_scenes` listed. See `DatasetAdapter`."""
        return load_scene(self._scenes_directory / source.scene_id, body, include_splats=include_splats)


@dataclass(frozen=True)
class _InvalidSceneLoader:
    """Fails on loading, so that the episodes of a scene with an invalid map are counted as errors, not omitted."""

    message: str

    def load_scene(self, source: SceneSource, body: Body, *, include_splats: bool) -> Scene:
        raise InputError(self.message)


@dataclass(frozen=True, kw_only=True)
class InteriorGsDatasetConfig(SceneFileDatasetConfig):
    """One InteriorGS directory with an `episodes.json`. It is simulated and scored like a GN-Matrix split."""

    type: ClassVar[str] = "interiorgs"
    preset: ClassVar[str] = GnMatrixDatasetConfig.preset
    result_format: ClassVar[Literal["wanderland", "gn0"]] = GnMatrixDatasetConfig.result_format

    @classmethod
    def recognize_fields(cls, values: Mapping[str, Any]) -> bool:
        """Return whether `scene` is an InteriorGS directory."""
        return "scene" in values and is_interiorgs_directory(expand_path(str(values["scene"])))

    def create_adapter(self) -> "InteriorGsAdapter":
        return InteriorGsAdapter(self)


class InteriorGsAdapter(SceneFileAdapter):
    """Reads one InteriorGS directory, whose occupancy map defines its frame and its ground."""

    def list_scene_files(self, path: Path, alignment: ScanAlignment | None) -> dict[str, Path]:
        if alignment:
            raise InputError(
                f'{path} is an InteriorGS directory, but the episodes file has a "scan" key, so it was made for a '
                "file of Gaussians. Set env.scene to that file."
            )
        return get_interiorgs_files(path)

    def read_scene(
        self, path: Path, scene_id: str, alignment: ScanAlignment | None, body: Body, *, include_splats: bool
    ) -> Scene:
        return replace(load_scene(path, body, include_splats=include_splats), id=scene_id)

    def align_scene(
        self, path: Path, scene_id: str, options: AlignmentOptions, body: Body, *, include_splats: bool
    ) -> tuple[Scene, ScanAlignment | None]:
        options.validate_unused(path)
        return self.read_scene(path, scene_id, None, body, include_splats=include_splats), None
