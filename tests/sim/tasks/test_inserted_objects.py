"""Objects that are inserted into a scan, and labels, from the command line to a report."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scans.room_fixtures import sample_box
from scans.scan_fixtures import concatenate_splats
from sim.scene_fixtures import create_episode
from sim.tasks.task_fixtures import BOXES_M, create_furnished_scene, create_landmark, read_start_observations

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.datasets.wanderland import WORLD_TO_DATASET
from wandersplat.splats import SH_C0, save_ply

# The file's box is 4 x 2 x 3 units, so the object is 0.8 x 0.4 x 0.6 m, with its long side along y after the rotation.
RED_BOX = {"file": "box.ply", "category": "parcel", "height_m": 0.6, "position_m": [4.5, 1.5], "heading_deg": 90}


@pytest.fixture(autouse=True)
def _scan_directory(tmp_path, monkeypatch):
    directory = tmp_path / "data"
    directory.mkdir()
    monkeypatch.chdir(directory)
    box = concatenate_splats(*sample_box(np.random.default_rng(0), (70, -20), (4, 2, 3), 100))
    box = replace(box, sh=np.tile(np.array([0.5, -0.5, -0.5]) / SH_C0, (len(box), 1, 1)))
    save_ply("box.ply", rotate_splats(box, WORLD_TO_DATASET[:3, :3]))
    save_ply("scan.ply", rotate_splats(create_furnished_scene().splats, WORLD_TO_DATASET[:3, :3]))


def load_scan(**arguments):
    return ws.load_scene("scan.ply", up="-y", level=False, **arguments)


def test_inserted_object_is_visible_labelled_and_an_obstacle():
    scene = load_scan(objects=[RED_BOX])
    (parcel,) = ws.list_objects(scene)
    bounds_m = [parcel.corners_m.min(axis=0), parcel.corners_m.max(axis=0)]
    np.testing.assert_allclose(bounds_m, [(4.3, 1.1, 0), (4.7, 1.9, 0.6)], atol=0.04)
    assert load_scan().ground.distance((3.6, 1.5), (5.4, 1.5)) == pytest.approx(1.8)
    assert scene.ground.distance((3.6, 1.5), (5.4, 1.5)) == pytest.approx(2.27, abs=0.06)  # Tangents and arcs.

    episode = create_episode((2.5, 1.1), (2, 1), heading_deg=10)
    observations = read_start_observations(
        scene, [episode], ["images", "semantic"], **{"env.width": 96, "env.height": 72}
    )
    is_red = observations["images"][0, 0, ..., 1] < 64
    is_red &= observations["images"][0, 0, ..., 0] > 128
    is_parcel = observations["semantic"][0] == ws.compute_category_id("parcel")
    assert (is_red & is_parcel).sum() / (is_red | is_parcel).sum() > 0.85


def test_episodes_file_restores_objects_and_labels_after_a_move(tmp_path, monkeypatch):
    corners = create_landmark("", BOXES_M["crate"]).corners_m @ WORLD_TO_DATASET[:3, :3].T
    labels = [
        {"label": "crate", "bounding_box": [dict(zip("xyz", corner, strict=True)) for corner in corners.tolist()]}
    ]
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    (tmp_path / "objects.json").write_text(
        json.dumps([{"file": "data/box.ply", "category": "parcel", "height_m": 0.3}])
    )
    sampling = "episodes scan.ply --up=-y --no-level --out episodes.json --count 8 --min-length 1 task=object_goal"
    app(f"{sampling} --labels ../labels.json --objects ../objects.json".split(), standalone_mode=False)
    expected = ws.list_objects(load_scan(labels="../labels.json", objects="../objects.json"))
    (tmp_path / "labels.json").unlink()
    (tmp_path / "objects.json").unlink()
    monkeypatch.chdir(shutil.move(tmp_path / "data", tmp_path / "moved"))

    scene = ws.load_scene("scan.ply", episodes_json="episodes.json")
    np.testing.assert_equal(ws.list_objects(scene), expected)
    assert {episode.object_category for episode in ws.load_episodes("episodes.json", scene)} == {"crate", "parcel"}
    with pytest.raises(ws.InputError, match="another alignment"):
        ws.load_episodes("episodes.json", load_scan())
    data = "env.scene=scan.ply env.episodes_json=episodes.json runner.in_process=true env.device=cpu"
    app(f"benchmark {data} task=object_goal policy=oracle output.dir=run".split(), standalone_mode=False)
    assert ws.load_run("run").summary.success_rate == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"height": 1}, "unknown field `height`"),
        ({"height_m": 0}, "height_m"),
        ({"category": " "}, "category"),
        ({"count": 2}, "expected 1 with position_m"),
        ({"file": "absent.ply"}, "absent.ply"),
        ({"position_m": [40, 0]}, "no ground within 1 m"),
        ({"position_m": None, "height_m": 3}, "no free, level position"),
    ],
)
def test_invalid_object_is_rejected(changes, message):
    with pytest.raises(ws.InputError, match=message):
        load_scan(objects=[RED_BOX | changes])
