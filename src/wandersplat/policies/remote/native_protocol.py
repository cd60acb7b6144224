"""The client side of the native protocol, which sends complete observations for many episodes in one message."""

import json
import logging
import reprlib
from dataclasses import dataclass
from typing import Any

from wandersplat.policies.base import Observation, Unavailable
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.connection import Connection
from wandersplat.policies.remote.error_replies import raise_for_error
from wandersplat.policies.remote.native_messages import (
    ACCEPTS_RULES_KEY,
    HANDSHAKE_KEY,
    PROTOCOL_VERSION,
    decode_fault,
    decode_reply,
    decode_server_description,
    is_native_handshake,
)
from wandersplat.policies.remote.sanitization import sanitize_json, sanitize_server_text
from wandersplat.policies.remote.serialization import ProtocolError
from wandersplat.policies.remote.transport import (
    PolicyTransport,
    ServerDescription,
    ServerReply,
    TransportConfig,
    TransportContext,
)
from wandersplat.sim.serialization import serialize_simulation

logger = logging.getLogger(__name__)

MAX_NOTES_CHARACTERS = 8_000_000


@dataclass(frozen=True, kw_only=True)
class NativeTransportConfig(TransportConfig):
    """The protocol between `RemotePolicy` and `wandersplat serve`."""

    type = "native"

    def create_transport(self, context: TransportContext) -> PolicyTransport:
        return NativeTransport(Connection(context), context)


class NativeTransport:
    """A `PolicyTransport` over which a policy receives the same rules and observations as in process.

    Args:
        connection: The connection to the server, which may already be open.
        context: The simulation config and query interval to send.
    """

    def __init__(self, connection: Connection, context: TransportContext) -> None:
        self.address = connection.address
        self._connection = connection
        self._context = context

    def open_connection(self, timeout_s: float) -> ServerDescription:
        self._connection.open_socket(timeout_s)
        metadata = self._connection.metadata or {}
        if not is_native_handshake(metadata) or metadata[HANDSHAKE_KEY].get("protocol") != PROTOCOL_VERSION:
            raise ProtocolError(f"its handshake does not offer version {PROTOCOL_VERSION} of the native protocol")
        if not metadata[HANDSHAKE_KEY].get(ACCEPTS_RULES_KEY):
            logger.warning(
                "The server at %s does not accept the client's rules, so its policy's `prepare` received other "
                "values. Upgrade the server if the policy uses them.",
                self.address,
            )
            return decode_server_description(metadata)
        rule_values, simulation_values = serialize_simulation(self._context.simulation)
        request = {
            "endpoint": "prepare",
            "rules": rule_values,
            "simulation": simulation_values,
            "query_every_n": self._context.query_every_n,
        }
        message = self._connection.send_request(request)
        return decode_server_description(message.get("metadata"))

    def reset_episode(self, session_id: str) -> None:
        message = self._connection.send_request({"endpoint": "reset", "session_id": session_id})
        if "unavailable" in message:
            raise Unavailable(sanitize_server_text(message["unavailable"]))
        if message.get("fault"):
            raise decode_fault(message["fault"])

    def request_actions(self, observations: list[Observation]) -> list[ServerReply]:
        message = self._connection.send_request({"endpoint": "act", "observations": observations})
        if "fault" in message:
            raise decode_fault(message["fault"])
        if "replies" not in message:
            raise ProtocolError(f"its reply has no actions: {reprlib.repr(message)}")
        encoded_replies = message["replies"]
        if not isinstance(encoded_replies, list) or len(encoded_replies) != len(observations):
            description = f"the server returned {reprlib.repr(encoded_replies)}, expected {len(observations)} replies"
            raise InvalidReplyError(sanitize_server_text(description))
        for encoded_reply in encoded_replies:
            if isinstance(encoded_reply, dict):
                raise_for_error(encoded_reply)
        return [ServerReply(decode_reply(encoded_reply)) for encoded_reply in encoded_replies]

    def finish_episode(self, session_id: str) -> dict[str, Any]:
        message = self._connection.send_request({"endpoint": "finish", "session_id": session_id})
        if not isinstance(message.get("notes"), dict):
            raise ProtocolError(f"its reply has no notes: {reprlib.repr(message)}")
        notes = sanitize_json(message["notes"])
        if len(json.dumps(notes)) > MAX_NOTES_CHARACTERS:
            return {"finish_error": f"the server's notes exceed {MAX_NOTES_CHARACTERS} characters"}
        return notes

    def close_connection(self) -> None:
        self._connection.close_socket()
