"""The start-up timeout, with threads in place of worker processes."""

import multiprocessing
import threading
import time
from dataclasses import dataclass

import pytest

from wandersplat.evaluation.worker_pool import WorkerPool
from wandersplat.evaluation.workers import Worker, serve_job
from wandersplat.runs.header import PolicyMetadata
from wandersplat.utils.errors import InputError

TIMEOUT_S = 0.5


@dataclass
class SlowJob:
    import_time_s: float = 0.0
    build_time_s: float = 0.0

    def start_job(self, progress, worker_index):
        time.sleep(self.import_time_s)
        progress.on_policy_build(is_running=True)
        time.sleep(self.build_time_s)
        progress.on_policy_build(is_running=False)
        time.sleep(self.import_time_s)
        return PolicyMetadata()

    def close_job(self):
        pass


def start_pool(job):
    """Return the metadata of each worker that became ready."""

    def start_worker(worker_index):
        coordinator_end, worker_end = multiprocessing.Pipe()
        threading.Thread(target=serve_job, args=(worker_end, job, worker_index), daemon=True).start()
        return Worker(coordinator_end, coordinator_end.close)

    reports = []
    callbacks = {"on_ready": reports.append, "on_episode": reports.append, "on_poll": lambda: None}
    WorkerPool(start_worker, num_workers=1, timeout_s=TIMEOUT_S, **callbacks).run_work_items([])
    return reports


def test_library_imports_do_not_count_towards_the_timeout():
    assert start_pool(SlowJob(import_time_s=2 * TIMEOUT_S)) == [PolicyMetadata()]


def test_building_the_policy_counts_towards_the_timeout():
    with pytest.raises(InputError, match=r"not ready after 0\.5 s"):
        start_pool(SlowJob(build_time_s=10 * TIMEOUT_S))
