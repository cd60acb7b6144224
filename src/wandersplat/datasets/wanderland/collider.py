"""Reader for the collision mesh of a USD stage."""

import numpy as np

from wandersplat.datasets.wanderland.frames import transform_to_world
from wandersplat.splats.usd import NumericArray, Prim
from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError
from wandersplat.utils.storage import compute_digest

_MESH_ATTRIBUTES = ("points", "faceVertexCounts", "faceVertexIndices")
_PRIMITIVE_TYPES = ("Cube", "Sphere", "Cylinder", "Capsule", "Cone", "Plane")
_READER_VERSION = b"wanderland collider 1"  # Change it whenever the same text is parsed into a different mesh.
_TRIANGULATION_ADVICE = "Export the collider as a triangle mesh."
_CONCAVITY_TOLERANCE = 1e-4  # area of an inverted triangle, as a fraction of its face's area


def find_colliders(prims: list[Prim], volume: Prim) -> list[Prim]:
    """Return the meshes that are marked for collision or, if none is marked, all meshes.

    Args:
        prims: All prims of the stage.
        volume: The prim of the Gaussians.

    Raises:
        FormatError: If there is no mesh, a collider is not a plain mesh, or it is not in the frame of `volume`.
    """
    shapes = [prim for prim in prims if prim.type in ("Mesh", *_PRIMITIVE_TYPES)]
    marked_shapes = [prim for prim in shapes if prim.has_schema("PhysicsCollisionAPI")]
    meshes = [prim for prim in marked_shapes or shapes if prim.get("physics:collisionEnabled", True)]
    if not meshes:
        raise FormatError("has Gaussians but no collider mesh. Pass the outer scene.usdz, which contains both.")
    if volume.get("omni:nurec:offset", [0, 0, 0]) != [0, 0, 0]:
        raise FormatError(
            f"{volume.path} has an omni:nurec:offset, which is not supported. Bake it into the Gaussians."
        )
    for mesh in meshes:
        _validate_collider(mesh, volume)
    return meshes


def compute_collider_digest(meshes: list[Prim]) -> str:
    """Return a digest of the geometry's text, without parsing it."""
    texts = [_get_array(mesh, name).content for mesh in meshes for name in _MESH_ATTRIBUTES]
    return compute_digest([memoryview(_READER_VERSION), *texts])


def read_colliders(meshes: list[Prim]) -> tuple[np.ndarray, np.ndarray]:
    """Merge meshes into (V, 3) float64 vertices, in metres in the world frame, and (T, 3) int64 triangles.

    Raises:
        FormatError: If a mesh is inconsistent or has a concave face.
    """
    vertex_arrays = []
    triangle_arrays = []
    vertex_offset = 0
    for mesh in meshes:
        points_dataset_m, triangles = _read_mesh(mesh)
        vertex_arrays.append(transform_to_world(points_dataset_m))
        triangle_arrays.append(triangles + vertex_offset)
        vertex_offset += len(points_dataset_m)
    return np.concatenate(vertex_arrays), np.concatenate(triangle_arrays)


def _validate_collider(mesh: Prim, volume: Prim) -> None:
    if mesh.type != "Mesh" or mesh.get("holeIndices"):
        description = "mesh with holeIndices" if mesh.type == "Mesh" else mesh.type
        raise FormatError(
            f"its collider {mesh.path} is a {description}, which is not supported. {_TRIANGULATION_ADVICE}"
        )
    # Neither transform is applied, which is correct only if they are equal.
    if not np.allclose(mesh.compute_stage_transform(), volume.compute_stage_transform(), rtol=1e-5, atol=1e-5):
        raise FormatError(
            f"its collider {mesh.path} and its Gaussians {volume.path} are in different frames: their composed "
            "transforms differ. Bake the difference into the mesh's points, and give both the same transform."
        )


def _get_array(mesh: Prim, name: str) -> NumericArray:
    value = mesh.get(name)
    if not isinstance(value, NumericArray):
        raise FormatError(f"its collider {mesh.path} has no {name}. {_TRIANGULATION_ADVICE}")
    return value


def _parse_integers(mesh: Prim, name: str) -> np.ndarray:
    return _get_array(mesh, name).parse(f"{mesh.path}.{name}", np.int64)


def _read_mesh(mesh: Prim) -> tuple[np.ndarray, np.ndarray]:
    points = _get_array(mesh, "points").parse(f"{mesh.path}.points", np.float32, width=3)
    face_sizes = _parse_integers(mesh, "faceVertexCounts")
    indices = _parse_integers(mesh, "faceVertexIndices")
    if not np.isfinite(points).all():
        point_index = np.flatnonzero(~np.isfinite(points).all(axis=1))[0]
        raise FormatError(f"point {point_index} of its collider {mesh.path} is not finite. Repair the mesh.")
    if face_sizes.min() < 0 or face_sizes.max() > len(indices) or face_sizes.sum() != len(indices):
        raise FormatError(
            f"faceVertexCounts of {mesh.path} do not sum to its {len(indices):,} indices. {CORRUPT_FILE_ADVICE}"
        )
    for index in (indices.min(), indices.max()):
        if not 0 <= index < len(points):
            raise FormatError(
                f"index {index} of {mesh.path} is out of range for its {len(points):,} points. {CORRUPT_FILE_ADVICE}"
            )
    if (face_sizes == 3).all():
        return points, indices.reshape(-1, 3)
    return points, _triangulate_faces(mesh, points, face_sizes, indices)


def _triangulate_faces(mesh: Prim, points: np.ndarray, face_sizes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Triangulate each face as a fan around its first vertex.

    A fan with an inverted triangle would cover ground outside its face, so that face is rejected.
    """
    fan_sizes = np.maximum(face_sizes - 2, 0)
    face_indices = np.repeat(np.arange(len(face_sizes)), fan_sizes)  # of each triangle
    if len(face_indices) == 0:
        raise FormatError(f"its collider {mesh.path} has no face with three vertices. {_TRIANGULATION_ADVICE}")
    face_starts = np.cumsum(face_sizes) - face_sizes
    fan_starts = np.cumsum(fan_sizes) - fan_sizes
    indices_in_fan = np.arange(len(face_indices)) - fan_starts[face_indices]
    first_offsets = face_starts[face_indices]
    second_offsets = first_offsets + 1 + indices_in_fan
    triangles = indices[np.stack([first_offsets, second_offsets, second_offsets + 1], axis=1)]

    corners = points.astype(np.float64)[triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normal_sums = np.stack([np.bincount(face_indices, normals[:, axis]) for axis in range(3)], axis=1)
    face_normals = normal_sums[face_indices]
    is_inverted = (normals * face_normals).sum(axis=1) < -_CONCAVITY_TOLERANCE * (face_normals**2).sum(axis=1)
    if is_inverted.any():
        face_index = face_indices[is_inverted][0]
        raise FormatError(
            f"face {face_index} of its collider {mesh.path} is a concave polygon. {_TRIANGULATION_ADVICE}"
        )
    return triangles
