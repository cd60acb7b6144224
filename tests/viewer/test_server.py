import json
from http.client import HTTPConnection
from queue import SimpleQueue
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from wandersplat.viewer.server import ViewerServer

RECEIVED_MESSAGES = SimpleQueue()


@pytest.fixture(scope="module")
def server():
    server = ViewerServer("127.0.0.1", 0, RECEIVED_MESSAGES.put)
    server.publish_state({"constant": 1})
    yield server
    server.stop_server()


def open_connection(server, origin):
    return connect(server.url.replace("http", "ws"), origin=origin, proxy=None)


@pytest.mark.parametrize("origin", [None, "http://127.0.0.1:8080", "http://localhost:9000", "https://[::1]"])
def test_loopback_origin_receives_the_state_and_then_only_its_changes(server, origin):
    with open_connection(server, origin) as connection:
        assert json.loads(connection.recv(timeout=30))["constant"] == 1
        server.publish_state({"constant": 1, "origin": str(origin)})
        assert json.loads(connection.recv(timeout=30)) == {"origin": str(origin)}
        connection.send("message")
        assert RECEIVED_MESSAGES.get(timeout=30) == "message"


@pytest.mark.parametrize(
    "origin", ["https://other.example", "http://localhost.example", "http://127.0.0.1.example", "null"]
)
def test_other_origin_is_rejected(server, origin):
    with pytest.raises(InvalidStatus, match="403"):
        open_connection(server, origin)


@pytest.mark.parametrize(("path", "expected_status"), [("/", 200), ("/main.js", 200), ("/../server.py", 404)])
def test_only_the_files_of_the_page_are_served(server, path, expected_status):
    connection = HTTPConnection(urlsplit(server.url).netloc, timeout=30)
    connection.request("GET", path)
    assert connection.getresponse().status == expected_status
    connection.close()


def test_next_port_is_used_if_the_first_is_in_use(server):
    port = urlsplit(server.url).port
    second_server = ViewerServer("127.0.0.1", port, RECEIVED_MESSAGES.put)
    second_server.stop_server()
    assert urlsplit(second_server.url).port > port
