"""Images of a robot's secondary cameras and its lidars, for videos."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from wandersplat.sim.sensors.camera import PRIMARY_CAMERA_NAME, CameraConfig
from wandersplat.sim.sensors.lidar import LidarConfig
from wandersplat.sim.sensors.mount import LEVEL_CAMERA_TO_BODY

if TYPE_CHECKING:
    from PIL.Image import Image

    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

SCAN_SIDE_PX = 320
MAX_SCAN_RADIUS_M = 8.0
SCAN_BACKGROUND_RGB = (18, 20, 26)
LOWEST_RING_RGB = (70, 140, 255)
HIGHEST_RING_RGB = (255, 220, 90)
TILES_PER_ROW = 3
TILE_ASPECT_RATIO = 4 / 3


def list_secondary_sensors(simulation: SimulationConfig) -> list[str]:
    """Return the names of the robot's cameras and lidars, except the primary camera."""
    return [
        name
        for name, config in simulation.robot.sensors.items()
        if name != PRIMARY_CAMERA_NAME and isinstance(config, CameraConfig | LidarConfig)
    ]


def iter_sensor_images(replay: EpisodeReplay, name: str) -> Iterator[np.ndarray]:
    """Yield a (H, W, 3) uint8 image of a camera or a lidar for each state of an episode."""
    config = replay.simulation.robot.sensors[name]
    frames = replay.iter_frames(sensor=name)
    return (draw_lidar_scan(config, frame) for frame in frames) if isinstance(config, LidarConfig) else frames


def draw_lidar_scan(config: LidarConfig, ranges_m: np.ndarray) -> np.ndarray:
    """Return a square uint8 image of a scan's returns from above, with the sensor at the centre, facing up."""
    ranges_m = ranges_m.reshape(config.ring_count, config.beam_count)
    points_m = (config.beams.compute_rays() * ranges_m[..., None]) @ LEVEL_CAMERA_TO_BODY[:3, :3].T
    px_per_m = SCAN_SIDE_PX / 2 / min(config.max_range_m, MAX_SCAN_RADIUS_M)
    pixels = np.floor(SCAN_SIDE_PX / 2 - px_per_m * points_m[..., :2]).astype(int)
    is_drawn = (ranges_m < config.max_range_m) & ((pixels >= 0) & (pixels < SCAN_SIDE_PX - 1)).all(axis=-1)
    ring_colors = np.linspace(HIGHEST_RING_RGB, LOWEST_RING_RGB, config.ring_count)[::-1]
    point_colors = ring_colors[is_drawn.nonzero()[0]]
    rows, columns = pixels[is_drawn].T

    image = np.full((SCAN_SIDE_PX, SCAN_SIDE_PX, 3), SCAN_BACKGROUND_RGB, np.uint8)
    for row_offset, column_offset in np.ndindex(2, 2):
        image[rows + row_offset, columns + column_offset] = point_colors
    centre = SCAN_SIDE_PX // 2
    image[centre - 2 : centre + 2, centre - 2 : centre + 2] = 255
    return image


def append_sensor_tiles(image: Image, sensor_images: Mapping[str, np.ndarray]) -> Image:
    """Return `image` above a grid of (H, W, 3) uint8 images, each labelled with its sensor's name."""
    from PIL import Image, ImageDraw, ImageOps

    if not sensor_images:
        return image
    column_count = min(max(len(sensor_images), 2), TILES_PER_ROW)
    tile_width = max(image.width // column_count, 1)
    tile_height = math.ceil(tile_width / TILE_ASPECT_RATIO)
    canvas = Image.new("RGB", (image.width, image.height + math.ceil(len(sensor_images) / column_count) * tile_height))
    canvas.paste(image)
    for index, (name, rgb) in enumerate(sensor_images.items()):
        tile = ImageOps.pad(Image.fromarray(rgb), (tile_width, tile_height))
        ImageDraw.Draw(tile).text((4, 2), name, stroke_width=1, stroke_fill="black")
        row, column = divmod(index, column_count)
        canvas.paste(tile, (column * tile_width, image.height + row * tile_height))
    return canvas
