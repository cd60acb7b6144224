"""Interpretation of the path that a user gives for one scene."""

import os
from pathlib import Path

from wandersplat.utils.errors import InputError

LABELS_NAME = "labels.json"
OCCUPANCY_METADATA_NAME = "occupancy.json"
_SCENE_FILE_NAMES = ("scene.usdz", "lod-meta.json", "meta.json")
_GENERIC_STEMS = ("scene", "meta", "lod-meta", "point_cloud", "splat", "3dgs")


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this keeps the name of an unknown user instead of raising."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_interiorgs_directory(path: Path) -> bool:
    """Return whether `path` is the directory of one InteriorGS scene."""
    return os.path.exists(path / OCCUPANCY_METADATA_NAME)  # noqa: PTH110 (`Path.exists` raises on Python 3.12)


def resolve_scene_path(path: str | os.PathLike[str]) -> Path:
    """Replace a directory by the `scene.usdz` or unzipped SOG in it. Files and InteriorGS directories are kept.

    Raises:
        InputError: If `path` is a directory that contains no scene.
    """
    path = expand_path(path)
    if not path.is_dir() or is_interiorgs_directory(path):
        return path
    for name in _SCENE_FILE_NAMES:
        if (path / name).exists():
            return path / name
    raise InputError(
        f"{path} is a directory without {', '.join(_SCENE_FILE_NAMES)} or {OCCUPANCY_METADATA_NAME}. "
        "Pass the path of the scene file."
    )


def infer_scene_id(path: Path) -> str:
    """Return the default id of a scene: its file's stem or, if that is generic, its directory's name."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow symbolic links)
    name = path.name if path.is_dir() else path.stem
    if name.lower() in _GENERIC_STEMS and path.parent.name:
        return path.parent.name
    return name


def find_labels_file(scene_path: Path) -> Path | None:
    """Return the absolute path of the `labels.json` in `scene_path`, if that is a directory that has one."""
    labels_path = expand_path(scene_path) / LABELS_NAME
    return labels_path.absolute() if labels_path.is_file() else None
