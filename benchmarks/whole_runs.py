"""Time complete commands on generated GN-Bench data, from process start to exit.

python benchmarks/whole_runs.py memory workers              # on two cores
python benchmarks/whole_runs.py sweep episode render        # on a GPU machine
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from wandersplat.datasets.generated import generate
from wandersplat.datasets.gn_matrix import writer
from wandersplat.evaluation.scene_cache import get_thread_count
from wandersplat.exporters.video import VideoFormat
from wandersplat.runs.run_directory import RunDirectory

SCENES_DIRECTORY = "data/scene_datasets/InteriorGS"
SPLIT_PATH = "data/datasets/GN_Matrix/InteriorGS/InteriorGS_test_seen.parquet"
DISTINCT_SCENE_COUNT = 8
EVALUATE_WITH_IMAGES = ("evaluate", "--policy", "oracle", "policy.watches=true")  # It renders every step.
MEMORY_POLICY_SOURCE = """
import os
from pathlib import Path

from wandersplat.policies.baselines import OraclePolicy


class MemoryReportingPolicy(OraclePolicy):
    def finish(self, session_id):
        resident_page_count = int(Path("/proc/self/statm").read_text().split()[1])
        return {"rss_mb": resident_page_count * os.sysconf("SC_PAGESIZE") / 1e6}
"""


class TimedRun(NamedTuple):
    duration_s: float
    output_directory: Path


def write_distinct_scene(root, num_gaussians, episode_count, seed):
    """Write one scene, and return the split rows of its episodes."""
    scene_directory = root / "originals" / str(seed)
    writer.write_scene(scene_directory, generate("flat", seed=seed, num_gaussians=num_gaussians, size_m=(16, 14)))
    return writer.sample_rows(scene_directory, count=episode_count, seed=seed)


def write_gn_bench_data(root, *, scene_count, episodes_per_scene, num_gaussians):
    """Write a split whose scenes are symbolic links to a few distinct ones. Each link is loaded separately."""
    seeds = range(min(scene_count, DISTINCT_SCENE_COUNT))
    with ProcessPoolExecutor() as executor:
        rows_by_seed = list(executor.map(partial(write_distinct_scene, root, num_gaussians, episodes_per_scene), seeds))
    (root / SCENES_DIRECTORY).mkdir(parents=True)
    split_rows = []
    for scene_index in range(scene_count):
        scene_id = f"s{scene_index}"
        seed = scene_index % DISTINCT_SCENE_COUNT
        (root / SCENES_DIRECTORY / scene_id).symlink_to(root / "originals" / str(seed))
        split_rows.extend(row | {"scene": scene_id} for row in rows_by_seed[seed])
    writer.write_split(root / SPLIT_PATH, split_rows)


def time_command(root, *arguments, environment=None):
    """Run a command in `root`, with a new output directory and additional environment variables."""
    output_directory = Path(tempfile.mkdtemp(prefix="output_", dir=root))
    command = [sys.executable, "-m", "wandersplat", *map(str, arguments), "--result-dir", output_directory]
    start_s = time.perf_counter()
    process = subprocess.run(command, cwd=root, env=os.environ | (environment or {}), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return TimedRun(time.perf_counter() - start_s, output_directory)


def list_record_paths(output_directory):
    """Return the episode files in the order in which they were written."""
    return sorted(output_directory.glob("records/*/*.jsonl"), key=os.path.getmtime)


def read_records(output_directory):
    return [json.loads(path.read_text().splitlines()[1]) for path in list_record_paths(output_directory)]


def measure_memory(root):
    scene_count = 200
    write_gn_bench_data(root, scene_count=scene_count, episodes_per_scene=3, num_gaussians=200_000)
    (root / "memory_policy.py").write_text(MEMORY_POLICY_SOURCE)
    target_override = "policy._target_=memory_policy.MemoryReportingPolicy"
    run = time_command(root, *EVALUATE_WITH_IMAGES, target_override, "env.width=64", "env.height=48")
    resident_sizes_mb = [record["notes"]["rss_mb"] for record in read_records(run.output_directory)]
    peak_sizes_mb = [round(quarter.max()) for quarter in np.array_split(resident_sizes_mb, 4)]
    print(f"The worker's peak MB in each quarter of {scene_count} scenes: {peak_sizes_mb}")


def measure_worker_scaling(root):
    write_gn_bench_data(root, scene_count=8, episodes_per_scene=12, num_gaussians=300_000)
    time_command(root, *EVALUATE_WITH_IMAGES, "--end-idx", 1)  # Fills the kernel caches.

    def time_workers(worker_count):
        options = ("--procs-per-gpu", worker_count, "env.device=cpu")
        return time_command(root, *EVALUATE_WITH_IMAGES, *options, environment={"OMP_NUM_THREADS": "1"}).duration_s

    one_worker_s = time_workers(1)
    two_workers_s = time_workers(2)
    speedup = one_worker_s / two_workers_s
    print(f"One worker takes {one_worker_s:.1f} s and two take {two_workers_s:.1f} s, a speedup of {speedup:.2f}")


def measure_split(root):
    scene_count = 84
    write_gn_bench_data(root, scene_count=scene_count, episodes_per_scene=6, num_gaussians=800_000)
    time_command(root, *EVALUATE_WITH_IMAGES, "runner.num_envs=64", "--end-idx", 12)  # Fills the kernel caches.
    run = time_command(root, *EVALUATE_WITH_IMAGES, "runner.num_envs=64")

    records = read_records(run.output_directory)
    frame_count = sum(record["num_steps"] for record in records)
    print(f"{len(records)} episodes, {frame_count:,} frames, {scene_count} scene loads: {run.duration_s:.1f} s")
    write_times_s = [path.stat().st_mtime for path in list_record_paths(run.output_directory)]
    print(f"From the first record to the last: {write_times_s[-1] - write_times_s[0]:.1f} s")
    solvable_records = [record for record in records if record["metrics"]["shortest_path_length"] is not None]
    success_count = sum(record["success"] for record in solvable_records)
    print(f"The oracle solved {success_count} of the {len(solvable_records)} episodes that have a path")


def measure_episode_cost(root):
    """Time two runs of different lengths, so that the start-up and the scene load cancel."""
    short_episode_count = 100
    long_episode_count = 600
    write_gn_bench_data(root, scene_count=1, episodes_per_scene=long_episode_count, num_gaussians=800_000)

    def time_episodes(episode_count):
        return time_command(root, *EVALUATE_WITH_IMAGES, "runner.num_envs=64", "--end-idx", episode_count).duration_s

    time_episodes(12)  # Fills the kernel caches.
    short_run_s = time_episodes(short_episode_count)
    long_run_s = time_episodes(long_episode_count)
    episode_time_ms = 1000 * (long_run_s - short_run_s) / (long_episode_count - short_episode_count)
    print(f"An episode in a loaded scene, with the oracle and a frame at every step: {episode_time_ms:.1f} ms")


def decode_video(path):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def measure_encoder_rate(root, video_paths, thread_count):
    """Return the frames per second at which the encoder alone writes the content of `video_paths`."""
    with ThreadPoolExecutor(thread_count) as executor:
        clips = 2 * list(executor.map(decode_video, video_paths[::2]))  # Decoding only half of them limits the memory.
        output_paths = [root / f"encoded_{index}.mp4" for index in range(len(clips))]
        start_s = time.perf_counter()
        list(executor.map(VideoFormat(fps=10).write_video, output_paths, clips))
    return sum(map(len, clips)) / (time.perf_counter() - start_s)


def measure_video_rendering(root):
    write_gn_bench_data(root, scene_count=8, episodes_per_scene=15, num_gaussians=800_000)
    time_command(root, "render", "--end-idx", 2)  # Fills the kernel caches.
    output_directory = time_command(root, "render").output_directory

    # A poses file is written as its video begins, so this interval excludes the start-up.
    video_paths = sorted(output_directory.glob("*/*.mp4"), key=os.path.getmtime)
    start_time_s = min(path.stat().st_mtime for path in output_directory.glob("*/*.poses.json"))
    duration_s = video_paths[-1].stat().st_mtime - start_time_s
    run_directory = RunDirectory(output_directory)
    summaries = run_directory.read_summaries(run_directory.read_manifest())
    frame_rate = sum(summary.num_frames for summary in summaries) / duration_s

    thread_count = get_thread_count()
    encoder_rate = measure_encoder_rate(root, video_paths, thread_count)
    print(
        f"render: {frame_rate:,.0f} frames/s, {frame_rate / encoder_rate:.0%} of the encoder's {encoder_rate:,.0f} "
        f"on {thread_count} threads"
    )


CASES = {
    "memory": measure_memory,
    "workers": measure_worker_scaling,
    "sweep": measure_split,
    "episode": measure_episode_cost,
    "render": measure_video_rendering,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    for case_name in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as root:
            CASES[case_name](Path(root))


if __name__ == "__main__":
    main()
