"""Small datasets of every type, written to disk."""

import io
import json
from functools import cache

import numpy as np
from PIL import Image

from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate
from wandersplat.datasets.gn_matrix import writer
from wandersplat.datasets.scene import Episode
from wandersplat.datasets.splat_transforms import rotate_splats
from wandersplat.splats import save_ply

INTERIORGS_SCENE_IDS = ("0001_839920", "0002_839921")


@cache
def generate_apartment():
    return generate("flat", seed=5, num_gaussians=40_000, size_m=(9, 8), sh_degree=0)


def create_episodes(scene_id, count):
    start_m = np.zeros(3)
    return [Episode(index, scene_id, start_m, 0.0, np.array([index + 1.0, 0, 0]), 0.5) for index in range(count)]


def write_wanderland_scene(directory, episode_count=3):
    apartment = generate_apartment()
    wanderland.write_scene(directory / "scene.usdz", apartment.splats, apartment.vertices_m, apartment.triangles)
    wanderland.write_episodes(directory / "episodes.json", create_episodes(directory.name, episode_count))
    return directory


def write_scan(path):
    """Write the apartment's Gaussians with -Y up."""
    save_ply(path, rotate_splats(generate_apartment().splats, wanderland.WORLD_TO_DATASET[:3, :3]))
    return path


def write_gn_matrix_dataset(directory):
    """Write `scenes/ID/` for two scenes, and `split.parquet` with two episodes of each."""
    rows = []
    for scene_id in INTERIORGS_SCENE_IDS:
        writer.write_scene(directory / "scenes" / scene_id, generate_apartment())
        rows += writer.sample_rows(directory / "scenes" / scene_id, count=2)
    writer.write_split(directory / "split.parquet", rows)
    return directory


def write_loose_sog(directory):
    """Write a version 1 SOG of four Gaussians, and return the path of its `meta.json`."""
    directory.mkdir(parents=True, exist_ok=True)
    image_names = {"means": ["low.png", "high.png"], "scales": ["s.png"], "quats": ["q.png"], "sh0": ["c.png"]}
    metadata = {}
    for attribute, names in image_names.items():
        channel_count = 4 if attribute == "sh0" else 3
        metadata[attribute] = {"shape": [4, 3], "mins": [0] * channel_count, "maxs": [1] * channel_count}
        metadata[attribute]["files"] = names
        for name in names:
            buffer = io.BytesIO()
            Image.new("RGBA", (2, 2), (128, 128, 128, 255)).save(buffer, "PNG")
            (directory / name).write_bytes(buffer.getvalue())
    (directory / "meta.json").write_text(json.dumps(metadata))
    return directory / "meta.json"
