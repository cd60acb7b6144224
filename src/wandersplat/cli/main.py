"""The `wandersplat` command. Each subcommand imports what it needs when it runs, so that `--help` is instant."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer
from typer.core import TyperGroup

from wandersplat.cli import (
    download,
    export_command,
    gn0_commands,
    hydra_options,
    map_command,
    scene_commands,
    training_commands,
)
from wandersplat.cli.exit_codes import ExitCode
from wandersplat.utils.errors import InputError, explain_out_of_memory
from wandersplat.utils.terminal import configure_logging, sanitize_message


class _CommandGroup(TyperGroup):
    """Wraps the summaries in the list of commands, which the base class truncates to one line."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for command in self.commands.values():
            command.short_help = command.get_short_help_str(limit=sys.maxsize)
        super().format_commands(ctx, formatter)


app = typer.Typer(
    cls=_CommandGroup,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("wandersplat"))
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Score and train navigation policies in closed loop inside 3D Gaussian Splatting scenes."""


@app.command("benchmark")
def run_benchmark(
    overrides: gn0_commands.Overrides = None,
    episodes: gn0_commands.Episodes = None,
    multirun: hydra_options.Multirun = False,
    config_name: hydra_options.ConfigName = None,
    config_directory: hydra_options.ConfigDirectory = None,
    config_section: hydra_options.ConfigSection = None,
    show_settings: Annotated[bool, typer.Option("--show-settings", help="The same as --cfg job.")] = False,
) -> None:
    """Score a policy on the episodes of some scenes. The same command resumes.

    \b
      wandersplat benchmark policy=straight scene_id=ID output.dir=results

    \b
    Any Hydra override works. The usual ones:
      policy=NAME             random, constant_forward, straight, oracle,
                              image_search, object_search, or
                              your own configs/benchmark/policy/NAME.yaml
      policy.KEY=VALUE        a config field of that policy
      scene_id=ID             files in data/wanderland/ID/ or $WANDERLAND_DATA/ID/
      scene_list=FILE         many scenes, one id a line
      exp_config=YAML         a GN-Bench split instead
      env.scene=FILE          a scene.usdz elsewhere, or your own scan
      env.episodes_json=FILE  its episodes
      env.device=auto         or cpu, cuda, cuda:1
      env.max_steps=3000      or any other rule
      task=point_goal         or instruction, image_goal, object_goal
      runner.num_envs=16      episodes in a batch
      runner.query_every_n=1  steps for which each action is held
      runner.num_gpus=1       workers, with runner.procs_per_gpu
      output.dir=DIR          receives ID/ID_benchmark_results.json
    """
    from wandersplat.cli.sweep import run_single_command, run_sweep_command

    overrides = hydra_options.apply_config_options(overrides, config_name, config_directory)
    run_command = run_sweep_command if multirun else run_single_command
    raise typer.Exit(run_command(overrides, episodes=episodes, show_settings=show_settings or bool(config_section)))


app.add_typer(gn0_commands.app)
app.add_typer(scene_commands.app)
app.add_typer(map_command.app)
app.add_typer(export_command.app)
app.add_typer(training_commands.app)
app.add_typer(download.app)
Scoring = Annotated[Literal["wandersplat", "gn0"] | None, typer.Option(help="Ours, or GN0's definitions.")]


@app.command("results")
def show_results(
    positional_paths: Annotated[list[Path] | None, typer.Argument(metavar="[DIRECTORY]...", show_default=False)] = None,
    path: Annotated[list[Path] | None, typer.Option(help="A run directory, ours or GN0's. It may be repeated.")] = None,
    output_format: Annotated[Literal["table", "json", "markdown", "latex", "csv"], typer.Option("--format")] = "table",
    scoring: Scoring = None,
    success_distance: Annotated[float | None, typer.Option(help="Rescore at this distance, in metres.")] = None,
) -> None:
    """Print TL, NE, OS, SR and SPL with 95% intervals, even while a run is in progress."""
    from wandersplat.cli.results import print_results

    paths = (path or []) + (positional_paths or [])
    if not paths:
        raise InputError("No run was given. Add --path DIRECTORY.")
    print_results(paths, output_format=output_format, scoring=scoring, success_distance_m=success_distance)


@app.command("compare")
def compare_runs(
    first: Annotated[Path, typer.Argument(metavar="A")],
    second: Annotated[Path, typer.Argument(metavar="B")],
    scoring: Scoring = None,
    list_all: Annotated[bool, typer.Option("--all", help="List every episode that changed.")] = False,
) -> None:
    """Print the paired differences between two runs, over the episodes that they share."""
    from wandersplat.cli.results import print_comparison

    print_comparison(first, second, scoring=scoring, list_all=list_all)


@app.command("robustness")
def run_robustness(
    overrides: gn0_commands.Overrides = None,
    perturbations: Annotated[
        str | None, typer.Option(metavar="NAME,...", help="[default: each that can affect the policy, and all]")
    ] = None,
    output_format: Annotated[Literal["table", "json", "markdown", "latex"], typer.Option("--format")] = "table",
    scoring: Scoring = None,
    config_name: hydra_options.ConfigName = None,
    config_directory: hydra_options.ConfigDirectory = None,
) -> None:
    """Score a policy with and without each kind of noise. The same command resumes.

    \b
      wandersplat robustness policy=straight scene_id=ID output.dir=results

    \b
    It takes the overrides of `benchmark`. The perturbations:
      RGB      exposure, white_balance, sensor_noise, motion_blur, sky
      depth    depth_range, depth_noise, depth_quantization, depth_dropout
      cameras  mount, intrinsics
      robot    actuation, action_latency, observation_latency, odometry
      all      all of them together
    """
    from wandersplat.cli.robustness import run_robustness_command

    overrides = hydra_options.apply_config_options(overrides, config_name, config_directory)
    raise typer.Exit(
        run_robustness_command(overrides, perturbations=perturbations, output_format=output_format, scoring=scoring)
    )


@app.command("stop")
def stop_runs(path: Annotated[Path, typer.Option(help="The run directory.")]) -> None:
    """Stop the runs that are writing to a directory. Finished episodes are kept."""
    from wandersplat.cli.results import run_stop_command

    run_stop_command(path)


@app.command("serve")
def serve_policy(
    overrides: gn0_commands.Overrides = None,
    host: scene_commands.HostOption = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 selects a free port.")] = 8000,
    max_message_mb: Annotated[int, typer.Option(min=1)] = 256,
    config_name: hydra_options.ConfigName = None,
    config_directory: hydra_options.ConfigDirectory = None,
) -> None:
    """Serve policy=NAME over GN0's WebSocket protocol."""
    from wandersplat.cli import serve

    overrides = hydra_options.apply_config_options(overrides, config_name, config_directory)
    serve.run_serve_command(overrides, host=host, port=port, max_message_mb=max_message_mb)


@app.command("demo")
def run_demo(
    overrides: gn0_commands.Overrides = None,
    out: Annotated[Path, typer.Option(help="Receives the scene, the runs and the report.")] = Path("wandersplat-demo"),
    seed: Annotated[int, typer.Option(min=0, help="Seed of the scene and its episodes.")] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Generate a flat, score three policies in it, render a video and write a report. It takes robot=NAME."""
    from wandersplat.cli.demo import run_demo_command

    run_demo_command(out, overrides or [], seed=seed, device=device)


def main() -> None:
    """Run the command, and report an input error as one line."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # The terminal's encoding may lack the characters of an id.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    configure_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's SIGTERM then saves as Ctrl-C does.
    try:
        app(prog_name="wandersplat")
    except InputError as error:
        _exit_with_error(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        _exit_with_error(f"{error.filename}: {error.strerror}. Check the path and its permissions.")
    except (MemoryError, RuntimeError) as error:
        advice = explain_out_of_memory(error)
        if advice is None:
            raise
        _exit_with_error(advice)


def _exit_with_error(message: str) -> NoReturn:
    print("error:", sanitize_message(message), file=sys.stderr)
    sys.exit(ExitCode.INPUT_ERROR)
