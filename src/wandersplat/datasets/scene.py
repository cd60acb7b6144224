"""The types that every dataset is read into. Positions are in the world frame: right-handed, Z up, metres."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from wandersplat.utils.errors import InputError
from wandersplat.utils.storage import compute_digest

if TYPE_CHECKING:
    from wandersplat.datasets.scan.alignment import ScanAlignment
    from wandersplat.navmesh import Body, Ground
    from wandersplat.navmesh.occupancy_map import OccupancyMap
    from wandersplat.splats import Splats

SCENE_KEY = "env.scene"
EPISODES_KEY = "env.episodes_json"


class Landmark(NamedTuple):
    """A labelled object.

    Attributes:
        id: Its instance id in the dataset.
        label: Its category, such as `floor_lamp`.
        corners_m: (8, 3) corners of its bounding box, in the world frame.
    """

    id: str
    label: str
    corners_m: np.ndarray


@dataclass(frozen=True, kw_only=True)
class SceneOrigin:
    """The inputs from which `wandersplat.load_scene` built a scene.

    Attributes:
        dataset_type: Registry name of the dataset adapter that read the scene.
        path: Absolute path of the scene file or directory.
        files: Every file that holds the scene's data, by role.
        alignment: The alignment of a scan, or None if the scene defines its own frame.
        body: The body that the ground was built for.
        has_splats: False if the Gaussians were not requested.
    """

    dataset_type: str
    path: Path
    files: dict[str, Path]
    alignment: ScanAlignment | None
    body: Body
    has_splats: bool


@dataclass(frozen=True, eq=False)
class Scene:
    """The Gaussians that an agent sees, and the ground on which it moves.

    Attributes:
        id: Name of the scene in results and run directories.
        splats: The Gaussians. They stay in their own frame, so that their spherical harmonics need no rotation.
        world_to_splats: (4, 4) float64 transform from the world frame to the frame of `splats`. It is rigid, except
            for a scale along x and y in an InteriorGS scene whose map bounds disagree with its pixel size.
        ground: The walkable surface for one body.
        occupancy_map: The occupancy image that `ground` was built from, if any.
        is_scan: Whether the scene is a bare capture, in which sampled episodes stay where the views are usable.
        labels: The labelled objects, if the scene is generated or was given them. `list_objects` returns all objects.
        labels_path: The `labels.json` in the scene's directory, which is read on first use unless `labels` is set.
        inserted_objects: The objects that were inserted into a scan. `splats` and `ground` include them.
        origin: The files that the scene was loaded from, or None if it was built in memory. `dataclasses.replace`
            resets it to None, because the files do not describe a modified scene.
    """

    id: str
    splats: Splats
    world_to_splats: np.ndarray
    ground: Ground
    occupancy_map: OccupancyMap | None = None
    is_scan: bool = False
    labels: tuple[Landmark, ...] | None = field(default=None, repr=False)
    labels_path: Path | None = None
    inserted_objects: tuple[Landmark, ...] = field(default=(), repr=False)
    origin: SceneOrigin | None = field(default=None, init=False)

    @property
    def body(self) -> Body | None:
        """The body that the ground was built for, or None if the ground does not record one."""
        return self.origin.body if self.origin else self.ground.body

    @property
    def alignment(self) -> ScanAlignment | None:
        """The alignment that was applied to a scan, or None for any other scene."""
        return self.origin.alignment if self.origin else None

    def attach_origin(self, origin: SceneOrigin) -> Scene:
        """Return a copy of the scene that records `origin`."""
        scene = replace(self)
        object.__setattr__(scene, "origin", origin)
        return scene

    def attach_labels(self, labels: Iterable[Landmark]) -> Scene:
        """Return a copy of the scene that has `labels`, and keeps its origin."""
        scene = replace(self, labels=tuple(labels))
        return scene.attach_origin(self.origin) if self.origin else scene

    def validate_body(self, body: Body) -> None:
        """Check that the ground was built for `body`.

        Raises:
            InputError: If a field of `body` differs from that of the ground's body.
        """
        if self.body is None or self.body == body:
            return
        mismatches = []
        for body_field in fields(body):
            ground_value = getattr(self.body, body_field.name)
            robot_value = getattr(body, body_field.name)
            if ground_value != robot_value:
                mismatches.append(f"{body_field.name} is {ground_value} for the ground and {robot_value} for the robot")
        raise InputError(
            f"The ground of scene {self.id} was built for another body: {'; '.join(mismatches)}. "
            "Pass the same body to load_scene and to the simulation config."
        )

    def compute_digest(self) -> str:
        """Return 32 hexadecimal digits that depend on the Gaussians, their transform and the ground."""
        splats = self.splats
        arrays = [splats.means, splats.quats, splats.scales, splats.opacities, splats.sh]
        arrays.append(np.ascontiguousarray(self.world_to_splats, np.float64))
        metadata = json.dumps([bool(splats.antialiased), self.ground.compute_digest()])
        buffers = [array.reshape(-1).view(np.uint8).data for array in arrays]
        return compute_digest([memoryview(metadata.encode()), *buffers])


@dataclass(frozen=True, eq=False)
class Episode:
    """One navigation problem as its dataset defines it, before its points are snapped to the ground.

    Attributes:
        id: Unique within the scene. Results repeat it.
        scene_id: Id of the scene.
        start_m: (3,) start position, on the ground or at camera height above it.
        start_heading_rad: Counter-clockwise from +X.
        goal_m: (3,) goal position, on the ground or at camera height above it.
        goal_radius_m: Geodesic distance to the goal within which the episode succeeds.
        reference_path_m: (P, 3) path from start to goal, if the dataset has one.
        geodesic_distance_m: The dataset's own length of the shortest path, if it has one.
        instruction: The path or the goal in natural language.
        goal_heading_rad: The heading of the goal image. By default, the direction in which the reference path arrives.
        object_category: The category to find, such as `chair`.
        goal_points_m: (G, 3) positions, such as the viewpoints of that category, of which any one is the goal.
            Distances are then measured to the nearest, and `goal_m` should be the one nearest to the start.
        object_positions_m: (O, 3) centres of the category's instances. They are only drawn, and affect no score.
        object_category_index: The dataset's own number of the category, if it has one.
    """

    id: int | str
    scene_id: str
    start_m: np.ndarray
    start_heading_rad: float
    goal_m: np.ndarray
    goal_radius_m: float
    reference_path_m: np.ndarray | None = None
    geodesic_distance_m: float | None = None
    instruction: str = ""
    goal_heading_rad: float | None = None
    object_category: str = ""
    goal_points_m: np.ndarray | None = None
    object_positions_m: np.ndarray | None = None
    object_category_index: int | None = None


class SceneLoader(Protocol):
    """The part of a dataset adapter that runs in a worker. It must be picklable."""

    def load_scene(self, source: SceneSource, body: Body, *, include_splats: bool) -> Scene:
        """Load the scene of `source` with a ground for `body`. The Gaussians may be omitted unless `include_splats`.

        Raises:
            InputError: If a file of the scene is missing or invalid.
        """
        ...


@dataclass(frozen=True, eq=False)
class SceneSource:
    """Episodes of one scene, and the means to load that scene later or in another process.

    Attributes:
        scene_id: Id of the scene.
        episodes: The selected episodes, in the dataset's order.
        adapter: Loads the scene.
        files: Every file that holds the scene's data, by role. A run stores their digests.
        alignment: The alignment of a scan, which is part of each episode's digest.
        locations: The config keys that find the data again. A run stores them in `records/SCENE/source.json`.
        content_digest: Identifies scene data that is not in `files`, such as that of a scene in memory.
        episodes_path: The episodes file or split that `episodes` were read from.
        split_name: Name of the split, if `episodes_path` covers several scenes.
        labels: The labelled objects that the episodes file stores, if any.
    """

    scene_id: str
    episodes: list[Episode]
    adapter: SceneLoader
    files: dict[str, Path] = field(default_factory=dict)
    alignment: ScanAlignment | None = None
    locations: dict[str, Any] = field(default_factory=dict)
    content_digest: str | None = None
    episodes_path: Path | None = None
    split_name: str | None = None
    labels: tuple[Landmark, ...] | None = None

    @classmethod
    def from_scene(cls, scene: Scene, episodes: Iterable[Episode], episodes_path: Path | None = None) -> SceneSource:
        """Create the source of a scene that is already loaded.

        Args:
            scene: The scene. Its content is hashed, so that a run resumes only with the same data.
            episodes: Episodes of that scene.
            episodes_path: The file in which the caller stores `episodes`. With it, and if the scene was loaded from
                files, `locations` finds both again.
        """
        locations = {}
        if scene.origin and episodes_path:
            episodes = map(_normalize_episode, episodes)
            locations = {SCENE_KEY: scene.origin.path, EPISODES_KEY: episodes_path}
        return cls(
            scene.id,
            list(episodes),
            InMemorySceneLoader(scene),
            files=scene.origin.files if scene.origin else {},
            alignment=scene.alignment,
            locations=locations,
            content_digest=scene.compute_digest(),
        )

    @property
    def alignment_key(self) -> str:
        """Text that is equal for equal alignments, and empty if the scene defines its own frame."""
        return self.alignment.key if self.alignment else ""

    def load_scene(self, body: Body, *, include_splats: bool = True) -> Scene:
        """Load the scene with a ground for `body`. The Gaussians may be omitted unless `include_splats`.

        Raises:
            InputError: If a file of the scene is missing or invalid.
        """
        return self.adapter.load_scene(self, body, include_splats=include_splats)


def _normalize_episode(episode: Episode) -> Episode:
    """Return the equivalent episode that an episodes file reproduces, so that its digest survives storage."""
    distance_m = episode.geodesic_distance_m
    path_m = episode.reference_path_m
    goal_heading_rad = episode.goal_heading_rad
    return replace(
        episode,
        start_heading_rad=math.remainder(episode.start_heading_rad, math.tau),
        goal_heading_rad=None if goal_heading_rad is None else math.remainder(goal_heading_rad, math.tau),
        reference_path_m=None if path_m is None or len(path_m) < 2 else np.asarray(path_m, np.float64),
        geodesic_distance_m=None if distance_m is None else float(distance_m),
    )


@dataclass(frozen=True, eq=False)
class InMemorySceneLoader:
    """Supplies a scene that is already loaded, after checking that it meets the request."""

    scene: Scene

    def load_scene(self, source: SceneSource, body: Body, *, include_splats: bool) -> Scene:
        """Return the scene.

        Raises:
            InputError: If its ground was built for another body, or the requested Gaussians were not loaded.
        """
        self.scene.validate_body(body)
        origin = self.scene.origin
        if include_splats and origin and not origin.has_splats:
            raise InputError(
                f"Scene {source.scene_id} was loaded with include_splats=False, so it cannot be rendered. "
                "Load it with include_splats=True."
            )
        return self.scene
