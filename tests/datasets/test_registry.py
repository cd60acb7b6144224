import json
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest
from datasets.dataset_fixtures import (
    INTERIORGS_SCENE_IDS,
    create_episodes,
    write_gn_matrix_dataset,
    write_loose_sog,
    write_scan,
    write_wanderland_scene,
)

from wandersplat import InputError, load_splats
from wandersplat.datasets import wanderland
from wandersplat.datasets.config_keys import dump_dataset_keys, parse_dataset_keys, restore_dataset_config
from wandersplat.datasets.registry import DatasetConfig, SceneListing, find_all_scene_sources, find_scene_sources
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scene import SceneSource
from wandersplat.navmesh import Body

INTERIORGS_DIRECTORY = f"gn/scenes/{INTERIORGS_SCENE_IDS[0]}"
SPLIT_KEYS = {"dataset.split": "gn/split.parquet", "dataset.scenes_dir": "gn/scenes"}
GENERATED_KEYS = {
    "dataset.type": "generated",
    "dataset.num_gaussians": 500,
    "dataset.size_m": [9, 8],
    "dataset.episode_count": 2,
}
KEYS_BY_TYPE = {
    "wanderland": {"scene_id": "yard"},
    "scan": {"env.scene": "scan.ply", "env.episodes_json": "scan.json"},
    "gn_matrix": SPLIT_KEYS | {"dataset.success_distance": 2.5},
    "interiorgs": {"env.scene": INTERIORGS_DIRECTORY, "env.episodes_json": "room.json"},
    "generated": GENERATED_KEYS,
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")
    write_wanderland_scene(directory / "data/wanderland/yard")
    write_wanderland_scene(directory / "data/wanderland/hall")
    write_gn_matrix_dataset(directory / "gn")
    write_scan(directory / "scan.ply")
    wanderland.write_episodes(directory / "scan.json", create_episodes("scan", 2), ScanAlignment((0.0, -1.0, 0.0)))
    wanderland.write_episodes(directory / "room.json", create_episodes("room", 2))
    (directory / "list.txt").write_text("yard\nabsent  # withdrawn\n\nhall\nyard\n")
    return directory


@pytest.fixture(autouse=True)
def _enter_data_directory(data_directory, monkeypatch):
    monkeypatch.chdir(data_directory)
    monkeypatch.delenv("WANDERLAND_DATA", raising=False)


def list_episode_keys(sources):
    return [(source.scene_id, episode.id) for source in sources for episode in source.episodes]


@pytest.mark.parametrize(
    ("keys", "expected_type", "expected_preset", "expected_format"),
    [
        ({"scene_id": "yard"}, "wanderland", "wanderland", "wanderland"),
        ({"env.scene": "data/wanderland/yard"}, "wanderland", "wanderland", "wanderland"),
        ({"env.usd_path": "absent.usdz"}, "wanderland", "wanderland", "wanderland"),
        ({"env.scene": "scan.ply"}, "scan", "wanderland", "wanderland"),
        ({"dataset.split": "absent.parquet"}, "gn_matrix", "gn_bench", "gn0"),
        ({"env.scene": INTERIORGS_DIRECTORY}, "interiorgs", "gn_bench", "gn0"),
        ({"env.usd_path": f"{INTERIORGS_DIRECTORY}/", "scene_id": "x"}, "interiorgs", "gn_bench", "gn0"),
        ({"dataset.type": "generated"}, "generated", "wanderland", "wanderland"),
    ],
)
def test_keys_select_dataset_type_preset_and_result_format(keys, expected_type, expected_preset, expected_format):
    config, _ = parse_dataset_keys(keys)
    assert config.type == expected_type
    assert config.preset == expected_preset
    assert config.result_format == expected_format


@pytest.mark.parametrize(
    ("keys", "expected_error"),
    [
        ({"scene_id": "yard", "dataset.success_distance": 3.5}, "dataset.success_distance is not used"),
        ({"scene_id": "yard", "dataset.success_distance": 3.0}, "dataset.success_distance is not used"),
        ({"env.scene": "scan.ply", "dataset.scenes_dir": "gn"}, "dataset.scenes_dir is not used"),
        ({"env.scene": INTERIORGS_DIRECTORY, "dataset.instruction_column": "a"}, "instruction_column is not used"),
        (SPLIT_KEYS | {"env.scene": "scan.ply"}, "env.scene is not used"),
        (SPLIT_KEYS | {"env.episodes_json": "room.json"}, "env.episodes_json is not used"),
        ({"dataset.splitt": "a"}, "Did you mean dataset.split?"),
        ({"dataset.type": "gn_matrix"}, "dataset.split is required"),
        ({"env.scene": "a", "env.usd_path": "b"}, "Both env.scene and env.usd_path"),
        ({"scene_id": "a", "scene_list": "b"}, "Both scene_id and scene_list"),
        ({"scene_id": "yard", "dataset.subset_seed": 1}, "subset_seed has no effect"),
        ({"dataset.start_idx": 3, "dataset.end_idx": 3}, "range is empty"),
        ({"dataset.subset": 0}, "dataset.subset is 0"),
        (SPLIT_KEYS | {"dataset.success_distance": 0}, "dataset.success_distance is 0"),
    ],
)
def test_unused_conflicting_or_invalid_key_is_rejected(keys, expected_error):
    with pytest.raises(InputError, match=expected_error):
        parse_dataset_keys(keys)


@pytest.mark.parametrize("dataset_type", KEYS_BY_TYPE)
def test_pickled_source_loads_its_scene(dataset_type):
    source = find_all_scene_sources(*parse_dataset_keys(KEYS_BY_TYPE[dataset_type]))[0]
    scene = pickle.loads(pickle.dumps(source)).load_scene(Body())
    assert scene.id == source.scene_id
    assert len(scene.splats) >= 500
    assert scene.ground.area_m2 > 15


@pytest.mark.parametrize("dataset_type", KEYS_BY_TYPE)
def test_stored_locations_find_same_episodes_from_another_directory(dataset_type, data_directory, monkeypatch):
    config, selection = parse_dataset_keys(KEYS_BY_TYPE[dataset_type])
    source = find_all_scene_sources(config, selection)[0]
    stored_locations = json.loads(json.dumps(source.locations, default=lambda path: f"../{path}"))
    monkeypatch.chdir(data_directory.parent)

    restored_config = restore_dataset_config(stored_locations, data_directory / "run", {}, config.instruction_column)
    restored_source = find_all_scene_sources(restored_config)[0]

    assert restored_config.type == dataset_type
    assert list_episode_keys([restored_source]) == list_episode_keys([source])
    assert restored_source.episodes[0].goal_radius_m == source.episodes[0].goal_radius_m
    assert restored_source.alignment_key == source.alignment_key


def test_locations_have_the_keys_that_runs_store():
    wanderland_source = find_all_scene_sources(*parse_dataset_keys({"scene_id": "yard"}))[0]
    assert wanderland_source.locations == {
        "env.scene": Path("data/wanderland/yard/scene.usdz"),
        "env.episodes_json": Path("data/wanderland/yard/episodes.json"),
    }
    split_source = find_all_scene_sources(*parse_dataset_keys(SPLIT_KEYS))[0]
    assert split_source.locations == {
        "dataset.split": Path("gn/split.parquet"),
        "dataset.scenes_dir": Path("gn/scenes"),
        "dataset.success_distance": 3.0,
    }


def test_override_replaces_stored_location(tmp_path):
    stored_locations = {"env.scene": "../old/scene.usdz", "env.episodes_json": "../old/episodes.json"}
    config = restore_dataset_config(stored_locations, tmp_path / "run", {"env.usd_path": "moved"})
    assert config.scene == Path("moved")
    assert config.episodes_json == tmp_path / "old/episodes.json"


def test_dumped_keys_show_defaults():
    keys = dump_dataset_keys(*parse_dataset_keys(SPLIT_KEYS | {"scene_id": "1_839920"}))
    assert keys["dataset.success_distance"] == 3.0
    assert keys["scene_id"] == "1_839920"


def test_range_counts_through_listed_scenes_and_unreadable_scene_is_reported():
    config, selection = parse_dataset_keys({"scene_list": "list.txt", "dataset.start_idx": 2, "dataset.end_idx": 5})
    sources, unreadable = find_scene_sources(config, selection)
    assert list_episode_keys(sources) == [("yard", 2), ("hall", 0), ("hall", 1)]
    assert list(unreadable) == ["absent"]
    with pytest.raises(InputError, match=r"absent/episodes\.json"):
        find_all_scene_sources(config, selection)


def test_larger_subset_contains_smaller_subset():
    def select_subset(count):
        keys = SPLIT_KEYS | {"dataset.subset": count, "dataset.subset_seed": 1}
        return set(list_episode_keys(find_all_scene_sources(*parse_dataset_keys(keys))))

    assert len(select_subset(2)) == 2
    assert select_subset(2) < select_subset(3)


@pytest.mark.parametrize(
    ("keys", "expected_error"),
    [
        ({}, "No scene is selected"),
        ({"env.scene": "scan.ply"}, "Add env.episodes_json"),
        ({"scene_list": "list.txt", "env.episodes_json": "room.json"}, "files of one scene"),
        ({"scene_id": "yard", "dataset.start_idx": 3}, "has no episodes from"),
        (SPLIT_KEYS | {"scene_id": "absent"}, "no episodes of scene absent"),
        (GENERATED_KEYS | {"scene_id": "absent"}, "generate only flat_0"),
        ({"env.scene": INTERIORGS_DIRECTORY, "env.episodes_json": "scan.json"}, 'has a "scan" key'),
    ],
)
def test_selection_without_usable_episodes_is_rejected(keys, expected_error):
    with pytest.raises(InputError, match=expected_error):
        find_scene_sources(*parse_dataset_keys(keys))


def list_sog_files(scene_path):
    keys = {"env.scene": scene_path, "env.episodes_json": "scan.json"}
    return find_all_scene_sources(*parse_dataset_keys(keys))[0].files


def test_loose_sog_is_identified_by_metadata_and_images(tmp_path):
    metadata_path = write_loose_sog(tmp_path)
    sog_files = set(tmp_path.iterdir())
    (tmp_path / "notes.txt").write_text("not scene data")
    assert len(load_splats(metadata_path)) == 4
    files = list_sog_files(tmp_path)
    assert files["scene"] == metadata_path
    assert set(files.values()) == sog_files


def test_streamed_sog_is_identified_by_finest_level_and_environment(tmp_path):
    for name in ("fine", "coarse", "sky"):
        write_loose_sog(tmp_path / name)
    levels = {"0": {"file": 1, "offset": 0, "count": 4}, "1": {"file": 0, "offset": 0, "count": 4}}
    metadata = {
        "lodLevels": 2,
        "filenames": ["coarse/meta.json", "fine/meta.json"],
        "environment": "sky/meta.json",
        "tree": {"lods": levels},
    }
    metadata_path = tmp_path / "lod-meta.json"
    metadata_path.write_text(json.dumps(metadata))
    assert len(load_splats(metadata_path)) == 8
    assert set(list_sog_files(tmp_path).values()) == {metadata_path, *tmp_path.glob("fine/*"), *tmp_path.glob("sky/*")}


def test_registered_dataset_is_selected_by_its_own_key(monkeypatch):
    monkeypatch.setattr(DatasetConfig.registry, "_entries", dict(DatasetConfig.registry._entries))

    class CorridorAdapter:
        def list_scenes(self, selection):
            return SceneListing([SceneSource("corridor", create_episodes("corridor", 4), self)], {})

    @DatasetConfig.registry.register
    @dataclass(frozen=True, kw_only=True)
    class CorridorConfig(DatasetConfig):
        type: ClassVar[str] = "corridor"
        length_m: float

        @classmethod
        def recognize_fields(cls, values):
            return "length_m" in values

        def create_adapter(self):
            return CorridorAdapter()

    config, selection = parse_dataset_keys({"dataset.length_m": 4, "dataset.subset": 3})
    assert config == CorridorConfig(length_m=4.0)
    assert len(list_episode_keys(find_all_scene_sources(config, selection))) == 3
