"""Comparison with values that GN0's own code returned."""

import csv
import json
import math

import numpy as np
import pytest
from datasets.gn_matrix import parity_samples
from datasets.gn_matrix.parity_samples import TOLERANCE

import wandersplat as ws
from wandersplat.datasets.gn_matrix.scene import load_scene
from wandersplat.navmesh import Body
from wandersplat.navmesh.gn0_geodesic import Gn0GoalDistance


@pytest.fixture(scope="module")
def samples_directory(shared):
    return shared("samples/gn0-parity")


@pytest.fixture(scope="module")
def occupancy_maps(samples_directory):
    return {
        directory.name: load_scene(directory, Body(), include_splats=False).occupancy_map
        for directory in (samples_directory / "scenes").iterdir()
    }


def read_csv_rows(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert rows
    return rows


def get_pixel(row, prefix):
    return int(row[f"{prefix}column"]), int(row[f"{prefix}row"])


def test_distances_and_margins_match(samples_directory, occupancy_maps):
    for row in read_csv_rows(samples_directory / "distances.csv"):
        occupancy_map = occupancy_maps[row["scene"]]
        start_m, goal_m = occupancy_map.to_world(np.array([get_pixel(row, "start_"), get_pixel(row, "goal_")]))
        goal_distance = Gn0GoalDistance(occupancy_map, goal_m)
        expected_m = float(row["distance_m"] or math.inf)
        expected_margin_px = int(row["margin_px"]) if row["margin_px"] else None
        assert goal_distance.compute_distance_m(start_m) == pytest.approx(expected_m, abs=1e-6), row
        assert goal_distance.select_margin_px(goal_distance.find_free_pixel(start_m)) == expected_margin_px, row


def test_ring_search_matches(samples_directory, occupancy_maps):
    for row in read_csv_rows(samples_directory / "ring_search.csv"):
        occupancy_map = occupancy_maps[row["scene"]]
        positions_m, _ = occupancy_map.snap_points(occupancy_map.to_world(np.array([get_pixel(row, "")])))
        assert tuple(occupancy_map.to_pixels(positions_m)[0]) == get_pixel(row, "free_"), row


@pytest.mark.parametrize("has_recovery", [False, True])
def test_episodes_match_in_closed_loop(samples_directory, tmp_path, has_recovery):
    samples = json.loads((samples_directory / "episodes.json").read_text())
    cases = [
        case
        for case in samples["episodes"]
        if case["group"] != "map_edge" and case.get("stall_recovery", False) == has_recovery
    ]
    split_path = parity_samples.write_dataset(samples_directory, cases, tmp_path / "data")
    with parity_samples.serve_actions(cases) as port:
        run = ws.evaluate(
            "remote",
            policy_settings={"port": port},
            dataset={"split": split_path, "scenes_dir": split_path.parent},
            simulation={
                "env.width": 8,
                "env.height": 6,
                "env.max_steps": samples["max_episode_steps"],
                "env.stall_recoveries": 2 if has_recovery else 0,
            },
            runner={"in_process": True},
            device="cpu",
            output_directory=tmp_path / "run",
        )

    results = {episode.session_id: episode.gn0 for episode in run.scored_episodes}
    assert len(results) == len(cases) > 0
    for case in cases:
        session_id = parity_samples.get_session_id(case)
        parity_samples.assert_log_matches(json.loads((tmp_path / f"run/log/{session_id}.json").read_text()), case)
        x_m, y_m, heading_rad = results[session_id].final_pose
        expected_x_m, expected_y_m, expected_heading_deg = case["expected"]["final_pose"]
        assert results[session_id].action_count == case["expected"]["action_count"], session_id
        assert (x_m, y_m) == pytest.approx((expected_x_m, expected_y_m), abs=TOLERANCE), session_id
        assert abs(math.remainder(math.degrees(heading_rad) - expected_heading_deg, 360)) < TOLERANCE, session_id
