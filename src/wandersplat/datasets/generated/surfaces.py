"""Positions and orients Gaussians on each shape, in the frame of its patch. The last array axis indexes Gaussians."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from wandersplat.datasets.generated.materials import UNTILED_CELL_M
from wandersplat.datasets.generated.quaternions import Axis, create_axis_quats, multiply_quats
from wandersplat.datasets.generated.scene_builder import Shape

# Training keeps Gaussians this many standard deviations inside an edge, which makes the edge sharp.
_EDGE_MARGIN_SIGMAS = 1.55

# Surface areas, as fractions of the surface area of the bounding box.
_ROUNDED_BOX_AREA_FRACTION = 0.85
_ELLIPSOID_AREA_FRACTION = 0.53

# Lengths on a panel, as multiples of the spacing between Gaussians.
_MIN_CELL_SIDE_SPACINGS = 1.5
_EDGE_ALIGNMENT_SPACINGS = 2
_NEAR_EDGE_SPACINGS = 1.2
_NEEDLE_DISTANCE_SPACINGS = 0.3
_NEEDLE_MAJOR_SCALE_SPACINGS = 1.3
_NEEDLE_MINOR_SCALE_SPACINGS = 0.24

_MIN_CELL_EXTENT_M = 1e-3
_MIN_EDGE_SHRINK_FACTOR = 0.7
_MAX_PANEL_STRETCH_FACTOR = 3
_NEEDLE_TIP_MARGIN_FACTOR = 1.4
_SEAM_WIDTH_FACTOR = 0.6
_EDGE_ROLL_RANGE_RAD = 0.3

_MAX_CIRCUMFERENTIAL_SCALE_RADII = 0.4
_MAX_CYLINDER_STRETCH_FACTOR = 2
_CORNER_RADIUS_FRACTION = 0.8  # Of the smallest half extent of a rounded box.
_LEAF_NORMAL_NOISE_STD = 0.6
_LEAF_SCALE_FACTOR = 0.6
_FOLIAGE_OUTER_RADIUS = 1.05  # These two are fractions of the radii of the ellipsoid.
_FOLIAGE_THICKNESS = 0.5


class SurfaceInputs(NamedTuple):
    """Gaussians that are assigned to patches, but not yet positioned on them.

    Attributes:
        lattice_points: (2, N) points that cover the unit square evenly for each patch.
        spacings_m: (N,) mean distance between the Gaussians of the patch.
        tangent_scales_m: (2, N) major and minor scales, before they are limited to the geometry.
        patch_sizes_m: (3, N) `Patch.size_m`.
        cell_sizes_m: (2, N) `Material.cell_size_m`.
        texture_offsets_m: (2, N) `Patch.texture_offset_m`.
        row_shifts: (N,) `Material.row_shift`.
        texture_seeds: (N,) `Patch.texture_seed`.
    """

    lattice_points: np.ndarray
    spacings_m: np.ndarray
    tangent_scales_m: np.ndarray
    patch_sizes_m: np.ndarray
    cell_sizes_m: np.ndarray
    texture_offsets_m: np.ndarray
    row_shifts: np.ndarray
    texture_seeds: np.ndarray


class SurfaceSamples(NamedTuple):
    """Gaussians on a surface, in the frame of their patch.

    Attributes:
        points_m: (3, N) positions.
        normals: (3, N) unit normals.
        quats: (4, N) orientations, whose Z axes are the normals.
        tangent_scales_m: (2, N) scales along the X and Y axes of the Gaussians.
        cell_noise: (N,) random values in [0, 1), which are equal within a material cell.
        is_near_edge: (N,) whether a Gaussian is near the boundary of its cell. False for shapes without cells.
        is_on_seam: (N,) whether a Gaussian lies on the boundary between two cells. False for shapes without cells.
    """

    points_m: np.ndarray
    normals: np.ndarray
    quats: np.ndarray
    tangent_scales_m: np.ndarray
    cell_noise: np.ndarray
    is_near_edge: np.ndarray | bool = False
    is_on_seam: np.ndarray | bool = False


def compute_patch_areas(shapes: np.ndarray, sizes_m: np.ndarray) -> np.ndarray:
    """Compute the surface areas of patches, which are approximate for rounded boxes and foliage.

    Args:
        shapes: (P,) integer `Shape` values.
        sizes_m: (3, P) `Patch.size_m`.

    Returns:
        (P,) areas in square metres.
    """
    width_m, height_m, _ = sizes_m
    bottom_radius_m, top_radius_m, length_m = sizes_m
    half_x_m, half_y_m, half_z_m = sizes_m
    slant_height_m = np.hypot(length_m, bottom_radius_m - top_radius_m)
    box_area_m2 = 8 * (half_x_m * half_y_m + half_y_m * half_z_m + half_z_m * half_x_m)
    areas_by_shape = {
        Shape.PANEL: width_m * height_m,
        Shape.CYLINDER: np.pi * (bottom_radius_m + top_radius_m) * slant_height_m,
        Shape.ROUNDED_BOX: _ROUNDED_BOX_AREA_FRACTION * box_area_m2,
        Shape.FOLIAGE: _ELLIPSOID_AREA_FRACTION * box_area_m2,
    }
    return np.choose(shapes, [areas_by_shape[shape] for shape in Shape])


def _sample_panel(rng: Generator, inputs: SurfaceInputs) -> SurfaceSamples:
    """Keep each Gaussian inside its material cell. Those nearest to a cell edge become needles that trace it."""
    panel_sizes_m = inputs.patch_sizes_m[:2]
    spacings_m = inputs.spacings_m
    is_wide_panel = panel_sizes_m[0] > panel_sizes_m[1]
    uv_m = np.where(is_wide_panel, inputs.lattice_points, inputs.lattice_points[::-1]) * panel_sizes_m

    cell_min_m, cell_max_m, cell_noise = _find_cells(inputs, uv_m)
    cell_extents_m = np.maximum(cell_max_m - cell_min_m, _MIN_CELL_EXTENT_M)
    axis_edge_distances_m = np.minimum(uv_m - cell_min_m, cell_max_m - uv_m)
    edge_distances_m = axis_edge_distances_m.min(axis=0)
    is_needle = edge_distances_m < _NEEDLE_DISTANCE_SPACINGS * spacings_m

    # The major axis is parallel to a nearby edge, and otherwise to the long side of the cell.
    is_edge_aligned = edge_distances_m < _EDGE_ALIGNMENT_SPACINGS * spacings_m
    is_nearest_edge_along_x = axis_edge_distances_m[1] < axis_edge_distances_m[0]
    is_along_x = np.where(is_edge_aligned, is_nearest_edge_along_x, cell_extents_m[0] > cell_extents_m[1])
    is_minor_axis = np.stack([~is_along_x, is_along_x])
    max_scales_m = np.where(is_along_x, cell_extents_m, cell_extents_m[::-1]) / (2 * _EDGE_MARGIN_SIGMAS)
    major_scales_m, minor_scales_m = _limit_panel_scales(inputs, edge_distances_m, is_needle, max_scales_m)
    scales_m = np.where(is_minor_axis, minor_scales_m, major_scales_m)

    # The tips of needles have a larger margin, so that they do not protrude from corners.
    is_in_interior = (uv_m > spacings_m) & (uv_m < panel_sizes_m - spacings_m)
    margin_scales_m = np.where(is_needle & ~is_minor_axis, _NEEDLE_TIP_MARGIN_FACTOR * scales_m, scales_m)
    margins_m = np.minimum(margin_scales_m * _EDGE_MARGIN_SIGMAS, cell_extents_m / 2)
    uv_m = np.clip(uv_m, cell_min_m + margins_m, cell_max_m - margins_m)

    # Needles between two cells snap onto the boundary, and form the seam.
    is_on_seam = is_needle & np.where(is_along_x, is_in_interior[1], is_in_interior[0])
    is_snapped = is_on_seam & is_minor_axis
    nearest_edges_m = np.where(uv_m - cell_min_m < cell_max_m - uv_m, cell_min_m, cell_max_m)
    uv_m = np.where(is_snapped, nearest_edges_m, uv_m)
    scales_m = np.where(is_snapped, _SEAM_WIDTH_FACTOR * scales_m, scales_m)

    can_rotate_freely = edge_distances_m > 2 * major_scales_m
    edge_roll_ranges_rad = _EDGE_ROLL_RANGE_RAD * minor_scales_m / major_scales_m
    roll_ranges_rad = np.where(can_rotate_freely, np.float32(np.pi), edge_roll_ranges_rad)
    rolls_rad = (rng.random(len(spacings_m), np.float32) - 0.5) * roll_ranges_rad

    points_m = np.concatenate([uv_m - panel_sizes_m / 2, np.zeros_like(uv_m[:1])])
    normals = np.zeros_like(points_m)
    normals[2] = 1
    return SurfaceSamples(
        points_m=points_m,
        normals=normals,
        quats=create_axis_quats(Axis.Z, rolls_rad),
        tangent_scales_m=scales_m,
        cell_noise=cell_noise,
        is_near_edge=edge_distances_m < _NEAR_EDGE_SPACINGS * spacings_m,
        is_on_seam=is_on_seam,
    )


def _find_cells(inputs: SurfaceInputs, uv_m: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the material cell of each of the (2, N) panel positions `uv_m`.

    Returns:
        The (2, N) minimum and maximum corners of the cells, clipped to the panel, and their (N,) noise values.
    """
    is_unresolvable = inputs.cell_sizes_m.min(axis=0) < _MIN_CELL_SIDE_SPACINGS * inputs.spacings_m
    cell_sizes_m = np.where(is_unresolvable, np.float32(UNTILED_CELL_M), inputs.cell_sizes_m)
    cell_widths_m, cell_heights_m = cell_sizes_m
    offsets_u_m, offsets_v_m = inputs.texture_offsets_m
    rows = np.floor((uv_m[1] + offsets_v_m) / cell_heights_m)
    row_offsets_m = offsets_u_m + rows * inputs.row_shifts * cell_widths_m
    columns = np.floor((uv_m[0] + row_offsets_m) / cell_widths_m)
    corners_m = np.stack([columns * cell_widths_m - row_offsets_m, rows * cell_heights_m - offsets_v_m])
    cell_min_m = np.maximum(corners_m, 0)
    cell_max_m = np.minimum(corners_m + cell_sizes_m, inputs.patch_sizes_m[:2])
    return cell_min_m, cell_max_m, _compute_hash_noise(inputs.texture_seeds, rows, columns)


def _limit_panel_scales(
    inputs: SurfaceInputs, edge_distances_m: np.ndarray, is_needle: np.ndarray, max_scales_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N,) major and minor scales that are narrower near edges, and within the (2, N) `max_scales_m`."""
    major_scales_m, minor_scales_m = inputs.tangent_scales_m
    needle_major_scales_m = np.maximum(major_scales_m, _NEEDLE_MAJOR_SCALE_SPACINGS * inputs.spacings_m)
    needle_minor_scales_m = _NEEDLE_MINOR_SCALE_SPACINGS * inputs.spacings_m
    edge_limits_m = np.maximum(edge_distances_m / _EDGE_MARGIN_SIGMAS, _MIN_EDGE_SHRINK_FACTOR * minor_scales_m)
    major_scales_m = np.where(is_needle, needle_major_scales_m, major_scales_m)
    minor_scales_m = np.where(is_needle, needle_minor_scales_m, np.minimum(minor_scales_m, edge_limits_m))

    # A Gaussian that is too wide for its cell is lengthened, to preserve its area.
    max_major_scales_m, max_minor_scales_m = max_scales_m
    stretch_factors = np.clip(minor_scales_m / max_minor_scales_m, 1, _MAX_PANEL_STRETCH_FACTOR)
    major_scales_m = np.minimum(major_scales_m * stretch_factors, max_major_scales_m)
    minor_scales_m = np.minimum(minor_scales_m, max_minor_scales_m)
    return major_scales_m, minor_scales_m


def _sample_cylinder(rng: Generator, inputs: SurfaceInputs) -> SurfaceSamples:
    """Cover the lateral surface of a tapered cylinder uniformly, with the major axes along its length."""
    bottom_radii_m, top_radii_m, lengths_m = inputs.patch_sizes_m
    major_scales_m, minor_scales_m = inputs.tangent_scales_m
    area_fractions = inputs.lattice_points[0]
    azimuths_rad = 2 * np.pi * inputs.lattice_points[1]
    radii_m = np.sqrt(bottom_radii_m**2 + area_fractions * (top_radii_m**2 - bottom_radii_m**2))
    length_fractions = area_fractions * (bottom_radii_m + top_radii_m) / (bottom_radii_m + radii_m)
    slant_heights_m = np.hypot(lengths_m, bottom_radii_m - top_radii_m)

    circumferential_scales_m = np.minimum(minor_scales_m, _MAX_CIRCUMFERENTIAL_SCALE_RADII * radii_m)
    stretch_factors = np.minimum(minor_scales_m / circumferential_scales_m, _MAX_CYLINDER_STRETCH_FACTOR)
    axial_scales_m = np.minimum(major_scales_m * stretch_factors, slant_heights_m / (2 * _EDGE_MARGIN_SIGMAS))
    margin_fractions = _EDGE_MARGIN_SIGMAS * axial_scales_m / slant_heights_m
    length_fractions = np.clip(length_fractions, margin_fractions, 1 - margin_fractions)
    radii_m = bottom_radii_m + length_fractions * (top_radii_m - bottom_radii_m)

    cosines = np.cos(azimuths_rad)
    sines = np.sin(azimuths_rad)
    normals = np.stack([lengths_m * cosines, lengths_m * sines, bottom_radii_m - top_radii_m]) / slant_heights_m
    return SurfaceSamples(
        points_m=np.stack([radii_m * cosines, radii_m * sines, (length_fractions - 0.5) * lengths_m]),
        normals=normals,
        quats=_align_with_normals(normals),
        tangent_scales_m=np.stack([axial_scales_m, circumferential_scales_m]),
        cell_noise=_compute_hash_noise(inputs.texture_seeds),
    )


def _sample_rounded_box(rng: Generator, inputs: SurfaceInputs) -> SurfaceSamples:
    """Cover the six faces of a box uniformly, and project the points onto the rounded box inside it."""
    half_extents_m = inputs.patch_sizes_m
    box_points_m = _map_to_box_surface(inputs.lattice_points, half_extents_m)
    corner_radii_m = _CORNER_RADIUS_FRACTION * half_extents_m.min(axis=0)
    inner_box_points_m = np.clip(box_points_m, corner_radii_m - half_extents_m, half_extents_m - corner_radii_m)
    normals = _normalize_vectors(box_points_m - inner_box_points_m)

    # Gaussians are smaller where the surface is curved, so that they do not protrude from it.
    planarity = np.abs(normals).max(axis=0) ** 4
    max_scales_m = np.maximum((0.25 + 0.25 * planarity) * corner_radii_m, inputs.spacings_m)
    rolls_rad = np.pi * rng.random(len(max_scales_m), np.float32)
    return SurfaceSamples(
        points_m=inner_box_points_m + corner_radii_m * normals,
        normals=normals,
        quats=multiply_quats(_align_with_normals(normals), create_axis_quats(Axis.Z, rolls_rad)),
        tangent_scales_m=np.minimum(inputs.tangent_scales_m, max_scales_m),
        cell_noise=_compute_hash_noise(inputs.texture_seeds),
    )


def _sample_foliage(rng: Generator, inputs: SurfaceInputs) -> SurfaceSamples:
    """Fill the outer shell of an ellipsoid with randomly oriented leaves."""
    directions = _map_to_sphere(inputs.lattice_points)
    depth_fractions, roll_fractions = rng.random((2, directions.shape[1]), np.float32)
    normal_noise = _LEAF_NORMAL_NOISE_STD * rng.standard_normal(directions.shape, np.float32)
    normals = _normalize_vectors(directions + normal_noise)
    radius_fractions = _FOLIAGE_OUTER_RADIUS - _FOLIAGE_THICKNESS * depth_fractions
    return SurfaceSamples(
        points_m=directions * inputs.patch_sizes_m * radius_fractions,
        normals=normals,
        quats=multiply_quats(_align_with_normals(normals), create_axis_quats(Axis.Z, np.pi * roll_fractions)),
        tangent_scales_m=_LEAF_SCALE_FACTOR * inputs.tangent_scales_m,
        cell_noise=_compute_hash_noise(inputs.texture_seeds),
    )


def _map_to_box_surface(lattice_points: np.ndarray, half_extents_m: np.ndarray) -> np.ndarray:
    """Map (2, N) points of the unit square to (3, N) points on centered boxes, preserving uniform density."""
    # The first coordinate selects the negative or positive side, then an axis, then a position on that face.
    side_indices, area_fractions = np.divmod(np.minimum(2 * lattice_points[0], 1.9999), 1)
    face_areas_m2 = half_extents_m.prod(axis=0) / half_extents_m
    cumulative_areas_m2 = np.cumsum(face_areas_m2, axis=0)
    area_offsets_m2 = area_fractions * cumulative_areas_m2[2]
    normal_axes = (area_offsets_m2 > cumulative_areas_m2[0]).astype(int) + (area_offsets_m2 > cumulative_areas_m2[1])
    face_starts_m2 = np.choose(normal_axes, [np.zeros_like(area_offsets_m2), *cumulative_areas_m2[:2]])
    face_ends_m2 = np.choose(normal_axes, cumulative_areas_m2)
    face_fractions = (area_offsets_m2 - face_starts_m2) / (face_ends_m2 - face_starts_m2)

    # Face coordinates start with the normal axis, so a cyclic shift converts them to x, y and z.
    face_coordinates = 2 * np.stack([side_indices, face_fractions, lattice_points[1]]) - 1
    coordinate_indices = (np.arange(3)[:, None] - normal_axes) % 3
    return half_extents_m * np.take_along_axis(face_coordinates, coordinate_indices, axis=0)


def _map_to_sphere(lattice_points: np.ndarray) -> np.ndarray:
    """Map (2, N) points of the unit square to (3, N) points on the unit sphere, preserving uniform density."""
    z = 2 * lattice_points[0] - 1
    azimuths_rad = 2 * np.pi * lattice_points[1]
    radii = np.sqrt(np.maximum(1 - z * z, 0))
    return np.stack([radii * np.cos(azimuths_rad), radii * np.sin(azimuths_rad), z])


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt((vectors * vectors).sum(axis=0))


def _align_with_normals(normals: np.ndarray) -> np.ndarray:
    """Return (4, N) quaternions that rotate Z onto each normal, and X toward increasing polar angle."""
    azimuths_rad = np.arctan2(normals[1], normals[0])
    polar_angles_rad = np.arccos(np.clip(normals[2], -1, 1))
    return multiply_quats(create_axis_quats(Axis.Z, azimuths_rad), create_axis_quats(Axis.Y, polar_angles_rad))


def _compute_hash_noise(*keys: np.ndarray) -> np.ndarray:
    """Hash (N,) integer-valued `keys` to (N,) float32 values in [0, 1), with MurmurHash3's multipliers."""
    hashes = np.zeros(len(keys[0]), np.uint32)
    for key in keys:
        hashes = (hashes + key.astype(np.int32).view(np.uint32) + 0x9E3779B9) * 0x85EBCA6B
        hashes ^= hashes >> 15
    top_24_bits = (hashes * 0xC2B2AE35) >> 8
    return top_24_bits.astype(np.float32) / 2**24


SURFACE_SAMPLERS: dict[Shape, Callable[[Generator, SurfaceInputs], SurfaceSamples]] = {
    Shape.PANEL: _sample_panel,
    Shape.CYLINDER: _sample_cylinder,
    Shape.ROUNDED_BOX: _sample_rounded_box,
    Shape.FOLIAGE: _sample_foliage,
}
