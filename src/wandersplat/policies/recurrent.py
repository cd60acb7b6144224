"""The small recurrent network that `wandersplat imitate` trains, and the policy that runs it."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from wandersplat.policies.base import Observation, Policy, PolicyCapabilities
from wandersplat.policies.recurrent_checkpoints import read_recurrent_checkpoint
from wandersplat.policies.training_conditions import validate_goal_is_observable, validate_training_conditions
from wandersplat.render import resolve_device
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.rules import Rules
from wandersplat.utils.errors import InputError

IMAGE_SIZE_PX = 64
HIDDEN_SIZE = 384
STATE_FEATURE_COUNT = 8
STATE_EMBEDDING_SIZE = 128
BEARING_COUNT = 24
BEARINGS_RAD = torch.arange(-BEARING_COUNT // 2, BEARING_COUNT // 2) * (2 * math.pi / BEARING_COUNT)
MAX_TURN_RAD = math.radians(46)  # Per query.
MAX_TRANSLATION_BEARING_RAD = math.radians(31)  # At a larger bearing, the policy turns without translating.

# The columns of the state that `PilotPolicy` keeps for each episode.
_PREVIOUS_GOAL = slice(0, 2)
_PREVIOUS_DELTA = slice(2, 5)
_HIDDEN_STATE = slice(5, 5 + HIDDEN_SIZE)


class RecurrentNetwork(nn.Module):
    """Scores `BEARINGS_RAD` from an RGB-D image, the goal and the previous motion."""

    def __init__(self) -> None:
        super().__init__()
        self.image_encoder = nn.Sequential(
            nn.Conv2d(4, 32, kernel_size=4, stride=4),
            nn.ReLU(),
            nn.Conv2d(32, 64, kernel_size=3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(64, 64, kernel_size=3, stride=1, padding=1),
            nn.ReLU(),
            nn.Conv2d(64, 96, kernel_size=3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(96 * (IMAGE_SIZE_PX // 16) ** 2, HIDDEN_SIZE),
            nn.LayerNorm(HIDDEN_SIZE),
        )
        self.fusion = nn.Sequential(nn.Linear(HIDDEN_SIZE + STATE_EMBEDDING_SIZE, HIDDEN_SIZE), nn.ReLU())
        self.state_encoder = nn.Sequential(
            nn.Linear(STATE_FEATURE_COUNT, STATE_EMBEDDING_SIZE), nn.LayerNorm(STATE_EMBEDDING_SIZE), nn.ReLU()
        )
        self.memory = nn.GRUCell(HIDDEN_SIZE, HIDDEN_SIZE)
        self.head = nn.Sequential(
            nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, BEARING_COUNT)
        )

    def forward(
        self, images: Tensor, state_features: Tensor, is_first: Tensor, hidden_state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run T steps of B envs.

        Args:
            images: (T, B, H, W, 4) uint8, from `encode_images`.
            state_features: (T, B, STATE_FEATURE_COUNT), from `compute_state_features`.
            is_first: (T, B) whether a step starts an episode, which clears the hidden state.
            hidden_state: (B, HIDDEN_SIZE) before the first step.

        Returns:
            The (T, B, BEARING_COUNT) logits, and the hidden state after the last step.
        """
        normalized_images = images.flatten(0, 1).movedim(-1, 1) / 64.0 - 2
        image_embeddings = self.image_encoder(normalized_images).unflatten(0, images.shape[:2])
        embeddings = self.fusion(torch.cat([image_embeddings.relu(), self.state_encoder(state_features)], dim=-1))
        hidden_states = []
        for step_embeddings, step_is_first in zip(embeddings, is_first, strict=True):
            hidden_state = self.memory(step_embeddings, hidden_state * ~step_is_first[:, None]).float()
            hidden_states.append(hidden_state)
        logits = self.head(torch.cat([embeddings, torch.stack(hidden_states)], dim=-1))
        return logits, hidden_state


def encode_images(rgb: Tensor, depths_m: Tensor) -> Tensor:
    """Return (B, H, W, 4) uint8: the (B, H, W, 3) colours, and the inverse of the (B, H, W) depths, 0 where empty."""
    return torch.cat([rgb, encode_depths(depths_m)[..., None]], dim=-1)


def encode_depths(depths_m: Tensor) -> Tensor:
    """Return uint8 inverse depths, whose resolution is finest near the camera, and 0 where a pixel is empty."""
    return torch.where(depths_m > 0, 255 / (1 + 0.7 * depths_m), 0).to(torch.uint8)


def compute_state_features(goals_m: Tensor, previous_goals_m: Tensor, previous_deltas: Tensor) -> Tensor:
    """Encode the goal, the previous command, and the error of the achieved motion, which reveals a collision.

    Args:
        goals_m: (B, 2) forward and left coordinates of the goal.
        previous_goals_m: (B, 2) the same at the previous query.
        previous_deltas: (B, 3) the previous forward_m, left_m and turn_rad; zero at the start of an episode.

    Returns:
        (B, STATE_FEATURE_COUNT) features, each scaled to a magnitude of about 1.
    """
    distances_m = goals_m.norm(dim=1, keepdim=True)
    translations_m = previous_deltas[:, :2]
    turns_rad = previous_deltas[:, 2]
    # Rotating the goal into the previous body frame leaves the achieved translation as the difference.
    rotated_goals_m = torch.complex(*goals_m.T) * torch.polar(torch.ones_like(turns_rad), turns_rad)
    achieved_translations_m = previous_goals_m - torch.view_as_real(rotated_goals_m)
    translation_errors_m = (achieved_translations_m - translations_m) * previous_deltas.any(dim=1, keepdim=True)
    goal_features = [goals_m / (distances_m + 1e-6), distances_m.log1p()]
    motion_features = [4 * translations_m, turns_rad[:, None], 8 * translation_errors_m]
    return torch.cat([*goal_features, *motion_features], dim=1)


def compute_pose_deltas(bearing_indices: Tensor, step_m: float) -> Tensor:
    """Return (B, 3) forward_m, left_m and turn_rad that turn toward each bearing, and advance if it is nearly ahead."""
    bearings_rad = BEARINGS_RAD.to(bearing_indices.device)[bearing_indices]
    lengths_m = step_m * (bearings_rad.abs() <= MAX_TRANSLATION_BEARING_RAD)
    turns_rad = bearings_rad.clamp(-MAX_TURN_RAD, MAX_TURN_RAD)
    return torch.stack([lengths_m * bearings_rad.cos(), lengths_m * bearings_rad.sin(), turns_rad], dim=1)


class PilotPolicy(Policy):
    """Runs a `RecurrentNetwork`. It moves by its training step length at each query, whatever the time step.

    Args:
        checkpoint: A file that `wandersplat imitate` wrote.
        device: The device of the network.
        blank_images: Replace the images by zeros, as an ablation.

    Raises:
        InputError: If the checkpoint is invalid. Preparation raises it if the config contradicts the training's.
    """

    capabilities = PolicyCapabilities(1, holonomic=True, needs_depth=True, tensors=True, rgb_normalize=False)

    def __init__(self, checkpoint: str, device: str = "auto", blank_images: bool = False) -> None:
        self._path = Path(checkpoint).expanduser()
        self._device = resolve_device(device)
        self._blank_images = blank_images
        self._network = RecurrentNetwork()
        self._metadata, weights = read_recurrent_checkpoint(self._path)
        try:
            self._network.load_state_dict(weights)
        except RuntimeError as error:
            details = " ".join(str(error).split())[:200]
            raise InputError(f"{self._path}: its weights do not match the network: {details}") from None
        self._network.to(self._device).eval()
        self._episode_states: dict[str, Tensor] = {}

    def prepare(self, rules: Rules, query_every_n: int) -> None:
        """Check the task, the camera and the query rate against those of the training."""
        validate_goal_is_observable(rules)
        validate_training_conditions(self._metadata.get_required_values(), rules, query_every_n, self._path)
        self._query_period_s = rules.dt * query_every_n

    def prepare_simulation(self, simulation: SimulationConfig, query_every_n: int) -> None:
        """Also check the render mode, and that the speed limit does not shorten the steps of the training."""
        self.prepare(simulation.rules, query_every_n)
        validate_training_conditions(self._metadata.get_required_values(), simulation, query_every_n, self._path)
        speed_mps = self._metadata.forward_step_m / self._query_period_s
        max_speed_mps = getattr(simulation.robot.dynamics, "max_speed_mps", None)
        if max_speed_mps is not None and speed_mps > max_speed_mps:
            raise InputError(
                f"{self._path} was trained to move {self._metadata.forward_step_m} m per query, which is "
                f"{speed_mps:g} m/s at env.dt={simulation.dt}, but env.max_speed_mps is {max_speed_mps}. "
                "Raise env.max_speed_mps or env.dt."
            )

    def reset(self, session_id: str) -> None:
        """Start an episode with a zero state."""
        self._episode_states[session_id] = torch.zeros(_HIDDEN_STATE.stop, device=self._device)

    def finish(self, session_id: str) -> None:
        """Release an episode's state."""
        self._episode_states.pop(session_id, None)

    @torch.no_grad()
    def act_batch(self, batch: Observation) -> Tensor:
        """Return the (B, 3) velocities vx, vy and yaw_rate for a batch in the tensor form."""
        states = torch.stack([self._episode_states[session_id] for session_id in batch["session_id"]])
        goals_m = batch["goal_body"]
        images = encode_images(batch["images"][:, 0], batch["depth"])
        if self._blank_images:
            images = torch.zeros_like(images)
        state_features = compute_state_features(goals_m, states[:, _PREVIOUS_GOAL], states[:, _PREVIOUS_DELTA])
        is_first = states.new_zeros(1, len(states), dtype=torch.bool)  # `reset` has already cleared the state.
        logits, hidden_state = self._network(images[None], state_features[None], is_first, states[:, _HIDDEN_STATE])
        deltas = compute_pose_deltas(logits[0].argmax(dim=1), self._metadata.forward_step_m)
        new_states = torch.cat([goals_m, deltas, hidden_state], dim=1)
        self._episode_states.update(zip(batch["session_id"], new_states, strict=True))
        left_to_right = deltas.new_tensor([1, -1, 1])  # A policy's vy is to the right.
        return deltas * left_to_right / self._query_period_s
