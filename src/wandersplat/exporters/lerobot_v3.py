"""LeRobot v3.0 datasets with one episode for each of a run's. Workers stage the videos and the rows of each."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from wandersplat.exporters import lerobot_v3_dataset as dataset
from wandersplat.exporters.episode_dataset import (
    DEFAULT_INSTRUCTION,
    EpisodeDatasetConfig,
    EpisodeDatasetExporter,
    EpisodeEntry,
    OmittedEpisodeError,
)
from wandersplat.exporters.episode_values import (
    compute_body_poses,
    compute_estimated_poses,
    compute_velocities,
    describe_camera,
    is_image_goal,
)
from wandersplat.exporters.video import VideoFormat, compute_video_shape
from wandersplat.sim.sensors.camera import PRIMARY_CAMERA_NAME
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

KEYFRAME_INTERVAL = 2  # Training reads single frames in random order.
MIN_DEPTH_SIDE_PX = 16  # HEVC's smallest coding unit
GOAL_IMAGE_KEY = "observation.images.goal"
VELOCITY_NAMES = ["forward_mps", "left_mps", "yaw_rate_radps"]
ACTION_NAMES = [*VELOCITY_NAMES, "stop"]
GOAL_NAMES = ["goal_forward_m", "goal_left_m"]
MATRIX_NAMES = [f"m{row}{column}" for row, column in np.ndindex(4, 4)]


@dataclass(frozen=True, kw_only=True)
class LeRobotV3Config(EpisodeDatasetConfig):
    """Config of `LeRobotV3Exporter`.

    Attributes:
        poses: Whether to write the true poses of the body and of each camera.
        actions: Whether `action` is the policy's command, or the expert's in the state that the policy visited.
        codec: The encoder of the RGB videos.
    """

    type = "lerobot_v3"
    poses: bool = False
    actions: Literal["policy", "expert"] = "policy"
    codec: str = "h264"

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> LeRobotV3Exporter:
        """Construct the exporter."""
        return LeRobotV3Exporter(self, run_path, simulation)


class LeRobotV3Exporter(EpisodeDatasetExporter[LeRobotV3Config]):
    """Writes one row for each step, with the observation before the step and the command of the step.

    Raises:
        InputError: If the codec is unknown, two streams have one key, or the config does not suit the robot.
    """

    episodes_directory_name = ".staged"

    def __init__(self, config: LeRobotV3Config, run_path: Path, simulation: SimulationConfig) -> None:
        super().__init__(config, run_path, simulation)
        if config.actions == "expert" and simulation.robot.dynamics.limits.wheelbase_m:
            raise InputError("The expert's labels turn in place, which a car cannot. Export the oracle's run instead.")
        self._robot_name = simulation.robot.name
        self._rgb_format = VideoFormat(1 / simulation.dt, config.codec, KEYFRAME_INTERVAL)
        self._depth_format = (
            VideoFormat(1 / simulation.dt, "libx265", KEYFRAME_INTERVAL, True) if config.depth else None
        )
        self._has_goal = "goal_body" in simulation.create_task().observation_keys
        self._has_goal_image = is_image_goal(simulation)

        self._column_names = {
            "observation.state": VELOCITY_NAMES + (GOAL_NAMES if self._has_goal else []),
            "action": ACTION_NAMES,
        }
        if config.actions == "expert":
            self._column_names["policy_action"] = ACTION_NAMES
        if config.poses:
            self._column_names["body_to_world"] = MATRIX_NAMES
            self._column_names |= {f"camera_to_world.{name}": MATRIX_NAMES for name in self.cameras}
        self._streams: list[dataset.VideoStream] = []
        for name, camera in self.cameras.items():
            shape = compute_video_shape(camera.height, camera.width)
            self._streams.append(dataset.VideoStream(_get_rgb_key(name), shape, self._rgb_format))
            if self._depth_format:
                if min(shape) < MIN_DEPTH_SIDE_PX:
                    raise InputError(f"Camera {name} is {shape}, and a depth video needs {MIN_DEPTH_SIDE_PX} pixels.")
                self._streams.append(dataset.VideoStream(_get_depth_key(name), shape, self._depth_format))
        if self._has_goal_image:
            shape = compute_video_shape(simulation.robot.camera.height, simulation.robot.camera.width)
            self._streams.append(dataset.VideoStream(GOAL_IMAGE_KEY, shape, self._rgb_format))
        keys = [stream.key for stream in self._streams]
        if len(set(keys)) < len(keys):
            raise InputError(f"The cameras' names give a key twice: {', '.join(keys)}. Select fewer cameras.")

    def write_episode(self, replay: EpisodeReplay, directory: Path) -> dict[str, Any]:
        """Stage the videos, and one array for each column and for each video's histogram."""
        record = replay.record
        step_count = record.trajectory.num_steps
        if record.commands is None or not step_count:
            raise OmittedEpisodeError("its record has no commands")
        arrays = self._compute_columns(replay, record.commands)
        body_poses = compute_body_poses(record)[:step_count]
        if self.config.poses:
            arrays["body_to_world"] = body_poses.reshape(step_count, -1)
        with ExitStack() as stack:
            writers = {stream.key: stack.enter_context(stream.open_writer(directory)) for stream in self._streams}
            for name in self.cameras:
                for frame in replay.iter_camera_frames(range(step_count), sensor=name, include_depth=self.config.depth):
                    writers[_get_rgb_key(name)].write_frame(frame.rgb)
                    if frame.depth_m is not None:
                        writers[_get_depth_key(name)].write_frame(dataset.quantize_depth(frame.depth_m))
                if self.config.poses:
                    camera_poses = body_poses @ replay.compute_camera_mounts(name)[:step_count]
                    arrays[f"camera_to_world.{name}"] = camera_poses.reshape(step_count, -1)
            if self._has_goal_image:
                goal_image = replay.read_observations(["goal_image"], [0])["goal_image"][0]
                for _ in range(step_count):
                    writers[GOAL_IMAGE_KEY].write_frame(goal_image)
        dataset.write_staged_arrays(directory, arrays | {key: writer.histogram for key, writer in writers.items()})
        return {"length": step_count, "task": record.instruction or DEFAULT_INSTRUCTION}

    def write_index(self, entries: Sequence[EpisodeEntry]) -> None:
        """Number the staged episodes, and write the dataset's files."""
        calibrations = {name: describe_camera(camera) for name, camera in self.cameras.items()}
        for values in calibrations.values():
            values["height"], values["width"] = compute_video_shape(values["height"], values["width"])
        writer = dataset.LeRobotV3Dataset(self.directory, self._column_names, self._streams, self._robot_name)
        writer.assemble_files([(entry, self.get_episode_path(entry.session_id)) for entry in entries], calibrations)

    def _compute_columns(self, replay: EpisodeReplay, commands: np.ndarray) -> dict[str, np.ndarray]:
        dt = replay.simulation.dt
        estimated_poses = compute_estimated_poses(replay.record)[:-1]
        states = compute_velocities(estimated_poses, dt)
        if self._has_goal:
            offsets_m = replay.record.goal_m[:2] - estimated_poses[:, :2, 3]
            headings_rad = np.arctan2(estimated_poses[:, 1, 0], estimated_poses[:, 0, 0])
            goals_m = (offsets_m[:, 0] + 1j * offsets_m[:, 1]) * np.exp(-1j * headings_rad)
            states = np.column_stack([states, goals_m.real, goals_m.imag])
        command_scale = np.array([1 / dt, 1 / dt, 1 / dt, 1])
        columns = {"observation.state": states, "action": commands * command_scale}
        if self.config.actions == "expert":
            from wandersplat.exporters.expert_labels import compute_expert_commands  # It imports Numba.

            columns["policy_action"] = columns["action"]
            columns["action"] = compute_expert_commands(replay) * command_scale
        return columns


def _get_rgb_key(camera_name: str) -> str:
    return f"observation.images.{'rgb' if camera_name == PRIMARY_CAMERA_NAME else camera_name}"


def _get_depth_key(camera_name: str) -> str:
    return f"observation.images.{'depth' if camera_name == PRIMARY_CAMERA_NAME else f'{camera_name}_depth'}"
