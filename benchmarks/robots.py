"""Measure the step rate of each robot without images, and the oracle's success with it.

    python benchmarks/robots.py steps
    python benchmarks/robots.py oracle --scene scan.ply --up +z --episodes 200

`steps` times the simulator alone, with random commands and with observations of the goal, and then the Gymnasium vector
env, whose figure includes rewards, resets and new episodes. It uses the process's CPU time, so that other work on the
machine matters less. `oracle` samples episodes for each robot's own body.
"""

import argparse
import time
from functools import cache

import numpy as np

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.evaluation.episode_runner import run_episodes
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.baselines import OraclePolicy
from wandersplat.runs.metrics import compute_metrics
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.simulator import Simulator, resolve_episode

ROBOT_NAMES = ["default", "turtlebot4", "jackal", "go2", "stretch", "f1tenth"]
EVERY_EFFECT = {
    "robot.action_latency_s": 0.15,
    "robot.observation_latency_s": 0.1,
    "robot.actuation_noise": "pyrobot",
    "robot.odometry": "wheel",
    "robot.follow_slope": True,
}
STEP_COUNT = 100
REPEAT_COUNT = 3


@cache
def load_scene(path, up, body):
    if path:
        return ws.load_scene(path, up=up, body=body)
    return generate("flat", num_gaussians=20_000, size_m=(14, 12), sh_degree=0).scene("flat", body)


def measure_simulator_rate(config, scene, num_envs):
    episodes = [resolve_episode(episode, scene, config) for episode in ws.sample_episodes(scene, count=16)]
    simulator = Simulator(config, ObservationRequest(keys=frozenset({"goal_body"})), num_envs=num_envs)
    env_ids = np.arange(num_envs)
    commands = np.random.default_rng(0).uniform((0, 0, -0.15, 0), (0.1, 0, 0.15, 0), (STEP_COUNT, num_envs, 4))
    durations_s = []
    for _ in range(REPEAT_COUNT + 1):  # The first repeat compiles the kernels and expands the distance fields.
        simulator.reset_envs(env_ids, [episodes[env_id % len(episodes)] for env_id in env_ids], episode_ids=env_ids)
        start_s = time.process_time()
        for step_commands in commands:
            simulator.step_envs(env_ids, step_commands)
            simulator.read_observations(env_ids)
        durations_s.append(time.process_time() - start_s)
    return STEP_COUNT * num_envs / min(durations_s[1:])


def measure_env_rate(config, scene, num_envs):
    from wandersplat.learn.envs import PointNavVectorEnv

    env = PointNavVectorEnv(num_envs, scene, simulation=config, observations=["goal"], quality_mask=False)
    actions = np.random.default_rng(0).uniform((0, -1), (1, 1), (config.max_steps + 1, num_envs, 2))
    env.reset(seed=0)
    env.step(actions[0])
    start_s = time.process_time()
    for step_actions in actions:  # Every env resets at least once.
        env.step(step_actions)
    return len(actions) * num_envs / (time.process_time() - start_s)


def print_step_rates(arguments):
    print(f"{arguments.envs:,} envs\n{'robot':28}  simulator steps/s  vector env steps/s")
    cases = {name: {"robot": name} for name in arguments.robots}
    cases[f"{arguments.robots[-1]}, every effect"] = {"robot": arguments.robots[-1], **EVERY_EFFECT}
    for label, overrides in cases.items():
        config = ws.SimulationConfig().apply_overrides({**overrides, "env.max_steps": 500})
        scene = load_scene(arguments.scene, arguments.up, config.robot.body)
        simulator_rate = measure_simulator_rate(config, scene, arguments.envs)
        print(f"{label:28}  {simulator_rate:17,.0f}  {measure_env_rate(config, scene, arguments.envs):18,.0f}")


def print_oracle_scores(arguments):
    print("robot       episodes  success    SPL  collisions  CPU s/episode")
    for name in arguments.robots:
        config = ws.SimulationConfig().apply_overrides({"robot": name})
        scene = load_scene(arguments.scene, arguments.up, config.robot.body)
        episodes = ws.sample_episodes(scene, count=arguments.episodes, seed=arguments.seed)
        start_s = time.process_time()
        records = run_episodes(scene, episodes, PolicyAdapter(OraclePolicy(), config), num_envs=64)
        duration_s = (time.process_time() - start_s) / len(records)
        metrics = [compute_metrics(record) for record in records]
        success_rate, spl = np.mean([(values.success, values.spl) for values in metrics], axis=0)
        collision_count = np.mean([record.trajectory.collided.sum() for record in records])
        print(
            f"{name:10}  {len(records):8}  {success_rate:7.1%}  {spl:5.3f}  {collision_count:10.2f}  {duration_s:13.3f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=["steps", "oracle"])
    parser.add_argument("--robots", nargs="+", default=ROBOT_NAMES)
    parser.add_argument("--scene", help="a scene file; the default is a generated flat")
    parser.add_argument("--up", help="the up axis of --scene")
    parser.add_argument("--envs", type=int, default=4096)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    (print_step_rates if arguments.measurement == "steps" else print_oracle_scores)(arguments)


if __name__ == "__main__":
    main()
