"""The implementation of `results`, `compare` and `stop`, which only read run directories and import little."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wandersplat.api.runs import read_comparable_scores
from wandersplat.runs import table_formats, tables
from wandersplat.runs.heartbeat import stop_runs
from wandersplat.runs.run_directory import RunDirectory
from wandersplat.runs.score_arrays import Column, RunScores, Scoring
from wandersplat.runs.social_tables import create_social_table
from wandersplat.utils.errors import InputError, escape_control_characters

MAX_LISTED_CHANGES = 50
CHANGE_TOLERANCE = 1e-6
TABLE_FORMATTERS = {
    "table": table_formats.format_text_table,
    "markdown": table_formats.format_markdown_table,
    "latex": table_formats.format_latex_table,
}


def print_results(
    paths: Sequence[Path],
    *,
    output_format: str = "table",
    scoring: Scoring | None = None,
    success_distance_m: float | None = None,
) -> None:
    """Print the scores of comparable runs. Remarks go to standard error, unless the format is `table`."""
    runs, remarks = read_comparable_scores(paths, success_distance_m=success_distance_m)
    # The JSON keys are GN0's, so they carry GN0's values wherever a run has them.
    selected_scoring = tables.select_scoring(
        runs, scoring, preferred="gn0" if output_format == "json" else "wandersplat"
    )
    if output_format == "json":
        summaries = [tables.create_json_summary(scores, selected_scoring) for scores in runs]
        print(json.dumps(summaries if len(runs) > 1 else summaries[0], indent=2, allow_nan=False))
    elif output_format == "csv":
        print(table_formats.format_csv_table(tables.create_episode_table(runs, selected_scoring)))
    else:
        print_score_tables(runs, output_format, scoring)
    for remark in [*remarks, *(remark for scores in runs for remark in tables.create_remarks(scores))]:
        print(escape_control_characters(remark), file=sys.stdout if output_format == "table" else sys.stderr)


def print_score_tables(runs: Sequence[RunScores], output_format: str, scoring: Scoring | None) -> None:
    """Print one row for each run in one of `TABLE_FORMATTERS`, and a second table if the runs have pedestrians."""
    print(TABLE_FORMATTERS[output_format](tables.create_score_table(runs, scoring)))
    if social_table := create_social_table(runs):
        print(f"\n{TABLE_FORMATTERS[output_format](social_table)}")


def print_comparison(first_path: Path, second_path: Path, *, scoring: Scoring | None, list_all: bool) -> None:
    """Print the paired differences over the episodes that two runs share, and the episodes that changed most."""
    runs, remarks = read_comparable_scores([first_path, second_path], shared_only=True)
    first, second = runs
    scoring = tables.select_scoring(runs, scoring, preferred="wandersplat")
    print(f"{len(first.session_ids)} paired episodes, scored as {scoring}")
    print(table_formats.format_text_table(tables.create_comparison_table(first, second, scoring)))
    for remark in remarks:
        print(escape_control_characters(remark))

    before = first.values[scoring]
    after = second.values[scoring]
    changed_rows = np.flatnonzero(~np.isclose(before, after, rtol=0, atol=CHANGE_TOLERANCE).all(axis=1))
    changes = after[:, [Column.SR, Column.SPL]] - before[:, [Column.SR, Column.SPL]]
    changed_rows = changed_rows[np.argsort(-np.abs(changes[changed_rows]).sum(axis=1), kind="stable")]
    gained_count = np.count_nonzero(changes[:, 0] > 0)
    lost_count = np.count_nonzero(changes[:, 0] < 0)
    print(f"\n{len(changed_rows)} episodes changed: {gained_count} now succeed, and {lost_count} now fail")

    def format_change(row: int, column: Column, decimals: int) -> str:
        return f"{before[row, column]:.{decimals}f} -> {after[row, column]:.{decimals}f}"

    listed_rows = changed_rows if list_all else changed_rows[:MAX_LISTED_CHANGES]
    table = [["Episode", "Success", "SPL", tables.COLUMN_LABELS[Column.NE]]]
    for row in listed_rows:
        cells = [format_change(row, Column.SR, 0), format_change(row, Column.SPL, 2), format_change(row, Column.NE, 2)]
        table.append([first.session_ids[row], *cells])
    if len(listed_rows):
        print(table_formats.format_text_table(table))
    if len(listed_rows) < len(changed_rows):
        print(f"... and {len(changed_rows) - len(listed_rows)} more, which --all lists")


def run_stop_command(path: Path) -> None:
    """Stop the runs that are writing to a directory."""
    directory = RunDirectory(path)
    if directory.read_header() is None:
        raise InputError(f"{path} has no run.json. Give the output directory of a run that has started.")
    active_count, stopped_count = stop_runs(directory.path)
    print(
        f"{stopped_count} of {active_count} runs in {path} have stopped"
        if active_count
        else f"Nothing is running in {path}"
    )
