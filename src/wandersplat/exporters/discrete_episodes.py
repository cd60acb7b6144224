"""What the StreamVLN and Uni-NaVid layouts share: episodes of discrete steps, with optional depths and poses."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from wandersplat.exporters.episode_dataset import EpisodeDatasetConfig, EpisodeDatasetExporter, OmittedEpisodeError
from wandersplat.exporters.episode_values import compute_body_poses, describe_camera
from wandersplat.sim.actions import Step, convert_steps_to_commands
from wandersplat.sim.sensors.camera import PRIMARY_CAMERA_NAME
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

FORWARD_STEP_M = 0.25
MAX_ACTION_COUNT = 498  # StreamVLN's generator drops longer episodes. It also bounds Uni-NaVid's quadratic size.
MAX_DEPTH_MM = 65535


@dataclass(frozen=True, kw_only=True)
class DiscreteDatasetConfig(EpisodeDatasetConfig):
    """Base class of the configs of `DiscreteDatasetExporter`.

    Attributes:
        cameras: The one camera whose images the model receives.
        poses: Whether to write the camera's calibration and true poses.
        actions: With `expert`, the discrete expert runs each episode again from its start. With `policy`, the
            recorded steps are exported, which must be discrete and end with STOP.
    """

    cameras: tuple[str, ...] | None = (PRIMARY_CAMERA_NAME,)
    poses: bool = False
    actions: Literal["policy", "expert"] = "expert"


class DiscreteDatasetExporter[Config: DiscreteDatasetConfig](EpisodeDatasetExporter[Config]):
    """Base class of the exporters whose models were trained on steps of `FORWARD_STEP_M` and `turn_step_deg`.

    Raises:
        InputError: If several cameras are selected, or the recorded steps have other sizes.
    """

    turn_step_deg: ClassVar[float]

    def __init__(self, config: Config, run_path: Path, simulation: SimulationConfig) -> None:
        super().__init__(config, run_path, simulation)
        if len(self.cameras) != 1:
            raise InputError(f"cameras is {list(self.cameras)}, and {config.type} takes one. Export each separately.")
        step_sizes = (simulation.robot.forward_step_m, simulation.robot.turn_step_deg)
        if config.actions == "policy" and step_sizes != (FORWARD_STEP_M, self.turn_step_deg):
            raise InputError(
                f"The run's steps are {step_sizes[0]:g} m and {step_sizes[1]:g} degrees, and {config.type} expects "
                f"{FORWARD_STEP_M:g} and {self.turn_step_deg:g}. Export the expert's actions, or run with those sizes."
            )

    def select_trajectory(self, replay: EpisodeReplay) -> tuple[EpisodeReplay, np.ndarray]:
        """Return the replay to export, and its (N,) `Step` values, of which the last is STOP.

        Raises:
            OmittedEpisodeError: If the episode has no such steps.
        """
        if self.config.actions == "expert":
            from wandersplat.exporters.expert_labels import run_discrete_expert  # It imports Numba.

            replay = run_discrete_expert(
                replay, forward_step_m=FORWARD_STEP_M, turn_step_deg=self.turn_step_deg, max_steps=MAX_ACTION_COUNT
            )
            record = replay.record
            if record.termination != "stopped" or record.trajectory.goal_distances_m[-1] > record.goal_radius_m:
                raise OmittedEpisodeError(f"the expert does not reach the goal in {MAX_ACTION_COUNT} steps")
        commands = replay.record.commands
        if commands is None:
            raise OmittedEpisodeError("its record has no commands")
        step_commands = convert_steps_to_commands(list(Step), replay.simulation.robot)
        is_match = np.isclose(commands[:, None], step_commands, rtol=0, atol=1e-5).all(axis=-1)
        if not is_match.any(axis=1).all():
            raise OmittedEpisodeError("the policy's commands are not discrete steps")
        actions = is_match.argmax(axis=1)
        if not 0 < len(actions) <= MAX_ACTION_COUNT or actions[-1] != Step.STOP:
            raise OmittedEpisodeError(f"the policy did not send STOP within {MAX_ACTION_COUNT} steps")
        return replay, actions

    def iter_images(self, replay: EpisodeReplay, directory: Path) -> Iterator[np.ndarray]:
        """Yield the image before each step, and write `depth/NNN.png` and `poses.json` if they are selected."""
        from PIL import Image

        ((name, camera),) = self.cameras.items()
        steps = range(replay.record.trajectory.num_steps)
        (directory / "depth" if self.config.depth else directory).mkdir(parents=True, exist_ok=True)
        for step, frame in enumerate(replay.iter_camera_frames(steps, sensor=name, include_depth=self.config.depth)):
            if frame.depth_m is not None:
                depth_mm = np.rint(frame.depth_m * 1000).clip(0, MAX_DEPTH_MM).astype(np.uint16)
                Image.fromarray(depth_mm).save(directory / "depth" / f"{step + 1:03d}.png", compress_level=1)
            yield frame.rgb
        if self.config.poses:
            camera_poses = (compute_body_poses(replay.record) @ replay.compute_camera_mounts(name))[:-1]
            values = describe_camera(camera) | {"camera_to_world": camera_poses.tolist()}
            (directory / "poses.json").write_text(json.dumps(values))
