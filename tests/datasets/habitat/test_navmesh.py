import contextlib
import math
import pickle
import struct

import numpy as np
import pytest
from datasets.habitat.habitat_fixtures import ROOM, create_rectangle, encode_navmesh, encode_tile

from wandersplat.datasets.habitat.episodes import read_episode_file
from wandersplat.datasets.habitat.ground import load_habitat_ground
from wandersplat.datasets.habitat.navmesh_file import MAX_FILE_BYTES, read_navmesh_file
from wandersplat.navmesh import Body
from wandersplat.utils.errors import InputError
from wandersplat.utils.polylines import compute_3d_length_m

ROOM_FILE = encode_navmesh(encode_tile(ROOM))
TILE_OFFSET = 40 + 56 + 8


def load_ground(tmp_path, content, **options):
    path = tmp_path / "scene.navmesh"
    path.write_bytes(content)
    return load_habitat_ground(path, **options)


def replace_bytes(offset, value):
    return ROOM_FILE[:offset] + value + ROOM_FILE[offset + len(value) :]


@pytest.mark.parametrize(
    ("name", "triangle_count", "area_m2", "max_shortfall"),
    [("v3_sc0_staging_01", 80, 35.6756, 0.004), ("two_levels", 110, 226.7544 + 7.29, 0.015)],
)
def test_geodesics_match_those_of_detour(shared, name, triangle_count, area_m2, max_shortfall):
    path = shared(f"samples/habitat-navmesh/{name}.navmesh")
    triangles_m = read_navmesh_file(path).triangles_m
    normals = np.cross(triangles_m[:, 1] - triangles_m[:, 0], triangles_m[:, 2] - triangles_m[:, 0])
    assert len(triangles_m) == triangle_count
    assert np.linalg.norm(normals, axis=1).sum() / 2 == pytest.approx(area_m2, abs=1e-3)

    ground = load_habitat_ground(path)
    (episodes,) = read_episode_file(path.with_suffix(".json.gz"), "pointnav", 0.2).values()
    assert len(episodes) == 100
    for episode in episodes:
        points_m, nodes = ground.snap_points(np.array([episode.start_m, episode.goal_m]))
        np.testing.assert_allclose(points_m, [episode.start_m, episode.goal_m], atol=0.002)
        path_m = ground.get_distance_field(points_m[1], nodes[1]).trace_path(points_m[0], nodes[0])
        assert -max_shortfall < compute_3d_length_m(path_m) / episode.geodesic_distance_m - 1 < 1e-4


@pytest.mark.parametrize("tiles", [[ROOM], [ROOM[:1], ROOM[1:]]])
def test_path_passes_the_gap_in_the_wall(tmp_path, tiles):
    ground = load_ground(tmp_path, encode_navmesh(*map(encode_tile, tiles)))
    assert ground.area_m2 == pytest.approx(64 - 6 * 0.2)
    assert ground.distance((2, 1, 0), (6, 1, 0)) == pytest.approx(2 * math.hypot(1.9, 5) + 0.2, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_narrow_passage_stays_open_and_thin_wall_stays_closed_at_any_angle(tmp_path, seed):
    angle_rad = np.random.default_rng(seed).uniform(0, math.tau)
    rotation = np.array(
        [[np.cos(angle_rad), 0, np.sin(angle_rad)], [0, 1, 0], [-np.sin(angle_rad), 0, np.cos(angle_rad)]]
    )
    rectangles = [(0, 1, 0, 1), (1, 2, 0.5, 0.501), (2, 3, 0, 1), (3.08, 4, 0, 1)]
    polygons = [np.array(create_rectangle(*bounds)) @ rotation for bounds in rectangles]
    ground = load_ground(tmp_path, encode_navmesh(encode_tile(polygons)))
    x, _, z = (np.array([[0.5, 0, 0.5], [2.5, 0, 0.5], [3.5, 0, 0.5]]) @ rotation).T
    _, nodes = ground.snap_points(np.column_stack([x, -z, np.zeros(3)]))
    assert ground.get_regions(nodes).tolist() == [0, 0, 1]


def test_points_stay_on_a_small_island_and_on_an_upper_level(tmp_path):
    table = create_rectangle(3.95, 4.05, -3, -2, y=0.7)
    deck = create_rectangle(0, 2, -2, 0, y=1.6)
    ground = pickle.loads(pickle.dumps(load_ground(tmp_path, encode_navmesh(encode_tile([*ROOM, deck])))))
    points_m = np.array([[1, 1, 0], [1, 1, 1.6]])
    np.testing.assert_allclose(ground.snap_points(points_m)[0], points_m, atol=1e-6)
    ground = load_ground(tmp_path, encode_navmesh(encode_tile([create_rectangle(0, 3.7, -8, 0), table])))
    np.testing.assert_allclose(ground.snap_points(np.array([[4, 2.5, 0.7]]))[0], [[4, 2.5, 0.7]], atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ply\nformat ascii", "starts with TESM"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (ROOM_FILE[:-1], "truncated"),
        (replace_bytes(4, struct.pack("<i", 3)), "version 3"),
        (replace_bytes(8, struct.pack("<i", 2**31 - 1)), "tiles, expected 1 to"),
        (replace_bytes(TILE_OFFSET + 28, struct.pack("<i", 2**31 - 1)), "declared for the vertices"),
        (replace_bytes(TILE_OFFSET + 100, struct.pack("<f", math.nan)), "vertex coordinate"),
        (replace_bytes(TILE_OFFSET + 100 + 144 + 4, b"\xff\xff"), "vertex index"),
        (encode_navmesh(encode_tile(ROOM, flags=2)), "no walkable polygon"),
        (encode_navmesh(encode_tile(ROOM, radius_m=0)), "agent radius of 0 m"),
        (encode_navmesh(encode_tile([create_rectangle(0, 0, 0, 1)])), "no walkable area"),
        (encode_navmesh(encode_tile([create_rectangle(0, 5000, 0, 5000)])), "over the limit"),
        (encode_navmesh(encode_tile([create_rectangle(0, 100, 0, 100)] * 8)), "too many cells"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_its_path(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"scene\.navmesh: .*{message}"):
        load_ground(tmp_path, content)


def test_oversized_file_is_rejected(tmp_path):
    path = tmp_path / "scene.navmesh"
    with path.open("wb") as file:
        file.write(ROOM_FILE)
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        read_navmesh_file(path)


def test_random_corruption_raises_only_input_errors(tmp_path):
    rng = np.random.default_rng(0)
    path = tmp_path / "scene.navmesh"
    readable_count = 0
    for offset in range(len(ROOM_FILE)):
        path.write_bytes(replace_bytes(offset, rng.bytes(2)))
        with contextlib.suppress(InputError):
            readable_count += np.isfinite(read_navmesh_file(path).triangles_m).all()
    assert 0 < readable_count < len(ROOM_FILE)


def test_body_that_the_mesh_was_not_eroded_for_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"env.body_radius_m is 0.3, .* at most 0.1"):
        load_ground(tmp_path, ROOM_FILE, body=Body(radius_m=0.3))
