"""The geometric primitives of a scene, from which its Gaussians and collision meshes are derived."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, IntEnum, auto
from typing import NamedTuple

from numpy.random import Generator

from wandersplat.datasets.generated.geometry import (
    Box,
    Interval,
    Rect,
    Vector2,
    Vector3,
    compute_length,
    compute_midpoint,
)
from wandersplat.datasets.generated.materials import Material

QUARTER_TURN_RAD = math.pi / 2
_MIN_OCCLUDER_SIDE_M = 0.2  # A box casts a shadow if at least two of its sides are longer.


def sample_choice[T](rng: Generator, choices: Sequence[T]) -> T:
    """Return a uniformly sampled element of `choices`, without converting it to an array."""
    return choices[int(rng.integers(len(choices)))]


class Shape(IntEnum):
    """The primitive type of a patch, which defines the meaning of its `size_m`."""

    PANEL = 0  # Width, height, unused.
    CYLINDER = 1  # Bottom radius, top radius, length. It has no end caps.
    ROUNDED_BOX = 2  # Three half extents.
    FOLIAGE = 3  # Three radii of an ellipsoid that is filled with leaves.


class Face(Flag):
    """A set of faces of a box."""

    TOP = auto()
    BOTTOM = auto()
    FRONT = auto()  # +Y
    BACK = auto()  # -Y
    LEFT = auto()  # -X
    RIGHT = auto()  # +X
    SIDES = LEFT | RIGHT


class Patch(NamedTuple):
    """One surface primitive. Its frame is the layout frame rotated about X and then about Z.

    Attributes:
        shape: Primitive type. The normal of a panel and the axis of a cylinder are the patch's +Z.
        center_m: Center, in the layout frame.
        yaw_rad: Rotation about Z.
        tilt_rad: Rotation about X.
        size_m: Dimensions, as defined by `shape`.
        texture_offset_m: Position of a panel's corner in the cell grid of its material.
        texture_seed: Seed of the cell colors. Parts of one surface have the same seed, so that their cells match.
        material: Surface material.
        light_position_m: The point light that illuminates the patch indoors, in the layout frame.
    """

    shape: Shape
    center_m: Vector3
    yaw_rad: float
    tilt_rad: float
    size_m: Vector3
    texture_offset_m: Vector2
    texture_seed: int
    material: Material
    light_position_m: Vector3


@dataclass(frozen=True)
class SceneBuilder:
    """Accumulates the primitives of a scene.

    Methods take coordinates in metres in the builder's local frame, and store them in the layout frame. A builder
    returned by `create_child` or `attach_light` appends to the same lists as its parent.

    Attributes:
        patches: Visible surfaces.
        occluders: Boxes that block light.
        obstacles: Boxes that block a body.
        floors: Boxes whose top faces are walkable.
        labelled_boxes: Label and bounding box of each object.
        origin_m: Origin of the local frame, in the layout frame.
        yaw_rad: Rotation of the local frame about Z, a multiple of a quarter turn.
        light_position_m: The point light of new patches, in the layout frame.
    """

    patches: list[Patch] = field(default_factory=list)
    occluders: list[Box] = field(default_factory=list)
    obstacles: list[Box] = field(default_factory=list)
    floors: list[Box] = field(default_factory=list)
    labelled_boxes: list[tuple[str, Box]] = field(default_factory=list)
    origin_m: Vector3 = (0.0, 0.0, 0.0)
    yaw_rad: float = 0.0
    light_position_m: Vector3 = (0.0, 0.0, 1e3)

    def create_child(self, x: float, y: float, z: float = 0.0, *, quarter_turns: int = 0) -> SceneBuilder:
        """Return a builder whose origin is the local point (x, y, z).

        Args:
            x: Local x coordinate of the new origin.
            y: Local y coordinate of the new origin.
            z: Local z coordinate of the new origin.
            quarter_turns: Counter-clockwise rotation about Z. Quarter turns keep boxes axis-aligned.
        """
        yaw_rad = self.yaw_rad + quarter_turns * QUARTER_TURN_RAD
        return replace(self, origin_m=self.transform_point(x, y, z), yaw_rad=yaw_rad)

    def attach_light(self, x: float, y: float, z: float) -> SceneBuilder:
        """Return a builder whose patches are illuminated by a point light at the local point (x, y, z)."""
        return replace(self, light_position_m=self.transform_point(x, y, z))

    def transform_point(self, x: float, y: float, z: float) -> Vector3:
        """Transform the local point (x, y, z) to the layout frame."""
        cos_yaw = round(math.cos(self.yaw_rad))
        sin_yaw = round(math.sin(self.yaw_rad))
        origin_x, origin_y, origin_z = self.origin_m
        return origin_x + cos_yaw * x - sin_yaw * y, origin_y + sin_yaw * x + cos_yaw * y, origin_z + z

    def transform_box(self, x_range: Interval, y_range: Interval, z_range: Interval) -> Box:
        """Transform a local box to the layout frame."""
        start_x, start_y, z_min = self.transform_point(x_range[0], y_range[0], z_range[0])
        end_x, end_y, z_max = self.transform_point(x_range[1], y_range[1], z_range[1])
        return min(start_x, end_x), min(start_y, end_y), z_min, max(start_x, end_x), max(start_y, end_y), z_max

    def transform_footprint(self, x_range: Interval, y_range: Interval) -> Rect:
        """Transform a local horizontal rectangle to the layout frame."""
        x_min, y_min, _, x_max, y_max, _ = self.transform_box(x_range, y_range, (0, 0))
        return Rect(x_min, y_min, x_max, y_max)

    def add_obstacle(self, x_range: Interval, y_range: Interval, z_range: Interval, label: str | None = None) -> None:
        """Add an invisible box that blocks a body. With a `label`, it is also the bounding box of an object."""
        self.obstacles.append(self.transform_box(x_range, y_range, z_range))
        if label:
            self.add_labelled_box(x_range, y_range, z_range, label)

    def add_labelled_box(self, x_range: Interval, y_range: Interval, z_range: Interval, label: str) -> None:
        """Add the bounding box of an object of the category `label`."""
        self.labelled_boxes.append((label, self.transform_box(x_range, y_range, z_range)))

    def add_occluder(self, x_range: Interval, y_range: Interval, z_range: Interval) -> None:
        """Add an invisible box that blocks light."""
        self.occluders.append(self.transform_box(x_range, y_range, z_range))

    def add_floor(self, x_range: Interval, y_range: Interval, z_range: Interval) -> None:
        """Add an invisible box whose top face is walkable."""
        self.floors.append(self.transform_box(x_range, y_range, z_range))

    def add_patch(
        self,
        shape: Shape,
        center_m: Vector3,
        size_m: Vector3,
        material: Material,
        *,
        yaw_rad: float = 0.0,
        tilt_rad: float = 0.0,
        texture_offset_m: Vector2 = (0.0, 0.0),
        texture_seed: int | None = None,
    ) -> None:
        """Add a `Patch` with a local `center_m` and `yaw_rad`. `texture_seed` defaults to the index of the patch."""
        patch = Patch(
            shape=shape,
            center_m=self.transform_point(*center_m),
            yaw_rad=self.yaw_rad + yaw_rad,
            tilt_rad=tilt_rad,
            size_m=size_m,
            texture_offset_m=texture_offset_m,
            texture_seed=len(self.patches) if texture_seed is None else texture_seed,
            material=material,
            light_position_m=self.light_position_m,
        )
        self.patches.append(patch)

    def add_horizontal_panel(
        self, bounds: Rect, z: float, material: Material, holes: Sequence[Rect] = (), *, faces_up: bool = True
    ) -> None:
        """Add a horizontal rectangular surface.

        Args:
            bounds: Extent in x and y.
            z: Height of the surface.
            material: Surface material.
            holes: Regions to omit, in the coordinates of `bounds`.
            faces_up: Whether the normal is +Z. Otherwise it is -Z.
        """
        texture_seed = len(self.patches)
        for part in bounds.subtract_holes(holes):
            offset_x_m = part.x_min - bounds.x_min
            offset_y_m = part.y_min - bounds.y_min if faces_up else bounds.y_max - part.y_max
            self.add_patch(
                Shape.PANEL,
                (*part.center, z),
                (*part.size, 0),
                material,
                tilt_rad=0 if faces_up else math.pi,
                texture_offset_m=(offset_x_m, offset_y_m),
                texture_seed=texture_seed,
            )

    def add_vertical_panel(self, bounds: Rect, y: float, material: Material, holes: Sequence[Rect] = ()) -> None:
        """Add a vertical rectangular surface whose normal is +Y.

        Args:
            bounds: Extent in x and z.
            y: Position of the surface along its normal.
            material: Surface material.
            holes: Regions to omit, in the coordinates of `bounds`.
        """
        texture_seed = len(self.patches)
        for part in bounds.subtract_holes(holes):
            center_x, center_z = part.center
            self.add_patch(
                Shape.PANEL,
                (center_x, y, center_z),
                (*part.size, 0),
                material,
                yaw_rad=math.pi,
                tilt_rad=QUARTER_TURN_RAD,
                texture_offset_m=(bounds.x_max - part.x_max, part.y_min - bounds.y_min),
                texture_seed=texture_seed,
            )

    def add_box(
        self, x_range: Interval, y_range: Interval, z_range: Interval, material: Material, faces: Face = ~Face.BOTTOM
    ) -> None:
        """Add a panel for each of the `faces` of a box, and an occluder if the box is large enough."""
        width = compute_length(x_range)
        depth = compute_length(y_range)
        height = compute_length(z_range)
        center_x = compute_midpoint(x_range)
        center_y = compute_midpoint(y_range)
        center_z = compute_midpoint(z_range)
        # Center, size, yaw and tilt of each face.
        panels = {
            Face.TOP: ((center_x, center_y, z_range[1]), (width, depth, 0), 0, 0),
            Face.BOTTOM: ((center_x, center_y, z_range[0]), (width, depth, 0), 0, math.pi),
            Face.FRONT: ((center_x, y_range[1], center_z), (width, height, 0), math.pi, QUARTER_TURN_RAD),
            Face.BACK: ((center_x, y_range[0], center_z), (width, height, 0), 0, QUARTER_TURN_RAD),
            Face.LEFT: ((x_range[0], center_y, center_z), (depth, height, 0), -QUARTER_TURN_RAD, QUARTER_TURN_RAD),
            Face.RIGHT: ((x_range[1], center_y, center_z), (depth, height, 0), QUARTER_TURN_RAD, QUARTER_TURN_RAD),
        }
        for face, (center_m, size_m, yaw_rad, tilt_rad) in panels.items():
            if face in faces:
                self.add_patch(Shape.PANEL, center_m, size_m, material, yaw_rad=yaw_rad, tilt_rad=tilt_rad)
        median_side_m = sorted((width, depth, height))[1]
        if median_side_m > _MIN_OCCLUDER_SIDE_M:
            self.add_occluder(x_range, y_range, z_range)

    def add_cylinder(self, x: float, y: float, z_range: Interval, radii_m: Vector2, material: Material) -> None:
        """Add a vertical tapered cylinder whose axis passes through (x, y). `radii_m` is (bottom, top)."""
        center_m = (x, y, compute_midpoint(z_range))
        self.add_patch(Shape.CYLINDER, center_m, (*radii_m, compute_length(z_range)), material)

    def add_rounded_box(self, x_range: Interval, y_range: Interval, z_range: Interval, material: Material) -> None:
        """Add a box with rounded edges, such as a cushion."""
        self._add_inscribed_patch(Shape.ROUNDED_BOX, x_range, y_range, z_range, material)

    def add_foliage(self, x_range: Interval, y_range: Interval, z_range: Interval, material: Material) -> None:
        """Add an ellipsoid of leaves that is inscribed in a box."""
        self._add_inscribed_patch(Shape.FOLIAGE, x_range, y_range, z_range, material)

    def _add_inscribed_patch(
        self, shape: Shape, x_range: Interval, y_range: Interval, z_range: Interval, material: Material
    ) -> None:
        center_m = (compute_midpoint(x_range), compute_midpoint(y_range), compute_midpoint(z_range))
        half_extents_m = (compute_length(x_range) / 2, compute_length(y_range) / 2, compute_length(z_range) / 2)
        self.add_patch(shape, center_m, half_extents_m, material)
