"""Semantic images, against rays that are intersected with the true boxes."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from sim.scene_fixtures import SIMULATION, create_episode
from sim.tasks.task_fixtures import BOXES_M, create_furnished_scene, create_landmark, read_start_observations

import wandersplat as ws
from wandersplat.datasets.scene import Landmark
from wandersplat.sim.sensors.box_index import BoxIndex
from wandersplat.sim.sensors.semantic import FIRST_OBJECT_ID

KEYS = ("semantic", "instances")
FACING_CABINET = create_episode((1.2, 1.6), (1, 1), heading_deg=25)


@pytest.mark.parametrize(
    "camera", [{}, {"model": "fisheye", "hfov_deg": 140}, {"pitch_deg": -15, "yaw_deg": 10, "mount_left_m": 0.1}]
)
def test_pixels_of_a_box_have_its_ids(camera):
    overrides = {f"robot.sensors.camera.{name}": value for name, value in camera.items()}
    overrides |= {"env.width": 96, "env.height": 72}
    observations = read_start_observations(create_furnished_scene(), [FACING_CABINET], KEYS, **overrides)

    config = SIMULATION.apply_overrides(overrides).robot.camera
    camera_to_body = np.linalg.inv(config.body_to_camera)
    body_to_world = Rotation.from_euler("z", FACING_CABINET.start_heading_rad).as_matrix()
    directions = config.intrinsics.compute_rays() @ (body_to_world @ camera_to_body[:3, :3]).T
    eye_m = np.array([1.2, 1.6, 0]) + body_to_world @ camera_to_body[:3, 3]
    slab_distances_m = (BOXES_M["Tall_Cabinet"][:, None, None] - eye_m) / directions
    is_hit = slab_distances_m.min(axis=0).max(axis=2).clip(0) < slab_distances_m.max(axis=0).min(axis=2)
    is_cabinet = observations["instances"][0] == FIRST_OBJECT_ID
    assert (is_cabinet & is_hit).sum() / (is_cabinet | is_hit).sum() > 0.8
    np.testing.assert_array_equal(observations["semantic"][0] == ws.compute_category_id("tall cabinet"), is_cabinet)


def test_each_env_uses_the_labels_of_its_scene_and_walls_hide_objects():
    scene = create_furnished_scene()
    relabelled = replace(scene, id="other", labels=(create_landmark("safe", BOXES_M["Tall_Cabinet"]),))
    behind_wall = create_episode((4, 2.5), (4, 1), heading_deg=180)
    scenes = [scene, relabelled, replace(scene, id="bare", labels=None), relabelled]
    images = read_start_observations(scenes, [*[FACING_CABINET] * 3, behind_wall], KEYS)["semantic"]
    is_cabinet = images[0] == ws.compute_category_id("Tall_Cabinet")
    assert is_cabinet.sum() > 100
    np.testing.assert_array_equal(images[1], is_cabinet * ws.compute_category_id("safe"))
    assert not images[2:].any()


def test_labels_follow_a_camera_with_randomised_intrinsics_and_mount():
    noise = {"robot.sensors.camera.noise.focal_jitter": 0.1, "robot.sensors.camera.noise.mount_jitter_deg": 8}
    scene = create_furnished_scene()
    ideal = read_start_observations(scene, [FACING_CABINET], KEYS)
    noisy = read_start_observations(scene, [FACING_CABINET], KEYS, **noise)
    assert set(np.unique(noisy["semantic"])) <= {0, *(ws.compute_category_id(label) for label in BOXES_M)}
    assert (noisy["semantic"] != ideal["semantic"]).sum() > 20
    assert np.count_nonzero(noisy["semantic"]) == pytest.approx(np.count_nonzero(ideal["semantic"]), rel=0.4)


def test_pedestrians_have_the_category_person():
    episodes = [create_episode((0.9, 1.2), (5, 2), id=index) for index in range(4)]
    scene = create_furnished_scene()
    observations = read_start_observations(scene, episodes, [*KEYS, "images"], **{"env.pedestrian_count": 2})
    is_person = observations["semantic"] == ws.compute_category_id("person")
    assert set(np.unique(observations["instances"][is_person])) == {1, 2}
    is_changed = (observations["images"] != read_start_observations(scene, episodes, ["images"])["images"]).any(axis=-1)
    assert is_changed[:, 0][is_person].mean() > 0.95


def test_smallest_box_is_found_for_corners_in_any_order():
    rng = np.random.default_rng(0)
    centres_m = rng.uniform(-3, 3, (30, 3))
    half_sizes_m = rng.uniform(0.3, 1.5, (30, 3))
    half_sizes_m[0] = 0.8  # The edges of a cube have equal lengths.
    rotations = Rotation.random(30, rng=rng).as_matrix()
    unit_corners = create_landmark("", np.array([[-1] * 3, [1] * 3])).corners_m
    corners_m = centres_m[:, None] + (rng.permutation(unit_corners) * half_sizes_m[:, None]) @ rotations.mT
    points_m = np.vstack([rng.uniform(-6, 6, (5000, 3)), [math.nan] * 3, [1e30] * 3])
    margins_m = (np.abs((points_m - centres_m[:, None]) @ rotations) - half_sizes_m[:, None]).max(axis=2)
    volumes = np.where(margins_m < 0, (half_sizes_m + 0.03).prod(axis=1)[:, None], np.inf)
    expected = np.where(np.isfinite(volumes).any(axis=0), volumes.argmin(axis=0), -1)
    is_unambiguous = ~(np.abs(margins_m) < 0.05).any(axis=0)

    box_index = BoxIndex([Landmark("", "", corners) for corners in corners_m], torch.device("cpu"))
    indices = box_index.find_boxes(torch.tensor(points_m, dtype=torch.float32)).numpy()
    assert (expected[is_unambiguous] >= 0).sum() > 200
    np.testing.assert_array_equal(indices[is_unambiguous], expected[is_unambiguous])
