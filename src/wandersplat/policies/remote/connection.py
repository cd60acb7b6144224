"""A WebSocket connection that exchanges msgpack messages. GN0's protocol and the native protocol share it."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect
from websockets.sync.connection import Connection as WebSocket

from wandersplat.policies.remote.error_replies import raise_for_error
from wandersplat.policies.remote.serialization import Message, pack_message, unpack_message
from wandersplat.policies.remote.transport import (
    RequestTimeoutError,
    ServerUnreachableError,
    TransportContext,
    TransportError,
)

MAX_MESSAGE_BYTES = 1 << 30
MAX_BUFFERED_BYTES = 1 << 13  # A smaller frame fits in the socket's send buffer, so sending it cannot block.
CLOSE_TIMEOUT_S = 1.0


class Connection:
    """The client side of a WebSocket. It can be opened again after it was closed.

    Args:
        context: The server's address, and the timeouts.

    Attributes:
        address: The server's URL.
        metadata: The handshake metadata of the open connection, or None if none arrived within the metadata timeout.
    """

    def __init__(self, context: TransportContext) -> None:
        self.address = context.format_url("ws")
        self.metadata: Message | None = None
        self._context = context
        self._websocket: WebSocket | None = None
        self._exit_stack = ExitStack()

    def open_socket(self, timeout_s: float) -> None:
        """Connect and wait for the handshake metadata. Does nothing if the connection is open.

        Raises:
            ServerUnreachableError: If no connection is established within `timeout_s`.
            TransportError: If the metadata is malformed or reports an error.
        """
        if self._websocket is not None:
            return
        try:
            self._websocket = self._exit_stack.enter_context(
                connect(
                    self.address,
                    compression=None,
                    proxy=None,
                    ping_interval=None,  # A server that is running its model may not answer pings.
                    open_timeout=timeout_s,
                    close_timeout=CLOSE_TIMEOUT_S,
                    max_size=MAX_MESSAGE_BYTES,
                )
            )
        except (OSError, WebSocketException) as error:
            raise ServerUnreachableError(str(error)) from error
        self.metadata = None
        with suppress(RequestTimeoutError):
            self.metadata = self._receive_within(self._context.metadata_timeout_s)

    def send_request(self, request: Message) -> Message:
        """Send `request`, and return the next message from the server.

        Raises:
            RequestTimeoutError: If sending or receiving exceeds the request timeout.
            TransportError: If the connection fails, or if the reply is malformed or reports an error.
        """
        frame = pack_message(request)
        with _convert_socket_errors(self._context.request_timeout_s):
            if len(frame) <= MAX_BUFFERED_BYTES:
                self._get_websocket().send(frame)
            else:
                _send_with_timeout(self._get_websocket(), frame, self._context.request_timeout_s)
        return self.receive_message()

    def receive_message(self) -> Message:
        """Return the next message from the server. Raises the same exceptions as `send_request`."""
        return self._receive_within(self._context.request_timeout_s)

    def close_socket(self) -> None:
        """Close the connection, if it is open."""
        self._websocket = None
        self._exit_stack.close()

    def _receive_within(self, timeout_s: float) -> Message:
        with _convert_socket_errors(timeout_s):
            frame = self._get_websocket().recv(timeout_s)
        message = unpack_message(frame)
        raise_for_error(message)
        return message

    def _get_websocket(self) -> WebSocket:
        if self._websocket is None:
            raise TransportError("the connection is closed")
        return self._websocket


@contextmanager
def _convert_socket_errors(timeout_s: float) -> Iterator[None]:
    try:
        yield
    except TimeoutError as error:
        raise RequestTimeoutError(f"no reply within the request timeout of {timeout_s:g} s") from error
    except (OSError, WebSocketException) as error:
        raise TransportError(f"the connection was lost: {error}") from error


def _send_with_timeout(websocket: WebSocket, frame: bytes, timeout_s: float) -> None:
    """`send` has no timeout, and blocks for as long as the server does not read. A socket shutdown interrupts it."""
    has_expired = threading.Event()

    def interrupt_send() -> None:
        has_expired.set()
        with suppress(OSError):
            websocket.socket.shutdown(socket.SHUT_RDWR)

    timer = threading.Timer(timeout_s, interrupt_send)
    timer.start()
    try:
        websocket.send(frame)
    finally:
        timer.cancel()
        if has_expired.is_set():
            raise TimeoutError
