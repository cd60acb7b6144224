"""Furniture models. Each faces +Y with the center of its rear edge at the origin, and its coordinates are in metres."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.random import Generator

from wandersplat.datasets.generated.furniture_parts import (
    ACCENT_MATERIALS,
    DARK_METAL,
    DARK_WOOD,
    FABRICS,
    LAMPSHADE,
    LEAVES,
    STEEL,
    WHITE_FINISH,
    WOODS,
    add_cabinet,
    add_chair,
    add_table,
    add_table_lamp,
    add_upholstered_seating,
    add_vase,
)
from wandersplat.datasets.generated.geometry import Rect, center_interval
from wandersplat.datasets.generated.materials import UNTILED_CELL_M, Pattern, create_material
from wandersplat.datasets.generated.scene_builder import Face, SceneBuilder, sample_choice

_BOOK_WIDTH_M = 0.05
_BOOK_GROUPS_PER_SHELF = 3
_SHELF_COUNT = 6  # Includes the top of the bookshelf.
_SHELF_SPACING_M = 0.38
_MAX_VISIBLE_SHELF_TOP_M = 1.2  # Cameras see the bottom face of a higher shelf.

_BOOKS = create_material(
    "000000", density=3200, pattern=Pattern.BOOKS, cell_size_m=(_BOOK_WIDTH_M, UNTILED_CELL_M), seam_brightness=0.7
)
_MONITOR_SCREEN = create_material("1d3557", "457b9d", density=2400, emission=1)
_TELEVISION_SCREEN = create_material("15171c", density=1600)
_KITCHEN_CABINET_FINISHES = [create_material(color) for color in ("5c7f8c", "e6e2d6", "6f8a6a", "38465a")]
_COUNTERTOP_SURFACE = create_material("c49c69")
_COUNTERTOP_EDGE = create_material("b8905f")
_BACKSPLASH_TILES = create_material(
    "f4f1e8", "dfe6e2", density=1600, cell_size_m=(0.24, 0.135), row_shift=0.5, seam_brightness=0.7
)
_RED_ENAMEL = create_material("b3402f", density=3200)
_CERAMIC = WHITE_FINISH._replace(density=3200)
_WATER = create_material("9cc8d4")
_PLANT_POT_FINISHES = [create_material(color, density=2400) for color in ("b5643c", "e5e0d5", "3c4650")]


class FurnitureModel(NamedTuple):
    """A furniture model and the space that its placement reserves.

    Attributes:
        add_geometry: Adds one randomized instance at the origin of a builder.
        width_m: Extent along X.
        depth_m: Extent along Y.
        height_m: Extent along Z.
        occludes_wall: Whether it hides the wall behind it and the floor below it, which then have no Gaussians.
    """

    add_geometry: Callable[[SceneBuilder, Generator], None]
    width_m: float
    depth_m: float
    height_m: float
    occludes_wall: bool = False


def _add_sofa(builder: SceneBuilder, rng: Generator) -> None:
    add_upholstered_seating(builder, rng, seat_count=3, label="sofa")


def _add_armchair(builder: SceneBuilder, rng: Generator) -> None:
    add_upholstered_seating(builder, rng, seat_count=1, label="armchair")


def _add_coffee_table(builder: SceneBuilder, rng: Generator) -> None:
    height_m = 0.42
    add_table(builder, center_interval(0, 0.5), (0, 0.55), height_m, sample_choice(rng, WOODS), "coffee table")
    add_vase(builder.create_child(0.2, 0.28, height_m), rng)


def _add_dining_set(builder: SceneBuilder, rng: Generator) -> None:
    wood = sample_choice(rng, WOODS)
    seat_material = sample_choice(rng, FABRICS)
    depth_m = 1.7
    table_height_m = 0.75
    max_chair_offset_m = 0.1
    add_table(builder, center_interval(0, 0.75), (0.4, 1.3), table_height_m, wood, "dining table")
    add_vase(builder.create_child(0, depth_m / 2, table_height_m), rng)
    for chair_x in (-0.36, 0.36):
        rear_chair_y = rng.uniform(0, max_chair_offset_m)
        front_chair_y = depth_m - rng.uniform(0, max_chair_offset_m)
        add_chair(builder.create_child(chair_x, rear_chair_y), wood, seat_material)
        add_chair(builder.create_child(chair_x, front_chair_y, quarter_turns=2), wood, seat_material)


def _add_desk(builder: SceneBuilder, rng: Generator) -> None:
    wood = sample_choice(rng, WOODS)
    height_m = 0.74
    add_table(builder, center_interval(0, 0.7), (0, 0.65), height_m, wood, "desk")
    builder.add_cylinder(0, 0.2, (height_m, 0.88), (0.06, 0.015), DARK_METAL)  # Monitor stand.
    builder.add_vertical_panel(Rect(-0.28, 0.87, 0.28, 1.2), 0.22, _MONITOR_SCREEN)
    add_table_lamp(builder.create_child(0.52, 0.22, height_m))
    add_chair(builder.create_child(0, 1.0, quarter_turns=2), wood, sample_choice(rng, FABRICS))


def _add_bed(builder: SceneBuilder, rng: Generator) -> None:
    wood = sample_choice(rng, WOODS)
    bedding_material = sample_choice(rng, ACCENT_MATERIALS)
    quilt_material = sample_choice(rng, FABRICS)._replace(cell_size_m=(0.4, 0.36), seam_brightness=0.75)
    x_range = center_interval(0, 0.8)
    mattress_x_range = center_interval(0, 0.77)
    length_m = 2.05
    headboard_height_m = 1.05
    builder.add_box(x_range, (0, 0.08), (0.3, headboard_height_m), wood, Face.TOP | Face.FRONT | Face.SIDES)
    builder.add_box(x_range, (0.08, length_m), (0.05, 0.32), wood, Face.FRONT | Face.SIDES)  # Frame.
    builder.add_box(mattress_x_range, (0.08, 0.75), (0.32, 0.52), WHITE_FINISH, Face.TOP | Face.SIDES)
    builder.add_box(x_range, (0.75, 0.98), (0.3, 0.56), bedding_material, Face.TOP | Face.SIDES)
    builder.add_box(x_range, (0.98, length_m), (0.32, 0.56), quilt_material, Face.TOP | Face.FRONT | Face.SIDES)
    builder.add_obstacle(x_range, (0, length_m), (0, headboard_height_m), "bed")

    table_depth_m = 0.38
    table_height_m = 0.5
    for side_sign in (-1, 1):
        pillow_x_range = center_interval(side_sign * 0.38, 0.32)
        builder.add_rounded_box(pillow_x_range, (0.14, 0.56), (0.52, 0.7), WHITE_FINISH)
        table_x = side_sign * 1.06
        table_x_range = center_interval(table_x, 0.2)
        add_cabinet(builder, table_x_range, table_depth_m, (0.03, table_height_m), wood, column_count=1, row_count=2)
        add_table_lamp(builder.create_child(table_x, 0.2, table_height_m))
        builder.add_obstacle(table_x_range, (0, table_depth_m), (0, table_height_m), "bedside table")


def _add_wardrobe(builder: SceneBuilder, rng: Generator) -> None:
    material = sample_choice(rng, [*WOODS, WHITE_FINISH])._replace(density=700)
    x_range = center_interval(0, 0.75)
    depth_m = 0.55
    z_range = (0, 2.05)
    add_cabinet(builder, x_range, depth_m, z_range, material, column_count=3)
    builder.add_obstacle(x_range, (0, depth_m), z_range, "wardrobe")


def _add_sideboard(builder: SceneBuilder, rng: Generator) -> None:
    x_range = center_interval(0, 0.6)
    depth_m = 0.4
    height_m = 0.85
    add_cabinet(builder, x_range, depth_m, (0, height_m), sample_choice(rng, WOODS), column_count=2, row_count=3)
    add_vase(builder.create_child(-0.35, 0.22, height_m), rng)
    add_table_lamp(builder.create_child(0.35, 0.22, height_m))
    builder.add_obstacle(x_range, (0, depth_m), (0, height_m), "chest of drawers")


def _add_television(builder: SceneBuilder, rng: Generator) -> None:
    x_range = center_interval(0, 0.8)
    depth_m = 0.4
    cabinet_height_m = 0.45
    height_m = 1.22
    add_cabinet(builder, x_range, depth_m, (0, cabinet_height_m), sample_choice(rng, WOODS), column_count=3)
    builder.add_cylinder(0, 0.26, (cabinet_height_m, 0.56), (0.12, 0.03), DARK_METAL)  # Screen stand.
    screen_faces = Face.TOP | Face.FRONT | Face.SIDES
    builder.add_box(center_interval(0, 0.58), (0.25, 0.28), (0.55, height_m), _TELEVISION_SCREEN, screen_faces)
    builder.add_obstacle(x_range, (0, depth_m), (0, height_m), "television")


def _add_bookshelf(builder: SceneBuilder, rng: Generator) -> None:
    wood = sample_choice(rng, WOODS)
    x_range = center_interval(0, 0.55)
    depth_m = 0.32
    height_m = 1.95
    builder.add_box(x_range, (0, depth_m), (0, height_m), wood, Face.SIDES)
    for side_sign in (-1, 1):
        side_panel_x_range = center_interval(side_sign * 0.53, 0.02)
        builder.add_box(side_panel_x_range, (0.3, depth_m), (0, height_m), wood, Face.FRONT)
    for shelf_index in range(_SHELF_COUNT):
        shelf_z = 0.05 + _SHELF_SPACING_M * shelf_index
        horizontal_face = Face.TOP if shelf_z < _MAX_VISIBLE_SHELF_TOP_M else Face.BOTTOM
        builder.add_box(x_range, (0.02, depth_m), (shelf_z - 0.04, shelf_z), wood, horizontal_face | Face.FRONT)
        if shelf_index < _SHELF_COUNT - 1:
            _add_books(builder, rng, shelf_z)
    back_panel = Rect(x_range[0], 0, x_range[1], height_m)
    builder.add_vertical_panel(back_panel, 0.02, wood._replace(density=500))
    builder.add_obstacle(x_range, (0, depth_m), (0, height_m), "bookshelf")


def _add_books(builder: SceneBuilder, rng: Generator, shelf_z: float) -> None:
    shelf_half_width_m = 0.5
    start_x = rng.uniform(-shelf_half_width_m, -0.3)
    for _ in range(_BOOK_GROUPS_PER_SHELF):
        book_count = int(rng.integers(4, 8))
        book_height_m = rng.uniform(0.2, 0.3)
        end_x = min(start_x + _BOOK_WIDTH_M * book_count, shelf_half_width_m)
        builder.add_vertical_panel(Rect(start_x, shelf_z, end_x, shelf_z + book_height_m), 0.28, _BOOKS)
        start_x = end_x


def _add_kitchen_counter(builder: SceneBuilder, rng: Generator) -> None:
    cabinet_finish = sample_choice(rng, _KITCHEN_CABINET_FINISHES)
    x_range = center_interval(0, 1.2)
    depth_m = 0.62
    base_cabinet_top_z = 0.86
    countertop_z = 0.91
    wall_cabinet_bottom_z = 1.45
    height_m = 2.15
    add_cabinet(builder, x_range, 0.58, (0, base_cabinet_top_z), cabinet_finish, column_count=4)
    countertop_z_range = (base_cabinet_top_z, countertop_z)
    builder.add_box(x_range, (0, depth_m), countertop_z_range, _COUNTERTOP_EDGE, Face.FRONT | Face.SIDES)

    countertop = Rect(x_range[0], 0, x_range[1], depth_m)
    cooktop = Rect(0.35, 0.1, 0.95, 0.54)
    sink = Rect(-0.85, 0.14, -0.35, 0.52)
    builder.add_horizontal_panel(countertop, countertop_z, _COUNTERTOP_SURFACE, holes=[cooktop, sink])
    builder.add_horizontal_panel(cooktop, countertop_z, DARK_METAL)
    builder.add_horizontal_panel(sink, 0.9, STEEL)
    builder.add_cylinder(-0.6, 0.12, (countertop_z, 1.2), (0.016, 0.016), STEEL)  # Faucet.
    builder.add_cylinder(0.62, 0.32, (0.92, 1.06), (0.11, 0.11), _RED_ENAMEL)  # Cooking pot.

    backsplash = Rect(x_range[0], countertop_z, x_range[1], wall_cabinet_bottom_z)
    builder.add_vertical_panel(backsplash, 0.0, _BACKSPLASH_TILES)
    add_cabinet(builder, x_range, 0.34, (wall_cabinet_bottom_z, height_m), cabinet_finish, column_count=4)
    builder.add_obstacle(x_range, (0, depth_m), (0, height_m), "kitchen counter")


def _add_fridge(builder: SceneBuilder, rng: Generator) -> None:
    x_range = center_interval(0, 0.33)
    depth_m = 0.62
    z_range = (0, 1.85)
    add_cabinet(builder, x_range, depth_m, z_range, STEEL, column_count=1, row_count=2)
    builder.add_obstacle(x_range, (0, depth_m), z_range, "fridge")


def _add_bathtub(builder: SceneBuilder, rng: Generator) -> None:
    rim = Rect(-0.85, 0, 0.85, 0.75)
    water_surface = Rect(-0.76, 0.09, 0.76, 0.66)
    height_m = 0.56
    builder.add_box(rim.x_range, rim.y_range, (0, height_m), WHITE_FINISH, Face.FRONT | Face.SIDES)
    builder.add_horizontal_panel(rim, height_m, WHITE_FINISH, holes=[water_surface])
    builder.add_horizontal_panel(water_surface, 0.53, _WATER)
    builder.add_cylinder(0.5, 0.06, (height_m, 0.78), (0.018, 0.018), STEEL)  # Faucet.
    builder.add_obstacle(rim.x_range, rim.y_range, (0, height_m), "bath")


def _add_washbasin(builder: SceneBuilder, rng: Generator) -> None:
    x_range = center_interval(0, 0.4)
    depth_m = 0.45
    cabinet_height_m = 0.78
    basin_top_z = 0.92
    add_cabinet(builder, x_range, depth_m, (0, cabinet_height_m), sample_choice(rng, WOODS), column_count=2)
    builder.add_cylinder(0, 0.26, (cabinet_height_m, basin_top_z), (0.12, 0.19), _CERAMIC)
    builder.add_cylinder(0, 0.06, (cabinet_height_m, 1.05), (0.016, 0.016), STEEL)  # Faucet.
    builder.add_obstacle(x_range, (0, depth_m), (0, basin_top_z), "washbasin")


def _add_plant(builder: SceneBuilder, rng: Generator) -> None:
    center_y = 0.35
    pot_z_range = (0, 0.36)
    builder.add_cylinder(0, center_y, pot_z_range, (0.13, 0.19), sample_choice(rng, _PLANT_POT_FINISHES))
    builder.add_cylinder(0, center_y, (0.3, 1.0), (0.018, 0.012), DARK_WOOD)  # Stem.
    builder.add_occluder(center_interval(0, 0.15), center_interval(center_y, 0.15), pot_z_range)
    for cluster_z in (0.65, 0.85, 1.05, 1.2, 1.38):
        offset_x_m, offset_y_m = rng.uniform(-0.13, 0.13, 2)
        cluster_x_range = center_interval(offset_x_m, 0.2)
        cluster_y_range = center_interval(center_y + offset_y_m, 0.2)
        builder.add_foliage(cluster_x_range, cluster_y_range, center_interval(cluster_z, 0.15), LEAVES)
    builder.add_obstacle(center_interval(0, 0.28), center_interval(center_y, 0.28), (0, 1.5), "plant")


def _add_floor_lamp(builder: SceneBuilder, rng: Generator) -> None:
    center_y = 0.3
    pole_top_z = 1.35
    height_m = 1.66
    builder.add_cylinder(0, center_y, (0.01, 0.05), (0.15, 0.02), DARK_METAL)  # Base.
    builder.add_cylinder(0, center_y, (0.03, pole_top_z), (0.014, 0.014), DARK_METAL)
    builder.add_cylinder(0, center_y, (pole_top_z, height_m), (0.21, 0.14), LAMPSHADE)
    builder.add_obstacle(center_interval(0, 0.18), center_interval(center_y, 0.18), (0, height_m), "floor lamp")


SOFA = FurnitureModel(_add_sofa, width_m=2.3, depth_m=0.9, height_m=0.9)
ARMCHAIR = FurnitureModel(_add_armchair, width_m=1.05, depth_m=0.9, height_m=0.9)
COFFEE_TABLE = FurnitureModel(_add_coffee_table, width_m=1.0, depth_m=0.55, height_m=0.85)
DINING_SET = FurnitureModel(_add_dining_set, width_m=1.5, depth_m=1.7, height_m=1.2)
DESK = FurnitureModel(_add_desk, width_m=1.4, depth_m=1.0, height_m=1.2)
BED = FurnitureModel(_add_bed, width_m=2.55, depth_m=2.05, height_m=1.05)
WARDROBE = FurnitureModel(_add_wardrobe, width_m=1.5, depth_m=0.55, height_m=2.05, occludes_wall=True)
SIDEBOARD = FurnitureModel(_add_sideboard, width_m=1.2, depth_m=0.4, height_m=0.85, occludes_wall=True)
TELEVISION = FurnitureModel(_add_television, width_m=1.6, depth_m=0.4, height_m=1.25)
BOOKSHELF = FurnitureModel(_add_bookshelf, width_m=1.1, depth_m=0.32, height_m=1.95, occludes_wall=True)
KITCHEN_COUNTER = FurnitureModel(_add_kitchen_counter, width_m=2.4, depth_m=0.62, height_m=2.15, occludes_wall=True)
FRIDGE = FurnitureModel(_add_fridge, width_m=0.66, depth_m=0.62, height_m=1.85, occludes_wall=True)
BATHTUB = FurnitureModel(_add_bathtub, width_m=1.7, depth_m=0.75, height_m=0.56, occludes_wall=True)
WASHBASIN = FurnitureModel(_add_washbasin, width_m=0.8, depth_m=0.45, height_m=0.78, occludes_wall=True)
PLANT = FurnitureModel(_add_plant, width_m=0.7, depth_m=0.7, height_m=1.55)
FLOOR_LAMP = FurnitureModel(_add_floor_lamp, width_m=0.5, depth_m=0.55, height_m=1.7)
