"""Frames and observations of a finished episode, computed from its record."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wandersplat.datasets.scene import Episode, Scene
from wandersplat.runs.records import EpisodeRecord
from wandersplat.sim.collision import snap_scene_points
from wandersplat.sim.config import SimulationConfig
from wandersplat.sim.sensors.base import ObservationBatch, ObservationRequest
from wandersplat.sim.sensors.camera import PRIMARY_CAMERA_NAME, CameraConfig
from wandersplat.sim.sensors.camera_sensor import CameraSensor
from wandersplat.sim.sensors.lidar import LidarSensor
from wandersplat.sim.sensors.rig import SensorRig
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode, resolve_snapped_episode
from wandersplat.utils.errors import InputError

if TYPE_CHECKING:
    from wandersplat.sim.scene_renderer import SceneRenderer
    from wandersplat.sim.state import SimulationState

REPLAY_BATCH_SIZE = 32  # Bounds the memory of the frames that are rendered at once.


def iter_rendered_frames(
    renderer: SceneRenderer,
    scene_index: int,
    positions_m: np.ndarray,
    headings_rad: np.ndarray,
    camera: CameraConfig | None = None,
) -> Iterator[np.ndarray]:
    """Yield a camera's ideal (H, W, 3) uint8 image at (N, 3) ground positions and (N,) headings, in batches.

    The default is the primary camera.
    """
    options: dict[str, Any] = {"camera": camera.intrinsics, "body_to_camera": camera.body_to_camera} if camera else {}
    for first_row in range(0, len(positions_m), REPLAY_BATCH_SIZE):
        rows = slice(first_row, first_row + REPLAY_BATCH_SIZE)
        frames = renderer.render_views(positions_m[rows], headings_rad[rows], scene_index, **options)
        yield from frames.rgb.cpu().numpy()


class CameraFrame(NamedTuple):
    """A camera's outputs at one step.

    Attributes:
        rgb: (H, W, 3) uint8.
        depth_m: (H, W) float32, or None if it was not requested.
    """

    rgb: np.ndarray
    depth_m: np.ndarray | None


@dataclass(frozen=True, eq=False)
class EpisodeReplay:
    """Reads any sensor at any logged step of an episode. Replays on different threads may share a renderer.

    Attributes:
        record: The episode.
        scene: Its scene.
        simulation: The config that it was run with.
        renderer: A renderer of that config, or None if nothing is to be rendered.
        scene_index: Index of `scene` in `renderer`.
        seed: The seed of its run, which reproduces the sensors' noise.
    """

    record: EpisodeRecord
    scene: Scene
    simulation: SimulationConfig
    renderer: SceneRenderer | None = None
    scene_index: int = 0
    seed: int = 0

    def iter_frames(
        self, steps: Sequence[int] | np.ndarray | None = None, *, sensor: str = PRIMARY_CAMERA_NAME
    ) -> Iterator[np.ndarray]:
        """Yield a camera's (H, W, 3) uint8 images or a lidar's ranges, with its noise and without latency.

        Args:
            steps: (N,) steps. By default, the start and every step.
            sensor: NAME in `robot.sensors.NAME`.

        Raises:
            InputError: If a step is outside the episode, or the robot has no such camera or lidar.
            ValueError: If `renderer` is None.
        """
        step_array = self._validate_steps(steps)
        if self.renderer is None:
            raise ValueError("renderer is None, so this replay cannot render frames.")
        rendered_sensor = SensorRig(self.simulation, renderer=self.renderer).robot_sensors.get(sensor)
        if not isinstance(rendered_sensor, CameraSensor | LidarSensor):
            raise InputError(f"sensor is {sensor!r}, expected the name of a camera or a lidar in robot.sensors.")
        batches = (step_array[row : row + REPLAY_BATCH_SIZE] for row in range(0, len(step_array), REPLAY_BATCH_SIZE))
        return chain.from_iterable(
            rendered_sensor.render_logged_steps(self._logged_state, np.zeros_like(batch), batch).numpy(force=True)
            for batch in batches
        )

    def iter_camera_frames(
        self,
        steps: Sequence[int] | np.ndarray | None = None,
        *,
        sensor: str = PRIMARY_CAMERA_NAME,
        include_depth: bool = False,
    ) -> Iterator[CameraFrame]:
        """As `iter_frames` for a camera, with its depth if `include_depth`."""
        step_array = self._validate_steps(steps)
        if self.renderer is None:
            raise ValueError("renderer is None, so this replay cannot render frames.")
        camera = self._create_camera_sensor(sensor, include_depth)
        for first_row in range(0, len(step_array), REPLAY_BATCH_SIZE):
            batch = step_array[first_row : first_row + REPLAY_BATCH_SIZE]
            images, depths_m = camera.render_logged_frames(self._logged_state, np.zeros_like(batch), batch)
            host_depths_m = [None] * len(batch) if depths_m is None else depths_m.numpy(force=True)
            yield from map(CameraFrame, images.numpy(force=True), host_depths_m)

    def compute_camera_mounts(self, sensor: str = PRIMARY_CAMERA_NAME) -> np.ndarray:
        """Return a camera's true (N + 1, 4, 4) camera-to-body transforms, including any jitter, in OpenCV's axes."""
        steps = self._validate_steps(None)
        camera = self._create_camera_sensor(sensor, include_depth=False)
        return np.linalg.inv(camera.get_logged_mounts(self._logged_state, np.zeros_like(steps), steps))

    def iter_frames_at(self, positions_m: np.ndarray, headings_rad: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the primary camera's (H, W, 3) uint8 image at (N, 3) ground positions and (N,) headings.

        Raises:
            ValueError: If `renderer` is None.
        """
        if self.renderer is None:
            raise ValueError("renderer is None, so this replay cannot render frames.")
        return iter_rendered_frames(self.renderer, self.scene_index, positions_m, headings_rad)

    def read_observations(
        self,
        keys: Iterable[str],
        steps: Sequence[int] | np.ndarray | None = None,
        *,
        context_size: int = 1,
        frame_spacing: int = 1,
    ) -> ObservationBatch:
        """Read sensors at logged steps, including the sensors that the task withholds from policies.

        Args:
            keys: Observation keys.
            steps: (N,) steps, with N >= 1. By default, the start and every step.
            context_size: Number of frames in a camera's history.
            frame_spacing: Number of steps between those frames.

        Returns:
            For each key, a NumPy array of shape (N, ...), or a list of N values if their shape varies.

        Raises:
            InputError: If a key is unknown, `steps` is empty, or a step is outside the episode.
        """
        from wandersplat.sim.simulator import Simulator  # Exporter configs must import without Numba.

        step_array = self._validate_steps(steps)
        if not len(step_array):
            raise InputError("steps is empty, expected at least one step.")
        request = ObservationRequest(
            keys=frozenset(keys), context_size=context_size, frame_spacing=frame_spacing, privileged=True
        )
        num_envs = min(len(step_array), REPLAY_BATCH_SIZE)
        simulator = Simulator(self.simulation, request, num_envs=num_envs, seed=self.seed, renderer=self.renderer)
        parts: dict[str, list[Any]] = {key: [] for key in simulator.observation_specs}
        for first_row in range(0, len(step_array), REPLAY_BATCH_SIZE):
            batch_steps = step_array[first_row : first_row + REPLAY_BATCH_SIZE]
            env_ids = np.arange(len(batch_steps))
            simulator.reset_envs(env_ids, [self.resolved_episode] * len(env_ids), self.scene_index)
            simulator.state.load_record(env_ids, self.record, batch_steps, self.nodes[batch_steps])
            for key, values in simulator.read_observations(env_ids).items():
                parts[key].extend([values] * len(env_ids) if isinstance(values, float) else values)
        specs = simulator.observation_specs
        return {key: np.stack(values) if specs[key].is_stackable else values for key, values in parts.items()}

    @cached_property
    def _logged_state(self) -> SimulationState:
        """A state whose env 0 has the log of the whole episode."""
        from wandersplat.sim.simulator import Simulator

        simulator = Simulator(self.simulation, num_envs=1, seed=self.seed, renderer=self.renderer)
        env_ids = np.zeros(1, np.int64)
        simulator.reset_envs(env_ids, [self.resolved_episode], self.scene_index)
        simulator.state.load_record(env_ids, self.record, env_ids + self.record.trajectory.num_steps, self.nodes[-1:])
        return simulator.state

    @cached_property
    def nodes(self) -> np.ndarray:
        """The (N + 1,) navigation mesh nodes of the trajectory's positions."""
        return self._snap_points(self.record.trajectory.positions_m)[1]

    @cached_property
    def resolved_episode(self) -> ResolvedEpisode:
        """The episode as the simulator started it, reconstructed from the record."""
        record = self.record
        has_dataset_path = record.route_accepted is not None
        episode = Episode(
            id=record.episode_id,
            scene_id=record.scene_id,
            start_m=record.trajectory.positions_m[0],
            start_heading_rad=float(record.trajectory.headings_rad[0]),
            goal_m=record.goal_m,
            goal_radius_m=record.goal_radius_m,
            reference_path_m=record.reference_path_m if has_dataset_path else None,
            geodesic_distance_m=record.geodesic_distance_m,
            instruction=record.instruction,
            goal_heading_rad=record.goal_heading_rad,
            object_category=record.object_category,
            goal_points_m=record.goal_points_m,
            object_positions_m=record.object_positions_m,
        )
        goals_m, _ = self._snap_points(record.goal_m[None])
        field = self.scene.ground.get_nearest_goal_field(*self._snap_points(record.all_goals_m))
        return resolve_snapped_episode(
            episode, self.scene, start_m=episode.start_m, start_node=self.nodes[0], goal_m=goals_m[0], field=field
        )

    def _create_camera_sensor(self, name: str, include_depth: bool) -> CameraSensor:
        depth_key = "depth" if name == PRIMARY_CAMERA_NAME else f"{name}.depth"
        request = ObservationRequest(keys=frozenset([depth_key] if include_depth else []))
        camera = SensorRig(self.simulation, request, renderer=self.renderer).robot_sensors.get(name)
        if not isinstance(camera, CameraSensor):
            raise InputError(f"sensor is {name!r}, expected the name of a camera in robot.sensors.")
        return camera

    def _snap_points(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        snapped_m, nodes = snap_scene_points(self.scene, points_m, max_shift_m=self.simulation.max_shift_m)
        if (nodes < 0).any():
            raise InputError(f"Episode {self.record.episode_id} was not recorded on this ground of {self.scene.id}.")
        return snapped_m, nodes

    def _validate_steps(self, steps: Sequence[int] | np.ndarray | None) -> np.ndarray:
        last_step = self.record.trajectory.num_steps
        step_array = np.arange(last_step + 1) if steps is None else np.asarray(steps, np.int64)
        invalid_steps = step_array[(step_array < 0) | (step_array > last_step)]
        if len(invalid_steps):
            raise InputError(f"steps contains {invalid_steps[0]}, expected values from 0 to {last_step}.")
        return step_array
