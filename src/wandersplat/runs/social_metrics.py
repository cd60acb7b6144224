"""The record channels of pedestrians, and the metrics that are pure functions of them. See docs/pedestrians.md."""

from typing import Any

import numpy as np

from wandersplat.runs.records import EpisodeRecord

POSE_CHANNEL = "pedestrians"
"""(N + 1, K, 6) world x, y and z in metres, followed by the columns below."""
HEADING = 3  # in radians, counter-clockwise from +X
GAIT_PHASE = 4  # from 0 to 1, or STANDING
APPEARANCE = 5  # an index
POSE_SIZE = 6
STANDING = -1.0

CONTACT_CHANNEL = "pedestrian_contacts"
"""(N + 1,) whether the robot touched a pedestrian during the step that led to each state."""

PEDESTRIAN_RADIUS_M = 0.25
PERSONAL_SPACE_M = 1.0  # between centres
LEVEL_SEPARATION_M = 1.5  # Positions whose heights differ by this much are on different floors.


def compute_social_metrics(record: EpisodeRecord) -> dict[str, Any]:
    """Return the pedestrian fields of `Metrics`, or no field if the episode had no pedestrians.

    Raises:
        ValueError: If a channel has another shape than the trajectory requires.
    """
    poses = record.channels.get(POSE_CHANNEL)
    if poses is None:
        return {}
    positions_m = record.trajectory.positions_m
    contacts = record.channels.get(CONTACT_CHANNEL, np.zeros(0))
    if poses.shape[::2] != (len(positions_m), POSE_SIZE) or contacts.shape != (len(positions_m),):
        raise ValueError(f"the channels {POSE_CHANNEL} and {CONTACT_CHANNEL} do not match the trajectory")
    offsets_m = np.asarray(poses[..., :HEADING], float) - positions_m[:, None]
    if not np.isfinite(offsets_m).all():
        raise ValueError(f"the channel {POSE_CHANNEL} has a position that is not finite")
    is_same_floor = np.abs(offsets_m[..., 2]) < LEVEL_SEPARATION_M
    distances_m = np.hypot(offsets_m[..., 0], offsets_m[..., 1]).min(axis=1, where=is_same_floor, initial=np.inf)
    return {
        "human_collision": bool(contacts.any()),
        "personal_space_compliance": float(np.mean(distances_m >= PERSONAL_SPACE_M)),
        "min_human_distance": float(distances_m.min()) if is_same_floor.any() else None,
    }
