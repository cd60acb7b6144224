"""The `scan` dataset: a file of Gaussians without a collider, which an alignment scales and rotates upright."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from wandersplat.datasets.scan.alignment import ScanAlignment, find_nearest_axis, parse_up_vector
from wandersplat.datasets.scan.edits_file import apply_edits_file, warn_if_outdated
from wandersplat.datasets.scene import Scene, SceneSource
from wandersplat.datasets.scene_file_adapter import AlignmentOptions, SceneFileAdapter, SceneFileDatasetConfig
from wandersplat.datasets.scene_paths import expand_path, resolve_scene_path
from wandersplat.navmesh import Body
from wandersplat.utils import file_formats
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.errors import InputError

_MOST_COMMON_UP_AXIS = "-y"
_logger = logging.getLogger(__name__)


class AmbiguousUpAxisError(InputError):
    """The Gaussians of a scan do not determine its up axis.

    Attributes:
        path: The scan.
        candidates: The plausible axes, most likely first. It is empty if no floor was detected.
    """

    def __init__(self, path: Path, candidates: list[str]) -> None:
        super().__init__(path, candidates)
        self.path = path
        self.candidates = candidates

    @property
    def suggested_axis(self) -> str:
        """The most likely axis."""
        return self.candidates[0] if self.candidates else _MOST_COMMON_UP_AXIS

    @property
    def evidence(self) -> str:
        """What the Gaussians indicate, as a phrase."""
        return f"it could be {' or '.join(self.candidates)}" if self.candidates else "no floor was detected"

    def __str__(self) -> str:
        return (
            f"{self.path}: the up axis is ambiguous: {self.evidence}. Pass --up {self.suggested_axis} "
            f'(up="{self.suggested_axis}" in Python), and check the image that `wandersplat inspect` writes.'
        )


@dataclass(frozen=True, kw_only=True)
class ScanDatasetConfig(SceneFileDatasetConfig):
    """One scan, with an episodes file that stores its alignment."""

    type: ClassVar[str] = "scan"

    @classmethod
    def recognize_fields(cls, values: Mapping[str, Any]) -> bool:
        """Return whether `scene` is a readable file other than a USDZ archive."""
        if "scene" not in values:
            return False
        try:
            with file_formats.open_data_file(resolve_scene_path(str(values["scene"]))) as data:
                is_archive = file_formats.detect_file_type(data) == file_formats.ZIP
                return not is_archive or "meta.json" in ZipArchive(data).names
        except (InputError, OSError):
            return False

    def create_adapter(self) -> "ScanAdapter":
        return ScanAdapter(self)


class ScanAdapter(SceneFileAdapter):
    """Reads scans. The Gaussians are always loaded, because the ground is derived from them or checked against them."""

    def list_scene_files(self, path: Path, alignment: ScanAlignment | None) -> dict[str, Path]:
        from wandersplat.splats.loader import list_external_files

        files = {"scene": path}
        if alignment and alignment.mesh:
            files["mesh"] = alignment.mesh
        object_files = dict.fromkeys(Path(item.file) for item in alignment.objects) if alignment else {}
        files |= {f"object/{index}": file for index, file in enumerate(object_files)}
        for file in files.values():
            with file_formats.open_data_file(file):
                pass
        external_names = list_external_files(path, lod=alignment.lod if alignment else None)
        return files | {f"scene/{name}": path.parent / name for name in external_names}

    def read_scene(
        self, path: Path, scene_id: str, alignment: ScanAlignment | None, body: Body, *, include_splats: bool
    ) -> Scene:
        from wandersplat.datasets.scan.scene import load_scan

        if alignment is None:
            raise InputError(
                f'{path} has no collider, and its episodes file has no "scan" key with the alignment. '
                "Create the episodes with `wandersplat episodes`, or check that env.scene names the right file."
            )
        return load_scan(path, alignment, scene_id, body)

    def align_scene(
        self, path: Path, scene_id: str, options: AlignmentOptions, body: Body, *, include_splats: bool
    ) -> tuple[Scene, ScanAlignment | None]:
        from wandersplat.datasets.scan.scene import load_scan
        from wandersplat.datasets.scan.up_axis import estimate_level_up_vector, find_up_axis_candidates
        from wandersplat.splats import load_splats

        # The options are validated first, because loading the Gaussians is slow.
        requested_up = None if options.up is None else parse_up_vector(options.up)
        alignment = ScanAlignment(
            up=(0.0, 0.0, 1.0),
            scale=1.0 if options.scale is None else options.scale,
            ground_plane_m=options.ground_plane_m,
            mesh=expand_path(options.mesh).absolute() if options.mesh else None,
            lod=options.lod,
        )
        alignment = _convert_numbers_to_float(alignment)
        splats = load_splats(path, lod=alignment.lod)
        alignment = replace(alignment, offset=splats.offset if any(splats.offset) else None)
        if edited := apply_edits_file(path, alignment, options, len(splats)):
            return load_scan(path, edited, scene_id, body, splats), edited
        up = _select_up_vector(path, requested_up, find_up_axis_candidates(splats))
        if options.level:
            up = estimate_level_up_vector(splats, up)
        alignment = replace(alignment, up=tuple(up.tolist()), gaussians=len(splats))
        return load_scan(path, alignment, scene_id, body, splats), alignment

    def _create_source(self, scene_id: str | None) -> SceneSource:
        source = super()._create_source(scene_id)
        warn_if_outdated(source)
        return source


def _convert_numbers_to_float(alignment: ScanAlignment) -> ScanAlignment:
    """Make `scale=2` and `--scale 2` write identical episodes files."""
    ground_plane_m = None if alignment.ground_plane_m is None else float(alignment.ground_plane_m)
    return replace(alignment, scale=float(alignment.scale), ground_plane_m=ground_plane_m)


def _select_up_vector(path: Path, requested_up: np.ndarray | None, candidates: list[str]) -> np.ndarray:
    is_unambiguous = len(candidates) == 1
    if requested_up is None:
        if not is_unambiguous:
            raise AmbiguousUpAxisError(path, candidates)
        return parse_up_vector(candidates[0])
    requested_axis = find_nearest_axis(requested_up)
    if is_unambiguous and candidates[0] != requested_axis:
        _logger.warning("%s: up is set to %s, but the floor appears to face %s", path, requested_axis, candidates[0])
    return requested_up
