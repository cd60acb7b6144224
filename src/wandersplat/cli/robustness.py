"""The implementation of `robustness`."""

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import typer

from wandersplat.api.jobs import DEFAULT_OUTPUT_ROOT, prepare_benchmark
from wandersplat.api.robustness import compare_perturbations
from wandersplat.cli.evaluation import report_run_errors, run_with_progress
from wandersplat.cli.exit_codes import ExitCode
from wandersplat.cli.results import TABLE_FORMATTERS
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import EvaluationConfig
from wandersplat.evaluation.perturbations import BASELINE_NAME, select_perturbation
from wandersplat.runs import tables
from wandersplat.runs.robustness import RobustnessReport
from wandersplat.runs.score_arrays import Scoring
from wandersplat.utils.errors import escape_control_characters

RESERVED_KEYS = {"dagger": "robustness collects no samples. Use the command collect"}


def run_robustness_command(
    overrides: Sequence[str], *, perturbations: str | None, output_format: str, scoring: Scoring | None
) -> ExitCode:
    """Score a policy with and without each of the comma-separated `perturbations`, and print the paired changes."""
    resolved = resolve_config(EvaluationConfig, overrides, reserved_keys=RESERVED_KEYS)
    config = resolved.config
    factory = resolved.get_policy()
    root = Path(config.output.dir or DEFAULT_OUTPUT_ROOT / f"{factory.name}-robustness")
    exit_codes = []

    def run_perturbation(name: str, path: Path) -> None:
        simulation = select_perturbation(config.simulation, name)
        output = replace(config.output, dir=str(path))
        prepared = prepare_benchmark(replace(config, simulation=simulation, output=output), factory)
        assert prepared is not None
        if not run_with_progress(replace(prepared, label=name)):
            raise typer.Exit(ExitCode.INTERRUPTED)
        exit_codes.append(report_run_errors(prepared))

    names = None if perturbations is None else [name.strip() for name in perturbations.split(",")]
    report = compare_perturbations(run_perturbation, root, names, scoring)
    if output_format == "json":
        print(json.dumps(report.create_json_summary(), indent=2, allow_nan=False))
    else:
        print(TABLE_FORMATTERS[output_format](report.create_table()))
    for remark in [*_create_remarks(report), f"Runs: {root}"]:
        print(escape_control_characters(remark), file=sys.stdout if output_format == "table" else sys.stderr)
    return max(exit_codes)


def _create_remarks(report: RobustnessReport) -> list[str]:
    baseline = report.baseline
    remarks = [f"{baseline.label}: {tables.format_scored_count(baseline)} episodes paired, scored as {report.scoring}"]
    if report.skipped:
        remarks.append(f"Not run, because they change none of the policy's inputs: {', '.join(report.skipped)}")
    for name, scores in {BASELINE_NAME: baseline, **report.perturbed}.items():
        remarks += tables.create_remarks(replace(scores, label=name))
    return remarks
