"""Measure the closed loop's step rate as a fraction of the renderer's frame rate.

    python benchmarks/closed_loop.py --device cuda
    python benchmarks/closed_loop.py --device cuda --scene scan.ply --up +z
    python benchmarks/closed_loop.py --device cpu --gaussians 100000 --sizes 128x128 --seconds 3

A trivial policy receives an image at every step. The renderer is then timed separately on the same poses, because its
speed depends on the view. The loop is that of `wandersplat benchmark`, in a worker process: its figure includes resets,
a new distance field for each episode, the metrics and the records, but not the warm-up. The last row renders nothing,
and so shows the loop's own cost.
"""

import argparse
import itertools
import os
import signal
import tempfile
import time
from contextlib import suppress
from functools import partial

import torch

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.render import resolve_device

WARM_UP_ROUND_COUNT = 320  # By then the first episodes have ended, and every kernel is loaded.
MAX_REPLAYED_BATCH_COUNT = 300


class TimedPolicy:
    """Counts the steps after the warm-up, and prints their rate while its batches are still full."""

    def __init__(self, label, duration_s, num_envs):
        self.label = label
        self.duration_s = duration_s
        self.num_envs = num_envs
        self.round_count = 0
        self.render_calls = []
        render = ws.Renderer.render

        def record_render_call(renderer, poses, *arguments, idle_callback, **options):
            self.render_calls.append((partial(render, renderer, poses, *arguments, **options), len(poses)))
            return render(renderer, poses, *arguments, idle_callback=idle_callback, **options)

        ws.Renderer.render = record_render_call

    def count_round(self, batch_size):
        self.round_count += 1
        if self.round_count <= WARM_UP_ROUND_COUNT:
            self.start_s = time.perf_counter()
            self.render_calls.clear()
            return
        elapsed_s = time.perf_counter() - self.start_s
        if elapsed_s > self.duration_s or batch_size < self.num_envs:
            self.print_rates((self.round_count - WARM_UP_ROUND_COUNT) * self.num_envs / elapsed_s)
            os.kill(os.getppid(), signal.SIGINT)  # The coordinator then ends this worker.
            time.sleep(60)

    def print_rates(self, step_rate):
        calls = self.render_calls[:: 1 + len(self.render_calls) // MAX_REPLAYED_BATCH_COUNT]
        start_s = time.perf_counter()
        for render_batch, _ in calls:
            render_batch()
        frame_rate = sum(frame_count for _, frame_count in calls) / (time.perf_counter() - start_s)
        frame_rate_text = f"{frame_rate:,.0f}" if calls else "-"
        fraction_text = f"{step_rate / frame_rate:.0%}" if calls else "-"
        print(
            f"{self.label:12}  {self.num_envs:4}  {self.round_count:6}  {frame_rate_text:>17}  {step_rate:12,.0f}  "
            f"{fraction_text:>8}"
        )


class TensorPolicy(TimedPolicy):
    capabilities = ws.PolicyCapabilities(context_size=1, tensors=True)

    def act_batch(self, batch):
        self.count_round(len(batch["session_id"]))
        return batch["images"][:, 0, 0, 0] + 0.2  # The corner pixel's colour serves as the velocities.


class NumpyPolicy(TimedPolicy):
    capabilities = ws.PolicyCapabilities(context_size=1)

    def act_batch(self, observations):
        self.count_round(len(observations))
        pixels = (observation["images"][0, 0, 0].tolist() for observation in observations)
        return [ws.Action(red / 255 + 0.2, 0.0, blue / 255 + 0.2) for red, _, blue in pixels]


class ImageFreePolicy(TimedPolicy):
    capabilities = ws.PolicyCapabilities(context_size=0, tensors=True)

    def act_batch(self, batch):
        self.count_round(len(batch["session_id"]))
        return torch.full_like(batch["ego_pos"], 0.6)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scene", help="a scene file; the default is a generated flat")
    parser.add_argument("--up", help="the up axis of --scene")
    parser.add_argument("--gaussians", type=int, default=1_500_000, help="of the generated flat")
    parser.add_argument("--sizes", nargs="+", default=["480x360"], help="each WIDTHxHEIGHT")
    parser.add_argument("--envs", type=int, default=64)
    parser.add_argument("--pedestrians", type=int, nargs="+", default=[0], help="each count, per env")
    parser.add_argument("--seconds", type=float, default=5, help="for each loop")
    parser.add_argument("--episode-steps", type=int, default=300)
    parser.add_argument("--episodes", type=int, default=1500, help="a loop ends early if they run out")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if arguments.scene:
        scene = ws.load_scene(arguments.scene, up=arguments.up)
    else:
        scene = generate("flat", num_gaussians=arguments.gaussians).scene("flat")
    episodes = ws.sample_episodes(scene, count=arguments.episodes, goal_radius_m=1.0)
    device = resolve_device(arguments.device)
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    signal.signal(signal.SIGINT, signal.default_int_handler)

    for size, pedestrian_count in itertools.product(arguments.sizes, arguments.pedestrians):
        width, height = map(int, size.split("x"))
        print(f"{device_name}, {len(scene.splats):,} Gaussians, {size}, {pedestrian_count} pedestrians")
        print("observations  envs  rounds  renderer frames/s  loop steps/s  fraction", flush=True)
        for label, policy_class in (("tensors", TensorPolicy), ("NumPy", NumpyPolicy), ("none", ImageFreePolicy)):
            with tempfile.TemporaryDirectory() as output_directory, suppress(KeyboardInterrupt):
                ws.evaluate(
                    partial(policy_class, label, arguments.seconds, arguments.envs),
                    scenes=[scene],
                    episodes=episodes,
                    simulation={
                        "env.width": width,
                        "env.height": height,
                        "env.max_steps": arguments.episode_steps,
                        "env.pedestrian_count": pedestrian_count,
                    },
                    runner={"num_envs": arguments.envs},
                    device=arguments.device,
                    output_directory=output_directory,
                )


if __name__ == "__main__":
    main()
