"""The `wanderland` dataset: USDZ scenes that contain Gaussians and a collider."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan_adapter import ScanAdapter
from wandersplat.datasets.scene import Scene
from wandersplat.datasets.scene_file_adapter import AlignmentOptions, SceneFileAdapter, SceneFileDatasetConfig
from wandersplat.datasets.wanderland.paths import MISSING_FILE_ADVICE
from wandersplat.datasets.wanderland.scene import has_collider, load_scene
from wandersplat.navmesh import Body
from wandersplat.utils import file_formats

_DATASET_UP_AXIS = "-y"


@dataclass(frozen=True, kw_only=True)
class WanderlandDatasetConfig(SceneFileDatasetConfig):
    """Wanderland scenes, selected by id in the data directory or by path. This is the default dataset type."""

    type: ClassVar[str] = "wanderland"

    def create_adapter(self) -> "WanderlandAdapter":
        return WanderlandAdapter(self)


class WanderlandAdapter(SceneFileAdapter):
    """Reads USDZ scenes. One that has no collider, or that is given an alignment, is read as a scan."""

    def __init__(self, config: SceneFileDatasetConfig) -> None:
        super().__init__(config)
        self._scan_adapter = ScanAdapter(config)

    def list_scene_files(self, path: Path, alignment: ScanAlignment | None) -> dict[str, Path]:
        if alignment:
            return self._scan_adapter.list_scene_files(path, alignment)
        with file_formats.open_data_file(path, if_missing=MISSING_FILE_ADVICE):
            return {"scene": path}

    def read_scene(
        self, path: Path, scene_id: str, alignment: ScanAlignment | None, body: Body, *, include_splats: bool
    ) -> Scene:
        if alignment:
            return self._scan_adapter.read_scene(path, scene_id, alignment, body, include_splats=include_splats)
        return load_scene(path, scene_id=scene_id, body=body, include_splats=include_splats)

    def align_scene(
        self, path: Path, scene_id: str, options: AlignmentOptions, body: Body, *, include_splats: bool
    ) -> tuple[Scene, ScanAlignment | None]:
        if options.is_default(_DATASET_UP_AXIS) and has_collider(path):
            return self.read_scene(path, scene_id, None, body, include_splats=include_splats), None
        return self._scan_adapter.align_scene(path, scene_id, options, body, include_splats=include_splats)
