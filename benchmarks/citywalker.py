"""Measure CityWalker's step rate in the closed loop, with and without its token cache. The weights are random.

python benchmarks/citywalker.py [--precision float32] [--envs 64]
"""

import argparse
import time

import numpy as np
import torch

from wandersplat.datasets.generated import generate
from wandersplat.datasets.sampling import sample_episodes
from wandersplat.evaluation.episode_runner import run_episodes
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.citywalker.model import CityWalker
from wandersplat.policies.citywalker.policy import CityWalkerPolicy
from wandersplat.sim.config import SimulationConfig

QUERY_COUNT = 14
WARM_UP_QUERY_COUNT = 3
QUERY_EVERY_N = 5


class TimedPolicy(CityWalkerPolicy):
    """Records the model's actions but executes constant ones, so that every run renders the same frames."""

    def __init__(self, model, **options):
        super().__init__(model, **options)
        self.model_actions = []
        self.query_times_s = []

    def act_batch(self, batch):
        actions = super().act_batch(batch).cpu()
        self.model_actions.append(actions)
        self.query_times_s.append(time.perf_counter())
        return torch.full_like(actions, 0.3)


def measure_policy(policy, scene, episodes):
    """Run all episodes in one batch, and return the steps per second and the model's actions."""
    simulation = SimulationConfig(max_steps=QUERY_COUNT * QUERY_EVERY_N)
    adapter = PolicyAdapter(policy, simulation, query_every_n=QUERY_EVERY_N)
    run_episodes(scene, episodes, adapter, num_envs=len(episodes))
    query_interval_s = np.diff(policy.query_times_s[WARM_UP_QUERY_COUNT:]).mean()
    return len(episodes) * QUERY_EVERY_N / query_interval_s, torch.cat(policy.model_actions)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--precision", nargs="+", default=["bfloat16", "float32"])
    parser.add_argument("--envs", type=int, default=32)
    arguments = parser.parse_args()
    scene = generate("flat").scene("flat")
    episodes = sample_episodes(scene, count=arguments.envs, length_m=(6, 30))
    model = CityWalker()
    # Without this bias the actions saturate at the speed limits, which would hide any difference between the runs.
    model.wp_predictor.bias.data[:2] = torch.tensor([0.0, 0.5])

    for precision in arguments.precision:
        uncached_policy = TimedPolicy(model, precision=precision, cache_tokens=False)
        uncached_rate, uncached_actions = measure_policy(uncached_policy, scene, episodes)
        cached_policy = TimedPolicy(model, precision=precision, cache_tokens=True)
        cached_rate, cached_actions = measure_policy(cached_policy, scene, episodes)
        speed_deviation_mps = uncached_actions[:, 0].std()
        max_difference = (cached_actions - uncached_actions).abs().max()
        print(
            f"{precision}: {cached_rate:,.0f} steps/s cached and {uncached_rate:,.0f} uncached, "
            f"a ratio of {cached_rate / uncached_rate:.2f}; vx has a standard deviation of "
            f"{speed_deviation_mps:.1e} m/s, and the actions differ by at most {max_difference:.1e}"
        )


if __name__ == "__main__":
    main()
