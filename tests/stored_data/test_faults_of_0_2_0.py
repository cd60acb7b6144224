"""Run directories in which release 0.2.0 stored wrong results."""

import json
import tarfile
from pathlib import Path

import pytest
from stored_data.record_release import RUNS

import wandersplat as ws
from wandersplat.cli.main import app


@pytest.fixture(autouse=True)
def _release_directory(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("release_0_2_0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run_recorded_command(name, *overrides):
    assert not app([*RUNS[name], "runner.in_process=true", *overrides], standalone_mode=False)


def test_a_resume_retries_skipped_episodes():
    skipped = {"status": "skipped", "scene_id": "flat_1", "episode_id": 0, "reason": "no route"}
    Path("finished/wanderland/records/flat_1/0.jsonl").write_text(json.dumps(skipped) + "\n")
    assert ws.load_run("finished/wanderland").summary.num_skipped == 1
    run_recorded_command("wanderland", "output.dir=finished/wanderland")
    assert ws.load_run("finished/wanderland").summary.scored == "4 of 4 scored"


def test_a_directory_that_pools_two_splits_is_labelled_and_is_not_the_default_of_either():
    assert ws.load_run("finished/gn_bench").label == "random"
    Path("results").mkdir()
    Path("finished/gn_bench").rename("results/random")
    locations_path = Path("results/random/records/0001_839921/source.json")
    locations_path.write_text(locations_path.read_text().replace("test_seen", "test_unseen"))
    assert ws.load_run("results/random").label == "random (pooled splits: InteriorGS_test_seen, InteriorGS_test_unseen)"
    run_recorded_command("gn_bench")
    assert ws.load_run("results/random-InteriorGS_test_seen").label == "random"


def test_a_run_with_another_preset_is_rejected_with_the_key_that_resumes_it():
    with pytest.raises(ws.InputError, match="add rules=wanderland"):
        run_recorded_command("wanderland", "output.dir=unfinished/wanderland", "rules=gn_bench")


def test_gn_bench_episodes_that_ended_on_arrival_are_labelled():
    path = Path("finished/gn_bench/records/0000_839920/0.jsonl")
    summary_line, record_line = path.read_text().splitlines()
    summary = json.loads(summary_line) | {"ends_on_arrival": True}
    path.write_text(f"{json.dumps(summary)}\n{record_line}\n")
    assert ws.load_run("finished/gn_bench").label == "random (given the goal)"


def test_an_unfinished_run_gets_videos_and_a_rerun_of_the_scenes_that_have_no_records():
    report = ["report", "--path", "unfinished/gn_bench", "--no-pictures"]
    assert not app([*report, "--videos", "all", "env.device=cpu"], standalone_mode=False)
    assert len(list(Path("unfinished/gn_bench/videos").iterdir())) == 2

    run_recorded_command("gn_bench", "output.dir=shard", "runner.split_num=2")
    report = ["report", "--path", "shard", "--no-pictures"]
    assert not app([*report, "--episodes", "all", "runner.in_process=true"], standalone_mode=False)
    assert ws.load_run("shard-again").summary.scored == "4 of 4 scored"
