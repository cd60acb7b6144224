"""Scoring of an agent that was trained in an env."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from wandersplat.learn.interface import AgentInterface, parse_actions
from wandersplat.learn.observation_spaces import ObservationConverter
from wandersplat.policies.base import Observation, Policy, PolicyCapabilities
from wandersplat.render import resolve_device
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.utils.config_parser import parse_config
from wandersplat.utils.errors import InputError


class AgentPolicy(Policy):
    """A policy that gives a stateless agent the observations of its env, and executes its actions as the env does.

    Args:
        agent: Maps a batch of observations to a batch of actions, as in a vector env.
        interface: The env's `interface`, or a mapping of its fields.
        tensors: Whether the agent takes tensors on `device`, instead of NumPy arrays.
        device: The device of those tensors.

    Raises:
        InputError: If `interface` is invalid. Preparation raises it if the query rate is not the env's.
    """

    def __init__(
        self,
        agent: Callable[[dict[str, Any]], Any],
        interface: AgentInterface | Mapping[str, Any],
        *,
        tensors: bool = False,
        device: str = "auto",
    ) -> None:
        self._agent = agent
        self._interface = parse_config(AgentInterface, interface, prefix="interface")
        self._tensor_device = resolve_device(device) if tensors else None
        keys = self._interface.simulator_keys
        has_history = any(key.rpartition(".")[2] in ("images", "frame_steps", "track_body") for key in keys)
        self.capabilities = PolicyCapabilities(
            self._interface.context_size if has_history else 0,
            frame_spacing=self._interface.frame_spacing,
            holonomic=self._interface.is_holonomic,
            privileged=self._interface.privileged,
            observation_keys=tuple(keys),
            rgb_normalize=False,
            tensors=True,
        )

    def prepare(self, rules: Rules, query_every_n: int) -> None:
        """Prepare for a simulation of which only the rules are known, as on a server."""
        self.prepare_simulation(SimulationConfig.from_rules(rules), query_every_n)

    def prepare_simulation(self, simulation: SimulationConfig, query_every_n: int) -> None:
        """Check the query rate, and derive the observations from the simulation's sensors."""
        interface = self._interface
        if not interface.discrete and query_every_n != interface.action_repeat:
            raise InputError(
                f"runner.query_every_n is {query_every_n}, but the agent's env has "
                f"action_repeat={interface.action_repeat}. Set runner.query_every_n={interface.action_repeat}."
            )
        request = ObservationRequest(
            keys=interface.simulator_keys, context_size=interface.context_size, privileged=interface.privileged
        )
        specs = SensorRig(simulation, request).observation_specs
        self._converter = ObservationConverter(interface, specs, self._tensor_device)

    @torch.no_grad()
    def act_batch(self, batch: Observation) -> np.ndarray:
        """Return the array reply to a batch in the tensor form."""
        env_count = len(batch["session_id"])
        actions = self._agent(self._converter.convert_batch(batch, env_count))
        actions = parse_actions(actions, (env_count, *self._interface.action_shape))
        return self._interface.convert_actions_to_replies(actions)
