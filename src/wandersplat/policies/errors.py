"""Classification and description of the exceptions that policies raise."""

import traceback
from pathlib import Path

from wandersplat.utils.credentials import redact_text
from wandersplat.utils.errors import InputError, escape_control_characters, is_out_of_memory

POLICY_EXCEPTIONS = (Exception, SystemExit)  # KeyboardInterrupt comes from the user, so it propagates.
MAX_MESSAGE_LENGTH = 500
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class InvalidReplyError(Exception):
    """The policy's reply is invalid, or its call raised an exception. The episode is scored as `policy_error`."""


class BatchFailedError(Exception):
    """A call failed for a batch of several episodes, whose state in the policy is now unknown.

    The caller restarts the episodes in smaller batches.
    """


def is_caused_by_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, or an exception that it wraps, reports exhausted host or GPU memory."""
    pending_errors = [error]
    visited_ids = set()
    while pending_errors:
        current_error = pending_errors.pop()
        if id(current_error) in visited_ids:
            continue
        visited_ids.add(id(current_error))
        if is_out_of_memory(current_error):
            return True
        if isinstance(current_error, BaseExceptionGroup):
            pending_errors.extend(current_error.exceptions)
        if current_error.__cause__ is not None:
            pending_errors.append(current_error.__cause__)
        if current_error.__context__ is not None and _was_handled_below(current_error.__context__, current_error):
            pending_errors.append(current_error.__context__)
    return False


def _was_handled_below(context: BaseException, error: BaseException) -> bool:
    """Return whether `context` was caught in a frame that `error` passed through.

    Otherwise it is unrelated: an evaluation that runs inside an `except` block gives every error the same context.
    """
    if context.__traceback__ is None:
        return False
    return any(frame is context.__traceback__.tb_frame for frame, _ in traceback.walk_tb(error.__traceback__))


def sanitize_error_text(text: object) -> str:
    """Return `text` as one line without credentials or control characters, so that it is safe to store and print."""
    return escape_control_characters(" ".join(redact_text(str(text)).split()))


def describe_exception(error: BaseException) -> str:
    """Return one printable line that describes `error` and gives its last traceback frame in the user's code."""
    if isinstance(error, InvalidReplyError | InputError):
        return sanitize_error_text(error) or type(error).__name__
    description = sanitize_error_text(f"{type(error).__name__}: {error}")[:MAX_MESSAGE_LENGTH]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if "-packages" not in frame.filename and _PACKAGE_DIRECTORY not in path.parents:
            return f"{description} ({sanitize_error_text(path.name)}, line {frame.lineno})"
    return description
