"""Measure the cost of camera noise, as the frame rate that a simulator loses with it.

    python benchmarks/noise.py flat street
    python benchmarks/noise.py scene.ply --up +z --device cpu

A scene is a file in any supported format, or the kind of a generated scene. The robots have just made a step at 1 m/s
and 1 rad/s, so the motion blur is that of a fast turn. Each call reads RGB and depth on the device, includes the host's
work, and is synchronised. Each perturbation has the standard values of `wandersplat robustness`. The cases alternate,
and a duration is the median of its calls.
"""

import argparse
import statistics
import time

import numpy as np
import torch

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.evaluation.perturbations import PERTURBATIONS
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.simulator import Simulator, resolve_episode

# The width, the height and the cameras per call, by device type.
SIZES = {
    "cuda": [(64, 64, 256), (128, 128, 256), (480, 360, 64), (480, 360, 1)],
    "cpu": [(128, 128, 16), (480, 360, 4)],
}
CALL_COUNTS = {"cuda": 100, "cpu": 7}
WARMUP_CALL_COUNT = 2  # The first compiles the kernels and sizes the buffers, and the second captures the CUDA graph.
GENERATED_KINDS = ("flat", "street", "block")
CAMERA_PERTURBATIONS = [name for name, perturbation in PERTURBATIONS.items() if perturbation.outputs]
CASES = {
    "none": [],
    "sky": ["sky"],
    "pixel noise": [name for name in CAMERA_PERTURBATIONS if name not in ("sky", "motion_blur", "mount", "intrinsics")],
    "motion blur": ["motion_blur"],
    "jitter": ["mount", "intrinsics"],
    "all": CAMERA_PERTURBATIONS,
}


def create_config(names, width, height):
    """Return the default simulation with these perturbations."""
    overrides = {"env.width": width, "env.height": height, "env.max_steps": 4}
    for name in names:
        overrides |= PERTURBATIONS[name].simulation_values
        noise_values = PERTURBATIONS[name].noise_values
        overrides |= {f"robot.sensors.camera.noise.{field}": value for field, value in noise_values.items()}
    return ws.SimulationConfig().apply_overrides(overrides)


def create_simulator(config, renderer, episodes):
    """Return a simulator whose robots have each made one step."""
    request = ObservationRequest(keys=frozenset({"images", "depth"}), on_device=True)
    simulator = Simulator(config, request, num_envs=len(episodes), renderer=renderer)
    env_ids = np.arange(len(episodes))
    simulator.reset_envs(env_ids, episodes)
    simulator.step_envs(env_ids, np.tile([config.dt, 0, config.dt, 0], (len(episodes), 1)))
    return simulator


def measure_durations_ms(simulators, device):
    """Return the median duration of `read_observations`, by case."""
    durations_ms = {case: [] for case in simulators}
    for _ in range(WARMUP_CALL_COUNT + CALL_COUNTS[device.type]):
        for case, simulator in simulators.items():
            env_ids = np.arange(simulator.state.num_envs)
            start_s = time.perf_counter()
            simulator.read_observations(env_ids)
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            durations_ms[case].append(1000 * (time.perf_counter() - start_s))
    return {case: statistics.median(values[WARMUP_CALL_COUNT:]) for case, values in durations_ms.items()}


def measure_scene(scene, device_name):
    """Print one row for each size."""
    renderers = {}  # By their background.
    for names in (CASES["none"], CASES["sky"]):
        config = create_config(names, 1, 1)
        renderers[config.renderer] = SceneRenderer(config, device=device_name)
        renderers[config.renderer].add_scene(scene)
    device = renderers[config.renderer].device
    print(f"{scene.id}, on {torch.cuda.get_device_name(device) if device.type == 'cuda' else 'the CPU'}")
    sizes = SIZES[device.type]
    episodes = ws.sample_episodes(scene, count=max(count for *_, count in sizes), length_m=(2, 6), quality_mask=False)
    resolved_episodes = [resolve_episode(episode, scene, config) for episode in episodes]
    for width, height, count in sizes:
        simulators = {}
        for case, names in CASES.items():
            config = create_config(names, width, height)
            simulators[case] = create_simulator(config, renderers[config.renderer], resolved_episodes[:count])
        durations_ms = measure_durations_ms(simulators, device)
        baseline_ms = durations_ms.pop("none")
        losses = ", ".join(f"{case} {1 - baseline_ms / duration_ms:.1%}" for case, duration_ms in durations_ms.items())
        print(f"  {count} x {width}x{height}: {baseline_ms:.2f} ms without noise. Rate lost with {losses}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", default=["flat"], help="scene files, or flat, street or block")
    parser.add_argument("--up", help="the files' up axis, such as +z or, written with an equals sign, --up=-y")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    for name in args.scenes:
        scene = generate(name).scene(name) if name in GENERATED_KINDS else ws.load_scene(name, up=args.up)
        measure_scene(scene, args.device)


if __name__ == "__main__":
    main()
