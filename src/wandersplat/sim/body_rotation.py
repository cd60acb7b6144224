"""The rotation of the robot's body."""

import numpy as np

TILT_CHANNEL = "body_tilt_rad"
"""The body's pitch, which is positive nose up, and its roll, which is positive right side down."""


def compute_body_rotations(headings_rad: np.ndarray, tilts_rad: np.ndarray | None = None) -> np.ndarray:
    """Return (..., 3, 3) body-to-world rotations, whose columns are the body's forward, left and up axes.

    Args:
        headings_rad: (...) headings, counter-clockwise from +X.
        tilts_rad: (..., 2) values of `TILT_CHANNEL`, or None for a level body.
    """
    if tilts_rad is None:
        tilts_rad = np.zeros((*np.shape(headings_rad), 2))
    pitches_rad = tilts_rad[..., :1]
    rolls_rad = tilts_rad[..., 1:]
    cosines = np.cos(headings_rad)
    sines = np.sin(headings_rad)
    zeros = np.zeros_like(cosines)
    level_forward = np.stack([cosines, sines, zeros], axis=-1)
    level_left = np.stack([-sines, cosines, zeros], axis=-1)
    world_up = np.array([0.0, 0.0, 1.0])
    forward = np.cos(pitches_rad) * level_forward + np.sin(pitches_rad) * world_up
    pitched_up = np.cos(pitches_rad) * world_up - np.sin(pitches_rad) * level_forward
    left = np.cos(rolls_rad) * level_left + np.sin(rolls_rad) * pitched_up
    up = np.cos(rolls_rad) * pitched_up - np.sin(rolls_rad) * level_left
    return np.stack([forward, left, up], axis=-1)
