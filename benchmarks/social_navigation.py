"""Score policies among pedestrians, and print the tables of `wandersplat results`.

python benchmarks/social_navigation.py
python benchmarks/social_navigation.py --scene scan.ply --up +z --set pedestrians.reactive=false
"""

import argparse
import tempfile
from pathlib import Path

import yaml

import wandersplat as ws
from wandersplat.cli.results import print_results
from wandersplat.datasets.generated import generate
from wandersplat.sim.config import SimulationConfig


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scene", help="a scene file; the default is generated flats")
    parser.add_argument("--up", help="the up axis of --scene")
    parser.add_argument("--flats", type=int, default=5, help="the number of generated flats")
    parser.add_argument("--episodes", type=int, default=40, help="in each scene")
    parser.add_argument("--pedestrians", type=int, default=5)
    parser.add_argument("--policies", nargs="+", default=["oracle", "straight"])
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="simulation overrides")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    overrides = {key: yaml.safe_load(value) for key, _, value in (text.partition("=") for text in arguments.set)}
    simulation = SimulationConfig().apply_overrides({"env.pedestrian_count": arguments.pedestrians, **overrides})
    body = simulation.robot.body
    if arguments.scene:
        scenes = [ws.load_scene(arguments.scene, up=arguments.up, body=body)]
    else:
        flats = (generate("flat", seed=seed, num_gaussians=50_000) for seed in range(arguments.flats))
        scenes = [flat.scene(f"flat{seed}", body) for seed, flat in enumerate(flats)]
    episodes = [episode for scene in scenes for episode in ws.sample_episodes(scene, count=arguments.episodes)]
    print("Walkable areas in m²:", *(round(scene.ground.area_m2) for scene in scenes))
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, policy) for policy in arguments.policies]
        for policy, path in zip(arguments.policies, paths, strict=True):
            runner = {"in_process": True, "num_envs": 64}
            ws.evaluate(
                policy, scenes=scenes, episodes=episodes, simulation=simulation, runner=runner, output_directory=path
            )
        print_results(paths)


if __name__ == "__main__":
    main()
