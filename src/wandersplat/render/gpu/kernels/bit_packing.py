"""Packing of floats and boxes into 32-bit words."""

import triton
import triton.language as tl

from wandersplat.render.structs import Box

BYTE_SIGN_BITS = tl.constexpr(0x80808080 - 2**32)  # The top bit of each byte, as an int32.


@triton.jit
def get_float_bits(value: tl.tensor) -> tl.tensor:
    """Reinterpret a float32 as an int32. For positive floats, this preserves order and is roughly logarithmic."""
    return value.to(tl.int32, bitcast=True)


@triton.jit
def pack_half2(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Round two float32 values to float16, and pack them into the bits of one float32."""
    low_bits = low.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
    high_bits = high.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.uint32)
    return (low_bits | (high_bits << 16)).to(tl.float32, bitcast=True)


@triton.jit
def unpack_half2(word: tl.tensor) -> tl.tuple:
    """Return the low and the high float16 of a word, as float32."""
    low_bits = get_float_bits(word).to(tl.int16)
    high_bits = (get_float_bits(word) >> 16).to(tl.int16)
    low = low_bits.to(tl.float16, bitcast=True).to(tl.float32)
    high = high_bits.to(tl.float16, bitcast=True).to(tl.float32)
    return low, high


@triton.jit
def pack_box(left: tl.tensor, top: tl.tensor, right: tl.tensor, bottom: tl.tensor) -> tl.tensor:
    """Pack a box with coordinates from 0 to 127 into four bytes, each of which increases as the box grows."""
    return right + (bottom << 8) + ((127 - left) << 16) + ((127 - top) << 24)


@triton.jit
def unpack_box(packed_box: tl.tensor) -> Box:
    """Invert `pack_box`."""
    return Box(
        left=127 - ((packed_box >> 16) & 127),
        top=127 - (packed_box >> 24),
        right=packed_box & 127,
        bottom=(packed_box >> 8) & 127,
    )


@triton.jit
def pack_overlap_query(left: tl.tensor, top: tl.tensor, right: tl.tensor, bottom: tl.tensor) -> tl.tensor:
    """Pack a box as the `query` of `overlaps_query`: each byte is 128 minus the least value that overlaps the box."""
    return -pack_box(right, bottom, left, top) + BYTE_SIGN_BITS


@triton.jit
def overlaps_query(packed_box: tl.tensor, query: tl.tensor) -> tl.tensor:
    """Return whether two boxes overlap. One addition compares all four sides, each in the top bit of its byte."""
    return (~(packed_box + query) & BYTE_SIGN_BITS) == 0
