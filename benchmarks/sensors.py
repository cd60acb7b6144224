"""Measure the cost of camera rigs, lenses and lidar, relative to ideal pinhole cameras.

    python benchmarks/sensors.py flat street

Each scene is a kind of generated scene. A rig is four 90-degree cameras in one call, and its baseline is one call of
four times as many single cameras, at the same poses. The baseline of a lens is a 90-degree pinhole of the same image
size. Each call is synchronised. A rate is the median of several passes, after two warm-up passes.
"""

import argparse
import math
from functools import partial

import numpy as np
import torch
from frame_rate import measure_frame_rate

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.render import level_poses, resolve_device
from wandersplat.render.lens.beams import Beams

POSE_COUNTS = {"cuda": 128, "cpu": 4}
BATCH_SIZES = {"cuda": (64, 1), "cpu": (4,)}
RIG_CAMERA_COUNT = 4


def create_pinhole(width, height, hfov_deg=90):
    return ws.Camera(width=width, height=height, focal_px=width / 2 / math.tan(math.radians(hfov_deg) / 2))


def create_fisheye(width, height, hfov_deg):
    return ws.Camera(width=width, height=height, model="fisheye", fx=width / math.radians(hfov_deg))


def create_lidar(beam_count, ring_count, max_elevation_deg):
    max_elevation_rad = math.radians(max_elevation_deg)
    return Beams(
        width=beam_count,
        height=ring_count,
        azimuth_range_rad=(-math.pi, math.pi - math.tau / beam_count),
        elevation_range_rad=(-max_elevation_rad, max_elevation_rad),
    )


LENSES = {
    "distorted pinhole": ws.Camera(width=640, height=360, fx=380, cx=322, distortion=(-0.28, 0.07, 2e-4, 2e-5)),
    "fisheye 150°, 640x360": create_fisheye(640, 360, 150),
    "fisheye 154°, 512x512": create_fisheye(512, 512, 154),
    "fisheye 200°, 512x512": create_fisheye(512, 512, 200),
    "fisheye 200°, 128x128": create_fisheye(128, 128, 200),
    "equirectangular 512x256": ws.Camera(width=512, height=256, model="equirectangular"),
}
LIDARS = {"lidar, 1 x 1080": create_lidar(1080, 1, 0), "lidar, 16 x 1800": create_lidar(1800, 16, 15)}


def measure_rate(render_batch, poses, batch_size):
    """Return the poses per second of `render_batch`, which is called with consecutive batches of `poses`."""
    return measure_frame_rate(render_batch, np.split(poses, len(poses) // batch_size))


def iter_measurements(renderer, eyes_m, headings_rad, batch_size):
    """Yield the name, the rate and the baseline's rate, or None, of each case."""
    poses = level_poses(eyes_m, headings_rad)
    pinhole = create_pinhole(320, 240)
    rig_poses = np.concatenate(
        [
            level_poses(eyes_m[rows], headings_rad[rows] + math.tau * index / RIG_CAMERA_COUNT)
            for rows in np.split(np.arange(len(poses)), len(poses) // batch_size)
            for index in range(RIG_CAMERA_COUNT)
        ]
    )
    measure_rig = partial(measure_rate, poses=rig_poses, batch_size=RIG_CAMERA_COUNT * batch_size)
    rig_rate = measure_rig(partial(renderer.render, camera=[pinhole] * RIG_CAMERA_COUNT))
    yield "rig of 4, 320x240", rig_rate, measure_rig(partial(renderer.render, camera=pinhole))

    measure = partial(measure_rate, poses=poses, batch_size=batch_size)
    for name, camera in LENSES.items():
        baseline_rate = measure(partial(renderer.render, camera=create_pinhole(camera.width, camera.height)))
        yield name, measure(partial(renderer.render, camera=camera)), baseline_rate
    surface_rate = measure(partial(renderer.render_surface, camera=pinhole))
    yield "surface depth, 320x240", surface_rate, measure(partial(renderer.render, camera=pinhole))
    for name, beams in LIDARS.items():
        yield name, measure(partial(renderer.render_surface, camera=beams)), None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", default=["flat"], help="flat, street or block")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    device = resolve_device(args.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads")
    for scene_name in args.scenes:
        generated = generate(scene_name, seed=args.seed)
        renderer = ws.Renderer(generated.splats, device)
        eyes_m, headings_rad = generated.eye_poses(POSE_COUNTS[device.type], args.seed)
        print(f"{scene_name}: {len(generated.splats):,} Gaussians")
        print("sensor                   robots   frames/s   baseline   cost")
        for batch_size in BATCH_SIZES[device.type]:
            for name, rate, baseline_rate in iter_measurements(renderer, eyes_m, headings_rad, batch_size):
                comparison = "" if baseline_rate is None else f" {baseline_rate:10,.1f} {baseline_rate / rate:5.2f}x"
                print(f"{name:24} {batch_size:6} {rate:10,.1f}{comparison}", flush=True)


if __name__ == "__main__":
    main()
