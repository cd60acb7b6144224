"""The implementation of `map`."""

from pathlib import Path

import numpy as np

from wandersplat.api import maps
from wandersplat.api.scenes import save_episodes
from wandersplat.cli.scenes import load_scene_argument
from wandersplat.configs.schema import EpisodeSamplingConfig, SceneConfig
from wandersplat.datasets.scan.editor import ScanEditor
from wandersplat.datasets.scene import Scene
from wandersplat.datasets.scene_file_adapter import AlignmentOptions
from wandersplat.utils.errors import InputError, escape_control_characters
from wandersplat.utils.owned_files import owned_path

MAX_LISTED_EPISODES = 10


def run_map_export(
    path: Path,
    options: AlignmentOptions,
    overrides: list[str],
    output_path: Path | None,
    *,
    floor_z_m: float | None,
    include_photo: bool,
) -> None:
    """Write a scene's map, and print how to edit it."""
    if output_path:
        maps.resolve_export_paths(output_path)  # An invalid path should fail before a large scene is loaded.
    scene, config = load_scene_argument(path, options, SceneConfig, overrides, include_splats=include_photo)
    exported = maps.export_map(scene, output_path or f"{scene.id}_map.yaml", floor_z_m=floor_z_m)
    window = exported.level_map.window
    print(
        f"{exported.yaml_path} and {exported.image_path} hold the floor level at {exported.floor_z_m:z.2f} m, in "
        f"{window.shape[1]} x {window.shape[0]} pixels of {window.cell_m:g} m."
    )
    if include_photo:
        print(f"{_write_photo(scene, config, exported)} shows the same rectangle from above.")
    if scene.alignment:
        print("Paint obstacles black and floor white, at their true size, and then import the image with --import.")


def run_map_import(path: Path, options: AlignmentOptions, overrides: list[str], map_path: Path) -> None:
    """Store the edits in an exported map, and print their effect."""
    scene, _ = load_scene_argument(path, options, EpisodeSamplingConfig, overrides, include_splats=False)
    imported = maps.import_map(scene, map_path)
    areas = f"{imported.blocked_area_m2:,.2f} m² painted as blocked and {imported.freed_area_m2:,.2f} m² as free"
    print(f"{imported.image_path} has {areas}.")
    if imported.scene is scene:
        print("The scan's edits have not changed.")
    else:
        _print_change(scene, ScanEditor(imported.scene))


def run_map_undo(path: Path, options: AlignmentOptions, overrides: list[str]) -> None:
    """Remove the last edit of a scan, and print the effect."""
    scene, _ = load_scene_argument(path, options, EpisodeSamplingConfig, overrides, include_splats=False)
    editor = ScanEditor(scene)
    if not editor.can_undo:
        raise InputError(f"{path} has no edits to undo.")
    editor.undo_change()
    _print_change(scene, editor)


def run_episodes_update(
    path: Path, options: AlignmentOptions, overrides: list[str], episodes_path: Path, output_path: Path
) -> None:
    """Write the episodes of a file for a scan's current edits, and print which of them have changed."""
    scene, _ = load_scene_argument(path, options, EpisodeSamplingConfig, overrides, include_splats=False)
    updated = maps.update_episodes(episodes_path, scene)
    save_episodes(output_path, updated.episodes, scene)
    print(
        f"{output_path} has {len(updated.episodes)} episodes, of which {len(updated.rerouted_ids)} have a new "
        f"reference path and instruction. {len(updated.dropped)} were dropped."
    )
    for episode_id, reason in list(updated.dropped.items())[:MAX_LISTED_EPISODES]:
        print(escape_control_characters(f"  Episode {episode_id}: {reason}"))


def _print_change(previous_scene: Scene, editor: ScanEditor) -> None:
    print(
        f"The main region had {previous_scene.ground.area_m2:,.1f} m², and has {editor.scene.ground.area_m2:,.1f} m²."
    )
    print(f"{editor.edits_path} holds {len(editor.alignment.edits)} edits. Existing episodes files keep their ground.")


def _write_photo(scene: Scene, config: SceneConfig, exported: maps.ExportedMap) -> Path:
    from wandersplat.report.floor_levels import FloorLevel
    from wandersplat.report.top_down_view import TopDownView
    from wandersplat.sim.scene_renderer import SceneRenderer

    box = exported.level_map.box
    min_cell = np.array([box.first_column, box.first_row])
    level = FloorLevel.from_ground(scene.ground, exported.floor_z_m)
    view = TopDownView(scene=scene, level=level, min_cell=min_cell, end_cell=min_cell + box.shape[::-1])
    renderer = SceneRenderer(config.simulation, device=config.device)
    photo = view.render_scene(renderer, renderer.add_scene(scene)).resize(box.shape[::-1])
    photo_path = exported.yaml_path.with_name(f"{exported.yaml_path.stem}_photo.png")
    with owned_path(photo_path) as temporary_path:
        photo.save(temporary_path)
    return photo_path
