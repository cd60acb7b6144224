"""The interface between the coordinator and the work that each worker does."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from wandersplat.datasets.scene import Episode, SceneSource
from wandersplat.runs.header import PolicyMetadata
from wandersplat.runs.records import EpisodeKey, EpisodeOutcome


@dataclass(frozen=True, eq=False)
class WorkItem:
    """Some episodes of one scene.

    Attributes:
        source: The scene and the episodes.
        run_isolated: Run the episodes one at a time, to identify the one that crashes a worker.
    """

    source: SceneSource
    run_isolated: bool = False

    def replace_episodes(self, episodes: list[Episode]) -> "WorkItem":
        """Return a work item for other episodes of the same scene."""
        return replace(self, source=replace(self.source, episodes=episodes))


class ProgressCallback(Protocol):
    """Receives a worker's progress. Its methods may be called from several threads."""

    def on_episode_start(self, key: EpisodeKey) -> None:
        """Called when an episode starts, or starts again."""

    def on_round(self) -> None:
        """Called before each query of the policy."""

    def on_episode_end(self, outcome: EpisodeOutcome) -> None:
        """Called exactly once for each episode that ends."""


class JobProgress(ProgressCallback, Protocol):
    """Also receives the progress of a worker's start-up."""

    def on_policy_build(self, *, is_running: bool) -> None:
        """Called before and after the policy is built and prepared, which `runner.timeout_s` limits."""


class Job(Protocol):
    """The work of one worker. It is pickled before `start_job`, unless it runs in the coordinator's process."""

    def start_job(self, progress: JobProgress, worker_index: int) -> PolicyMetadata:
        """Build the policy and the renderer. The result must be equal for all workers of a run, resumes included."""
        ...

    def run_work_items(self, work_items: Iterator[WorkItem]) -> None:
        """Run the episodes until `work_items` is exhausted. It may be called again with more."""

    def close_job(self) -> None:
        """Release what `start_job` acquired."""
