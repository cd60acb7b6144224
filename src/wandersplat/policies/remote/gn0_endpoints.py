"""The server side of GN0's protocol."""

from collections import deque
from typing import Any

import numpy as np

from wandersplat.policies.base import TRACK_KEYS, Observation, PolicyCapabilities, Step, Unavailable
from wandersplat.policies.frame_conversion import convert_velocities_to_commands
from wandersplat.policies.invoker import PolicyInvoker
from wandersplat.policies.remote.gn0_actions import DELTA_FORMAT, DISCRETE_FORMAT, ChunkConfig
from wandersplat.policies.remote.gn0_encoding import DeltaEncoder
from wandersplat.policies.remote.gn0_protocol import NAV_POSE_KEY, POLICY_FAILURE_KEY, UNPARSABLE_KEY
from wandersplat.policies.remote.native_endpoints import query_policy
from wandersplat.policies.remote.policy_host import PolicyHost
from wandersplat.policies.remote.sanitization import sanitize_server_text
from wandersplat.policies.remote.serialization import Message, ProtocolError, decode_text
from wandersplat.sim.sensors.pose import compute_ego_yaws

CLIENT_ACTION_LIMIT = ChunkConfig.max_actions_per_query
INVALID_ACTION_ID = -1


class Gn0Endpoints:
    """Handles GN0's requests on one connection, which holds one episode at a time.

    Args:
        policy_host: The served policy. The caller holds its lock.
    """

    def __init__(self, policy_host: PolicyHost) -> None:
        self._host = policy_host
        self._invoker: PolicyInvoker | None = None
        self._episode: _Gn0Episode | None = None

    def finish_episode(self) -> None:
        """End the current episode, if there is one."""
        if self._episode is not None:
            self._host.finish_episode(self, self._episode.session_id)
        self._episode = None

    def compute_actions(self, request: Message) -> Message:
        """Return the reply to an `infer` request. A new session id starts a new episode.

        Raises:
            ProtocolError: If the request is malformed, or if the policy needs more than the protocol sends.
            InputError: If the policy rejects the server's rules, or if another client uses other rules.
            Unavailable: If the policy raises it, or runs out of memory.
        """
        if self._invoker is None:
            self._invoker = self._host.attach_client(self, self._host.default_rules)
        _validate_capabilities(self._invoker.capabilities)
        session_id = str(decode_text(request["session_id"]))
        if self._episode is None or self._episode.session_id != session_id:
            self.finish_episode()
            self._episode = _Gn0Episode(session_id, self._invoker)
            if fault := self._host.reset_episode(self, session_id):
                return _encode_fault(sanitize_server_text(fault))
        self._host.validate_owner(self, session_id)
        return self._episode.compute_actions(request)


class _Gn0Episode:
    """The frame history of an episode, and the actions that the client has not executed yet."""

    def __init__(self, session_id: str, invoker: PolicyInvoker) -> None:
        self.session_id = session_id
        self._invoker = invoker
        self._frame_spacing = invoker.capabilities.compute_frame_spacing(invoker.rules.dt)
        history_length = max(invoker.capabilities.context_size * self._frame_spacing, 1)
        self._frames: deque[np.ndarray] = deque(maxlen=history_length)
        goal_keys = ["goal", "goal_body"] if invoker.rules.shows_goal else []
        self._in_process_keys = invoker.capabilities.requested_keys.union(["ego_pos", "ego_yaw"], goal_keys)
        self._step = -1
        self._last_query_step = -1
        self._delta_encoder = DeltaEncoder()
        self._remaining_reply: Message | None = None

    def compute_actions(self, request: Message) -> Message:
        frames = _parse_frames(request["images"])
        self._frames.extend(frames)
        self._step += len(frames)
        # The client sends one frame for each action that it executed.
        self._delta_encoder.record_executed_rows(len(frames))
        if self._remaining_reply is not None and len(frames) == CLIENT_ACTION_LIMIT:
            return self._encode_reply(self._remaining_reply)  # In process, a chunk runs to its end.

        message = query_policy(self._invoker, [self._create_observation(request)])
        self._last_query_step = self._step
        return self._encode_reply(message["replies"][0] if "replies" in message else message)

    def _create_observation(self, request: Message) -> Observation:
        capabilities = self._invoker.capabilities
        if capabilities.new_frames:
            frame_count = min(self._step - self._last_query_step, capabilities.context_size)
            frame_ages = np.arange(frame_count)[::-1]
        else:
            frame_ages = np.minimum(np.arange(capabilities.context_size)[::-1] * self._frame_spacing, self._step)
        images = np.empty((len(frame_ages), *self._frames[-1].shape), np.uint8)
        for index, age in enumerate(frame_ages):
            images[index] = self._frames[-1 - age]

        observation = _PartialObservation(
            self._in_process_keys,
            images=images,
            dt=self._invoker.rules.dt,
            session_id=self.session_id,
            instruction=decode_text(request.get("instruction", "")),
            step=self._step,
        )
        if "frame_steps" in self._in_process_keys:
            observation["frame_steps"] = self._step - frame_ages
        if NAV_POSE_KEY in request:
            x_m, y_m, heading_rad = np.ravel(request[NAV_POSE_KEY]).astype(float)
            observation["ego_pos"] = np.array([x_m, y_m, 0.0])
            observation["ego_yaw"] = float(compute_ego_yaws(heading_rad - self._delta_encoder.heading_error_rad))
        return observation

    def _encode_reply(self, reply: Message) -> Message:
        """Convert a reply of the native protocol into one of GN0's."""
        self._remaining_reply = None
        match reply:
            case {"steps": steps}:
                if len(steps) > CLIENT_ACTION_LIMIT:
                    self._remaining_reply = {"steps": steps[CLIENT_ACTION_LIMIT:]}
                return _encode_steps(steps)
            case {"velocity": velocity}:
                rules = self._invoker.rules
                commands = convert_velocities_to_commands(
                    np.array([velocity]), dt=rules.dt, holonomic=self._invoker.capabilities.holonomic
                )
                hold_steps = min(self._invoker.query_every_n, rules.max_steps)
                return self._encode_deltas(commands[:, :3].repeat(hold_steps, axis=0), then_stop=False)
            case {"deltas": deltas, "then_stop": then_stop}:
                return self._encode_deltas(deltas, then_stop=then_stop)
            case {"waypoints": _}:
                return _encode_fault("the policy returned Waypoints, which only the native protocol can carry")
            case {"unparsable": _}:
                return _encode_steps([Step.STOP]) | {UNPARSABLE_KEY: True}  # GN0 scores it as a stop.
            case {"unavailable": reason}:
                raise Unavailable(reason)
        return _encode_fault(reply["fault"])

    def _encode_deltas(self, deltas: np.ndarray, *, then_stop: bool) -> Message:
        rows = self._delta_encoder.encode_chunk(deltas, then_stop=then_stop)
        if len(rows) > CLIENT_ACTION_LIMIT:
            self._remaining_reply = {"deltas": deltas[CLIENT_ACTION_LIMIT:], "then_stop": then_stop}
        return {"actions": rows, "action_type": DELTA_FORMAT}


class _UnsentKeyError(KeyError, Unavailable):
    """The policy read a key that it would have in process. That is no failure of the policy."""


class _PartialObservation(dict[str, Any]):
    """An observation that distinguishes the keys which the client did not send from those which do not exist."""

    def __init__(self, in_process_keys: frozenset[str], **values: Any) -> None:
        super().__init__(values)
        self._in_process_keys = in_process_keys

    def __missing__(self, key: str) -> Any:
        if key in self._in_process_keys:
            raise _UnsentKeyError(
                f"the policy reads {key}, which the client did not send: use the native protocol, "
                "or --remote-send-state for the pose"
            )
        raise KeyError(key)


def _validate_capabilities(capabilities: PolicyCapabilities) -> None:
    unsupported_keys = sorted(capabilities.requested_keys.difference(TRACK_KEYS))
    if capabilities.privileged:
        unsupported_keys.append("shortest_route")
    if unsupported_keys:
        raise ProtocolError(
            f"the policy needs {', '.join(unsupported_keys)}, which GN0's protocol lacks: use Wandersplat as the client"
        )


def _parse_frames(value: Any) -> np.ndarray:
    """Return the images of a request as (T, H, W, 3)."""
    images = np.asarray(value)
    if images.dtype != np.uint8 or images.ndim not in (3, 4) or images.shape[-1] != 3 or images.size == 0:
        raise ProtocolError(f"images is {images.dtype} of shape {images.shape}, expected uint8 of shape ([T,] H, W, 3)")
    return images.reshape(-1, *images.shape[-3:])


def _encode_steps(steps: list[int]) -> Message:
    return {"actions": np.array(steps, np.int64), "action_type": DISCRETE_FORMAT}


def _encode_fault(description: str) -> Message:
    """Encode a policy failure as an invalid action. An error reply would leave the episode unscored."""
    return _encode_steps([INVALID_ACTION_ID]) | {POLICY_FAILURE_KEY: description}
