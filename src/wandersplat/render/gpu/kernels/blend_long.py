"""Blending of the few tiles whose lists are so long that they would stall the GPU, as where a street meets the sky.

A pixel must be blended sequentially, so such a tile is bound by latency. This kernel shortens the sequential part. Each
4 x 4 quadrant of the tile has a program of four warps, which passes batches of its list through four stages:

1. Filter: entries whose box overlaps the quadrant's active pixels become candidates in a ring buffer.
2. Stage: the records of a batch of candidates are loaded, and written to shared memory.
3. Evaluate: the alpha of each staged Gaussian is computed at each pixel, with eight threads per pixel.
4. Accumulate: one thread per pixel and channel blends those alphas, with three instructions per Gaussian.

Thread i has the quadrant's pixel i % 16 and the channel i // 16 % 4. The channels are red, green, blue and depth.
"""

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels import formats, tile, warp
from wandersplat.render.gpu.kernels.bit_packing import overlaps_query, unpack_half2
from wandersplat.render.gpu.kernels.formats import TILE_PIXELS, BlendRecord, ListEntry, TileTask
from wandersplat.render.gpu.kernels.jit import jit_kernel
from wandersplat.render.gpu.kernels.tile import QUADRANT_COUNT, AlphaCoefficients, Point
from wandersplat.render.gpu.kernels.warp import WARP_SIZE
from wandersplat.render.structs import Box

WARP_COUNT = tl.constexpr(4)
THREAD_COUNT = tl.constexpr(WARP_COUNT.value * WARP_SIZE.value)
QUADRANT_PIXELS = tl.constexpr(16)
CHANNEL_COUNT = tl.constexpr(4)
ENTRIES_PER_THREAD = tl.constexpr(8)  # list entries per filtering step
BATCH_SIZE = tl.constexpr(128)
STEP_SIZE = tl.constexpr(32)  # Gaussians per iteration of stages 3 and 4

RING_CAPACITY = tl.constexpr(2048)  # record indices: at least one batch and one filtering step
COEFFICIENT_BYTES = tl.constexpr(32)  # One Gaussian's `AlphaCoefficients`, padded to a multiple of 16 bytes.
ROW_BYTES = tl.constexpr(4 * BATCH_SIZE.value + 16)  # One float per Gaussian. The padding avoids bank conflicts.

# The byte offsets in shared memory, which starts with the ring buffer.
WARP_COUNTS_OFFSET = tl.constexpr(4 * RING_CAPACITY.value)  # The number of candidates that each warp found.
ACTIVE_MASK_OFFSET = tl.constexpr(WARP_COUNTS_OFFSET.value + 16)
COEFFICIENTS_OFFSET = tl.constexpr(ACTIVE_MASK_OFFSET.value + 16)
CHANNELS_OFFSET = tl.constexpr(COEFFICIENTS_OFFSET.value + BATCH_SIZE.value * COEFFICIENT_BYTES.value)  # 4 rows
ALPHAS_OFFSET = tl.constexpr(CHANNELS_OFFSET.value + CHANNEL_COUNT.value * ROW_BYTES.value)  # One row per pixel.
SHARED_BYTES = tl.constexpr(ALPHAS_OFFSET.value + QUADRANT_PIXELS.value * ROW_BYTES.value)


@triton.jit
def _find_active_pixels(shared: tl.tensor, transmittance: tl.tensor) -> tl.tuple:
    """Return whether the quadrant has an active pixel, and the bounding box of those pixels. Synchronises the warps."""
    is_first_thread = tl.arange(0, THREAD_COUNT) == 0
    lane_mask = warp.ballot_sync(transmittance > 0)
    warp.store_shared(shared + ACTIVE_MASK_OFFSET + tl.zeros_like(lane_mask), lane_mask, is_first_thread)
    tl.debug_barrier()  # This is __syncthreads.
    active_mask = warp.load_shared(shared + ACTIVE_MASK_OFFSET) & 0xFFFF
    # Each row is 4 bits. Move each side inwards once for every inactive column or row beside it.
    left = 0
    top = 0
    right = 3
    bottom = 3
    for i in tl.static_range(1, 4):
        left += ((active_mask & (0x1111 * ((1 << i) - 1))) == 0).to(tl.int32)
        right -= ((active_mask & (0x1111 * (16 - (1 << i)))) == 0).to(tl.int32)
        top += ((active_mask & ((1 << (4 * i)) - 1)) == 0).to(tl.int32)
        bottom -= ((active_mask >> (4 * i)) == 0).to(tl.int32)
    return active_mask != 0, Box(left, top, right, bottom)


@triton.jit
def _load_entries(sorted_lists: tl.tensor, list_cursor: tl.tensor, list_end: tl.tensor) -> tl.tuple:
    """Load the entries of one filtering step, of which each warp has a contiguous part."""
    thread = tl.arange(0, THREAD_COUNT)
    index = list_cursor + thread // WARP_SIZE * (WARP_SIZE * ENTRIES_PER_THREAD) + thread % WARP_SIZE
    return tile.load_entries(sorted_lists, index, list_end, ENTRIES_PER_THREAD)


@triton.jit
def _get_ring_address(shared: tl.tensor, position: tl.tensor) -> tl.tensor:
    return shared + (position & (RING_CAPACITY - 1)) * 4


@triton.jit
def _push_candidates(shared: tl.tensor, entries: tl.tuple, query: tl.tensor, ring_tail: tl.tensor) -> tl.tensor:
    """Append the entries whose box overlaps the query to the ring buffer, in order. Return the new tail."""
    thread = tl.arange(0, THREAD_COUNT)
    warp_index = thread // WARP_SIZE
    warp_total = tl.zeros_like(thread)
    offsets = ()
    for i in tl.static_range(ENTRIES_PER_THREAD):
        offset, candidate_count = warp.compact_lanes(overlaps_query(ListEntry(*entries[i]).packed_box, query))
        offsets += (warp_total + offset,)
        warp_total += candidate_count

    # This prefix sum over the warps needs fewer barriers than `tl.cumsum` and `tl.sum`.
    warp.store_shared(shared + WARP_COUNTS_OFFSET + warp_index * 4, warp_total, thread % WARP_SIZE == 0)
    tl.debug_barrier()
    warp_totals = warp.load_shared4(shared + WARP_COUNTS_OFFSET, tl.int32)
    warp_start = ring_tail + tl.zeros_like(thread)
    for i in tl.static_range(WARP_COUNT):
        warp_start += tl.where(warp_index > i, warp_totals[i], 0)
        ring_tail += warp_totals[i]

    for i in tl.static_range(ENTRIES_PER_THREAD):
        entry = ListEntry(*entries[i])
        address = _get_ring_address(shared, warp_start + offsets[i])
        warp.store_shared(address, entry.record_index, overlaps_query(entry.packed_box, query))
    tl.debug_barrier()
    return ring_tail


@triton.jit
def _stage_batch(
    shared: tl.tensor, record: BlendRecord, is_candidate: tl.tensor, origin: Point, IS_ANTIALIASED: tl.constexpr
) -> None:
    """Write the coefficients and the channels of BATCH_SIZE Gaussians to shared memory."""
    index = tl.arange(0, BATCH_SIZE)
    coefficients = tile.compute_coefficients(record, origin, is_candidate, IS_ANTIALIASED)
    address = shared + COEFFICIENTS_OFFSET + index * COEFFICIENT_BYTES
    warp.store_shared4(
        address, coefficients.du_dx, coefficients.u_at_origin, coefficients.dv_dx, coefficients.v_at_origin
    )
    warp.store_shared2(address + 16, coefficients.dv_dy, coefficients.scaled_log2_opacity, True)
    _log2_opacity, red = unpack_half2(record.opacity_red)
    green, blue = unpack_half2(record.green_blue)
    channels = (red, green, blue, record.depth_m)
    for channel in tl.static_range(CHANNEL_COUNT):
        warp.store_shared(shared + CHANNELS_OFFSET + channel * ROW_BYTES + index * 4, channels[channel], True)
    tl.debug_barrier()


@triton.jit
def _blend_batch(
    shared: tl.tensor,
    staged_count: tl.tensor,
    pixel_index: tl.tensor,
    transmittance: tl.tensor,
    channel_sum: tl.tensor,
    IS_ANTIALIASED: tl.constexpr,
    IS_SURFACE: tl.constexpr,
) -> tl.tuple:
    """Blend the staged Gaussians, and return each thread's new transmittance and channel sum."""
    thread = tl.arange(0, THREAD_COUNT)
    x = (pixel_index & 7).to(tl.float32)
    y = (pixel_index >> 3).to(tl.float32)
    alpha_row = shared + ALPHAS_OFFSET + thread % QUADRANT_PIXELS * ROW_BYTES
    for step_start in range(0, staged_count, STEP_SIZE):
        first_gaussian = step_start + thread // QUADRANT_PIXELS * 4
        alphas = ()
        for i in tl.static_range(4):
            address = shared + COEFFICIENTS_OFFSET + (first_gaussian + i) * COEFFICIENT_BYTES
            words = warp.load_shared4(address, tl.float32) + warp.load_shared2(address + 16, tl.float32)
            alphas += (tile.compute_alpha(AlphaCoefficients(*words), x, y, IS_ANTIALIASED),)
        warp.store_shared4(alpha_row + first_gaussian * 4, alphas[0], alphas[1], alphas[2], alphas[3])
    tl.debug_barrier()

    channel_row = shared + CHANNELS_OFFSET + thread // QUADRANT_PIXELS % CHANNEL_COUNT * ROW_BYTES
    for step_start in range(0, staged_count, STEP_SIZE):
        for offset in tl.static_range(0, STEP_SIZE, 4):
            pixel_alphas = warp.load_shared4(alpha_row + (step_start + offset) * 4, tl.float32)
            values = warp.load_shared4(channel_row + (step_start + offset) * 4, tl.float32)
            for i in tl.static_range(4):
                transmittance, weight = tile.attenuate_pixel(transmittance, pixel_alphas[i], IS_ANTIALIASED, IS_SURFACE)
                channel_sum = tl.fma(weight, values[i], channel_sum)
    return transmittance, channel_sum


@jit_kernel
def blend_long_tiles(
    descriptors: tl.tensor,
    counters: tl.tensor,
    long_tile_queue: tl.tensor,
    sorted_lists: tl.tensor,
    blend_records: tl.tensor,
    tile_states: tl.tensor,
    active_masks: tl.tensor,
    width: int,
    height: int,
    macro_shift: int,
    slab_index: int,
    slab_count: int,
    IS_ANTIALIASED: tl.constexpr,
    HAS_RGB: tl.constexpr,
    IS_SURFACE: tl.constexpr,
) -> None:
    """Blend the rest of the lists in `long_tile_queue`, starting from the states that `blend_tiles` saved.

    Grid: (programs,), with WARP_COUNT warps each. Updates `tile_states` and `active_masks`, and writes each finished
    quadrant to the output images.
    """
    shared = warp.allocate_shared(SHARED_BYTES)
    thread = tl.arange(0, THREAD_COUNT)
    task_index = tl.program_id(0)
    task_count = QUADRANT_COUNT * tl.load(counters + formats.LONG_TILE_COUNTER).to(tl.int32)

    while task_index < task_count:
        task_words = long_tile_queue + task_index // QUADRANT_COUNT * formats.TILE_TASK_WORDS
        task = TileTask(*warp.load_global4(task_words, True))
        tile_index, origin, origin_in_macro = tile.locate_tile(task, width, height, macro_shift)
        corner = Point(4 * (task_index & 1), 2 * (task_index & 2))  # The quadrant's top left pixel within the tile.
        corner_in_macro = Point(origin_in_macro.x + corner.x, origin_in_macro.y + corner.y)
        pixel_index = (corner.y + (thread >> 2) % 4) * 8 + corner.x + thread % 4
        transmittance_pointer = tile_states + tile_index * formats.TILE_STATE_WORDS + pixel_index
        channel_pointer = transmittance_pointer + (1 + thread // QUADRANT_PIXELS % CHANNEL_COUNT) * TILE_PIXELS
        transmittance = tl.load(transmittance_pointer)
        channel_sum = tl.load(channel_pointer)
        list_cursor = task.list_start
        entries = _load_entries(sorted_lists, list_cursor, task.list_end)
        is_active, active_box = _find_active_pixels(shared, transmittance)
        ring_tail = 0
        ring_head = 0
        staged_count = 0

        while is_active & ((list_cursor < task.list_end) | (ring_head < ring_tail) | (staged_count > 0)):
            # Filter until the ring buffer holds a full batch.
            query = tile.create_overlap_query(active_box, corner_in_macro)
            while (ring_tail - ring_head < BATCH_SIZE) & (list_cursor < task.list_end):
                list_cursor += THREAD_COUNT * ENTRIES_PER_THREAD
                next_entries = _load_entries(sorted_lists, list_cursor, task.list_end)
                ring_tail = _push_candidates(shared, entries, query, ring_tail)
                entries = next_entries

            # While the records of the next batch are loaded, blend the batch that the previous iteration staged.
            ring_position = ring_head + tl.arange(0, BATCH_SIZE)
            is_candidate = ring_position < ring_tail
            record_index = warp.load_shared(_get_ring_address(shared, ring_position))
            record = tile.load_record(blend_records, record_index, is_candidate)
            transmittance, channel_sum = _blend_batch(
                shared, staged_count, pixel_index, transmittance, channel_sum, IS_ANTIALIASED, IS_SURFACE
            )
            is_active, active_box = _find_active_pixels(shared, transmittance)
            _stage_batch(shared, record, is_candidate, origin, IS_ANTIALIASED)
            staged_count = tl.minimum(ring_tail - ring_head, BATCH_SIZE)
            ring_head += staged_count

        is_pixel_owner = thread < QUADRANT_PIXELS
        tl.store(transmittance_pointer, transmittance, is_pixel_owner)
        tl.store(channel_pointer, channel_sum, thread < QUADRANT_PIXELS * CHANNEL_COUNT)
        mask_pointer = active_masks + tile_index + tl.zeros_like(thread)
        other_pixels = ~(tl.full((), 1, tl.int64) << pixel_index)
        tl.atomic_and(mask_pointer, other_pixels, is_pixel_owner & (transmittance == 0), sem="relaxed")
        tl.debug_barrier()  # Each thread reads all the channels of its pixel next.
        if (slab_index == slab_count - 1) | ~is_active:
            pixel = tile.load_pixel(
                tile_states, tile_index, pixel_index, tl.full((), 1, tl.int1), transmittance, IS_ANTIALIASED
            )
            descriptor = descriptors + task.camera * formats.DESCRIPTOR_WORDS
            tile.write_output_pixel(
                descriptor, origin, pixel_index, pixel, width, height, IS_ANTIALIASED, HAS_RGB, IS_SURFACE
            )
        task_index = formats.dequeue_task(counters + formats.DEQUEUED_LONG_TILE_COUNTER, task_count)
