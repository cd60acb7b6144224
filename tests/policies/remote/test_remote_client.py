import json
import logging
import math
import threading
import time
from dataclasses import dataclass

import msgpack
import numpy as np
import pytest
from policies.remote.mock_servers import (
    TIMEOUT_S,
    create_client,
    reply_with_steps_then_stop,
    reserve_closed_port,
    run_mock_server,
    run_server,
)
from sim.scene_fixtures import RULES, ScriptedPolicy, create_episode, run_episode, run_policy
from websockets.sync.server import serve

from wandersplat.policies.base import PolicyCapabilities, Step, Unavailable
from wandersplat.policies.remote.client import RemotePolicy
from wandersplat.policies.remote.serialization import pack_message
from wandersplat.policies.remote.transport import ServerDescription, ServerReply, TransportConfig
from wandersplat.runs.records import FailedEpisode
from wandersplat.utils.errors import InputError

ESCAPE_SEQUENCES = "\x1b[2J\x1b]0;title\x07\x9b31m\r"


def create_episodes(count):
    return [create_episode(id=index) for index in range(count)]


def create_observation(session_id="s", image_size_px=2):
    images = np.zeros((1, image_size_px, image_size_px, 3), np.uint8)
    return {"session_id": session_id, "images": images, "instruction": ""}


def start_episode(port, **options):
    policy = create_client(port, **options)
    policy.prepare(RULES, 1)
    policy.reset("s")
    return policy


@pytest.mark.parametrize(
    ("server_options", "metadata_timeout_s"),
    [({}, TIMEOUT_S), ({"metadata": None}, 0.05), ({"delay_metadata": True}, 0.05)],
    ids=["metadata", "no_metadata", "late_metadata"],
)
def test_requests_follow_gn0_protocol(server_options, metadata_timeout_s):
    requests = []
    episodes = [create_episode(id=1, instruction="Go é", heading_deg=90), create_episode(id=2)]
    with run_mock_server(reply_with_steps_then_stop, requests=requests, **server_options) as port:
        records = run_policy(create_client(port, send_state=True, metadata_timeout=metadata_timeout_s), episodes)
    assert [record.trajectory.num_steps for record in records] == [4, 4]
    assert records[0].notes == {
        "stop": "policy_discrete_stop",
        "replies": [{"actions": [1, 2, 1]}, {"actions": [0]}],
        "query_steps": [0, 3],
    }
    assert [request["endpoint"] for request in requests] == ["reset", "infer", "infer"] * 2
    assert requests[0] == {"endpoint": "reset"}
    assert requests[1]["session_id"] == "rooms_1"
    assert requests[1]["instruction"] == "Go é"
    assert requests[1]["images"].shape == (18, 32, 3)
    np.testing.assert_allclose(requests[1]["state.nav_pose"], (2, 5, math.pi / 2), atol=1e-6)

    local_policy = ScriptedPolicy([Step.FORWARD, Step.LEFT, Step.FORWARD], Step.STOP, context_size=3)
    run_episode(local_policy, episodes[0])
    np.testing.assert_array_equal(requests[2]["images"], local_policy.observations[1]["images"])


def test_servers_are_queried_concurrently_with_one_episode_each():
    barrier = threading.Barrier(2, timeout=TIMEOUT_S)
    first_requests = []
    second_requests = []

    def reply_when_both_are_queried(request, websocket):
        barrier.wait()
        return reply_with_steps_then_stop(request, websocket)

    with (
        run_mock_server(reply_when_both_are_queried, requests=first_requests) as first_port,
        run_mock_server(reply_when_both_are_queried, requests=second_requests) as second_port,
    ):
        records = run_policy(create_client(first_port, second_port), create_episodes(6), num_envs=16)
    assert {record.termination for record in records} == {"stopped"}
    for requests in (first_requests, second_requests):
        assert [request["endpoint"] for request in requests] == ["reset", "infer", "infer"] * 3


def test_gn0_connection_never_holds_two_episodes():
    with run_mock_server(reply_with_steps_then_stop) as port:
        policy = start_episode(port)
        with pytest.raises(Unavailable, match="episode limit"):
            policy.reset("another")


SERVER_FAILURES = {
    "timeout": lambda websocket: None,
    "disconnect": lambda websocket: websocket.close(),
    "error": lambda websocket: {"error": "CUDA out of memory", "actions": []},
    "text_frame": lambda websocket: "Traceback",
    "invalid_msgpack": lambda websocket: b"\xc1",
    "no_action_key": lambda websocket: {"status": "ok"},
}


@pytest.mark.parametrize("failure_name", SERVER_FAILURES)
def test_server_failure_restarts_episode_and_persistent_failure_is_unscored(failure_name):
    remaining_failures = {"rooms_0": 1, "rooms_1": 99, "rooms_2": 0}

    def fail_second_request(request, websocket):
        if request["images"].ndim == 4 and remaining_failures[request["session_id"]]:
            remaining_failures[request["session_id"]] -= 1
            return SERVER_FAILURES[failure_name](websocket)
        return reply_with_steps_then_stop(request, websocket)

    request_timeout_s = 1 if failure_name == "timeout" else TIMEOUT_S
    with run_mock_server(fail_second_request) as port:
        restarted, failed, unaffected = run_policy(
            create_client(port, request_timeout=request_timeout_s), create_episodes(3)
        )
    np.testing.assert_array_equal(restarted.trajectory.positions_m, unaffected.trajectory.positions_m)
    assert isinstance(failed, FailedEpisode)
    assert f"127.0.0.1:{port}" in failed.reason
    assert remaining_failures["rooms_1"] == 96


ERROR_FIELDS = [
    {"error": "CUDA out of memory"},
    {b"error": b"CUDA out of memory"},
    {"Error": {"code": 3}},
    {"error": True},
    {"errors": ["a"]},
    {"error_message": "x"},
    {"exception": "ValueError"},
    {"traceback": "Traceback"},
    {"status": "error"},
    {b"status": b"FAILED"},
    {"status": 500},
    {"status_code": 503},
    {"status": {"code": 500}},
    {"ok": False},
]
AMBIGUOUS_ERROR_FIELDS = [
    {"success": False},
    {"error": ""},
    {"info": {"error": "x"}},
    {"message": "CUDA out of memory"},
    {"detail": "RuntimeError: shape mismatch"},
]


@pytest.mark.parametrize(
    ("fields", "actions"),
    [(fields, [1]) for fields in ERROR_FIELDS] + [(fields, []) for fields in ERROR_FIELDS[:2] + AMBIGUOUS_ERROR_FIELDS],
    ids=str,
)
def test_error_in_reply_to_infer_is_a_server_failure(fields, actions):
    with run_mock_server(lambda *_: msgpack.packb({**fields, "actions": actions})) as port:
        (reply,) = start_episode(port).act_batch([create_observation()])
    assert isinstance(reply, Unavailable)


@pytest.mark.parametrize("fields", ERROR_FIELDS + AMBIGUOUS_ERROR_FIELDS, ids=str)
def test_error_in_reply_to_reset_is_a_server_failure(fields):
    server = run_mock_server(reply_with_steps_then_stop, handle_reset=lambda *_: msgpack.packb(fields))
    with server as port, pytest.raises(Unavailable, match=str(port)):
        start_episode(port)


def test_error_in_reply_to_reset_is_detected_after_late_metadata():
    server = run_mock_server(reply_with_steps_then_stop, handle_reset=lambda *_: {"error": "x"}, delay_metadata=True)
    with server as port:
        assert isinstance(run_episode(create_client(port, metadata_timeout=0.05)), FailedEpisode)


@pytest.mark.parametrize(
    "fields",
    [{"error": None}, {"error": ""}, {"error": False}, {"status": 200}, {"success": False}, {"position_error": 0.3}],
    ids=str,
)
def test_fields_that_report_no_error_are_ignored(fields):
    with run_mock_server(lambda *_: {**fields, "actions": [1]}) as port:
        assert start_episode(port).act_batch([create_observation()]) == [[Step.FORWARD]]


@pytest.mark.parametrize("actions", [np.full((1, 3), np.nan), [[math.inf, 0, 0]], [7], np.full((2, 2), 0.5)], ids=str)
def test_invalid_actions_are_scored_as_policy_error(actions):
    with run_mock_server(lambda *_: {"actions": actions}) as port:
        assert run_episode(create_client(port)).termination == "policy_error"


@pytest.mark.parametrize(
    ("reply", "expected_termination"),
    [
        ({"replies": [{"velocity": [math.nan, 0, 0]}]}, "policy_error"),
        ({"replies": [{"velocity": [1, 0]}]}, "policy_error"),
        ({"replies": [{"steps": [7]}]}, "policy_error"),
        ({"replies": []}, "policy_error"),
        ({"replies": [{"fault": "MemoryError: (policy.py, line 3)"}]}, None),
        ({"fault": "OutOfMemoryError: CUDA out of memory"}, None),
        ({"replies": [{"steps": [0]}], "error": "x"}, None),
        ({"replies": [{"steps": [0], "error": "x"}]}, None),
    ],
    ids=str,
)
def test_native_server_of_version_0_2_0_has_the_same_failure_classes(reply, expected_termination):
    metadata = {"wandersplat": {"protocol": 1, "capabilities": {"context_size": 0}, "max_episodes": None}}
    replies = {"act": reply, "finish": {"notes": {}}}
    with run_mock_server(lambda request, _: replies[request["endpoint"]], metadata=metadata) as port:
        outcome = run_episode(create_client(port))
    assert getattr(outcome, "termination", None) == expected_termination


def test_late_native_handshake_does_not_select_gn0_protocol():
    metadata = {"wandersplat": {"protocol": 1}}
    with run_mock_server(reply_with_steps_then_stop, metadata=metadata, delay_metadata=True) as port:
        assert "policy.metadata_timeout" in run_episode(create_client(port, metadata_timeout=0.05)).reason


@pytest.mark.parametrize(
    ("actions", "expected_reason"),
    [
        ([[0.5, 0, 0], [0.0, 0, 0]], "action_near_zero"),
        ([[0.01, 0, 0]], "chunk_low_translation"),
        ([1, 0], "policy_discrete_stop"),
        ([], "empty_action_chunk"),
        ([1, 2], None),
        ([[0.5, 0, 0]], None),
    ],
)
def test_stop_reason_describes_the_latest_reply(actions, expected_reason):
    with run_mock_server(lambda *_: {"actions": actions}) as port:
        policy = start_episode(port, min_chunk_translation=0.15)
        policy.act_batch([create_observation()])
    assert policy.get_stop_reason("s") == expected_reason


@pytest.mark.parametrize("stalled_image_rank", [3, 4], ids=["first_request", "second_request"])
def test_stalled_server_is_disabled_after_four_timeouts(stalled_image_rank):
    stalled_session_ids = []

    def stall_in_every_episode(request, websocket):
        if request["images"].ndim != stalled_image_rank:
            return {"actions": [1]}
        stalled_session_ids.append(request["session_id"])
        return None

    with run_mock_server(stall_in_every_episode) as port:
        outcomes = run_policy(create_client(port, request_timeout=0.5), create_episodes(20))
    assert 0 < len(stalled_session_ids) <= 4
    assert all(f"127.0.0.1:{port}" in outcome.reason for outcome in outcomes)


def test_request_times_out_if_the_server_does_not_read_it():
    test_finished = threading.Event()

    def stop_reading_after_reset(websocket):
        websocket.send(pack_message({"model": "m"}))
        websocket.recv()
        websocket.send(pack_message({"status": "ok"}))
        with websocket.recv_flow_control:  # Blocks the thread that reads the socket.
            test_finished.wait(TIMEOUT_S)

    with run_server(serve(stop_reading_after_reset, "127.0.0.1", 0, max_size=None)) as port:
        policy = start_episode(port, request_timeout=1)
        start_s = time.monotonic()
        (reply,) = policy.act_batch([create_observation(image_size_px=3000)])
        elapsed_s = time.monotonic() - start_s
        test_finished.set()
    assert "request timeout" in str(reply)
    assert elapsed_s < TIMEOUT_S / 2


def test_connect_wait_is_logged_and_its_error_names_the_address(caplog):
    with reserve_closed_port() as port, caplog.at_level(logging.WARNING), pytest.raises(InputError) as error_info:
        create_client(port, connect_timeout=2).prepare(RULES, 1)
    assert f"ws://127.0.0.1:{port}" in str(error_info.value)
    assert caplog.messages == [f"Waiting up to 2 s for a policy server at ws://127.0.0.1:{port}"]


def test_episodes_fail_over_to_the_remaining_server():
    def disconnect_and_stop_listening(websocket):
        websocket.send(pack_message({"model": "m"}))
        websocket.recv()
        failing_server.socket.close()  # `shutdown` would wait for this handler.

    failing_server = serve(disconnect_and_stop_listening, "127.0.0.1", 0)
    with (
        reserve_closed_port() as closed_port,
        run_server(failing_server) as failing_port,
        run_mock_server(reply_with_steps_then_stop) as working_port,
    ):
        policy = create_client(closed_port, failing_port, working_port)
        records = run_policy(policy, create_episodes(5))
    assert {record.termination for record in records} == {"stopped"}
    assert policy.max_episodes == 1


def test_server_with_different_metadata_after_reconnection_is_not_scored():
    metadata = {"checkpoint": "old", "port": 1}

    def change_checkpoint(request, websocket):
        metadata["checkpoint"] = "new"
        websocket.close()

    with run_mock_server(change_checkpoint, metadata=metadata) as port:
        policy = create_client(port)
        assert "metadata changed" in run_episode(policy).reason
    assert policy.identity == {"checkpoint": "old"}


def test_identity_has_no_credentials_or_control_characters():
    metadata = {"api_key": "hunter2-value", "url": "https://user:hunter2-value@example.org", "label": ESCAPE_SEQUENCES}
    with run_mock_server(reply_with_steps_then_stop, metadata=metadata) as port:
        identity = start_episode(port).identity
    assert "hunter2" not in json.dumps(identity)
    assert identity["label"].isprintable()


@pytest.mark.parametrize(
    "handle_request",
    [
        lambda *_: {"error": ESCAPE_SEQUENCES * 10_000},
        lambda *_: ESCAPE_SEQUENCES,
        lambda *_: {"actions": [1], "action_type": ESCAPE_SEQUENCES},
        lambda *_: {"policy_failure": ESCAPE_SEQUENCES},
        lambda _, websocket: websocket.close(1011, ESCAPE_SEQUENCES),
    ],
)
def test_error_text_from_a_server_is_printable_and_bounded(handle_request):
    with run_mock_server(handle_request) as port:
        (reply,) = start_episode(port).act_batch([create_observation()])
    assert isinstance(reply, Exception)
    assert str(reply).isprintable()
    assert len(str(reply)) <= 1000


def test_notes_are_bounded_and_have_one_entry_for_each_reply():
    text_fields = {f"{index}{'k' * 1000}": ESCAPE_SEQUENCES * 200 for index in range(20)}
    with run_mock_server(lambda *_: {"actions": np.ones((1000, 3)), **text_fields}) as port:
        policy = start_episode(port)
        for _ in range(100):
            policy.act_batch([create_observation()])
        notes = policy.finish("s")
    assert len(notes["replies"]) == 100
    assert len(json.dumps(notes)) < 2_200_000
    assert "\\u001b" not in json.dumps(notes)


def test_workers_get_disjoint_ports():
    assert RemotePolicy.configure_worker({"port": 9000, "ports": None}, 2, 3)["port"] == 9002
    assert RemotePolicy.configure_worker({"ports": [1, 2, 3, 4]}, 1, 2)["ports"] == [2, 4]
    with pytest.raises(InputError, match="2 workers"):
        RemotePolicy.configure_worker({"ports": [1]}, 0, 2)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"port": 70_000}, "policy.port"),
        ({"ports": [1, 1]}, "policy.ports"),
        ({"host": "ws://127.0.0.1"}, "policy.host"),
        ({"request_timeout": -1}, "policy.request_timeout"),
        ({"stop_esp": 0.1}, "policy.stop_eps"),
        ({"action_format": "pixels"}, "policy.action_format"),
        ({"protocol": "gn1"}, "gn0"),
    ],
)
def test_invalid_option_is_rejected(options, expected_text):
    with pytest.raises(InputError, match=expected_text):
        RemotePolicy(**options)


class FocalLengthTransport:
    """Opens no socket. It stops at once, and reports the focal length that it was given."""

    address = "test://focal-length"

    def __init__(self, focal_length_px):
        self._focal_length_px = focal_length_px

    def open_connection(self, timeout_s):
        return ServerDescription(metadata={}, capabilities=PolicyCapabilities(0), max_episodes=3)

    def reset_episode(self, session_id):
        pass

    def request_actions(self, observations):
        return [ServerReply(Step.STOP)] * len(observations)

    def finish_episode(self, session_id):
        return {"focal_length_px": self._focal_length_px}

    def close_connection(self):
        pass


@dataclass(frozen=True, kw_only=True)
class FocalLengthTransportConfig(TransportConfig):
    type = "focal_length"

    scale: float = 1.0

    def create_transport(self, context):
        return FocalLengthTransport(self.scale * context.simulation.robot.camera.intrinsics.focal_px)


def test_registered_transport_receives_its_options_and_the_camera_intrinsics():
    TransportConfig.registry.register(FocalLengthTransportConfig)
    policy = RemotePolicy(protocol="focal_length", scale=2)
    assert run_episode(policy).notes["focal_length_px"] == pytest.approx(32)
    assert policy.max_episodes == 3


def test_empty_chunk_beside_a_text_of_the_model_is_a_stop():
    with run_mock_server(lambda *_: {"actions": [], "text": "I failed to find the sofa.", "info": {}}) as port:
        assert start_episode(port).act_batch([create_observation()]) == [Step.STOP]
