import csv
import io
import json
import math
from functools import partial

import numpy as np
import pytest
from runs.trajectory_fixtures import write_run

from wandersplat.cli.results import print_comparison, print_results
from wandersplat.runs.confidence_intervals import assign_clusters, bootstrap_mean, estimate_mean
from wandersplat.runs.gn0_scores import Gn0Result
from wandersplat.runs.records import FailedEpisode, SkippedEpisode
from wandersplat.runs.result_files import write_summary
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.serialization import serialize_episode
from wandersplat.utils.errors import InputError


@pytest.fixture
def capture_results(capsys):
    def capture(*paths, **options):
        print_results(paths, **options)
        return capsys.readouterr().out

    return capture


@pytest.fixture
def partial_run(tmp_path):
    """Of 13 episodes, 3 are scored, 7 skipped, 2 failed and 1 was never run."""
    directory = RunDirectory(write_run(tmp_path, [10, 8, 0], total_count=13, inputs=["images", "ego_pos", "step"]))
    for episode_id in range(3, 12):
        outcome_class = SkippedEpisode if episode_id < 10 else FailedEpisode
        directory.write_episode(serialize_episode(outcome_class(scene_id="s", episode_id=episode_id, reason="test")))
    return directory


def test_an_unfinished_run_counts_missing_episodes_and_can_be_rescored(tmp_path, capture_results):
    run_path = write_run(tmp_path, [10, 8, 6, 0], total_count=6)
    (run_path / "records/s/4.jsonl").write_text("")  # as a power failure may leave it
    summary = json.loads(capture_results(run_path, output_format="json"))
    assert (summary["episodes"], summary["missing"], summary["success_rate"]) == (4, 2, 0.5)
    assert summary["navigation_error"] == 4
    assert json.loads(capture_results(run_path, output_format="json", success_distance_m=1))["success_count"] == 1
    with pytest.raises(InputError, match="ended on arrival"):
        print_results([write_run(tmp_path / "other", [8], ends_on_arrival=True)], success_distance_m=1)


@pytest.mark.parametrize("output_format", ["table", "markdown", "latex"])
def test_tables_show_the_scored_count_the_missing_episodes_and_the_inputs(partial_run, capture_results, output_format):
    text = capture_results(partial_run.path, output_format=output_format)
    assert "3 of 13" in text
    assert "10 (7 skipped, 2 errors, 1 not run)" in text
    assert "RGB, pose" in text
    assert "Geodesic NE" in text


def test_json_and_csv_account_for_every_episode(partial_run, capture_results):
    summary = json.loads(capture_results(partial_run.path, output_format="json"))
    expected = {"episodes": 3, "total_episodes": 13, "missing": 10, "skipped": 7, "errors": 2, "not_run": 1}
    assert summary.items() >= expected.items()
    assert summary["policy_inputs"] == ["images", "ego_pos", "step"]
    rows = list(csv.DictReader(io.StringIO(capture_results(partial_run.path, output_format="csv"))))
    assert [row["status"] for row in rows] == ["scored"] * 3 + ["skipped"] * 7 + ["error"] * 2 + ["not_run"]
    assert {row["scored"] for row in rows} == {"3 of 13"}
    assert {row["SR"] for row in rows[3:]} == {""}


@pytest.mark.parametrize("output_format", ["table", "markdown", "latex", "csv", "json"])
def test_every_format_shows_unreadable_scenes(partial_run, capture_results, output_format):
    write_summary(partial_run, {"absent": "no such file"})
    assert "3 of 13 + 1 unreadable scenes" in capture_results(partial_run.path, output_format=output_format)


def test_gn0_json_keys_carry_gn0_values(tmp_path, capture_results):
    on_goal = Gn0Result(
        start_distance_m=10.5,
        final_distance_m=0.0,
        min_distance_m=0.0,
        path_length_m=10.0,
        stop_issued=True,
        stop_reason="policy_discrete_stop",
    )
    summary = json.loads(capture_results(write_run(tmp_path, [10], gn0=on_goal), output_format="json"))
    assert (summary["scoring"], summary["success_rate"]) == ("gn0", 0)  # GN0 fails a distance of exactly 0.
    assert summary["wandersplat"]["success_rate"] == 1


def test_gn0_logs_give_gn0_means_and_infinite_errors_are_reported(tmp_path, capture_results):
    (tmp_path / "log").mkdir()
    for session_id, error_m, spl in (("a_1", 2.0, 0.5), ("a_2", math.inf, math.nan)):
        log = {"distance_to_goal": error_m, "success": float(error_m < 3), "spl": spl, "path_length": 4.0}
        log |= {"oracle_success": 1.0, "id": session_id, "status": "complete"}
        (tmp_path / f"log/{session_id}.json").write_text(json.dumps(log))
    (tmp_path / "log/a_3.json").write_text('{"distance_to')
    summary = json.loads(capture_results(tmp_path, output_format="json"), parse_constant=pytest.fail)
    expected = {"navigation_error": 1, "spl": 0.25, "without_route": 1, "scoring": "gn0", "errors": 1}
    assert summary.items() >= expected.items()
    assert "1 ended with no path to the goal, which gn0's NE counts as 0" in capture_results(tmp_path)


def test_policy_names_are_escaped_in_every_format(tmp_path, capture_results):
    run_path = write_run(tmp_path, [10], policy="=1+a_b|c")
    assert list(csv.reader(io.StringIO(capture_results(run_path, output_format="csv"))))[1][0] == "'=1+a_b|c"
    assert r"| =1+a\_b\|c |" in capture_results(run_path, output_format="markdown")
    assert r"{=1+a\_b\textbar{}c} &" in capture_results(run_path, output_format="latex")
    assert "\x1b" not in capture_results(write_run(tmp_path / "escape", [10], policy="\x1b[2J"))


def test_comparison_pairs_episodes(tmp_path, capsys):
    first_path = write_run(tmp_path / "a", [10, 0, 0, 8])
    print_comparison(first_path, write_run(tmp_path / "b", [10, 9, 9, 8]), scoring=None, list_all=False)
    text = capsys.readouterr().out
    assert "2 episodes changed: 2 now succeed, and 0 now fail" in text
    assert "+50.0 [+0.0, +100.0]" in text
    assert "s_0" not in text


@pytest.mark.parametrize(
    ("episode_count", "options", "message"),
    [
        (4, {"rules": {"dt": 1}}, "rules.dt was"),
        (4, {"total_count": 5}, "episodes.s_4"),
        (3, {"total_count": 4}, "Finish"),
    ],
)
def test_runs_with_other_rules_or_episodes_are_not_compared(tmp_path, episode_count, options, message):
    with pytest.raises(InputError, match=message):
        print_results([write_run(tmp_path / "a", [1] * 4), write_run(tmp_path / "b", [1] * episode_count, **options)])


@pytest.mark.parametrize("compute_interval", [bootstrap_mean, partial(estimate_mean, is_fraction=True)])
def test_intervals_cover_the_true_mean_of_correlated_episodes(compute_interval, monkeypatch):
    monkeypatch.setattr("wandersplat.runs.confidence_intervals.BOOTSTRAP_SAMPLE_COUNT", 200)
    rng = np.random.default_rng(0)
    clusters = assign_clusters([f"s{index // 10}" for index in range(400)])
    covered_count = 0
    for _ in range(200):
        _, low, high = compute_interval((rng.random(400) < rng.beta(0.5, 0.5, 40)[clusters]).astype(float), clusters)
        covered_count += low <= 0.5 <= high
    assert 178 <= covered_count <= 198


def test_ten_successes_of_ten_get_the_wilson_interval():
    assert estimate_mean(np.ones(10), np.arange(10), is_fraction=True) == pytest.approx((1, 0.7225, 1), abs=1e-4)
