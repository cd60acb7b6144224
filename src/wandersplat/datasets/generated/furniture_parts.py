"""Materials and parts that several furniture models use. Coordinates are metres in the builder's local frame."""

from numpy.random import Generator

from wandersplat.datasets.generated.geometry import Interval, Rect, center_interval, compute_length
from wandersplat.datasets.generated.materials import Material, create_material, create_speckled_material
from wandersplat.datasets.generated.scene_builder import Face, SceneBuilder, sample_choice

DARK_WOOD = create_material("5e3d28")
LIGHT_WOOD = create_material("b98d5c")
WOODS = [create_material("8a5a36"), DARK_WOOD, LIGHT_WOOD, create_material("74492e")]
FABRICS = [create_material(color) for color in ("3f6480", "a5523c", "4f7460", "6d7078", "c39a45", "6b4a68")]
ACCENT_MATERIALS = [create_material(color, density=2200) for color in ("e8c468", "e9e2d2", "d0704e", "8fb3b8")]
WHITE_FINISH = create_material("f2f0ea", density=1000)
DARK_METAL = create_material("2e2f33", density=2400)
STEEL = create_material("b4b9bd")
LAMPSHADE = create_material("ffe9b8", density=2400, emission=1)
LEAVES = create_speckled_material("24512a", "6ea24a", density=2600)

_LEG_TAPER = 0.7  # Bottom radius divided by top radius.
_TABLETOP_THICKNESS_M = 0.05
_MIN_WALL_CABINET_Z_M = 1  # A cabinet above this height shows its bottom face, and not its top face.
_SEAT_WIDTH_M = 0.62


def add_legs(
    builder: SceneBuilder, x_range: Interval, y_range: Interval, height_m: float, material: Material, radius_m: float
) -> None:
    """Add four tapered legs with the top radius `radius_m`, inside the corners of a footprint."""
    inset_m = 2 * radius_m
    for x in (x_range[0] + inset_m, x_range[1] - inset_m):
        for y in (y_range[0] + inset_m, y_range[1] - inset_m):
            builder.add_cylinder(x, y, (0, height_m), (_LEG_TAPER * radius_m, radius_m), material)


def add_table(
    builder: SceneBuilder, x_range: Interval, y_range: Interval, height_m: float, wood: Material, label: str
) -> None:
    """Add a table with the footprint `x_range` by `y_range`, as an obstacle of the category `label`."""
    leg_height_m = height_m - _TABLETOP_THICKNESS_M
    builder.add_box(x_range, y_range, (leg_height_m, height_m), wood)
    add_legs(builder, x_range, y_range, leg_height_m, wood, radius_m=0.03)
    builder.add_obstacle(x_range, y_range, (0, height_m), label)


def add_chair(builder: SceneBuilder, wood: Material, seat_material: Material) -> None:
    """Add a chair that faces +Y, with the center of its rear edge at the origin."""
    x_range = center_interval(0, 0.21)
    y_range = (0, 0.42)
    leg_height_m = 0.42
    height_m = 0.9
    add_legs(builder, x_range, y_range, leg_height_m, wood, radius_m=0.02)
    builder.add_rounded_box(x_range, y_range, (0.41, 0.48), seat_material)
    builder.add_occluder(x_range, y_range, (leg_height_m, 0.47))
    builder.add_box(x_range, (0.02, 0.05), (0.68, height_m), wood, Face.TOP | Face.FRONT | Face.BACK)  # Backrest.
    for post_x in (-0.18, 0.18):
        builder.add_cylinder(post_x, 0.035, (leg_height_m, 0.7), (0.018, 0.018), wood)
    builder.add_obstacle(x_range, y_range, (0, height_m), "chair")


def add_upholstered_seating(builder: SceneBuilder, rng: Generator, seat_count: int, label: str) -> None:
    """Add a sofa or armchair with `seat_count` seats that faces +Y, as an obstacle of the category `label`."""
    fabric = sample_choice(rng, FABRICS)
    inner_half_width_m = _SEAT_WIDTH_M / 2 * seat_count
    x_range = center_interval(0, inner_half_width_m + 0.2)
    depth_m = 0.9
    height_m = 0.88

    base_x_range = (x_range[0] + 0.04, x_range[1] - 0.04)
    builder.add_box(base_x_range, (0.04, 0.84), (0.07, 0.3), fabric, Face.FRONT | Face.BACK | Face.SIDES)
    add_legs(builder, x_range, (0.03, 0.85), 0.08, DARK_METAL, radius_m=0.025)
    backrest_x_range = center_interval(0, inner_half_width_m)
    builder.add_box(backrest_x_range, (0.02, 0.16), (0.3, 0.76), fabric, Face.TOP | Face.BACK | Face.SIDES)
    for side_sign in (-1, 1):
        armrest_x_range = center_interval(side_sign * (inner_half_width_m + 0.09), 0.11)
        builder.add_rounded_box(armrest_x_range, (0, depth_m), (0.15, 0.64), fabric)
    for seat_index in range(seat_count):
        seat_x_range = center_interval(_SEAT_WIDTH_M * (seat_index + 0.5) - inner_half_width_m, 0.32)
        builder.add_rounded_box(seat_x_range, (0.2, depth_m), (0.28, 0.47), fabric)  # Seat cushion.
        builder.add_rounded_box(seat_x_range, (0.1, 0.34), (0.42, height_m), fabric)  # Back cushion.
    if seat_count > 1:
        for side_sign in (-1, 1):
            pillow_x_range = center_interval(side_sign * (inner_half_width_m - 0.24), 0.19)
            builder.add_rounded_box(pillow_x_range, (0.36, 0.5), (0.47, 0.8), sample_choice(rng, ACCENT_MATERIALS))
    builder.add_obstacle(x_range, (0, depth_m), (0, height_m), label)


def add_cabinet(
    builder: SceneBuilder,
    x_range: Interval,
    depth_m: float,
    z_range: Interval,
    material: Material,
    *,
    column_count: int,
    row_count: int = 1,
) -> None:
    """Add a cabinet from y = 0 to `depth_m`, whose front is a grid of doors with handles. It is not an obstacle."""
    door_width_m = compute_length(x_range) / column_count
    door_height_m = compute_length(z_range) / row_count
    horizontal_face = Face.TOP if z_range[0] < _MIN_WALL_CABINET_Z_M else Face.BOTTOM
    builder.add_box(x_range, (0, depth_m), z_range, material, horizontal_face | Face.SIDES)
    door_material = material._replace(cell_size_m=(door_width_m, door_height_m), seam_brightness=0.4)
    builder.add_vertical_panel(Rect(x_range[0], z_range[0], x_range[1], z_range[1]), depth_m, door_material)
    for column in range(column_count):
        for row in range(row_count):
            handle_x_range = center_interval(x_range[0] + (column + 0.5) * door_width_m, 0.07)
            handle_z_range = center_interval(z_range[0] + (row + 0.55) * door_height_m, 0.009)
            builder.add_box(handle_x_range, (depth_m, depth_m + 0.03), handle_z_range, DARK_METAL, Face.FRONT)


def add_table_lamp(builder: SceneBuilder) -> None:
    """Add a table lamp whose base is at the origin."""
    builder.add_cylinder(0, 0, (0, 0.22), (0.06, 0.02), DARK_METAL)
    builder.add_cylinder(0, 0, (0.22, 0.42), (0.14, 0.09), LAMPSHADE)


def add_ceiling_lamp(builder: SceneBuilder) -> None:
    """Add a pendant lamp that hangs from the origin."""
    builder.add_cylinder(0, 0, (-0.3, 0), (0.008, 0.008), DARK_METAL)
    builder.add_cylinder(0, 0, (-0.5, -0.3), (0.24, 0.07), LAMPSHADE)


def add_vase(builder: SceneBuilder, rng: Generator) -> None:
    """Add a vase with leaves, whose base is at the origin."""
    builder.add_cylinder(0, 0, (0, 0.2), (0.065, 0.04), sample_choice(rng, ACCENT_MATERIALS))
    leaf_range = center_interval(0, 0.13)
    builder.add_foliage(leaf_range, leaf_range, (0.18, 0.44), LEAVES)
