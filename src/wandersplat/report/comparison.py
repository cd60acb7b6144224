"""The tables of a page that compares runs: paired differences, and the settings that differ."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from wandersplat.report.score_columns import METRIC_TEXTS, SOCIAL_METRIC_TEXTS
from wandersplat.runs import tables
from wandersplat.runs.confidence_intervals import Estimate
from wandersplat.runs.run import Run
from wandersplat.runs.score_arrays import Column, RunScores
from wandersplat.runs.social_tables import create_social_comparison_rows
from wandersplat.runs.table_formats import Table
from wandersplat.sim.serialization import deserialize_simulation, serialize_simulation
from wandersplat.utils.config_parser import flatten_mapping
from wandersplat.utils.credentials import redact_credentials, redact_text

ABSENT_SETTING = "(not set)"
DIGEST_LENGTH = 8


def create_difference_table(baseline: RunScores, other: RunScores, names: tuple[str, str]) -> Table:
    """Return the means and paired differences of two runs of the same episodes, and the number that flipped."""
    baseline_name, other_name = names
    table = [["", baseline_name, other_name, f"{other_name} - {baseline_name} [95% interval]"]]
    for column, (label, _) in METRIC_TEXTS.items():
        *means, difference = tables.estimate_paired_difference(baseline, other, "wandersplat", column)
        mean_cells = [tables.format_estimate(Estimate(mean), column) for mean in means]
        table.append([label, *mean_cells, tables.format_estimate(difference, column, sign="+")])
    social_rows = create_social_comparison_rows(baseline, other)
    table += [[label, *row[1:]] for (label, _), row in zip(SOCIAL_METRIC_TEXTS, social_rows, strict=False)]
    changes = other.values["wandersplat"][:, Column.SR] - baseline.values["wandersplat"][:, Column.SR]
    flip_text = f"{np.count_nonzero(changes > 0)} gained, {np.count_nonzero(changes < 0)} lost"
    return [*table, ["Episodes that flipped", "", "", flip_text]]


def create_settings_table(runs: Mapping[str, Run]) -> Table:
    """Return a header, and one row for each setting that differs between the named runs. It has no credentials."""
    settings = [_read_settings(run) for run in runs.values()]
    table = [["Setting", *runs]]
    for key in dict.fromkeys(key for values in settings for key in values):
        cells = [format_setting(values[key]) if key in values else ABSENT_SETTING for values in settings]
        if len(set(cells)) > 1:
            table.append([key, *cells])
    return table


def has_simulation_differences(runs: Sequence[Run]) -> bool:
    """Return whether the runs differ in their robot, sensors, pedestrians or noise."""
    first_config, *other_configs = map(read_simulation_fields, runs)
    return any(config != first_config for config in other_configs)


def read_simulation_fields(run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a run's rules and its other simulation fields by dotted key, including the defaults that it omits."""
    rules, fields = serialize_simulation(deserialize_simulation(run.header.rules, run.header.simulation))
    return flatten_mapping(rules), flatten_mapping(redact_credentials(fields))


def format_setting(value: Any) -> str:
    """Return a JSON value as text, without credentials or the path of the home directory."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return redact_text(text).replace(f"{Path.home()}/", "~/")


def _read_settings(run: Run) -> dict[str, Any]:
    header = run.header
    rules, simulation_fields = read_simulation_fields(run)
    file_digests = sorted((header.policy_digests or header.policy_files).values())
    return {
        "policy": run.label,
        # Equal settings can name a checkpoint or a source file whose content has changed.
        "digest of the policy's code and files": hashlib.sha256(repr(file_digests).encode()).hexdigest()[
            :DIGEST_LENGTH
        ],
        **flatten_mapping(redact_credentials(header.policy_settings), "policy."),
        "seed": header.seed,
        "runner.query_every_n": header.query_every_n,
        "instruction_column": header.instruction_column,
        **rules,
        **simulation_fields,
    }
