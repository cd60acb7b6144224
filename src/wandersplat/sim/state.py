"""The arrays that describe a batch of envs, which tasks, sensors and dynamics receive."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from wandersplat.datasets.scene import Scene
from wandersplat.navmesh import DistanceFieldBatch
from wandersplat.runs.records import EpisodeRecord, Trajectory, format_session_id
from wandersplat.sim import kernels
from wandersplat.sim.actions import COMMAND_SIZE
from wandersplat.sim.body_rotation import TILT_CHANNEL, compute_body_rotations
from wandersplat.sim.collision import CollisionConfig, CollisionModel
from wandersplat.sim.kernels import COLLIDED, DRIVE_STATE_SIZE, GOAL_DISTANCE, HEADING, STATE_SIZE
from wandersplat.sim.random import compute_text_key
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.sim.termination import RUNNING

ODOMETRY_CHANNEL = "odometry_pose"
"""The estimated x, y, z and heading in the world frame. The estimate starts at the true pose, and z stays constant."""


@dataclass(eq=False)
class ActiveScene:
    """A scene in which at least one env has an episode."""

    scene: Scene
    collision: CollisionModel
    distance_fields: DistanceFieldBatch
    env_count: int = 0


class SimulationState:
    """The current state and the per-step log of every env. Arrays have the env axis first, in the world frame.

    Components index the arrays with `env_ids`, a (B,) int64 array of distinct envs. They write only to channels.

    Attributes:
        positions_m: (num_envs, 3) positions on the ground.
        headings_rad: (num_envs,) headings, counter-clockwise from +X, in (-π, π].
        goal_distances_m: (num_envs,) geodesic distances to the goal; inf where no path exists.
        nodes: (num_envs,) navigation mesh nodes of the positions.
        drive_states: (num_envs, 4) forward speed, leftward speed, yaw rate and steering angle. Only dynamics that limit
            their change write them.
        steps: (num_envs,) number of steps executed in the current episode.
        collision_counts: (num_envs,) number of those steps that collided.
        limited_step_counts: (num_envs,) number of those steps whose command the dynamics changed.
        terminations: (num_envs,) codes of `wandersplat.sim.termination`.
        goals_m: (num_envs, 3) goal positions on the ground.
        goal_radii_m: (num_envs,) success radii.
        scene_indices: (num_envs,) index of each env's scene in the renderer.
        session_ids: (num_envs,) strings, `<scene>_<episode>`.
        episode_keys: (num_envs,) uint64 digests of the seed and the session id, which key each `RandomStream`.
        episodes: The `ResolvedEpisode` of each env that has one, by env id.
        state_log: (num_envs, max_steps + 1, 6) x, y, z, heading, goal distance and collision flag of each step.
        command_log: (num_envs, max_steps, 4) commands, before the dynamics.
        channels: The (num_envs, max_steps + 1, ...) log of each registered channel, by name.
    """

    def __init__(self, num_envs: int, max_steps: int, collision_config: CollisionConfig) -> None:
        self.num_envs = num_envs
        self.max_steps = max_steps
        self._set_current_states(np.zeros((num_envs, STATE_SIZE)))
        self.drive_states = np.zeros((num_envs, DRIVE_STATE_SIZE))
        self._source: SimulationState | None = None
        self.nodes = np.zeros(num_envs, np.int64)
        self.steps = np.zeros(num_envs, np.int64)
        self.collision_counts = np.zeros(num_envs, np.int64)
        self.limited_step_counts = np.zeros(num_envs, np.int64)
        self.terminations = np.zeros(num_envs, np.int64)
        self.goals_m = np.zeros((num_envs, 3))
        self.goal_radii_m = np.zeros(num_envs)
        self.scene_indices = np.zeros(num_envs, np.int64)
        self.session_ids = np.empty(num_envs, object)
        self.episode_keys = np.zeros(num_envs, np.uint64)
        self.episodes: dict[int, ResolvedEpisode] = {}
        self.state_log = np.zeros((num_envs, max_steps + 1, STATE_SIZE))
        self.command_log = np.zeros((num_envs, max_steps, COMMAND_SIZE))
        self.channels: dict[str, np.ndarray] = {}
        self._collision_config = collision_config
        self._active_scenes: dict[int, ActiveScene] = {}  # By `id(scene)`: distinct scenes may share a `Scene.id`.
        self._scene_keys = np.zeros(num_envs, np.int64)

    def register_channel(self, name: str, shape: tuple[int, ...] = (), dtype: DTypeLike = np.float64) -> None:
        """Add a per-step log, which `EpisodeRecord.channels` stores. A step that is never written holds zeros.

        Repeating a registration has no effect, so a component can call this from its `reset_envs`.

        Args:
            name: Key of the channel in the record.
            shape: Shape of the value of one env at one step.
            dtype: A numeric or boolean dtype.

        Raises:
            ValueError: If `name` is already registered with another shape or dtype.
        """
        channel = self.channels.get(name)
        if channel is None:
            self.channels[name] = np.zeros((self.num_envs, self.max_steps + 1, *shape), dtype)
        elif channel.shape[2:] != shape or channel.dtype != dtype:
            raise ValueError(
                f"The channel {name!r} is already registered with shape {channel.shape[2:]} and dtype {channel.dtype}."
            )

    def write_channel(self, name: str, env_ids: np.ndarray, values: ArrayLike) -> None:
        """Store (B, ...) `values` in a registered channel, at the current step of each env."""
        self.channels[name][env_ids, self.steps[env_ids]] = values

    def read_channel(self, name: str, env_ids: np.ndarray) -> np.ndarray:
        """Return a (B, ...) copy of a registered channel's values at the current step of each env."""
        return self.channels[name][env_ids, self.steps[env_ids]]

    def get_logged_poses(self, env_ids: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return copies of the (..., 3) positions and (...) headings at `steps`, which broadcasts with `env_ids`."""
        logged_states = self.state_log[env_ids, steps]
        return logged_states[..., :HEADING], logged_states[..., HEADING]

    def get_collision_flags(self, env_ids: np.ndarray) -> np.ndarray:
        """Return whether the latest step of each of the (B,) `env_ids` collided."""
        return self.state_log[env_ids, self.steps[env_ids], COLLIDED] != 0

    @property
    def is_tilted(self) -> bool:
        """Whether the body follows the slope of the ground. Otherwise its rotation is its heading alone."""
        return TILT_CHANNEL in self.channels

    def get_logged_body_rotations(self, env_ids: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the (..., 3, 3) body-to-world rotations at `steps`, which broadcasts with `env_ids`.

        The body's axes are forward, left and up, and its origin is the position on the ground.
        """
        headings_rad = self.state_log[env_ids, steps, HEADING]
        tilts_rad = self.channels[TILT_CHANNEL][env_ids, steps] if self.is_tilted else None
        return compute_body_rotations(headings_rad, tilts_rad)

    @property
    def estimated_pose_log(self) -> np.ndarray:
        """The (num_envs, max_steps + 1, 4 or more) x, y, z and heading as the robot's odometry estimates them."""
        return self.channels.get(ODOMETRY_CHANNEL, self.state_log)

    @property
    def latest(self) -> "SimulationState":
        """The true, current state of which this one is a delayed or an estimated view, or else this state."""
        return self._source or self

    def create_delayed_view(self, env_ids: np.ndarray, step_count: int) -> "SimulationState":
        """Return a view whose steps, poses and goal distances are those of `step_count` steps ago, or of step 0.

        Those arrays are valid for `env_ids` alone. All others, including `nodes`, are shared with this state.
        """
        steps = self.steps.copy()
        steps[env_ids] = np.maximum(steps[env_ids] - step_count, 0)
        return self._create_view(env_ids, steps, self.state_log)

    def create_estimated_view(self, env_ids: np.ndarray) -> "SimulationState":
        """Return a view whose current and logged poses are the odometry's, or this state if the robot has none.

        A sensor that reports the robot's pose, or anything that is computed from it rather than measured, must read
        this view. It is valid for `env_ids` alone, and has no goal distances.
        """
        if ODOMETRY_CHANNEL not in self.channels:
            return self
        return self._create_view(env_ids, self.steps, self.estimated_pose_log)

    def get_trajectory(self, env_id: int) -> Trajectory:
        """Return a copy of the states of the env's episode up to its current step."""
        logged_states = self.state_log[env_id, : self.steps[env_id] + 1].copy()
        return Trajectory(
            positions_m=logged_states[:, :HEADING],
            headings_rad=logged_states[:, HEADING],
            goal_distances_m=logged_states[:, GOAL_DISTANCE],
            collided=logged_states[:, COLLIDED] != 0,
        )

    def transform_to_body(self, env_ids: np.ndarray, points_m: np.ndarray) -> np.ndarray:
        """Return the (B, K, 2) forward and left coordinates of (B, K, 2) or (B, K, 3) world points."""
        return kernels.transform_to_body(self.current_states, env_ids, np.ascontiguousarray(points_m, np.float64))

    def group_by_scene(self, env_ids: np.ndarray) -> list[tuple[ActiveScene, np.ndarray | slice]]:
        """Return each scene that contains one of `env_ids`, with the index of its rows in `env_ids`."""
        if len(self._active_scenes) == 1:
            return [(active_scene, slice(None)) for active_scene in self._active_scenes.values()]
        scene_keys = self._scene_keys[env_ids]
        groups: list[tuple[ActiveScene, np.ndarray | slice]] = []
        for scene_key, active_scene in self._active_scenes.items():
            (rows,) = (scene_keys == scene_key).nonzero()
            if len(rows):
                groups.append((active_scene, rows))
        return groups

    def start_episodes(
        self,
        env_ids: np.ndarray,
        episodes: Sequence[ResolvedEpisode],
        episode_ids: Sequence[int | str],
        scene_indices: ArrayLike,
        seeds: Sequence[int],
    ) -> None:
        """Put each env at step 0 of its episode, replacing any previous episode. Only the simulator calls this."""
        for env_id, resolved, episode_id, seed in zip(env_ids.tolist(), episodes, episode_ids, seeds, strict=True):
            self._start_episode(env_id, resolved)
            session_id = format_session_id(resolved.scene.id, episode_id)
            self.session_ids[env_id] = session_id
            self.episode_keys[env_id] = compute_text_key(f"{seed}/{session_id}")
        self.scene_indices[env_ids] = scene_indices
        for active_scene, rows in self.group_by_scene(env_ids):
            scene_env_ids = env_ids[rows]
            self.goal_distances_m[scene_env_ids] = active_scene.distance_fields.get_env_distances(
                scene_env_ids, self.positions_m[scene_env_ids], self.nodes[scene_env_ids]
            )
        for env_id in env_ids.tolist():  # Few envs reset at once, and indexing with an array has a high fixed cost.
            self.state_log[env_id, 0] = self.current_states[env_id]

    def release_env(self, env_id: int) -> None:
        """Drop the env's episode, and its scene if no other env uses it. Only the simulator calls this."""
        scene_key = id(self.episodes.pop(env_id).scene)
        active_scene = self._active_scenes[scene_key]
        active_scene.env_count -= 1
        if not active_scene.env_count:
            del self._active_scenes[scene_key]

    def load_record(self, env_ids: np.ndarray, record: EpisodeRecord, steps: np.ndarray, nodes: np.ndarray) -> None:
        """Move envs that are at the start of a recorded episode to its (B,) `steps`, whose nodes are (B,) `nodes`."""
        trajectory = record.trajectory
        logged_states = np.column_stack(
            [trajectory.positions_m, trajectory.headings_rad, trajectory.goal_distances_m, trajectory.collided]
        )
        self.state_log[env_ids, : len(logged_states)] = logged_states
        if record.commands is not None:
            self.command_log[env_ids, : len(record.commands)] = record.commands
        for name, values in record.channels.items():
            if name not in self.channels:
                self.register_channel(name, values.shape[1:], values.dtype)
            self.channels[name][env_ids, : len(values)] = values
        self.current_states[env_ids] = logged_states[steps]
        self.collision_counts[env_ids] = np.cumsum(trajectory.collided)[steps]
        self.steps[env_ids] = steps
        self.nodes[env_ids] = nodes

    def _set_current_states(self, current_states: np.ndarray) -> None:
        self.current_states = current_states
        self.positions_m = current_states[:, :HEADING]
        self.headings_rad = current_states[:, HEADING]
        self.goal_distances_m = current_states[:, GOAL_DISTANCE]

    def _create_view(self, env_ids: np.ndarray, steps: np.ndarray, state_log: np.ndarray) -> "SimulationState":
        current_states = np.full((self.num_envs, STATE_SIZE), np.nan)
        current_states[env_ids, : state_log.shape[2]] = state_log[env_ids, steps[env_ids]]
        view = copy.copy(self)
        view._set_current_states(current_states)
        view._source = self.latest
        view.steps = steps
        view.state_log = state_log
        return view

    def _start_episode(self, env_id: int, resolved: ResolvedEpisode) -> None:
        scene = resolved.scene
        active_scene = self._active_scenes.get(id(scene))
        if active_scene is None:
            collision = self._collision_config.create_model(scene)
            active_scene = ActiveScene(scene, collision, scene.ground.create_field_batch(self.num_envs))
            self._active_scenes[id(scene)] = active_scene
        active_scene.env_count += 1  # Before the release, so that a scene that stays in use is not rebuilt.
        if env_id in self.episodes:
            self.release_env(env_id)
        active_scene.distance_fields.assign_field(env_id, resolved.field)
        for channel in self.channels.values():
            channel[env_id, : self.steps[env_id] + 1] = 0

        self.episodes[env_id] = resolved
        self._scene_keys[env_id] = id(scene)
        self.positions_m[env_id] = resolved.start_m
        self.headings_rad[env_id] = kernels.wrap_angle(float(resolved.start_heading_rad))
        self.current_states[env_id, COLLIDED] = False
        self.nodes[env_id] = resolved.start_node
        self.drive_states[env_id] = 0
        self.steps[env_id] = 0
        self.collision_counts[env_id] = 0
        self.limited_step_counts[env_id] = 0
        self.terminations[env_id] = RUNNING
        self.goals_m[env_id] = resolved.goal_m
        self.goal_radii_m[env_id] = resolved.episode.goal_radius_m
