"""The server side of the native protocol."""

from dataclasses import replace

from wandersplat.policies.base import Observation, Unavailable
from wandersplat.policies.errors import POLICY_EXCEPTIONS, describe_exception, is_caused_by_out_of_memory
from wandersplat.policies.invoker import PolicyInvoker
from wandersplat.policies.remote.native_messages import encode_replies
from wandersplat.policies.remote.policy_host import ClientRules, PolicyHost
from wandersplat.policies.remote.sanitization import sanitize_server_text
from wandersplat.policies.remote.serialization import Message
from wandersplat.policies.reply_parser import convert_tensor_to_array
from wandersplat.sim.rules import Rules
from wandersplat.utils.config_parser import parse_config


class NativeEndpoints:
    """Handles the native requests of one connection.

    A client of version 0.2.0 sends no rules. They are inferred from its first observation, so the policy's `reset`
    is deferred until then.

    Args:
        policy_host: The served policy. The caller holds its lock.
    """

    def __init__(self, policy_host: PolicyHost) -> None:
        self._host = policy_host
        self._invoker: PolicyInvoker | None = None
        self._deferred_session_ids: list[str] = []
        self._deferred_failures: dict[str, Message] = {}

    def prepare_policy(self, request: Message) -> PolicyInvoker:
        """Prepare the policy for the rules in a `prepare` request, and return it.

        Raises:
            InputError: If the rules are invalid, conflict with another client's, or are rejected by the policy.
        """
        rules = parse_config(Rules, request["rules"], prefix="rules")
        client_rules = ClientRules(rules, dict(request["simulation"]), int(request["query_every_n"]))
        self._invoker = self._host.attach_client(self, client_rules)
        return self._invoker

    def reset_episode(self, session_id: str) -> Message:
        """Start an episode, and return the reply."""
        if self._invoker is None:
            self._deferred_session_ids.append(session_id)
            return {"status": "reset", "fault": None}
        return {"status": "reset", "fault": None} | self._call_reset(session_id)

    def compute_actions(self, observations: list[Observation]) -> Message:
        """Query the policy, and return the reply: one entry for each observation, or the fault of the batch."""
        if self._invoker is None:
            self._invoker = self._host.attach_client(self, self._infer_rules(observations[0]))
            self._deferred_failures = {name: self._call_reset(name) for name in self._deferred_session_ids}
        failures = [self._find_failure(observation["session_id"]) for observation in observations]
        batch = [observation for observation, failure in zip(observations, failures, strict=True) if not failure]
        message = query_policy(self._invoker, batch) if batch else {"replies": []}
        if "fault" in message:
            return message
        policy_replies = iter(message["replies"])
        return {"replies": [failure or next(policy_replies) for failure in failures]}

    def finish_episode(self, session_id: str) -> Message:
        """End an episode, and return the reply."""
        if session_id in self._deferred_session_ids:
            self._deferred_session_ids.remove(session_id)
        self._deferred_failures.pop(session_id, None)
        return {"notes": self._host.finish_episode(self, session_id)}

    def _call_reset(self, session_id: str) -> Message:
        """Return the failure of the policy's `reset` as a reply, or an empty dict."""
        try:
            fault = self._host.reset_episode(self, session_id)
        except Unavailable as error:
            self._host.finish_episode(self, session_id)
            return {"unavailable": sanitize_server_text(error)}
        return {"fault": sanitize_server_text(fault)} if fault else {}

    def _find_failure(self, session_id: str) -> Message | None:
        if failure := self._deferred_failures.get(session_id):
            return failure
        try:
            self._host.validate_owner(self, session_id)
        except Unavailable as error:
            return {"unavailable": sanitize_server_text(error)}
        return None

    def _infer_rules(self, observation: Observation) -> ClientRules:
        """Return the nearest of the server's rules, with the time step and image size of `observation`."""

        def find_mismatches(candidate: ClientRules) -> tuple[bool, bool]:
            return candidate.rules.shows_goal != ("goal" in observation), candidate.rules.dt != observation["dt"]

        nearest = min(self._host.candidate_rules, key=find_mismatches)
        _, height, width, _ = observation["images"].shape
        return replace(nearest, rules=replace(nearest.rules, dt=observation["dt"], width=width, height=height))


def query_policy(invoker: PolicyInvoker, observations: list[Observation]) -> Message:
    """Call the policy, and return its encoded `replies`, or the `fault` of a batch that failed as a whole."""
    try:
        replies = convert_tensor_to_array(invoker.call_with_dicts(observations))
        command_batch = invoker.parse_replies(replies, len(observations))
    except Unavailable as error:
        return {"replies": [{"unavailable": sanitize_server_text(error)}] * len(observations)}
    except POLICY_EXCEPTIONS as error:
        description = sanitize_server_text(describe_exception(error))
        # As in process, the client retries a failed batch in smaller ones, down to one episode.
        if len(observations) == 1 and is_caused_by_out_of_memory(error):
            return {"replies": [{"unavailable": description}]}
        return {"fault": description}
    return {"replies": encode_replies(replies, command_batch)}
