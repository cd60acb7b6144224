"""The Gaussians of a pedestrian: the rigged body with hair and clothes, in one pose of its walk cycle."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from wandersplat.pedestrians import gait
from wandersplat.pedestrians.gait import FOOT, FOREARM, HAND, HEAD, RIGHT_SIDE_OFFSET, SHIN, THIGH, UPPER_ARM
from wandersplat.splats import SH_C0, Splats

WALK_FRAME_COUNT = 12
STANDING_FRAME = WALK_FRAME_COUNT
REST_HEIGHT_M = 1.626  # The heights in the functions below are those of the body at this size.
WAIST_HEIGHT_M = 0.9
LIGHT_DIRECTION = np.array([0.45, 0.3, 0.84])  # In the body frame: the shading is baked, and turns with the person.


class Appearance(NamedTuple):
    """One person. Colours are sRGB, as 0xRRGGBB."""

    height_m: float
    skin_colour: int
    hair_colour: int
    top_colour: int
    bottom_colour: int
    shoe_colour: int
    top: Literal["t-shirt", "striped", "sweater", "jacket"]
    has_shorts: bool = False
    has_long_hair: bool = False


APPEARANCES = (
    Appearance(1.78, 0xD9A585, 0x33241A, 0xB5332E, 0x34486B, 0xE4E2DC, "t-shirt"),
    Appearance(1.66, 0xE8BC9F, 0x7A4A24, 0x2F7D6B, 0x26262B, 0x4A3324, "sweater", has_long_hair=True),
    Appearance(1.82, 0x7A4E36, 0x16120F, 0x2B3650, 0x9C8B6A, 0x2B1E16, "jacket"),
    Appearance(1.70, 0xC48E68, 0x1C1613, 0xE0B23A, 0x4C6690, 0x2A2A2E, "t-shirt", has_long_hair=True),
    Appearance(1.75, 0xE3B497, 0x8C8883, 0x6A4630, 0x3A3D44, 0x1C1A19, "jacket"),
    Appearance(1.72, 0x9A6645, 0x1A1411, 0x2E5FA8, 0x5B6247, 0xD8D8D8, "striped", has_shorts=True),
    Appearance(1.62, 0xEBC3A8, 0xB8924E, 0x8A3F78, 0x2F3E5C, 0xE6E0D6, "jacket", has_long_hair=True),
    Appearance(1.80, 0x5E3B29, 0x120F0D, 0xDDDAD2, 0x2C2F38, 0x7A2A22, "sweater"),
)


def create_pedestrian_splats(appearance_index: int, frame: int) -> Splats:
    """Return a pedestrian who faces +X and stands on z = 0, in a frame of the walk cycle or in `STANDING_FRAME`."""
    body, colours = _dress_body(appearance_index)
    segment_transforms = gait.compute_segment_transforms(None if frame == STANDING_FRAME else frame / WALK_FRAME_COUNT)
    transforms = np.einsum("ps,sij->pij", body.weights, segment_transforms)
    points_m = np.einsum("pij,pj->pi", transforms[..., :3], body.points_m) + transforms[..., 3]
    points_m[:, 2] -= points_m[:, 2].min()
    normals = np.einsum("pij,pj->pi", transforms[..., :3], body.normals)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)

    brightness = 0.74 + 0.3 * np.einsum("pi,i->p", normals, LIGHT_DIRECTION) + 0.1 * np.abs(normals[:, 0])
    scale = APPEARANCES[appearance_index].height_m / REST_HEIGHT_M
    # Each Gaussian is a disc. This quaternion rotates +Z to its normal or, if that is nearer, to the opposite one.
    axes = normals * np.where(normals[:, 2:] < 0, -1, 1)
    return Splats(
        means=points_m * scale,
        quats=np.column_stack([1 + axes[:, 2], -axes[:, 1], axes[:, 0], np.zeros(len(axes))]),
        scales=body.spacings_m[:, None] * scale * np.array([0.85, 0.85, 0.15]),
        opacities=np.full(len(points_m), 0.99),
        sh=((colours * brightness[:, None]).clip(0, 1)[:, None] - 0.5) / SH_C0,
    )


@cache
def _dress_body(appearance_index: int) -> tuple[gait.RiggedBody, np.ndarray]:
    """Return the body in its rest pose, thickened by its clothes and hair, and the (P, 3) colours of its points."""
    appearance = APPEARANCES[appearance_index]
    body = gait.load_rigged_body()
    segments = body.weights.argmax(axis=1)
    segments = np.where(segments > HAND, segments - RIGHT_SIDE_OFFSET, segments)
    colours = np.tile(_decode_colour(appearance.skin_colour), (len(segments), 1))
    thicknesses_m = np.zeros(len(segments))
    _add_clothes(appearance, body.points_m, segments, colours, thicknesses_m)
    _add_face(appearance, body.points_m, segments == HEAD, colours)

    x, y, z = body.points_m.T
    is_hair = (segments == HEAD) & (z > np.interp(x, [0.0, 0.03, 0.075, 0.11], [1.455, 1.51, 1.535, 1.575]))
    if appearance.has_long_hair:
        is_hair |= (segments <= HEAD) & (x < 0.06) & (z > 1.4)
        is_hair |= (segments <= HEAD) & (x < -0.02) & (np.abs(y) < 0.075) & (z > 1.27)
        thicknesses_m[is_hair] = np.interp(z[is_hair], [1.27, 1.42, 1.52], [0.015, 0.045, 0.015])
    else:
        thicknesses_m[is_hair] = 0.008
    colours[is_hair] = _decode_colour(appearance.hair_colour) * (1 + 0.2 * np.sin(300 * y[is_hair, None]))
    points_m = body.points_m + body.normals * thicknesses_m[:, None]
    return body._replace(points_m=points_m, spacings_m=body.spacings_m * (1 + 14 * thicknesses_m)), colours


def _add_clothes(
    appearance: Appearance, points_m: np.ndarray, segments: np.ndarray, colours: np.ndarray, thicknesses_m: np.ndarray
) -> None:
    x, y, z = points_m.T
    is_arm = segments >= UPPER_ARM
    is_neck = z > np.interp(x, [0.0, 0.07], [1.385, 1.335]) + np.maximum(np.abs(y) - 0.05, 0)
    is_top = ~is_arm & ~is_neck & (z > WAIST_HEIGHT_M - 0.06 * (appearance.top == "jacket"))
    if appearance.top in ("t-shirt", "striped"):
        is_top |= (segments == UPPER_ARM) & (z - np.abs(y) > 0.92)
    else:
        is_top |= (segments == UPPER_ARM) | (segments == FOREARM)
    is_shoe = (segments == FOOT) | ((segments == SHIN) & (z < 0.09))
    is_bottom = ~is_arm & ~is_top & ~is_shoe & (z < 1.0) & (z > 0.53 * appearance.has_shorts)

    colours[is_top] = _decode_colour(appearance.top_colour)
    if appearance.top == "striped":
        colours[is_top & (z % 0.1 < 0.04)] = 0.88
    elif appearance.top == "jacket":  # It is open over a pale shirt.
        colours[is_top & (x > 0.03) & (np.abs(y) < 0.03 + 0.05 * (z - WAIST_HEIGHT_M))] = 0.86
    colours[is_bottom] = _decode_colour(appearance.bottom_colour)
    colours[is_shoe] = _decode_colour(appearance.shoe_colour)
    folds = np.sin(55 * z + 4 * np.sin(23 * y + 31 * x)) * np.sin(29 * y - 17 * z + 40 * x)
    colours[is_top | is_bottom] *= 1 + 0.12 * folds[is_top | is_bottom, None]

    thicknesses_m[is_top] = 0.014 if appearance.top == "jacket" else 0.009
    thicknesses_m[is_shoe] = 0.005
    is_trouser_leg = is_bottom & ((segments == THIGH) | (segments == SHIN))
    thicknesses_m[is_trouser_leg] = np.interp(z[is_trouser_leg], [0.1, 0.33, 0.5, 0.8], [0.02, 0.008, 0.012, 0.002])


def _add_face(appearance: Appearance, points_m: np.ndarray, is_head: np.ndarray, colours: np.ndarray) -> None:
    x, y, z = points_m.T
    is_face = is_head & (x > 0.1)
    eye_offsets_m = np.abs(np.abs(y) - 0.031)
    colours[is_face & (eye_offsets_m < 0.02) & (np.abs(z - 1.516) < 0.012)] *= 0.8
    colours[is_face & (eye_offsets_m < 0.011) & (np.abs(z - 1.516) < 0.006)] = 0.1
    colours[is_face & (eye_offsets_m < 0.02) & (np.abs(z - 1.536) < 0.004)] = _decode_colour(appearance.hair_colour)
    colours[is_face & (np.abs(y) < 0.022) & (np.abs(z - 1.452) < 0.006)] *= (0.9, 0.74, 0.74)
    colours[~is_face & (z > 1.37) & (z < 1.43)] *= 0.85  # The shadow of the chin.


def _decode_colour(colour: int) -> np.ndarray:
    return np.array(list(colour.to_bytes(3))) / 255
