"""Adds objects to a scan: their Gaussians to its Gaussians, and their footprints to its obstacles."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from wandersplat.datasets.sampling import load_quality_mask
from wandersplat.datasets.scan.alignment import compute_splats_to_world, parse_up_vector
from wandersplat.datasets.scan.inserted_objects import InsertedObject
from wandersplat.datasets.scene import Landmark, Scene
from wandersplat.navmesh import Body
from wandersplat.navmesh.editing.application import apply_edits
from wandersplat.navmesh.editing.edits import MapEdit
from wandersplat.splats import Splats, load_splats
from wandersplat.splats.composition import concatenate_splats, select_splats
from wandersplat.splats.gaussians import ZERO_OFFSET
from wandersplat.splats.offsets import set_offset
from wandersplat.splats.transforms import transform_splats
from wandersplat.utils.errors import InputError

OUTLIER_FRACTION = 0.001  # On each side of each axis, this fraction of the opacity lies outside an object's box.
MAX_FLOOR_SHIFT_M = 1.0
LEVEL_TOLERANCE_M = 0.3
MAX_UNEVENNESS_M = 0.1  # of the floor under a randomly placed object
MIN_SEPARATION_M = 1.0  # between the footprints of randomly placed objects
PLACEMENT_CANDIDATE_COUNT = 500
CLEARANCE_DIRECTION_COUNT = 16
POSITION_DECIMALS = 3


class ObjectInserter:
    """Inserts objects into one scan, and loads each file once.

    Args:
        scene: The scan.
    """

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._body = scene.body or Body()
        self._assets: dict[tuple[object, ...], tuple[Splats, np.ndarray]] = {}

    def place_objects(self, objects: Sequence[InsertedObject]) -> tuple[InsertedObject, ...]:
        """Return one entry with three coordinates and a heading for each copy. Equal arguments give equal positions.

        Raises:
            InputError: If a file is invalid, a position has no floor, or there is no free position.
        """
        rng = np.random.default_rng(0)
        placed = [self._complete_position(item) for item in objects if item.position_m is not None]
        for item in objects:
            for _ in range(item.count if item.position_m is None else 0):
                position_m = self._sample_position(rng, item, placed)
                heading_deg = float(rng.integers(360)) if item.heading_deg is None else item.heading_deg
                placed.append(msgspec.structs.replace(item, position_m=position_m, heading_deg=heading_deg, count=1))
        return tuple(placed)

    def create_scene(self, objects: Sequence[InsertedObject]) -> Scene:
        """Return the scan with the objects of `place_objects`. The result has no origin.

        Raises:
            InputError: If a file is invalid, or no ground remains.
        """
        scene = self._scene
        parts = [scene.splats]
        landmarks = []
        edits = []
        for index, item in enumerate(objects):
            splats, size_m = self._load_asset(item)
            angle_rad = math.radians(item.heading_deg or 0.0)
            object_to_world = np.eye(4)
            object_to_world[:2, :2] = [
                [math.cos(angle_rad), -math.sin(angle_rad)],
                [math.sin(angle_rad), math.cos(angle_rad)],
            ]
            object_to_world[:3, 3] = item.position_m
            placed_splats = set_offset(transform_splats(splats, scene.world_to_splats @ object_to_world), ZERO_OFFSET)
            parts.append(replace(placed_splats, offset=scene.splats.offset))

            unit_corners = np.array(list(itertools.product((0, 1), (-0.5, 0.5), (-0.5, 0.5))))[:, ::-1]
            corners_m = (unit_corners * size_m) @ object_to_world[:3, :3].T + object_to_world[:3, 3]
            landmarks.append(Landmark(f"inserted_{index}", item.category, corners_m))
            # The object blocks every floor from which the body would touch it.
            bottom_m = float(corners_m[0, 2])
            z_range_m = (bottom_m - self._body.height_m, bottom_m + max(item.height_m, LEVEL_TOLERANCE_M))
            polygon_m = tuple(map(tuple, corners_m[[0, 1, 3, 2], :2].tolist()))
            edits.append(MapEdit(action="block", z_range_m=z_range_m, polygon_m=polygon_m))
        return replace(
            scene,
            splats=concatenate_splats(parts),
            ground=apply_edits(scene.ground, edits),
            inserted_objects=tuple(landmarks),
        )

    def _load_asset(self, item: InsertedObject) -> tuple[Splats, np.ndarray]:
        """Return an object's upright Gaussians in metres, with the origin under its centre, and its (3,) size."""
        key = (item.file, item.up, item.height_m)
        if key not in self._assets:
            splats = replace(load_splats(Path(item.file)), offset=ZERO_OFFSET)
            rotation = compute_splats_to_world(parse_up_vector(item.up))
            centres = splats.means @ rotation.T
            quantiles = (OUTLIER_FRACTION, 1 - OUTLIER_FRACTION)
            weights = splats.opacities.astype(np.float64) + 1e-6
            lower, upper = np.quantile(centres, quantiles, axis=0, weights=weights, method="inverted_cdf")
            if not upper[2] - lower[2] > 1e-4 * (upper - lower).max():
                raise InputError(f"{item.file} has no height along up={item.up}. Set the object's up to another axis.")
            scale = item.height_m / (upper[2] - lower[2])
            transform = np.eye(4)
            transform[:3, :3] = scale * rotation
            transform[:3, 3] = -scale * np.append((lower[:2] + upper[:2]) / 2, lower[2])
            splats = select_splats(splats, ((centres >= lower) & (centres <= upper)).all(axis=1))
            # A higher degree would multiply the memory of the whole scan.
            splats = replace(splats, sh=np.ascontiguousarray(splats.sh[:, : self._scene.splats.sh.shape[1]]))
            self._assets[key] = (transform_splats(splats, transform), scale * (upper - lower))
        return self._assets[key]

    def _compute_radius_m(self, item: InsertedObject) -> float:
        return math.hypot(*self._load_asset(item)[1][:2]) / 2

    def _complete_position(self, item: InsertedObject) -> InsertedObject:
        assert item.position_m is not None
        position_m = item.position_m
        if len(position_m) == 2:
            floor_z_m = self._scene.ground.find_floor_height(position_m)
            if floor_z_m is None:
                raise InputError(
                    f"The object {item.category!r} has position_m {list(position_m)}, where scene {self._scene.id} "
                    f"has no ground within {MAX_FLOOR_SHIFT_M:g} m. Correct it, or add the z of its bottom."
                )
            position_m = (*position_m, round(floor_z_m, POSITION_DECIMALS))
        return msgspec.structs.replace(item, position_m=position_m, heading_deg=item.heading_deg or 0.0)

    def _sample_position(
        self, rng: np.random.Generator, item: InsertedObject, placed: Sequence[InsertedObject]
    ) -> tuple[float, ...]:
        """Return a position on level ground with usable views, at which the body can pass on every side."""
        ground = self._scene.ground
        radius_m = self._compute_radius_m(item)
        positions_m, nodes = ground.sample_points(rng, PLACEMENT_CANDIDATE_COUNT)
        quality = load_quality_mask(self._scene)
        is_valid = quality.check_positions(positions_m) if quality else np.ones(len(nodes), bool)
        for other in placed:
            min_distance_m = radius_m + self._compute_radius_m(other) + MIN_SEPARATION_M
            is_valid &= np.linalg.norm(positions_m - other.position_m, axis=1) >= min_distance_m
        clearance_m = radius_m + self._body.radius_m + 2 * ground.cell_m
        for angle_rad in np.linspace(0, math.tau, CLEARANCE_DIRECTION_COUNT, endpoint=False):
            deltas_m = np.tile(clearance_m * np.array([math.cos(angle_rad), math.sin(angle_rad)]), (len(nodes), 1))
            ends_m, _, collided = ground.move_agents(positions_m, nodes, deltas_m, slide=False)
            is_valid &= ~collided & (np.abs(ends_m[:, 2] - positions_m[:, 2]) <= MAX_UNEVENNESS_M)
        if not is_valid.any():
            raise InputError(
                f"Scene {self._scene.id} has no free, level position for the object {item.category!r}, which is "
                f"{2 * radius_m:.2f} m across, beside {len(placed)} others. "
                "Reduce height_m or count, or set position_m."
            )
        return tuple(positions_m[is_valid][0].round(POSITION_DECIMALS).tolist())
