from types import SimpleNamespace

import numpy as np
from runs.trajectory_fixtures import create_record

from wandersplat.exporters.trajectory_map import TRAJECTORY_RGB, WALKABLE_RGBA, TrajectoryMap


def test_inset_frames_the_route_and_not_the_whole_ground():
    is_walkable = np.ones((1000, 1000), bool)
    is_walkable[110:] = False  # The ground ends 1 m beside the route.
    ground = SimpleNamespace(cell_m=0.1, get_walkable_mask=lambda _: (is_walkable, np.zeros(2)))
    record = create_record([(10, 10), (17, 10)], goal_m=(17, 10), radius_m=0.5)
    image = np.asarray(TrajectoryMap(ground, record, side_px=100, is_cropped=True).render_step(1), int)
    assert image.shape == (100, 100, 4)
    assert (np.abs(image[50, 16:75, :3] - TRAJECTORY_RGB) < 60).all()
    assert np.flatnonzero(image[:, 50, 3] >= WALKABLE_RGBA[3] - 5)[0] in (39, 40, 41)
