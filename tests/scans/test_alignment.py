from dataclasses import replace

import numpy as np
import pytest
from scans.scan_fixtures import create_splats
from scipy.spatial.transform import Rotation

from wandersplat import Camera, InputError, Renderer, load_splats
from wandersplat.datasets.generated import generate
from wandersplat.datasets.scan.alignment import (
    UP_AXIS_ROTATIONS,
    ScanAlignment,
    compute_splats_to_world,
    parse_up_vector,
)
from wandersplat.datasets.scan.scene import load_scan
from wandersplat.datasets.scan.up_axis import estimate_level_up_vector, find_up_axis_candidates
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.datasets.wanderland import DATASET_TO_WORLD
from wandersplat.navmesh import Body
from wandersplat.render import level_poses
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.scene_renderer import SceneRenderer


@pytest.fixture(scope="module")
def apartment():
    return generate("flat", seed=3, num_gaussians=60_000, size_m=(9, 8), sh_degree=3)


def amplify_view_dependence(splats):
    return replace(splats, sh=np.concatenate([splats.sh[:, :1], 40 * splats.sh[:, 1:]], axis=1))


def render_rgb(splats, poses):
    return (
        Renderer(splats, "cpu", render_mode="classic")
        .render(poses, Camera(width=96, height=64, focal_px=60))
        .rgb.float()
    )


def test_alignment_is_proper_rotation_that_maps_up_to_z():
    random_vectors = np.random.default_rng(0).normal(size=(50, 3)).tolist()
    for value in [*UP_AXIS_ROTATIONS, *random_vectors]:
        up = parse_up_vector(value)
        rotation = compute_splats_to_world(up)
        np.testing.assert_allclose(rotation @ up, (0, 0, 1), atol=1e-12)
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)
        assert np.linalg.det(rotation) > 0
    assert (compute_splats_to_world(parse_up_vector(" -Y ")) == DATASET_TO_WORLD[:3, :3]).all()


@pytest.mark.parametrize("value", ["up", "", "0,0,0", "1,2", [0, 0, float("nan")], None, {}])
def test_invalid_up_vector_is_rejected(value):
    with pytest.raises(InputError, match="up axis"):
        parse_up_vector(value)


@pytest.mark.parametrize(("axis", "tilt_deg"), list(zip(UP_AXIS_ROTATIONS, [0, 2, 5, 9, 13, 17], strict=True)))
def test_up_axis_and_tilt_are_estimated(apartment, axis, tilt_deg):
    tilt = Rotation.from_rotvec(np.multiply(tilt_deg, (0.6, 0.8, 0)), degrees=True).as_matrix()
    world_to_file = UP_AXIS_ROTATIONS[axis].T @ tilt
    splats = rotate_splats(apartment.splats, world_to_file)
    assert find_up_axis_candidates(splats) == [axis]
    assert estimate_level_up_vector(splats, parse_up_vector(axis)) @ world_to_file[:, 2] > np.cos(np.radians(0.1))


def test_up_axis_of_random_cloud_is_ambiguous():
    rng = np.random.default_rng(0)
    cloud = create_splats(rng.normal(size=(5000, 3)), (0.1, 0.1, 0.01), 1.0, Rotation.random(5000, rng))
    assert len(find_up_axis_candidates(cloud)) != 1


@pytest.mark.parametrize("name", ["playbot/3_0/meta.json", "academic_tarot_cards.splat"])
def test_up_axis_of_real_scans_matches_documented_axis(shared, name):
    assert find_up_axis_candidates(load_splats(shared(f"samples/scenes/{name}")))[0] == "-y"


def test_image_is_invariant_to_joint_rotation_of_scene_and_camera(apartment):
    splats = amplify_view_dependence(apartment.splats)
    poses = level_poses(*apartment.eye_poses(3))
    transform = np.eye(4)
    transform[:3, :3] = Rotation.from_rotvec((0.7, -1.9, 0.4)).as_matrix()
    rotated = rotate_splats(splats, transform[:3, :3])
    rotated_poses = poses @ transform.T
    expected = render_rgb(splats, poses)
    assert (render_rgb(rotated, rotated_poses) - expected).abs().mean() < 0.1
    # The comparison is sensitive to spherical harmonics that were not rotated.
    assert (render_rgb(replace(rotated, sh=splats.sh), rotated_poses) - expected).abs().mean() > 5


def test_observations_and_ground_are_invariant_to_file_frame_and_unit(apartment, tmp_path):
    up = parse_up_vector("0.1,-1,0.05")
    splats_m = amplify_view_dependence(apartment.splats)
    rotated = rotate_splats(splats_m, compute_splats_to_world(up).T)
    splats_cm = replace(rotated, means=rotated.means * 100, scales=rotated.scales * 100)
    reference_scene = load_scan(tmp_path, ScanAlignment((0, 0, 1)), "m", Body(), splats_m)
    aligned_scene = load_scan(tmp_path, ScanAlignment(tuple(up), 0.01), "cm", Body(), splats_cm)

    # The hierarchy of the anti-aliased mode depends on the file's axes.
    simulation = SimulationConfig.from_rules(Rules(width=96, height=64)).apply_overrides({"renderer.mode": "classic"})
    renderer = SceneRenderer(simulation, device="cpu")
    eye_positions, headings = apartment.eye_poses(3)
    positions = eye_positions * (1, 1, 0)
    expected = renderer.render_views(positions, headings, renderer.add_scene(reference_scene))
    actual = renderer.render_views(positions, headings, renderer.add_scene(aligned_scene))
    assert (actual.rgb.float() - expected.rgb.float()).abs().mean() < 0.1
    assert (actual.depth - expected.depth).abs().median() < 1e-3
    assert aligned_scene.ground.area_m2 == pytest.approx(reference_scene.ground.area_m2, rel=0.002)
