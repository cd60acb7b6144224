"""Score a five-line policy in a generated flat. It needs no data and no GPU.

python examples/01_score_a_policy.py
wandersplat report results/turn_to_goal
"""

import math

import wandersplat as ws
from wandersplat.datasets.generated import generate


class TurnToGoal:
    capabilities = ws.PolicyCapabilities(context_size=0)  # It reads no image, so none is rendered.

    def act(self, observation):
        forward_m, left_m = observation["goal_body"]
        bearing_rad = math.atan2(left_m, forward_m)
        return ws.Action(vx=max(math.cos(bearing_rad), 0), yaw_rate=2 * bearing_rad)


scene = generate("flat", num_gaussians=200_000, size_m=(12, 10)).scene("flat")
episodes = ws.sample_episodes(scene, count=20, seed=0)
run = ws.evaluate(
    TurnToGoal(), scenes=[scene], episodes=episodes, output_directory="results/turn_to_goal", policy_tag="version_1"
)
for episode in run.scored_episodes:
    print(f"Episode {episode.episode_id}: {episode.termination}, SPL {episode.metrics.spl:.2f}")
print(f"Success rate: {run.summary.success_rate:.0%}")
