import math
from itertools import product

import numpy as np

from wandersplat.datasets.instructions import InstructionGenerator, Landmark
from wandersplat.navmesh import Ground
from wandersplat.utils.polylines import simplify_polyline

BODY_RADIUS_M = 0.2


def create_landmark(label, x_range_m, y_range_m, z_range_m=(0, 1)):
    return Landmark(label, label, np.array(list(product(x_range_m, y_range_m, z_range_m)), float))


def describe_path(points_m, landmarks=(), heading_rad=None):
    """Describe (x, y) or (x, y, z) points in a room of 20 x 10 m, with a wall 10 cm thick at x = 10."""
    free = np.ones((200, 400), bool)
    free[:160, 199:201] = False
    ground = Ground.from_occupancy(free, cell_m=0.05, radius_m=BODY_RADIUS_M)
    path_m = np.array([(*point_m, 0)[:3] for point_m in points_m], float)
    return InstructionGenerator(ground, landmarks, body_radius_m=BODY_RADIUS_M).describe_path(path_m, heading_rad)


def test_turns_and_sides_are_relative_to_the_agent():
    landmarks = [
        create_landmark("sofa", (3, 4), (2.5, 3)),
        create_landmark("Floor_lamp", (6.5, 7), (4, 5)),
        create_landmark("bed", (8.5, 9.5), (7, 8)),
    ]
    assert describe_path([(1, 2), (6, 2), (6, 7), (8, 7)], landmarks) == (
        "Walk 5 metres, past the sofa on your left. Turn left and walk 5 metres, past the Floor lamp on your right. "
        "Turn right and walk 2 metres. Stop by the bed."
    )


def test_first_turn_is_described_only_with_a_start_heading():
    assert describe_path([(1, 2), (6, 2)]) == "Walk 5 metres. Stop there."
    assert describe_path([(1, 2), (6, 2)], heading_rad=math.pi).startswith("Turn around and walk 5")
    assert describe_path([(1, 2), (6, 2)], heading_rad=0.6).startswith("Bear right and walk 5")


def test_small_deviations_are_ignored_and_ascent_is_described():
    assert describe_path([(1, 2), (2, 2.2), (3, 1.9), (4, 2, 2)]) == "Walk 3 metres up. Stop there."


def test_landmarks_behind_a_wall_or_outside_the_height_range_are_omitted():
    landmarks = [
        create_landmark("wardrobe", (10.06, 10.6), (2, 4)),
        create_landmark("lamp", (8, 9), (3, 4), (2, 2.5)),
        create_landmark("rug", (8, 9), (3, 4), (0, 0.02)),
    ]
    assert describe_path([(9.5, 1), (9.5, 6)], landmarks) == "Walk 5 metres. Stop there."
    assert "wardrobe on your left" in describe_path([(11, 1), (11, 6)], landmarks)


def test_simplified_path_stays_within_tolerance():
    rng = np.random.default_rng(0)
    for _ in range(20):
        path_m = rng.normal(0, 0.2, (100, 3)).cumsum(axis=0)
        simplified_m = path_m[simplify_polyline(path_m, 0.3)]
        interpolated_m = np.linspace(simplified_m[:-1], simplified_m[1:], 200).reshape(-1, 3)
        deviations_m = np.linalg.norm((path_m[:, None] - interpolated_m)[..., :2], axis=2).min(axis=1)
        assert len(simplified_m) < 60
        assert deviations_m.max() < 0.31
