"""Selection of the wire protocol from a WebSocket server's handshake metadata."""

from dataclasses import dataclass
from typing import Any

from wandersplat.policies.base import Observation
from wandersplat.policies.remote.connection import Connection
from wandersplat.policies.remote.gn0_protocol import Gn0Transport, Gn0TransportConfig
from wandersplat.policies.remote.native_messages import is_native_handshake
from wandersplat.policies.remote.native_protocol import NativeTransport
from wandersplat.policies.remote.transport import PolicyTransport, ServerDescription, ServerReply, TransportContext


@dataclass(frozen=True, kw_only=True)
class NegotiatingTransportConfig(Gn0TransportConfig):
    """The native protocol if the server offers it, and otherwise GN0's, to which the fields apply."""

    type = "auto"

    def create_transport(self, context: TransportContext) -> PolicyTransport:
        return NegotiatingTransport(context, self)


class NegotiatingTransport:
    """A `PolicyTransport` that delegates to the transport for the server's protocol.

    Args:
        context: The parameters of the connection.
        gn0_config: Applies if the server does not offer the native protocol.
    """

    def __init__(self, context: TransportContext, gn0_config: Gn0TransportConfig) -> None:
        self._connection = Connection(context)
        self._native_transport = NativeTransport(self._connection, context)
        self._gn0_transport = Gn0Transport(self._connection, gn0_config)
        self._transport: PolicyTransport = self._gn0_transport
        self.address = self._connection.address

    def open_connection(self, timeout_s: float) -> ServerDescription:
        self._connection.open_socket(timeout_s)
        is_native = is_native_handshake(self._connection.metadata)
        self._transport = self._native_transport if is_native else self._gn0_transport
        return self._transport.open_connection(timeout_s)

    def reset_episode(self, session_id: str) -> None:
        self._transport.reset_episode(session_id)

    def request_actions(self, observations: list[Observation]) -> list[ServerReply]:
        return self._transport.request_actions(observations)

    def finish_episode(self, session_id: str) -> dict[str, Any]:
        return self._transport.finish_episode(session_id)

    def close_connection(self) -> None:
        self._transport.close_connection()
