"""The capture-quality mask: where on a scan's ground, and in which directions, a camera has a usable view."""

import math
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np
from scipy.spatial import KDTree

from wandersplat.datasets.scan.view_survey import HEADING_COUNT, SURVEY_VERSION, ViewSurvey, survey_views
from wandersplat.datasets.scene import Scene
from wandersplat.navmesh import Body
from wandersplat.utils.storage import atomic_path, get_cache_directory

MIN_USABLE_SCORE = 0.5
MAX_BLUR_RAD = math.radians(2.5)  # A view of 90 degrees with this blur resolves about 36 details across.
# A view is also usable if its capture blur is near that of the scan's best part, which is the smaller of this area and
# this fraction of the ground. That keeps the doorways of a scan that is sparse everywhere.
REFERENCE_AREA_M2 = 100.0
REFERENCE_FRACTION = 0.1
MAX_BLUR_RATIO = 1.6
# That limit rises until the smaller of this area and this fraction of the ground is usable.
MIN_USABLE_AREA_M2 = 50.0
MIN_USABLE_FRACTION = 0.5
POSITION_HEADING_COUNT = HEADING_COUNT * 3 // 4  # A position is usable if this many of its views are.
MIN_CONTENT_FRACTION = 0.25
PATH_STEP_M = 0.25
HEADING_STEP_RAD = math.tau / HEADING_COUNT

_loaded_qualities: WeakKeyDictionary[Scene, "ViewQuality"] = WeakKeyDictionary()


class ViewQuality:
    """The quality of level views on a scan's main region. A query uses the nearest surveyed position and heading.

    A score is from 0 to 1, and is at least `MIN_USABLE_SCORE` for a usable view or position.

    Attributes:
        positions_m: (P, 3) surveyed floor positions.
        is_usable: (P,) whether three quarters of the views at each position are usable.
        usable_fraction: The fraction of the main region that is usable. It is never 0.
        max_blur_rad: A view with less blur is usable. It exceeds `MAX_BLUR_RAD` in a scan that is sparse everywhere.
    """

    def __init__(self, survey: ViewSurvey) -> None:
        reference_fraction = min(REFERENCE_AREA_M2 / survey.areas_m2.sum(), REFERENCE_FRACTION)
        min_fraction = min(MIN_USABLE_AREA_M2 / survey.areas_m2.sum(), MIN_USABLE_FRACTION)
        reference_blur_rad, min_limit_rad = np.quantile(
            np.sort(survey.capture_blurs_rad, axis=1)[:, POSITION_HEADING_COUNT - 1],
            [reference_fraction, min_fraction],
            weights=survey.areas_m2,
            method="inverted_cdf",
        )
        max_capture_blur_rad = float(max(MAX_BLUR_RATIO * reference_blur_rad, min_limit_rad))
        self.max_blur_rad = max(MAX_BLUR_RAD, max_capture_blur_rad)
        self.positions_m = survey.positions_m
        blur_ratios = np.minimum(survey.blurs_rad / MAX_BLUR_RAD, survey.capture_blurs_rad / max_capture_blur_rad)
        self._view_scores = 1 / (1 + blur_ratios**2)
        self._position_scores = np.sort(self._view_scores, axis=1)[:, -POSITION_HEADING_COUNT]
        self.is_usable = self._position_scores >= MIN_USABLE_SCORE
        self.usable_fraction = float(np.average(self.is_usable, weights=survey.areas_m2))
        self._is_usable_view = (self._view_scores >= MIN_USABLE_SCORE) & self.is_usable[:, None]
        self._has_content = (survey.content_fractions >= MIN_CONTENT_FRACTION) & (survey.blurs_rad <= self.max_blur_rad)
        self._tree = KDTree(survey.positions_m)

    def get_scores(self, positions_m: np.ndarray, headings_rad: np.ndarray | None = None) -> np.ndarray:
        """Return the (B,) scores of (B, 3) floor positions or, with (B,) `headings_rad`, of the views from them."""
        if headings_rad is None:
            return self._position_scores[self._find_positions(positions_m)]
        return self._view_scores[self._find_views(positions_m, headings_rad)]

    def check_positions(self, positions_m: np.ndarray) -> np.ndarray:
        """Return whether each of (B, 3) floor positions is usable."""
        return self.is_usable[self._find_positions(positions_m)]

    def check_recognisable_views(self, positions_m: np.ndarray, headings_rad: np.ndarray) -> np.ndarray:
        """Return whether each of B views is usable, and shows more than floor, sky, a plain wall or a near surface."""
        indices = self._find_views(positions_m, headings_rad)
        return self._is_usable_view[indices] & self._has_content[indices]

    def check_paths(self, paths_m: Sequence[np.ndarray]) -> np.ndarray:
        """Return whether each of one or more (P, 3) paths has only usable positions and usable forward views."""
        vertices_m = np.concatenate(paths_m)
        path_indices = np.repeat(np.arange(len(paths_m)), [len(path_m) for path_m in paths_m])
        segments_m = np.diff(vertices_m, axis=0)
        lengths_m = np.hypot(segments_m[:, 0], segments_m[:, 1])
        is_segment = (path_indices[1:] == path_indices[:-1]) & (lengths_m > 0)
        step_counts = np.ceil(lengths_m / PATH_STEP_M).astype(int)
        sample_counts = is_segment * (step_counts + 1)  # A segment is sampled at both ends.
        segments = np.repeat(np.arange(len(segments_m)), sample_counts)
        steps = np.arange(len(segments)) - (sample_counts.cumsum() - sample_counts)[segments]
        samples_m = vertices_m[segments] + (steps / step_counts[segments])[:, None] * segments_m[segments]
        headings_rad = np.arctan2(segments_m[:, 1], segments_m[:, 0])[segments]
        is_usable = self._is_usable_view[self._find_views(samples_m, headings_rad)]
        return np.bincount(path_indices[segments[~is_usable]], minlength=len(paths_m)) == 0

    def sample_headings(self, rng: np.random.Generator, positions_m: np.ndarray) -> np.ndarray:
        """Return (B,) headings that are uniform over each position's recognisable views, or else its usable ones."""
        indices = self._find_positions(positions_m)
        priorities = 2 * self._is_usable_view[indices] + self._has_content[indices]
        heading_indices = np.argmax(priorities + rng.random(priorities.shape), axis=1)
        return _wrap_angles((heading_indices + rng.uniform(-0.5, 0.5, len(indices))) * HEADING_STEP_RAD)

    def select_worst_viewpoints(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `count` of the lowest-scoring floor positions, spread apart, and each one's worst heading."""
        indices = self._spread_positions(np.argsort(self._position_scores, kind="stable"), count)
        heading_indices = np.argmin(self._view_scores[indices], axis=1)
        return self.positions_m[indices], _wrap_angles(heading_indices * HEADING_STEP_RAD)

    def select_typical_viewpoints(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `count` usable floor positions of median score, spread apart, and each one's median heading."""
        candidates = np.flatnonzero(self.is_usable)
        scores = self._position_scores[candidates]
        indices = self._spread_positions(candidates[np.argsort(abs(scores - np.median(scores)), kind="stable")], count)
        view_scores = self._view_scores[indices]
        deviations = abs(view_scores - np.median(view_scores, axis=1, keepdims=True))
        heading_indices = np.argmin(deviations + ~self._has_content[indices], axis=1)
        return self.positions_m[indices], _wrap_angles(heading_indices * HEADING_STEP_RAD)

    def _spread_positions(self, candidates: np.ndarray, count: int) -> np.ndarray:
        """Return the first `count` of the candidate indices that are not near an earlier selection."""
        min_distance_m = self.positions_m[candidates].std(axis=0).max() / math.sqrt(count + 1)
        indices: list[int] = []
        while len(candidates) and len(indices) < count:
            indices.append(candidates[0])
            distances_m = np.linalg.norm(self.positions_m[candidates] - self.positions_m[candidates[0]], axis=1)
            candidates = candidates[distances_m > min_distance_m]
        return np.array(indices, int)

    def _find_positions(self, positions_m: np.ndarray) -> np.ndarray:
        return np.asarray(self._tree.query(positions_m)[1])

    def _find_views(self, positions_m: np.ndarray, headings_rad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heading_indices = np.rint(np.asarray(headings_rad) / HEADING_STEP_RAD).astype(int) % HEADING_COUNT
        return self._find_positions(positions_m), heading_indices


def _wrap_angles(angles_rad: np.ndarray) -> np.ndarray:
    return (angles_rad + math.pi) % math.tau - math.pi


def load_view_quality(scene: Scene) -> ViewQuality | None:
    """Return the view quality of a scan, which is cached in memory and on disk, or None for any other scene."""
    if not scene.is_scan:
        return None
    if scene not in _loaded_qualities:
        _loaded_qualities[scene] = ViewQuality(_load_survey(scene))
    return _loaded_qualities[scene]


def _load_survey(scene: Scene) -> ViewSurvey:
    body = scene.body or Body()
    path = get_cache_directory() / "views" / f"{scene.compute_digest()}-{body.height_m}-{SURVEY_VERSION}.npz"
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile), path.open("rb") as file:
        arrays = np.load(file)
        return ViewSurvey(*(arrays[name] for name in ViewSurvey._fields))
    survey = survey_views(scene, body)
    # With a read-only or full disk, the next process surveys again.
    with suppress(OSError), atomic_path(path) as temporary_path, temporary_path.open("wb") as output_file:
        np.savez(output_file, allow_pickle=False, **survey._asdict())
    return survey
