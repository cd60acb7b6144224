"""The closed loop.

Environments share no clock, and need not share a scene. Each round queries the policy for every running episode in one
batch, executes each reply to its end, and refills the environments that finished, so batches stay full.
"""

from __future__ import annotations

import heapq
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wandersplat.datasets.scene import Episode, InMemorySceneLoader, Scene, SceneSource
from wandersplat.evaluation.episode_prefetcher import EpisodePrefetcher, QueuedEpisode
from wandersplat.evaluation.job import ProgressCallback, WorkItem
from wandersplat.evaluation.manifest import create_manifest
from wandersplat.evaluation.scene_cache import SceneCache, get_thread_count
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Unavailable
from wandersplat.policies.errors import BatchFailedError
from wandersplat.policies.reply_parser import CommandBatch
from wandersplat.runs.records import (
    QUERY_STEPS_NOTE,
    EpisodeKey,
    EpisodeOutcome,
    EpisodeRecord,
    FailedEpisode,
    Termination,
)
from wandersplat.sim.simulator import Simulator
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.sim.scene_renderer import SceneRenderer

logger = logging.getLogger(__name__)

MIN_PREFETCH_DEPTH = 16
DEFERRED_WORK_FRACTION = 0.15  # of the previous round's duration, after which no more deferred work starts
RESOLVE_GIL_TIME_S = 0.0005  # for which resolving one episode holds the GIL in its thread
MAX_RETRY_COUNT = 2  # restarts of one episode while the policy is unavailable
BATCH_SHRINK_FACTOR = 4

# Receives a finished episode in a background thread, and returns the record to store.
type RecordProcessor = Callable[[EpisodeRecord, QueuedEpisode], EpisodeRecord]


class OutcomeCollector:
    """A `ProgressCallback` that keeps the outcomes in the order in which they ended."""

    def __init__(self) -> None:
        self.outcomes: list[EpisodeOutcome] = []

    def on_episode_start(self, key: EpisodeKey) -> None:
        pass

    def on_round(self) -> None:
        pass

    def on_episode_end(self, outcome: EpisodeOutcome) -> None:
        self.outcomes.append(outcome)


def run_episodes(
    scene: Scene, episodes: Sequence[Episode], adapter: PolicyAdapter, *, num_envs: int, seed: int = 0
) -> list[EpisodeOutcome]:
    """Run the episodes of one scene in this thread, without storing them.

    Returns:
        The outcomes, in the order in which the episodes ended.

    Raises:
        InputError: If two episodes have the same id.
    """
    source = SceneSource(scene.id, list(episodes), InMemorySceneLoader(scene))
    create_manifest([source])
    collector = OutcomeCollector()
    EpisodeRunner(adapter, collector, num_envs=num_envs, seed=seed).run_work_items([WorkItem(source)])
    return collector.outcomes


class EpisodeRunner:
    """Runs episodes in batches, and reports each one that ends exactly once, even if the run is then interrupted.

    Args:
        adapter: The policy and the simulation config.
        progress: Receives the outcomes.
        num_envs: The batch size.
        seed: Seeds the simulation's noise.
        renderer: The scene renderer. One is created if the policy needs images and none is given.
        process_record: Applied to each record before it is reported.
        on_episode_reset: Called with each episode just before the policy's `reset`.
        scene_budget_bytes: Memory budget for loaded scenes.
    """

    def __init__(
        self,
        adapter: PolicyAdapter,
        progress: ProgressCallback,
        *,
        num_envs: int,
        seed: int = 0,
        renderer: SceneRenderer | None = None,
        process_record: RecordProcessor | None = None,
        on_episode_reset: Callable[[ResolvedEpisode], None] | None = None,
        scene_budget_bytes: float = 8e9,
    ) -> None:
        if num_envs < 1 or adapter.query_every_n < 1:
            raise InputError(
                f"num_envs is {num_envs} and query_every_n is {adapter.query_every_n}, expected 1 or more."
            )
        self._is_rendering = adapter.requires_renderer
        if self._is_rendering and renderer is None:
            from wandersplat.sim.scene_renderer import SceneRenderer

            renderer = SceneRenderer(adapter.simulation, device=adapter.device)
        self._adapter = adapter
        self._progress = progress
        self._num_envs = num_envs
        self._renderer = renderer
        self._process_record = process_record
        self._on_episode_reset = on_episode_reset
        self._scene_budget_bytes = scene_budget_bytes
        self._simulator = Simulator(
            adapter.simulation,
            adapter.request,
            num_envs=num_envs,
            seed=seed,
            renderer=renderer,
            idle_callback=self._run_deferred_work,
        )
        self._is_rendering_on_gpu = bool(self._is_rendering and renderer and renderer.device.type == "cuda")

        self._running: dict[int, QueuedEpisode] = {}  # by env id
        self._free_env_ids = list(range(num_envs))  # a heap
        self._is_query_step = np.zeros((num_envs, self._simulator.state.max_steps + 1), bool)
        self._retry_queue: deque[QueuedEpisode] = deque()
        self._finished: deque[EpisodeOutcome | Future[EpisodeRecord]] = deque()
        self._scene_ids_to_release: list[str] = []
        self._has_logged_batch_failure = False
        self._last_deferred_work_s = time.perf_counter()

    def run_work_items(self, work_items: Iterable[WorkItem]) -> None:
        """Run every episode of `work_items`, which is consumed only as far as needed."""
        simulation = self._adapter.simulation
        prefetch_depth = max(self._num_envs, MIN_PREFETCH_DEPTH)
        self._scene_cache = SceneCache(simulation.robot.body, self._renderer, self._scene_budget_bytes)
        self._prefetcher = EpisodePrefetcher(work_items, self._scene_cache, simulation, depth=prefetch_depth)
        self._record_executor = ThreadPoolExecutor(get_thread_count(), thread_name_prefix="wandersplat-record")
        try:
            while self._refill_envs():
                self._run_round()
        finally:
            self._prefetcher.close()
            self._scene_cache.close()
            self._report_finished(max_pending=0)
            self._record_executor.shutdown()

    def _run_round(self) -> None:
        env_ids = np.fromiter(sorted(self._running), np.int64, len(self._running))
        observations = self._simulator.read_observations(env_ids)
        if not self._is_rendering:
            self._run_deferred_work()
        self._progress.on_round()
        try:
            commands = self._adapter.compute_commands(observations)
        except BatchFailedError as error:
            self._retry_in_smaller_batches(env_ids, error)
            return
        del observations  # The next round can reuse the memory of its images.
        self._is_query_step[env_ids, self._simulator.state.steps[env_ids]] = True
        self._execute_commands(commands, env_ids)

    def _retry_in_smaller_batches(self, env_ids: np.ndarray, error: BatchFailedError) -> None:
        """The failure may have left any episode's policy state half updated, so all restart until one fails alone."""
        if not self._has_logged_batch_failure:
            logger.warning("A batch of %d episodes failed, and restarts in smaller batches: %s", len(env_ids), error)
        self._has_logged_batch_failure = True
        max_batch_size = max(len(env_ids) // BATCH_SHRINK_FACTOR, 1)
        for env_id in env_ids.tolist():
            queued, _ = self._release_env(env_id)
            self._retry_queue.append(replace(queued, max_batch_size=max_batch_size))

    def _run_deferred_work(self) -> None:
        """Do the work that can overlap with rendering on a GPU.

        Episodes often end together. Scoring them all at once would outlast the rendering, so each round does a part.
        """
        now_s = time.perf_counter()
        deadline_s = math.inf
        if self._is_rendering_on_gpu:
            deadline_s = now_s + DEFERRED_WORK_FRACTION * (now_s - self._last_deferred_work_s)
        # It must not wait for exporters, which may themselves be waiting for the render in progress.
        self._report_finished(max_pending=math.inf, deadline_s=deadline_s)
        self._prefetcher.prefetch_episodes(1 + max(deadline_s - time.perf_counter(), 0) / RESOLVE_GIL_TIME_S)
        self._last_deferred_work_s = now_s

    def _report_finished(self, *, max_pending: float, deadline_s: float = math.inf) -> None:
        """Report finished episodes in order, waiting for their processing while more than `max_pending` remain."""
        while self._finished and time.perf_counter() < deadline_s:
            oldest = self._finished[0]
            if isinstance(oldest, Future) and not oldest.done() and len(self._finished) <= max_pending:
                break
            self._finished.popleft()
            outcome = oldest.result() if isinstance(oldest, Future) else oldest
            self._scene_ids_to_release.append(outcome.scene_id)
            self._progress.on_episode_end(outcome)

    def _refill_envs(self) -> bool:
        """Start episodes in the free environments, and return whether any episode is running."""
        while True:
            if len(self._finished) > self._num_envs + MIN_PREFETCH_DEPTH:
                self._report_finished(max_pending=self._num_envs)
            while self._scene_ids_to_release:  # This changes the renderer's scene pool, so it cannot be deferred work.
                self._scene_cache.release_scene(self._scene_ids_to_release.pop())
            if len(self._running) >= min(self._num_envs, self._adapter.max_episodes or self._num_envs):
                return True

            if self._retry_queue:
                candidate: Any = self._retry_queue.popleft()
            else:
                candidate = self._prefetcher.pop_episode(wait_for_scene=not self._running)
            if isinstance(candidate, QueuedEpisode):
                if self._exceeds_batch_limit(candidate):
                    self._retry_queue.appendleft(candidate)
                    return True
                self._start_episode(candidate)
            elif candidate is not None:
                self._finished.append(candidate)
            elif self._running or not self._finished:
                return bool(self._running)
            else:
                self._report_finished(max_pending=0)  # This may free the memory for another scene.

    def _exceeds_batch_limit(self, candidate: QueuedEpisode) -> bool:
        limits = [queued.max_batch_size for queued in (candidate, *self._running.values()) if queued.max_batch_size]
        return len(self._running) >= min(limits, default=math.inf)

    def _start_episode(self, queued: QueuedEpisode) -> None:
        if queued.max_batch_size == 1:
            self._report_finished(max_pending=0)  # If this episode crashes the worker, no other is lost or suspected.
        env_id = heapq.heappop(self._free_env_ids)
        self._running[env_id] = queued
        self._is_query_step[env_id] = False
        (has_ended,) = self._simulator.reset_envs(np.array([env_id]), [queued.resolved], queued.scene_index)
        self._progress.on_episode_start(queued.key)
        if self._on_episode_reset:
            self._on_episode_reset(queued.resolved)
        try:
            policy_error = self._adapter.reset_episode(queued.session_id)
        except Unavailable as error:
            self._retry_episode(env_id, str(error))
            return
        if has_ended or policy_error:
            self._end_episode(env_id, error=policy_error)

    def _execute_commands(self, batch: CommandBatch, env_ids: np.ndarray) -> None:
        for row, error in batch.errors.items():
            self._end_episode(int(env_ids[row]), error=error)
        for row in batch.unparsable:
            self._end_episode(int(env_ids[row]), termination="unparsable")
        for row, reason in batch.unavailable.items():
            self._retry_episode(int(env_ids[row]), reason)
        has_ended = self._simulator.execute_commands(
            env_ids, batch.commands, batch.lengths, batch.paths, batch.camera_pitches_deg
        )
        for env_id in env_ids[has_ended].tolist():
            self._end_episode(env_id)

    def _release_env(self, env_id: int) -> tuple[QueuedEpisode, dict[str, Any]]:
        """Free an environment, and return its episode and the policy's notes."""
        queued = self._running.pop(env_id)
        heapq.heappush(self._free_env_ids, env_id)
        self._simulator.release_env(env_id)
        return queued, self._adapter.finish_episode(queued.session_id)

    def _end_episode(self, env_id: int, *, error: str | None = None, termination: Termination | None = None) -> None:
        record = self._simulator.create_record(env_id, error=error, termination=termination)
        queued, notes = self._release_env(env_id)
        record.notes.update(notes)
        if "replies" in notes:
            record.notes.setdefault(QUERY_STEPS_NOTE, np.flatnonzero(self._is_query_step[env_id]).tolist())
        if self._process_record:
            self._finished.append(self._record_executor.submit(self._process_record, record, queued))
        else:
            self._finished.append(record)

    def _retry_episode(self, env_id: int, reason: str) -> None:
        queued, _ = self._release_env(env_id)
        if queued.retry_count < MAX_RETRY_COUNT:
            self._retry_queue.append(replace(queued, retry_count=queued.retry_count + 1))
        else:
            resolved = queued.resolved
            self._finished.append(
                FailedEpisode(scene_id=resolved.scene.id, episode_id=resolved.episode.id, reason=reason)
            )
