"""Hosting of a configured policy in a server."""

from dataclasses import asdict, replace
from typing import Any

import msgspec
from websockets.sync.server import Server

from wandersplat.configs.identity_comparison import normalize_written_paths
from wandersplat.configs.resolution import ResolvedConfig
from wandersplat.configs.schema import ServeConfig
from wandersplat.policies.remote.policy_host import ClientRules, PolicyHost
from wandersplat.policies.remote.server import create_server
from wandersplat.runs.header import PolicyIdentity
from wandersplat.sim.config import RULE_PATHS
from wandersplat.utils.errors import InputError


def create_policy_server(
    resolved: ResolvedConfig[ServeConfig], *, host: str, port: int, max_message_bytes: int
) -> Server:
    """Build a policy, and bind a server for it.

    Args:
        resolved: The policy, the device, and the rules for a client that sends none.
        host: The address to listen on.
        port: The port to listen on, or 0 for any free port.
        max_message_bytes: A larger request closes its connection.

    Returns:
        The server. `serve_forever` handles connections until `shutdown` is called.

    Raises:
        InputError: If the policy cannot be built, or the address cannot be bound.
    """
    config = resolved.config
    builder = _ServedPolicyBuilder(resolved)
    policy_host = PolicyHost(
        builder.build_policy,
        config.simulation,
        query_every_n=config.runner.query_every_n,
        device=config.device,
        update_settings=builder.update_settings,
    )
    identity = msgspec.to_builtins(normalize_written_paths(builder.record_identity()))
    return create_server(policy_host, identity, host=host, port=port, max_message_bytes=max_message_bytes)


class _ServedPolicyBuilder:
    """Builds the policy with the settings that it would have in its client's process."""

    def __init__(self, resolved: ResolvedConfig[ServeConfig]) -> None:
        self._resolved = resolved
        self._factory = resolved.get_policy()
        self._identity: PolicyIdentity | None = None

    def record_identity(self) -> PolicyIdentity:
        """Return the identity of the built policy, which every later build must have."""
        self._identity = self._factory.add_opened_files(self._resolved.get_policy().compute_identity())
        return self._identity

    def update_settings(self, client_rules: ClientRules) -> bool:
        """Resolve interpolations such as `${env.dt}` for a client, and return whether any setting has changed."""
        rule_values = {RULE_PATHS[name]: value for name, value in asdict(client_rules.rules).items()}
        runner = replace(self._resolved.config.runner, query_every_n=client_rules.query_every_n)
        factory = self._resolved.reinterpolate_policy(client_rules.simulation_values | rule_values, runner)
        if repr(factory.settings) == repr(self._factory.settings):  # Unlike `==`, this treats NaN as equal to NaN.
            return False
        self._factory = factory
        return True

    def build_policy(self) -> Any:
        """Build the policy.

        Raises:
            InputError: If its code or weights have changed, since the handshake would then describe another policy.
        """
        differences = self._resolved.get_policy().find_differences(self._identity) if self._identity else []
        if differences:
            raise InputError(f"the policy changed after the server started ({differences[0]}): restart the server")
        return self._factory()
