"""Conversion of data from a server or its policy into a form that is safe to print and to store."""

import json
import re
from typing import Any

from wandersplat.policies.errors import sanitize_error_text
from wandersplat.policies.remote.serialization import ProtocolError
from wandersplat.utils.credentials import redact_credentials
from wandersplat.utils.errors import escape_control_characters

MAX_ERROR_CHARACTERS = 1000
MAX_SCANNED_CHARACTERS = 10_000  # Larger, so that a credential is not truncated before it is recognised.

# Terminal control characters. Newlines and tabs are harmless, and occur in prompts and model output.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# Handshake fields that describe the server process, not its model.
_PROCESS_KEY = re.compile(
    r"(^|_)(port|host|hostname|device|gpu|pid|rank|time|timestamp|uptime)(_id|_name)?$", re.IGNORECASE
)


def sanitize_server_text(text: Any) -> str:
    """Return `text` as one printable line of bounded length, without credentials."""
    return sanitize_error_text(str(text)[:MAX_SCANNED_CHARACTERS])[:MAX_ERROR_CHARACTERS]


def sanitize_json(value: Any) -> Any:
    """Return `value` as strict JSON data without terminal control characters. Other types become their text.

    Raises:
        ProtocolError: If `value` is nested too deeply.
    """
    try:
        json_text = json.dumps(value, default=str, skipkeys=True)
        return _escape_strings(json.loads(json_text, parse_constant=str))
    except RecursionError:
        raise ProtocolError("its message is nested too deeply") from None


def compute_server_identity(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a server's handshake metadata that identifies its policy, as JSON without credentials."""
    model_fields = {key: value for key, value in metadata.items() if not _PROCESS_KEY.search(str(key))}
    return redact_credentials(sanitize_json(model_fields))


def _escape_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escape_strings(key): _escape_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_strings(item) for item in value]
    if isinstance(value, str):
        return _CONTROL_CHARACTER.sub(lambda match: escape_control_characters(match[0]), value)
    return value
