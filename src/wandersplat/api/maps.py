"""The Python API for exporting a map, importing an edited one, and converting episodes to an edited map."""

import hashlib
import math
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from wandersplat.api.map_yaml import YAML_SUFFIXES, ExportRecord, format_map_yaml, read_map_yaml
from wandersplat.api.scenes import PathLike
from wandersplat.datasets.instructions import InstructionGenerator
from wandersplat.datasets.scan.alignment import ScanAlignment
from wandersplat.datasets.scan.editor import ScanEditor
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.datasets.scene_paths import expand_path
from wandersplat.datasets.wanderland import read_episodes_file
from wandersplat.navmesh import Body
from wandersplat.navmesh.editing.edits import COORDINATE_DECIMALS, compute_edits_digest
from wandersplat.navmesh.editing.level_map import LevelMap
from wandersplat.navmesh.editing.level_surface import estimate_main_floor_z_m
from wandersplat.navmesh.editing.occupancy_image import create_occupancy_image, find_painted_cells
from wandersplat.runs.records import SkippedEpisode
from wandersplat.sim.tasks.episode_resolution import snap_and_resolve_episode
from wandersplat.splats.gaussians import ZERO_OFFSET
from wandersplat.utils.errors import InputError
from wandersplat.utils.owned_files import owned_path, validate_replaceable
from wandersplat.utils.polylines import compute_arc_lengths_m

IMAGE_SUFFIXES = (".pgm", ".png")
MAX_ENDPOINT_SHIFT_M = 0.5


@dataclass(frozen=True, kw_only=True)
class ExportedMap:
    """The result of `export_map`.

    Attributes:
        yaml_path: The YAML file.
        image_path: The image.
        floor_z_m: The height of the floor level that the image shows.
        level_map: That level.
    """

    yaml_path: Path
    image_path: Path
    floor_z_m: float
    level_map: LevelMap


@dataclass(frozen=True, kw_only=True)
class ImportedMap:
    """The result of `import_map`.

    Attributes:
        scene: The scan with its new edits. It is the given scene if they have not changed.
        image_path: The image that was read.
        blocked_area_m2: The area that is painted as blocked.
        freed_area_m2: The area that is painted as free.
    """

    scene: Scene
    image_path: Path
    blocked_area_m2: float
    freed_area_m2: float


@dataclass(frozen=True, kw_only=True)
class UpdatedEpisodes:
    """The result of `update_episodes`.

    Attributes:
        episodes: The episodes that are solvable on the new ground.
        rerouted_ids: Those among them that have a new reference path and a new instruction.
        dropped: The reason, by id, for each other episode.
    """

    episodes: list[Episode]
    rerouted_ids: list[int | str]
    dropped: dict[int | str, str]


def export_map(scene: Scene, path: PathLike, *, floor_z_m: float | None = None) -> ExportedMap:
    """Write one floor level as an image and a YAML file for ROS's map_server. Obstacles are not inflated.

    Args:
        scene: A scene of any kind.
        path: A `.yaml` file, which gets a PGM image beside it, or a `.pgm` or `.png` image, which gets a YAML file.
        floor_z_m: The height of the floor level. The default is the most frequent height of the main region.

    Raises:
        InputError: If the suffix is another one, there is no ground at that height, or a file would be replaced that
            has been edited or that Wandersplat did not write.
    """
    yaml_path, image_path = resolve_export_paths(path)
    if floor_z_m is None:
        floor_z_m = estimate_main_floor_z_m(scene.ground)
    level_map = LevelMap(scene.ground, floor_z_m)
    pixels = create_occupancy_image(level_map.compute_free_space(scene.body or Body(radius_m=0.0)))
    edits_digest = compute_edits_digest(scene.alignment.edits if scene.alignment else ())
    x_m, y_m = level_map.window.corner_m.round(COORDINATE_DECIMALS).tolist()
    record = ExportRecord(
        export_id=hashlib.sha256(pixels.tobytes() + f"{floor_z_m:.1f} {edits_digest}".encode()).hexdigest()[:12],
        frame=_describe_frame(scene.alignment) if scene.alignment else None,
        floor_z_m=float(floor_z_m),
        corner_m=(x_m, y_m),
        cell_m=level_map.window.cell_m,
        shape=level_map.window.shape,
        pixels=zlib.compress(pixels.tobytes()),
    )
    with owned_path(yaml_path) as temporary_yaml_path, owned_path(image_path) as temporary_image_path:
        Image.fromarray(pixels).save(temporary_image_path)
        temporary_yaml_path.write_text(format_map_yaml(image_path.name, record), encoding="utf-8")
    return ExportedMap(yaml_path=yaml_path, image_path=image_path, floor_z_m=floor_z_m, level_map=level_map)


def resolve_export_paths(path: PathLike) -> tuple[Path, Path]:
    """Return the YAML file and the image that `export_map` writes for `path`. It raises as that function does."""
    path = expand_path(path)
    if path.suffix.lower() in YAML_SUFFIXES:
        paths = (path, path.with_suffix(IMAGE_SUFFIXES[0]))
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        paths = (path.with_suffix(YAML_SUFFIXES[0]), path)
    else:
        raise InputError(f"The map's path is {path}, expected the suffix .yaml, .pgm or .png.")
    for output_path in paths:
        validate_replaceable(output_path)
    return paths


def import_map(scene: Scene, path: PathLike) -> ImportedMap:
    """Store what has been painted in an exported map as edits of a scan.

    Importing the same map again replaces the edits of the earlier import.

    Args:
        scene: The scan that the map was exported from, loaded without an episodes file.
        path: The YAML file, or an image whose YAML file is beside it with the same stem.

    Raises:
        InputError: If `scene` is not that scan, the image has been resized or is ambiguous, or no ground remains.
    """
    editor = ScanEditor(scene)
    path = expand_path(path)
    is_yaml = path.suffix.lower() in YAML_SUFFIXES
    yaml_path = path if is_yaml else _find_yaml_file(path)
    document, record, original_pixels = read_map_yaml(yaml_path)
    _validate_frame(yaml_path, record, editor.alignment)
    image_path = yaml_path.parent / document.image if is_yaml else path
    painted = find_painted_cells(image_path, original_pixels, negate=bool(document.negate))

    old_edits = editor.alignment.edits
    old_indices = [index for index, edit in enumerate(old_edits) if edit.source == record.export_id]
    first_index = min(old_indices, default=len(old_edits))
    level_map = LevelMap(editor.compute_ground(old_edits[:first_index]), record.floor_z_m)
    edits = [
        *old_edits[:first_index],
        *level_map.create_mask_edits("block", painted.is_blocked[::-1], record.window, record.export_id),
        *level_map.create_mask_edits("free", painted.is_freed[::-1], record.window, record.export_id),
        *(edit for edit in old_edits[first_index:] if edit.source != record.export_id),
    ]
    if tuple(edits) != old_edits:
        editor.set_edits(edits)
    return ImportedMap(
        scene=editor.scene,
        image_path=image_path,
        blocked_area_m2=np.count_nonzero(painted.is_blocked) * record.cell_m**2,
        freed_area_m2=np.count_nonzero(painted.is_freed) * record.cell_m**2,
    )


def update_episodes(path: PathLike, scene: Scene) -> UpdatedEpisodes:
    """Convert the episodes of a scan to its current scale and edits. `save_episodes` stores the result.

    Each start and goal keeps its position in the scan, and each geodesic distance is measured again. A reference path
    and its instruction are kept if the scale is unchanged and the path is still traversable.

    Args:
        path: An episodes file that was made for this scan.
        scene: The scan, loaded without an episodes file.

    Raises:
        InputError: If the file is invalid or was made for another scene, or none of its episodes is solvable.
    """
    _, old_episodes, old_alignment, _ = read_episodes_file(expand_path(path), scene.id)
    alignment = scene.alignment
    if alignment is None or old_alignment is None or old_alignment.gaussians not in (None, alignment.gaussians):
        raise InputError(f"{path} was not made for a scan with the Gaussians of {scene.id}. Pass that scan.")
    if old_alignment.objects or any(episode.object_category for episode in old_episodes):
        raise InputError(
            f"{path} has inserted objects or object goals, whose viewpoints depend on the ground. Sample new episodes."
        )
    instruction_generator = InstructionGenerator(scene.ground, [], body_radius_m=(scene.body or Body()).radius_m)
    result = UpdatedEpisodes(episodes=[], rerouted_ids=[], dropped={})
    for old_episode in old_episodes:
        episode = _transform_episode(old_episode, old_alignment, alignment)
        resolved = snap_and_resolve_episode(episode, scene, max_shift_m=MAX_ENDPOINT_SHIFT_M, faces_path=False)
        if isinstance(resolved, SkippedEpisode):
            result.dropped[episode.id] = resolved.reason
            continue
        shortest_path_m = resolved.field.trace_path(resolved.start_m, resolved.start_node)
        distance_m = float(compute_arc_lengths_m(shortest_path_m)[-1])
        if distance_m <= episode.goal_radius_m:
            result.dropped[episode.id] = "the start is within the goal radius"
            continue
        episode = replace(episode, start_m=resolved.start_m, goal_m=resolved.goal_m, geodesic_distance_m=distance_m)
        if resolved.route_accepted is False or (resolved.route_accepted and alignment.scale != old_alignment.scale):
            episode = replace(episode, reference_path_m=shortest_path_m)
            if episode.instruction:
                (episode,) = instruction_generator.add_instructions([episode])
            result.rerouted_ids.append(episode.id)
        result.episodes.append(episode)
    if not result.episodes:
        raise InputError(f"No episode of {path} is solvable on the current ground of {scene.id}. Sample new episodes.")
    return result


def _transform_episode(episode: Episode, source: ScanAlignment, target: ScanAlignment) -> Episode:
    rotation = target.rotation @ source.rotation.T
    offset = np.subtract(source.offset or ZERO_OFFSET, target.offset or ZERO_OFFSET)

    def transform_points(points_m: np.ndarray) -> np.ndarray:
        return target.scale * (points_m @ rotation.T / source.scale + target.rotation @ offset)

    def transform_heading(heading_rad: float) -> float:
        direction = rotation @ (math.cos(heading_rad), math.sin(heading_rad), 0)
        return math.atan2(direction[1], direction[0])

    return replace(
        episode,
        start_m=transform_points(episode.start_m),
        start_heading_rad=transform_heading(episode.start_heading_rad),
        goal_m=transform_points(episode.goal_m),
        goal_heading_rad=None if episode.goal_heading_rad is None else transform_heading(episode.goal_heading_rad),
        reference_path_m=None if episode.reference_path_m is None else transform_points(episode.reference_path_m),
        goal_points_m=None if episode.goal_points_m is None else transform_points(episode.goal_points_m),
    )


def _describe_frame(alignment: ScanAlignment) -> dict[str, list[float] | float | None]:
    return {"up": list(alignment.up), "scale": alignment.scale, "gaussians": alignment.gaussians}


def _validate_frame(yaml_path: Path, record: ExportRecord, alignment: ScanAlignment) -> None:
    for name, value in _describe_frame(alignment).items():
        exported = (record.frame or {}).get(name)
        exported_array = np.array(exported, float)  # None becomes NaN.
        array = np.array(value, float)
        if exported_array.shape != array.shape or not np.allclose(exported_array, array, 1e-9, 1e-9, equal_nan=True):
            raise InputError(
                f"{yaml_path} was exported with {name} {exported}, but this scan has {value}. Pass the scan and the "
                "options of the export, or export the map again."
            )


def _find_yaml_file(image_path: Path) -> Path:
    for suffix in YAML_SUFFIXES:
        if image_path.name and image_path.with_suffix(suffix).exists():
            return image_path.with_suffix(suffix)
    raise InputError(
        f"There is no {image_path.stem}.yaml beside {image_path}. Give the image the name of the exported map, or "
        "set `image` in the exported YAML file and import that."
    )
