"""A queue of episodes whose scenes and distance fields are prepared in background threads."""

import math
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from wandersplat.datasets.scene import Episode
from wandersplat.evaluation.job import WorkItem
from wandersplat.evaluation.scene_cache import LoadedScene, SceneCache, get_thread_count
from wandersplat.runs.records import EpisodeKey, FailedEpisode, SkippedEpisode, format_session_id
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.simulator import resolve_episode
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class QueuedEpisode:
    """An episode that is ready to start.

    Attributes:
        resolved: The episode, snapped to its scene's ground.
        scene_index: The scene's index in the renderer.
        max_batch_size: The largest batch that it may run in, once it is suspected of failing its batch.
        retry_count: How often it has been restarted because the policy was unavailable.
    """

    resolved: ResolvedEpisode
    scene_index: int
    max_batch_size: int | None = None
    retry_count: int = 0

    @property
    def key(self) -> EpisodeKey:
        return self.resolved.scene.id, str(self.resolved.episode.id)

    @property
    def session_id(self) -> str:
        return format_session_id(*self.key)


type PrefetchResult = QueuedEpisode | SkippedEpisode | FailedEpisode


class EpisodePrefetcher:
    """Yields episodes in their order.

    Args:
        work_items: Consumed only as far as needed.
        scene_cache: Loads the scenes. The consumer releases one reference for each episode.
        simulation: The config that episodes are resolved for.
        depth: The number of episodes to resolve in advance. A distance field may take tens of megabytes.
    """

    def __init__(
        self, work_items: Iterable[WorkItem], scene_cache: SceneCache, simulation: SimulationConfig, *, depth: int
    ) -> None:
        self._work_items = iter(work_items)
        self._scene_cache = scene_cache
        self._simulation = simulation
        self._depth = depth
        self._executor = ThreadPoolExecutor(get_thread_count(), thread_name_prefix="wandersplat-resolve")
        self._next_item: WorkItem | None = None
        self._unsubmitted: deque[tuple[Future[LoadedScene], WorkItem, Episode]] = deque()
        self._submitted: deque[tuple[Future[LoadedScene], Future[PrefetchResult]]] = deque()

    def prefetch_episodes(self, max_count: float = math.inf) -> None:
        """Start loading the next scenes, and start resolving at most `max_count` more episodes."""
        while len(self._unsubmitted) + len(self._submitted) < 2 * self._depth:
            self._next_item = self._next_item or next(self._work_items, None)
            item = self._next_item
            if item is None or not self._scene_cache.has_capacity(item.source.scene_id):
                break
            self._next_item = None
            if item.source.episodes:
                scene_future = self._scene_cache.acquire_scene(item.source)
                self._unsubmitted.extend((scene_future, item, episode) for episode in item.source.episodes)
        target_count = min(len(self._submitted) + max_count, self._depth)
        while self._unsubmitted and len(self._submitted) + 1 <= target_count:
            scene_future, item, episode = self._unsubmitted.popleft()
            result_future = self._executor.submit(self._resolve_episode, scene_future, item, episode)
            self._submitted.append((scene_future, result_future))

    def pop_episode(self, *, wait_for_scene: bool) -> PrefetchResult | None:
        """Return the next episode, or None if there is none until a scene finishes loading or is released."""
        if not self._submitted:
            self.prefetch_episodes()
        if not self._submitted:
            return None
        scene_future, result_future = self._submitted[0]
        if not (wait_for_scene or scene_future.done()):
            return None
        self._submitted.popleft()
        return result_future.result()

    def close(self) -> None:
        """Cancel the work that has not started, and wait for the rest."""
        self._executor.shutdown(cancel_futures=True)

    def _resolve_episode(self, scene_future: Future[LoadedScene], item: WorkItem, episode: Episode) -> PrefetchResult:
        try:
            loaded = scene_future.result()
        except InputError as error:
            return FailedEpisode(scene_id=item.source.scene_id, episode_id=episode.id, reason=str(error))
        resolved = resolve_episode(episode, loaded.scene, self._simulation)
        if isinstance(resolved, SkippedEpisode):
            return resolved
        return QueuedEpisode(resolved, loaded.scene_index, max_batch_size=1 if item.run_isolated else None)
