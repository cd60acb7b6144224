"""Measure how close each render mode is to what a sensor would integrate, on any scene file.

    python benchmarks/image_quality.py scene.ply --up +z --image comparison.png

The reference is the classic image at a focal length of at least 768 px, box-averaged to the tested size. Its depth is
averaged by coverage. The cameras are level, at eye height above random walkable points. PSNR is the mean over the
views. The depth error is the percentage of pixels that are over 10% from the reference, among those that the reference
covers by more than half. At a focal length of 768 px, the reference is the classic image itself.
"""

import argparse
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from PIL import Image, ImageDraw

import wandersplat as ws
from wandersplat.datasets.sampling import load_quality_mask, sample_usable_points
from wandersplat.render import RenderMode, level_poses

REFERENCE_FOCAL_PX = 768
EYE_HEIGHT_M = 1.2
MAX_RELATIVE_DEPTH_ERROR = 0.1
MIN_COVERAGE = 0.5
CAMERAS = {
    "64x64": ws.Camera(width=64, height=64, focal_px=32.0),
    "128x128": ws.Camera(width=128, height=128, focal_px=64.0),
    "480x360": ws.Camera(width=480, height=360, focal_px=257.07),
    "1024x768": ws.Camera(width=1024, height=768, focal_px=768.0),
}
COMPARISON_SIZE = "128x128"
COMPARISON_VIEW_COUNT = 2
COMPARISON_ZOOM = 3
CAPTION_HEIGHT_PX = 28


def sample_eye_poses(scene, view_count, seed, *, quality_mask=False):
    """Return (view_count, 4, 4) transforms from the frame of the scene's splats to level cameras."""
    rng = np.random.default_rng(seed)
    if quality_mask:  # This sampler may return fewer points than requested.
        positions_m, _ = sample_usable_points(scene, rng, 4 * view_count, load_quality_mask(scene))
    else:
        positions_m, _ = scene.ground.sample_points(rng, view_count)
    headings_rad = rng.uniform(-math.pi, math.pi, view_count)
    eye_positions_m = positions_m[:view_count] + np.array([0.0, 0.0, EYE_HEIGHT_M])
    return level_poses(eye_positions_m, headings_rad) @ np.linalg.inv(scene.world_to_splats)


def average_blocks(images, factor):
    """Average (B, H, W, ...) images over blocks of `factor` x `factor` pixels."""
    return images.unflatten(2, (-1, factor)).unflatten(1, (-1, factor)).mean((2, 4))


def render_reference(classic_renderer, poses, camera):
    """Return the reference's (B, H, W, 3) RGB in [0, 1], (B, H, W) depth in metres and (B, H, W) coverage."""
    factor = math.ceil(REFERENCE_FOCAL_PX / camera.focal_px)
    large_camera = replace(
        camera, width=camera.width * factor, height=camera.height * factor, focal_px=camera.focal_px * factor
    )
    views = []
    for pose in poses:
        on_black = classic_renderer.render(pose[None], large_camera, background=0.0)
        on_white = classic_renderer.render(pose[None], large_camera, background=1.0)
        rgb = on_black.rgb / 255
        alpha = 1 - (on_white.rgb / 255 - rgb).amax(-1)
        coverage = average_blocks(alpha, factor)
        depth_m = average_blocks(on_black.depth * alpha, factor) / coverage.clamp_min(1e-9)
        views.append((average_blocks(rgb, factor), depth_m, coverage))
    return [torch.cat(planes) for planes in zip(*views, strict=True)]


def compute_errors(frames, reference_rgb, reference_depth_m, reference_coverage):
    """Return the mean and the minimum PSNR over the views in dB, and the depth error in per cent."""
    squared_errors = (frames.rgb / 255 - reference_rgb).square().flatten(1).mean(1)
    # An exact match counts as the noise of 8-bit quantisation, so that one empty view cannot dominate the mean.
    psnr_db = -10 * squared_errors.clamp_min(1 / (12 * 255**2)).log10()
    is_wrong = (frames.depth - reference_depth_m).abs() > MAX_RELATIVE_DEPTH_ERROR * reference_depth_m
    is_covered = reference_coverage > MIN_COVERAGE
    return {
        "mean_psnr_db": float(psnr_db.mean()),
        "min_psnr_db": float(psnr_db.min()),
        "depth_error_percent": 100 * float(is_wrong[is_covered].float().mean()),
    }


def save_comparison(path, columns):
    """Write the first views of each titled (B, H, W, 3) uint8 batch in `columns` side by side, enlarged."""
    strips = [rgb[:COMPARISON_VIEW_COUNT].flatten(0, 1) for rgb in columns.values()]
    pixels = torch.cat(strips, dim=1).repeat_interleave(COMPARISON_ZOOM, 0).repeat_interleave(COMPARISON_ZOOM, 1)
    image = Image.fromarray(np.pad(pixels.cpu().numpy(), ((CAPTION_HEIGHT_PX, 0), (0, 0), (0, 0))))
    for index, title in enumerate(columns):
        center_px = ((index + 0.5) * image.width / len(columns), CAPTION_HEIGHT_PX / 2)
        ImageDraw.Draw(image).text(center_px, title, "white", anchor="mm", font_size=18)
    image.save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path, help="a scene file in any supported format")
    parser.add_argument("--up", help="the file's up axis, such as +z or, written with an equals sign, --up=-y")
    parser.add_argument("--scale", type=float, help="metres per unit of the file")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--sizes", nargs="+", choices=CAMERAS, default=list(CAMERAS))
    parser.add_argument("--views", type=int, default=24, help="the number of poses")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-quality-mask", action="store_true", help="include a scan's blurred parts")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--image", type=Path, help=f"write both modes and the reference at {COMPARISON_SIZE}")
    args = parser.parse_args()
    if args.image and COMPARISON_SIZE not in args.sizes:
        parser.error(f"--image requires {COMPARISON_SIZE} in --sizes")

    scene = ws.load_scene(args.scene, up=args.up, scale=args.scale)
    poses = sample_eye_poses(scene, args.views, args.seed, quality_mask=not args.no_quality_mask)
    renderers = {mode: ws.Renderer(scene.splats, args.device, render_mode=mode) for mode in get_args(RenderMode)}
    print(f"{args.scene.name}: {len(scene.splats):,} Gaussians, {args.views} views, seed {args.seed}")
    print("size      mode         mean dB  min dB  depth error")
    rows = []
    for size in args.sizes:
        reference = render_reference(renderers["classic"], poses, CAMERAS[size])
        frames = {mode: renderer.render(poses, CAMERAS[size]) for mode, renderer in renderers.items()}
        for mode in frames:
            errors = compute_errors(frames[mode], *reference)
            rows.append({"scene": args.scene.name, "size": size, "mode": mode, **errors})
            print(
                f"{size:9} {mode:12} {errors['mean_psnr_db']:7.1f} {errors['min_psnr_db']:7.1f} "
                f"{errors['depth_error_percent']:11.1f}%",
                flush=True,
            )
        if args.image and size == COMPARISON_SIZE:
            reference_rgb = (255 * reference[0]).round().byte()
            columns = {"classic": frames["classic"].rgb, "antialiased": frames["antialiased"].rgb}
            save_comparison(args.image, columns | {"reference": reference_rgb})
    if args.json:
        args.json.write_text(json.dumps({"rows": rows}, indent=1))


if __name__ == "__main__":
    main()
