"""The transform and ground source that make a scan navigable. An episodes file stores them under the key `scan`."""

import math
import os
import reprlib
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wandersplat.datasets.scan.inserted_objects import (
    InsertedObject,
    compute_objects_digest,
    dump_objects,
    parse_objects,
)
from wandersplat.navmesh.editing.edits import MapEdit, compute_edits_digest, parse_edits
from wandersplat.navmesh.methods import DEFAULT_GROUND_METHOD, GroundMethod, validate_ground_method
from wandersplat.splats.gaussians import Offset
from wandersplat.splats.loader import validate_lod
from wandersplat.utils.errors import InputError

# The rows are the world's x, y and z axes in the file's frame. The entry for -y is Wanderland's frame.
UP_AXIS_ROTATIONS = {
    "+x": np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]], float),
    "-x": np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]], float),
    "+y": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], float),
    "-y": np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]], float),
    "+z": np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]], float),
    "-z": np.array([[1, 0, 0], [0, -1, 0], [0, 0, -1]], float),
}


def parse_up_vector(value: Any) -> np.ndarray:
    """Return a (3,) unit vector.

    Args:
        value: An axis name such as `-y` or `z`, a sequence of three numbers, or a string `x,y,z`.

    Raises:
        InputError: If `value` is none of these, or its length is zero or not finite.
    """
    text = str(value).strip().lower()
    for axis_name in (text, f"+{text}"):
        if axis_name in UP_AXIS_ROTATIONS:
            return UP_AXIS_ROTATIONS[axis_name][2].copy()
    try:
        up = np.array(text.split(",") if isinstance(value, str) else value, float).reshape(3)
    except (TypeError, ValueError, OverflowError):
        up = np.zeros(3)
    length = math.hypot(*up)
    if not 1e-6 < length < 1e6:
        raise InputError(
            f"the up axis is {str(value)[:80]!r}, expected one of {', '.join(UP_AXIS_ROTATIONS)}, or a vector x,y,z"
        )
    return up / length


def find_nearest_axis(up: np.ndarray) -> str:
    """Return the name of the signed axis that is closest to the (3,) vector `up`."""
    return max(UP_AXIS_ROTATIONS, key=lambda name: UP_AXIS_ROTATIONS[name][2] @ up)


def compute_splats_to_world(up: np.ndarray) -> np.ndarray:
    """Return the (3, 3) rotation that maps the unit vector `up` to +z.

    It is the rotation of the nearest axis, followed by the minimal rotation that removes the remaining tilt.
    """
    axis_rotation = UP_AXIS_ROTATIONS[find_nearest_axis(up)]
    x, y, z = axis_rotation @ up
    skew = np.array([[0, 0, -x], [0, 0, -y], [x, y, 0]])
    tilt_correction = np.eye(3) + skew + skew @ skew / (1 + z)  # Rodrigues' formula
    return tilt_correction @ axis_rotation


def _parse_offset(value: Any) -> Offset:
    is_vector = isinstance(value, list | tuple) and len(value) == 3
    if not is_vector or not all(type(number) in (int, float) and abs(number) < 1e39 for number in value):
        raise InputError(f"the offset is {reprlib.repr(value)}, expected three numbers")
    x, y, z = map(float, value)
    return x, y, z


@dataclass(frozen=True)
class ScanAlignment:
    """How a scan is scaled and rotated into the world frame, and where its ground comes from.

    Attributes:
        up: A unit vector in the file's frame.
        scale: Metres per unit of the file.
        ground_plane_m: The world height of a horizontal plane that replaces the scanned floor.
        mesh: A collider in the file's frame and units, from which the ground is built instead of the Gaussians.
        gaussians: The number of Gaussians. It distinguishes scans, but is equal for copies in other formats.
        lod: The level of detail of a streamed SOG, or None for the finest.
        offset: The point of the file's frame that becomes the world's origin, or None for the file's origin.
        edits: The user's corrections to the ground, in the world frame and in order.
        ground_method: The method that builds the ground from the Gaussians.
        objects: The inserted objects, each with three coordinates.

    Raises:
        InputError: If a value is out of range, or both `ground_plane_m` and `mesh` are set.
    """

    up: tuple[float, ...]
    scale: float = 1.0
    ground_plane_m: float | None = None
    mesh: Path | None = None
    gaussians: int | None = None
    lod: int | None = None
    offset: Offset | None = None
    edits: tuple[MapEdit, ...] = ()
    ground_method: GroundMethod = DEFAULT_GROUND_METHOD
    objects: tuple[InsertedObject, ...] = ()

    def __post_init__(self) -> None:
        if type(self.scale) not in (int, float) or not 1e-6 <= self.scale <= 1e6:
            raise InputError(
                f"the scale is {reprlib.repr(self.scale)}, expected metres per unit of the file, from 1e-6 to 1e6"
            )
        plane_m = self.ground_plane_m
        if plane_m is not None and (type(plane_m) not in (int, float) or not abs(plane_m) < 1e6):
            raise InputError(f"the ground plane is {reprlib.repr(plane_m)}, expected a height in metres")
        if plane_m is not None and self.mesh:
            raise InputError("both a ground plane and a mesh are set. Remove one of them")
        if any(len(item.position_m or ()) != 3 for item in self.objects):
            raise InputError('an entry of "objects" has no position_m with x, y and z. Add it')
        validate_lod(self.lod)
        validate_ground_method(self.ground_method)
        if self.offset is not None:
            object.__setattr__(self, "offset", _parse_offset(self.offset))

    @classmethod
    def from_json(cls, values: Any, directory: Path) -> "ScanAlignment":
        """Parse the `scan` object of an episodes file. Its `mesh` is relative to `directory`.

        Raises:
            InputError: If a key is missing or unknown, or a value is invalid.
        """
        keys = [field.name for field in fields(cls)]
        if not isinstance(values, dict) or "up" not in values or not values.keys() <= set(keys):
            raise InputError(f'"scan" must be an object with the key up, and optionally {", ".join(keys[1:])}')
        arguments = dict(values)
        arguments["up"] = tuple(parse_up_vector(values["up"]).tolist())
        arguments["mesh"] = directory / str(values["mesh"]) if values.get("mesh") else None
        arguments["edits"] = parse_edits(values.get("edits", []))
        arguments["objects"] = parse_objects(values.get("objects", []), directory)
        # Version 0.2.0 always wrote these two keys. A shorter object was written by hand, for no particular ground.
        if values.keys() >= {"ground_plane_m", "mesh"}:
            arguments.setdefault("ground_method", "density")
        return cls(**arguments)

    def to_json(self, directory: Path) -> dict[str, Any]:
        """Return the `scan` object for an episodes file in `directory`."""
        values = dict(vars(self))
        for name in ("lod", "offset"):
            if values[name] is None:
                del values[name]
        if edits := values.pop("edits"):
            values["edits"] = msgspec.to_builtins(edits)
        if objects := values.pop("objects"):
            values["objects"] = dump_objects(objects, directory)
        if self.mesh:
            values["mesh"] = Path(os.path.relpath(self.mesh.resolve(), directory.resolve())).as_posix()
        return values

    def change_scale(self, scale: float) -> "ScanAlignment":
        """Return the alignment with another scale. The edits and the ground plane keep their position in the scan."""
        factor = replace(self, scale=scale).scale / self.scale  # `replace` validates it.
        plane_m = None if self.ground_plane_m is None else self.ground_plane_m * factor
        edits = tuple(edit.scale_coordinates(factor) for edit in self.edits)
        objects = tuple(item.scale_position(factor) for item in self.objects)
        return replace(self, scale=scale, ground_plane_m=plane_m, edits=edits, objects=objects)

    @property
    def rotation(self) -> np.ndarray:
        """The (3, 3) rotation from the file's frame to the world."""
        return compute_splats_to_world(np.array(self.up))

    @property
    def key(self) -> str:
        """Identifies the alignment up to rounding errors. A mesh is identified separately, by its content."""
        numbers = (*self.up, self.scale, self.ground_plane_m)
        if self.lod is not None or self.offset is not None:
            numbers += (self.lod, *(self.offset or ()))
        key = repr([None if number is None else round(number, 9) + 0.0 for number in numbers])  # -0.0 becomes 0.0.
        if self.ground_method != "density" and not self.mesh:  # Stored runs of version 0.2.0 keep their key.
            key += f" {self.ground_method}"
        if self.objects:
            key += f" objects {compute_objects_digest(self.objects)}"
        return f"{key} {compute_edits_digest(self.edits)}" if self.edits else key
