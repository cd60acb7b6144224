import errno
import json
from pathlib import Path

import msgspec
import pytest
from runs.trajectory_fixtures import write_run

from wandersplat import InputError, load_run
from wandersplat.runs import migrations
from wandersplat.runs.metrics import compute_metrics
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.score_arrays import read_scores
from wandersplat.utils.storage import write_text_atomically


def test_a_full_disk_is_reported_and_the_old_file_is_kept(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text_atomically(tmp_path / "a.json", "1")
    monkeypatch.setattr(Path, "write_text", raise_disk_full)
    with pytest.raises(InputError, match="No space left on device; free some space"):
        write_text_atomically(tmp_path / "a.json", "2")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"1"]


def test_the_first_of_two_concurrent_writers_creates_the_file(tmp_path, monkeypatch):
    directory = RunDirectory(tmp_path)
    write_text = Path.write_text

    def write_after_other_writer(path, *arguments, **options):
        monkeypatch.undo()
        directory.create_file("run.json", {"seed": 1})
        write_text(path, *arguments, **options)

    monkeypatch.setattr(Path, "write_text", write_after_other_writer)
    directory.create_file("run.json", {"seed": 2})
    assert directory.read_file("run.json", dict) == {"seed": 1}
    assert len(list(tmp_path.iterdir())) == 1


def test_a_run_directory_of_release_0_1_0_opens(tmp_path):
    # Never regenerate this file: it represents the directories that users have kept.
    for name, text in json.loads(Path(__file__).with_name("directory_version_1.json").read_text()).items():
        write_text_atomically(tmp_path / name, text)
    run = load_run(tmp_path)
    assert (run.label, run.summary.scored) == ("random", "2 of 2 scored")
    assert len(read_scores(tmp_path).values["gn0"]) == 2
    for episode in run.scored_episodes:
        recomputed = compute_metrics(run.read_record(*episode.key))
        assert msgspec.to_builtins(recomputed) == pytest.approx(msgspec.to_builtins(episode.metrics))


def test_a_record_with_a_missing_score_is_rejected_by_field(tmp_path):
    path = write_run(tmp_path, [10]) / "records/s/0.jsonl"
    path.write_text(path.read_text().replace('"spl":1.0', '"spl":null', 1))
    with pytest.raises(InputError, match=r"schema validation failed.*metrics\.spl"):
        read_scores(tmp_path)


def test_an_older_format_is_migrated_in_memory_and_a_newer_one_is_rejected(tmp_path, monkeypatch):
    path = write_run(tmp_path, [10]) / "run.json"
    header = json.loads(path.read_text())
    path.write_text(json.dumps(header | {"format_version": 2}))
    with pytest.raises(InputError, match="format_version is 2; the maximum supported is 1"):
        load_run(tmp_path)
    old_text = json.dumps(header | {"format_version": 0, "seed": "7"})
    path.write_text(old_text)
    monkeypatch.setitem(migrations.MIGRATIONS, 0, lambda document: document | {"seed": int(document["seed"])})
    assert load_run(tmp_path).header.seed == 7
    assert path.read_text() == old_text
