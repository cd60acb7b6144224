"""Serves the viewer's page, and connects each browser to the shared state through a WebSocket."""

import errno
import ipaddress
import json
import logging
import re
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from wandersplat.utils.errors import InputError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
MAX_PORT = 65535
PAGE_DIRECTORY = Path(__file__).with_name("page")
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
CONTENT_SECURITY_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
_connection_logger = logging.getLogger(f"{__name__}.connections")
_connection_logger.setLevel(logging.CRITICAL)  # A browser routinely opens connections that it never uses.


class ViewerServer:
    """A running server. It accepts WebSocket connections from its own page, and from no other web site.

    Args:
        host: The address to bind.
        port: The first port to try. 0 selects a free one.
        on_message: Called in a connection's thread with each message of a browser.

    Attributes:
        url: The address of the page, with the port that was bound.

    Raises:
        InputError: If `host` is not an address of this machine, or no port can be bound.
    """

    def __init__(self, host: str, port: int, on_message: Callable[[str | bytes], None]) -> None:
        self._is_loopback = ipaddress.ip_address(resolve_bind_address(host)).is_loopback
        host_names = (host, *LOOPBACK_HOSTS) if self._is_loopback else LOOPBACK_HOSTS
        host_pattern = "|".join(re.escape(_format_url_host(name)) for name in host_names)
        self._loopback_origin = re.compile(rf"https?://({host_pattern})(:\d+)?")
        self._on_message = on_message
        self._state: Mapping[str, Any] = {}
        self._state_condition = threading.Condition()
        listener = _create_listener(host, port)
        self.url = f"http://{_format_url_host(host)}:{listener.getsockname()[1]}"
        self._server = serve(
            self._handle_connection,
            sock=listener,
            process_request=self._handle_request,
            compression=None,
            logger=_connection_logger,
        )
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def publish_state(self, values: Mapping[str, Any]) -> None:
        """Update keys of the state, without blocking. A slow browser skips to the newest value of each key."""
        with self._state_condition:
            self._state = {**self._state, **values}
            self._state_condition.notify_all()

    def stop_server(self) -> None:
        """Close the listening socket and the connections."""
        self._server.shutdown()

    def _handle_request(self, connection: ServerConnection, request: Request) -> Response | None:
        if "Upgrade" in request.headers:
            return None if self._is_origin_allowed(request) else connection.respond(HTTPStatus.FORBIDDEN, "Forbidden\n")
        file_name = request.path.partition("?")[0].removeprefix("/") or "index.html"
        path = {path.name: path for path in PAGE_DIRECTORY.iterdir() if path.suffix in CONTENT_TYPES}.get(file_name)
        if path is None:
            return connection.respond(HTTPStatus.NOT_FOUND, "Not found\n")
        response = connection.respond(HTTPStatus.OK, path.read_text(encoding="utf-8"))
        del response.headers["Content-Type"]
        response.headers["Content-Type"] = f"{CONTENT_TYPES[path.suffix]}; charset=utf-8"
        response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
        return response

    def _is_origin_allowed(self, request: Request) -> bool:
        """Any web page can open a WebSocket to a loopback port. Only browsers send an origin."""
        # On another address, the names under which clients reach this machine are unknown.
        own_hosts = [] if self._is_loopback else request.headers.get_all("Host")
        return all(
            self._loopback_origin.fullmatch(origin) or origin.partition("://")[2] in own_hosts
            for origin in request.headers.get_all("Origin")
        )

    def _handle_connection(self, connection: ServerConnection) -> None:
        closed = threading.Event()
        threading.Thread(target=self._send_changes, args=(connection, closed), daemon=True).start()
        with suppress(ConnectionClosed):
            for message in connection:
                self._on_message(message)
        closed.set()
        self.publish_state({})  # This wakes the sending thread.

    def _send_changes(self, connection: ServerConnection, closed: threading.Event) -> None:
        sent_state: Mapping[str, Any] = {}
        with suppress(ConnectionClosed):
            while not closed.is_set():
                with self._state_condition:
                    while self._state is sent_state:
                        self._state_condition.wait()
                    state = self._state
                changes = {key: value for key, value in state.items() if sent_state.get(key, ...) != value}
                sent_state = state
                if changes:
                    connection.send(json.dumps(changes, allow_nan=False))


def resolve_bind_address(host: str) -> str:
    """Return the IP address on which a server for `host` would listen.

    Raises:
        InputError: If it cannot be bound.
    """
    with _create_listener(host, 0) as listener:
        return listener.getsockname()[0]


def _create_listener(host: str, port: int) -> socket.socket:
    while True:
        try:
            return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or port in (0, MAX_PORT):
                raise InputError(
                    f"Cannot listen on host {host}, port {port}: {error.strerror}. "
                    "Give an address of this machine, and a free port."
                ) from None
        port += 1


def _format_url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host
