import math

import numpy as np
import pytest
from sim.scene_fixtures import SIMULATION, create_two_room_scene

from wandersplat.viewer.sensor_panel import read_agent_sensors
from wandersplat.viewer.teleoperation import TeleoperationAgent


def create_agent(**pedestrian_values):
    overrides = {f"pedestrians.{name}": value for name, value in pedestrian_values.items()}
    agent = TeleoperationAgent(create_two_room_scene(), SIMULATION.apply_overrides(overrides), device="cpu")
    agent.set_pose(np.array([5.0, 5.0, 0.0]), 0.0)
    return agent


def test_pedestrians_walk_on_with_each_step_of_the_user():
    agent = create_agent(count=3)
    previous_poses = agent.get_crowd().poses
    agent.execute_step(left_turns=1)
    distances_m = np.linalg.norm((agent.get_crowd().poses - previous_poses)[:, :2], axis=1)
    assert distances_m == pytest.approx([0.2] * 3, abs=0.1)


def test_a_pedestrian_blocks_the_user_and_fills_the_view():
    agent = create_agent(count=1, speed_mps=0, range_m=3)
    offset_m = agent.get_crowd().poses[0, :2] - agent.position_m[:2]
    agent.heading_rad = math.atan2(offset_m[1], offset_m[0])
    agent.execute_step(forward_steps=30)
    assert agent.collided
    assert 0.1 < np.asarray(read_agent_sensors(agent)["depth"])[9, 16] < 0.45
