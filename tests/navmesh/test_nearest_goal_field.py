"""The field of several goals, against the minimum of their own fields."""

import numpy as np
import pytest

from wandersplat.navmesh import Ground
from wandersplat.utils.polylines import compute_arc_lengths_m


def create_cluttered_ground(rng):
    free = np.ones((160, 240), bool)
    for row, column, height, width in rng.integers((0, 0, 1, 1), (160, 240, 25, 25), (40, 4)):
        free[row : row + height, column : column + width] = False
    return Ground.from_occupancy(free)


@pytest.mark.parametrize("layout", ["scattered", "lattice"])
@pytest.mark.parametrize("seed", range(3))
def test_distance_is_minimum_over_goals(seed, layout):
    rng = np.random.default_rng(seed)
    ground = create_cluttered_ground(rng)
    goals_m, goal_nodes = ground.sample_points(rng, 12)
    if layout == "lattice":  # On grid lines, with many ties and some duplicates.
        offsets_m = np.mgrid[:8, :8, :1].reshape(3, -1).T * 0.1
        goals_m, goal_nodes = ground.snap_points(goals_m[0].round(1) + offsets_m, max_shift_m=0.2)
        is_valid = ground.get_regions(goal_nodes) == 0
        goals_m = goals_m[is_valid]
        goal_nodes = goal_nodes[is_valid]
    positions_m, nodes = ground.sample_points(rng, 2000)
    positions_m = np.vstack([positions_m, goals_m])
    nodes = np.append(nodes, goal_nodes)
    single_fields = map(ground.get_distance_field, goals_m, goal_nodes)
    expected_m = np.min([field.get_distances(positions_m, nodes) for field in single_fields], axis=0)

    field = ground.get_nearest_goal_field(goals_m, goal_nodes)
    for index in np.argsort(expected_m)[::100]:  # Each query expands the field a little further.
        path_m = field.trace_path(positions_m[index], nodes[index])
        assert compute_arc_lengths_m(path_m)[-1] == pytest.approx(expected_m[index], abs=1e-6)
        assert (goals_m == path_m[-1]).all(axis=1).any()
    np.testing.assert_allclose(field.get_distances(positions_m, nodes), expected_m, atol=1e-6)


def test_goals_in_two_regions_are_rejected():
    free = np.ones((40, 80), bool)
    free[:, 40] = False
    ground = Ground.from_occupancy(free)
    with pytest.raises(ValueError, match="2 connected regions"):
        ground.get_nearest_goal_field(*ground.snap_points(np.array([[1.0, 1, 0], [3, 1, 0]])))
