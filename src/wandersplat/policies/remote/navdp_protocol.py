"""The client side of NavDP's HTTP protocol, whose servers reply to RGB-D and a goal with a trajectory."""

import json
import reprlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import urllib3
from msgspec import Meta
from urllib3.exceptions import ConnectTimeoutError, HTTPError, NewConnectionError, ReadTimeoutError

from wandersplat.policies.base import Observation, PolicyCapabilities, Step, Waypoints
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.remote.client import ConnectionConfig, RemotePolicy
from wandersplat.policies.remote.navdp_messages import decode_trajectory, encode_depth, encode_image, select_waypoints
from wandersplat.policies.remote.serialization import ProtocolError
from wandersplat.policies.remote.transport import (
    PolicyTransport,
    RequestTimeoutError,
    ServerDescription,
    ServerReply,
    ServerUnreachableError,
    TransportConfig,
    TransportContext,
    TransportError,
)
from wandersplat.utils.errors import InputError

DEFAULT_PORT = 8888
MIN_TIMEOUT_S = 1e-3  # urllib3 rejects a timeout of 0.


class _StepRoute(NamedTuple):
    """The route for one kind of goal, and the form field of each observation key that describes the goal."""

    path: str
    goal_fields: dict[str, str]


_STEP_ROUTES = {
    "point": _StepRoute("/pointgoal_step", {"goal_body": "goal_data"}),
    "image": _StepRoute("/imagegoal_step", {"goal_image": "goal"}),
    "point_and_image": _StepRoute("/navdp_step_ip_mixgoal", {"goal_body": "goal_data", "goal_image": "image_goal"}),
    "none": _StepRoute("/nogoal_step", {}),
}


@dataclass(frozen=True, kw_only=True)
class NavDpTransportConfig(TransportConfig):
    """NavDP's protocol.

    Attributes:
        goal: The goal that requests include. `auto` is the point if the task reveals it, and otherwise the image.
        stop_threshold: The critic's score below which the model `navdp` turns in place.
        speed_mps: Maximum speed along a trajectory.
        yaw_rate_radps: Maximum turn rate along a trajectory.
        waypoint_spacing_m: A point that is nearer than this to the previous waypoint is skipped.
        stop_distance_m: A trajectory that stays within this distance is a STOP, if the task requires one.
    """

    type = "navdp"

    goal: Literal["auto", "point", "image", "point_and_image", "none"] = "auto"
    stop_threshold: float = -3.0
    speed_mps: Annotated[float, Meta(gt=0)] = 0.5
    yaw_rate_radps: Annotated[float, Meta(gt=0)] = 0.5
    waypoint_spacing_m: Annotated[float, Meta(ge=0)] = 0.3
    stop_distance_m: Annotated[float, Meta(ge=0)] = 0.05

    def create_transport(self, context: TransportContext) -> PolicyTransport:
        return NavDpTransport(context, self)


class NavDpTransport:
    """A `PolicyTransport` for one episode at a time.

    The protocol has batches, but each request advances the history of every row, and `stop_threshold` applies to the
    best score of all rows. An episode's score would then depend on the other episodes.

    Raises:
        InputError: If the protocol cannot describe the camera or the task's goal.
    """

    def __init__(self, context: TransportContext, config: NavDpTransportConfig) -> None:
        camera = context.simulation.robot.camera
        if camera.model != "pinhole" or camera.yaw_deg != 0:
            raise InputError(
                f"robot.sensors.camera has model={camera.model} and yaw_deg={camera.yaw_deg:g}, but NavDP's protocol "
                "requires model=pinhole and yaw_deg=0."
            )
        task = context.simulation.create_task()
        goal: str | None = config.goal
        if goal == "auto":
            visible_keys = task.observation_keys
            goal = "point" if "goal_body" in visible_keys else "image" if "goal_image" in visible_keys else None
        if goal is None:
            raise InputError(
                f"NavDP's protocol cannot send the goal of task={context.simulation.task.type}. "
                "Use task=point_goal or task=image_goal, or set policy.goal=none."
            )
        self.address = context.format_url("http")
        self._context = context
        self._config = config
        self._route = _STEP_ROUTES[goal]
        self._requires_stop = not task.ends_on_arrival
        self._pool: urllib3.HTTPConnectionPool | None = None

    def open_connection(self, timeout_s: float) -> ServerDescription:
        self.close_connection()
        # A pool, unlike urllib3's other interfaces, uses no proxy. `retries=False` also disables redirects.
        request_timeout_s = max(self._context.request_timeout_s, MIN_TIMEOUT_S)
        self._pool = urllib3.HTTPConnectionPool(
            self._context.host, self._context.port, timeout=request_timeout_s, retries=False
        )
        try:
            status = self._pool.request("OPTIONS", self._route.path, timeout=timeout_s).status
        except HTTPError as error:
            raise ServerUnreachableError(str(error)) from error
        if status == HTTPStatus.NOT_FOUND:
            raise TransportError(f"it has no route {self._route.path}; set policy.goal to a goal that its model takes")

        intrinsics = self._context.simulation.robot.camera.intrinsics
        fx, fy, cx, cy = intrinsics.projection
        request = {
            "intrinsic": [[fx, intrinsics.skew, cx], [0.0, fy, cy], [0.0, 0.0, 1.0]],
            "stop_threshold": self._config.stop_threshold,
            "batch_size": 1,
        }
        goal_keys = tuple(self._route.goal_fields)
        return ServerDescription(
            metadata={"algo": self._post_request("/navigator_reset", "algo", json=request)},
            capabilities=PolicyCapabilities(1, needs_depth=True, observation_keys=goal_keys),
            max_episodes=1,
            input_keys=frozenset(["images", "depth", *goal_keys]),
        )

    def reset_episode(self, session_id: str) -> None:
        self._post_request("/navigator_reset_env", "algo", json={"env_id": 0})

    def request_actions(self, observations: list[Observation]) -> list[ServerReply]:
        return [ServerReply(self._request_waypoints(observation)) for observation in observations]

    def finish_episode(self, session_id: str) -> dict[str, Any]:
        return {}

    def close_connection(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None

    def _request_waypoints(self, observation: Observation) -> Waypoints | Step | InvalidReplyError:
        trajectory = self._post_request(self._route.path, "trajectory", fields=self._create_form(observation))
        try:
            points_m = decode_trajectory(trajectory)
        except InvalidReplyError as error:
            return error
        config = self._config
        if self._requires_stop and np.hypot(*points_m.T).max() <= config.stop_distance_m:
            return Step.STOP
        return Waypoints(select_waypoints(points_m, config.waypoint_spacing_m), config.speed_mps, config.yaw_rate_radps)

    def _create_form(self, observation: Observation) -> dict[str, Any]:
        form: dict[str, Any] = dict.fromkeys(("rgb_time", "depth_time"), str(time.time()))
        form["image"] = encode_image(observation["images"][-1])
        form["depth"] = encode_depth(observation["depth"])
        for key, field_name in self._route.goal_fields.items():
            if key == "goal_image":
                form[field_name] = encode_image(observation[key])
            else:
                forward_m, left_m = observation[key].tolist()
                form[field_name] = json.dumps({"goal_x": [forward_m], "goal_y": [left_m]})
        return form

    def _post_request(self, path: str, reply_key: str, **body: Any) -> Any:
        """Send `json` or the multipart `fields`, and return the value of `reply_key` in the reply."""
        if self._pool is None:
            raise TransportError("the connection is closed")
        try:
            response = self._pool.request("POST", path, **body)
        except HTTPError as error:
            # NewConnectionError is a subclass of ConnectTimeoutError, and a send timeout is a ProtocolError's context.
            is_timeout = isinstance(error, ConnectTimeoutError | ReadTimeoutError)
            if (is_timeout and not isinstance(error, NewConnectionError)) or isinstance(
                error.__context__, TimeoutError
            ):
                timeout_s = self._context.request_timeout_s
                raise RequestTimeoutError(f"no reply within the request timeout of {timeout_s:g} s") from error
            raise TransportError(f"the connection was lost: {error}") from error
        if response.status != HTTPStatus.OK:
            raise TransportError(f"{path} returned HTTP {response.status}; the server's output has the cause")
        try:
            return response.json()[reply_key]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise ProtocolError(f"its reply has no JSON key {reply_key}: {reprlib.repr(response.data)}") from None


class NavDpPolicy(RemotePolicy):
    """A `RemotePolicy` with NavDP's protocol and default port. `options` may hold the fields of its config."""

    def __init__(
        self,
        host: str = ConnectionConfig.host,
        port: int = DEFAULT_PORT,
        ports: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(host, port, ports, protocol=NavDpTransportConfig.type, **options)

    @classmethod
    def configure_worker(cls, settings: Mapping[str, Any], worker_index: int, worker_count: int) -> dict[str, Any]:
        return super().configure_worker({"port": DEFAULT_PORT, **settings}, worker_index, worker_count)
