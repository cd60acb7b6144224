"""The client's state for one server: its transport, its episodes, and its failure history."""

import logging
import time
from typing import Any

from wandersplat.policies.base import Unavailable
from wandersplat.policies.remote.sanitization import compute_server_identity, sanitize_server_text
from wandersplat.policies.remote.transport import (
    PolicyTransport,
    RequestTimeoutError,
    ServerDescription,
    ServerUnreachableError,
    TransportError,
)

logger = logging.getLogger(__name__)

RETRY_INTERVAL_S = 0.5
MIN_ATTEMPT_TIMEOUT_S = 2.0
# One more than the attempts at an episode, so that one episode that always times out does not disable the server.
MAX_CONSECUTIVE_TIMEOUTS = 4


class _PermanentError(TransportError):
    """A failure after which the server is disabled."""


class ServerHandle:
    """One of the servers of a `RemotePolicy`.

    Args:
        transport: The unconnected transport.
        connect_timeout_s: Time for which each connection is retried.

    Attributes:
        session_ids: The episodes on the open connection.
        description: What the server reported on the first connection, or None before it.
        identity: The JSON that identifies its policy, or None before the first connection.
        is_connected: Whether the connection is open.
        disabled_reason: Why the server is not used any more, with its address. None while it is in use.
    """

    def __init__(self, transport: PolicyTransport, connect_timeout_s: float) -> None:
        self.transport = transport
        self.session_ids: set[str] = set()
        self.description: ServerDescription | None = None
        self.identity: dict[str, Any] | None = None
        self.disabled_reason: str | None = None
        self.is_connected = False
        self._connect_timeout_s = connect_timeout_s
        self._timeout_count = 0

    def connect_initially(self) -> None:
        """Open the first connection. Any failure disables the server."""
        try:
            self.description = self._open_with_retries()
            self.identity = compute_server_identity(self.description.metadata)
        except TransportError as error:
            self.disconnect_transport()
            self.disabled_reason = self._format_failure(error)
            return
        self.is_connected = True

    def ensure_connected(self) -> None:
        """Reconnect if the connection was closed.

        Raises:
            TransportError: If that fails, or if the server's identity has changed.
        """
        if self.is_connected:
            return
        identity = compute_server_identity(self._open_with_retries().metadata)
        if self.identity and not identity:
            raise RequestTimeoutError("no handshake metadata within the metadata timeout")
        if identity != self.identity:
            raise _PermanentError("its handshake metadata changed, so it may serve a different policy")
        self.is_connected = True

    def handle_failure(self, error: TransportError) -> Unavailable:
        """Disconnect, disable the server if necessary, and return the reply for the episodes that were lost."""
        self.disconnect_transport()
        reason = self._format_failure(error)
        if isinstance(error, RequestTimeoutError):
            self._timeout_count += 1
        is_stalled = self._timeout_count >= MAX_CONSECUTIVE_TIMEOUTS
        if is_stalled:
            reason = f"{reason}, {self._timeout_count} times without a completed episode"
        if is_stalled or isinstance(error, _PermanentError):
            self.disabled_reason = reason
            logger.warning("No further requests are sent, because %s", reason)
        return Unavailable(reason)

    def record_completed_episode(self) -> None:
        """Clear the timeout count. A single reply does not, since a server can stall later in each episode."""
        self._timeout_count = 0

    def disconnect_transport(self) -> None:
        """Close the connection, which loses its episodes."""
        self.transport.close_connection()
        self.session_ids.clear()
        self.is_connected = False

    def _open_with_retries(self) -> ServerDescription:
        deadline_s = time.monotonic() + self._connect_timeout_s
        attempt_timeout_s = MIN_ATTEMPT_TIMEOUT_S  # Short, so that the warning is prompt even if packets are dropped.
        has_warned = False
        while True:
            try:
                return self.transport.open_connection(attempt_timeout_s)
            except ServerUnreachableError as error:
                remaining_s = deadline_s - time.monotonic()
                if remaining_s < RETRY_INTERVAL_S:
                    raise _PermanentError(
                        f"no connection within the connect timeout of {self._connect_timeout_s:g} s ({error}); "
                        "start the server, or correct its host and port"
                    ) from error
            if not has_warned:
                logger.warning(
                    "Waiting up to %g s for a policy server at %s", self._connect_timeout_s, self.transport.address
                )
                has_warned = True
            time.sleep(RETRY_INTERVAL_S)
            attempt_timeout_s = max(remaining_s - RETRY_INTERVAL_S, MIN_ATTEMPT_TIMEOUT_S)

    def _format_failure(self, error: TransportError) -> str:
        return sanitize_server_text(f"the server at {self.transport.address} failed: {error}")
