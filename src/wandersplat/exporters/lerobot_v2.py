"""GN0's remote DAgger layout: one LeRobot v2.0 episode for each state, with its history and the expert's future.

Workers stage the clips of each source episode. The coordinator numbers them, because that needs the whole run.
"""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from wandersplat.exporters.base import ExporterConfig
from wandersplat.exporters.dataset_directory import DatasetDirectory
from wandersplat.exporters.lerobot_v2_dataset import (
    CLIPS_FILE_NAME,
    FPS,
    HISTORY_LENGTH,
    STAGING_DIRECTORY_NAME,
    LeRobotDataset,
    StagedClip,
)
from wandersplat.policies.intervention import EXPERT_STEPS_NOTE, is_stationary
from wandersplat.runs.records import EpisodeRecord, Trajectory, format_session_id
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.storage import WriteError

if TYPE_CHECKING:
    from wandersplat.policies.expert_planner import ExpertPlanner
    from wandersplat.runs.run import Run
    from wandersplat.sim.config import SimulationConfig
    from wandersplat.sim.replay import EpisodeReplay

REPEATED_POSE_DISTANCE_M = 0.02
REPEATED_POSE_ANGLE_RAD = math.radians(3)


@dataclass(frozen=True, kw_only=True)
class LeRobotConfig(ExporterConfig):
    """Config of `LeRobotExporter`.

    Attributes:
        output_root: The dataset directory. The default is `lerobot` in the run directory.
        future_actions: Number of expert poses after the current frame.
        history_sampling: Whether the history is evenly spaced over the episode, or the most recent frames.
        history_end: Whether the history ends with the current frame or the previous one.
        stop_radius_m: Distance from the goal within which the expert holds its pose.
    """

    type = "lerobot"
    output_root: str | None = None
    future_actions: Annotated[int, Meta(ge=1)] = 32
    history_sampling: Literal["uniform", "recent"] = "uniform"
    history_end: Literal["current", "previous"] = "current"
    stop_radius_m: Annotated[float, Meta(gt=0)] = 1.5

    def __post_init__(self) -> None:
        validate_config(self)

    def get_output_path(self, run_path: Path) -> Path:
        """Return the dataset directory of the run in `run_path`."""
        return Path(self.output_root).expanduser() if self.output_root else run_path / "lerobot"

    def create_exporter(self, run_path: Path, simulation: SimulationConfig) -> LeRobotExporter:
        """Construct the exporter."""
        directory = DatasetDirectory(self.get_output_path(run_path), run_path, is_default=not self.output_root)
        camera = simulation.robot.camera
        return LeRobotExporter(self, directory, (camera.height, camera.width))


class LeRobotExporter:
    """Writes a LeRobot v2.0 dataset whose labels are the poses of `ExpertPlanner`.

    Args:
        config: The history and the labels.
        directory: The dataset directory.
        image_shape: Height and width of the frames, in pixels.
    """

    def __init__(self, config: LeRobotConfig, directory: DatasetDirectory, image_shape: tuple[int, int]) -> None:
        self._config = config
        self._directory = directory
        self._image_shape = image_shape
        self._dataset = LeRobotDataset(directory, image_shape)

    def prepare_export(self) -> None:
        """Claim the dataset directory, unless it holds another dataset or modified files that would be replaced."""
        self._directory.validate_owner()
        if self._directory.predates_ledger():
            self._dataset.register_unmodified_files()
        self._directory.validate_files(self._dataset.list_assembled_files())
        staging_root = self._directory.path / STAGING_DIRECTORY_NAME
        self._directory.validate_unfinished_episodes(staging_root, (CLIPS_FILE_NAME, "[!.]*.mp4"))
        self._directory.claim_ownership()

    def export_episode(self, record: EpisodeRecord, replay: EpisodeReplay) -> None:
        """Stage the episode's clips. Its frames wait in a temporary file, so that memory does not grow with them."""
        # The coordinator must not import Numba.
        from wandersplat.policies.expert_planner import ExpertPlanner, limit_stop_radius

        trajectory = record.trajectory
        staging_directory = self._dataset.get_staging_directory(format_session_id(record.scene_id, record.episode_id))
        stop_radius_m = limit_stop_radius(self._config.stop_radius_m, replay.resolved_episode.episode)
        planner = ExpertPlanner(replay.scene, record.all_goals_m, stop_radius_m)
        steps = [
            step
            for step in select_labelled_steps(trajectory)
            if math.isfinite(planner.compute_distance_m(trajectory.positions_m[step]))
        ]
        try:
            staging_directory.mkdir(parents=True, exist_ok=True)
            # The default temporary directory may be in memory.
            with tempfile.TemporaryFile(dir=staging_directory) as file:
                frames = _FrameFile(file, self._image_shape)
                frames.append_frames(replay.iter_frames(range(max(steps, default=-1) + 1)))
                clips = [self._stage_clip(replay, planner, frames, step, staging_directory) for step in steps]
        except OSError as error:
            raise WriteError(f"cannot write to {staging_directory}: {error.strerror or error}") from error
        self._directory.write_text(staging_directory / CLIPS_FILE_NAME, json.dumps(msgspec.to_builtins(clips)))

    def finalize_export(self, run: Run) -> None:
        """Number the clips of every scored episode, and write the dataset's files."""
        self._dataset.assemble_files(episode.session_id for episode in run.scored_episodes)

    def _stage_clip(
        self, replay: EpisodeReplay, planner: ExpertPlanner, frames: _FrameFile, step: int, staging_directory: Path
    ) -> StagedClip:
        from wandersplat.exporters.video import VideoFormat

        record = replay.record
        trajectory = record.trajectory
        history_steps = self._select_history_steps(step)
        past_steps = [*history_steps, step]
        position_m = trajectory.positions_m[step]
        future = planner.plan_poses(position_m, trajectory.headings_rad[step], self._config.future_actions)
        past_frames = map(frames.read_frame, past_steps)
        future_frames = replay.iter_frames_at(future.positions_m, future.headings_rad)
        with self._directory.create_file(staging_directory / f"{step}.mp4") as temporary_path:
            VideoFormat(FPS).write_video(temporary_path, chain(past_frames, future_frames))

        camera_positions_m = np.vstack([trajectory.positions_m[past_steps], future.positions_m])
        camera_positions_m[:, 2] += replay.simulation.robot.camera.mount_height_m
        headings_rad = np.concatenate([trajectory.headings_rad[past_steps], future.headings_rad])
        is_inside_radius = planner.compute_distance_m(position_m) <= planner.stop_radius_m
        return StagedClip(
            tasks=(record.instruction,),
            source_episode_id=format_session_id(record.scene_id, record.episode_id),
            query_step=step,
            goal_position_world=record.goal_m.tolist(),
            history_frame_indices=history_steps,
            oracle_reason="stop_at_goal" if is_inside_radius else "shortest_path",
            expert_intervened=bool(record.notes.get(EXPERT_STEPS_NOTE)),
            poses=np.column_stack([camera_positions_m, headings_rad]).tolist(),
        )

    def _select_history_steps(self, step: int) -> list[int]:
        last_step = step if self._config.history_end == "current" else step - 1
        if self._config.history_sampling == "uniform":
            return np.linspace(0, last_step, HISTORY_LENGTH).astype(int).tolist()
        return [max(last_step - age, 0) for age in reversed(range(HISTORY_LENGTH))]


def select_labelled_steps(trajectory: Trajectory) -> list[int]:
    """Return the steps, after the first, at which the agent acted and did not repeat a pose.

    A pose is repeated if it is within 2 cm and 3 degrees of the last selected one, and the agent is stationary.
    """
    positions_m = dict(enumerate(trajectory.positions_m))
    headings_rad = trajectory.headings_rad
    steps: list[int] = []
    for step in range(1, trajectory.num_steps):
        if steps and is_stationary(positions_m, step):
            distance_m = math.dist(positions_m[step][:2], positions_m[steps[-1]][:2])
            angle_rad = abs(math.remainder(headings_rad[step] - headings_rad[steps[-1]], math.tau))
            if distance_m <= REPEATED_POSE_DISTANCE_M and angle_rad <= REPEATED_POSE_ANGLE_RAD:
                continue
        steps.append(step)
    return steps


class _FrameFile:
    """Uncompressed frames in a file, with random access. A memory map would count them as resident memory."""

    def __init__(self, file: IO[bytes], image_shape: tuple[int, int]) -> None:
        self._file = file
        self._frame_shape = (*image_shape, 3)

    def append_frames(self, frames: Iterable[np.ndarray]) -> None:
        for frame in frames:
            self._file.write(frame.tobytes())

    def read_frame(self, index: int) -> np.ndarray:
        frame_bytes = math.prod(self._frame_shape)
        self._file.seek(index * frame_bytes)
        return np.frombuffer(bytearray(self._file.read(frame_bytes)), np.uint8).reshape(self._frame_shape)
