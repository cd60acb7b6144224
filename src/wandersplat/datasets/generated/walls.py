"""The walls of a room, with their doorways, windows and paintings."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from wandersplat.datasets.generated.floor_plan import DOOR_WIDTH_M, Room
from wandersplat.datasets.generated.furniture_parts import LIGHT_WOOD, WOODS
from wandersplat.datasets.generated.geometry import Interval, Rect, center_interval
from wandersplat.datasets.generated.materials import Material, Pattern, create_material
from wandersplat.datasets.generated.scene_builder import Face, SceneBuilder, sample_choice

CEILING_HEIGHT_M = 2.7
WALL_HALF_THICKNESS_M = 0.07
BELOW_FLOOR_Z_M = -1  # A hole that starts at this height leaves no strip of wall below it.

_DOOR_HEIGHT_M = 2.1
_DOOR_LINING_THICKNESS_M = 0.01
_BASEBOARD_HEIGHT_M = 0.1
_TRIM_WIDTH_M = 0.07
_TRIM_DEPTH_M = 0.015
_FRAME_HOLE_FRACTION = 0.4  # The fraction of a frame's width that has no wall surface behind it.
_FRAME_CLEARANCE_M = 0.25
_CORNER_MARGIN_M = 0.1
_REGION_CLEARANCE_M = 0.08

_WALL_LENGTH_PER_WINDOW_M = 2.2
_WINDOW_WIDTH_RANGE_M = (1.2, 1.8)
_WINDOW_SILL_HEIGHTS_M = (0.95, 0.95, 0.95, 0.95, 0.95, 0.18)  # One window in six is a glass door.
_WINDOW_TOP_M = 2.25
_MULLION_HALF_WIDTH_M = 0.03
_EXTERIOR_PROBE_Y_RANGE_M = (-0.5, -0.3)

_WALL_LENGTH_PER_PAINTING_M = 2
_PAINTING_WIDTH_RANGE_M = (0.5, 1.1)
_PAINTING_HALF_HEIGHT_RANGE_M = (0.22, 0.36)
_PAINTING_CENTER_HEIGHT_M = 1.72
_PAINTING_FRAME_WIDTH_M = 0.04

_TRIM = create_material("f7f5f0", density=900)
_WINDOW_VIEW = create_material("9cc6f0", "6f9c58", density=700, pattern=Pattern.WINDOW_VIEW, emission=1)
_PAINTINGS = [
    create_material(*colors, density=3500, pattern=Pattern.PAINTING)
    for colors in (("f4d9a8", "7a3b3b"), ("d6e8ee", "1f4a66"), ("f1ead2", "2f5a3c"), ("f6c9a8", "3c3560"))
]


@dataclass
class Wall:
    """One side of a room. Its rectangles are in the x and z coordinates of `builder`.

    Attributes:
        builder: Its origin is at one end of the wall, with +X along the wall and +Y into the room.
        length_m: Length of the interior face.
        doorways: Door openings.
        occupied_regions: Regions that are reserved by something on the wall or in front of it.
        holes: Regions where the wall surface is omitted.
    """

    builder: SceneBuilder
    length_m: float
    doorways: list[Rect] = field(default_factory=list)
    occupied_regions: list[Rect] = field(default_factory=list)
    holes: list[Rect] = field(default_factory=list)

    def sample_free_region(self, rng: Generator, width_m: float, z_range: Interval) -> Rect | None:
        """Sample one region of the wall, without reserving it.

        Args:
            rng: Source of the position along the wall.
            width_m: Width of the region.
            z_range: Heights of its bottom and top edges, in metres.

        Returns:
            The region, or None if it is occupied or the wall is too short.
        """
        if width_m + 2 * _CORNER_MARGIN_M > self.length_m:
            return None
        x_min = rng.uniform(_CORNER_MARGIN_M, self.length_m - width_m - _CORNER_MARGIN_M)
        region = Rect(x_min, z_range[0], x_min + width_m, z_range[1])
        padded_region = region.add_margin(_REGION_CLEARANCE_M)
        is_occupied = any(padded_region.overlaps_rect(other) for other in self.occupied_regions)
        return None if is_occupied else region


def create_walls(builder: SceneBuilder, room: Room) -> list[Wall]:
    """Return the four walls of `room` with their doorways, counter-clockwise. This adds no geometry to `builder`."""
    interior = room.bounds.add_margin(-WALL_HALF_THICKNESS_M)
    corners_m = [
        (interior.x_min, interior.y_min),
        (interior.x_max, interior.y_min),
        (interior.x_max, interior.y_max),
        (interior.x_min, interior.y_max),
    ]
    walls = []
    for quarter_turns, corner_m in enumerate(corners_m):
        tangent_axis = quarter_turns % 2
        normal_axis = 1 - tangent_axis
        wall = Wall(builder.create_child(*corner_m, quarter_turns=quarter_turns), interior.size[tangent_axis])
        for door_center_m in room.door_centers_m:
            normal_distance_m = abs(door_center_m[normal_axis] - corner_m[normal_axis])
            if normal_distance_m < 2 * WALL_HALF_THICKNESS_M:
                _reserve_doorway(wall, center_x=abs(door_center_m[tangent_axis] - corner_m[tangent_axis]))
        walls.append(wall)
    return walls


def add_windows(wall: Wall, rng: Generator, room_bounds: np.ndarray) -> None:
    """Add windows at random free positions on the exterior parts of a wall.

    Args:
        wall: The wall, whose occupied regions and holes are updated.
        rng: Source of the sizes and positions.
        room_bounds: (R, 4) `Room.bounds` of all rooms of the scene.
    """
    for _ in range(math.ceil(wall.length_m / _WALL_LENGTH_PER_WINDOW_M)):
        width_m = rng.uniform(*_WINDOW_WIDTH_RANGE_M)
        sill_height_m = sample_choice(rng, _WINDOW_SILL_HEIGHTS_M)
        region = wall.sample_free_region(rng, width_m, (sill_height_m, _WINDOW_TOP_M))
        if region is None or _has_room_behind(wall, region, room_bounds):
            continue
        center_x = region.center[0]
        left_pane = region._replace(x_max=center_x - _MULLION_HALF_WIDTH_M)
        right_pane = region._replace(x_min=center_x + _MULLION_HALF_WIDTH_M)
        _add_framed_panes(wall, region, [left_pane, right_pane], _WINDOW_VIEW, _TRIM, _TRIM_WIDTH_M)


def add_paintings(wall: Wall, rng: Generator) -> None:
    """Add framed paintings at random free positions on `wall`, and update its occupied regions and holes."""
    for _ in range(round(wall.length_m / _WALL_LENGTH_PER_PAINTING_M)):
        half_height_m = rng.uniform(*_PAINTING_HALF_HEIGHT_RANGE_M)
        width_m = rng.uniform(*_PAINTING_WIDTH_RANGE_M)
        region = wall.sample_free_region(rng, width_m, center_interval(_PAINTING_CENTER_HEIGHT_M, half_height_m))
        if region is None:
            continue
        canvas_material = sample_choice(rng, _PAINTINGS)
        frame_material = sample_choice(rng, WOODS)
        _add_framed_panes(wall, region, [region], canvas_material, frame_material, _PAINTING_FRAME_WIDTH_M)


def add_wall_geometry(wall: Wall, paint: Material) -> None:
    """Add the surface, baseboard, door frames and collision boxes of `wall`, whose holes must be complete."""
    builder = wall.builder
    # The surface extends past each corner, so that the corners are opaque.
    surface = Rect(-0.05, _BASEBOARD_HEIGHT_M - 0.01, wall.length_m + 0.05, CEILING_HEIGHT_M + 0.04)
    builder.add_vertical_panel(surface, 0, paint, wall.holes)
    baseboard = Rect(0, -0.01, wall.length_m, _BASEBOARD_HEIGHT_M)
    builder.add_vertical_panel(baseboard, _TRIM_DEPTH_M, _TRIM, wall.holes)
    for doorway in wall.doorways:
        _add_door_frame(builder, doorway)

    # Each of two adjacent rooms adds one half of the wall between them.
    y_range = (-WALL_HALF_THICKNESS_M, 0.0)
    outline = Rect(-WALL_HALF_THICKNESS_M, 0, wall.length_m + WALL_HALF_THICKNESS_M, CEILING_HEIGHT_M)
    for part in outline.subtract_holes(wall.doorways):
        z_range = part.y_range
        builder.add_obstacle(part.x_range, y_range, z_range)
        builder.add_occluder(part.x_range, y_range, z_range)


def _reserve_doorway(wall: Wall, center_x: float) -> None:
    x_min, x_max = center_interval(center_x, DOOR_WIDTH_M / 2)
    doorway = Rect(x_min, BELOW_FLOOR_Z_M, x_max, _DOOR_HEIGHT_M)
    wall.doorways.append(doorway)
    wall.occupied_regions.append(doorway.add_margin(_TRIM_WIDTH_M))
    wall.holes.append(doorway.add_margin(_FRAME_HOLE_FRACTION * _TRIM_WIDTH_M))


def _has_room_behind(wall: Wall, region: Rect, room_bounds: np.ndarray) -> bool:
    probe = wall.builder.transform_footprint(region.x_range, _EXTERIOR_PROBE_Y_RANGE_M)
    overlaps_by_axis = (room_bounds[:, :2] < probe[2:]) & (room_bounds[:, 2:] > probe[:2])
    return bool(overlaps_by_axis.all(axis=1).any())


def _add_framed_panes(
    wall: Wall, region: Rect, panes: list[Rect], pane_material: Material, frame_material: Material, frame_width_m: float
) -> None:
    for pane in panes:
        wall.builder.add_vertical_panel(pane, 0.01, pane_material)
    wall.builder.add_vertical_panel(region.add_margin(frame_width_m), 0.02, frame_material, holes=panes)
    wall.holes.append(region.add_margin(_FRAME_HOLE_FRACTION * frame_width_m))
    wall.occupied_regions.append(region.add_margin(_FRAME_CLEARANCE_M))


def _add_door_frame(builder: SceneBuilder, doorway: Rect) -> None:
    casing = doorway.add_margin(_TRIM_WIDTH_M)._replace(y_min=0)
    builder.add_vertical_panel(casing, _TRIM_DEPTH_M, _TRIM, holes=[doorway])

    lining_y_range = (-WALL_HALF_THICKNESS_M - 0.02, _TRIM_DEPTH_M)
    left_jamb_x_range = (doorway.x_min - _DOOR_LINING_THICKNESS_M, doorway.x_min)
    right_jamb_x_range = (doorway.x_max, doorway.x_max + _DOOR_LINING_THICKNESS_M)
    lintel_z_range = (_DOOR_HEIGHT_M, _DOOR_HEIGHT_M + _DOOR_LINING_THICKNESS_M)
    builder.add_box(left_jamb_x_range, lining_y_range, (0, _DOOR_HEIGHT_M), _TRIM, Face.RIGHT)
    builder.add_box(right_jamb_x_range, lining_y_range, (0, _DOOR_HEIGHT_M), _TRIM, Face.LEFT)
    builder.add_box(doorway.x_range, lining_y_range, lintel_z_range, _TRIM, Face.BOTTOM)
    threshold = Rect(doorway.x_min, lining_y_range[0], doorway.x_max, 0)
    builder.add_horizontal_panel(threshold, 0, LIGHT_WOOD)
