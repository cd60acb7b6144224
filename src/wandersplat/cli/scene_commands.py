"""The arguments of `inspect`, `episodes`, `report` and `view`. Each command imports its code when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from wandersplat.cli.gn0_commands import Overrides
from wandersplat.utils.errors import InputError

DEFAULT_MIN_LENGTH_M = 3.0
DEFAULT_SPLIT_MIN_LENGTH_M = 4.0  # above GN-Bench's success distance of 3 m

app = typer.Typer()

SceneArgument = Annotated[
    Path, typer.Argument(metavar="SCENE", help="Gaussians in any format, a scene.usdz, or an InteriorGS directory.")
]
UpOption = Annotated[str | None, typer.Option(help="+z, -y and so on, or x,y,z. [default: detected]")]
ScaleOption = Annotated[float | None, typer.Option(help="Metres per unit of the file. [default: 1]")]
LevelOption = Annotated[bool, typer.Option(help="Correct a tilt of up to 20 degrees.")]
GroundPlaneOption = Annotated[
    float | None, typer.Option(metavar="Z", help="Use a horizontal floor at this height, in metres.")
]
MeshOption = Annotated[
    Path | None, typer.Option(help="Build the ground from this mesh, in the scene's axes and units.")
]
LodOption = Annotated[int | None, typer.Option(min=0, help="Level of detail of a streamed SOG. [default: the finest]")]
LabelsOption = Annotated[Path | None, typer.Option(help="Labelled objects, as in InteriorGS's labels.json.")]
ObjectsOption = Annotated[Path | None, typer.Option(help="A JSON list of splat files to insert into a scan.")]
HostOption = Annotated[
    str, typer.Option(help="The address to bind. There is no authentication, so use a trusted network.")
]


@app.command("inspect")
def inspect_scene(
    scene: SceneArgument,
    overrides: Overrides = None,
    up: UpOption = None,
    scale: ScaleOption = None,
    level: LevelOption = True,
    ground_plane: GroundPlaneOption = None,
    mesh: MeshOption = None,
    lod: LodOption = None,
    out: Annotated[Path | None, typer.Option(help="The preview image. [default: NAME_inspect.png]")] = None,
) -> None:
    """Summarise a scene, and render it with its walkable area. Body and camera keys, like env.climb_m=0.1, apply."""
    from wandersplat.cli.inspection import run_inspect
    from wandersplat.datasets.scene_file_adapter import AlignmentOptions

    options = AlignmentOptions(up=up, scale=scale, level=level, ground_plane_m=ground_plane, mesh=mesh, lod=lod)
    run_inspect(scene, options, overrides or [], out)


@app.command("episodes")
def create_episodes(
    scene: SceneArgument,
    out: Annotated[Path, typer.Option(help="A .json file or, for InteriorGS scenes, a .parquet split.")],
    overrides: Overrides = None,
    count: Annotated[int, typer.Option(min=1, max=100_000, help="Episodes per scene.")] = 100,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    min_length: Annotated[float | None, typer.Option(help="Geodesic metres. [default: 3, or 4 for a split]")] = None,
    max_length: Annotated[float, typer.Option(help="Geodesic metres.")] = 30.0,
    min_detour: Annotated[float, typer.Option(min=1, help="Geodesic distance over straight-line distance.")] = 1.0,
    goal_radius: Annotated[float | None, typer.Option(help="Metres. Not for a split. [default: 0.5]")] = None,
    labels: LabelsOption = None,
    objects: ObjectsOption = None,
    category: Annotated[
        list[str] | None, typer.Option(help="A category of task=object_goal. Repeat it for more. [default: all]")
    ] = None,
    quality_mask: Annotated[bool, typer.Option(help="In a scan, stay where the views are sharp and complete.")] = True,
    up: UpOption = None,
    scale: ScaleOption = None,
    level: LevelOption = True,
    ground_plane: GroundPlaneOption = None,
    mesh: MeshOption = None,
    lod: LodOption = None,
) -> None:
    """Sample solvable episodes, with reference paths and instructions. task=NAME and body keys apply."""
    is_split = out.suffix.lower() == ".parquet"
    if is_split and goal_radius is not None:
        raise InputError(
            "--goal-radius does not apply to a .parquet split, which stores no radius. "
            "Remove it, and set dataset.success_distance when you evaluate."
        )
    if is_split and labels is not None:
        raise InputError("--labels does not apply to a .parquet split, which uses each scene's labels.json. Remove it.")
    if is_split and (objects or category):
        raise InputError("--objects and --category do not apply to a .parquet split. Write a .json file.")

    from wandersplat.cli.episodes import SamplingArguments, write_episodes_file, write_split_file
    from wandersplat.datasets.scene_file_adapter import AlignmentOptions

    options = AlignmentOptions(up=up, scale=scale, level=level, ground_plane_m=ground_plane, mesh=mesh, lod=lod)
    if min_length is None:
        min_length = DEFAULT_SPLIT_MIN_LENGTH_M if is_split else DEFAULT_MIN_LENGTH_M
    sampling = SamplingArguments(count=count, seed=seed, length_m=(min_length, max_length), min_detour=min_detour)
    if is_split:
        write_split_file(scene, options, overrides or [], out, sampling)
    else:
        write_episodes_file(
            scene,
            options,
            overrides or [],
            out,
            sampling,
            goal_radius_m=goal_radius,
            labels_path=labels,
            objects_path=objects,
            categories=category or [],
            quality_mask=quality_mask,
        )


@app.command("report")
def create_report(
    paths: Annotated[
        list[Path], typer.Option("--path", help="The run directory. Repeat it to compare runs with the first.")
    ],
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The HTML file, or the new run directory of --episodes. [default: PATH/report.html]"),
    ] = None,
    videos: Annotated[
        str | None, typer.Option(metavar="IDS|failed|all", help="First render videos of these stored trajectories.")
    ] = None,
    episodes: Annotated[
        str | None, typer.Option(metavar="IDS|failed", help="Rerun these into a new directory, and report on that.")
    ] = None,
    pictures: Annotated[
        bool | None, typer.Option(help="Render each scene as its map's background. [default: for up to 20 scenes]")
    ] = None,
) -> None:
    """Write an HTML report of a run's scores and episodes. If its data has moved, add the keys that locate it."""
    from wandersplat.cli import report

    raise typer.Exit(
        report.run_report_command(
            paths[0],
            overrides or [],
            other_paths=paths[1:],
            out=out,
            videos=videos,
            episodes=episodes,
            pictures=pictures,
        )
    )


@app.command("view")
def start_viewer(
    path: Annotated[Path, typer.Argument(metavar="SCENE_OR_RUN")],
    overrides: Overrides = None,
    up: UpOption = None,
    scale: ScaleOption = None,
    level: LevelOption = True,
    ground_plane: GroundPlaneOption = None,
    mesh: MeshOption = None,
    lod: LodOption = None,
    labels: LabelsOption = None,
    objects: ObjectsOption = None,
    host: HostOption = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="If it is in use, the next free port is used.")] = 8080,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    out: Annotated[
        Path | None, typer.Option(help="The file for the episodes that you save. [default: NAME_episodes.json]")
    ] = None,
) -> None:
    """Explore a scene in the browser, correct its map, watch a policy, or replay a run's episodes."""
    from wandersplat.cli import view
    from wandersplat.datasets.scene_file_adapter import AlignmentOptions

    options = AlignmentOptions(up=up, scale=scale, level=level, ground_plane_m=ground_plane, mesh=mesh, lod=lod)
    view.run_view_command(
        path,
        options,
        overrides or [],
        host=host,
        port=port,
        browser=browser,
        output_path=out,
        labels_path=labels,
        objects_path=objects,
    )
