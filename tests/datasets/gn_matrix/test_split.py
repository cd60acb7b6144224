"""Reading and writing GN-Matrix splits and InteriorGS directories, and the camera path of dataset videos."""

import math

import numpy as np
import pytest
from datasets.gn_matrix.map_fixtures import (
    RECTANGULAR_LAYOUT,
    SCENE_ID,
    SQUARE_LAYOUT,
    create_path_row,
    create_scene,
    write_scene_files,
    write_split_file,
)

from wandersplat import InputError, Splats, load_splats
from wandersplat.datasets.gn_matrix import writer
from wandersplat.datasets.gn_matrix.camera_path import CameraPathConfig, compute_camera_path
from wandersplat.datasets.gn_matrix.scene import load_scene
from wandersplat.datasets.gn_matrix.split import compute_gn0_order, read_split
from wandersplat.navmesh import Body
from wandersplat.splats.ply_writer import write_compressed_ply

PATH_PIXELS = [(140, 50), (100, 50)]


def read_row(directory, row, layout=SQUARE_LAYOUT):
    write_scene_files(directory, layout=layout)
    (split_scene,) = read_split(write_split_file(directory, [row]), directory)
    return split_scene


@pytest.mark.parametrize("layout", [SQUARE_LAYOUT, RECTANGULAR_LAYOUT])
def test_episode_keeps_the_world_coordinates_of_its_row(tmp_path, layout):
    split_scene = read_row(tmp_path, create_path_row(PATH_PIXELS, 90, layout), layout)
    (episode,) = split_scene.episodes
    expected_m = [[*layout.to_world(pixel), 0] for pixel in PATH_PIXELS]
    assert split_scene.error is None
    assert (episode.scene_id, episode.id, episode.instruction) == (SCENE_ID, "42", "long")
    assert [episode.start_m.tolist(), episode.goal_m.tolist()] == expected_m
    assert episode.reference_path_m.tolist() == expected_m
    assert episode.start_heading_rad == math.pi / 2


def test_episodes_are_indexed_in_gn0s_order():
    # Sorted as strings: 1 10 11 12 2 ... 9. RandomState(42) then gives the positions 10 9 0 8 5 2 1 11 4 7 3 6.
    row_numbers = [row_index + 1 for row_index in compute_gn0_order(list("aaabbbcccaaa"))]
    assert row_numbers == [8, 7, 9, 1, 3, 11, 10, 2, 12, 6, 5, 4]


def test_path_that_is_inconsistent_with_the_map_is_a_scene_error(tmp_path):
    row = create_path_row(PATH_PIXELS) | {"path_raster_pixel_x": [59, 99]}
    assert "81.0 pixels apart" in read_row(tmp_path, row).error


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"goal_world_x": None}, "row 1 has no goal_world_x"),
        ({"goal_world_x": math.nan}, "goal_world_x contains NaN"),
        ({"goal_world_x": "far"}, "goal_world_x has type string"),
        ({"path_raster_pixel_x": [1]}, "differ in length"),
        ({"scene": "../up"}, r"\.\./up"),
    ],
)
def test_invalid_row_is_rejected(tmp_path, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_row(tmp_path, create_path_row(PATH_PIXELS) | overrides)


def test_sampled_rows_start_and_end_on_free_rectangular_pixels(tmp_path):
    scene = create_scene(tmp_path, layout=RECTANGULAR_LAYOUT)
    writer.write_split(tmp_path / "split.parquet", writer.sample_rows(tmp_path / SCENE_ID, count=100))
    (split_scene,) = read_split(tmp_path / "split.parquet", tmp_path)
    assert split_scene.error is None
    endpoints_m = np.array([[episode.start_m, episode.goal_m] for episode in split_scene.episodes]).reshape(200, 3)
    pixels = scene.occupancy_map.to_pixels(endpoints_m)
    assert scene.occupancy_map.walkable[pixels[:, 1], pixels[:, 0]].all()


def test_decompressed_ply_takes_precedence_and_compression_round_trips(tmp_path):
    rng = np.random.default_rng(0)
    splats = Splats(
        np.arange(900).reshape(300, 3) * (0, 0, 0.01),
        rng.normal(size=(300, 4)),
        rng.uniform(0.01, 1, (300, 3)),
        rng.random(300),
        rng.normal(0, 0.5, (300, 4, 3)),
    )
    directory = write_scene_files(tmp_path)
    write_compressed_ply(directory / "3dgs_decompressed.ply", splats)
    assert len(load_scene(directory, Body()).splats) == 300
    decoded = load_splats(directory / "3dgs_decompressed.ply")
    for name in ("means", "scales", "opacities", "sh"):
        np.testing.assert_allclose(getattr(decoded, name), getattr(splats, name), atol=0.02)
    assert np.abs((decoded.quats * splats.quats).sum(axis=1)).min() > 0.9999


def test_camera_path_takes_line_of_sight_shortcuts_and_keeps_the_start_heading(tmp_path):
    pixels = [(140 - index, 50) for index in range(30)] + [(110, 50 + index) for index in range(41)]
    (episode,) = read_row(tmp_path, create_path_row(pixels, heading_deg=90)).episodes
    positions_m, headings_rad = compute_camera_path(episode, create_scene(tmp_path), CameraPathConfig())
    assert len(positions_m) == 51
    assert headings_rad[0] == math.pi / 2
    assert headings_rad[4] == pytest.approx((24 * math.atan2(4, 3) + math.pi / 2) / 25)
    np.testing.assert_allclose(headings_rad[5:], math.atan2(4, 3))
