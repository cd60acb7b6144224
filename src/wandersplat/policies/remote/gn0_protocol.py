"""The client side of GN0's WebSocket protocol, in which a connection holds one episode."""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from wandersplat.policies.base import Observation, PolicyCapabilities, Unparsable
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.connection import Connection
from wandersplat.policies.remote.error_replies import raise_for_ambiguous_error
from wandersplat.policies.remote.gn0_actions import (
    ChunkConfig,
    StopReason,
    find_payload_key,
    parse_action_chunk,
)
from wandersplat.policies.remote.native_messages import HANDSHAKE_KEY
from wandersplat.policies.remote.sanitization import sanitize_json, sanitize_server_text
from wandersplat.policies.remote.serialization import Message
from wandersplat.policies.remote.transport import (
    PolicyTransport,
    ServerDescription,
    ServerReply,
    TransportConfig,
    TransportContext,
    TransportError,
)
from wandersplat.sim.sensors.pose import compute_ego_yaws

NAV_POSE_KEY = "state.nav_pose"
# `wandersplat serve` adds these keys, which GN0's client ignores, for the outcomes that the protocol cannot express.
POLICY_FAILURE_KEY = "policy_failure"
UNPARSABLE_KEY = "unparsable_output"

MIN_FRAME_LIMIT = 64
FRAMES_PER_ACTION = 4

MAX_NOTE_VALUES = 2000
MAX_NOTE_TEXT_FIELDS = 8
MAX_NOTE_TEXT_CHARACTERS = 2000
MAX_NOTE_NAME_CHARACTERS = 64
MAX_EPISODE_NOTE_CHARACTERS = 2_000_000


@dataclass(frozen=True, kw_only=True)
class Gn0TransportConfig(ChunkConfig, TransportConfig):
    """GN0's protocol. It has the fields of `ChunkConfig`.

    Attributes:
        send_state: Whether requests include the robot's position and heading.
    """

    type = "gn0"

    send_state: bool = False

    def create_transport(self, context: TransportContext) -> PolicyTransport:
        return Gn0Transport(Connection(context), self)


class Gn0Transport:
    """A `PolicyTransport` that sends frames and the instruction, and receives action chunks.

    Args:
        connection: The connection to the server, which may already be open.
        config: The request fields, and the interpretation of the replies.
    """

    def __init__(self, connection: Connection, config: Gn0TransportConfig) -> None:
        self.address = connection.address
        self._connection = connection
        self._config = config
        self._is_metadata_pending = False
        self._clear_episode()

    def open_connection(self, timeout_s: float) -> ServerDescription:
        self._connection.open_socket(timeout_s)
        self._is_metadata_pending = self._connection.metadata is None
        frame_limit = max(MIN_FRAME_LIMIT, FRAMES_PER_ACTION * self._config.max_actions_per_query)
        pose_keys = ["ego_pos", "ego_yaw"] if self._config.send_state else []
        return ServerDescription(
            metadata=self._connection.metadata or {},
            capabilities=PolicyCapabilities(frame_limit, holonomic=True, new_frames=True),
            max_episodes=1,
            input_keys=frozenset(["images", "instruction", "session_id", *pose_keys]),
        )

    def reset_episode(self, session_id: str) -> None:
        self._clear_episode()
        message = self._connection.send_request({"endpoint": "reset"})
        if HANDSHAKE_KEY in message:
            # Continuing would silently replace the policy's observations with those of this protocol.
            raise TransportError("its handshake metadata arrived late; increase policy.metadata_timeout")
        raise_for_ambiguous_error(message)

    def request_actions(self, observations: list[Observation]) -> list[ServerReply]:
        return [self._request_chunk(observation) for observation in observations]

    def finish_episode(self, session_id: str) -> dict[str, Any]:
        notes = self._notes
        self._clear_episode()
        return notes

    def close_connection(self) -> None:
        self._connection.close_socket()
        self._clear_episode()

    def _clear_episode(self) -> None:
        self._is_first_request = True
        self._notes: dict[str, Any] = {}
        self._note_characters = 0

    def _request_chunk(self, observation: Observation) -> ServerReply:
        message = self._connection.send_request(self._create_request(observation))
        if self._is_metadata_pending and find_payload_key(message) is None:
            # Late metadata was taken for the reply to `reset`, so this message is that reply.
            raise_for_ambiguous_error(message)
            message = self._connection.receive_message()
        self._is_metadata_pending = False
        self._is_first_request = False

        if isinstance(message.get(POLICY_FAILURE_KEY), str):
            return ServerReply(InvalidReplyError(sanitize_server_text(message[POLICY_FAILURE_KEY])))
        if message.get(UNPARSABLE_KEY) is True:
            return ServerReply(Unparsable())
        try:
            chunk = parse_action_chunk(message, self._config)
        except InvalidReplyError as error:
            return ServerReply(InvalidReplyError(sanitize_server_text(error)))
        if chunk.stop_reason is StopReason.EMPTY_CHUNK:
            raise_for_ambiguous_error(message)
        self._append_note(message)
        self._notes["stop"] = chunk.stop_reason.value
        return ServerReply(chunk.reply, chunk.stop_reason if chunk.has_stop else None)

    def _create_request(self, observation: Observation) -> Message:
        images = observation["images"]
        request = {
            "endpoint": "infer",
            "images": images[-1] if self._is_first_request else images,
            "instruction": observation["instruction"],
            "session_id": observation["session_id"],
        }
        if self._config.send_state:
            heading_rad = compute_ego_yaws(np.array(observation["ego_yaw"]))  # The conversion is its own inverse.
            request[NAV_POSE_KEY] = np.array([*observation["ego_pos"][:2], heading_rad], np.float32)
        return request

    def _append_note(self, message: Message) -> None:
        # Each reply has an entry, so that indices in the list are query indices.
        note: dict[str, Any] = {"truncated": True}
        if self._note_characters < MAX_EPISODE_NOTE_CHARACTERS:
            note = _summarize_reply(message)
            self._note_characters += len(json.dumps(note))
        self._notes.setdefault("replies", []).append(note)


def _summarize_reply(message: Message) -> dict[str, Any]:
    """Return the actions of a valid reply and its text fields, truncated. Timings and images are omitted."""
    payload_key = find_payload_key(message)
    assert payload_key is not None
    actions = np.atleast_1d(message[payload_key])
    if actions.size == 0:
        actions = np.empty(0)  # An empty array can have a huge first dimension.
    elif actions.size > MAX_NOTE_VALUES:
        row_count = MAX_NOTE_VALUES * len(actions) // actions.size
        actions = actions[:row_count]
    if actions.dtype.kind == "f":
        actions = actions.astype(float).round(4)
    elif actions.dtype.kind in "SU" and actions.itemsize > MAX_NOTE_NAME_CHARACTERS:
        actions = np.strings.strip(actions)

    note = {payload_key: actions.tolist()}
    text_fields = ((name, value) for name, value in message.items() if isinstance(value, str))
    for name, text in islice(text_fields, MAX_NOTE_TEXT_FIELDS):
        note[str(name)[:MAX_NOTE_NAME_CHARACTERS]] = text[:MAX_NOTE_TEXT_CHARACTERS]
    return sanitize_json(note)
