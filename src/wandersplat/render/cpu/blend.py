"""Front-to-back alpha blending into tiles, and conversion of tiles to images. `formats` describes the arrays."""

import numpy as np

from wandersplat.render.cpu import formats
from wandersplat.render.cpu.formats import TILE_PIXELS, TILE_SIZE
from wandersplat.render.cpu.jit import (
    CACHE_LINE_BYTES,
    jit_inline,
    jit_kernel,
    jit_kernel_without_allocation,
    numba_math,
    prefetch_cache_line,
)
from wandersplat.render.gaussian_math import (
    ANTIALIASED_LOG2_MIN_ALPHA,
    ANTIALIASED_MIN_TRANSMITTANCE,
    LOG2_MIN_ALPHA,
    MIN_TRANSMITTANCE,
    SH_C0,
    SURFACE_TRANSMITTANCE,
)
from wandersplat.render.structs import Box, Conic, SkyGradient, View
from wandersplat.render.view_parameters import BACKGROUND_INDEX

# Spherical harmonics are prefetched this many Gaussians ahead, because their cache misses dominate in small images.
PREFETCH_DISTANCE = 12

_PIXEL_X = (np.arange(TILE_PIXELS) % TILE_SIZE).astype(np.float32)
_PIXEL_Y = (np.arange(TILE_PIXELS) // TILE_SIZE).astype(np.float32)
_PIXEL_BITS = np.left_shift(1, np.arange(TILE_PIXELS), dtype=np.int64)
# Element n is the mask of a tile's pixels whose column, or row, is at least n.
_COLUMN_SUFFIX_MASKS = np.array([np.bitwise_or.reduce(_PIXEL_BITS[n <= _PIXEL_X]) for n in range(TILE_SIZE + 1)])
_ROW_SUFFIX_MASKS = np.array([np.bitwise_or.reduce(_PIXEL_BITS[n <= _PIXEL_Y]) for n in range(TILE_SIZE + 1)])


def _fit_exp2_polynomial() -> np.ndarray:
    """Return the five float32 coefficients, lowest degree first, that approximate 2^(x / 8) for x in [-8, 0]."""
    interpolant = np.polynomial.Chebyshev.interpolate(lambda x: 2 ** (x / 8), 4, domain=[-8, 0])
    return interpolant.convert(kind=np.polynomial.Polynomial).coef.astype(np.float32)


_EXP2_C0, _EXP2_C1, _EXP2_C2, _EXP2_C3, _EXP2_C4 = _fit_exp2_polynomial()


@jit_inline
def _approximate_exp2(x: float) -> float:
    """Return 2^x for x in [-8, 0], with a relative error of 4e-5. Unlike a call of exp2, this vectorises."""
    eighth_root = _EXP2_C0 + x * (_EXP2_C1 + x * (_EXP2_C2 + x * (_EXP2_C3 + x * _EXP2_C4)))
    fourth_root = eighth_root * eighth_root
    square_root = fourth_root * fourth_root
    return square_root * square_root


@jit_inline
def _compute_box_mask(left: int, top: int, right: int, bottom: int) -> int:
    """Return the mask of a tile's pixels inside a box that overlaps the tile and is relative to its origin."""
    column_mask = _COLUMN_SUFFIX_MASKS[max(left, 0)] & ~_COLUMN_SUFFIX_MASKS[min(right + 1, TILE_SIZE)]
    return column_mask & _ROW_SUFFIX_MASKS[max(top, 0)] & ~_ROW_SUFFIX_MASKS[min(bottom + 1, TILE_SIZE)]


@jit_inline
def _prefetch_sh(sh: np.ndarray, coarse_sh: np.ndarray, source_index: int) -> None:
    """Start loading the coefficients of a Gaussian."""
    row_bytes = sh.strides[0]
    coarse_base_address = np.int64(coarse_sh.ctypes.data) - len(sh) * row_bytes
    base_address = np.int64(sh.ctypes.data) if source_index < len(sh) else coarse_base_address
    for offset in range(0, row_bytes + CACHE_LINE_BYTES - 1, CACHE_LINE_BYTES):
        prefetch_cache_line(base_address + source_index * row_bytes + offset)


@jit_inline
def _evaluate_color(
    view: View, record: np.ndarray, scene_sh: np.ndarray, coarse_sh: np.ndarray, source_index: int
) -> tuple[float, float, float]:
    """Return a Gaussian's view-dependent RGB."""
    sh = scene_sh[source_index] if source_index < len(scene_sh) else coarse_sh[source_index - len(scene_sh)]
    red = 0.5 + SH_C0 * sh[0, 0]
    green = 0.5 + SH_C0 * sh[0, 1]
    blue = 0.5 + SH_C0 * sh[0, 2]
    if len(sh) > 1:
        basis = numba_math.evaluate_sh_basis(
            view, record[formats.MEAN_X], record[formats.MEAN_Y], record[formats.MEAN_Z]
        )
        for k in range(1, len(sh)):
            red += basis[k] * sh[k, 0]
            green += basis[k] * sh[k, 1]
            blue += basis[k] * sh[k, 2]
    return max(red, 0.0), max(green, 0.0), max(blue, 0.0)


@jit_inline
def _blend_into_tile(
    tile: np.ndarray,
    center_x: float,
    center_y: float,
    record: np.ndarray,
    color: tuple[float, float, float],
    is_antialiased: bool,
    is_surface: bool,
) -> int:
    """Blend one Gaussian, whose centre is relative to the tile's origin. Return the tile's new active mask."""
    scale_x = record[formats.SCALE_X]
    scale_y = record[formats.SCALE_Y]
    shear = record[formats.SHEAR]
    log2_opacity = record[formats.LOG2_OPACITY]
    depth_m = record[formats.DEPTH]
    red = np.float32(color[0])
    green = np.float32(color[1])
    blue = np.float32(color[2])
    log2_min_alpha = np.float32(ANTIALIASED_LOG2_MIN_ALPHA if is_antialiased else LOG2_MIN_ALPHA)
    active_mask = 0
    for pixel in range(TILE_PIXELS):
        dx = _PIXEL_X[pixel] - center_x
        scaled_x = scale_x * dx
        scaled_y = scale_y * (_PIXEL_Y[pixel] - center_y - shear * dx)
        log2_alpha = log2_opacity - scaled_x * scaled_x - scaled_y * scaled_y
        alpha = _approximate_exp2(log2_alpha)
        transmittance = tile[formats.TRANSMITTANCE_PLANE + pixel]
        contributes = (log2_alpha >= log2_min_alpha) & (transmittance > np.float32(MIN_TRANSMITTANCE))
        weight = alpha * transmittance if contributes else np.float32(0)
        if is_antialiased & (transmittance - weight <= np.float32(ANTIALIASED_MIN_TRANSMITTANCE)):
            weight = transmittance
        transmittance -= weight
        if is_surface:
            is_hit = contributes & (transmittance <= np.float32(SURFACE_TRANSMITTANCE))
            weight = np.float32(is_hit)
            transmittance = np.float32(0) if is_hit else transmittance
        tile[formats.TRANSMITTANCE_PLANE + pixel] = transmittance
        tile[formats.RED_PLANE + pixel] += weight * red
        tile[formats.GREEN_PLANE + pixel] += weight * green
        tile[formats.BLUE_PLANE + pixel] += weight * blue
        tile[formats.DEPTH_PLANE + pixel] += weight * depth_m
        is_active = transmittance > np.float32(MIN_TRANSMITTANCE)
        active_mask |= _PIXEL_BITS[pixel] & -np.int64(is_active)  # Branchless, so that the loop vectorises.
    return active_mask


@jit_kernel_without_allocation
def blend_records(
    view: View,
    records: np.ndarray,
    source_indices: np.ndarray,
    sh: np.ndarray,
    coarse_sh: np.ndarray,
    tiles: np.ndarray,
    active_masks: np.ndarray,
    is_antialiased: bool,
    is_depth_only: bool,
    is_surface: bool,
) -> None:
    """Blend projected Gaussians into the active pixels of an image.

    Args:
        view: The camera.
        records: (N, RECORD_SIZE) projected Gaussians, sorted front to back.
        source_indices: (N,) index of each record's Gaussian in `sh`, followed by `coarse_sh`. A record with a
            larger index is already shaded.
        sh: `Splats.sh` of the scene.
        coarse_sh: `PackedScene.coarse_sh`.
        tiles: The tile states, which are updated in place.
        active_masks: The tiles' active masks, which are updated in place.
        is_antialiased: Whether the render mode is `antialiased`.
        is_depth_only: Whether to skip the spherical harmonics, and blend black.
        is_surface: Whether each pixel receives the channels of one shaded record, instead of a weighted sum.
    """
    color = (0.0, 0.0, 0.0)
    for index in range(len(records)):
        if not is_depth_only:
            _prefetch_sh(sh, coarse_sh, source_indices[min(index + PREFETCH_DISTANCE, len(source_indices) - 1)])

        record = records[index]
        conic = Conic(
            center_x=record[formats.CENTER_X],
            center_y=record[formats.CENTER_Y],
            scale_x=record[formats.SCALE_X],
            scale_y=record[formats.SCALE_Y],
            shear=record[formats.SHEAR],
        )
        left = int(record[formats.BOX_LEFT])
        top = int(record[formats.BOX_TOP])
        right = int(record[formats.BOX_RIGHT])
        bottom = int(record[formats.BOX_BOTTOM])
        culling_log2_opacity = np.float64(record[formats.LOG2_OPACITY])
        if is_antialiased:
            culling_log2_opacity = numba_math.shift_for_culling(culling_log2_opacity)
        # Most Gaussians of a cut are smaller than a tile. For those, the exact test costs more than it saves.
        needs_exact_test = not is_antialiased or max(right - left, bottom - top) >= TILE_SIZE
        has_color = is_depth_only
        for row in range(top // TILE_SIZE, bottom // TILE_SIZE + 1):
            for column in range(left // TILE_SIZE, right // TILE_SIZE + 1):
                x = column * TILE_SIZE
                y = row * TILE_SIZE
                if not active_masks[row, column] & _compute_box_mask(left - x, top - y, right - x, bottom - y):
                    continue
                tile_box = Box(left=x, top=y, right=x + TILE_SIZE - 1, bottom=y + TILE_SIZE - 1)
                if needs_exact_test and not numba_math.intersects_box(conic, culling_log2_opacity, tile_box):
                    continue
                if not has_color:  # The coefficients are most of the memory traffic, so occluded Gaussians skip them.
                    source_index = source_indices[index]
                    if is_surface or source_index >= len(sh) + len(coarse_sh):
                        color = (record[formats.CHANNELS], record[formats.CHANNELS + 1], record[formats.CHANNELS + 2])
                    else:
                        color = _evaluate_color(view, record, sh, coarse_sh, source_index)
                    has_color = True
                center_x = record[formats.CENTER_X] - np.float32(x)
                center_y = record[formats.CENTER_Y] - np.float32(y)
                tile = tiles[row, column]
                # Literal arguments give each case its own loop.
                if is_surface:
                    active_mask = _blend_into_tile(tile, center_x, center_y, record, color, is_antialiased, True)
                elif is_antialiased:
                    active_mask = _blend_into_tile(tile, center_x, center_y, record, color, True, False)
                else:
                    active_mask = _blend_into_tile(tile, center_x, center_y, record, color, False, False)
                active_masks[row, column] &= active_mask


@jit_kernel_without_allocation
def shade_records(
    view: View, records: np.ndarray, source_indices: np.ndarray, sh: np.ndarray, coarse_sh: np.ndarray
) -> None:
    """Replace the mean of each record by its colour. The arguments are those of `blend_records`."""
    for index in range(len(records)):
        color = _evaluate_color(view, records[index], sh, coarse_sh, source_indices[index])
        for channel in range(3):
            records[index, formats.CHANNELS + channel] = color[channel]


@jit_kernel
def reset_tiles(tiles: np.ndarray, active_masks: np.ndarray, tile_rows: np.ndarray, width: int, height: int) -> None:
    """Set the tiles in `tile_rows` to transmittance 1 and zero sums, and activate their pixels inside the image."""
    for row in tile_rows:
        for column in range(tiles.shape[1]):
            right = width - 1 - column * TILE_SIZE
            bottom = height - 1 - row * TILE_SIZE
            active_masks[row, column] = _compute_box_mask(0, 0, right, bottom)
            for index in range(formats.TILE_STATE_SIZE):
                is_transmittance = index < formats.RED_PLANE
                tiles[row, column, index] = is_transmittance


@jit_kernel
def write_tiles(
    view: View,
    sky: SkyGradient,
    tiles: np.ndarray,
    tile_rows: np.ndarray,
    rgb: np.ndarray,
    depth_m: np.ndarray,
    is_surface: bool,
) -> None:
    """Composite the tiles in `tile_rows` over the background, into (H, W, C) uint8 `rgb` and (H, W) `depth_m`.

    C is 3, or 0 to write only depth. With `is_surface`, the first channel receives the part, and no other is written.
    """
    height, width = depth_m.shape
    has_gradient = sky.red != 0 or sky.green != 0 or sky.blue != 0
    for row in tile_rows:
        for y in range(row * TILE_SIZE, min((row + 1) * TILE_SIZE, height)):
            for x in range(width):
                column = x // TILE_SIZE
                pixel = y % TILE_SIZE * TILE_SIZE + x % TILE_SIZE
                if is_surface:
                    rgb[y, x, 0] = np.uint8(tiles[row, column, formats.RED_PLANE + pixel])
                    intercept = tiles[row, column, formats.DEPTH_PLANE + pixel]
                    gradient_x = tiles[row, column, formats.GREEN_PLANE + pixel]
                    gradient_y = tiles[row, column, formats.BLUE_PLANE + pixel]
                    depth_m[y, x] = numba_math.compute_surface_depth(intercept, gradient_x, gradient_y, x, y)
                    continue
                transmittance = tiles[row, column, formats.TRANSMITTANCE_PLANE + pixel]
                zenith_weight = numba_math.compute_zenith_weight(sky, x, y, width, height) if has_gradient else 0.0
                for channel in range(rgb.shape[2]):
                    foreground = tiles[row, column, formats.RED_PLANE + channel * TILE_PIXELS + pixel]
                    color = foreground + transmittance * (
                        view[BACKGROUND_INDEX + channel] + zenith_weight * sky[channel]
                    )
                    rgb[y, x, channel] = np.uint8(numba_math.scale_to_uint8_range(color))
                accumulated_depth_m = tiles[row, column, formats.DEPTH_PLANE + pixel]
                depth_m[y, x] = numba_math.compute_expected_depth(accumulated_depth_m, transmittance)
