import json
import logging
import math
from dataclasses import replace

import numpy as np
import pytest
import yaml
from PIL import Image, ImageDraw, ImageOps
from scans.room_scan import copy_scan, create_room_scan
from scipy import ndimage
from typer.testing import CliRunner

import wandersplat as ws
from wandersplat.api.reports import load_viewer_content
from wandersplat.api.runs import read_comparable_scores
from wandersplat.cli.main import app
from wandersplat.datasets.scan.editor import ScanEditor
from wandersplat.datasets.scan_adapter import ScanDatasetConfig
from wandersplat.navmesh.editing.level_map import LevelMap

LEFT_ROOM_M = (3.0, 1.5)
RIGHT_ROOM_M = (7.0, 1.5)
DOORWAY_M = (4.8, 3.3, 5.2, 4.7)
WALL_SECTION_M = (4.5, 1.0, 5.5, 2.0)
SUPERSAMPLING = 8


@pytest.fixture(scope="module")
def original_scene(tmp_path_factory):
    return create_room_scan(tmp_path_factory.mktemp("scan") / "rooms.ply")


@pytest.fixture
def scene(original_scene, tmp_path, monkeypatch):
    """The scan, in an otherwise empty working directory."""
    monkeypatch.chdir(tmp_path)
    return copy_scan(original_scene, tmp_path)


def load_scan(**options):
    return ws.load_scene("rooms.ply", up="+z", level=False, **options)


def read_as_map_server(yaml_path):
    """Return the free mask with y up the rows, the origin and the resolution, by map_server's trinary rule."""
    document = yaml.safe_load(yaml_path.read_text())
    assert (document["negate"], document["mode"], document["origin"][2]) == (0, "trinary", 0)
    occupancy = 1 - np.asarray(Image.open(yaml_path.parent / document["image"]))[::-1] / 255
    is_free = occupancy < document["free_thresh"]
    is_occupied = occupancy > document["occupied_thresh"]
    assert (is_free | is_occupied)[ndimage.binary_dilation(is_free)].all()
    assert not (is_free | is_occupied).all()
    return is_free, document["origin"][:2], document["resolution"]


def paint_rectangle(exported, rectangle_m, value):
    """Return the exported image with an anti-aliased rectangle."""
    image = Image.open(exported.image_path).convert("L")
    window = exported.level_map.window
    (x0, y0), (x1, y1) = SUPERSAMPLING * window.convert_to_cells(np.reshape(rectangle_m, (2, 2)) + 0.013)
    coverage = Image.new("L", (SUPERSAMPLING * image.width, SUPERSAMPLING * image.height))
    ImageDraw.Draw(coverage).rectangle((x0, y0, x1, y1), 255)
    image.paste(value, mask=ImageOps.flip(coverage.reduce(SUPERSAMPLING)))
    return image


def add_edit(scene, action, rectangle_m):
    x0, y0, x1, y1 = rectangle_m
    editor = ScanEditor(scene)
    edit = LevelMap(scene.ground, 0).create_polygon_edit(action, np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)]))
    editor.set_edits([*editor.alignment.edits, edit])
    return editor


def run_map_command(*arguments):
    result = CliRunner().invoke(app, ["map", "rooms.ply", "--up", "+z", "--no-level", *arguments])
    if result.exception:
        raise result.exception
    return result.stdout


@pytest.mark.parametrize("radius_m", [0.1, 0.3])
def test_exported_map_is_not_inflated_and_gives_the_same_ground_when_inflated_once(scene, radius_m):
    scene = load_scan(body={"radius_m": radius_m})
    is_free, origin_m, cell_m = read_as_map_server(ws.export_map(scene, "map.yaml").yaml_path)
    ground = ws.Ground.from_occupancy(is_free, cell_m, radius_m, origin_m)
    assert ground.area_m2 == pytest.approx(scene.ground.area_m2, rel=0.02)
    expected_distance_m = scene.ground.distance(LEFT_ROOM_M, RIGHT_ROOM_M)
    assert ground.distance(LEFT_ROOM_M, RIGHT_ROOM_M) == pytest.approx(expected_distance_m, abs=0.1)
    column, row = ((np.array([2.5, 0.2]) - origin_m) / cell_m).astype(int)
    assert is_free[row, column]


def save_ascii_pgm(image, path):
    values = "\n".join(map(str, np.ravel(image)))
    path.write_text(f"P2\n# Created by an image editor\n{image.width} {image.height}\n255\n{values}\n")


IMAGE_WRITERS = {
    "binary.pgm": lambda image, path: image.save(path),
    "ascii.pgm": save_ascii_pgm,
    "rgb.png": lambda image, path: image.convert("RGB").save(path),
    "rgba.png": lambda image, path: image.convert("RGBA").save(path),
    "grey_alpha.png": lambda image, path: image.convert("LA").save(path),
    "palette.png": lambda image, path: image.convert("RGB").quantize().save(path),
    "16_bit.png": lambda image, path: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(path),
}


@pytest.mark.parametrize("name", IMAGE_WRITERS)
def test_image_gives_the_same_edits_in_every_encoding(scene, tmp_path, name):
    exported = ws.export_map(scene, "map.yaml")
    path = (tmp_path / name).with_stem("map")
    original = Image.open(exported.image_path).copy()
    painted = paint_rectangle(exported, WALL_SECTION_M, 255)

    IMAGE_WRITERS[name](original, path)
    assert ws.import_map(scene, path).scene is scene
    assert not (tmp_path / "rooms.ply.edits.json").exists()

    IMAGE_WRITERS[name](painted, path)
    edited = ws.import_map(scene, path).scene
    assert edited.ground.distance(LEFT_ROOM_M, RIGHT_ROOM_M) == pytest.approx(4)
    painted.save(exported.image_path)
    assert ws.import_map(edited, "map.yaml").scene is edited


def test_painted_obstacle_is_inflated_once_by_each_body(scene, original_scene, tmp_path):
    exported = ws.export_map(scene, "map.png")
    paint_rectangle(exported, (2, 2, 3, 3), 0).save("map.png")
    ws.import_map(scene, "map.yaml")
    for radius_m in (0.2, 0.4):
        ground = load_scan(body={"radius_m": radius_m}).ground
        positions_m, nodes = ground.snap_points(np.array([[1.0, 2.5, 0.0]]))
        positions_m, _, _ = ground.move_agents(positions_m, nodes, np.array([[2.0, 0.0]]), slide=False)
        assert positions_m[0, 0] == pytest.approx(2 - radius_m, abs=0.05)
    assert (tmp_path / "rooms.ply").read_bytes() == original_scene.origin.path.read_bytes()


def test_import_keeps_edits_that_were_made_after_the_export_and_replaces_its_own(scene):
    exported = ws.export_map(scene, "map.png")
    original = Image.open("map.png").copy()
    scene = add_edit(scene, "block", DOORWAY_M).scene
    paint_rectangle(exported, WALL_SECTION_M, 255).save("map.png")
    opened = ws.import_map(scene, "map.png").scene
    assert opened.ground.distance(LEFT_ROOM_M, RIGHT_ROOM_M) == pytest.approx(4)
    original.save("map.png")
    assert ws.import_map(opened, "map.png").scene.alignment == scene.alignment


def erase_centre(image):
    image = image.convert("RGBA")
    image.paste((0, 0, 0, 0), (image.width // 2, image.height // 2, image.width, image.height))
    return image


@pytest.mark.parametrize(
    ("change_image", "image_format", "message"),
    [
        (lambda image: image.resize((2 * image.width, 2 * image.height)), "PNG", "without resizing"),
        (ImageOps.flip, "PNG", "mirrored"),
        (ImageOps.invert, "PNG", "inverted"),
        (lambda image: image.point(lambda value: 255 * (value > 127)), "PNG", "two colours"),
        (erase_centre, "PNG", "transparent"),
        (lambda image: image, "JPEG", "lossy"),
    ],
)
def test_ambiguous_image_is_rejected(scene, tmp_path, change_image, image_format, message):
    ws.export_map(scene, "map.png")
    change_image(Image.open("map.png").copy()).save("map.png", image_format)
    with pytest.raises(ws.InputError, match=message):
        ws.import_map(scene, "map.yaml")
    with pytest.raises(ws.InputError, match="did not write its current content"):
        ws.export_map(scene, "map.png")
    assert not (tmp_path / "rooms.ply.edits.json").exists()


def test_map_of_another_frame_is_rejected(scene, tmp_path):
    ws.export_map(scene, "map.yaml")
    with pytest.raises(ws.InputError, match=r"exported with scale 1\.0"):
        ws.import_map(load_scan(scale=1.5), "map.yaml")
    yaml_path = tmp_path / "map.yaml"
    yaml_path.write_text(yaml_path.read_text().replace("resolution: 0.05", "resolution: 0.1"))
    with pytest.raises(ws.InputError, match="resolution, origin or mode has changed"):
        ws.import_map(scene, "map.yaml")


def test_edits_follow_the_scale_and_undo_restores_everything(scene, tmp_path):
    editor = add_edit(scene, "block", DOORWAY_M)
    editor.set_scale(1.5)
    reloaded = ws.load_scene("rooms.ply")
    assert reloaded.alignment.scale == 1.5
    assert reloaded.compute_digest() == editor.scene.compute_digest()
    assert reloaded.ground.distance((3, 3), (10, 3)) == math.inf
    assert load_scan(scale=1).ground.distance(LEFT_ROOM_M, RIGHT_ROOM_M) == math.inf
    editor.undo_change()
    editor.undo_change()
    assert editor.scene.compute_digest() == scene.compute_digest()
    assert not (tmp_path / "rooms.ply.edits.json").exists()


def test_editor_does_not_overwrite_a_change_of_another_editor(scene):
    stale_editor = ScanEditor(scene)
    add_edit(scene, "block", DOORWAY_M)
    with pytest.raises(ws.InputError, match="Another program"):
        stale_editor.set_edits([])
    with pytest.raises(ws.InputError, match="other edits"):
        ws.import_map(scene, "map.yaml")
    assert len(load_scan().alignment.edits) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gaussians": 5}, "made for a scan of 5"),
        ({"up": "-y"}, "contradict"),
        ({"format_version": 2}, "maximum supported is 1"),
        ({"edit": []}, "must hold an object"),
        ({"edits": [{"action": "blocked", "z_range_m": [0, 1], "polygon_m": [[0, 0], [1, 0], [0, 1]]}]}, "action"),
        ({"edits": [{"action": "free", "z_range_m": [0, 1], "polygon_m": [[0, 0], [1, 0]]}]}, "3 or more"),
    ],
)
def test_invalid_edits_file_is_rejected(scene, change, message):
    path = add_edit(scene, "block", DOORWAY_M).edits_path
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ws.InputError, match=message):
        load_scan()


def test_episodes_and_runs_keep_their_ground_when_the_map_is_edited(scene, tmp_path, caplog):
    episode = ws.Episode(0, "rooms", np.array([*LEFT_ROOM_M, 0]), 0.0, np.array([*RIGHT_ROOM_M, 0]), 0.5)
    ws.save_episodes("old.json", [episode], scene)

    options = {"runner": {"in_process": True}, "simulation": {"max_steps": 150}}

    def evaluate(episodes_name, output_name):
        dataset = ScanDatasetConfig(scene=tmp_path / "rooms.ply", episodes_json=tmp_path / episodes_name)
        return ws.evaluate("straight", dataset=dataset, output_directory=output_name, **options)

    old_run = evaluate("old.json", "old")
    edited = add_edit(scene, "free", WALL_SECTION_M).scene
    with caplog.at_level(logging.WARNING):
        assert evaluate("old.json", "again").summary.success_rate == old_run.summary.success_rate == 0
    assert "keeps the ground that it was made with" in caplog.text
    with pytest.raises(ws.InputError, match="another alignment"):
        ws.load_episodes("old.json", edited)

    ws.save_episodes("new.json", [episode], edited)
    new_run = evaluate("new.json", "new")
    assert new_run.summary.success_rate == 1
    with pytest.raises(ws.InputError, match="Config mismatch"):
        evaluate("new.json", "old")
    with pytest.raises(ws.InputError, match="the data of scene rooms has changed"):
        ws.evaluate("straight", scenes=[edited], episodes=[replace(episode, id=1)], output_directory="old", **options)
    with pytest.raises(ws.InputError, match="cannot be compared"):
        read_comparable_scores([old_run.path, new_run.path])

    cropped = add_edit(edited, "crop", (0, 0, 4, 4)).scene
    ws.save_episodes("new.json", [episode], cropped, overwrite=True)
    for run, expected_scene in ((old_run, scene), (new_run, edited)):
        assert load_viewer_content(run, {}).scene.compute_digest() == expected_scene.compute_digest()


def test_updated_episodes_keep_their_position_in_the_scan(scene):
    episodes = ws.sample_episodes(scene, count=20, length_m=(2, 10))
    ws.save_episodes("old.json", episodes, scene)
    add_edit(scene, "block", DOORWAY_M).set_scale(1.5)
    output = run_map_command("--update-episodes", "old.json", "--out", "new.json")

    updated = ws.load_episodes("new.json", load_scan())
    expected = [episode for episode in episodes if (episode.start_m[0] < 5) == (episode.goal_m[0] < 5)]
    assert [episode.id for episode in updated] == [episode.id for episode in expected]
    assert f"{len(episodes) - len(expected)} were dropped" in output
    for episode, original in zip(updated, expected, strict=True):
        assert episode.start_m == pytest.approx(1.5 * original.start_m, abs=0.3)
        assert episode.geodesic_distance_m == pytest.approx(1.5 * original.geodesic_distance_m, abs=0.4)


def test_map_command_exports_imports_and_undoes(scene):
    assert "rooms_map.yaml and rooms_map.pgm" in run_map_command()
    assert "have not changed" in run_map_command("--import", "rooms_map.yaml")
    paint_rectangle(ws.export_map(scene, "rooms_map.yaml"), DOORWAY_M, 0).save("rooms_map.png")
    assert "holds 1 edit" in run_map_command("--import", "rooms_map.png")
    assert load_scan().ground.distance(LEFT_ROOM_M, RIGHT_ROOM_M) == math.inf
    run_map_command("--undo")
    assert load_scan().compute_digest() == scene.compute_digest()
    with pytest.raises(ws.InputError, match="--out does not apply together with --import"):
        run_map_command("--import", "rooms_map.png", "--out", "other.yaml")
