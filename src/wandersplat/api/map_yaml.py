"""The YAML file of an exported map: the keys of ROS's map_server, and under `wandersplat` what an import needs."""

import zlib
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import yaml

from wandersplat.navmesh.editing.edits import MAX_MASK_CELLS, Window
from wandersplat.utils.errors import InputError
from wandersplat.utils.yaml_files import create_yaml_error, read_yaml_text

YAML_SUFFIXES = (".yaml", ".yml")
OCCUPIED_THRESHOLD = 0.65
FREE_THRESHOLD = 0.196  # The unknown value, 205, has an occupancy of 0.19608.


class ExportRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What was exported. map_server ignores it.

    Attributes:
        export_id: Identifies the image, the level and the edits at the time of the export.
        frame: The up vector, the scale and the Gaussian count of the scan, or None for any other scene.
        floor_z_m: The height of the floor level.
        corner_m: World position of the bottom left corner.
        cell_m: The size of a pixel.
        shape: The row count and the column count.
        pixels: The exported uint8 pixels, compressed with zlib. Only pixels that differ from them become edits.
    """

    export_id: str
    frame: dict[str, list[float] | float | None] | None
    floor_z_m: float
    corner_m: tuple[float, float]
    cell_m: Annotated[float, msgspec.Meta(gt=0)]
    shape: tuple[Annotated[int, msgspec.Meta(gt=0)], Annotated[int, msgspec.Meta(gt=0)]]
    pixels: bytes

    @property
    def window(self) -> Window:
        """The rectangle that the image covers."""
        return Window(np.array(self.corner_m), self.shape, self.cell_m)


class MapDocument(msgspec.Struct, frozen=True, kw_only=True):
    """The keys of the file. map_server's documentation describes all but `wandersplat`."""

    image: str
    mode: str = "trinary"
    resolution: float
    origin: tuple[float, float, float]
    negate: bool | int = 0
    occupied_thresh: float = OCCUPIED_THRESHOLD
    free_thresh: float = FREE_THRESHOLD
    wandersplat: ExportRecord | None = None


def format_map_yaml(image_name: str, record: ExportRecord) -> str:
    """Return the text of the file, for an image in the same directory."""
    origin = (*record.corner_m, 0.0)
    document = MapDocument(image=image_name, resolution=record.cell_m, origin=origin, wandersplat=record)
    values = msgspec.to_builtins(document, builtin_types=(bytes,))
    return yaml.safe_dump(values, sort_keys=False, default_flow_style=None, allow_unicode=True)


def read_map_yaml(path: Path) -> tuple[MapDocument, ExportRecord, np.ndarray]:
    """Return the content of the file, its export record, and the (rows, columns) pixels that were exported.

    Raises:
        InputError: If the file is invalid, was not written by `export_map`, or its geometry has been changed.
    """
    try:
        document = msgspec.convert(yaml.safe_load(read_yaml_text(path)), MapDocument)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise create_yaml_error(path, error) from None
    record = document.wandersplat
    if record is None:
        raise InputError(
            f"{path} has no `wandersplat` key, so the painted pixels cannot be told from the exported ones. "
            "Use the YAML file that `wandersplat map --out` wrote."
        )
    geometry = (document.resolution, *document.origin)
    if document.mode == "raw" or not np.allclose(geometry, (record.cell_m, *record.corner_m, 0), rtol=0, atol=1e-5):
        raise InputError(f"{path}: resolution, origin or mode has changed since the export. Restore the file.")
    pixel_count = min(record.shape[0] * record.shape[1], MAX_MASK_CELLS)
    try:
        content = zlib.decompressobj().decompress(record.pixels, pixel_count)
        return document, record, np.frombuffer(content, np.uint8).reshape(record.shape)
    except (zlib.error, ValueError):
        raise InputError(f"{path}: wandersplat.pixels is corrupt. Restore the file, or export the map again.") from None
