"""Distribution of work items to workers, so that each episode ends exactly once even if workers crash or hang."""

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from multiprocessing.connection import wait
from typing import Any

from wandersplat.datasets.scene import Episode
from wandersplat.evaluation.job import WorkItem
from wandersplat.evaluation.workers import MessageType, Worker
from wandersplat.runs.header import PolicyMetadata
from wandersplat.runs.records import EpisodeKey, FailedEpisode, format_session_id
from wandersplat.runs.serialization import SerializedEpisode, serialize_episode
from wandersplat.utils.errors import InputError

logger = logging.getLogger(__name__)

ISOLATION_FAILURE_COUNT = 2  # After this many worker failures, an episode runs without others.
MAX_FAILURE_COUNT = 3  # After this many, it is stored as an error.
TIMEOUT_FAILURE_WEIGHT = 2  # A timeout is slow to repeat, so it counts twice.
MAX_CONSECUTIVE_FAILURES = 8  # per worker, since an episode last ended
MAX_WORK_ITEM_SIZE = 64
WORK_ITEMS_PER_WORKER = 4
LONG_QUEUE_LENGTH = 256
POLL_INTERVAL_S = 0.1
EXIT_TIMEOUT_S = 10.0
MIN_STARTUP_TIMEOUT_S = 1800.0  # for importing libraries and initialising the renderer


@dataclass(eq=False)
class WorkerHandle:
    """The pool's state for one worker."""

    worker: Worker
    index: int
    assigned: dict[EpisodeKey, tuple[WorkItem, Episode]] = field(default_factory=dict)
    started_keys: set[EpisodeKey] = field(default_factory=set)
    last_message_s: float = field(default_factory=time.monotonic)
    has_sent_message: bool = False
    is_building_policy: bool = False
    is_ready: bool = False
    is_idle: bool = False


class WorkerPool:
    """Runs work items on workers, and replaces those that fail.

    Args:
        start_worker: Starts the worker with a given index.
        num_workers: The maximum number of workers.
        timeout_s: A worker that is building its policy or has episodes is killed after this long without a message.
        on_ready: Called for each worker that has built its policy.
        on_episode: Called exactly once for each episode.
        on_poll: Called at least every `POLL_INTERVAL_S`. It may raise to end the run.
    """

    def __init__(
        self,
        start_worker: Callable[[int], Worker],
        *,
        num_workers: int,
        timeout_s: float,
        on_ready: Callable[[PolicyMetadata], None],
        on_episode: Callable[[SerializedEpisode], None],
        on_poll: Callable[[], None],
    ) -> None:
        self._start_worker = start_worker
        self._num_workers = num_workers
        self._timeout_s = timeout_s
        self._on_ready = on_ready
        self._on_episode = on_episode
        self._on_poll = on_poll
        self._handles: list[WorkerHandle] = []
        self._queue: deque[WorkItem] = deque()
        self._failure_counts: Counter[EpisodeKey] = Counter()
        self._consecutive_failures = 0
        self._has_been_ready = False

    def run_work_items(self, work_items: Sequence[WorkItem]) -> None:
        """Run all episodes. Even without any, one worker starts, so that `on_ready` can validate its policy.

        Raises:
            InputError: If a worker reports invalid input, no worker can start, or workers keep failing.
            RuntimeError: If a worker reports an internal error.
        """
        episode_count = sum(len(item.source.episodes) for item in work_items)
        self._enqueue_in_chunks(work_items, episode_count)
        try:
            for index in range(max(min(self._num_workers, episode_count), 1)):
                self._handles.append(WorkerHandle(self._start_worker(index), index))
            while self._queue or not self._has_been_ready or any(handle.assigned for handle in self._handles):
                self._poll_workers()
                self._on_poll()
            for handle in self._handles:
                handle.worker.connection.close()
            for handle in self._handles:
                if handle.is_ready:
                    handle.worker.wait_for_exit(EXIT_TIMEOUT_S)  # so that a policy's exit handlers run
        finally:
            for handle in self._handles:
                handle.worker.kill()

    def _enqueue_in_chunks(self, work_items: Sequence[WorkItem], episode_count: int) -> None:
        chunk_size = max(episode_count, 1)
        if self._num_workers > 1:
            chunk_size = min(math.ceil(chunk_size / (WORK_ITEMS_PER_WORKER * self._num_workers)), MAX_WORK_ITEM_SIZE)
        for item in work_items:
            episodes = item.source.episodes
            for start in range(0, len(episodes), chunk_size):
                self._queue.append(item.replace_episodes(episodes[start : start + chunk_size]))

    def _poll_workers(self) -> None:
        readable_connections = wait([handle.worker.connection for handle in self._handles], POLL_INTERVAL_S)
        for handle in list(self._handles):
            timeout_s = self._get_timeout_s(handle)
            is_overdue = time.monotonic() - handle.last_message_s > timeout_s
            if handle.worker.connection in readable_connections:
                try:
                    message_type, payload = handle.worker.connection.recv()
                except (EOFError, OSError):
                    self._handle_worker_failure(handle, "its worker died")
                    continue
                self._handle_message(handle, message_type, payload)
                handle.has_sent_message = True
                handle.last_message_s = time.monotonic()
            elif is_overdue and not handle.is_ready and not handle.worker.connection.poll():
                message = f"A worker did not start within {timeout_s:g} s. Check the machine and the render device."
                if handle.is_building_policy:
                    message = (
                        f"The policy was not ready after {timeout_s:g} s (runner.timeout_s). Check its constructor."
                    )
                self._handle_input_error(handle, message)
            elif is_overdue and handle.assigned and not handle.worker.connection.poll():
                cause = f"its worker made no progress for {self._timeout_s:g} s (runner.timeout_s)"
                self._handle_worker_failure(handle, cause, weight=TIMEOUT_FAILURE_WEIGHT)
            elif handle.is_idle and self._queue:
                self._assign_work(handle)

    def _get_timeout_s(self, handle: WorkerHandle) -> float:
        if handle.is_ready or handle.is_building_policy:
            return self._timeout_s
        if handle.worker.may_be_queued and not handle.has_sent_message:
            return math.inf
        return max(self._timeout_s, MIN_STARTUP_TIMEOUT_S)

    def _handle_message(self, handle: WorkerHandle, message_type: MessageType, payload: Any) -> None:
        match message_type:
            case MessageType.EPISODE_ENDED:
                del handle.assigned[payload.summary.key]
                handle.started_keys.discard(payload.summary.key)
                self._consecutive_failures = 0
                self._on_episode(payload)
            case MessageType.EPISODE_STARTED:
                handle.started_keys.add(payload)
            case MessageType.WORK_REQUEST:
                self._assign_work(handle)
            case MessageType.IDLE:
                handle.is_idle = True
                if self._queue:
                    self._assign_work(handle)
            case MessageType.POLICY_BUILD:
                handle.is_building_policy = payload
            case MessageType.READY:
                self._on_ready(payload)
                handle.is_ready = True
                self._has_been_ready = True
            case MessageType.INPUT_ERROR:
                self._handle_input_error(handle, payload)
            case MessageType.INTERNAL_ERROR:
                raise RuntimeError(f"a worker failed:\n{payload}")

    def _handle_input_error(self, handle: WorkerHandle, message: str) -> None:
        if handle.is_ready or not self._has_been_ready or len(self._handles) == 1:
            raise InputError(message)
        logger.warning("Worker %d cannot start, so the others continue without it: %s", handle.index, message)
        self._handles.remove(handle)
        handle.worker.kill()

    def _assign_work(self, handle: WorkerHandle) -> None:
        """Reply to a request. A busy worker gets no more than an equal part, so that a short run uses every worker."""
        work_item = None
        if self._queue and len(handle.assigned) * len(self._handles) < self._count_unfinished_episodes():
            work_item = self._queue.popleft()
            for episode in work_item.source.episodes:
                handle.assigned[work_item.source.scene_id, str(episode.id)] = (work_item, episode)
        handle.is_idle = False
        handle.last_message_s = time.monotonic()
        try:
            handle.worker.connection.send(work_item)
        except OSError:
            self._handle_worker_failure(handle, "its worker died")

    def _count_unfinished_episodes(self) -> float:
        if len(self._queue) >= LONG_QUEUE_LENGTH:  # The exact count matters only near the end of a run.
            return math.inf
        queued_count = sum(len(item.source.episodes) for item in self._queue)
        return queued_count + sum(len(handle.assigned) for handle in self._handles)

    def _handle_worker_failure(self, handle: WorkerHandle, cause: str, weight: int = 1) -> None:
        handle.worker.kill()
        suspect_keys = handle.started_keys or set(handle.assigned)
        activity = _describe_activity(suspect_keys)
        self._consecutive_failures += weight
        failure_limit = MAX_CONSECUTIVE_FAILURES * self._num_workers if self._has_been_ready else 1
        if self._consecutive_failures > failure_limit:
            raise InputError(f"Workers keep failing, last in {activity}: {cause}. Check the memory and the policy.")
        logger.warning("In %s, %s. Another worker takes over its episodes.", activity, cause)
        is_culprit_known = weight == TIMEOUT_FAILURE_WEIGHT and len(suspect_keys) == 1
        self._failure_counts.update(dict.fromkeys(suspect_keys, MAX_FAILURE_COUNT if is_culprit_known else weight))
        self._requeue_episodes(handle, cause)
        self._handles[self._handles.index(handle)] = WorkerHandle(self._start_worker(handle.index), handle.index)

    def _requeue_episodes(self, handle: WorkerHandle, cause: str) -> None:
        retries: list[tuple[WorkItem, Episode]] = []
        for key, (work_item, episode) in handle.assigned.items():
            failure_count = self._failure_counts[key]
            if failure_count >= MAX_FAILURE_COUNT:
                self._on_episode(serialize_episode(FailedEpisode(scene_id=key[0], episode_id=episode.id, reason=cause)))
            else:
                retries.append((replace(work_item, run_isolated=failure_count >= ISOLATION_FAILURE_COUNT), episode))
        work_items = []
        for _, group in groupby(retries, lambda retry: (retry[0].source.scene_id, retry[0].run_isolated)):
            grouped_items, episodes = zip(*group, strict=True)
            work_items.append(grouped_items[0].replace_episodes(list(episodes)))
        self._queue.extendleft(reversed(work_items))


def _describe_activity(keys: set[EpisodeKey]) -> str:
    if not keys:
        return "start-up"
    first_id = min(format_session_id(*key) for key in keys)
    return f"episode {first_id} and {len(keys) - 1} more" if len(keys) > 1 else f"episode {first_id}"
