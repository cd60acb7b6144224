"""95% confidence intervals. Episodes of one scene are correlated, so scenes are the clusters if there are enough."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_SCENE_COUNT = 5
BOOTSTRAP_SAMPLE_COUNT = 2000
NORMAL_QUANTILE = 1.96


class Estimate(NamedTuple):
    """A mean and its 95% interval. A field is NaN where there are too few values to compute it."""

    mean: float
    low: float = math.nan
    high: float = math.nan


def assign_clusters(scene_ids: Sequence[str]) -> np.ndarray:
    """Return the (N,) cluster index of each episode: its scene, or the episode itself if there are few scenes."""
    unique_ids, scene_indices = np.unique(np.array(scene_ids, str), return_inverse=True)
    return scene_indices if len(unique_ids) >= MIN_SCENE_COUNT else np.arange(len(scene_ids))


def estimate_mean(values: np.ndarray, clusters: np.ndarray, *, is_fraction: bool) -> Estimate:
    """Return the mean of the finite values, with a cluster-robust t interval.

    Args:
        values: (N,) non-negative values.
        clusters: (N,) cluster indices.
        is_fraction: Whether the values lie in [0, 1]. The interval of binary values is never narrower than Wilson's.
    """
    from scipy.special import stdtrit

    sums, counts = _sum_by_cluster(values, clusters)
    cluster_count = len(sums)
    value_count = int(counts.sum())
    mean = math.fsum(values[np.isfinite(values)]) / value_count if value_count else math.nan
    if cluster_count < 2:
        return Estimate(mean)
    standard_error = (
        math.sqrt(np.square(sums - mean * counts).sum() * cluster_count / (cluster_count - 1)) / value_count
    )
    half_width = float(stdtrit(cluster_count - 1, 0.975)) * standard_error
    low = max(mean - half_width, 0.0)
    high = mean + half_width
    if is_fraction and set(np.unique(values)) <= {0, 1}:  # Identical outcomes would otherwise give a width of 0.
        wilson_low, wilson_high = _compute_wilson_interval(mean, value_count)
        low = min(low, wilson_low)
        high = max(high, wilson_high)
    return Estimate(mean, low, min(high, 1.0) if is_fraction else high)


def bootstrap_mean(differences: np.ndarray, clusters: np.ndarray) -> Estimate:
    """Return the mean of the finite (N,) paired differences, with a seeded percentile interval over clusters."""
    sums, counts = _sum_by_cluster(differences, clusters)
    mean = sums.sum() / counts.sum() if len(sums) else math.nan
    if len(sums) < 2:
        return Estimate(mean)
    rng = np.random.default_rng(0)
    resamples = (rng.integers(len(sums), size=len(sums)) for _ in range(BOOTSTRAP_SAMPLE_COUNT))
    low, high = np.quantile([sums[indices].sum() / counts[indices].sum() for indices in resamples], [0.025, 0.975])
    return Estimate(mean, low, high)


def format_interval(estimate: Estimate, *, is_length: bool, sign: str = "") -> str:
    """Return "mean [low, high]", in metres or else in percent. `sign` is that option of a format specification."""
    if math.isnan(estimate.mean):
        return "-"
    mean, low, high = (f"{value:{sign}.2f}" if is_length else f"{100 * value:{sign}.1f}" for value in estimate)
    return mean if math.isnan(estimate.low) else f"{mean} [{low}, {high}]"


def _compute_wilson_interval(rate: float, count: int) -> tuple[float, float]:
    correction = NORMAL_QUANTILE**2 / count
    centre = (rate + correction / 2) / (1 + correction)
    half_width = math.sqrt(correction * rate * (1 - rate) + correction * correction / 4) / (1 + correction)
    return max(centre - half_width, 0.0), centre + half_width


def _sum_by_cluster(values: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_finite = np.isfinite(values)
    sums = np.bincount(clusters[is_finite], values[is_finite])
    counts = np.bincount(clusters[is_finite])
    return sums[counts > 0], counts[counts > 0]
