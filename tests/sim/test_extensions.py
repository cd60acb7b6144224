"""Tasks, sensors and dynamics from outside the library, including the example of docs/extending.md."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from sim.scene_fixtures import (
    SIMULATION,
    ScriptedPolicy,
    create_episode,
    create_random_episodes,
    create_two_room_scene,
    run_episode,
    run_policy,
)

import wandersplat as ws
from wandersplat.configs.resolution import resolve_config
from wandersplat.configs.schema import EvaluationConfig
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Action, Step
from wandersplat.policies.observation_formats import stack_dicts
from wandersplat.sim.dynamics.base import DynamicsConfig
from wandersplat.sim.replay import EpisodeReplay
from wandersplat.sim.sensors.base import ObservationSpec, SensorConfig
from wandersplat.sim.serialization import deserialize_simulation, restore_stored_defaults, serialize_simulation
from wandersplat.utils.errors import InputError

REPOSITORY_DIRECTORY = Path(__file__).parents[2]
EXAMPLE_DIRECTORY = REPOSITORY_DIRECTORY / "examples/timed_navigation"
EXAMPLE_OVERRIDES = {"task": "timed_goal", "robot.sensors.ring.type": "clearance"}
EXAMPLE_KEYS = ("ring.ranges_m", "deadline.remaining_s")


@pytest.fixture
def installed_example(tmp_path, monkeypatch):
    """Makes the example importable, and writes the entry points of its pyproject.toml as an installer would."""
    project = tomllib.loads((EXAMPLE_DIRECTORY / "pyproject.toml").read_text())["project"]
    metadata_directory = tmp_path / "site/timed_navigation-0.1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = []
    for group, entry_points in project["entry-points"].items():
        lines.append(f"[{group}]")
        lines.extend(f"{name} = {target}" for name, target in entry_points.items())
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(metadata_directory.parent)
    monkeypatch.syspath_prepend(EXAMPLE_DIRECTORY)


@pytest.fixture
def example_simulation(installed_example):
    return SIMULATION.apply_overrides(EXAMPLE_OVERRIDES)


class TensorPolicy(ScriptedPolicy):
    def act_batch(self, batch):
        self.observations.append(batch)
        return np.tile([1.0, 0, 0], (len(batch["session_id"]), 1))


class StubSensor:
    """Returns `create_value(env_count)` for each key of `specs`."""

    def __init__(self, specs, create_value):
        self.observation_specs = specs
        self.create_value = create_value
        self.read_sizes = []

    def reset_envs(self, state, env_ids):
        pass

    def read_observations(self, state, env_ids):
        self.read_sizes.append(len(env_ids))
        return dict.fromkeys(self.observation_specs, self.create_value(len(env_ids)))


def add_sensor(sensor):
    @dataclass(frozen=True, kw_only=True)
    class StubSensorConfig(SensorConfig):
        type = "stub"

        def create_sensor(self, name, context):
            return sensor

    return SIMULATION.apply_overrides({"robot.sensors.stub": StubSensorConfig()})


def test_documentation_shows_the_example_files():
    page = (REPOSITORY_DIRECTORY / "docs/extending.md").read_text()
    listings = re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL)
    assert len(listings) == 4
    for relative_path, listing in listings:
        assert (EXAMPLE_DIRECTORY / relative_path).read_text() == listing


def test_example_runs_through_the_python_api(installed_example, tmp_path):
    from timed_navigation.policy import ClearancePolicy

    episodes = [create_episode(goal=(8, 5), id=1), create_episode((8, 2), (12, 2), id=2)]
    options = {"scenes": [create_two_room_scene()], "episodes": episodes, "output_directory": tmp_path / "run"}
    run = ws.evaluate(ClearancePolicy(), simulation=EXAMPLE_OVERRIDES, policy_tag="example", **options)
    assert run.summary.success_rate == 0.5
    record = run.read_record("rooms", 1)
    assert record.termination == "goal_reached"
    expected_times_s = 12 - 0.1 * np.arange(record.trajectory.num_steps + 1)
    assert record.channels["remaining_time_s"] == pytest.approx(expected_times_s, abs=1e-3)
    other_overrides = EXAMPLE_OVERRIDES | {"task.min_speed_mps": 1}
    with pytest.raises(InputError, match="min_speed_mps"):
        ws.evaluate(ClearancePolicy(), simulation=other_overrides, policy_tag="example", **options)


def test_example_is_selected_by_the_documented_overrides(installed_example, monkeypatch):
    page = (REPOSITORY_DIRECTORY / "docs/extending.md").read_text().replace("\\\n", "")
    overrides = re.search(r"^wandersplat benchmark (.*)", page, re.MULTILINE)[1].split()
    monkeypatch.chdir(EXAMPLE_DIRECTORY)
    resolved = resolve_config(EvaluationConfig, overrides)
    adapter = PolicyAdapter(resolved.policy(), resolved.config.simulation)
    assert adapter.simulation.task.min_speed_mps == 0.4
    assert adapter.observation_specs["ring.ranges_m"].shape == (32,)
    assert set(EXAMPLE_KEYS) < set(adapter.observation_keys)


def test_example_task_ends_each_episode_at_its_own_deadline(example_simulation):
    episodes = [create_episode(goal=(8.01, 5), id=1), create_episode(goal=(5.01, 5), id=2)]
    records = run_policy(ScriptedPolicy(Action(vx=0.1)), episodes, simulation=example_simulation, num_envs=1)
    assert [record.termination for record in records] == ["frame_cap"] * 2
    assert [len(record.channels["remaining_time_s"]) for record in records] == [122, 62]
    assert [record.trajectory.num_steps for record in records] == [121, 61]


def test_example_keys_reach_the_dict_form_the_tensor_form_and_the_replay(example_simulation):
    episode = create_episode((9, 2), (5, 2))
    dict_policy = ScriptedPolicy(Action(vx=1), observation_keys=EXAMPLE_KEYS)
    tensor_policy = TensorPolicy(observation_keys=EXAMPLE_KEYS, tensors=True)
    record = run_episode(dict_policy, episode, simulation=example_simulation, max_steps=3)
    run_episode(tensor_policy, episode, simulation=example_simulation, max_steps=3)
    replayed = EpisodeReplay(record, create_two_room_scene(), example_simulation).read_observations(EXAMPLE_KEYS)
    for step, observation in enumerate(dict_policy.observations):
        assert observation["ring.ranges_m"][[0, 8]] == pytest.approx([0.75 - 0.1 * step, 2], abs=0.01)
        assert observation["deadline.remaining_s"] == pytest.approx(8 - 0.1 * step)
        for key in EXAMPLE_KEYS:
            expected_tensor = torch.tensor(np.array([observation[key]]), dtype=torch.float32)
            torch.testing.assert_close(tensor_policy.observations[step][key], expected_tensor)
            assert np.array_equal(replayed[key][step], observation[key])


def test_example_config_is_stored_by_name_and_needs_the_package(example_simulation, monkeypatch):
    config = example_simulation.apply_overrides({"task.min_speed_mps": 2, "robot.sensors.ring.ray_count": 4})
    rules, simulation = serialize_simulation(config)
    assert rules["task"] == "timed_goal"
    assert deserialize_simulation(rules, simulation) == config
    monkeypatch.undo()
    with pytest.raises(InputError, match="not among the registered"):
        deserialize_simulation(rules, simulation)


def test_sensor_is_read_once_per_batch_and_only_on_request():
    sensor = StubSensor({"stub.value": ObservationSpec((), np.float64)}, np.zeros)
    options = {"simulation": add_sensor(sensor), "query_every_n": 2, "max_steps": 4}
    policy = ScriptedPolicy(Action())
    run_policy(policy, create_random_episodes(3), **options)
    assert sensor.read_sizes == []
    assert "stub.value" not in policy.observations[0]
    run_policy(ScriptedPolicy(Action(), observation_keys=["stub.value"]), create_random_episodes(3), **options)
    assert sensor.read_sizes == [3, 3]


@pytest.mark.parametrize(
    ("spec", "create_value", "expected_dtype", "expected_value"),
    [
        (ObservationSpec((), bool), lambda count: np.ones(count, bool), torch.bool, True),
        (ObservationSpec((4, 2), np.uint8), lambda count: np.full((count, 4, 2), 7, np.uint8), torch.uint8, 7),
        (
            ObservationSpec((2, 2, 3), np.uint8),
            lambda count: np.full((count, 2, 2, 3), 255, np.uint8),
            torch.float32,
            1,
        ),
        (ObservationSpec((5,), np.float64), lambda count: torch.ones(count, 5).double(), torch.float32, 1),
        (ObservationSpec((1,), np.float16), lambda count: np.ones((count, 1), np.float16), torch.float32, 1),
    ],
)
def test_tensor_form_derives_from_the_spec(spec, create_value, expected_dtype, expected_value):
    simulation = add_sensor(StubSensor({"stub.value": spec}, create_value))
    dict_policy = ScriptedPolicy(Action(), observation_keys=["stub.value"])
    tensor_policy = TensorPolicy(observation_keys=["stub.value"], tensors=True)
    for policy in (dict_policy, tensor_policy):
        run_policy(policy, create_random_episodes(2), simulation=simulation, max_steps=1)
    stacked_batch = stack_dicts(dict_policy.observations, device=torch.device("cpu"), normalize=True)
    expected_tensor = torch.full((2, *spec.shape), expected_value, dtype=expected_dtype)
    torch.testing.assert_close(tensor_policy.observations[0]["stub.value"], expected_tensor)
    torch.testing.assert_close(stacked_batch["stub.value"], expected_tensor)


def test_value_of_varying_length_is_a_list_and_none_omits_the_key():
    sensor = StubSensor({"stub.points": ObservationSpec((None, 2), np.float64)}, lambda _: [np.ones((3, 2)), None])
    dict_policy = ScriptedPolicy(Action(), observation_keys=["stub.points"])
    tensor_policy = TensorPolicy(observation_keys=["stub.points"], tensors=True)
    for policy in (dict_policy, tensor_policy):
        run_policy(policy, create_random_episodes(2), simulation=add_sensor(sensor), max_steps=1)
    assert ["stub.points" in observation for observation in dict_policy.observations] == [True, False]
    np.testing.assert_equal(tensor_policy.observations[0]["stub.points"], [np.ones((3, 2)), None])


@pytest.mark.parametrize(
    ("key", "create_value", "message"),
    [
        ("stub.value", lambda count: np.zeros((count, 3), np.float32), r"requires float32 of shape \(1, 2\)"),
        ("stub.value", lambda count: np.zeros((count, 2)), "returned float64"),
        ("stub.value", lambda count: [None] * count, "returned a list"),
        ("depth", np.zeros, "Two sensors produce"),
    ],
)
def test_sensor_that_violates_its_contract_is_an_input_error_and_not_a_score(key, create_value, message):
    simulation = add_sensor(StubSensor({key: ObservationSpec((2,), np.float32)}, create_value))
    with pytest.raises(InputError, match=message):
        run_episode(ScriptedPolicy(Step.STOP, observation_keys=[key]), simulation=simulation)


def test_custom_dynamics_limits_commands_and_logs_a_channel():
    class HalfTurnDynamics:
        def compute_displacements(self, state, env_ids, commands):
            state.register_channel("is_turning", dtype=bool)
            state.write_channel("is_turning", env_ids, commands[:, 2] != 0)
            commands[:, 2] /= 2
            return commands

    @dataclass(frozen=True, kw_only=True)
    class HalfTurnConfig(DynamicsConfig):
        type = "half_turn"

        def create_dynamics(self, context):
            return HalfTurnDynamics()

    simulation = SIMULATION.apply_overrides({"robot.dynamics": HalfTurnConfig(), "renderer.mode": "classic"})
    assert restore_stored_defaults(simulation, None) == simulation
    policy = ScriptedPolicy([Step.LEFT, Step.LEFT, Step.STOP], Step.STOP)
    first, second = run_policy(policy, [create_episode(id=1), create_episode(id=2)], simulation=simulation, num_envs=1)
    assert np.degrees(first.trajectory.headings_rad) == pytest.approx([0, 7.5, 15, 15])
    assert np.degrees(first.commands[:, 2]) == pytest.approx([15, 15, 0])
    assert first.limited_step_count == 2
    assert first.channels["is_turning"].tolist() == [True, True, False, False]
    assert second.channels["is_turning"].tolist() == [False, False]
