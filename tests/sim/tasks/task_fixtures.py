"""Two rooms with boxes, whose dimensions are known exactly."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
from scans.room_fixtures import create_room_row, sample_box, sample_wall
from sim.scene_fixtures import SIMULATION

import wandersplat as ws
from wandersplat.datasets.scene import Landmark
from wandersplat.sim.scene_renderer import SceneRenderer
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.simulator import Simulator, resolve_episode
from wandersplat.splats import SH_C0
from wandersplat.splats.composition import concatenate_splats

# The minimum and maximum corners. The rooms are 3 x 3 m, and the wall at x = 3 has a door at y = 0.5 to 1.5.
BOXES_M = {
    "Tall_Cabinet": np.array([(2.45, 2.2, 0), (2.85, 2.7, 1.4)]),  # The other room is within 1 m of it.
    "crate": np.array([(5.2, 0.2, 0), (5.7, 0.6, 0.8)]),
    "Crate": np.array([(0.2, 0.2, 0), (0.6, 0.6, 0.8)]),
}
EMPTY_BOX_M = np.array([(4.3, 1.8, 0.5), (4.7, 2.2, 0.9)])
POSTER_X_M = 5.97
LENGTH_M = (1.0, 10.0)


def create_landmark(label, box_m):
    return Landmark(label, label, np.array(list(product(*box_m.T))))


@cache
def create_furnished_scene():
    """Return rooms that are uniformly grey, except for a poster that covers the wall at x = 6."""
    rng = np.random.default_rng(0)
    poster = sample_wall(rng, (POSTER_X_M, 0), (POSTER_X_M, 3), 0, 2.6, 200)
    poster = replace(poster, sh=(rng.integers(2, size=(len(poster), 1, 1)).repeat(3, axis=2) - 0.5) / SH_C0)
    rooms = create_room_row([1.0], density_per_m2=250)
    parts = [replace(rooms, scales=1.6 * rooms.scales), poster]  # Larger Gaussians leave no holes.
    free = np.ones((60, 120), bool)
    free[:10, 59:61] = free[30:, 59:61] = False
    for lower_m, upper_m in BOXES_M.values():
        parts += sample_box(rng, lower_m[:2], upper_m - lower_m, 1500)
        (first_column, first_row, _), (end_column, end_row, _) = np.rint([20 * lower_m, 20 * upper_m]).astype(int)
        free[first_row:end_row, first_column:end_column] = False
    labels = [create_landmark(*entry) for entry in (*BOXES_M.items(), ("ghost", EMPTY_BOX_M))]
    ground = ws.Ground.from_occupancy(free, radius_m=0.2)
    return ws.Scene("rooms", concatenate_splats(parts), np.eye(4), ground, labels=tuple(labels))


@cache
def sample_task_episodes(task, count=12):
    return ws.sample_episodes(create_furnished_scene(), count=count, task=task, length_m=LENGTH_M)


def read_start_observations(scenes, episodes, keys, **overrides):
    """Return the observations at the start of each episode, in one scene or in one scene per episode."""
    scenes = scenes if isinstance(scenes, list) else [scenes] * len(episodes)
    simulation = SIMULATION.apply_overrides({"env.width": 64, "env.height": 48} | overrides)
    renderer = SceneRenderer(simulation, device="cpu")
    scene_indices = {scene: renderer.add_scene(scene) for scene in dict.fromkeys(scenes)}
    request = ObservationRequest(keys=frozenset(keys))
    simulator = Simulator(simulation, request, num_envs=len(episodes), renderer=renderer)
    env_ids = np.arange(len(episodes))
    resolved = [resolve_episode(episode, scene, simulation) for episode, scene in zip(episodes, scenes, strict=True)]
    simulator.reset_envs(env_ids, resolved, [scene_indices[scene] for scene in scenes])
    return {key: np.asarray(values) for key, values in simulator.read_observations(env_ids).items()}
