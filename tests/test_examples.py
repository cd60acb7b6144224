"""The numbered examples run at a small size, in this process and in one small flat."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import wandersplat as ws
from wandersplat.cli.main import app
from wandersplat.datasets import generated
from wandersplat.splats import save_ply

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def flat():
    return generated.generate("flat", num_gaussians=20_000, size_m=(6, 5), sh_degree=0)


@pytest.fixture(scope="module")
def scan_path(flat, tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "scan.ply"
    save_ply(path, flat.splats)
    return str(path)


@pytest.fixture
def run_example(flat, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(generated, "generate", lambda *_, **__: flat)

    def run_script(number, *arguments):
        (path,) = EXAMPLES_DIRECTORY.glob(f"{number:02}_*.py")
        monkeypatch.setattr(sys, "argv", [str(path), *arguments])
        return runpy.run_path(str(path), run_name="__main__")

    return run_script


def assert_scored_without_errors(run, expected_count):
    assert (len(run.scored_episodes), run.summary.num_policy_errors) == (expected_count, 0)


def test_every_example_is_listed_and_tested():
    test_source = Path(__file__).read_text()
    for path in EXAMPLES_DIRECTORY.glob("*.py"):
        assert f"({path.name})" in (EXAMPLES_DIRECTORY / "README.md").read_text()
        assert f"run_example({int(path.name[:2])}" in test_source


def test_the_first_policy_reaches_goals(run_example):
    run = run_example(1)["run"]
    assert_scored_without_errors(run, 20)
    assert run.summary.success_rate > 0


def test_the_rendered_views_are_saved(run_example):
    image = np.array(Image.open(run_example(2)["output_path"]))
    assert image.shape == (480, 1280, 3)
    assert min(image[:240].std(), image[240:].std()) > 10


def test_a_robot_drives_in_a_scan(run_example, scan_path):
    assert_scored_without_errors(run_example(3, scan_path, "--episodes=2", "--max-steps=5")["run"], 2)


def test_the_vector_env_loads_a_scan_from_its_path(run_example, scan_path):
    pytest.importorskip("gymnasium")
    assert run_example(4, f"--scene={scan_path}", "--steps=6")["envs"].episode_count >= 4


def test_stable_baselines3_encodes_depth_with_a_cnn(run_example):
    torch_layers = pytest.importorskip("stable_baselines3.common.torch_layers")
    variables = run_example(5, "--num-envs=2", "--steps=64", "--episodes=2", "--max-steps=5")
    assert isinstance(variables["model"].policy.features_extractor.extractors["depth"], torch_layers.NatureCNN)
    assert_scored_without_errors(variables["run"], 2)


def test_benchmark_scores_the_actor_that_rsl_rl_trained(run_example, scan_path):
    pytest.importorskip("rsl_rl")
    variables = run_example(6, "--flats=1", "--num-envs=2", "--iterations=2")
    scene = ws.load_scene(scan_path)
    (episode,) = ws.sample_episodes(scene, count=1, length_m=(2, 8))
    ws.save_episodes("episodes.json", [episode], scene)
    overrides = [f"env.scene={scan_path}", "env.episodes_json=episodes.json", "env.max_steps=3", "output.dir=out"]
    assert not app(["benchmark", "policy=pixel_ppo", "runner.in_process=true", *overrides], standalone_mode=False)
    run = ws.load_run("out")
    assert_scored_without_errors(run, 1)

    # The trained actor gives the same commands in its env as the stored one gave in the benchmark.
    env_arguments = {"simulation": variables["env"].env.simulation, "episodes": "episodes.json"}
    interface = variables["env"].env.interface
    env_arguments |= {name: getattr(interface, name) for name in ("observations", "max_speeds", "allow_reverse")}
    env = variables["RslRlVecEnv"](1, scan_path, **env_arguments)
    actor = variables["runner"].get_inference_policy()
    for _ in range(3):
        env.step(actor(env.get_observations()))
    expected_commands = env.env.batch.simulator.state.command_log[0, :3]
    assert expected_commands.any()
    np.testing.assert_allclose(
        run.read_record(scene.id, episode.id).commands, expected_commands, atol=1e-4
    )  # As rounded.
