"""Runs an agent that was written for Habitat, without Habitat. docs/habitat.md describes its observations."""

import math
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from wandersplat.policies.base import CameraPitch, Observation, Policy, PolicyCapabilities, Reply, Step
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.reply_parser import convert_tensor_to_array
from wandersplat.sim.rules import Rules
from wandersplat.utils.errors import InputError

ACTION_NAMES = ("stop", "move_forward", "turn_left", "turn_right", "look_up", "look_down")
"""In the order of Habitat's indices, of which the first four equal those of `Step`."""


class _HabitatSensor(NamedTuple):
    key: str  # The observation key that it is computed from.
    convert: Callable[[Any], Any]


def _convert_to_polar(goal_body_m: np.ndarray) -> np.ndarray:
    forward_m, left_m = goal_body_m
    return np.array([math.hypot(forward_m, left_m), math.atan2(left_m, forward_m)], np.float32)


def _convert_category_index(index: int) -> np.ndarray:
    if index < 0:
        raise InputError("The sensor objectgoal needs a dataset that numbers its categories, as Habitat's do.")
    return np.array([index], np.int64)


def _convert_instruction(text: str) -> dict[str, Any]:
    return {"text": text, "tokens": re.findall(r"\w+", text.lower())}


# Images are copied, because agents modify their observations and keep them.
_SENSORS = {
    "rgb": _HabitatSensor("images", lambda images: np.array(images[-1])),
    "depth": _HabitatSensor("depth", lambda depth_m: depth_m[:, :, None]),
    "pointgoal_with_gps_compass": _HabitatSensor("goal_body", _convert_to_polar),
    "gps": _HabitatSensor("odometry.pose", lambda pose: np.array([pose[0], -pose[1]], np.float32)),
    "compass": _HabitatSensor("odometry.pose", lambda pose: np.array([pose[2]], np.float32)),
    "imagegoal": _HabitatSensor("goal_image", np.array),
    "objectgoal": _HabitatSensor("object_category_index", _convert_category_index),
    "instruction": _HabitatSensor("instruction", _convert_instruction),
}
_GOAL_SENSORS_BY_TASK = {
    "point_goal": ("pointgoal_with_gps_compass",),
    "point_goal_stop": ("pointgoal_with_gps_compass",),
    "image_goal": ("imagegoal",),
    "object_goal": ("objectgoal", "gps", "compass"),
    "instruction": ("instruction", "gps", "compass"),
}


@dataclass
class _Session:
    agent: Any
    pitch_deg: float = 0.0


class HabitatAgentPolicy(Policy):
    """Adapts an object with Habitat's `reset()` and `act(observations)`. Each agent runs one episode at a time.

    Args:
        agent: An agent, or a class or function that returns one.
        agent_count: Number of agents, and so of concurrent episodes. Above 1, `agent` must be a class or a function.
        sensors: Names of the Habitat sensors to supply. The default is `rgb`, `depth` and those of the task.
        min_depth: Depths are clipped to at least this many metres.
        max_depth: Depths are clipped to at most this many metres.
        normalize_depth: Whether that range is scaled to [0, 1].
        tilt_angle: The angle of `look_up` and `look_down`, in degrees.

    Raises:
        InputError: If an argument is invalid.
    """

    def __init__(
        self,
        agent: Any,
        *,
        agent_count: int = 1,
        sensors: Sequence[str] | None = None,
        min_depth: float = 0.0,
        max_depth: float = 10.0,
        normalize_depth: bool = True,
        tilt_angle: float = 30.0,
    ) -> None:
        if not all(isinstance(value, Real) and math.isfinite(value) for value in (min_depth, max_depth, tilt_angle)):
            raise InputError("policy.min_depth, policy.max_depth and policy.tilt_angle must be finite numbers.")
        if not 0 <= min_depth < max_depth:
            raise InputError(f"policy.min_depth is {min_depth}, expected 0 up to policy.max_depth ({max_depth}).")
        if sensors is not None and (isinstance(sensors, str) or not set(sensors) <= _SENSORS.keys()):
            raise InputError(f"policy.sensors is {sensors!r}, expected a list of names from: {', '.join(_SENSORS)}.")
        self._idle_agents = _create_agents(agent, agent_count)
        self._sessions: dict[str, _Session] = {}
        self._requested_sensors = sensors
        self._min_depth_m = float(min_depth)
        self._max_depth_m = float(max_depth)
        self._normalizes_depth = normalize_depth
        self._tilt_angle_deg = float(tilt_angle)
        self.max_episodes = agent_count
        self.identity = getattr(self._idle_agents[0], "identity", None)
        self.prepare(Rules(), 1)

    def prepare(self, rules: Rules, query_every_n: int) -> None:
        """Select the sensors of the task."""
        names = self._requested_sensors
        if names is None:
            names = ("rgb", "depth", *_GOAL_SENSORS_BY_TASK.get(rules.task, ()))
        self._sensors = {name: _SENSORS[name] for name in names}
        self.input_keys = tuple({sensor.key for sensor in self._sensors.values()})
        self.capabilities = PolicyCapabilities(context_size=int("rgb" in names), observation_keys=self.input_keys)

    def reset(self, session_id: str) -> None:
        """Assign an agent to the episode, and call its `reset`."""
        self.finish(session_id)
        self._sessions[session_id] = _Session(self._idle_agents.pop())
        self._sessions[session_id].agent.reset()

    def finish(self, session_id: str) -> None:
        """Release the episode's agent."""
        if session := self._sessions.pop(session_id, None):
            self._idle_agents.append(session.agent)

    def act(self, observation: Observation) -> Reply:
        """Return the agent's action.

        Raises:
            InvalidReplyError: If the action is not one of `ACTION_NAMES`.
        """
        observations = {name: sensor.convert(observation[sensor.key]) for name, sensor in self._sensors.items()}
        if "depth" in observations:
            depth_m = observations["depth"].clip(self._min_depth_m, self._max_depth_m)
            normalized_depth = (depth_m - self._min_depth_m) / (self._max_depth_m - self._min_depth_m)
            observations["depth"] = normalized_depth if self._normalizes_depth else depth_m
        session = self._sessions[observation["session_id"]]
        index = _parse_action(session.agent.act(observations))
        if index < len(Step):
            return Step(index)
        session.pitch_deg += self._tilt_angle_deg if ACTION_NAMES[index] == "look_up" else -self._tilt_angle_deg
        return CameraPitch(session.pitch_deg)


def _create_agents(agent: Any, agent_count: int) -> list[Any]:
    is_factory = isinstance(agent, type) or (callable(agent) and not hasattr(agent, "act"))
    if not isinstance(agent_count, int) or agent_count < 1:
        raise InputError(f"policy.agent_count is {agent_count!r}, expected a positive integer.")
    if agent_count > 1 and not is_factory:
        raise InputError(
            f"policy.agent_count is {agent_count}, but policy.agent is one object. Pass its class, or a function."
        )
    agents = [agent() for _ in range(agent_count)] if is_factory else [agent]
    if not all(callable(getattr(agents[0], name, None)) for name in ("reset", "act")):
        raise InputError(f"policy.agent is a {type(agents[0]).__name__}, which lacks reset() or act(observations).")
    return agents


def _parse_action(reply: Any) -> int:
    """Return the index of an action that is an index, a name, or a mapping with either under `action`."""
    action = convert_tensor_to_array(reply.get("action") if isinstance(reply, Mapping) else reply)
    if isinstance(action, np.ndarray) and action.size == 1:
        action = action.item()
    if isinstance(action, str) and action.lower() in ACTION_NAMES:  # Earlier versions of Habitat used upper case.
        return ACTION_NAMES.index(action.lower())
    if isinstance(action, Integral) and 0 <= int(action) < len(ACTION_NAMES):
        return int(action)
    raise InvalidReplyError(
        f"the agent returned {reprlib.repr(reply)}: return the name or the index of one of {', '.join(ACTION_NAMES)}"
    )
