"""Trees, cars and street fixtures. Each is centered on the builder's origin, and its coordinates are in metres."""

from numpy.random import Generator

from wandersplat.datasets.generated.geometry import center_interval
from wandersplat.datasets.generated.materials import create_material, create_speckled_material
from wandersplat.datasets.generated.scene_builder import QUARTER_TURN_RAD, Face, SceneBuilder, Shape, sample_choice

WINDOW_GLASS = create_material("27384a", "55728c", density=150)

_CAST_IRON = create_material("26302c", density=500)
_LANTERN_GLASS = create_material("fff2c8", density=500, emission=1)
_BIN_PAINT = create_material("2f6a45", density=500)
_POST_BOX_PAINT = create_material("b8231f", density=700)

_BARK = create_speckled_material("3f3226", "66543f", density=400)
_TREE_LEAVES = [
    create_speckled_material("2a5222", "86ad48", density=55),
    create_speckled_material("3d5f1e", "b0b845", density=55),
    create_speckled_material("1f4a2c", "5f9a50", density=55),
]
_LEAF_CLUSTER_COUNT = 10
_LEAF_CLUSTER_MIN_M = (-1.7, -1.2, 3.9, 0.8)  # x, y, z and radius.
_LEAF_CLUSTER_MAX_M = (1.7, 2.0, 6.4, 1.4)

_CAR_PAINTS = [
    create_material(color, density=300)
    for color in ("b02a26", "e8e8e6", "24467e", "9ca2a8", "2a2c30", "d8a52a", "3d6b58")
]
_CAR_GLASS = WINDOW_GLASS._replace(density=300)
_TIRE = create_material("1c1c1e", density=600)
_HUBCAP = create_material("b8bcc0", density=900)
_HEADLIGHT = create_material("fff6dc", density=900, emission=1)
_TAILLIGHT = create_material("c81e1e", density=900, emission=1)
_CAR_HALF_LENGTH_M = 2.1
_CAR_HALF_WIDTH_M = 0.82
_TIRE_RADIUS_M = 0.32
_HUBCAP_RADIUS_M = 0.19


def add_street_tree(builder: SceneBuilder, rng: Generator) -> None:
    """Add a tree with a crown of random leaf clusters. Only its trunk is an obstacle."""
    leaf_material = sample_choice(rng, _TREE_LEAVES)
    trunk_radius_m = 0.19
    trunk_range = center_interval(0, trunk_radius_m)
    trunk_z_range = (0, 4.2)
    builder.add_cylinder(0, 0, trunk_z_range, (trunk_radius_m, 0.11), _BARK)
    builder.add_obstacle(trunk_range, trunk_range, trunk_z_range, "tree")
    for _ in range(_LEAF_CLUSTER_COUNT):
        x, y, z, radius_m = rng.uniform(_LEAF_CLUSTER_MIN_M, _LEAF_CLUSTER_MAX_M)
        z_range = center_interval(z, 0.75 * radius_m)
        builder.add_foliage(center_interval(x, radius_m), center_interval(y, radius_m), z_range, leaf_material)
        core_radius_m = 0.5 * radius_m
        core_z_range = center_interval(z, 0.2)
        builder.add_occluder(center_interval(x, core_radius_m), center_interval(y, core_radius_m), core_z_range)


def add_background_tree(builder: SceneBuilder, rng: Generator) -> None:
    """Add a low-density tree for the unreachable background. It is neither an obstacle nor an occluder."""
    crown_radius_m = rng.uniform(3.5, 6.5)
    leaf_material = sample_choice(rng, _TREE_LEAVES)
    leaf_density = rng.uniform(1, 6)
    crown_range = center_interval(0, crown_radius_m)
    crown_z_range = (1, 1 + 2.2 * crown_radius_m)
    builder.add_cylinder(0, 0, (0, crown_radius_m), (0.4, 0.3), _BARK._replace(density=6))
    builder.add_foliage(crown_range, crown_range, crown_z_range, leaf_material._replace(density=leaf_density))


def add_street_lamp(builder: SceneBuilder) -> None:
    """Add a street lamp."""
    pole_radius_m = 0.08
    pole_range = center_interval(0, pole_radius_m)
    builder.add_cylinder(0, 0, (0, 3.6), (pole_radius_m, 0.04), _CAST_IRON)
    builder.add_cylinder(0, 0, (3.6, 3.95), (0.1, 0.2), _LANTERN_GLASS)
    builder.add_cylinder(0, 0, (3.95, 4.12), (0.26, 0.02), _CAST_IRON)  # Cap.
    builder.add_obstacle(pole_range, pole_range, (0, 4.1), "street lamp")


def add_waste_bin(builder: SceneBuilder) -> None:
    """Add a square waste bin."""
    container_range = center_interval(0, 0.24)
    lid_range = center_interval(0, 0.27)
    builder.add_box(container_range, container_range, (0, 0.9), _BIN_PAINT, Face.FRONT | Face.BACK | Face.SIDES)
    builder.add_box(lid_range, lid_range, (0.9, 0.97), _CAST_IRON)
    builder.add_obstacle(lid_range, lid_range, (0, 0.97), "bin")


def add_post_box(builder: SceneBuilder) -> None:
    """Add a cylindrical post box."""
    footprint_range = center_interval(0, 0.25)
    height_m = 1.42
    builder.add_cylinder(0, 0, (0, 0.25), (0.24, 0.24), _CAST_IRON)  # Base.
    builder.add_cylinder(0, 0, (0.25, 1.3), (0.22, 0.22), _POST_BOX_PAINT)
    builder.add_cylinder(0, 0, (1.3, height_m), (0.27, 0.03), _POST_BOX_PAINT)  # Cap.
    builder.add_obstacle(footprint_range, footprint_range, (0, height_m), "post box")


def add_car(builder: SceneBuilder, rng: Generator) -> None:
    """Add a car of a random color that faces +X."""
    paint = sample_choice(rng, _CAR_PAINTS)
    x_range = center_interval(0, _CAR_HALF_LENGTH_M)
    builder.add_rounded_box(x_range, center_interval(0, _CAR_HALF_WIDTH_M), (0.2, 0.98), paint)  # Body.
    builder.add_rounded_box((-1.45, 0.95), center_interval(0, 0.74), (0.75, 1.44), _CAR_GLASS)  # Cabin.
    builder.add_rounded_box((-1.3, 0.8), center_interval(0, 0.62), (1.38, 1.52), paint)  # Roof.
    for side_sign in (-1, 1):
        builder.add_cylinder(-0.25, side_sign * 0.76, (0.92, 1.4), (0.04, 0.04), paint)  # Door pillar.
        for axle_x in (-1.3, 1.3):
            _add_wheel(builder, axle_x, side_sign)
        lamp_y_range = center_interval(side_sign * 0.45, 0.15)
        for lamp_x, lamp_material in ((_CAR_HALF_LENGTH_M, _HEADLIGHT), (-_CAR_HALF_LENGTH_M, _TAILLIGHT)):
            builder.add_rounded_box(center_interval(lamp_x, 0.06), lamp_y_range, (0.62, 0.75), lamp_material)
    builder.add_occluder(center_interval(0, 1.9), center_interval(0, 0.7), (0.15, 0.7))
    builder.add_obstacle(x_range, center_interval(0, 0.9), (0, 1.5), "car")


def _add_wheel(builder: SceneBuilder, axle_x: float, side_sign: int) -> None:
    tread_center_m = (axle_x, side_sign * _CAR_HALF_WIDTH_M, _TIRE_RADIUS_M)
    tread_size_m = (_TIRE_RADIUS_M, _TIRE_RADIUS_M, 0.2)
    builder.add_patch(Shape.CYLINDER, tread_center_m, tread_size_m, _TIRE, tilt_rad=QUARTER_TURN_RAD)

    # The sidewall and the hubcap are nearly planar cones that face outward.
    outer_center_m = (axle_x, side_sign * 0.93, _TIRE_RADIUS_M)
    outward_tilt_rad = -side_sign * QUARTER_TURN_RAD
    sidewall_size_m = (_TIRE_RADIUS_M, _HUBCAP_RADIUS_M, 0.02)
    hubcap_size_m = (_HUBCAP_RADIUS_M, 0.01, 0.02)
    builder.add_patch(Shape.CYLINDER, outer_center_m, sidewall_size_m, _TIRE, tilt_rad=outward_tilt_rad)
    builder.add_patch(Shape.CYLINDER, outer_center_m, hubcap_size_m, _HUBCAP, tilt_rad=outward_tilt_rad)
