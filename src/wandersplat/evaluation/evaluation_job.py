"""The job of `benchmark`, `evaluate` and `collect`. It imports torch and Numba only once it starts."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from wandersplat.evaluation.config import RunnerConfig
from wandersplat.evaluation.job import JobProgress, WorkItem
from wandersplat.exporters.base import ExporterConfig
from wandersplat.runs.header import PolicyMetadata
from wandersplat.runs.records import EpisodeRecord
from wandersplat.sim.config import SimulationConfig
from wandersplat.utils.credentials import redact_credentials

if TYPE_CHECKING:
    from wandersplat.evaluation.episode_prefetcher import QueuedEpisode
    from wandersplat.exporters.dagger import DaggerSetup

RECORDED_PACKAGES = ("wandersplat", "numpy", "numba", "torch")


class PolicyBuilder(Protocol):
    """Supplies a worker's policy."""

    def build_policy(self, worker_index: int) -> Any:
        """Return the policy."""

    def on_run_start(self) -> None:
        """Called in the worker whenever it receives work, so only after the run directory has been claimed."""

    def release_policy(self, policy: Any) -> None:
        """Called when the worker ends."""


@dataclass(kw_only=True)
class EvaluationJob:
    """Runs a policy in closed loop.

    Attributes:
        policy_builder: Supplies the policy.
        simulation: The simulation config.
        runner: The batch size, the query rate and the memory budget.
        device: The render device.
        seed: Seeds the simulation's noise.
        run_path: The run directory, for the exporters.
        exporter_configs: The exporters that receive each record.
        dagger: Wraps the policy, if the run collects DAgger samples.
        include_gn0_scores: Whether to measure each episode as GN0 does too.
    """

    policy_builder: PolicyBuilder
    simulation: SimulationConfig
    runner: RunnerConfig
    device: str
    seed: int = 0
    run_path: Path
    exporter_configs: Sequence[ExporterConfig] = ()
    dagger: DaggerSetup | None = None
    include_gn0_scores: bool = False
    _policy: Any = field(default=None, init=False)

    def start_job(self, progress: JobProgress, worker_index: int) -> PolicyMetadata:
        from wandersplat.policies.adapter import PolicyAdapter

        progress.on_policy_build(is_running=True)
        self._policy = self.policy_builder.build_policy(worker_index)
        wrapper = self.dagger.wrap_policy(self._policy, self.device) if self.dagger else None
        adapter = PolicyAdapter(
            wrapper or self._policy, self.simulation, query_every_n=self.runner.query_every_n, device=self.device
        )
        progress.on_policy_build(is_running=False)
        # This import takes seconds, so an invalid policy or a missing server is reported first.
        from wandersplat.evaluation.episode_runner import EpisodeRunner

        self._exporters = [config.create_exporter(self.run_path, self.simulation) for config in self.exporter_configs]
        self._renderer = None
        if adapter.requires_renderer or self._exporters:
            from wandersplat.sim.scene_renderer import SceneRenderer

            self._renderer = SceneRenderer(self.simulation, device=self.device)
        elif self.device not in ("auto", "cpu"):
            from wandersplat.render import resolve_device

            resolve_device(self.device)  # An unavailable device is an error even if nothing is rendered.
        self._episode_runner = EpisodeRunner(
            adapter,
            progress,
            num_envs=self.runner.num_envs,
            seed=self.seed,
            renderer=self._renderer,
            process_record=self._process_record if self._exporters or self.include_gn0_scores else None,
            on_episode_reset=wrapper.register_episode if wrapper else None,
            scene_budget_bytes=self.runner.scene_memory_gb * 1e9,
        )
        return PolicyMetadata(
            privileged=adapter.capabilities.privileged,
            policy_capabilities=asdict(adapter.capabilities),
            policy_identity=redact_credentials(adapter.identity),
            policy_inputs=sorted(adapter.observation_keys),
            # The two back ends round differently, which can change the replies of a policy that receives images.
            render_device=self._renderer.device.type if self._renderer and adapter.requires_renderer else None,
            versions={"python": platform.python_version(), **{name: version(name) for name in RECORDED_PACKAGES}},
        )

    def run_work_items(self, work_items: Iterator[WorkItem]) -> None:
        self.policy_builder.on_run_start()
        self._episode_runner.run_work_items(work_items)

    def close_job(self) -> None:
        if self._policy is not None:
            self.policy_builder.release_policy(self._policy)

    def _process_record(self, record: EpisodeRecord, queued: QueuedEpisode) -> EpisodeRecord:
        scene = queued.resolved.scene
        if self.include_gn0_scores:
            from wandersplat.evaluation.gn0_scoring import Gn0Scorer

            record = replace(
                record, gn0=Gn0Scorer(self.simulation).score_episode(record, scene, queued.resolved.episode)
            )
        if self._renderer and self._exporters:
            from wandersplat.sim.replay import EpisodeReplay

            replay = EpisodeReplay(record, scene, self.simulation, self._renderer, queued.scene_index, self.seed)
            for exporter in self._exporters:
                exporter.export_episode(record, replay)
        return record
