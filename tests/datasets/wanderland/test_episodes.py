import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from splats.file_tools import NON_DATA_FILES, assert_rejected, create_zip, fuzz_reader, mutate_bytes

from wandersplat import InputError
from wandersplat.datasets.wanderland import load_episodes, write_episodes

WAYPOINTS = [[0, 1, 0], [0, 1, 4], [3, 1, 4]]
ENTRY = {
    "episode_id": 7,
    "scene_id": "Urbansim/yard",
    "start_position": [1, -0.25, 2],
    "start_rotation": [0, -0.258819, 0, 0.965926],
    "goals": [{"position": [3, 0, 4], "radius": 3}],
    "geodesic_distance": 7,
    "reference_path": WAYPOINTS,
    "gt_locations": [],
    "gt_steps": 28,
    "instruction": "Stop at the café.",
}
FILE_TEXT = json.dumps({"episodes": [ENTRY]}, indent=1, ensure_ascii=False)
RELEASED_IDS = ("1" + "a" * 32, "1" + "b" * 32)
load_yard_episodes = partial(load_episodes, scene_id="yard")


@pytest.fixture
def write_file(tmp_path):
    """A function that writes `data`, or else one copy of `ENTRY` for each mapping of changed keys."""

    def write_entries(*changes, data=None):
        if data is None:
            data = json.dumps({"episodes": [ENTRY | change for change in changes]}).encode()
        path = tmp_path / "e.json"
        path.write_bytes(data)
        return path

    return write_entries


@pytest.mark.parametrize(
    "variant",
    [
        FILE_TEXT.encode(),
        FILE_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE_TEXT.encode("utf-16"),
        json.dumps([ENTRY]).encode(),
        {"episode_id": "7"},
        {"episode_id": 7.0},
        {"scene_id": "yard", "notes": {"anything": [math.nan]}},
        {"scene_id": None, "gt_locations": None, "gt_steps": None},
        {"start_rotation": [0, 2.58819, 0, -9.65926]},
        {"instruction": {"instruction_text": "Stop at the café."}},
        {"goals": [*ENTRY["goals"], {"position": [9, 9, 9], "radius": 1}]},
    ],
)
def test_encoding_and_schema_variants_give_same_episode_in_world_frame(write_file, variant):
    path = write_file(variant) if isinstance(variant, dict) else write_file(data=variant)
    [episode] = load_yard_episodes(path)
    assert str(episode.id) == "7"
    assert episode.scene_id == "yard"
    assert episode.instruction == "Stop at the café."
    assert episode.start_m.tolist() == [1, 2, 0.25]
    assert episode.goal_m.tolist() == [3, 4, 0]
    assert episode.start_m.dtype == episode.goal_m.dtype == episode.reference_path_m.dtype == np.float64
    assert math.degrees(episode.start_heading_rad) == pytest.approx(60, abs=1e-3)
    assert episode.goal_radius_m == 3
    assert episode.geodesic_distance_m == 7
    assert episode.reference_path_m.tolist() == [[0, 0, -1], [0, 4, -1], [3, 4, -1]]


def test_heading_follows_optical_axis_of_colmap_camera(write_file):
    rotations = Rotation.from_quat(np.random.default_rng(0).normal(size=(50, 4)))
    quaternions = rotations.as_quat().tolist()
    changes = [{"episode_id": index, "start_rotation": xyzw} for index, xyzw in enumerate(quaternions)]
    optical_axes = rotations.inv().apply([0, 0, 1])
    headings_rad = [episode.start_heading_rad for episode in load_yard_episodes(write_file(*changes))]
    np.testing.assert_allclose(headings_rad, np.arctan2(optical_axes[:, 2], optical_axes[:, 0]), atol=1e-9)


def test_optional_keys_may_be_absent_and_episode_list_may_be_empty(write_file):
    required_values = {key: ENTRY[key] for key in ("episode_id", "start_position", "start_rotation", "goals")}
    [episode] = load_yard_episodes(write_file(data=json.dumps({"episodes": [required_values]}).encode()))
    assert episode.geodesic_distance_m is None
    assert episode.reference_path_m is None
    assert episode.instruction == ""
    for unknown_distance in (None, math.nan, math.inf):
        assert load_yard_episodes(write_file({"geodesic_distance": unknown_distance}))[0].geodesic_distance_m is None
    assert load_yard_episodes(write_file()) == []


DENSE_PATH = [[0, 1, z / 4] for z in range(16)] + [[x / 4, 1, 4] for x in range(13)]


@pytest.mark.parametrize(
    ("waypoints", "dense_path", "expected"),
    [
        (WAYPOINTS, DENSE_PATH, DENSE_PATH),
        ([[0, 0, 0], [3, 0, 4]], DENSE_PATH, DENSE_PATH),  # provisional waypoints, at camera height
        (WAYPOINTS, np.linspace([0, 0, 0], [3, 0, 4], 21).tolist(), WAYPOINTS),  # stale gt_locations
        (WAYPOINTS, DENSE_PATH[::-1], WAYPOINTS),
        (WAYPOINTS, DENSE_PATH[:20], WAYPOINTS),
        ([], DENSE_PATH, DENSE_PATH),
    ],
)
def test_dense_path_is_used_only_if_it_passes_through_waypoints(write_file, waypoints, dense_path, expected):
    [episode] = load_yard_episodes(write_file({"reference_path": waypoints, "gt_locations": dense_path}))
    assert episode.reference_path_m.tolist() == [[x, z, -y] for x, y, z in expected]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("start_position", [0, math.nan, 0]),
        ("start_position", [0, 1]),
        ("start_position", ["0", "1", "2"]),
        ("start_position", [0, True, 0]),
        ("start_position", [0, 10**400, 0]),
        ("start_position", None),
        ("start_rotation", [0, 0, 0, 0]),
        ("start_rotation", [1, 0, 0, 1]),
        ("goals", []),
        ("goals", [{"position": [0, 0, 0]}]),
        ("goals", [{"position": [0, 0, 0], "radius": -1}]),
        ("goals", [{"position": [0, 0, math.inf], "radius": 1}]),
        ("geodesic_distance", -1),
        ("geodesic_distance", "9,77"),
        ("reference_path", [[0, 0, 0], [1, 1]]),
        ("gt_locations", "none"),
        ("instruction", ["a", "b"]),
        ("instruction", "\ud83d"),
    ],
)
def test_error_for_invalid_value_names_episode_and_key(write_file, key, value):
    assert_rejected(load_yard_episodes, write_file({}, {"episode_id": 8, key: value}), f"episode 8: {key}")


@pytest.mark.parametrize("episode_id", [None, 1.5, True, "", "a\nb", [1]])
def test_error_for_invalid_id_names_entry_number(write_file, episode_id):
    assert_rejected(load_yard_episodes, write_file({}, {"episode_id": episode_id}), "entry 2 .*episode_id")


@pytest.mark.parametrize("episode_id", [7, "7", 7.0, " 7"])
def test_duplicate_ids_are_rejected(write_file, episode_id):
    assert_rejected(load_yard_episodes, write_file({}, {"episode_id": episode_id}), "episode_id 7 appears twice")


INVALID_CONTENT_BY_ERROR = NON_DATA_FILES | {
    "truncated or not valid JSON .*line": FILE_TEXT.encode()[:-30],
    "Save the file as UTF-8": FILE_TEXT.encode("cp1252"),
    "nested too deeply": b"[" * 200_000,
    "dataset.split=FILE": b"PAR1" + bytes(20),
    "swapped": create_zip({"scene.usda": "#usda 1.0"}),
    'no "episodes" list': b'{"scenes": []}',
    "entry 1 of the episodes is 3": b'{"episodes": [3]}',
    '"goals" appears twice in episode 7': FILE_TEXT.replace('"gt_steps"', '"goals"').encode(),
}


@pytest.mark.parametrize("expected_error", INVALID_CONTENT_BY_ERROR)
def test_invalid_file_is_rejected_with_its_cause(write_file, expected_error):
    assert_rejected(load_yard_episodes, write_file(data=INVALID_CONTENT_BY_ERROR[expected_error]), expected_error)


def test_episodes_of_another_released_scene_are_rejected(write_file):
    path = write_file({"scene_id": f"Urbansim/{RELEASED_IDS[0]}"})
    assert len(load_yard_episodes(path, scene_id=RELEASED_IDS[0])) == 1
    assert_rejected(partial(load_yard_episodes, scene_id=RELEASED_IDS[1]), path, f"for scene {RELEASED_IDS[0]}")


def test_custom_scene_id_is_accepted_and_probable_mismatch_logs_warning(write_file, caplog):
    path = write_file({})
    assert load_yard_episodes(path, scene_id="my-test")[0].scene_id == "my-test"
    assert not caplog.records
    for scene_id in (RELEASED_IDS[0], path.parent.name):
        assert len(load_yard_episodes(path, scene_id=scene_id)) == 1
        assert f'name the scene "yard", and are used for {scene_id}' in caplog.text


def test_multi_scene_file_gives_only_requested_scene(write_file):
    path = write_file({"scene_id": "hall", "instruction": "Other."}, {})
    assert [episode.instruction for episode in load_yard_episodes(path)] == [ENTRY["instruction"]]
    assert_rejected(partial(load_yard_episodes, scene_id="my-test"), path, "episodes of 2 scenes")


@pytest.mark.parametrize("heading_rad", [-3.0, -1.0, 0.0, 2.0])
def test_written_episodes_round_trip(write_file, tmp_path, heading_rad):
    episode = replace(load_yard_episodes(write_file({}))[0], id=np.int64(4), start_heading_rad=heading_rad)
    minimal_episode = replace(episode, id="b", reference_path_m=None, geodesic_distance_m=None)
    write_episodes(tmp_path / "out.json", [episode, minimal_episode])
    first, second = load_yard_episodes(tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["episodes"][0].keys() == ENTRY.keys()
    assert first.id == 4
    assert first.instruction == episode.instruction
    assert first.geodesic_distance_m == 7
    assert first.start_heading_rad == pytest.approx(heading_rad)
    np.testing.assert_array_equal([first.start_m, first.goal_m], [episode.start_m, episode.goal_m])
    np.testing.assert_allclose(first.reference_path_m, [[x, z, -y] for x, y, z in DENSE_PATH], atol=1e-12)
    assert second.id == "b"
    assert second.reference_path_m is None
    assert second.geodesic_distance_m is None


def test_writer_rejects_non_finite_point_and_keeps_existing_file(write_file):
    path = write_file({})
    original_content = path.read_bytes()
    episode = replace(load_yard_episodes(path)[0], goal_m=np.array([0, math.nan, 0]))
    with pytest.raises(InputError, match="Episode 7 cannot be written"):
        write_episodes(path, [episode])
    assert path.read_bytes() == original_content


@pytest.mark.filterwarnings("error")
def test_corrupt_files_are_rejected_or_give_finite_episodes(tmp_path):
    data = json.dumps({"episodes": [ENTRY | {"gt_locations": DENSE_PATH[::7]}]}).encode()
    for episodes in fuzz_reader(load_yard_episodes, tmp_path, lambda rng: mutate_bytes(data, rng), rounds=2000):
        for episode in episodes:
            assert np.isfinite([*episode.start_m, *episode.goal_m, episode.start_heading_rad]).all()
            assert episode.goal_radius_m > 0
