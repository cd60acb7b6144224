"""The pedestrian metrics, on records whose values are computed by hand."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from runs.trajectory_fixtures import create_record, write_run

from wandersplat.cli.results import print_comparison, print_results
from wandersplat.runs.metrics import compute_metrics


def create_channels(positions_m, contacts):
    """Return the channels of (N + 1, K, 3) positions."""
    poses = np.pad(np.array(positions_m, float), [(0, 0), (0, 0), (0, 3)])
    return {"pedestrians": poses, "pedestrian_contacts": np.array(contacts)}


def test_metrics_use_the_nearest_pedestrian_on_the_robots_floor():
    record = create_record([(0, 0), (1, 0), (2, 0), (3, 0)], goal_m=(3, 0), radius_m=1)
    assert compute_metrics(record).human_collision is None
    channels = create_channels([[(2, 0.6, 0), (1, 0, 3)]] * 4, [False] * 4)
    metrics = compute_metrics(replace(record, channels=channels))
    assert (metrics.human_collision, metrics.personal_space_compliance, metrics.min_human_distance) == (
        False,
        0.75,
        0.6,
    )

    upstairs_metrics = compute_metrics(replace(record, channels=create_channels([[(1, 0, 3)]] * 4, [False] * 4)))
    assert (upstairs_metrics.personal_space_compliance, upstairs_metrics.min_human_distance) == (1, None)
    with pytest.raises(ValueError, match="do not match"):
        compute_metrics(replace(record, channels=create_channels([[(1, 0, 0)]], [False])))


def test_results_and_compare_report_the_metrics_with_intervals(tmp_path, capsys):
    for name, y_m, has_contact in (("near", 0.45, True), ("far", 2.0, False)):
        channels = create_channels([[(0, y_m, 0)]] * 2, [has_contact, False])
        write_run(tmp_path / name, [9] * 4, policy=name, channels=channels)

    print_results([tmp_path / "near"], output_format="json")
    social = json.loads(capsys.readouterr().out)["social"]
    assert social["intervals_95"]["human_collision_rate"] == pytest.approx([0.51, 1], abs=0.001)  # Wilson's, 4 of 4.
    assert (social["collision_free_success_rate"], social["personal_space_compliance"]) == (0, 0.5)
    print_results([tmp_path / "near", tmp_path / "far"])
    assert "0.45 [0.45, 0.45]" in capsys.readouterr().out
    print_results([tmp_path / "far"], output_format="csv")
    assert next(csv.DictReader(capsys.readouterr().out.splitlines()))["min_human_distance"] == "2.0"
    print_comparison(tmp_path / "near", tmp_path / "far", scoring=None, list_all=False)
    assert "+1.55 [+1.55, +1.55]" in capsys.readouterr().out
