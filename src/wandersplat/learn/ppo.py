"""Stable-Baselines3's PPO on one batched residual env."""

import time
import zipfile
from collections.abc import Callable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from wandersplat.learn.residual import ResidualPolicyWrapper
from wandersplat.learn.sb3_adapter import Sb3VecEnv
from wandersplat.learn.wandb_logging import MetricsCallback
from wandersplat.policies import checkpoints
from wandersplat.policies.checkpoints import ResidualMetadata
from wandersplat.policies.residual import validate_statistics
from wandersplat.runs.header import PolicyIdentity
from wandersplat.utils.errors import InputError, require_extra
from wandersplat.utils.storage import atomic_path

with require_extra("learn"):
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.logger import KVWriter, configure
    from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

HIDDEN_SIZES = (128, 128)
INITIAL_LOG_STD = -0.7
NUMPY_SEED_RANGE = 1 << 32


class _MetricsWriter(KVWriter):
    """Passes the numbers that Stable-Baselines3 logs after each rollout to a callback."""

    def __init__(self, on_metrics: MetricsCallback) -> None:
        self._on_metrics = on_metrics

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, tuple[str, ...]], step: int = 0) -> None:
        self._on_metrics({key: float(value) for key, value in key_values.items() if isinstance(value, Real)}, step)

    def close(self) -> None:
        """Do nothing: the callback's owner closes its resources."""


class _TrainingCallback(BaseCallback):
    """Calls `on_step` after each batched step, and `on_update` whenever every collected step has been trained on."""

    def __init__(self, on_step: Callable[[], None], on_update: Callable[[], None]) -> None:
        super().__init__()
        self._step_callback = on_step
        self._update_callback = on_update

    def _on_step(self) -> bool:
        self._step_callback()
        return True

    def _on_rollout_start(self) -> None:
        self._update_callback()

    def _on_training_end(self) -> None:
        self._update_callback()


class ResidualTrainer:
    """Trains the residual of a `ResidualPolicyWrapper` with PPO.

    Args:
        env: The env, with same-step autoreset.
        metadata: Stored in each checkpoint, with the current step count and normalisation statistics.
        ppo_arguments: Keyword arguments of Stable-Baselines3's `PPO`.
        resume_path: A checkpoint whose weights, optimiser state, statistics and step count are restored.
        update_identity: Applied to `metadata.base` at each save, to add the files that the base policy has accessed.

    Attributes:
        step_count: Time steps that the weights have been trained on. Steps of an unfinished rollout do not count.
        saved_path: The final checkpoint of the last call to `train`, or None if that call completed no update.

    Raises:
        InputError: If `ppo_arguments` is invalid, or `resume_path` does not match the network.
    """

    def __init__(
        self,
        env: ResidualPolicyWrapper,
        metadata: ResidualMetadata,
        ppo_arguments: Mapping[str, Any],
        resume_path: Path | None = None,
        *,
        update_identity: Callable[[PolicyIdentity], PolicyIdentity] = lambda identity: identity,
    ) -> None:
        self._update_identity = update_identity
        self._metadata = metadata
        self.step_count = checkpoints.read_residual_metadata(resume_path).step_count if resume_path else 0
        self.saved_path: Path | None = None
        self.env = VecNormalize(VecMonitor(Sb3VecEnv(env)), norm_reward=False)
        network_arguments = {"net_arch": list(HIDDEN_SIZES), "log_std_init": INITIAL_LOG_STD}
        seed = (metadata.seed + self.step_count) % NUMPY_SEED_RANGE  # A resumed run samples other episodes.
        try:
            self.model = PPO(
                "MlpPolicy", self.env, policy_kwargs=network_arguments, seed=seed, device="cpu", **ppo_arguments
            )
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(f"Invalid config: train.ppo is {dict(ppo_arguments)}: {error}") from error
        if resume_path:
            self._restore_checkpoint(resume_path)

    def train(
        self,
        output_directory: Path,
        step_count: int,
        *,
        save_every: int,
        on_progress: Callable[[int], None],
        on_metrics: MetricsCallback = lambda metrics, step_count: None,
    ) -> None:
        """Train for `step_count` more time steps, rounded up to a whole number of rollouts.

        `model.zip` is written when training ends, also by an exception, unless no update was completed. It does not
        exist while training is in progress, so a killed process leaves only its periodic checkpoints.

        Args:
            output_directory: Receives `model.zip`, `checkpoints/` and `tensorboard/`.
            step_count: Time steps to add.
            save_every: Time steps between periodic checkpoints. Each is saved after the next update.
            on_progress: Called with the number of time steps in each batched step.
            on_metrics: Called after each rollout with what is written to `tensorboard/`.

        Raises:
            InputError: If `output_directory` cannot be written, or the base policy fails.
        """
        initial_step_count = self.step_count
        next_save_step = initial_step_count + save_every

        def handle_update() -> None:
            nonlocal next_save_step
            self.step_count = self.model.num_timesteps
            if self.step_count >= next_save_step:
                self.save_checkpoint(checkpoints.get_periodic_checkpoint_path(output_directory, self.step_count))
                next_save_step += ((self.step_count - next_save_step) // save_every + 1) * save_every

        self.saved_path = None
        self._prepare_directory(output_directory)
        self.model.logger.output_formats.append(_MetricsWriter(on_metrics))
        callback = _TrainingCallback(lambda: on_progress(self.env.num_envs), handle_update)
        try:
            self.model.learn(step_count, callback, reset_num_timesteps=False)
        finally:
            if self.step_count > initial_step_count:
                self.save_checkpoint(output_directory / checkpoints.FINAL_CHECKPOINT_NAME)
                self.saved_path = output_directory / checkpoints.FINAL_CHECKPOINT_NAME
            self.model.logger.close()

    def save_checkpoint(self, path: Path) -> None:
        """Write the current weights, optimiser state and metadata atomically."""
        statistics: Any = self.env.obs_rms
        metadata = msgspec.structs.replace(
            self._metadata,
            base=self._update_identity(self._metadata.base),
            step_count=self.step_count,
            sample_count=float(statistics.count),
            mean=statistics.mean.tolist(),
            variance=statistics.var.tolist(),
        )
        with atomic_path(path) as temporary_path:
            self.model.save(temporary_path)
            with zipfile.ZipFile(temporary_path, "a") as archive:
                archive.writestr(checkpoints.METADATA_MEMBER, msgspec.json.encode(metadata))

    def _restore_checkpoint(self, path: Path) -> None:
        metadata = checkpoints.read_residual_metadata(path)
        validate_statistics(metadata, path)
        state_dicts = {
            "policy": checkpoints.read_state_dict(path, checkpoints.WEIGHTS_MEMBER),
            "policy.optimizer": checkpoints.read_state_dict(path, checkpoints.OPTIMIZER_MEMBER),
        }
        try:
            self.model.set_parameters(state_dicts, device="cpu")  # type: ignore[arg-type]
        except (RuntimeError, LookupError, ValueError, TypeError) as error:
            raise InputError(f"{path}: its weights or optimiser state do not match the network: {error}") from None
        self.model.num_timesteps = metadata.step_count
        statistics: Any = self.env.obs_rms
        statistics.mean = np.array(metadata.mean)
        statistics.var = np.array(metadata.variance)
        statistics.count = metadata.sample_count

    def _prepare_directory(self, output_directory: Path) -> None:
        """Open the logs, and move an interrupted run's `model.zip` to the periodic checkpoints."""
        final_path = output_directory / checkpoints.FINAL_CHECKPOINT_NAME
        log_directory = output_directory / "tensorboard"
        if log_directory.exists():  # The logger would truncate the earlier run's progress.csv.
            log_directory /= f"resumed_{time.strftime('%Y%m%d_%H%M%S')}"
        try:
            if final_path.exists():
                step_count = checkpoints.read_residual_metadata(final_path).step_count
                periodic_path = checkpoints.get_periodic_checkpoint_path(output_directory, step_count)
                periodic_path.parent.mkdir(exist_ok=True)
                final_path.replace(periodic_path)
            self.model.set_logger(configure(str(log_directory), ["tensorboard", "csv"]))
        except OSError as error:
            raise InputError(f"Cannot write to {output_directory}: {error.strerror}. Choose another path.") from error
