"""Workers on a Ray cluster. A relay thread connects each actor to a pipe, so that it behaves as a local worker."""

import multiprocessing
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from wandersplat.evaluation.job import Job
from wandersplat.evaluation.workers import Worker, serve_job
from wandersplat.utils.errors import InputError, require_extra

MAX_MESSAGES_PER_EXCHANGE = 256
POLL_TIMEOUT_S = 0.02


class _WorkerActor:
    """Runs a job in a thread of a Ray actor."""

    def __init__(self, job: Job, worker_index: int, working_directory: str) -> None:
        os.chdir(working_directory)
        self._connection, job_end = multiprocessing.Pipe()
        threading.Thread(target=serve_job, args=(job_end, job, worker_index), daemon=True).start()

    def exchange_messages(self, replies: list[Any]) -> list[Any]:
        """Deliver the coordinator's replies, and return the job's pending messages."""
        for reply in replies:
            self._connection.send(reply)
        messages: list[Any] = []
        while len(messages) < MAX_MESSAGES_PER_EXCHANGE and self._connection.poll(0 if messages else POLL_TIMEOUT_S):
            try:
                messages.append(self._connection.recv())
            except EOFError:
                if not messages:
                    raise
                break
        return messages


class RayCluster:
    """A connection to a running cluster.

    Every node must have Wandersplat, and see the working directory, the data and the run directory at the same paths.

    Raises:
        InputError: If Ray is not installed, or there is no cluster at `address`.
    """

    def __init__(self, address: str, *, procs_per_gpu: int, device: str) -> None:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        with require_extra("ray"):
            import ray
        if address == "local":
            raise InputError("runner.ray_address is `local`, which would start a cluster. Omit it to use this machine.")
        try:
            ray.init(address=address, logging_level="error", ignore_reinit_error=True)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"Cannot connect to Ray at {address} ({error}). Check it with `ray status`.") from error
        has_gpus = device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0
        gpu_fraction = 1 / procs_per_gpu if has_gpus else 0
        self._ray = ray
        self._actor_class: Any = ray.remote(num_cpus=1, num_gpus=gpu_fraction, scheduling_strategy="SPREAD")(
            _WorkerActor
        )

    def start_worker(self, job: Job, worker_index: int) -> Worker:
        """Start an actor that runs `job`."""
        ray = self._ray
        actor = self._actor_class.remote(job, worker_index, str(Path.cwd()))
        coordinator_end, relay_end = multiprocessing.Pipe()

        def relay_messages() -> None:
            with relay_end, suppress(ray.exceptions.RayError, EOFError, OSError):
                while True:
                    replies = [relay_end.recv()] if relay_end.poll() else []
                    for message in ray.get(actor.exchange_messages.remote(replies)):
                        relay_end.send(message)

        def kill_actor() -> None:
            ray.kill(actor)
            coordinator_end.close()

        threading.Thread(target=relay_messages, daemon=True).start()
        return Worker(coordinator_end, kill_actor, may_be_queued=True)
