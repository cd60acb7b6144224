"""A WebSocket server that offers one policy over both the native protocol and GN0's."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.sync.server import Server, ServerConnection, serve

from wandersplat.policies.errors import POLICY_EXCEPTIONS, describe_exception
from wandersplat.policies.invoker import PolicyInvoker
from wandersplat.policies.remote.gn0_endpoints import Gn0Endpoints
from wandersplat.policies.remote.native_endpoints import NativeEndpoints
from wandersplat.policies.remote.native_messages import (
    ACCEPTS_RULES_KEY,
    HANDSHAKE_KEY,
    PROTOCOL_VERSION,
    encode_policy_description,
)
from wandersplat.policies.remote.policy_host import PolicyHost
from wandersplat.policies.remote.sanitization import sanitize_server_text
from wandersplat.policies.remote.serialization import Message, ProtocolError, decode_text, pack_message, unpack_message
from wandersplat.utils.credentials import redact_credentials
from wandersplat.utils.errors import InputError

DEFAULT_MAX_MESSAGE_BYTES = 256 << 20


def create_server(
    policy_host: PolicyHost,
    identity: Mapping[str, Any],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_message_bytes: int = DEFAULT_MAX_MESSAGE_BYTES,
) -> Server:
    """Bind a server. Connections from web pages are rejected, since a browser lets any site reach loopback.

    Args:
        policy_host: The policy to serve.
        identity: The fields of its `PolicyIdentity`, which the handshake holds.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        max_message_bytes: A larger request closes its connection.

    Returns:
        The server. `serve_forever` handles connections until `shutdown` is called.

    Raises:
        InputError: If the address cannot be bound.
    """
    handler = _ConnectionHandler(policy_host, identity)
    try:
        return serve(
            handler.handle_connection,
            host,
            port,
            origins=[None],
            compression=None,
            ping_interval=None,
            max_size=max_message_bytes,
        )
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on host {host}, port {port} ({error}): use another address.") from error


class _ConnectionHandler:
    """Sends the handshake, and dispatches each request to the endpoints of its protocol."""

    def __init__(self, policy_host: PolicyHost, identity: Mapping[str, Any]) -> None:
        self._host = policy_host
        self._identity = redact_credentials(identity)
        handshake = self._create_metadata(policy_host.invoker)
        handshake[HANDSHAKE_KEY][ACCEPTS_RULES_KEY] = True
        self._handshake_frame = pack_message(handshake)

    def handle_connection(self, websocket: ServerConnection) -> None:
        native_endpoints = NativeEndpoints(self._host)
        gn0_endpoints = Gn0Endpoints(self._host)
        try:
            websocket.send(self._handshake_frame)
            for frame in websocket:
                request = unpack_message(frame)
                with self._host.lock:
                    reply = self._dispatch_request(request, native_endpoints, gn0_endpoints)
                websocket.send(pack_message(reply))
        except ConnectionClosed:
            pass
        except POLICY_EXCEPTIONS as error:
            with suppress(ConnectionClosed):
                websocket.send(pack_message({"error": sanitize_server_text(describe_exception(error))}))
                websocket.close(CloseCode.INTERNAL_ERROR)
        finally:
            with self._host.lock:
                self._host.detach_client(native_endpoints)
                self._host.detach_client(gn0_endpoints)

    def _dispatch_request(
        self, request: Message, native_endpoints: NativeEndpoints, gn0_endpoints: Gn0Endpoints
    ) -> Message:
        endpoint = decode_text(request.get("endpoint"))
        match endpoint:
            case "prepare":
                invoker = native_endpoints.prepare_policy(request)
                return {"metadata": self._create_metadata(invoker)}
            case "reset" if "session_id" in request:
                return native_endpoints.reset_episode(request["session_id"])
            case "act":
                return native_endpoints.compute_actions(request["observations"])
            case "finish":
                return native_endpoints.finish_episode(request["session_id"])
            case "reset":
                gn0_endpoints.finish_episode()
                return {"status": "reset"}
            case "infer":
                return gn0_endpoints.compute_actions(request)
        raise ProtocolError(f"unknown endpoint {endpoint!r}")

    def _create_metadata(self, invoker: PolicyInvoker | None) -> Message:
        if invoker is None:
            return {HANDSHAKE_KEY: {"protocol": PROTOCOL_VERSION}, **self._identity}
        description = encode_policy_description(invoker.capabilities, invoker.max_episodes)
        return {HANDSHAKE_KEY: description, **self._identity, "policy_identity": redact_credentials(invoker.identity)}
