import json
import math
from dataclasses import asdict, dataclass, replace

import numpy as np
import pytest
from policies.remote.mock_servers import TIMEOUT_S, connect_raw_client, create_client, serve_policy
from sim.scene_fixtures import (
    RULES,
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_random_episodes,
    run_episode,
    run_policy,
)
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from wandersplat.policies.base import Action, Policy, PolicyCapabilities, PoseDeltas, Step, Unavailable, Unparsable
from wandersplat.policies.remote import policy_host
from wandersplat.runs.records import FailedEpisode
from wandersplat.sim.config import PRESETS
from wandersplat.sim.sensors.base import ObservationSpec, SensorConfig
from wandersplat.utils.errors import InputError

FRAME = np.zeros((2, 2, 3), np.uint8)
PROTOCOLS = ["auto", "gn0"]


class OneMetrePolicy(Policy):
    """Moves 0.1 m in each of ten steps, at a speed that it derives from the rules."""

    capabilities = PolicyCapabilities(0)
    speed_mps = 0.1

    def prepare(self, rules, query_every_n):
        self.speed_mps /= rules.dt  # A second call would give a wrong speed.
        self.prepare_arguments = {"rules": asdict(rules), "query_every_n": query_every_n}

    def act(self, observation):
        return Action(self.speed_mps) if observation["step"] < 10 else Step.STOP

    def finish(self, session_id):
        return self.prepare_arguments


class PointGoalOnlyPolicy(OneMetrePolicy):
    def prepare(self, rules, query_every_n):
        if not rules.shows_goal or rules.width != RULES.width:
            raise InputError("this policy needs task=point_goal and its own image width")
        super().prepare(rules, query_every_n)


class FailingPolicy:
    """Raises or returns `failure` in episode 0, and stops in the others."""

    capabilities = PolicyCapabilities(0)

    def __init__(self, failure, method_name):
        self._failure = failure
        self._method_name = method_name
        if method_name == "act_batch":
            self.act_batch = lambda observations: [self.act(observation) for observation in observations]

    def reset(self, session_id):
        if session_id == "rooms_0" and self._method_name == "reset":
            raise self._failure

    def act(self, observation):
        if observation["session_id"] != "rooms_0":
            return Step.STOP
        if isinstance(self._failure, Exception):
            raise self._failure
        return self._failure


def compute_displacement_m(record):
    positions_m = record.trajectory.positions_m
    return np.linalg.norm(positions_m[-1] - positions_m[0])


def list_terminations(outcomes):
    return ["unscored" if isinstance(outcome, FailedEpisode) else outcome.termination for outcome in outcomes]


def test_native_protocol_sends_create_random_episodes_in_one_batch():
    batch_sizes = []

    class BatchedPolicy(Policy):
        capabilities = PolicyCapabilities(0)

        def act_batch(self, observations):
            batch_sizes.append(len(observations))
            return [Step.STOP] * len(observations)

    with serve_policy(BatchedPolicy) as port:
        run_policy(create_client(port), create_random_episodes(9), num_envs=9, task="instruction")
    assert batch_sizes == [9]


def test_served_policy_is_prepared_with_the_rules_of_each_successive_client():
    with serve_policy(OneMetrePolicy) as port:
        for dt, query_every_n in [(0.1, 1), (0.05, 5), (0.2, 2)]:
            options = {"dt": dt, "query_every_n": query_every_n, "hfov_deg": 60, "forward_step_m": 0.5}
            client = create_client(port)
            record = run_episode(client, **options)
            client.close()
            assert compute_displacement_m(record) == pytest.approx(1.0)
            assert record.notes == run_episode(OneMetrePolicy(), **options).notes


def test_prepare_simulation_receives_the_clients_config():
    configs = []

    class ConfigRecordingPolicy(ScriptedPolicy):
        def prepare_simulation(self, config, query_every_n):
            configs.append(config)

    simulation = SIMULATION.apply_overrides({"env.max_speed_mps": 1.5})
    with serve_policy(ConfigRecordingPolicy) as port:
        create_client(port).prepare_simulation(simulation, 1)
    assert configs == [PRESETS["gn_bench"], simulation]


def test_concurrent_client_is_rejected_only_if_its_rules_differ(monkeypatch):
    monkeypatch.setattr(policy_host, "RELEASE_TIMEOUT_S", 0.1)
    with serve_policy(OneMetrePolicy) as port:
        first_client = create_client(port)
        first_client.prepare(RULES, 1)
        with pytest.raises(InputError, match=rf"{port}.*another client.*env\.dt"):
            create_client(port).prepare(replace(RULES, dt=0.05), 1)
        assert compute_displacement_m(run_episode(create_client(port))) == pytest.approx(1.0)
        first_client.close()


def test_policy_that_rejects_the_servers_rules_still_serves_suitable_clients():
    with serve_policy(PointGoalOnlyPolicy) as port:
        with pytest.raises(InputError, match="needs task=point_goal"):
            run_episode(create_client(port), task="instruction")
        assert "needs task=point_goal" in run_episode(create_client(port, protocol="gn0")).reason
        assert compute_displacement_m(run_episode(create_client(port))) == pytest.approx(1.0)


def test_object_without_action_method_is_rejected_at_startup():
    class IncompletePolicy:
        capabilities = PolicyCapabilities(0)

    with pytest.raises(InputError, match="define act"):
        serve_policy(IncompletePolicy)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("failure", "method_name", "expected_termination"),
    [
        (Action(math.nan), "act", "policy_error"),
        (PoseDeltas([(1, 0)]), "act", "policy_error"),
        (7, "act", "policy_error"),
        (Unparsable(), "act", "unparsable"),
        (ValueError("bug"), "act", "policy_error"),
        (ValueError("bug"), "act_batch", "policy_error"),
        (ValueError("bug"), "reset", "policy_error"),
        (MemoryError(), "act", "unscored"),
        (RuntimeError("CUDA out of memory"), "act_batch", "unscored"),
        (MemoryError(), "reset", "unscored"),
        (Unavailable("database is down"), "act", "unscored"),
        (Unavailable("database is down"), "reset", "unscored"),
    ],
    ids=repr,
)
def test_served_failure_has_the_same_outcome_as_in_process(failure, method_name, expected_termination, protocol):
    episodes = [create_episode(id=index) for index in range(3)]
    local_outcomes = run_policy(FailingPolicy(failure, method_name), episodes)
    with serve_policy(lambda: FailingPolicy(failure, method_name)) as port:
        served_outcomes = run_policy(create_client(port, protocol=protocol), episodes)
    assert list_terminations(local_outcomes) == [expected_termination, "stopped", "stopped"]
    assert list_terminations(served_outcomes) == list_terminations(local_outcomes)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("query_every_n", [1, 11])
def test_served_trajectory_equals_the_one_in_process(protocol, query_every_n):
    def create_policy():
        return ScriptedPolicy(
            [Step.FORWARD, Step.LEFT] * 5,
            Action(),
            Action(vx=0.002),
            Action(),
            Action(0.5, 0.2, -0.3),
            PoseDeltas([(0, 0, 0), (0.1, 0, 0.1)] * 10, then_stop=True),
            holonomic=True,
        )

    expected = run_episode(create_policy(), query_every_n=query_every_n, stuck_steps=100)
    with serve_policy(create_policy, simulation=SIMULATION, query_every_n=query_every_n) as port:
        actual = run_episode(create_client(port, protocol=protocol), query_every_n=query_every_n, stuck_steps=100)
    assert actual.termination == expected.termination == "stopped"
    np.testing.assert_allclose(actual.trajectory.positions_m, expected.trajectory.positions_m, atol=1e-9)
    np.testing.assert_allclose(actual.trajectory.headings_rad, expected.trajectory.headings_rad, atol=0.00201)
    assert actual.trajectory.headings_rad[-1] == pytest.approx(expected.trajectory.headings_rad[-1], abs=1e-9)


class StepCounterSensor:
    def __init__(self, name):
        self._key = f"{name}.counts"
        self.observation_specs = {self._key: ObservationSpec((2,), np.int16)}

    def reset_envs(self, state, env_ids):
        pass

    def read_observations(self, state, env_ids):
        return {self._key: np.outer(state.steps[env_ids], [1, 10]).astype(np.int16)}


@dataclass(frozen=True, kw_only=True)
class StepCounterConfig(SensorConfig):
    type = "step_counter"

    def create_sensor(self, name, context):
        return StepCounterSensor(name)


def test_native_protocol_sends_the_keys_of_a_custom_sensor():
    SensorConfig.registry.register(StepCounterConfig)
    simulation = SIMULATION.apply_overrides({"robot.sensors.counter.type": "step_counter"})
    policy = ScriptedPolicy(Step.LEFT, Step.STOP, observation_keys=("counter.counts",))
    with serve_policy(lambda: policy) as port:
        run_episode(create_client(port), simulation=simulation)
    counts = policy.observations[-1]["counter.counts"]
    assert counts.tolist() == [1, 10]
    assert counts.dtype == np.int16


def test_identity_has_the_fields_of_version_0_2_0_and_no_credentials():
    policy = ScriptedPolicy(Step.STOP)
    policy.identity = {"revision": "abc", "accessToken": "hunter2-value"}
    identity = {"policy": "p", "policy_settings": {"headers": {"x-api-key": "hunter2-value"}}}
    with serve_policy(lambda: policy, identity=identity) as port, connect_raw_client(port) as (metadata, _):
        client = create_client(port)
        client.prepare(RULES, 1)
    assert "hunter2" not in json.dumps(metadata)
    assert client.identity["policy_identity"]["revision"] == "abc"
    capability_values = asdict(policy.capabilities)
    del capability_values["observation_keys"]
    assert client.identity["wandersplat"] == {"protocol": 1, "capabilities": capability_values, "max_episodes": None}


def test_error_and_notes_of_a_served_policy_have_no_credentials():
    class LeakingPolicy(Policy):
        capabilities = PolicyCapabilities(0)

        def act(self, observation):
            raise ConnectionError("https://user:hunter2-value@example.org is unreachable")

        def finish(self, session_id):
            return {"api_key": "hunter2-value"}

    with serve_policy(LeakingPolicy) as port:
        with connect_raw_client(port) as (_, send_request):
            failure = send_request(endpoint="infer", images=FRAME, session_id="s")["policy_failure"]
        notes = run_episode(create_client(port)).notes
    assert "unreachable" in failure
    assert "hunter2" not in failure
    assert notes == {"api_key": "(hidden)"}


def test_rules_of_a_version_0_2_0_client_are_inferred_from_its_observation():
    images = np.zeros((0, RULES.height, RULES.width, 3), np.uint8)
    observation = {"session_id": "s", "dt": 0.05, "step": 0, "images": images, "goal": np.zeros(3)}
    with serve_policy(OneMetrePolicy) as port, connect_raw_client(port) as (_, send_request):
        assert send_request(endpoint="reset", session_id="s") == {"status": "reset", "fault": None}
        assert send_request(endpoint="act", observations=[observation]) == {"replies": [{"velocity": [2.0, 0, 0]}]}
        notes = send_request(endpoint="finish", session_id="s")["notes"]
    expected_rules = replace(PRESETS["wanderland"].rules, dt=0.05, width=RULES.width, height=RULES.height)
    assert notes["rules"] == asdict(expected_rules)


def test_gn0_client_gets_actions_under_gn_bench_rules():
    turn_then_stop = PoseDeltas([(1, 0, math.pi / 2), (1, 0, 0)], then_stop=True)
    policy = ScriptedPolicy([Step.LEFT], Action(1, 0, 0.5), turn_then_stop, context_size=3)
    frames = np.stack([FRAME, FRAME + 1, FRAME + 2])
    with serve_policy(lambda: policy) as port, connect_raw_client(port) as (metadata, send_request):
        assert metadata["policy"] == "p"
        assert "status" in send_request(endpoint="reset")
        replies = [
            send_request(endpoint="infer", images=images, instruction="go", session_id="s")
            for images in (frames[0], frames[1:], frames[0])
        ]
        assert "error" in send_request(endpoint="unknown")
    assert policy.reset_session_ids == ["s"]
    frame_histories = [observation["images"][:, 0, 0, 0].tolist() for observation in policy.observations]
    assert frame_histories == [[0, 0, 0], [0, 1, 2], [1, 2, 0]]
    assert replies[0]["actions"].tolist() == [2]
    assert replies[0]["action_type"] == "discrete"
    np.testing.assert_allclose(replies[1]["actions"], [(0.2, 0, 0.1)])
    np.testing.assert_allclose(replies[2]["actions"], [(1, 0, math.pi / 2), (0, 1, 0), (0, 0, 0)], atol=1e-6)


def test_key_that_gn0_client_did_not_send_is_not_a_policy_failure():
    class PoseReadingPolicy(Policy):
        capabilities = PolicyCapabilities(0)

        def act(self, observation):
            return Step.STOP if observation["ego_pos"][0] > 0 else Step.FORWARD

    with serve_policy(PoseReadingPolicy) as port:
        assert "--remote-send-state" in run_episode(create_client(port, protocol="gn0")).reason
        assert run_episode(create_client(port, protocol="gn0", send_state=True)).termination == "stopped"


def test_oversized_message_is_rejected():
    with (
        serve_policy(ScriptedPolicy, max_message_bytes=1000) as port,
        connect(f"ws://127.0.0.1:{port}", proxy=None) as client,
    ):
        client.recv(TIMEOUT_S)
        client.send(bytes(2000))
        with pytest.raises(ConnectionClosed, match="1009"):
            client.recv(TIMEOUT_S)


def test_connection_from_a_web_page_is_rejected():
    with (
        serve_policy(ScriptedPolicy) as port,
        pytest.raises(InvalidStatus),
        connect(f"ws://127.0.0.1:{port}", origin="https://a.example", proxy=None),
    ):
        pass
