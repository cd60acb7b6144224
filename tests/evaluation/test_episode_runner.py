import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_random_episodes,
    create_two_room_scene,
    run_policy,
)

from wandersplat.datasets.scene import InMemorySceneLoader, SceneSource
from wandersplat.evaluation.episode_runner import EpisodeRunner, OutcomeCollector, run_episodes
from wandersplat.evaluation.job import WorkItem
from wandersplat.evaluation.scene_cache import GROUND_BYTES
from wandersplat.navmesh import Ground
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Action, Policy, PolicyCapabilities, PoseDeltas, Step
from wandersplat.policies.baselines import OraclePolicy, RandomPolicy, StraightPolicy
from wandersplat.render import level_poses
from wandersplat.runs.records import EpisodeRecord, FailedEpisode
from wandersplat.runs.results import Results
from wandersplat.runs.serialization import serialize_episode
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.utils.errors import InputError


class PixelSensitivePolicy(Policy):
    """A change in any pixel of its history changes its reply, and its replies are of every kind and length."""

    capabilities = PolicyCapabilities(context_size=3, holonomic=True)

    def act(self, observation):
        pixel_sum = int(observation["images"].sum())
        replies = [
            Action(1, 0.3, pixel_sum % 7 / 7),
            [Step.LEFT] + [Step.FORWARD] * (pixel_sum % 9),
            PoseDeltas([(1, 0, 1)]),
        ]
        return Step.STOP if pixel_sum % 17 == 0 else replies[pixel_sum % 3]


def create_work_item(scene, episodes):
    return WorkItem(SceneSource(scene.id, episodes, InMemorySceneLoader(scene)))


def run_work_items(adapter, work_items, **runner_options):
    collector = OutcomeCollector()
    EpisodeRunner(adapter, collector, **runner_options).run_work_items(work_items)
    return collector.outcomes


@pytest.mark.parametrize("policy_class", [RandomPolicy, StraightPolicy, OraclePolicy, PixelSensitivePolicy])
def test_results_are_identical_for_any_batch_size_and_order(policy_class):
    episodes = create_random_episodes(70)
    result_texts = set()
    for num_envs, ordered_episodes in ((1, episodes), (7, episodes[::-1]), (64, episodes)):
        results = Results(scene_id="rooms", policy="p", episode_ids=range(70), run={})
        for outcome in run_policy(policy_class(), ordered_episodes, num_envs=num_envs, query_every_n=3, max_steps=40):
            results.add_episode(outcome)
        result_texts.add(results.to_json())
    assert len(result_texts) == 1
    assert len({episode.summary.num_steps for episode in results.episodes}) > 1


def test_batches_stay_full_until_every_episode_has_started():
    batch_sizes = set()

    class BatchSizeRecorder(ScriptedPolicy):
        def act_batch(self, observations):
            if len(self.reset_session_ids) < 30:
                batch_sizes.add(len(observations))
            return [Action(1, 0, 0)] * len(observations)

    run_policy(BatchSizeRecorder(), create_random_episodes(30), num_envs=8, query_every_n=5)
    assert batch_sizes == {8}


def test_a_finished_episode_is_reported_even_if_the_next_render_fails(monkeypatch):
    render_views = SceneRenderer.render_views

    def render_only_once(*arguments, **options):
        monkeypatch.setattr(SceneRenderer, "render_views", lambda *_, **__: 1 / 0)
        return render_views(*arguments, **options)

    monkeypatch.setattr(SceneRenderer, "render_views", render_only_once)
    adapter = PolicyAdapter(ScriptedPolicy(Step.STOP, context_size=1), SIMULATION, device="cpu")
    work_item = create_work_item(create_two_room_scene(), [create_episode(id=1), create_episode(id=2)])
    collector = OutcomeCollector()
    with pytest.raises(ZeroDivisionError):  # An error of ours is never attributed to the policy.
        EpisodeRunner(adapter, collector, num_envs=1).run_work_items([work_item])
    assert [outcome.termination for outcome in collector.outcomes] == ["stopped"]


def test_episodes_that_share_a_session_id_are_rejected():
    with pytest.raises(InputError, match="More than one episode has the id rooms_1"):
        run_policy(ScriptedPolicy(Step.STOP), [create_episode(id=1), create_episode(id="1")])


def test_episodes_of_several_scenes_give_the_same_records_in_shared_batches():
    transforms = level_poses(np.eye(3), np.ones(3))
    scenes = [
        replace(create_two_room_scene(), id=f"s{index}", world_to_splats=transforms[index % 3]) for index in range(6)
    ]
    episodes = create_random_episodes(3)
    adapter = PolicyAdapter(PixelSensitivePolicy(), replace(SIMULATION, max_steps=20), device="cpu")
    expected = [outcome for scene in scenes for outcome in run_episodes(scene, episodes, adapter, num_envs=1)]
    for budget_bytes in (1, 1e9):
        work_items = [create_work_item(scene, episodes) for scene in scenes]
        actual = run_work_items(adapter, work_items, num_envs=8, scene_budget_bytes=budget_bytes)
        assert sorted(serialize_episode(outcome).record_json for outcome in actual) == sorted(
            serialize_episode(outcome).record_json for outcome in expected
        )


def test_scenes_are_prefetched_and_released_within_the_memory_budget():
    live_grounds = weakref.WeakSet()
    live_counts = []

    class CountingLoader:
        def load_scene(self, source, body, *, include_splats):
            ground = Ground.from_occupancy(np.ones((200, 400), bool))
            live_grounds.add(ground)
            gc.collect()
            live_counts.append(len(live_grounds))
            return replace(create_two_room_scene(), id=source.scene_id, ground=ground)

    work_items = [
        WorkItem(SceneSource(f"s{index}", create_random_episodes(2), CountingLoader())) for index in range(20)
    ]
    adapter = PolicyAdapter(StraightPolicy(), SIMULATION)
    assert len(run_work_items(adapter, work_items, num_envs=16, scene_budget_bytes=3.5 * GROUND_BYTES)) == 40
    assert 2 <= max(live_counts) <= 4


def test_a_scene_that_cannot_be_loaded_fails_only_its_own_episodes():
    class FailingLoader:
        def load_scene(self, source, body, *, include_splats):
            raise InputError("corrupt.usdz: is truncated")

    work_items = [
        WorkItem(SceneSource("corrupt", create_random_episodes(2), FailingLoader())),
        create_work_item(create_two_room_scene(), create_random_episodes(3)),
    ]
    outcomes = run_work_items(PolicyAdapter(StraightPolicy(), SIMULATION), work_items, num_envs=4)
    assert list(map(type, outcomes)) == [FailedEpisode] * 2 + [EpisodeRecord] * 3
