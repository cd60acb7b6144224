"""Measure the time and peak memory of each command and public function, at three input sizes.

    python benchmarks/every_command.py [--groups scans runs] [--sizes 0 1]

Size 0 is small, size 1 is typical, and size 2 is ten times that. Each measurement is a new process, timed from start
to exit, with compiled kernels and its files in the page cache. Its memory is the peak of its largest process, and
includes mapped files. The output is the rows of the table in docs/performance.md.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import chdir, contextmanager
from pathlib import Path

from wandersplat.utils.storage import get_cache_directory

WANDERSPLAT_COMMAND = [sys.executable, "-m", "wandersplat"]
CACHE_DIRECTORY = "cache"
SCAN_FILES = {
    "PLY": "scan.ply",
    "compressed PLY": "compressed.ply",
    "SOG": "scan.sog",
    "SPZ": "scan.spz",
    ".splat": "scan.splat",
    "USDZ": "scene.usdz",
}
LOAD_USDZ_SOURCE = """
from wandersplat.datasets.wanderland import load_scene
from wandersplat.navmesh import Body

load_scene("scene.usdz", scene_id="flat", body=Body())
"""
RENDER_SOURCE = """
from wandersplat.render import level_poses

renderer = ws.Renderer(ws.load_splats("scan.ply"))
renderer.render(level_poses(np.ones((16, 3)), np.arange(16)), ws.Camera(width=480, height=360, focal_px=257))
"""


class ResultTable:
    """Runs processes, and collects one cell per measurement in the row of its label."""

    def __init__(self):
        self._cells_by_label = defaultdict(list)

    def measure_command(self, label, command_line, *, ready_text=None):
        """Measure a `wandersplat` command. A server is terminated once it prints `ready_text`."""
        self._measure_process(label, WANDERSPLAT_COMMAND + shlex.split(command_line), ready_text)

    def measure_code(self, label, source):
        """Measure Python code, which may use `np` and `ws`."""
        self._measure_process(label, [sys.executable, "-c", f"import numpy as np, wandersplat as ws\n{source}"])

    def print_rows(self):
        for label, cells in self._cells_by_label.items():
            print(f"| {' | '.join([label, *cells])} |")

    def _measure_process(self, label, command, ready_text=None):
        output_lines = []
        start_s = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            for line in process.stdout:
                output_lines.append(line)
                if ready_text and ready_text in line:
                    process.terminate()
            _, wait_status, resource_usage = os.wait4(process.pid, 0)
        if wait_status:
            sys.exit(f"{label} failed:\n{''.join(output_lines)}")
        cell = f"{time.perf_counter() - start_s:.1f} s, {resource_usage.ru_maxrss / 1e6:.1f} GB"
        self._cells_by_label[label].append(cell)
        print(label, cell, file=sys.stderr, flush=True)


def write_input(kind, size):
    """Run inputs.py in its own process, because a child's peak memory starts from that of its parent."""
    subprocess.run([sys.executable, Path(__file__).with_name("inputs.py"), kind, str(size)], check=True)


def clear_ground_cache():
    shutil.rmtree(CACHE_DIRECTORY, ignore_errors=True)


@contextmanager
def serve_policy(policy_name):
    """Yield the loopback port of a policy server."""
    command = [*WANDERSPLAT_COMMAND, "serve", "--port", "0", f"policy={policy_name}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(server.stdout.readline().rpartition(":")[2])
        finally:
            server.terminate()


def measure_scan_operations(table, size_index):
    num_gaussians = (30_000, 1_500_000, 15_000_000)[size_index]
    episode_count = (10, 100, 1000)[size_index]
    write_input("scan", num_gaussians)
    for format_name, file_name in SCAN_FILES.items():
        table.measure_code(f"`load_splats`: {format_name}", f"ws.load_splats({file_name!r})")
    clear_ground_cache()
    table.measure_code("A USDZ with its collider, first time", LOAD_USDZ_SOURCE)
    table.measure_code("The same, later", LOAD_USDZ_SOURCE)
    table.measure_code("`Ground.from_mesh`", "ws.Ground.from_mesh(**np.load('mesh.npz'))")
    table.measure_code(
        "`Ground.from_occupancy`, and a `distance`",
        "ws.Ground.from_occupancy(np.load('free.npy'), radius_m=0.1).distance((3, 3), (4, 4))",
    )
    table.measure_code("`Ground.from_splats`, with loading", "ws.Ground.from_splats(ws.load_splats('scan.ply'))")
    table.measure_code("`Renderer`, with loading and 16 frames", RENDER_SOURCE)
    clear_ground_cache()
    table.measure_command("`inspect`", "inspect scan.ply --up z")
    clear_ground_cache()
    table.measure_command(
        "`episodes`: 10, 100, 1,000",
        f"episodes scan.ply --up z --min-length 1 --count {episode_count} --out episodes.json",
    )
    table.measure_command("`view`, until it listens", "view scan.ply --up z --no-browser --port 0", ready_text="Ctrl-C")


def measure_wanderland_commands(table, size_index):
    episode_count = (10, 1000, 10_000)[size_index]
    rendered_episode_count = (1, 10, 100)[size_index]
    training_step_count = (1000, 5000, 50_000)[size_index]
    imitation_round_count = (1, 2, 20)[size_index]
    write_input("flat", episode_count)
    clear_ground_cache()
    table.measure_command("`benchmark`, oracle: 10, 1,000, 10,000 episodes", "benchmark policy=oracle scene_id=flat")
    episode_overrides = f"scene_id=flat dataset.end_idx={rendered_episode_count} env.max_steps=50"
    table.measure_command(
        "`benchmark`, 50 frames each: 1, 10, 100 episodes", f"benchmark policy=constant_forward {episode_overrides}"
    )
    with serve_policy("constant_forward") as port:
        table.measure_command(
            "The same through `serve`", f"benchmark policy=remote policy.port={port} {episode_overrides}"
        )
    training_overrides = "env.width=24 env.height=24 train.num_envs=32 train.ppo.n_steps=32"
    table.measure_command(
        "`train`, 24x24: 1, 5, 50 thousand steps",
        f"train policy=straight scene_id=flat {training_overrides} train.n_timesteps={training_step_count}",
    )
    table.measure_command(
        "`imitate`, 8 envs: 1, 2, 20 rounds", f"imitate --flats 2 --num-envs 8 --rounds {imitation_round_count}"
    )


def measure_gn_bench_commands(table, size_index):
    episode_count = (10, 1000, 10_000)[size_index]
    rendered_episode_count = (1, 5, 50)[size_index]
    write_input("split", episode_count)
    table.measure_command(
        "`evaluate`, oracle: 10, 1,000, 10,000 episodes", "evaluate --policy oracle --result-dir scored"
    )
    table.measure_command("`report` of that: 1, 100, 1,000 scenes", "report --path scored")
    table.measure_command("`render`: 1, 5, 50 videos", f"render --end-idx {rendered_episode_count}")
    table.measure_command(
        "`collect`, oracle: 1, 5, 50 episodes",
        f"collect --policy oracle --end-idx {rendered_episode_count} --result-dir collected",
    )


def measure_result_commands(table, size_index):
    simulated_episode_count = (10, 100, 100)[size_index]
    stored_episode_count = (10, 5000, 50_000)[size_index]
    write_input("flat", simulated_episode_count)
    benchmark_command = [*WANDERSPLAT_COMMAND, "benchmark", "policy=straight", "scene_id=flat", "output.dir=run"]
    subprocess.run(benchmark_command, capture_output=True, check=True)
    write_input("widen", stored_episode_count)
    table.measure_command("`results`: 10, 5,000, 50,000 episodes", "results run")
    table.measure_command("`compare`, likewise", "compare run run")
    table.measure_command("`report`, likewise, with one top view at most", "report --path run")


GROUPS = {
    "scans": measure_scan_operations,
    "runs": measure_wanderland_commands,
    "splits": measure_gn_bench_commands,
    "results": measure_result_commands,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--sizes", type=int, nargs="+", choices=range(3), default=range(3))
    arguments = parser.parse_args()
    # Compiled kernels stay in the user's cache, so that clearing the ground cache does not recompile them.
    os.environ.setdefault("NUMBA_CACHE_DIR", str(get_cache_directory() / "kernels"))
    os.environ.update(WANDERSPLAT_CACHE=CACHE_DIRECTORY, WANDERLAND_DATA="data/wanderland")
    table = ResultTable()
    for group_name in arguments.groups:
        for size_index in arguments.sizes:
            with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
                GROUPS[group_name](table, size_index)
    table.print_rows()


if __name__ == "__main__":
    main()
