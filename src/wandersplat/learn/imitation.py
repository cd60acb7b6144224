"""Trains a `RecurrentNetwork` by behaviour cloning, and then by DAgger with a decreasing fraction of expert actions."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wandersplat.datasets.scene import Scene
from wandersplat.learn.env_batch import EnvBatch
from wandersplat.learn.episode_sampler import EpisodeSampler
from wandersplat.policies import recurrent
from wandersplat.policies.recurrent_checkpoints import CAMERA_FIELDS, RecurrentMetadata
from wandersplat.render import resolve_device
from wandersplat.sim.actions import convert_deltas_to_commands
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.expert import probe_forward_distances
from wandersplat.sim.robot import RobotConfig
from wandersplat.sim.rules import Reward, Rules
from wandersplat.sim.sensors.base import ObservationRequest
from wandersplat.utils.config_parser import dump_config
from wandersplat.utils.errors import InputError

SIMULATION = SimulationConfig.from_rules(
    Rules(width=recurrent.IMAGE_SIZE_PX, height=recurrent.IMAGE_SIZE_PX, max_steps=200, stuck_steps=30)
)
ROLLOUT_LENGTH = 32
REPLAY_BUFFER_ROLLOUTS = 48
UPDATES_PER_ROUND = 6
REPLAYED_ROLLOUTS_PER_UPDATE = 3
SEQUENCES_PER_UPDATE = 128
CLONING_FRACTION = 0.05  # Of the training, during which only the expert acts.
MIXING_FRACTION = 0.2  # Of the training, during which the expert's fraction then falls to zero.
LEARNING_RATE = 1e-3
WARMUP_ROUNDS = 5
DECAY_RATE = 2.5  # The learning rate falls linearly to zero over the last 1 / DECAY_RATE of the training.
MAX_GRADIENT_NORM = 1.0
LABEL_TEMPERATURE_M = 0.015
SUCCESS_WINDOW_EPISODES = 500


def create_simulation(robot: RobotConfig) -> SimulationConfig:
    """Return `SIMULATION` with another robot, whose primary camera is resized for the network.

    Raises:
        InputError: If the robot is a car, because the expert turns in place.
    """
    if robot.dynamics.limits.wheelbase_m:
        raise InputError(f"robot={robot.name} cannot turn in place, as the expert of imitate does. Use train instead.")
    simulation = SIMULATION.apply_overrides({"robot": robot})
    hold_steps = _compute_hold_steps(simulation)
    return simulation.apply_overrides(
        {
            "env.width": recurrent.IMAGE_SIZE_PX,
            "env.height": recurrent.IMAGE_SIZE_PX,
            "robot.sensors.camera.resize": robot.camera.calibration_size is not None,
            "max_steps": SIMULATION.max_steps * hold_steps,
            "stall.stuck_steps": SIMULATION.stall.stuck_steps * hold_steps,
        }
    )


def _compute_hold_steps(simulation: SimulationConfig) -> int:
    """Return the number of steps in which the robot can travel the distance of one action."""
    robot = simulation.robot
    return max(math.ceil(robot.forward_step_m / (robot.dynamics.limits.speed_mps * simulation.dt)), 1)


class Rollout(NamedTuple):
    """T steps of B envs.

    Attributes:
        images: (T, B, H, W, 4) uint8 encoded images.
        state_features: (T, B, 8) goal and motion features.
        is_first: (T, B) whether a step starts an episode.
        labels: (T, B, BEARING_COUNT) the expert's probabilities.
        hidden_state: (1, B, HIDDEN_SIZE) the network's state before the first step.
    """

    images: Tensor
    state_features: Tensor
    is_first: Tensor
    labels: Tensor
    hidden_state: Tensor


class RoundMetrics(NamedTuple):
    """One row of the learning curve.

    Attributes:
        elapsed_s: Training time at the end of the round.
        frame_count: Frames collected so far.
        loss: Mean cross-entropy of the round's updates.
        progress: Fraction of the training that was complete at the start of the round.
        expert_fraction: Probability with which the expert acted.
        success_rate: Over the most recent episodes.
    """

    elapsed_s: float
    frame_count: int
    loss: float
    progress: float
    expert_fraction: float
    success_rate: float


class ImitationTrainer:
    """Alternates rollouts, in which the expert labels every state, with supervised updates.

    Args:
        scenes: Fresh episodes are sampled in them.
        simulation: Its camera must have `recurrent.IMAGE_SIZE_PX` pixels on each side.
        num_envs: Envs in a rollout.
        seed: Seeds the weights, the episodes and the minibatches.
        device: The device for rendering and training.

    Attributes:
        network: The network that is trained.
        round_count: Completed rounds.
    """

    def __init__(
        self, scenes: Sequence[Scene], simulation: SimulationConfig, *, num_envs: int, seed: int, device: str
    ) -> None:
        torch.manual_seed(seed)
        self._device = resolve_device(device)
        self._rng = np.random.default_rng(seed)
        self._env_ids = np.arange(num_envs)
        self._hold_steps = _compute_hold_steps(simulation)
        self.network = recurrent.RecurrentNetwork()
        self.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.round_count = 0
        self._optimizer = torch.optim.AdamW(self.network.parameters(), LEARNING_RATE, fused=True)

        self._batch = EnvBatch(num_envs, EpisodeSampler(scenes, simulation), simulation, reward=Reward(), device=device)
        self._batch.seed_shared_stream(self._rng, self._env_ids)
        keys = frozenset({"images", "depth", "goal_body"})
        self._batch.configure_observations(ObservationRequest(keys=keys, on_device=True))
        self._batch.reset_envs(self._env_ids)

        self._hidden_state = torch.zeros(num_envs, recurrent.HIDDEN_SIZE, device=self._device)
        self._previous_goals_m = torch.zeros(num_envs, 2)
        self._previous_deltas = torch.zeros(num_envs, 3)
        self._replay_buffer: deque[Rollout] = deque(maxlen=REPLAY_BUFFER_ROLLOUTS)
        self._recent_successes: deque[bool] = deque(maxlen=SUCCESS_WINDOW_EPISODES)

    def train(self, *, duration_s: float, max_rounds: int | None, on_round: Callable[[RoundMetrics], None]) -> None:
        """Train for `max_rounds` rounds or, if that is None, for `duration_s` and at least one round."""
        start_s = time.monotonic()
        progress = 0.0
        while progress < 1:
            expert_fraction = float(np.clip(1 - (progress - CLONING_FRACTION) / MIXING_FRACTION, 0, 1))
            self._replay_buffer.append(self._collect_rollout(expert_fraction))
            schedule_factor = min(1, (self.round_count + 1) / WARMUP_ROUNDS, DECAY_RATE * (1 - progress))
            self._optimizer.param_groups[0]["lr"] = LEARNING_RATE * schedule_factor
            losses = [self._update_network() for _ in range(UPDATES_PER_ROUND)]
            loss = float(torch.stack(losses).mean())
            self.round_count += 1
            metrics = RoundMetrics(
                elapsed_s=time.monotonic() - start_s,
                frame_count=self.round_count * ROLLOUT_LENGTH * len(self._env_ids),
                loss=loss,
                progress=progress,
                expert_fraction=expert_fraction,
                success_rate=float(np.mean(self._recent_successes)) if self._recent_successes else 0.0,
            )
            on_round(metrics)
            progress = self.round_count / max_rounds if max_rounds else (time.monotonic() - start_s) / duration_s

    def create_metadata(self) -> RecurrentMetadata:
        """Return the metadata of a checkpoint of the current weights."""
        rules = self._batch.simulation.rules
        robot = self._batch.simulation.robot
        return RecurrentMetadata(
            render_mode=SIMULATION.renderer.mode,
            **{name: getattr(rules, name) for name in CAMERA_FIELDS},
            forward_step_m=rules.forward_step_m,
            query_every_n=self._hold_steps,
            robot=None if robot == SIMULATION.robot else dump_config(robot),
            round_count=self.round_count,
        )

    @torch.no_grad()
    def _collect_rollout(self, expert_fraction: float) -> Rollout:
        initial_hidden_state = self._hidden_state
        steps = [self._step_envs(expert_fraction) for _ in range(ROLLOUT_LENGTH)]
        sequences = [torch.stack(values).to(self._device) for values in zip(*steps, strict=True)]
        images, state_features, is_first, labels = sequences
        return Rollout(images, state_features, is_first, labels, initial_hidden_state[None])

    def _step_envs(self, expert_fraction: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Act once in each env, and return one step of the first four fields of `Rollout`."""
        simulator = self._batch.simulator
        env_ids = self._env_ids
        observations = simulator.read_observations(env_ids)
        goals_m = torch.from_numpy(observations["goal_body"]).float()
        is_first = torch.from_numpy(simulator.state.steps == 0)
        previous_deltas = self._previous_deltas * ~is_first[:, None]
        state_features = recurrent.compute_state_features(goals_m, self._previous_goals_m, previous_deltas)
        images = recurrent.encode_images(observations["images"][:, 0], observations["depth"])
        state_features = state_features.to(self._device)
        is_first = is_first.to(self._device)
        with self._create_autocast():
            logits, self._hidden_state = self.network(
                images[None], state_features[None], is_first[None], self._hidden_state
            )

        labels = self._compute_expert_labels()
        uses_expert = torch.from_numpy(self._rng.random(len(env_ids)) < expert_fraction)
        bearing_indices = torch.where(uses_expert, labels.argmax(dim=1), logits[0].argmax(dim=1).cpu())
        self._previous_goals_m = goals_m
        self._previous_deltas = recurrent.compute_pose_deltas(bearing_indices, simulator.config.robot.forward_step_m)
        commands = convert_deltas_to_commands(self._previous_deltas.double().numpy() / self._hold_steps)
        result = self._batch.execute_commands(env_ids, commands[:, None], np.full(len(env_ids), self._hold_steps))
        has_ended = result.terminated | result.truncated
        self._recent_successes.extend(result.success[has_ended].tolist())
        self._batch.reset_envs(env_ids[has_ended])
        return images, state_features, is_first, labels

    def _compute_expert_labels(self) -> Tensor:
        """Return the (B, BEARING_COUNT) softmin of the goal distance after one step along each bearing."""
        simulator = self._batch.simulator
        bearings_rad = recurrent.BEARINGS_RAD.double().numpy()
        distances_m = probe_forward_distances(simulator, self._env_ids, simulator.state.headings_rad, bearings_rad)
        return torch.from_numpy(-distances_m / LABEL_TEMPERATURE_M).softmax(dim=1).float()

    def _update_network(self) -> Tensor:
        """Take one gradient step on some envs of the newest rollout and of randomly selected earlier ones."""
        replayed_indices = self._rng.integers(len(self._replay_buffer), size=REPLAYED_ROLLOUTS_PER_UPDATE)
        rollouts = [self._replay_buffer[index] for index in (-1, *replayed_indices)]
        env_ids = torch.randperm(len(self._env_ids), device=self._device)[: SEQUENCES_PER_UPDATE // len(rollouts)]
        batch_fields = [
            torch.cat([values[:, env_ids] for values in field_values], dim=1)
            for field_values in zip(*rollouts, strict=True)
        ]
        batch = Rollout(*batch_fields)
        with self._create_autocast():
            logits, _ = self.network(batch.images, batch.state_features, batch.is_first, batch.hidden_state[0])
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), batch.labels.flatten(0, 1))
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        self._optimizer.step()
        return loss.detach()

    def _create_autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._device.type == "cuda")
