"""Mock servers and clients on loopback ports that the tests bind."""

import socket
import threading
from contextlib import contextmanager, suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from wandersplat.policies.remote.client import RemotePolicy
from wandersplat.policies.remote.policy_host import PolicyHost
from wandersplat.policies.remote.serialization import pack_message, unpack_message
from wandersplat.policies.remote.server import create_server

TIMEOUT_S = 30
MODEL_METADATA = {"model": "m"}


@contextmanager
def run_server(server):
    """Handle connections on a thread, and yield the server's port."""
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


def run_mock_server(handle_request, *, handle_reset=None, metadata=MODEL_METADATA, delay_metadata=False, requests=None):
    """Return a context manager that runs a third-party server, and yields its port.

    Args:
        handle_request: Maps a request other than `reset`, and the WebSocket, to the reply: a map, raw bytes, text, or
            None for no reply.
        handle_reset: The same for `reset`. By default the reply is a success status.
        metadata: The handshake metadata, or None to send none.
        delay_metadata: Whether the metadata is sent only after the first request.
        requests: A list to which each request is appended.
    """

    def handle_connection(websocket):
        with suppress(ConnectionClosed):
            if metadata and not delay_metadata:
                websocket.send(pack_message(metadata))
            for index, frame in enumerate(websocket):
                if delay_metadata and index == 0:
                    websocket.send(pack_message(metadata))
                request = unpack_message(frame)
                if requests is not None:
                    requests.append(request)
                handler = handle_reset if request["endpoint"] == "reset" else handle_request
                reply = handler(request, websocket) if handler else {"status": "ok"}
                if reply is not None:
                    websocket.send(pack_message(reply) if isinstance(reply, dict) else reply)

    return run_server(serve(handle_connection, "127.0.0.1", 0, max_size=None))


def serve_policy(create_policy, *, identity=None, max_message_bytes=1 << 24, **host_options):
    """Return a context manager that runs Wandersplat's server, and yields its port."""
    policy_host = PolicyHost(create_policy, device="cpu", **host_options)
    server = create_server(policy_host, identity or {"policy": "p"}, port=0, max_message_bytes=max_message_bytes)
    return run_server(server)


@contextmanager
def reserve_closed_port():
    """Yield a port that is bound, so that nothing else can use it, and that rejects connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]


def create_client(*ports, **options):
    defaults = {"metadata_timeout": TIMEOUT_S, "request_timeout": TIMEOUT_S, "connect_timeout": 0}
    return RemotePolicy(ports=ports, **defaults | options)


@contextmanager
def connect_raw_client(port):
    """Yield the handshake metadata, and a function that sends its keyword arguments and returns the reply."""
    with connect(f"ws://127.0.0.1:{port}", proxy=None) as websocket:

        def send_request(**request):
            websocket.send(pack_message(request))
            return unpack_message(websocket.recv(TIMEOUT_S))

        yield unpack_message(websocket.recv(TIMEOUT_S)), send_request


def reply_with_steps_then_stop(request, websocket):
    is_first_request = request["images"].ndim == 3
    return {"actions": [1, 2, 1] if is_first_request else [0]}
