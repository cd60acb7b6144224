import math
from dataclasses import replace

import numpy as np
import pytest
from datasets.gn_matrix.map_fixtures import MARKER_PIXEL, RECTANGULAR_LAYOUT, create_scene
from navmesh.colliders import build_ground, create_box, create_floor, create_perimeter_walls
from report.report_fixtures import DECK_END_Y_M, STAIR_RISE_M, STAIR_Y_M, create_two_level_scene

from wandersplat.navmesh.editing.level_surface import find_floor_levels
from wandersplat.sim.config import PRESETS, SimulationConfig
from wandersplat.viewer.sensor_panel import read_agent_sensors
from wandersplat.viewer.teleoperation import TeleoperationAgent

CAMERA_OVERRIDES = {"env.width": 64, "env.height": 36}
SIMULATION = SimulationConfig().apply_overrides(CAMERA_OVERRIDES)


@pytest.fixture(params=[8, 12, 16])
def step_count(request):
    return request.param


@pytest.fixture
def deck_z_m(step_count):
    return STAIR_RISE_M * step_count


@pytest.fixture
def agent(step_count):
    return TeleoperationAgent(create_two_level_scene(step_count), SIMULATION, device="cpu")


def get_map_height_m(agent):
    level = agent.get_floor_level()
    return level.heights_m[level.find_cells(agent.position_m)]


def test_agent_and_its_map_follow_the_stairs_up_and_down(agent, deck_z_m):
    agent.set_pose(np.array([1, STAIR_Y_M, 0]), 0)
    for forward_steps, expected_position_m in ((1, (10, STAIR_Y_M, deck_z_m)), (-1, (1, STAIR_Y_M, 0))):
        for _ in range(36):
            agent.execute_step(forward_steps=forward_steps)
            assert not agent.collided
            assert get_map_height_m(agent) == pytest.approx(agent.position_m[2], abs=0.3)
        np.testing.assert_allclose(agent.position_m, expected_position_m, atol=0.03)


@pytest.mark.parametrize("is_on_deck", [False, True])
def test_steps_and_teleports_after_a_recorded_pose_stay_on_its_level(agent, deck_z_m, is_on_deck):
    z_m = deck_z_m if is_on_deck else 0.0
    agent.set_pose(np.array([8, 2, z_m]), 0)
    agent.execute_step(forward_steps=1)
    np.testing.assert_allclose(agent.position_m, (8.25, 2, z_m), atol=0.03)
    agent.teleport_to_point(np.array([10.0, 4.0]))
    agent.execute_step(forward_steps=1)
    np.testing.assert_allclose(agent.position_m, (10.25, 4, z_m), atol=0.05)


def test_agent_collides_with_the_edge_of_the_deck(agent, deck_z_m):
    agent.set_pose(np.array([9, 4, deck_z_m]), math.pi / 2)
    for _ in range(10):
        agent.execute_step(forward_steps=1)
    assert agent.collided
    assert agent.position_m[2] == pytest.approx(deck_z_m, abs=0.03)


def test_teleport_beyond_the_deck_does_not_select_the_floor_below():
    agent = TeleoperationAgent(create_two_level_scene(12), SIMULATION, device="cpu")
    start_m = np.array([9, 2, 12 * STAIR_RISE_M])
    agent.set_pose(start_m, 0)
    for point_xy_m in ([9, 7.5], [-100, 300]):
        agent.teleport_to_point(np.array(point_xy_m))
        assert np.array_equal(agent.position_m, start_m)
    agent.teleport_to_point(np.array([9, DECK_END_Y_M + 0.3]))
    np.testing.assert_allclose(agent.position_m, (9, DECK_END_Y_M - 0.1, start_m[2]), atol=0.2)


def create_agent(*meshes):
    return TeleoperationAgent(replace(create_two_level_scene(), ground=build_ground(*meshes)), SIMULATION, device="cpu")


def test_teleport_reaches_the_top_of_a_slope_that_overlaps_itself_elsewhere():
    ramp_and_bridge = [create_floor(2, 8, 4, 6, 0.2, 2.5), create_floor(8, 10, 0, 6, 2.5)]
    agent = create_agent(create_floor(0, 60, 0, 4, 0.0, 6.0), *ramp_and_bridge)
    agent.set_pose(np.array([1, 2, 0.1]), 0)
    assert np.isnan(agent.scene.ground.get_height_map(0.1)[0][40, 1000])
    level = agent.get_floor_level()
    assert agent.teleport_to_point(np.array([50.0, 2.0]))
    np.testing.assert_allclose(agent.position_m, (50, 2, 5), atol=0.05)
    assert agent.get_floor_level() is level


def test_teleport_onto_furniture_does_not_select_a_surface_under_the_floor():
    room = [create_floor(0, 10, 0, 8), create_perimeter_walls(0, 10, 0, 8, top=2), create_box(4, 5, 3, 4, top=0.8)]
    agent = create_agent(*room, create_floor(3, 18, 2, 5, z=-1.4))
    agent.set_pose(np.array([1, 1, 0]), 0)
    assert np.nanmin(agent.scene.ground.get_height_map(0)[0][:, :150]) < -1
    assert agent.teleport_to_point(np.array([4.5, 3.5]))
    assert agent.position_m[2] == pytest.approx(0, abs=0.03)


def test_each_floor_level_can_be_selected():
    agent = TeleoperationAgent(create_two_level_scene(12), SIMULATION, device="cpu")
    levels_m = sorted(find_floor_levels(agent.scene.ground))
    assert levels_m == pytest.approx([0, 12 * STAIR_RISE_M], abs=0.05)
    for z_m in levels_m:
        assert agent.move_to_level(z_m)
        assert get_map_height_m(agent) == pytest.approx(z_m, abs=0.3)


def test_walkable_overlay_tints_the_floor_and_not_the_background(agent):
    agent.set_pose(np.array([1, 6.5, 0]), 0)
    observations = read_agent_sensors(agent)
    plain_rgb = np.asarray(observations["images"][-1])
    tinted_rgb = agent.tint_walkable_pixels(plain_rgb, np.asarray(observations["depth"]))
    green_increase = (tinted_rgb.astype(int) - plain_rgb)[..., 1]
    assert green_increase[-8:, 28:36].max() > 50
    assert not green_increase[:4].any()


@pytest.mark.parametrize(
    "camera_values", [{"pitch_deg": -30, "yaw_deg": 20, "mount_forward_m": 0.3}, {"model": "fisheye", "hfov_deg": 150}]
)
def test_clicked_pixel_is_on_the_floor_for_any_mount_and_lens(camera_values):
    overrides = {f"robot.sensors.camera.{name}": value for name, value in camera_values.items()}
    agent = TeleoperationAgent(create_two_level_scene(), SIMULATION.apply_overrides(overrides), device="cpu")
    agent.set_pose(np.array([1, 6, 0]), 0)
    for image_fractions in ((0.5, 0.9), (0.6, 0.8)):
        x_m, _, z_m = agent.find_visible_point(image_fractions)
        assert x_m > 1.5
        assert z_m == pytest.approx(0, abs=0.05)


def test_depth_unprojects_to_world_positions_on_a_map_with_unequal_axis_scales(tmp_path):
    simulation = PRESETS["gn_bench"].apply_overrides({"env.width": 320, "env.height": 180})
    agent = TeleoperationAgent(create_scene(tmp_path, layout=RECTANGULAR_LAYOUT), simulation, device="cpu")
    marker_xy_m = np.array(RECTANGULAR_LAYOUT.to_world(MARKER_PIXEL))
    agent.set_pose(np.append(marker_xy_m - (2, 1), 0), math.radians(45))
    frames = agent.renderer.render_views(agent.position_m[None], np.array([agent.heading_rad]), agent.scene_index)
    is_marker = frames.depth[0].numpy() > 0
    points_m = agent._unproject_depth(frames.depth[0].numpy())[is_marker]
    np.testing.assert_allclose(points_m.mean(axis=0)[:2], marker_xy_m, atol=0.03)
