"""The exact sort of the binned intersections: by depth, and then by source index.

A bin may hold one intersection or, where a street recedes to the horizon, thousands. A program takes a segment of whole
bins, and repeats the counting sort in shared memory, with about one bucket per intersection. Each intersection then
finds its rank by counting the smaller keys in its bucket, so the result does not depend on the order of atomics.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels import formats, warp
from wandersplat.render.gpu.kernels.jit import jit_kernel

# From high to low, a sort key has 10 bits for the bin, and then these fields.
FRACTION_BITS = tl.constexpr(26)  # With 64 bins or more, two depths never differ only in the 6 bits that are dropped.
SOURCE_INDEX_BITS = tl.constexpr(27)


class Segment(NamedTuple):
    """The consecutive bins that one program sorts, and the buffers that hold them."""

    intersections: tl.tensor
    intersection_bins: tl.tensor
    bin_cursors: tl.tensor
    shared_buckets: tl.tensor  # The shared memory address of one int32 counter per bucket.
    nominal_start: tl.tensor  # `start` before it was rounded down to the start of a bin.
    start: tl.tensor
    end: tl.tensor


@triton.jit
def _find_bin_start(
    index: tl.tensor, intersection_count: tl.tensor, intersection_bins: tl.tensor, bin_cursors: tl.tensor
) -> tl.tensor:
    """Return the start of the bin that holds intersection `index`, or `intersection_count` if there is none.

    After scattering, a bin's cursor is its end, which is the start of the next bin.
    """
    bin_pointer = intersection_bins + index
    exists = index < intersection_count
    bin_index = tl.load(bin_pointer, exists, 1)
    return tl.load(bin_cursors + bin_index - 1, exists, intersection_count)


@triton.jit
def _load_intersections(index: tl.tensor, segment: Segment, BUCKET_COUNT: tl.constexpr) -> tl.tuple:
    """Return each intersection's sort key, packed box and record index, and the address of its bucket's counter.

    Bucket 0 stays empty, so that every used bucket has a predecessor.
    """
    clamped_index = tl.minimum(index, segment.end - 1)
    pointer = segment.intersections + clamped_index * formats.INTERSECTION_WORDS
    source_index, depth_fraction, packed_box, record_index = warp.load_global4(pointer, True)
    cursor = segment.bin_cursors + tl.load(segment.intersection_bins + clamped_index)
    bin_start = tl.load(cursor - 1)

    # Estimate the rank in the segment as if the depths were uniform within each bin.
    bin_offset = bin_start - segment.start
    bin_size = tl.load(cursor) - bin_start
    estimated_rank = bin_offset + tl.umulhi(depth_fraction.to(tl.uint32), bin_size.to(tl.uint32))
    scaled_rank = estimated_rank * ((BUCKET_COUNT - 1.0) / (segment.end - segment.start))
    bucket = tl.minimum(scaled_rank.to(tl.int32), BUCKET_COUNT - 2) + 1

    # A bucket may span several bins, so the key starts with the bin's position.
    bin_key = tl.maximum(bin_start - segment.nominal_start, 0).to(tl.int64) << FRACTION_BITS
    depth_key = bin_key | (depth_fraction.to(tl.uint32) >> (32 - FRACTION_BITS)).to(tl.int64)
    sort_key = (depth_key << SOURCE_INDEX_BITS) | source_index
    return sort_key, packed_box, record_index, segment.shared_buckets + bucket * 4


@jit_kernel
def sort_bins(
    counters: tl.tensor,
    bin_cursors: tl.tensor,
    intersections: tl.tensor,
    intersection_bins: tl.tensor,
    sort_keys: tl.tensor,
    sorted_lists: tl.tensor,
    pair_capacity: int,
    intersection_capacity: int,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    """Sort the intersections within their bins. Does nothing if a buffer has overflowed.

    Grid: (programs,). Writes one `ListEntry` per intersection to `sorted_lists`. `sort_keys` is temporary storage.
    """
    tl.static_assert(BLOCK_SIZE <= 1024, "a sort key has 10 bits for the bin")
    # Most segments still fit one block after they are rounded to whole bins.
    SEGMENT_SIZE: tl.constexpr = BLOCK_SIZE * 7 // 8
    shared_buckets = warp.allocate_shared(4 * BLOCK_SIZE)
    offsets = tl.arange(0, BLOCK_SIZE)
    within_capacity = formats.is_within_capacity(counters, pair_capacity, intersection_capacity)
    intersection_count = tl.where(within_capacity, tl.load(counters + formats.INTERSECTION_COUNTER), 0).to(tl.int32)

    for nominal_start in range(tl.program_id(0) * SEGMENT_SIZE, intersection_count, tl.num_programs(0) * SEGMENT_SIZE):
        start = _find_bin_start(nominal_start, intersection_count, intersection_bins, bin_cursors)
        end = _find_bin_start(nominal_start + SEGMENT_SIZE, intersection_count, intersection_bins, bin_cursors)
        segment = Segment(intersections, intersection_bins, bin_cursors, shared_buckets, nominal_start, start, end)
        all_buckets = shared_buckets + offsets * 4
        if start < end:
            # Count the intersections of each bucket. `tl.debug_barrier` is __syncthreads.
            warp.store_shared(all_buckets, tl.zeros_like(all_buckets), True)
            key, packed_box, record_index, bucket = _load_intersections(start + offsets, segment, BLOCK_SIZE)
            has_several_blocks = end - start > BLOCK_SIZE  # Otherwise all passes use the values that were just loaded.
            tl.debug_barrier()
            for block_start in range(start, end, BLOCK_SIZE):
                index = block_start + offsets
                if block_start > start:
                    key, packed_box, record_index, bucket = _load_intersections(index, segment, BLOCK_SIZE)
                warp.increment_shared(bucket, index < end)
            tl.debug_barrier()

            # An exclusive prefix sum converts the counts to cursors.
            bucket_sizes = warp.load_shared(all_buckets)
            warp.store_shared(all_buckets, start + tl.cumsum(bucket_sizes, 0) - bucket_sizes, True)
            tl.debug_barrier()

            # Scatter the keys to their buckets, which advances each cursor to the end of its bucket.
            for block_start in range(start, end, BLOCK_SIZE):
                index = block_start + offsets
                if has_several_blocks:
                    key, packed_box, record_index, bucket = _load_intersections(index, segment, BLOCK_SIZE)
                exists = index < end
                tl.store(sort_keys + warp.increment_shared(bucket, exists), key, exists)
            tl.debug_barrier()

            # An intersection's output index is the start of its bucket plus the number of smaller keys in it.
            for block_start in range(start, end, BLOCK_SIZE):
                index = block_start + offsets
                if has_several_blocks:
                    key, packed_box, record_index, bucket = _load_intersections(index, segment, BLOCK_SIZE)
                output_index = warp.load_shared(bucket - 4)
                bucket_keys = sort_keys + output_index
                exists = index < end
                bucket_size = tl.where(exists, warp.load_shared(bucket) - output_index, 0)
                comparison_count = tl.where(bucket_size > 1, bucket_size, 0)
                for first_key in range(0, tl.max(comparison_count), 2):
                    for i in tl.static_range(2):
                        other_key = tl.load(bucket_keys + first_key + i, comparison_count - first_key > i, key)
                        output_index += (other_key < key).to(tl.int32)
                pointer = sorted_lists + output_index * formats.LIST_ENTRY_WORDS
                warp.store_global2(pointer, packed_box, record_index, exists)
            tl.debug_barrier()
