"""Write an input of every_command.py into the working directory.

python benchmarks/inputs.py KIND SIZE
"""

import argparse
import gzip
import io
import json
import math
import struct
import sys
import zipfile
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image
from whole_runs import write_gn_bench_data

from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate
from wandersplat.datasets.sampling import sample_episodes
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.serialization import SerializedEpisode
from wandersplat.splats import save_ply
from wandersplat.splats.ply_writer import write_compressed_ply

SEED = 77  # No parameter was tuned on it.
GAUSSIANS_PER_M2 = 3000  # The density of a real apartment scan.
ASPECT_RATIO = 1.25
MIN_WIDTH_M = 5
SPZ_BYTES_PER_GAUSSIAN = 65  # In version 3, with SH degree 3.
EPISODES_PER_SPLIT_SCENE = 10


def generate_apartment(num_gaussians):
    width_m = max(math.sqrt(num_gaussians / GAUSSIANS_PER_M2 / ASPECT_RATIO), MIN_WIDTH_M)
    return generate("flat", seed=SEED, num_gaussians=num_gaussians, size_m=(width_m, ASPECT_RATIO * width_m))


def write_splat_file(splats):
    quaternion_bytes = np.clip(splats.quats * 128 + 128, 0, 255).astype(np.uint8)
    colour_bytes = quaternion_bytes  # Any four bytes are a valid colour.
    columns = [splats.means.view(np.uint8), splats.scales.view(np.uint8), colour_bytes, quaternion_bytes]
    np.hstack(columns).tofile("scan.splat")


def write_random_spz_file(num_gaussians, rng):
    version = 3
    sh_degree = 3
    fractional_bits = 12
    header = struct.pack("<4sIIBBBB", b"NGSP", version, num_gaussians, sh_degree, fractional_bits, 0, 0)
    payload = rng.integers(32, size=SPZ_BYTES_PER_GAUSSIAN * num_gaussians, dtype=np.uint8).tobytes()
    Path("scan.spz").write_bytes(gzip.compress(header + payload, compresslevel=1))


def encode_random_webp(height, width, rng):
    buffer = io.BytesIO()
    pixels = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(buffer, "WEBP", lossless=True, method=0)
    return buffer.getvalue()


def write_random_sog_file(num_gaussians, rng):
    """Write a SOG archive in which one random image supplies every per-Gaussian attribute."""
    codebook = np.linspace(-5, 0, 256).tolist()
    metadata = {
        "version": 2,
        "count": num_gaussians,
        "means": {"mins": [-3, -3, -3], "maxs": [3, 3, 3], "files": ["attributes", "attributes"]},
        "quats": {"files": ["attributes"]},
        "scales": {"codebook": codebook, "files": ["attributes"]},
        "sh0": {"codebook": codebook, "files": ["attributes"]},
        "shN": {"codebook": codebook, "files": ["palette", "attributes"]},
    }
    side_px = math.isqrt(num_gaussians) + 1
    with zipfile.ZipFile("scan.sog", "w") as archive:
        archive.writestr("meta.json", json.dumps(metadata))
        archive.writestr("attributes", encode_random_webp(side_px, side_px, rng))
        archive.writestr("palette", encode_random_webp(1024, 960, rng))


def write_scan_files(num_gaussians):
    """Write a scene in every splat format, with its collider and its occupancy grid."""
    generated = generate_apartment(num_gaussians)
    save_ply("scan.ply", generated.splats)
    write_compressed_ply(Path("compressed.ply"), generated.splats)
    vertices_m, triangles = generated.scanned_collider()
    wanderland.write_scene("scene.usdz", generated.splats, vertices_m, triangles)
    np.savez("mesh.npz", vertices_m=vertices_m, triangles=triangles)
    is_walkable, _ = generated.scene("flat").ground.get_walkable_mask(0)
    np.save("free.npy", is_walkable)
    print(f"{num_gaussians:,} Gaussians and {len(triangles):,} triangles", file=sys.stderr)

    # The library has no writers for these formats. Arbitrary bytes are valid in them, and cost the same to decode.
    rng = np.random.default_rng(SEED)
    write_splat_file(generated.splats)
    write_random_spz_file(num_gaussians, rng)
    write_random_sog_file(num_gaussians, rng)


def write_wanderland_scene(episode_count):
    generated = generate_apartment(400_000)
    usd_path, episodes_path = wanderland.get_default_scene_paths("flat")
    wanderland.write_scene(usd_path, generated.splats, generated.vertices_m, generated.triangles)
    wanderland.write_episodes(episodes_path, sample_episodes(generated.scene("flat"), count=episode_count, seed=SEED))


def write_gn_bench_split(episode_count):
    write_gn_bench_data(
        Path.cwd(),
        scene_count=math.ceil(episode_count / EPISODES_PER_SPLIT_SCENE),
        episodes_per_scene=min(episode_count, EPISODES_PER_SPLIT_SCENE),
        num_gaussians=200_000,
    )


def replicate_run_records(episode_count):
    """Extend the run directory `run` to `episode_count` episodes, by copying its one scene under new ids."""
    directory = RunDirectory("run")
    episodes = list(directory.iter_episodes("flat", include_records=True))
    locations = directory.read_locations("flat")
    manifest = directory.read_manifest()
    for copy_index in range(1, episode_count // len(episodes)):
        scene_id = f"s{copy_index}"
        manifest[scene_id] = manifest["flat"]
        directory.write_locations(scene_id, locations)
        for episode in episodes:
            summary = msgspec.structs.replace(episode.summary, scene_id=scene_id)
            directory.write_episode(SerializedEpisode(summary, episode.record_json))
    directory.write_manifest(manifest)


WRITERS = {
    "scan": write_scan_files,
    "flat": write_wanderland_scene,
    "split": write_gn_bench_split,
    "widen": replicate_run_records,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=WRITERS)
    parser.add_argument("size", type=int, help="the number of Gaussians for `scan`, and otherwise of episodes")
    arguments = parser.parse_args()
    WRITERS[arguments.kind](arguments.size)


if __name__ == "__main__":
    main()
