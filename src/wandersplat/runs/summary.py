"""Means and counts over many episodes."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from wandersplat.runs.records import EpisodeSummary, FailedEpisode, SkippedEpisode
from wandersplat.runs.serialization import ScoredEpisode


class RunSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The `summary` of a results file. docs/metrics.md defines the metrics.

    Means and rates are over the scored episodes, and are None if there is none. `num_total` is the sum of
    `num_episodes` (scored), `num_skipped`, `num_errors` and `num_not_run`.
    """

    num_episodes: int
    num_success: int
    success_rate: float | None
    spl_euclidean_mean: float | None
    spl_geodesic_mean: float | None
    navigation_error_mean: float | None
    spl_mean: float | None
    soft_spl_mean: float | None
    ndtw_mean: float | None
    sdtw_mean: float | None
    geodesic_error_mean: float | None
    path_length_mean: float | None
    collisions_mean: float | None
    oracle_success_rate: float | None
    human_collision_rate: float | None  # This and the next two fields are None without pedestrians.
    personal_space_compliance_mean: float | None
    min_human_distance_mean: float | None
    num_total: int
    num_skipped: int
    num_errors: int
    num_not_run: int
    num_policy_errors: int
    num_limited_steps: int
    num_without_route: int
    num_started_in_goal: int
    num_with_geodesic_distance: int
    num_dataset_routes: int
    num_dataset_routes_accepted: int
    terminations: dict[str, int]
    scored: str  # "N of M scored"

    @property
    def is_complete(self) -> bool:
        """Whether a resume would have nothing to run."""
        return not (self.num_not_run or self.num_errors)


def summarize_episodes(summaries: Sequence[EpisodeSummary], *, num_total: int) -> RunSummary:
    """Aggregate the stored outcomes of a run that has `num_total` episodes."""
    scored = [summary for summary in summaries if isinstance(summary, ScoredEpisode)]
    skipped = [summary for summary in summaries if isinstance(summary, SkippedEpisode)]
    metrics = [episode.metrics for episode in scored]
    route_acceptances = [episode.route_accepted for episode in scored] + [episode.route_accepted for episode in skipped]
    terminations: Counter[str] = Counter(episode.termination for episode in scored)
    metric_means = {
        field_name: _compute_mean(getattr(values, field_name.removesuffix("_mean")) for values in metrics)
        for field_name in RunSummary.__struct_fields__
        if field_name.endswith("_mean")
    }
    return RunSummary(
        num_episodes=len(scored),
        num_success=sum(episode.success for episode in scored),
        success_rate=_compute_mean(episode.success for episode in scored),
        **metric_means,
        oracle_success_rate=_compute_mean(values.oracle_success for values in metrics),
        human_collision_rate=_compute_mean(values.human_collision for values in metrics),
        num_total=num_total,
        num_skipped=len(skipped),
        num_errors=sum(isinstance(summary, FailedEpisode) for summary in summaries),
        num_not_run=num_total - len(summaries),
        num_policy_errors=terminations["policy_error"],
        num_limited_steps=sum(values.limited_steps for values in metrics),
        num_without_route=sum(values.geodesic_error is None for values in metrics),
        num_started_in_goal=sum(values.started_in_goal for values in metrics),
        num_with_geodesic_distance=sum(values.spl_geodesic is not None for values in metrics),
        num_dataset_routes=len(route_acceptances) - route_acceptances.count(None),
        num_dataset_routes_accepted=route_acceptances.count(True),
        terminations=dict(sorted(terminations.items())),
        scored=f"{len(scored)} of {num_total} scored",
    )


def _compute_mean(values: Iterable[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return math.fsum(defined_values) / len(defined_values) if defined_values else None  # fsum ignores the order.
