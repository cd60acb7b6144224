import json
import math
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest

from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate
from wandersplat.datasets.gn_matrix import writer
from wandersplat.datasets.gn_matrix.labels import load_labels
from wandersplat.datasets.gn_matrix.map_frame import read_map_frame
from wandersplat.datasets.sampling import sample_episodes


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory):
    """A generated flat in Wanderland's formats, with a collider as rough as a scan's."""
    directory = tmp_path_factory.mktemp("données (1)") / "flat_1"
    layout = generate("flat", seed=1, num_gaussians=100_000, size_m=(9, 8), sh_degree=1)
    wanderland.write_scene(directory / "scene.usdz", layout.splats, *layout.scanned_collider())
    episodes = sample_episodes(layout.scene("flat_1"), count=6, length_m=(1.5, 5))
    wanderland.write_episodes(directory / "episodes.json", episodes)
    return directory.parent


@pytest.fixture
def wandersplat(tmp_path, data_directory, monkeypatch):
    """Runs the command in an empty working directory."""
    monkeypatch.setenv("WANDERLAND_DATA", str(data_directory))

    def run(*arguments, code=0):
        process = subprocess.run(
            [sys.executable, "-P", "-m", "wandersplat", *map(str, arguments)],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert process.returncode == code, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run


@pytest.fixture
def results(tmp_path):
    def read(scene_id="flat_1", directory="results/*"):
        (path,) = tmp_path.glob(f"{directory}/{scene_id}/{scene_id}_benchmark_results.json")
        return json.loads(path.read_text(), parse_constant=pytest.fail)

    return read


@pytest.fixture(scope="session")
def _gn_data(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("gn") / "data", []
    for seed, size_m in enumerate([(9, 7), (7, 11), (10, 8)]):
        directory = root / "scene_datasets/InteriorGS" / f"000{seed}_83992{seed}"
        writer.write_scene(directory, generate("flat", seed=seed, num_gaussians=15_000, size_m=size_m, sh_degree=1))
        rows += writer.sample_rows(directory, count=8, seed=seed)
        # Released goals often lie inside furniture, and some of those have no route.
        labels = load_labels(directory / "labels.json", read_map_frame(directory).world_to_splats)
        centres = [label.corners_m.mean(axis=0)[:2].tolist() for label in labels]
        for row in rows[-6::3]:
            goal = row["goal_world_x"], row["goal_world_y"]
            row["goal_world_x"], row["goal_world_y"] = min(centres, key=partial(math.dist, goal))
    writer.write_split(root / "datasets/GN_Matrix/InteriorGS/InteriorGS_test_seen.parquet", rows)
    return root


@pytest.fixture
def gn_data(_gn_data, tmp_path):
    """Three scenes with eight episodes each, where GN0's YAML expects them."""
    return shutil.copytree(_gn_data, tmp_path / "data")


@pytest.fixture
def background(tmp_path):
    """Starts the command and does not wait for it."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-P", "-m", "wandersplat", *map(str, arguments)]
        # A child of `pytest &` would ignore SIGINT.
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        )
        signal.signal(signal.SIGINT, previous_handler)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()
