"""Tests that a scan gives the same scene in each format, through the episodes file that stores its alignment."""

import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scans.scan_fixtures import sample_plane
from splats.file_tools import assert_rejected
from splats.format_fixtures import create_sog_members
from splats.gltf_fixtures import create_attributes, create_gltf, encode_glb
from splats.usd_fixtures import create_stage, export_stage

import wandersplat as ws
from wandersplat.splats import save_ply
from wandersplat.splats.offsets import set_offset

FLOOR = sample_plane(np.random.default_rng(0), (0, 0, 0), (5, 0, 0), (0, 4, 0), 100)
UTM_OFFSET = (500_120.0, 5_400_450.0, 0.0)


def write_scan(path, splats):
    if path.suffix == ".ply":
        save_ply(path, splats)
    elif path.suffix == ".glb":
        path.write_bytes(encode_glb(*create_gltf(create_attributes(splats))))
    elif path.suffix == ".gltf":
        document, buffer = create_gltf(create_attributes(splats))
        path.with_suffix(".bin").write_bytes(buffer)
        path.write_text(json.dumps(document | {"buffers": [{"uri": path.with_suffix(".bin").name}]}))
    else:
        stage, _ = create_stage(splats)
        stage.DefinePrim("/World/Proxy", "Mesh")
        export_stage(stage, path)
    return path


def reload_through_episodes(path, scene):
    episodes_path = path.with_name("episodes.json")
    ws.save_episodes(episodes_path, [ws.Episode(0, scene.id, np.ones(3), 0.0, np.full(3, 2.0), 0.5)], scene)
    return ws.load_scene(path, episodes_json=episodes_path)


@pytest.fixture(scope="module")
def expected_area_m2(tmp_path_factory):
    return ws.load_scene(write_scan(tmp_path_factory.mktemp("scan") / "floor.ply", FLOOR), up="+z").ground.area_m2


@pytest.mark.parametrize("suffix", ["glb", "gltf", "usda", "usdc", "usdz"])
def test_each_format_is_a_scan(tmp_path, expected_area_m2, suffix):
    path = write_scan(tmp_path / f"floor.{suffix}", FLOOR)
    scene = reload_through_episodes(path, ws.load_scene(path, up="+z"))
    assert scene.ground.area_m2 == pytest.approx(expected_area_m2, rel=0.005)
    assert set(scene.origin.files.values()) == set(tmp_path.glob("floor.*"))


def test_georeferenced_scan_and_its_mesh_are_recentred(tmp_path, expected_area_m2):
    path = write_scan(tmp_path / "floor.ply", replace(FLOOR, offset=UTM_OFFSET))
    scene = reload_through_episodes(path, ws.load_scene(path, up="+z"))
    assert scene.alignment.offset == UTM_OFFSET
    assert scene.ground.area_m2 == pytest.approx(expected_area_m2, rel=0.005)

    vertices = np.array([[0, 0, 0], [5, 0, 0], [5, 4, 0], [0, 4, 0]]) + np.array(UTM_OFFSET)
    trimesh.Trimesh(vertices, [[0, 1, 2], [0, 2, 3]]).export(tmp_path / "floor.obj")
    ground = ws.load_scene(path, up="+z", mesh=tmp_path / "floor.obj").ground
    assert ground.distance((1, 1, 0), (4, 1, 0)) == pytest.approx(3, abs=0.05)


def test_episodes_without_an_offset_keep_the_frame_of_the_file(tmp_path, caplog):
    path = write_scan(tmp_path / "floor.ply", replace(FLOOR, offset=(5000.0, 0.0, 0.0)))
    reload_through_episodes(path, ws.load_scene(path, up="+z"))
    document = json.loads((tmp_path / "episodes.json").read_text())
    del document["scan"]["offset"]
    (tmp_path / "episodes.json").write_text(json.dumps(document))
    ground = ws.load_scene(path, episodes_json=tmp_path / "episodes.json").ground
    assert ground.distance((5001, 1, 0), (5004, 1, 0)) == pytest.approx(3, abs=0.05)
    assert "rounded" not in caplog.text
    set_offset(replace(FLOOR, offset=UTM_OFFSET), (0, 0, 0))
    assert "rounded to steps of 0.5 m" in caplog.text


@pytest.fixture
def streamed_path(tmp_path):
    """A streamed SOG with one Gaussian per chunk. Level 0 is absent, and one leaf of two has no level 2."""
    chunk_names = ["0_0", "1_0", "1_1", "2_0"]
    for chunk_name in chunk_names[1:]:
        (tmp_path / chunk_name).mkdir()
        for name, content in create_sog_members().items():
            (tmp_path / chunk_name / name).write_bytes(content)
    chunks = [{"file": index, "offset": 0, "count": 1} for index in range(4)]
    leaves = [{"lods": {"0": chunks[0], "1": chunks[1], "2": chunks[3]}}, {"lods": {"1": chunks[2]}}]
    metadata = {
        "lodLevels": 3,
        "filenames": [f"{name}/meta.json" for name in chunk_names],
        "tree": {"children": leaves},
    }
    path = tmp_path / "lod-meta.json"
    path.write_text(json.dumps(metadata | {"asset": {"generator": "a test"}}))
    return path


def test_level_of_detail_is_stored_with_the_episodes(tmp_path, streamed_path):
    assert [len(ws.load_splats(streamed_path, lod=lod)) for lod in (1, 2)] == [2, 1]
    trimesh.creation.box((5, 5, 0.1)).export(tmp_path / "floor.obj")
    scene = ws.load_scene(streamed_path, up="+z", lod=np.int64(2), mesh=tmp_path / "floor.obj")
    reloaded_scene = reload_through_episodes(streamed_path, scene)
    assert len(reloaded_scene.splats) == 1
    assert {file.parent.name for file in reloaded_scene.origin.files.values()} == {tmp_path.name, "2_0"}
    with pytest.raises(ws.InputError, match="another alignment"):
        other_scene = ws.load_scene(streamed_path, up="+z", lod=1, mesh=tmp_path / "floor.obj")
        ws.load_episodes(tmp_path / "episodes.json", other_scene)


def test_unavailable_level_of_detail_is_rejected(tmp_path, streamed_path):
    choices = r"one of 1 \(2 Gaussians\), 2 \(1 Gaussians\)\."
    assert_rejected(ws.load_splats, streamed_path, f"lacks 0_0/meta.json.*{choices}")
    assert_rejected(lambda path: ws.load_splats(path, lod=3), streamed_path, f"no level of detail 3.*{choices}")
    for path in (tmp_path / "1_0/meta.json", write_scan(tmp_path / "floor.ply", FLOOR)):
        assert_rejected(lambda path: ws.load_splats(path, lod=1), path, "has no levels of detail")
    with pytest.raises(ws.InputError, match="lod is '1'"):
        ws.load_scene(streamed_path, lod="1")
