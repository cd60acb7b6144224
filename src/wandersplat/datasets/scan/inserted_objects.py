"""The description of an object that is inserted into a scan from a file of Gaussians."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from wandersplat.navmesh.editing.edits import Coordinate
from wandersplat.utils.errors import InputError

MAX_OBJECT_COUNT = 1000


class InsertedObject(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One object. The episodes file of a scan stores these with an absolute height, and with `count` 1.

    Attributes:
        file: A file of Gaussians that holds the object alone.
        category: Its category, such as `robot`.
        height_m: The height to which it is scaled.
        up: The up direction in the file's axes, as for a scan.
        position_m: The world x and y of its centre, and optionally the z of its bottom, which is otherwise that of the
            floor. By default, a random free position.
        heading_deg: Its counter-clockwise rotation. The default is 0 with `position_m`, and otherwise random.
        count: The number of copies at random positions.
    """

    file: str
    category: Annotated[str, msgspec.Meta(pattern=r"[^\s_]", max_length=200)]
    height_m: Annotated[float, msgspec.Meta(ge=0.01, le=20)]
    up: str | tuple[float, float, float] = "-y"
    position_m: Annotated[tuple[Coordinate, ...], msgspec.Meta(min_length=2, max_length=3)] | None = None
    heading_deg: Annotated[float, msgspec.Meta(ge=-360, le=360)] | None = None
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_OBJECT_COUNT)] = 1

    def __post_init__(self) -> None:
        if self.count > 1 and self.position_m is not None:
            raise ValueError(f"count is {self.count}, expected 1 with position_m")
        if not self.category.isprintable():
            raise ValueError(f"category is {self.category!r}, expected printable text")

    def scale_position(self, factor: float) -> "InsertedObject":
        """Return this object for a scene that is `factor` times as large. Its own size stays."""
        position_m = self.position_m and tuple(factor * coordinate_m for coordinate_m in self.position_m)
        return msgspec.structs.replace(self, position_m=position_m)


def parse_objects(values: Any, directory: Path) -> tuple[InsertedObject, ...]:
    """Convert a list of mappings, whose files are relative to `directory`, to objects with absolute files.

    Raises:
        InputError: If an entry is invalid, or there are more than `MAX_OBJECT_COUNT` objects.
    """
    try:
        objects = msgspec.convert(values, tuple[InsertedObject, ...])
    except msgspec.ValidationError as error:
        raise InputError(f'"objects" is invalid: {error}') from None
    if (object_count := sum(item.count for item in objects)) > MAX_OBJECT_COUNT:
        raise InputError(f'"objects" has {object_count} objects, and the maximum is {MAX_OBJECT_COUNT}')
    return tuple(
        msgspec.structs.replace(item, file=str(directory.absolute() / Path(item.file).expanduser())) for item in objects
    )


def dump_objects(objects: Sequence[InsertedObject], directory: Path) -> list[dict[str, Any]]:
    """Invert `parse_objects`."""
    entries = msgspec.to_builtins(objects)
    for entry in entries:
        entry["file"] = Path(os.path.relpath(Path(entry["file"]).resolve(), directory.resolve())).as_posix()
        del entry["count"]
    return list(entries)


def compute_objects_digest(objects: Sequence[InsertedObject]) -> str:
    """Return a digest of everything but the files, which a run identifies by their content."""
    content = msgspec.json.encode([msgspec.structs.replace(item, file="") for item in objects])
    return hashlib.sha256(content).hexdigest()[:16]
