"""Runs scripted episodes through the simulator and both scorings."""

import math
from typing import NamedTuple

import numpy as np
from datasets.gn_matrix.map_fixtures import SCENE_ID

from wandersplat.datasets.scene import Episode
from wandersplat.evaluation.episode_runner import run_episodes
from wandersplat.evaluation.gn0_scoring import Gn0Scorer
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import PolicyCapabilities, Step
from wandersplat.runs.gn0_scores import Gn0Result, compute_gn0_scores
from wandersplat.runs.metrics import compute_metrics
from wandersplat.runs.records import EpisodeRecord
from wandersplat.sim.config import PRESETS

SUCCESS_DISTANCE_M = 3.0


class ReplayPolicy:
    """Returns each episode's replies in order and then STOP, and stores the observations. Exceptions are raised."""

    def __init__(self, replies_by_id, context_size=0, **capabilities):
        self.capabilities = PolicyCapabilities(context_size, **capabilities)
        self.observations = []
        self._replies = {f"{SCENE_ID}_{episode_id}": iter(replies) for episode_id, replies in replies_by_id.items()}

    def act(self, observation):
        self.observations.append(observation)
        reply = next(self._replies[observation["session_id"]], Step.STOP)
        if isinstance(reply, Exception):
            raise reply
        return reply


class ScoredRecord(NamedTuple):
    record: EpisodeRecord
    gn0: Gn0Result

    @property
    def metrics(self):
        return compute_metrics(self.record)

    @property
    def gn0_scores(self):
        return compute_gn0_scores(self.gn0, SUCCESS_DISTANCE_M)


def create_episode(scene, start_pixel, goal_pixel, heading_deg=0.0, episode_id=42):
    """Pixels may be fractional. A heading of 0 faces lower columns."""
    start_m, goal_m = scene.occupancy_map.to_world(np.array([start_pixel, goal_pixel]))
    return Episode(episode_id, scene.id, start_m, math.radians(heading_deg), goal_m, SUCCESS_DISTANCE_M)


def run_policy(scene, episodes, policy, **env_values):
    """Return a `ScoredRecord` for each episode, under the `gn_bench` preset with `env.*` overrides."""
    simulation = PRESETS["gn_bench"].apply_overrides({f"env.{name}": value for name, value in env_values.items()})
    records = run_episodes(scene, episodes, PolicyAdapter(policy, simulation, device="cpu"), num_envs=5)
    records_by_id = {record.episode_id: record for record in records}
    scorer = Gn0Scorer(simulation)
    return [
        ScoredRecord(records_by_id[episode.id], scorer.score_episode(records_by_id[episode.id], scene, episode))
        for episode in episodes
    ]


def run_replies(scene, replies, start_pixel=(140, 50), goal_pixel=(100, 50), heading_deg=0.0, **env_values):
    episode = create_episode(scene, start_pixel, goal_pixel, heading_deg)
    return run_policy(scene, [episode], ReplayPolicy({episode.id: replies}), **env_values)[0]
