import gzip
from dataclasses import replace

import numpy as np
import pytest
from splats.file_tools import (
    NON_DATA_FILES,
    assert_rejected,
    assert_same_splats,
    create_random_splats,
    fuzz_reader,
    mutate_bytes,
)
from splats.ply_fixtures import create_columns, encode_ply

from wandersplat.splats import SH_C0, Splats, load_splats, save_ply
from wandersplat.splats.activation import BLOCK_ROWS
from wandersplat.splats.gaussians import ARRAY_FIELDS


def drop_column(columns, dropped_name):
    return {name: column for name, column in columns.items() if name != dropped_name}


def create_compressed_elements(has_color_bounds=True):
    """Return the chunk and vertex elements of one Gaussian in the compressed layout."""
    bounds = {"x": (1, 3), "y": (-2, 2), "z": (0, 5), "scale_x": (-4, 0), "scale_y": (-3, 0), "scale_z": (-2, -1)}
    if has_color_bounds:
        bounds |= dict.fromkeys("rgb", (0.25, 0.75))
    chunk = {}
    for axis, (minimum, maximum) in bounds.items():
        chunk[f"min_{axis}"] = np.float32([minimum])
        chunk[f"max_{axis}"] = np.float32([maximum])
    vertex = {
        "packed_position": np.uint32([2047 << 21 | 2047]),
        "packed_rotation": np.uint32([2 << 30 | 1023 << 20 | 511 << 10 | 512]),
        "packed_scale": np.uint32([1023 << 11]),
        "packed_color": np.uint32([0xFF003333]),
    }
    return {"chunk": chunk, "vertex": vertex}


SPLATS = create_random_splats()
COLUMNS = create_columns(SPLATS)
ONES = np.ones(len(SPLATS), np.float32)
BINARY_PLY = encode_ply(vertex=COLUMNS)
ASCII_PLY = encode_ply("ascii", vertex=COLUMNS)
EMPTY_FACE_ELEMENT = b"element face 0\nproperty list uchar int vertex_indices\n"

EQUIVALENT_FILES = {
    "no normals": BINARY_PLY,
    "lexicographic property order": encode_ply(vertex=dict(sorted(COLUMNS.items()))),
    "reversed property order": encode_ply(vertex=dict(reversed(COLUMNS.items()))),
    "extra properties": encode_ply(vertex={"red": np.uint8(ONES), **COLUMNS, "confidence": np.float64(ONES)}),
    "float64": encode_ply(vertex={name: np.float64(column) for name, column in COLUMNS.items()}),
    "mixed types": encode_ply(vertex=COLUMNS | {name: np.float64(COLUMNS[name]) for name in ("y", "f_rest_7")}),
    "big-endian": encode_ply("binary_big_endian", vertex=COLUMNS),
    "CRLF header": encode_ply(newline="\r\n", vertex=COLUMNS),
    "ASCII": ASCII_PLY,
    "ASCII, CRLF, extra elements": encode_ply(
        "ascii", "\r\n", camera={"f": ONES[:2]}, vertex=COLUMNS, tail={"t": ONES}
    ),
    "extra elements": encode_ply(camera={"f": ONES[:2]}, vertex=COLUMNS, tail={"t": ONES}),
    "empty face element": BINARY_PLY.replace(b"end_header", EMPTY_FACE_ELEMENT + b"end_header"),
    "end_header in a comment": encode_ply(comment="café end_header", vertex=COLUMNS),
    "default render mode": encode_ply(comment="SplatRenderMode: default", vertex=COLUMNS),
    "anti-aliasing disabled": encode_ply(comment="postshot.anti_aliasing=0", vertex=COLUMNS),
    "opacity_linear": encode_ply(vertex=drop_column(COLUMNS, "opacity") | {"opacity_linear": SPLATS.opacities}),
    "opacity_linear has precedence": encode_ply(vertex=COLUMNS | {"opacity": ONES, "opacity_linear": SPLATS.opacities}),
}
INVALID_FILE_BY_ERROR = NON_DATA_FILES | {
    "render mode 'new'": encode_ply(comment="SplatRenderMode: new", vertex=COLUMNS),
    "Scaffold-GS": encode_ply(vertex=COLUMNS | {"f_offset_0": ONES}),
    "mesh or point cloud": encode_ply(vertex=dict.fromkeys("xyz", ONES)),
    "lacks the PLY properties rot_3": encode_ply(vertex=drop_column(COLUMNS, "rot_3")),
    "44 f_rest": encode_ply(vertex=drop_column(COLUMNS, "f_rest_3")),
    "72 f_rest": encode_ply(vertex=COLUMNS | {f"f_rest_{index}": ONES for index in range(72)}),
    "opacity is uint32": encode_ply(vertex=COLUMNS | {"opacity": np.uint32(ONES)}),
    "truncated: 40 vertex rows": BINARY_PLY[:-1],
    "39 of 40": ASCII_PLY.rsplit(b"\n", 2)[0],
    "header is truncated": BINARY_PLY[:200],
    "more data than its header": BINARY_PLY.replace(b"\n", b"\r\n"),
    "limit is 100,000,000": BINARY_PLY.replace(b"vertex 40", b"vertex %d" % 2**40),
    "truncated: 90,000,000": ASCII_PLY.replace(b"vertex 40", b"vertex 90000000"),
    "'element vertex -40' is invalid": BINARY_PLY.replace(b"vertex 40", b"vertex -40"),
    "'property float x' is invalid or repeated": BINARY_PLY.replace(b"float y", b"float x"),
    "no Gaussians": encode_ply(vertex={name: column[:0] for name, column in COLUMNS.items()}),
    "none of its 40": encode_ply(vertex=COLUMNS | {"x": np.nan * ONES}),
    "too few chunks": encode_ply(chunk={"min_x": ONES[:0]}, vertex=create_compressed_elements()["vertex"]),
    "differ in length": encode_ply(
        **create_compressed_elements(), sh={f"f_rest_{i}": np.uint8(ONES) for i in range(9)}
    ),
    "gzip data": gzip.compress(b"ply"),
    "no known format": bytes(range(256)),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_load_the_same_gaussians(write_file, variant):
    path = write_file(EQUIVALENT_FILES[variant])
    assert_same_splats(load_splats(str(path)), SPLATS)


@pytest.mark.parametrize("expected_error", INVALID_FILE_BY_ERROR)
def test_invalid_or_unsupported_file_is_rejected(write_file, expected_error):
    assert_rejected(load_splats, write_file(INVALID_FILE_BY_ERROR[expected_error]), expected_error)


def test_missing_file_and_directory_are_rejected(tmp_path):
    assert_rejected(load_splats, tmp_path / "missing.ply", "no such file")
    assert_rejected(load_splats, tmp_path, "is a directory")


def test_file_name_does_not_determine_the_format(write_file):
    assert_rejected(load_splats, write_file(bytes(64), "scene.splat"), "no known format")
    assert_rejected(load_splats, write_file(b'{"version": 2}', "meta.json"), "SOG")


@pytest.mark.parametrize("degree", range(4))
def test_each_sh_degree_loads_and_round_trips(tmp_path, write_file, degree):
    splats = create_random_splats(BLOCK_ROWS + 3, degree)
    assert_same_splats(load_splats(write_file(encode_ply(vertex=create_columns(splats)))), splats)
    save_ply(tmp_path / "saved.ply", splats)
    assert_same_splats(load_splats(tmp_path / "saved.ply"), splats)


def test_boundary_opacities_and_zero_scales_round_trip(tmp_path):
    splats = replace(create_random_splats(2), opacities=[0, 1], scales=np.zeros((2, 3)))
    save_ply(tmp_path / "saved.ply", splats)
    assert_same_splats(load_splats(tmp_path / "saved.ply"), splats)


@pytest.mark.parametrize("ply_format", ["ascii", "binary_little_endian"])
def test_infinite_logits_give_opacity_zero_or_one(write_file, ply_format):
    columns = create_columns(create_random_splats(3))
    columns["opacity"] = np.float32([np.inf, -np.inf, -500])
    assert load_splats(write_file(encode_ply(ply_format, vertex=columns))).opacities.tolist() == [1, 0, 0]


def test_non_finite_gaussians_are_dropped_and_counted(write_file, caplog):
    splats = create_random_splats(2 * BLOCK_ROWS + 5, degree=1)
    last_row = len(splats) - 1
    columns = create_columns(splats)
    columns["x"][3] = np.nan
    columns["scale_1"][4] = 200  # Its exponential overflows.
    for axis in range(4):
        columns[f"rot_{axis}"][7] = 0
    columns["rot_2"][90] = np.inf
    columns["opacity"][BLOCK_ROWS] = np.nan
    columns["f_rest_8"][last_row] = -np.inf
    invalid_rows = [3, 4, 7, 90, BLOCK_ROWS, last_row]

    loaded = load_splats(write_file(encode_ply(vertex=columns)))
    assert loaded.num_dropped == 6
    assert "dropped 6 of" in caplog.text
    expected = Splats(**{name: np.delete(getattr(splats, name), invalid_rows, axis=0) for name in ARRAY_FIELDS})
    assert_same_splats(loaded, expected)


@pytest.mark.parametrize(("has_color_bounds", "expected_rgb"), [(True, [0.75, 0.25, 0.35]), (False, [1, 0, 0.2])])
def test_compressed_gaussian_matches_hand_computed_values(write_file, has_color_bounds, expected_rgb):
    expected = Splats(
        means=[[3, -2, 5]],
        quats=[[1, 0, 1, 0]],
        scales=np.exp([[-4, 0, -2]]),
        opacities=[0.2],
        sh=(np.array([[expected_rgb]]) - 0.5) / SH_C0,
    )
    loaded = load_splats(write_file(encode_ply(**create_compressed_elements(has_color_bounds))))
    assert_same_splats(loaded, expected, tolerance=1e-3)  # A 10-bit quaternion component cannot be exactly 0.


def test_compressed_sample_matches_reference_decoder(shared, write_file):
    reference_ply = gzip.decompress(shared("samples/formats/decoded/playbot5k.compressed.ply.ply.gz").read_bytes())
    splats = load_splats(shared("samples/formats/playbot5k.compressed.ply"))
    assert splats.sh.shape == (5000, 16, 3)
    assert_same_splats(splats, load_splats(write_file(reference_ply)))


@pytest.mark.parametrize(
    ("comment", "expected"), [("SplatRenderMode: mip", True), ("postshot.anti_aliasing=1", True), ("other", False)]
)
def test_antialiasing_comment_is_read_and_saved(tmp_path, write_file, comment, expected):
    splats = load_splats(write_file(encode_ply(comment=comment, vertex=COLUMNS)))
    assert splats.antialiased is expected
    save_ply(tmp_path / "saved.ply", splats)
    assert load_splats(tmp_path / "saved.ply").antialiased is expected


def test_2dgs_discs_have_zero_thickness(write_file):
    discs = load_splats(write_file(encode_ply(vertex=drop_column(COLUMNS, "scale_2"))))
    np.testing.assert_allclose(discs.scales, SPLATS.scales * (1, 1, 0), rtol=1e-5)


def test_mip_splatting_3d_filter_is_applied(write_file):
    filtered = load_splats(write_file(encode_ply(vertex=COLUMNS | {"filter_3D": ONES / 10})))
    expected_scales = np.hypot(SPLATS.scales, 0.1)
    expected_opacities = SPLATS.opacities * (SPLATS.scales / expected_scales).prod(axis=1)
    np.testing.assert_allclose(filtered.scales, expected_scales, rtol=1e-5)
    np.testing.assert_allclose(filtered.opacities, expected_opacities, rtol=1e-4)
    assert filtered.antialiased


def test_linear_opacities_above_one_are_clamped_with_a_warning(write_file, caplog):
    splats = load_splats(write_file(encode_ply(vertex=COLUMNS | {"opacity_linear": 1.5 * ONES})))
    assert (splats.opacities == 1).all()
    assert "40 opacities above 1" in caplog.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ply_format", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize(
    "elements",
    [{"vertex": create_columns(create_random_splats(2, degree=1))}, create_compressed_elements()],
    ids=["inria", "compressed"],
)
def test_corrupt_file_is_rejected_or_gives_finite_gaussians(tmp_path, ply_format, elements):
    content = encode_ply(ply_format, **elements)
    for splats in fuzz_reader(load_splats, tmp_path, lambda rng: mutate_bytes(content, rng), rounds=400):
        assert all(np.isfinite(getattr(splats, name)).all() for name in ARRAY_FIELDS)
