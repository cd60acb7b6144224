"""Calls into a user's policy, with each failure attributed to the episode that caused it."""

import json
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wandersplat.policies.base import Observation, Policy, PolicyCapabilities, Unavailable
from wandersplat.policies.errors import (
    POLICY_EXCEPTIONS,
    InvalidReplyError,
    describe_exception,
    is_caused_by_out_of_memory,
    sanitize_error_text,
)
from wandersplat.policies.observation_formats import stack_dicts
from wandersplat.policies.reply_parser import CommandBatch, parse_replies
from wandersplat.sim.dynamics.discrete_steps import StepCommands
from wandersplat.sim.rules import Rules
from wandersplat.sim.sensors.base import ObservationSpec
from wandersplat.utils.credentials import redact_credentials
from wandersplat.utils.errors import InputError


class PolicyInvoker:
    """Prepares a policy, and calls it with observations in the dict form.

    It needs no sensors, so it suits a server or a wrapper, whose observations come from elsewhere. `PolicyAdapter`
    extends it for a simulator.

    Args:
        policy: An object with the members of `Policy`.
        rules: Passed to the policy's `prepare`.
        query_every_n: Number of steps for which an `Action` is held.
        device: Device of the tensor form.

    Attributes:
        capabilities: The policy's capabilities, read once after `prepare`.
        observation_specs: The specs of the policy's keys, where they are known.

    Raises:
        InputError: If the object does not implement the interface, or its `prepare` rejects the rules.
    """

    def __init__(self, policy: Any, rules: Rules, *, query_every_n: int = 1, device: str = "auto") -> None:
        self.policy = policy
        self.rules = rules
        self.query_every_n = query_every_n
        self.device = device
        self.observation_specs: Mapping[str, ObservationSpec] = {}
        self._prepare_policy()
        self.capabilities = _read_capabilities(policy)
        # The default `act_batch` is not used: in the loop here, an exception fails one episode instead of a batch.
        self._is_batched = overrides_method(policy, "act_batch")
        policy_name = type(policy).__name__
        if self.capabilities.tensors and not self._is_batched:
            raise InputError(f"The policy {policy_name} sets tensors=True, which is a batched form: define act_batch.")
        if not self._is_batched and not overrides_method(policy, "act"):
            raise InputError(
                f"The policy {policy_name} has no action method: define act(observation) or act_batch(observations)."
            )
        if self.capabilities.tensors:
            from wandersplat.render import resolve_device

            self._torch_device = resolve_device(device)

    @property
    def identity(self) -> Any:
        """The policy's `identity` as strict JSON, or None."""
        return _convert_to_json(getattr(self.policy, "identity", None))

    @property
    def max_episodes(self) -> int | None:
        """The policy's current limit of concurrent episodes, or None."""
        return getattr(self.policy, "max_episodes", None)

    def reset_episode(self, session_id: str) -> str | None:
        """Call the policy's `reset`, and return the description of its error, or None if it succeeded.

        Raises:
            Unavailable: If the policy raises it, or runs out of memory.
        """
        try:
            if hasattr(self.policy, "reset"):
                self.policy.reset(session_id)
        except Unavailable as error:
            raise Unavailable(sanitize_error_text(error)) from error
        except POLICY_EXCEPTIONS as error:
            if is_caused_by_out_of_memory(error):
                raise Unavailable(describe_exception(error)) from error
            return describe_exception(error)
        return None

    def finish_episode(self, session_id: str) -> dict[str, Any]:
        """Call the policy's `finish`, and return its notes as JSON without credentials. An error changes no score."""
        if not hasattr(self.policy, "finish"):
            return {}
        try:
            return redact_credentials(_convert_to_json(dict(self.policy.finish(session_id) or {})))
        except POLICY_EXCEPTIONS as error:
            return {"finish_error": describe_exception(error)}

    def call_with_dicts(self, observations: list[Observation]) -> Any:
        """Return the policy's unparsed replies, after converting the observations to the form that it takes.

        An exception in `act` becomes the reply of its row, as an `InvalidReplyError` or `Unavailable`.

        Raises:
            Exception: Any exception of `act_batch`, and any for which `is_caused_by_out_of_memory` is true.
        """
        if not self.capabilities.tensors:
            return self._call_policy(observations)
        normalize = self.capabilities.rgb_normalize
        batch = stack_dicts(observations, device=self._torch_device, normalize=normalize, specs=self.observation_specs)
        return self._call_policy(batch)

    def parse_replies(self, replies: Any, count: int) -> CommandBatch:
        """Convert the replies to `count` observations into commands.

        Raises:
            InvalidReplyError: If the type or the length of the whole batch is invalid.
        """
        hold_steps = min(self.query_every_n, self.rules.max_steps)
        return parse_replies(
            replies,
            count,
            self.rules,
            holonomic=self.capabilities.holonomic,
            hold_steps=hold_steps,
            step_commands=self._step_commands,
        )

    def compute_commands_from_dicts(self, observations: list[Observation]) -> CommandBatch:
        """Apply `call_with_dicts` and `parse_replies`. A wrapper lets their exceptions propagate to its own caller."""
        return self.parse_replies(self.call_with_dicts(observations), len(observations))

    @cached_property
    def _step_commands(self) -> StepCommands:
        return StepCommands.from_step_sizes(self.rules)

    def _prepare_policy(self) -> None:
        if hasattr(self.policy, "prepare"):
            self.policy.prepare(self.rules, self.query_every_n)

    def _call_policy(self, observations: Any) -> Any:
        if self._is_batched:
            return self.policy.act_batch(observations)
        return [self._call_act(observation) for observation in observations]

    def _call_act(self, observation: Observation) -> Any:
        try:
            return self.policy.act(observation)
        except Unavailable as error:
            return error
        except POLICY_EXCEPTIONS as error:
            # The state of the other episodes may be what fills the memory, so this is a failure of the batch.
            if is_caused_by_out_of_memory(error):
                raise
            return InvalidReplyError(describe_exception(error))


def _convert_to_json(value: Any) -> Any:
    """Return strict JSON: arrays become lists, non-finite numbers become null, and other objects become strings."""
    text = json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    return json.loads(text, parse_constant=lambda _: None)


def overrides_method(policy: Any, method_name: str) -> bool:
    """Return whether `policy` has its own implementation of a method of `Policy`, as opposed to none or the default."""
    method = getattr(policy, method_name, None)
    return callable(method) and getattr(method, "__func__", None) is not getattr(Policy, method_name)


def _read_capabilities(policy: Any) -> PolicyCapabilities:
    attribute_name = f"{type(policy).__name__}.capabilities"
    advice = "Set it to a PolicyCapabilities(context_size=...)."
    try:
        capabilities = policy.capabilities
        if callable(capabilities):
            capabilities = capabilities()
    except POLICY_EXCEPTIONS as error:
        raise InputError(f"Cannot read {attribute_name}: {describe_exception(error)}. {advice}") from error
    if not isinstance(capabilities, PolicyCapabilities):
        raise InputError(f"{attribute_name} is a {type(capabilities).__name__}. {advice}")
    return capabilities
