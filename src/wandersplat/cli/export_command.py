"""The command `export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wandersplat.cli.exit_codes import ExitCode
from wandersplat.cli.gn0_commands import Overrides

app = typer.Typer()

MAX_LISTED_EPISODES = 10


@app.command("export")
def export_run(
    path: Annotated[Path, typer.Argument(metavar="RUN", help="The run directory.")],
    export_format: Annotated[str, typer.Option("--format", help="rosbag, lerobot_v3, streamvln or uninavid.")],
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The dataset directory. [default: RUN/exports/FORMAT]")] = None,
    episodes: Annotated[str, typer.Option(metavar="all|failed|IDS", help="The episodes to export.")] = "all",
    successful_only: Annotated[bool, typer.Option("--successful-only", help="Omit the failed episodes.")] = False,
    cameras: Annotated[str | None, typer.Option(metavar="NAME,...", help="Names in robot.sensors.")] = None,
    depth: Annotated[bool | None, typer.Option(help="Write depth images. It is the default for rosbag.")] = None,
    poses: Annotated[bool | None, typer.Option("--poses", help="Write the true camera poses.")] = None,
    actions: Annotated[Literal["policy", "expert"] | None, typer.Option(help="Whose actions are the labels.")] = None,
    codec: Annotated[str | None, typer.Option(help="The video encoder of lerobot_v3. [default: h264]")] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="The prompt of uninavid, as a text file.")] = None,
) -> None:
    """Write a run as ROS 2 bags or as a training dataset.

    The same command resumes. The overrides are env.device, and the location of data that has moved.
    """
    from wandersplat.api import exports
    from wandersplat.cli import console
    from wandersplat.configs.resolution import resolve_config
    from wandersplat.configs.schema import ReportConfig

    resolved = resolve_config(ReportConfig, overrides or [])
    options = {
        "successful_only": successful_only,
        "cameras": None if cameras is None else cameras.replace(",", " ").split(),
        "depth": depth,
        "poses": poses,
        "actions": actions,
        "codec": codec,
        "prompt_file": prompt_file,
    }
    given_options: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    try:
        with console.progress_in_steps("exporting", 1) as advance_progress:
            result = exports.export_run(
                path,
                export_format,
                out,
                episodes=episodes,
                device=resolved.config.device,
                dataset_keys=resolved.dataset_keys,
                on_progress=lambda finished_count, total_count: advance_progress(1 / total_count),
                **given_options,
            )
    except KeyboardInterrupt:
        console.print_diagnostic("stopped: the finished episodes are kept; the same command resumes the export")
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    for session_id, reason in list(result.omitted_episodes.items())[:MAX_LISTED_EPISODES]:
        console.print_message(f"Episode {session_id} omitted: {reason}")
    console.print_message(
        f"{len(result.session_ids)} episodes in {result.path}; {len(result.omitted_episodes)} omitted; "
        f"{result.resumed_count} were already done"
    )
    raise typer.Exit(ExitCode.SUCCESS if result.session_ids else ExitCode.INCOMPLETE)
