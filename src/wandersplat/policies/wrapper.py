"""The base class of policies that modify the actions of another policy."""

from typing import Any

from wandersplat.policies.base import Policy
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.invoker import PolicyInvoker


class PolicyWrapper(Policy):
    """Forwards the optional members of the policy interface. A subclass sets `_invoker` when it is prepared.

    Args:
        policy: The wrapped policy.
    """

    _invoker: PolicyInvoker

    def __init__(self, policy: Any) -> None:
        self.policy = policy

    @property
    def identity(self) -> Any:
        """The wrapped policy's identity."""
        return self._invoker.identity

    @property
    def max_episodes(self) -> int | None:  # type: ignore[override]
        """The wrapped policy's current limit of concurrent episodes."""
        return self._invoker.max_episodes

    def reset(self, session_id: str) -> None:
        """Start an episode of the wrapped policy.

        Raises:
            InvalidReplyError: If its `reset` fails.
            Unavailable: If it is unavailable.
        """
        error = self._invoker.reset_episode(session_id)
        if error is not None:
            raise InvalidReplyError(error)

    def finish(self, session_id: str) -> dict[str, Any]:
        """End an episode of the wrapped policy, and return its notes."""
        return self._invoker.finish_episode(session_id)

    def get_stop_reason(self, session_id: str) -> str | None:
        """Return the kind of stop in the wrapped policy's latest reply, or None if it does not report one."""
        return self.policy.get_stop_reason(session_id) if hasattr(self.policy, "get_stop_reason") else None

    def close(self) -> None:
        """Close the wrapped policy, if it can be closed."""
        if hasattr(self.policy, "close"):
            self.policy.close()
