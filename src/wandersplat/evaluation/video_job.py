"""The job of `render`: a video along each episode's reference path, with no policy."""

from __future__ import annotations

import json
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from wandersplat.datasets.gn_matrix.camera_path import CameraPathConfig, compute_camera_path
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.evaluation.job import JobProgress, WorkItem
from wandersplat.evaluation.result_writers import get_dataset_video_name
from wandersplat.evaluation.scene_cache import LoadedScene, process_episodes
from wandersplat.exporters.episode_values import describe_camera, select_cameras
from wandersplat.exporters.video import VideoFormat
from wandersplat.runs.header import PolicyMetadata
from wandersplat.runs.records import FailedEpisode, RenderedEpisode, SkippedEpisode
from wandersplat.sim.collision import snap_scene_points
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.replay import iter_rendered_frames
from wandersplat.sim.sensors.camera import PRIMARY_CAMERA_NAME
from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import write_text_atomically


@dataclass(kw_only=True)
class VideoJob:
    """Each thread renders and encodes one video at a time, so that loading, rendering and encoding overlap.

    Attributes:
        run_path: The run directory, which gets `SCENE/EPISODE.mp4`, `SCENE/EPISODE.poses.json` and, for each further
            camera, `SCENE/EPISODE/NAME.mp4`.
        simulation: Supplies the cameras, the body and the task.
        device: The render device.
        video_format: The encoder.
        camera_path: How poses are sampled along a reference path.
        scene_memory_gb: Memory budget for loaded scenes.
    """

    run_path: Path
    simulation: SimulationConfig
    device: str
    video_format: VideoFormat
    camera_path: CameraPathConfig
    scene_memory_gb: float

    def start_job(self, progress: JobProgress, worker_index: int) -> PolicyMetadata:
        from wandersplat.sim.scene_renderer import SceneRenderer

        self._progress = progress
        self._renderer = SceneRenderer(self.simulation, device=self.device)
        return PolicyMetadata()

    def run_work_items(self, work_items: Iterator[WorkItem]) -> None:
        sources = (item.source for item in work_items)
        body = self.simulation.robot.body
        for _ in process_episodes(sources, self._render_episode, body, self._renderer, self.scene_memory_gb * 1e9):
            pass

    def close_job(self) -> None:
        pass

    def _render_episode(self, scene_future: Future[LoadedScene], episode: Episode) -> None:
        scene_id = episode.scene_id
        try:
            loaded = scene_future.result()
            positions_m, headings_rad, instruction = self._compute_poses(episode, loaded.scene)
        except InputError as error:
            self._progress.on_episode_end(FailedEpisode(scene_id=scene_id, episode_id=episode.id, reason=str(error)))
            return
        key = (scene_id, str(episode.id))
        self._progress.on_episode_start(key)
        rules = self.simulation.rules
        cameras = select_cameras(self.simulation)
        poses = {
            "positions_m": positions_m.tolist(),
            "headings_rad": headings_rad.tolist(),
            "camera_height_m": rules.camera_height_m,
            "focal_px": self.simulation.robot.camera.intrinsics.focal_px,
            "world_to_splats": loaded.scene.world_to_splats.tolist(),
            "instruction": instruction,
            "cameras": {name: describe_camera(camera) for name, camera in cameras.items()},
        }
        video_name = get_dataset_video_name(key)
        video_path = self.run_path / video_name
        write_text_atomically(video_path.with_suffix(".poses.json"), json.dumps(poses))
        for name, camera in cameras.items():
            frames = iter_rendered_frames(self._renderer, loaded.scene_index, positions_m, headings_rad, camera)
            path = video_path if name == PRIMARY_CAMERA_NAME else video_path.with_suffix("") / f"{name}.mp4"
            self.video_format.write_video(path, frames)
        self._progress.on_episode_end(
            RenderedEpisode(scene_id=scene_id, episode_id=episode.id, video=video_name, num_frames=len(positions_m))
        )

    def _compute_poses(self, episode: Episode, scene: Scene) -> tuple[np.ndarray, np.ndarray, str]:
        """Return the (N, 3) ground positions and the (N,) headings of the frames, and the task's instruction.

        Raises:
            InputError: If the task rejects the episode, or its path is too long.
        """
        if scene.occupancy_map and episode.reference_path_m is not None:  # GN0 renders any path of a split.
            return *compute_camera_path(episode, scene, self.camera_path), episode.instruction
        resolved = self.simulation.create_task().resolve_episode(episode, scene)
        if isinstance(resolved, SkippedEpisode):
            raise InputError(resolved.reason)
        episode = replace(
            resolved.episode, reference_path_m=resolved.reference_path_m, start_heading_rad=resolved.start_heading_rad
        )
        positions_m, headings_rad = compute_camera_path(episode, scene, self.camera_path)
        # A path has heights only at its corners, possibly the camera's, so each pose follows the previous floor.
        height_m = resolved.start_m[2]
        for position_m in positions_m:
            position_m[2] = height_m
            snapped_m, nodes = snap_scene_points(scene, position_m[None], max_shift_m=self.simulation.max_shift_m)
            if nodes[0] >= 0:
                height_m = snapped_m[0, 2]
            position_m[2] = height_m
        return positions_m, headings_rad, episode.instruction
