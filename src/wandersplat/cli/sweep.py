"""The implementation of `benchmark`, with and without `--multirun`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wandersplat.api.jobs import DEFAULT_OUTPUT_ROOT, prepare_benchmark
from wandersplat.cli import console
from wandersplat.cli.evaluation import report_run_errors, run_evaluation_command, run_with_progress
from wandersplat.cli.exit_codes import ExitCode
from wandersplat.cli.results import print_score_tables
from wandersplat.configs.resolution import ResolvedConfig, resolve_config
from wandersplat.configs.schema import EvaluationConfig
from wandersplat.configs.sweeps import SweepRun, expand_sweeps, list_sweep_overrides
from wandersplat.runs import tables
from wandersplat.runs.score_arrays import RunScores, read_scores
from wandersplat.utils.errors import InputError

RESERVED_KEYS = {"dagger": "a sweep collects no samples. Use the command collect"}


def run_single_command(overrides: Sequence[str], *, episodes: str | None, show_settings: bool) -> ExitCode:
    """Score one config. A value with commas is a string, unless `--multirun` is given, so an error suggests that."""
    try:
        return run_evaluation_command(overrides, {}, episodes=episodes, show_settings=show_settings)
    except InputError as error:
        for text in overrides:
            key, _, value_text = text.partition("=")
            if value_text in str(error) and list_sweep_overrides(text):
                raise InputError(f"{error} To sweep over the values of {key}, add -m.") from None
        raise


def run_sweep_command(overrides: Sequence[str], *, episodes: str | None, show_settings: bool) -> ExitCode:
    """Score each combination of the swept values in its own directory, and print one table.

    Every config is validated before the first run starts. A run that fails later does not stop the others.
    """
    runs = expand_sweeps(overrides)
    if not runs[0].swept_overrides:
        return run_evaluation_command(overrides, {}, episodes=episodes, show_settings=show_settings)
    configs = [resolve_config(EvaluationConfig, run.overrides, reserved_keys=RESERVED_KEYS) for run in runs]
    if show_settings:
        for run, resolved in zip(runs, configs, strict=True):
            console.print_message(f"--- # {run.format_label()}")
            print(resolved.format_settings(), end="")
        return ExitCode.SUCCESS

    exit_codes = [ExitCode.SUCCESS]
    finished_runs: list[RunScores] = []
    for index, (run, resolved) in enumerate(zip(runs, configs, strict=True)):
        label = run.format_label()
        output = replace(resolved.config.output, dir=str(_select_root(run, resolved) / run.format_directory_name()))
        try:
            prepared = prepare_benchmark(replace(resolved.config, output=output), resolved.get_policy(), episodes)
            if prepared is None:
                console.print_diagnostic(f"{label}: no episode failed, so none is run again")
                continue
            if not run_with_progress(replace(prepared, label=f"{index + 1}/{len(runs)} {label}")):
                return ExitCode.INTERRUPTED
            exit_codes.append(report_run_errors(prepared))
            scores = read_scores(prepared.coordinator.directory.path)
            finished_runs.append(replace(scores, label=f"{scores.label}: {label}"))
        except InputError as error:
            console.print_diagnostic(f"error: {label}: {error}")
            exit_codes.append(ExitCode.INPUT_ERROR)
    if finished_runs:
        _print_sweep_results(finished_runs, len(runs))
    return max(exit_codes)


def _select_root(run: SweepRun, resolved: ResolvedConfig[EvaluationConfig]) -> Path:
    sweeps_policy = any(text.startswith("policy=") for text in run.swept_overrides)
    default_name = "sweep" if sweeps_policy else f"{resolved.get_policy().name}-sweep"
    return Path(resolved.config.output.dir or DEFAULT_OUTPUT_ROOT / default_name)


def _print_sweep_results(runs: list[RunScores], planned_count: int) -> None:
    print_score_tables(runs, "table", None)
    for scores in runs:
        for remark in tables.create_remarks(scores):
            console.print_message(remark)
    if any(scores.session_ids != runs[0].session_ids for scores in runs):
        print("The rows cover different episodes")
    roots = dict.fromkeys(str(scores.path.parent) for scores in runs)
    console.print_message(f"{len(runs)} of {planned_count} runs are in {', '.join(roots)}")
