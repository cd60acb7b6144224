"""The handshake and the replies of the native protocol, which represent any policy reply without loss."""

import reprlib
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from wandersplat.policies.base import (
    Action,
    CameraPitch,
    PolicyCapabilities,
    PoseDeltas,
    Step,
    Unavailable,
    Unparsable,
    Waypoints,
)
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.sanitization import sanitize_server_text
from wandersplat.policies.remote.serialization import Message, ProtocolError
from wandersplat.policies.remote.transport import ServerDescription
from wandersplat.policies.reply_parser import STOP_THRESHOLD, CommandBatch, convert_tensor_to_array
from wandersplat.utils.config_parser import parse_config
from wandersplat.utils.errors import InputError, is_out_of_memory

HANDSHAKE_KEY = "wandersplat"
PROTOCOL_VERSION = 1
ACCEPTS_RULES_KEY = "accepts_rules"  # Set by a server that has the endpoint `prepare`.

# The capabilities that every client knows. Any other is sent only if it differs from its default, because an older
# client rejects unknown fields, and because stored runs compare the handshake.
_BASE_CAPABILITY_NAMES = frozenset(
    {
        "context_size",
        "holonomic",
        "needs_goal_image",
        "rgb_normalize",
        "needs_depth",
        "frame_spacing",
        "frame_spacing_s",
        "needs_track",
        "needs_map",
        "new_frames",
        "tensors",
        "privileged",
    }
)


def is_native_handshake(metadata: Message | None) -> bool:
    """Return whether a server's handshake metadata offers the native protocol."""
    return metadata is not None and isinstance(metadata.get(HANDSHAKE_KEY), dict)


def encode_policy_description(capabilities: PolicyCapabilities, max_episodes: int | None) -> Message:
    """Return the handshake's entry under `HANDSHAKE_KEY` for a policy."""
    defaults = {field.name: field.default for field in fields(capabilities)}
    capability_values = {
        name: value
        for name, value in asdict(capabilities).items()
        if name in _BASE_CAPABILITY_NAMES or value != defaults[name]
    }
    return {"protocol": PROTOCOL_VERSION, "capabilities": capability_values, "max_episodes": max_episodes}


def decode_server_description(metadata: Any) -> ServerDescription:
    """Read the served policy's capabilities from handshake metadata.

    Raises:
        ProtocolError: If the metadata is malformed, or has a capability that this version does not support.
    """
    match metadata:
        case {"wandersplat": {"capabilities": dict(values), "max_episodes": None | int() as max_episodes}}:
            try:
                # Observations are sent as dicts. The server converts them if its policy takes tensors.
                capabilities = parse_config(PolicyCapabilities, values | {"tensors": False}, prefix="capabilities")
            except InputError as error:
                raise ProtocolError(f"this client does not support its policy's capabilities: {error}") from error
            return ServerDescription(metadata=metadata, capabilities=capabilities, max_episodes=max_episodes)
    raise ProtocolError(f"its handshake metadata has no valid capabilities: {reprlib.repr(metadata)}")


def encode_replies(replies: Any, command_batch: CommandBatch) -> list[Message]:
    """Encode what a policy returned for a batch.

    Args:
        replies: A list of replies, or an array with one row for each episode.
        command_batch: The result of parsing `replies`, which identifies the rows that hold no action.
    """
    encoded_replies: list[Message] = []
    for row, reply in enumerate(replies):
        if row in command_batch.errors:
            encoded_replies.append({"fault": sanitize_server_text(command_batch.errors[row])})
        elif row in command_batch.unavailable:
            encoded_replies.append({"unavailable": sanitize_server_text(command_batch.unavailable[row])})
        elif row in command_batch.unparsable:
            encoded_replies.append({"unparsable": "the model's output is unparsable"})
        elif row in command_batch.camera_pitches_deg:
            encoded_replies.append({"camera_pitch_deg": command_batch.camera_pitches_deg[row]})
        elif row in command_batch.paths:
            encoded_replies.append({"waypoints": asdict(command_batch.paths[row])})
        else:
            encoded_replies.append(_encode_action(reply))
    return encoded_replies


def decode_reply(encoded_reply: Any) -> Any:
    """Return the policy reply for one episode. The simulator validates its values as it does for a local policy."""
    match encoded_reply:
        case {"unavailable": reason}:
            return Unavailable(sanitize_server_text(reason))
        case {"fault": description}:
            error = decode_fault(description)
            return Unavailable(str(error)) if isinstance(error, MemoryError) else error
        case {"velocity": [vx, vy, yaw_rate]}:
            return Action(vx, vy, yaw_rate)
        case {"deltas": rows, "then_stop": bool(then_stop)}:
            return PoseDeltas(rows, then_stop)
        case {"waypoints": dict(values)} if values.keys() == {field.name for field in fields(Waypoints)}:
            return Waypoints(**values)
        case {"camera_pitch_deg": pitch_deg}:
            return CameraPitch(pitch_deg)
        case {"steps": list(steps)} if all(isinstance(step, int) and step in Step for step in steps):
            return [Step(step) for step in steps]
        case {"unparsable": _}:
            return Unparsable()
    return InvalidReplyError(
        sanitize_server_text(f"the server returned the invalid reply {reprlib.repr(encoded_reply)}")
    )


def decode_fault(description: Any) -> MemoryError | InvalidReplyError:
    """Return the exception that corresponds to a server's description of an exception in its policy."""
    error = InvalidReplyError(sanitize_server_text(description))
    if is_out_of_memory(error) or str(error).startswith("MemoryError"):
        return MemoryError(str(error))
    return error


def _encode_action(reply: Any) -> Message:
    if isinstance(reply, Action):
        return {"velocity": [float(reply.vx), float(reply.vy), float(reply.yaw_rate)]}
    if isinstance(reply, PoseDeltas):
        rows = np.asarray(convert_tensor_to_array(reply.rows), np.float64)
        return {"deltas": rows, "then_stop": bool(reply.then_stop)}
    if isinstance(reply, np.ndarray):  # A row of three velocities, optionally followed by a stop flag.
        is_stop = len(reply) == 4 and reply[3] > STOP_THRESHOLD
        return {"steps": [Step.STOP.value]} if is_stop else {"velocity": reply[:3].astype(float).tolist()}
    return {"steps": np.ravel(reply).tolist()}
