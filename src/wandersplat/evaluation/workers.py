"""Worker processes. A worker requests work items over a pipe and sends back outcomes; it writes no records itself."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum, auto
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from wandersplat.evaluation.job import Job, WorkItem
from wandersplat.runs.records import EpisodeKey, EpisodeOutcome
from wandersplat.runs.serialization import serialize_episode
from wandersplat.utils.errors import InputError, explain_out_of_memory
from wandersplat.utils.terminal import configure_logging, sanitize_message

KEEPALIVE_INTERVAL_S = 0.2
KILL_TIMEOUT_S = 5.0


class MessageType(IntEnum):
    """The messages that a worker sends, each with one payload."""

    POLICY_BUILD = auto()  # True when it starts, and False when it ends
    READY = auto()  # PolicyMetadata
    WORK_REQUEST = auto()  # The reply is immediate: a WorkItem, or None.
    IDLE = auto()  # The reply is a WorkItem, once there is one.
    EPISODE_STARTED = auto()  # EpisodeKey
    KEEPALIVE = auto()
    EPISODE_ENDED = auto()  # SerializedEpisode
    INPUT_ERROR = auto()  # the error message
    INTERNAL_ERROR = auto()  # the traceback


@dataclass
class Worker:
    """The coordinator's side of a worker.

    Attributes:
        connection: Closing it asks the worker to exit.
        kill: Ends the worker at once.
        wait_for_exit: Waits for at most the given number of seconds.
        may_be_queued: Whether it may wait for a cluster's resources, for any time, before its first message.
    """

    connection: Connection
    kill: Callable[[], None]
    wait_for_exit: Callable[[float], None] = lambda timeout_s: None
    may_be_queued: bool = False


class WorkerChannel:
    """The worker's side of its pipe, and its `JobProgress`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._last_keepalive_s = 0.0

    def send_message(self, message_type: MessageType, payload: Any = None) -> None:
        with self._lock:
            self._connection.send((message_type, payload))

    def request_work(self, message_type: MessageType) -> WorkItem | None:
        self.send_message(message_type)
        return self._connection.recv()

    def on_policy_build(self, *, is_running: bool) -> None:
        self.send_message(MessageType.POLICY_BUILD, is_running)

    def on_episode_start(self, key: EpisodeKey) -> None:
        self.send_message(MessageType.EPISODE_STARTED, key)

    def on_round(self) -> None:
        if time.monotonic() - self._last_keepalive_s > KEEPALIVE_INTERVAL_S:
            self._last_keepalive_s = time.monotonic()
            self.send_message(MessageType.KEEPALIVE)

    def on_episode_end(self, outcome: EpisodeOutcome) -> None:
        self.send_message(MessageType.EPISODE_ENDED, serialize_episode(outcome))


def serve_job(connection: Connection, job: Job, worker_index: int) -> None:
    """Run a job until the coordinator closes the connection."""
    channel = WorkerChannel(connection)

    def iter_work_items(work_item: WorkItem | None) -> Iterator[WorkItem]:
        while work_item:
            yield work_item
            work_item = channel.request_work(MessageType.WORK_REQUEST)

    with connection:
        try:
            channel.send_message(MessageType.READY, job.start_job(channel, worker_index))
            while first_item := channel.request_work(MessageType.IDLE):
                job.run_work_items(iter_work_items(first_item))
        except (EOFError, ConnectionError):
            pass  # The run has ended.
        except Exception as error:
            if message := (str(error) if isinstance(error, InputError) else explain_out_of_memory(error)):
                channel.send_message(MessageType.INPUT_ERROR, sanitize_message(message))
            else:
                traceback_lines = map(sanitize_message, traceback.format_exc().splitlines())
                channel.send_message(MessageType.INTERNAL_ERROR, "\n".join(traceback_lines))
        finally:
            job.close_job()


def start_process_worker(job: Job, worker_index: int, environment: dict[str, str]) -> Worker:
    """Start a worker in a new process, with additional environment variables.

    Raises:
        InputError: If the job cannot be pickled.
    """
    try:
        pickled_job = pickle.dumps(job)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The policy factory or a config cannot be sent to a worker ({error}). "
            "Define it at module level, or set runner.in_process."
        ) from error
    context = multiprocessing.get_context("spawn")
    coordinator_end, worker_end = context.Pipe()
    process = context.Process(
        target=_run_worker_process, args=(worker_end, job, worker_index), name=f"wandersplat-worker-{worker_index}"
    )
    with _configure_spawn(environment, import_main=b"__main__" in pickled_job):
        process.start()
    worker_end.close()

    def kill_process() -> None:
        process.kill()
        process.join(KILL_TIMEOUT_S)
        coordinator_end.close()

    return Worker(coordinator_end, kill_process, process.join)


def create_worker_environments(*, num_gpus: int, procs_per_gpu: int, device: str) -> list[dict[str, str]]:
    """Return each local worker's environment variables: its number of threads, and its one visible GPU.

    Raises:
        InputError: If several GPUs are requested, and either `device` names one or too few are visible.
    """
    worker_count = num_gpus * procs_per_gpu
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    thread_count = os.environ.get("OMP_NUM_THREADS") or str(max(core_count // worker_count, 1))
    environments = [{"OMP_NUM_THREADS": thread_count} if worker_count > 1 else {} for _ in range(worker_count)]
    if num_gpus == 1 or device == "cpu":
        return environments

    import torch

    if ":" in device:
        raise InputError(f"env.device is {device}, but runner.num_gpus is {num_gpus}. Leave env.device at auto.")
    visible_count = torch.cuda.device_count()
    if 0 < visible_count < num_gpus:
        raise InputError(f"runner.num_gpus is {num_gpus}, but only {visible_count} GPUs are visible. Lower it.")
    if visible_count:
        gpu_ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(visible_count)))).split(",")
        for worker_index, environment in enumerate(environments):
            environment["CUDA_VISIBLE_DEVICES"] = gpu_ids[worker_index // procs_per_gpu].strip()
    return environments


@contextmanager
def _configure_spawn(environment: dict[str, str], *, import_main: bool) -> Iterator[None]:
    """Set the environment of the next spawned process, whose libraries read it on import.

    A spawned process imports the parent's main script, which reruns a script that has no `__main__` guard. So the
    script is hidden unless the job refers to it.
    """
    original_environment = dict(os.environ)
    main_module = sys.modules["__main__"]
    os.environ.update(environment)
    if not import_main:
        sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
        os.environ.clear()
        os.environ.update(original_environment)


def _run_worker_process(connection: Connection, job: Job, worker_index: int) -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The coordinator handles Ctrl-C.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    configure_logging()
    serve_job(connection, job, worker_index)
