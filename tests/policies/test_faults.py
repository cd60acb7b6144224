"""A policy's failure affects only its own episode, and a transient failure is not scored."""

import math
import sys

import numpy as np
import pytest
import torch
from sim.scene_fixtures import (
    RULES,
    ScriptedPolicy,
    create_episode,
    create_random_episodes,
    run_episode,
    run_policy,
)

from wandersplat.policies.base import Action, Policy, PolicyCapabilities, PoseDeltas, Step, Unavailable
from wandersplat.policies.baselines import OraclePolicy
from wandersplat.policies.errors import InvalidReplyError
from wandersplat.policies.invoker import PolicyInvoker
from wandersplat.policies.reply_parser import convert_to_reply
from wandersplat.runs.records import EpisodeRecord, FailedEpisode
from wandersplat.utils.errors import InputError

TERMINAL_ESCAPES = "\x1b[2J\x9b31m\x07\r\u202e"


class CountingPolicy(Policy):
    """Its action depends on the number of queries, so a repeated or lost query changes the trajectory.

    At the fourth query of episode 5, it returns the result of `inject_fault`.
    """

    capabilities = PolicyCapabilities(context_size=0)

    def __init__(self, inject_fault=None):
        self.inject_fault = inject_fault
        self.query_counts = {}

    def reset(self, session_id):
        self.query_counts[session_id] = 0

    def finish(self, session_id):
        del self.query_counts[session_id]

    def act(self, observation):
        session_id = observation["session_id"]
        self.query_counts[session_id] += 1
        if self.inject_fault and session_id == "rooms_5" and self.query_counts[session_id] == 4:
            return self.inject_fault()
        return Action(1, 0, math.sin(self.query_counts[session_id]))


class BatchedCountingPolicy(CountingPolicy):
    def act_batch(self, observations):
        return [reply for reply in map(self.act, observations) if reply != "omit"]


class WrappedCountingPolicy(Policy):
    """Forwards every call to a `CountingPolicy`, as the residual and intervention policies do to theirs."""

    capabilities = PolicyCapabilities(context_size=0)

    def __init__(self, inject_fault=None):
        self.invoker = PolicyInvoker(CountingPolicy(inject_fault), RULES)

    def reset(self, session_id):
        self.invoker.reset_episode(session_id)

    def act_batch(self, observations):
        batch = self.invoker.compute_commands_from_dicts(observations)
        return [convert_to_reply(batch, row, batch.commands[row]) for row in range(len(observations))]


class TensorPolicy:
    """Returns `create_reply(mask)`, where the mask selects the row of episode 1."""

    capabilities = PolicyCapabilities(context_size=0, tensors=True)

    def __init__(self, create_reply):
        self.create_reply = create_reply

    def act_batch(self, batch):
        return self.create_reply(torch.tensor([session_id == "rooms_1" for session_id in batch["session_id"]]))


class OutOfMemoryTensor:
    """Stands for a CUDA tensor whose kernel failed, which torch reports when the tensor is read."""

    def detach(self):
        raise RuntimeError("CUDA error: out of memory")


def get_positions(records):
    return [record.trajectory.positions_m.tolist() for record in records]


def raise_error(error, cause=None):
    raise error from cause


def raise_while_handling_memory_error():
    try:
        raise MemoryError
    except MemoryError:
        raise_error(ValueError("inference failed"))


@pytest.mark.parametrize("policy_class", [CountingPolicy, BatchedCountingPolicy])
@pytest.mark.parametrize(
    ("inject_fault", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero (test_faults.py, line"),
        (lambda: sys.exit(3), "SystemExit: 3"),
        (lambda: raise_error(InputError()), "InputError"),
        (lambda: Action(math.nan, 0, 0), "nan"),
        (lambda: Action(0, math.inf, 0), "inf"),
        (lambda: Action(None, 0, 0), "plain numbers"),
        (lambda: PoseDeltas([(0, math.nan, 0)]), "nan"),
        (lambda: PoseDeltas([]), "shape"),
        (lambda: None, "returned None"),
        (lambda: (0.5, 0, 0), "return an Action"),
        (lambda: [], "return an Action"),
        (lambda: "omit", "return a"),
    ],
)
def test_error_is_attributed_only_to_its_episode(policy_class, inject_fault, message):
    episodes = create_random_episodes(12)
    expected_positions = get_positions(run_policy(policy_class(), episodes, num_envs=1, max_steps=10))
    expected_positions[5] = expected_positions[5][:4]
    records = run_policy(policy_class(inject_fault), episodes, num_envs=8, max_steps=10)
    assert [record.episode_id for record in records if record.error] == [5]
    assert records[5].termination == "policy_error"
    assert message in records[5].error
    assert get_positions(records) == expected_positions


@pytest.mark.parametrize("policy_class", [CountingPolicy, BatchedCountingPolicy, WrappedCountingPolicy])
@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda: raise_error(MemoryError()),
        lambda: raise_error(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")),
        lambda: raise_error(ValueError("inference failed"), cause=MemoryError()),
        lambda: raise_error(ExceptionGroup("inference failed", [MemoryError()])),
        raise_while_handling_memory_error,
        lambda: PoseDeltas(OutOfMemoryTensor()),
    ],
)
def test_persistent_out_of_memory_leaves_only_its_episode_unscored(policy_class, inject_fault):
    episodes = create_random_episodes(8)
    expected_positions = get_positions(run_policy(policy_class(), episodes, max_steps=6))
    outcomes = run_policy(policy_class(inject_fault), episodes, num_envs=8, max_steps=6)
    assert isinstance(outcomes.pop(5), FailedEpisode)
    assert get_positions(outcomes) == expected_positions[:5] + expected_positions[6:]


def test_error_is_scored_even_if_the_caller_is_handling_a_memory_error():
    try:
        raise MemoryError
    except MemoryError:
        record = run_episode(CountingPolicy(lambda: 1 / 0), create_episode(id=5))
    assert record.termination == "policy_error"


@pytest.mark.parametrize("policy_class", [CountingPolicy, BatchedCountingPolicy, WrappedCountingPolicy])
@pytest.mark.parametrize("num_envs", [1, 8])
def test_transient_out_of_memory_changes_no_trajectory(policy_class, num_envs):
    pending_errors = [MemoryError()]

    def fail_once():
        if pending_errors:
            raise pending_errors.pop()
        return Action(1, 0, math.sin(4))

    episodes = create_random_episodes(8)
    records = run_policy(policy_class(fail_once), episodes, num_envs=num_envs, max_steps=6)
    assert not pending_errors
    assert get_positions(records) == get_positions(run_policy(policy_class(), episodes, max_steps=6))


@pytest.mark.parametrize("policy_class", [CountingPolicy, BatchedCountingPolicy])
def test_batch_that_exhausts_memory_is_retried_in_smaller_batches_with_a_warning(policy_class, caplog):
    class MemoryLimitedPolicy(policy_class):
        def act(self, observation):
            reply = super().act(observation)
            if len(self.query_counts) > 2:
                raise MemoryError("too many episodes")
            return reply

    episodes = create_random_episodes(9)
    expected_positions = get_positions(run_policy(CountingPolicy(), episodes, max_steps=5))
    assert get_positions(run_policy(MemoryLimitedPolicy(), episodes, num_envs=8, max_steps=5)) == expected_positions
    assert "too many episodes" in caplog.text


@pytest.mark.parametrize(
    ("error", "expected_class"), [(AssertionError("no map"), EpisodeRecord), (MemoryError("no map"), FailedEpisode)]
)
def test_failed_reset_is_scored_unless_memory_is_exhausted(error, expected_class):
    class FailingResetPolicy(ScriptedPolicy):
        def reset(self, session_id):
            if session_id == "rooms_1":
                raise error

    failed, completed = run_policy(FailingResetPolicy(Step.STOP), [create_episode(id=1), create_episode(id=2)])
    assert type(failed) is expected_class
    assert "no map" in (failed.error if expected_class is EpisodeRecord else failed.reason)
    assert completed.termination == "stopped"


@pytest.mark.parametrize("method_name", ["reset", "act", "act_batch", "finish"])
@pytest.mark.parametrize("error_class", [RuntimeError, InputError, InvalidReplyError, Unavailable, MemoryError])
def test_raised_error_text_has_no_control_characters(method_name, error_class):
    policy = ScriptedPolicy(Step.STOP)
    setattr(policy, method_name, lambda _: raise_error(error_class(f"failure {TERMINAL_ESCAPES}")))
    outcome = run_episode(policy)
    text = outcome.reason if isinstance(outcome, FailedEpisode) else outcome.error or outcome.notes["finish_error"]
    assert "failure \\x1b[2J" in text
    assert text.isprintable()


@pytest.mark.parametrize(
    "reply",
    [
        Unavailable(TERMINAL_ESCAPES),
        InvalidReplyError(TERMINAL_ESCAPES),
        type("Reply", (), {"__repr__": lambda _: TERMINAL_ESCAPES})(),
    ],
    ids=["unavailable", "invalid", "repr"],
)
def test_returned_error_text_has_no_control_characters(reply):
    outcome = run_episode(ScriptedPolicy(reply))
    text = outcome.reason if isinstance(outcome, FailedEpisode) else outcome.error
    assert "\\x1b[2J" in text
    assert text.isprintable()


@pytest.mark.parametrize(
    ("create_reply", "termination"),
    [
        (lambda mask: torch.where(mask, torch.nan, 1.0)[:, None].expand(-1, 3).bfloat16(), "policy_error"),
        (lambda mask: torch.where(mask, 9, Step.FORWARD), "policy_error"),
        (lambda mask: torch.ones(len(mask) + mask.sum(), 3), "policy_error"),
        (lambda mask: torch.where(mask, Step.STOP, Step.FORWARD), "stopped"),
        (lambda mask: np.column_stack([np.ones((len(mask), 3)), mask]), "stopped"),
    ],
)
def test_row_of_a_tensor_reply_affects_only_its_episode(create_reply, termination):
    records = run_policy(TensorPolicy(create_reply), [create_episode(id=index) for index in range(3)], max_steps=3)
    assert [record.termination for record in records] == ["frame_cap", termination, "frame_cap"]
    assert records[1].trajectory.positions_m[-1].tolist() == [2, 5, 0]


def test_credentials_are_removed_from_errors_and_notes():
    url = "http://user:correct-horse@localhost/model"
    policy = ScriptedPolicy(Step.STOP)
    policy.act = lambda _: raise_error(ConnectionError(f"cannot reach {url}"))
    policy.finish = lambda _: {"api_key": "correct-horse", "replies": ["<FWD>"]}
    record = run_episode(policy)
    assert "cannot reach http://user:(hidden)@localhost/model" in record.error
    assert record.notes == {"api_key": "(hidden)", "replies": ["<FWD>"], "query_steps": [0]}


def test_delegating_wrapper_keeps_its_own_prepare():
    class DelegatingPolicy:
        prepared_rules = None

        def prepare(self, rules, query_every_n):
            self.prepared_rules = rules

        def __getattr__(self, name):
            return getattr(OraclePolicy(), name)

    policy = DelegatingPolicy()
    run_episode(policy)
    assert policy.prepared_rules == RULES


def test_capabilities_are_read_once():
    class ReadCountingPolicy(Policy):
        read_count = 0

        @property
        def capabilities(self):
            self.read_count += 1
            return PolicyCapabilities(context_size=0)

        def act(self, observation):
            return Action()

    policy = ReadCountingPolicy()
    run_policy(policy, create_random_episodes(3))
    assert policy.read_count == 1


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "capabilities"),
        ({"capabilities": {"context_size": 1}}, "is a dict"),
        ({"capabilities": PolicyCapabilities(0)}, "define act"),
        ({"capabilities": PolicyCapabilities(0, tensors=True), "act": print}, "define act_batch"),
    ],
)
def test_class_without_the_policy_interface_is_rejected_before_any_episode(members, message):
    with pytest.raises(InputError, match=message):
        run_episode(type("IncompletePolicy", (Policy,), members)())
