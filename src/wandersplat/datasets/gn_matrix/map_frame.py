"""The three coordinate frames of an InteriorGS scene: map pixels, the episodes' world frame, and the splats' frame."""

import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from wandersplat.utils.file_formats import CORRUPT_FILE_ADVICE, FormatError, open_data_file

MISSING_FILE_ADVICE = (
    "Check SCENES_DIR: each scene directory must contain occupancy.json, occupancy.png and 3dgs_compressed.ply."
)
MAX_METADATA_BYTES = 1 << 20
MIN_PIXEL_M = 0.001
MAX_PIXEL_M = 10.0
_ROUNDING_RTOL = 1e-9


@dataclass(frozen=True, eq=False)
class MapFrame:
    """The geometry in `occupancy.json`.

    The bounds `lower` and `upper` define the world frame, in which agents move and distances are measured. `scale`,
    `min` and `max` define where the pixels are among the splats. The two pixel sizes need not be equal.

    Attributes:
        size_px: (2,) image width and height.
        cell_m: Side of a pixel in the splats' frame.
        corner_m: (2,) world position of the top left corner of the image.
        pixel_step_m: (2,) world displacement per column and per row, exactly as the bounds give it.
        pixel_size_m: (2,) world width and height of a pixel. Sizes that differ from `cell_m` or from each other only
            by rounding are made equal.
        world_to_splats: (4, 4) translation, with a scale factor of `cell_m / pixel_size_m` along x and y.
    """

    size_px: np.ndarray
    cell_m: float
    corner_m: np.ndarray
    pixel_step_m: np.ndarray
    pixel_size_m: np.ndarray
    world_to_splats: np.ndarray

    def to_fractional_pixels(self, points_m: np.ndarray) -> np.ndarray:
        """Return the (B, 2) unrounded columns and rows of (B, 2) world points."""
        return (points_m - self.corner_m) / self.pixel_step_m - 0.5

    def to_world(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (B, 2) world positions of the centres of (B, 2) pixels."""
        return self.corner_m + (pixels + 0.5) * self.pixel_step_m


def read_map_frame(directory: Path) -> MapFrame:
    """Read the geometry of a scene from `occupancy.json` and the header of `occupancy.png`.

    Args:
        directory: The scene directory.

    Raises:
        InputError: If either file is missing or invalid.
    """
    size_px = np.array(open_occupancy_image(directory).size)
    with open_data_file(directory / "occupancy.json", if_missing=MISSING_FILE_ADVICE) as data:
        try:
            metadata = json.loads(bytes(data[:MAX_METADATA_BYTES]))
            cell_m = float(metadata["scale"])
            min_m = np.array(metadata["min"][:2], float).reshape(2)
            max_m = np.array(metadata["max"][:2], float).reshape(2)
            lower_m = np.array(metadata.get("lower") or min_m, float)[:2].reshape(2)
            upper_m = np.array(metadata.get("upper") or max_m, float)[:2].reshape(2)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise FormatError(
                f"requires a number `scale` and lists `min` and `max` ({repr(error)[:100]}). {CORRUPT_FILE_ADVICE}"
            ) from None
        if not np.isfinite([min_m, max_m, lower_m, upper_m]).all():
            raise FormatError(f"has bounds that are not finite. {CORRUPT_FILE_ADVICE}")
        exact_size_m = (upper_m - lower_m) / size_px
        if not all(MIN_PIXEL_M <= size_m <= MAX_PIXEL_M for size_m in (cell_m, *exact_size_m)):
            raise FormatError(
                f"has scale {cell_m:g} and bounds that give pixels of {exact_size_m[0]:g} x {exact_size_m[1]:g} m, "
                f"expected {MIN_PIXEL_M:g} to {MAX_PIXEL_M:g} m. {CORRUPT_FILE_ADVICE}"
            )

    pixel_size_m = np.where(np.isclose(exact_size_m, cell_m, rtol=_ROUNDING_RTOL, atol=0), cell_m, exact_size_m)
    if np.isclose(pixel_size_m[0], pixel_size_m[1], rtol=_ROUNDING_RTOL, atol=0):
        pixel_size_m[1] = pixel_size_m[0]
    scale_x, scale_y = cell_m / pixel_size_m
    world_to_splats = np.diag([scale_x, scale_y, 1.0, 1.0])
    world_to_splats[0, 3] = min_m[0] + size_px[0] * cell_m + scale_x * lower_m[0] + cell_m / 2
    world_to_splats[1, 3] = max_m[1] - size_px[1] * cell_m + scale_y * upper_m[1] - cell_m / 2
    return MapFrame(
        size_px=size_px,
        cell_m=cell_m,
        corner_m=np.array([-lower_m[0], -upper_m[1]]),
        pixel_step_m=exact_size_m * (-1, 1),
        pixel_size_m=pixel_size_m,
        world_to_splats=world_to_splats,
    )


def open_occupancy_image(directory: Path) -> Image.Image:
    """Open a scene's `occupancy.png` without decoding its pixels.

    Raises:
        InputError: If the file is missing or has an invalid header.
    """
    with open_data_file(directory / "occupancy.png", if_missing=MISSING_FILE_ADVICE) as data:
        try:
            return Image.open(io.BytesIO(data))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise FormatError(f"is not a readable image ({type(error).__name__}). {CORRUPT_FILE_ADVICE}") from None
