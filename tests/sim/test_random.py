"""The counter-based generator."""

from types import SimpleNamespace

import numpy as np
from scipy import stats

from wandersplat.sim.random import RandomStream, compute_text_key
from wandersplat.sim.random_kernels import sample_bits

ENV_IDS = np.arange(200)
STATE = SimpleNamespace(
    episode_keys=np.array([compute_text_key(f"0/scene_{index}") for index in ENV_IDS], np.uint64), steps=ENV_IDS % 7
)


def test_bits_equal_the_published_splitmix64_sequence():
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [sample_bits(np.uint64(1234567), index) for index in range(3)] == expected


def test_samples_have_their_distribution_and_are_uncorrelated():
    steps = np.arange(100)
    normal = RandomStream("first").sample_normal(STATE, ENV_IDS[:, None], 2, steps)
    uniform = RandomStream("first").sample_uniform(STATE, ENV_IDS[:, None], 2, steps)
    other_stream = RandomStream("second").sample_normal(STATE, ENV_IDS[:, None], 2, steps)
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01
    shifted = [np.roll(normal, 1, axis) for axis in range(3)]
    for other in (uniform, other_stream, *shifted):
        assert abs(np.corrcoef(normal.ravel(), other.ravel())[0, 1]) < 0.02


def test_samples_do_not_depend_on_the_batch():
    stream = RandomStream("first")
    subset = np.array([150, 3])
    np.testing.assert_array_equal(
        stream.sample_normal(STATE, subset, 2), stream.sample_normal(STATE, ENV_IDS, 5)[subset, :2]
    )
