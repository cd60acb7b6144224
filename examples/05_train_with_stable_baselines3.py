"""Train point-goal PPO from depth images with Stable-Baselines3, and score it on episodes that it has not seen.

pip install 'wandersplat[learn]'
python examples/05_train_with_stable_baselines3.py
"""

import argparse
import tempfile

from stable_baselines3 import PPO

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.learn.agent_policy import AgentPolicy
from wandersplat.learn.sb3_adapter import create_sb3_env

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--num-envs", type=int, default=32)
parser.add_argument("--steps", type=int, default=200_000)
parser.add_argument("--episodes", type=int, default=50, help="Number of episodes to score.")
parser.add_argument("--max-steps", type=int, default=150, help="The step limit of an episode.")
options = parser.parse_args()

scene = generate("flat", num_gaussians=200_000, size_m=(12, 10)).scene("flat")
rules = ws.Rules(width=48, height=48, dt=0.2, max_steps=options.max_steps, stuck_steps=20)
env = create_sb3_env(options.num_envs, scene, rules=rules, observations=["depth", "goal_polar"], allow_reverse=False)
model = PPO("MultiInputPolicy", env, n_steps=32, batch_size=8 * options.num_envs, n_epochs=3, gamma=0.95, verbose=1)
model.learn(options.steps)
run_directory = tempfile.mkdtemp(prefix="sb3_ppo_", dir=".")
model.save(f"{run_directory}/model.zip")

# The policy gives the model the same observations as the env, and executes its actions in the same way.
(interface,) = env.get_attr("interface", 0)
policy = AgentPolicy(lambda observations: model.predict(observations, deterministic=True)[0], interface)
episodes = ws.sample_episodes(scene, count=options.episodes, seed=1, length_m=(2, 15))
run = ws.evaluate(policy, scenes=[scene], episodes=episodes, simulation=rules, output_directory=f"{run_directory}/run")
print(f"Success rate: {run.summary.success_rate:.0%} ({run.summary.scored}). Saved {run_directory}")
