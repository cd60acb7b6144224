"""Vectorised expansion of integer ranges."""

import numpy as np


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate R integer ranges, and return the index of each element's range and the elements."""
    range_indices = np.repeat(np.arange(len(counts)), counts)
    offsets = starts - (np.cumsum(counts) - counts)
    return range_indices, offsets[range_indices] + np.arange(len(range_indices))
