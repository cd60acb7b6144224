"""Reads Habitat's `.navmesh`: a set of Detour tiles, little-endian, in version 1 or 2."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from wandersplat.datasets.habitat.frames import convert_points_to_world
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError, open_data_file
from wandersplat.utils.ranges import expand_ranges

MAX_FILE_BYTES = 64 << 20
MAX_TILE_COUNT = 16_384
MAX_TRIANGLE_COUNT = 2_000_000
MISSING_FILE_ADVICE = "Download the scene, or set dataset.scenes_dir to the directory that holds the scenes."

_FILE_MAGIC = b"TESM"
_TILE_MAGIC = b"VAND"
_TILE_VERSION = 7
_SETTINGS_BYTES_BY_VERSION = {1: 0, 2: 56}
_LINK_BYTES = 12
_MAX_POLYGON_VERTICES = 6
_WALK_FLAG = 1
_POLYGON_TYPE_SHIFT = 6

_FILE_HEADER = np.dtype([("magic", "S4"), ("version", "<i4"), ("tile_count", "<i4"), ("parameters", "V28")])
_TILE_PREFIX = np.dtype([("reference", "<u4"), ("byte_count", "<i4")])
_TILE_HEADER = np.dtype(
    [
        ("magic", "S4"),
        ("version", "<i4"),
        ("location", "V16"),
        ("polygon_count", "<i4"),
        ("vertex_count", "<i4"),
        ("link_count", "<i4"),
        ("detail_mesh_count", "<i4"),
        ("detail_vertex_count", "<i4"),
        ("detail_triangle_count", "<i4"),
        ("other_counts", "V12"),
        ("agent_size_m", "<f4", 2),  # height and radius
        ("climb_and_bounds", "V32"),
    ]
)
_VERTEX = np.dtype(("<f4", 3))
_POLYGON = np.dtype(
    [
        ("first_link", "<u4"),
        ("vertices", "<u2", _MAX_POLYGON_VERTICES),
        ("neighbors", "<u2", _MAX_POLYGON_VERTICES),
        ("flags", "<u2"),
        ("vertex_count", "u1"),
        ("area_and_type", "u1"),
    ]
)
_DETAIL_MESH = np.dtype(
    [
        ("first_vertex", "<u4"),
        ("first_triangle", "<u4"),
        ("vertex_count", "u1"),
        ("triangle_count", "u1"),
        ("padding", "V2"),
    ]
)
_DETAIL_TRIANGLE = np.dtype(("u1", 4))


class HabitatNavMesh(NamedTuple):
    """The surface that the centre of an agent can occupy.

    Attributes:
        triangles_m: (T, 3, 3) corners of the walkable detail triangles, in the world frame.
        agent_height_m: The headroom that the mesh was built for.
        agent_radius_m: The radius by which the mesh is already eroded.
    """

    triangles_m: np.ndarray
    agent_height_m: float
    agent_radius_m: float


class _ByteReader:
    """Reads consecutive arrays, and checks each against the remaining length before allocating anything."""

    def __init__(self, data: memoryview) -> None:
        self._data = data

    def read_bytes(self, name: str, byte_count: int) -> memoryview:
        if not 0 <= byte_count <= len(self._data):
            raise FormatError(
                f"is truncated or corrupt: {byte_count} bytes are declared for {name}, and {len(self._data)} remain. "
                f"{CORRUPT_FILE_ADVICE}"
            )
        block = self._data[:byte_count]
        self._data = self._data[byte_count:]
        return block

    def read_array(self, name: str, dtype: np.dtype, count: int = 1) -> np.ndarray:
        return np.frombuffer(self.read_bytes(name, int(count) * dtype.itemsize), dtype)


def read_navmesh_file(path: Path) -> HabitatNavMesh:
    """Read the walkable triangles of a `.navmesh` file.

    Raises:
        InputError: If the file is missing, corrupt, too large or of an unsupported version.
    """
    with open_data_file(path, if_missing=MISSING_FILE_ADVICE) as data:
        if data[: len(_FILE_MAGIC)] != _FILE_MAGIC:
            raise FormatError("is not a Habitat navigation mesh, which starts with TESM. Check the path.")
        if len(data) > MAX_FILE_BYTES:
            raise FormatError(f"has {len(data):,} bytes, over the limit of {MAX_FILE_BYTES >> 20} MiB for a .navmesh.")
        reader = _ByteReader(data)
        (header,) = reader.read_array("the header", _FILE_HEADER)
        if header["version"] not in _SETTINGS_BYTES_BY_VERSION:
            raise FormatError(f"has version {header['version']}, and only versions 1 and 2 are supported.")
        if not 1 <= header["tile_count"] <= MAX_TILE_COUNT:
            raise FormatError(f"has {header['tile_count']} tiles, expected 1 to {MAX_TILE_COUNT:,}.")
        reader.read_bytes("the settings", _SETTINGS_BYTES_BY_VERSION[header["version"]])

        tiles = []
        triangle_count = 0
        for tile_index in range(header["tile_count"]):
            (prefix,) = reader.read_array(f"the length of tile {tile_index}", _TILE_PREFIX)
            tile_data = reader.read_bytes(f"tile {tile_index}", int(prefix["byte_count"]))
            tiles.append(_parse_tile(_ByteReader(tile_data), MAX_TRIANGLE_COUNT - triangle_count))
            triangle_count += len(tiles[-1].triangles_m)
        if not triangle_count:
            raise FormatError("has no walkable polygon. Build the navigation mesh again.")
        return tiles[0]._replace(triangles_m=np.concatenate([tile.triangles_m for tile in tiles]))


def _parse_tile(reader: _ByteReader, max_triangle_count: int) -> HabitatNavMesh:
    (header,) = reader.read_array("a tile header", _TILE_HEADER)
    _validate_tile(header["magic"] == _TILE_MAGIC and header["version"] == _TILE_VERSION, "signature or version")
    agent_size_m = header["agent_size_m"]
    _validate_tile(np.isfinite(agent_size_m).all() and agent_size_m[0] > 0, "agent size")
    vertices_m = reader.read_array("the vertices", _VERTEX, header["vertex_count"])
    polygons = reader.read_array("the polygons", _POLYGON, header["polygon_count"])
    reader.read_bytes("the links", int(header["link_count"]) * _LINK_BYTES)
    detail_meshes = reader.read_array("the detail meshes", _DETAIL_MESH, header["detail_mesh_count"])
    detail_vertices_m = reader.read_array("the detail vertices", _VERTEX, header["detail_vertex_count"])
    detail_triangles = reader.read_array("the detail triangles", _DETAIL_TRIANGLE, header["detail_triangle_count"])

    is_surface = polygons["area_and_type"] >> _POLYGON_TYPE_SHIFT == 0  # The other type is an off-mesh connection.
    polygon_indices = np.flatnonzero(is_surface & (polygons["flags"] & _WALK_FLAG != 0))
    _validate_tile((polygon_indices < len(detail_meshes)).all(), "detail mesh count")
    polygons = polygons[polygon_indices]
    detail_meshes = detail_meshes[polygon_indices]
    triangle_counts = detail_meshes["triangle_count"].astype(np.int64)
    _validate_tile((triangle_counts > 0).all(), "detail triangle count")
    if triangle_counts.sum() > max_triangle_count:
        raise FormatError(f"has more than the limit of {MAX_TRIANGLE_COUNT:,} triangles.")
    owners, triangle_indices = expand_ranges(detail_meshes["first_triangle"], triangle_counts)
    _validate_tile((triangle_indices < len(detail_triangles)).all(), "detail triangle index")

    # A corner below its polygon's vertex count selects a vertex of the polygon, and any other a detail vertex.
    corners = detail_triangles[triangle_indices, :3].astype(np.int64)
    vertex_counts = polygons["vertex_count"][owners, None]
    _validate_tile(((vertex_counts >= 3) & (vertex_counts <= _MAX_POLYGON_VERTICES)).all(), "polygon vertex count")
    is_detail = corners >= vertex_counts
    polygon_vertices = polygons["vertices"][owners[:, None], corners * ~is_detail]
    detail_vertices = detail_meshes["first_vertex"][owners, None] + corners - vertex_counts
    is_in_range = np.where(is_detail, detail_vertices < len(detail_vertices_m), polygon_vertices < len(vertices_m))
    _validate_tile(is_in_range.all(), "vertex index")
    vertex_indices = np.where(is_detail, len(vertices_m) + detail_vertices, polygon_vertices)
    triangles_m = np.concatenate([vertices_m, detail_vertices_m])[vertex_indices]
    _validate_tile(np.isfinite(triangles_m).all(), "vertex coordinate")
    return HabitatNavMesh(convert_points_to_world(triangles_m), *agent_size_m.tolist())


def _validate_tile(is_valid: bool | np.bool_, field_name: str) -> None:
    if not is_valid:
        raise FormatError(f"is corrupt: a tile has an invalid {field_name}. {CORRUPT_FILE_ADVICE}")
