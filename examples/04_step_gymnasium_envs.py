"""Step a batch of Gymnasium envs with a scripted agent, and print the returns.

pip install 'wandersplat[learn]'
python examples/04_step_gymnasium_envs.py
"""

import argparse

import gymnasium
import numpy as np

import wandersplat as ws

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--scene", help="A scene file, instead of a generated flat.")
parser.add_argument("--steps", type=int, default=200)
options = parser.parse_args()

envs = gymnasium.make_vec(
    "wandersplat.learn:Wandersplat/PointNav-v0",
    num_envs=4,
    scenes=options.scene,
    rules=ws.Rules(width=64, height=64),
    observations=["depth", "goal", "collided"],
    action_repeat=3,
    max_episode_steps=options.steps // 2,
)
envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)
observations, info = envs.reset(seed=0)
print({name: values.shape for name, values in observations.items()})

for _ in range(options.steps):
    forward_m, left_m = observations["goal"].T
    bearings_rad = np.arctan2(left_m, forward_m)
    actions = np.column_stack([np.cos(bearings_rad).clip(0), bearings_rad.clip(-1, 1)])
    observations, rewards, terminated, truncated, info = envs.step(actions)
    for env_id in np.flatnonzero(terminated | truncated):
        print(f"Env {env_id}: return {info['episode']['r'][env_id]:.2f}, success {info['is_success'][env_id]}")
envs.close()
