"""Messages as msgpack maps, with arrays in openpi's layout. Nothing is unpickled."""

from typing import Any

import msgpack
import numpy as np

from wandersplat.policies.remote.transport import TransportError

MAX_ITEM_BYTES = 1 << 16
MAX_QUOTED_CHARACTERS = 300

Message = dict[str, Any]

_DECODING_ERRORS = (ValueError, TypeError, LookupError, OverflowError, SyntaxError, msgpack.UnpackException)


class ProtocolError(TransportError):
    """A message violates the wire protocol."""


def pack_message(message: Message) -> bytes:
    """Serialize a message, which may hold NumPy arrays and scalars.

    Raises:
        ProtocolError: If a value has a type that the protocol cannot encode.
    """
    try:
        return msgpack.packb(message, default=_encode_numpy_value)
    except (TypeError, OverflowError) as error:
        raise ProtocolError(f"cannot serialize the message: {error}") from error


def unpack_message(frame: bytes | str) -> Message:
    """Deserialize a WebSocket frame. Binary keys become strings, and arrays are writable.

    Raises:
        ProtocolError: If `frame` is text or is not a msgpack map, or if an array is inconsistent or holds objects.
    """
    if isinstance(frame, str):
        # A text frame is usually a traceback, whose last line has the cause.
        raise ProtocolError(f"received a text frame: {frame.strip()[-MAX_QUOTED_CHARACTERS:]}")
    try:
        message = msgpack.unpackb(frame, object_hook=_decode_map, strict_map_key=False)
    except _DECODING_ERRORS as error:
        raise ProtocolError(f"received invalid msgpack data ({repr(error)[:MAX_QUOTED_CHARACTERS]})") from None
    if not isinstance(message, dict):
        raise ProtocolError(f"received a {type(message).__name__}, expected a map")
    return message


def decode_text(value: Any) -> Any:
    """Return `bytes` as UTF-8 text, and any other value unchanged."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _encode_numpy_value(value: Any) -> dict[bytes, Any]:
    if isinstance(value, np.ndarray):
        dtype = _parse_dtype(value.dtype)
        return {b"__ndarray__": True, b"data": value.tobytes(), b"dtype": dtype.str, b"shape": value.shape}
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": _parse_dtype(value.dtype).str}
    raise TypeError(f"the type {type(value).__name__} is not supported")


def _decode_map(raw_fields: dict[Any, Any]) -> Any:
    fields = {decode_text(key): value for key, value in raw_fields.items()}
    if "__npgeneric__" in fields:
        return _parse_dtype(fields["dtype"]).type(fields["data"])
    if "__ndarray__" in fields:
        return _decode_array(fields, fields["dtype"])
    if {"nd", "type", "data"} <= fields.keys():  # The layout of the msgpack-numpy package.
        array = _decode_array(fields, fields["type"])
        return array if fields["nd"] else array[()]
    return fields


def _decode_array(fields: dict[str, Any], dtype_name: Any) -> np.ndarray:
    values = np.frombuffer(fields["data"], _parse_dtype(dtype_name))
    return values.reshape(fields.get("shape", ())).copy()


def _parse_dtype(name: Any) -> np.dtype:
    dtype = np.dtype(decode_text(name))
    if dtype.kind not in "biufSU" or dtype.itemsize > MAX_ITEM_BYTES:
        raise TypeError(f"the dtype {dtype} is not supported")
    return dtype
