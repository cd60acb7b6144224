"""The pedestrians around an agent that a user controls. Their time advances with the agent's steps."""

import numpy as np

from wandersplat.navmesh import Ground
from wandersplat.pedestrians import motion
from wandersplat.pedestrians.route_map import get_route_map
from wandersplat.runs.social_metrics import POSE_SIZE
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.crowd import create_motion_parameters

STEP_DURATION_S = 0.2  # Of one key press.
_ENV_IDS = np.zeros(1, np.int64)


class TeleoperationCrowd:
    """Spawns the pedestrians of `simulation` around a (3,) `position_m` on the `node` of `ground`.

    Attributes:
        poses: (K, 6) rows of the channel `pedestrians`, or None if the agent's region is too small for them.
    """

    def __init__(self, simulation: SimulationConfig, ground: Ground, position_m: np.ndarray, node: int) -> None:
        count = simulation.pedestrians.count
        self._parameters = create_motion_parameters(simulation)._replace(dt=STEP_DURATION_S)
        self._route_map = get_route_map(ground, node, simulation.robot.body.radius_m)
        self._people = np.zeros((1, count), motion.PEDESTRIAN_DTYPE)
        self._rng = np.random.default_rng(0)
        poses = np.zeros((count, POSE_SIZE))
        samples = self._rng.random((count, motion.RESET_SAMPLE_COUNT))
        is_spawned = motion.reset_pedestrians(
            self._route_map, self._parameters, self._people[0], np.array(position_m), samples, poses
        )
        self.poses = poses if is_spawned else None

    def compute_free_fraction(self, position_m: np.ndarray, translation_m: np.ndarray) -> float:
        """Return the fraction of a (2,) translation from a (3,) position that precedes a contact with a pedestrian."""
        fractions = np.ones(1)
        if self.poses is not None:
            motion.compute_free_fractions(
                self._people,
                _ENV_IDS,
                position_m[None],
                translation_m[None],
                self._parameters.robot_radius_m,
                fractions,
            )
        return float(fractions[0])

    def advance_pedestrians(self, previous_position_m: np.ndarray, position_m: np.ndarray) -> None:
        """Move the pedestrians after a step of the agent between two (3,) positions."""
        if self.poses is None:
            return
        pose_log = np.zeros((1, 2, *self.poses.shape))
        motion.step_pedestrians(
            self._route_map,
            self._parameters,
            self._people,
            _ENV_IDS,
            np.ones(1, np.int64),
            np.array([[previous_position_m, position_m]]),
            self._rng.random((1, len(self.poses) * motion.STEP_SAMPLE_COUNT)),
            pose_log,
            np.zeros((1, 2), bool),
        )
        self.poses = pose_log[0, 1]
