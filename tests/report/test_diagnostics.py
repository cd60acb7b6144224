import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scans.room_fixtures import create_bedroom, create_grassy_mound, create_room_row
from scans.scan_fixtures import concatenate_splats, sample_plane

import wandersplat as ws
from wandersplat.cli import scenes as scene_argument
from wandersplat.cli.inspection import run_inspect
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.scale_check import check_scale
from wandersplat.datasets.scene_file_adapter import AlignmentOptions
from wandersplat.navmesh.passages import find_passages
from wandersplat.report.diagnostics import diagnose_scene
from wandersplat.report.findings import Topic, describe_findings
from wandersplat.splats.ply_writer import save_ply

DOOR_WIDTHS_M = (1.1, 0.85, 0.35)  # The last door is narrower than the body.
CAMERA_OVERRIDES = ["env.width=32", "env.height=18", "env.device=cpu"]


@pytest.fixture(scope="module")
def scan_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("rooms") / "rooms.ply"
    save_ply(path, create_room_row(DOOR_WIDTHS_M))
    return path


@pytest.fixture(scope="module")
def scene(scan_path):
    return ws.load_scene(scan_path, up="+z")


def inspect_scan(capsys, tmp_path, scan_path, **options):
    """Return the output of `inspect`, without line breaks."""
    run_inspect(scan_path, AlignmentOptions(**options), CAMERA_OVERRIDES, tmp_path / "preview.png")
    return " ".join(capsys.readouterr().out.split())


def test_only_the_widest_connection_between_two_rooms_is_a_passage():
    is_walkable = np.ones((80, 121), bool)
    is_walkable[:, 60] = False
    is_walkable[10:15, 60] = True
    assert find_passages(is_walkable, 0.05).widths_m == pytest.approx([0.25])
    is_walkable[50:61, 60] = True
    passages = find_passages(is_walkable, 0.05)
    assert passages.widths_m == pytest.approx([0.55])
    assert passages.cells.tolist() == [[55, 60]]
    assert passages.headings_rad == pytest.approx([0])
    assert len(find_passages(np.ones((12, 400), bool), 0.05).cells) == 0


def test_doorways_are_listed_narrowest_first_with_views_that_face_them(scene):
    passages = diagnose_scene(scene).narrow_passages
    np.testing.assert_allclose([passage.position_m[:2] for passage in passages], [(6, 1), (3, 1)], atol=0.15)
    # The Gaussians of each jamb extend about 0.1 m into the opening.
    np.testing.assert_allclose([passage.width_m for passage in passages], np.subtract([0.85, 1.1], 0.1), atol=0.12)
    for passage in passages:
        offset_m = passage.position_m - passage.viewpoint.position_m
        heading_rad = passage.viewpoint.heading_rad
        assert offset_m[:2] @ (np.cos(heading_rad), np.sin(heading_rad)) > 1.2


def test_disconnected_room_is_reported_at_its_doorway(scene):
    diagnostics = diagnose_scene(scene)
    (region,) = diagnostics.disconnected_regions
    assert region.area_m2 == pytest.approx(2.5**2, rel=0.15)
    np.testing.assert_allclose(region.gap_position_m, (9, 1, 0), atol=0.2)
    assert "mark the gap free" in describe_findings(scene, diagnostics)[Topic.DISCONNECTED_REGIONS].advice


def test_raised_region_is_reported_as_a_step(tmp_path):
    rng = np.random.default_rng(0)
    floor = sample_plane(rng, (0, 0, 0), (6, 0, 0), (0, 4, 0), 250)
    terrace = sample_plane(rng, (6, 0, 0.5), (4, 0, 0), (0, 4, 0), 250)
    save_ply(tmp_path / "terrace.ply", concatenate_splats(floor, terrace))
    scene = ws.load_scene(tmp_path / "terrace.ply", up="+z")
    section = describe_findings(scene, diagnose_scene(scene))[Topic.DISCONNECTED_REGIONS]
    assert "env.climb_m" in section.advice
    assert re.search(r"0\.(4[5-9]|5[0-5]) m (higher|lower)", section.findings[0].caption)


@pytest.mark.parametrize("scale", [0.01, 0.5, 2.0, 100.0])
def test_scale_is_suggested_from_the_ceiling_without_a_ground(scale):
    splats = create_bedroom(0)
    splats_m = replace(splats, means=scale * splats.means, scales=scale * splats.scales)
    check = check_scale(splats_m, ScanAlignment((0, 0, 1), scale))
    assert check.ceiling_height_m == pytest.approx(2.6 * scale, rel=0.02)
    assert check.suggested_scale == pytest.approx(1, rel=0.06)


def test_outdoor_scan_has_no_scale_suggestion():
    check = check_scale(create_grassy_mound(0), ScanAlignment((0, 0, 1)))
    assert (check.ceiling_height_m, check.suggested_scale) == (None, None)


def test_hall_with_ordinary_doors_has_a_plausible_scale():
    splats = create_room_row((0.9, 0.9), ceiling_height_m=5.5, density_per_m2=120)
    alignment = ScanAlignment((0, 0, 1))
    assert check_scale(splats, alignment).suggested_scale is not None
    check = check_scale(splats, alignment, np.array([(3, 1, 0), (6, 1, 0)]), np.full(2, 0.9))
    assert check.door_height_m == pytest.approx(2.05, abs=0.15)
    assert check.suggested_scale is None


def test_objects_that_overhang_passages_are_not_doors():
    rng = np.random.default_rng(0)
    shelves = [sample_plane(rng, (x_m - 0.3, 0.7, 2.1), (0.6, 0, 0), (0, 0.6, 0), 200) for x_m in (3, 6)]
    rooms = create_room_row((0.9, 0.9), ceiling_height_m=5.5, door_height_m=5.4, density_per_m2=60)
    passages_m = np.array([(3, 1, 0), (6, 1, 0)])
    check = check_scale(concatenate_splats(rooms, *shelves), ScanAlignment((0, 0, 1)), passages_m, np.full(2, 0.9))
    assert check.door_height_m is None
    assert check.suggested_scale == pytest.approx(0.5, abs=0.03)


def test_inspect_suggests_a_scale_that_it_then_accepts(capsys, tmp_path, scan_path):
    output = inspect_scan(capsys, tmp_path, scan_path, up="+z", scale=1.6)
    assert "1.6 is implausible" in output
    assert "+z (as you specified)" in output
    assert f"wandersplat map {scan_path} --up=+z --scale=1.6 --import map.yaml" in output
    suggested_scale = float(re.search(r"Try --scale ([\d.]+),", output)[1])
    assert suggested_scale == pytest.approx(1, abs=0.06)
    assert "is plausible" in inspect_scan(capsys, tmp_path, scan_path, up="+z", scale=suggested_scale)


def test_axis_from_the_prompt_is_not_presented_as_detected(capsys, tmp_path, monkeypatch):
    save_ply(tmp_path / "empty.ply", create_bedroom(0, is_furnished=False))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr(scene_argument.typer, "prompt", lambda *args, **kwargs: "+z")
    output = inspect_scan(capsys, tmp_path, tmp_path / "empty.ply")
    assert "(as you specified)" in output
    assert "detected" not in output
