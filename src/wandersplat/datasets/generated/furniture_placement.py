"""Random furniture placement that keeps a path free between the doors of a room."""

from itertools import pairwise

from numpy.random import Generator

from wandersplat.datasets.generated.floor_plan import DOOR_WIDTH_M
from wandersplat.datasets.generated.furniture import FurnitureModel
from wandersplat.datasets.generated.geometry import Rect, center_interval
from wandersplat.datasets.generated.scene_builder import SceneBuilder, sample_choice
from wandersplat.datasets.generated.walls import BELOW_FLOOR_Z_M, Wall

_MAX_PLACEMENT_ATTEMPTS = 25
_PASSAGE_WIDTH_M = 0.75  # Free space between doors, in front of furniture, and around freestanding furniture.
_WALL_GAP_M = 0.02
_HOLE_INSET_M = 0.06  # Holes are smaller than the furniture that hides them.
_MAX_CENTER_OFFSET_FRACTION = 0.3  # Of the room size.

_DOOR_SIDE_CLEARANCE_M = 0.1
_DOOR_FRONT_CLEARANCE_M = DOOR_WIDTH_M + 0.2
_DOOR_WAYPOINT_DISTANCE_M = 0.8


class FurniturePlacer:
    """Places furniture in one room by rejection sampling.

    Args:
        rng: Source of the positions and of the furniture's variations.
        builder: Receives freestanding furniture. Its local frame must be the layout frame.
        interior: The floor of the room, inside its walls.
        walls: The walls of the room, whose occupied regions and holes are updated.

    Attributes:
        floor_holes: Floor regions that the placed furniture hides, in the layout frame.
    """

    def __init__(self, rng: Generator, builder: SceneBuilder, interior: Rect, walls: list[Wall]) -> None:
        self.floor_holes: list[Rect] = []
        self._rng = rng
        self._builder = builder
        self._interior = interior
        self._walls = walls
        self._footprints: list[Rect] = []
        self._clearance_regions = _compute_door_passages(walls)

    def add_against_wall(self, model: FurnitureModel) -> None:
        """Add `model` with its back to a random wall, or omit it if no free position is found."""
        x_range = center_interval(0, model.width_m / 2)
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            wall = sample_choice(self._rng, self._walls)
            wall_region = wall.sample_free_region(self._rng, model.width_m, (0, model.height_m))
            if wall_region is None:
                continue
            builder = wall.builder.create_child(wall_region.center[0], _WALL_GAP_M)
            footprint = builder.transform_footprint(x_range, (0, model.depth_m))
            clearance_region = builder.transform_footprint(x_range, (0, model.depth_m + _PASSAGE_WIDTH_M))
            if not self._try_reserve_floor(footprint, clearance_region):
                continue
            model.add_geometry(builder, self._rng)
            wall.occupied_regions.append(wall_region)
            if model.occludes_wall:
                wall.holes.append(wall_region.add_margin(-_HOLE_INSET_M)._replace(y_min=BELOW_FLOOR_Z_M))
                self.floor_holes.append(footprint.add_margin(-_HOLE_INSET_M))
            return

    def try_add_freestanding(self, model: FurnitureModel) -> bool:
        """Add `model` near the center of the room, and return whether a free position was found."""
        x_range = center_interval(0, model.width_m / 2)
        for attempt_index in range(_MAX_PLACEMENT_ATTEMPTS):
            # The search area grows linearly with the number of attempts.
            search_scale = (attempt_index / _MAX_PLACEMENT_ATTEMPTS) ** 0.5
            offset_fractions = self._rng.uniform(-_MAX_CENTER_OFFSET_FRACTION, _MAX_CENTER_OFFSET_FRACTION, 2)
            center_x, center_y = self._interior.center + offset_fractions * self._interior.size * search_scale
            quarter_turns = int(self._rng.integers(2))
            center_builder = self._builder.create_child(center_x, center_y, quarter_turns=quarter_turns)
            builder = center_builder.create_child(0, -model.depth_m / 2)
            footprint = builder.transform_footprint(x_range, (0, model.depth_m))
            if self._try_reserve_floor(footprint, footprint.add_margin(_PASSAGE_WIDTH_M)):
                model.add_geometry(builder, self._rng)
                return True
        return False

    def _try_reserve_floor(self, footprint: Rect, clearance_region: Rect) -> bool:
        """Reserve both regions if they are free. Clearance regions may overlap each other, but no other footprint."""
        if not self._interior.contains_rect(clearance_region):
            return False
        if any(clearance_region.overlaps_rect(other) for other in self._footprints):
            return False
        if any(footprint.overlaps_rect(other) for other in self._clearance_regions):
            return False
        self._footprints.append(footprint)
        self._clearance_regions.append(clearance_region)
        return True


def _compute_door_passages(walls: list[Wall]) -> list[Rect]:
    """Return the floor region in front of each door, and L-shaped passages between consecutive doors."""
    passages = []
    waypoints_m = []
    for wall in walls:
        for doorway in wall.doorways:
            x_range = (doorway.x_min - _DOOR_SIDE_CLEARANCE_M, doorway.x_max + _DOOR_SIDE_CLEARANCE_M)
            passages.append(wall.builder.transform_footprint(x_range, (0, _DOOR_FRONT_CLEARANCE_M)))
            waypoints_m.append(wall.builder.transform_point(doorway.center[0], _DOOR_WAYPOINT_DISTANCE_M, 0))
    for (start_x, start_y, _), (end_x, end_y, _) in pairwise(waypoints_m):
        x_segment = Rect(min(start_x, end_x), start_y, max(start_x, end_x), start_y)
        y_segment = Rect(end_x, min(start_y, end_y), end_x, max(start_y, end_y))
        passages.append(x_segment.add_margin(_PASSAGE_WIDTH_M / 2))
        passages.append(y_segment.add_margin(_PASSAGE_WIDTH_M / 2))
    return passages
