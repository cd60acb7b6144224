"""The rigged body and its walk cycle, in the body frame: x forward, y left, z up. body.txt gives the body's source."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

PELVIS, TORSO, HEAD, THIGH, SHIN, FOOT, UPPER_ARM, FOREARM, HAND = range(9)
RIGHT_SIDE_OFFSET = 6  # The limb segments above are the left ones. The right ones follow in the same order.
SEGMENT_COUNT = 15
_LEFT_PARENTS = {
    TORSO: PELVIS,
    HEAD: TORSO,
    THIGH: PELVIS,
    SHIN: THIGH,
    FOOT: SHIN,
    UPPER_ARM: TORSO,
    FOREARM: UPPER_ARM,
    HAND: FOREARM,
}

# Angles of one leg in degrees, at equal intervals of a cycle that starts at its heel strike.
HIP_FLEXION_DEG = (24, 21, 12, 2, -8, -16, -13, 4, 20, 27)
KNEE_FLEXION_DEG = (3, 15, 14, 8, 4, 9, 36, 60, 52, 18)
TOE_ELEVATION_DEG = (16, 0, 0, 0, -4, -16, -48, -48, -22, 8)
ARM_SWING_DEG = 20.0


class RiggedBody(NamedTuple):
    """The arrays that body.txt describes. Each row of `weights` sums to 1."""

    points_m: np.ndarray
    normals: np.ndarray
    spacings_m: np.ndarray
    weights: np.ndarray
    joints_m: np.ndarray


@cache
def load_rigged_body() -> RiggedBody:
    """Return the packaged body. Its arrays must not be modified."""
    with (files("wandersplat.pedestrians") / "body.npz").open("rb") as file, np.load(file) as archive:
        body = RiggedBody(*(archive[name].astype(np.float64) for name in RiggedBody._fields))
    return body._replace(weights=body.weights / body.weights.sum(axis=1, keepdims=True))


@cache
def compute_segment_transforms(phase: float | None) -> np.ndarray:
    """Return the (SEGMENT_COUNT, 3, 4) transforms from the rest pose to a `phase` from 0 to 1, or None for standing."""
    from scipy.spatial.transform import Rotation  # A simulation without pedestrians must not wait for this import.

    joints_m = load_rigged_body().joints_m
    rotations = np.tile(np.eye(3), (SEGMENT_COUNT, 1, 1))
    parents = np.zeros(SEGMENT_COUNT, int)
    if phase is not None:
        twist_deg = 5 * np.cos(2 * np.pi * phase)
        rotations[PELVIS] = Rotation.from_euler("z", -twist_deg, degrees=True).as_matrix()
        rotations[TORSO] = Rotation.from_euler("yz", [3, twist_deg], degrees=True).as_matrix()
    for offset, side in ((0, 1), (RIGHT_SIDE_OFFSET, -1)):
        side_phase = None if phase is None else phase + (offset > 0) / 2
        for segment, (swing_deg, lateral_slope) in _compute_limb_angles(side_phase).items():
            rotation = Rotation.from_euler("y", -swing_deg, degrees=True)
            if segment != FOOT:  # The rest pose has spread limbs, which are first turned to hang downward.
                bone = min(segment, FOREARM) + offset
                rest_direction = joints_m[bone + 1] - joints_m[bone]
                rotation = rotation * Rotation.align_vectors([0, side * lateral_slope, -1], rest_direction)[0]
            rotations[segment + offset] = rotation.as_matrix()
        for segment, parent in _LEFT_PARENTS.items():
            parents[segment + offset * (segment > HEAD)] = parent + offset * (parent > HEAD)

    translations_m = np.zeros((SEGMENT_COUNT, 3))
    for segment, parent in enumerate(parents.tolist()):
        posed_joint_m = rotations[parent] @ joints_m[segment] + translations_m[parent]
        translations_m[segment] = posed_joint_m - rotations[segment] @ joints_m[segment]
    return np.concatenate([rotations, translations_m[..., None]], axis=2)


def _compute_limb_angles(phase: float | None) -> dict[int, tuple[float, float]]:
    """Return each limb segment's forward swing in degrees, and its outward offset per unit of length."""
    hip_deg, knee_deg, toe_deg = (
        0.0 if phase is None else float(np.interp(phase, np.arange(len(angles)) / len(angles), angles, period=1))
        for angles in (HIP_FLEXION_DEG, KNEE_FLEXION_DEG, TOE_ELEVATION_DEG)
    )
    arm_deg = -3.0 if phase is None else -5 - ARM_SWING_DEG * float(np.cos(2 * np.pi * phase))
    forearm_deg = 1.4 * arm_deg + 24
    return {
        THIGH: (hip_deg, -0.01),
        SHIN: (hip_deg - knee_deg, -0.01),
        FOOT: (toe_deg, 0.0),
        UPPER_ARM: (arm_deg, 0.2),
        FOREARM: (forearm_deg, 0.05),
        HAND: (forearm_deg, 0.05),
    }
