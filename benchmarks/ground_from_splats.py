"""Compare the ground built from Gaussians with that of the true mesh, in generated scenes with capture artefacts.

python benchmarks/ground_from_splats.py [--seeds 100 101]
"""

import argparse
import sys
import time
from pathlib import Path

from wandersplat.navmesh import Ground

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scans.scan_fixtures import count_paths_through_walls, estimate_iou, generate_noisy_scan

# The kind, the number of Gaussians before the artefacts are added, and the size in metres.
SCENES = [
    ("flat", 150_000, (12, 10)),
    ("flat", 1_500_000, (20, 25)),
    ("street", 800_000, (90, 14)),
    ("block", 3_000_000, (40, 50)),
]


def compile_kernels():
    splats, _, _ = generate_noisy_scan("flat", 0, num_gaussians=30_000, size_m=(5, 5))
    Ground.from_splats(splats)


def measure_scene(kind, num_gaussians, size_m, seed):
    splats, vertices_m, triangles = generate_noisy_scan(kind, seed, num_gaussians=num_gaussians, size_m=size_m)
    start_s = time.perf_counter()
    ground = Ground.from_splats(splats)
    build_time_s = time.perf_counter() - start_s
    iou = estimate_iou(ground, Ground.from_mesh(vertices_m, triangles))
    invalid_path_count = count_paths_through_walls(ground, vertices_m, triangles)
    print(
        f"{kind}, {size_m[0]} x {size_m[1]} m, seed {seed}: {len(splats):,} Gaussians in {build_time_s:.1f} s; "
        f"IoU {iou:.3f}; {invalid_path_count} paths through walls",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(100, 105))
    seeds = parser.parse_args().seeds
    compile_kernels()
    for kind, num_gaussians, size_m in SCENES:
        for seed in seeds:
            measure_scene(kind, num_gaussians, size_m, seed)


if __name__ == "__main__":
    main()
