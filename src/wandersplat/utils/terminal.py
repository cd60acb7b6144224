"""Terminal output that is safe for text from policies, servers and files."""

import logging
import sys

from wandersplat.utils.credentials import redact_text
from wandersplat.utils.errors import escape_control_characters


def sanitize_message(message: str) -> str:
    """Return a message as one line, without credentials or terminal control sequences."""
    return escape_control_characters(" ".join(redact_text(message).splitlines()))


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a progress bar replaces it to print above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(sanitize_message(self.format(record)), file=sys.stderr)


def configure_logging() -> None:
    """Send the package's warnings to standard error. Only the entry point of a process calls this."""
    logger = logging.getLogger("wandersplat")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
