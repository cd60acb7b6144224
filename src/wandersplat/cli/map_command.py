"""The arguments of `map`. The command imports its code when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from wandersplat.cli.gn0_commands import Overrides
from wandersplat.cli.scene_commands import (
    GroundPlaneOption,
    LevelOption,
    LodOption,
    MeshOption,
    ScaleOption,
    SceneArgument,
    UpOption,
)
from wandersplat.utils.errors import InputError

app = typer.Typer()


@app.command("map")
def edit_map(
    scene: SceneArgument,
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The map's .yaml, .pgm or .png file, or the new episodes file. [default: NAME_map.yaml]"),
    ] = None,
    floor_height: Annotated[
        float | None, typer.Option(metavar="Z", help="Export the floor level at this height. [default: the main one]")
    ] = None,
    photo: Annotated[bool, typer.Option(help="Also render the scene from above, aligned with the map.")] = False,
    import_path: Annotated[
        Path | None, typer.Option("--import", help="Store what is painted in this exported map as the scan's edits.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Remove the scan's last edit or import.")] = False,
    update_episodes: Annotated[
        Path | None, typer.Option(help="Convert this episodes file to the scan's current edits and scale.")
    ] = None,
    up: UpOption = None,
    scale: ScaleOption = None,
    level: LevelOption = True,
    ground_plane: GroundPlaneOption = None,
    mesh: MeshOption = None,
    lod: LodOption = None,
) -> None:
    """Export a scene's map for ROS's map_server, or correct a scan's map from an edited image."""
    modes = {"--import": import_path, "--undo": undo, "--update-episodes": update_episodes}
    export_flags = {"--floor-height": floor_height is not None, "--photo": photo, "--out": out and not update_episodes}
    flags = [flag for flag, value in (modes | export_flags).items() if value]
    if len(flags) > 1 and flags[0] in modes:
        raise InputError(f"{flags[1]} does not apply together with {flags[0]}. Remove one of them.")

    from wandersplat.cli import maps
    from wandersplat.datasets.scene_file_adapter import AlignmentOptions

    options = AlignmentOptions(up=up, scale=scale, level=level, ground_plane_m=ground_plane, mesh=mesh, lod=lod)
    if import_path:
        maps.run_map_import(scene, options, overrides or [], import_path)
    elif undo:
        maps.run_map_undo(scene, options, overrides or [])
    elif update_episodes:
        if out is None:
            raise InputError("--update-episodes needs --out, the path of the new episodes file.")
        maps.run_episodes_update(scene, options, overrides or [], update_episodes, out)
    else:
        maps.run_map_export(scene, options, overrides or [], out, floor_z_m=floor_height, include_photo=photo)
