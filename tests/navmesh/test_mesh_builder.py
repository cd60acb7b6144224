import numpy as np
import pytest
from navmesh.colliders import (
    compute_path_length,
    create_box,
    create_floor,
    create_house,
    create_stairs,
    create_wall,
    follow_path,
    merge_meshes,
    rotate_points,
    simulate_scan,
)

from wandersplat.navmesh import Body, Ground
from wandersplat.utils.errors import InputError

YAW_ANGLES_DEG = [0, 14, 45, 117]
HOUSE_OFFSET_M = np.array([-40, 25, -1.1])


def is_traversable(meshes, yaw_deg, end_z=0.0, is_scanned=False, **options):
    """Return whether x = 1 and x = 7 are connected in a scene of 8 x 3 m. Both ends must be walkable."""
    vertices, triangles = merge_meshes(*meshes)
    mesh = (rotate_points(vertices, yaw_deg), triangles)
    if is_scanned:
        mesh = simulate_scan(mesh, seed=yaw_deg)
    ground = Ground.from_mesh(*mesh, **options)
    _, nodes = ground.snap_points(rotate_points([[1, 1.5, 0], [7, 1.5, end_z]], yaw_deg), max_shift_m=0)
    assert (nodes >= 0).all()
    start_region, end_region = ground.get_regions(nodes)
    return start_region == end_region


def create_doorway(width):
    return create_floor(0, 8, 0, 3), create_wall((4, 0), (4, 1.21)), create_wall((4, 1.21 + width), (4, 3))


def create_step(rise, run=0.0):
    return create_floor(0, 3, 0, 3), create_floor(3, 3 + run, 0, 3, 0, rise), create_floor(3 + run, 8, 0, 3, rise)


def create_trench(width):
    return create_floor(0, 4, 0, 3), create_floor(4 + width, 8, 0, 3)


def transform_to_world(house_points):
    return rotate_points(house_points, 14, tilt_deg=1.6) + HOUSE_OFFSET_M


@pytest.fixture(scope="module", params=["clean", "scanned"])
def house_ground(request):
    """The ground of the house, rotated, tilted and translated. The scanned variant has holes in its floor."""
    vertices, triangles = create_house()
    vertices = transform_to_world(vertices)
    if request.param == "scanned":
        vertices, triangles = simulate_scan((vertices, triangles), max_z_m=2.9)
        hole_centers = transform_to_world(np.random.default_rng(0).uniform([3.5, 2, 0], [12, 8, 0], (12, 3)))
        is_in_hole = np.linalg.norm(vertices[:, None] - hole_centers, axis=2).min(axis=1) < 0.1
        triangles = triangles[is_in_hole[triangles].sum(axis=1) < 2]
    return Ground.from_mesh(vertices, triangles)


@pytest.mark.parametrize("yaw_deg", YAW_ANGLES_DEG)
def test_doorway_is_traversable_only_if_wider_than_body(yaw_deg):
    assert not is_traversable(create_doorway(0.0), yaw_deg)
    assert not is_traversable(create_doorway(0.0), yaw_deg, body=Body(radius_m=0))
    assert not is_traversable(create_doorway(0.3), yaw_deg)
    assert is_traversable(create_doorway(0.3), yaw_deg, body=Body(radius_m=0.05))
    assert is_traversable(create_doorway(0.6), yaw_deg)
    assert not is_traversable(create_doorway(0.3), yaw_deg, is_scanned=True)
    assert is_traversable(create_doorway(0.75), yaw_deg, is_scanned=True)  # The shell narrows it by about 0.1 m.


@pytest.mark.parametrize("yaw_deg", YAW_ANGLES_DEG)
@pytest.mark.parametrize("is_scanned", [False, True])
def test_steps_and_slopes_are_traversable_within_body_limits(yaw_deg, is_scanned):
    assert is_traversable(create_step(0.2), yaw_deg, 0.2, is_scanned)
    assert not is_traversable(create_step(0.4), yaw_deg, 0.4, is_scanned)
    assert not is_traversable(create_step(0.4, run=0.15), yaw_deg, 0.4, is_scanned)
    assert is_traversable(create_step(1.0, run=1.7), yaw_deg, 1.0, is_scanned)  # 30 degrees
    assert not is_traversable(create_step(1.5, run=1.25), yaw_deg, 1.5, is_scanned)  # 50 degrees
    assert not is_traversable([create_floor(0, 8, 0, 3), create_wall((4, 0), (4, 3), top=0.4)], yaw_deg, 0, is_scanned)


@pytest.mark.parametrize("yaw_deg", YAW_ANGLES_DEG)
@pytest.mark.parametrize("is_scanned", [False, True])
@pytest.mark.parametrize(("rise", "tread"), [(0.17, 0.28), (0.19, 0.25)])
def test_stairs_connect_floor_levels(yaw_deg, is_scanned, rise, tread):
    upper_floor = create_floor(2 + 12 * tread, 8, 0, 3, 12 * rise)
    meshes = [create_floor(0, 8, 0, 3), create_stairs(2, 1, 2, 12, rise, tread), upper_floor]
    assert is_traversable(meshes, yaw_deg, 12 * rise, is_scanned)


def test_body_fields_set_traversal_limits():
    assert is_traversable(create_step(0.25), 0, 0.25)
    assert not is_traversable(create_step(0.27), 0, 0.27)
    assert not is_traversable(create_step(0.2), 0, 0.2, body=Body(climb_m=0.1))
    assert not is_traversable(create_step(1.0, run=1.7), 0, 1.0, body=Body(slope_deg=20))
    floor_with_beam = [create_floor(0, 8, 0, 3), create_box(4, 4.3, 0, 3, top=1.5, bottom=1.3)]
    assert is_traversable(floor_with_beam, 0)
    assert not is_traversable(floor_with_beam, 0, body=Body(height_m=1.4))
    assert not is_traversable(create_trench(0.2), 0, body=Body(hole_m=0))
    assert is_traversable(create_trench(0.6), 0, body=Body(hole_m=0.7))
    for cell_m in (0.025, 0.1):
        assert is_traversable(create_step(0.2), 14, 0.2, cell_m=cell_m)
        assert not is_traversable(create_doorway(0.3), 14, cell_m=cell_m)


@pytest.mark.parametrize("yaw_deg", YAW_ANGLES_DEG)
@pytest.mark.parametrize("is_scanned", [False, True])
def test_only_narrow_floor_gaps_are_traversable(yaw_deg, is_scanned):
    assert is_traversable(create_trench(0.28), yaw_deg, is_scanned=is_scanned)
    assert is_traversable([*create_trench(0.2), create_floor(3, 5, 0, 3, z=-0.6)], yaw_deg, is_scanned=is_scanned)
    assert not is_traversable(create_trench(0.6), yaw_deg, is_scanned=is_scanned)


def test_deck_and_floor_below_connect_only_through_stairs(house_ground):
    on_floor, on_deck = transform_to_world([[10, 3, 0], [10, 3, 2.04]])
    assert 10 < house_ground.distance(on_floor, on_deck) < 12.5
    assert house_ground.distance(on_floor, transform_to_world([10, 7, 0])) == pytest.approx(4, abs=0.05)
    positions, nodes = house_ground.snap_points([on_deck])
    delta = transform_to_world([10, 7, 2.04])[:2] - on_deck[:2]
    new_positions, _, collided = house_ground.move_agents(positions, nodes, [delta], slide=False)
    assert collided[0]
    assert new_positions[0, 2] == pytest.approx(on_deck[2], abs=0.1)


def test_paths_across_levels_are_collision_free(house_ground):
    (goal,), (goal_node,) = house_ground.snap_points(transform_to_world([[11, 4, 2.04]]))
    field = house_ground.get_distance_field(goal, goal_node)
    positions, nodes = house_ground.sample_points(np.random.default_rng(0), 25)
    for position, node, distance in zip(positions, nodes, field.get_distances(positions, nodes), strict=True):
        trajectory, _, has_collided = follow_path(house_ground, field.trace_path(position, node), node)
        assert not has_collided
        np.testing.assert_allclose(trajectory[-1], goal, atol=1e-3)
        assert compute_path_length(trajectory) == pytest.approx(distance, abs=1e-6)
        assert np.abs(np.diff(trajectory[:, 2])).max(initial=0) < 0.12  # Stairs are smoothed into a ramp.


def test_shortest_path_passes_through_door(house_ground):
    # Two tangents to a circle of radius 0.2 m around the door post, and the arc between them.
    start, goal = transform_to_world([[2.5, 2.5, 0], [3.5, 2.5, 0]])
    assert house_ground.distance(start, goal) == pytest.approx(7.66, abs=0.35)


def test_surface_noise_is_smoothed(house_ground):
    endpoints = transform_to_world([[4, 6.5, 0], [11.5, 6.5, 0]])
    positions, nodes = house_ground.snap_points(endpoints)
    trajectory, _, _ = follow_path(house_ground, positions, nodes[0])
    height_errors = trajectory[:, 2] - np.linspace(*endpoints[:, 2], len(trajectory))
    assert np.abs(height_errors).max() < 0.08
    assert np.abs(np.diff(height_errors)).max() < 0.01


@pytest.mark.parametrize("height_m", [0.0, 0.8, 1.2, 1.8])
def test_points_snap_to_their_own_floor_level(house_ground, height_m):
    floor_points = transform_to_world([[10, 3, 0], [10, 3, 2.04], [6.5, 0.8, 1.0], [1.5, 0.7, 0.2], [6, 5, 0]])
    points = floor_points + np.array([0, 0, height_m])
    positions, nodes = house_ground.snap_points(points)
    assert np.array_equal(positions[:, :2], points[:, :2])
    np.testing.assert_allclose(positions[:, 2], floor_points[:, 2], atol=0.15)
    assert (house_ground.get_regions(nodes) == 0).all()

    (position,), nodes = house_ground.snap_points([transform_to_world([1.5, 4, height_m])])  # At the table.
    assert house_ground.get_regions(nodes) == 0
    assert position[2] == pytest.approx(transform_to_world([2.2, 4, 0])[2], abs=0.1)


def test_sampling_and_walkable_mask_exclude_table_top(house_ground):
    walkable, corner_m = house_ground.get_walkable_mask(transform_to_world([6, 4, 0])[2])
    floor_table_and_wall = transform_to_world([[6, 5, 0], [1.4, 4, 0], [3, 3, 0]])
    columns, rows = ((floor_table_and_wall[:, :2] - corner_m) / house_ground.cell_m).astype(int).T
    assert walkable[rows, columns].tolist() == [True, False, False]

    positions, _ = house_ground.sample_points(np.random.default_rng(0), 4000)
    house_points = rotate_points(rotate_points(positions - HOUSE_OFFSET_M, -14), 0, tilt_deg=-1.6)
    is_on_table = (np.abs(house_points[:, :2] - [1.4, 4]) < [0.6, 1]).all(axis=1)
    assert not is_on_table.any()
    is_in_square = (np.abs(house_points[:, :2] - [6, 5]) < 1.5).all(axis=1)
    assert is_in_square.mean() == pytest.approx(9 / house_ground.area_m2, rel=0.15)


def test_distance_is_invariant_to_triangle_order_winding_outliers_and_translation():
    vertices, triangles = create_house()
    expected = Ground.from_mesh(vertices, triangles).distance((1, 2, 0), (11, 4, 2.04))
    offset = np.array([500_000, 4_500_000, 300])
    outlier_vertices = [[-30, 0, 0], [-30, 0.1, 0], [-30, 0, 0.1], [np.nan, 0, 0], [1e30, 0, 0]]
    extra_triangles = [len(vertices) + np.arange(3), [0, 0, 0], [0, 1, 1]]
    reversed_triangles = np.vstack([triangles, extra_triangles])[::-1, ::-1]
    ground = Ground.from_mesh(np.vstack([vertices, outlier_vertices]) + offset, reversed_triangles)
    distance = ground.distance(np.add((1, 2, 0), offset), np.add((11, 4, 2.04), offset))
    assert distance == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("corrupt_mesh", "message"),
    [
        (lambda vertices, triangles: (vertices * 1000, triangles), "over the limit of 50,000,000 cells"),
        (lambda vertices, triangles: (vertices * 1e300, triangles), "over the limit of 50,000,000 cells"),
        (lambda vertices, triangles: (np.vstack([vertices[:3], [0, 0, 1e6]]), triangles), "2000 m in height"),
        (lambda vertices, triangles: (np.vstack([vertices[:3], [0, np.nan, 0]]), triangles), "vertex 3 is"),
        (lambda vertices, triangles: (vertices * 50, np.tile(triangles, (100, 1))), "triangles cover"),
        (lambda vertices, triangles: (vertices, triangles + 1), "zero-based indices"),
        (lambda vertices, triangles: (vertices, triangles[:0]), "no triangles"),
        (lambda vertices, triangles: (vertices[:, :2], triangles), r"expected \(V, 3\)"),
        (lambda vertices, triangles: (vertices, triangles * 1.0), "integer indices"),
        (lambda vertices, triangles: (vertices[:, [0, 2, 1]], triangles), "Z up"),
    ],
)
def test_invalid_mesh_error_names_cause(corrupt_mesh, message):
    with pytest.raises(InputError, match=message):
        Ground.from_mesh(*corrupt_mesh(*create_floor(0, 4, 0, 4)))
