import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runs.trajectory_fixtures import create_record

from wandersplat.runs.records import SkippedEpisode
from wandersplat.runs.results import Results, read_results
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.serialization import serialize_episode
from wandersplat.utils.errors import InputError
from wandersplat.utils.identifiers import validate_scene_id


def create_results(policy="mine"):
    results = Results(scene_id="s", policy=policy, episode_ids=[1, "b", 3], run={"rules": {"dt": 0.1}})
    results.add_episode(SkippedEpisode(episode_id=3, reason="no route"))
    results.add_episode(
        create_record([(0, 0), (0.1, 0.7)], goal_m=(5, 0), radius_m=1, termination="stuck", episode_id="b")
    )
    results.add_episode(
        create_record([(0, 0), (0, 1.5), (0, 0), (6, 0)], goal_m=(9, 0), radius_m=3, dataset_distance_m=9.5)
    )
    return results


def test_the_file_has_every_field_of_the_wanderland_schema_in_the_datasets_order():
    data = json.loads(create_results().to_json())
    assert (data["scene_id"], data["schema_version"], data["policy"], data["complete"]) == ("s", 1, "mine", True)
    assert data["summary"].keys() >= {
        "num_episodes", "num_success", "success_rate", "spl_euclidean_mean", "spl_geodesic_mean",
        "navigation_error_mean",
    }  # fmt: skip
    assert [(episode["episode_id"], episode["geodesic_distance"]) for episode in data["episodes"]] == [
        (1, 9.5),
        ("b", None),
    ]
    for episode in data["episodes"]:
        assert episode.keys() >= {"success", "termination", "num_steps"}
        assert episode["metrics"].keys() >= {"path_length", "navigation_error", "spl_euclidean", "spl_geodesic"}


def test_a_file_is_rescored_from_its_trajectories(tmp_path):
    text = create_results().to_json()
    data = json.loads(text)
    del data["summary"]
    for episode in data["episodes"]:
        del episode["metrics"], episode["success"]
    (tmp_path / "r.json").write_text(json.dumps(data))
    assert read_results(tmp_path / "r.json").to_json() == text


def test_a_file_of_format_version_1_still_opens():
    # Written by release 0.1.0. Never regenerate it: it represents the files that users have kept.
    results = read_results(Path(__file__).with_name("format_version_1.json"))
    summary = results.summary()
    assert (summary["scored"], summary["success_rate"]) == ("2 of 3 scored", 0.5)
    assert summary["spl_mean"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 99}', "upgrade"), ('{"schema_version": 1}', "no trajectories"), ('{"form', "not a readable")],
)
def test_a_file_that_cannot_be_scored_is_rejected(tmp_path, text, cause):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_results(tmp_path / "r.json")


def test_a_partial_file_is_marked_incomplete():
    results = Results(scene_id="s", policy="mine", episode_ids=[1, 2], run={})
    results.add_episode(create_record([(0, 0)], goal_m=(1, 0), radius_m=3))
    data = json.loads(results.to_json())
    assert (data["complete"], data["summary"]["num_not_run"]) == (False, 1)


@pytest.mark.parametrize("scene_id", ["", " ", ".", "..", "../x", "/tmp/x", "a\\b", "C:x", "a\0", "a\nb"])
def test_a_scene_id_cannot_escape_the_output_directory(scene_id):
    with pytest.raises(InputError, match="scene_id"):
        validate_scene_id(scene_id)


def test_an_output_directory_that_is_a_file_is_an_input_error(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="cannot write"):
        RunDirectory(tmp_path / "out").create_file("run.json", {})


def test_text_that_utf8_cannot_encode_is_stored_and_control_characters_are_escaped(tmp_path):
    record = create_record([(0, 0)], goal_m=(5, 0), radius_m=1, termination="policy_error")
    results = Results(scene_id="s", policy="p", episode_ids=[1], run={})
    results.add_episode(replace(record, error="\x1b[2Jbad \udc80", notes={"replies": ["é \ud83d"]}))
    (episode,) = json.loads(results.to_json().encode())["episodes"]
    assert episode["error"] == r"\x1b[2Jbad \udc80"
    assert episode["notes"] == {"replies": ["é ?"]}


def test_channels_limited_steps_and_infinite_distances_survive_a_round_trip(tmp_path):
    record = create_record([(0, 0), (1, 0)], goal_m=(5, 0), radius_m=1, termination="stuck")
    record.trajectory.goal_distances_m[:] = np.inf
    directory = RunDirectory(tmp_path)
    directory.write_episode(
        serialize_episode(replace(record, scene_id="s", limited_step_count=1, channels={"x": np.eye(2)}))
    )
    stored = directory.read_record("s", 1)
    assert stored.limited_step_count == 1
    assert stored.trajectory.goal_distances_m.tolist() == [np.inf, np.inf]
    np.testing.assert_array_equal(stored.channels["x"], np.eye(2))


def test_a_metric_that_is_not_a_number_is_never_stored():
    with pytest.raises(ValueError, match="not finite"):
        serialize_episode(create_record([(0, 0), (1, 0)], goal_m=(np.nan, 0), radius_m=1, reference_m=[(0, 0)]))
