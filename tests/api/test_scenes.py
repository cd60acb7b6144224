import json
from dataclasses import replace

import numpy as np
import pytest
from datasets.dataset_fixtures import (
    INTERIORGS_SCENE_IDS,
    generate_apartment,
    write_gn_matrix_dataset,
    write_scan,
    write_wanderland_scene,
)
from scans.room_fixtures import create_bedroom
from typer.testing import CliRunner

from wandersplat import InputError
from wandersplat.api.scenes import (
    get_dataset_class,
    load_episodes,
    load_scene,
    sample_episodes,
    save_episodes,
    store_run_episodes,
)
from wandersplat.cli import scene_commands
from wandersplat.datasets.config_keys import parse_dataset_keys, restore_dataset_config
from wandersplat.datasets.registry import find_all_scene_sources
from wandersplat.datasets.scene import SceneSource
from wandersplat.evaluation.manifest import create_manifest
from wandersplat.navmesh import Body
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.simulator import resolve_episode
from wandersplat.splats import save_ply

INTERIORGS_DIRECTORY = f"gn/scenes/{INTERIORGS_SCENE_IDS[0]}"


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    write_wanderland_scene(directory / "yard")
    write_gn_matrix_dataset(directory / "gn")
    write_scan(directory / "scan.ply")
    return directory


@pytest.fixture(autouse=True)
def _link_data_into_working_directory(data_directory, tmp_path, monkeypatch):
    for path in data_directory.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    """Run a command in this process, and return its standard output."""
    result = CliRunner().invoke(scene_commands.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    ("path", "expected_id", "expected_preset", "expected_roles"),
    [
        ("yard", "yard", "wanderland", {"scene"}),
        ("yard/scene.usdz", "yard", "wanderland", {"scene"}),
        ("scan.ply", "scan", "wanderland", {"scene"}),
        (INTERIORGS_DIRECTORY, INTERIORGS_SCENE_IDS[0], "gn_bench", {"splats", "occupancy", "occupancy_frame"}),
    ],
)
def test_scene_of_every_kind_records_body_and_origin(path, expected_id, expected_preset, expected_roles, capsys):
    scene = load_scene(path, body={"radius_m": 0.25})
    assert scene.id == expected_id
    assert scene.body == Body(radius_m=0.25)
    assert scene.ground.area_m2 > 15
    assert len(scene.splats) == len(generate_apartment().splats)
    assert set(scene.origin.files) == expected_roles
    assert all(file.is_absolute() and file.exists() for file in scene.origin.files.values())
    assert get_dataset_class(scene).preset == expected_preset
    assert capsys.readouterr().out == ""


def test_alignment_options_turn_wanderland_scene_into_scan():
    assert load_scene("yard", up="-y").alignment is None
    assert load_scene("yard", up=np.array([0, -1, 0]), scale=np.float32(2), level=False).alignment.scale == 2


@pytest.mark.parametrize(
    ("path", "options", "expected_error"),
    [
        ("absent.ply", {}, "no such file"),
        ("gn", {}, "is a directory without"),
        ("scan.ply", {"up": "sideways"}, "sideways"),
        ("scan.ply", {"scale": -1}, "scale"),
        ("scan.ply", {"body": {"radius": 1}}, "body.radius_m"),
        ("scan.ply", {"scene_id": "../x"}, "scene_id"),
        ("yard", {"scale": 2, "episodes_json": "yard/episodes.json"}, "Both the episodes file"),
        (INTERIORGS_DIRECTORY, {"scale": 2}, "defines its own frame"),
    ],
)
def test_invalid_load_argument_is_rejected(path, options, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_scene(path, **options)


def test_ambiguous_up_axis_raises_instead_of_prompting(monkeypatch):
    save_ply("cube.ply", create_bedroom(0, is_furnished=False))
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    with pytest.raises(InputError, match="up axis is ambiguous"):
        load_scene("cube.ply")


@pytest.mark.parametrize(
    ("path", "options", "flags"),
    [
        ("yard", {}, []),
        (INTERIORGS_DIRECTORY, {"body": Body(radius_m=0.25)}, ["env.body_radius_m=0.25"]),
        ("scan.ply", {"up": "-y", "scale": 1, "ground_plane_m": 0}, ["--up", "-y", "--ground-plane", 0]),
    ],
)
def test_python_and_command_write_identical_episodes_file(path, options, flags, tmp_path):
    scene = load_scene(path, **options)
    episodes = sample_episodes(scene, count=4, seed=3)
    save_episodes("python.json", episodes, scene)
    run_command("episodes", path, *flags, "--count", 4, "--seed", 3, "--out", "command.json")
    assert (tmp_path / "python.json").read_bytes() == (tmp_path / "command.json").read_bytes()

    [source] = find_all_scene_sources(*parse_dataset_keys({"env.scene": path, "env.episodes_json": "python.json"}))
    loaded_source = SceneSource.from_scene(scene, load_episodes("python.json", scene))
    assert create_manifest([source]) == create_manifest([loaded_source])
    for episode, listed_episode in zip(episodes, source.episodes, strict=True):
        assert episode.instruction.startswith("Walk")
        assert listed_episode.instruction == episode.instruction
        np.testing.assert_array_equal(listed_episode.goal_m, episode.goal_m)


def test_instructions_name_objects_of_scene_directory():
    episodes = sample_episodes(load_scene(INTERIORGS_DIRECTORY, include_splats=False), count=8)
    assert any("past the" in episode.instruction for episode in episodes)


def test_file_with_other_content_is_replaced_only_on_request():
    scene = load_scene("yard", include_splats=False)
    episodes = sample_episodes(scene, count=2)
    save_episodes("e.json", episodes, scene)
    save_episodes("e.json", episodes, scene)
    with pytest.raises(InputError, match="has other content"):
        save_episodes("e.json", episodes[:1], scene)
    assert len(load_episodes("e.json", scene)) == 2
    save_episodes("e.json", episodes[:1], scene, overwrite=True)
    assert len(load_episodes("e.json", scene)) == 1


def test_episodes_of_another_scene_or_alignment_are_rejected():
    scan = load_scene("scan.ply", up="-y")
    episodes = sample_episodes(scan, count=1)
    save_episodes("e.json", episodes, scan)
    assert len(load_episodes("e.json", load_scene("scan.ply", episodes_json="e.json"))) == 1
    with pytest.raises(InputError, match="another alignment"):
        load_episodes("e.json", load_scene("scan.ply", up="-y", scale=1.1))
    with pytest.raises(InputError, match='no "scan" key'):
        load_episodes("yard/episodes.json", scan)
    with pytest.raises(InputError, match="belongs to scene scan"):
        save_episodes("other.json", episodes, load_scene("yard"))


@pytest.mark.parametrize("height_m", [0.0, 1.2, 1.6])
def test_file_points_at_floor_or_camera_height_resolve_to_the_floor(height_m):
    scene = load_scene("yard", include_splats=False)
    episodes = sample_episodes(scene, count=10)
    offset_m = np.array([0, 0, height_m])
    raised_episodes = [
        replace(episode, start_m=episode.start_m + offset_m, goal_m=episode.goal_m + offset_m) for episode in episodes
    ]
    save_episodes("e.json", raised_episodes, scene)
    for episode, loaded_episode in zip(episodes, load_episodes("e.json", scene), strict=True):
        resolved_episode = resolve_episode(loaded_episode, scene, SimulationConfig())
        np.testing.assert_allclose(resolved_episode.start_m, episode.start_m, atol=1e-6)
        np.testing.assert_allclose(resolved_episode.goal_m, episode.goal_m, atol=1e-6)


def test_ground_of_another_body_is_rejected():
    wide_body = Body(radius_m=0.3)
    for scene in (load_scene("yard", body=wide_body), generate_apartment().scene("apartment", wide_body)):
        source = SceneSource.from_scene(scene, [])
        assert source.load_scene(wide_body) is scene
        with pytest.raises(InputError, match=r"radius_m is 0\.3 for the ground and 0\.2 for the robot"):
            source.load_scene(Body())


def test_scene_without_splats_cannot_be_rendered():
    source = SceneSource.from_scene(load_scene("yard", include_splats=False), [])
    assert len(source.load_scene(Body(), include_splats=False).splats) == 0
    with pytest.raises(InputError, match="include_splats=False"):
        source.load_scene(Body())


def test_content_digest_depends_on_gaussians_and_ground():
    scene = load_scene("yard")
    recoloured_scene = replace(scene, splats=replace(scene.splats, sh=scene.splats.sh + 0.1))
    wider_scene = load_scene("yard", body=Body(radius_m=0.3))
    digests = [SceneSource.from_scene(variant, []).content_digest for variant in (scene, recoloured_scene, wider_scene)]
    assert len(set(digests)) == 3
    assert SceneSource.from_scene(load_scene("yard"), []).content_digest == digests[0]
    assert recoloured_scene.origin is None


def test_stored_run_episodes_are_found_again_with_equal_digests(tmp_path):
    scene = load_scene("scan.ply", up="-y", scale=1.1, scene_id="my scan")
    episodes = sample_episodes(scene, count=3)
    episodes[0] = replace(episodes[0], start_heading_rad=5.0, geodesic_distance_m=7)
    episodes_path = tmp_path / "run/episodes.json"
    source = SceneSource.from_scene(scene, episodes, episodes_path)
    store_run_episodes(episodes_path, episodes[:2], scene)
    store_run_episodes(episodes_path, episodes[1:], scene)

    stored_locations = json.loads(json.dumps(source.locations, default=str))
    restored_sources = find_all_scene_sources(restore_dataset_config(stored_locations, tmp_path / "run"))
    assert create_manifest(restored_sources) == create_manifest([source])
    assert restored_sources[0].load_scene(Body()).compute_digest() == source.content_digest


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("episodes yard --out e.json env.scene=scan.ply", "env.scene"),
        ("episodes yard --out e.json env.max_steps=5", "env.max_steps"),
        ("episodes yard --out e.json dataset.subset=5", "dataset.subset"),
        ("episodes yard --out e.json policy=oracle", "policy"),
        ("episodes yard --out e.parquet", "needs InteriorGS scenes"),
        ("episodes gn/scenes --out e.parquet env.body_radius_mm=0.5", "env.body_radius_m"),
        ("episodes gn/scenes --out e.parquet env.climb_m=0.1", "climb_m"),
        ("episodes gn/scenes --out e.parquet scene_id=a", "scene_id"),
        ("episodes gn/scenes --out e.parquet --goal-radius 0.5", "--goal-radius"),
        ("episodes gn/scenes --out e.parquet --labels labels.json", "--labels"),
        ("episodes gn/scenes --out e.parquet --no-level", "defines its own frame"),
        (f"episodes {INTERIORGS_DIRECTORY} --out e.json env.slope_deg=30", "slope_deg"),
        ("inspect yard env.usd_path=scan.ply", "env.usd_path"),
        ("inspect yard env.max_steps=5", "env.max_steps"),
        ("inspect yard runner.num_envs=2", "runner.num_envs"),
        ("inspect yard --out e.txt", "suffixes"),
        ("view yard --no-browser output.dir=out", "output.dir"),
    ],
)
def test_command_rejects_key_or_flag_that_it_does_not_use(arguments, expected_error, tmp_path):
    with pytest.raises(InputError, match=expected_error):
        run_command(*arguments.split())
    assert not list(tmp_path.glob("e.*"))


def test_split_is_sampled_for_overridden_body_radius():
    output = run_command("episodes", "gn/scenes", "--count", 10, "--out", "e.parquet", "env.body_radius_m=0.35")
    assert output.rstrip().endswith("env.body_radius_m=0.35")
    keys = {"dataset.split": "e.parquet", "dataset.scenes_dir": "gn/scenes"}
    source = find_all_scene_sources(*parse_dataset_keys(keys))[0]
    ground = source.load_scene(Body(radius_m=0.35), include_splats=False).ground
    starts_m = np.array([episode.start_m for episode in source.episodes])
    _, nodes = ground.snap_points(starts_m, max_shift_m=0.0)
    assert (nodes >= 0).all()


def test_printed_command_runs_new_file_when_alignment_comes_from_another():
    run_command("episodes", "scan.ply", "--up", "-y", "--count", 1, "--out", "first.json")
    output = run_command("episodes", "scan.ply", "env.episodes_json=first.json", "--count", 2, "--out", "second.json")
    assert output.splitlines()[-1].endswith("env.scene=scan.ply env.episodes_json=second.json policy=oracle")


def test_inspect_replaces_only_its_own_image(tmp_path):
    arguments = ["inspect", "yard", "env.height=18", "env.device=cpu"]
    default_path = tmp_path / "yard_inspect.png"
    run_command(*arguments, "env.width=32")
    first_image = default_path.read_bytes()
    run_command(*arguments, "env.width=24")
    assert default_path.read_bytes() != first_image

    default_path.write_bytes(b"annotated by the user")
    assert "yard_inspect_2.png" in run_command(*arguments, "env.width=32")
    with pytest.raises(InputError, match="did not write"):
        run_command(*arguments, "--out", default_path)
    assert default_path.read_bytes() == b"annotated by the user"
