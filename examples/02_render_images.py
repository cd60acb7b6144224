"""Render a batch of RGB and depth images, and save them side by side in images/views.png.

python examples/02_render_images.py
"""

from pathlib import Path

import numpy as np
from PIL import Image

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.render import level_poses

MAX_SHOWN_DEPTH_M = 8.0

generated = generate("flat", num_gaussians=200_000, size_m=(12, 10))
renderer = ws.Renderer(generated.splats)  # Or ws.load_splats("scan.ply").
world_to_camera = level_poses(*generated.eye_poses(4))
frames = renderer.render(world_to_camera, ws.Camera(width=320, height=240, focal_px=160))

rgb_row = np.hstack(frames.rgb.cpu().numpy())
depth_row_m = np.hstack(frames.depth.cpu().numpy())
grey_row = (255 * (depth_row_m / MAX_SHOWN_DEPTH_M).clip(0, 1)).astype(np.uint8)
output_path = Path("images/views.png")
output_path.parent.mkdir(exist_ok=True)
Image.fromarray(np.vstack([rgb_row, np.dstack([grey_row] * 3)])).save(output_path)
print(f"Saved {output_path}")
