"""Writer for `scene.usdz`, with the structure of Wanderland's released files."""

import io
import os
import zipfile
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from wandersplat.datasets.wanderland.frames import WORLD_TO_DATASET, transform_to_dataset
from wandersplat.splats import Splats
from wandersplat.splats.nurec import pack_nurec
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import atomic_path

_ROOT_LAYER_TEMPLATE = """#usda 1.0
(
    defaultPrim = "World"
    upAxis = "{up_axis}"
)

def Xform "World"
{{
    def Xform "Visual" (
        prepend references = @0/3dgs.usdz@
    )
    {{{visual_transform}
    }}

    def Xform "Collider"
    {{{collider_transform}
        def Mesh "Mesh" (
            prepend apiSchemas = ["PhysicsCollisionAPI"]
        )
        {{
            uniform bool doubleSided = 1
            float3[] extent = [{extent}]
            int[] faceVertexCounts = [{face_sizes}]
            int[] faceVertexIndices = [{indices}]
            point3f[] points = [{points}]
            uniform token subdivisionScheme = "none"
            token visibility = "invisible"
        }}
    }}
}}
"""
_TRANSFORM_TEMPLATE = """
        float3 xformOp:rotateXYZ = {}
        float3 xformOp:scale = (1, 1, 1)
        double3 xformOp:translate = (0, 0, 0)
        uniform token[] xformOpOrder = ["xformOp:scale", "xformOp:rotateXYZ", "xformOp:translate"]"""
_ROTATED_TRANSFORM = _TRANSFORM_TEMPLATE.format((-90, 0, 180))
_IDENTITY_TRANSFORM = _TRANSFORM_TEMPLATE.format((0, 0, 0))
_LAYOUTS = {
    "A": {"up_axis": "Z", "visual_transform": _IDENTITY_TRANSFORM, "collider_transform": _ROTATED_TRANSFORM},
    "B": {"up_axis": "Y", "visual_transform": _ROTATED_TRANSFORM, "collider_transform": ""},
}
_INNER_LAYER_HEADER = """#usda 1.0
(
    defaultPrim = "World"
    metersPerUnit = 1
    upAxis = "Z"
)
"""
_INNER_DEFAULT_LAYER_BODY = """
def Xform "World"
{
    over "gauss" (
        prepend references = @gauss.usda@
    )
    {
    }
}
"""
_VOLUME_TEMPLATE = """
def Xform "World"
{{
    def Volume "gauss"
    {{
        float3[] extent = [{lower_bound}, {upper_bound}]
        custom rel field:density = </World/gauss/density_field>
        custom rel field:emissiveColor = </World/gauss/emissive_color_field>
        custom float3 omni:nurec:crop:maxBounds = {upper_bound}
        custom float3 omni:nurec:crop:minBounds = {lower_bound}
        custom bool omni:nurec:isNuRecVolume = 1
        custom float3 omni:nurec:offset = (0, 0, 0)
        matrix4d xformOp:transform = ( (-1, 0, 0, 0), (0, 0, -1, 0), (0, -1, 0, 0), (0, 0, 0, 1) )
        uniform token[] xformOpOrder = ["xformOp:transform"]

        def OmniNuRecFieldAsset "density_field"
        {{
            custom token fieldDataType = "float"
            custom token fieldName = "density"
            custom token fieldRole = "density"
            custom asset filePath = @./3dgs.nurec@
        }}

        def OmniNuRecFieldAsset "emissive_color_field"
        {{
            custom token fieldDataType = "float3"
            custom token fieldName = "emissiveColor"
            custom token fieldRole = "emissiveColor"
            custom asset filePath = @./3dgs.nurec@
        }}
    }}
}}
"""


def write_scene(
    path: str | os.PathLike[str],
    splats: Splats,
    vertices_world_m: np.ndarray,
    triangles: np.ndarray,
    *,
    layout: Literal["A", "B"] = "A",
    splats_frame: Literal["world", "dataset"] = "world",
) -> None:
    """Write a scene that `load_scene` reads. Equal inputs give identical bytes.

    Args:
        path: The file to write. An existing file is replaced, atomically.
        splats: The Gaussians. The format rounds them to float16.
        vertices_world_m: (V, 3) collider vertices in the world frame.
        triangles: (T, 3) integer indices of the vertices.
        layout: `A` is a Z-up stage with a rotated collider, and `B` a Y-up stage with rotated Gaussians.
        splats_frame: The frame of `splats`. Those that `load_splats` reads from a Wanderland file are in `dataset`.

    Raises:
        InputError: If an argument is invalid, or the file cannot be written.
    """
    from wandersplat.datasets.splat_transforms import rotate_splats

    vertices_world_m = np.asarray(vertices_world_m)
    triangles = np.asarray(triangles)
    if layout not in _LAYOUTS:
        raise InputError(f"layout is {layout!r}. Use 'A' or 'B'.")
    if splats_frame not in ("world", "dataset"):
        raise InputError(f"splats_frame is {splats_frame!r}. Use 'world' or 'dataset'.")
    if len(splats) == 0:
        raise InputError("splats is empty. Pass at least one Gaussian.")
    _validate_mesh(vertices_world_m, triangles)

    if splats_frame == "world":
        splats = rotate_splats(splats, WORLD_TO_DATASET[:3, :3])
    members: dict[str, str | bytes] = {
        "scene.usda": _format_root_layer(vertices_world_m, triangles, layout),
        "0/3dgs.usdz": _create_splat_archive(splats),
    }
    with atomic_path(Path(path)) as temporary_path, temporary_path.open("wb") as file:
        _write_archive(file, members)


def _validate_mesh(vertices_world_m: np.ndarray, triangles: np.ndarray) -> None:
    for name, array in (("vertices_world_m", vertices_world_m), ("triangles", triangles)):
        if array.shape[1:] != (3,) or len(array) == 0 or not np.isfinite(array).all():
            raise InputError(f"{name} has shape {array.shape} or is not finite. Pass finite (N, 3), with N above 0.")
    if triangles.dtype.kind not in "iu" or triangles.min() < 0 or triangles.max() >= len(vertices_world_m):
        raise InputError(f"triangles do not index the vertices. Pass integers from 0 to {len(vertices_world_m) - 1}.")


def _format_root_layer(vertices_world_m: np.ndarray, triangles: np.ndarray, layout: str) -> str:
    points_dataset_m = transform_to_dataset(vertices_world_m).astype(np.float32)
    extent_m = np.stack([points_dataset_m.min(axis=0), points_dataset_m.max(axis=0)])
    return _ROOT_LAYER_TEMPLATE.format(
        **_LAYOUTS[layout],
        extent=_format_points(extent_m),
        face_sizes=", ".join(["3"] * len(triangles)),
        indices=str(triangles.ravel().tolist()).strip("[]"),
        points=_format_points(points_dataset_m),
    )


def _create_splat_archive(splats: Splats) -> bytes:
    volume = _VOLUME_TEMPLATE.format(
        lower_bound=_format_points(splats.means.min(axis=0)), upper_bound=_format_points(splats.means.max(axis=0))
    )
    members: dict[str, str | bytes] = {
        "default.usda": _INNER_LAYER_HEADER + _INNER_DEFAULT_LAYER_BODY,
        "gauss.usda": _INNER_LAYER_HEADER + volume,
        "3dgs.nurec": pack_nurec(splats),
    }
    buffer = io.BytesIO()
    _write_archive(buffer, members)
    return buffer.getvalue()


def _format_points(points: np.ndarray) -> str:
    # Nine significant digits round-trip every float32. One format call is much faster than one per point.
    template = ", ".join(["(%.9g, %.9g, %.9g)"] * (points.size // 3))
    return template % tuple(points.ravel().tolist())


def _write_archive(file: BinaryIO, members: dict[str, str | bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            # A default ZipInfo is uncompressed, as USDZ requires, and has a fixed date.
            archive.writestr(zipfile.ZipInfo(name), content)
