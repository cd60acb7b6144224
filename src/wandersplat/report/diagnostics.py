"""What `inspect` finds in a scene: its typical and worst views, narrow passages, disconnected regions and scale."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from wandersplat.datasets.scan.scale_check import ScaleCheck, check_scale
from wandersplat.datasets.scan.surface_samples import sample_opaque_indices
from wandersplat.datasets.scan.view_quality import MIN_USABLE_SCORE, ViewQuality, load_view_quality
from wandersplat.navmesh import Body
from wandersplat.navmesh.passages import find_passages
from wandersplat.report.floor_levels import CellType, FloorLevel, group_by_floor_level
from wandersplat.report.viewpoints import select_viewpoints

if TYPE_CHECKING:
    from wandersplat.datasets.scene import Scene

VIEWPOINT_COUNT = 4
LEVEL_SAMPLE_COUNT = 200
HEADING_COUNT = 16
MIN_VIEWPOINT_SEPARATION_M = 3.0
MAX_REPORTED_COUNT = 4  # Of passages, and of regions.
MAX_PASSAGE_MARGIN_M = 0.8  # A passage is narrow if it is less than this much wider than the body.
MIN_REGION_AREA_M2 = 1.0
MAX_GAP_M = 2.0  # A region that is further from the main region has no entrance.
MIN_DISTANT_AREA_RATIO = 0.5  # Such a region is reported only if it has this fraction of the main region's area.
GAP_SAMPLE_COUNT = 21
MAX_OBSTRUCTION_SAMPLES = 400_000
VIEW_DISTANCE_M = 2.4  # From a passage or a gap to its camera, which then sees the floor there.


class Viewpoint(NamedTuple):
    """A level camera that stands on the ground."""

    position_m: np.ndarray  # (3,)
    heading_rad: float


@dataclass(frozen=True, eq=False, kw_only=True)
class NarrowPassage:
    """A doorway or gap that has no wider detour.

    Attributes:
        position_m: (3,) centre, on the floor.
        width_m: Width between the obstacles, to within one cell.
        viewpoint: A pose that faces it.
    """

    position_m: np.ndarray
    width_m: float
    viewpoint: Viewpoint


@dataclass(frozen=True, eq=False, kw_only=True)
class DisconnectedRegion:
    """Walkable ground that has no path to the main region.

    Attributes:
        area_m2: Its walkable area.
        interior_m: (3,) position inside it.
        gap_position_m: (3,) centre of the least obstructed gap between it and the main region.
        gap_length_m: Horizontal length of that gap.
        rise_m: Height of the region above the main region, across that gap.
        viewpoint: A pose on the main region that faces the gap.
    """

    area_m2: float
    interior_m: np.ndarray
    gap_position_m: np.ndarray
    gap_length_m: float
    rise_m: float
    viewpoint: Viewpoint


@dataclass(frozen=True, eq=False, kw_only=True)
class SceneDiagnostics:
    """The findings for one scene. Passages and regions are those of `level`.

    Attributes:
        level: The floor level that contains most of the main region.
        quality: The capture-quality mask, or None if the scene is not a scan.
        typical_viewpoints: Views of median quality or, without a mask, unobstructed views.
        worst_viewpoints: The views of lowest quality, and the lowest that episodes may use. It is empty without a mask.
        narrow_passages: At most `MAX_REPORTED_COUNT` that episodes may use, narrowest first.
        disconnected_regions: At most `MAX_REPORTED_COUNT`, largest first, without small distant ones.
        disconnected_areas_m2: (R,) area of every disconnected region of at least `MIN_REGION_AREA_M2`.
        scale_check: The heights that indicate the scale, or None if the scene defines its own frame.
    """

    level: FloorLevel
    quality: ViewQuality | None
    typical_viewpoints: list[Viewpoint]
    worst_viewpoints: list[Viewpoint]
    narrow_passages: list[NarrowPassage]
    disconnected_regions: list[DisconnectedRegion]
    disconnected_areas_m2: np.ndarray
    scale_check: ScaleCheck | None


def diagnose_scene(scene: Scene) -> SceneDiagnostics:
    """Return the findings for a scene that has its Gaussians. The result is deterministic, and needs no renderer."""
    body = scene.body or Body()
    samples_m, _ = scene.ground.sample_points(np.random.default_rng(0), LEVEL_SAMPLE_COUNT)
    level, _ = max(group_by_floor_level(scene.ground, samples_m), key=lambda group: len(group[1]))
    quality = load_view_quality(scene)
    if quality:
        typical_viewpoints = _create_viewpoints(*quality.select_typical_viewpoints(VIEWPOINT_COUNT))
        worst_viewpoints = _select_worst_viewpoints(quality)
    else:
        typical_viewpoints = _create_viewpoints(*select_viewpoints(scene.ground, VIEWPOINT_COUNT))
        worst_viewpoints = []

    passages = find_passages(level.is_main_region, level.cell_m)
    positions_m = _get_cell_positions(level, passages.cells)
    widths_m = passages.widths_m + 2 * body.radius_m
    is_reported = passages.widths_m < MAX_PASSAGE_MARGIN_M
    if quality:
        is_reported &= quality.check_positions(positions_m)
    narrow_passages = [
        NarrowPassage(
            position_m=positions_m[index],
            width_m=float(widths_m[index]),
            viewpoint=_select_facing_viewpoint(scene, positions_m[index], passages.headings_rad[index], two_sided=True),
        )
        for index in np.flatnonzero(is_reported)[:MAX_REPORTED_COUNT]
    ]
    regions, areas_m2 = _find_disconnected_regions(scene, level, body)
    return SceneDiagnostics(
        level=level,
        quality=quality,
        typical_viewpoints=typical_viewpoints,
        worst_viewpoints=worst_viewpoints,
        narrow_passages=narrow_passages,
        disconnected_regions=regions,
        disconnected_areas_m2=areas_m2,
        scale_check=check_scale(scene.splats, scene.alignment, positions_m, widths_m) if scene.alignment else None,
    )


def _create_viewpoints(positions_m: np.ndarray, headings_rad: np.ndarray) -> list[Viewpoint]:
    return list(map(Viewpoint, positions_m, headings_rad.tolist()))


def _select_worst_viewpoints(quality: ViewQuality) -> list[Viewpoint]:
    """Return the worst views anywhere, followed by the worst that the mask accepts, because those affect scores."""
    viewpoints = _create_viewpoints(*quality.select_worst_viewpoints(VIEWPOINT_COUNT // 2))
    positions_m = quality.positions_m[quality.is_usable]
    positions_m = positions_m[np.argsort(quality.get_scores(positions_m), kind="stable")]
    headings_rad = np.linspace(-math.pi, math.pi, HEADING_COUNT, endpoint=False)
    while len(viewpoints) < VIEWPOINT_COUNT:
        selected_m = np.array([viewpoint.position_m for viewpoint in viewpoints])
        separations_m = np.linalg.norm(positions_m[:, None] - selected_m, axis=2).min(axis=1)
        position_m = positions_m[np.minimum(separations_m, MIN_VIEWPOINT_SEPARATION_M).argmax()]
        scores = quality.get_scores(np.tile(position_m, (HEADING_COUNT, 1)), headings_rad)
        heading_index = np.argmin(scores + (scores < MIN_USABLE_SCORE))
        viewpoints.append(Viewpoint(position_m, float(headings_rad[heading_index])))
    return viewpoints


def _get_cell_positions(level: FloorLevel, cells: np.ndarray) -> np.ndarray:
    """Return the (N, 3) centres of (N, 2) rows and columns."""
    return np.column_stack([level.corner_m + (cells[:, ::-1] + 0.5) * level.cell_m, level.heights_m[tuple(cells.T)]])


def _select_facing_viewpoint(scene: Scene, target_m: np.ndarray, heading_rad: float, *, two_sided: bool) -> Viewpoint:
    """Return a pose that has a clear line to `target_m`, and faces it approximately along `heading_rad`."""
    turns_rad = np.radians([0, 15, -15, 30, -30, 50, -50])
    headings_rad = heading_rad + (np.append(turns_rad, turns_rad + math.pi) if two_sided else turns_rad)
    starts_m, nodes = scene.ground.snap_points(np.tile(target_m, (len(headings_rad), 1)))
    deltas_m = -VIEW_DISTANCE_M * np.column_stack([np.cos(headings_rad), np.sin(headings_rad)])
    ends_m, _, _ = scene.ground.move_agents(starts_m, nodes, deltas_m, slide=False)
    frontal_distances_m = np.abs((ends_m - starts_m)[:, :2] @ (math.cos(heading_rad), math.sin(heading_rad)))
    index = frontal_distances_m.argmax()
    return Viewpoint(ends_m[index], float(headings_rad[index]))


def _find_disconnected_regions(
    scene: Scene, level: FloorLevel, body: Body
) -> tuple[list[DisconnectedRegion], np.ndarray]:
    """Return the largest regions, and the areas of all that are not tiny."""
    labels, _ = ndimage.label(level.cell_types == CellType.DISCONNECTED)
    areas_m2 = np.bincount(labels.ravel())[1:] * level.cell_m**2
    indices = np.argsort(-areas_m2, kind="stable")[: np.count_nonzero(areas_m2 >= MIN_REGION_AREA_M2)]
    if len(indices) == 0:
        return [], areas_m2[indices]
    main_boundary_m = _get_cell_positions(level, _find_boundary_cells(level.is_main_region))
    main_tree = KDTree(main_boundary_m[:, :2])
    splats_to_world = np.linalg.inv(scene.world_to_splats[:3, :3])
    centers_m = scene.splats.means[sample_opaque_indices(scene.splats, MAX_OBSTRUCTION_SAMPLES)] @ splats_to_world.T
    boxes = ndimage.find_objects(labels)

    regions = []
    for index in indices:
        is_region = labels[boxes[index]] == index + 1
        first_cell = [axis_slice.start for axis_slice in boxes[index]]
        ends_m = _get_cell_positions(level, _find_boundary_cells(is_region) + first_cell)
        lengths_m, nearest_indices = main_tree.query(ends_m[:, :2])
        if lengths_m.min() > MAX_GAP_M and areas_m2[index] < MIN_DISTANT_AREA_RATIO * scene.ground.area_m2:
            continue
        depths = ndimage.distance_transform_edt(np.pad(is_region, 1))[1:-1, 1:-1]
        interior_cell = np.add(np.unravel_index(depths.argmax(), depths.shape), first_cell)
        is_candidate = lengths_m <= max(MAX_GAP_M, lengths_m.min())
        starts_m = main_boundary_m[nearest_indices]
        start_m, end_m = _select_gap(starts_m[is_candidate], ends_m[is_candidate], centers_m, body)
        delta_x_m, delta_y_m, rise_m = (end_m - start_m).tolist()
        regions.append(
            DisconnectedRegion(
                area_m2=float(areas_m2[index]),
                interior_m=_get_cell_positions(level, interior_cell[None])[0],
                gap_position_m=(start_m + end_m) / 2,
                gap_length_m=math.hypot(delta_x_m, delta_y_m),
                rise_m=rise_m,
                viewpoint=_select_facing_viewpoint(scene, start_m, math.atan2(delta_y_m, delta_x_m), two_sided=False),
            )
        )
        if len(regions) == MAX_REPORTED_COUNT:
            break
    return regions, areas_m2[indices]


def _find_boundary_cells(mask: np.ndarray) -> np.ndarray:
    return np.argwhere(mask & ~ndimage.binary_erosion(mask))


def _select_gap(
    starts_m: np.ndarray, ends_m: np.ndarray, centers_m: np.ndarray, body: Body
) -> tuple[np.ndarray, np.ndarray]:
    """Return the one of N segments that passes the fewest Gaussians. The shortest one usually crosses a wall."""
    fractions = np.linspace(0, 1, GAP_SAMPLE_COUNT)[:, None, None]
    probes_m = starts_m + fractions * (ends_m - starts_m) + (0, 0, 0.65 * body.height_m)
    radius_m = 0.25 * body.height_m
    min_corner_m = probes_m.min(axis=(0, 1)) - radius_m
    max_corner_m = probes_m.max(axis=(0, 1)) + radius_m
    near_centers_m = centers_m[((centers_m > min_corner_m) & (centers_m < max_corner_m)).all(axis=1)]
    counts = KDTree(near_centers_m).query_ball_point(probes_m, radius_m, return_length=True)
    index = np.argmin((counts.mean(axis=0) + 1) * np.linalg.norm(ends_m - starts_m, axis=1))
    return starts_m[index], ends_m[index]
