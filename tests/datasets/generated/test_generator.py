import numpy as np
import pytest

from wandersplat import InputError
from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate
from wandersplat.datasets.sampling import sample_episodes
from wandersplat.datasets.scene import Scene
from wandersplat.evaluation.episode_runner import run_episodes
from wandersplat.navmesh import Ground
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.baselines import OraclePolicy
from wandersplat.runs.metrics import compute_metrics
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.scene_renderer import SceneRenderer

SCENE_ID = "generated"


@pytest.fixture(scope="module")
def apartment():
    return generate("flat", seed=4, num_gaussians=5000)


@pytest.fixture(scope="module")
def sampling_scene():
    return generate("flat", num_gaussians=100, size_m=(12, 10)).scene(SCENE_ID)


def test_same_seed_generates_identical_gaussians(apartment):
    regenerated = generate("flat", seed=4, num_gaussians=5000)
    assert np.array_equal(regenerated.splats.means, apartment.splats.means)
    assert np.array_equal(regenerated.splats.sh, apartment.splats.sh)


def test_layout_is_independent_of_gaussian_count(apartment):
    denser_apartment = generate("flat", seed=4, num_gaussians=9000)
    assert len(denser_apartment.splats) == 9000
    assert np.array_equal(denser_apartment.vertices_m, apartment.vertices_m)


def test_apartment_has_labelled_furniture(apartment):
    labels = {scene_object.label for scene_object in apartment.objects}
    assert {"sofa", "bed"} <= labels


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"kind": "house"}, "kind is 'house', expected one of: flat, street, block"),
        ({"kind": "flat", "seed": -1}, "seed is -1, expected an integer from 0"),
        ({"kind": "flat", "num_gaussians": 0}, "num_gaussians is 0, expected an integer from 1"),
        ({"kind": "flat", "num_gaussians": 2.5}, "num_gaussians is 2.5, expected an integer"),
        ({"kind": "flat", "sh_degree": 4}, "sh_degree is 4, expected an integer from 0 to 3"),
        ({"kind": "flat", "size_m": (5,)}, "size_m is .* expected two side lengths"),
        ({"kind": "flat", "size_m": (5, 201)}, "size_m is .* to 200 x 200 m"),
        ({"kind": "flat", "size_m": (np.nan, 5)}, "size_m is .* from 3 x 3 m"),
        ({"kind": "street", "size_m": (20, 9)}, "size_m is .* from 8 x 10 m"),
    ],
)
def test_invalid_argument_is_rejected_with_its_valid_range(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        generate(**arguments)


# The expected values are from two real captures. The scales are percentiles 10, 50 and 90.
@pytest.mark.parametrize(
    ("kind", "expected_major_scales_mm", "expected_median_opacity"),
    [("flat", (19, 40, 77), 0.69), ("street", (32, 76, 302), 0.96)],
)
def test_scale_and_opacity_distributions_match_real_captures(kind, expected_major_scales_mm, expected_median_opacity):
    splats = generate(kind, sh_degree=0).splats
    major_scales_mm = 1000 * np.percentile(splats.scales.max(axis=1), (10, 50, 90))
    np.testing.assert_allclose(major_scales_mm, expected_major_scales_mm, rtol=0.25)
    assert np.median(splats.opacities) == pytest.approx(expected_median_opacity, abs=0.1)


@pytest.mark.parametrize("task", ["point_goal", "instruction"])
@pytest.mark.parametrize("collider", ["clean", "scanned"])
@pytest.mark.parametrize(("kind", "size_m", "seed"), [("flat", None, 0), ("flat", (7, 6), 1), ("street", (40, 12), 2)])
def test_oracle_solves_every_episode_without_collisions(kind, size_m, seed, collider, task):
    episode_count = 30
    generated_scene = generate(kind, seed=seed, num_gaussians=100, size_m=size_m)
    if collider == "scanned":
        ground = Ground.from_mesh(*generated_scene.scanned_collider())
        scene = Scene(SCENE_ID, generated_scene.splats, np.eye(4), ground)
    else:
        scene = generated_scene.scene(SCENE_ID)
    episodes = sample_episodes(scene, count=episode_count, seed=seed)
    policy_adapter = PolicyAdapter(OraclePolicy(), SimulationConfig.from_rules(Rules(task=task)))

    records = run_episodes(scene, episodes, policy_adapter, num_envs=8)

    episode_metrics = [compute_metrics(record) for record in records]
    assert len(episode_metrics) == episode_count
    assert min(metrics.spl for metrics in episode_metrics) >= 0.95
    assert not any(metrics.collisions for metrics in episode_metrics)


def test_sampled_episodes_satisfy_length_and_detour_bounds(sampling_scene):
    min_length_m = 4
    max_length_m = 6
    min_detour = 1.3
    episodes = sample_episodes(sampling_scene, count=10, length_m=(min_length_m, max_length_m), min_detour=min_detour)
    for episode in episodes:
        geodesic_distance_m = sampling_scene.ground.distance(episode.start_m, episode.goal_m)
        euclidean_distance_m = np.linalg.norm((episode.goal_m - episode.start_m)[:2])
        lower_bound_m = max(min_length_m, min_detour * euclidean_distance_m)
        assert episode.geodesic_distance_m == pytest.approx(geodesic_distance_m)
        assert lower_bound_m - 1e-6 <= geodesic_distance_m <= max_length_m


def test_infeasible_episode_length_is_rejected(sampling_scene):
    with pytest.raises(InputError, match="Lower the minimum length"):
        sample_episodes(sampling_scene, count=1, length_m=(200, 300))


def test_wanderland_round_trip_preserves_rendered_images(tmp_path):
    generated_scene = generate("flat", num_gaussians=5000, size_m=(4, 4))
    # Strong view-dependent colors reveal an incorrect rotation of the SH coefficients.
    generated_scene.splats.sh[:, 1:] = np.random.default_rng(0).normal(0, 0.1, (5000, 15, 3))
    rules = Rules(width=64, height=48)
    scene_path = tmp_path / "scene.usdz"
    wanderland.write_scene(scene_path, generated_scene.splats, generated_scene.vertices_m, generated_scene.triangles)
    loaded_scene = wanderland.load_scene(scene_path, scene_id=SCENE_ID, body=rules.body)

    renderer = SceneRenderer(SimulationConfig.from_rules(rules), device="cpu")
    eye_positions_m, headings_rad = generated_scene.eye_poses(6)
    floor_positions_m = eye_positions_m * (1, 1, 0)

    def render_images(scene):
        return renderer.render_views(floor_positions_m, headings_rad, renderer.add_scene(scene)).rgb.float()

    expected_images = render_images(generated_scene.scene(SCENE_ID))
    loaded_images = render_images(loaded_scene)
    assert (loaded_images - expected_images).abs().mean() < 1
