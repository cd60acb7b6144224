"""A counting sort of a slab's intersections into one list per macro tile, with each list divided into depth bins.

An intersection is a Gaussian and a macro tile that its box overlaps. The sort counts the intersections of each bin
(`count_chunk`), computes the prefix sum (`allocate_lists`), and moves each intersection to its bin
(`scatter_intersections`). Bin 0 of each list stays empty, so that its cursor marks the start of the list.

One Gaussian can cover the whole image, so the lanes of a warp share the intersections of a (camera, cluster) pair
evenly. A pair near the camera can have thousands, and a single warp would stall the GPU. A warp therefore processes at
most `chunk_size` of them, and each further chunk is a work item in `extra_chunks`.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels import formats, warp
from wandersplat.render.gpu.kernels.bit_packing import get_float_bits, pack_box
from wandersplat.render.gpu.kernels.formats import CLUSTER_SIZE, TILE_SIZE, Slab, SortRecord
from wandersplat.render.gpu.kernels.jit import jit_kernel
from wandersplat.render.gpu.kernels.warp import WARP_SIZE


class MacroGrid(NamedTuple):
    """The division of an image into macro tiles and depth bins. Bins are indexed by (camera, row, column, depth)."""

    width: tl.tensor  # pixels
    height: tl.tensor
    macro_shift: tl.tensor  # A macro tile has 2^macro_shift pixels per side.
    bin_count: tl.tensor  # per list


@triton.jit
def _count_macro_tiles(side_px: tl.tensor, macro_shift: tl.tensor) -> tl.tensor:
    """Return the number of macro tiles along one side of the image."""
    return ((side_px - 1) >> macro_shift) + 1


@triton.jit
def _compute_macro_rectangle(x_range: tl.tensor, y_range: tl.tensor, macro_shift: tl.tensor) -> tl.tuple:
    """Return the first column, first row, column count and row count of the macro tiles that a box overlaps."""
    first_column = (x_range & 0xFFFF) >> macro_shift
    first_row = (y_range & 0xFFFF) >> macro_shift
    column_count = (x_range >> (16 + macro_shift)) - first_column + 1
    row_count = (y_range >> (16 + macro_shift)) - first_row + 1
    return first_column, first_row, column_count, row_count


@triton.jit
def _scan_intersections(
    record: SortRecord, is_visible: tl.tensor, camera: tl.tensor, slab: Slab, grid: MacroGrid
) -> tl.tuple:
    """Return the inclusive prefix sum of the lanes' intersection counts, and each lane's bin in macro tile (0, 0)."""
    _column, _row, column_count, row_count = _compute_macro_rectangle(record.x_range, record.y_range, grid.macro_shift)
    depth_offset = (record.depth_bits - get_float_bits(slab.near_m)).to(tl.uint32)
    depth_bin = tl.umulhi(depth_offset, slab.bin_scale).to(tl.int32)
    first_list = (
        camera * _count_macro_tiles(grid.width, grid.macro_shift) * _count_macro_tiles(grid.height, grid.macro_shift)
    )
    lane_ends = tl.cumsum(tl.where(is_visible, column_count * row_count, 0), 0)
    base_bin = first_list * grid.bin_count + depth_bin + 1
    return lane_ends, base_bin


@triton.jit
def _locate_intersection(
    index: tl.tensor, lane_ends: tl.tensor, base_bin: tl.tensor, record: SortRecord, grid: MacroGrid
) -> tl.tuple:
    """Return the lane that owns a pair's intersection `index`, its bin, and its packed box within its macro tile."""
    shift = grid.macro_shift
    # A binary search of the prefix sum, across the lanes.
    owner_lane = tl.zeros((WARP_SIZE,), tl.int32)
    for level in tl.static_range(5):
        probed_end = warp.shuffle_sync(lane_ends, owner_lane + (15 >> level))
        owner_lane += tl.where(probed_end <= index, 16 >> level, 0)

    x_range = warp.shuffle_sync(record.x_range, owner_lane)
    y_range = warp.shuffle_sync(record.y_range, owner_lane)
    first_column, first_row, column_count, row_count = _compute_macro_rectangle(x_range, y_range, shift)
    local_index = index - warp.shuffle_sync(lane_ends, owner_lane) + column_count * row_count
    # Float division is faster than integer division, and exact for these small values.
    local_row = tl.fdiv(local_index + 0.5, column_count.to(tl.float32)).to(tl.int32)
    column = first_column + local_index - local_row * column_count
    row = first_row + local_row

    last_px = (1 << shift) - 1
    packed_box = pack_box(
        tl.maximum((x_range & 0xFFFF) - (column << shift), 0),
        tl.maximum((y_range & 0xFFFF) - (row << shift), 0),
        tl.minimum((x_range >> 16) - (column << shift), last_px),
        tl.minimum((y_range >> 16) - (row << shift), last_px),
    )
    owner_base_bin = warp.shuffle_sync(base_bin, owner_lane)
    macro_tile = row * _count_macro_tiles(grid.width, shift) + column
    return owner_lane, owner_base_bin + macro_tile * grid.bin_count, packed_box


@triton.jit
def _group_lanes_by_bin(bin_index: tl.tensor, exists: tl.tensor) -> tl.tuple:
    """Group lanes for a warp-aggregated atomic. Return the group's lowest lane, this lane's rank, and the size."""
    peers = warp.match_any_sync(tl.where(exists, bin_index, -1))
    peer_rank = warp.count_lower_lanes(peers)
    leader_lane = warp.count_bits(~peers & (peers - 1))  # The number of trailing zeros.
    return leader_lane, peer_rank, warp.count_bits(peers)


@triton.jit
def count_chunk(
    bin_counts: tl.tensor,
    record: SortRecord,
    is_visible: tl.tensor,
    camera: tl.tensor,
    slab: Slab,
    grid: MacroGrid,
    chunk_start: tl.tensor,
    chunk_end: tl.tensor,
) -> tl.tensor:
    """Add a pair's intersections in [chunk_start, chunk_end) to `bin_counts`. Return the pair's total count."""
    lane_ends, base_bin = _scan_intersections(record, is_visible, camera, slab, grid)
    intersection_count = tl.max(lane_ends)
    for first_index in range(chunk_start, tl.minimum(intersection_count, chunk_end), WARP_SIZE):
        index = first_index + tl.arange(0, WARP_SIZE)
        _owner_lane, bin_index, _packed_box = _locate_intersection(index, lane_ends, base_bin, record, grid)
        exists = index < intersection_count
        _leader_lane, peer_rank, peer_count = _group_lanes_by_bin(bin_index, exists)
        warp.reduce_add_global(bin_counts + bin_index, peer_count, exists & (peer_rank == 0))
    return intersection_count


@triton.jit
def enqueue_extra_chunks(
    counters: tl.tensor,
    extra_chunks: tl.tensor,
    pair: tl.tensor,
    intersection_count: tl.tensor,
    chunk_size: tl.tensor,
    extra_chunk_capacity: tl.tensor,
) -> None:
    """Append each chunk of a pair after its first to `extra_chunks`.

    Chunks beyond the capacity are dropped. The counted intersections then already exceed their own capacity, so the
    host renders the batch again.
    """
    if intersection_count > chunk_size:
        chunk_count = (intersection_count - 1) // chunk_size
        queue_start = tl.atomic_add(counters + formats.EXTRA_CHUNK_COUNTER, chunk_count.to(tl.int64), sem="relaxed")
        for first_chunk in range(0, chunk_count, WARP_SIZE):
            chunk = first_chunk + tl.arange(0, WARP_SIZE)
            is_stored = (chunk < chunk_count) & (queue_start + chunk < extra_chunk_capacity)
            pointer = extra_chunks + (queue_start + chunk) * formats.EXTRA_CHUNK_WORDS
            warp.store_global2(pointer, pair + tl.zeros_like(chunk), (chunk + 1) * chunk_size, is_stored)


@jit_kernel
def count_extra_chunks(
    slabs: tl.tensor,
    counters: tl.tensor,
    extra_chunks: tl.tensor,
    pairs: tl.tensor,
    sort_records: tl.tensor,
    bin_counts: tl.tensor,
    width: int,
    height: int,
    macro_shift: int,
    bin_count: int,
    slab_index: int,
    chunk_size: int,
    extra_chunk_capacity: int,
) -> None:
    """Count the intersections that `project_clusters` deferred, with one warp per chunk.

    Grid: (warps,). Reads `extra_chunks`, `pairs` and `sort_records`, and adds to `bin_counts`.
    """
    lane = tl.arange(0, WARP_SIZE)
    grid = MacroGrid(width, height, macro_shift, bin_count)
    chunk_count = tl.minimum(tl.load(counters + formats.EXTRA_CHUNK_COUNTER), extra_chunk_capacity).to(tl.int32)
    for chunk in range(tl.program_id(0), chunk_count, tl.num_programs(0)):
        pair, chunk_start = warp.load_global2(extra_chunks + chunk * formats.EXTRA_CHUNK_WORDS, True)
        camera, visible_lanes = warp.load_global2(pairs + pair * formats.PAIR_WORDS, True)
        record_index = pair * CLUSTER_SIZE + lane
        record = SortRecord(*warp.load_global4(sort_records + record_index * formats.SORT_RECORD_WORDS, True))
        is_visible = ((visible_lanes >> lane) & 1) != 0
        slab = formats.load_slab(slabs, camera, slab_index)
        count_chunk(bin_counts, record, is_visible, camera, slab, grid, chunk_start, chunk_start + chunk_size)


@jit_kernel
def allocate_lists(
    descriptors: tl.tensor,
    counters: tl.tensor,
    bin_counts: tl.tensor,
    bin_cursors: tl.tensor,
    active_masks: tl.tensor,
    tile_queue: tl.tensor,
    width: int,
    height: int,
    slab_index: int,
    slab_count: int,
    BIN_COUNT: tl.constexpr,
    TILES_PER_SIDE: tl.constexpr,
) -> None:
    """Allocate the list of one macro tile, and enqueue its active tiles for blending.

    Grid: (macro tile columns, macro tile rows, cameras). Sets `bin_cursors` to the start of each bin, zeroes
    `bin_counts` for the next slab, and appends to `tile_queue`.
    """
    macro_column = tl.program_id(0)
    macro_row = tl.program_id(1)
    camera = tl.program_id(2)
    if formats.is_padding_camera(descriptors + camera * formats.DESCRIPTOR_WORDS):
        return
    list_index = (camera * tl.num_programs(1) + macro_row) * tl.num_programs(0) + macro_column
    bin_index = list_index * BIN_COUNT + tl.arange(0, BIN_COUNT)
    bin_sizes = tl.load(bin_counts + bin_index)

    local_tile = tl.arange(0, TILES_PER_SIDE * TILES_PER_SIDE)
    tile_column = macro_column * TILES_PER_SIDE + local_tile % TILES_PER_SIDE
    tile_row = macro_row * TILES_PER_SIDE + local_tile // TILES_PER_SIDE
    tile_columns = tl.cdiv(width, TILE_SIZE)
    tile_rows = tl.cdiv(height, TILE_SIZE)
    in_image = (tile_column < tile_columns) & (tile_row < tile_rows)
    mask_pointer = active_masks + (camera * tile_rows + tile_row) * tile_columns + tile_column
    is_active = in_image & (tl.load(mask_pointer, in_image & (slab_index > 0), 1) != 0)

    list_length = tl.sum(bin_sizes)
    list_start = tl.zeros((), tl.int32)
    if list_length > 0:
        counter = counters + formats.INTERSECTION_COUNTER
        list_start = tl.atomic_add(counter, list_length.to(tl.int64), sem="relaxed").to(tl.int32)
        tl.store(bin_cursors + bin_index, list_start + tl.cumsum(bin_sizes, 0) - bin_sizes)
        tl.store(bin_counts + bin_index, 0)

    # Even with an empty list, the first slab must initialise each tile, and the last must write it to the image.
    is_enqueued = (is_active & ((list_length > 0) | (slab_index == 0) | (slab_index == slab_count - 1))).to(tl.int32)
    enqueued_count = tl.sum(is_enqueued)
    if enqueued_count > 0:
        queue_start = tl.atomic_add(counters + formats.TILE_COUNTER, enqueued_count.to(tl.int64), sem="relaxed")
        task_index = queue_start.to(tl.int32) + tl.cumsum(is_enqueued, 0) - 1
        task_words = tile_queue + task_index * formats.TILE_TASK_WORDS
        tile_xy = tile_column | (tile_row << 16)
        warp.store_global4(task_words, camera, tile_xy, list_start, list_start + list_length, is_enqueued)


@triton.jit
def _advance_cursors(bin_cursors: tl.tensor, bin_index: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """Reserve one index per lane in its bin, and return it."""
    leader_lane, peer_rank, peer_count = _group_lanes_by_bin(bin_index, exists)
    group_start = tl.atomic_add(bin_cursors + bin_index, peer_count, exists & (peer_rank == 0), sem="relaxed")
    return warp.shuffle_sync(group_start, leader_lane) + peer_rank


@jit_kernel
def scatter_intersections(
    slabs: tl.tensor,
    counters: tl.tensor,
    extra_chunks: tl.tensor,
    pairs: tl.tensor,
    sort_records: tl.tensor,
    bin_cursors: tl.tensor,
    intersections: tl.tensor,
    intersection_bins: tl.tensor,
    width: int,
    height: int,
    macro_shift: int,
    bin_count: int,
    slab_index: int,
    chunk_size: int,
    pair_capacity: int,
    intersection_capacity: int,
) -> None:
    """Write each intersection to its bin, in no fixed order within the bin. Does nothing if a buffer has overflowed.

    A warp processes one chunk at a time: first the extra chunks, and then the first chunk of each pair.

    Grid: (warps,). Writes `intersections` and `intersection_bins`, and advances `bin_cursors` to the end of each bin.
    """
    lane = tl.arange(0, WARP_SIZE)
    grid = MacroGrid(width, height, macro_shift, bin_count)
    extra_chunk_count = tl.load(counters + formats.EXTRA_CHUNK_COUNTER).to(tl.int32)
    chunk_count = extra_chunk_count + tl.load(counters + formats.PAIR_COUNTER).to(tl.int32)
    first_chunk = tl.program_id(0)
    within_capacity = formats.is_within_capacity(counters, pair_capacity, intersection_capacity)

    for chunk in range(first_chunk, tl.where(within_capacity, chunk_count, 0), tl.num_programs(0)):
        pair = chunk - extra_chunk_count
        chunk_start = 0
        if chunk < extra_chunk_count:
            pair, chunk_start = warp.load_global2(extra_chunks + chunk * formats.EXTRA_CHUNK_WORDS, True)
        camera, visible_lanes = warp.load_global2(pairs + pair * formats.PAIR_WORDS, True)
        if visible_lanes != 0:
            is_visible = ((visible_lanes >> lane) & 1) != 0
            slab = formats.load_slab(slabs, camera, slab_index)
            record_index = pair * CLUSTER_SIZE + lane
            record = SortRecord(*warp.load_global4(sort_records + record_index * formats.SORT_RECORD_WORDS, is_visible))
            lane_ends, base_bin = _scan_intersections(record, is_visible, camera, slab, grid)
            intersection_count = tl.max(lane_ends)
            # The low word of the product whose high word is the depth bin.
            depth_fraction = (record.depth_bits - get_float_bits(slab.near_m)) * get_float_bits(slab.bin_scale)

            chunk_end = tl.minimum(intersection_count, chunk_start + chunk_size)
            for first_index in range(chunk_start, chunk_end, WARP_SIZE):
                index = first_index + lane
                exists = index < intersection_count
                owner_lane, bin_index, packed_box = _locate_intersection(index, lane_ends, base_bin, record, grid)
                output_index = _advance_cursors(bin_cursors, bin_index, exists)
                source_index = warp.shuffle_sync(record.source_index, owner_lane)
                owner_fraction = warp.shuffle_sync(depth_fraction, owner_lane)
                owner_record_index = pair * CLUSTER_SIZE + owner_lane
                pointer = intersections + output_index * formats.INTERSECTION_WORDS
                warp.store_global4(pointer, source_index, owner_fraction, packed_box, owner_record_index, exists)
                tl.store(intersection_bins + output_index, bin_index, exists)
