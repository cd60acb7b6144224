"""NavDP's HTTP protocol, against a loopback stand-in that decodes requests as NavDP's servers do."""

import email.parser
import io
import json
import math
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from sim.scene_fixtures import SIMULATION, create_episode, run_episode, run_policy

from wandersplat.configs.resolution import resolve_named_policy
from wandersplat.policies.base import Unavailable
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.navdp_protocol import NavDpPolicy
from wandersplat.runs.metrics import compute_metrics
from wandersplat.utils.errors import InputError

OBSERVATION = {
    "session_id": "a",
    "images": np.full((1, 2, 2, 3), (200, 100, 20), np.uint8),
    "goal_image": np.full((2, 2, 3), (10, 60, 240), np.uint8),
    "depth": np.array([[0, 0.25], [6.5, 40]], np.float32),
    "goal_body": np.array([3.0, -1.0]),
}


def decode_part(part):
    content = part.get_payload(decode=True)
    if not part.get_filename():
        return json.loads(content)
    pixels = np.asarray(Image.open(io.BytesIO(content)))
    return pixels[..., ::-1] if pixels.ndim == 3 else pixels / 10_000


def plan_straight_path(request):
    """Return up to 2.4 m towards the goal, or zeros within 0.5 m of it, as NavDP does."""
    goal_m = np.array([*request["goal_data"]["goal_x"], *request["goal_data"]["goal_y"], 0])
    distance_m = np.linalg.norm(goal_m)
    end_m = goal_m * min(2.4 / distance_m, 1) * (distance_m > 0.5)
    return {"trajectory": [np.linspace(end_m / 24, end_m, 24).tolist()]}


class RequestHandler(BaseHTTPRequestHandler):
    def do_OPTIONS(self):
        self.send_reply(404 if self.path in self.server.missing_routes else 200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Type"] == "application/json":
            self.server.requests.append((self.path, json.loads(body)))
            self.send_reply({"algo": self.server.algorithm})
            return
        header = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = email.parser.BytesParser().parsebytes(header + body).get_payload()
        request = {part.get_param("name", header="Content-Disposition"): decode_part(part) for part in parts}
        self.server.requests.append((self.path, request))
        if (reply := self.server.plan_path(request)) is not None:
            self.send_reply(reply)

    def send_reply(self, reply):
        self.send_response(reply if isinstance(reply, int) else 200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.requests = []
        server.missing_routes = set()
        server.algorithm = "navdp"
        server.plan_path = plan_straight_path
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def start_episode(server, overrides=None, **options):
    policy = NavDpPolicy(port=server.server_port, **options)
    policy.prepare_simulation(SIMULATION.apply_overrides(overrides or {}), 1)
    policy.reset("a")
    return policy


def test_the_model_receives_rgb_metres_and_the_goal(server):
    start_episode(server, goal="point_and_image").act_batch([OBSERVATION])
    paths, (reset, reset_env, step) = zip(*server.requests, strict=True)
    assert paths == ("/navigator_reset", "/navigator_reset_env", "/navdp_step_ip_mixgoal")
    np.testing.assert_allclose(reset.pop("intrinsic"), [[16, 0, 15.5], [0, 16, 8.5], [0, 0, 1]])
    assert (reset, reset_env) == ({"stop_threshold": -3, "batch_size": 1}, {"env_id": 0})
    np.testing.assert_allclose(step["image"], OBSERVATION["images"][0].astype(int), atol=3)
    np.testing.assert_allclose(step["image_goal"], OBSERVATION["goal_image"].astype(int), atol=3)
    np.testing.assert_allclose(step["depth"], [[6.5535, 0.25], [6.5, 6.5535]])
    assert step["goal_data"] == {"goal_x": [3], "goal_y": [-1]}


@pytest.mark.parametrize("task", ["point_goal", "point_goal_stop"])
def test_noisy_trajectories_are_tracked_within_the_limits_to_the_goal(server, task):
    def plan_noisy_path(request):
        reply = plan_straight_path(request)
        reply["trajectory"][0][0] = [-0.004, 0.003, 0]
        return reply

    server.plan_path = plan_noisy_path
    factory = resolve_named_policy("navdp", {"port": server.server_port}, {}, default_preset="wanderland").get_policy()
    episodes = [create_episode(goal=(3, y_m), id=index) for index, y_m in enumerate([6.2, 3.8])]
    for record in run_policy(factory(), episodes, task=task):
        assert compute_metrics(record).spl > 0.95
        step_lengths_m = np.linalg.norm(np.diff(record.trajectory.positions_m, axis=0), axis=1)
        assert step_lengths_m.max() == pytest.approx(0.5 * SIMULATION.dt)
    assert [path for path, _ in server.requests].count("/navigator_reset_env") == 2


@pytest.mark.parametrize(("left_m", "expected_turn_rad"), [(0, 0), (1, 0.5), (-1, -0.5)])
def test_a_zero_trajectory_holds_still_and_a_lateral_one_turns_in_place(server, left_m, expected_turn_rad):
    server.plan_path = lambda request: {"trajectory": [[[0, left_m, 0]] * 24]}
    step_count = round(1 / SIMULATION.dt)
    trajectory = run_episode(NavDpPolicy(port=server.server_port), max_steps=step_count).trajectory
    assert len(trajectory.positions_m) == step_count + 1
    assert np.ptp(trajectory.positions_m, axis=0).max() == 0
    assert math.remainder(trajectory.headings_rad[-1], math.tau) == pytest.approx(expected_turn_rad)


def test_the_task_selects_the_route_and_an_unsupported_config_is_rejected(server):
    server.plan_path = lambda request: {"trajectory": [[[1, 0]]]}
    start_episode(server, {"env.task": "image_goal"}).act_batch([OBSERVATION])
    path, request = server.requests[-1]
    assert (path, "goal" in request, "goal_data" in request) == ("/imagegoal_step", True, False)
    with pytest.raises(InputError, match="cannot send the goal of task=instruction"):
        start_episode(server, {"env.task": "instruction"})
    with pytest.raises(InputError, match="model=fisheye"):
        start_episode(server, {"robot.sensors.camera.model": "fisheye"})
    server.missing_routes = {"/pointgoal_step"}
    with pytest.raises(InputError, match="no route /pointgoal_step"):
        start_episode(server)


@pytest.mark.parametrize(
    ("reply", "expected_class", "message"),
    [
        (500, Unavailable, "HTTP 500"),
        (None, Unavailable, "connection was lost"),
        ({"error": "x"}, Unavailable, "no JSON key trajectory"),
        ({"trajectory": [[[math.nan, 0]]]}, InvalidReplyError, "nan"),
        ({"trajectory": [[1, 0]]}, InvalidReplyError, "shape"),
    ],
)
def test_only_an_invalid_trajectory_is_a_failure_of_the_policy(server, reply, expected_class, message):
    server.plan_path = lambda request: reply
    (result,) = start_episode(server).act_batch([OBSERVATION])
    assert isinstance(result, expected_class)
    assert message in str(result)


def test_after_a_timeout_the_client_reconnects_only_to_the_same_model(server):
    release = threading.Event()
    server.plan_path = lambda request: release.wait(30) and None
    policy = start_episode(server, request_timeout=1)
    (result,) = policy.act_batch([OBSERVATION])
    release.set()
    assert "request timeout of 1 s" in str(result)
    server.algorithm = "iplanner"
    with pytest.raises(Unavailable, match="metadata changed"):
        policy.reset("a")


def test_a_missing_server_is_reported_after_the_connect_timeout():
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        policy = NavDpPolicy(port=reserved_socket.getsockname()[1], connect_timeout=0)
        with pytest.raises(InputError, match=r"http://127\.0\.0\.1.*start the server"):
            policy.prepare_simulation(SIMULATION, 1)
