"""The content of result tables: scores with their intervals, episode counts and the policy's inputs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wandersplat.runs.confidence_intervals import (
    Estimate,
    assign_clusters,
    bootstrap_mean,
    estimate_mean,
    format_interval,
)
from wandersplat.runs.records import format_session_id
from wandersplat.runs.run_directory import index_manifest
from wandersplat.runs.score_arrays import Column, RunScores, Scoring
from wandersplat.runs.social_tables import (
    SOCIAL_COLUMNS,
    compute_social_values,
    create_social_comparison_rows,
    create_social_json,
)
from wandersplat.runs.table_formats import Table
from wandersplat.utils.errors import InputError

COLUMN_LABELS = ("TL (m)", "Geodesic NE (m)", "OS (%)", "SR (%)", "SPL (%)")
GN0_JSON_KEYS = ("trajectory_length", "navigation_error", "oracle_success", "success_rate", "spl")

# Tables group the built-in observation keys under these names. The other keys appear as they are.
_INPUT_GROUPS = {
    "RGB": ("images",),
    "pose": ("ego_pos", "ego_yaw", "track_body"),
    "goal": ("goal", "goal_body"),
    "goal image": ("goal_image",),
    "category": ("object_category", "object_category_id"),
    "reference path": ("ref_path",),
    "shortest path": ("shortest_route",),
    "map": ("occupancy", "top_view", "start_pixel", "map_pixel"),
}
_BOOKKEEPING_KEYS = ("session_id", "dt", "step", "frame_steps")


class PairedEstimate(NamedTuple):
    """The means of two runs over the episodes in which both have a finite value, and the second minus the first."""

    first_mean: float
    second_mean: float
    difference: Estimate


def select_scoring(runs: Sequence[RunScores], requested: Scoring | None, *, preferred: Scoring) -> Scoring:
    """Return `requested`, or else `preferred` if every run has it, or else the other scoring.

    Raises:
        InputError: If a run lacks the selected scoring.
    """
    other: Scoring = "gn0" if preferred == "wandersplat" else "wandersplat"
    scoring = requested or (preferred if all(preferred in scores.values for scores in runs) else other)
    for scores in runs:
        if scoring not in scores.values:
            raise InputError(f"{scores.path} has no {scoring} scores. Use --scoring {next(iter(scores.values))}.")
    return scoring


def estimate_columns(scores: RunScores, scoring: Scoring) -> list[Estimate]:
    """Return the mean and the 95% interval of each `Column`."""
    values = scores.values[scoring]
    if scoring == "gn0":
        values = np.nan_to_num(values, posinf=0.0)  # GN0 averages an infinite error as 0.
    clusters = assign_clusters(scores.scene_ids)
    return [estimate_mean(values[:, column], clusters, is_fraction=column >= Column.OS) for column in Column]


def estimate_paired_difference(first: RunScores, second: RunScores, scoring: Scoring, column: Column) -> PairedEstimate:
    """Compare one metric of two runs of the same episodes."""
    pairs = np.stack([first.values[scoring][:, column], second.values[scoring][:, column]])
    is_finite = np.isfinite(pairs).all(axis=0)
    first_values, second_values = pairs[:, is_finite]
    first_mean, second_mean = (values.mean() if len(values) else math.nan for values in (first_values, second_values))
    difference = bootstrap_mean(second_values - first_values, assign_clusters(first.scene_ids)[is_finite])
    return PairedEstimate(first_mean, second_mean, difference)


def count_episodes(scores: RunScores) -> dict[str, int | None]:
    """Return the counts that qualify a run's means. `missing` covers every episode that has no score."""
    if scores.run is None:
        return {"total_episodes": None, "missing": None, "errors": scores.error_count}
    summary = scores.run.summary
    return {
        "total_episodes": summary.num_total,
        "missing": summary.num_total - summary.num_episodes,
        "skipped": summary.num_skipped,
        "errors": summary.num_errors,
        "not_run": summary.num_not_run,
        "unreadable_scenes": len(scores.run.unreadable_scenes),
        "policy_errors": summary.num_policy_errors,
        "unparsable_replies": summary.terminations.get("unparsable", 0),
        "limited_steps": summary.num_limited_steps,
    }


def format_scored_count(scores: RunScores) -> str:
    """Return "N of M", and the number of scenes whose episodes could not even be counted."""
    if scores.run is None:
        return f"{len(scores.session_ids)} of unknown"
    unreadable_count = len(scores.run.unreadable_scenes)
    suffix = f" + {unreadable_count} unreadable scenes" if unreadable_count else ""
    return f"{len(scores.session_ids)} of {scores.run.episode_count}{suffix}"


def format_policy_inputs(observation_keys: Sequence[str] | None) -> str:
    """Return a short list of what a policy received, such as "RGB, instruction, pose"."""
    if observation_keys is None:
        return "not recorded"
    group_names = {key: name for name, keys in _INPUT_GROUPS.items() for key in keys}
    names = {group_names.get(key, key) for key in observation_keys if key not in _BOOKKEEPING_KEYS}
    return ", ".join(sorted(names)) or "none"


def create_json_summary(scores: RunScores, scoring: Scoring) -> dict[str, Any]:
    """Return GN0's JSON keys with the values of `scoring`. A run's other scoring is nested under its name."""
    return {
        **_create_json_scores(scores, scoring),
        "scored": format_scored_count(scores),
        "policy": scores.label,
        "policy_inputs": _get_policy_inputs(scores),
        **count_episodes(scores),
        **create_social_json(scores),
        **{other: _create_json_scores(scores, other) for other in scores.values if other != scoring},
    }


def create_score_table(runs: Sequence[RunScores], scoring: Scoring | None) -> Table:
    """Return one row for each run and scoring. With `scoring`, only that one is included."""
    labels = [scores.label for scores in runs]
    table = [["Run", "Scoring", "Scored", "Missing", *COLUMN_LABELS, "Inputs"]]
    for scores in runs:
        label = scores.label if labels.count(scores.label) == 1 else f"{scores.label}, {scores.path}"
        counts = [format_scored_count(scores), _format_missing_count(scores)]
        inputs = format_policy_inputs(_get_policy_inputs(scores))
        for name in [scoring] if scoring else scores.values:
            cells = list(map(format_estimate, estimate_columns(scores, name), Column))
            table.append([label, name, *counts, *cells, inputs])
    return table


def create_remarks(scores: RunScores) -> list[str]:
    """Return the facts about a run that its table row does not show."""
    counts = count_episodes(scores)
    descriptions = {
        "unreadable_scenes": "scenes could not be read",
        "policy_errors": "policy errors, which count as failures",
        "unparsable_replies": "unparsable replies",
        "limited_steps": "steps were limited by the robot's dynamics",
    }
    remarks = [f"{counts[key]} {description}" for key, description in descriptions.items() if counts.get(key)]
    for scoring, values in scores.values.items():
        if count := np.isinf(values[:, Column.NE]).sum():
            treatment = "counts as 0" if scoring == "gn0" else "leaves out"
            remarks.append(f"{count} ended with no path to the goal, which {scoring}'s NE {treatment}")
    scored_episodes = scores.run.scored_episodes if scores.run else []
    if count := sum(bool(episode.gn0_distances_m and not episode.gn0) for episode in scored_episodes):
        remarks.append(f"{count} gn0 scores are from release 0.2.0 or earlier, and can differ from GN0's own")
    return [f"{scores.label}: {remark}" for remark in remarks]


def create_comparison_table(first: RunScores, second: RunScores, scoring: Scoring) -> Table:
    """Return the means of two runs of the same episodes, and their paired differences."""
    table = [["", f"A: {first.label}", f"B: {second.label}", "B - A, 95% interval"]]
    for column in Column:
        first_mean, second_mean, difference = estimate_paired_difference(first, second, scoring, column)
        mean_cells = [format_estimate(Estimate(mean), column) for mean in (first_mean, second_mean)]
        table.append([COLUMN_LABELS[column], *mean_cells, format_estimate(difference, column, sign="+")])
    table.extend(create_social_comparison_rows(first, second))
    table.append(["Compared", format_scored_count(first), format_scored_count(second), ""])
    table.append(["Inputs", *(format_policy_inputs(_get_policy_inputs(scores)) for scores in (first, second)), ""])
    return table


def create_episode_table(runs: Sequence[RunScores], scoring: Scoring) -> Table:
    """Return one row for each episode. The rows of episodes without a score follow, with empty metrics."""
    social_values = [compute_social_values(scores) for scores in runs]
    has_pedestrians = all(values is not None for values in social_values)
    names = [
        *(column.name for column in Column),
        *(key.removesuffix("_rate") for key in SOCIAL_COLUMNS if has_pedestrians),
    ]
    table = [["run", "scoring", "scene", "id", *names, "status", "scored", "inputs"]]
    for scores, run_social_values in zip(runs, social_values, strict=True):
        run_values = scores.values[scoring]
        if has_pedestrians and run_social_values is not None:
            run_values = np.hstack([run_values, run_social_values])
        run_cells = [format_scored_count(scores), format_policy_inputs(_get_policy_inputs(scores))]
        rows = zip(scores.scene_ids, scores.session_ids, run_values.tolist(), strict=True)
        for scene_id, session_id, values in rows:
            cells = [repr(value) if math.isfinite(value) else "" for value in values]
            table.append([scores.label, scoring, scene_id, session_id, *cells, "scored", *run_cells])
        if scores.run is None:
            continue
        statuses = {episode.key: episode.status for episode in scores.run.episodes}
        for key in index_manifest(scores.run.manifest):
            status = statuses.get(key, "not_run")
            if status != "scored":
                empty_cells = [""] * len(names)
                table.append([scores.label, scoring, key[0], format_session_id(*key), *empty_cells, status, *run_cells])
    return table


def _create_json_scores(scores: RunScores, scoring: Scoring) -> dict[str, Any]:
    values = scores.values[scoring]
    estimates = {
        key: [None if math.isnan(number) else number for number in estimate]
        for key, estimate in zip(GN0_JSON_KEYS, estimate_columns(scores, scoring), strict=True)
    }
    return {
        "episodes": len(values),
        **{key: estimate[0] for key, estimate in estimates.items()},
        "oracle_success_count": int(values[:, Column.OS].sum()),
        "success_count": int(values[:, Column.SR].sum()),
        "spl_total": math.fsum(values[:, Column.SPL]),
        "scoring": scoring,
        "navigation_error_definition": "geodesic",
        "intervals_95": {key: estimate[1:] for key, estimate in estimates.items()},
        "without_route": int(np.isinf(values[:, Column.NE]).sum()),
    }


def _get_policy_inputs(scores: RunScores) -> list[str] | None:
    return scores.run.policy_metadata.policy_inputs if scores.run else None


def _format_missing_count(scores: RunScores) -> str:
    counts = count_episodes(scores)
    causes = [f"{counts[key]} {key.replace('_', ' ')}" for key in ("skipped", "errors", "not_run") if counts.get(key)]
    total = "unknown" if counts["missing"] is None else str(counts["missing"])
    return f"{total} ({', '.join(causes)})" if causes else total


def format_estimate(estimate: Estimate, column: Column, sign: str = "") -> str:
    """Return the mean and the interval in the unit of the column's label. `sign` is that of a format specification."""
    return format_interval(estimate, is_length=column in (Column.TL, Column.NE), sign=sign)
