"""Progress bars on standard error, and messages that may hold text from policies, servers and files."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)

from wandersplat.runs.records import EpisodeSummary, FailedEpisode
from wandersplat.runs.serialization import ScoredEpisode
from wandersplat.utils.terminal import sanitize_message

LOG_INTERVAL_S = 60.0
STEP_LOG_INTERVAL_S = 15.0


def print_message(message: str) -> None:
    """Print one sanitised line to standard output."""
    print(sanitize_message(message), flush=True)


def print_diagnostic(message: str) -> None:
    """Print one sanitised line to standard error."""
    print(sanitize_message(message), file=sys.stderr)


@contextmanager
def progress_in_bytes(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a download's progress. Yields a function that adds a number of bytes."""
    with _create_progress(DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn()) as progress:
        yield partial(progress.advance, progress.add_task(label, total=total))


@contextmanager
def progress_in_steps(label: str, total: int) -> Iterator[Callable[[float], None]]:
    """Show progress as a percentage. Yields a function that adds a number of steps.

    Without a terminal, it prints one line at the first step, one every `STEP_LOG_INTERVAL_S`, and one at the end.
    """
    progress = _create_progress(TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    task_id = progress.add_task(label, total=total)
    next_log_s = 0.0

    def add_steps(step_count: float) -> None:
        nonlocal next_log_s
        progress.advance(task_id, step_count)
        if time.monotonic() >= next_log_s and not (progress.console.is_terminal or progress.finished):
            next_log_s = time.monotonic() + STEP_LOG_INTERVAL_S
            progress.console.print(progress.get_renderable())

    with progress:
        yield add_steps


@contextmanager
def show_episode_progress(
    label: str, total: int, stored_summaries: Sequence[EpisodeSummary]
) -> Iterator[Callable[[EpisodeSummary], None]]:
    """Show a run's progress, failures and success rate. Yields a function to call for each episode.

    Without a terminal, it prints one line each minute and one at the end, and nothing if the block raises.
    """
    counts: Counter[str] = Counter()
    columns = MofNCompleteColumn(), TextColumn("{task.fields[counts]}"), TimeRemainingColumn(elapsed_when_finished=True)
    progress = _create_progress(*columns)
    task_id = progress.add_task(label, total=total, completed=len(stored_summaries), counts="")
    is_terminal = progress.console.is_terminal
    last_log_s = time.monotonic()

    def count_episode(summary: EpisodeSummary) -> None:
        if isinstance(summary, ScoredEpisode):
            counts.update(scored=1, successes=summary.success, errors=bool(summary.error))
        counts["errors"] += isinstance(summary, FailedEpisode)
        success_text = f", {counts['successes'] / counts['scored']:.1%} success" if counts["scored"] else ""
        progress.update(task_id, counts=f"{counts['errors']} errors{success_text}")

    def on_episode(summary: EpisodeSummary) -> None:
        nonlocal last_log_s
        count_episode(summary)
        progress.advance(task_id)
        if not is_terminal and time.monotonic() - last_log_s > LOG_INTERVAL_S:
            last_log_s = time.monotonic()
            progress.console.print(progress.get_renderable())

    for stored_summary in stored_summaries:
        count_episode(stored_summary)
    with progress if is_terminal else nullcontext():
        yield on_episode
    if not is_terminal:
        progress.console.print(progress.get_renderable())


def _create_progress(*columns: ProgressColumn) -> Progress:
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)  # Labels are users' text.
    label_column = TextColumn("{task.description}", markup=False)
    return Progress(label_column, BarColumn(), *columns, console=console, refresh_per_second=4, redirect_stdout=False)
