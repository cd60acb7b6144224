import itertools

import numpy as np
import pytest
from navmesh.colliders import build_ground, create_cluttered_grid, create_floor, create_wall, rotate_points

from wandersplat.navmesh import Ground


def compute_direction(heading_deg):
    return np.array([[np.cos(np.radians(heading_deg)), np.sin(np.radians(heading_deg))]])


def apply_constant_delta(ground, start, delta, step_count):
    positions, nodes = ground.snap_points([start])
    trajectory = [positions[0]]
    for _ in range(step_count):
        positions, nodes, _ = ground.move_agents(positions, nodes, delta, slide=True)
        trajectory.append(positions[0])
    return np.array(trajectory)


def is_on_free_cell(free, points):
    """Test points against the occupancy array, independently of the ground. A cell's boundary counts as inside."""
    padded = np.pad(free, 1)
    is_free = np.zeros(points.shape[:-1], bool)
    for offset in itertools.product((-1e-4, 1e-4), repeat=2):
        cells = np.floor(points[..., :2] / 0.05 + offset).astype(int) + 1
        is_free |= padded[cells[..., 1], cells[..., 0]]
    return is_free


def test_unobstructed_step_is_exact_and_does_not_modify_input():
    ground = Ground.from_occupancy(np.ones((100, 100), bool), origin_xy_m=(-1.7, 0.3), floor_z_m=2.5)
    positions, nodes = ground.snap_points([[0.1, 2.0, 2.5]])
    new_positions, _, collided = ground.move_agents(positions, nodes, [[0.2, -0.7]], slide=True)
    assert new_positions.tolist() == [[0.1 + 0.2, 2.0 - 0.7, 2.5]]
    assert positions.tolist() == [[0.1, 2.0, 2.5]]
    assert not collided[0]


@pytest.mark.parametrize(("slide", "expected_xy"), [(False, (5.0, 2.0)), (True, (5.0, 2.5))])
def test_wall_stops_or_deflects_agent(slide, expected_xy):
    ground = Ground.from_occupancy(np.ones((100, 100), bool))
    positions, nodes = ground.snap_points([[4.0, 1.5, 0]])
    new_positions, _, collided = ground.move_agents(positions, nodes, [[2.0, 1.0]], slide=slide)
    np.testing.assert_allclose(new_positions[0, :2], expected_xy, atol=1e-5)
    assert collided[0]


@pytest.mark.parametrize("slide", [False, True])
def test_step_almost_parallel_to_wall_ends_on_returned_node(slide):
    ground = Ground.from_occupancy(np.ones((100, 100), bool), cell_m=1.0)
    start_y = 50 + np.linspace(0, 0.2, 200)
    positions, nodes = ground.snap_points(np.column_stack([np.zeros(200), start_y, np.zeros(200)]))
    deltas = np.tile([-1e-3, -7.0], (200, 1))
    new_positions, new_nodes, collided = ground.move_agents(positions, nodes, deltas, slide=slide)
    assert collided.all()
    distances = ground.get_distance_field(positions[0], nodes[0]).get_distances(new_positions, new_nodes)
    np.testing.assert_allclose(distances, np.abs(new_positions[:, 1] - 50), atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("slide", [False, True])
def test_agent_never_crosses_wall_or_exceeds_step_length(seed, slide):
    free = create_cluttered_grid(seed)
    rng = np.random.default_rng(seed)
    ground = Ground.from_occupancy(free)
    positions, nodes = ground.sample_points(rng, 200)
    field = ground.get_distance_field(positions[0], nodes[0])
    for step in range(30):
        deltas = rng.normal(size=(200, 2)) * 10.0 ** rng.choice([-7, -2, -1, 0, 3, 200], (200, 1))
        if step % 3 == 0:  # Aim through grid points, or along grid lines.
            grid_points = np.round(positions[:, :2] / 0.05 + rng.integers(-2, 3, (200, 2))) * 0.05
            deltas = 2 * (grid_points - positions[:, :2])
        new_positions, new_nodes, collided = ground.move_agents(positions, nodes, deltas, slide=slide)
        changes = np.abs(field.get_distances(new_positions, new_nodes) - field.get_distances(positions, nodes))
        assert (changes <= np.hypot(*deltas.T) + 1e-5).all()
        assert np.array_equal(new_positions[~collided, :2], (positions[:, :2] + deltas)[~collided])

        # With sliding, the motion is not a straight segment, so only its end is checked.
        fractions = np.linspace(1, 0, 1 if slide else 100)[:, None, None]
        assert is_on_free_cell(free, positions + fractions * (new_positions - positions)).all()

        unbatched, _, _ = ground.move_agents(positions[step, None], nodes[step, None], deltas[step, None], slide=slide)
        assert np.array_equal(unbatched[0], new_positions[step])
        positions = new_positions
        nodes = new_nodes


@pytest.mark.parametrize("slide", [False, True])
def test_diagonal_of_single_cells_blocks_motion(slide):
    ground = Ground.from_occupancy(~np.eye(40, dtype=bool), cell_m=1.0)
    positions, nodes = ground.snap_points([[21.0, 19.0, 0], [20.5, 19.5, 0], [25.0, 20.0, 0], [20.0, 15.0, 0]])
    deltas = [[-9, 9], [-1, 1], [-9, 0], [0, 9]]
    new_positions, _, collided = ground.move_agents(positions, nodes, deltas, slide=slide)
    assert collided.all()
    assert (new_positions[:, 0] >= new_positions[:, 1] - 1e-4).all()


@pytest.mark.parametrize("wall_deg", [0, 3, 14, 30, 45, 76, 104, 194, 301])
def test_sliding_preserves_tangential_speed_at_any_wall_angle(wall_deg):
    ground = build_ground(create_floor(-8, 8, 0, 2), create_wall((-8, 0), (8, 0)), yaw_deg=wall_deg)
    start = rotate_points([0, 0.3, 0], wall_deg)
    for incidence_deg, step_m in itertools.product((5, 14, 45, 76, 104, 135, 166), (0.01, 0.1, 0.5)):
        delta = step_m * compute_direction(wall_deg - incidence_deg)
        trajectory = rotate_points(apply_constant_delta(ground, start, delta, round(5 / step_m)), -wall_deg)
        expected_x = 5 * np.cos(np.radians(incidence_deg))
        assert 0.75 < trajectory[-1, 0] / expected_x < 1.25, (incidence_deg, step_m)
        assert trajectory[:, 1].min() > 0.12
        assert np.linalg.norm(np.diff(trajectory, axis=0), axis=1).max() <= step_m + 1e-6


@pytest.mark.parametrize("yaw_deg", [0, 3, 14, 22, 45, 200])
def test_agent_stops_in_corner_and_at_perpendicular_wall(yaw_deg):
    ground = build_ground(create_floor(0, 4, 0, 4), yaw_deg=yaw_deg)
    for heading_deg, expected_xy, tolerance_m in ((30, (3.8, 3.8), 0.15), (0, (3.8, 3.0), 0.3)):
        delta = 0.1 * compute_direction(yaw_deg + heading_deg)
        trajectory = apply_constant_delta(ground, rotate_points([3, 3, 0], yaw_deg), delta, 80)
        np.testing.assert_allclose(rotate_points(trajectory[-1], -yaw_deg)[:2], expected_xy, atol=tolerance_m)
        assert np.ptp(trajectory[-20:], axis=0).max() < 1e-5


def test_invalid_deltas_positions_and_nodes_are_rejected():
    ground = Ground.from_occupancy(np.ones((20, 20), bool))
    positions, nodes = ground.snap_points([[0.5, 0.5, 0]])
    with pytest.raises(ValueError, match="not finite"):
        ground.move_agents(positions, nodes, [[np.nan, 0]], slide=True)
    with pytest.raises(ValueError, match="shape"):
        ground.move_agents(positions, nodes, [0.1, 0], slide=True)

    field = ground.get_distance_field(positions[0], nodes[0])
    invalid_pairs = [(positions, nodes + 5), (positions, [10**6]), (positions, [-2]), (positions * np.nan, nodes)]
    for invalid_positions, invalid_nodes in invalid_pairs:
        with pytest.raises(ValueError, match="not on node"):
            ground.move_agents(invalid_positions, invalid_nodes, [[0, 0]], slide=True)
        with pytest.raises(ValueError, match="not on node"):
            field.get_distances(invalid_positions, invalid_nodes)
    assert np.array_equal(ground.move_agents(positions, [-1], [[0.1, 0]], slide=True)[0], positions)
