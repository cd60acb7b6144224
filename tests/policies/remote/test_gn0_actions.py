import cmath
import math

import numpy as np
import pytest

from wandersplat.policies.base import Step
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.gn0_actions import ChunkConfig, StopReason, parse_action_chunk
from wandersplat.policies.remote.gn0_encoding import DeltaEncoder
from wandersplat.policies.remote.serialization import ProtocolError


def parse_actions(actions, **config_values):
    return parse_action_chunk({"actions": actions}, ChunkConfig(**config_values))


@pytest.mark.parametrize(
    ("message", "expected_steps"),
    [
        ({"actions": [[1, 0, 0]]}, [1, 0, 0]),
        ({"action": 2}, [2]),
        ({"actions": ["<FWD>", "Turn_Left", b"right"]}, [1, 2, 3]),
        ({"action.vlnce": [1.0, 2.0, 3.0], "action": [0]}, [1, 2, 3]),
        ({"actions": [1.0, 1.0, 0.0], "action.type": b"VLN-CE"}, [1, 1, 0]),
        ({"actions": [1] * 20}, [1] * 8),
    ],
)
def test_discrete_actions_are_parsed(message, expected_steps):
    assert parse_action_chunk(message, ChunkConfig()).reply == expected_steps


def test_configured_format_overrides_the_declared_format():
    chunk = parse_action_chunk({"action.discrete": [[1, 0, 0]]}, ChunkConfig(action_format="nav_delta"))
    assert chunk.reply.rows.tolist() == [[1, 0, 0]]


@pytest.mark.parametrize(("frame", "second_translation_m"), [("chunk_start", (0, -1)), ("current", (1, 0))])
def test_translation_frame_selects_the_heading_of_each_row(frame, second_translation_m):
    chunk = parse_actions([[1, 0, math.pi / 2, 9], [1.0, 0, 0, math.nan]], translation_frame=frame)
    np.testing.assert_allclose(chunk.reply.rows, [(1, 0, math.pi / 2), (*second_translation_m, 0)], atol=1e-12)


def test_limits_scale_translation_and_clamp_yaw():
    chunk = parse_actions([[3, 4, -1.0], [0, 0, 1e-3], [1, 0, 0]], max_translation=0.5, max_yaw=0.1)
    np.testing.assert_allclose(chunk.reply.rows, [(0.3, 0.4, -0.1)])
    assert chunk.reply.then_stop


def test_stop_tests_precede_the_limits():
    chunk = parse_actions([[1.0, 0, 0]], max_translation=1e-4, min_chunk_translation=0.5)
    assert not chunk.has_stop


@pytest.mark.parametrize(
    ("actions", "config_values", "expected_reason"),
    [
        ([], {}, StopReason.EMPTY_CHUNK),
        ([[0.07, 0, 1], [0.07, 0, 1]], {"min_chunk_translation": 0.15}, StopReason.LOW_TRANSLATION),
        ([[0.0, 0, 0]], {}, StopReason.NEAR_ZERO_ROW),
        ([0], {}, StopReason.DISCRETE_STOP),
    ],
)
def test_each_kind_of_stop_is_identified(actions, config_values, expected_reason):
    chunk = parse_actions(actions, **config_values)
    assert chunk.reply in (Step.STOP, [Step.STOP])
    assert chunk.has_stop
    assert chunk.stop_reason == expected_reason


def test_action_limit_hides_a_later_stop_but_not_later_translation():
    assert not parse_actions([1] * 8 + [0]).has_stop
    assert not parse_actions([[0.1, 0, 0]] * 8 + [[0.0, 0, 0]]).has_stop
    assert not parse_actions([[0.0, 0, 0.1]] * 8 + [[1.0, 0, 0]], min_chunk_translation=0.5).has_stop


@pytest.mark.parametrize(
    "actions", [[4], [-1], [0.5], ["jump"], [[np.nan, 0, 0]], [[0, np.inf, 0]], [[1.0, 0, 0], [1.0]], None, {"a": 1}]
)
def test_invalid_actions_are_a_policy_failure(actions):
    with pytest.raises(InvalidReplyError):
        parse_actions(actions)


def test_reply_without_action_key_is_a_protocol_error():
    with pytest.raises(ProtocolError):
        parse_action_chunk({"status": "ok"}, ChunkConfig())


def integrate_deltas(deltas):
    position_m = 0j
    heading_rad = 0.0
    for forward_m, left_m, turn_rad in deltas:
        position_m += complex(forward_m, left_m) * cmath.rect(1, heading_rad)
        heading_rad += turn_rad
    return position_m, heading_rad


@pytest.mark.parametrize("chunk_length", [1, 3, 8])
@pytest.mark.parametrize("slow_row", [(0, 0, 0), (0.001, 0, 0), (0, -0.0004, 0.0007), (0, 0, -0.001)])
def test_encoded_near_zero_rows_are_no_stop_and_cause_no_drift(slow_row, chunk_length):
    deltas = np.array([slow_row] * 301 + [(0.5, 0, 0.1)] * 4, float)
    encoder = DeltaEncoder()
    executed_deltas = []
    for start in range(0, len(deltas), chunk_length):
        rows = encoder.encode_chunk(deltas[start : start + chunk_length], then_stop=False)
        assert not parse_actions(rows.astype(np.float32)).has_stop
        executed_deltas.extend(parse_actions(rows).reply.rows)
        encoder.record_executed_rows(len(rows))
        assert abs(encoder.heading_error_rad) <= 0.002
    assert integrate_deltas(executed_deltas) == pytest.approx(integrate_deltas(deltas), abs=1e-9)


def test_waiting_causes_no_drift_if_the_client_executes_part_of_each_chunk():
    encoder = DeltaEncoder()
    heading_rad = 0.0
    for _ in range(100):
        heading_rad += encoder.encode_chunk(np.zeros((4, 3)), then_stop=False)[0, 2]
        encoder.record_executed_rows(1)
        assert abs(heading_rad) <= 0.002
