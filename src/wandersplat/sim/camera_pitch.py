"""The pitch that a policy commands for the robot's cameras, with `robot.can_pitch_cameras`."""

import numpy as np

PITCH_CHANNEL = "camera_pitch_rad"
"""The rotation of every mounted sensor about its own horizontal axis. Positive is up."""


def compute_pitch_transforms(pitches_rad: np.ndarray) -> np.ndarray:
    """Return the (B, 4, 4) transforms from a camera's frame, with OpenCV's axes, to its frame at each pitch."""
    pitches_rad = np.ascontiguousarray(pitches_rad)
    transforms = np.tile(np.eye(4), (len(pitches_rad), 1, 1))
    transforms[:, 1, 1] = transforms[:, 2, 2] = np.cos(pitches_rad)
    transforms[:, 1, 2] = np.sin(pitches_rad)
    transforms[:, 2, 1] = -transforms[:, 1, 2]
    return transforms
