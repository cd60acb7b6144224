"""Converts the GN0 parity samples to a dataset and a mock policy server."""

import math
import shutil
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import msgspec
import pytest
from datasets.gn_matrix.map_fixtures import create_row, write_marker_splats, write_split_file
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

CHUNK_SIZE = 8
TOLERANCE = 0.002
SCORE_KEYS = ("path_length", "distance_to_goal", "oracle_success", "success", "spl")


def get_session_id(case):
    return f"{case['scene']}_{case['id']}"


def write_dataset(samples_directory, cases, directory):
    """Write the scenes to `directory`, and return the path of a split of `cases`."""
    for scene_id in {case["scene"] for case in cases}:
        (directory / scene_id).mkdir(parents=True)
        for name in ("occupancy.png", "occupancy.json"):
            shutil.copyfile(samples_directory / "scenes" / scene_id / name, directory / scene_id / name)
        write_marker_splats(directory / scene_id / "3dgs_compressed.ply", (0, 0, 1))
    rows = [
        create_row(
            case["start_m"], case["goal_m"], case["heading_deg"], scene_id=case["scene"], trajectory_id=case["id"]
        )
        for case in cases
    ]
    return write_split_file(directory, rows)


@contextmanager
def serve_actions(cases):
    """Serve each case's actions in chunks on a loopback port, which is yielded."""
    actions_by_session = {get_session_id(case): case["actions"] for case in cases}
    query_counts = Counter()

    def create_reply(request):
        if request["endpoint"] == "reset":
            return {"status": "ok"}
        session_id = request["session_id"]
        start_index = CHUNK_SIZE * query_counts[session_id]
        query_counts[session_id] += 1
        return {"actions": actions_by_session[session_id][start_index : start_index + CHUNK_SIZE] or [0]}

    def handle_connection(socket):
        with suppress(ConnectionClosed):
            socket.send(msgspec.msgpack.encode({"model": "parity samples"}))
            for message in socket:
                socket.send(msgspec.msgpack.encode(create_reply(msgspec.msgpack.decode(message))))

    with serve(handle_connection, "127.0.0.1", 0, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


def assert_log_matches(log, case):
    expected = case["expected"]
    scores = {key: log[key] if math.isfinite(log[key]) else None for key in SCORE_KEYS}
    assert scores == pytest.approx({key: expected[key] for key in SCORE_KEYS}, abs=TOLERANCE), case["id"]
    assert log["stop"] == expected["stop"], case["id"]
