"""Resampling of pinhole views on the CPU. `resampler.py` describes the method."""

import numpy as np

from wandersplat.render.cpu.jit import jit_inline, jit_kernel


@jit_kernel
def resample_colors(view_rgb: np.ndarray, view_width: int, samples: np.ndarray, rgb: np.ndarray) -> None:
    """Interpolate and blend the (N, 3) uint8 pixels of one camera's stacked views into its (P, 3) `rgb`."""
    for pixel in range(len(rgb)):
        red = green = blue = np.float32(0.5)
        for sample in range(len(samples)):
            weight = samples[sample, 2, pixel]
            if weight == 0:
                break
            column = np.uint32(samples[sample, 0, pixel])
            row = np.uint32(samples[sample, 1, pixel])
            fraction_x = samples[sample, 0, pixel] - np.float32(column)
            fraction_y = samples[sample, 1, pixel] - np.float32(row)
            for offset_y in range(2):
                row_weight = weight * (fraction_y if offset_y else np.float32(1) - fraction_y)
                for offset_x in range(2):
                    tap_weight = row_weight * (fraction_x if offset_x else np.float32(1) - fraction_x)
                    index = np.uint64((np.int64(row) + offset_y) * view_width + column + offset_x)
                    red += tap_weight * np.float32(view_rgb[index, 0])
                    green += tap_weight * np.float32(view_rgb[index, 1])
                    blue += tap_weight * np.float32(view_rgb[index, 2])
        rgb[pixel, 0] = np.uint8(red)
        rgb[pixel, 1] = np.uint8(green)
        rgb[pixel, 2] = np.uint8(blue)


@jit_kernel
def resample_depths(
    view_depths: np.ndarray, view_width: int, samples: np.ndarray, depth_scales: np.ndarray, depths: np.ndarray
) -> None:
    """Extrapolate the (N,) depths of one camera's stacked views to its (P,) `depths`."""
    for pixel in range(len(depths)):
        column, row = _find_nearest_pixel(samples, pixel)
        index = row * view_width + column
        depths[pixel] = 0
        if view_depths[index] > 0:
            inverse = _invert_depth(view_depths[index])
            gradient_x = _compute_limited_gradient(view_depths, index, 1, inverse)
            gradient_y = _compute_limited_gradient(view_depths, index, view_width, inverse)
            offset_x = samples[0, 0, pixel] - np.float32(column)
            offset_y = samples[0, 1, pixel] - np.float32(row)
            depths[pixel] = depth_scales[pixel] * _invert_depth(inverse + gradient_x * offset_x + gradient_y * offset_y)


@jit_kernel
def resample_labels(view_labels: np.ndarray, view_width: int, samples: np.ndarray, labels: np.ndarray) -> None:
    """Copy the first channel of the nearest of the (N, 3) `view_labels` to that of the (P, 3) `labels`."""
    for pixel in range(len(labels)):
        column, row = _find_nearest_pixel(samples, pixel)
        labels[pixel, 0] = view_labels[row * view_width + column, 0] if samples[0, 2, pixel] > 0 else 0


@jit_inline
def _find_nearest_pixel(samples: np.ndarray, pixel: int) -> tuple[int, int]:
    return int(samples[0, 0, pixel] + np.float32(0.5)), int(samples[0, 1, pixel] + np.float32(0.5))


@jit_inline
def _invert_depth(value: np.float32) -> np.float32:
    return np.float32(1) / value if value > 0 else np.float32(0)


@jit_inline
def _compute_limited_gradient(view_depths: np.ndarray, index: int, stride: int, inverse: np.float32) -> np.float32:
    backward = inverse - _invert_depth(view_depths[np.uint64(index - stride)])
    forward = _invert_depth(view_depths[np.uint64(index + stride)]) - inverse
    return max(min(backward, forward), min(max(backward, forward), np.float32(0)))
