"""The images and trajectories of NavDP's HTTP protocol."""

import io
import reprlib
from typing import Any

import numpy as np
from PIL import Image

from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.sanitization import sanitize_server_text

JPEG_QUALITY = 95
DEPTH_UNITS_PER_M = 10_000
MAX_DEPTH_UNITS = 65_535

type FilePart = tuple[str, bytes, str]
"""The file name, the content and the media type of a part of a multipart form."""


def encode_image(rgb: np.ndarray) -> FilePart:
    """Encode an (H, W, 3) uint8 image. Red and blue are exchanged, because every server exchanges them again."""
    buffer = io.BytesIO()
    Image.merge("RGB", Image.fromarray(rgb).split()[::-1]).save(buffer, "JPEG", quality=JPEG_QUALITY)
    return "image.jpg", buffer.getvalue(), "image/jpeg"


def encode_depth(depth_m: np.ndarray) -> FilePart:
    """Encode (H, W) depth. An empty pixel is 0 in `depth_m`, and has the maximum value in the protocol."""
    depth_units = np.minimum(depth_m * DEPTH_UNITS_PER_M, MAX_DEPTH_UNITS).astype(np.uint16)
    depth_units[depth_m <= 0] = MAX_DEPTH_UNITS
    buffer = io.BytesIO()
    Image.fromarray(depth_units).save(buffer, "PNG", compress_level=1)
    return "depth.png", buffer.getvalue(), "image/png"


def decode_trajectory(trajectory: Any) -> np.ndarray:
    """Return the (T, 2) forward and left metres of a reply's `trajectory`, for a batch of one.

    Raises:
        InvalidReplyError: If its shape is not (1, T, 2 or more), or a position is not finite.
    """
    try:
        values = np.array(trajectory, np.float64)
    except (TypeError, ValueError, OverflowError):
        values = np.empty(0)
    has_valid_shape = values.ndim == 3 and values.shape[0] == 1 and values.shape[2] >= 2
    if not (has_valid_shape and np.isfinite(values[0, :, :2]).all()):
        raise InvalidReplyError(
            sanitize_server_text(
                f"the server returned the trajectory {reprlib.repr(trajectory)}, "
                "expected finite numbers of shape (1, T, 2 or more)"
            )
        )
    return values[0, :, :2]


def select_waypoints(points_m: np.ndarray, spacing_m: float) -> np.ndarray:
    """Return the last of the (T, 2) points, and each that is at least `spacing_m` from the previously selected one.

    The path tracker faces each waypoint in turn. The direction to a point that is a few millimetres away is the
    model's noise, and a robot that received it with every reply would only turn in place.
    """
    previous_m = 0j
    indices = []
    for index, (forward_m, left_m) in enumerate(points_m[:-1].tolist()):
        if abs(complex(forward_m, left_m) - previous_m) >= spacing_m:
            previous_m = complex(forward_m, left_m)
            indices.append(index)
    return points_m[[*indices, -1]]
