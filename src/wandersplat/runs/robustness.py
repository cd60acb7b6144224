"""The scores of one policy under several perturbations, each paired with the same baseline."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from wandersplat.runs.confidence_intervals import Estimate
from wandersplat.runs.score_arrays import Column, RunScores, Scoring
from wandersplat.runs.table_formats import Table
from wandersplat.runs.tables import (
    COLUMN_LABELS,
    GN0_JSON_KEYS,
    create_json_summary,
    estimate_columns,
    estimate_paired_difference,
    format_estimate,
)

TABLE_COLUMNS = (Column.SR, Column.SPL, Column.NE)


@dataclass(frozen=True, eq=False, kw_only=True)
class RobustnessReport:
    """Runs of the same episodes, with and without each perturbation.

    Attributes:
        baseline: The scores without any perturbation.
        perturbed: The scores with each perturbation, by its name.
        skipped: The perturbations that were not run, because they change none of the policy's inputs.
        scoring: The definitions of the metrics.
    """

    baseline: RunScores
    perturbed: dict[str, RunScores]
    skipped: list[str]
    scoring: Scoring

    def estimate_differences(self, name: str) -> dict[str, Estimate]:
        """Return the mean paired change under a perturbation, with its 95% interval, by metric, such as `spl`."""
        return {GN0_JSON_KEYS[column]: self._estimate_difference(name, column) for column in Column}

    def create_table(self) -> Table:
        """Return one row for the baseline, and one for each perturbation."""
        header = [text for column in TABLE_COLUMNS for text in (COLUMN_LABELS[column], "Change, 95% interval")]
        table = [["Perturbation", *header, "Lost", "Gained"]]
        baseline_successes = self.baseline.values[self.scoring][:, Column.SR]
        for name, scores in {"none": self.baseline, **self.perturbed}.items():
            is_baseline = scores is self.baseline
            estimates = estimate_columns(scores, self.scoring)
            row = [name]
            for column in TABLE_COLUMNS:
                change = "" if is_baseline else format_estimate(self._estimate_difference(name, column), column, "+")
                row += [format_estimate(Estimate(estimates[column].mean), column), change]
            changes = scores.values[self.scoring][:, Column.SR] - baseline_successes
            row += ["" if is_baseline else str(np.count_nonzero(changes == sign)) for sign in (-1, 1)]
            table.append(row)
        return table

    def create_json_summary(self) -> dict[str, Any]:
        """Return each run's summary, as `results` gives it. `differences` holds each change's mean, low and high."""
        perturbed = {}
        for name, scores in self.perturbed.items():
            differences = {
                key: [None if math.isnan(number) else float(number) for number in estimate]
                for key, estimate in self.estimate_differences(name).items()
            }
            perturbed[name] = {**create_json_summary(scores, self.scoring), "differences": differences}
        baseline = create_json_summary(self.baseline, self.scoring)
        return {"baseline": baseline, "perturbed": perturbed, "skipped": self.skipped}

    def _estimate_difference(self, name: str, column: Column) -> Estimate:
        return estimate_paired_difference(self.baseline, self.perturbed[name], self.scoring, column).difference
