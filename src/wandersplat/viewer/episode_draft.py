"""An episode that the user defines by clicking, and the file to which such episodes are added."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from wandersplat.datasets.instructions import InstructionGenerator
from wandersplat.datasets.sampling import GoalRequest, GoalSelector, SampledGoal
from wandersplat.datasets.scene import Episode, Scene
from wandersplat.datasets.wanderland import read_episodes_file, write_episodes
from wandersplat.sim.collision import snap_scene_points
from wandersplat.sim.config import SimulationConfig
from wandersplat.utils.errors import InputError
from wandersplat.utils.owned_files import owned_path, validate_replaceable
from wandersplat.utils.polylines import compute_arc_lengths_m
from wandersplat.viewer.playback import convert_to_map_points

DEFAULT_GOAL_RADIUS_M = 0.5


class EpisodeDraft:
    """The parts of an episode that have been set so far.

    Attributes:
        episode_id: The id of a live run, which seeds its noise. A saved episode gets the next id of its file.
        start_m: (3,) position on the ground, or None.
        start_heading_rad: Counter-clockwise from +X.
        goal_m: (3,) position on the ground, or None.
        goal_radius_m: The success radius.
        instruction: The user's instruction. If it is empty, one is generated from the path.
    """

    def __init__(self) -> None:
        self.episode_id: int | str = 0
        self.start_m: np.ndarray | None = None
        self.start_heading_rad = 0.0
        self.goal_m: np.ndarray | None = None
        self.goal_radius_m = DEFAULT_GOAL_RADIUS_M
        self.instruction = ""
        self._selector_scene: Scene | None = None
        self._goal_selector: GoalSelector | None = None

    def clear_points(self) -> None:
        """Remove the start and the goal."""
        self.start_m = None
        self.goal_m = None

    def create_episode(self, scene: Scene, simulation: SimulationConfig, episode_id: int | str = 0) -> Episode:
        """Return the episode, with its shortest path as the reference path.

        Raises:
            InputError: If a point is missing, no path connects them, or the start is within the goal radius.
        """
        if self.start_m is None or self.goal_m is None:
            raise InputError(f"Set the {'start' if self.start_m is None else 'goal'} on the map.")
        endpoints_m = np.array([self.start_m, self.goal_m])
        positions_m, nodes = snap_scene_points(scene, endpoints_m, max_shift_m=simulation.max_shift_m)
        start_region, goal_region = scene.ground.get_regions(nodes)
        if start_region < 0 or start_region != goal_region:
            raise InputError("No path connects the start to the goal. Move one of them, or correct the map.")
        goal = self._select_goal(scene, simulation, positions_m[1], nodes[1])
        path_m = goal.field.trace_path(positions_m[0], nodes[0])
        if not len(path_m):
            raise InputError("No path connects the start to the object. Move the start, or correct the map.")
        distance_m = float(compute_arc_lengths_m(path_m)[-1])
        if distance_m <= goal.radius_m:
            raise InputError(f"The start is within the goal radius of {goal.radius_m:g} m. Move one of them.")
        generator = InstructionGenerator(scene.ground, [], body_radius_m=simulation.robot.body.radius_m)
        return Episode(
            id=episode_id,
            scene_id=scene.id,
            start_m=positions_m[0],
            start_heading_rad=self.start_heading_rad,
            goal_m=path_m[-1],
            goal_radius_m=goal.radius_m,
            reference_path_m=path_m,
            geodesic_distance_m=distance_m,
            instruction=self.instruction.strip() or generator.describe_path(path_m),
            **goal.episode_fields,
        )

    def _select_goal(self, scene: Scene, simulation: SimulationConfig, point_m: np.ndarray, node: int) -> SampledGoal:
        if scene is not self._selector_scene:
            request = GoalRequest(scene=scene, goal_radius_m=self.goal_radius_m)
            self._goal_selector = simulation.task.create_goal_selector(request, simulation.robot.camera)
            self._selector_scene = scene
        if self._goal_selector:
            return self._goal_selector(point_m)
        return SampledGoal(scene.ground.get_distance_field(point_m, node), self.goal_radius_m)

    def describe_draft(self, scene: Scene, simulation: SimulationConfig) -> dict[str, Any]:
        """Return the keys `draft` and `markers` of the page's state."""
        markers = {
            "start_m": convert_to_map_points(self.start_m),
            "goal_m": convert_to_map_points(self.goal_m),
            "goal_radius_m": self.goal_radius_m,
        }
        draft = {"goal_radius_m": self.goal_radius_m, "instruction": self.instruction}
        try:
            episode = self.create_episode(scene, simulation)
        except InputError as error:
            return {"draft": draft | {"is_complete": False, "summary": str(error)}, "markers": markers}
        summary = f"The shortest path is {episode.geodesic_distance_m:.1f} m long."
        if episode.object_category:
            summary = f"The goal is any {episode.object_category}. {summary}"
        path = {"reference_path_m": convert_to_map_points(episode.reference_path_m), "instruction": episode.instruction}
        return {"draft": draft | {"is_complete": True, "summary": summary}, "markers": markers | path}

    def save_episode(self, scene: Scene, simulation: SimulationConfig, path: Path) -> tuple[Path, int]:
        """Add the episode to `path`, and return the file that was written and the episode's id.

        A file of the user's, of another scene or of another ground is never changed. The first of NAME_2, NAME_3, ...
        that can take the episode is used instead.

        Raises:
            InputError: As `create_episode` does, or if the file cannot be written.
        """
        output_path = path
        for number in itertools.count(2):
            episodes = _read_extendable_episodes(output_path, scene)
            if episodes is not None:
                break
            output_path = path.with_stem(f"{path.stem}_{number}")
        assert episodes is not None
        episode_id = len(episodes)
        episodes.append(self.create_episode(scene, simulation, episode_id))
        with owned_path(output_path) as temporary_path:
            # Interpolated paths would be read back changed, and the earlier episodes with them.
            write_episodes(temporary_path, episodes, scene.alignment, interpolate_paths=False, labels=scene.labels)
        return output_path, episode_id


def _read_extendable_episodes(path: Path, scene: Scene) -> list[Episode] | None:
    if not path.exists():
        return []
    with suppress(InputError):
        validate_replaceable(path)
        scene_id, episodes, stored, _ = read_episodes_file(path, None)
        keys = [alignment and (alignment.key, alignment.gaussians) for alignment in (stored, scene.alignment)]
        meshes = [alignment and alignment.mesh and alignment.mesh.resolve() for alignment in (stored, scene.alignment)]
        if scene_id == scene.id and keys[0] == keys[1] and meshes[0] == meshes[1]:
            return episodes
    return None
