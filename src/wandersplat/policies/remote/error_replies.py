"""Detection of replies that report a server failure. GN0's protocol defines no error schema, so servers differ."""

import re
from typing import Any

import numpy as np

from wandersplat.policies.remote.serialization import MAX_QUOTED_CHARACTERS, Message, decode_text
from wandersplat.policies.remote.transport import TransportError

_ERROR_KEY = re.compile(r"(errors?|err|exception|traceback)[_.-]?(message|msg|code|type|text|details?)?")
_STATUS_KEY = re.compile(r"status[_.-]?(code)?")
_ERROR_STATUS = re.compile(
    r"error|fail|fatal|exception|timeout|timed.out|unavailable|not.ready|out.of.memory|^(err|oom|busy)$|^[45]\d\d\b"
)
# A model's own text may say that it "failed to find the goal", so only the form of an exception counts.
_EXCEPTION_TEXT = re.compile(r"(?i:out of memory)|Traceback \(most recent call last\)|^[\w.]*(Error|Exception)(:|\(|$)")
_SUCCESS_TEXTS = ("", "0", "ok", "none", "null", "false")


def raise_for_error(message: Message) -> None:
    """Check a reply for an error field, an error status and `ok: false`. An empty or null error field is no error.

    Raises:
        TransportError: If `message` reports an error, even beside valid actions.
    """
    for key, value in message.items():
        name = str(key).lower()
        if _ERROR_KEY.fullmatch(name):
            is_error = _has_content(value)
        elif _STATUS_KEY.fullmatch(name):
            is_error = _is_error_status(value)
        else:
            is_error = name == "ok" and _is_false(value)
        if is_error:
            raise _create_error(message, key)


def raise_for_ambiguous_error(message: Message) -> None:
    """Check a reply that holds no action for fields that would not indicate an error beside valid actions.

    `success: false` can describe the navigation. An empty error text usually means no error, but it is also the
    text of a `MemoryError`, so it counts unless a status contradicts it. An error in a nested mapping, and the text of
    an exception under any key, count too.

    Raises:
        TransportError: If `message` has such a field.
    """
    if _is_false(message.get("success")):
        raise _create_error(message, "success")
    error_text = decode_text(message.get("error"))
    if isinstance(error_text, str) and not error_text and "status" not in message:
        raise _create_error(message, "error")
    for key, value in message.items():
        text = decode_text(value)
        if isinstance(value, dict):
            raise_for_error(value)
        elif isinstance(text, str) and _EXCEPTION_TEXT.search(text):
            raise _create_error(message, key)


def _has_content(value: Any) -> bool:
    value = decode_text(value.tolist() if isinstance(value, np.ndarray) else value)
    if isinstance(value, str):
        return value.strip().lower() not in _SUCCESS_TEXTS
    return bool(value)


def _is_error_status(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_is_error_status(value.get(key)) for key in ("code", "status")) or _has_content(value.get("error"))
    if isinstance(value, int | np.integer) and value < 0:
        return True
    return _is_false(value) or _ERROR_STATUS.search(str(decode_text(value)).strip().lower()) is not None


def _is_false(value: Any) -> bool:
    return isinstance(value, bool | np.bool_) and not value


def _create_error(message: Message, key: str) -> TransportError:
    quoted_keys = [key, *(name for name in ("message", "detail", "reason") if name in message)]
    # The end of a long value is kept, because the last line of a traceback has the cause.
    fields = [f"{name}={str(decode_text(message[name]))[-MAX_QUOTED_CHARACTERS:]}" for name in quoted_keys]
    return TransportError(f"it reported {', '.join(fields)}")
