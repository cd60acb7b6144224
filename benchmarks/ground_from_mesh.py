"""Measure the time to build a ground from a mesh, and to expand one distance field over all of it.

python benchmarks/ground_from_mesh.py
"""

import time

import numpy as np

from wandersplat.datasets.generated import generate
from wandersplat.navmesh import Ground

# The kind and the size in metres of each scene. The first row includes the compilation of the kernels.
SCENES = [("flat", (6, 6)), ("flat", (20, 25)), ("street", (200, 30)), ("block", (200, 200))]
QUERY_POINT_COUNT = 1000  # Enough to force the field to expand over the whole ground.


def measure_scene(kind, size_m):
    vertices_m, triangles = generate(kind, num_gaussians=1, size_m=size_m).scanned_collider()
    start_s = time.perf_counter()
    ground = Ground.from_mesh(vertices_m, triangles)
    build_time_s = time.perf_counter() - start_s

    positions_m, nodes = ground.sample_points(np.random.default_rng(0), QUERY_POINT_COUNT)
    start_s = time.perf_counter()
    field = ground.get_distance_field(positions_m[0], nodes[0])
    field.get_distances(positions_m, nodes)
    field_time_ms = 1000 * (time.perf_counter() - start_s)
    print(
        f"{kind:6} {size_m[0]:3} x {size_m[1]:3} {len(triangles):11,} {ground.area_m2:10,.0f} {build_time_s:8.2f}"
        f" {field_time_ms:9.0f} {field.nbytes / 1e6:9.1f}"
    )


def main():
    print("scene              triangles  ground m²  build s  field ms  field MB")
    for kind, size_m in SCENES:
        measure_scene(kind, size_m)


if __name__ == "__main__":
    main()
