"""Random floor plans: rooms from a binary space partition, connected by doors."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from wandersplat.datasets.generated.geometry import Rect, Vector2

DOOR_WIDTH_M = 1.0

_MIN_ROOM_SIDE_M = 2.8
_MAX_ROOM_AREA_RANGE_M2 = (20, 46)
_MAX_ROOM_ASPECT_RATIO = 2
_SPLIT_FRACTION_RANGE = (0.2, 0.8)
_MIN_ROOM_COUNT_FOR_CORNER_REMOVAL = 12

_CORRIDOR_WIDTH_M = 1.8
_CORRIDOR_WIDTH_TOLERANCE_M = 0.01
_MIN_CORRIDOR_LENGTH_M = 11

_DOOR_MARGIN_M = 0.3  # Minimum distance from a door to the end of its wall.
_ADJACENCY_TOLERANCE_M = 1e-6
_EXTRA_DOOR_PROBABILITY = 0.12
# Both parameters of a beta distribution. It favors doors near corners, which leave long walls for furniture.
_DOOR_POSITION_CONCENTRATION = 0.4


@dataclass
class Room:
    """One room or corridor, in the layout frame.

    Attributes:
        bounds: Rectangle along the center lines of the walls.
        door_centers_m: (x, y) of each door, on the boundary of `bounds`.
    """

    bounds: Rect
    door_centers_m: list[Vector2] = field(default_factory=list)

    @property
    def is_corridor(self) -> bool:
        return min(self.bounds.size) < _CORRIDOR_WIDTH_M + _CORRIDOR_WIDTH_TOLERANCE_M


class _SharedWall(NamedTuple):
    """A wall between two rooms that is long enough for a door. Its end points have the shape (2,)."""

    cost: float
    first_room_index: int
    second_room_index: int
    start_m: np.ndarray
    end_m: np.ndarray


def generate_rooms(rng: Generator, outlines: list[Rect]) -> list[Room]:
    """Partition apartments into rooms, and connect the rooms by doors.

    Args:
        rng: Source of the partition and the doors.
        outlines: One rectangle per apartment. They must be adjacent, and must not overlap.

    Returns:
        The rooms and corridors of all apartments.
    """
    rooms = []
    for outline in outlines:
        room_bounds = _partition_rect(rng, outline, is_root=True)
        if len(room_bounds) >= _MIN_ROOM_COUNT_FOR_CORNER_REMOVAL:
            room_bounds.pop()  # Without this corner room, the outline has no mirror or half-turn symmetry.
        rooms += [Room(bounds) for bounds in room_bounds]
    _add_doors(rng, rooms)
    return rooms


def _partition_rect(rng: Generator, bounds: Rect, *, is_root: bool = False) -> list[Rect]:
    """Split `bounds` recursively across its long side. The root is split whenever two rooms fit."""
    short_side_m, long_side_m = sorted(bounds.size)
    max_area_m2 = rng.uniform(*_MAX_ROOM_AREA_RANGE_M2)
    is_room_sized = bounds.area < max_area_m2 and long_side_m < _MAX_ROOM_ASPECT_RATIO * short_side_m
    if long_side_m < 2 * _MIN_ROOM_SIDE_M or (is_room_sized and not is_root):
        return [bounds]

    splits_y = bounds.size[1] > bounds.size[0]
    start_m, end_m = bounds.y_range if splits_y else bounds.x_range
    corridor_width_m = _CORRIDOR_WIDTH_M if short_side_m > _MIN_CORRIDOR_LENGTH_M else 0.0
    slack_m = long_side_m - corridor_width_m - 2 * _MIN_ROOM_SIDE_M
    first_end_m = start_m + _MIN_ROOM_SIDE_M + slack_m * rng.uniform(*_SPLIT_FRACTION_RANGE)
    second_start_m = first_end_m + corridor_width_m

    def slice_bounds(minimum_m: float, maximum_m: float) -> Rect:
        if splits_y:
            return bounds._replace(y_min=minimum_m, y_max=maximum_m)
        return bounds._replace(x_min=minimum_m, x_max=maximum_m)

    first_rooms = _partition_rect(rng, slice_bounds(start_m, first_end_m))
    corridors = [slice_bounds(first_end_m, second_start_m)] if corridor_width_m else []
    second_rooms = _partition_rect(rng, slice_bounds(second_start_m, end_m))
    return first_rooms + corridors + second_rooms


def _add_doors(rng: Generator, rooms: list[Room]) -> None:
    """Add the doors of a minimum spanning tree (Kruskal's algorithm), and a few more that create cycles."""
    shared_walls = _find_shared_walls(rng, rooms)
    component_ids = np.arange(len(rooms))
    for wall in sorted(shared_walls, key=lambda wall: wall.cost):
        first_component_id = component_ids[wall.first_room_index]
        second_component_id = component_ids[wall.second_room_index]
        if first_component_id != second_component_id or rng.random() < _EXTRA_DOOR_PROBABILITY:
            component_ids[component_ids == first_component_id] = second_component_id
            door_center_m = _sample_door_center(rng, wall)
            rooms[wall.first_room_index].door_centers_m.append(door_center_m)
            rooms[wall.second_room_index].door_centers_m.append(door_center_m)


def _find_shared_walls(rng: Generator, rooms: list[Room]) -> list[_SharedWall]:
    """Return the edges of the room adjacency graph. Their random costs are lower next to a corridor."""
    room_bounds = np.array([room.bounds for room in rooms])
    shared_walls = []
    for room_index, bounds in enumerate(room_bounds):
        overlap_min_m = np.maximum(bounds[:2], room_bounds[:room_index, :2])
        overlap_max_m = np.minimum(bounds[2:], room_bounds[:room_index, 2:])
        overlap_sizes_m = overlap_max_m - overlap_min_m
        is_adjacent = overlap_sizes_m.min(axis=1) > -_ADJACENCY_TOLERANCE_M
        fits_door = overlap_sizes_m.max(axis=1) > DOOR_WIDTH_M + 2 * _DOOR_MARGIN_M
        for other_index in np.flatnonzero(is_adjacent & fits_door).tolist():
            cost = rng.random() - int(rooms[room_index].is_corridor) - int(rooms[other_index].is_corridor)
            wall = _SharedWall(cost, room_index, other_index, overlap_min_m[other_index], overlap_max_m[other_index])
            shared_walls.append(wall)
    return shared_walls


def _sample_door_center(rng: Generator, wall: _SharedWall) -> Vector2:
    wall_vector_m = wall.end_m - wall.start_m
    margin_fraction = (_DOOR_MARGIN_M + DOOR_WIDTH_M / 2) / wall_vector_m.max()
    usable_fraction = 1 - 2 * margin_fraction
    relative_position = rng.beta(_DOOR_POSITION_CONCENTRATION, _DOOR_POSITION_CONCENTRATION)
    x, y = wall.start_m + wall_vector_m * (margin_fraction + usable_fraction * relative_position)
    return float(x), float(y)
