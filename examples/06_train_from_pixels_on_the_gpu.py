"""Train point-goal PPO from 64x64 RGB-D images with rsl_rl. No image leaves the GPU.

pip install 'wandersplat[rsl-rl]'
python examples/06_train_from_pixels_on_the_gpu.py
wandersplat benchmark policy=pixel_ppo env.scene=scan.ply env.episodes_json=episodes.json
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from rsl_rl.runners import OnPolicyRunner

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.learn.rsl_rl_adapter import RslRlVecEnv, format_policy_yaml

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--name", default="pixel_ppo", help="The name for `benchmark policy=NAME`.")
parser.add_argument("--scenes", nargs="+", help="Scene files to train in, instead of generated flats.")
parser.add_argument("--flats", type=int, default=32, help="Number of generated flats.")
parser.add_argument("--num-envs", type=int, default=1024)
parser.add_argument("--iterations", type=int, default=200)
parser.add_argument("--images", nargs="+", default=["rgb", "depth"], choices=["rgb", "depth"])
options = parser.parse_args()

log_directory = Path("checkpoints", options.name)
yaml_path = Path("configs/benchmark/policy", f"{options.name}.yaml")
if log_directory.exists() or yaml_path.exists():
    parser.error(f"{log_directory} or {yaml_path} exists. Choose another --name.")


def generate_flat(seed):
    size_m = (9 + seed % 5, 9 + seed % 4)
    return generate("flat", seed=seed, num_gaussians=120_000, size_m=size_m, sh_degree=0).scene(f"flat_{seed}")


with ThreadPoolExecutor() as pool:
    scenes = options.scenes or list(pool.map(generate_flat, range(1000, 1000 + options.flats)))

env = RslRlVecEnv(
    options.num_envs,
    scenes,
    scenes_at_once=len(scenes),
    rules=ws.Rules(width=64, height=64, dt=0.2, max_steps=150, stuck_steps=20),
    observations=[*options.images, "goal_polar", "odometry.velocity", "collided"],
    max_speeds=(1.25, 2.5),
    allow_reverse=False,  # The camera cannot see behind the robot.
    reward=ws.Reward(collision=-0.04, time=-0.005),
)

LEARNING_RATE = 5e-4
WARMUP_ITERATIONS = 8
groups = list(env.get_observations().keys())
model = {"class_name": "wandersplat.learn.rsl_rl_adapter:PixelModel", "hidden_dims": [256, 256]}
model["obs_normalization"] = True
config = {
    "num_steps_per_env": 24,
    "save_interval": 100,
    "check_for_nan": False,
    "obs_groups": {"actor": groups, "critic": groups},
    "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.6}},
    "critic": model,
    "algorithm": {
        "class_name": "PPO",
        "num_learning_epochs": 2,
        "num_mini_batches": 6,
        "gamma": 0.95,  # The reward is geodesic progress, so a short horizon suffices.
        "lam": 0.85,
        "learning_rate": LEARNING_RATE / WARMUP_ITERATIONS,
        "schedule": "fixed",
        "entropy_coef": 0.005,
        "value_loss_coef": 0.25,
        "use_clipped_value_loss": False,
        "share_cnn_encoders": True,
    },
}
torch.manual_seed(0)
runner = OnPolicyRunner(env, config, str(log_directory), device=str(env.device))
end_times_s = []


def finish_iteration(runner, iteration, losses, statistics):
    end_times_s.append(time.perf_counter())
    remaining_fraction = 1 - (iteration + 1) / options.iterations
    runner.alg.learning_rate = LEARNING_RATE * min((iteration + 2) / WARMUP_ITERATIONS, 2.5 * remaining_fraction, 1)
    runner.alg.optimizer.param_groups[0]["lr"] = runner.alg.learning_rate


runner.iteration_callbacks.append(finish_iteration)
runner.learn(options.iterations)

yaml_path.parent.mkdir(parents=True, exist_ok=True)
yaml_path.write_text(format_policy_yaml(env, config, log_directory / f"model_{options.iterations - 1}.pt"))
if len(end_times_s) > 1:  # The first iteration compiles the kernels, and is not timed.
    step_count = (options.iterations - 1) * config["num_steps_per_env"] * options.num_envs
    print(f"{step_count / (end_times_s[-1] - end_times_s[0]):,.0f} steps/s with learning, over {step_count:,} steps")
print(f"Score it with: wandersplat benchmark policy={options.name} env.scene=SCAN env.episodes_json=EPISODES")
