"""Measure how GPU rendering scales with scenes, occluded Gaussians and cameras, and the start-up time of a process.

python benchmarks/scaling.py --render-mode classic
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

import numpy as np
import torch
from frame_rate import measure_frame_rate
from image_quality import CAMERAS

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.render import RenderMode, level_poses

CAMERA = CAMERAS["480x360"]
BATCH_SIZE = 64
POOL_SIZE = 16
SPLAT_FIELDS = ("means", "quats", "scales", "opacities", "sh")
STARTUP_SCRIPT = """
import sys, time, numpy, torch, wandersplat as ws
from wandersplat.datasets.generated import generate
splats = generate("flat").splats
start_s = time.perf_counter()
renderer = ws.Renderer(splats, "cuda", render_mode=sys.argv[1])
renderer.render(numpy.eye(4)[None], ws.Camera(width=480, height=360, focal_px=257.07))
print(f"A second process renders its first frame {time.perf_counter() - start_s:.1f} s after loading its scene")
"""


def measure_batched_rate(renderer, poses, **render_options):
    """Return the frames per second at which `renderer` renders `poses` in batches of BATCH_SIZE."""
    batches = np.split(poses, len(poses) // BATCH_SIZE)
    return measure_frame_rate(partial(renderer.render, camera=CAMERA, **render_options), batches)


def report_scene_pool(create_renderer, apartments):
    """Compare batches that mix all the scenes with batches of one scene, on the same poses."""
    renderer = create_renderer([apartment.splats for apartment in apartments])
    poses = np.stack([level_poses(*apartment.eye_poses(BATCH_SIZE)) for apartment in apartments])
    single_scene_rates = [
        measure_batched_rate(renderer, poses[index], scene_indices=np.full(BATCH_SIZE, index))
        for index in range(POOL_SIZE)
    ]
    cameras_per_scene = BATCH_SIZE // POOL_SIZE
    mixed_poses = poses.reshape(POOL_SIZE, -1, cameras_per_scene, 4, 4).swapaxes(0, 1).reshape(-1, 4, 4)
    mixed_rate = measure_batched_rate(renderer, mixed_poses, scene_indices=np.arange(BATCH_SIZE) // cameras_per_scene)
    fraction = mixed_rate * np.mean(np.reciprocal(single_scene_rates))
    print(f"{POOL_SIZE} flats with {cameras_per_scene} cameras each: {fraction:.0%} of the rate of one flat at a time")


def report_occluded_gaussians(create_renderer, apartments):
    """Compare the first apartment alone with the same among nine others, some of which show through its windows."""
    neighbor_offsets_m = [(x, y) for x in (-27, 0, 27) for y in (-31, 0, 31) if (x, y) != (0, 0)]
    offsets_m = [(0, 0), *neighbor_offsets_m, (54, 0)]
    scenes = [apartment.splats for apartment in apartments[: len(offsets_m)]]
    arrays = {name: np.concatenate([getattr(scene, name) for scene in scenes]) for name in SPLAT_FIELDS}
    arrays["means"][:, :2] += np.repeat(offsets_m, len(scenes[0]), axis=0)
    poses = level_poses(*apartments[0].eye_poses(256))
    single_rate = measure_batched_rate(create_renderer(scenes[0]), poses)
    surrounded_rate = measure_batched_rate(create_renderer(ws.Splats(**arrays)), poses)
    print(f"Ten times the Gaussians, behind walls: {single_rate / surrounded_rate:.2f} times the time")


def report_large_batch(create_renderer, block):
    """Measure the rate and the peak memory of one call with 1,024 cameras."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    render_batch = partial(create_renderer(block.splats).render, camera=CAMERA)
    frame_rate = measure_frame_rate(render_batch, [level_poses(*block.eye_poses(1024))])
    print(f"1,024 cameras on the block: {frame_rate:,.0f} frames/s, {torch.cuda.max_memory_reserved() / 1e9:.1f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--render-mode", choices=get_args(RenderMode), default="antialiased")
    args = parser.parse_args()

    print(f"{torch.cuda.get_device_name()}, {args.render_mode}")
    create_renderer = partial(ws.Renderer, device="cuda", render_mode=args.render_mode)
    with ThreadPoolExecutor(8) as executor:
        block = executor.submit(generate, "block")
        apartments = list(executor.map(lambda seed: generate("flat", seed=seed), range(POOL_SIZE)))
    report_scene_pool(create_renderer, apartments)
    report_occluded_gaussians(create_renderer, apartments)
    report_large_batch(create_renderer, block.result())
    subprocess.run([sys.executable, "-c", STARTUP_SCRIPT, args.render_mode], check=True)


if __name__ == "__main__":
    main()
