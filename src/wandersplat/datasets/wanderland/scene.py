"""Reader for `scene.usdz`. Its Gaussians and collider are stored in the dataset frame, whatever the stage declares."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.datasets.scene import Scene
from wandersplat.datasets.wanderland.collider import compute_collider_digest, find_colliders, read_colliders
from wandersplat.datasets.wanderland.frames import WORLD_TO_DATASET
from wandersplat.datasets.wanderland.paths import MISSING_FILE_ADVICE
from wandersplat.splats import Splats
from wandersplat.splats.loader import log_dropped_gaussians
from wandersplat.splats.nurec import NurecVolume, find_nurec_volume, read_nurec
from wandersplat.splats.usd import LAYER_SUFFIXES, Prim, compose_stage, is_particle_field
from wandersplat.utils import file_formats
from wandersplat.utils.archives import ZipArchive
from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import FormatError

if TYPE_CHECKING:
    from wandersplat.navmesh import Body, Ground

_SOG_METADATA_NAME = "meta.json"


def load_scene(usd_path: str | os.PathLike[str], *, scene_id: str, body: Body, include_splats: bool = True) -> Scene:
    """Load a Wanderland scene.

    Args:
        usd_path: The `scene.usdz`.
        scene_id: The id to give the scene.
        body: The body to build the ground for. The ground is cached on disk, and a cache hit skips parsing the mesh.
        include_splats: If false, the scene has no Gaussians.

    Raises:
        InputError: If the file is missing or invalid, or its collider has no walkable surface.
    """
    with (
        file_formats.open_data_file(usd_path, if_missing=MISSING_FILE_ADVICE) as data,
        ThreadPoolExecutor(1) as executor,
    ):
        volume, meshes = _parse_stage(data)
        # The Gaussians are decoded while this thread imports Numba and builds the ground.
        splats_future = executor.submit(read_nurec, volume) if include_splats else executor.submit(Splats.empty)
        ground = _load_ground(meshes, body)
        splats = splats_future.result()
    log_dropped_gaussians(usd_path, splats)
    return Scene(id=scene_id, splats=splats, world_to_splats=WORLD_TO_DATASET.copy(), ground=ground)


def load_collider(usd_path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the collider's (V, 3) vertices, in metres in the world frame, and its (T, 3) triangles.

    Raises:
        InputError: If the file is missing or invalid.
    """
    with file_formats.open_data_file(usd_path, if_missing=MISSING_FILE_ADVICE) as data:
        _, meshes = _parse_stage(data)
        return read_colliders(meshes)


def has_collider(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` is a USDZ archive that contains a mesh. A ParticleField is always read as a scan.

    Raises:
        InputError: If the file is missing, or is a corrupt archive.
    """
    with file_formats.open_data_file(path) as data:
        if file_formats.detect_file_type(data) != file_formats.ZIP:
            return False
        archive = ZipArchive(data)
        # An archive of only layers has no NuRec payload, and composing its stage would copy all the Gaussians.
        if _SOG_METADATA_NAME in archive.names or all(name.endswith(LAYER_SUFFIXES) for name in archive.names):
            return False
        prims = compose_stage(archive)
        return any(prim.type == "Mesh" for prim in prims) and not any(map(is_particle_field, prims))


def _load_ground(meshes: list[Prim], body: Body) -> Ground:
    from wandersplat.navmesh import Ground, load_or_build_ground

    def build_ground() -> Ground:
        vertices_m, triangles = read_colliders(meshes)
        return Ground.from_mesh(vertices_m, triangles, body)

    try:
        return load_or_build_ground(compute_collider_digest(meshes), body, build_ground)
    except InputError as error:  # `open_data_file` adds the file's name to a FormatError.
        raise FormatError(str(error)) from None


def _parse_stage(data: memoryview) -> tuple[NurecVolume, list[Prim]]:
    file_type = file_formats.detect_file_type(data)
    if file_type == file_formats.JSON:
        raise FormatError("is JSON text, not a USDZ scene. Check whether the scene and episodes paths are swapped.")
    if file_type != file_formats.ZIP:
        raise FormatError(
            f"is {file_type or 'in no known format'}. Pass the scene.usdz that contains the Gaussians and the "
            "collider. For a scan, create the episodes with `wandersplat episodes`, which stores its alignment."
        )
    archive = ZipArchive(data)
    if _SOG_METADATA_NAME in archive.names:
        raise FormatError("is a SOG, which has no collider. Create its episodes with `wandersplat episodes`.")
    prims = compose_stage(archive)
    volume = find_nurec_volume(prims)
    return volume, find_colliders(prims, volume.prim)
