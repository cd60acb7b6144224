"""Loading of Gaussians from a file in any supported format."""

import logging
import os
import reprlib
from pathlib import Path

import numpy as np

from wandersplat.splats import sog
from wandersplat.splats.dot_splat import is_dot_splat, read_dot_splat
from wandersplat.splats.external_files import ExternalFiles
from wandersplat.splats.gaussians import Splats
from wandersplat.splats.gltf import list_gltf_files, parse_gltf, read_gltf
from wandersplat.splats.nurec import VOLUME_ASSET_TYPE, find_nurec_volume, read_nurec
from wandersplat.splats.ply import read_ply
from wandersplat.splats.spz import read_spz
from wandersplat.splats.usd import Prim, compose_bare_stage, compose_stage, is_particle_field, read_particle_fields
from wandersplat.utils import file_formats
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import FormatError

_DOT_SPLAT = "a .splat file"
_GLTF_TYPES = (file_formats.GLB, file_formats.JSON)

_logger = logging.getLogger(__name__)


def load_splats(path: str | os.PathLike[str], *, lod: int | None = None) -> Splats:
    """Load a PLY, compressed PLY, SOG, SPZ, .splat, glTF or USD file. The format is detected from the content.

    Args:
        path: The file. For an unzipped SOG, its meta.json or lod-meta.json.
        lod: The level of detail of a streamed SOG, where 0 is the finest. The default is the finest.

    Returns:
        The Gaussians, in the file's frame and order. Those with a value that is not finite are omitted, and counted
        in `num_dropped`. The means of a georeferenced scene are relative to its `offset`.

    Raises:
        InputError: If the file is missing, corrupt, or in an unsupported format.
    """
    validate_lod(lod)
    with file_formats.open_data_file(path) as data:
        splats = _decode_file(Path(path).expanduser(), data, lod)
    log_dropped_gaussians(path, splats)
    return splats


def list_external_files(path: Path, *, lod: int | None = None) -> list[str]:
    """List the other files from which `load_splats` takes data, as POSIX paths relative to the directory of `path`.

    Raises:
        InputError: If a file that names others is missing or invalid.
    """
    files = ExternalFiles(path.parent)
    with file_formats.open_data_file(path) as data:
        file_type = _detect_format(data)
        if file_type in _GLTF_TYPES and (document := parse_gltf(data, files)):
            return list_gltf_files(document)
        if file_type == file_formats.JSON:
            return sog.list_loose_sog_files(path.parent, data, lod)
        if file_type == file_formats.USD_LAYER:
            prims = compose_bare_stage(files, path.name, data)
            if not _has_only_particle_fields(prims):
                volume = find_nurec_volume(prims)
                volume.source.get_member_view(volume.member_name)
    return files.accessed_names


def validate_lod(lod: object) -> None:
    """Raise `InputError` unless `lod` is None or a non-negative integer."""
    if lod is not None and (isinstance(lod, bool) or not isinstance(lod, int | np.integer) or lod < 0):
        raise InputError(f"lod is {reprlib.repr(lod)}, expected a level of detail: an integer from 0, the finest")


def log_dropped_gaussians(path: str | os.PathLike[str], splats: Splats) -> None:
    """Log a warning if Gaussians were dropped when `splats` was loaded from `path`."""
    if splats.num_dropped:
        total_count = len(splats) + splats.num_dropped
        _logger.warning(f"{path}: dropped {splats.num_dropped:,} of {total_count:,} Gaussians with non-finite values")


def _detect_format(data: memoryview) -> str | None:
    file_type = file_formats.detect_file_type(data)
    # The first mean of a .splat file could match one of the short signatures by chance.
    has_long_signature = file_type in (file_formats.PLY, file_formats.ZIP, file_formats.GLB, file_formats.USD_LAYER)
    return _DOT_SPLAT if not has_long_signature and is_dot_splat(data) else file_type


def _decode_file(path: Path, data: memoryview, lod: int | None) -> Splats:
    file_type = _detect_format(data)
    files = ExternalFiles(path.parent)
    document = parse_gltf(data, files) if file_type in _GLTF_TYPES else None
    if file_type == file_formats.JSON and document is None:
        return sog.read_loose_sog(path, data, lod)
    sog.reject_lod(lod)
    if document:
        return read_gltf(document)
    if file_type == file_formats.PLY:
        return read_ply(data)
    if file_type == file_formats.ZIP:
        archive = ZipArchive(data)
        if sog.METADATA_NAME in archive.names:
            return sog.read_zipped_sog(archive)
        return _read_stage(compose_stage(archive))
    if file_type == file_formats.USD_LAYER:
        return _read_stage(compose_bare_stage(files, path.name, data))
    if file_type == _DOT_SPLAT:
        return read_dot_splat(data)
    if file_type == file_formats.SPZ:
        return read_spz(data)
    raise FormatError(
        "is in no known format. Pass a 3DGS PLY, SOG, SPZ, .splat, glTF or USD file. "
        "splat-transform converts .ksplat and .lcc files to PLY."
    )


def _has_only_particle_fields(prims: list[Prim]) -> bool:
    return any(map(is_particle_field, prims)) and not any(prim.type == VOLUME_ASSET_TYPE for prim in prims)


def _read_stage(prims: list[Prim]) -> Splats:
    return read_particle_fields(prims) if _has_only_particle_fields(prims) else read_nurec(find_nurec_volume(prims))
