"""Default locations of Wanderland's files."""

import os
from pathlib import Path

MISSING_FILE_ADVICE = (
    "Check the path, or run `wandersplat download`, which writes to data/wanderland/ID/ or $WANDERLAND_DATA/ID/."
)


def get_data_directory() -> Path:
    """Return `$WANDERLAND_DATA`, or `data/wanderland` in the working directory."""
    return Path(os.environ.get("WANDERLAND_DATA") or "data/wanderland")


def get_default_scene_paths(scene_id: str) -> tuple[Path, Path]:
    """Return the default paths of a scene's `scene.usdz` and `episodes.json`, whether or not they exist."""
    scene_directory = get_data_directory() / scene_id
    return scene_directory / "scene.usdz", scene_directory / "episodes.json"
