"""Helpers that create, corrupt and check small files for the tests of file readers."""

import io
import zipfile

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wandersplat import InputError
from wandersplat.splats import Splats
from wandersplat.splats.gaussians import ARRAY_FIELDS

# The results of failed downloads, by the expected error.
NON_DATA_FILES = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 325000000\n",
    "web page": b"\n<!DOCTYPE html><html><body>Sign in</body></html>",
}

_BOUNDARY_VALUES = [
    b"-1",
    b"0",
    b"1e99",
    b"nan",
    b"9" * 25,
    b"None",
    b"null",
    b"true",
    b"[]",
    b"{}",
    b"\xff\xff\xff\x7f",
]
_SYNTAX_CHARACTERS = [bytes([character]) for character in b'[](){}"@<>=,\n ']
_FUZZING_TOKENS = _BOUNDARY_VALUES + _SYNTAX_CHARACTERS


def create_random_splats(count=40, degree=3, seed=0):
    rng = np.random.default_rng(seed)
    return Splats(
        means=rng.normal(0, 3, (count, 3)),
        quats=rng.normal(size=(count, 4)),
        scales=np.exp(rng.normal(-3, 1, (count, 3))),
        opacities=rng.random(count),
        sh=rng.normal(0, 0.3, (count, (degree + 1) ** 2, 3)),
    )


def assert_same_splats(actual, expected, tolerance=1e-5):
    for name in ARRAY_FIELDS:
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=tolerance, atol=tolerance)


def assert_rejected(read_file, path, expected_error):
    """Check that reading `path` raises a one-line `InputError` that names it and matches `expected_error`."""
    with pytest.raises(InputError, match=expected_error) as exception_info:
        read_file(path)
    _assert_one_line_error(exception_info.value, path)


def _assert_one_line_error(error, path):
    assert str(error).startswith(f"{path}: ")
    assert str(error).isprintable()


def read_zip_members(archive_bytes):
    with zipfile.ZipFile(io.BytesIO(archive_bytes)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def create_zip(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def edit_member(usdz_bytes, name, edit_content):
    """Return a USDZ in which `edit_content` has changed one member of the outer or of the nested archive."""
    members = read_zip_members(usdz_bytes)
    if name not in members:
        return edit_member(usdz_bytes, "0/3dgs.usdz", lambda nested: edit_member(nested, name, edit_content))
    edited_content = edit_content(members[name])
    assert edited_content != members[name]
    return create_zip(members | {name: edited_content})


def mutate_bytes(data, rng):
    """Return a different copy of `data`: truncated, or with one byte range deleted, repeated or replaced."""
    start = int(rng.integers(len(data)))
    end = start + int(rng.choice([0, 1, 1, 2, 4, 30]))
    random_bytes = rng.bytes(end - start)
    token = _FUZZING_TOKENS[rng.integers(len(_FUZZING_TOKENS))]
    replacements = [b"", random_bytes, data[start:end] * 2, token]
    if rng.random() < 0.05:
        return data[:start]
    mutant = data[:start] + replacements[rng.integers(len(replacements))] + data[end:]
    return mutant if mutant != data else mutate_bytes(data, rng)


def fuzz_reader(read_file, directory, create_mutant, rounds):
    """Read `rounds` results of `create_mutant(rng)`, and yield what `read_file` returns for each that it accepts.

    Every other mutant must raise a one-line `InputError`, and both outcomes must occur.
    """
    rng = np.random.default_rng(0)
    rejected_count = 0
    for index in range(rounds):
        path = directory / f"mutant{index}"
        path.write_bytes(create_mutant(rng))
        try:
            yield read_file(path)
        except InputError as error:
            _assert_one_line_error(error, path)
            assert len(str(error)) < 600
            rejected_count += 1
    assert 0 < rejected_count < rounds


def compute_covariances(splats):
    axes = Rotation.from_quat(splats.quats, scalar_first=True).as_matrix() * splats.scales[:, None]
    return axes @ axes.mT


def assert_transformed_splats(actual, source, transform, tolerance=1e-4):
    """Check that `actual` is `source` after a (4, 4) transform, by its positions, covariances and base colours."""
    matrix = transform[:3, :3]
    expected_positions = source.means @ matrix.T + transform[:3, 3]
    np.testing.assert_allclose(actual.means + np.array(actual.offset), expected_positions, rtol=0, atol=10 * tolerance)
    expected_covariances = matrix @ compute_covariances(source) @ matrix.T
    np.testing.assert_allclose(compute_covariances(actual), expected_covariances, atol=tolerance)
    np.testing.assert_allclose(actual.opacities, source.opacities, atol=tolerance)
    np.testing.assert_allclose(actual.sh[:, 0], source.sh[:, 0], atol=10 * tolerance)
