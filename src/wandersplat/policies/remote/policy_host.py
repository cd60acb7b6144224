"""The served policy, which a server's connections share and which is prepared for their rules."""

import gc
import logging
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Unavailable
from wandersplat.policies.errors import describe_exception
from wandersplat.policies.invoker import PolicyInvoker, overrides_method
from wandersplat.policies.remote.sanitization import sanitize_server_text
from wandersplat.runs.comparison import find_differences
from wandersplat.sim.config import PRESETS, SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.serialization import deserialize_simulation, serialize_simulation
from wandersplat.utils.errors import InputError

logger = logging.getLogger(__name__)

# A client that has just exited may still have a connection that the server has not seen close.
RELEASE_TIMEOUT_S = 2.0
MAX_REPORTED_DIFFERENCES = 3


@dataclass(frozen=True)
class ClientRules:
    """What a client's policy is prepared for.

    Attributes:
        rules: The flat form of the simulation config.
        simulation_values: Its other fields, serialized. They may name sensors that only the client has installed.
        query_every_n: Number of steps for which an `Action` is held.
    """

    rules: Rules
    simulation_values: dict[str, Any]
    query_every_n: int

    @classmethod
    def from_simulation(cls, simulation: SimulationConfig, query_every_n: int) -> "ClientRules":
        """Return the rules of a client that uses `simulation`."""
        _, simulation_values = serialize_simulation(simulation)
        return cls(simulation.rules, simulation_values, query_every_n)

    def to_dict(self) -> dict[str, Any]:
        """Return all fields as one mapping."""
        return {"env": asdict(self.rules), **self.simulation_values, "query_every_n": self.query_every_n}


class PolicyHost:
    """Owns one policy, which serves one set of rules at a time.

    `prepare` is called once for each policy object. If a policy defines it, a change of rules builds a new object.
    A caller holds `lock` during each method call, and while it uses the invoker.

    Args:
        create_policy: Builds the policy.
        simulation: The config for a client that sends none.
        query_every_n: Number of steps for which such a client holds an `Action`.
        device: Device of the tensor form.
        update_settings: Called with each new set of rules. It returns whether `create_policy` will build the policy
            with other settings for them, in which case the policy is built again too.

    Attributes:
        default_rules: The rules for a client that sends none.
        candidate_rules: The default rules, and the `wanderland` preset with the same overrides.
        invoker: The prepared policy, or None if it rejected the latest rules.
        lock: Serializes the requests of all connections.

    Raises:
        InputError: If the policy cannot be built, or does not implement the policy interface.
    """

    def __init__(
        self,
        create_policy: Callable[[], Any],
        simulation: SimulationConfig = PRESETS["gn_bench"],
        *,
        query_every_n: int = 1,
        device: str = "auto",
        update_settings: Callable[[ClientRules], bool] = lambda client_rules: False,
    ) -> None:
        self.default_rules = ClientRules.from_simulation(simulation, query_every_n)
        alternative_rules = ClientRules.from_simulation(_transfer_overrides(simulation), query_every_n)
        self.candidate_rules = [self.default_rules, alternative_rules]
        self.invoker: PolicyInvoker | None = None
        self.lock = threading.Condition()
        self._create_policy = create_policy
        self._update_settings = update_settings
        self._device = device
        self._policy = create_policy()
        self._has_prepare_simulation = hasattr(self._policy, "prepare_simulation")
        self._has_prepare = self._has_prepare_simulation or overrides_method(self._policy, "prepare")
        self._is_prepare_called = False
        self._active_rules: ClientRules | None = None
        self._clients: set[object] = set()
        self._session_owners: dict[str, object] = {}
        self._prepare_for_handshake()

    def attach_client(self, client: object, client_rules: ClientRules) -> PolicyInvoker:
        """Return the policy, prepared for `client_rules`, and keep those rules until the client is detached.

        Raises:
            InputError: If another client uses other rules, or if the policy rejects these.
        """
        self.detach_client(client)
        if not self.lock.wait_for(lambda: client_rules == self._active_rules or not self._clients, RELEASE_TIMEOUT_S):
            raise InputError(self._describe_conflict(client_rules))
        if client_rules != self._active_rules:
            self._prepare_policy(client_rules)
        assert self.invoker is not None
        self._clients.add(client)
        return self.invoker

    def detach_client(self, client: object) -> None:
        """Finish the episodes of `client`, and release its rules."""
        session_ids = [session_id for session_id, owner in self._session_owners.items() if owner is client]
        for session_id in session_ids:
            self.finish_episode(client, session_id)
        self._clients.discard(client)
        self.lock.notify_all()

    def reset_episode(self, client: object, session_id: str) -> str | None:
        """Start an episode for an attached client, and return the error of the policy's `reset`, if any.

        The latest reset owns a session id, so that a client which reconnects can restart its episodes.

        Raises:
            Unavailable: If the policy raises it, or already holds its maximum number of episodes.
        """
        assert self.invoker is not None
        max_episodes = self.invoker.max_episodes
        if max_episodes and session_id not in self._session_owners and len(self._session_owners) >= max_episodes:
            raise Unavailable(f"the served policy's max_episodes is {max_episodes}: start one server for each client")
        self._session_owners[session_id] = client
        return self.invoker.reset_episode(session_id)

    def validate_owner(self, client: object, session_id: str) -> None:
        """Raise `Unavailable` unless `client` is the one that last reset the episode."""
        if self._session_owners.get(session_id) is not client:
            raise Unavailable(
                f"episode {session_id} was not reset on this connection, or another client of the server has reset it"
            )

    def finish_episode(self, client: object, session_id: str) -> dict[str, Any]:
        """End an episode that `client` owns, and return the policy's notes."""
        if self._session_owners.get(session_id) is not client:
            return {}
        assert self.invoker is not None
        del self._session_owners[session_id]
        return self.invoker.finish_episode(session_id)

    def _prepare_for_handshake(self) -> None:
        """Prepare the policy before any client connects, since the handshake holds its capabilities."""
        errors = []
        for client_rules in self.candidate_rules:
            try:
                self._prepare_policy(client_rules)
                return
            except Exception as error:  # A policy may reject rules with any exception, such as a failed assertion.
                if not self._has_prepare:
                    raise
                errors.append(describe_exception(error))
        logger.warning(
            "The policy rejects the server's own rules, so each client must send suitable ones: %s",
            sanitize_server_text(errors[0]),
        )

    def _prepare_policy(self, client_rules: ClientRules) -> None:
        self.invoker = None
        self._active_rules = None
        has_other_settings = self._update_settings(client_rules)
        if has_other_settings or self._policy is None or (self._has_prepare and self._is_prepare_called):
            if hasattr(self._policy, "close"):
                self._policy.close()
            self._policy = None
            gc.collect()  # Two copies of a model may not fit in memory.
            self._policy = self._create_policy()
        self._is_prepare_called = True
        options: dict[str, Any] = {"query_every_n": client_rules.query_every_n, "device": self._device}
        if self._has_prepare_simulation:
            simulation = deserialize_simulation(asdict(client_rules.rules), client_rules.simulation_values)
            self.invoker = PolicyAdapter(self._policy, simulation, **options)
        else:
            self.invoker = PolicyInvoker(self._policy, client_rules.rules, **options)
        self._active_rules = client_rules

    def _describe_conflict(self, client_rules: ClientRules) -> str:
        assert self._active_rules is not None
        differences = list(find_differences(self._active_rules.to_dict(), client_rules.to_dict()))
        return (
            "another client is using this server with different rules; wait until it exits, or start a second "
            f"server ({'; '.join(differences[:MAX_REPORTED_DIFFERENCES])})"
        )


def _transfer_overrides(simulation: SimulationConfig) -> SimulationConfig:
    """Return the `wanderland` preset, with the rules in which `simulation` differs from the `gn_bench` preset."""
    preset_values = asdict(PRESETS["gn_bench"].rules)
    overrides = {name: value for name, value in asdict(simulation.rules).items() if value != preset_values[name]}
    return SimulationConfig.from_rules(replace(PRESETS["wanderland"].rules, **overrides))
