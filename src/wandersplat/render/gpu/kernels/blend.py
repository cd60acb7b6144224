"""Front-to-back alpha blending of the sorted lists, with one warp per 8 x 8 tile and two pixels per lane.

A lane's upper and lower pixel are in the same column of one quadrant, two rows apart.

A macro tile's list passes through three stages, which are software-pipelined to hide the latency of global memory:

1. Filter: entries whose box overlaps the tile's active pixels become candidates in a ring buffer.
2. Stage: the records of 32 candidates are loaded, tested exactly, and listed for each quadrant that they cover.
3. Blend: every lane reads each Gaussian of its quadrant from shared memory, and blends it into its pixels.
"""

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels import formats, staging, tile, warp
from wandersplat.render.gpu.kernels.bit_packing import overlaps_query
from wandersplat.render.gpu.kernels.formats import LIST_ENTRY_WORDS, ListEntry, TileTask
from wandersplat.render.gpu.kernels.jit import jit_kernel
from wandersplat.render.gpu.kernels.tile import Pixel, Point
from wandersplat.render.gpu.kernels.warp import WARP_SIZE
from wandersplat.render.structs import Box

# Shared memory holds the ring buffer of `ListEntry`s, and then the staging buffer of 32 Gaussians.
RING_CAPACITY = tl.constexpr(256)
RING_ENTRY_BYTES = tl.constexpr(4 * LIST_ENTRY_WORDS.value)
STAGING_OFFSET = tl.constexpr(RING_CAPACITY.value * RING_ENTRY_BYTES.value)

ENTRIES_PER_LANE = tl.constexpr(4)  # list entries per filtering step
UNROLL_FACTOR = tl.constexpr(4)  # addresses in one vector load
LOWER_PIXEL_OFFSET = tl.constexpr(16)
ENTRIES_PER_CANDIDATE_COST = tl.constexpr(16)  # Filtering this many entries takes about as long as one candidate.


@triton.jit
def _get_upper_pixel_index() -> tl.tensor:
    """Return the index of each lane's upper pixel, which is in row 0, 1, 4 or 5."""
    lane = tl.arange(0, WARP_SIZE)
    return lane + (lane & LOWER_PIXEL_OFFSET)


@triton.jit
def _find_active_pixels(upper_pixel: Pixel, lower_pixel: Pixel) -> tl.tuple:
    """Return the tile's active mask, and the bounding box of its active pixels, whose right is -1 if there are none."""
    x = tl.arange(0, WARP_SIZE) & 7
    y = _get_upper_pixel_index() >> 3
    is_upper_active = upper_pixel.transmittance > 0
    is_lower_active = lower_pixel.transmittance > 0
    upper_lanes = warp.ballot_sync(is_upper_active).to(tl.uint32)
    lower_lanes = warp.ballot_sync(is_lower_active).to(tl.uint32)
    top_half_mask = (upper_lanes & 0xFFFF) | (lower_lanes << 16)
    bottom_half_mask = (upper_lanes >> 16) | (lower_lanes & 0xFFFF0000)
    active_mask = top_half_mask.to(tl.int64) | (bottom_half_mask.to(tl.int64) << 32)
    is_either_active = is_upper_active | is_lower_active
    active_box = Box(
        left=tl.min(tl.where(is_either_active, x, 7)),
        right=tl.max(tl.where(is_either_active, x, -1)),
        top=tl.min(tl.where(is_upper_active, y, tl.where(is_lower_active, y + 2, 7))),
        bottom=tl.max(tl.where(is_lower_active, y + 2, tl.where(is_upper_active, y, 0))),
    )
    return active_mask, active_box


@triton.jit
def _get_ring_address(ring: tl.tensor, position: tl.tensor) -> tl.tensor:
    return ring + (position & (RING_CAPACITY - 1)) * RING_ENTRY_BYTES


@triton.jit
def _push_candidates(ring: tl.tensor, entries: tl.tuple, query: tl.tensor, ring_tail: tl.tensor) -> tl.tensor:
    """Append the entries whose box overlaps the query to the ring buffer, in order. Return the new tail."""
    lane_tail = ring_tail + tl.zeros((WARP_SIZE,), tl.int32)
    for i in tl.static_range(ENTRIES_PER_LANE):
        entry = ListEntry(*entries[i])
        is_candidate = overlaps_query(entry.packed_box, query)
        offset, candidate_count = warp.compact_lanes(is_candidate)
        address = _get_ring_address(ring, lane_tail + offset)
        warp.store_shared2(address, entry.packed_box, entry.record_index, is_candidate)
        lane_tail += candidate_count
    return tl.max(lane_tail)


@triton.jit
def _blend_pixel(
    pixel: Pixel, alpha: tl.tensor, channels: tl.tuple, IS_ANTIALIASED: tl.constexpr, IS_SURFACE: tl.constexpr
) -> Pixel:
    """Return the pixel after a Gaussian has been blended behind its previous content."""
    red, green, blue, depth_m = channels
    transmittance, weight = tile.attenuate_pixel(pixel.transmittance, alpha, IS_ANTIALIASED, IS_SURFACE)
    return Pixel(
        transmittance=transmittance,
        red=tl.fma(weight, red, pixel.red),
        green=tl.fma(weight, green, pixel.green),
        blue=tl.fma(weight, blue, pixel.blue),
        depth_m=tl.fma(weight, depth_m, pixel.depth_m),
    )


@triton.jit
def _blend_list(
    ring: tl.tensor,
    sorted_lists: tl.tensor,
    blend_records: tl.tensor,
    task: TileTask,
    origin: Point,
    origin_in_macro: Point,
    max_candidates: tl.tensor,
    upper_pixel: Pixel,
    lower_pixel: Pixel,
    IS_ANTIALIASED: tl.constexpr,
    HAS_RGB: tl.constexpr,
    IS_SURFACE: tl.constexpr,
) -> tl.tuple:
    """Blend a task's list until it ends, no pixel is active, or the work exceeds that of `max_candidates` candidates.

    Entries and records are each loaded one iteration before they are used.

    Returns:
        The two pixels, the tile's active mask, and the index of the first list entry that was not processed.
    """
    lane = tl.arange(0, WARP_SIZE)
    list_cursor = task.list_start
    x = (lane & 7).to(tl.float32)
    upper_y = (_get_upper_pixel_index() >> 3).to(tl.float32)
    lower_y = upper_y + 2.0
    entries = tile.load_entries(sorted_lists, list_cursor + lane, task.list_end, ENTRIES_PER_LANE)
    staging_buffer = ring + STAGING_OFFSET
    quadrant_list = staging.get_quadrant_list(staging_buffer, _get_upper_pixel_index())
    active_mask, active_box = _find_active_pixels(upper_pixel, lower_pixel)
    ring_tail = 0
    ring_head = 0
    staged_count = 0
    list_limit = task.list_end

    while (active_box.right >= 0) & ((list_cursor < list_limit) | (ring_head < ring_tail) | (staged_count > 0)):
        # Filter until the ring buffer holds a candidate for every lane.
        query = tile.create_overlap_query(active_box, origin_in_macro)
        while (ring_tail - ring_head < WARP_SIZE) & (list_cursor < list_limit):
            ring_tail = _push_candidates(ring, entries, query, ring_tail)
            list_cursor += WARP_SIZE * ENTRIES_PER_LANE
            entries = tile.load_entries(sorted_lists, list_cursor + lane, task.list_end, ENTRIES_PER_LANE)
            cost = ring_tail + (list_cursor - task.list_start) // ENTRIES_PER_CANDIDATE_COST
            list_limit = tl.where(cost > max_candidates, list_cursor, task.list_end)
        warp.sync_warp()

        # Start loading the records of the next candidates.
        ring_position = ring_head + lane
        packed_box, record_index = warp.load_shared2(_get_ring_address(ring, ring_position), tl.int32)
        is_candidate = ring_position < ring_tail
        record = tile.load_record(blend_records, record_index, is_candidate)
        has_candidates = ring_head < ring_tail
        ring_head = tl.minimum(ring_head + WARP_SIZE, ring_tail)

        # While those loads are in flight, blend the Gaussians that the previous iteration staged.
        if staged_count > 0:
            for position in range(0, staged_count, UNROLL_FACTOR):
                addresses = warp.load_shared4(quadrant_list + position * staging.ADDRESS_BYTES, tl.int32)
                for i in tl.static_range(UNROLL_FACTOR):
                    coefficients, channels = staging.load_gaussian(addresses[i], HAS_RGB)
                    upper_alpha = tile.compute_alpha(coefficients, x, upper_y, IS_ANTIALIASED)
                    upper_pixel = _blend_pixel(upper_pixel, upper_alpha, channels, IS_ANTIALIASED, IS_SURFACE)
                    lower_alpha = tile.compute_alpha(coefficients, x, lower_y, IS_ANTIALIASED)
                    lower_pixel = _blend_pixel(lower_pixel, lower_alpha, channels, IS_ANTIALIASED, IS_SURFACE)
            active_mask, active_box = _find_active_pixels(upper_pixel, lower_pixel)
        warp.sync_warp()

        # Stage the loaded Gaussians that intersect the pixels that are still active.
        staged_count = 0
        if has_candidates & (active_box.right >= 0):
            staged_count = staging.stage_gaussians(
                staging_buffer,
                record,
                packed_box,
                is_candidate,
                origin,
                origin_in_macro,
                active_mask,
                active_box,
                IS_ANTIALIASED,
                HAS_RGB,
            )
    return upper_pixel, lower_pixel, active_mask, list_cursor


@jit_kernel
def blend_tiles(
    descriptors: tl.tensor,
    counters: tl.tensor,
    tile_queue: tl.tensor,
    long_tile_queue: tl.tensor,
    sorted_lists: tl.tensor,
    blend_records: tl.tensor,
    tile_states: tl.tensor,
    active_masks: tl.tensor,
    host_required_capacity: tl.tensor,
    width: int,
    height: int,
    macro_shift: int,
    max_candidates: int,
    slab_index: int,
    slab_count: int,
    pair_capacity: int,
    intersection_capacity: int,
    IS_ANTIALIASED: tl.constexpr,
    HAS_RGB: tl.constexpr,
    IS_SURFACE: tl.constexpr,
) -> None:
    """Blend one slab into the tiles of `tile_queue`, with persistent warps that dequeue until it is empty.

    A finished tile is written to the output images, and any other to `tile_states`. A tile that exceeds
    `max_candidates` is appended to `long_tile_queue`. If a buffer has overflowed, this kernel only writes the slab's
    pair and intersection counts to `host_required_capacity`.

    Grid: (warps,). Also updates `active_masks`.
    """
    ring = warp.allocate_shared(STAGING_OFFSET + staging.BUFFER_BYTES)
    lane = tl.arange(0, WARP_SIZE)
    upper_index = _get_upper_pixel_index()
    lower_index = upper_index + LOWER_PIXEL_OFFSET
    task_index = tl.program_id(0)
    task_count = tl.load(counters + formats.TILE_COUNTER).to(tl.int32)
    if not formats.is_within_capacity(counters, pair_capacity, intersection_capacity):
        host_pointer = host_required_capacity + slab_index * 2 + lane
        required_count = tl.load(counters + formats.PAIR_COUNTER + lane % 2)
        tl.store(host_pointer, required_count, (lane < 2) & (task_index == 0))
        return

    while task_index < task_count:
        task = TileTask(*warp.load_global4(tile_queue + task_index * formats.TILE_TASK_WORDS, True))
        tile_index, origin, origin_in_macro = tile.locate_tile(task, width, height, macro_shift)
        # In the first slab, pixels start with transmittance 1, or with 0 if they lie outside the image.
        upper_in_image = tile.is_in_image(origin, upper_index, width, height)
        has_state = slab_index > 0
        upper_pixel = tile.load_pixel(
            tile_states, tile_index, upper_index, has_state, upper_in_image.to(tl.float32), IS_ANTIALIASED
        )
        lower_in_image = tile.is_in_image(origin, lower_index, width, height)
        lower_pixel = tile.load_pixel(
            tile_states, tile_index, lower_index, has_state, lower_in_image.to(tl.float32), IS_ANTIALIASED
        )

        upper_pixel, lower_pixel, active_mask, list_cursor = _blend_list(
            ring,
            sorted_lists,
            blend_records,
            task,
            origin,
            origin_in_macro,
            max_candidates,
            upper_pixel,
            lower_pixel,
            IS_ANTIALIASED,
            HAS_RGB,
            IS_SURFACE,
        )
        tl.store(active_masks + tile_index + lane, active_mask, lane == 0)
        is_active = tl.max((active_mask != 0).to(tl.int32)) != 0
        has_remaining_entries = list_cursor < task.list_end
        if is_active & has_remaining_entries:
            long_task_index = tl.atomic_add(counters + formats.LONG_TILE_COUNTER, 1, sem="relaxed")
            task_words = long_tile_queue + long_task_index * formats.TILE_TASK_WORDS + tl.zeros_like(lane)
            warp.store_global4(task_words, task.camera, task.tile_xy, list_cursor, task.list_end, lane == 0)

        if is_active & (has_remaining_entries | (slab_index < slab_count - 1)):
            tile.store_pixel(tile_states, tile_index, upper_index, upper_pixel, HAS_RGB)
            tile.store_pixel(tile_states, tile_index, lower_index, lower_pixel, HAS_RGB)
        else:
            descriptor = descriptors + task.camera * formats.DESCRIPTOR_WORDS
            tile.write_output_pixel(
                descriptor, origin, upper_index, upper_pixel, width, height, IS_ANTIALIASED, HAS_RGB, IS_SURFACE
            )
            tile.write_output_pixel(
                descriptor, origin, lower_index, lower_pixel, width, height, IS_ANTIALIASED, HAS_RGB, IS_SURFACE
            )
        task_index = formats.dequeue_task(counters + formats.DEQUEUED_TILE_COUNTER, task_count)
