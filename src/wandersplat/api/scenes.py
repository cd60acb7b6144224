"""The Python API for scenes and episodes."""

import filecmp
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from wandersplat.datasets import sampling, wanderland
from wandersplat.datasets.instructions import InstructionGenerator
from wandersplat.datasets.objects import list_objects, read_scene_labels
from wandersplat.datasets.registry import DEFAULT_DATASET_TYPE, DatasetConfig, infer_dataset_class
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.inserted_objects import parse_objects
from wandersplat.datasets.scan_adapter import ScanDatasetConfig
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.datasets.scene_file_adapter import AlignmentOptions, SceneFileDatasetConfig
from wandersplat.datasets.scene_paths import OCCUPANCY_METADATA_NAME, expand_path, is_interiorgs_directory
from wandersplat.navmesh import Body
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.robot_files import RobotLike, load_robot
from wandersplat.utils.config_parser import parse_config
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import atomic_path, read_json_file

DEFAULT_GOAL_RADIUS_M = 0.5

type PathLike = str | os.PathLike[str]


def load_scene(
    path: PathLike,
    *,
    up: str | Sequence[float] | None = None,
    scale: float | None = None,
    level: bool = True,
    ground_plane_m: float | None = None,
    mesh: PathLike | None = None,
    lod: int | None = None,
    body: Body | Mapping[str, float] | None = None,
    robot: RobotLike | None = None,
    scene_id: str | None = None,
    episodes_json: PathLike | None = None,
    labels: PathLike | None = None,
    objects: PathLike | Sequence[Mapping[str, Any]] | None = None,
    include_splats: bool = True,
) -> Scene:
    """Load a scene of any kind, and build its ground.

    A Wanderland `scene.usdz` and an InteriorGS directory define their own frame and ground. Any other file of
    Gaussians is a scan, which `up`, `scale`, `level`, `ground_plane_m` and `mesh` align.

    Args:
        path: A file of Gaussians in any supported format, a `scene.usdz`, a directory that contains one of those, or
            an InteriorGS directory.
        up: The up direction in the file's axes: `"+z"`, `"-y"` and so on, or three numbers. The default is the axis
            that the floor indicates.
        scale: Metres per unit of the file. The default is 1.
        level: Whether to correct a tilt of up to 20 degrees.
        ground_plane_m: Height in metres of a horizontal floor that replaces the floor in the Gaussians.
        mesh: A mesh file, in the scan's axes and units, from which to build the ground.
        lod: The level of detail of a streamed SOG, where 0 is the finest. The default is the finest.
        body: The robot's body, or a mapping of its fields, such as `{"radius_m": 0.3}`. The default is `Body()`.
        robot: The name of a robot, the path of its file, or a `RobotConfig`. `body` then modifies that robot's body.
        scene_id: Name of the scene in results. The default is the id in `episodes_json`, or else the file's name.
        episodes_json: An episodes file whose stored alignment is used instead of the six options above.
        labels: A file of labelled objects, in the format of InteriorGS's `labels.json`, for instructions, object goals
            and semantic images. The default is the `labels.json` of a scene that is given as a directory.
        objects: Objects to insert into a scan: a list of mappings with the fields of `InsertedObject`, or a JSON file
            that holds one.
        include_splats: If false, the Gaussians may be omitted, which suffices for sampling point goals.

    Returns:
        The scene. `scene.body` is its body, and `scene.origin` holds its files and alignment.

    Raises:
        InputError: If a file is missing or invalid, nothing is walkable, an option does not apply to this kind of
            scene, or `up` is omitted and the Gaussians do not determine it.
    """
    config = _create_dataset_config(path, episodes_json)
    options = AlignmentOptions(up=up, scale=scale, level=level, ground_plane_m=ground_plane_m, mesh=mesh, lod=lod)
    robot_body = None if robot is None else load_robot(robot).body
    parsed_body = parse_config(Body, {} if body is None else body, base=robot_body, prefix="body")
    scene = config.create_adapter().open_scene(scene_id, options, parsed_body, include_splats=include_splats)
    if labels:
        scene = scene.attach_labels(read_scene_labels(scene, expand_path(labels)))
    return _insert_objects(scene, objects) if objects else scene


def sample_episodes(
    scene: Scene,
    *,
    count: int = 100,
    seed: int = 0,
    length_m: tuple[float, float] = (3.0, 30.0),
    min_detour: float = 1.0,
    goal_radius_m: float | None = None,
    labels: PathLike | None = None,
    quality_mask: bool = True,
    task: str | None = None,
    categories: Iterable[str] = (),
    simulation: SimulationConfig | None = None,
) -> list[Episode]:
    """Sample solvable episodes, each with its shortest path as the reference path and with an instruction.

    Args:
        scene: The scene.
        count: Number of episodes. With the same seed, a larger count begins with the same episodes.
        seed: Seed of the sample.
        length_m: Minimum and maximum geodesic distance from start to goal, in metres.
        min_detour: Minimum ratio of the geodesic distance to the straight-line distance.
        goal_radius_m: Geodesic distance to the goal within which an episode succeeds. The default is 0.5.
        labels: A file of objects that replaces the scene's labels in this call. See `load_scene`.
        quality_mask: Whether the starts, goals and paths in a scan stay where its views are usable.
        task: The task whose goals to sample, such as `object_goal`. The default is that of `simulation`.
        categories: The categories of object goals. The default is all that the scene has.
        simulation: Supplies the camera for which goals must be recognisable or visible.

    Returns:
        The episodes, with ids from 0. Their points are on the ground.

    Raises:
        InputError: If an argument is out of range, `labels` is invalid, or the scene has no such paths.
    """
    if labels:
        scene = scene.attach_labels(read_scene_labels(scene, expand_path(labels)))
    simulation = (simulation or SimulationConfig()).apply_overrides({"task": task} if task else {})
    task_radius_m = simulation.task.goal_radius_m
    if task_radius_m is not None and goal_radius_m is not None:
        raise InputError(f"The goal radius is set to {goal_radius_m}, but task={simulation.task.type} defines its own.")
    landmarks = list_objects(scene)
    episodes = sampling.sample_episodes(
        scene,
        count=count,
        seed=seed,
        goal_radius_m=(task_radius_m or DEFAULT_GOAL_RADIUS_M) if goal_radius_m is None else goal_radius_m,
        length_m=length_m,
        min_detour=min_detour,
        quality_mask=quality_mask,
        categories=(categories,) if isinstance(categories, str) else tuple(categories),
        create_goal_sampler=simulation.create_goal_sampler,
    )
    body = scene.body or Body()
    return InstructionGenerator(scene.ground, landmarks, body_radius_m=body.radius_m).add_instructions(episodes)


def save_episodes(path: PathLike, episodes: Iterable[Episode], scene: Scene, *, overwrite: bool = False) -> None:
    """Write an episodes file for `wandersplat benchmark env.episodes_json=PATH`.

    Args:
        path: The file to write, atomically.
        episodes: Episodes of `scene`.
        scene: Their scene. If it is a scan, the file stores its alignment. It also stores `scene.labels`.
        overwrite: Whether to replace a file that has other content. Published scores may depend on that content.

    Raises:
        InputError: If the file exists with other content, or an episode belongs to another scene or is invalid.
    """
    episodes = list(episodes)
    for episode in episodes:
        if episode.scene_id != scene.id:
            raise InputError(
                f"Episode {episode.id} belongs to scene {episode.scene_id}, but the scene's id is {scene.id}. "
                "Pass the scene in which the episodes were sampled."
            )
    with _create_episode_file(path, overwrite=overwrite) as temporary_path:
        wanderland.write_episodes(temporary_path, episodes, scene.alignment, labels=scene.labels)


def load_episodes(path: PathLike, scene: Scene) -> list[Episode]:
    """Read the episodes of `scene` from an episodes file, exactly as `wandersplat benchmark` reads them.

    Args:
        path: A file from `save_episodes`, from `wandersplat episodes` or from Wanderland.
        scene: The scene. In a file that covers several scenes, its id selects the episodes.

    Returns:
        The episodes, in the file's order and the world frame.

    Raises:
        InputError: If the file is invalid, or stores another alignment than the scene has.
    """
    episodes_file = wanderland.read_episodes_file(expand_path(path), scene.id)
    if scene.origin:
        _validate_alignment(path, episodes_file.alignment, scene)
    return episodes_file.episodes


def find_interiorgs_scenes(path: PathLike) -> list[Path]:
    """Return `path` as an absolute path if it is an InteriorGS scene, or else the scenes in it, sorted by name.

    Raises:
        InputError: If there is no scene.
    """
    directory = Path(os.path.abspath(expand_path(path)))  # noqa: PTH100 (`resolve` would follow symbolic links)
    if is_interiorgs_directory(directory):
        return [directory]
    scene_directories = [file.parent for file in sorted(directory.glob(f"*/{OCCUPANCY_METADATA_NAME}"))]
    if not scene_directories:
        raise InputError(
            f"{path} has no {OCCUPANCY_METADATA_NAME}, and a .parquet split needs InteriorGS scenes. "
            "Pass an InteriorGS directory, or write a .json file."
        )
    return scene_directories


def create_split(
    path: PathLike,
    scene_directories: Sequence[Path],
    *,
    count: int,
    seed: int,
    length_m: tuple[float, float],
    min_detour: float,
    body: Body,
) -> int:
    """Sample episodes in InteriorGS scenes, and write them as a GN-Matrix split.

    Args:
        path: The Parquet file to write.
        scene_directories: The scenes.
        count: Number of episodes per scene. This and the next three arguments are those of `sample_episodes`.
        seed: Seed of each scene's sample.
        length_m: Minimum and maximum geodesic distance from start to goal.
        min_detour: Minimum ratio of the geodesic distance to the straight-line distance.
        body: The robot's body.

    Returns:
        The total number of episodes.

    Raises:
        InputError: If a scene is invalid or has no such paths, or the file exists with other content.
    """
    from wandersplat.datasets.gn_matrix import writer

    rows = []
    for directory in scene_directories:
        rows += writer.sample_rows(
            directory, count=count, seed=seed, length_m=length_m, min_detour=min_detour, body=body
        )
    with _create_episode_file(path, overwrite=False) as temporary_path:
        writer.write_split(temporary_path, rows)
    return len(rows)


def store_run_episodes(path: Path, episodes: Iterable[Episode], scene: Scene) -> None:
    """Add episodes that were passed in memory to an episodes file of a run, from which reports read them again.

    Args:
        path: The file in the run directory. Its episodes with other ids are kept.
        episodes: Episodes of `scene`. Their reference paths are stored unchanged, so that their digests match.
        scene: Their scene.
    """
    stored_episodes = wanderland.load_episodes(path, scene_id=scene.id) if path.exists() else []
    episodes_by_id = {str(episode.id): replace(episode, scene_id=scene.id) for episode in (*stored_episodes, *episodes)}
    wanderland.write_episodes(
        path, episodes_by_id.values(), scene.alignment, interpolate_paths=False, labels=scene.labels
    )


def get_dataset_class(scene: Scene | PathLike) -> type[DatasetConfig]:
    """Return the config class of a loaded scene or a scene path, for its `preset` and `result_format`."""
    if not isinstance(scene, Scene):
        return infer_dataset_class({"scene": scene})
    return DatasetConfig.registry.get_class(scene.origin.dataset_type if scene.origin else DEFAULT_DATASET_TYPE)


def _create_dataset_config(path: PathLike, episodes_json: PathLike | None) -> SceneFileDatasetConfig:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is a {type(path).__name__}. Pass the path of a scene file or directory.")
    config_class: Any = get_dataset_class(path)
    return config_class(scene=Path(path), episodes_json=Path(episodes_json) if episodes_json else None)


def _insert_objects(scene: Scene, objects: PathLike | Sequence[Mapping[str, Any]]) -> Scene:
    from wandersplat.datasets.scan.object_insertion import ObjectInserter

    origin = scene.origin
    if origin is None or origin.alignment is None:
        raise InputError(f"objects is set, but scene {scene.id} is not a scan. Use labels to name its own objects.")
    if origin.alignment.objects:
        raise InputError("objects is set, but the episodes file already stores objects. Remove one of the two.")
    if isinstance(objects, str | os.PathLike):
        path = expand_path(objects)
        values = read_json_file(path)
        if values is None:
            raise InputError(f"The objects file {objects} does not exist.")
        try:
            requested = parse_objects(values, path.parent)
        except InputError as error:
            raise InputError(f"{objects}: {error}.") from None
    else:
        requested = parse_objects(msgspec.to_builtins(objects, enc_hook=_convert_to_builtin), Path())
    inserter = ObjectInserter(scene)
    alignment = replace(origin.alignment, objects=inserter.place_objects(requested))
    adapter = ScanDatasetConfig(scene=origin.path).create_adapter()
    origin = replace(origin, alignment=alignment, files=adapter.list_scene_files(origin.path, alignment))
    return inserter.create_scene(alignment.objects).attach_origin(origin)


def _convert_to_builtin(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _validate_alignment(path: PathLike, stored: ScanAlignment | None, scene: Scene) -> None:
    actual = scene.alignment
    if stored is None and actual is None:
        return
    if stored is None:
        raise InputError(
            f'{path} has no "scan" key, so it was not made for the scan {scene.id}. '
            "Pass the episodes file of this scene."
        )
    if actual is None or stored.key != actual.key or _resolve_mesh_path(stored) != _resolve_mesh_path(actual):
        raise InputError(
            f"{path} stores another alignment than scene {scene.id} was loaded with. "
            f'Load the scene with load_scene(..., episodes_json="{path}").'
        )
    gaussian_count = actual.gaussians if actual.objects else len(scene.splats)
    if stored.gaussians not in (None, gaussian_count):
        raise InputError(
            f"{path} was made for a scan of {stored.gaussians} Gaussians, but scene {scene.id} has "
            f"{gaussian_count}. Pass the episodes file of this scene."
        )


def _resolve_mesh_path(alignment: ScanAlignment) -> Path | None:
    return alignment.mesh.resolve() if alignment.mesh else None


@contextmanager
def _create_episode_file(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, unless `path` exists with other content."""
    output_path = expand_path(path)
    with atomic_path(output_path) as temporary_path:
        yield temporary_path
        if not overwrite and output_path.exists() and not filecmp.cmp(temporary_path, output_path, shallow=False):
            raise InputError(f"{path} exists and has other content. Delete it, or choose another output path.")
