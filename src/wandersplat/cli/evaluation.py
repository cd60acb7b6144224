"""The implementation of `benchmark`, `evaluate`, `collect` and `render`."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from wandersplat.api.jobs import PreparedJob, prepare_benchmark, prepare_video_rendering
from wandersplat.cli import console, results
from wandersplat.cli.exit_codes import ExitCode
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import EvaluationConfig, VideoRenderConfig
from wandersplat.runs.records import EpisodeSummary, FailedEpisode, RenderedEpisode, SkippedEpisode
from wandersplat.runs.result_files import get_results_path
from wandersplat.runs.run import Run
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.runs.summary import RunSummary, summarize_episodes
from wandersplat.runs.table_formats import format_text_table
from wandersplat.runs.tables import format_policy_inputs
from wandersplat.utils.errors import InputError

MAX_LISTED_EPISODES = 10
METRIC_LABELS = {
    "success_rate": "Success rate",
    "spl_mean": "SPL",
    "soft_spl_mean": "SoftSPL",
    "spl_geodesic_mean": "SPL, dataset's distance",
    "spl_euclidean_mean": "SPL, straight line",
    "oracle_success_rate": "Oracle success",
    "ndtw_mean": "nDTW",
    "sdtw_mean": "SDTW",
    "navigation_error_mean": "Straight-line NE (m)",
    "geodesic_error_mean": "Geodesic NE (m)",
    "path_length_mean": "Path length (m)",
    "collisions_mean": "Collisions",
}
SOCIAL_METRIC_LABELS = {
    "human_collision_rate": "Human collision rate",
    "personal_space_compliance_mean": "Personal-space compliance",
    "min_human_distance_mean": "Minimum distance (m)",
}


def run_evaluation_command(
    overrides: Sequence[str], flags: Mapping[str, Any], *, episodes: str | None = None, show_settings: bool = False
) -> ExitCode:
    """Score a policy, and print the results.

    Args:
        overrides: Hydra overrides.
        flags: Values of GN0's flags, by config key.
        episodes: Selects the episodes to run.
        show_settings: Print the config instead.
    """
    resolved = resolve_config(EvaluationConfig, overrides, flags)
    if show_settings:
        print(resolved.format_settings(), end="")
        return ExitCode.SUCCESS
    prepared = prepare_benchmark(resolved.config, resolved.get_policy(), episodes)
    if prepared is None:
        print("No episode failed, so none is run again")
        return ExitCode.SUCCESS
    return run_evaluation(prepared)


def run_render_command(overrides: Sequence[str], flags: Mapping[str, Any]) -> ExitCode:
    """Render a video along each episode's reference path."""
    prepared = prepare_video_rendering(resolve_config(VideoRenderConfig, overrides, flags).config)
    coordinator = prepared.coordinator
    stored_count = len(coordinator.summaries)
    start_s = time.monotonic()
    if not run_with_progress(prepared):
        return ExitCode.INTERRUPTED
    new_summaries = coordinator.summaries[stored_count:]
    frame_counts = [summary.num_frames for summary in new_summaries if isinstance(summary, RenderedEpisode)]
    frame_rate = sum(frame_counts) / (time.monotonic() - start_s)
    console.print_message(
        f"{len(frame_counts)} videos written to {coordinator.directory.path}, at {frame_rate:,.0f} frames/s "
        f"including start-up; {stored_count} already existed"
    )
    return _report_unscored_episodes(prepared)


def run_evaluation(prepared: PreparedJob) -> ExitCode:
    """Run a prepared evaluation, and print its scores and errors.

    Raises:
        InputError: If every episode was skipped.
    """
    if not run_with_progress(prepared):
        return ExitCode.INTERRUPTED
    summaries = prepared.coordinator.summaries
    scored_episodes = [summary for summary in summaries if isinstance(summary, ScoredEpisode)]
    if prepared.dagger:
        assisted_count = sum(episode.expert_intervened for episode in scored_episodes)
        console.print_message(
            f"{len(scored_episodes)} episodes collected in {prepared.dagger.output_path}; "
            f"the expert intervened in {assisted_count}"
        )
    if not (prepared.dagger and prepared.dagger.may_intervene):
        _print_scores(prepared)
    return report_run_errors(prepared)


def report_run_errors(prepared: PreparedJob) -> ExitCode:
    """Print the errors of a finished evaluation, and return its exit code.

    Raises:
        InputError: If every episode was skipped.
    """
    summaries = prepared.coordinator.summaries
    if summaries and all(isinstance(summary, SkippedEpisode) for summary in summaries):
        raise InputError("Every episode was skipped. Check that the scene and the episodes belong together.")
    scored_episodes = [summary for summary in summaries if isinstance(summary, ScoredEpisode)]
    return _report_unscored_episodes(prepared) or _report_policy_errors(scored_episodes)


def run_with_progress(prepared: PreparedJob) -> bool:
    """Run a job under a progress bar, and return False if it was interrupted."""
    coordinator = prepared.coordinator
    try:
        with console.show_episode_progress(
            prepared.label, coordinator.episode_count, coordinator.summaries
        ) as on_episode:
            prepared.run_job(on_episode)
    except KeyboardInterrupt:
        console.print_diagnostic(
            f"stopped: {len(coordinator.summaries)} of {coordinator.episode_count} episodes are kept in "
            f"{coordinator.directory.path}; the same command resumes the run"
        )
        return False
    return True


def print_summary_table(summaries: Mapping[str, RunSummary]) -> None:
    """Print the mean of every metric, with one column for each run label."""
    table = [["", *summaries]]
    has_pedestrians = any(summary.human_collision_rate is not None for summary in summaries.values())
    for field_name, label in (METRIC_LABELS | (SOCIAL_METRIC_LABELS if has_pedestrians else {})).items():
        values = [getattr(summary, field_name) for summary in summaries.values()]
        table.append([label, *("-" if value is None else f"{value:.3f}" for value in values)])
    table.append(["Scored", *(f"{summary.num_episodes} of {summary.num_total}" for summary in summaries.values())])
    print(format_text_table(table))


def _print_scores(prepared: PreparedJob) -> None:
    coordinator = prepared.coordinator
    run = Run(coordinator.directory)
    summary = summarize_episodes(coordinator.summaries, num_total=coordinator.episode_count)
    if summary.num_episodes and prepared.data.include_gn0_scores:
        results.print_results([run.path])
    elif summary.num_episodes:
        print_summary_table({run.label: summary})
        console.print_message(f"Policy inputs: {format_policy_inputs(run.policy_metadata.policy_inputs)}")

    terminations = ", ".join(f"{count} {name}" for name, count in summary.terminations.items())
    console.print_message(f"{summary.scored}: {terminations}" if terminations else summary.scored)
    print(f"{summary.num_started_in_goal} started inside the goal radius")
    if summary.num_limited_steps:
        print(f"{summary.num_limited_steps} steps were limited by the robot's dynamics")
    if summary.num_dataset_routes:
        accepted_count = summary.num_dataset_routes_accepted
        print(f"The ground accepts {accepted_count} of the dataset's {summary.num_dataset_routes} paths")
    _print_episode_problems(coordinator.summaries)

    results_path = get_results_path(run.path, prepared.data.sources[0].scene_id)
    has_one_results_file = len(prepared.data.sources) == 1 and results_path.exists()
    console.print_message(f"Results: {results_path if has_one_results_file else run.path}")


def _print_episode_problems(summaries: Sequence[EpisodeSummary]) -> None:
    problem_groups: list[list[tuple[EpisodeSummary, str]]] = [
        [(summary, f"skipped: {summary.reason}") for summary in summaries if isinstance(summary, SkippedEpisode)],
        [(summary, f"not run: {summary.reason}") for summary in summaries if isinstance(summary, FailedEpisode)],
        [
            (summary, f"failed: {summary.error}")
            for summary in summaries
            if isinstance(summary, ScoredEpisode) and summary.error
        ],
    ]
    for problems in problem_groups:
        for summary, description in problems[:MAX_LISTED_EPISODES]:
            console.print_message(f"Episode {summary.episode_id} of {summary.scene_id} {description}")
        if len(problems) > MAX_LISTED_EPISODES:
            print(f"... and {len(problems) - MAX_LISTED_EPISODES} more, in the records")


def _report_policy_errors(scored_episodes: Sequence[ScoredEpisode]) -> ExitCode:
    failed_episodes = [episode for episode in scored_episodes if episode.error]
    if not failed_episodes:
        return ExitCode.SUCCESS
    console.print_diagnostic(
        f"error: the policy failed in {len(failed_episodes)} of {len(scored_episodes)} episodes, which count as "
        f"failures; first in episode {failed_episodes[0].episode_id}: {failed_episodes[0].error}"
    )
    return ExitCode.POLICY_ERROR


def _report_unscored_episodes(prepared: PreparedJob) -> ExitCode:
    for scene_id, reason in prepared.data.unreadable_scenes.items():
        console.print_diagnostic(f"error: scene {scene_id} was left out: {reason}")
    coordinator = prepared.coordinator
    failed_episodes = [summary for summary in coordinator.summaries if isinstance(summary, FailedEpisode)]
    if failed_episodes:
        console.print_diagnostic(
            f"error: {len(failed_episodes)} of {coordinator.episode_count} episodes could not be run, and the same "
            f"command retries them; first {failed_episodes[0].session_id}: {failed_episodes[0].reason}"
        )
    return ExitCode.INCOMPLETE if failed_episodes or prepared.data.unreadable_scenes else ExitCode.SUCCESS
