"""The `generate` function and the scene that it returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.random import Generator

from wandersplat.datasets.generated.apartment import build_apartment, build_apartment_block
from wandersplat.datasets.generated.collider import create_clean_mesh, create_scanned_mesh
from wandersplat.datasets.generated.geometry import sample_floor_boxes
from wandersplat.datasets.generated.quaternions import Axis, create_axis_quats, multiply_quats, rotate_vectors
from wandersplat.datasets.generated.sampling import sample_splats
from wandersplat.datasets.generated.scene_builder import SceneBuilder
from wandersplat.datasets.generated.splat_statistics import INDOOR_STATISTICS, OUTDOOR_STATISTICS, SplatStatistics
from wandersplat.datasets.generated.street import build_street
from wandersplat.datasets.scene import Landmark, Scene
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.navmesh import Body

EYE_HEIGHT_M = 1.2
MAX_SIDE_M = 200.0
MAX_GAUSSIAN_COUNT = 100_000_000
MAX_SEED = 2**64 - 1
MAX_SH_DEGREE = 3

_EYE_CLEARANCE_M = 0.35
_POSE_CANDIDATES_PER_BATCH = 64
_STREET_SLOPE = 1.3 / 65
_LAYOUT_YAW_RANGE_DEG = (10, 18)
_ORIGIN_FRACTION_RANGE = (0.15, 0.35)  # Position of the world origin, as a fraction of the scene size.


@dataclass(frozen=True, kw_only=True)
class _SceneKind:
    """The layout function, Gaussian statistics, defaults and limits of one value of `kind`."""

    build_layout: Callable[[Generator, float, float], SceneBuilder]
    statistics: SplatStatistics
    default_gaussian_count: int
    default_size_m: tuple[float, float]
    min_size_m: tuple[float, float]
    pitch_rad: float = 0.0


_SCENE_KINDS = {
    "flat": _SceneKind(
        build_layout=build_apartment,
        statistics=INDOOR_STATISTICS,
        default_gaussian_count=1_500_000,
        default_size_m=(20.0, 25.0),
        min_size_m=(3.0, 3.0),
    ),
    "street": _SceneKind(
        build_layout=build_street,
        statistics=OUTDOOR_STATISTICS,
        default_gaussian_count=800_000,
        default_size_m=(90.0, 14.0),
        min_size_m=(8.0, 10.0),
        pitch_rad=-math.atan(_STREET_SLOPE),
    ),
    "block": _SceneKind(
        build_layout=build_apartment_block,
        statistics=INDOOR_STATISTICS,
        default_gaussian_count=6_000_000,
        default_size_m=(40.0, 50.0),
        min_size_m=(6.0, 6.0),
    ),
}


@dataclass(frozen=True, eq=False)
class LabelledObject:
    """The category and oriented bounding box of one object.

    Attributes:
        label: Category name, such as "sofa" or "car".
        centre_m: (3,) center of the box, in the world frame.
        size_m: (3,) side lengths along the axes of the box.
        axes: (3, 3) axes of the box in the world frame, as columns.
    """

    label: str
    centre_m: np.ndarray
    size_m: np.ndarray
    axes: np.ndarray

    @property
    def corners_m(self) -> np.ndarray:
        """(8, 3) corners of the box, in the world frame."""
        unit_cube_corners = np.array(list(product((-0.5, 0.5), repeat=3)))
        return self.centre_m + (unit_cube_corners * self.size_m) @ self.axes.T


@dataclass(frozen=True, eq=False)
class _Layout:
    """The collision boxes of a scene, which are axis-aligned in the layout frame, and the pose of that frame.

    Attributes:
        obstacles: (B, 6) minimum and maximum corners of the boxes that block a body, in metres.
        floors: (F, 6) the same for the boxes whose top faces are walkable.
        rotation: (3, 3) rotation from the layout frame to the world frame.
        translation_m: (3,) origin of the layout frame, in the world frame.
    """

    obstacles: np.ndarray
    floors: np.ndarray
    rotation: np.ndarray
    translation_m: np.ndarray

    def transform_to_world(self, points_m: np.ndarray) -> np.ndarray:
        """Transform (..., 3) points from the layout frame to the world frame."""
        return points_m @ self.rotation.T + self.translation_m


@dataclass(frozen=True, eq=False)
class GeneratedScene:
    """The result of `generate`. All coordinates are in the world frame: Z up, metres.

    Attributes:
        splats: The Gaussians.
        vertices_m: (V, 3) float32 vertices of a noise-free collision mesh without a ceiling.
        triangles: (T, 3) int32 vertex indices of that mesh.
        objects: The furniture or street objects, with labels and bounding boxes.
    """

    splats: Splats
    vertices_m: np.ndarray
    triangles: np.ndarray
    objects: tuple[LabelledObject, ...]
    _layout: _Layout = field(repr=False)

    def eye_poses(self, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Sample camera poses in free space, as arguments for `level_poses`.

        Args:
            count: Number of poses.
            seed: Seed of the positions and headings.

        Returns:
            (count, 3) positions in metres, 1.2 m above the floor, and (count,) headings in radians.
        """
        rng = np.random.default_rng(seed)
        layout = self._layout
        obstacles = layout.obstacles[layout.obstacles[:, 2] < EYE_HEIGHT_M + _EYE_CLEARANCE_M]
        blocked_min_m = obstacles[:, :2] - _EYE_CLEARANCE_M
        blocked_max_m = obstacles[:, 3:5] + _EYE_CLEARANCE_M

        # Rejection sampling. The columns are x, y, floor height and heading.
        poses = np.empty((0, 4))
        while len(poses) < count:
            floors = sample_floor_boxes(rng, layout.floors, _POSE_CANDIDATES_PER_BATCH)
            positions_m = rng.uniform(floors[:, :2], floors[:, 3:5])
            headings_rad = rng.uniform(-np.pi, np.pi, len(positions_m))
            is_within_bounds = (positions_m[:, None] > blocked_min_m) & (positions_m[:, None] < blocked_max_m)
            is_blocked = is_within_bounds.all(axis=2).any(axis=1)
            candidates = np.column_stack([positions_m, floors[:, 5], headings_rad])
            poses = np.concatenate([poses, candidates[~is_blocked]])

        eye_positions_m = layout.transform_to_world(poses[:count, :3])
        eye_positions_m[:, 2] += EYE_HEIGHT_M
        return eye_positions_m, poses[:count, 3].copy()

    def scanned_collider(self, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Create a collision mesh with the artifacts of a LiDAR scan.

        The mesh is finely tessellated, noisy and two-sided, has holes in the floor, and is clipped at head height.

        Args:
            seed: Seed of the noise and the holes.

        Returns:
            (V, 3) float32 vertices in metres, and (T, 3) int32 vertex indices.
        """
        layout = self._layout
        vertices_m, triangles = create_scanned_mesh(np.random.default_rng(seed), layout.obstacles, layout.floors)
        return layout.transform_to_world(vertices_m).astype(np.float32), triangles

    def scene(self, scene_id: str, body: Body | None = None) -> Scene:
        """Create a `Scene`, with a `Ground` built from the noise-free collision mesh.

        Args:
            scene_id: Id of the scene.
            body: The body for which the ground is built. None selects `Body()`.
        """
        from wandersplat.navmesh import Body, Ground  # Imports Numba.

        ground = Ground.from_mesh(self.vertices_m, self.triangles, body or Body())
        labels = tuple(Landmark(str(index), item.label, item.corners_m) for index, item in enumerate(self.objects))
        return Scene(scene_id, self.splats, np.eye(4), ground, labels=labels)


def generate(
    kind: Literal["flat", "street", "block"],
    *,
    seed: int = 0,
    num_gaussians: int | None = None,
    size_m: tuple[float, float] | None = None,
    sh_degree: int = 3,
) -> GeneratedScene:
    """Generate a furnished apartment, a street, or a block of four apartments.

    The layout depends only on `kind`, `seed` and `size_m`.

    Args:
        kind: "flat" (one apartment), "street" or "block".
        seed: Seed of the layout and the Gaussians, from 0 to 2**64 - 1.
        num_gaussians: Exact number of Gaussians, up to 100,000,000. None selects 1,500,000 for "flat", 800,000 for
            "street" and 6,000,000 for "block".
        size_m: The two side lengths in metres, each up to 200. For a street, they are its length and its width between
            the facades. None selects (20, 25) for "flat", (90, 14) for "street" and (40, 50) for "block".
        sh_degree: Degree of the spherical harmonics, from 0 to 3.

    Returns:
        The Gaussians, collision mesh and labelled objects.

    Raises:
        InputError: If `kind` is unknown, or another argument is out of range.
    """
    if kind not in _SCENE_KINDS:
        raise InputError(f"kind is {kind!r}, expected one of: {', '.join(_SCENE_KINDS)}.")
    scene_kind = _SCENE_KINDS[kind]
    if num_gaussians is None:
        num_gaussians = scene_kind.default_gaussian_count
    if size_m is None:
        size_m = scene_kind.default_size_m
    _validate_integer("seed", seed, 0, MAX_SEED)
    _validate_integer("num_gaussians", num_gaussians, 1, MAX_GAUSSIAN_COUNT)
    _validate_integer("sh_degree", sh_degree, 0, MAX_SH_DEGREE)
    _validate_size(kind, size_m)
    size_x_m = float(size_m[0])
    size_y_m = float(size_m[1])

    layout_rng, gaussian_rng = np.random.default_rng(seed).spawn(2)
    builder = scene_kind.build_layout(layout_rng, size_x_m, size_y_m)

    # Real captures are neither axis-aligned nor centered on the origin, so generated scenes are not either.
    yaw_rad = math.radians(layout_rng.uniform(*_LAYOUT_YAW_RANGE_DEG))
    yaw_quat = create_axis_quats(Axis.Z, np.array([yaw_rad]))
    pitch_quat = create_axis_quats(Axis.Y, np.array([scene_kind.pitch_rad]))
    rotation_quat = multiply_quats(yaw_quat, pitch_quat)
    rotation = rotate_vectors(rotation_quat, np.eye(3))
    world_origin_m = layout_rng.uniform(*_ORIGIN_FRACTION_RANGE, 3) * (size_x_m, size_y_m, 0)
    translation_m = -rotation @ world_origin_m
    layout = _Layout(np.array(builder.obstacles), np.array(builder.floors), rotation, translation_m)

    splats = sample_splats(
        gaussian_rng,
        builder,
        scene_kind.statistics,
        gaussian_count=int(num_gaussians),
        sh_degree=sh_degree,
        rotation_quat=rotation_quat,
        translation_m=translation_m,
    )
    layout_vertices_m, triangles = create_clean_mesh(layout.obstacles, layout.floors)
    vertices_m = layout.transform_to_world(layout_vertices_m).astype(np.float32)
    return GeneratedScene(splats, vertices_m, triangles, _create_labelled_objects(builder, layout), layout)


def _create_labelled_objects(builder: SceneBuilder, layout: _Layout) -> tuple[LabelledObject, ...]:
    objects = []
    for label, box in builder.labelled_boxes:
        center_m = layout.transform_to_world(np.add(box[:3], box[3:]) / 2)
        size_m = np.subtract(box[3:], box[:3])
        objects.append(LabelledObject(label, center_m, size_m, layout.rotation))
    return tuple(objects)


def _validate_integer(name: str, value: int, minimum: int, maximum: int) -> None:
    if not (isinstance(value, Integral) and minimum <= value <= maximum):
        raise InputError(f"{name} is {value!r}, expected an integer from {minimum} to {maximum:,}.")


def _validate_size(kind: str, size_m: tuple[float, float]) -> None:
    min_x_m, min_y_m = _SCENE_KINDS[kind].min_size_m
    is_valid = np.shape(size_m) == (2,) and min_x_m <= size_m[0] <= MAX_SIDE_M and min_y_m <= size_m[1] <= MAX_SIDE_M
    if not is_valid:
        raise InputError(
            f"size_m is {size_m!r}, expected two side lengths from {min_x_m:g} x {min_y_m:g} m "
            f"to {MAX_SIDE_M:g} x {MAX_SIDE_M:g} m for kind {kind!r}."
        )
