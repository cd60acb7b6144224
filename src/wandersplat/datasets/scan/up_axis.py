"""Estimates a scan's up direction from its Gaussians. No estimate depends on the scale or on the order of the axes."""

import math

import numpy as np

from wandersplat.datasets.scan.alignment import find_nearest_axis, parse_up_vector
from wandersplat.datasets.scan.gravity_cues import MIN_HORIZONTAL_COSINE, GravityCues, measure_gravity_cues
from wandersplat.datasets.scan.surface_samples import (
    compute_gaussian_axes,
    fit_vertical_direction,
    sample_opaque_indices,
    sample_surfaces,
)
from wandersplat.splats import Splats

MAX_SAMPLE_COUNT = 60_000
# Only a tilt in this range is corrected.
MIN_TILT_DEG = 0.1
MAX_TILT_DEG = 20.0
TILT_WINDOWS_DEG = (15, 15, 12, 12, 9, 9, 6, 6, 4, 4, 3, 3)
SEARCH_WINDOWS_DEG = (25, 25, 20, 20, 15, 15, 12, 12, 9, 9, 6, 6)
MIN_GROUND = 0.02  # A direction with less `GravityCues.ground` is never selected.
MIN_SCORE_MARGIN = 1.5  # The best direction is unambiguous if its score exceeds every other by this much.


def estimate_level_up_vector(splats: Splats, up: np.ndarray) -> np.ndarray:
    """Return the (3,) unit vector near `up` that is normal to floors and parallel to walls.

    It is `up` itself if the tilt between the two is outside the range from `MIN_TILT_DEG` to `MAX_TILT_DEG`.
    """
    _, normals = _sample_flat_gaussians(splats)
    level_up = fit_vertical_direction(normals, up, TILT_WINDOWS_DEG)
    return level_up if MIN_TILT_DEG < _compute_angle_deg(level_up, up) <= MAX_TILT_DEG else up


def find_up_axis_candidates(splats: Splats) -> list[str]:
    """Return the plausible values of `--up`, most likely first.

    The list has one entry if the data is unambiguous, and is empty if no floor is detected. An entry is the name of an
    axis, or a vector `x,y,z` if it is more than `MAX_TILT_DEG` from every axis.
    """
    hypotheses = measure_up_hypotheses(splats)
    if all(cues.ground < MIN_GROUND for _, cues in hypotheses):
        return []
    scores = np.array([_compute_score(up, cues) for up, cues in hypotheses])
    ranked_indices = np.argsort(-scores)
    candidate_count = np.count_nonzero(scores > scores.max() - MIN_SCORE_MARGIN)
    candidates = [hypotheses[index][0] for index in ranked_indices[:candidate_count]]
    best_up, best_cues = hypotheses[ranked_indices[0]]
    if best_cues.ground < MIN_GROUND:
        candidates.append(max(hypotheses, key=lambda hypothesis: hypothesis[1].ground)[0])
    if not _is_sign_confirmed(best_cues):
        candidates.append(-best_up)
    names = [_format_up_argument(up) for up in candidates]
    if _compute_tilt_deg(best_up) > MAX_TILT_DEG:  # A steep slope is indistinguishable from a tilt.
        names.append(find_nearest_axis(best_up))
    return list(dict.fromkeys(names))


def measure_up_hypotheses(splats: Splats) -> list[tuple[np.ndarray, GravityCues]]:
    """Return a (3,) unit vector near each of the six signed axes with its evidence, or nothing if samples are few."""
    samples = sample_surfaces(splats)
    if samples is None:
        return []
    hypotheses: list[tuple[np.ndarray, GravityCues]] = []
    for axis in np.eye(3):
        up = fit_vertical_direction(samples.normals[::4], axis, SEARCH_WINDOWS_DEG)
        hypotheses += zip((up, -up), measure_gravity_cues(samples, up), strict=True)
    return hypotheses


def estimate_floor_height(splats: Splats, up: np.ndarray) -> float | None:
    """Return the mode of the horizontal Gaussians' heights along `up`, in the units of `splats`, or None if too few."""
    centers, normals = _sample_flat_gaussians(splats)
    heights = np.sort((centers @ up)[np.abs(normals @ up) > MIN_HORIZONTAL_COSINE])
    window_size = len(heights) // 10
    if window_size == 0:
        return None
    densest_window = np.argmin(heights[window_size:] - heights[:-window_size])
    return float(heights[densest_window + window_size // 2])


def _compute_score(up: np.ndarray, cues: GravityCues) -> float:
    """Return the approximate log-likelihood that `up` points up."""
    return (
        math.log(cues.ground + 0.01)
        + 4.5 * cues.open_sky
        # Any axis can be asymmetric by chance, so furniture and ceilings count more against a direction than for it.
        + (1.5 if cues.low_furniture > 0 else 5.0) * cues.low_furniture
        + 2.0 * cues.low_table_tops
        + (1.5 if cues.coarse_ceiling > 0 else 3.0) * cues.coarse_ceiling
        + 8.0 * cues.vertical_edges
        + 10.0 * cues.upright_surfaces
        + 0.7 * cues.flatness
        - 0.15 * _compute_tilt_deg(up)  # Capture devices align an axis with gravity, but not with the walls.
    )


def _is_sign_confirmed(cues: GravityCues) -> bool:
    """Return whether the sky or the room's content shows the sign. A textured ceiling can outscore a glossy floor."""
    if cues.low_furniture < -0.2:
        return False
    # A room without a floor, and a bare field with noise under it, both resemble an open scene that is inverted.
    min_open_sky = 0.25 + min(cues.enclosure, 0.25) + (0.08 if cues.walls < 0.02 else 0.0)
    return cues.open_sky > min_open_sky or cues.low_furniture + cues.coarse_ceiling > 0.2


def _sample_flat_gaussians(splats: Splats) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3) centres and (N, 3) normals, which are zero for Gaussians that are not flat."""
    indices = sample_opaque_indices(splats, MAX_SAMPLE_COUNT)
    scales = splats.scales[indices]
    minor_scales, median_scales, _ = np.sort(scales, axis=1).T
    normals = compute_gaussian_axes(splats, indices, scales.argmin(axis=1))
    is_flat = minor_scales < 0.5 * median_scales
    return splats.means[indices].astype(float), normals * is_flat[:, None]


def _compute_angle_deg(first: np.ndarray, second: np.ndarray) -> float:
    return math.degrees(math.acos(min(first @ second, 1)))


def _compute_tilt_deg(up: np.ndarray) -> float:
    return _compute_angle_deg(up, parse_up_vector(find_nearest_axis(up)))


def _format_up_argument(up: np.ndarray) -> str:
    if _compute_tilt_deg(up) <= MAX_TILT_DEG:
        return find_nearest_axis(up)
    return ",".join(f"{component:z.3f}" for component in up)
