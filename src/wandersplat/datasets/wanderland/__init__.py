"""Readers and writers for Wanderland's `scene.usdz` and `episodes.json`."""

from wandersplat.datasets.wanderland.episodes import load_episodes, read_episodes_file
from wandersplat.datasets.wanderland.episodes_writer import write_episodes
from wandersplat.datasets.wanderland.frames import DATASET_TO_WORLD, WORLD_TO_DATASET
from wandersplat.datasets.wanderland.paths import get_default_scene_paths
from wandersplat.datasets.wanderland.scene import load_collider, load_scene
from wandersplat.datasets.wanderland.scene_writer import write_scene

__all__ = [
    "DATASET_TO_WORLD",
    "WORLD_TO_DATASET",
    "get_default_scene_paths",
    "load_collider",
    "load_episodes",
    "load_scene",
    "read_episodes_file",
    "write_episodes",
    "write_scene",
]
