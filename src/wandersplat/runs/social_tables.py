"""The pedestrian metrics of runs, with their intervals. A run without pedestrians contributes nothing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wandersplat.runs.confidence_intervals import (
    Estimate,
    assign_clusters,
    bootstrap_mean,
    estimate_mean,
    format_interval,
)
from wandersplat.runs.score_arrays import Column, RunScores
from wandersplat.runs.table_formats import Table

# The JSON key and the label of each column. The last one is a length, and the others are fractions.
SOCIAL_COLUMNS = {
    "collision_free_success_rate": "Collision-free SR (%)",
    "human_collision_rate": "Human collisions (%)",
    "personal_space_compliance": "PSC (%)",
    "min_human_distance": "Min. distance (m)",
}
LENGTH_COLUMN = len(SOCIAL_COLUMNS) - 1


def compute_social_values(scores: RunScores) -> np.ndarray | None:
    """Return the (N, 4) `SOCIAL_COLUMNS` of `scores.session_ids`, NaN where undefined, or None without pedestrians."""
    episodes_by_id = {episode.session_id: episode for episode in scores.run.scored_episodes} if scores.run else {}
    episodes = [episodes_by_id[session_id] for session_id in scores.session_ids] if scores.run else []
    if not episodes or any(episode.metrics.human_collision is None for episode in episodes):
        return None
    rows = [
        (episode.metrics.human_collision, episode.metrics.personal_space_compliance, episode.metrics.min_human_distance)
        for episode in episodes
    ]
    values = np.array(rows, float)
    successes = scores.values["wandersplat"][:, Column.SR]  # These may be rescored at another distance.
    return np.column_stack([successes * (1 - values[:, 0]), values])


def create_social_table(runs: Sequence[RunScores]) -> Table | None:
    """Return one row for each run that has pedestrians, or None if no run has."""
    labels = [scores.label for scores in runs]
    table = [["Run", *SOCIAL_COLUMNS.values()]]
    for scores in runs:
        if estimates := _estimate_social_columns(scores):
            label = scores.label if labels.count(scores.label) == 1 else f"{scores.label}, {scores.path}"
            table.append([label, *(_format_cell(estimate, column) for column, estimate in enumerate(estimates))])
    return table if len(table) > 1 else None


def create_social_json(scores: RunScores) -> dict[str, Any]:
    """Return the key `social` of a JSON summary, with the means and `intervals_95`, or no key without pedestrians."""
    estimates = {
        key: [None if math.isnan(number) else number for number in estimate]
        for key, estimate in zip(SOCIAL_COLUMNS, _estimate_social_columns(scores), strict=False)
    }
    means = {key: estimate[0] for key, estimate in estimates.items()}
    intervals = {key: estimate[1:] for key, estimate in estimates.items()}
    return {"social": {**means, "intervals_95": intervals}} if estimates else {}


def create_social_comparison_rows(first: RunScores, second: RunScores) -> Table:
    """Return the label, both means and the paired difference of each column, for two runs of the same episodes."""
    first_values = compute_social_values(first)
    second_values = compute_social_values(second)
    if first_values is None or second_values is None:
        return []
    clusters = assign_clusters(first.scene_ids)
    rows = []
    for column, label in enumerate(SOCIAL_COLUMNS.values()):
        differences = second_values[:, column] - first_values[:, column]
        paired_values = [values[np.isfinite(differences), column] for values in (first_values, second_values)]
        means = [Estimate(values.mean() if len(values) else math.nan) for values in paired_values]
        difference_cell = _format_cell(bootstrap_mean(differences, clusters), column, sign="+")
        rows.append([label, *(_format_cell(mean, column) for mean in means), difference_cell])
    return rows


def _estimate_social_columns(scores: RunScores) -> list[Estimate]:
    values = compute_social_values(scores)
    if values is None:
        return []
    clusters = assign_clusters(scores.scene_ids)
    return [estimate_mean(row, clusters, is_fraction=column != LENGTH_COLUMN) for column, row in enumerate(values.T)]


def _format_cell(estimate: Estimate, column: int, sign: str = "") -> str:
    return format_interval(estimate, is_length=column == LENGTH_COLUMN, sign=sign)
