"""The connection between a policy and the simulator."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from wandersplat.policies.base import Unavailable
from wandersplat.policies.errors import (
    POLICY_EXCEPTIONS,
    BatchFailedError,
    describe_exception,
    is_caused_by_out_of_memory,
    sanitize_error_text,
)
from wandersplat.policies.invoker import PolicyInvoker
from wandersplat.policies.observation_formats import TensorConverter, convert_to_dicts
from wandersplat.policies.reply_parser import CommandBatch
from wandersplat.sim.actions import COMMAND_SIZE
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.dynamics.discrete_steps import StepCommands
from wandersplat.sim.sensors.base import ObservationBatch, ObservationRequest
from wandersplat.sim.sensors.rig import SensorRig

# A policy receives these keys without requesting them, if a sensor produces them and the task allows it.
DEFAULT_OBSERVATION_KEYS = frozenset(
    {
        "images",
        "ego_pos",
        "ego_yaw",
        "step",
        "dt",
        "session_id",
        "instruction",
        "goal",
        "goal_body",
        "object_category",
        "object_category_id",
        "ref_path",
        "shortest_route",
    }
)


class PolicyAdapter(PolicyInvoker):
    """Derives a policy's observation request, and converts batched observations into its commands.

    Args:
        policy: An object with the members of `Policy`.
        config: The simulation.
        query_every_n: Number of steps for which an `Action` is held.
        device: Device of the tensor form.

    Attributes:
        simulation: The config.
        request: The `ObservationRequest` to pass to the `Simulator`.
        observation_specs: The spec of each key in `request`.
        withheld_keys: The keys that the task gives only to a privileged policy.
        requires_renderer: Whether a requested key needs rendering.

    Raises:
        InputError: If the object does not implement the interface, rejects the config, or requests a key that is
            unknown or withheld.
    """

    def __init__(self, policy: Any, config: SimulationConfig, *, query_every_n: int = 1, device: str = "auto") -> None:
        self.simulation = config
        super().__init__(policy, config.rules, query_every_n=query_every_n, device=device)
        capabilities = self.capabilities
        empty_request = ObservationRequest(
            context_size=capabilities.context_size,
            frame_spacing=capabilities.compute_frame_spacing(config.dt),
            new_frames=capabilities.new_frames,
            privileged=capabilities.privileged,
            on_device=capabilities.tensors,
        )
        empty_rig = SensorRig(config, empty_request)
        self.withheld_keys = empty_rig.withheld_keys
        default_keys = DEFAULT_OBSERVATION_KEYS.intersection(empty_rig.available_specs)
        if not capabilities.privileged:
            default_keys -= self.withheld_keys
        self.request = replace(empty_request, keys=default_keys | capabilities.requested_keys)
        sensor_rig = SensorRig(config, self.request)
        self.observation_specs = sensor_rig.observation_specs
        self.requires_renderer = sensor_rig.requires_renderer
        self._convert_batch: Any = convert_to_dicts
        if capabilities.tensors:
            normalize = capabilities.rgb_normalize
            converter = TensorConverter(self.observation_specs, device=self._torch_device, normalize=normalize)
            self._convert_batch = converter.convert_batch

    @property
    def observation_keys(self) -> list[str]:
        """The sorted keys that the policy receives, without those that are empty, such as `images` of no frames.

        A policy that forwards only some keys, as a remote policy may, lists them in its attribute `input_keys`.
        """
        keys = {key for key, spec in self.observation_specs.items() if 0 not in spec.shape}
        input_keys = getattr(self.policy, "input_keys", None)
        return sorted(keys if input_keys is None else keys.intersection(input_keys))

    def compute_commands(self, batch: ObservationBatch) -> CommandBatch:
        """Query the policy.

        A failure in a batch of one episode is reported in the result. It is `unavailable` if the policy ran out of
        memory, so that the episode is not scored, and otherwise it is an error.

        Args:
            batch: The simulator's observations for `request`. The policy receives any further keys too.

        Raises:
            BatchFailedError: If `act_batch` fails, or memory is exhausted, in a batch of several episodes.
        """
        count = len(batch["session_id"])
        observations = None
        try:
            observations = self._convert_batch(batch)
            return self._reject_unsupported_pitches(self.parse_replies(self._call_policy(observations), count))
        except Unavailable as error:
            return _create_failed_batch(count, unavailable=dict.fromkeys(range(count), sanitize_error_text(error)))
        except POLICY_EXCEPTIONS as error:
            is_out_of_memory = is_caused_by_out_of_memory(error)
            if observations is None and not is_out_of_memory:
                raise  # The conversion failed, which is not the policy's error and must not be scored.
            description = describe_exception(error)
            if count > 1:
                raise BatchFailedError(description) from error
            if is_out_of_memory:
                return _create_failed_batch(count, unavailable={0: description})
            return _create_failed_batch(count, errors={0: description})

    def _reject_unsupported_pitches(self, batch: CommandBatch) -> CommandBatch:
        if not self.simulation.robot.can_pitch_cameras:
            for row in batch.camera_pitches_deg:
                batch.errors[row] = "the policy looked up or down, which requires robot.can_pitch_cameras=true"
                batch.lengths[row] = 0
        return batch

    @cached_property
    def _step_commands(self) -> StepCommands:
        return StepCommands.from_simulation(self.simulation)

    def _prepare_policy(self) -> None:
        # Looked up on the class, so that a wrapper that delegates with `__getattr__` keeps its own `prepare`.
        if hasattr(type(self.policy), "prepare_simulation"):
            self.policy.prepare_simulation(self.simulation, self.query_every_n)
        else:
            super()._prepare_policy()


def _create_failed_batch(count: int, **failures: Any) -> CommandBatch:
    return CommandBatch(np.zeros((count, 1, COMMAND_SIZE)), np.zeros(count, np.int64), **failures)
