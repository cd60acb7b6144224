"""Tests of the SOG, SPZ and .splat readers."""

import gzip
import json
import zipfile

import numpy as np
import pytest
from splats.file_tools import assert_rejected, create_zip, fuzz_reader, mutate_bytes
from splats.format_fixtures import create_sog_members, create_spz

from wandersplat import load_splats


@pytest.mark.parametrize(
    ("suffix", "reference_suffix", "max_angle_error_deg"),
    [
        ("v2.sog", "v2.sog", 0.01),
        ("v3.sog", "v3.sog", 0.01),
        ("v2.spz", "v2.spz", 0.01),
        ("v3.spz", "v3.spz", 0.01),
        ("v4.spz", "v3.spz", 0.01),
        ("splat", "splat", 1.0),
    ],
)
def test_sample_matches_reference_decoder(shared, write_file, suffix, reference_suffix, max_angle_error_deg):
    actual = load_splats(write_file(shared(f"samples/formats/playbot5k.{suffix}").read_bytes()))
    reference_path = shared(f"samples/formats/decoded/playbot5k.{reference_suffix}.ply.gz")
    expected = load_splats(write_file(gzip.decompress(reference_path.read_bytes()), "expected.ply"))
    for field in ("means", "scales", "opacities", "sh"):
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=2e-5, rtol=1e-5)
    # A quaternion and its negation are the same rotation.
    quat_distances = np.minimum(
        np.linalg.norm(actual.quats - expected.quats, axis=1), np.linalg.norm(actual.quats + expected.quats, axis=1)
    )
    assert np.degrees(2 * quat_distances.max()) < max_angle_error_deg


def test_loose_sog_equals_zipped_sog(shared, tmp_path):
    archive_path = shared("samples/formats/playbot5k.v3.sog")
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(tmp_path)
    assert np.array_equal(load_splats(tmp_path / "meta.json").sh, load_splats(archive_path).sh)


def test_streamed_sog_loads_its_finest_level(shared):
    streamed = load_splats(shared("samples/scenes/playbot/lod-meta.json"))
    finest_level = load_splats(shared("samples/scenes/playbot/0_0/meta.json"))
    assert len(streamed) == 500_000
    assert np.array_equal(streamed.means, finest_level.means)


def test_streamed_sog_appends_its_environment(write_file):
    for name, content in create_sog_members().items():
        write_file(content, name)
    write_file(create_sog_members(scales={"mins": [1] * 3, "maxs": [1] * 3, "files": ["low.webp"]})["meta.json"], "sky")
    leaf = {"lods": {"0": {"file": 0, "offset": 0, "count": 1}}}
    metadata = {"lodLevels": 1, "filenames": ["meta.json"], "environment": "sky", "tree": {"children": [leaf]}}
    splats = load_splats(write_file(json.dumps(metadata).encode(), "lod-meta.json"))
    np.testing.assert_allclose(np.log(splats.scales[:, 0]), [-2, 1], rtol=1e-6)


def test_sog_version_1_matches_hand_computed_values(write_file):
    splats = load_splats(write_file(create_zip(create_sog_members(model="antialiased"))))
    np.testing.assert_allclose(splats.means[0], np.array([-1, 1, 1]) * (np.e - 1), rtol=1e-6)
    np.testing.assert_allclose(splats.scales[0], [np.e**-2, 1, 1], rtol=1e-6)
    np.testing.assert_allclose(splats.opacities, [0.5], rtol=1e-6)
    np.testing.assert_allclose(splats.sh[0, 0], [0, 1, 1], rtol=1e-6)
    assert splats.quats[0, 1] > 0.999
    assert splats.antialiased


@pytest.mark.parametrize(("flags", "expected"), [(0, False), (1, True)])
def test_spz_antialiasing_flag_is_read(write_file, flags, expected):
    assert load_splats(write_file(create_spz(flags=flags))).antialiased is expected


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (create_spz(version=5), "SPZ version 5"),
        (create_spz(count=3), "truncated"),
        (create_spz()[:-6], "truncated"),
        (create_spz(count=90_000_000), "decompression bomb"),
        (create_spz(count=2**32 - 1), "the limit is"),
        (create_zip(create_sog_members(version=4)), "SOG version 4"),
        (create_zip(create_sog_members(version=2, count=99)), "fewer than 99 pixels"),
        (json.dumps({"version": 2, "count": 1, "means": {"files": ["../other"]}}).encode(), "outside its directory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_version_or_inconsistent_header_is_rejected(write_file, content, expected_error):
    assert_rejected(load_splats, write_file(content), expected_error)


def create_corrupt_spz(rng):
    return gzip.compress(mutate_bytes(gzip.decompress(create_spz()), rng))


def create_corrupt_sog(rng):
    members = create_sog_members()
    name = str(rng.choice(list(members)))
    return create_zip(members | {name: mutate_bytes(members[name], rng)})


@pytest.mark.parametrize("create_mutant", [create_corrupt_spz, create_corrupt_sog])
def test_corrupt_file_is_rejected_or_gives_finite_gaussians(tmp_path, create_mutant):
    for splats in fuzz_reader(load_splats, tmp_path, create_mutant, rounds=300):
        assert np.isfinite(splats.means).all()
        assert np.isfinite(splats.sh).all()
