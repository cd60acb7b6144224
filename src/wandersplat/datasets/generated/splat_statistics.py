"""The distributions of Gaussians in trained captures.

The values are fitted to a real apartment and a real street. benchmarks/scene_statistics.py prints the comparison.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

QUANTILE_LEVELS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


@dataclass(frozen=True, kw_only=True)
class SplatStatistics:
    """Parameters of the Gaussians' sizes, shapes and opacities, and of the outliers.

    A scale is a standard deviation. The major and minor axes of a Gaussian are tangent to its surface, and the third
    axis is the normal. Quantiles are given at `QUANTILE_LEVELS`.

    Attributes:
        is_outdoor: Whether the scene has sunlight, and filler Gaussians on speckled materials.
        major_scale_ratio: Median major scale, as a multiple of the spacing between Gaussians.
        major_scale_log_std: Standard deviation of the logarithm of the major scale.
        filler_fraction: Fraction of the Gaussians on low-detail surfaces that are fillers: wide, with low opacity.
        filler_scale_m: Median major scale of a filler.
        minor_ratio_quantiles: Quantiles of the minor scale divided by the major scale.
        normal_ratio_quantiles: Quantiles of the normal scale divided by the minor scale.
        opacity_quantiles: Quantiles of the opacity.
        subfloor_outliers_per_m2: Number of outliers below each square metre of floor.
        subfloor_outliers_per_cluster: Mean size of the clusters that those outliers form.
        max_scale_m: Scale of the largest background Gaussian.
        max_distance_m: Distance of the farthest background Gaussian from the center of the scene.
    """

    is_outdoor: bool
    major_scale_ratio: float
    major_scale_log_std: float
    filler_fraction: float
    filler_scale_m: float
    minor_ratio_quantiles: tuple[float, ...]
    normal_ratio_quantiles: tuple[float, ...]
    opacity_quantiles: tuple[float, ...]
    subfloor_outliers_per_m2: float
    subfloor_outliers_per_cluster: int
    max_scale_m: float
    max_distance_m: float


INDOOR_STATISTICS = SplatStatistics(
    is_outdoor=False,
    major_scale_ratio=1.22,
    major_scale_log_std=0.25,
    filler_fraction=0.25,
    filler_scale_m=0.19,
    minor_ratio_quantiles=(0.03, 0.24, 0.52, 0.72, 0.86, 0.96, 1.0),
    normal_ratio_quantiles=(0.0005, 0.006, 0.035, 0.1, 0.2, 0.42, 0.8),
    opacity_quantiles=(0.02, 0.19, 0.42, 0.69, 0.96, 1.0, 1.0),
    subfloor_outliers_per_m2=7.5,
    subfloor_outliers_per_cluster=22,
    max_scale_m=11.0,
    max_distance_m=220.0,
)
OUTDOOR_STATISTICS = SplatStatistics(
    is_outdoor=True,
    major_scale_ratio=1.12,
    major_scale_log_std=0.5,
    filler_fraction=0.16,
    filler_scale_m=0.36,
    minor_ratio_quantiles=(0.03, 0.16, 0.36, 0.55, 0.72, 0.9, 1.0),
    normal_ratio_quantiles=(0.0001, 0.0008, 0.01, 0.035, 0.085, 0.2, 0.5),
    opacity_quantiles=(0.04, 0.38, 0.7, 0.96, 1.0, 1.0, 1.0),
    subfloor_outliers_per_m2=12.5,
    subfloor_outliers_per_cluster=60,
    max_scale_m=13.0,
    max_distance_m=140.0,
)


class GaussianBatch(NamedTuple):
    """Sampled Gaussians, in the layout frame.

    Attributes:
        means_m: (3, N) centers.
        quats: (4, N) orientations, in the order w, x, y, z.
        scales_m: (3, N) standard deviations.
        opacities: (N,) opacities in [0, 1].
        colors: (3, N) RGB colors, not yet clipped to [0, 1].
    """

    means_m: np.ndarray
    quats: np.ndarray
    scales_m: np.ndarray
    opacities: np.ndarray
    colors: np.ndarray


def interpolate_quantiles(quantiles: tuple[float, ...], levels: np.ndarray) -> np.ndarray:
    """Evaluate a piecewise linear inverse cumulative distribution function.

    Args:
        quantiles: Its values at `QUANTILE_LEVELS`.
        levels: (N,) probabilities in [0, 1].

    Returns:
        (N,) float32 values.
    """
    return np.interp(levels, QUANTILE_LEVELS, quantiles).astype(np.float32)
