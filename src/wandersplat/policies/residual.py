"""A learned, bounded correction of a frozen policy's actions. Training and scoring share its arithmetic."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wandersplat.policies import checkpoints
from wandersplat.policies.adapter import PolicyAdapter
from wandersplat.policies.base import Observation
from wandersplat.policies.checkpoints import ResidualMetadata
from wandersplat.policies.invoker import PolicyInvoker
from wandersplat.policies.reply_parser import convert_to_reply
from wandersplat.policies.training_conditions import (
    get_required_residual_values,
    validate_goal_is_observable,
    validate_training_conditions,
)
from wandersplat.policies.wrapper import PolicyWrapper
from wandersplat.sim.actions import FORWARD, STOP, TURN
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.sim.sensors.pose import compute_ego_yaws
from wandersplat.utils.errors import InputError

SECTOR_COUNT = 16
MAX_OBSTACLE_RANGE_M = 5.0
FLOOR_MARGIN_M = 0.05  # Above the climbable height.
CEILING_MARGIN_M = 0.1  # Above the body's height.
FEATURE_COUNT = 3 + 3 + 2 + 4 + SECTOR_COUNT  # Goal, base action, velocity, recent residuals and obstacles.
ACTION_SIZE = 2
RESIDUAL_DECAY = 0.8  # Of the moving average of the residuals.

# The columns of an episode's memory.
_PREVIOUS_POSITION = slice(0, 2)
_PREVIOUS_STEP = 2
_PREVIOUS_RESIDUAL = slice(3, 5)
_AVERAGE_RESIDUAL = slice(5, 7)
MEMORY_SIZE = 7

# The actor's layers and the observation normalisation, as Stable-Baselines3 defines them.
_LAYER_NAMES = ("mlp_extractor.policy_net.0", "mlp_extractor.policy_net.2", "action_net")
_VARIANCE_EPSILON = 1e-8
_MAX_NORMALIZED_FEATURE = 10


@dataclass(frozen=True)
class ResidualController:
    """Computes the learner's features, and applies its residuals.

    Attributes:
        rules: The time step, the camera and the body.
        max_vx: Maximum correction of the forward speed, in m/s.
        max_yaw_rate: Maximum correction of the yaw rate, in rad/s.
    """

    rules: Rules
    max_vx: float
    max_yaw_rate: float

    def compute_features(
        self,
        *,
        base_commands: np.ndarray,
        goals_body_m: np.ndarray,
        positions_m: np.ndarray,
        headings_rad: np.ndarray,
        steps: np.ndarray,
        depths_m: torch.Tensor,
        memory: np.ndarray,
    ) -> np.ndarray:
        """Return the (B, FEATURE_COUNT) float32 features of one query.

        Args:
            base_commands: (B, K, 4) commands of the base policy.
            goals_body_m: (B, 2) forward and left coordinates of the goals.
            positions_m: (B, 3) world positions.
            headings_rad: (B,) counter-clockwise from +X.
            steps: (B,) simulator steps so far.
            depths_m: (B, H, W) depth images.
            memory: (B, MEMORY_SIZE), zero at the start of an episode. It is updated in place.
        """
        elapsed_s = (steps - memory[:, _PREVIOUS_STEP]) * self.rules.dt
        translations_m = positions_m[:, :2] - memory[:, _PREVIOUS_POSITION]
        body_translations_m = (translations_m[:, 0] + 1j * translations_m[:, 1]) * np.exp(-1j * headings_rad)
        velocities = np.divide(body_translations_m, elapsed_s, out=np.zeros(len(steps), complex), where=elapsed_s > 0)
        memory[:, _PREVIOUS_POSITION] = positions_m[:, :2]
        memory[:, _PREVIOUS_STEP] = steps

        goal_distances_m = np.hypot(*goals_body_m.T)[:, None]
        columns = [
            goals_body_m / np.maximum(goal_distances_m, 1e-6),
            np.log1p(goal_distances_m),
            base_commands[:, 0, :STOP] / self.rules.dt,
            velocities.real,
            velocities.imag,
            memory[:, _PREVIOUS_RESIDUAL],
            memory[:, _AVERAGE_RESIDUAL],
            self._compute_obstacle_proximities(depths_m),
        ]
        return np.column_stack(columns).astype(np.float32)

    def apply_residuals(self, base_commands: np.ndarray, residuals: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """Return the (B, K, 4) corrected commands. A STOP is not corrected.

        Args:
            base_commands: (B, K, 4) commands of the base policy.
            residuals: (B, 2) fractions of `max_vx` and `max_yaw_rate`, which are clipped to [-1, 1].
            memory: (B, MEMORY_SIZE). It is updated in place.
        """
        residuals = residuals.clip(-1, 1)
        memory[:, _PREVIOUS_RESIDUAL] = residuals
        memory[:, _AVERAGE_RESIDUAL] = RESIDUAL_DECAY * memory[:, _AVERAGE_RESIDUAL] + (1 - RESIDUAL_DECAY) * residuals
        is_motion = base_commands[..., STOP] == 0
        commands = base_commands.copy()
        commands[..., FORWARD] += residuals[:, :1] * (self.max_vx * self.rules.dt) * is_motion
        commands[..., TURN] += residuals[:, 1:] * (self.max_yaw_rate * self.rules.dt) * is_motion
        return commands

    def _compute_obstacle_proximities(self, depths_m: torch.Tensor) -> np.ndarray:
        """Return (B, SECTOR_COUNT) values from 0 (out of range) to 1, for the nearest surface at the body's height."""
        rules = self.rules
        row_offsets_px = rules.height / 2 - 0.5 - torch.arange(rules.height, device=depths_m.device)
        ray_slopes = row_offsets_px / rules.camera.focal_px
        heights_m = rules.camera_height_m + depths_m * ray_slopes[:, None]
        is_above_floor = heights_m > rules.climb_m + FLOOR_MARGIN_M
        is_below_ceiling = heights_m < rules.body_height_m + CEILING_MARGIN_M
        is_obstacle = (depths_m > 0) & is_above_floor & is_below_ceiling
        proximities = (1 - (depths_m / MAX_OBSTACLE_RANGE_M).clamp_max(1).sqrt()) * is_obstacle
        return torch.nn.functional.adaptive_max_pool1d(proximities.amax(dim=1), SECTOR_COUNT).numpy(force=True)


def validate_statistics(metadata: ResidualMetadata, path: Path) -> None:
    """Check that the checkpoint at `path` has a mean and a variance for each feature.

    Raises:
        InputError: If it does not.
    """
    if not len(metadata.mean) == len(metadata.variance) == FEATURE_COUNT:
        raise InputError(
            f"{path}: mean has {len(metadata.mean)} values and variance has {len(metadata.variance)}, "
            f"expected {FEATURE_COUNT} each. Restore the file."
        )


class ResidualPolicy(PolicyWrapper):
    """A base policy, corrected by the mean action of a trained residual.

    Args:
        base_policy: The policy that the residual was trained over.
        checkpoint_path: A checkpoint that `wandersplat train` wrote.
        device: The device of the base policy's tensors.

    Raises:
        InputError: If the checkpoint is invalid or untrained. Preparation raises it if the config contradicts the
            training's.
    """

    def __init__(self, base_policy: Any, checkpoint_path: Path, device: str) -> None:
        super().__init__(base_policy)
        self._path = checkpoint_path
        self._device = device
        self._metadata = checkpoints.read_residual_metadata(checkpoint_path)
        checkpoints.validate_final_checkpoint(checkpoint_path)
        if not checkpoints.is_trained(checkpoint_path):
            raise InputError(
                f"{checkpoint_path} is untrained: its run ended before the first update. Use a later checkpoint."
            )
        validate_statistics(self._metadata, checkpoint_path)
        self._feature_means = np.array(self._metadata.mean)
        self._feature_scales = np.sqrt(np.array(self._metadata.variance) + _VARIANCE_EPSILON)
        self._layers = _read_layers(checkpoint_path)
        self._memories: dict[str, np.ndarray] = {}

    def prepare(self, rules: Rules, query_every_n: int) -> None:
        """Prepare for a server's client, of which only the flat rules are known."""
        self._validate_config(rules, query_every_n)
        self._attach_invoker(PolicyInvoker(self.policy, rules, query_every_n=query_every_n, device=self._device))

    def prepare_simulation(self, simulation: SimulationConfig, query_every_n: int) -> None:
        """Prepare for a local simulator."""
        self._validate_config(simulation, query_every_n)
        self._attach_invoker(PolicyAdapter(self.policy, simulation, query_every_n=query_every_n, device=self._device))

    def reset(self, session_id: str) -> None:
        """Start an episode with an empty memory."""
        self._memories[session_id] = np.zeros(MEMORY_SIZE)
        super().reset(session_id)

    def finish(self, session_id: str) -> dict[str, Any]:
        """End an episode, and return the base policy's notes."""
        self._memories.pop(session_id, None)
        return super().finish(session_id)

    def act_batch(self, observations: list[Observation]) -> list[Any]:
        """Return the base policy's replies, with the residuals added."""
        # These arrays are copies, so the base policy may modify the observations.
        keys = ("goal_body", "ego_pos", "ego_yaw", "step", "depth")
        arrays = {key: np.array([observation[key] for observation in observations]) for key in keys}
        session_ids = [observation["session_id"] for observation in observations]
        base = self._invoker.compute_commands_from_dicts(observations)
        memory = np.array([self._memories[session_id] for session_id in session_ids])
        features = self._controller.compute_features(
            base_commands=base.commands,
            goals_body_m=arrays["goal_body"],
            positions_m=arrays["ego_pos"],
            headings_rad=compute_ego_yaws(arrays["ego_yaw"]),  # The conversion is its own inverse.
            steps=arrays["step"],
            depths_m=torch.from_numpy(arrays["depth"]),
            memory=memory,
        )
        commands = self._controller.apply_residuals(base.commands, self._compute_residuals(features), memory)
        self._memories.update(zip(session_ids, memory, strict=True))
        return [convert_to_reply(base, row, commands[row]) for row in range(len(observations))]

    def _validate_config(self, config: SimulationConfig | Rules, query_every_n: int) -> None:
        validate_goal_is_observable(config if isinstance(config, Rules) else config.rules)
        validate_training_conditions(get_required_residual_values(self._metadata), config, query_every_n, self._path)

    def _attach_invoker(self, invoker: PolicyInvoker) -> None:
        self._invoker = invoker
        self._controller = ResidualController(invoker.rules, self._metadata.max_vx, self._metadata.max_yaw_rate)
        self.capabilities = replace(invoker.capabilities, needs_depth=True, tensors=False)

    def _compute_residuals(self, features: np.ndarray) -> np.ndarray:
        activations = (features - self._feature_means) / self._feature_scales
        activations = activations.clip(-_MAX_NORMALIZED_FEATURE, _MAX_NORMALIZED_FEATURE)
        for index, (weight, bias) in enumerate(self._layers):
            if index > 0:
                activations = np.tanh(activations)
            # Unlike a matrix product, this sum rounds identically for every batch size.
            activations = (activations[:, None] * weight).sum(axis=2) + bias
        return activations


def _read_layers(path: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    weights = checkpoints.read_state_dict(path, checkpoints.WEIGHTS_MEMBER)
    layers = []
    input_size = FEATURE_COUNT
    for name in _LAYER_NAMES:
        weight = weights.get(f"{name}.weight")
        bias = weights.get(f"{name}.bias")
        if not (isinstance(weight, torch.Tensor) and isinstance(bias, torch.Tensor)):
            raise InputError(f"{path}: the weights of the layer {name} are missing. Restore the file.")
        output_size = ACTION_SIZE if name == _LAYER_NAMES[-1] else bias.numel()
        if weight.shape != (output_size, input_size) or bias.shape != (output_size,):
            raise InputError(f"{path}: the layer {name} has the wrong shape, {tuple(weight.shape)}. Restore the file.")
        layers.append((weight.double().numpy(force=True), bias.double().numpy(force=True)))
        input_size = output_size
    return layers
