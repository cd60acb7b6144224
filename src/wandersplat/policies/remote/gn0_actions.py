"""Conversion of the action chunk in a GN0 server's reply into a policy reply."""

import reprlib
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from wandersplat.policies.base import PoseDeltas, Reply, Step
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.serialization import Message, ProtocolError, decode_text
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError

DISCRETE_FORMAT = "discrete"
DELTA_FORMAT = "nav_delta"

# The keys that can hold the actions, in order of precedence, with the format that each implies.
PAYLOAD_FORMATS = {
    "actions": None,
    "action.nav_delta": DELTA_FORMAT,
    "action.discrete": DISCRETE_FORMAT,
    "action.vlnce": DISCRETE_FORMAT,
    "action": None,
}
FORMAT_KEYS = ("action_type", "action.type", "action_format")
FORMAT_ALIASES = {
    **dict.fromkeys(["discrete", "vlnce", "vln_ce", "int"], DISCRETE_FORMAT),
    **dict.fromkeys(["nav_delta", "nav", "delta", "continuous", "relative", "relative_pose"], DELTA_FORMAT),
}
STEP_NAMES = {
    **dict.fromkeys(["0", "stop", "<stop>"], Step.STOP),
    **dict.fromkeys(["1", "forward", "move_forward", "fwd", "<fwd>"], Step.FORWARD),
    **dict.fromkeys(["2", "left", "turn_left", "<left>"], Step.LEFT),
    **dict.fromkeys(["3", "right", "turn_right", "<right>"], Step.RIGHT),
}

NonNegativeFloat = Annotated[float, Meta(ge=0)]


class StopReason(StrEnum):
    """The ways in which a reply encodes a stop, under the names in GN0's logs."""

    NEAR_ZERO_ROW = "action_near_zero"
    LOW_TRANSLATION = "chunk_low_translation"
    DISCRETE_STOP = "policy_discrete_stop"
    EMPTY_CHUNK = "empty_action_chunk"


class ActionChunk(NamedTuple):
    """The actions of one reply.

    Attributes:
        reply: The actions to execute.
        stop_reason: The kind of stop that a reply of this form encodes.
        has_stop: Whether `reply` holds a stop, at any index.
    """

    reply: Reply
    stop_reason: StopReason
    has_stop: bool


@dataclass(frozen=True, kw_only=True)
class ChunkConfig:
    """How action chunks are interpreted. The defaults are those of GN0's client.

    Attributes:
        action_format: `discrete` or `nav_delta`; or `auto`, which infers the format from each reply.
        max_actions_per_query: Number of actions of a reply that are executed.
        stop_eps: A delta row whose three magnitudes are all at most this value is a stop.
        min_chunk_translation: A reply whose translations sum to less, in metres, is a stop.
        translation_frame: The heading that rotates a row: that at the request, or that before the row's step.
        max_translation: Limit on a row's translation in metres, or 0 for no limit.
        max_yaw: Limit on a row's rotation in radians, or 0 for no limit.
    """

    action_format: str = "auto"
    max_actions_per_query: Annotated[int, Meta(ge=1, le=250)] = 8
    stop_eps: NonNegativeFloat = 1e-3
    min_chunk_translation: NonNegativeFloat = 0.0
    translation_frame: Literal["chunk_start", "current"] = "chunk_start"
    max_translation: NonNegativeFloat = 0.0
    max_yaw: NonNegativeFloat = 0.0

    def __post_init__(self) -> None:
        validate_config(self, "policy")
        if _normalize_format_name(self.action_format) not in ("auto", *FORMAT_ALIASES):
            raise InputError(
                f"Invalid config: policy.action_format is {self.action_format!r}. "
                "Use one of: auto, discrete, nav_delta."
            )


def find_payload_key(message: Message) -> str | None:
    """Return the key of `message` that holds the actions, or None if it has none."""
    return next((key for key in PAYLOAD_FORMATS if key in message), None)


def parse_action_chunk(message: Message, config: ChunkConfig) -> ActionChunk:
    """Interpret the actions in the reply to an `infer` request.

    Args:
        message: The reply.
        config: The format, stop thresholds and limits.

    Raises:
        ProtocolError: If `message` has no action key, so that it is not a reply to `infer`.
        InvalidReplyError: If the actions are invalid, which is a failure of the policy.
    """
    key = find_payload_key(message)
    if key is None:
        raise ProtocolError(f"its reply has no actions: {reprlib.repr(message)}")
    try:
        payload = np.asarray(message[key])
    except ValueError:
        raise InvalidReplyError(f"the server's {key} has rows of different lengths") from None
    if payload.size == 0:
        return ActionChunk(Step.STOP, StopReason.EMPTY_CHUNK, has_stop=True)
    if _select_format(message, key, payload, config) == DELTA_FORMAT:
        return _parse_deltas(np.atleast_2d(payload), config)
    steps = [_parse_step(value) for value in payload.ravel().tolist()]
    executed_steps = steps[: config.max_actions_per_query]
    return ActionChunk(executed_steps, StopReason.DISCRETE_STOP, has_stop=Step.STOP in executed_steps)


def _select_format(message: Message, key: str, payload: np.ndarray, config: ChunkConfig) -> str:
    declared_names = [message.get(format_key) for format_key in FORMAT_KEYS]
    for candidate in (config.action_format, PAYLOAD_FORMATS[key], *declared_names):
        name = "" if candidate is None else _normalize_format_name(candidate)
        if name in FORMAT_ALIASES:
            return FORMAT_ALIASES[name]
        if name not in ("", "auto"):
            raise InvalidReplyError(f"the server's action type is {reprlib.repr(name)}, expected discrete or nav_delta")
    has_delta_shape = payload.shape == (3,) or (payload.ndim == 2 and payload.shape[1] >= 3)
    return DELTA_FORMAT if payload.dtype.kind == "f" and has_delta_shape else DISCRETE_FORMAT


def _parse_deltas(payload: np.ndarray, config: ChunkConfig) -> ActionChunk:
    if payload.dtype.kind not in "fiu" or payload.ndim != 2 or payload.shape[1] < 3:
        raise InvalidReplyError(
            f"the server's deltas are {payload.dtype} of shape {payload.shape}, expected numbers of shape (N, 3)"
        )
    rows = payload[:, :3].astype(np.float64)
    if not np.isfinite(rows).all():
        raise InvalidReplyError("the server's deltas hold nan or inf, expected finite numbers")

    # The minimum applies to the whole reply, and both stop tests precede the limits.
    total_translation_m = np.hypot(rows[:, 0], rows[:, 1]).sum()
    if total_translation_m < config.min_chunk_translation:
        return ActionChunk(Step.STOP, StopReason.LOW_TRANSLATION, has_stop=True)
    rows = rows[: config.max_actions_per_query]
    is_stop_row = (np.abs(rows) <= config.stop_eps).all(axis=1)
    has_stop = bool(is_stop_row.any())
    if has_stop:
        rows = rows[: is_stop_row.argmax()]
    reply = PoseDeltas(_convert_to_body_frame(rows, config), has_stop) if len(rows) else Step.STOP
    return ActionChunk(reply, StopReason.NEAR_ZERO_ROW, has_stop)


def _convert_to_body_frame(rows: np.ndarray, config: ChunkConfig) -> np.ndarray:
    """Limit (N, 3) rows, and express each translation in the body frame before its step."""
    translations_m = rows[:, 0] + 1j * rows[:, 1]  # Multiplying complex numbers rotates them.
    if config.max_translation:
        translations_m *= config.max_translation / np.maximum(np.abs(translations_m), config.max_translation)
    turns_rad = rows[:, 2]
    if config.max_yaw:
        turns_rad = turns_rad.clip(-config.max_yaw, config.max_yaw)
    if config.translation_frame == "chunk_start":
        preceding_turns_rad = np.cumsum(turns_rad) - turns_rad
        translations_m *= np.exp(-1j * preceding_turns_rad)
    return np.column_stack([translations_m.real, translations_m.imag, turns_rad])


def _parse_step(value: Any) -> Step:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    name = str(decode_text(value)).strip().lower()
    if name not in STEP_NAMES:
        raise InvalidReplyError(
            f"the server's discrete action is {reprlib.repr(value)}, expected 0 to 3, stop, forward, left or right"
        )
    return STEP_NAMES[name]


def _normalize_format_name(name: Any) -> str:
    return str(decode_text(name)).strip().lower().replace("-", "_")
