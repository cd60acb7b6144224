"""Converts the primitives of a scene into an exact number of Gaussians."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.random import Generator

from wandersplat.datasets.generated.lighting import BakedLighting
from wandersplat.datasets.generated.materials import Material, Pattern, compute_albedo
from wandersplat.datasets.generated.outliers import sample_outliers
from wandersplat.datasets.generated.quaternions import Axis, create_axis_quats, multiply_quats, rotate_vectors
from wandersplat.datasets.generated.scene_builder import Patch, SceneBuilder, Shape
from wandersplat.datasets.generated.splat_statistics import GaussianBatch, SplatStatistics, interpolate_quantiles
from wandersplat.datasets.generated.surfaces import (
    SURFACE_SAMPLERS,
    SurfaceInputs,
    SurfaceSamples,
    compute_patch_areas,
)
from wandersplat.splats import SH_C0, Splats

# One array per field of `Patch` and `Material`. The last axis indexes patches or Gaussians.
type _AttributeArrays = dict[str, np.ndarray]

_BATCH_SIZE = 32_768  # Keeps temporary arrays in the CPU cache.
_INVERSE_GOLDEN_RATIO = 0.6180339887498949
_EDGE_ALLOCATION_WEIGHT = 0.5

_MAX_LOW_DETAIL_DENSITY = 400
_FILLER_SCALE_LOG_STD = 0.35
_FILLER_OPACITY_FACTOR = 0.4
_FILLER_THICKNESS_FACTOR = 0.3

_TILT_NOISE_STD_RAD = 0.04
_NORMAL_OFFSET_STD = 0.08  # As a fraction of the minor scale.
_BRIGHTNESS_NOISE_STD = 0.008
_SH_NOISE_STD = 0.006
_SH_NOISE_TABLE_SIZE = 4096

# Columns of the table of Gaussians.
_MEAN_COLUMNS = slice(0, 3)
_QUAT_COLUMNS = slice(3, 7)
_SCALE_COLUMNS = slice(7, 10)
_OPACITY_COLUMN = 10
_SH_DC_COLUMNS = slice(11, 14)
_COLUMN_COUNT = 14


def sample_splats(
    rng: Generator,
    builder: SceneBuilder,
    statistics: SplatStatistics,
    *,
    gaussian_count: int,
    sh_degree: int,
    rotation_quat: np.ndarray,
    translation_m: np.ndarray,
) -> Splats:
    """Sample the surface Gaussians and outliers of a scene.

    Args:
        rng: Source of all random values.
        builder: The primitives of the scene, in the layout frame.
        statistics: Distributions of the Gaussians.
        gaussian_count: Exact number of Gaussians.
        sh_degree: Degree of the spherical harmonics.
        rotation_quat: (4, 1) rotation from the layout frame to the world frame, in the order w, x, y, z.
        translation_m: (3,) origin of the layout frame, in the world frame.

    Returns:
        The Gaussians in the world frame, in random order.
    """
    rotation_quat = rotation_quat.astype(np.float32)
    translation_m = translation_m.astype(np.float32)
    outliers = sample_outliers(rng, builder.floors, statistics, gaussian_count)
    patch_sampler = _PatchSampler(builder, statistics, gaussian_count - len(outliers.opacities))
    permutation = rng.permutation(gaussian_count)

    # One row holds all parameters of a Gaussian, so that the shuffle costs one random memory access per Gaussian.
    table = np.empty((gaussian_count, _COLUMN_COUNT), np.float32)
    start = 0
    for batch in chain([outliers], patch_sampler.iter_batches(rng)):
        means_m = rotate_vectors(rotation_quat, batch.means_m) + translation_m[:, None]
        quats = multiply_quats(rotation_quat, batch.quats)
        sh_dc = (np.clip(batch.colors, 0, 1) - 0.5) / SH_C0
        columns = np.concatenate([means_m, quats, batch.scales_m, batch.opacities[None], sh_dc], dtype=np.float32)
        stop = start + len(batch.opacities)
        table[permutation[start:stop]] = columns.T.copy()
        start = stop

    # The noise comes from a lookup table, because sampling every coefficient would dominate the run time.
    noise_count = min(gaussian_count, _SH_NOISE_TABLE_SIZE)
    coefficient_count = (sh_degree + 1) ** 2
    sh_noise = _SH_NOISE_STD * rng.standard_normal((noise_count, coefficient_count, 3), np.float32)
    sh = sh_noise.take(permutation % noise_count, axis=0)
    sh[:, 0] = table[:, _SH_DC_COLUMNS]
    return Splats(
        means=table[:, _MEAN_COLUMNS].copy(),
        quats=table[:, _QUAT_COLUMNS].copy(),
        scales=table[:, _SCALE_COLUMNS].copy(),
        opacities=table[:, _OPACITY_COLUMN].copy(),
        sh=sh,
    )


class _PatchSampler:
    """Distributes `gaussian_count` Gaussians over the patches, and samples them in batches of one shape."""

    def __init__(self, builder: SceneBuilder, statistics: SplatStatistics, gaussian_count: int) -> None:
        self._statistics = statistics
        self._lighting = BakedLighting(builder.occluders, is_outdoor=statistics.is_outdoor)
        attributes = _stack_patch_attributes(sorted(builder.patches, key=lambda patch: patch.shape))
        self._shapes = attributes["shape"].astype(int)

        # Edges need Gaussians too, so a thin strip gets more than its area alone would give.
        areas_m2 = compute_patch_areas(self._shapes, attributes["size_m"]).astype(float)
        longest_sides_m = attributes["size_m"].max(axis=0)
        area_weights = areas_m2 * attributes["density"]
        edge_weights = _EDGE_ALLOCATION_WEIGHT * longest_sides_m * np.sqrt(attributes["density"])
        cumulative_weights = np.cumsum(area_weights + edge_weights)
        self._stop_indices = np.rint(cumulative_weights / cumulative_weights[-1] * gaussian_count).astype(int)
        self._gaussian_counts = np.diff(self._stop_indices, prepend=0)

        attributes["spacing_m"] = np.sqrt(areas_m2 / np.maximum(self._gaussian_counts, 1)).astype(np.float32)
        yaw_quats = create_axis_quats(Axis.Z, attributes["yaw_rad"])
        tilt_quats = create_axis_quats(Axis.X, attributes["tilt_rad"])
        attributes["quat"] = multiply_quats(yaw_quats, tilt_quats)
        self._patch_attributes = attributes

    def iter_batches(self, rng: Generator) -> Iterator[GaussianBatch]:
        """Yield the Gaussians of all patches."""
        shape_start = 0
        for shape in Shape:
            shape_stop = shape_start + self._gaussian_counts[self._shapes == shape].sum()
            for batch_start in range(shape_start, shape_stop, _BATCH_SIZE):
                batch_stop = min(batch_start + _BATCH_SIZE, shape_stop)
                yield self._sample_batch(rng, shape, np.arange(batch_start, batch_stop))
            shape_start = shape_stop

    def _sample_batch(self, rng: Generator, shape: Shape, gaussian_indices: np.ndarray) -> GaussianBatch:
        """Sample the Gaussians with the consecutive `gaussian_indices`, whose patches all have the same `shape`."""
        statistics = self._statistics
        patch_indices = np.searchsorted(self._stop_indices, gaussian_indices, side="right")
        attributes = self._gather_attributes(patch_indices)
        uniform_noise = rng.random((5, len(gaussian_indices)), np.float32)
        normal_noise = rng.standard_normal((5, len(gaussian_indices)), np.float32)
        lattice_jitter, thickness_levels, minor_ratio_levels, color_noise, filler_levels = uniform_noise
        scale_noise, opacity_noise, tilt_noise, offset_noise, brightness_noise = normal_noise

        is_speckled = attributes["pattern"] == Pattern.SPECKLE
        is_low_detail = (attributes["density"] <= _MAX_LOW_DETAIL_DENSITY) | (statistics.is_outdoor & is_speckled)
        is_filler = is_low_detail & (filler_levels < statistics.filler_fraction)
        major_scales_m = self._compute_major_scales(attributes["spacing_m"], is_filler, scale_noise)
        minor_scales_m = major_scales_m * interpolate_quantiles(statistics.minor_ratio_quantiles, minor_ratio_levels)
        surface_inputs = SurfaceInputs(
            lattice_points=self._compute_lattice_points(gaussian_indices, patch_indices, lattice_jitter),
            spacings_m=attributes["spacing_m"],
            tangent_scales_m=np.stack([major_scales_m, minor_scales_m]),
            patch_sizes_m=attributes["size_m"],
            cell_sizes_m=attributes["cell_size_m"],
            texture_offsets_m=attributes["texture_offset_m"],
            row_shifts=attributes["row_shift"],
            texture_seeds=attributes["texture_seed"],
        )
        samples = SURFACE_SAMPLERS[shape](rng, surface_inputs)

        # The surface sampler has limited the scales to the geometry, and may have swapped the two axes.
        minor_scales_m = samples.tangent_scales_m.min(axis=0)
        major_scales_m = samples.tangent_scales_m.max(axis=0)
        normal_scales_m = minor_scales_m * interpolate_quantiles(statistics.normal_ratio_quantiles, thickness_levels)
        normal_scales_m[is_filler] *= _FILLER_THICKNESS_FACTOR
        scales_m = np.concatenate([samples.tangent_scales_m, normal_scales_m[None]])

        # Round, large and edge Gaussians get the highest opacities, because they make a surface opaque.
        opacity_scores = (
            minor_ratio_levels + 0.3 * scale_noise + 0.15 * opacity_noise + 0.45 * samples.is_near_edge - 3 * is_filler
        )
        opacities = self._assign_opacities(opacity_scores)
        opacities[is_filler] *= _FILLER_OPACITY_FACTOR

        # Trained surfaces are not exactly planar, so each Gaussian is tilted and offset along the normal.
        patch_quats = attributes["quat"]
        tilts_rad = _TILT_NOISE_STD_RAD * tilt_noise * minor_scales_m / major_scales_m
        quats = multiply_quats(multiply_quats(patch_quats, samples.quats), create_axis_quats(Axis.X, tilts_rad))
        normals = rotate_vectors(patch_quats, samples.normals)
        normal_offsets_m = _NORMAL_OFFSET_STD * minor_scales_m * offset_noise - normal_scales_m
        means_m = attributes["center_m"] + rotate_vectors(patch_quats, samples.points_m) + normals * normal_offsets_m

        colors = _compute_unlit_colors(attributes, samples, color_noise, brightness_noise)
        illumination = self._lighting.compute_illumination(means_m, normals, attributes["light_position_m"])
        colors *= illumination + attributes["emission"] * (1 - illumination)
        return GaussianBatch(means_m, quats, scales_m, opacities, colors)

    def _gather_attributes(self, patch_indices: np.ndarray) -> _AttributeArrays:
        """Index every attribute by the sorted `patch_indices`, using `repeat` in place of a slower gather."""
        patch_slice = slice(patch_indices[0], patch_indices[-1] + 1)
        repeat_counts = np.bincount(patch_indices - patch_indices[0])
        return {
            name: values[..., patch_slice].repeat(repeat_counts, axis=-1)
            for name, values in self._patch_attributes.items()
        }

    def _compute_lattice_points(
        self, gaussian_indices: np.ndarray, patch_indices: np.ndarray, jitter: np.ndarray
    ) -> np.ndarray:
        """Return (2, N) points of a jittered Fibonacci lattice, which covers a patch of any aspect ratio evenly."""
        gaussian_counts = self._gaussian_counts[patch_indices]
        indices_in_patch = gaussian_indices - self._stop_indices[patch_indices] + gaussian_counts
        u = (indices_in_patch + jitter) / gaussian_counts
        v = (gaussian_indices * _INVERSE_GOLDEN_RATIO) % 1
        return np.stack([u, v], dtype=np.float32)

    def _compute_major_scales(self, spacings_m: np.ndarray, is_filler: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return (N,) log-normal scales in metres, from standard normal `noise`."""
        statistics = self._statistics
        scales_m = statistics.major_scale_ratio * spacings_m * np.exp(statistics.major_scale_log_std * noise)
        filler_scales_m = statistics.filler_scale_m * np.exp(_FILLER_SCALE_LOG_STD * noise)
        scales_m = np.where(is_filler, np.maximum(scales_m, filler_scales_m), scales_m)
        # A surface sampler stretches a Gaussian by a factor of up to 3.
        return np.minimum(scales_m, statistics.max_scale_m / 3)

    def _assign_opacities(self, scores: np.ndarray) -> np.ndarray:
        """Return (N,) opacities that have the target distribution and the rank order of `scores`."""
        levels = (np.arange(len(scores)) + 0.5) / len(scores)
        opacities = np.empty(len(scores), np.float32)
        opacities[np.argsort(scores)] = interpolate_quantiles(self._statistics.opacity_quantiles, levels)
        return opacities


def _stack_patch_attributes(patches: list[Patch]) -> _AttributeArrays:
    """Convert patches to a structure of float32 arrays, with the fields of their materials inlined."""
    values_by_name = {name: [getattr(patch, name) for patch in patches] for name in Patch._fields}
    materials = values_by_name.pop("material")
    for name in Material._fields:
        values_by_name[name] = [getattr(material, name) for material in materials]
    return {name: np.array(values, np.float32).T.copy() for name, values in values_by_name.items()}


def _compute_unlit_colors(
    attributes: _AttributeArrays, samples: SurfaceSamples, color_noise: np.ndarray, brightness_noise: np.ndarray
) -> np.ndarray:
    """Return the (3, N) albedo, with darker seams and brightness noise."""
    surface_sizes_m = attributes["size_m"][:2]
    uv_m = samples.points_m[:2] + surface_sizes_m / 2
    material_colors = np.stack([attributes["primary_color"], attributes["secondary_color"]])
    patterns = attributes["pattern"]
    colors = compute_albedo(patterns, material_colors, uv_m, surface_sizes_m, samples.cell_noise, color_noise)
    seam_factors = np.where(samples.is_on_seam, attributes["seam_brightness"], 1)
    colors *= seam_factors * (1 + _BRIGHTNESS_NOISE_STD * brightness_noise)
    return colors
