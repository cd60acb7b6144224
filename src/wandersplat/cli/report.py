"""The implementation of `report`."""

from collections.abc import Sequence
from pathlib import Path

from wandersplat.api import reports
from wandersplat.api.runs import load_run
from wandersplat.cli import console
from wandersplat.cli.evaluation import run_evaluation
from wandersplat.cli.exit_codes import ExitCode
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import ReportConfig
from wandersplat.report.videos import VIDEO_DIRECTORY_NAME
from wandersplat.runs.rerun_origin import write_rerun_origin
from wandersplat.runs.result_files import REPORT_NAME
from wandersplat.runs.run import Run
from wandersplat.utils.errors import InputError

PAGE_SUFFIXES = (".html", ".htm")
COMPARISON_NAME = "comparison.html"


def run_report_command(
    path: Path,
    overrides: Sequence[str],
    *,
    other_paths: Sequence[Path] = (),
    out: Path | None = None,
    videos: str | None = None,
    episodes: str | None = None,
    pictures: bool | None = None,
) -> ExitCode:
    """Write a run's report. Every argument is validated before anything is run, rendered or written.

    Args:
        path: The run directory.
        overrides: The KEY=VALUE arguments.
        other_paths: Run directories to compare with `path`.
        out: The HTML file or, with `episodes`, the new run directory.
        videos: Selects the episodes that first get a replay video.
        episodes: Selects episodes to rerun. The report is then that of the new run.
        pictures: Whether to render each scene under its walkable map. The default depends on the number of scenes.

    Returns:
        The exit code of the rerun, if there is one.

    Raises:
        InputError: If an argument is invalid, or the page would replace a file of the user's.
    """
    if other_paths and (videos is not None or episodes is not None):
        raise InputError("--videos and --episodes take one --path. Use them on each run first, and then compare.")
    if episodes is not None and out and out.suffix.lower() in PAGE_SUFFIXES:
        raise InputError(
            f"--out is {out}, but with --episodes it names the new run directory. "
            f"Use --out {out.with_suffix('')}, whose page is {out.with_suffix('') / REPORT_NAME}."
        )
    reported_run = load_run(path)
    other_runs = [load_run(other_path) for other_path in other_paths]
    exit_code = ExitCode.SUCCESS
    dataset_keys: reports.DatasetKeys = {}
    if episodes is None:
        if out and out.suffix.lower() not in PAGE_SUFFIXES:
            raise InputError(f"--out is {out}, expected a name that ends with .html.")
        resolved = resolve_config(ReportConfig, overrides)
        page_path = (out or reported_run.path / (COMPARISON_NAME if other_runs else REPORT_NAME)).expanduser()
        dataset_keys = resolved.dataset_keys
        device = resolved.config.device
        if pictures is False and videos is None and device.startswith("cuda"):
            raise InputError(f"env.device={device} has no effect, because --no-pictures renders nothing. Remove one.")
    else:
        rerun = reports.prepare_rerun(reported_run, episodes, overrides, output_path=out, video_selector=videos)
        if rerun is None:
            console.print_message(f"No episode failed in {path}, so none is run again")
            return exit_code
        exit_code = run_evaluation(rerun)
        write_rerun_origin(rerun.coordinator.directory, reported_run.directory, episodes, overrides)
        if exit_code == ExitCode.INTERRUPTED:
            return exit_code
        reported_run = Run(rerun.coordinator.directory)
        page_path = reported_run.path / REPORT_NAME
        device = rerun.device

    report = reports.prepare_report(
        reported_run,
        page_path,
        dataset_keys,
        device=device,
        include_renders=pictures,
        video_selector=videos,
        other_runs=other_runs,
    )
    if videos is not None:
        _render_videos(report, videos)
    unavailable_reasons = report.write_page()
    if unavailable_reasons:
        console.print_diagnostic(
            f"warning: {len(unavailable_reasons)} of {len(report.sources)} scenes have no top-down view. Add the "
            f"config keys that find them, such as env.scene=FILE or exp_config=YAML. First: {unavailable_reasons[0]}"
        )
    console.print_message(f"Report: {page_path}")
    return exit_code


def _render_videos(report: reports.PreparedReport, selector: str) -> None:
    if not report.video_episodes:
        console.print_message(f"--videos {selector} selects no scored episode, so no video is rendered")
        return
    with console.progress_in_steps("rendering", len(report.video_episodes)) as advance_progress:
        for _ in report.render_videos():
            advance_progress(1)
    console.print_message(f"Videos: {report.run.path / VIDEO_DIRECTORY_NAME}")
