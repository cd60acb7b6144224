"""`wandersplat episodes`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TypedDict

import numpy as np

from wandersplat.api import scenes
from wandersplat.cli.scenes import format_up_vector, load_scene_argument, validate_occupancy_body
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import SplitSamplingConfig, TaskSamplingConfig
from wandersplat.datasets.gn_matrix_adapter import GnMatrixDatasetConfig
from wandersplat.datasets.sampling import load_quality_mask
from wandersplat.datasets.scene import EPISODES_KEY, SCENE_KEY
from wandersplat.datasets.scene_file_adapter import AlignmentOptions


class SamplingArguments(TypedDict):
    """The arguments of `sample_episodes` that apply to both output formats."""

    count: int
    seed: int
    length_m: tuple[float, float]
    min_detour: float


def write_episodes_file(
    path: Path,
    options: AlignmentOptions,
    overrides: list[str],
    output_path: Path,
    sampling: SamplingArguments,
    *,
    goal_radius_m: float | None,
    labels_path: Path | None,
    objects_path: Path | None,
    categories: list[str],
    quality_mask: bool,
) -> None:
    """Sample episodes in one scene into a JSON file, and print the command that runs them."""
    scene, config = load_scene_argument(
        path,
        options,
        TaskSamplingConfig,
        overrides,
        include_splats=lambda config: config.simulation.task.samples_goals_from_splats,
        labels_path=labels_path,
        objects_path=objects_path,
    )
    episodes = scenes.sample_episodes(
        scene,
        goal_radius_m=goal_radius_m,
        quality_mask=quality_mask,
        categories=categories,
        simulation=config.simulation,
        **sampling,
    )
    scenes.save_episodes(output_path, episodes, scene)

    lengths_m = [episode.geodesic_distance_m or 0.0 for episode in episodes]
    length_range = f"{min(lengths_m):.1f} to {max(lengths_m):.1f} m"
    print(f"{len(episodes)} episodes of {length_range}, on {scene.ground.area_m2:,.0f} m² of ground")
    if category_counts := Counter(episode.object_category for episode in episodes if episode.object_category):
        print(f"Categories: {', '.join(f'{name} ({count})' for name, count in category_counts.most_common())}")
    if quality_mask and (quality := load_quality_mask(scene)) and quality.usable_fraction < 1:
        usable_area_m2 = quality.usable_fraction * scene.ground.area_m2
        print(f"They stay on the {usable_area_m2:,.0f} m² that have usable views; --no-quality-mask uses all of it")
    if scene.alignment:
        print(f"Up is {format_up_vector(np.array(scene.alignment.up))}, and the scale is {scene.alignment.scale:g}")
    # An episodes file among the overrides supplied only the alignment, and would replace the new file.
    other_overrides = [override for override in overrides if not override.lstrip("+").startswith(f"{EPISODES_KEY}=")]
    arguments = [f"{SCENE_KEY}={path}", f"{EPISODES_KEY}={output_path}", "policy=oracle", *other_overrides]
    print(f"Run them with: wandersplat benchmark {shlex.join(arguments)}")


def write_split_file(
    path: Path, options: AlignmentOptions, overrides: list[str], output_path: Path, sampling: SamplingArguments
) -> None:
    """Sample episodes in InteriorGS scenes into a GN-Matrix split, and print the command that runs them."""
    config = resolve_config(SplitSamplingConfig, overrides, default_preset=GnMatrixDatasetConfig.preset).config
    body = config.simulation.robot.body
    scene_directories = scenes.find_interiorgs_scenes(path)
    options.validate_unused(path)
    validate_occupancy_body(config.simulation.robot, path)
    episode_count = scenes.create_split(output_path, scene_directories, body=body, **sampling)

    print(f"{episode_count} episodes in {len(scene_directories)} scenes")
    arguments = [f"dataset.split={output_path}", f"dataset.scenes_dir={scene_directories[0].parent}", *overrides]
    print(f"Run them with: wandersplat evaluate --policy oracle {shlex.join(arguments)}")
