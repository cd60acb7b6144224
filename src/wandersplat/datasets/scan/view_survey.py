"""Estimates the blur of the level views at positions that cover a scan's main region."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from wandersplat.datasets.scan.detail_volume import (
    CONTENT,
    LOG_BLUR,
    LOG_CAPTURE_BLUR,
    OPACITY,
    build_detail_volume,
    trace_rays,
)
from wandersplat.datasets.scene import Scene
from wandersplat.navmesh import Body, Ground

# Part of the cache key. Increment it whenever the same scene would give a different survey.
SURVEY_VERSION = 2
HEADING_COUNT = 16
COLUMNS_PER_HEADING = 3
COLUMNS_PER_VIEW = 13  # About 90 degrees.
ELEVATIONS_RAD = np.radians(np.linspace(-26, 26, 9))  # The rows of an image of 16:9.
# Rays above this elevation may see the sky or the distance. Rays below it must hit something.
MAX_FLOOR_ELEVATION_RAD = math.radians(-10)
MISSING_FLOOR_BLUR_RAD = math.radians(30)
RANGE_M = 16.0
MAX_EYE_HEIGHT_M = 1.5
CELLS_PER_VOXEL = 5
MIN_POSITION_SPACING_M = 0.5
MAX_POSITION_COUNT = 8000  # The spacing grows on a larger ground, unless the scan has enough Gaussians for more.
GAUSSIANS_PER_POSITION = 200
SAMPLES_PER_POSITION = 16
LEVEL_SPACING_M = 1.0
POSITIONS_PER_BATCH = 128


class ViewSurvey(NamedTuple):
    """View h of a position looks along the heading 2π h / `HEADING_COUNT`.

    Attributes:
        positions_m: (P, 3) floor positions.
        areas_m2: (P,) area of the main region that each position represents.
        blurs_rad: (P, HEADING_COUNT) geometric mean of the angular spacing of detail in each view.
        capture_blurs_rad: Likewise, but without the increase that comes from standing near a surface.
        content_fractions: (P, HEADING_COUNT) fraction of each view above its floor that shows something other than
            the sky, a plain wall or a very near surface.
    """

    positions_m: np.ndarray
    areas_m2: np.ndarray
    blurs_rad: np.ndarray
    capture_blurs_rad: np.ndarray
    content_fractions: np.ndarray


def survey_views(scene: Scene, body: Body) -> ViewSurvey:
    """Survey the views from the top of `body`. The result depends on neither the device nor the thread count."""
    positions_m, areas_m2 = _select_positions(scene.ground, len(scene.splats))
    eyes_m = positions_m + np.array([0, 0, min(body.height_m, MAX_EYE_HEIGHT_M)])
    margin_m = RANGE_M * np.array([1, 1, math.sin(ELEVATIONS_RAD[-1])])
    volume = build_detail_volume(
        scene.splats,
        np.linalg.inv(scene.world_to_splats),
        eyes_m.min(axis=0) - margin_m,
        eyes_m.max(axis=0) + margin_m,
        CELLS_PER_VOXEL * scene.ground.cell_m,
    )
    directions = _compute_ray_directions()

    def survey_batch(first: int) -> np.ndarray:
        rays = trace_rays(volume, eyes_m[first : first + POSITIONS_PER_BATCH], directions.reshape(-1, 3), RANGE_M)
        return _summarize_views(rays.reshape(len(rays), *directions.shape[:2], -1).astype(np.float64))

    with ThreadPoolExecutor() as executor:
        batches = list(executor.map(survey_batch, range(0, len(eyes_m), POSITIONS_PER_BATCH)))
    return ViewSurvey(positions_m, areas_m2, *np.concatenate(batches, axis=1))


def _select_positions(ground: Ground, gaussian_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the position near the centre of each grid cell, on every floor level, and the cells' walkable areas."""
    max_count = max(MAX_POSITION_COUNT, gaussian_count / GAUSSIANS_PER_POSITION)
    spacing_m = max(MIN_POSITION_SPACING_M, math.sqrt(ground.area_m2 / max_count))
    sample_count = math.ceil(SAMPLES_PER_POSITION * ground.area_m2 / spacing_m**2)
    samples_m, _ = ground.sample_points(np.random.default_rng(0), sample_count)
    # The offset puts the median floor height in the middle of a cell.
    heights_m = samples_m[:, 2] - np.median(samples_m[:, 2])
    coordinates = np.column_stack([samples_m[:, :2] / spacing_m, heights_m / LEVEL_SPACING_M])
    cells = np.rint(coordinates).astype(np.int64)
    order = np.argsort(np.hypot(*(coordinates - cells)[:, :2].T), kind="stable")
    cell_keys = np.ravel_multi_index(tuple((cells - cells.min(axis=0)).T), tuple(np.ptp(cells, axis=0) + 1))
    _, first_indices, counts = np.unique(cell_keys[order], return_index=True, return_counts=True)
    return samples_m[order[first_indices]], counts * (ground.area_m2 / sample_count)


def _compute_ray_directions() -> np.ndarray:
    """Return the (rows, columns, 3) unit directions of a panorama."""
    column_azimuths_rad = np.linspace(0, math.tau, HEADING_COUNT * COLUMNS_PER_HEADING, endpoint=False)
    azimuths_rad, elevations_rad = np.meshgrid(column_azimuths_rad, ELEVATIONS_RAD)
    radii = np.cos(elevations_rad)
    return np.dstack([radii * np.cos(azimuths_rad), radii * np.sin(azimuths_rad), np.sin(elevations_rad)])


def _summarize_views(rays: np.ndarray) -> np.ndarray:
    """Return the last three fields of `ViewSurvey`, stacked, for (B, rows, columns, 4) panoramas."""
    is_floor_row = ELEVATIONS_RAD < MAX_FLOOR_ELEVATION_RAD
    missing_floor_weights = _sum_views(1 - rays[..., OPACITY][:, is_floor_row])
    missing_floor_terms = missing_floor_weights * math.log(MISSING_FLOOR_BLUR_RAD)
    total_weights = _sum_views(rays[..., OPACITY]) + missing_floor_weights
    blurs_rad = np.exp((_sum_views(rays[..., LOG_BLUR]) + missing_floor_terms) / total_weights)
    capture_blurs_rad = np.exp((_sum_views(rays[..., LOG_CAPTURE_BLUR]) + missing_floor_terms) / total_weights)
    contents = rays[..., CONTENT][:, ~is_floor_row]
    return np.stack([blurs_rad, capture_blurs_rad, _sum_views(contents) / (contents.shape[1] * COLUMNS_PER_VIEW)])


def _sum_views(values: np.ndarray) -> np.ndarray:
    """Return the (B, HEADING_COUNT) sums of (B, rows, columns) values over each view."""
    offsets = np.arange(COLUMNS_PER_VIEW) - COLUMNS_PER_VIEW // 2
    columns = COLUMNS_PER_HEADING * np.arange(HEADING_COUNT)[:, None] + offsets
    return values.sum(axis=1).take(columns, axis=1, mode="wrap").sum(axis=2)
