"""Create the manual's figure of the sensors, in a generated flat.

python benchmarks/sensor_images.py [OUTPUT_PATH]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.exporters.sensor_images import draw_lidar_scan
from wandersplat.render import level_poses
from wandersplat.sim.sensors.camera import CameraConfig
from wandersplat.sim.sensors.lidar import LidarConfig
from wandersplat.sim.sensors.mount import LEVEL_CAMERA_TO_BODY

TILE_SIDE_PX = 320
MAX_DEPTH_M = 6.0
EYE_HEIGHT_M = 1.2
CALIBRATED_CAMERA = CameraConfig(
    width=720, height=480, fx=430, distortion=(-0.28, 0.07, 0, 0), mount_height_m=0.4, pitch_deg=-5
)
FISHEYE = CameraConfig(width=480, height=480, model="fisheye", hfov_deg=200, mount_height_m=0.4)
PANORAMA = CameraConfig(width=960, height=480, model="equirectangular", mount_height_m=0.8)
PLANAR_LIDAR = LidarConfig(beam_count=1080, max_range_m=6)
MULTI_BEAM_LIDAR = LidarConfig(
    beam_count=1800, ring_count=16, elevation_range_deg=(-15, 15), mount_height_m=0.45, max_range_m=6
)


def iter_sensor_images(renderer, world_to_body):
    """Yield the label and the uint8 image of each sensor."""

    def render_rgb(config):
        return renderer.render(config.body_to_camera @ world_to_body, config.intrinsics).rgb[0].numpy()

    def render_surface(config, camera):
        return renderer.render_surface(config.body_to_camera @ world_to_body, camera).depth[0].numpy()

    yield "pinhole with distortion", render_rgb(CALIBRATED_CAMERA)
    depth_m = render_surface(CALIBRATED_CAMERA, CALIBRATED_CAMERA.intrinsics)
    yield "its depth", np.uint8(255 * (1 - np.sqrt(np.minimum(depth_m / MAX_DEPTH_M, 1))))
    yield "fisheye, 200 degrees", render_rgb(FISHEYE)
    yield "equirectangular", render_rgb(PANORAMA)
    for label, config in (("planar lidar", PLANAR_LIDAR), ("16-ring lidar", MULTI_BEAM_LIDAR)):
        ranges_m = render_surface(config, config.beams)
        yield label, draw_lidar_scan(config, np.where(ranges_m > 0, ranges_m, config.max_range_m))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_path", type=Path, nargs="?", default=Path(__file__).parents[1] / "docs/sensors.webp")
    parser.add_argument("--pose-seed", type=int, default=0)
    args = parser.parse_args()

    generated = generate("flat")
    eyes_m, headings_rad = generated.eye_poses(1, args.pose_seed)
    world_to_body = LEVEL_CAMERA_TO_BODY @ level_poses(eyes_m - (0, 0, EYE_HEIGHT_M), headings_rad)
    figure = Image.new("RGB", (4 * TILE_SIDE_PX, 2 * TILE_SIDE_PX))
    offset_px = 0
    for label, pixels in iter_sensor_images(ws.Renderer(generated.splats, "cpu"), world_to_body):
        width = {"pinhole with distortion": 480, "its depth": 480, "equirectangular": 640}.get(label, TILE_SIDE_PX)
        tile = ImageOps.pad(Image.fromarray(pixels).convert("RGB"), (width, TILE_SIDE_PX))
        ImageDraw.Draw(tile).text((6, 4), label, font_size=16, stroke_width=2, stroke_fill="black")
        row, left_px = divmod(offset_px, figure.width)
        figure.paste(tile, (left_px, row * TILE_SIDE_PX))
        offset_px += width
    figure.save(args.output_path, quality=80, method=6)


if __name__ == "__main__":
    main()
