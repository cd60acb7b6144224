"""Record what a release stores and computes, as an archive that every later release is tested against.

Run it with that release installed: `python record_release.py release_X_Y_Z.tar.xz`. Never regenerate an archive with a
later release, since it represents the files that users have kept.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

WANDERLAND = ("benchmark", "scene_id=flat_1", "env.max_steps=40")
SCAN = ("benchmark", "env.scene=scan.ply", "env.episodes_json=scan.json", "env.max_steps=40")
GN_BENCH = ("evaluate", "env.max_steps=30")
SMALL_IMAGES = ("env.width=32", "env.height=24")

# The command of each run. Those in RESUMED_RUNS are also stored after the first of two shards.
RUNS = {
    "wanderland": (*WANDERLAND, "policy=straight", "runner.query_every_n=2"),
    "scan": (*SCAN, "policy=random"),
    "gn_bench": (*GN_BENCH, "--policy", "random"),
    "observer": (*WANDERLAND, *SMALL_IMAGES, "policy=observer"),
    "oracle": (*WANDERLAND, "policy=oracle"),
    "residual": (*WANDERLAND, *SMALL_IMAGES, "policy=residual", "policy.checkpoint=residual.zip"),
    "pilot": (*WANDERLAND, "policy=pilot", "env.max_steps=6"),
    "videos": ("render", *SMALL_IMAGES, "--end-idx", "2"),
}
RESUMED_RUNS = ("wanderland", "scan", "gn_bench", "observer", "residual", "pilot", "videos")

OBSERVER_SOURCE = '''\
import os

import numpy as np
from wandersplat.policies.base import Action, PolicyCapabilities, PoseDeltas, Step


class Observer:
    """Gives every kind of reply, and saves one observation of each episode if $OBSERVATIONS names a directory."""

    capabilities = PolicyCapabilities(
        context_size=3, frame_spacing=2, holonomic=True, needs_depth=True, needs_goal_image=True, needs_track=True
    )

    def __init__(self, stop_token):
        self.stop_token = stop_token

    def act(self, observation):
        step = observation["step"]
        if step == 5 and "OBSERVATIONS" in os.environ:
            np.savez(os.path.join(os.environ["OBSERVATIONS"], observation["session_id"]), **observation)
        if step < 5:
            return [Step.LEFT, Step.FORWARD, Step.FORWARD, Step.RIGHT, Step.FORWARD]
        return Action(0.8, 0.3, 0.5) if step % 3 else PoseDeltas([(0.2, -0.1, -0.3), (0.1, 0.0, 0.0)])
'''


def run_command(*arguments):
    subprocess.run([sys.executable, "-m", "wandersplat", *arguments], check=True)


def write_datasets():
    from wandersplat.datasets import wanderland
    from wandersplat.datasets.generated import generate
    from wandersplat.datasets.gn_matrix import writer

    apartment = generate("flat", seed=1, num_gaussians=3000, size_m=(7, 6), sh_degree=0)
    scene_path = Path("data/wanderland/flat_1/scene.usdz")
    wanderland.write_scene(scene_path, apartment.splats, apartment.vertices_m, apartment.triangles)
    sampling = ("--count", "4", "--min-length", "1.5", "--max-length", "4")
    run_command("episodes", str(scene_path), *sampling, "--out", str(scene_path.with_name("episodes.json")))

    rows = []
    for seed in range(2):
        directory = Path(f"data/scene_datasets/InteriorGS/000{seed}_83992{seed}")
        writer.write_scene(directory, generate("flat", seed=seed, num_gaussians=1500, size_m=(8, 7), sh_degree=0))
        rows += writer.sample_rows(directory, count=2, seed=seed)
    writer.write_split(Path("data/datasets/GN_Matrix/InteriorGS/InteriorGS_test_seen.parquet"), rows)

    writer.write_scene(Path("capture"), generate("flat", seed=2, num_gaussians=20_000, size_m=(6, 6), sh_degree=0))
    Path("capture/3dgs_compressed.ply").rename("scan.ply")
    shutil.rmtree("capture")
    run_command("episodes", "scan.ply", "--up", "+z", *sampling, "--out", "scan.json")


def write_policies():
    from safetensors import safe_open
    from safetensors.torch import save_file

    run_command("train", "policy=straight", "scene_id=flat_1", *SMALL_IMAGES, "train.n_timesteps=1024")
    next(Path("checkpoints").glob("*/model.zip")).rename("residual.zip")
    shutil.rmtree("checkpoints")

    run_command("imitate", "--flats", "1", "--rounds", "1", "--num-envs", "4")
    checkpoint_path = "checkpoints/pilot.safetensors"
    with safe_open(checkpoint_path, "pt") as checkpoint:
        metadata = checkpoint.metadata()
        weights = {name: checkpoint.get_tensor(name) for name in checkpoint.keys()}  # noqa: SIM118
    # Sparse two-valued weights keep the file's layout, and compress to a size that a repository can hold.
    for tensor in weights.values():
        threshold = tensor.abs().flatten().quantile(0.97)
        tensor.copy_(tensor.sign() * (tensor.abs() >= threshold) * threshold * 6)
    save_file(weights, checkpoint_path, metadata)

    Path("observer.py").write_text(OBSERVER_SOURCE)
    Path("configs/benchmark/policy/observer.yaml").write_text("_target_: observer.Observer\nstop_token: <end>\n")


def write_runs():
    Path("observations").mkdir()
    os.environ["OBSERVATIONS"] = "observations"
    for name, command in RUNS.items():
        run_command(*command, f"output.dir=finished/{name}")
        if name in RESUMED_RUNS:
            run_command(*command, f"output.dir=unfinished/{name}", "runner.split_num=2")


def main():
    archive_path = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_datasets()
        write_policies()
        write_runs()
        shutil.rmtree("__pycache__", ignore_errors=True)
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(".")


if __name__ == "__main__":
    main()
