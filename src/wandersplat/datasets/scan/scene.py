"""Loads a scan as a scene: scales it, rotates it upright and builds its ground."""

from __future__ import annotations

import io
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.extent import compute_extent_m
from wandersplat.datasets.scene import Scene
from wandersplat.splats import Splats, load_splats
from wandersplat.splats.gaussians import ZERO_OFFSET
from wandersplat.splats.offsets import set_offset
from wandersplat.utils import file_formats
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import compute_digest, compute_file_digest

if TYPE_CHECKING:
    from wandersplat.navmesh import Body, Ground

# Part of the cache key. Increment it whenever the same Gaussians would give a different ground.
GROUND_VERSION = 5
MESH_FORMATS = ("obj", "ply", "glb", "stl", "off")


def load_scan(path: Path, alignment: ScanAlignment, scene_id: str, body: Body, splats: Splats | None = None) -> Scene:
    """Load a scan. Its ground is cached on disk.

    Args:
        path: A file of Gaussians.
        alignment: The scan's transform and ground source.
        scene_id: The id of the returned scene.
        body: The body that the ground is built for.
        splats: The content of `path`, if it is already loaded.

    Raises:
        InputError: If a file is invalid, the number of Gaussians differs from `alignment.gaussians`, or nothing is
            walkable.
    """
    if splats is None:
        splats = load_splats(path, lod=alignment.lod)
    if alignment.gaussians not in (None, len(splats)):
        raise InputError(
            f"{path} has {len(splats):,} Gaussians, but the episodes were created in a scan of "
            f"{alignment.gaussians!r:.20}. Use that scan or, if this is a decimated copy of it, remove "
            '"gaussians" from the episodes file.'
        )
    splats_m = _scale_splats(set_offset(splats, alignment.offset or ZERO_OFFSET), alignment.scale)
    world_to_splats = np.eye(4)
    world_to_splats[:3, :3] = alignment.rotation.T
    ground = _load_ground(path, splats_m, replace(alignment, edits=(), objects=()), body)
    if alignment.edits:
        from wandersplat.navmesh.editing.application import apply_edits

        ground = apply_edits(ground, alignment.edits)
    scene = Scene(scene_id, splats_m, world_to_splats, ground, is_scan=True)
    if not alignment.objects:
        return scene
    from wandersplat.datasets.scan.object_insertion import ObjectInserter

    return ObjectInserter(scene).create_scene(alignment.objects)


def _scale_splats(splats: Splats, scale: float) -> Splats:
    factor = np.float32(scale)
    if factor == 1:
        return splats
    x, y, z = splats.offset
    offset_m = (scale * x, scale * y, scale * z)
    return replace(splats, means=splats.means * factor, scales=splats.scales * factor, offset=offset_m)


def _load_ground(path: Path, splats_m: Splats, alignment: ScanAlignment, body: Body) -> Ground:
    from wandersplat.navmesh import load_or_build_ground

    if alignment.mesh:
        geometry_digest = compute_file_digest(alignment.mesh)
        build = partial(_build_ground_from_mesh, alignment.mesh, alignment, body)
    else:
        arrays = (splats_m.means, splats_m.quats, splats_m.scales, splats_m.opacities)
        geometry_digest = compute_digest([array.data.cast("B") for array in arrays])
        build = partial(_build_ground_from_splats, path, splats_m, alignment, body)
    return load_or_build_ground(f"scan {GROUND_VERSION} {geometry_digest} {alignment.key}", body, build)


def _build_ground_from_mesh(mesh_path: Path, alignment: ScanAlignment, body: Body) -> Ground:
    from wandersplat.navmesh import Ground

    vertices, triangles = _read_mesh(mesh_path)
    vertices = vertices - (alignment.offset or ZERO_OFFSET)
    try:
        return Ground.from_mesh(alignment.scale * vertices @ alignment.rotation.T, triangles, body)
    except InputError as error:
        raise InputError(f"{mesh_path}: {error}") from None


def _build_ground_from_splats(path: Path, splats_m: Splats, alignment: ScanAlignment, body: Body) -> Ground:
    from wandersplat.navmesh import Ground
    from wandersplat.navmesh.splat_builder import NoGroundError

    try:
        return Ground.from_splats(
            splats_m,
            body,
            splats_to_world=alignment.rotation,
            plane_z_m=alignment.ground_plane_m,
            method=alignment.ground_method,
        )
    except NoGroundError as error:
        advice = format_ground_advice(splats_m, alignment)
        raise NoGroundError(f"{path}: nothing is walkable. {error}. {advice}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def format_ground_advice(splats_m: Splats, alignment: ScanAlignment) -> str:
    """Return the options to try when a scan, scaled to metres, has little or no walkable area."""
    from wandersplat.datasets.scan.scale_check import check_scale
    from wandersplat.datasets.scan.up_axis import estimate_floor_height

    width_m, depth_m, height_m = compute_extent_m(splats_m, alignment.rotation)
    floor_z_m = estimate_floor_height(splats_m, np.array(alignment.up))
    plane_argument = "Z" if floor_z_m is None else f"{floor_z_m:z.2f}"
    check = check_scale(splats_m, alignment)
    scale_advice = ""
    if check.suggested_scale is not None:
        scale_advice = f" Try --scale {check.suggested_scale:g} first, because {check.describe_heights()}."
    return (
        f"The scene measures {width_m:.3g} x {depth_m:.3g} m and is {height_m:.3g} m high. If that is wrong, change "
        f"--scale or --up. Otherwise add a horizontal floor with --ground-plane {plane_argument}, "
        f"or a collider with --mesh FILE.{scale_advice}"
    )


def _read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import trimesh

    with file_formats.open_data_file(path) as data:
        mesh_format = path.suffix.lower()[1:]
        if mesh_format not in MESH_FORMATS:
            raise file_formats.FormatError(f"has no mesh file extension. Use one of .{', .'.join(MESH_FORMATS)}.")
        try:
            with warnings.catch_warnings(action="ignore"):
                mesh = trimesh.load_mesh(io.BytesIO(data), mesh_format, process=False, skip_materials=True)
        except Exception as error:  # trimesh's parsers raise arbitrary exception types.
            raise file_formats.FormatError(
                f"is not a readable mesh ({str(error)[:100]}). {file_formats.CORRUPT_FILE_ADVICE}"
            ) from None
        if not len(mesh.faces) or mesh.vertices.shape[1:] != (3,):
            raise file_formats.FormatError("has no 3D triangles. Use a mesh, not a point cloud or Gaussians.")
        return np.asarray(mesh.vertices), np.asarray(mesh.faces)
