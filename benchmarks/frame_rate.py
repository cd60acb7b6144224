"""Measure the frame rate and the image quality of both render modes, beside other renderers, in one run.

    python benchmarks/frame_rate.py scene.ply --up +z --json figures.json
    python benchmarks/frame_rate.py flat street --device cpu --reference PATH/reference_render.py

A scene is a file in any supported format, or the kind of a generated scene. The cameras are level, at eye height above
random walkable points. Each call is synchronised. A rate is the median of several passes, after two warm-up passes.
PSNR is measured against the supersampled reference of `image_quality.py`.

On a GPU, gsplat and HiGS (`gsplat.experimental`) are timed if they can be imported. Their poses are already on the GPU.
gsplat renders RGB and depth, in the faster of its packed and unpacked modes. HiGS renders only RGB, one camera per
call, so a batch is spread over 8 streams. Both render the classic mode's images, without level of detail.
"""

import argparse
import json
import math
import runpy
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from image_quality import CAMERAS, compute_errors, render_reference, sample_eye_poses

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.render import RenderMode, level_poses, resolve_device

# The image size and the cameras per call of each case, by device type.
CASES = {
    "cuda": [("64x64", 256), ("128x128", 256), ("480x360", 64), ("480x360", 1)],
    "cpu": [("64x64", 16), ("128x128", 16), ("480x360", 16), ("480x360", 1)],
}
POSE_COUNTS = {"cuda": 256, "cpu": 16}
QUALITY_VIEW_COUNTS = {"cuda": 24, "cpu": 4}
GENERATED_KINDS = ("flat", "street", "block")
WARMUP_PASS_COUNT = 2  # The first compiles the kernels and sizes the buffers, and the second captures the CUDA graph.
TIMED_PASS_COUNT = 5
HIGS_STREAM_COUNT = 8
SH_NOISE_SIGMA = 0.02


def measure_frame_rate(render_batch, batches):
    """Return the frames per second of `render_batch`, which is called with each batch of poses."""
    has_gpu = torch.cuda.is_available()
    durations_s = []
    for _ in range(WARMUP_PASS_COUNT + TIMED_PASS_COUNT):
        start_s = time.perf_counter()
        for batch in batches:
            render_batch(batch)
            if has_gpu:
                torch.cuda.synchronize()
        durations_s.append(time.perf_counter() - start_s)
    return sum(map(len, batches)) / statistics.median(durations_s[WARMUP_PASS_COUNT:])


def get_gaussian_arrays(splats):
    """Return the means, quaternions, scales, opacities and spherical harmonics, in gsplat's argument order."""
    return splats.means, splats.quats, splats.scales, splats.opacities, splats.sh


def get_sh_degree(splats):
    """Return the degree of the spherical harmonics."""
    return math.isqrt(splats.sh.shape[1]) - 1


def upload_arrays(arrays):
    """Return a float32 CUDA tensor for each array."""
    return [torch.tensor(array, dtype=torch.float32, device="cuda") for array in arrays]


def create_intrinsic_matrix(camera):
    """Return the (3, 3) pinhole matrix of `camera`, on the GPU."""
    rows = [[camera.focal_px, 0, camera.width / 2], [0, camera.focal_px, camera.height / 2], [0, 0, 1]]
    return torch.tensor(rows, device="cuda")


def measure_gsplat(splats, camera, batches):
    """Return gsplat's frames per second."""
    from gsplat import rasterization

    gaussians = upload_arrays(get_gaussian_arrays(splats))
    intrinsics = create_intrinsic_matrix(camera)
    options = {
        "width": camera.width,
        "height": camera.height,
        "sh_degree": get_sh_degree(splats),
        "render_mode": "RGB+ED",
    }

    def render_batch(poses, packed):
        # Larger batches of a large scene exceed gsplat's memory, and are no faster.
        for part in poses.split(64):
            rasterization(*gaussians, part, intrinsics.expand(len(part), 3, 3), packed=packed, **options)

    device_batches = upload_arrays(batches)
    frame_rates = [measure_frame_rate(partial(render_batch, packed=True), device_batches)]
    # The unpacked mode copies all spherical harmonics for every camera.
    free_bytes, _total_bytes = torch.cuda.mem_get_info()
    if min(len(batches[0]), 64) * splats.sh.nbytes < free_bytes / 2:
        frame_rates.append(measure_frame_rate(partial(render_batch, packed=False), device_batches))
    torch.cuda.empty_cache()
    return max(frame_rates)


@torch.inference_mode()
def measure_higs(splats, camera, batches):
    """Return HiGS's frames per second."""
    from gsplat.experimental import GaussianInferenceRenderer, GaussianInferenceScene

    means, quats, scales, opacities, sh = upload_arrays(get_gaussian_arrays(splats))
    unit_quats = torch.nn.functional.normalize(quats)
    scene = GaussianInferenceScene.from_gaussian_tensors(
        means, unit_quats, scales, opacities, sh, get_sh_degree(splats), "none", id="benchmark"
    )
    options = {"K": create_intrinsic_matrix(camera), "width": camera.width, "height": camera.height}
    renderers = [GaussianInferenceRenderer(scene) for _ in range(HIGS_STREAM_COUNT)]
    streams = [torch.cuda.Stream() for _ in range(HIGS_STREAM_COUNT)]
    device_batches = [batch.unbind() for batch in upload_arrays(batches)]
    torch.cuda.synchronize()

    def render_batch(poses):
        if len(poses) == 1:
            renderers[0].render(viewmat=poses[0], **options)
            return
        for index, pose in enumerate(poses):
            with torch.cuda.stream(streams[index % HIGS_STREAM_COUNT]):
                renderers[index % HIGS_STREAM_COUNT].render(viewmat=pose, **options)

    return measure_frame_rate(render_batch, device_batches)


def measure_cpu_reference(render_image, splats, camera, batches):
    """Return the frames per second of the function `render_image`, from a single pass because it is slow."""
    arrays = get_gaussian_arrays(splats)
    poses = np.concatenate(batches)
    render_image(*arrays, poses[0], camera.focal_px, camera.width, camera.height)  # This call compiles it.
    start_s = time.perf_counter()
    for pose in poses:
        render_image(*arrays, pose, camera.focal_px, camera.width, camera.height)
    return len(poses) / (time.perf_counter() - start_s)


def find_baselines(device, reference_path):
    """Return the measuring function of each other renderer that is available on `device`, by its name."""
    if device.type == "cpu":
        if reference_path is None:
            return {}
        return {"reference": partial(measure_cpu_reference, runpy.run_path(reference_path)["render"])}
    baselines = {}
    try:
        import gsplat

        baselines[f"gsplat {gsplat.__version__}"] = measure_gsplat
        from gsplat.experimental import GaussianInferenceRenderer  # noqa: F401

        baselines["HiGS"] = measure_higs
    except ImportError as error:
        print(f"A baseline is not timed: {error}")
    return baselines


def pad_sh(splats, sh_degree, seed):
    """Return `splats` with noise in the spherical harmonics above their own degree, up to `sh_degree`."""
    added_count = (sh_degree + 1) ** 2 - splats.sh.shape[1]
    if added_count <= 0:
        return splats
    noise = np.random.default_rng(seed).standard_normal((len(splats), added_count, 3), np.float32)
    return replace(splats, sh=np.concatenate([splats.sh, SH_NOISE_SIGMA * noise], axis=1))


def load_splats_and_poses(scene_name, pose_count, args):
    """Return the Gaussians of a file or of a generated scene, and (pose_count, 4, 4) world-to-camera matrices."""
    if scene_name in GENERATED_KINDS:
        generated = generate(scene_name, seed=args.seed)
        return generated.splats, level_poses(*generated.eye_poses(pose_count, args.seed))
    scene = ws.load_scene(scene_name, up=args.up, scale=args.scale)
    return pad_sh(scene.splats, args.min_sh_degree, args.seed), sample_eye_poses(scene, pose_count, args.seed)


def iter_measurements(splats, poses, device, baselines):
    """Yield one row per case and renderer."""
    renderers = {mode: ws.Renderer(splats, device, render_mode=mode) for mode in get_args(RenderMode)}
    quality_poses = poses[: QUALITY_VIEW_COUNTS[device.type]]
    for size, camera_count in CASES[device.type]:
        camera = CAMERAS[size]
        batches = np.split(poses, len(poses) // camera_count)
        case = {"size": size, "camera_count": camera_count}
        reference = render_reference(renderers["classic"], quality_poses, camera)
        for mode, renderer in renderers.items():
            yield case | {
                "renderer": mode,
                "frame_rate": measure_frame_rate(partial(renderer.render, camera=camera), batches),
                "depth_only_frame_rate": measure_frame_rate(partial(renderer.render_depth, camera=camera), batches),
                **compute_errors(renderer.render(quality_poses, camera), *reference),
            }
        for name, measure_baseline in baselines.items():
            yield case | {"renderer": name, "frame_rate": measure_baseline(splats, camera, batches)}


def format_row(row):
    """Return one line of the printed table."""
    line = f"{row['size']:8} {row['camera_count']:7}  {row['renderer']:14} {row['frame_rate']:10,.1f}"
    if "mean_psnr_db" in row:
        line += f" {row['depth_only_frame_rate']:11,.1f} {row['mean_psnr_db']:6.1f} {row['depth_error_percent']:11.1f}%"
    return line


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", default=GENERATED_KINDS, help="scene files, or flat, street or block")
    parser.add_argument("--up", help="the files' up axis, such as +z or, written with an equals sign, --up=-y")
    parser.add_argument("--scale", type=float, help="metres per unit of the files")
    parser.add_argument(
        "--min-sh-degree", type=int, choices=range(4), default=0, help="pad the files' spherical harmonics with noise"
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reference", help="a Python file whose render() is the baseline on a CPU")
    parser.add_argument("--json", type=Path, help="also write the figures to this file, for chart.py")
    args = parser.parse_args()

    device = resolve_device(args.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        device_name = torch.cuda.get_device_name(device)
    else:
        device_name = f"CPU, {torch.get_num_threads()} threads"
    baselines = find_baselines(device, args.reference)
    print(f"{device_name}, seed {args.seed}")
    rows = []
    for scene_name in args.scenes:
        splats, poses = load_splats_and_poses(scene_name, POSE_COUNTS[device.type], args)
        print(f"{scene_name}: {len(splats):,} Gaussians, SH degree {get_sh_degree(splats)}")
        print("size     cameras  renderer         frames/s  depth only     dB  depth error")
        for row in iter_measurements(splats, poses, device, baselines):
            print(format_row(row), flush=True)
            rows.append({"scene": Path(scene_name).stem, **row})
    if args.json:
        args.json.write_text(json.dumps({"device": device_name, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
