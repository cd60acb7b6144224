"""Baked lighting: ambient occlusion, one point light per room, and sunlight with shadows outdoors."""

import numpy as np

from wandersplat.datasets.generated.geometry import Box

_MAX_VOXEL_COUNT = 3e6
_MIN_VOXEL_SIZE_M = 0.1
_GRID_PADDING_M = 0.5

_OCCLUSION_BLUR_PASSES = 4
_OCCLUSION_BIAS_VOXELS = 2.5  # Offset along the normal, which prevents self-occlusion.
_UNOCCLUDED_AMBIENT = 1.04
_OCCLUSION_STRENGTH = 0.62
_OCCLUSION_HALF_SATURATION = 0.32  # The occupancy at which occlusion has half of its strength.

_SUN_INTENSITY = 0.5
_SUN_RAY_STEP_VOXELS = (1, -1)  # Displacement of a ray in x and y while it descends two voxels.
_SUN_DIRECTION = np.array([-_SUN_RAY_STEP_VOXELS[0], -_SUN_RAY_STEP_VOXELS[1], 2], np.float32) / np.float32(np.sqrt(6))
_SHADOW_BLUR_PASSES = 1
_SHADOW_BIAS_VOXELS = 1.5

_POINT_LIGHT_INTENSITY = 0.27
_POINT_LIGHT_SOFTENING_M2 = 0.3
_POINT_LIGHT_FALLOFF_M2 = 14  # The squared distance at which the intensity is halved.

# Ambient light is slightly blue, and direct light slightly yellow.
_AMBIENT_RGB = np.array([[0.98], [0.99], [1.02]], np.float32)
_DIRECT_RGB = np.array([[1.08], [1.0], [0.82]], np.float32)


class BakedLighting:
    """Computes illumination from a voxelization of the scene.

    Args:
        occluders: The boxes that block light, in the layout frame.
        is_outdoor: Whether direct light comes from the sun. Otherwise it comes from point lights, without shadows.
    """

    def __init__(self, occluders: list[Box], *, is_outdoor: bool) -> None:
        boxes = np.array(occluders)
        grid_min_m = boxes[:, :3].min(axis=0) - _GRID_PADDING_M
        grid_max_m = boxes[:, 3:].max(axis=0) + _GRID_PADDING_M
        grid_size_m = grid_max_m - grid_min_m
        min_voxel_volume_m3 = float(np.prod(grid_size_m) / _MAX_VOXEL_COUNT)
        self._voxel_size_m = max(_MIN_VOXEL_SIZE_M, min_voxel_volume_m3 ** (1 / 3))
        self._grid_origin_m = grid_min_m.astype(np.float32)[:, None]

        grid_shape = np.ceil(grid_size_m / self._voxel_size_m).astype(int) + 1
        occupancy = np.zeros(grid_shape, np.float32)
        start_voxels = np.rint((boxes[:, :3] - grid_min_m) / self._voxel_size_m).astype(int)
        stop_voxels = np.rint((boxes[:, 3:] - grid_min_m) / self._voxel_size_m).astype(int)
        stop_voxels = np.maximum(stop_voxels, start_voxels + 1)
        for x_start, y_start, z_start, x_stop, y_stop, z_stop in np.hstack([start_voxels, stop_voxels]).tolist():
            occupancy[x_start:x_stop, y_start:y_stop, z_start:z_stop] = 1

        self._blurred_occupancy = _blur_grid(occupancy, _OCCLUSION_BLUR_PASSES)
        self._sun_shadow = _blur_grid(_cast_sun_shadow(occupancy), _SHADOW_BLUR_PASSES) if is_outdoor else None

    def compute_illumination(
        self, points_m: np.ndarray, normals: np.ndarray, light_positions_m: np.ndarray
    ) -> np.ndarray:
        """Compute the factors by which lighting multiplies the albedo.

        Args:
            points_m: (3, N) float32 surface points, in the layout frame.
            normals: (3, N) float32 unit normals.
            light_positions_m: (3, N) position of the point light of each point. Unused outdoors.

        Returns:
            (3, N) factors for red, green and blue.
        """
        occlusion_points_m = points_m + _OCCLUSION_BIAS_VOXELS * self._voxel_size_m * normals
        occupancy = self._interpolate_grid(self._blurred_occupancy, occlusion_points_m)
        ambient = _UNOCCLUDED_AMBIENT - _OCCLUSION_STRENGTH * occupancy / (occupancy + _OCCLUSION_HALF_SATURATION)
        if self._sun_shadow is not None:
            shadow_points_m = points_m + _SHADOW_BIAS_VOXELS * self._voxel_size_m * normals
            sun_visibility = 1 - self._interpolate_grid(self._sun_shadow, shadow_points_m)
            direct = _SUN_INTENSITY * sun_visibility * np.maximum(_SUN_DIRECTION @ normals, 0)
            ambient *= 0.8 + 0.08 * normals[2]  # Surfaces that face the sky are brighter.
        else:
            direct = _compute_point_light(light_positions_m - points_m, normals)
            # A dependence on the normal gives adjacent walls different brightnesses.
            ambient *= 0.86 + 0.04 * normals[0] + 0.02 * normals[1] + 0.06 * np.abs(normals[2])
        return _AMBIENT_RGB * ambient + _DIRECT_RGB * direct

    def _interpolate_grid(self, grid: np.ndarray, points_m: np.ndarray) -> np.ndarray:
        """Interpolate `grid` trilinearly at (3, N) points, which are clamped to its bounds."""
        # Staying below the last index keeps the upper neighbor of each voxel inside the grid.
        max_coordinates = np.array(grid.shape, np.float32)[:, None] - 1.01
        coordinates = np.clip((points_m - self._grid_origin_m) / self._voxel_size_m - 0.5, 0, max_coordinates)
        voxels = np.floor(coordinates)
        weights = coordinates - voxels
        strides = (grid.shape[1] * grid.shape[2], grid.shape[2], 1)
        flat_grid = grid.ravel()

        def interpolate_from_axis(flat_indices: np.ndarray, axis: int) -> np.ndarray:
            if axis == grid.ndim:
                return flat_grid.take(flat_indices)
            lower_values = interpolate_from_axis(flat_indices, axis + 1)
            upper_values = interpolate_from_axis(flat_indices + strides[axis], axis + 1)
            return lower_values + weights[axis] * (upper_values - lower_values)

        corner_indices = (voxels[0] * strides[0] + voxels[1] * strides[1] + voxels[2]).astype(np.intp)
        return interpolate_from_axis(corner_indices, 0)


def _compute_point_light(light_offsets_m: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return (N,) Lambertian intensities, for (3, N) vectors from the surface points to their lights."""
    squared_distances_m2 = (light_offsets_m * light_offsets_m).sum(axis=0) + _POINT_LIGHT_SOFTENING_M2
    normal_offsets_m = np.maximum((light_offsets_m * normals).sum(axis=0), 0)
    falloff = 1 + squared_distances_m2 / _POINT_LIGHT_FALLOFF_M2
    return _POINT_LIGHT_INTENSITY * normal_offsets_m / np.sqrt(squared_distances_m2) / falloff


def _blur_grid(grid: np.ndarray, pass_count: int) -> np.ndarray:
    """Apply a box filter of three voxels `pass_count` times along each axis."""
    blurred = grid.copy()
    for axis in range(blurred.ndim):
        view = np.moveaxis(blurred, axis, 0)
        for _ in range(pass_count):
            view[1:-1] = (view[:-2] + view[1:-1] + view[2:]) / 3
    return blurred


def _cast_sun_shadow(occupancy: np.ndarray) -> np.ndarray:
    """Return a grid that is 1 where a voxel of `occupancy` blocks the sun, and 0 elsewhere."""
    shadow = np.zeros_like(occupancy)
    for z in reversed(range(occupancy.shape[2] - 1)):
        layer = np.maximum(shadow[..., z + 1], occupancy[..., z + 1])
        if z % 2 == 1:
            # Clear the borders that `np.roll` wraps around.
            layer[-1] = 0
            layer[:, 0] = 0
            layer = np.roll(layer, _SUN_RAY_STEP_VOXELS, axis=(0, 1))
        shadow[..., z] = layer
    return shadow
