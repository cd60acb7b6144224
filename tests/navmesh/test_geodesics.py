from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from navmesh.colliders import compute_path_length, create_cluttered_grid, follow_path
from PIL import Image
from scipy import ndimage
from scipy.sparse.csgraph import dijkstra

from wandersplat.navmesh import Ground


def compute_visibility_graph_distances(free, points):
    """The reference implementation: Dijkstra's algorithm on the visibility graph of the points and convex corners.

    Blocked cells are dilated by 1e-7, which closes the gap between two that share an edge or a corner.
    """
    blocked_centers = np.argwhere(np.pad(~free, 1, constant_values=True))[:, ::-1] - 0.5
    corners = [blocked_centers + np.array(signs) * (0.5 + 2e-7) for signs in ((1, 1), (1, -1), (-1, 1), (-1, -1))]
    vertices = np.concatenate([points, *corners])
    adjacent_counts = (np.abs(vertices[:, None] - blocked_centers).max(axis=2) < 0.6).sum(axis=1)
    vertices = vertices[(np.arange(len(vertices)) < len(points)) | (adjacent_counts == 1)]
    edge_lengths = np.zeros((len(vertices), len(vertices)))
    for index, start in enumerate(vertices):
        directions = (vertices[index + 1 :] - start)[:, None] + 1e-30
        lower_t = (blocked_centers - 0.5 - 1e-7 - start) / directions
        upper_t = (blocked_centers + 0.5 + 1e-7 - start) / directions
        entry_t = np.minimum(lower_t, upper_t).max(axis=2).clip(0)
        exit_t = np.maximum(lower_t, upper_t).min(axis=2).clip(None, 1)
        is_visible = (entry_t > exit_t).all(axis=1)
        edge_lengths[index, index + 1 :] = np.linalg.norm(directions[:, 0], axis=1) * is_visible
    return dijkstra(edge_lengths, directed=False, indices=range(len(points)))[:, : len(points)]


def test_distances_match_published_arena_benchmark(shared):
    image = Image.open(shared("samples/geodesic/arena.png")).convert("L")
    ground = Ground.from_occupancy(np.array(image) > 127)
    queries = np.loadtxt(shared("samples/geodesic/arena.csv"), delimiter=",", skiprows=1)
    assert len(queries) == 160
    distances = [ground.distance(query[:2], query[2:4]) for query in queries]
    np.testing.assert_allclose(distances, queries[:, 4], atol=1e-4, rtol=0)  # The file has six significant digits.


@pytest.mark.parametrize("seed", range(6))
def test_distances_match_visibility_graph(seed):
    free = create_cluttered_grid(seed, (24, 40))
    ground = Ground.from_occupancy(free, cell_m=1.0)
    positions, nodes = ground.sample_points(np.random.default_rng(seed), 30)
    distances = [
        ground.get_distance_field(goal, node).get_distances(positions, nodes)
        for goal, node in zip(positions, nodes, strict=True)
    ]
    np.testing.assert_allclose(distances, compute_visibility_graph_distances(free, positions[:, :2]), atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("on_grid_points", [False, True])
def test_paths_are_collision_free_and_match_field_distance(seed, on_grid_points):
    ground = Ground.from_occupancy(create_cluttered_grid(seed, (150, 260)), origin_xy_m=(-3.3, 1000.1))
    positions, nodes = ground.sample_points(np.random.default_rng(seed), 12)
    if on_grid_points:  # Rays then touch corners and follow walls.
        positions, nodes = ground.snap_points(np.round(positions / 0.05) * 0.05)
    field = ground.get_distance_field(positions[0], nodes[0])
    distances = field.get_distances(positions, nodes)
    is_reachable = np.isfinite(distances)
    assert is_reachable.sum() > 6
    for index in np.flatnonzero(is_reachable):
        path = field.trace_path(positions[index], nodes[index])
        trajectory, last_node, has_collided = follow_path(ground, path, nodes[index], step_m=0.3)
        assert not has_collided
        assert compute_path_length(trajectory) == pytest.approx(distances[index], abs=1e-6)
        assert field.get_distances(trajectory[-1:], [last_node])[0] < 1e-6
        reverse_field = ground.get_distance_field(positions[index], nodes[index])
        assert reverse_field.get_distances(positions[:1], nodes[:1])[0] == pytest.approx(distances[index])


def test_distance_changes_by_at_most_step_length():
    ground = Ground.from_occupancy(create_cluttered_grid(3, (300, 300)))
    rng = np.random.default_rng(0)
    positions, nodes = ground.sample_points(rng, 20_000)
    field = ground.get_distance_field(positions[0], nodes[0])
    deltas = rng.normal(0, 0.02, (len(nodes), 2))
    new_positions, new_nodes, _ = ground.move_agents(positions, nodes, deltas, slide=False)
    changes = np.abs(field.get_distances(new_positions, new_nodes) - field.get_distances(positions, nodes))
    assert (changes <= np.linalg.norm(new_positions - positions, axis=1) + 1e-6).all()


def test_distance_without_obstacles_is_euclidean():
    ground = Ground.from_occupancy(np.ones((400, 400), bool))
    assert ground.distance((1.0, 2.0), (4.0, 6.0)) == 5.0
    assert ground.distance((1.0, 2.0, 0.0), (1.0, 2.0, 1.2)) == 0.0
    assert ground.distance((0.013, 0.02), (19.9, 0.031)) == pytest.approx(np.hypot(19.887, 0.011), abs=1e-12)


def test_diagonally_adjacent_cells_are_not_connected():
    ground = Ground.from_occupancy(~np.eye(40, dtype=bool))
    assert ground.distance((1.5, 0.5), (0.5, 1.5)) == np.inf
    positions, nodes = ground.snap_points([[1.5, 0.5, 0], [0.5, 1.5, 0], [50, 50, 0]])
    assert sorted(ground.get_regions(nodes)) == [-1, 0, 1]
    field = ground.get_distance_field(positions[0], nodes[0])
    assert field.get_distances(positions, nodes).tolist() == [0, np.inf, np.inf]
    assert field.trace_path(positions[1], nodes[1]).shape == (0, 3)
    assert ground.distance((1.5, 0.5), (50, 50)) == np.inf


def test_regions_match_connected_components():
    free = create_cluttered_grid(2) & (np.random.default_rng(0).random((60, 80)) > 0.25)
    ground = Ground.from_occupancy(free, cell_m=1.0)
    cell_centers = np.column_stack([np.argwhere(free)[:, ::-1] + 0.5, np.zeros(free.sum())])
    _, nodes = ground.snap_points(cell_centers, max_shift_m=0)
    regions = ground.get_regions(nodes)
    labels, label_count = ndimage.label(free)
    assert len(set(regions)) == label_count
    assert len(set(zip(regions, labels[free], strict=True))) == label_count
    assert ground.area_m2 == np.bincount(labels[free]).max()


def test_distances_are_independent_of_query_order_threads_and_batching():
    free = create_cluttered_grid(1, (500, 500))
    ground = Ground.from_occupancy(free)
    positions, nodes = ground.sample_points(np.random.default_rng(0), 400)
    expected = ground.get_distance_field(positions[0], nodes[0]).get_distances(positions, nodes)

    for thread_count, order in ((1, np.argsort(expected)), (4, np.argsort(expected)), (4, np.arange(400))):
        field = Ground.from_occupancy(free).get_distance_field(positions[0], nodes[0])
        with ThreadPoolExecutor(thread_count) as pool:
            distances = list(pool.map(field.get_distances, positions[order, None], nodes[order, None]))
        assert np.array_equal(np.concatenate(distances), expected[order])


def test_field_batch_retains_each_env_field_after_cache_eviction():
    free = create_cluttered_grid(4, (300, 300))
    ground = Ground.from_occupancy(free)
    ground.field_cache_bytes = 0
    reference_ground = Ground.from_occupancy(free)
    rng = np.random.default_rng(0)
    goals, goal_nodes = ground.sample_points(rng, 8)
    batch = ground.create_field_batch(9)
    for env_id in range(8):
        batch.assign_field(env_id, ground.get_distance_field(goals[env_id], goal_nodes[env_id]))
    for _ in range(3):
        env_ids = rng.integers(8, size=20)
        positions, nodes = ground.sample_points(rng, 20)
        fields = [reference_ground.get_distance_field(goals[env_id], goal_nodes[env_id]) for env_id in env_ids]
        expected = [field.get_distances(positions, nodes)[index] for index, field in enumerate(fields)]
        assert batch.get_env_distances(env_ids, positions, nodes).tolist() == expected

    for env_id in (8, 9, -1):
        with pytest.raises(ValueError, match="has no field"):
            batch.get_env_distances([env_id], positions[:1], nodes[:1])
    with pytest.raises(ValueError, match="another ground"):
        batch.assign_field(0, fields[0])


def test_field_expands_on_demand_and_cache_is_bounded():
    ground = Ground.from_occupancy(np.ones((2000, 2000), bool))
    positions, nodes = ground.snap_points([[50, 50, 0], [53, 54, 0], [1, 1, 0]])
    field = ground.get_distance_field(positions[0], nodes[0])
    field.get_distances(positions[1:2], nodes[1:2])
    partial_bytes = field.nbytes
    field.get_distances(positions, nodes)
    assert partial_bytes < field.nbytes / 10

    assert ground.get_distance_field(positions[0], nodes[0]) is field
    ground.field_cache_bytes = field.nbytes - 1
    ground.get_distance_field(positions[1], nodes[1])
    assert ground.get_distance_field(positions[0], nodes[0]) is not field
