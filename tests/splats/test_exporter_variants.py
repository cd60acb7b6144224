"""Tests of PLY files as exporters other than INRIA's trainer write them."""

from dataclasses import replace

import numpy as np
import pytest
from splats.file_tools import assert_rejected, assert_same_splats, create_random_splats
from splats.ply_fixtures import create_columns, encode_ply

from wandersplat.splats import SH_C0, load_splats, save_ply
from wandersplat.splats.ply_writer import write_compressed_ply

UTM_OFFSET = np.array([500_123.0, 5_400_456.0, 210.0])


def create_floor(unit=1.0, count=400):
    """Return Gaussians on a 2 m square, about as large as their spacing. `unit` is the number of units per metre."""
    splats = create_random_splats(count, degree=0)
    rng = np.random.default_rng(1)
    scales = np.exp(rng.normal(0, 0.3, (count, 3))) * [0.06, 0.06, 0.01]
    return replace(splats, means=unit * rng.random((count, 3)) * [2, 2, 0], scales=unit * scales, sh=splats.sh / 2)


def create_activated_columns(splats, *, opacities, scales):
    columns = create_columns(splats)
    if opacities:
        columns["opacity"] = splats.opacities
    if scales:
        columns |= {f"scale_{axis}": splats.scales[:, axis] for axis in range(3)}
    return columns


def create_offset_columns(splats, offset, dtype):
    return create_columns(splats) | dict(zip("xyz", (splats.means + offset).astype(dtype).T, strict=True))


@pytest.mark.parametrize("unit", [0.05, 1, 1000])
@pytest.mark.parametrize("has_linear_scales", [False, True])
@pytest.mark.parametrize("has_linear_opacities", [False, True])
def test_activated_columns_are_detected_separately(write_file, caplog, has_linear_opacities, has_linear_scales, unit):
    splats = create_floor(unit)
    columns = create_activated_columns(splats, opacities=has_linear_opacities, scales=has_linear_scales)
    assert_same_splats(load_splats(write_file(encode_ply(vertex=columns))), splats)
    assert ("opacities look activated" in caplog.text) == has_linear_opacities
    assert ("scales" in caplog.text) == has_linear_scales


def test_sparse_scene_with_both_columns_activated_is_detected(write_file):
    splats = create_random_splats(200)
    columns = create_activated_columns(splats, opacities=True, scales=True)
    assert_same_splats(load_splats(write_file(encode_ply(vertex=columns))), splats)


@pytest.mark.parametrize("is_coefficient_major", [False, True])
def test_activated_trained_scene_is_read_in_its_own_sh_order(shared, write_file, is_coefficient_major):
    splats = load_splats(shared("samples/formats/playbot5k.ply"))
    with np.errstate(divide="ignore"):
        columns = create_activated_columns(splats, opacities=True, scales=True)
    if is_coefficient_major:
        columns |= {f"f_rest_{index}": splats.sh[:, 1 + index // 3, index % 3] for index in range(45)}
    assert_same_splats(load_splats(write_file(encode_ply(vertex=columns))), splats)


def test_ambiguous_columns_are_read_in_the_standard_way_with_a_warning(write_file, caplog):
    splats = replace(create_floor(100), opacities=np.full(400, 0.7), scales=np.full((400, 3), 6.0))
    assert_same_splats(load_splats(write_file(encode_ply(vertex=create_columns(splats)))), splats)
    assert "comment opacity=linear" in caplog.text
    assert "comment scale=linear" in caplog.text


def test_one_logit_outside_the_unit_range_excludes_activation(write_file):
    opacities = np.random.default_rng(0).uniform(0.55, 0.7, 50_000)
    opacities[12_345] = 0.9
    splats = replace(create_random_splats(50_000, degree=0), opacities=opacities)
    assert_same_splats(load_splats(write_file(encode_ply(vertex=create_columns(splats)))), splats)


def test_header_comment_overrides_detection(tmp_path, write_file, caplog):
    splats = replace(create_floor(), opacities=np.linspace(0.55, 0.7, 400), scales=np.full((400, 3), 1.05))
    save_ply(tmp_path / "saved.ply", splats)
    assert_same_splats(load_splats(tmp_path / "saved.ply"), splats)
    few_splats = create_random_splats(5)
    columns = create_activated_columns(few_splats, opacities=True, scales=True)
    content = encode_ply(comment="opacity=linear scale=linear", vertex=columns)
    assert_same_splats(load_splats(write_file(content)), few_splats)
    assert not caplog.text


@pytest.mark.parametrize(
    ("names", "dtype", "maximum"),
    [
        (("red", "green", "blue", "opacity"), np.uint8, 255),
        (("red", "green", "blue", "alpha"), np.uint16, 65535),
        (("r", "g", "b", "alpha"), np.float32, 1),
        (("diffuse_red", "diffuse_green", "diffuse_blue", "alpha"), np.float32, 255),
    ],
)
def test_plain_colors_replace_sh_coefficients(write_file, names, dtype, maximum):
    splats = create_floor()
    rgba = np.column_stack([0.5 + SH_C0 * splats.sh[:, 0], splats.opacities])
    stored_rgba = rgba if maximum == 1 else np.round(rgba * maximum)
    columns = {name: column for name, column in create_columns(splats).items() if not name.startswith(("f_", "opa"))}
    loaded = load_splats(write_file(encode_ply(vertex=columns | dict(zip(names, dtype(stored_rgba).T, strict=True)))))
    loaded_rgba = np.column_stack([0.5 + SH_C0 * loaded.sh[:, 0], loaded.opacities])
    np.testing.assert_allclose(loaded_rgba, rgba, atol=0.51 / 255)


@pytest.mark.parametrize("prefix", ["scalar_", "Scalar_"])
@pytest.mark.parametrize("ply_format", ["ascii", "binary_little_endian"])
def test_scalar_field_prefix_is_removed(write_file, prefix, ply_format):
    splats = create_random_splats()
    columns = {name if name in "xyz" else prefix + name: column for name, column in create_columns(splats).items()}
    columns[f"{prefix}z"] = np.zeros(len(splats), np.float32)
    assert_same_splats(load_splats(write_file(encode_ply(ply_format, vertex=columns))), splats)


@pytest.mark.parametrize("offset", [UTM_OFFSET, np.array([-2_694_045.0, -4_293_642.0, 3_857_878.0])])
@pytest.mark.parametrize("ply_format", ["ascii", "binary_little_endian"])
def test_georeferenced_positions_keep_their_precision(tmp_path, write_file, ply_format, offset):
    splats = create_floor()
    content = encode_ply(ply_format, vertex=create_offset_columns(splats, offset, np.float64))
    loaded = load_splats(write_file(content.replace(b"double", b"float") if ply_format == "ascii" else content))
    save_ply(tmp_path / "saved.ply", loaded)
    for result in (loaded, load_splats(tmp_path / "saved.ply")):
        np.testing.assert_allclose(result.means + (result.offset - offset), splats.means, atol=2e-5)


def test_positions_that_the_exporter_rounded_are_reported(tmp_path, write_file, caplog):
    splats = create_floor(10, count=4000)
    content = encode_ply(vertex=create_offset_columns(splats, UTM_OFFSET, np.float32))
    assert_rejected(load_splats, write_file(content), r"5,400,4\d\d m from the origin.* steps of 0.5 m")
    write_compressed_ply(tmp_path / "compressed.ply", replace(splats, means=splats.means + UTM_OFFSET))
    assert_rejected(load_splats, tmp_path / "compressed.ply", "rounded to float32")

    for distance, expects_warning in [(9000, False), (100_000, True)]:
        columns = create_offset_columns(splats, [distance, 0, 0], np.float32)
        loaded = load_splats(write_file(encode_ply(vertex=columns), f"{distance}.ply"))
        assert np.abs(loaded.means).max() < 30
        assert np.array_equal(loaded.means[:, 0].astype(float) + loaded.offset[0], columns["x"])
        assert ("steps of 0.0078 m" in caplog.text) == expects_warning


def test_scene_in_millimetres_keeps_its_origin(write_file):
    splats = create_floor(10_000)
    assert load_splats(write_file(encode_ply(vertex=create_columns(splats)))).offset == (0, 0, 0)


@pytest.mark.parametrize("variant", ["utm", "rgb", "activated_opacity", "scalar_prefix"])
def test_sample_variant_equals_the_reference_room(shared, variant):
    expected = load_splats(shared("samples/inputs/room.ply"))
    actual = load_splats(shared(f"samples/inputs/room_{variant}.ply"))
    means = actual.means + (actual.offset - UTM_OFFSET) if variant == "utm" else actual.means
    assert_same_splats(replace(actual, means=means, sh=expected.sh), expected)
    np.testing.assert_allclose(SH_C0 * actual.sh, SH_C0 * expected.sh, atol=1 / 255)
