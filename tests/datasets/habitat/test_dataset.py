import gzip
import json
import math
import shutil

import numpy as np
import pytest
from datasets.habitat.habitat_fixtures import create_episode, write_dataset, write_json

import wandersplat as ws
from wandersplat.datasets.config_keys import parse_dataset_keys, restore_dataset_config
from wandersplat.datasets.habitat.ground import load_habitat_ground
from wandersplat.datasets.registry import find_scene_sources
from wandersplat.datasets.scene import Scene
from wandersplat.policies.baselines import OraclePolicy
from wandersplat.sim.actions import convert_steps_to_commands
from wandersplat.sim.config import PRESETS
from wandersplat.sim.expert import compute_expert_steps
from wandersplat.sim.simulator import Simulator, resolve_episode
from wandersplat.utils.errors import InputError

INSTRUCTION = {"instruction_text": "Walk around the wall.", "instruction_tokens": ["walk", "around", "the", "wall"]}


def list_sources(path, **keys):
    return find_scene_sources(*parse_dataset_keys({"dataset.episodes": str(path), **keys})).sources


def evaluate_oracle(tmp_path, dataset, **options):
    return ws.evaluate(OraclePolicy(), dataset=dataset, output_directory=tmp_path / "run", **options)


@pytest.mark.parametrize("entry", ["", "val.json.gz", "content/room.json.gz"])
def test_split_is_found_from_its_directory_its_index_or_one_file(tmp_path, entry):
    split = write_dataset(tmp_path, [create_episode(start=(2, 0.5, -1), yaw_deg=90, info={"geodesic_distance": 11})])
    (source,) = list_sources(split / entry)
    (episode,) = source.episodes
    assert source.files["navmesh"] == tmp_path / "gs_scenes/val/room/room.navmesh"
    assert (episode.scene_id, episode.id, episode.goal_radius_m, episode.geodesic_distance_m) == ("room", "0", 0.2, 11)
    assert episode.start_m.tolist() == [2, 1, 0.5]
    assert math.cos(episode.start_heading_rad) == pytest.approx(-1)  # A left turn from -Z faces -X.
    assert list_sources(restore_dataset_config(source.locations, tmp_path).episodes)[0].files == source.files


def test_scenes_are_found_in_a_renamed_or_separate_directory(tmp_path):
    write_dataset(tmp_path, [create_episode()])
    root = (tmp_path / "gs_scenes").rename(tmp_path / "download")
    split = root / "episodes/pointnav/val"
    assert list_sources(split)[0].files["scene"] == root / "val/room/room.gs.ply"
    scenes_directory = (root / "val").rename(tmp_path / "scenes")
    (source,) = list_sources(split, **{"dataset.scenes_dir": str(scenes_directory)})
    assert source.files["scene"] == scenes_directory / "room/room.gs.ply"


def test_episodes_of_a_missing_scene_are_errors(tmp_path):
    split = write_dataset(tmp_path, [create_episode()])
    write_json(
        split / "content/hall.json.gz", {"episodes": [create_episode(scene_id="gs_scenes/val/hall/hall.gs.ply")]}
    )
    run = evaluate_oracle(tmp_path, {"episodes": split})
    assert (run.summary.num_success, run.summary.num_errors) == (1, 1)
    assert "dataset.scenes_dir" in next(episode.reason for episode in run.episodes if episode.status == "error")
    assert [source.scene_id for source in list_sources(split, scene_id="room")] == ["room"]


@pytest.mark.parametrize("simulation", [None, "habitat"])
def test_vln_uses_its_own_variant_of_the_preset(tmp_path, simulation):
    path = [[2, 0, -1], [4, 0, -7], [6, 0, -1]]
    split = write_dataset(tmp_path, [create_episode(yaw_deg=180, instruction=INSTRUCTION, reference_path=path)], "vln")
    run = evaluate_oracle(tmp_path, {"episodes": split}, simulation=simulation)
    record = run.read_record("room", "0")
    rules = json.loads((run.path / "run.json").read_text())["rules"]
    assert (rules["task"], rules["width"], rules["hfov_deg"], rules["turn_step_deg"]) == ("instruction", 640, 79, 15)
    assert (record.instruction, record.goal_radius_m, record.route_accepted) == ("Walk around the wall.", 3, True)
    assert record.trajectory.headings_rad[0] == pytest.approx(-math.pi / 2)
    assert run.summary.success_rate == 1


@pytest.mark.parametrize("name", ["v3_sc0_staging_01", "two_levels"])
def test_oracle_solves_the_sample_episodes(shared, tmp_path, name):
    episodes_path = shared(f"samples/habitat-navmesh/{name}.json.gz")
    dataset = {"episodes": episodes_path, "task": "pointnav"}
    run = evaluate_oracle(tmp_path, dataset, selection={"subset": 30})
    assert run.summary.num_success == 30
    assert run.summary.spl_mean > 0.99
    for episode in run.scored_episodes:
        expected_m = run.read_record(*episode.key).geodesic_distance_m
        assert episode.metrics.shortest_path_length == pytest.approx(expected_m, rel=0.015)


def test_discrete_actions_suffice_for_the_sample_episodes(shared):
    path = shared("samples/habitat-navmesh/v3_sc0_staging_01.json.gz")
    (source,) = list_sources(path, **{"dataset.task": "pointnav"})
    scene = Scene("sample", ws.Splats.empty(), np.eye(4), load_habitat_ground(source.files["navmesh"]))
    config = PRESETS["habitat"]
    simulator = Simulator(config, num_envs=100)
    env_ids = np.arange(100)
    simulator.reset_envs(env_ids, [resolve_episode(episode, scene, config) for episode in source.episodes])
    while len(env_ids):
        steps = compute_expert_steps(simulator, env_ids, simulator.state.headings_rad[env_ids], stop_within_m=0.14)
        env_ids = env_ids[~simulator.step_envs(env_ids, convert_steps_to_commands(steps, config.robot))]
    records = [simulator.create_record(env_id) for env_id in range(100)]
    assert all(record.termination == "stopped" and record.trajectory.goal_distances_m[-1] < 0.2 for record in records)


@pytest.mark.parametrize(
    ("task", "episodes", "message"),
    [
        ("pointnav", [create_episode(start=(1, 2))], r"length 3.*episodes\[0\].start_position"),
        ("pointnav", [create_episode(start=(1e300, 0, 0))], r"episodes\[0\].start_position"),
        ("pointnav", [create_episode(start=(math.nan, 0, 0))], "not a valid Habitat episode file"),
        ("pointnav", [create_episode(start_rotation=[0, 0, 0, 0])], "unit quaternion"),
        ("pointnav", [create_episode(start_rotation=[0.8, 0, 0.6, 0])], r"\[x, y, z, w\]"),
        ("pointnav", [create_episode(goals=[])], "goals has 0 entries"),
        ("pointnav", [create_episode(), create_episode()], "occurs twice"),
        ("pointnav", [create_episode(scene_id="mp3d/house.glb")], "only scenes of Gaussians"),
        ("pointnav", [create_episode(instruction=INSTRUCTION)], "Set dataset.task=vln"),
        ("vln", [create_episode()], "instruction is missing"),
        ("vln", [create_episode(instruction=INSTRUCTION, reference_path=[[0, 0, 0], [1e5, 0, 0]])], "longer than"),
        ("objectnav", [create_episode(goals=[], object_category="chair")], "no view_points"),
    ],
)
def test_invalid_episode_is_rejected_with_its_file(tmp_path, task, episodes, message):
    with pytest.raises(InputError, match=rf"\.json\.gz: .*{message}"):
        list_sources(write_dataset(tmp_path, episodes, task))


def test_corrupt_and_oversized_episode_files_are_rejected(tmp_path):
    path = write_dataset(tmp_path, [create_episode()]) / "content/room.json.gz"
    for content, message in [
        (path.read_bytes()[:-10], "corrupt gzip data"),
        (gzip.compress(b" " * (1 << 20)) * 65, "limit of 64 MiB"),
        (gzip.compress(b'{"other": ' + b"[" * 100_000), "not a valid Habitat episode file"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            list_sources(path)


def test_directory_that_is_not_a_split_or_names_no_task_is_rejected(tmp_path):
    split = write_dataset(tmp_path, [create_episode()])
    with pytest.raises(InputError, match="directory of one split"):
        list_sources(split.parent)
    with pytest.raises(InputError, match=r"Set dataset\.task"):
        list_sources(shutil.copytree(split, tmp_path / "copy"))
