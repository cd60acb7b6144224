"""The baselines of `image_goal` and `object_goal`. They are not trained, and read nothing that the task withholds."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from wandersplat.policies.base import Observation, PolicyCapabilities
from wandersplat.policies.exploration import SearchPolicy, SearchState

OBJECT_STOP_DISTANCE_M = 0.85
MIN_OBJECT_PIXEL_COUNT = 3

THUMBNAIL_SIZE_PX = np.array([48, 27])
TEMPLATE_FRACTION = 0.7  # The template is this central part of the goal image, so that it can shift in the view.
TEMPLATE_SCALES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.1)
MIN_APPROACH_CORRELATION = 0.7
MIN_STOP_CORRELATION = 0.75


class ObjectSearchPolicy(SearchPolicy):
    """Explores until the simulator's semantic image shows the category, and stops near it.

    That image is a perfect detector, so the score measures only exploration and approach.
    """

    capabilities = PolicyCapabilities(0, needs_depth=True, observation_keys=("object_category_id", "semantic"))

    def update_target(self, state: SearchState, observation: Observation, points_m: np.ndarray) -> bool:
        """Target the nearest visible point of the category."""
        is_target = (observation["semantic"] == observation["object_category_id"]) & (observation["depth"] > 0)
        if np.count_nonzero(is_target) >= MIN_OBJECT_PIXEL_COUNT:
            offsets_m = points_m[is_target, :2] @ (1, 1j)
            nearest_index = np.argsort(np.abs(offsets_m))[MIN_OBJECT_PIXEL_COUNT - 1]
            state.target_m = state.position_m + state.heading * offsets_m[nearest_index]
        return state.target_m is not None and abs(state.target_m - state.position_m) <= OBJECT_STOP_DISTANCE_M


class ImageSearchPolicy(SearchPolicy):
    """Explores until a part of its view correlates with the goal image, and approaches until their scales agree."""

    capabilities = PolicyCapabilities(1, needs_goal_image=True, needs_depth=True)

    def update_target(self, state: SearchState, observation: Observation, points_m: np.ndarray) -> bool:
        """Target the surface in the centre of the best match."""
        view = _create_thumbnail(observation["images"][-1], 1.0, 1.0)
        correlation, column_fraction, scale = max(
            (*_match_template(view, _create_thumbnail(observation["goal_image"], TEMPLATE_FRACTION, scale)), scale)
            for scale in TEMPLATE_SCALES
        )
        state.target_m = None
        if correlation >= MIN_APPROACH_CORRELATION:
            column_m = points_m[:, int(column_fraction * points_m.shape[1]), :2]
            state.target_m = state.position_m + state.heading * complex(*np.median(column_m, axis=0))
        return correlation >= MIN_STOP_CORRELATION and scale >= 1


def _create_thumbnail(rgb: np.ndarray, crop_fraction: float, scale: float) -> np.ndarray:
    """Return the (rows, columns, 3) central `crop_fraction` of an image, at `scale` times the thumbnail resolution."""
    height, width, _ = rgb.shape
    margin = (1 - crop_fraction) / 2
    box = (margin * width, margin * height, (1 - margin) * width, (1 - margin) * height)
    size_px = np.rint(THUMBNAIL_SIZE_PX * crop_fraction * scale).astype(int).tolist()
    return np.asarray(Image.fromarray(rgb).resize(size_px, Image.Resampling.BILINEAR, box), np.float32)


def _match_template(view: np.ndarray, template: np.ndarray) -> tuple[float, float]:
    """Return the best normalised correlation along the horizon, and its centre as a fraction of the width."""
    first_row = (len(view) - len(template)) // 2
    windows = sliding_window_view(view[first_row : first_row + len(template)], template.shape)[0, :, 0]
    # Each row loses its mean, because floor and ceiling would otherwise make all views correlate.
    windows = (windows - windows.mean(axis=2, keepdims=True)).reshape(len(windows), -1)
    pattern = (template - template.mean(axis=1, keepdims=True)).ravel()
    correlations = windows @ pattern / (np.linalg.norm(windows, axis=1) * np.linalg.norm(pattern) + 1e-6)
    column = int(correlations.argmax())
    return float(correlations[column]), (column + template.shape[1] / 2) / view.shape[1]
