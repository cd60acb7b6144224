import pickle

import msgpack
import numpy as np
import pytest

from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.gn0_actions import ChunkConfig, parse_action_chunk
from wandersplat.policies.remote.serialization import ProtocolError, pack_message, unpack_message

# The uint8 array [[[1, 2, 3]]], as GN0 sends it.
GN0_ARRAY_BYTES = bytes.fromhex(
    "84 c4 0b 5f5f6e6461727261795f5f c3 c4 04 64617461 c4 03 010203"
    "c4 05 6474797065 a3 7c7531 c4 05 7368617065 93 01 01 03"
)


def test_array_encoding_matches_gn0():
    assert pack_message({"a": np.array([[[1, 2, 3]]], np.uint8)}) == b"\x81\xa1a" + GN0_ARRAY_BYTES
    assert unpack_message(b"\x81\xc4\x01a" + GN0_ARRAY_BYTES)["a"].tolist() == [[[1, 2, 3]]]


def test_numpy_scalar_keeps_its_dtype():
    assert unpack_message(pack_message({"x": np.float32(0.5)}))["x"].dtype == np.float32


def test_msgpack_numpy_layout_is_decoded():
    array = {b"nd": True, b"type": "<f4", b"kind": b"", b"shape": [1, 2], b"data": np.float32([1, 2]).tobytes()}
    scalar = {b"nd": False, b"type": "<i8", b"data": np.int64(3).tobytes()}
    message = unpack_message(msgpack.packb({"array": array, "scalar": scalar}))
    assert message["array"].tolist() == [[1, 2]]
    assert message["scalar"] == 3


@pytest.mark.parametrize(
    "value",
    [
        {b"nd": True, b"type": "|O", b"kind": b"O", b"shape": [1], b"data": pickle.dumps([1])},
        {b"__ndarray__": True, b"dtype": "<c8", b"shape": [1], b"data": bytes(8)},
        {b"__ndarray__": True, b"dtype": "<f4", b"shape": [2**40], b"data": bytes(4)},
        {b"__ndarray__": True},
    ],
)
def test_object_arrays_and_inconsistent_arrays_are_rejected(value):
    with pytest.raises(ProtocolError):
        unpack_message(msgpack.packb({"a": value}))


def test_corrupt_reply_is_parsed_or_raises_a_documented_error():
    rng = np.random.default_rng(0)
    valid_frame = pack_message({"actions": np.ones((2, 3)), "action_type": "nav"})
    rejected_count = 0
    for _ in range(2000):
        corrupt_frame = bytearray(valid_frame)
        corrupt_frame[rng.integers(len(valid_frame))] = rng.integers(256)
        try:
            parse_action_chunk(unpack_message(bytes(corrupt_frame)), ChunkConfig())
        except (ProtocolError, InvalidReplyError):
            rejected_count += 1
    assert 0 < rejected_count < 2000
