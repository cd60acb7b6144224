import json
from dataclasses import replace

import numpy as np
import pytest
from scans.scan_fixtures import concatenate_splats, sample_plane

import wandersplat as ws
from wandersplat.datasets.generated import generate
from wandersplat.splats import save_ply

EPISODE_COUNT = 10


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """An apartment with a slab 2 m under its entire floor."""
    apartment = generate("flat", seed=3, num_gaussians=60_000, size_m=(9, 8), sh_degree=0)
    slab = sample_plane(np.random.default_rng(0), (-1, -1, -2), (11, 0, 0), (0, 10, 0), 300)
    path = tmp_path_factory.mktemp("scan") / "two_levels.ply"
    save_ply(path, concatenate_splats(apartment.splats, slab))
    return ws.load_scene(path, up="+z")


@pytest.mark.parametrize("height_m", [0.0, 1.2])
def test_oracle_solves_every_episode_on_real_floor(scene, height_m, tmp_path):
    offset_m = np.array([0, 0, height_m])
    episodes = [
        replace(episode, start_m=episode.start_m + offset_m, goal_m=episode.goal_m + offset_m)
        for episode in ws.sample_episodes(scene, count=EPISODE_COUNT, seed=0)
    ]
    ws.evaluate("oracle", scenes=[scene], episodes=episodes, output_directory=tmp_path)
    results = json.loads((tmp_path / "two_levels/two_levels_benchmark_results.json").read_text())
    assert results["summary"]["num_success"] == EPISODE_COUNT
    for episode in results["episodes"]:
        assert np.abs(np.array(episode["trajectory"]["positions_m"])[:, 2]).max() < 0.1
