"""Measurements that indicate whether a direction in a scan points up. None depends on the scan's unit."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from wandersplat.datasets.scan.alignment import compute_splats_to_world
from wandersplat.datasets.scan.surface_samples import SurfaceSamples

MIN_HORIZONTAL_COSINE = math.cos(math.radians(30))  # Between the up vector and the normal of a horizontal surface.
MIN_PARALLEL_COSINE = math.cos(math.radians(12))
MAX_PERPENDICULAR_COSINE = math.cos(math.radians(84))
MAX_GRID_SIDE = 128
GROUND_CANDIDATE_COUNT = 6
GROUND_THICKNESS_FRACTION = 0.03  # Of the scene's height.
HEIGHT_BIN_COUNT = 40
MIN_ROOM_HEIGHT_BINS = 12
MIN_FACING_AREA = 0.02  # Of the total surface area.
ROOM_LAYER_COUNT = 20
# From 20% to 45% of a room's height, which contains beds, seats and tables, and the mirror image of that range.
LOWER_LAYERS = slice(4, 9)
UPPER_LAYERS = slice(11, 16)


class GravityCues(NamedTuple):
    """The evidence for one direction. In each field, a larger value supports it."""

    ground: float  # The area fraction of the ground, reduced unless the rest of the scene is above it.
    open_sky: float  # The fraction of the ground that has no horizontal surface above it, reduced likewise.
    low_furniture: float  # From -1 to 1: in a room, whether freestanding objects are near the bottom or the top.
    low_table_tops: float  # The same for horizontal surfaces, which sideways furniture has less of.
    coarse_ceiling: float  # In a room, the log ratio of the Gaussians' sizes at the top and at the bottom.
    enclosure: float  # From 0 outdoors to 1 in a room. It supports no direction, but qualifies `open_sky`.
    walls: float  # The area fraction of the vertical surfaces. It also only qualifies `open_sky`.
    vertical_edges: float  # The fraction of the elongated Gaussians that are vertical.
    upright_surfaces: float  # The area fraction of the surfaces that are exactly horizontal or vertical.
    flatness: float  # The negative logarithm of the scene's height. Only its differences are independent of the unit.


class _ColumnGrid(NamedTuple):
    """The assignment of N samples to the cells of a horizontal grid."""

    cells: np.ndarray  # (N,) flat cell indices
    shape: tuple[int, int]

    def sum_per_cell(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.cells, values, math.prod(self.shape)).reshape(self.shape)

    def get_sample_values(self, cell_values: np.ndarray) -> np.ndarray:
        return cell_values.ravel()[self.cells]


def measure_gravity_cues(samples: SurfaceSamples, up: np.ndarray) -> tuple[GravityCues, GravityCues]:
    """Return the evidence for the (3,) unit vector `up`, and that for its opposite."""
    points = samples.centers @ compute_splats_to_world(up).T
    bounds = np.quantile(points, [0.01, 0.99], axis=0)
    height = max(bounds[1, 2] - bounds[0, 2], samples.spacing)
    normal_cosines = np.abs(samples.normals @ up)
    is_horizontal = normal_cosines > MIN_HORIZONTAL_COSINE
    is_vertical = samples.normals.any(axis=1) & (normal_cosines < MAX_PERPENDICULAR_COSINE)
    vertical_edge_count = np.count_nonzero(np.abs(samples.major_axes @ up) > MIN_PARALLEL_COSINE)

    upward_ground, downward_ground = _measure_ground(samples, points, bounds, is_horizontal)
    room_cues, enclosure = _measure_room(samples, points, bounds, is_horizontal)
    axis_cues = (
        enclosure,
        samples.areas[is_vertical].sum(),
        vertical_edge_count / (samples.major_axes.any(axis=1).sum() + 100),
        samples.areas[is_vertical | (normal_cosines > MIN_PARALLEL_COSINE)].sum(),
        -math.log(height),
    )
    return (
        GravityCues._make([*upward_ground, *room_cues, *axis_cues]),
        GravityCues._make([*downward_ground, *-room_cues, *axis_cues]),
    )


def _create_column_grid(points: np.ndarray, bounds: np.ndarray, min_cell_size: float) -> _ColumnGrid:
    min_xy, max_xy = bounds[:, :2]
    cell_size = max(min_cell_size, (max_xy - min_xy).max() / MAX_GRID_SIDE)
    rows, columns = ((points[:, :2].clip(min_xy, max_xy) - min_xy) / cell_size).astype(int).T
    shape = (int(rows.max()) + 1, int(columns.max()) + 1)
    return _ColumnGrid(rows * shape[1] + columns, shape)


def _compute_imbalance(first: float, second: float, noise: float) -> float:
    """Return a value from -1 to 1, which is near 0 if the amounts are similar or are both smaller than `noise`."""
    return float((first - second) / (first + second + noise))


def _measure_ground(
    samples: SurfaceSamples, points: np.ndarray, bounds: np.ndarray, is_horizontal: np.ndarray
) -> list[tuple[float, float]]:
    """Return `ground` and `open_sky` for +z and for -z.

    Each large connected horizontal surface is extended over the whole grid, so that the ground may slope.
    """
    areas = samples.areas
    edges = samples.edges[is_horizontal[samples.edges].all(axis=1)]
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(len(points), len(points)))
    _, labels = connected_components(graph, directed=False)
    grid = _create_column_grid(points, bounds, 1.5 * samples.spacing)
    thickness = max(0.7 * samples.spacing, GROUND_THICKNESS_FRACTION * (bounds[1, 2] - bounds[0, 2]))

    # Captures have sparse noise just under the ground, so sparse samples and those near the ground count less.
    object_weights = np.minimum(np.median(areas) / areas, 1) / len(areas)
    best_cues = [(0.0, 0.0), (0.0, 0.0)]
    for label in np.argsort(-np.bincount(labels, areas * is_horizontal))[:GROUND_CANDIDATE_COUNT]:
        is_member = labels == label
        counts = grid.sum_per_cell(is_member)
        ground_heights = grid.sum_per_cell(points[:, 2] * is_member) / np.maximum(counts, 1)
        nearest_cells = ndimage.distance_transform_edt(counts == 0, return_distances=False, return_indices=True)
        offsets = (points[:, 2] - grid.get_sample_values(ground_heights[tuple(nearest_cells)])) / thickness
        is_ground = is_horizontal & (np.abs(offsets) < 1)
        ground_area = areas[is_ground].sum()
        weights = object_weights * np.clip((np.abs(offsets) - 1) / 2, 0, 1)
        imbalance = _compute_imbalance(weights[offsets > 0].sum(), weights[offsets < 0].sum(), 0.05)
        side = 0 if imbalance > 0 else 1
        if ground_area * imbalance**2 > best_cues[side][0]:
            is_roof = is_horizontal & (offsets * np.sign(imbalance) > 3)
            is_covered = grid.get_sample_values(ndimage.binary_dilation(grid.sum_per_cell(is_roof) > 0))
            open_fraction = areas[is_ground & ~is_covered].sum() / (ground_area + 0.02)
            best_cues[side] = (ground_area * imbalance**2, open_fraction * imbalance**2)
    return best_cues


def _measure_room(
    samples: SurfaceSamples, points: np.ndarray, bounds: np.ndarray, is_horizontal: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return `low_furniture`, `low_table_tops` and `coarse_ceiling` for +z, and `enclosure`.

    All are 0 outdoors, where trees and roofs would mislead.
    """
    bottom, top, plane_confidence = _find_room_planes(samples, points, bounds, is_horizontal)
    room_height = max(top - bottom, samples.spacing)
    fractions = (points[:, 2] - bottom) / room_height
    grid = _create_column_grid(points, bounds, max(room_height / 10, 0.7 * samples.spacing))
    is_inside = (fractions >= 0) & (fractions < 1)
    is_occupied = np.zeros((math.prod(grid.shape), ROOM_LAYER_COUNT), bool)
    layers = (fractions[is_inside] * ROOM_LAYER_COUNT).astype(int)
    is_occupied[grid.cells[is_inside], layers] = True
    lower_counts = is_occupied[:, LOWER_LAYERS].sum(axis=1).reshape(grid.shape)
    upper_counts = is_occupied[:, UPPER_LAYERS].sum(axis=1).reshape(grid.shape)

    # A room whose floor or ceiling was not captured is recognised by the walls around it.
    is_near_wall = ndimage.binary_dilation((lower_counts >= 2) & (upper_counts >= 2))
    is_footprint = ndimage.binary_fill_holes(grid.sum_per_cell(samples.areas) > 0)
    is_perimeter = is_footprint & ~ndimage.binary_erosion(is_footprint)
    wall_fraction = is_near_wall[is_perimeter].mean()
    room_confidence = max(plane_confidence, float(np.clip((wall_fraction - 0.75) / 0.15, 0, 1)))

    # A partly captured wall resembles furniture, so columns beside walls count less.
    column_weights = np.where(is_near_wall, 0.3, 1.0)
    lower_volume = (column_weights * lower_counts)[upper_counts == 0].sum()
    upper_volume = (column_weights * upper_counts)[lower_counts == 0].sum()
    low_furniture = _compute_imbalance(lower_volume, upper_volume, 0.07 * is_footprint.sum())
    layer_areas = np.bincount(layers, (samples.areas * is_horizontal)[is_inside], ROOM_LAYER_COUNT)
    low_table_tops = _compute_imbalance(layer_areas[LOWER_LAYERS].sum(), layer_areas[UPPER_LAYERS].sum(), 0.02)
    coarse_ceiling = 0.0
    if plane_confidence > 0:
        floor_sizes = samples.log_sizes[np.abs(fractions) < 0.25]
        ceiling_sizes = samples.log_sizes[np.abs(fractions - 1) < 0.25]
        coarse_ceiling = plane_confidence * np.clip(ceiling_sizes.mean() - floor_sizes.mean(), -0.6, 0.6)
    return np.array(
        [room_confidence * low_furniture, room_confidence * low_table_tops, coarse_ceiling]
    ), room_confidence


def _find_room_planes(
    samples: SurfaceSamples, points: np.ndarray, bounds: np.ndarray, is_horizontal: np.ndarray
) -> tuple[float, float, float]:
    """Return the heights of the two horizontal planes that face each other over the largest area, and a confidence.

    Without such a pair, the result is the scene's bottom and top, and 0. A roof outdoors has no ground under it.
    """
    bottom, top = bounds[:, 2]
    bin_size = max(top - bottom, samples.spacing) / HEIGHT_BIN_COUNT
    bins = np.rint((points[:, 2] - bottom) / bin_size).astype(int) + 2
    grid = _create_column_grid(points, bounds, max(4 * samples.spacing, np.ptp(bounds[:, :2], axis=0).max() / 24))
    is_counted = is_horizontal & (bins >= 0) & (bins < HEIGHT_BIN_COUNT + 5)
    profiles = np.zeros((math.prod(grid.shape), HEIGHT_BIN_COUNT + 5))
    np.add.at(profiles, (grid.cells[is_counted], bins[is_counted]), samples.areas[is_counted])
    profiles = np.sqrt(ndimage.convolve1d(profiles, [0.5, 1, 1, 1, 0.5], mode="constant"))
    facing_areas = np.triu(profiles.T @ profiles, MIN_ROOM_HEIGHT_BINS)  # The geometric mean of the two areas.
    confidence = float(np.clip(facing_areas.max() / MIN_FACING_AREA - 1, 0, 1))
    if confidence == 0:
        return bottom, top, 0.0
    bottom_bin, top_bin = np.unravel_index(facing_areas.argmax(), facing_areas.shape)
    return bottom + (bottom_bin - 2) * bin_size, bottom + (top_bin - 2) * bin_size, confidence
