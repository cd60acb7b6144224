"""The operations on an 8 x 8 tile that both blending kernels share, so that they produce identical pixels.

A pixel is active until its transmittance falls below the mode's minimum. A `pixel_index` is row-major within the tile.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from wandersplat.render.gaussian_math import (
    ANTIALIASED_LOG2_MIN_ALPHA,
    ANTIALIASED_MIN_TRANSMITTANCE,
    LOG2_MIN_ALPHA,
    MIN_TRANSMITTANCE,
)
from wandersplat.render.gpu.kernels import formats, warp
from wandersplat.render.gpu.kernels.bit_packing import pack_overlap_query, unpack_half2
from wandersplat.render.gpu.kernels.formats import TILE_PIXELS, TILE_SIZE, BlendRecord, TileTask
from wandersplat.render.gpu.kernels.jit import triton_math
from wandersplat.render.structs import Box, Conic, SkyGradient

QUADRANT_COUNT = tl.constexpr(4)  # Each has 4 x 4 pixels. They are numbered row by row.

# The thresholds on alpha and transmittance need no comparison. Each value is scaled so that its threshold is the
# smallest normal float32, 2^-126, below which the GPU flushes it to zero.
CLASSIC_LOG2_ALPHA_SCALE = tl.constexpr(-126 - LOG2_MIN_ALPHA)
ANTIALIASED_LOG2_ALPHA_SCALE = tl.constexpr(-126 - ANTIALIASED_LOG2_MIN_ALPHA)
CLASSIC_PIXEL_SCALE = tl.constexpr(2.0**-126 / MIN_TRANSMITTANCE)
ANTIALIASED_PIXEL_SCALE = tl.constexpr(2.0**-126 / ANTIALIASED_MIN_TRANSMITTANCE)
TRANSPARENT_LOG2_OPACITY = tl.constexpr(-200.0)  # Its exp2 is flushed to zero.


class Pixel(NamedTuple):
    """A pixel's transmittance, and its sums weighted by alpha times transmittance, all multiplied by PIXEL_SCALE."""

    transmittance: tl.tensor
    red: tl.tensor
    green: tl.tensor
    blue: tl.tensor
    depth_m: tl.tensor


class AlphaCoefficients(NamedTuple):
    """A Gaussian within a tile: log2(alpha) = log2(opacity) - u² - v², where u and v are affine in the pixel (x, y)."""

    du_dx: tl.tensor
    u_at_origin: tl.tensor
    dv_dx: tl.tensor
    v_at_origin: tl.tensor
    dv_dy: tl.tensor
    scaled_log2_opacity: tl.tensor  # includes LOG2_ALPHA_SCALE


class Point(NamedTuple):
    """Integer pixel coordinates."""

    x: tl.tensor
    y: tl.tensor


@triton.jit
def locate_tile(task: TileTask, width: tl.tensor, height: tl.tensor, macro_shift: tl.tensor) -> tl.tuple:
    """Return a tile's index within the branch, and its top left pixel in the image and in its macro tile."""
    column = task.tile_xy & 0xFFFF
    row = task.tile_xy >> 16
    macro_mask = (1 << macro_shift) - 1
    tile_index = ((task.camera * tl.cdiv(height, TILE_SIZE) + row) * tl.cdiv(width, TILE_SIZE) + column).to(tl.int64)
    origin = Point(column * TILE_SIZE, row * TILE_SIZE)
    origin_in_macro = Point(origin.x & macro_mask, origin.y & macro_mask)
    return tile_index, origin, origin_in_macro


@triton.jit
def is_in_image(origin: Point, pixel_index: tl.tensor, width: tl.tensor, height: tl.tensor) -> tl.tensor:
    """Return whether a pixel of the tile at `origin` lies inside the image."""
    return (origin.x + (pixel_index & 7) < width) & (origin.y + (pixel_index >> 3) < height)


@triton.jit
def create_overlap_query(active_box: Box, origin_in_macro: Point) -> tl.tensor:
    """Return the query for `overlaps_query` that selects the list entries that overlap a box of the tile."""
    return pack_overlap_query(
        active_box.left + origin_in_macro.x,
        active_box.top + origin_in_macro.y,
        active_box.right + origin_in_macro.x,
        active_box.bottom + origin_in_macro.y,
    )


@triton.jit
def load_entries(sorted_lists: tl.tensor, index: tl.tensor, list_end: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Load the COUNT entries at `index`, `index + 32` and so on. One past the end is zero, and overlaps nothing."""
    pointer = sorted_lists + index * formats.LIST_ENTRY_WORDS
    entries = ()
    for offset in tl.static_range(0, COUNT * warp.WARP_SIZE, warp.WARP_SIZE):
        entries += (warp.load_global2(pointer + offset * formats.LIST_ENTRY_WORDS, index < list_end - offset),)
    return entries


@triton.jit
def load_record(blend_records: tl.tensor, record_index: tl.tensor, mask: tl.tensor) -> BlendRecord:
    """Load one record per lane. Masked lanes receive zeros."""
    pointer = blend_records + record_index * formats.BLEND_RECORD_WORDS
    words = warp.load_global4(pointer, mask) + warp.load_global4(pointer + 4, mask)
    return BlendRecord(*words)


@triton.jit
def get_local_conic(record: BlendRecord, origin: Point) -> Conic:
    """Return a record's conic, with its centre relative to the tile."""
    return Conic(record.center_x - origin.x, record.center_y - origin.y, record.scale_x, record.scale_y, record.shear)


@triton.jit
def compute_coefficients(
    record: BlendRecord, origin: Point, is_candidate: tl.tensor, IS_ANTIALIASED: tl.constexpr
) -> AlphaCoefficients:
    """Return the coefficients of each Gaussian in the tile at `origin`. One that is no candidate is transparent."""
    LOG2_ALPHA_SCALE: tl.constexpr = ANTIALIASED_LOG2_ALPHA_SCALE if IS_ANTIALIASED else CLASSIC_LOG2_ALPHA_SCALE
    conic = get_local_conic(record, origin)
    log2_opacity, _red = unpack_half2(record.opacity_red)
    return AlphaCoefficients(
        du_dx=-conic.scale_x,
        u_at_origin=conic.scale_x * conic.center_x,
        dv_dx=conic.scale_y * conic.shear,
        v_at_origin=conic.scale_y * tl.fma(conic.shear * -1.0, conic.center_x, conic.center_y),
        dv_dy=-conic.scale_y,
        scaled_log2_opacity=tl.where(is_candidate, log2_opacity + LOG2_ALPHA_SCALE, TRANSPARENT_LOG2_OPACITY),
    )


@triton.jit
def compute_alpha(
    coefficients: AlphaCoefficients, x: tl.tensor, y: tl.tensor, IS_ANTIALIASED: tl.constexpr
) -> tl.tensor:
    """Return a Gaussian's alpha at the tile's pixel (x, y), or 0 if that is below the mode's minimum.

    Explicit fused multiply-adds round identically in every kernel. `* -1.0` costs no instruction, unlike unary minus.
    For several pixels of one column, the compiler evaluates the terms without `y` only once.
    """
    LOG2_ALPHA_SCALE: tl.constexpr = ANTIALIASED_LOG2_ALPHA_SCALE if IS_ANTIALIASED else CLASSIC_LOG2_ALPHA_SCALE
    u = tl.fma(coefficients.du_dx, x, coefficients.u_at_origin)
    v = tl.fma(coefficients.dv_dy, y, tl.fma(coefficients.dv_dx, x, coefficients.v_at_origin))
    scaled_log2_alpha = tl.fma(v * -1.0, v, tl.fma(u * -1.0, u, coefficients.scaled_log2_opacity))
    return warp.exp2_ftz(scaled_log2_alpha) * 2.0**-LOG2_ALPHA_SCALE


@triton.jit
def attenuate_pixel(
    transmittance: tl.tensor, alpha: tl.tensor, IS_ANTIALIASED: tl.constexpr, IS_SURFACE: tl.constexpr
) -> tl.tuple:
    """Return a pixel's transmittance behind a Gaussian, and that Gaussian's weight in the pixel's sums."""
    next_transmittance = warp.attenuate_ftz(transmittance, alpha)
    if IS_SURFACE:  # One Gaussian receives the weight 1, without PIXEL_SCALE.
        PIXEL_SCALE: tl.constexpr = ANTIALIASED_PIXEL_SCALE if IS_ANTIALIASED else CLASSIC_PIXEL_SCALE
        is_opaque = next_transmittance <= triton_math.SURFACE_TRANSMITTANCE * PIXEL_SCALE
        weight = tl.where(is_opaque & (transmittance > 0), 1.0, 0.0)
        next_transmittance = tl.where(is_opaque, 0.0, next_transmittance)
    elif IS_ANTIALIASED:  # The Gaussian that makes a pixel inactive receives all of its remaining weight.
        weight = transmittance - next_transmittance
    else:
        weight = alpha * transmittance
    return next_transmittance, weight


@triton.jit
def load_pixel(
    tile_states: tl.tensor,
    tile_index: tl.tensor,
    pixel_index: tl.tensor,
    has_state: tl.tensor,
    initial_transmittance: tl.tensor,
    IS_ANTIALIASED: tl.constexpr,
) -> Pixel:
    """Load a pixel that `store_pixel` saved or, without `has_state`, return a new pixel with zero sums."""
    PIXEL_SCALE: tl.constexpr = ANTIALIASED_PIXEL_SCALE if IS_ANTIALIASED else CLASSIC_PIXEL_SCALE
    pointer = tile_states + tile_index * formats.TILE_STATE_WORDS + pixel_index
    return Pixel(
        transmittance=tl.where(has_state, tl.load(pointer, has_state), initial_transmittance * PIXEL_SCALE),
        red=tl.load(pointer + TILE_PIXELS, has_state, 0.0),
        green=tl.load(pointer + TILE_PIXELS * 2, has_state, 0.0),
        blue=tl.load(pointer + TILE_PIXELS * 3, has_state, 0.0),
        depth_m=tl.load(pointer + TILE_PIXELS * 4, has_state, 0.0),
    )


@triton.jit
def store_pixel(
    tile_states: tl.tensor, tile_index: tl.tensor, pixel_index: tl.tensor, pixel: Pixel, HAS_RGB: tl.constexpr
) -> None:
    """Save a pixel exactly, for the next slab or for `blend_long_tiles`."""
    pointer = tile_states + tile_index * formats.TILE_STATE_WORDS + pixel_index
    tl.store(pointer, pixel.transmittance)
    tl.store(pointer + TILE_PIXELS * 4, pixel.depth_m)
    if HAS_RGB:
        for field in tl.static_range(1, 4):
            tl.store(pointer + TILE_PIXELS * field, pixel[field])


@triton.jit
def write_output_pixel(
    descriptor: tl.tensor,
    origin: Point,
    pixel_index: tl.tensor,
    pixel: Pixel,
    width: tl.tensor,
    height: tl.tensor,
    IS_ANTIALIASED: tl.constexpr,
    HAS_RGB: tl.constexpr,
    IS_SURFACE: tl.constexpr,
) -> None:
    """Composite a finished pixel over the background, and write its RGB and depth to the camera's images."""
    INVERSE_PIXEL_SCALE: tl.constexpr = 1 / (ANTIALIASED_PIXEL_SCALE if IS_ANTIALIASED else CLASSIC_PIXEL_SCALE)
    in_image = is_in_image(origin, pixel_index, width, height)
    transmittance = pixel.transmittance * INVERSE_PIXEL_SCALE
    x = origin.x + (pixel_index & 7)
    y = origin.y + (pixel_index >> 3)
    image_offset = y * width + x
    depth_pointer = formats.load_pointer(descriptor, formats.DEPTH_ADDRESS, tl.float32) + image_offset
    rgb_pointer = formats.load_pointer(descriptor, formats.RGB_ADDRESS, tl.uint8) + image_offset * 3
    if IS_SURFACE:
        tl.store(rgb_pointer, pixel.red.to(tl.int32).to(tl.uint8), in_image)
        depth_m = triton_math.compute_surface_depth(pixel.depth_m, pixel.green, pixel.blue, x, y)
    else:
        depth_m = triton_math.compute_expected_depth(pixel.depth_m * INVERSE_PIXEL_SCALE, transmittance)
    if HAS_RGB and not IS_SURFACE:
        # The aligned load starts one word before the background, so its channels have the same indices as the pixel's.
        background = warp.load_global4(descriptor + (formats.BACKGROUND_INDEX - 1), True)
        sky_words = warp.load_global4(descriptor + formats.SKY_INDEX, True)
        sky_words += warp.load_global4(descriptor + (formats.SKY_INDEX + 4), True)
        zenith_weight = triton_math.compute_zenith_weight(SkyGradient(*sky_words), x, y, width, height)
        for channel in tl.static_range(3):
            sky_color = tl.fma(zenith_weight, sky_words[channel], background[1 + channel])
            color = tl.fma(transmittance, sky_color, pixel[1 + channel] * INVERSE_PIXEL_SCALE)
            tl.store(rgb_pointer + channel, triton_math.scale_to_uint8_range(color).to(tl.int32).to(tl.uint8), in_image)
    tl.store(depth_pointer, depth_m, in_image)
