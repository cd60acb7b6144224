"""Builds a street along X: a road, sidewalks, hedges and houses, with a park at each end."""

import math

from numpy.random import Generator

from wandersplat.datasets.generated.geometry import Interval, Rect, center_interval
from wandersplat.datasets.generated.materials import (
    UNTILED_CELL_M,
    Material,
    create_material,
    create_speckled_material,
)
from wandersplat.datasets.generated.scene_builder import Face, SceneBuilder, sample_choice
from wandersplat.datasets.generated.street_objects import (
    WINDOW_GLASS,
    add_background_tree,
    add_car,
    add_post_box,
    add_street_lamp,
    add_street_tree,
    add_waste_bin,
)

_GARDEN_DEPTH_M = 1.5
_SIDEWALK_WIDTH_M = 2.2
_CURB_Y_M = _GARDEN_DEPTH_M + _SIDEWALK_WIDTH_M  # Distance from the facades to the road.
_CURB_HEIGHT_M = 0.12
_GROUND_OCCLUDER_Z_RANGE_M = (-0.4, 0)

_MAX_ROAD_SEGMENT_LENGTH_M = 5
# In real captures, road segments with few training views have a few large Gaussians.
_SPARSE_SEGMENT_PERIOD = 7
_SPARSE_SEGMENT_INDICES = (2, 3)
_SPARSE_SEGMENT_DENSITY = 50
_ROAD_DENSITY_FACTOR_RANGE = (0.8, 2.6)
_LANE_MARKING_PERIOD_M = 5
_LANE_MARKING_HALF_WIDTH_M = 0.07

_FIXTURE_SPACING_M = 6
_FIXTURE_OFFSET_RANGE_M = (2, 4)
_FIXTURE_Y_M = _CURB_Y_M - 0.45
_FIXTURE_FUNCTIONS = (add_street_lamp, add_street_lamp, add_waste_bin, add_post_box)  # Half are lamps.

_MIN_ROAD_HALF_WIDTH_FOR_PARKING_M = 2.6
_PARKING_Y_M = _CURB_Y_M + 1.0
_PARKING_END_MARGIN_M = 3
_MAX_FIRST_CAR_X_M = 8
_CAR_SPACING_RANGE_M = (5.5, 16)

_NOMINAL_HOUSE_WIDTH_M = 7.5
_NOMINAL_BAY_WIDTH_M = 2.4  # A bay is one column of windows.
_MIN_BAY_COUNT = 2
_LEVEL_COUNT_RANGE = (2, 5)  # The upper bound is exclusive.
_LEVEL_HEIGHT_M = 3.0
_LEVEL_DENSITY_EXPONENT = 1.3
_DOOR_HALF_WIDTH_M = 0.5
_DOOR_HEIGHT_M = 2.2
_WINDOW_HALF_WIDTH_M = 0.55
_WINDOW_SILL_HEIGHT_M = 0.9
_WINDOW_TOP_M = 2.4
_MULLION_HALF_WIDTH_M = 0.04

_GATE_HALF_WIDTH_M = 0.7
_HEDGE_HEIGHT_RANGE_M = (0.9, 1.4)
_MAX_BUSH_SPACING_M = 0.9
_BUSH_HALF_WIDTH_M = 0.8

_STREET_LENGTH_PER_BACKGROUND_TREE_M = 4
_BACKGROUND_TREE_DISTANCE_RANGE_M = (14, 40)
_PARK_DEPTH_M = 50
_PARK_HEDGE_HEIGHT_M = 1.1
_PARK_TREE_COUNT = 16
_MIN_PARK_TREE_DISTANCE_M = 16

_ASPHALT = create_speckled_material("5c5d61", "6a6b6d", density=520)
_SOIL = create_speckled_material("6a6252", "857c68", density=70)
_GRASS = create_speckled_material("4f7a34", "6a9040", density=2)
_HEDGE_LEAVES = create_speckled_material("1f4220", "5c8c3a", density=200)
_WHITE_PAINT = create_material("f0eee6", density=250)
_PAVING_SLABS = create_material(
    "bdb7aa", "a39e94", density=800, cell_size_m=(0.75, 0.55), row_shift=0.5, seam_brightness=0.6
)
_CURBSTONES = create_material("cfccc4", "b5b2aa", density=500, cell_size_m=(1.0, UNTILED_CELL_M), seam_brightness=0.6)
_FACADE_MATERIALS = [
    create_material("a5573c", "8a4430", density=330, cell_size_m=(0.5, 0.2), row_shift=0.5),
    create_material("c9a878", "b39264", density=260, cell_size_m=(0.6, 0.3), row_shift=0.5, seam_brightness=0.8),
    *(create_material(color, density=70) for color in ("e8dfc8", "c8d4d8", "e0b8a0", "d8c078")),
]
_DOOR_MATERIALS = [
    create_material(color, density=400, cell_size_m=(0.5, 0.74), seam_brightness=0.6)
    for color in ("8c2420", "1f3f66", "24503a", "2a2a2c")
]


def build_street(rng: Generator, length_m: float, width_m: float) -> SceneBuilder:
    """Build a street whose center line runs from the origin along +X.

    Args:
        rng: Source of all random choices.
        length_m: Distance between the two parks.
        width_m: Distance between opposite facades.

    Returns:
        The builder that holds the primitives.
    """
    builder = SceneBuilder()
    road_half_width_m = width_m / 2 - _GARDEN_DEPTH_M - _SIDEWALK_WIDTH_M
    _add_road(builder, rng, length_m, road_half_width_m)

    # In the frame of each side, the facades are at y = 0 and +Y points toward the road.
    right_side_builder = builder.create_child(0, -width_m / 2)
    left_side_builder = builder.create_child(length_m, width_m / 2, quarter_turns=2)
    for side_builder in (right_side_builder, left_side_builder):
        _add_sidewalk(side_builder, rng, length_m)
        _add_houses(side_builder, rng, length_m)
        _add_parked_cars(side_builder, rng, length_m, road_half_width_m)
        _add_trees_behind_houses(side_builder, rng, length_m)

    # In the frame of each park, +Y points away from the street.
    _add_park(builder.create_child(0, 0, quarter_turns=1), rng, width_m)
    _add_park(builder.create_child(length_m, 0, quarter_turns=3), rng, width_m)
    return builder


def _add_road(builder: SceneBuilder, rng: Generator, length_m: float, half_width_m: float) -> None:
    lane_markings = [
        Rect(x + 1, -_LANE_MARKING_HALF_WIDTH_M, x + 3, _LANE_MARKING_HALF_WIDTH_M)
        for x in range(0, int(length_m) - 3, _LANE_MARKING_PERIOD_M)
    ]
    for marking in lane_markings:
        builder.add_horizontal_panel(marking, 0.003, _WHITE_PAINT._replace(density=900))

    segment_count = math.ceil(length_m / _MAX_ROAD_SEGMENT_LENGTH_M)
    for segment_index in range(segment_count):
        is_sparse = segment_index % _SPARSE_SEGMENT_PERIOD in _SPARSE_SEGMENT_INDICES
        density = _SPARSE_SEGMENT_DENSITY if is_sparse else _ASPHALT.density * rng.uniform(*_ROAD_DENSITY_FACTOR_RANGE)
        start_x = segment_index * length_m / segment_count
        end_x = (segment_index + 1) * length_m / segment_count
        # Segments overlap each other and the curbs, so that their edges are opaque.
        segment = Rect(start_x - 0.2, -half_width_m - 0.1, end_x + 0.2, half_width_m + 0.1)
        builder.add_horizontal_panel(segment, 0, _ASPHALT._replace(density=density), holes=lane_markings)

    y_range = center_interval(0, half_width_m)
    builder.add_floor((0, length_m), y_range, (0, 0))
    builder.add_occluder((0, length_m), y_range, _GROUND_OCCLUDER_Z_RANGE_M)


def _add_sidewalk(builder: SceneBuilder, rng: Generator, length_m: float) -> None:
    x_range = (0.0, length_m)
    garden = Rect(0, -0.2, length_m, _GARDEN_DEPTH_M)
    paving = Rect(0, _GARDEN_DEPTH_M - 0.15, length_m, _CURB_Y_M - 0.16)
    curb_y_range = (_CURB_Y_M - 0.18, _CURB_Y_M)
    builder.add_horizontal_panel(garden, _CURB_HEIGHT_M, _SOIL)
    builder.add_horizontal_panel(paving, _CURB_HEIGHT_M, _PAVING_SLABS)
    builder.add_box(x_range, curb_y_range, (0, _CURB_HEIGHT_M), _CURBSTONES, Face.TOP | Face.FRONT)
    builder.add_floor(x_range, (0, _CURB_Y_M), (0, _CURB_HEIGHT_M))
    builder.add_occluder(x_range, (0, _CURB_Y_M), _GROUND_OCCLUDER_Z_RANGE_M)

    # Trees alternate with other fixtures.
    for index in range(int(length_m / _FIXTURE_SPACING_M)):
        x = _FIXTURE_SPACING_M * index + rng.uniform(*_FIXTURE_OFFSET_RANGE_M)
        fixture_builder = builder.create_child(x, _FIXTURE_Y_M, _CURB_HEIGHT_M)
        if index % 2 == 0:
            add_street_tree(fixture_builder, rng)
        else:
            add_fixture = sample_choice(rng, _FIXTURE_FUNCTIONS)
            add_fixture(fixture_builder)


def _add_parked_cars(builder: SceneBuilder, rng: Generator, length_m: float, road_half_width_m: float) -> None:
    # The first position is sampled even without parking, because a seed's scene depends on the sequence of RNG calls.
    x = rng.uniform(_PARKING_END_MARGIN_M, _MAX_FIRST_CAR_X_M)
    if road_half_width_m <= _MIN_ROAD_HALF_WIDTH_FOR_PARKING_M:
        return
    while x < length_m - _PARKING_END_MARGIN_M:
        add_car(builder.create_child(x, _PARKING_Y_M), rng)
        x += rng.uniform(*_CAR_SPACING_RANGE_M)


def _add_trees_behind_houses(builder: SceneBuilder, rng: Generator, length_m: float) -> None:
    for _ in range(round(length_m / _STREET_LENGTH_PER_BACKGROUND_TREE_M)):
        x = rng.uniform(0, length_m)
        y = -rng.uniform(*_BACKGROUND_TREE_DISTANCE_RANGE_M)
        add_background_tree(builder.create_child(x, y), rng)


def _add_houses(builder: SceneBuilder, rng: Generator, length_m: float) -> None:
    house_count = max(1, round(length_m / _NOMINAL_HOUSE_WIDTH_M))
    for house_index in range(house_count):
        house_builder = builder.create_child(house_index * length_m / house_count, 0, _CURB_HEIGHT_M)
        _add_house(house_builder, rng, length_m / house_count)


def _add_house(builder: SceneBuilder, rng: Generator, width_m: float) -> None:
    """Add a house whose facade spans x from 0 to `width_m` and faces +Y, and the hedges in front of it."""
    level_count = int(rng.integers(*_LEVEL_COUNT_RANGE))
    facade_material = sample_choice(rng, _FACADE_MATERIALS)
    bay_count = max(_MIN_BAY_COUNT, round(width_m / _NOMINAL_BAY_WIDTH_M))
    bay_centers_m = [(bay_index + 0.5) * width_m / bay_count for bay_index in range(bay_count)]
    door_bay_index = int(rng.integers(bay_count))
    for level_index in range(level_count):
        _add_facade_level(builder, rng, width_m, level_index, facade_material, bay_centers_m, door_bay_index)

    x_range = (0, width_m)
    height_m = level_count * _LEVEL_HEIGHT_M
    # A side wall is visible only above the neighboring house, which has at least two levels.
    side_wall_z_range = (2 * _LEVEL_HEIGHT_M - 0.5, height_m)
    builder.add_box(x_range, (-8, 0), side_wall_z_range, facade_material._replace(density=6), Face.SIDES)
    cornice_z_range = (height_m - 0.05, height_m + 0.3)
    builder.add_box(x_range, (-0.1, 0.3), cornice_z_range, _WHITE_PAINT._replace(density=50), Face.BOTTOM | Face.FRONT)
    builder.add_occluder(x_range, (-1, 0), (0, height_m))
    builder.add_obstacle(x_range, (-0.3, 0), (-_CURB_HEIGHT_M, height_m))

    door_x = bay_centers_m[door_bay_index]
    builder.add_labelled_box(center_interval(door_x, _DOOR_HALF_WIDTH_M), (-0.1, 0), (0, _DOOR_HEIGHT_M), "front door")
    gate_x_min, gate_x_max = center_interval(door_x, _GATE_HALF_WIDTH_M)
    for hedge_x_range in ((0, gate_x_min), (gate_x_max, width_m)):
        _add_hedge(builder, hedge_x_range, height_m=rng.uniform(*_HEDGE_HEIGHT_RANGE_M))


def _add_facade_level(
    builder: SceneBuilder,
    rng: Generator,
    width_m: float,
    level_index: int,
    facade_material: Material,
    bay_centers_m: list[float],
    door_bay_index: int,
) -> None:
    """Add the wall and windows of one floor level. At level 0, the bay `door_bay_index` has a door."""
    floor_z = level_index * _LEVEL_HEIGHT_M
    # Real captures are taken at eye height, so upper levels have fewer Gaussians.
    density_factor = 1 / (1 + level_index) ** _LEVEL_DENSITY_EXPONENT
    frame_material = _scale_density(_WHITE_PAINT, density_factor)

    wall_holes = []
    for bay_index, center_x in enumerate(bay_centers_m):
        if level_index == 0 and bay_index == door_bay_index:
            opening = Rect(center_x - _DOOR_HALF_WIDTH_M, 0, center_x + _DOOR_HALF_WIDTH_M, _DOOR_HEIGHT_M)
            panes = [opening]
            pane_material = sample_choice(rng, _DOOR_MATERIALS)
        else:
            x_min, x_max = center_interval(center_x, _WINDOW_HALF_WIDTH_M)
            opening = Rect(x_min, floor_z + _WINDOW_SILL_HEIGHT_M, x_max, floor_z + _WINDOW_TOP_M)
            left_pane = opening._replace(x_max=center_x - _MULLION_HALF_WIDTH_M)
            right_pane = opening._replace(x_min=center_x + _MULLION_HALF_WIDTH_M)
            panes = [left_pane, right_pane]
            pane_material = _scale_density(WINDOW_GLASS, density_factor)
        for pane in panes:
            builder.add_vertical_panel(pane, 0, pane_material)
        builder.add_vertical_panel(opening.add_margin(0.12), 0.03, frame_material, holes=panes)
        wall_holes.append(opening.add_margin(0.08))

    wall = Rect(-0.1, floor_z - 0.2, width_m + 0.1, floor_z + _LEVEL_HEIGHT_M)
    builder.add_vertical_panel(wall, 0, _scale_density(facade_material, density_factor), wall_holes)


def _scale_density(material: Material, factor: float) -> Material:
    return material._replace(density=material.density * factor)


def _add_hedge(builder: SceneBuilder, x_range: Interval, height_m: float) -> None:
    """Add a row of bushes. Its obstacle fills the garden, from y = 0 to the sidewalk."""
    x_min, x_max = x_range
    length_m = x_max - x_min
    bush_count = math.ceil(length_m / _MAX_BUSH_SPACING_M)
    for bush_index in range(bush_count):
        center_x = x_min + (bush_index + 0.5) * length_m / bush_count
        bush_x_range = (max(x_min, center_x - _BUSH_HALF_WIDTH_M), min(x_max, center_x + _BUSH_HALF_WIDTH_M))
        builder.add_foliage(bush_x_range, (0.5, _GARDEN_DEPTH_M), (-0.1, height_m), _HEDGE_LEAVES)
    builder.add_occluder(x_range, (0.7, _GARDEN_DEPTH_M - 0.2), (0, height_m - 0.3))
    builder.add_obstacle(x_range, (0, _GARDEN_DEPTH_M), (0, height_m), "hedge")


def _add_park(builder: SceneBuilder, rng: Generator, street_width_m: float) -> None:
    """Add a lawn with trees, and a hedge that separates it from the street."""
    hedge_builder = builder.create_child(0, _GARDEN_DEPTH_M, quarter_turns=2)
    _add_hedge(hedge_builder, center_interval(0, street_width_m / 2), _PARK_HEDGE_HEIGHT_M)
    lawn_half_width_m = street_width_m + 15
    builder.add_horizontal_panel(Rect(-lawn_half_width_m, 0, lawn_half_width_m, _PARK_DEPTH_M), 0, _GRASS)
    max_tree_x = street_width_m + 10
    for _ in range(_PARK_TREE_COUNT):
        x = rng.uniform(-max_tree_x, max_tree_x)
        y = rng.uniform(_MIN_PARK_TREE_DISTANCE_M, _PARK_DEPTH_M)
        add_background_tree(builder.create_child(x, y), rng)
