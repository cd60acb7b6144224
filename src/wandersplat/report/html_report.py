"""Runs as one HTML file. All run data is embedded as JSON and shown as text, so none of it becomes markup."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template, ascii_uppercase

import msgspec

from wandersplat.datasets.scene import SceneSource
from wandersplat.report import comparison
from wandersplat.report.background_maps import render_background_maps
from wandersplat.report.episode_table import DETAILS_CHUNK_SIZE, EpisodeTable, read_episode_table
from wandersplat.report.report_data import ReportData, RunData
from wandersplat.report.score_columns import create_score_columns
from wandersplat.runs import tables
from wandersplat.runs.rerun_origin import read_rerun_origin
from wandersplat.runs.result_files import derived_path
from wandersplat.runs.run import Run
from wandersplat.runs.run_directory import index_manifest
from wandersplat.runs.score_arrays import RunScores, compute_run_scores
from wandersplat.sim.serialization import deserialize_simulation
from wandersplat.utils.credentials import redact_text
from wandersplat.utils.errors import InputError

RUN_NAMES = ascii_uppercase
PAGE_DIRECTORY = Path(__file__).with_name("page")
SCRIPT_NAMES = ("data", "statistics", "summary", "episode_table", "success_region", "map", "episode_panel", "main")
IMAGE_URL_PREFIX = b"data:image/"


def write_html_report(
    run: Run,
    sources: Mapping[str, SceneSource | str],
    page_path: Path,
    *,
    device: str | None,
    compared_scores: Sequence[RunScores] = (),
    may_remove_images: bool = False,
) -> list[str]:
    """Write the report of a run atomically.

    Args:
        run: The run.
        sources: For each scene id of the run, the source, or the reason why it is unavailable.
        page_path: The HTML file.
        device: The device that renders each scene under its walkable map, or None for no renders.
        compared_scores: For a comparison, the scores of `run` and then of each other run, on their shared episodes.
        may_remove_images: Whether to replace a page that has images of a scene which is now unavailable.

    Returns:
        The reason for each scene that has no top-down view.

    Raises:
        InputError: If a record is corrupt, the expert intervened in a run, `page_path` is a file of the user's, or
            the page would lose images that cannot be rendered again.
    """
    all_scores = compared_scores or [compute_run_scores(run)]
    runs = {name: scores.run for name, scores in zip(RUN_NAMES, all_scores, strict=False) if scores.run}
    keys = list(index_manifest(run.manifest))
    if compared_scores:
        shared_ids = set(compared_scores[0].session_ids)
        keys = [episode.key for episode in run.scored_episodes if episode.session_id in shared_ids]
    episode_tables = [read_episode_table(listed_run, keys, page_path) for listed_run in runs.values()]
    simulation = deserialize_simulation(run.header.rules, run.header.simulation)
    background_maps, unavailable_reasons = render_background_maps(
        sources, episode_tables[0].endpoints_by_scene, simulation, device=device
    )
    data = ReportData(
        title=redact_text(" vs. ".join(scores.label for scores in all_scores)),
        runs=list(map(_create_run_data, runs, runs.values(), all_scores, episode_tables)),
        remarks=_create_remarks(runs, all_scores),
        comparison_tables=[
            comparison.create_difference_table(all_scores[0], scores, (RUN_NAMES[0], name))
            for name, scores in zip(RUN_NAMES[1:], all_scores[1:], strict=False)
        ],
        setting_differences=comparison.create_settings_table(runs) if compared_scores else [],
        background_maps=background_maps,
        background_brightness=simulation.rules.background,
        details_chunk_size=DETAILS_CHUNK_SIZE,
    )
    page = _format_page(data).encode()
    if unavailable_reasons and not may_remove_images:
        _validate_images_kept(page_path, page, unavailable_reasons[0])
    with derived_path(run.path, page_path) as temporary_path:
        temporary_path.write_bytes(page)
    return unavailable_reasons


def _create_run_data(name: str, run: Run, scores: RunScores, table: EpisodeTable) -> RunData:
    metrics, values_by_id = create_score_columns(scores)
    for row in table.rows:
        row.scores = values_by_id.get(row.session_id) if row.success is not None else None
    rules, simulation_fields = comparison.read_simulation_fields(run)
    rules["query_every_n"] = run.header.query_every_n
    return RunData(
        name=name,
        label=redact_text(scores.label),
        directory_name=run.path.resolve().name,
        origin=_format_origin(run),
        episode_counts=_format_episode_counts(run),
        task=rules["task"],
        dt_s=deserialize_simulation(run.header.rules, run.header.simulation).dt,
        policy_inputs=tables.format_policy_inputs(run.policy_metadata.policy_inputs),
        rule_fields=[f"{key}={comparison.format_setting(value)}" for key, value in rules.items()],
        simulation_fields=[f"{key}={comparison.format_setting(value)}" for key, value in simulation_fields.items()],
        metrics=metrics,
        episodes=table.rows,
        details_chunks=table.details_chunks,
    )


def _create_remarks(runs: Mapping[str, Run], all_scores: Sequence[RunScores]) -> list[str]:
    is_comparison = len(runs) > 1
    remarks = []
    if is_comparison:
        remarks.append(f"This page covers the {len(all_scores[0].session_ids)} episodes that every run has scored.")
        if comparison.has_simulation_differences(list(runs.values())):
            remarks.append("The simulation differs between the runs, so a difference may not be due to the policy.")
    for name, scores in zip(runs, all_scores, strict=True):
        prefix = f"{name}: " if is_comparison else ""
        remarks += [prefix + remark.removeprefix(f"{scores.label}: ") for remark in tables.create_remarks(scores)]
    return remarks


def _format_origin(run: Run) -> str:
    origin = read_rerun_origin(run.directory)
    if origin is None:
        return ""
    overrides = comparison.format_setting(" ".join(origin.overrides)) or "no overrides"
    return f'Rerun of the episodes "{origin.episode_selector}" of {origin.source_name}, with {overrides}.'


def _format_episode_counts(run: Run) -> str:
    summary = run.summary
    unscored_counts = {"skipped": summary.num_skipped, "errored": summary.num_errors, "not run": summary.num_not_run}
    causes = ", ".join(f"{count} {cause}" for cause, count in unscored_counts.items() if count)
    text = f"{summary.num_episodes} of {summary.num_total} episodes scored" + (f" ({causes})" if causes else "")
    return text if summary.is_complete else f"Unfinished run: {text}"


def _validate_images_kept(page_path: Path, new_page: bytes, unavailable_reason: str) -> None:
    if page_path.is_file() and page_path.read_bytes().count(IMAGE_URL_PREFIX) > new_page.count(IMAGE_URL_PREFIX):
        raise InputError(
            f"{page_path} is kept, because a new page would lose its images of a scene that is now unavailable. "
            "Add the config keys that find the data, such as env.scene=FILE, or write another page with --out, or "
            f"replace this one with --no-pictures. Cause: {unavailable_reason}"
        )


def _format_page(data: ReportData) -> str:
    script = "\n".join(_read_asset(f"{name}.js") for name in SCRIPT_NAMES)
    data_json = json.dumps(msgspec.to_builtins(data), separators=(",", ":"), allow_nan=False)
    return Template(_read_asset("index.html")).substitute(
        style=_read_asset("style.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data_json.replace("<", r"\u003c"),  # A string must not be able to close the script element.
    )


def _read_asset(name: str) -> str:
    return (PAGE_DIRECTORY / name).read_text(encoding="utf-8")
