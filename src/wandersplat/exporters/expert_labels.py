"""The expert's actions from each state of a finished episode."""

import math
from dataclasses import dataclass, replace

import numpy as np

from wandersplat.runs.records import Termination
from wandersplat.sim.actions import COMMAND_SIZE, LEFT, STOP, Step, convert_steps_to_commands
from wandersplat.sim.body_rotation import compute_body_rotations
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.dynamics.holonomic import HolonomicConfig
from wandersplat.sim.expert import compute_expert_steps, follow_path
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.robot import RobotConfig
from wandersplat.sim.simulator import Simulator

MAX_STOP_DISTANCE_M = 0.3
# These are the defaults of the oracle policy.
EXPERT_SPEED_MPS = 1.2
EXPERT_YAW_RATE_RADPS = 1.5
CONTINUOUS_STOP_DISTANCE_M = 0.15


@dataclass(frozen=True, eq=False)
class DiscreteLabels:
    """The labels of the N states of an episode in which the policy acted and from which a path leads to the goal.

    Attributes:
        steps: (N,) the step of each state.
        actions: (N, horizon) `Step` values, padded with STOP.
    """

    steps: np.ndarray
    actions: np.ndarray


def compute_discrete_labels(replay: EpisodeReplay, horizon: int) -> DiscreteLabels:
    """Roll the expert out for `horizon` steps from each state, on the floor level of that state, in one batch."""
    record = replay.record
    trajectory = record.trajectory
    steps = np.flatnonzero(np.isfinite(trajectory.goal_distances_m[: max(trajectory.num_steps, 1)]))
    if not len(steps):
        return DiscreteLabels(steps, np.empty((0, horizon), np.int64))

    simulation = _create_expert_simulation(replay.simulation, replay.simulation.robot, max_steps=horizon + 1)
    simulator = Simulator(simulation, num_envs=len(steps))
    env_ids = np.arange(len(steps))
    episodes = [
        replace(
            replay.resolved_episode,
            start_m=trajectory.positions_m[step],
            start_node=replay.nodes[step],
            start_heading_rad=trajectory.headings_rad[step],
        )
        for step in steps
    ]
    simulator.reset_envs(env_ids, episodes)
    stop_distance_m = min(MAX_STOP_DISTANCE_M, record.goal_radius_m)
    actions = np.empty((len(steps), horizon), np.int64)
    for index in range(horizon):
        headings_rad = simulator.state.headings_rad[env_ids]
        actions[:, index] = compute_expert_steps(simulator, env_ids, headings_rad, stop_within_m=stop_distance_m)
        commands = convert_steps_to_commands(actions[:, index], simulation.robot)
        commands[actions[:, index] == Step.STOP] = 0  # A stopped expert waits.
        simulator.step_envs(env_ids, commands)
    return DiscreteLabels(steps, actions)


def compute_expert_commands(replay: EpisodeReplay) -> np.ndarray:
    """Return the (N, 4) command that follows the shortest path from each state in which the policy acted.

    The commands keep the robot's speed limits. The expert stops where no path exists.
    """
    record = replay.record
    trajectory = record.trajectory
    dt = replay.simulation.dt
    limits = replay.simulation.robot.dynamics.limits
    step_m = min(EXPERT_SPEED_MPS, limits.speed_mps) * dt
    turn_rad = min(EXPERT_YAW_RATE_RADPS, limits.yaw_rate_radps) * dt
    stop_distance_m = 0.0 if record.ends_on_arrival else min(CONTINUOUS_STOP_DISTANCE_M, record.goal_radius_m)
    commands = np.zeros((trajectory.num_steps, COMMAND_SIZE))
    commands[:, STOP] = 1
    for step in range(trajectory.num_steps):
        if not stop_distance_m < trajectory.goal_distances_m[step] < math.inf:
            continue
        position_m = trajectory.positions_m[step]
        offsets_m = replay.resolved_episode.field.trace_path(position_m, replay.nodes[step]) - position_m
        path_body_m = offsets_m @ compute_body_rotations(trajectory.headings_rad[step])[:, :2]
        for pose_delta in follow_path(path_body_m, step_m=step_m, turn_rad=turn_rad, num_steps=1):
            commands[step] = (*pose_delta, 0)
    commands[:, LEFT] = commands[:, LEFT].clip(-limits.lateral_speed_mps * dt, limits.lateral_speed_mps * dt)
    return commands


def run_discrete_expert(
    replay: EpisodeReplay, *, forward_step_m: float, turn_step_deg: float, max_steps: int
) -> EpisodeReplay:
    """Return the replay of a new trajectory, in which the discrete expert goes from the episode's start to its goal.

    It ends with STOP whatever the task, unless it reaches `max_steps`.
    """
    robot = replace(replay.simulation.robot, forward_step_m=forward_step_m, turn_step_deg=turn_step_deg)
    simulation = _create_expert_simulation(replay.simulation, robot, max_steps=max_steps)
    simulator = Simulator(simulation, num_envs=1, seed=replay.seed)
    env_ids = np.zeros(1, np.int64)
    simulator.reset_envs(env_ids, [replay.resolved_episode])
    stop_distance_m = min(MAX_STOP_DISTANCE_M, replay.record.goal_radius_m)
    termination: Termination = "frame_cap"
    for _ in range(max_steps):
        headings_rad = simulator.state.headings_rad[env_ids]
        actions = compute_expert_steps(simulator, env_ids, headings_rad, stop_within_m=stop_distance_m)
        simulator.step_envs(env_ids, convert_steps_to_commands(actions, simulation.robot))
        if actions[0] == Step.STOP:
            termination = "stopped"
            break
    return replace(replay, record=simulator.create_record(0, termination=termination), simulation=simulation)


def _create_expert_simulation(simulation: SimulationConfig, robot: RobotConfig, *, max_steps: int) -> SimulationConfig:
    """Return a config whose robot has the body and sensors of `robot`, and executes each `Step` exactly."""
    ideal_robot = RobotConfig(
        body=robot.body,
        dynamics=HolonomicConfig(max_speed_mps=None),
        sensors=robot.sensors,
        forward_step_m=robot.forward_step_m,
        turn_step_deg=robot.turn_step_deg,
    )
    # With these limits, no rollout ends early. Pedestrians would be new ones, not the recorded ones.
    stall = replace(simulation.stall, stuck_steps=max_steps)
    pedestrians = replace(simulation.pedestrians, count=0)
    return replace(simulation, robot=ideal_robot, max_steps=max_steps, stall=stall, pedestrians=pedestrians)
