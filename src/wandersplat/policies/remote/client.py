"""The policy that forwards observations to servers. It owns timeouts, reconnection and failover."""

import logging
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from wandersplat.policies.base import Observation, Policy, Unavailable
from wandersplat.policies.remote.server_handle import ServerHandle
from wandersplat.policies.remote.transport import ServerReply, TransportConfig, TransportContext, TransportError
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.utils.config_parser import parse_config, validate_config
from wandersplat.utils.errors import InputError

logger = logging.getLogger(__name__)

MAX_TIMEOUT_S = 1e9  # Locks reject timeouts that are much larger.

Port = Annotated[int, Meta(ge=1, le=65535)]
Timeout = Annotated[float, Meta(ge=0, le=MAX_TIMEOUT_S)]


@dataclass(frozen=True, kw_only=True)
class ConnectionConfig:
    """The addresses of the servers, and the timeouts in seconds. None of these fields affects a score.

    Attributes:
        host: The host name or IP address of all servers.
        port: The server's port, unless `ports` is set.
        ports: The ports of several servers of the same policy, which are queried concurrently.
        request_timeout: Timeout for each request.
        connect_timeout: Time for which a connection is retried, initially and after a failure.
        metadata_timeout: Timeout for a server's optional handshake metadata.
    """

    host: str = "127.0.0.1"
    port: Port = 8000
    ports: tuple[Port, ...] | None = None
    request_timeout: Timeout = 600.0
    connect_timeout: Timeout = 600.0
    metadata_timeout: Timeout = 2.0

    def __post_init__(self) -> None:
        validate_config(self, "policy")
        if not self.host or any(character in self.host for character in "/@[]?# "):
            # The value is not quoted, because a URL can hold a password.
            raise InputError("Invalid config: policy.host must be a host name or an IP address, not a URL.")
        if self.ports and len(set(self.ports)) < len(self.ports):
            raise InputError(f"Invalid config: policy.ports is {list(self.ports)}. List each port once.")


class RemotePolicy(Policy):
    """A policy whose replies come from one or more servers. It connects in `prepare`.

    A failure of a server or a connection gives `Unavailable`, so that the episode restarts or stays unscored.
    Invalid actions are a failure of the policy, as they are in process.

    Args:
        host: See `ConnectionConfig`.
        port: See `ConnectionConfig`.
        ports: See `ConnectionConfig`.
        protocol: The `type` name of a `TransportConfig`.
        **options: The timeouts of `ConnectionConfig`, and the fields of the protocol's config.

    Attributes:
        is_remote: Selects the DAgger defaults for served policies.
        deployment_keys: The config keys that are no part of the policy's identity.
        input_keys: The observation keys that the server receives, or None for all. `prepare` sets it.

    Raises:
        InputError: If an option is unknown or invalid.
    """

    is_remote: ClassVar[bool] = True
    deployment_keys: ClassVar[frozenset[str]] = frozenset(field.name for field in fields(ConnectionConfig))

    def __init__(
        self,
        host: str = ConnectionConfig.host,
        port: int = ConnectionConfig.port,
        ports: Sequence[int] | None = None,
        *,
        protocol: str = "auto",
        **options: Any,
    ) -> None:
        address = {"host": host, "port": port, "ports": None if ports is None else list(ports)}
        self._connection_config = self._parse_connection_config(address | options)
        transport_options = {key: value for key, value in options.items() if key not in self.deployment_keys}
        transport_class: Any = TransportConfig.registry.get_class(protocol)
        self._transport_config: TransportConfig = parse_config(transport_class, transport_options, prefix="policy")
        self._servers: list[ServerHandle] = []
        self._episodes_per_server = 1
        self.input_keys: frozenset[str] | None = None
        self._stop_reasons: dict[str, str | None] = {}
        self._executor = ThreadPoolExecutor(len(ports or [port]), thread_name_prefix="wandersplat-remote")
        # An open connection would make `serve` reject clients with other rules.
        weakref.finalize(self, _disconnect_servers, self._servers).atexit = False

    @classmethod
    def configure_worker(cls, settings: Mapping[str, Any], worker_index: int, worker_count: int) -> dict[str, Any]:
        """Return the policy's config for one worker, with ports that no other worker uses.

        Raises:
            InputError: If a connection field is invalid, or if `ports` has fewer entries than `worker_count`.
        """
        config = cls._parse_connection_config(settings)
        if not config.ports:
            return {**settings, "port": config.port + worker_index}
        if len(config.ports) < worker_count:
            raise InputError(
                f"policy.ports is {list(config.ports)}, but there are {worker_count} workers: "
                "list at least one port for each."
            )
        return {**settings, "ports": list(config.ports[worker_index::worker_count])}

    @classmethod
    def get_max_wait_s(cls, settings: Mapping[str, Any]) -> float:
        """Return an upper bound on the time for which one call blocks, which a worker's timeout must exceed."""
        config = cls._parse_connection_config(settings)
        # `reset` may try each server in turn: it reconnects, sends the rules, and then sends its own request.
        server_wait_s = config.connect_timeout + config.metadata_timeout + 2 * config.request_timeout
        return len(config.ports or [config.port]) * server_wait_s

    @property
    def max_episodes(self) -> int:  # type: ignore[override]
        """The number of concurrent episodes that the enabled servers hold. It decreases after a failover."""
        return max(len(self._get_enabled_servers()) * self._episodes_per_server, 1)

    def prepare(self, rules: Rules, query_every_n: int) -> None:
        """Call `prepare_simulation` with the `wanderland` preset's values for the fields that `rules` lacks."""
        self.prepare_simulation(SimulationConfig.from_rules(rules), query_every_n)

    def prepare_simulation(self, simulation: SimulationConfig, query_every_n: int) -> None:
        """Connect to the servers, which determines `capabilities` and `identity`.

        Raises:
            InputError: If no server is reachable and accepts the rules, or if the servers' policies differ.
        """
        self.close()
        config = self._connection_config
        for port in config.ports or [config.port]:
            context = TransportContext(
                host=config.host,
                port=port,
                simulation=simulation,
                query_every_n=query_every_n,
                request_timeout_s=config.request_timeout,
                metadata_timeout_s=config.metadata_timeout,
            )
            transport = self._transport_config.create_transport(context)
            self._servers.append(ServerHandle(transport, config.connect_timeout))
        self._call_concurrently(ServerHandle.connect_initially, self._servers)

        connected_servers = self._get_enabled_servers()
        if not connected_servers:
            raise InputError(self._format_disabled_reasons())
        if len(connected_servers) < len(self._servers):
            logger.warning("Continuing with the other servers, because %s", self._format_disabled_reasons())
        first_server = connected_servers[0]
        for server in connected_servers:
            if server.identity != first_server.identity:
                self.close()
                raise InputError(
                    f"{first_server.transport.address} and {server.transport.address} returned different handshake "
                    "metadata: serve the same policy on all ports."
                )
        assert first_server.description is not None
        self.identity = first_server.identity
        self.capabilities = first_server.description.capabilities
        self.input_keys = first_server.description.input_keys
        self._episodes_per_server = first_server.description.max_episodes or sys.maxsize // len(self._servers)

    def reset(self, session_id: str) -> None:
        """Start an episode on the server that has the fewest.

        Raises:
            Unavailable: If the server fails, or if no server can take the episode.
            InvalidReplyError: If the served policy's `reset` fails.
        """
        self.finish(session_id)
        for server in self._list_available_servers():
            try:
                server.ensure_connected()
                server.session_ids.add(session_id)
                server.transport.reset_episode(session_id)
                return
            except TransportError as error:
                failure = server.handle_failure(error)
                # The next server takes over from a disabled one, which does not use up an attempt at the episode.
                if server.disabled_reason is None:
                    raise failure from error
        capacity_reason = f"the episode limit of {self._format_addresses()} is {self._episodes_per_server} per server"
        raise Unavailable(self._format_disabled_reasons() or capacity_reason)

    def act_batch(self, observations: list[Observation]) -> list[Any]:
        """Query the servers concurrently, and return one reply for each observation."""
        batches: dict[ServerHandle, list[Observation]] = {}
        replies: dict[str, ServerReply] = {}
        for observation in observations:
            server = self._find_server(observation["session_id"])
            if server is None:
                reason = f"the connection to {self._format_addresses()} was lost during another episode's request"
                replies[observation["session_id"]] = ServerReply(Unavailable(reason))
            else:
                batches.setdefault(server, []).append(observation)

        def request_batch(server: ServerHandle) -> None:
            session_ids = [observation["session_id"] for observation in batches[server]]
            try:
                server_replies = server.transport.request_actions(batches[server])
            except TransportError as error:
                server_replies = [ServerReply(server.handle_failure(error))] * len(session_ids)
            replies.update(zip(session_ids, server_replies, strict=True))

        self._call_concurrently(request_batch, list(batches))
        for session_id, server_reply in replies.items():
            self._stop_reasons[session_id] = server_reply.stop_reason
        return [replies[observation["session_id"]].reply for observation in observations]

    def get_stop_reason(self, session_id: str) -> str | None:
        """Return the kind of stop at any index of an episode's latest reply, such as a `StopReason`.

        The result is None if the reply has no stop, or if the protocol has only the replies of a local policy.
        """
        return self._stop_reasons.get(session_id)

    def finish(self, session_id: str) -> dict[str, Any] | None:
        """End an episode, and return its notes, or None if its connection was lost."""
        self._stop_reasons.pop(session_id, None)
        server = self._find_server(session_id)
        if server is None:
            return None
        server.session_ids.remove(session_id)
        try:
            notes = server.transport.finish_episode(session_id)
        except TransportError as error:
            server.handle_failure(error)
            return None
        server.record_completed_episode()
        return notes

    def close(self) -> None:
        """Close all connections. `prepare` opens them again."""
        _disconnect_servers(self._servers)

    @classmethod
    def _parse_connection_config(cls, settings: Mapping[str, Any]) -> ConnectionConfig:
        values = {key: value for key, value in settings.items() if key in cls.deployment_keys}
        return parse_config(ConnectionConfig, values, prefix="policy")

    def _list_available_servers(self) -> list[ServerHandle]:
        """Return the servers that can take an episode, in order of preference."""
        servers = [
            server for server in self._get_enabled_servers() if len(server.session_ids) < self._episodes_per_server
        ]
        return sorted(servers, key=lambda server: (len(server.session_ids), not server.is_connected))

    def _find_server(self, session_id: str) -> ServerHandle | None:
        return next((server for server in self._servers if session_id in server.session_ids), None)

    def _get_enabled_servers(self) -> list[ServerHandle]:
        return [server for server in self._servers if server.disabled_reason is None]

    def _format_disabled_reasons(self) -> str:
        return "; ".join(server.disabled_reason for server in self._servers if server.disabled_reason)

    def _format_addresses(self) -> str:
        return " or ".join(server.transport.address for server in self._servers)

    def _call_concurrently(self, function: Callable[[ServerHandle], Any], servers: list[ServerHandle]) -> None:
        if len(servers) == 1:
            function(servers[0])
            return
        futures = [self._executor.submit(function, server) for server in servers]
        wait(futures)  # No request may be pending when an exception propagates.
        for future in futures:
            future.result()


def _disconnect_servers(servers: list[ServerHandle]) -> None:
    while servers:
        servers.pop().disconnect_transport()
