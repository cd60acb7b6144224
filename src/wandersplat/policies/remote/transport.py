"""The extension point for wire protocols. A transport translates messages; `RemotePolicy` handles its failures."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from wandersplat.policies.base import Observation, PolicyCapabilities
from wandersplat.sim.config import SimulationConfig
from wandersplat.utils.registry import ComponentConfig, Registry


class TransportError(Exception):
    """The server or the connection failed. The affected episodes are not scored."""


class ServerUnreachableError(TransportError):
    """No connection was established. The server may still be starting, so the attempt can be repeated."""


class RequestTimeoutError(TransportError):
    """The server did not reply within the request timeout."""


@dataclass(frozen=True, kw_only=True)
class TransportContext:
    """The parameters of one connection.

    Attributes:
        host: The server's host name or IP address.
        port: The server's port.
        simulation: The client's simulation config. `simulation.robot.camera.intrinsics` describes its camera.
        query_every_n: Simulator steps for which a velocity is held.
        request_timeout_s: Timeout for sending a request, and for receiving its reply.
        metadata_timeout_s: Timeout for handshake metadata that a server may or may not send.
    """

    host: str
    port: int
    simulation: SimulationConfig
    query_every_n: int
    request_timeout_s: float
    metadata_timeout_s: float

    def format_url(self, scheme: str) -> str:
        """Return the server's URL, such as `ws://127.0.0.1:8000` for the scheme `ws`."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{scheme}://{host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class ServerDescription:
    """What a transport reports after it has connected.

    Attributes:
        metadata: The server's handshake metadata, or an empty dict. It identifies the served policy.
        capabilities: The observations that `request_actions` needs.
        max_episodes: Number of concurrent episodes that the connection holds, or None for no limit.
        input_keys: The observation keys that the transport sends, or None if it sends all of them.
    """

    metadata: dict[str, Any]
    capabilities: PolicyCapabilities
    max_episodes: int | None
    input_keys: frozenset[str] | None = None


class ServerReply(NamedTuple):
    """The reply for one episode.

    Attributes:
        reply: A policy reply, or an `InvalidReplyError` if the served policy failed or its actions are invalid.
        stop_reason: How the protocol encoded the stop in `reply`, if there is one and the protocol has several forms.
    """

    reply: Any
    stop_reason: str | None = None


class PolicyTransport(Protocol):
    """One connection to a policy server. One thread uses it at a time.

    Each method raises `TransportError` if the server or the connection fails, and never retries. The caller then
    closes the connection, and may open it again.

    Attributes:
        address: The server's URL, for messages.
    """

    @property
    def address(self) -> str: ...

    def open_connection(self, timeout_s: float) -> ServerDescription:
        """Make one attempt to connect. Raises `ServerUnreachableError` if it fails or exceeds `timeout_s`."""

    def reset_episode(self, session_id: str) -> None:
        """Start an episode. Raises `InvalidReplyError` or `Unavailable` if the served policy's `reset` fails."""

    def request_actions(self, observations: list[Observation]) -> list[ServerReply]:
        """Return one reply for each observation. Raises `InvalidReplyError` if the policy failed for the batch."""

    def finish_episode(self, session_id: str) -> dict[str, Any]:
        """End an episode, and return its notes."""

    def close_connection(self) -> None:
        """Close the connection, if it is open, and discard the state of its episodes. Never raises."""


class TransportConfig(ComponentConfig, ABC):
    """Base class of the configs of wire protocols. `policy.protocol` selects one by its `type` name."""

    registry = Registry(
        "transports",
        {
            "auto": "wandersplat.policies.remote.negotiation:NegotiatingTransportConfig",
            "gn0": "wandersplat.policies.remote.gn0_protocol:Gn0TransportConfig",
            "native": "wandersplat.policies.remote.native_protocol:NativeTransportConfig",
            "navdp": "wandersplat.policies.remote.navdp_protocol:NavDpTransportConfig",
        },
    )

    @abstractmethod
    def create_transport(self, context: TransportContext) -> PolicyTransport:
        """Return an unconnected transport for the server that `context` names."""
