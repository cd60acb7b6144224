"""Occlusion culling against each camera's summed-area table (SAT) of the cells that contain an active pixel.

A cell is a square of 2^cell_shift pixels per side: part of a tile in a small image, and several tiles in a large one.
"""

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels.formats import TILE_SIZE
from wandersplat.render.gpu.kernels.jit import jit_kernel
from wandersplat.render.structs import Box

CELL_ROWS = tl.constexpr(64)
CELL_COLUMNS = tl.constexpr(128)
SAT_ROW_STRIDE = tl.constexpr(CELL_COLUMNS.value + 1)  # The first row and the first column stay zero.
SAT_SIZE = tl.constexpr((CELL_ROWS.value + 1) * SAT_ROW_STRIDE.value)


@jit_kernel
def build_active_sat(
    active_masks: tl.tensor,
    active_sat: tl.tensor,
    width: int,
    height: int,
    cell_shift: int,
) -> None:
    """Build the summed-area tables from the tiles' active masks.

    Grid: (cameras,). Reads `active_masks`, and writes `active_sat`.
    """
    camera = tl.program_id(0)
    cell_row = tl.arange(0, CELL_ROWS)[:, None]
    cell_column = tl.arange(0, CELL_COLUMNS)[None, :]
    cell_x = cell_column << cell_shift
    cell_y = cell_row << cell_shift
    tile_columns = tl.cdiv(width, TILE_SIZE)
    tile_rows = tl.cdiv(height, TILE_SIZE)

    # The bits of a tile's mask that belong to the cell: a square, shifted to the cell's position in the tile.
    side_px = tl.minimum(1 << cell_shift, TILE_SIZE).to(tl.int64)
    row_mask = (1 << side_px) - 1
    square_mask = row_mask * (0x0101010101010101 >> (64 - 8 * side_px))
    cell_mask = square_mask << ((cell_y & 7) * 8 + (cell_x & 7))

    is_active = tl.zeros((CELL_ROWS, CELL_COLUMNS), tl.int1)
    for offset_y in range(0, 1 << cell_shift, TILE_SIZE):
        for offset_x in range(0, 1 << cell_shift, TILE_SIZE):
            y = cell_y + offset_y
            row_start = (camera * tile_rows + (y >> 3)) * tile_columns
            x = cell_x + offset_x
            tile_index = row_start + (x >> 3)
            is_active |= (tl.load(active_masks + tile_index, (x < width) & (y < height), 0) & cell_mask) != 0

    prefix_sums = tl.cumsum(tl.cumsum(is_active.to(tl.int32), 0), 1)
    sat = active_sat + camera * SAT_SIZE
    tl.store(sat + (cell_row + 1) * SAT_ROW_STRIDE + cell_column + 1, prefix_sums.to(tl.int16))


@triton.jit
def is_box_visible(
    mask: tl.tensor, box: Box, active_sat: tl.tensor, camera: tl.tensor, slab_index: tl.tensor, cell_shift: tl.tensor
) -> tl.tensor:
    """Return the lanes of `mask` whose box is not empty (frustum culling) and has an active cell (occlusion culling).

    The first slab has no table, because every pixel is still active.
    """
    is_visible = mask & (box.left <= box.right) & (box.top <= box.bottom)
    if slab_index > 0:
        sat = active_sat + camera * SAT_SIZE
        left = box.left.to(tl.int32) >> cell_shift
        right = (box.right.to(tl.int32) >> cell_shift) + 1
        top = (box.top.to(tl.int32) >> cell_shift) * SAT_ROW_STRIDE
        bottom = ((box.bottom.to(tl.int32) >> cell_shift) + 1) * SAT_ROW_STRIDE
        added_corners = tl.load(sat + (bottom + right), is_visible, 0) + tl.load(sat + (top + left), is_visible, 0)
        subtracted_corners = tl.load(sat + (bottom + left), is_visible, 0) + tl.load(sat + (top + right), is_visible, 0)
        is_visible = added_corners > subtracted_corners
    return is_visible
