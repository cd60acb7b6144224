"""`train`, `curriculum` and `imitate`. Each imports the API when it runs, so that `--help` stays fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from wandersplat.cli import hydra_options
from wandersplat.cli.exit_codes import ExitCode
from wandersplat.cli.gn0_commands import Overrides

app = typer.Typer()

_CURRICULUM_RESERVED_KEYS = {
    "scene_id": "--scene-list selects the scenes",
    "scene_list": "--scene-list selects the scenes",
    "train.n_timesteps": "--per-scene-timesteps sets the length of each stage",
    "train.save_dir": "--base-out sets the output directory",
}


@app.command()
def train(
    overrides: Overrides = None,
    config_name: hydra_options.ConfigName = None,
    config_directory: hydra_options.ConfigDirectory = None,
    config_section: hydra_options.ConfigSection = None,
) -> None:
    """Learn a residual over a frozen policy, with PPO.

    It takes the policy, scene and env keys of `benchmark`, runner.query_every_n, and train.*.

    \b
      wandersplat train policy=straight scene_id=ID train.num_envs=8 train.n_timesteps=500000 train.save_dir=D
    """
    from wandersplat.api.training import train_residual
    from wandersplat.cli.console import print_message
    from wandersplat.configs.resolution import resolve_config
    from wandersplat.configs.schema import TrainingConfig

    overrides = hydra_options.apply_config_options(overrides, config_name, config_directory)
    resolved = resolve_config(TrainingConfig, overrides)
    if config_section:
        print(resolved.format_settings(), end="")
        return
    with _report_training() as create_progress:
        checkpoint_path = train_residual(resolved.config, resolved.get_policy(), create_progress=create_progress)
    print_message(f"Model: {checkpoint_path}")


@app.command()
def curriculum(
    scene_list: Annotated[Path, typer.Option(help="A text file with one scene id per line.")],
    base_out: Annotated[Path, typer.Option(help="Receives a directory for each scene. The same command resumes.")],
    per_scene_timesteps: Annotated[int, typer.Option(min=1)],
    policy: Annotated[str, typer.Option(help="The frozen base policy.")],
    overrides: Overrides = None,
    num_envs: Annotated[int | None, typer.Option(min=1, help="[default: 8]")] = None,
    gpu: Annotated[int | None, typer.Option(min=0, help="Index of the GPU.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the stages without training.")] = False,
) -> None:
    """Train a residual on each scene in turn, starting from the previous scene's checkpoint."""
    from wandersplat.api.curriculum import train_curriculum
    from wandersplat.cli.console import print_message
    from wandersplat.configs.resolution import resolve_config
    from wandersplat.configs.schema import TrainingConfig

    def print_stage(stage_directory: Path, remaining_step_count: int) -> None:
        status = f"{remaining_step_count:,} steps to go" if remaining_step_count else "done"
        print_message(f"{stage_directory}: {status}")

    flags = {
        "policy": policy,
        "scene_list": scene_list,
        "train.n_timesteps": per_scene_timesteps,
        "train.num_envs": num_envs,
        "env.device": None if gpu is None else f"cuda:{gpu}",
    }
    resolved = resolve_config(TrainingConfig, overrides or [], flags, reserved_keys=_CURRICULUM_RESERVED_KEYS)
    with _report_training() as create_progress:
        train_curriculum(
            resolved.config,
            resolved.get_policy(),
            base_out,
            dry_run=dry_run,
            on_stage=print_stage,
            create_progress=create_progress,
        )


@app.command()
def imitate(
    overrides: Overrides = None,
    name: Annotated[str, typer.Option(help="The name of the policy, for `benchmark policy=NAME`.")] = "pilot",
    out: Annotated[Path, typer.Option(help="Receives NAME.safetensors and the learning curve.")] = Path("checkpoints"),
    scene_list: Annotated[Path | None, typer.Option(help="Wanderland scenes, instead of generated flats.")] = None,
    flats: Annotated[int, typer.Option(min=1, max=4000, help="Flats to generate, with seeds from 1000.")] = 200,
    seconds: Annotated[float, typer.Option(min=0.001, help="Training time, after the scenes are ready.")] = 180,
    rounds: Annotated[int | None, typer.Option(min=1, help="Train for this many rounds instead.")] = None,
    num_envs: Annotated[int, typer.Option(min=1)] = 512,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    wandb_project: Annotated[str | None, typer.Option(help="Also log to this Weights & Biases project.")] = None,
) -> None:
    """Train a small point-goal policy from RGB-D, by behaviour cloning and DAgger. It takes robot=NAME."""
    from wandersplat.api.training import ImitationConfig, train_imitation
    from wandersplat.cli.console import print_message
    from wandersplat.configs.resolution import resolve_config
    from wandersplat.configs.schema import RobotSelectionConfig

    config = ImitationConfig(
        name=name,
        output_directory=out,
        scene_list=scene_list,
        apartment_count=flats,
        duration_s=seconds,
        max_rounds=rounds,
        num_envs=num_envs,
        seed=seed,
        device=device,
        wandb_project=wandb_project,
        robot=resolve_config(RobotSelectionConfig, overrides or []).config.simulation.robot,
    )
    with _report_training() as create_progress:
        checkpoint_path = train_imitation(config, create_progress=create_progress)
    print_message(f"Saved {checkpoint_path}. Score it with: wandersplat benchmark policy={name} scene_id=ID")


@contextmanager
def _report_training() -> Iterator[Any]:
    """Yield a `ProgressFactory`. On an interrupt, say what was trained and saved, and exit."""
    from wandersplat.api.training import TrainingInterrupted
    from wandersplat.cli.console import print_diagnostic, progress_in_steps

    try:
        yield partial(progress_in_steps, "training")
    except TrainingInterrupted as interrupt:
        outcome = f"saved {interrupt.checkpoint_path}" if interrupt.checkpoint_path else "no checkpoint was written"
        print_diagnostic(f"stopped after {interrupt.progress}: {outcome}")
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    except KeyboardInterrupt:
        print_diagnostic("stopped before the next training step: no checkpoint was written")
        raise typer.Exit(ExitCode.INTERRUPTED) from None
