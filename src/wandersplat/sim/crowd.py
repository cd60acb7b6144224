"""The pedestrians of a batch of envs."""

from collections.abc import Callable

import numpy as np

from wandersplat.pedestrians import motion
from wandersplat.pedestrians.route_map import RouteMap, get_route_map
from wandersplat.runs.social_metrics import CONTACT_CHANNEL, POSE_CHANNEL, POSE_SIZE
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.random import RandomStream
from wandersplat.sim.state import SimulationState
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.utils.errors import InputError

type MotionResults = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The end positions, end nodes, goal distances and collision flags of a batch of translations."""


def get_episode_route_map(resolved: ResolvedEpisode, config: SimulationConfig) -> RouteMap:
    """Return the map of the pedestrians of an episode. The first call for a scene builds it. Thread-safe."""
    return get_route_map(resolved.scene.ground, resolved.start_node, config.robot.body.radius_m)


def create_motion_parameters(config: SimulationConfig) -> motion.MotionParameters:
    """Return the parameters of the pedestrians' kernels."""
    return motion.MotionParameters(
        dt=float(config.dt),
        robot_radius_m=float(config.robot.body.radius_m),
        reactive=config.pedestrians.reactive,
        speed_mps=float(config.pedestrians.speed_mps),
        range_m=float(config.pedestrians.range_m),
    )


class Crowd:
    """Spawns and moves the pedestrians of every env, logs them in the state's channels, and blocks the robots.

    Args:
        config: The simulation, with at least one pedestrian.
        num_envs: Size of the env axis.
    """

    def __init__(self, config: SimulationConfig, num_envs: int) -> None:
        self._config = config
        self._count = config.pedestrians.count
        self._parameters = create_motion_parameters(config)
        self._people = np.zeros((num_envs, self._count), motion.PEDESTRIAN_DTYPE)
        self._is_blocked = np.zeros(num_envs, bool)
        self._route_maps: dict[int, RouteMap] = {}  # By `id`.
        self._route_map_keys = np.zeros(num_envs, np.int64)
        self._reset_stream = RandomStream("pedestrians.reset")
        self._step_stream = RandomStream("pedestrians.step")

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Spawn the pedestrians of the (B,) `env_ids`, which are at step 0.

        Raises:
            InputError: If the walkable area around a start is too small for the pedestrians.
        """
        state.register_channel(POSE_CHANNEL, (self._count, POSE_SIZE))
        state.register_channel(CONTACT_CHANNEL, dtype=bool)
        samples = self._reset_stream.sample_uniform(state, env_ids, self._count * motion.RESET_SAMPLE_COUNT)
        for env_id, env_samples in zip(env_ids.tolist(), samples, strict=True):
            resolved = state.episodes[env_id]
            route_map = get_episode_route_map(resolved, self._config)
            self._assign_route_map(env_id, route_map)
            is_spawned = motion.reset_pedestrians(
                route_map,
                self._parameters,
                self._people[env_id],
                state.current_states[env_id],
                env_samples.reshape(self._count, -1),
                state.channels[POSE_CHANNEL][env_id, 0],
            )
            if not is_spawned:
                raise InputError(
                    f"env.pedestrian_count is {self._count}, but episode {resolved.episode.id} of scene "
                    f"{resolved.scene.id} has only {route_map.area_m2:.1f} m² in which a person fits. Reduce the count."
                )

    def move_robots(
        self,
        compute_motion: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], MotionResults],
        env_ids: np.ndarray,
        positions_m: np.ndarray,
        nodes: np.ndarray,
        translations_m: np.ndarray,
    ) -> MotionResults:
        """Return `compute_motion` of the other arguments, with each robot stopped at the first pedestrian in its path.

        A robot that a pedestrian stops has collided.
        """
        results = compute_motion(env_ids, positions_m, nodes, translations_m)
        # The achieved translation is tested, because a wall may have stopped or deflected the commanded one.
        achieved_translations_m = results[0][:, :2] - positions_m[:, :2]
        fractions = np.empty(len(env_ids))
        radius_m = self._parameters.robot_radius_m
        if motion.compute_free_fractions(
            self._people, env_ids, positions_m, achieved_translations_m, radius_m, fractions
        ):
            (rows,) = np.nonzero(fractions < 1)
            free_translations_m = achieved_translations_m[rows] * fractions[rows, None]
            blocked_results = compute_motion(env_ids[rows], positions_m[rows], nodes[rows], free_translations_m)
            for result, blocked_result in zip(results, (*blocked_results[:3], True), strict=True):
                result[rows] = blocked_result
            self._is_blocked[env_ids[rows]] = True
        return results

    def step_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Move and log the pedestrians of the (B,) `env_ids`, whose robots have just moved."""
        samples = self._step_stream.sample_uniform(state, env_ids, self._count * motion.STEP_SAMPLE_COUNT)
        keys = self._route_map_keys[env_ids]
        contact_log = state.channels[CONTACT_CHANNEL]
        for key, route_map in self._route_maps.items():
            rows = keys == key if len(self._route_maps) > 1 else slice(None)
            motion.step_pedestrians(
                route_map,
                self._parameters,
                self._people,
                env_ids[rows],
                state.steps,
                state.state_log,
                samples[rows],
                state.channels[POSE_CHANNEL],
                contact_log,
            )
        # Grid motion rounds a blocked robot to a pixel, which may not touch the pedestrian.
        (blocked_env_ids,) = self._is_blocked.nonzero()
        contact_log[blocked_env_ids, state.steps[blocked_env_ids]] = True
        self._is_blocked[blocked_env_ids] = False

    def _assign_route_map(self, env_id: int, route_map: RouteMap) -> None:
        previous_key = int(self._route_map_keys[env_id])
        if previous_key != id(route_map):
            self._route_map_keys[env_id] = id(route_map)
            self._route_maps[id(route_map)] = route_map
            if previous_key not in self._route_map_keys:
                self._route_maps.pop(previous_key, None)
