"""The expert's interventions during DAgger collection. They follow GN0's remote collector."""

from __future__ import annotations

import math
import random
from collections import deque
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Observation, PoseDeltas, Step, Waypoints
from wandersplat.policies.remote.gn0_actions import StopReason
from wandersplat.policies.reply_parser import CommandBatch, convert_tensor_to_array, convert_to_reply
from wandersplat.policies.wrapper import PolicyWrapper
from wandersplat.runs.records import QUERY_STEPS_NOTE
from wandersplat.sim.dynamics.discrete_steps import StepCommands
from wandersplat.sim.expert import add_corner_clearance, follow_path
from wandersplat.sim.sensors.pose import compute_ego_yaws
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Mapping

    from wandersplat.policies.expert_planner import ExpertPlanner
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode

EXPERT_STEPS_NOTE = "teacher_steps"
LEFT_RADIUS_STOP_REASON = "dagger_left_stop_radius"
STATIONARY_DISTANCE_M = 0.03
STATIONARY_WINDOWS = (1, 8)  # Numbers of steps over which the displacement is measured.
RESCUE_STUCK_COUNT = 5
LONG_RESCUE_STUCK_COUNT = 15
_OVERRIDABLE_STOP_REASONS = (StopReason.NEAR_ZERO_ROW, StopReason.LOW_TRANSLATION)


@dataclass(frozen=True, kw_only=True)
class InterventionConfig:
    """When the expert acts instead of the policy.

    Attributes:
        expert_fraction: Probability that the expert replaces the reply to a query.
        stop_override: Replace a continuous stop outside the stop radius by one expert step.
        stuck_rescue: Let the expert move an agent that stays stationary outside the stop radius.
        end_on_leaving_radius: End an episode when the agent leaves the stop radius after entering it.
        stop_radius_m: The stop radius around the goal.
        rescue_horizon: Expert steps in a rescue, after single steps have repeatedly failed to move the agent.
        seed: Seeds the choice of queries for `expert_fraction`.
    """

    expert_fraction: float = 0.0
    stop_override: bool = False
    stuck_rescue: bool = False
    end_on_leaving_radius: bool = False
    stop_radius_m: float = 1.5
    rescue_horizon: int = 8
    seed: int = 0

    @property
    def expert_may_move(self) -> bool:
        """Whether the expert can move the agent."""
        return self.expert_fraction > 0 or self.stop_override or self.stuck_rescue

    @property
    def checks_every_step(self) -> bool:
        """Whether an intervention can occur between two actions of one reply."""
        return self.stop_override or self.stuck_rescue or self.end_on_leaving_radius

    @property
    def may_intervene(self) -> bool:
        """Whether a trajectory can differ from the policy's own."""
        return self.expert_may_move or self.end_on_leaving_radius


def is_stationary(positions_m: Mapping[int, np.ndarray], step: int) -> bool:
    """Return whether the last step, or the last eight together, displaced the agent by at most 3 cm.

    Args:
        positions_m: The known (3,) positions, by step. It contains `step`.
        step: The current step.
    """
    earlier_steps = [step - window for window in STATIONARY_WINDOWS if step - window in positions_m]
    displacements_m = [math.dist(positions_m[earlier][:2], positions_m[step][:2]) for earlier in earlier_steps]
    return min(displacements_m, default=math.inf) <= STATIONARY_DISTANCE_M


@dataclass(kw_only=True)
class _ActionChunk:
    """The actions of one reply that have not been executed yet."""

    deltas: deque[np.ndarray] = field(default_factory=deque)
    has_stop: bool = False
    is_discrete: bool = False
    is_stop_overridable: bool = False

    @property
    def is_empty(self) -> bool:
        return not self.deltas and not self.has_stop


@dataclass(kw_only=True)
class _EpisodeState:
    rng: random.Random
    planner: ExpertPlanner | None
    new_frames: deque[np.ndarray]  # Those that the wrapped policy has not received yet.
    chunk: _ActionChunk = field(default_factory=_ActionChunk)
    positions_m: dict[int, np.ndarray] = field(default_factory=dict)
    query_steps: list[int] = field(default_factory=list)
    expert_steps: list[int] = field(default_factory=list)
    stuck_count: int = 0
    rescue_step: int | None = None
    has_entered_radius: bool = False
    has_left_radius: bool = False
    is_outside_radius: bool = False


class InterventionPolicy(PolicyWrapper):
    """Lets the expert override a policy, and notes the steps of the queries and of the interventions.

    The wrapped policy receives the same observation keys as without the wrapper. If `config.checks_every_step`, its
    replies are executed one action at a time, and it is queried when a reply is exhausted or has been dropped.

    Args:
        policy: The wrapped policy.
        config: When the expert intervenes.
        device: The device of the wrapped policy's tensors.
    """

    def __init__(self, policy: Any, config: InterventionConfig, device: str) -> None:
        super().__init__(policy)
        self._config = config
        self._device = device
        self._registered_episode: ResolvedEpisode | None = None
        self._episodes: dict[str, _EpisodeState] = {}

    def prepare_simulation(self, simulation: SimulationConfig, query_every_n: int) -> None:
        """Prepare the wrapped policy, and derive the wrapper's capabilities from its own.

        Raises:
            InputError: If the expert or the rescue does not suit the robot's dynamics.
        """
        robot = simulation.robot
        if robot.dynamics.limits.wheelbase_m:
            raise InputError(f"robot={robot.name} cannot turn in place, as DAgger's expert does. Use another robot.")
        if self._config.stuck_rescue and not robot.dynamics.limits.is_ideal:
            raise InputError(
                f"robot={robot.name} accelerates and turns gradually, which the rescue would mistake for a stall. "
                "Add dagger.stuck_rescue=false."
            )
        self._is_ideal_robot = robot.is_ideal
        self._forward_step_count = int(StepCommands.from_simulation(simulation).lengths[Step.FORWARD])
        adapter = PolicyAdapter(self.policy, simulation, query_every_n=query_every_n, device=self._device)
        self._invoker = adapter
        self.input_keys = adapter.observation_keys
        is_privileged = adapter.capabilities.privileged or self._config.expert_may_move
        self.capabilities = replace(adapter.capabilities, tensors=False, privileged=is_privileged)
        if self._config.checks_every_step and not robot.is_ideal:  # `ego_pos` may be delayed or estimated.
            keys = (*self.capabilities.observation_keys, "true_pose")
            self.capabilities = replace(self.capabilities, privileged=True, observation_keys=keys)

    def register_episode(self, episode: ResolvedEpisode) -> None:
        """Provide the scene and the goal of the episode that the next `reset` starts."""
        self._registered_episode = episode

    def reset(self, session_id: str) -> None:
        """Start the episode that was last registered."""
        planner = None
        if self._config.checks_every_step:
            # The coordinator must not import Numba.
            from wandersplat.policies.expert_planner import ExpertPlanner, limit_stop_radius

            episode = self._registered_episode
            assert episode is not None, "register_episode must be called before reset."
            stop_radius_m = limit_stop_radius(self._config.stop_radius_m, episode.episode)
            planner = ExpertPlanner(episode.scene, episode.field.goals_m, stop_radius_m)
        self._registered_episode = None
        self._episodes[session_id] = _EpisodeState(
            rng=random.Random(f"{self._config.seed}/{session_id}"),
            planner=planner,
            new_frames=deque(maxlen=self.capabilities.context_size),
        )
        super().reset(session_id)

    def finish(self, session_id: str) -> dict[str, Any]:
        """Return the wrapped policy's notes, with the steps of its queries and of the expert's interventions."""
        state = self._episodes.pop(session_id)
        notes = super().finish(session_id)
        if state.has_left_radius:
            notes["stop"] = LEFT_RADIUS_STOP_REASON
        return notes | {QUERY_STEPS_NOTE: state.query_steps, EXPERT_STEPS_NOTE: state.expert_steps}

    def act_batch(self, observations: list[Observation]) -> list[Any]:
        """Return the policy's or the expert's next actions."""
        states = [self._episodes[observation["session_id"]] for observation in observations]
        replies: dict[int, Any] = {}
        for row, (state, observation) in enumerate(zip(states, observations, strict=True)):
            self._update_state(state, observation)
            if state.has_left_radius:
                state.expert_steps.append(observation["step"])
                replies[row] = Step.STOP

        query_rows = [row for row, state in enumerate(states) if row not in replies and state.chunk.is_empty]
        query_replies = self._query_policy([observations[row] for row in query_rows]) if query_rows else []
        for row, reply in zip(query_rows, query_replies, strict=True):
            if isinstance(reply, _ActionChunk):
                states[row].chunk = reply
            else:
                replies[row] = reply
        for row, (state, observation) in enumerate(zip(states, observations, strict=True)):
            if row not in replies:
                replies[row] = self._select_action(state, observation)
        return [replies[row] for row in range(len(observations))]

    def _update_state(self, state: _EpisodeState, observation: Observation) -> None:
        if self.capabilities.new_frames:
            # Copies, because a view would keep the frames of the whole batch in memory.
            state.new_frames.extend(frame.copy() for frame in observation["images"])
        if state.planner is None:
            return
        step = observation["step"]
        if step - 1 not in state.positions_m:
            state.chunk = _ActionChunk()  # A stall recovery has moved the agent, which drops the rest of a reply.
        state.positions_m[step] = observation["true_pose" if "true_pose" in observation else "ego_pos"][:3].copy()
        distance_m = state.planner.compute_distance_m(state.positions_m[step])
        state.is_outside_radius = state.planner.stop_radius_m < distance_m < math.inf
        state.has_entered_radius |= distance_m <= state.planner.stop_radius_m
        if self._config.end_on_leaving_radius:
            state.has_left_radius = state.has_entered_radius and state.is_outside_radius

    def _query_policy(self, observations: list[Observation]) -> list[Any]:
        """Return, for each observation, a final reply or an `_ActionChunk` to execute step by step."""
        policy_observations = [self._create_policy_observation(observation) for observation in observations]
        raw_replies = convert_tensor_to_array(self._invoker.call_with_dicts(policy_observations))
        commands = self._invoker.parse_replies(raw_replies, len(observations))
        replies: list[Any] = []
        for row, observation in enumerate(observations):
            state = self._episodes[observation["session_id"]]
            state.query_steps.append(observation["step"])
            if commands.lengths[row] and state.rng.random() < self._config.expert_fraction:
                state.expert_steps.append(observation["step"])
                replies.append(self._follow_shortest_path(observation))
            elif row in commands.paths:
                replies.append(commands.paths[row])
            elif commands.lengths[row] and self._config.checks_every_step:
                replies.append(self._create_chunk(commands, row, raw_replies[row], observation["session_id"]))
            else:
                replies.append(convert_to_reply(commands, row, commands.commands[row]))
        return replies

    def _create_policy_observation(self, observation: Observation) -> Observation:
        specs = self._invoker.observation_specs
        # Arrays that the expert reads after the query are copied, because the policy may modify them.
        policy_observation = {
            key: value.copy() if key in ("ego_pos", "true_pose", "shortest_route") else value
            for key, value in observation.items()
            if key in specs
        }
        if self.capabilities.new_frames:
            new_frames = self._episodes[observation["session_id"]].new_frames
            policy_observation["images"] = np.stack(new_frames)
            new_frames.clear()
        return policy_observation

    def _create_chunk(self, commands: CommandBatch, row: int, raw_reply: Any, session_id: str) -> _ActionChunk:
        reply = convert_to_reply(commands, row, commands.commands[row])
        is_discrete = isinstance(raw_reply, Step | list | tuple | np.integer)
        stop_reason = self.get_stop_reason(session_id)
        return _ActionChunk(
            deltas=deque(np.asarray(reply.rows)) if isinstance(reply, PoseDeltas) else deque(),
            has_stop=reply.then_stop if isinstance(reply, PoseDeltas) else True,
            is_discrete=is_discrete,
            is_stop_overridable=not is_discrete if stop_reason is None else stop_reason in _OVERRIDABLE_STOP_REASONS,
        )

    def _select_action(self, state: _EpisodeState, observation: Observation) -> Any:
        """Return the next action of the episode's chunk, unless the expert replaces the rest of the chunk."""
        chunk = state.chunk
        if not chunk.deltas:
            if self._config.stop_override and chunk.is_stop_overridable and state.is_outside_radius:
                return self._take_expert_steps(state, observation, 1)
            return Step.STOP
        if self._config.stuck_rescue:
            self._update_stuck_count(state, observation["step"])
            if state.stuck_count >= RESCUE_STUCK_COUNT:
                state.rescue_step = observation["step"]
                step_count = self._config.rescue_horizon if state.stuck_count >= LONG_RESCUE_STUCK_COUNT else 1
                return self._take_expert_steps(state, observation, step_count)
        delta = chunk.deltas.popleft()
        if not chunk.is_discrete and delta.any():
            state.stuck_count = 0
        return PoseDeltas(delta[None])

    def _update_stuck_count(self, state: _EpisodeState, step: int) -> None:
        if state.rescue_step is not None:
            # A rescue that did not move the agent has failed, so the count continues toward a longer one.
            rescue_distance_m = math.dist(state.positions_m[state.rescue_step][:2], state.positions_m[step][:2])
            if rescue_distance_m > STATIONARY_DISTANCE_M:
                state.stuck_count = 0
            state.rescue_step = None
        is_stuck = state.is_outside_radius and is_stationary(state.positions_m, step)
        state.stuck_count = state.stuck_count + 1 if is_stuck else 0

    def _take_expert_steps(self, state: _EpisodeState, observation: Observation, step_count: int) -> Any:
        """Drop the policy's remaining actions, and move to the poses with which the current state is labelled."""
        assert state.planner is not None
        state.chunk = _ActionChunk()
        state.expert_steps.append(observation["step"])
        if not self._is_ideal_robot:
            return self._follow_shortest_path(observation, step_count)
        position_m = state.positions_m[observation["step"]]
        heading_rad = float(compute_ego_yaws(np.array(observation["ego_yaw"])))  # The conversion is its own inverse.
        poses = state.planner.plan_poses(position_m, heading_rad, step_count)
        translations_m = np.diff(np.vstack([position_m, poses.positions_m])[:, :2], axis=0)
        headings_rad = np.concatenate([[heading_rad], poses.headings_rad])
        body_translations_m = (translations_m[:, 0] + 1j * translations_m[:, 1]) * np.exp(-1j * headings_rad[:-1])
        return PoseDeltas(np.column_stack([body_translations_m.real, body_translations_m.imag, np.diff(headings_rad)]))

    def _follow_shortest_path(self, observation: Observation, step_count: int = 1) -> PoseDeltas | Waypoints | Step:
        """Return one step of the oracle policy, which continues to the goal itself.

        A robot that is not ideal follows the path for as long as `step_count` discrete steps would take.
        """
        path_m = observation["shortest_route"]
        if not self._is_ideal_robot and len(path_m):
            return Waypoints(
                add_corner_clearance(path_m), step_count=step_count * self._forward_step_count, then_stop=True
            )
        rules = self._invoker.rules
        turn_rad = math.radians(rules.turn_step_deg)
        deltas = follow_path(path_m, step_m=rules.forward_step_m, turn_rad=turn_rad, num_steps=1)
        return PoseDeltas(deltas) if len(deltas) else Step.STOP
