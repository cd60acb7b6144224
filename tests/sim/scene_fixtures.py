"""Minimal scenes, and helpers that run a policy in them."""

import math
from functools import cache

import numpy as np

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.evaluation.episode_runner import run_episodes
from wandersplat.navmesh import Ground
from wandersplat.navmesh.occupancy_map import OccupancyMap
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import PolicyCapabilities
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.splats import SH_C0, Splats

RULES = Rules(width=32, height=18, max_steps=400, stuck_steps=30)
SIMULATION = SimulationConfig.from_rules(RULES)
RED_MARKER_M = (6.0, 5.0, 1.2)
CAMERA_HEIGHT_M = 1.2


def create_two_room_mask():
    """Return free[row, col] of 20 x 10 m, in 5 cm cells.

    A thin wall at x = 10 has a door at y = 8 to 9.5, and the corner x > 17, y < 3 is disconnected.
    """
    free = np.ones((200, 400), bool)
    free[:160, 199:201] = False
    free[190:, 199:201] = False
    free[:60, 339:341] = False
    free[59:61, 339:] = False
    return free


def create_marker_splats():
    """Return a red Gaussian at RED_MARKER_M, in a ring of green and blue ones that makes every view distinct."""
    count = 200
    rng = np.random.default_rng(0)
    angles_rad = rng.uniform(0, 2 * np.pi, count)
    means_m = np.column_stack([10 + 15 * np.cos(angles_rad), 5 + 15 * np.sin(angles_rad), rng.uniform(-4, 6, count)])
    colours = rng.random((count, 3)) * (0, 1, 1)
    scales_m = np.full((count, 3), 1.0)
    means_m[0] = RED_MARKER_M
    colours[0] = (1, 0, 0)
    scales_m[0] = 0.2
    quaternions = np.tile([1, 0, 0, 0], (count, 1))
    opacities = np.full(count, 0.99)
    harmonics = (colours[:, None] - 0.5) / SH_C0
    return Splats(*(array.astype(np.float32) for array in (means_m, quaternions, scales_m, opacities, harmonics)))


@cache
def create_two_room_scene():
    ground = Ground.from_occupancy(create_two_room_mask(), cell_m=0.05, radius_m=0.2)
    return Scene("rooms", create_marker_splats(), np.eye(4), ground)


@cache
def create_two_room_grid_scene():
    """Return the same scene with an occupancy map, whose columns run along world -X."""
    image = np.where(create_two_room_mask()[:, ::-1], 255, 0).astype(np.uint8)
    occupancy_map = OccupancyMap(image, cell_m=0.05, corner_m=(20.0, 0.0), radius_m=0.2)
    return Scene("rooms", create_marker_splats(), np.eye(4), occupancy_map.ground, occupancy_map)


def create_episode(start=(2, 5), goal=(15, 5), *, heading_deg=0, radius_m=1.0, path=None, id=1, **episode_fields):
    """Return an episode from xy points. Its start and goal are at camera height, and its path is at floor height."""
    return Episode(
        id=id,
        scene_id="rooms",
        start_m=np.array([*start, CAMERA_HEIGHT_M]),
        start_heading_rad=math.radians(heading_deg),
        goal_m=np.array([*goal, CAMERA_HEIGHT_M]),
        goal_radius_m=radius_m,
        reference_path_m=None if path is None else np.array([(*point, 0.0) for point in path]),
        **episode_fields,
    )


def create_random_episodes(count):
    rng = np.random.default_rng(1)
    endpoints_m = rng.uniform((1, 1), (16, 9), (count, 2, 2))
    return [
        create_episode(start, goal, heading_deg=rng.uniform(0, 360), id=index)
        for index, (start, goal) in enumerate(endpoints_m)
    ]


class ScriptedPolicy:
    """Returns `replies` in order, repeats the last one, and records its inputs. It does not inherit from `Policy`."""

    def __init__(self, *replies, context_size=0, **capabilities):
        self.capabilities = PolicyCapabilities(context_size, **capabilities)
        self.replies = replies
        self.observations = []
        self.reset_session_ids = []

    def reset(self, session_id):
        self.reset_session_ids.append(session_id)

    def act(self, observation):
        self.observations.append(observation)
        return self.replies[min(len(self.observations), len(self.replies)) - 1]


def run_policy(policy, episodes, *, scene=None, simulation=SIMULATION, num_envs=4, query_every_n=1, **env_values):
    """Return the outcomes in the order of `episodes`. Each further keyword NAME sets `env.NAME`."""
    simulation = simulation.apply_overrides({f"env.{name}": value for name, value in env_values.items()})
    adapter = PolicyAdapter(policy, simulation, query_every_n=query_every_n, device="cpu")
    outcomes = list(run_episodes(scene or create_two_room_scene(), episodes, adapter, num_envs=num_envs))
    outcomes_by_id = {outcome.episode_id: outcome for outcome in outcomes}
    assert len(outcomes_by_id) == len(outcomes) == len(episodes)
    return [outcomes_by_id[episode.id] for episode in episodes]


def run_episode(policy, episode=None, **options):
    return run_policy(policy, [episode or create_episode()], **options)[0]
