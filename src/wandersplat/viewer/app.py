"""The viewer's event loop. Frames are rendered on the server, so the browser shows exactly what a policy receives."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Union

import msgspec

from wandersplat.utils.credentials import redact_text
from wandersplat.utils.errors import InputError
from wandersplat.viewer import commands
from wandersplat.viewer.server import ViewerServer
from wandersplat.viewer.session import ViewerSession

MAX_PLAYBACK_INTERVAL_S = 0.5
# What the page shows while a slow command runs.
BUSY_TEXTS: dict[type, str] = {
    commands.AddEdit: "Applying the edit…",
    commands.UndoEdit: "Undoing…",
    commands.SetScale: "Building the ground at the new scale…",
    commands.RunPolicy: "Starting the policy…",
    commands.LoadReplay: "Loading the episode…",
    commands.SelectLevel: "Rendering the floor level…",
}
_COMMAND_DECODER = msgspec.json.Decoder(Union[*commands.Command.__subclasses__()])
_logger = logging.getLogger(__name__)


class Viewer:
    """Serves one session to every connected browser.

    The server's threads only enqueue messages. `run_event_loop` executes all pending ones before it renders a frame,
    so the frames never lag behind the input.

    Args:
        session: The state.
        host: The address to bind.
        port: The first port to try. 0 selects a free one.

    Attributes:
        server: The running server.

    Raises:
        InputError: If the host is unavailable.
    """

    def __init__(self, session: ViewerSession, *, host: str, port: int) -> None:
        self._session = session
        self._pending_messages: SimpleQueue[str | bytes | None] = SimpleQueue()
        self._notice = {"text": "", "is_error": False}
        self._next_playback_time_s = 0.0
        self._message_count = 0
        self.server = ViewerServer(host, port, self._pending_messages.put)

    def run_event_loop(self) -> None:
        """Process input and render frames until `request_stop` is called or the thread is interrupted."""
        try:
            while True:
                self._publish_state()
                for message in self._wait_for_messages():
                    if message is None:
                        return
                    self._report_errors(partial(self._handle_message, message))
                    self._message_count += 1
                playback = self._session.playback
                if playback and playback.is_playing and time.monotonic() >= self._next_playback_time_s:
                    interval_s = min(self._session.agent.simulation.dt, MAX_PLAYBACK_INTERVAL_S)
                    self._next_playback_time_s = time.monotonic() + interval_s
                    self._report_errors(playback.advance_step)
        finally:
            self.server.stop_server()
            self._session.close_session()

    def request_stop(self) -> None:
        """End `run_event_loop` from another thread."""
        self._pending_messages.put(None)

    def _wait_for_messages(self) -> list[str | bytes | None]:
        playback = self._session.playback
        timeout_s = max(self._next_playback_time_s - time.monotonic(), 0) if playback and playback.is_playing else None
        messages = []
        with suppress(Empty):
            messages.append(self._pending_messages.get(timeout=timeout_s))
            while True:
                messages.append(self._pending_messages.get_nowait())
        return messages

    def _handle_message(self, message: str | bytes) -> None:
        try:
            command = _COMMAND_DECODER.decode(message)
        except msgspec.DecodeError as error:
            raise InputError(f"Invalid input: {error}.") from None
        if busy_text := BUSY_TEXTS.get(type(command)):
            self.server.publish_state({"busy": busy_text})
        text = self._session.execute_command(command)
        if not isinstance(command, commands.RenderMapDetail):  # The page sends that one by itself.
            self._notice = {"text": text, "is_error": False}

    def _publish_state(self) -> None:
        state: dict[str, Any] = {}
        self._report_errors(lambda: state.update(self._session.describe_state()))
        # With the count, the page knows when a control that it has changed may show the server's value again.
        self.server.publish_state(state | {"notice": self._notice, "busy": "", "message_count": self._message_count})

    def _report_errors(self, action: Callable[[], None]) -> None:
        """Run `action`. An error pauses the playback and is shown on the page, and the viewer keeps running."""
        try:
            action()
        except Exception as error:
            if not isinstance(error, InputError):
                _logger.exception("The viewer could not complete an action.")
            text = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self._notice = {"text": redact_text(text), "is_error": True}
            if self._session.playback:
                self._session.playback.is_playing = False
