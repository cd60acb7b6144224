"""The prompt images that GN-BAE was trained on."""

import numpy as np
import torch
from PIL import Image

from wandersplat.policies.base import Observation

MOSAIC_SIDE_TILES = 4
HISTORY_FRAME_COUNT = MOSAIC_SIDE_TILES**2
TILE_HEIGHT_PX = 120
TILE_WIDTH_PX = 160
START_COLOR = (0, 255, 0)
CURRENT_COLOR = (255, 0, 0)
MARKER_RADIUS_PX = 3


def build_prompt_image(name: str, observation: Observation) -> Image.Image:
    """Build one RGB image of a prompt.

    Args:
        name: `current`, `history`, `top_view` or `occupancy`.
        observation: Has `images` and `frame_steps` for the first two, and otherwise the named map, `start_pixel` and
            `map_pixel`.
    """
    if name == "current":
        return Image.fromarray(observation["images"][-1])
    if name == "history":
        # At step N only N earlier frames exist. The remaining entries of `images` are padding.
        step = observation["frame_steps"][-1]
        newest_first = observation["images"][:-1][::-1]
        return Image.fromarray(build_mosaic(newest_first[:step]))
    return Image.fromarray(
        add_position_markers(observation[name], observation["start_pixel"], observation["map_pixel"])
    )


def build_mosaic(frames: np.ndarray) -> np.ndarray:
    """Tile up to 16 (T, H, W, 3) uint8 frames in row-major order on a black (480, 640, 3) image.

    Frames are resized as OpenCV does: bilinearly, without antialiasing.
    """
    tile_shape = (TILE_HEIGHT_PX, TILE_WIDTH_PX)
    tiles = np.zeros((HISTORY_FRAME_COUNT, *tile_shape, 3), np.uint8)
    if frames.shape[1:3] == (3 * TILE_HEIGHT_PX, 3 * TILE_WIDTH_PX):
        tiles[: len(frames)] = frames[:, 1::3, 1::3]  # At a factor of 3, each sample falls on a pixel centre.
    elif len(frames):
        channels_first = torch.tensor(frames.copy()).movedim(-1, 1).float()
        resized = torch.nn.functional.interpolate(channels_first, tile_shape, mode="bilinear")
        tiles[: len(frames)] = resized.round().movedim(1, -1).numpy()
    tile_grid = tiles.reshape(MOSAIC_SIDE_TILES, MOSAIC_SIDE_TILES, *tile_shape, 3)
    return tile_grid.swapaxes(1, 2).reshape(MOSAIC_SIDE_TILES * TILE_HEIGHT_PX, MOSAIC_SIDE_TILES * TILE_WIDTH_PX, 3)


def add_position_markers(image: np.ndarray, start_pixel: np.ndarray, current_pixel: np.ndarray) -> np.ndarray:
    """Return an (H, W, 3) copy of a grey or RGB map, with a green disc at the start and a red one over it at the agent.

    Both pixels are (column, row).
    """
    height, width = image.shape[:2]
    rgb = np.broadcast_to(np.atleast_3d(image), (height, width, 3)).copy()
    rows, columns = np.ogrid[:height, :width]
    for (column, row), color in ((start_pixel, START_COLOR), (current_pixel, CURRENT_COLOR)):
        rgb[(rows - row) ** 2 + (columns - column) ** 2 <= MARKER_RADIUS_PX**2] = color
    return rgb
