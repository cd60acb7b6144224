"""The `scenes` and `episodes` arguments of an env, which may be objects or paths."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wandersplat.datasets.config_keys import parse_dataset_keys
from wandersplat.datasets.generated import generate
from wandersplat.datasets.registry import find_all_scene_sources, infer_dataset_class
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.datasets.scene_file_adapter import AlignmentOptions
from wandersplat.navmesh import Body
from wandersplat.utils.errors import InputError

type PathLike = str | os.PathLike[str]
type ScenesLike = Scene | PathLike | Sequence[Scene | PathLike] | None
type EpisodesLike = Sequence[Episode] | PathLike | None


def load_scenes_and_episodes(
    scenes: ScenesLike, episodes: EpisodesLike, body: Body
) -> tuple[list[Scene], Sequence[Episode] | None]:
    """Load whichever arguments are paths.

    Args:
        scenes: One or more scenes or paths. The default is a generated apartment.
        episodes: Episodes, or the path of an episodes file, which also aligns the one path in `scenes`.
        body: The body for which the ground is built.

    Raises:
        InputError: If an argument has another type, or a file is missing or invalid.
    """
    if isinstance(episodes, str | os.PathLike):
        if not isinstance(scenes, str | os.PathLike):
            raise InputError("episodes is a path, so scenes must be one path. Otherwise pass load_episodes(...).")
        keys = {"env.scene": os.fspath(scenes), "env.episodes_json": os.fspath(episodes)}
        sources = find_all_scene_sources(*parse_dataset_keys(keys))
        file_episodes = [episode for source in sources for episode in source.episodes]
        return [source.load_scene(body) for source in sources], file_episodes
    if scenes is None:
        return [generate("flat", num_gaussians=200_000, size_m=(12, 10)).scene("flat", body)], episodes
    entries = scenes if isinstance(scenes, Sequence) and not isinstance(scenes, str) else [scenes]
    return [_load_scene(entry, body) for entry in entries], episodes


def _load_scene(scene: Any, body: Body) -> Scene:
    if isinstance(scene, Scene):
        return scene
    if not isinstance(scene, str | os.PathLike):
        raise InputError(f"scenes contains a {type(scene).__name__}; expected a Scene, or the path of one.")
    config_class: Any = infer_dataset_class({"scene": scene})
    adapter = config_class(scene=Path(scene)).create_adapter()
    return adapter.open_scene(None, AlignmentOptions(), body, include_splats=True)
