import numpy as np
import pytest
from datasets.gn_matrix.map_fixtures import RECTANGULAR_LAYOUT, SQUARE_LAYOUT, create_scene, write_marker_splats
from datasets.gn_matrix.map_fixtures import write_scene_files as write_interiorgs_scene
from report.report_fixtures import create_two_level_scene

from wandersplat.datasets.gn_matrix.scene import load_scene
from wandersplat.navmesh import Body
from wandersplat.report.diagnostics import diagnose_scene
from wandersplat.report.floor_levels import FloorLevel, group_by_floor_level
from wandersplat.report.scene_preview import PREVIEW_WIDTH_PX, render_scene_preview
from wandersplat.report.top_down_view import OPAQUE_PALETTE, TopDownView
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.scene_renderer import SceneRenderer

SIMULATION = SimulationConfig().apply_overrides({"env.width": 64, "env.height": 36})


@pytest.mark.parametrize("step_count", [8, 12, 16])
def test_each_position_is_grouped_with_a_level_that_shows_its_surface(step_count):
    ground = create_two_level_scene(step_count).ground
    positions_m, _ = ground.sample_points(np.random.default_rng(0), 500)
    groups = group_by_floor_level(ground, positions_m)
    assert sorted(np.concatenate([indices for _, indices in groups])) == list(range(500))
    assert 2 <= len(groups) <= 3
    for level, indices in groups:
        map_heights_m = level.heights_m[level.find_cells(positions_m[indices])]
        np.testing.assert_allclose(map_heights_m, positions_m[indices, 2], atol=0.3)


@pytest.mark.parametrize("layout", [SQUARE_LAYOUT, RECTANGULAR_LAYOUT], ids=["square", "rectangular"])
def test_render_and_walkable_map_are_aligned_far_from_the_centre(tmp_path, layout):
    obstacle_pixel = (185, 125)
    occupancy = np.full((layout.height_px, layout.width_px), 255, np.uint8)
    occupancy[obstacle_pixel[::-1]] = 0
    directory = write_interiorgs_scene(tmp_path, occupancy, layout)
    write_marker_splats(directory / "3dgs_compressed.ply", layout.to_splat_frame(obstacle_pixel))
    scene = load_scene(directory, Body())
    obstacle_m = np.array([*layout.to_world(obstacle_pixel), 0])
    view = TopDownView.from_level(scene, FloorLevel.from_ground(scene.ground, 0), obstacle_m[None])
    renderer = SceneRenderer(SIMULATION, device="cpu")

    render = view.render_scene(renderer, renderer.add_scene(scene))
    assert render.width / render.height == pytest.approx(view.size_m[0] / view.size_m[1], rel=0.005)
    expected_px = view.convert_to_pixels(obstacle_m, render)
    marker_px = np.argwhere(np.asarray(render)[..., 0] > 100).mean(axis=0)[::-1] + 0.5
    tolerance_px = 0.03 * render.width / view.size_m[0]
    np.testing.assert_allclose(marker_px, expected_px, atol=tolerance_px)

    walkable_map = view.render_walkable_map(OPAQUE_PALETTE).resize(render.size)
    blocked_px = np.argwhere(np.asarray(walkable_map) == 0)[:, ::-1] + 0.5
    is_near_obstacle = np.linalg.norm(blocked_px - expected_px, axis=1) < 0.4 * render.width / view.size_m[0]
    np.testing.assert_allclose(blocked_px[is_near_obstacle].mean(axis=0), expected_px, atol=tolerance_px)


def test_preview_shows_the_render_and_the_walkable_map(tmp_path):
    scene = create_scene(tmp_path, layout=RECTANGULAR_LAYOUT)
    preview = render_scene_preview(scene, diagnose_scene(scene), SIMULATION, device="cpu")
    assert preview.width == PREVIEW_WIDTH_PX
    left_half, right_half = np.array_split(np.asarray(preview, int), 2, axis=1)
    assert (left_half[..., 0] - left_half[..., 2] > 150).any()
    assert (right_half == OPAQUE_PALETTE[1, :3]).all(axis=2).mean() > 0.1
