"""Builds furnished apartments from random floor plans."""

import numpy as np
from numpy.random import Generator

from wandersplat.datasets.generated import room_types
from wandersplat.datasets.generated.floor_plan import Room, generate_rooms
from wandersplat.datasets.generated.furniture_parts import add_ceiling_lamp
from wandersplat.datasets.generated.furniture_placement import FurniturePlacer
from wandersplat.datasets.generated.geometry import Rect
from wandersplat.datasets.generated.materials import Pattern, create_material
from wandersplat.datasets.generated.room_types import RoomType
from wandersplat.datasets.generated.scene_builder import SceneBuilder, sample_choice
from wandersplat.datasets.generated.walls import (
    CEILING_HEIGHT_M,
    WALL_HALF_THICKNESS_M,
    add_paintings,
    add_wall_geometry,
    add_windows,
    create_walls,
)

# Rooms are assigned these types cyclically, in descending order of area.
_ROOM_TYPE_CYCLE = [
    room_types.LIVING_ROOM,
    room_types.KITCHEN,
    room_types.BEDROOM,
    room_types.OFFICE,
    room_types.CARPETED_BEDROOM,
]
_ROOMS_PER_BATHROOM = 8
_MIN_ROOM_COUNT_FOR_BATHROOM = 5
_AREA_PER_EXTRA_FURNITURE_M2 = 8

_LIGHT_HEIGHT_M = CEILING_HEIGHT_M - 0.7
_SLAB_THICKNESS_M = 0.2
_FLOOR_WALL_OVERLAP_M = 0.03

_MIN_ROOM_SIDE_FOR_RUG_M = 3
_MIN_RUG_INSET_M = 0.9
_RUG_INSET_FRACTION = 0.28  # Of the short side of the room.
_RUG_HEIGHT_M = 0.005
_RUG_FLOOR_OVERLAP_M = 0.01

_CEILING_PAINT = create_material("f6f4ee", density=55)
_WALL_PAINTS = [
    create_material(color, density=400)
    for color in ("ece4d4", "c5d5c0", "bcd0dc", "ecd2b4", "e6e6e2", "dcb9a8", "efe0a8", "9fb8b4", "d3cbdc")
]
_RUGS = [
    create_material(*colors, density=1100, pattern=Pattern.RUG)
    for colors in (("8e3b34", "dcc49c"), ("35506b", "d9d4c4"), ("d8cdb4", "7d8b6f"))
]


def build_apartment(rng: Generator, size_x_m: float, size_y_m: float) -> SceneBuilder:
    """Build one apartment whose outline extends from the origin to (`size_x_m`, `size_y_m`)."""
    return _build_rooms(rng, [Rect(0, 0, size_x_m, size_y_m)])


def build_apartment_block(rng: Generator, size_x_m: float, size_y_m: float) -> SceneBuilder:
    """Build a 2 x 2 grid of connected apartments that extends from the origin to (`size_x_m`, `size_y_m`)."""
    half_x_m = size_x_m / 2
    half_y_m = size_y_m / 2
    outlines = [Rect(x, y, x + half_x_m, y + half_y_m) for x in (0, half_x_m) for y in (0, half_y_m)]
    return _build_rooms(rng, outlines)


def _build_rooms(rng: Generator, outlines: list[Rect]) -> SceneBuilder:
    builder = SceneBuilder()
    rooms = generate_rooms(rng, outlines)
    room_bounds = np.array([room.bounds for room in rooms])
    for room, room_type in _assign_room_types(rooms):
        _add_room(builder, rng, room, room_type, room_bounds)
    return builder


def _assign_room_types(rooms: list[Room]) -> list[tuple[Room, RoomType]]:
    """Pair each room with a type, in descending order of area with corridors last. The smallest rooms are bathrooms."""
    corridors = [room for room in rooms if room.is_corridor]
    sorted_rooms = sorted((room for room in rooms if not room.is_corridor), key=lambda room: -room.bounds.area)
    bathroom_count = (len(sorted_rooms) - _MIN_ROOM_COUNT_FOR_BATHROOM) // _ROOMS_PER_BATHROOM + 1
    first_bathroom_index = len(sorted_rooms) - bathroom_count

    assignments = []
    for index, room in enumerate(sorted_rooms):
        is_bathroom = index >= first_bathroom_index
        room_type = room_types.BATHROOM if is_bathroom else _ROOM_TYPE_CYCLE[index % len(_ROOM_TYPE_CYCLE)]
        assignments.append((room, room_type))
    return assignments + [(corridor, room_types.CORRIDOR) for corridor in corridors]


def _add_room(
    scene_builder: SceneBuilder, rng: Generator, room: Room, room_type: RoomType, room_bounds: np.ndarray
) -> None:
    """Add one furnished room. `room_bounds` holds the (R, 4) bounds of all rooms of the scene."""
    bounds = room.bounds
    interior = bounds.add_margin(-WALL_HALF_THICKNESS_M)
    builder = scene_builder.attach_light(*bounds.center, _LIGHT_HEIGHT_M)
    floor_material = sample_choice(rng, room_type.floor_materials)
    wall_paint = sample_choice(rng, _WALL_PAINTS)
    walls = create_walls(builder, room)

    # Wall space is allocated by priority: primary furniture, windows, other furniture, paintings.
    placer = FurniturePlacer(rng, builder, interior, walls)
    primary_model, *secondary_models = room_type.wall_furniture
    placer.add_against_wall(primary_model)
    for model in room_type.freestanding_furniture:
        if not placer.try_add_freestanding(model):
            placer.add_against_wall(model)
    for wall in walls:
        add_windows(wall, rng, room_bounds)
    extra_count = int(interior.area / _AREA_PER_EXTRA_FURNITURE_M2) if room_type.has_extra_furniture else 0
    extra_models = [sample_choice(rng, room_types.EXTRA_FURNITURE) for _ in range(extra_count)]
    for model in secondary_models + extra_models:
        placer.add_against_wall(model)
    for wall in walls:
        add_paintings(wall, rng)
        add_wall_geometry(wall, wall_paint)

    floor_holes = placer.floor_holes
    short_side_m = min(interior.size)
    if room_type.has_rug and short_side_m > _MIN_ROOM_SIDE_FOR_RUG_M:
        rug = interior.add_margin(-max(_MIN_RUG_INSET_M, _RUG_INSET_FRACTION * short_side_m))
        builder.add_horizontal_panel(rug, _RUG_HEIGHT_M, sample_choice(rng, _RUGS))
        floor_holes = [rug.add_margin(-_RUG_FLOOR_OVERLAP_M), *floor_holes]
    builder.add_horizontal_panel(interior.add_margin(_FLOOR_WALL_OVERLAP_M), 0, floor_material, floor_holes)
    builder.add_floor(bounds.x_range, bounds.y_range, (0, 0))
    builder.add_occluder(bounds.x_range, bounds.y_range, (-_SLAB_THICKNESS_M, 0.0))

    builder.add_horizontal_panel(bounds, CEILING_HEIGHT_M, _CEILING_PAINT, faces_up=False)
    builder.add_occluder(bounds.x_range, bounds.y_range, (CEILING_HEIGHT_M, CEILING_HEIGHT_M + _SLAB_THICKNESS_M))
    add_ceiling_lamp(builder.create_child(*bounds.center, CEILING_HEIGHT_M))
