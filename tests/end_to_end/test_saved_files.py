"""Files as editors and other tools save them, through the commands. The readers' own tests cover more variants."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
from end_to_end.tools import SMALL_IMAGES, add_policy, read_records, read_summaries

SPLIT_PATH = "data/datasets/GN_Matrix/InteriorGS/InteriorGS_test_seen.parquet"


def encode_as_windows_editor(text):
    return ("\ufeff" + text.replace("\n", " \r\n\r\n")).encode()


def change_key_case(value):
    if isinstance(value, dict):
        return {f"{key.title()} ": change_key_case(item) for key, item in value.items()} | {"Note": None}
    return list(map(change_key_case, value)) if isinstance(value, list) else value


def test_episodes_a_list_and_a_policy_from_a_windows_editor_score_the_same(
    wandersplat, data_directory, tmp_path, monkeypatch
):
    policy = "# @package _global_\npolicy:\n  _target_: mine.Policy\n  vx_max: 0.7\nenv:\n  max_steps: 30\n"
    add_policy(tmp_path, "mine", "from wandersplat.policies.baselines import StraightPolicy as Policy", policy)
    wandersplat("benchmark", "policy=mine", "scene_id=flat_1", "output.dir=clean")

    scene_directory = shutil.copytree(data_directory / "flat_1", tmp_path / "mes données/flat_1")
    monkeypatch.setenv("WANDERLAND_DATA", str(scene_directory.parent))
    content = change_key_case(json.loads((scene_directory / "episodes.json").read_text()))
    (scene_directory / "episodes.json").write_bytes(encode_as_windows_editor(json.dumps(content, indent=1)))
    (tmp_path / "ma liste é.txt").write_bytes(encode_as_windows_editor("\n  flat_1\t# the flat\nflat_1\n"))
    (tmp_path / "configs/benchmark/policy/mine.yaml").write_bytes(encode_as_windows_editor(policy))
    wandersplat("benchmark", "policy=mine", "scene_list=ma liste é.txt", "output.dir=résultats (2)")
    assert read_records(tmp_path / "résultats (2)") == read_records(tmp_path / "clean") != {}


def test_a_split_saved_again_by_other_tools_scores_the_same(wandersplat, gn_data, tmp_path):
    table = pq.read_table(tmp_path / SPLIT_PATH)
    rounded_headings = table["start_facing_heading_degrees"].to_numpy().round()
    columns = dict(zip(table.column_names, table.columns, strict=True)) | {
        "start_facing_heading_degrees": pa.array(rounded_headings)
    }
    pq.write_table(pa.table(columns), tmp_path / SPLIT_PATH)
    command = "evaluate", "--policy", "random", "env.max_steps=5"
    wandersplat(*command, "--result-dir", "clean")
    columns |= {
        "start_facing_heading_degrees": pa.array(rounded_headings.astype("int16")),
        "scene": pa.array([f" {name} " for name in table["scene"].to_pylist()]).dictionary_encode(),
        "grounded_instruction": table["grounded_instruction"].cast(pa.large_string()),
        "path_raster_world_x": table["path_raster_world_x"].cast(pa.large_list(pa.float64())),
        "__index_level_0__": pa.array(range(len(table))),
    }
    for id_type in (pa.float64(), pa.string()):
        columns["trajectory_id"] = table["trajectory_id"].cast(id_type)
        other = pa.table({f"{name.upper()} ": column for name, column in columns.items()})
        pq.write_table(other, tmp_path / "é 1.parquet", row_group_size=5, compression="zstd")
        wandersplat(*command, "dataset.split=é 1.parquet", "--result-dir", id_type)
        assert read_records(tmp_path / str(id_type)) == read_records(tmp_path / "clean") != {}

    pq.write_table(pa.concat_tables([table, table.slice(3, 1)]), tmp_path / SPLIT_PATH)
    assert "More than one episode" in wandersplat(*command, "--result-dir", "twice", code=2).stderr


def test_no_id_writes_outside_the_output_directory(wandersplat, data_directory, tmp_path):
    names = ["../../up", "../../../../up", "..", "a\\..\\b", ".hidden", "/a/b"]
    episodes = json.loads((data_directory / "flat_1/episodes.json").read_text())["episodes"]
    renamed_episodes = [
        episode | {"episode_id": name, "scene_id": "plans"} for episode, name in zip(episodes, names, strict=True)
    ]
    (tmp_path / "e.json").write_text(json.dumps(renamed_episodes))
    files = f"env.scene={data_directory}/flat_1", "env.episodes_json=e.json", *SMALL_IMAGES
    command = "benchmark", "policy=oracle", *files, "env.max_steps=2", "output.dir=a/b/D", "output.save_media=video"
    wandersplat(*command)
    wandersplat("report", "--path", "a/b/D", "--videos", "all")
    assert sorted(summary["episode_id"] for summary in read_summaries(tmp_path / "a/b/D").values()) == sorted(names)
    written_paths = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "e.json"]
    assert len(written_paths) > 24 and all(path.is_relative_to(tmp_path / "a/b/D") for path in written_paths)
    assert "not a valid directory name" in wandersplat(*command, "scene_id=../x", code=2).stderr
