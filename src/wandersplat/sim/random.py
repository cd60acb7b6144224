"""Random numbers that depend only on the seed, the session id, a stream name and a step.

The generator has no state, so a sample does not depend on the batch, the order of episodes or a resume, and a replay
can reproduce it. This module imports Numba on first use.
"""

from __future__ import annotations

import hashlib
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike


class EpisodeClocks(Protocol):
    """The part of `SimulationState` that keys the generator."""

    episode_keys: np.ndarray
    steps: np.ndarray


def compute_text_key(text: str) -> int:
    """Return a 64-bit digest of `text` that, unlike `hash`, is equal in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


class RandomStream:
    """A named stream of random numbers. Streams with different names are independent.

    In each method, `env_ids` broadcasts with `steps`, which by default is the current step of each env. Pass `steps=0`
    for a value that is constant during an episode. Equal arguments give equal samples.

    Attributes:
        key: The stream's argument for `random_kernels.compute_step_key`.
    """

    def __init__(self, name: str) -> None:
        self.key = np.uint64(compute_text_key(name))

    def compute_keys(self, state: EpisodeClocks, env_ids: np.ndarray, steps: ArrayLike | None = None) -> np.ndarray:
        """Return one uint64 key for each env and step, from which a kernel or a device generates its own samples."""
        from wandersplat.sim.random_kernels import compute_step_keys

        step_array = state.steps[env_ids] if steps is None else np.asarray(steps, np.int64)
        episode_keys, step_array = np.broadcast_arrays(state.episode_keys[env_ids], step_array)
        return compute_step_keys(episode_keys.flatten(), self.key, step_array.flatten()).reshape(step_array.shape)

    def sample_uniform(
        self, state: EpisodeClocks, env_ids: np.ndarray, count: int, steps: ArrayLike | None = None
    ) -> np.ndarray:
        """Return (..., count) float64 samples of the uniform distribution on (0, 1)."""
        return _sample_keys(self.compute_keys(state, env_ids, steps), count, is_normal=False)

    def sample_normal(
        self, state: EpisodeClocks, env_ids: np.ndarray, count: int, steps: ArrayLike | None = None
    ) -> np.ndarray:
        """Return (..., count) float64 samples of the standard normal distribution."""
        return _sample_keys(self.compute_keys(state, env_ids, steps), count, is_normal=True)


def _sample_keys(keys: np.ndarray, count: int, *, is_normal: bool) -> np.ndarray:
    from wandersplat.sim.random_kernels import sample_rows

    return sample_rows(keys.ravel(), count, is_normal).reshape(*keys.shape, count)
