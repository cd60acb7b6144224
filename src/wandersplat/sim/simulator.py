"""The batched simulator."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import EpisodeRecord, SkippedEpisode, Termination
from wandersplat.sim import kernels
from wandersplat.sim.actions import COMMAND_SIZE, STOP, Waypoints
from wandersplat.sim.body_rotation import TILT_CHANNEL
from wandersplat.sim.camera_pitch import PITCH_CHANNEL
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.crowd import Crowd, get_episode_route_map
from wandersplat.sim.distances_3d import convert_to_3d_distances
from wandersplat.sim.dynamics import kernels as dynamics_kernels
from wandersplat.sim.dynamics.actuation_noise import ActuationNoise
from wandersplat.sim.dynamics.base import DynamicsContext
from wandersplat.sim.dynamics.slope import log_body_tilts
from wandersplat.sim.odometry import Odometry
from wandersplat.sim.path_tracker import PathTracker
from wandersplat.sim.sensors.base import ObservationBatch, ObservationRequest, ViewRenderer
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.sim.stall_recovery import StallMonitor
from wandersplat.sim.state import ActiveScene, SimulationState
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.sim.termination import RUNNING, TERMINATION_NAMES


def resolve_episode(episode: Episode, scene: Scene, config: SimulationConfig) -> ResolvedEpisode | SkippedEpisode:
    """Snap an episode to its scene under the task of `config`, or skip it. Thread-safe and expensive."""
    resolved = config.create_task().resolve_episode(episode, scene)
    if config.pedestrians.count and isinstance(resolved, ResolvedEpisode):
        get_episode_route_map(resolved, config)  # Otherwise the first reset in the scene would build it.
    return resolved


class Simulator:
    """A batch of envs in any number of scenes. Each env has its own clock, so any subset of them can step.

    An `env_ids` argument is a (B,) int64 array of distinct envs. A step applies the action latency, the dynamics,
    actuation noise, collision, the pedestrians, the task and stall detection, in that order, each once for the batch.

    Args:
        config: The simulation.
        request: The observations that `read_observations` returns.
        num_envs: Number of envs.
        seed: Seeds all noise, together with each episode's session id.
        renderer: A `SceneRenderer` of the same config. Required if a requested key needs rendering.
        idle_callback: Called while the renderer waits for the device. It must not use the renderer.

    Attributes:
        state: The arrays of all envs, such as `state.goal_distances_m`. Callers must not modify them.
        observation_specs: The spec of each requested key.
        uses_renderer: Whether `read_observations` renders.

    Raises:
        InputError: If a requested key is unknown, or the task withholds it.
        ValueError: If a requested key needs rendering and `renderer` is None.
    """

    def __init__(
        self,
        config: SimulationConfig,
        request: ObservationRequest = ObservationRequest(),  # noqa: B008 (frozen)
        *,
        num_envs: int,
        seed: int = 0,
        renderer: ViewRenderer | None = None,
        idle_callback: Callable[[], None] = lambda: None,
    ) -> None:
        self.config = config
        self._seed = seed
        self.state = SimulationState(num_envs, config.max_steps, config.collision)
        self._task = config.create_task()
        self._dynamics = config.robot.dynamics.create_dynamics(
            DynamicsContext(num_envs=num_envs, dt=config.dt, forward_step_m=config.robot.forward_step_m)
        )
        robot = config.robot
        self._limits = robot.dynamics.limits
        self._has_velocity = not self._limits.is_ideal
        self._action_latency_steps = config.action_latency_steps
        self._observation_latency_steps = config.observation_latency_steps
        self._actuation_noise = None
        if robot.actuation_noise:
            self._actuation_noise = ActuationNoise(robot.actuation_noise.create_distributions(robot), num_envs)
        self._odometry = Odometry(robot.odometry, self.state) if robot.odometry else None
        if robot.follow_slope:
            self.state.register_channel(TILT_CHANNEL, (2,))
        self._crowd = Crowd(config, num_envs) if config.pedestrians.count else None
        self._camera_pitches_rad = np.zeros(num_envs)
        if robot.can_pitch_cameras:
            self.state.register_channel(PITCH_CHANNEL)
        self._stall_monitor = StallMonitor(config, num_envs)
        self._sensor_rig = SensorRig(
            config, request, task=self._task, num_envs=num_envs, renderer=renderer, idle_callback=idle_callback
        )
        self.observation_specs = self._sensor_rig.observation_specs
        self.uses_renderer = self._sensor_rig.requires_renderer
        if self.uses_renderer and renderer is None:
            raise ValueError(f"renderer is None, but the observation keys {sorted(request.keys)} need rendering.")

    def reset_envs(
        self,
        env_ids: np.ndarray,
        episodes: Sequence[ResolvedEpisode],
        scene_indices: ArrayLike = 0,
        *,
        episode_ids: Sequence[int | str] | None = None,
        seeds: Sequence[int] | None = None,
    ) -> np.ndarray:
        """Start an episode in each env, replacing any episode that it has.

        Args:
            env_ids: (B,) envs.
            episodes: One episode for each env.
            scene_indices: (B,) index of each episode's scene in the renderer, or one index for all.
            episode_ids: The ids from which the session ids are formed. By default, those of `episodes`.
            seeds: The seed of each episode's noise. By default, the simulator's.

        Returns:
            (B,) whether each episode has already ended, as one does that starts within the goal radius.
        """
        if episode_ids is None:
            episode_ids = [resolved.episode.id for resolved in episodes]
        self.state.start_episodes(env_ids, episodes, episode_ids, scene_indices, seeds or [self._seed] * len(env_ids))
        if self._actuation_noise:
            self._actuation_noise.reset_envs(env_ids)
        if self._odometry:
            self._odometry.reset_envs(env_ids)
        if self.config.robot.follow_slope:
            log_body_tilts(self.state, env_ids, self.config.robot.body.radius_m)
        if self._crowd:
            self._crowd.reset_envs(self.state, env_ids)
        self._camera_pitches_rad[env_ids] = 0
        self._stall_monitor.reset_envs(self.state, env_ids)
        terminations = self._task.reset_envs(self.state, env_ids)
        self.state.terminations[env_ids] = terminations
        self._sensor_rig.reset_envs(self.state, env_ids)
        return terminations != RUNNING

    def release_env(self, env_id: int) -> None:
        """Drop the env's episode, so that its scene can be unloaded."""
        self.state.release_env(env_id)

    def step_envs(self, env_ids: np.ndarray, commands: np.ndarray) -> np.ndarray:
        """Execute one step, without stall recovery.

        Args:
            env_ids: (B,) envs whose episodes are running.
            commands: (B, 4) finite forward_m, left_m, turn_rad and stop flag.

        Returns:
            (B,) whether each episode has ended.

        Raises:
            ValueError: If `commands` has another shape or is not finite.
            IndexError: If an env does not exist or has reached the step limit.
        """
        state = self.state
        commands = np.ascontiguousarray(commands, np.float64)
        if commands.shape != (len(env_ids), COMMAND_SIZE):
            raise ValueError(f"commands has shape {commands.shape}, expected {(len(env_ids), COMMAND_SIZE)}.")
        applied_commands = commands
        if self._action_latency_steps:
            applied_commands = dynamics_kernels.delay_commands(
                state.command_log, state.steps, env_ids, commands, self._action_latency_steps
            )
        feasible_displacements = self._dynamics.compute_displacements(state, env_ids, applied_commands[:, :STOP].copy())
        displacements = feasible_displacements
        if self._actuation_noise:
            displacements = self._actuation_noise.add_errors(state, env_ids, feasible_displacements)
        positions_m, nodes, translations_m = kernels.gather_motion_inputs(
            state.current_states, state.nodes, state.steps, state.max_steps, env_ids, displacements
        )
        if self._crowd:
            motion_results = self._crowd.move_robots(self._compute_motion, env_ids, positions_m, nodes, translations_m)
        else:
            motion_results = self._compute_motion(env_ids, positions_m, nodes, translations_m)
        kernels.append_commands(
            state.command_log,
            state.limited_step_counts,
            state.steps,
            env_ids,
            commands,
            applied_commands,
            feasible_displacements,
        )
        if self._has_velocity:
            end_positions_m, _, _, collided = motion_results
            dynamics_kernels.reduce_blocked_velocities(
                state.drive_states,
                env_ids,
                displacements,
                positions_m,
                translations_m,
                end_positions_m,
                collided,
                self._limits.wheelbase_m > 0,
            )
        kernels.append_states(
            state.current_states,
            state.state_log,
            state.nodes,
            state.steps,
            state.collision_counts,
            env_ids,
            displacements,
            *motion_results,
        )
        if self._odometry:
            self._odometry.step_envs(env_ids)
        if self.config.robot.follow_slope:
            log_body_tilts(state, env_ids, self.config.robot.body.radius_m)
        if self._crowd:
            self._crowd.step_envs(state, env_ids)
        if self.config.robot.can_pitch_cameras:
            state.write_channel(PITCH_CHANNEL, env_ids, self._camera_pitches_rad[env_ids])
        task_terminations = self._task.step_envs(state, env_ids)
        is_stuck = self._stall_monitor.detect_stalls(state, env_ids)
        return kernels.check_terminations(
            state.terminations, state.steps, state.max_steps, env_ids, commands, task_terminations, is_stuck
        )

    def execute_commands(
        self,
        env_ids: np.ndarray,
        commands: np.ndarray,
        lengths: np.ndarray,
        paths: Mapping[int, Waypoints] | None = None,
        camera_pitches_deg: Mapping[int, float] | None = None,
    ) -> np.ndarray:
        """Execute a sequence of commands in each env, until it is complete, the episode ends or a stall is recovered.

        Args:
            env_ids: (B,) envs whose episodes are running.
            commands: (B, K, 4) commands. A sequence that is longer than K repeats its last command.
            lengths: (B,) number of steps in each sequence. An env with 0 does not move.
            paths: By row, a path whose tracking replaces the row's commands. Its sequence ends with the path.
            camera_pitches_deg: By row, the pitch of the cameras from the next step on, if the robot can pitch them.

        Returns:
            (B,) whether each episode has ended.
        """
        for row, pitch_deg in (camera_pitches_deg or {}).items():
            self._camera_pitches_rad[env_ids[row]] = math.radians(pitch_deg)
        has_recovery = self.config.stall.max_recoveries > 0
        if not (has_recovery or paths) and np.count_nonzero(lengths == 1) == len(env_ids) > 0:
            return self.step_envs(env_ids, commands[:, 0])  # The usual case needs no selection.
        tracker = PathTracker(self.config, self.state, env_ids, paths) if paths else None
        last_index = commands.shape[1] - 1
        (rows,) = lengths.nonzero()
        if has_recovery:  # GN0's rule can detect a stall before the first action.
            rows = rows[~self._stall_monitor.recover_envs(self.state, env_ids[rows], self.step_envs)]
        step_count = 0
        while len(rows):
            moving_env_ids = env_ids[rows]
            step_commands = commands[rows, min(step_count, last_index)]
            is_complete = tracker.write_commands(rows, step_commands) if tracker else False
            is_interrupted = self.step_envs(moving_env_ids, step_commands) | is_complete
            if has_recovery:
                is_interrupted |= self._stall_monitor.recover_envs(self.state, moving_env_ids, self.step_envs)
            step_count += 1
            rows = rows[(lengths[rows] > step_count) & ~is_interrupted]
        return self.state.terminations[env_ids] != RUNNING

    def read_observations(self, env_ids: np.ndarray) -> ObservationBatch:
        """Return the requested keys for (B,) envs. No value shares writable memory with the simulator."""
        return self._sensor_rig.read_observations(self.create_observed_state(env_ids), env_ids)

    def create_observed_state(self, env_ids: np.ndarray) -> SimulationState:
        """Return the state that the sensors of (B,) envs report now, which lags by the observation latency."""
        if self._observation_latency_steps:
            return self.state.create_delayed_view(env_ids, self._observation_latency_steps)
        return self.state

    def probe_goal_distances(self, env_ids: np.ndarray, translations_m: np.ndarray) -> np.ndarray:
        """Return the (B, K) goal distances after (B, K, 2) alternative world-frame translations. No env moves."""
        probe_count = translations_m.shape[1]
        probe_env_ids = env_ids.repeat(probe_count)
        positions_m = self.state.positions_m[env_ids].repeat(probe_count, axis=0)
        nodes = self.state.nodes[probe_env_ids]
        _, _, distances_m, _ = self._compute_motion(probe_env_ids, positions_m, nodes, translations_m.reshape(-1, 2))
        return distances_m.reshape(len(env_ids), probe_count)

    def create_record(
        self, env_id: int, *, error: str | None = None, termination: Termination | None = None
    ) -> EpisodeRecord:
        """Return the record of the env's episode.

        Args:
            env_id: An env whose episode has ended, unless `error` or `termination` ends it.
            error: A policy error, with which the termination is `policy_error`.
            termination: Replaces the simulator's termination.
        """
        state = self.state
        resolved = state.episodes[env_id]
        episode = resolved.episode
        step_count = state.steps[env_id]
        if error is not None:
            termination = "policy_error"
        trajectory = state.get_trajectory(env_id)
        has_3d_distances = self.config.distances == "3d" and not self._task.ends_on_arrival
        return EpisodeRecord(
            scene_id=resolved.scene.id,
            episode_id=episode.id,
            termination=termination or TERMINATION_NAMES[state.terminations[env_id]],
            trajectory=convert_to_3d_distances(trajectory, resolved) if has_3d_distances else trajectory,
            has_3d_distances=has_3d_distances,
            commands=state.command_log[env_id, :step_count].copy(),
            ends_on_arrival=self._task.ends_on_arrival,
            goal_m=resolved.goal_m,
            goal_radius_m=float(episode.goal_radius_m),
            reference_path_m=resolved.reference_path_m,
            geodesic_distance_m=episode.geodesic_distance_m,
            route_accepted=resolved.route_accepted,
            start_shift_m=math.dist(resolved.start_m[:2], episode.start_m[:2]),
            goal_shift_m=math.dist(resolved.goal_m[:2], episode.goal_m[:2]),
            instruction=episode.instruction,
            goal_heading_rad=episode.goal_heading_rad,
            object_category=episode.object_category,
            goal_points_m=resolved.goal_points_m,
            object_positions_m=episode.object_positions_m,
            error=error,
            limited_step_count=int(state.limited_step_counts[env_id]),
            channels={name: channel[env_id, : step_count + 1].copy() for name, channel in state.channels.items()},
        )

    def _compute_motion(
        self, env_ids: np.ndarray, positions_m: np.ndarray, nodes: np.ndarray, translations_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the end positions, end nodes, goal distances and collision flags of B translations."""
        groups = self.state.group_by_scene(env_ids)
        if len(groups) == 1:
            return _move_in_scene(groups[0][0], env_ids, positions_m, nodes, translations_m)
        batch_results = (
            np.empty_like(positions_m),
            np.empty_like(nodes),
            np.empty(len(env_ids)),
            np.empty(len(env_ids), bool),
        )
        for active_scene, rows in groups:
            scene_results = _move_in_scene(
                active_scene, env_ids[rows], positions_m[rows], nodes[rows], translations_m[rows]
            )
            for batch_result, scene_result in zip(batch_results, scene_results, strict=True):
                batch_result[rows] = scene_result
        return batch_results


def _move_in_scene(
    active_scene: ActiveScene,
    env_ids: np.ndarray,
    positions_m: np.ndarray,
    nodes: np.ndarray,
    translations_m: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    end_positions_m, end_nodes, collided = active_scene.collision.move_agents(positions_m, nodes, translations_m)
    goal_distances_m = active_scene.distance_fields.get_env_distances(env_ids, end_positions_m, end_nodes)
    return end_positions_m, end_nodes, goal_distances_m, collided
