"""Helpers that step a simulator directly."""

import numpy as np
from sim.scene_fixtures import SIMULATION, create_episode, create_two_room_scene

from wandersplat.sim.simulator import Simulator, resolve_episode


def create_simulator(overrides, num_envs=1, *, episode=None, scene=None, seed=0):
    config = SIMULATION.apply_overrides({"env.stuck_steps": 1000, **overrides})
    simulator = Simulator(config, num_envs=num_envs, seed=seed)
    resolved = resolve_episode(episode or create_episode(), scene or create_two_room_scene(), config)
    simulator.reset_envs(np.arange(num_envs), [resolved] * num_envs, episode_ids=range(num_envs))
    return simulator


def execute_steps(simulator, displacements):
    """Execute (K, 3) or (K, B, 3) displacements, and return the (B, K, 3) body-frame motion that results."""
    state = simulator.state
    env_ids = np.arange(state.num_envs)
    for displacement in displacements:
        commands = np.zeros((len(env_ids), 4))
        commands[:, :3] = displacement
        simulator.step_envs(env_ids, commands)
    log = state.state_log[:, : len(displacements) + 1]
    translations_m = np.diff(log[..., 0] + 1j * log[..., 1]) * np.exp(-1j * log[:, :-1, 3])
    return np.stack([translations_m.real, translations_m.imag, np.angle(np.exp(1j * np.diff(log[..., 3])))], axis=-1)
