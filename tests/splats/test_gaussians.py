from dataclasses import replace

import numpy as np
import pytest
from splats.file_tools import assert_same_splats, create_random_splats

from wandersplat import InputError
from wandersplat.splats import Splats
from wandersplat.splats.gaussians import ARRAY_FIELDS


def create_strided_float64(array):
    return np.asfortranarray(array.repeat(2, axis=0), np.float64)[::2]


@pytest.mark.parametrize("convert_array", [create_strided_float64, np.ndarray.tolist])
def test_array_likes_become_contiguous_float32(convert_array):
    expected = create_random_splats()
    splats = Splats(**{name: convert_array(getattr(expected, name)) for name in ARRAY_FIELDS})
    assert_same_splats(splats, expected, tolerance=0)
    for name in ARRAY_FIELDS:
        assert getattr(splats, name).dtype == np.float32
        assert getattr(splats, name).flags.c_contiguous


def test_contiguous_float32_arrays_are_not_copied():
    original = create_random_splats()
    reconstructed = replace(original)
    for name in ARRAY_FIELDS:
        assert getattr(reconstructed, name) is getattr(original, name)


def test_quaternions_are_normalized_without_modifying_the_argument():
    quats = np.array([[0, 3, 0, 4]], np.float32)
    splats = replace(create_random_splats(1), quats=quats)
    np.testing.assert_allclose(splats.quats, [[0, 0.6, 0, 0.8]], rtol=1e-6)
    assert quats[0, 1] == 3


@pytest.mark.parametrize(
    ("field", "value", "expected_error"),
    [
        ("means", np.zeros((3, 5)), r"shape \(3, 5\)"),
        ("quats", np.ones((4, 4)), r"Pass \(5, 4\)"),
        ("opacities", np.ones((5, 1)), r"Pass \(5,\)"),
        ("sh", np.zeros((5, 3, 16)), "K one of"),
        ("sh", np.zeros((5, 25, 3)), "K one of"),
        ("scales", np.full((5, 3), -4.0), "logarithms"),
        ("opacities", np.full(5, 2.5), "logits"),
        ("means", "points", "not an array of numbers"),
    ],
)
def test_invalid_array_is_rejected_with_its_field_name(field, value, expected_error):
    with pytest.raises(InputError, match=f"Splats.{field} .*{expected_error}"):
        replace(create_random_splats(5), **{field: value})
