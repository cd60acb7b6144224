"""Selection of a dataset's scenes and episodes."""

import hashlib
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from wandersplat.datasets.scene import SceneSource
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.file_formats import read_text
from wandersplat.utils.storage import atomic_path

END_OF_DATASET = -1


@dataclass(frozen=True, kw_only=True)
class SelectionConfig:
    """Selects scenes and episodes of any dataset.

    Attributes:
        scene_ids: Ids of the selected scenes. If empty and without `scene_list`, the dataset decides.
        scene_list: A text file with one scene id per line, instead of `scene_ids`.
        start_idx: Index of the first episode, counted through all scenes in the dataset's order.
        end_idx: Index after the last episode, or -1 for the end of the dataset.
        subset: Number of episodes to sample from that range, or None for all.
        subset_seed: Seed of that sample.
    """

    scene_ids: tuple[str, ...] = ()
    scene_list: Path | None = None
    start_idx: Annotated[int, Meta(ge=0)] = 0
    end_idx: int = END_OF_DATASET
    subset: Annotated[int, Meta(ge=1)] | None = None
    subset_seed: int = 0

    def __post_init__(self) -> None:
        validate_config(self, "dataset")
        if self.scene_ids and self.scene_list:
            raise InputError("Both scene_id and scene_list are set. Remove one.")
        if self.end_idx != END_OF_DATASET and self.end_idx <= self.start_idx:
            raise InputError(
                f"The episode range is empty: dataset.start_idx is {self.start_idx} and dataset.end_idx is "
                f"{self.end_idx}. Set end_idx above start_idx, or to -1 for all remaining episodes."
            )

    @property
    def end_index(self) -> int | None:
        """`end_idx` as the end of a slice."""
        return None if self.end_idx == END_OF_DATASET else self.end_idx

    def read_scene_ids(self) -> list[str]:
        """Return the selected scene ids without duplicates, from `scene_list` if it is set.

        Raises:
            InputError: If `scene_list` is unreadable or empty.
        """
        return read_scene_list(self.scene_list) if self.scene_list else list(dict.fromkeys(self.scene_ids))


def read_scene_list(path: Path) -> list[str]:
    """Read one scene id per line. Blank lines, comments after `#` and duplicates are omitted.

    Raises:
        InputError: If the file is unreadable or contains no id.
    """
    lines = [line.partition("#")[0].strip() for line in read_text(path).splitlines()]
    scene_ids = list(dict.fromkeys(line for line in lines if line))
    if not scene_ids:
        raise InputError(f"{path}: the scene list is empty. Write one scene id per line.")
    return scene_ids


def write_scene_lists(path: Path, scene_ids: Sequence[str], test_fraction: float | None = None, seed: int = 0) -> None:
    """Write a scene list and, optionally, a train and test split of it.

    Args:
        path: The list. The split is written beside it, with `.train` and `.test` before the suffix.
        scene_ids: The ids, in the order to write.
        test_fraction: Fraction of the scenes in the test list, or None for no split.
        seed: Seed of the split.

    Raises:
        InputError: If one of the files exists with other content. Nothing is written then.
    """
    ids_by_path = {path: list(scene_ids)}
    if test_fraction is not None:
        test_count = round(test_fraction * len(scene_ids))
        test_ids = set(shuffle_deterministically(scene_ids, seed)[:test_count])
        train_path = path.with_suffix(f".train{path.suffix}")
        test_path = path.with_suffix(f".test{path.suffix}")
        ids_by_path[train_path] = [scene_id for scene_id in scene_ids if scene_id not in test_ids]
        ids_by_path[test_path] = [scene_id for scene_id in scene_ids if scene_id in test_ids]
    contents = {list_path: "".join(f"{name}\n" for name in ids).encode() for list_path, ids in ids_by_path.items()}
    for list_path, content in contents.items():
        if list_path.exists() and not (list_path.is_file() and list_path.read_bytes() == content):
            raise InputError(f"{list_path} exists and has other content. Delete it, or choose another --write-list.")
    for list_path, content in contents.items():
        if not list_path.exists():
            with atomic_path(list_path) as temporary_path:
                temporary_path.write_bytes(content)


def select_episode_range(sources: Sequence[SceneSource], start: int, end: int | None) -> list[SceneSource]:
    """Select the episodes with indices from `start` up to `end` (exclusive), counted through all sources.

    Sources without a selected episode are omitted.
    """
    selected_sources = []
    first_index = 0
    for source in sources:
        local_start = max(start - first_index, 0)
        local_end = None if end is None else max(end - first_index, 0)
        episodes = source.episodes[local_start:local_end]
        if episodes:
            selected_sources.append(replace(source, episodes=episodes))
        first_index += len(source.episodes)
    return selected_sources


def shuffle_deterministically(names: Sequence[str], seed: int) -> list[str]:
    """Shuffle `names` identically on every machine. Adding names preserves the relative order of the others."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())


def select_episode_subset(sources: Sequence[SceneSource], count: int, seed: int) -> list[SceneSource]:
    """Sample `count` episodes. With the same seed, a larger subset contains every smaller one."""
    keys_by_name = {
        f"{source.scene_id}/{episode.id}": (source.scene_id, str(episode.id))
        for source in sources
        for episode in source.episodes
    }
    selected_names = shuffle_deterministically(list(keys_by_name), seed)[:count]
    return select_episodes_by_key(sources, {keys_by_name[name] for name in selected_names})


def select_episodes_by_key(sources: Sequence[SceneSource], keys: Container[tuple[str, str]]) -> list[SceneSource]:
    """Select the episodes whose (scene id, episode id as text) is in `keys`, omitting sources that have none."""
    selected_sources = []
    for source in sources:
        episodes = [episode for episode in source.episodes if (source.scene_id, str(episode.id)) in keys]
        if episodes:
            selected_sources.append(replace(source, episodes=episodes))
    return selected_sources
