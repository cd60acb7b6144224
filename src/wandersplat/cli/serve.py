"""`wandersplat serve`."""

from contextlib import suppress

from wandersplat.api.serving import create_policy_server
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import ServeConfig


def run_serve_command(overrides: list[str], *, host: str, port: int, max_message_mb: int) -> None:
    """Serve the policy that `overrides` selects, until the process is interrupted."""
    resolved = resolve_config(ServeConfig, overrides)
    server = create_policy_server(resolved, host=host, port=port, max_message_bytes=max_message_mb << 20)
    with server, suppress(KeyboardInterrupt):
        bound_port = server.socket.getsockname()[1]
        print(f"Serving {resolved.get_policy().name} on ws://{host}:{bound_port}", flush=True)
        server.serve_forever()
