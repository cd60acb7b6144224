"""The policy that converts CityWalker's first waypoint into velocities."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from msgspec import Meta
from torch import Tensor

from wandersplat.policies.base import Action, Observation, Policy, PolicyCapabilities
from wandersplat.policies.observation_formats import stack_dicts
from wandersplat.render import resolve_device
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import InputError

CONTEXT_SIZE = 5
FRAME_INTERVAL_S = 1.0  # Between the training frames, and until the first waypoint.
ENCODER_BATCH_SIZE = 64

PositiveFloat = Annotated[float, Meta(gt=0)]


@dataclass(frozen=True, kw_only=True)
class CityWalkerConfig:
    """The conversion of observations into the model's coordinates, and of its waypoints into velocities.

    Attributes:
        vx_max: Maximum forward speed, in m/s.
        yaw_rate_max: Maximum yaw rate, in rad/s.
        append_goal_row: Whether the goal is the last row of the coordinates.
        normalize_coords: Whether the coordinates are divided by `step_scale`.
        target_horizon_m: A more distant goal is moved to this distance, along its bearing.
        step_scale: The model's unit of length, in metres.
    """

    vx_max: PositiveFloat = 0.8
    yaw_rate_max: PositiveFloat = 1.0
    append_goal_row: bool = True
    normalize_coords: bool = True
    target_horizon_m: PositiveFloat = 5.0
    step_scale: PositiveFloat = 1.0

    def __post_init__(self) -> None:
        validate_config(self, "policy.policy_config")


class CityWalkerPolicy(Policy):
    """Tracks the first waypoint that a CityWalker model predicts.

    Args:
        model: A module that maps (B, 5, 3, H, W) images and (B, 6, 2) coordinates to an output whose `waypoints`, or
            first element, is (B, K, 2). If it also has `encode` and `predict`, those are called instead.
        policy_config: The limits and units. None selects the defaults.
        device: The torch device, or `auto`.
        precision: `float32` or `bfloat16`.
        cache_tokens: Whether each frame is encoded only once. It applies to a model with `encode` and `predict`.

    Raises:
        InputError: If `precision` is invalid, or if the model needs the goal row and the config omits it.
    """

    capabilities = PolicyCapabilities(
        CONTEXT_SIZE, frame_spacing_s=FRAME_INTERVAL_S, needs_track=True, tensors=True, rgb_normalize=False
    )

    def __init__(
        self,
        model: Any,
        policy_config: CityWalkerConfig | None = None,
        device: str = "auto",
        precision: str = "float32",
        cache_tokens: bool = True,
    ) -> None:
        if precision not in ("float32", "bfloat16"):
            raise InputError(f"Invalid config: policy.precision is {precision!r}. Use one of: float32, bfloat16.")
        self._config = policy_config or CityWalkerConfig()
        self._device = resolve_device(device)
        self._model = model.to(self._device).eval()
        self._uses_bfloat16 = precision == "bfloat16"
        self._has_separate_encoder = hasattr(model, "encode") and hasattr(model, "predict")
        self._caches_tokens = cache_tokens
        if self._has_separate_encoder and not self._config.append_goal_row:
            raise InputError(
                "This model needs the goal as its last row: set policy.policy_config.append_goal_row=true."
            )
        self.identity = getattr(model, "revision", None)
        self._token_caches: dict[str, dict[int, Tensor]] = {}  # By session id, then by the frame's step.

    def reset(self, session_id: str) -> None:
        self._token_caches.pop(session_id, None)

    def finish(self, session_id: str) -> None:
        self._token_caches.pop(session_id, None)

    def act(self, observation: Observation) -> Action:
        batch = stack_dicts([observation], device=self._device, normalize=False)
        vx, vy, yaw_rate = self.act_batch(batch)[0].tolist()
        return Action(vx, vy, yaw_rate)

    @torch.inference_mode()
    def act_batch(self, batch: Observation) -> Tensor:
        """Return (B, 3) rows of vx, vy and yaw rate, in m/s and rad/s, for observations in the tensor form.

        Raises:
            InputError: If the task withholds the goal.
        """
        if "goal_body" not in batch:
            raise InputError("The policy citywalker needs goal_body, which this task withholds: use task=point_goal.")
        unit_m = self._config.step_scale if self._config.normalize_coords else 1.0
        images = batch["images"].to(self._device)
        coords = self._compute_coordinates_m(batch) / unit_m
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_bfloat16):
            if self._has_separate_encoder:
                tokens = self._compute_tokens(images, batch["session_id"], batch["frame_steps"])
                output = self._model.predict(tokens, coords)
            else:
                output = self._model(images.movedim(-1, -3) / 255, coords)
        waypoints = output.waypoints if hasattr(output, "waypoints") else output[0]
        return self._compute_velocities(waypoints[:, 0].float() * unit_m)

    def _compute_coordinates_m(self, batch: Observation) -> Tensor:
        """Return the frames' positions, and optionally the goal, as (B, 5 or 6, 2) rows of (right, forward)."""
        points_m = batch["track_body"].to(self._device)
        if self._config.append_goal_row:
            goals_m = batch["goal_body"].to(self._device)
            goal_scales = (self._config.target_horizon_m / goals_m.norm(dim=1, keepdim=True)).clamp_max(1)
            points_m = torch.cat([points_m, (goals_m * goal_scales)[:, None]], dim=1)
        # Adding to 0 and subtracting from 0 never give -0, whose angle is π where the network expects 0.
        right_m = 0 - points_m[..., 1]
        forward_m = 0 + points_m[..., 0]
        return torch.stack([right_m, forward_m], dim=-1)

    def _compute_velocities(self, waypoints_m: Tensor) -> Tensor:
        """Return the (B, 3) velocities that approach (B, 2) waypoints, given as (right, forward)."""
        right_m, forward_m = waypoints_m.unbind(dim=1)
        max_yaw_rate = self._config.yaw_rate_max
        yaw_rates = (torch.atan2(-right_m, forward_m) / FRAME_INTERVAL_S).clamp(-max_yaw_rate, max_yaw_rate)
        forward_speeds = (forward_m / FRAME_INTERVAL_S).clamp(0, self._config.vx_max)
        return torch.stack([forward_speeds, torch.zeros_like(yaw_rates), yaw_rates], dim=1)

    def _compute_tokens(self, images: Tensor, session_ids: list[str], frame_steps: Any) -> Tensor:
        """Return (B, 5, hidden size) tokens for (B, 5, H, W, 3) images, which were rendered at (B, 5) steps."""
        frames = images.flatten(0, 1)
        if not self._caches_tokens:
            return self._encode_frames(frames).unflatten(0, images.shape[:2])
        caches = [self._token_caches.setdefault(session_id, {}) for session_id in session_ids]
        steps_by_row = [[int(step) for step in steps] for steps in frame_steps]

        uncached_frame_indices: dict[tuple[int, int], int] = {}  # By row and step.
        for row, steps in enumerate(steps_by_row):
            for column, step in enumerate(steps):
                if step not in caches[row]:
                    uncached_frame_indices[row, step] = CONTEXT_SIZE * row + column
        if uncached_frame_indices:
            new_tokens = self._encode_frames(frames[list(uncached_frame_indices.values())])
            for (row, step), token in zip(uncached_frame_indices, new_tokens, strict=True):
                caches[row][step] = token

        tokens: list[Tensor] = []
        for cache, steps in zip(caches, steps_by_row, strict=True):
            tokens.extend(cache[step] for step in steps)
            expired_steps = [step for step in cache if step < steps[0]]
            for step in expired_steps:
                del cache[step]
        return torch.stack(tokens).unflatten(0, images.shape[:2])

    def _encode_frames(self, frames: Tensor) -> Tensor:
        """Return (N, hidden size) tokens for (N, H, W, 3) uint8 frames."""
        frame_batches = frames.split(ENCODER_BATCH_SIZE)
        return torch.cat([self._model.encode(frame_batch.movedim(-1, 1) / 255) for frame_batch in frame_batches])
