"""Everything that a release stored opens and resumes, and the same inputs still give the same results."""

import json
import shutil
import sys
import tarfile
from pathlib import Path

import msgspec
import numpy as np
import pytest
from stored_data.record_release import RESUMED_RUNS, RUNS

import wandersplat as ws
from wandersplat.api.runs import read_comparable_scores
from wandersplat.cli.main import app
from wandersplat.runs.results import read_results

ARCHIVES = sorted(Path(__file__).parent.glob("release_*.tar.xz"))
SCORED_RUNS = [name for name in RUNS if name != "videos"]
# These policies read images through a network, whose rounding depends on the processor.
TOLERANCES = {"residual": 1e-4, "pilot": 1e-4}
EXACT_TOLERANCE = 1e-12


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.split(".")[0])
def extracted_release(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def _working_copy(extracted_release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(extracted_release, tmp_path / "project"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("observer", None)


def run_command(*arguments):
    assert not app(list(arguments), standalone_mode=False)


def run_recorded_command(name, output_directory, *overrides):
    run_command(*RUNS[name], *overrides, f"output.dir={output_directory}", "runner.in_process=true", "env.device=cpu")


def assert_same_episodes(actual_path, name):
    actual_run = ws.load_run(actual_path)
    expected_run = ws.load_run(f"finished/{name}")
    tolerance = TOLERANCES.get(name, EXACT_TOLERANCE)
    assert actual_run.summary.scored == expected_run.summary.scored == "4 of 4 scored"
    for actual, expected in zip(actual_run.scored_episodes, expected_run.scored_episodes, strict=True):
        assert (actual.key, actual.termination) == (expected.key, expected.termination)
        assert msgspec.to_builtins(actual.metrics) == pytest.approx(
            msgspec.to_builtins(expected.metrics), abs=tolerance
        )
        actual_trajectory = actual_run.read_record(*actual.key).trajectory
        for field_name, expected_values in vars(expected_run.read_record(*expected.key).trajectory).items():
            np.testing.assert_allclose(getattr(actual_trajectory, field_name), expected_values, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", SCORED_RUNS)
def test_a_finished_run_opens_with_its_stored_scores(name):
    run = ws.load_run(f"finished/{name}")
    stored_summary = json.loads((run.path / "summary.json").read_text())["summary"]
    assert msgspec.to_builtins(run.summary).items() >= stored_summary.items()
    for results_path in run.path.glob("*/*_benchmark_results.json"):
        rescored_summary = read_results(results_path).summary()
        assert rescored_summary["spl_mean"] == pytest.approx(stored_summary["spl_mean"], abs=EXACT_TOLERANCE)
        assert rescored_summary["ndtw_mean"] == pytest.approx(stored_summary["ndtw_mean"], abs=EXACT_TOLERANCE)


def test_a_gn_bench_run_keeps_the_gn0_scores_of_its_logs():
    (scores,), _ = read_comparable_scores([Path("finished/gn_bench")])
    (log_scores,), _ = read_comparable_scores([Path("finished/gn_bench/log")])
    np.testing.assert_array_equal(scores.values["gn0"], log_scores.values["gn0"])


@pytest.mark.parametrize("name", SCORED_RUNS)
def test_a_new_run_gives_the_same_trajectories_and_scores_and_is_comparable(name):
    run_recorded_command(name, "new")
    assert_same_episodes("new", name)
    read_comparable_scores([Path(f"finished/{name}"), Path("new")])


@pytest.mark.parametrize("name", [name for name in RESUMED_RUNS if name != "videos"])
def test_an_unfinished_run_resumes_and_keeps_its_records(name):
    run_path = Path(f"unfinished/{name}")
    stored_files = {path: path.read_bytes() for path in [run_path / "run.json", *run_path.glob("records/*/*.jsonl")]}
    assert ws.load_run(run_path).summary.scored == "2 of 4 scored"
    run_recorded_command(name, run_path)
    assert_same_episodes(run_path, name)
    assert {path: path.read_bytes() for path in stored_files} == stored_files
    assert json.loads((run_path / "summary.json").read_text())["complete"]


def test_an_unfinished_video_run_resumes_with_the_same_poses():
    run_recorded_command("videos", "unfinished/videos")
    expected_paths = list(Path("finished/videos").glob("*/*.poses.json"))
    assert len(expected_paths) == len(list(Path("unfinished/videos").glob("*/*.mp4"))) == 2
    for expected_path in expected_paths:
        actual = json.loads(Path("unfinished", *expected_path.parts[1:]).read_text())
        expected = json.loads(expected_path.read_text())
        for key in ("positions_m", "headings_rad", "world_to_splats"):
            np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=EXACT_TOLERANCE)


def test_a_policy_receives_the_same_observations(monkeypatch):
    Path("actual").mkdir()
    monkeypatch.setenv("OBSERVATIONS", "actual")
    run_recorded_command("observer", "new", "renderer.mode=classic")
    expected_paths = list(Path("observations").glob("*.npz"))
    assert expected_paths
    for expected_path in expected_paths:
        actual = dict(np.load(Path("actual") / expected_path.name))
        expected = dict(np.load(expected_path))
        assert {key: (value.shape, value.dtype) for key, value in actual.items()} == {
            key: (value.shape, value.dtype) for key, value in expected.items()
        }
        # Fused multiply-add makes the renderer's last bit depend on the processor.
        tolerances = {"images": 1, "goal_image": 1, "depth": 1e-3}
        for key, value in expected.items():
            if value.dtype.kind == "U":
                assert actual[key] == value
            else:
                tolerance = tolerances.get(key, EXACT_TOLERANCE)
                np.testing.assert_allclose(actual[key].astype(float), value, rtol=0, atol=tolerance, err_msg=key)


def test_the_same_scan_and_seed_give_the_stored_episodes_file():
    sampling = ("--count", "4", "--min-length", "1.5", "--max-length", "4", "--no-quality-mask")
    run_command("episodes", "scan.ply", "env.episodes_json=scan.json", *sampling, "--out", "new.json")
    scene = ws.load_scene("scan.ply", episodes_json="scan.json")
    for actual, expected in zip(ws.load_episodes("new.json", scene), ws.load_episodes("scan.json", scene), strict=True):
        assert actual.instruction == expected.instruction
        np.testing.assert_allclose(actual.reference_path_m, expected.reference_path_m, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["residual", "pilot"])
def test_a_stored_checkpoint_selects_the_classic_mode_and_rejects_another(name):
    run_recorded_command(name, "new", "dataset.end_idx=1")
    assert ws.load_run("new").header.simulation["renderer"]["mode"] == "classic"
    with pytest.raises(ws.InputError, match=r'trained with renderer\.mode="classic"'):
        run_recorded_command(name, "other", "renderer.mode=antialiased")


@pytest.mark.parametrize("name", ["wanderland", "scan", "gn_bench"])
def test_a_stored_run_gets_a_report_and_its_failures_can_be_rerun(name, capsys):
    run_command("report", "--path", f"finished/{name}", "--no-pictures")
    assert "warning" not in capsys.readouterr().err
    run_command(
        "report", "--path", f"finished/{name}", "--no-pictures", "--episodes", "failed", "runner.in_process=true"
    )
    failed_episodes = [episode for episode in ws.load_run(f"finished/{name}").scored_episodes if not episode.success]
    rerun_episodes = ws.load_run(f"finished/{name}-again").scored_episodes
    assert [episode.metrics.path_length for episode in rerun_episodes] == pytest.approx(
        [episode.metrics.path_length for episode in failed_episodes]
    )
