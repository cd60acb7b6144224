"""Train policies and score them on held-out scenes, or measure the vector env. Outputs are kept in DIRECTORY.

python benchmarks/learning.py residual DIRECTORY    # on two cores
python benchmarks/learning.py imitate DIRECTORY     # on a GPU
python benchmarks/learning.py env DIRECTORY         # on a GPU
python benchmarks/learning.py env DIRECTORY --scene scan.ply --up +z --size 64x64
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import wandersplat as ws
from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate

TRAINING_SCENE_SEEDS = range(100, 108)
TEST_SCENE_SEEDS = range(10)
RESIDUAL_SEEDS = range(3)
RESIDUAL_OVERRIDES = ("env.width=24", "env.height=24", "env.max_steps=500", "runner.query_every_n=5")
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1"}

VECTOR_ENV_COUNT = 256
VECTOR_ENV_EPISODE_STEPS = 100
WARM_UP_STEP_COUNT = 150
TIMED_STEP_COUNT = 300


def run_wandersplat(*arguments, environment=None):
    """Run a command with additional environment variables, and return its standard output."""
    command = [sys.executable, "-m", "wandersplat", *arguments]
    variables = os.environ | (environment or {})
    return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_scenes(list_path, seeds, *, num_gaussians, episode_count, length_m):
    """Write a generated flat for each seed in Wanderland's format, and the list of their ids."""
    scene_ids = []
    for seed in seeds:
        scene_id = f"flat_{seed}"
        generated = generate("flat", seed=seed, num_gaussians=num_gaussians, size_m=(12, 10), sh_degree=0)
        episodes = ws.sample_episodes(generated.scene(scene_id), count=episode_count, length_m=length_m)
        usd_path, episodes_path = wanderland.get_default_scene_paths(scene_id)
        wanderland.write_scene(usd_path, generated.splats, generated.vertices_m, generated.triangles)
        wanderland.write_episodes(episodes_path, episodes)
        scene_ids.append(scene_id)
    Path(list_path).write_text("\n".join(scene_ids) + "\n")


def score_policy(run_name, *overrides, environment=None):
    run_overrides = ("scene_list=test.txt", "runner.num_envs=64", f"output.dir={run_name}")
    run_wandersplat("benchmark", *run_overrides, *overrides, environment=environment)
    summary = json.loads(Path(run_name, "summary.json").read_text())["summary"]
    print(
        f"{run_name}: success {summary['success_rate']:.1%}, SPL {summary['spl_mean']:.1%}, {summary['scored']}",
        flush=True,
    )


def train_and_score_residual(step_count, seed):
    output = run_wandersplat(
        "train",
        "policy=straight",
        *RESIDUAL_OVERRIDES,
        "scene_list=train.txt",
        "train.fresh_episodes=true",
        "train.num_envs=32",
        "train.ppo.n_steps=64",
        f"train.n_timesteps={step_count}",
        f"train.save_dir=seed_{seed}",
        f"seed={seed}",
        environment=SINGLE_THREAD_ENVIRONMENT,
    )
    checkpoint_path = output.partition("Model: ")[2].strip()
    policy_overrides = ("policy=residual", f"policy.checkpoint={checkpoint_path}")
    score_policy(f"residual_{seed}", *policy_overrides, *RESIDUAL_OVERRIDES, environment=SINGLE_THREAD_ENVIRONMENT)


def measure_residual_training(arguments):
    write_scenes("train.txt", TRAINING_SCENE_SEEDS, num_gaussians=12_000, episode_count=1, length_m=(3, 8))
    write_scenes("test.txt", TEST_SCENE_SEEDS, num_gaussians=12_000, episode_count=30, length_m=(3, 8))
    score_policy("straight", "policy=straight", *RESIDUAL_OVERRIDES)
    with ThreadPoolExecutor(len(RESIDUAL_SEEDS)) as executor:
        list(executor.map(partial(train_and_score_residual, arguments.steps), RESIDUAL_SEEDS))


def measure_imitation(arguments):
    write_scenes("test.txt", TEST_SCENE_SEEDS, num_gaussians=120_000, episode_count=50, length_m=(3, 15))
    start_s = time.perf_counter()
    run_wandersplat("imitate", "--seconds", str(arguments.seconds))
    print(f"imitate took {time.perf_counter() - start_s:.0f} s from start to exit", flush=True)
    overrides_by_run = {
        "pilot": ["policy=pilot"],
        "blanked": ["policy=pilot", "policy.blank_images=true"],
        "straight": ["policy=straight"],
    }
    with ThreadPoolExecutor(len(overrides_by_run)) as executor:
        futures = [
            executor.submit(score_policy, run_name, *overrides, "env.max_steps=500")
            for run_name, overrides in overrides_by_run.items()
        ]
        for future in futures:
            future.result()


def step_toward_goals(envs, observations, step_count):
    """Steer each env straight at its goal, and return the last observations and the number of ended episodes."""
    import torch

    ended_count = 0
    for _ in range(step_count):
        forward_m, left_m = observations["goal"].unbind(dim=1)
        actions = torch.stack([forward_m, torch.atan2(left_m, forward_m)], dim=1)
        observations, _, _, _, info = envs.step(actions)
        ended_count += info["_is_success"].sum()  # The mask of the ended episodes, which is on the host.
    return observations, ended_count


def measure_vector_env(arguments):
    """Compare the env's step rate, resets included, with the renderer's frame rate on the same poses."""
    from wandersplat.learn.envs import PointNavVectorEnv

    scene = ws.load_scene(arguments.scene, up=arguments.up) if arguments.scene else generate("flat").scene("flat")
    width, height = map(int, arguments.size.split("x"))
    envs = PointNavVectorEnv(
        VECTOR_ENV_COUNT,
        scene,
        rules=ws.Rules(width=width, height=height),
        tensors=True,
        max_episode_steps=VECTOR_ENV_EPISODE_STEPS,
    )
    observations, _ = envs.reset(seed=0)
    observations, _ = step_toward_goals(envs, observations, WARM_UP_STEP_COUNT)

    render = ws.Renderer.render
    render_calls = []

    def record_render_call(*render_arguments, idle_callback, **options):
        render_calls.append(partial(render, *render_arguments, **options))
        return render(*render_arguments, idle_callback=idle_callback, **options)

    with patch.object(ws.Renderer, "render", record_render_call):
        start_s = time.perf_counter()
        _, reset_count = step_toward_goals(envs, observations, TIMED_STEP_COUNT)
        env_time_s = time.perf_counter() - start_s

    start_s = time.perf_counter()
    for render_batch in render_calls:
        render_batch()
    render_time_s = time.perf_counter() - start_s
    frame_count = VECTOR_ENV_COUNT * TIMED_STEP_COUNT
    print(
        f"{VECTOR_ENV_COUNT} envs at {arguments.size}: {frame_count / env_time_s:,.0f} steps/s with {reset_count} "
        f"resets, {render_time_s / env_time_s:.0%} of the renderer's {frame_count / render_time_s:,.0f} frames/s"
    )


CASES = {"residual": measure_residual_training, "imitate": measure_imitation, "env": measure_vector_env}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--steps", type=int, default=300_000, help="residual: the number of training steps")
    parser.add_argument("--seconds", type=float, default=180, help="imitate: the training time")
    parser.add_argument("--scene", type=os.path.abspath, help="env: a scene file; the default is a generated flat")
    parser.add_argument("--up", help="env: the up axis of --scene")
    parser.add_argument("--size", default="128x128", help="env: WIDTHxHEIGHT")
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.directory)
    os.environ.pop("WANDERLAND_DATA", None)  # The generated scenes must not be written into a real dataset.
    CASES[arguments.case](arguments)


if __name__ == "__main__":
    main()
