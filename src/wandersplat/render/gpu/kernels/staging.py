"""The staging buffer of `blend_tiles`: 32 Gaussians in shared memory, and a list of them for each quadrant of the tile.

A small Gaussian covers only part of a tile. The lanes of each quadrant therefore traverse their own list, at the same
time as the other lanes of the warp.
"""

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels import tile, warp
from wandersplat.render.gpu.kernels.bit_packing import unpack_box, unpack_half2
from wandersplat.render.gpu.kernels.formats import BlendRecord
from wandersplat.render.gpu.kernels.jit import triton_math
from wandersplat.render.gpu.kernels.tile import QUADRANT_COUNT, AlphaCoefficients, Point
from wandersplat.render.gpu.kernels.warp import WARP_SIZE
from wandersplat.render.structs import Box

GAUSSIAN_BYTES = tl.constexpr(48)  # `AlphaCoefficients`, depth and colour, padded to a multiple of 16 bytes.
ADDRESS_BYTES = tl.constexpr(4)  # A list entry is the shared memory address of a staged Gaussian.
LIST_BYTES = tl.constexpr(WARP_SIZE.value * ADDRESS_BYTES.value)
LISTS_OFFSET = tl.constexpr(WARP_SIZE.value * GAUSSIAN_BYTES.value)
BUFFER_BYTES = tl.constexpr(LISTS_OFFSET.value + QUADRANT_COUNT.value * LIST_BYTES.value)

BYTE_ONES = tl.constexpr(0x01010101)
ROUNDING_MARGIN_PX = tl.constexpr(1 / 16)  # Covers the rounding of a conic whose centre is far outside the image.


@triton.jit
def _intersects_active_box(
    record: BlendRecord, origin: Point, active_box: Box, IS_ANTIALIASED: tl.constexpr
) -> tl.tensor:
    """Return whether a Gaussian is visible anywhere in the bounding box of the tile's active pixels."""
    conic = tile.get_local_conic(record, origin)
    padded_box = Box(
        left=active_box.left - ROUNDING_MARGIN_PX,
        top=active_box.top - ROUNDING_MARGIN_PX,
        right=active_box.right + ROUNDING_MARGIN_PX,
        bottom=active_box.bottom + ROUNDING_MARGIN_PX,
    )
    log2_opacity, _red = unpack_half2(record.opacity_red)
    if IS_ANTIALIASED:
        log2_opacity = triton_math.shift_for_culling(log2_opacity)
    return triton_math.intersects_box(conic, log2_opacity, padded_box)


@triton.jit
def _find_covered_quadrants(active_mask: tl.tensor, packed_box: tl.tensor, origin_in_macro: Point) -> tl.tensor:
    """Return a word whose byte q is 1 if a box, which must overlap the tile, has an active pixel of quadrant q."""
    box = unpack_box(packed_box)
    columns_to_right = 2 << tl.minimum(box.right - origin_in_macro.x, 7)
    column_mask = (columns_to_right - (1 << tl.maximum(box.left - origin_in_macro.x, 0))) * BYTE_ONES
    # Each row of the mask is one byte.
    all_rows = tl.full((), 2**64 - 1, tl.uint64)
    rows_from_top = all_rows << (8 * tl.maximum(box.top - origin_in_macro.y, 0))
    rows_to_bottom = all_rows >> (56 - 8 * tl.minimum(box.bottom - origin_in_macro.y, 7))
    rows = active_mask.to(tl.uint64) & rows_from_top & rows_to_bottom
    quadrant_flags = tl.zeros_like(packed_box)
    for quadrant in tl.static_range(QUADRANT_COUNT):
        half_mask = (rows >> (32 * (quadrant // 2))).to(tl.int32) & column_mask
        is_covered = (half_mask & ((0x0F * BYTE_ONES) ^ -(quadrant % 2))) != 0
        quadrant_flags += tl.where(is_covered, 1 << (8 * quadrant), 0)
    return quadrant_flags


@triton.jit
def _write_quadrant_lists(buffer: tl.tensor, address: tl.tensor, quadrant_flags: tl.tensor) -> tl.tensor:
    """Write each lane's `address` to the lists of its quadrants, in order. Return the length of the longest list.

    Each list is padded with the remaining addresses, whose Gaussians change no pixel of that quadrant. The four
    quadrants are counted together, in the bytes of one word.
    """
    list_ends = tl.cumsum(quadrant_flags, 0)
    distance_from_end = WARP_SIZE - 1 - tl.arange(0, WARP_SIZE)
    positions = list_ends - quadrant_flags + (quadrant_flags ^ BYTE_ONES) * distance_from_end
    list_lengths = tl.max(list_ends)
    max_length = 0
    for quadrant in tl.static_range(QUADRANT_COUNT):
        position = (positions >> (8 * quadrant)) & 255
        warp.store_shared(buffer + LISTS_OFFSET + quadrant * LIST_BYTES + position * ADDRESS_BYTES, address, True)
        max_length = tl.maximum(max_length, (list_lengths >> (8 * quadrant)) & 255)
    return max_length


@triton.jit
def stage_gaussians(
    buffer: tl.tensor,
    record: BlendRecord,
    packed_box: tl.tensor,
    is_candidate: tl.tensor,
    origin: Point,
    origin_in_macro: Point,
    active_mask: tl.tensor,
    active_box: Box,
    IS_ANTIALIASED: tl.constexpr,
    HAS_RGB: tl.constexpr,
) -> tl.tensor:
    """Write one Gaussian per lane to shared memory, and list those that can change each quadrant.

    Args:
        buffer: The shared memory address of the staging buffer.
        record: The Gaussians, in depth order.
        packed_box: Their boxes within the macro tile.
        is_candidate: The lanes that hold a Gaussian. The others are staged as transparent.
        origin: The tile's top left pixel.
        origin_in_macro: The same pixel within the macro tile.
        active_mask: The tile's active pixels.
        active_box: Their bounding box.
        IS_ANTIALIASED: Whether the render mode is `antialiased`.
        HAS_RGB: Whether colour is blended.

    Returns:
        The number of entries of each list that must be blended.
    """
    coefficients = tile.compute_coefficients(record, origin, is_candidate, IS_ANTIALIASED)
    _log2_opacity, red = unpack_half2(record.opacity_red)
    address = buffer + tl.arange(0, WARP_SIZE) * GAUSSIAN_BYTES
    warp.store_shared4(
        address, coefficients.du_dx, coefficients.u_at_origin, coefficients.dv_dx, coefficients.v_at_origin
    )
    warp.store_shared4(address + 16, coefficients.dv_dy, coefficients.scaled_log2_opacity, record.depth_m, red)
    if HAS_RGB:
        green, blue = unpack_half2(record.green_blue)
        warp.store_shared2(address + 32, green, blue, True)

    is_kept = is_candidate & _intersects_active_box(record, origin, active_box, IS_ANTIALIASED)
    quadrant_flags = tl.where(is_kept, _find_covered_quadrants(active_mask, packed_box, origin_in_macro), 0)
    return _write_quadrant_lists(buffer, address, quadrant_flags)


@triton.jit
def get_quadrant_list(buffer: tl.tensor, pixel_index: tl.tensor) -> tl.tensor:
    """Return the address of the list of a pixel's quadrant."""
    quadrant = 2 * (pixel_index >> 5) + ((pixel_index >> 2) & 1)
    return buffer + LISTS_OFFSET + quadrant * LIST_BYTES


@triton.jit
def load_gaussian(address: tl.tensor, HAS_RGB: tl.constexpr) -> tl.tuple:
    """Return a staged Gaussian's `AlphaCoefficients`, and its red, green, blue and depth."""
    du_dx, u_at_origin, dv_dx, v_at_origin = warp.load_shared4(address, tl.float32)
    dv_dy, scaled_log2_opacity, depth_m, red = warp.load_shared4(address + 16, tl.float32)
    if HAS_RGB:
        green, blue = warp.load_shared2(address + 32, tl.float32)
    else:  # The colour sums are never stored, so the compiler removes their arithmetic.
        green = red
        blue = red
    coefficients = AlphaCoefficients(du_dx, u_at_origin, dv_dx, v_at_origin, dv_dy, scaled_log2_opacity)
    return coefficients, (red, green, blue, depth_m)
