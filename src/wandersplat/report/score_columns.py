"""The per-episode values from which a report computes the scores of any subset of the episodes."""

import math

import numpy as np

from wandersplat.report.report_data import MetricColumn
from wandersplat.runs.score_arrays import Column, RunScores
from wandersplat.runs.social_metrics import PERSONAL_SPACE_M
from wandersplat.runs.social_tables import LENGTH_COLUMN, compute_social_values

# The label and the description of each metric, in display order.
METRIC_TEXTS = {
    Column.SR: ("Success rate, SR (%)", "The share of the scored episodes that succeeded."),
    Column.SPL: (
        "Success weighted by path length, SPL (%)",
        "0 for a failure. For a success, the shortest route's length divided by the distance travelled.",
    ),
    Column.OS: ("Oracle success, OS (%)", "The share that entered the success region at any step."),
    Column.NE: ("Navigation error, NE (m)", "The length of the route from the final position to the goal."),
    Column.TL: ("Trajectory length, TL (m)", "The distance that the robot travelled."),
}
# The same, in the order of `SOCIAL_COLUMNS`.
SOCIAL_METRIC_TEXTS = (
    ("Collision-free SR (%)", "The share that succeeded without touching a pedestrian."),
    ("Human collisions (%)", "The share in which the robot touched a pedestrian."),
    (
        "Personal-space compliance, PSC (%)",
        f"The share of steps at which every pedestrian was at least {PERSONAL_SPACE_M:g} m away.",
    ),
    ("Minimum distance to a person (m)", "The closest that a pedestrian came, between centres."),
)


def create_score_columns(scores: RunScores) -> tuple[list[MetricColumn], dict[str, list[float | None]]]:
    """Return a run's metrics, and their values by session id. A value that the mean leaves out is None."""
    metrics = []
    columns = []
    for scoring, values in scores.values.items():
        for column, (label, description) in METRIC_TEXTS.items():
            is_length = column in (Column.TL, Column.NE)
            metrics.append(MetricColumn(label=label, description=description, scoring=scoring, is_length=is_length))
            # GN0 averages an infinite error as 0.
            columns.append(np.nan_to_num(values[:, column], posinf=0.0) if scoring == "gn0" else values[:, column])
    social_values = compute_social_values(scores)
    if social_values is not None:
        for index, (label, description) in enumerate(SOCIAL_METRIC_TEXTS):
            is_length = index == LENGTH_COLUMN
            metrics.append(
                MetricColumn(label=label, description=description, scoring="wandersplat", is_length=is_length)
            )
            columns.append(social_values[:, index])
    rows = ([value if math.isfinite(value) else None for value in row] for row in np.column_stack(columns).tolist())
    return metrics, dict(zip(scores.session_ids, rows, strict=True))
