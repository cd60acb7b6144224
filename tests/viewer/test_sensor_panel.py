import base64
import io

import numpy as np
import pytest
from PIL import Image

from wandersplat.sim.config import SimulationConfig
from wandersplat.viewer.sensor_panel import (
    PLOT_SIZE_PX,
    convert_ranges_to_points,
    describe_observation,
    list_displayed_keys,
)

RANGES_M = np.tile(np.linspace(1, 9, 32, dtype=np.float32), (16, 1))


def decode_image(description):
    return Image.open(io.BytesIO(base64.b64decode(description["url"].partition(",")[2])))


@pytest.mark.parametrize(
    ("value", "expected_size_px", "expected_caption"),
    [
        (np.zeros((3, 16, 32, 3), np.uint8), (32, 16), "32 x 16"),
        (RANGES_M[..., None], (32, 16), "1 (bright) to 9 (dark)"),
        (np.full((16, 32), np.inf), (32, 16), "no returns"),
        (RANGES_M.astype(np.int32), (32, 16), "9 distinct values"),
        (RANGES_M[:1], PLOT_SIZE_PX, "32 values, 1 to 9"),
        (np.ones((50, 3)), (PLOT_SIZE_PX[0],) * 2, "50 points, 2 across"),
    ],
)
def test_observation_is_displayed_by_its_shape_and_dtype(value, expected_size_px, expected_caption):
    description = describe_observation("sensor.output", value)
    assert decode_image(description).size == expected_size_px
    assert description["caption"] == expected_caption


def test_near_ranges_are_brighter_and_short_vectors_are_text():
    brightness = np.asarray(decode_image(describe_observation("depth", RANGES_M))).mean(axis=(0, 2))
    assert brightness[0] > brightness[16] > brightness[-1]
    assert describe_observation("odometry.pose", np.array([1.5, 0, -2])) == {
        "key": "odometry.pose",
        "caption": "1.5, 0, -2",
    }


def test_lidar_ranges_become_points_without_the_beams_that_hit_nothing():
    simulation = SimulationConfig().apply_overrides({"robot.sensors.scan": {"type": "lidar", "beam_count": 4}})
    points_m = convert_ranges_to_points("scan.ranges", np.array([1, 2, 30, 4], np.float32), simulation)
    np.testing.assert_allclose(points_m, [(-1, 0), (0, -2), (np.nan, np.nan), (0, 4)], atol=1e-6)


@pytest.mark.parametrize(("task", "expected_task_keys"), [("point_goal", ["goal_image"]), ("instruction", [])])
def test_every_sensor_of_the_robot_is_displayed_but_no_withheld_key(task, expected_task_keys):
    simulation = SimulationConfig().apply_overrides({"task": task, "robot.sensors.rear.type": "camera"})
    expected_keys = ["images", "depth", "rear.images", "rear.depth", *expected_task_keys]
    assert list_displayed_keys(simulation, has_episode=True) == expected_keys
