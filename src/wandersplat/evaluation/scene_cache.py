"""Loading of scenes in background threads, within a memory budget."""

from __future__ import annotations

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from wandersplat.datasets.scene import Episode, Scene, SceneSource
from wandersplat.navmesh import Body
from wandersplat.splats import Splats

if TYPE_CHECKING:
    from wandersplat.sim.scene_renderer import SceneRenderer

MAX_SCENE_COUNT = 256
MAX_THREAD_COUNT = 12
MAX_PENDING_EPISODES_PER_THREAD = 4
GROUND_BYTES = 32 << 20  # an allowance for a ground and its cached distance fields
GEOMETRY_BYTES_PER_GAUSSIAN = 48


def get_thread_count() -> int:
    """Return the number of threads for background work. A worker among several gets its own in `OMP_NUM_THREADS`."""
    return min(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1), MAX_THREAD_COUNT)


@dataclass(frozen=True, eq=False)
class LoadedScene:
    """A scene in the cache.

    Attributes:
        scene: The scene without its Gaussians, which only the renderer keeps.
        scene_index: Its index in the renderer.
        size_bytes: Its estimated memory use.
    """

    scene: Scene
    scene_index: int
    size_bytes: int


class SceneCache:
    """Keeps each scene loaded for as long as an episode refers to it.

    Args:
        body: The body to build each ground for.
        renderer: Receives each scene's Gaussians. Without one, they are not loaded.
        budget_bytes: The memory budget that `has_capacity` applies.
    """

    def __init__(self, body: Body, renderer: SceneRenderer | None, budget_bytes: float) -> None:
        self._body = body
        self._renderer = renderer
        self._budget_bytes = budget_bytes
        self._executor = ThreadPoolExecutor(get_thread_count(), thread_name_prefix="wandersplat-load")
        self._futures: dict[str, Future[LoadedScene]] = {}
        self._reference_counts: Counter[str] = Counter()
        self._max_scene_bytes = 0  # the estimate for a scene that is still loading

    def has_capacity(self, scene_id: str) -> bool:
        """Return whether acquiring a scene keeps within the budget. One scene always fits."""
        if scene_id in self._futures or not self._futures:
            return True
        used_bytes = sum(
            future.result().size_bytes if _has_result(future) else self._max_scene_bytes
            for future in self._futures.values()
        )
        return 0 < self._max_scene_bytes <= self._budget_bytes - used_bytes and len(self._futures) < MAX_SCENE_COUNT

    def acquire_scene(self, source: SceneSource) -> Future[LoadedScene]:
        """Start loading a scene if necessary, and add one reference for each of the source's episodes."""
        if source.scene_id not in self._futures:
            self._futures[source.scene_id] = self._executor.submit(self._load_scene, source)
        self._reference_counts[source.scene_id] += len(source.episodes)
        return self._futures[source.scene_id]

    def release_scene(self, scene_id: str) -> None:
        """Remove one reference, and unload the scene if it was the last."""
        self._reference_counts[scene_id] -= 1
        if self._reference_counts[scene_id]:
            return
        del self._reference_counts[scene_id]
        future = self._futures.pop(scene_id)
        if self._renderer and _has_result(future):
            self._renderer.remove_scene(future.result().scene_index)

    def close(self) -> None:
        """Cancel the loads that have not started, and wait for the others."""
        self._executor.shutdown(cancel_futures=True)

    def _load_scene(self, source: SceneSource) -> LoadedScene:
        scene = source.load_scene(self._body, include_splats=self._renderer is not None)
        scene_index = self._renderer.add_scene(scene) if self._renderer else 0
        size_bytes = GROUND_BYTES + scene.splats.sh.nbytes + GEOMETRY_BYTES_PER_GAUSSIAN * len(scene.splats)
        self._max_scene_bytes = max(self._max_scene_bytes, size_bytes)
        return LoadedScene(replace(scene, splats=Splats.empty()), scene_index, size_bytes)


def process_episodes(
    sources: Iterable[SceneSource],
    process_episode: Callable[[Future[LoadedScene], Episode], None],
    body: Body,
    renderer: SceneRenderer,
    budget_bytes: float,
) -> Iterator[None]:
    """Call `process_episode` for each episode on a pool of threads, while later scenes load. Yield after each call.

    `SceneCache` documents the last three arguments.
    """
    scene_cache = SceneCache(body, renderer, budget_bytes)
    max_pending_count = MAX_PENDING_EPISODES_PER_THREAD * get_thread_count()
    pending: deque[tuple[str, Future[None]]] = deque()

    def wait_for_oldest() -> None:
        scene_id, future = pending.popleft()
        future.result()
        scene_cache.release_scene(scene_id)

    executor = ThreadPoolExecutor(get_thread_count(), thread_name_prefix="wandersplat-export")
    try:
        for source in sources:
            while pending and (len(pending) > max_pending_count or not scene_cache.has_capacity(source.scene_id)):
                wait_for_oldest()
                yield
            scene_future = scene_cache.acquire_scene(source)
            for episode in source.episodes:
                pending.append((source.scene_id, executor.submit(process_episode, scene_future, episode)))
        while pending:
            wait_for_oldest()
            yield
    finally:
        executor.shutdown(cancel_futures=True)
        scene_cache.close()


def _has_result(future: Future[LoadedScene]) -> bool:
    return future.done() and not future.exception()
