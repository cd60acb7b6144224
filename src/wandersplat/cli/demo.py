"""The implementation of `demo`: a whole benchmark, with nothing to download."""

import shlex
from pathlib import Path

from wandersplat.api.jobs import prepare_benchmark
from wandersplat.cli import console, report
from wandersplat.cli.evaluation import print_summary_table, run_with_progress
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import EvaluationConfig, RobotSelectionConfig
from wandersplat.datasets import wanderland
from wandersplat.datasets.generated import generate
from wandersplat.datasets.instructions import InstructionGenerator, Landmark
from wandersplat.datasets.sampling import sample_episodes
from wandersplat.navmesh import Body
from wandersplat.render import resolve_device
from wandersplat.runs.run import Run
from wandersplat.utils.owned_files import owned_path

SCENE_SIZE_M = (12.0, 10.0)
GAUSSIAN_COUNT = 300_000
EPISODE_COUNT = 20
PEDESTRIAN_COUNT = 3
POLICY_NAMES = ("random", "oracle", "straight")


def run_demo_command(output_directory: Path, overrides: list[str], *, seed: int, device: str) -> None:
    """Generate a scene, score three policies among its pedestrians, and report on the last one."""
    resolve_device(device)
    body = resolve_config(RobotSelectionConfig, overrides).config.simulation.robot.body
    print(f"Generating a flat with {GAUSSIAN_COUNT:,} Gaussians. The first run also compiles the kernels.", flush=True)
    scene_directory = output_directory / "data" / f"flat_{seed}"
    if not (scene_directory / "episodes.json").exists():
        _write_dataset(scene_directory, seed, body)

    runs = [_run_policy(name, scene_directory, output_directory / "runs" / name, overrides) for name in POLICY_NAMES]
    print_summary_table({run.label: run.scene_summaries[scene_directory.name] for run in runs})
    run = runs[-1]
    summary = run.scene_summaries[scene_directory.name]
    console.print_message(f"{summary.scored}. The report is on `{run.label}`, with a video of its longest path.")
    episodes = [episode for episode in run.scored_episodes if episode.scene_id == scene_directory.name]
    longest_episode = max(episodes, key=lambda episode: episode.metrics.path_length)
    report.run_report_command(
        run.path, [f"env.device={device}"], out=output_directory / "report.html", videos=longest_episode.session_id
    )
    console.print_message(f"To walk in the flat and replay the episodes: wandersplat view {shlex.quote(str(run.path))}")


def _run_policy(name: str, scene_directory: Path, run_path: Path, overrides: list[str]) -> Run:
    keys = {
        "policy": name,
        "env.scene": str(scene_directory),
        "env.episodes_json": str(scene_directory / "episodes.json"),
        "env.max_steps": 2000 if overrides else 500,  # A real robot is slower than the default one.
        "env.pedestrian_count": PEDESTRIAN_COUNT,
        "runner.num_envs": EPISODE_COUNT,
        "runner.in_process": True,
        "output.dir": str(run_path),
    }
    resolved = resolve_config(EvaluationConfig, overrides, keys)
    prepared = prepare_benchmark(resolved.config, resolved.get_policy())
    assert prepared is not None
    if not run_with_progress(prepared):
        raise KeyboardInterrupt
    return Run(prepared.coordinator.directory)


def _write_dataset(directory: Path, seed: int, body: Body) -> None:
    generated = generate("flat", seed=seed, num_gaussians=GAUSSIAN_COUNT, size_m=SCENE_SIZE_M)
    scene = generated.scene(directory.name, body)
    landmarks = [Landmark("", furniture.label, furniture.corners_m) for furniture in generated.objects]
    instruction_generator = InstructionGenerator(scene.ground, landmarks, body_radius_m=body.radius_m)
    episodes = instruction_generator.add_instructions(sample_episodes(scene, count=EPISODE_COUNT, seed=seed))
    with owned_path(directory / "scene.usdz") as temporary_path:
        wanderland.write_scene(temporary_path, generated.splats, generated.vertices_m, generated.triangles)
    wanderland.write_episodes(directory / "episodes.json", episodes)
