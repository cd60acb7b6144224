"""The planar speed limit of the holonomic dynamics."""

import math
from contextlib import closing

import numpy as np
import pytest
import torch
from policies.remote.mock_servers import serve_policy
from sim.scene_fixtures import ScriptedPolicy, create_episode, run_episode, run_policy

from wandersplat.policies.base import Action, PolicyCapabilities, PoseDeltas, Step
from wandersplat.policies.remote.client import RemotePolicy
from wandersplat.sim.config import PRESETS


class ArrayPolicy:
    def __init__(self, row, *, tensors):
        self.capabilities = PolicyCapabilities(context_size=0, holonomic=True, tensors=tensors)
        self.row = row

    def act_batch(self, observations):
        return self.row[None]


def compute_step_lengths_m(record):
    return np.linalg.norm(np.diff(record.trajectory.positions_m[:, :2], axis=0), axis=1)


@pytest.mark.parametrize(
    "policy",
    [
        ScriptedPolicy(Action(vx=100)),
        ScriptedPolicy(Action(vx=-100)),
        ScriptedPolicy(Action(vx=1e308, vy=1e308), holonomic=True),
        ScriptedPolicy(Action(vy=100), holonomic=True),
        ScriptedPolicy(Action(vx=4, vy=4), holonomic=True),
        ScriptedPolicy(PoseDeltas([(10, 0, 0)] * 3)),
        ScriptedPolicy(PoseDeltas([(0, 10, 0)])),
        ScriptedPolicy(PoseDeltas([(1.7e308, -1.7e308, 0)])),
        ScriptedPolicy(PoseDeltas([(0.25, 10, 0)])),
        ArrayPolicy(np.array([100, 0, 0]), tensors=False),
        ArrayPolicy(torch.tensor([30.0, 40.0, 0.0, 0.0]), tensors=True),
    ],
)
@pytest.mark.parametrize("dt", [0.01, 0.1])
def test_every_kind_of_reply_is_limited_to_five_metres_per_second(policy, dt):
    record = run_episode(policy, create_episode((5, 5)), dt=dt, max_steps=3)
    assert compute_step_lengths_m(record) == pytest.approx([5 * dt] * 3)
    assert record.limited_step_count == 3


def test_served_policy_is_limited():
    with serve_policy(lambda *_: ScriptedPolicy(Action(vx=100))) as port, closing(RemotePolicy(port=port)) as policy:
        record = run_episode(policy, max_steps=3)
    assert compute_step_lengths_m(record) == pytest.approx([0.5] * 3)
    assert record.limited_step_count == 3


def test_limit_keeps_the_direction_the_turn_and_the_logged_command():
    record = run_episode(ScriptedPolicy(PoseDeltas([(3, 4, 1.0)])), max_steps=1)
    assert record.trajectory.positions_m[-1, :2] == pytest.approx((2.3, 5.4))
    assert record.trajectory.headings_rad[-1] == 1.0
    assert record.commands.tolist() == [[3, 4, 1, 0]]


@pytest.mark.parametrize("action", [Action(vx=5), Action(vx=3, vy=4), Action(yaw_rate=100)])
def test_command_within_the_limit_is_unchanged(action):
    limited = run_episode(ScriptedPolicy(action, holonomic=True), max_steps=4)
    unlimited = run_episode(ScriptedPolicy(action, holonomic=True), max_steps=4, max_speed_mps=None)
    np.testing.assert_equal(vars(limited.trajectory), vars(unlimited.trajectory))
    assert limited.limited_step_count == 0


@pytest.mark.parametrize(("dt", "forward_step_m"), [(0.001, 0.25), (0.04, 0.25), (0.1, 1.1)])
def test_discrete_forward_step_is_never_shortened(dt, forward_step_m):
    policies = [ScriptedPolicy(Step.FORWARD), ArrayPolicy(np.array(Step.FORWARD), tensors=False)]
    for policy in policies:
        record = run_episode(policy, dt=dt, forward_step_m=forward_step_m, max_steps=2)
        assert compute_step_lengths_m(record) == pytest.approx([forward_step_m] * 2)
        assert record.limited_step_count == 0


def test_forward_step_combined_with_a_turn_is_limited():
    record = run_episode(ScriptedPolicy(PoseDeltas([(0.25, 0, 0.1)])), dt=0.01, max_steps=1)
    assert compute_step_lengths_m(record) == pytest.approx([0.05])


def test_limited_steps_are_counted_per_episode():
    policy = ScriptedPolicy(Action(vx=100), Action(vx=1), Action(vx=6), Action(vx=1))
    records = run_policy(policy, [create_episode(id=1), create_episode(id=2)], num_envs=1, max_steps=4)
    assert [record.limited_step_count for record in records] == [2, 0]


def test_gn_bench_preset_has_no_limit():
    simulation = PRESETS["gn_bench"]
    record = run_episode(ScriptedPolicy(Action(vx=20)), simulation=simulation, motion="continuous", max_steps=1)
    assert math.isclose(compute_step_lengths_m(record)[0], 20 * simulation.dt)
    assert record.limited_step_count == 0
