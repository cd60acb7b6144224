"""The coordinator, which runs the episodes that a run directory lacks, and is the only writer of their records."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from wandersplat.datasets.scene import SceneSource
from wandersplat.datasets.selection import select_episode_range, select_episodes_by_key
from wandersplat.evaluation import resume, workers
from wandersplat.evaluation.config import RunnerConfig
from wandersplat.evaluation.episode_sets import EpisodeSet
from wandersplat.evaluation.job import Job, WorkItem
from wandersplat.evaluation.result_writers import ResultWriter
from wandersplat.evaluation.worker_pool import WorkerPool
from wandersplat.runs.header import PolicyMetadata, RunHeader, VideoRunHeader
from wandersplat.runs.heartbeat import Heartbeat
from wandersplat.runs.records import (
    EpisodeKey,
    EpisodeOutcome,
    EpisodeSummary,
    FailedEpisode,
    RenderedEpisode,
    SkippedEpisode,
)
from wandersplat.runs.run_directory import HEADER_NAME, POLICY_METADATA_NAME, RunDirectory
from wandersplat.runs.serialization import SerializedEpisode, serialize_episode

# Without a run.json beside them, these files are another tool's, and would be read as part of the run.
_RESERVED_PATTERNS = (POLICY_METADATA_NAME, "plans/*.json", "records/*/*.json*", "log/*.json")


class RunCoordinator:
    """Runs one shard of a run. Construction validates everything that it can, and writes no part of the run.

    Args:
        directory: The output directory.
        header: The config that the directory must have, if it holds a run.
        sources: The episodes of all shards.
        runner: The shard and the workers.
        writers: Writers of derived files.
        policy: Compares the policy with a stored one. None for a job without a policy.

    Attributes:
        episode_count: The number of episodes in this shard.
        summaries: The outcome of each that is done. It grows while the job runs.

    Raises:
        InputError: If the directory holds another run, or files that the run would replace.
    """

    def __init__(
        self,
        directory: RunDirectory,
        header: RunHeader | VideoRunHeader,
        sources: Sequence[SceneSource],
        runner: RunnerConfig,
        writers: Sequence[ResultWriter],
        policy: resume.PolicyComparator | None = None,
    ) -> None:
        self.directory = directory
        self._header = header
        self._runner = runner
        self._writers = writers
        self._policy = policy
        self._sources_by_id = {source.scene_id: source for source in sources}
        self._episode_set = EpisodeSet(directory, sources)
        self._validate_directory()
        # Release 0.2.0, which stored no `simulation`, skipped episodes that it had snapped to the wrong floor level.
        stored_header = directory.read_header()
        self._may_have_wrong_skips = stored_header is not None and stored_header.simulation is None

        # A shard is a contiguous range of the episodes, so that it loads as few scenes as possible.
        total_count = sum(len(source.episodes) for source in sources)
        shard_start = total_count * runner.split_id // runner.split_num
        shard_end = total_count * (runner.split_id + 1) // runner.split_num
        shard_sources = select_episode_range(sources, shard_start, shard_end)
        shard_scene_ids = [source.scene_id for source in shard_sources]
        shard_keys = {(source.scene_id, str(episode.id)) for source in shard_sources for episode in source.episodes}
        stored_summaries = directory.read_summaries(shard_scene_ids, verify_records=True)
        self.episode_count = len(shard_keys)
        self.summaries: list[EpisodeSummary] = [
            summary for summary in stored_summaries if summary.key in shard_keys and self._is_done(summary)
        ]
        pending_keys = shard_keys - {summary.key for summary in self.summaries}
        for writer in writers:
            writer.validate_outputs(shard_scene_ids, sorted(pending_keys))

        self._pending_sources = select_episodes_by_key(shard_sources, pending_keys)
        self._pending_counts = Counter({source.scene_id: len(source.episodes) for source in self._pending_sources})
        self._open_scene_ids = set(shard_scene_ids)
        self._fingerprinted_scene_ids: set[str] = set()
        self._started_worker_indices: set[int] = set()
        self._heartbeat = Heartbeat(directory.path)
        self._episode_ids: dict[str, list[int | str]] | None = None  # set once the directory is claimed

    def run_job(
        self, job: Job, *, device: str, on_episode: Callable[[EpisodeSummary], None], extra_timeout_s: float = 0.0
    ) -> None:
        """Run the pending episodes. However it ends, stored episodes are kept and the derived files are updated.

        Args:
            job: The work of each worker. One worker starts even if nothing is pending, to validate the policy.
            device: The render device, which determines how workers are assigned to GPUs.
            on_episode: Called after each episode is stored.
            extra_timeout_s: Time that the job may wait under a timeout of its own, added to `runner.timeout_s`.

        Raises:
            InputError: If the policy cannot be built or differs from the stored one, or workers keep failing.
            KeyboardInterrupt: On Ctrl-C, or on a request from `wandersplat stop`.
        """
        work_items = [WorkItem(source) for source in self._pending_sources]
        store_episode = partial(self._store_episode, on_episode)
        with closing(self._heartbeat):
            try:
                if self._runner.in_process:
                    self._run_in_process(job, work_items, store_episode)
                else:
                    WorkerPool(
                        partial(self._start_worker, self._create_launcher(job, device)),
                        num_workers=self._runner.num_workers,
                        timeout_s=self._runner.timeout_s + extra_timeout_s,
                        on_ready=self._claim_directory,
                        on_episode=store_episode,
                        on_poll=self._poll_stop_request,
                    ).run_work_items(work_items)
            finally:
                self._finish_derived_files()

    def _validate_directory(self) -> None:
        self.directory.validate_reserved_paths(_RESERVED_PATTERNS)
        resume.validate_header(self.directory, self._header, self._policy)
        self._episode_set.validate_episodes()
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(resume.validate_scene_data, self.directory), self._sources_by_id.values()))

    def _is_done(self, summary: EpisodeSummary) -> bool:
        if isinstance(summary, RenderedEpisode):
            return (self.directory.path / summary.video).exists()
        if isinstance(summary, SkippedEpisode):
            return not self._may_have_wrong_skips
        return not isinstance(summary, FailedEpisode)

    def _run_in_process(
        self, job: Job, work_items: list[WorkItem], store_episode: Callable[[SerializedEpisode], None]
    ) -> None:
        try:
            self._claim_directory(job.start_job(_InProcessProgress(store_episode, self._poll_stop_request), 0))
            job.run_work_items(iter(work_items))
        finally:
            job.close_job()

    def _create_launcher(self, job: Job, device: str) -> Callable[[int], workers.Worker]:
        runner = self._runner
        if runner.ray_address:
            from wandersplat.evaluation.ray_workers import RayCluster

            cluster = RayCluster(runner.ray_address, procs_per_gpu=runner.procs_per_gpu, device=device)
            return partial(cluster.start_worker, job)
        environments = workers.create_worker_environments(
            num_gpus=runner.num_gpus, procs_per_gpu=runner.procs_per_gpu, device=device
        )
        return lambda worker_index: workers.start_process_worker(job, worker_index, environments[worker_index])

    def _start_worker(self, launch_worker: Callable[[int], workers.Worker], worker_index: int) -> workers.Worker:
        # A replacement loads the policy again, perhaps hours later, from files that may have been overwritten.
        if self._policy and worker_index in self._started_worker_indices:
            resume.raise_on_differences(self.directory, self._policy.find_changes())
        self._started_worker_indices.add(worker_index)
        return launch_worker(worker_index)

    def _claim_directory(self, metadata: PolicyMetadata) -> None:
        """Called for each worker that starts. Each file is validated after its creation, which another run may win."""
        is_first_worker = self._episode_ids is None
        if is_first_worker:
            self.directory.create_file(HEADER_NAME, self._header)
            resume.validate_header(self.directory, self._header, self._policy)
        self.directory.create_file(POLICY_METADATA_NAME, metadata)
        resume.validate_policy_metadata(self.directory, metadata, self._policy)
        if not is_first_worker:
            return
        self._heartbeat.poll_stop_request()
        self._episode_set.register_episodes(self._heartbeat)
        for source in self._sources_by_id.values():  # A rerun must also find the scenes that have no record.
            if not self.directory.read_locations(source.scene_id):
                self.directory.write_locations(source.scene_id, source.locations)
        self._episode_ids = {
            scene_id: [episode_id for episode_id, _ in entries]
            for scene_id, entries in self.directory.read_manifest().items()
        }
        for writer in self._writers:
            writer.on_run_start()

    def _store_episode(self, on_episode: Callable[[EpisodeSummary], None], episode: SerializedEpisode) -> None:
        summary = episode.summary
        source = self._sources_by_id[summary.scene_id]
        if not isinstance(summary, FailedEpisode) and source.scene_id not in self._fingerprinted_scene_ids:
            self.directory.create_fingerprints(source.scene_id, source.files, resume.get_content_digests(source))
            resume.validate_scene_data(self.directory, source)
            self.directory.write_locations(source.scene_id, source.locations)
            self._fingerprinted_scene_ids.add(source.scene_id)
        for writer in self._writers:
            writer.on_episode_end(summary)
        self.directory.write_episode(episode)
        self.summaries.append(summary)
        self._pending_counts[source.scene_id] -= 1
        if not self._pending_counts[source.scene_id]:
            self._finish_scene(source.scene_id)
        on_episode(summary)

    def _poll_stop_request(self) -> None:
        if self._episode_ids is not None and self._heartbeat.poll_stop_request():
            raise KeyboardInterrupt

    def _finish_scene(self, scene_id: str) -> None:
        assert self._episode_ids is not None
        for writer in self._writers:
            writer.on_scene_end(scene_id, self._episode_ids[scene_id])
        self._open_scene_ids.discard(scene_id)

    def _finish_derived_files(self) -> None:
        if self._episode_ids is None:
            return
        for scene_id in list(self._open_scene_ids):
            self._finish_scene(scene_id)
        for writer in self._writers:
            writer.on_run_end()


class _InProcessProgress:
    """The `JobProgress` of a job that runs in the coordinator's own thread."""

    def __init__(
        self, store_episode: Callable[[SerializedEpisode], None], poll_stop_request: Callable[[], None]
    ) -> None:
        self._store_episode = store_episode
        self._poll_stop_request = poll_stop_request
        self._lock = threading.Lock()

    def on_policy_build(self, *, is_running: bool) -> None:
        pass

    def on_episode_start(self, key: EpisodeKey) -> None:
        self.on_round()

    def on_round(self) -> None:
        self._poll_stop_request()

    def on_episode_end(self, outcome: EpisodeOutcome) -> None:
        with self._lock:
            self._store_episode(serialize_episode(outcome))
