"""Occupancy images with the pixel values of ROS's map_saver, and the detection of what a user has painted in one.

Arrays are in image order here: the first row has the highest y.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from wandersplat.navmesh.editing.free_space import FreeSpace
from wandersplat.utils.errors import InputError

OCCUPIED_VALUE = 0
UNKNOWN_VALUE = 205
FREE_VALUE = 254
# A pixel between a pair of limits keeps its state, so faint brush edges and colour conversions change nothing.
MIN_FREED_VALUE = 230
MAX_BLOCKED_VALUE = 215
MAX_OCCUPIED_VALUE = 89  # Darker than the threshold 0.65 of map_server.
WALL_OVERLAP_PX = 2  # A painted obstacle continues this far into a wall, whose edge varies slightly with the body.
MIN_OVERLAY_FRACTION = 0.5  # An image with more transparent pixels is a layer of brush strokes.
MAX_FREED_UNKNOWN_FRACTION = 0.9
LOSSLESS_FORMATS = ("PNG", "PPM", "BMP", "TIFF")  # Pillow's PPM includes PGM.
_ADJACENCY = np.ones((3, 3), bool)


class PaintedCells(NamedTuple):
    """The (rows, columns) masks of the pixels that a user has changed."""

    is_blocked: np.ndarray
    is_freed: np.ndarray


def create_occupancy_image(space: FreeSpace) -> np.ndarray:
    """Return (rows, columns) uint8 pixels. Free space has an occupied outline, because planners may cross unknowns."""
    pixels = np.full(space.is_free.shape, UNKNOWN_VALUE, np.uint8)
    pixels[space.is_obstacle | ndimage.binary_dilation(space.is_free, _ADJACENCY)] = OCCUPIED_VALUE
    pixels[space.is_free] = FREE_VALUE
    return pixels[::-1]


def find_painted_cells(path: Path, original: np.ndarray, *, negate: bool) -> PaintedCells:
    """Compare an edited image with the (rows, columns) pixels that were exported.

    Args:
        path: The edited image.
        original: The exported pixels.
        negate: Whether the image is inverted, as map_server's key of that name states.

    Raises:
        InputError: If the image is unreadable or lossy, has been resized, mirrored or inverted, or is ambiguous.
    """
    values, alpha = _read_image(path, original.shape)
    if negate:
        values = 255 - values
    was_free = original == FREE_VALUE
    is_transparent = alpha < 0.5
    if is_transparent.mean() < MIN_OVERLAY_FRACTION and (erased_count := np.count_nonzero(is_transparent & ~was_free)):
        raise InputError(
            f"{path}: {erased_count:,} pixels of obstacles or unknown space are transparent, which could mean free or "
            "unchanged. Paint them white to make them free, or flatten the image onto a white background."
        )
    values = alpha * values + (1 - alpha) * original
    _validate_orientation(path, values, original)

    is_freed = ~was_free & (values >= MIN_FREED_VALUE)
    was_unknown = original == UNKNOWN_VALUE
    if was_unknown.mean() > 0.1 and is_freed[was_unknown].mean() > MAX_FREED_UNKNOWN_FRACTION:
        raise InputError(
            f"{path}: nearly all of the grey, unknown space has become white, as after a conversion to two colours. "
            "Save the image as greyscale or RGB."
        )
    is_blocked = (was_free & (values <= MAX_BLOCKED_VALUE)) | (was_unknown & (values <= MAX_OCCUPIED_VALUE))
    is_wall = ~was_free & ~is_freed
    is_blocked |= ndimage.binary_dilation(is_blocked & was_free, _ADJACENCY, WALL_OVERLAP_PX, mask=is_wall)
    return PaintedCells(is_blocked, is_freed)


def _read_image(path: Path, expected_shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of the colour channels, from 0 to 255, and the opacity, from 0 to 1."""
    try:
        with Image.open(path) as image:
            if image.format not in LOSSLESS_FORMATS:
                raise InputError(f"{path} is a {image.format} image, which may be lossy. Save it as PNG or PGM.")
            if image.size != expected_shape[::-1]:
                raise InputError(
                    f"{path} has {image.width} x {image.height} pixels, but the map was exported with "
                    f"{expected_shape[1]} x {expected_shape[0]}. Paint it without resizing or cropping it."
                )
            if image.mode.startswith("I"):  # Pillow clips 16-bit greyscale when it converts it.
                return np.asarray(image, np.float32) / 257, np.ones(expected_shape, np.float32)
            rgba = np.asarray(image.convert("RGBA"), np.float32)
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is not a readable image ({error}). Save it as PNG or PGM.") from None
    return rgba[..., :3].mean(axis=2), rgba[..., 3] / 255


def _validate_orientation(path: Path, values: np.ndarray, original: np.ndarray) -> None:
    """Reject an image that matches the original far better after a transform, than as it is."""
    candidates = {
        "mirrored": [values[::-1], values[:, ::-1]],
        "rotated": [np.rot90(values, turn_count) for turn_count in (1, 2, 3)],
        "inverted": [255 - values],
    }

    def count_differences(pixels: np.ndarray) -> int:
        return int(np.count_nonzero(np.abs(pixels - original) > FREE_VALUE - MIN_FREED_VALUE))

    difference_count = count_differences(values)
    for description, images in candidates.items():
        if any(image.shape == original.shape and 2 * count_differences(image) < difference_count for image in images):
            raise InputError(f"{path} appears to be {description}. Undo that in the image editor, and save it again.")
