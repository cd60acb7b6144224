"""The compiled counter-based generator, which other kernels of this subpackage may call. See `sim.random`.

A sample is a pure function of a 64-bit key and an index: it is that element of the SplitMix64 sequence of the key.
"""

import math

import numpy as np

from wandersplat.utils.jit import jit_cached

SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
SPLITMIX_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))
MANTISSA_BITS = 52


@jit_cached(nogil=False)
def sample_bits(key: np.uint64, index: int) -> np.uint64:
    """Return the 64 random bits at `index` in the sequence of `key`."""
    bits = np.uint64(key) + np.uint64(index + 1) * SPLITMIX_INCREMENT
    bits = (bits ^ (bits >> np.uint64(30))) * SPLITMIX_MULTIPLIERS[0]
    bits = (bits ^ (bits >> np.uint64(27))) * SPLITMIX_MULTIPLIERS[1]
    return bits ^ (bits >> np.uint64(31))


@jit_cached(nogil=False)
def compute_step_key(episode_key: np.uint64, stream_key: np.uint64, step: int) -> np.uint64:
    """Return the key of one stream at one step of one episode."""
    return sample_bits(np.uint64(episode_key) ^ np.uint64(stream_key), step)


@jit_cached(nogil=False)
def sample_uniform(key: np.uint64, index: int) -> float:
    """Return the sample at `index` of the uniform distribution on the open interval (0, 1)."""
    return (float(sample_bits(key, index) >> np.uint64(64 - MANTISSA_BITS)) + 0.5) * 2.0**-MANTISSA_BITS


@jit_cached(nogil=False)
def sample_normal(key: np.uint64, index: int) -> float:
    """Return the sample at `index` of the standard normal distribution. It is independent of the uniform samples."""
    normal_key = sample_bits(key, -2 - index)
    radius = math.sqrt(-2 * math.log(sample_uniform(normal_key, 0)))
    return radius * math.cos(2 * math.pi * sample_uniform(normal_key, 1))


@jit_cached(nogil=False)
def compute_step_keys(episode_keys: np.ndarray, stream_key: np.uint64, steps: np.ndarray) -> np.ndarray:
    """Return the (N,) uint64 keys of (N,) `episode_keys` and (N,) `steps`."""
    keys = np.empty(len(episode_keys), np.uint64)
    for row in range(len(keys)):
        keys[row] = compute_step_key(episode_keys[row], stream_key, steps[row])
    return keys


@jit_cached(nogil=False)
def sample_rows(keys: np.ndarray, count: int, is_normal: bool) -> np.ndarray:
    """Return the (N, count) first samples of (N,) `keys`."""
    samples = np.empty((len(keys), count))
    for row, key in enumerate(keys):
        for index in range(count):
            samples[row, index] = sample_normal(key, index) if is_normal else sample_uniform(key, index)
    return samples
