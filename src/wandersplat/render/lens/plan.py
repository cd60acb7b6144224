"""Selection of the pinhole views that cover a set of rays, and of the position at which each ray samples them.

All views of a plan have one size and one focal length, so they are rendered in one call. Their images are stacked
vertically. Colours are blended where views meet, because each view sorts and projects the Gaussians differently.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wandersplat.render.camera import MAX_SIDE_PX, Camera
from wandersplat.render.lens.beams import Beams

type Optics = Camera | Beams

BLEND_WIDTH_RAD = math.radians(4)  # A view contributes until its axis is this much farther than the nearest one.
MAX_SLOPE = 1.5  # Splatting is inaccurate far from a view's axis.
WIDE_LENS_FOCAL_SCALE = 0.85  # Away from its centre, a view has a higher resolution than a wide lens.
MARGIN_PX = 2  # Keeps the neighbours of each sample inside its view.
SIZE_MULTIPLE_PX = 8  # Similar calibrations then have views of one size.
VIEW_COST = 0.1  # The fixed cost of a view, relative to that of focal_px² pixels.
SEARCH_GRID_SIDE = 33
DIAGONAL_ROLL = np.array([[1, 1, 0], [-1, 1, 0], [0, 0, math.sqrt(2)]]) / math.sqrt(2)


@dataclass(frozen=True, eq=False)
class LensPlan:
    """V views, and up to K samples of them for each of the P output pixels.

    Attributes:
        view_camera: The intrinsics of every view.
        camera_to_views: (V, 4, 4) rotations.
        samples: (K, 3, P) float32 column, row in the stacked views, and weight. The first has the largest weight.
        depth_scales: (P,) float32 factor from the depth of the first sample to the output's. It is 0 without a ray.
    """

    view_camera: Camera
    camera_to_views: np.ndarray
    samples: np.ndarray
    depth_scales: np.ndarray


def create_lens_plan(optics: Optics) -> LensPlan:
    """Return the plan with the fewest pixels, among those whose views have about the resolution of `optics`."""
    ray_grid = optics.compute_rays()
    rays = ray_grid.reshape(-1, 3)
    has_ray = ~np.isnan(rays).any(axis=1)
    rays = np.where(has_ray[:, None], rays, (0.0, 0.0, 1.0))
    blend_width_rad = 1e-9 if isinstance(optics, Beams) else BLEND_WIDTH_RAD
    rotations = _select_layout(_subsample_rays(ray_grid), blend_width_rad)
    weights = _compute_weights(rays, rotations, blend_width_rad)
    sample_count = np.count_nonzero(weights, axis=1).max()
    view_indices = np.argsort(-weights, axis=1, kind="stable")[:, :sample_count].T
    sample_weights = np.take_along_axis(weights.T, view_indices, axis=0) * has_ray

    view_rays = np.take_along_axis(rotations @ rays.T, view_indices[:, None], axis=0)
    view_depths = np.where(sample_weights > 0, view_rays[:, 2], np.inf)
    slopes = view_rays[:, :2] / view_depths[:, None]
    view_camera = _create_view_camera(optics, np.abs(slopes).max(axis=(0, 2)), len(rotations))
    _, _, centre_column, centre_row = view_camera.projection
    columns = centre_column + view_camera.focal_px * slopes[:, 0]
    rows = centre_row + view_camera.focal_px * slopes[:, 1] + view_indices * view_camera.height
    depth_scales = (1.0 if optics.depth_is_range else rays[:, 2]) / view_depths[0]

    camera_to_views = np.tile(np.eye(4), (len(rotations), 1, 1))
    camera_to_views[:, :3, :3] = rotations
    samples = np.ascontiguousarray(np.stack([columns, rows, sample_weights], axis=1), np.float32)
    return LensPlan(view_camera, camera_to_views, samples, depth_scales.astype(np.float32))


def _create_view_camera(optics: Optics, max_slopes: np.ndarray, view_count: int) -> Camera:
    focal_px = optics.focal_px
    if isinstance(optics, Camera):
        focal_px = max(optics.projection[:2]) * (WIDE_LENS_FOCAL_SCALE if view_count > 1 else 1.0)
    focal_px = min(focal_px, (MAX_SIDE_PX / 2 - MARGIN_PX - 1) / max(max_slopes.max(), 1e-9))
    multiples = np.ceil(2 * (focal_px * max_slopes + MARGIN_PX) / SIZE_MULTIPLE_PX)
    width, height = (SIZE_MULTIPLE_PX * multiples).astype(int).tolist()
    return Camera(width=width, height=height, focal_px=float(focal_px), near_m=optics.near_m)


def _subsample_rays(ray_grid: np.ndarray) -> np.ndarray:
    """Return (N, 3) valid rays of a (H, W, 3) grid: the optical axis, and a coarse grid that includes the border."""
    rows, columns = (np.unique(np.linspace(0, side - 1, SEARCH_GRID_SIDE).astype(int)) for side in ray_grid.shape[:2])
    rays = ray_grid[np.ix_(rows, columns)].reshape(-1, 3)
    return np.vstack([rays[~np.isnan(rays).any(axis=1)], (0.0, 0.0, 1.0)])


def _select_layout(rays: np.ndarray, blend_width_rad: float) -> np.ndarray:
    def compute_cost(rotations: np.ndarray) -> float:
        is_sampled = _compute_weights(rays, rotations, blend_width_rad).T > 0
        view_rays = (rays @ rotations.transpose(0, 2, 1))[is_sampled]
        slope_x, slope_y = (np.abs(view_rays[:, :2]) / np.maximum(view_rays[:, 2:], 1e-6)).max(axis=0)
        if max(slope_x, slope_y) > MAX_SLOPE:
            return math.inf
        if len(rotations) == 1:  # One view has no seams.
            return 0.0
        return round(len(rotations) * (4 * slope_x * slope_y + VIEW_COST), 6)  # Rounding errors must not break ties.

    return min(_iter_layouts(), key=compute_cost)


def _iter_layouts() -> Iterator[np.ndarray]:
    """Yield candidates as (V, 3, 3) rotations from the camera to its views. The cube covers any rays."""
    yield _create_rotations([0], [0])
    for step_deg in range(30, 95, 5):
        for count in (2, 3, 4):  # A horizontal or vertical row.
            tilts_deg = [step_deg * (index - (count - 1) / 2) for index in range(count)]
            yield _create_rotations(tilts_deg, [0] * count)
            yield _create_rotations(tilts_deg, [90] * count)
        for first_deg in (0, 45):  # A ring around the optical axis, without and with a central view.
            directions_deg = [first_deg + 90 * index for index in range(4)]
            yield _create_rotations([step_deg] * 4, directions_deg)
            yield DIAGONAL_ROLL @ _create_rotations([step_deg] * 4, directions_deg)  # Each view covers a quadrant.
            yield _create_rotations([0, *[step_deg] * 4], [0, *directions_deg])
    yield _create_rotations([0, 90, 90, 90, 90, 180], [0, 0, 90, 180, 270, 0])


def _create_rotations(tilts_deg: list[float] | list[int], directions_deg: list[int]) -> np.ndarray:
    """Return the (V, 3, 3) rotations to views whose axes are tilted from the optical axis towards image directions."""
    tilts_rad = np.radians(tilts_deg)[:, None]
    directions_rad = np.radians(directions_deg)
    zeros = np.zeros_like(directions_rad)
    radial = np.stack([np.cos(directions_rad), np.sin(directions_rad), zeros], axis=1)
    tangential = np.stack([-np.sin(directions_rad), np.cos(directions_rad), zeros], axis=1)
    forward = np.cos(tilts_rad) * (0.0, 0.0, 1.0) + np.sin(tilts_rad) * radial
    return np.stack([np.cross(tangential, forward), tangential, forward], axis=1)


def _compute_weights(rays: np.ndarray, rotations: np.ndarray, blend_width_rad: float) -> np.ndarray:
    """Return the (P, V) weights of the views, which are continuous in the ray and sum to 1."""
    angles_rad = np.arccos(np.clip(rays @ rotations[:, 2].T, -1, 1))
    weights = np.maximum(1 - (angles_rad - angles_rad.min(axis=1, keepdims=True)) / blend_width_rad, 0)
    return weights / weights.sum(axis=1, keepdims=True)
