from dataclasses import replace

import numpy as np
import pytest
from scans.scan_fixtures import concatenate_splats, create_splats, sample_plane
from scipy.spatial.transform import Rotation

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.datasets.generated import generate
from wandersplat.datasets.scan import view_quality
from wandersplat.datasets.scan.view_quality import MAX_BLUR_RAD, MIN_USABLE_SCORE, load_view_quality
from wandersplat.datasets.scan_adapter import ScanDatasetConfig
from wandersplat.datasets.selection import SelectionConfig
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.learn.episode_sampler import EpisodeSampler, EpisodeStream
from wandersplat.navmesh import Body
from wandersplat.render import Camera, level_poses
from wandersplat.sim.config import SimulationConfig
from wandersplat.splats import save_ply
from wandersplat.utils.polylines import resample_polyline

SHARP_DENSITY_PER_M2 = 150
SMEAR_START_X_M = 20
FOG_CENTER_M = np.array([10.0, 5.0, 1.0])


def assign_random_colours(splats):
    return replace(splats, sh=np.random.default_rng(0).uniform(-1.5, 1.5, (len(splats), 1, 1)).repeat(3, axis=2))


def create_floor(min_x_m, max_x_m, density_per_m2):
    """Return a textured floor that extends 5 m beyond both sides of the ground."""
    rng = np.random.default_rng(0)
    floor = sample_plane(rng, (min_x_m, -5, 0), (max_x_m - min_x_m, 0, 0), (0, 20, 0), density_per_m2)
    sigma_m = 0.8 / np.sqrt(density_per_m2)
    return assign_random_colours(create_splats(floor.means, (sigma_m, sigma_m, 0.002), 0.9))


def create_scan(*parts):
    """Return a scan without a sky, whose ground is 30 by 10 m whatever its Gaussians are."""
    ground = ws.Ground.from_occupancy(np.ones((200, 600), bool))
    return ws.Scene("field", concatenate_splats(*parts), np.eye(4), ground, is_scan=True)


@pytest.fixture(scope="module")
def sharp_floor():
    return create_floor(-5, 35, SHARP_DENSITY_PER_M2)


@pytest.fixture(scope="module")
def smeared_scan():
    """A sharp field with a cloud of fog in its centre, and with smears in its last third."""
    fog_means_m = FOG_CENTER_M + np.random.default_rng(0).normal(0, 0.3, (12, 3))
    return create_scan(
        create_floor(-5, SMEAR_START_X_M, SHARP_DENSITY_PER_M2),
        create_floor(SMEAR_START_X_M, 35, 4),
        create_splats(fog_means_m, 0.4, 0.6),
    )


def count_degraded_paths(paths_m):
    count = 0
    for path_m in map(resample_polyline, paths_m):
        fog_distance_m = np.hypot(*(path_m[:, :2] - FOG_CENTER_M[:2]).T).min()
        count += fog_distance_m < 0.7 or path_m[:, 0].max() > SMEAR_START_X_M
    return count


def test_episodes_avoid_smears_and_fog_unless_the_mask_is_off(smeared_scan):
    episodes = ws.sample_episodes(smeared_scan, count=60)
    unmasked_episodes = ws.sample_episodes(smeared_scan, count=60, quality_mask=False)
    assert count_degraded_paths(episode.reference_path_m for episode in episodes) == 0
    assert count_degraded_paths(episode.reference_path_m for episode in unmasked_episodes) > 20
    assert max(episode.geodesic_distance_m for episode in episodes) > 12


def test_start_headings_vary_and_have_usable_views(smeared_scan):
    quality = load_view_quality(smeared_scan)
    positions_m = quality.positions_m[quality.is_usable]
    headings_rad = quality.sample_headings(np.random.default_rng(0), positions_m)
    assert quality.get_scores(positions_m, np.zeros(len(positions_m))).min() < MIN_USABLE_SCORE
    assert quality.get_scores(positions_m, headings_rad).min() >= MIN_USABLE_SCORE
    assert np.histogram(headings_rad, 8, (-np.pi, np.pi))[0].min() > len(positions_m) / 12


def test_larger_count_begins_with_the_same_episodes(smeared_scan):
    first, second = (ws.sample_episodes(smeared_scan, count=count, seed=3)[2] for count in (3, 6))
    assert first.start_heading_rad == second.start_heading_rad
    np.testing.assert_array_equal(first.reference_path_m, second.reference_path_m)


@pytest.mark.parametrize("quality_mask", [True, False])
def test_fresh_training_episodes_follow_the_mask(smeared_scan, quality_mask):
    sampler = EpisodeSampler([smeared_scan], SimulationConfig(), quality_mask=quality_mask)
    stream = EpisodeStream(sampler, np.random.default_rng(0))
    degraded_count = count_degraded_paths(stream.take_episode().reference_path_m for _ in range(100))
    assert (degraded_count == 0) == quality_mask


def test_error_names_the_mask_if_it_excludes_the_requested_lengths(smeared_scan, monkeypatch):
    monkeypatch.setattr("wandersplat.datasets.sampling.MAX_GOAL_ATTEMPTS", 20)
    assert ws.sample_episodes(smeared_scan, count=1, length_m=(24, 30), quality_mask=False)
    with pytest.raises(ws.InputError, match="--no-quality-mask"):
        ws.sample_episodes(smeared_scan, count=1, length_m=(24, 30))


def test_worst_viewpoints_render_less_detail_than_typical_ones(smeared_scan):
    quality = load_view_quality(smeared_scan)
    renderer = ws.Renderer(smeared_scan.splats, "cpu", render_mode="classic")

    def measure_gradients(positions_m, headings_rad):
        poses = level_poses(positions_m + np.array([0, 0, 1.2]), headings_rad)
        images = renderer.render(poses, Camera(width=64, height=36, focal_px=32)).rgb.numpy().astype(float)
        return abs(np.diff(images, axis=2)).mean(axis=(1, 2, 3))

    worst_gradients = measure_gradients(*quality.select_worst_viewpoints(4))
    typical_gradients = measure_gradients(*quality.select_typical_viewpoints(4))
    assert len(worst_gradients) == len(typical_gradients) == 4
    assert 2 * worst_gradients.max() < typical_gradients.min()


@pytest.mark.parametrize("density_per_m2", [SHARP_DENSITY_PER_M2, 10])
def test_uniform_scan_without_a_sky_is_usable_at_any_density(density_per_m2):
    quality = load_view_quality(create_scan(create_floor(-5, 35, density_per_m2)))
    assert quality.usable_fraction > 0.95
    assert (quality.max_blur_rad > MAX_BLUR_RAD) == (density_per_m2 < SHARP_DENSITY_PER_M2)


def test_view_over_the_end_of_the_floor_is_unusable():
    quality = load_view_quality(create_scan(create_floor(-5, 20, SHARP_DENSITY_PER_M2)))
    positions_m = np.array([[19.0, 5.0, 0.0], [19.0, 5.0, 0.0]])
    outward_score, inward_score = quality.get_scores(positions_m, np.array([0.0, np.pi]))
    assert outward_score < MIN_USABLE_SCORE < inward_score


@pytest.mark.parametrize("is_plain", [True, False])
def test_wall_of_large_gaussians_is_a_smear_only_if_their_colours_differ(sharp_floor, is_plain):
    wall = sample_plane(np.random.default_rng(0), (10, 10.3, -0.5), (10, 0, 0), (0, 0, 3), 40)
    quality = load_view_quality(create_scan(sharp_floor, wall if is_plain else assign_random_colours(wall)))
    view = (np.array([[15.0, 9.5, 0.0]]), np.array([np.pi / 2]))
    assert (quality.get_scores(*view)[0] >= MIN_USABLE_SCORE) == is_plain
    assert not quality.check_recognisable_views(*view)[0]


def test_textured_wall_is_recognisable_and_bare_floor_is_not(sharp_floor):
    wall = sample_plane(np.random.default_rng(0), (10, 10.3, -0.5), (10, 0, 0), (0, 0, 3), 800)
    quality = load_view_quality(create_scan(sharp_floor, assign_random_colours(wall)))
    positions_m = np.array([[15.0, 8.0, 0.0], [15.0, 8.0, 0.0]])
    assert quality.check_recognisable_views(positions_m, np.array([np.pi / 2, -np.pi / 2])).tolist() == [True, False]


def test_sparse_apartment_keeps_its_paths_through_doorways():
    scene = replace(generate("flat", num_gaussians=40_000, size_m=(9, 8)).scene("flat"), is_scan=True)
    quality = load_view_quality(scene)
    episodes = ws.sample_episodes(scene, count=30, min_detour=1.2, quality_mask=False)
    assert quality.max_blur_rad > MAX_BLUR_RAD
    assert quality.check_paths([episode.reference_path_m for episode in episodes]).mean() > 0.85


def test_mask_does_not_depend_on_the_frame_of_the_file(smeared_scan):
    world_to_splats = np.eye(4)
    world_to_splats[:3, :3] = Rotation.random(rng=0).as_matrix()
    splats = rotate_splats(smeared_scan.splats, world_to_splats[:3, :3])
    rotated_scan = replace(smeared_scan, splats=splats, world_to_splats=world_to_splats)
    assert (load_view_quality(rotated_scan).is_usable == load_view_quality(smeared_scan).is_usable).mean() > 0.99


def test_survey_is_cached_and_a_corrupt_entry_is_replaced(smeared_scan, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDERSPLAT_CACHE", str(tmp_path))
    expected = load_view_quality(replace(smeared_scan)).is_usable
    (cache_path,) = tmp_path.glob("views/*")
    cache_path.write_bytes(cache_path.read_bytes()[:1000])
    np.testing.assert_array_equal(load_view_quality(replace(smeared_scan)).is_usable, expected)
    monkeypatch.delattr(view_quality, "survey_views")
    np.testing.assert_array_equal(load_view_quality(replace(smeared_scan)).is_usable, expected)


def test_scene_that_is_not_a_scan_has_no_mask(smeared_scan):
    assert load_view_quality(replace(smeared_scan, is_scan=False)) is None


def test_mask_applies_to_a_scan_file_in_the_command_and_in_training(smeared_scan, tmp_path):
    scan_path = tmp_path / "field.ply"
    save_ply(scan_path, smeared_scan.splats)
    max_goal_x_m = {}
    for flag in ("--quality-mask", "--no-quality-mask"):
        episodes_path = tmp_path / f"{flag}.json"
        options = ["--up=+z", "--ground-plane=0", "--count=20", f"--out={episodes_path}", flag]
        app(["episodes", str(scan_path), *options], standalone_mode=False)
        adapter = ScanDatasetConfig(scene=scan_path, episodes_json=episodes_path).create_adapter()
        (source,) = adapter.list_scenes(SelectionConfig()).sources
        max_goal_x_m[flag] = max(episode.goal_m[0] for episode in source.episodes)
    assert max_goal_x_m["--quality-mask"] < SMEAR_START_X_M < max_goal_x_m["--no-quality-mask"]
    assert load_view_quality(source.load_scene(Body())).usable_fraction < 0.8
