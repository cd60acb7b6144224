"""The partitioning of a batch into branches, slabs, macro tiles and bins, which affects speed but never a pixel."""

import math
from functools import lru_cache
from typing import NamedTuple

from wandersplat.render.gpu.kernels import formats, occlusion

MAX_BRANCHES = 4
UNLIMITED_CHUNK_SIZE = 2**30
FINE_CUT_PIXEL_COUNT = 480 * 360  # Above this image size, the cut is assumed to stop growing.


class Layout(NamedTuple):
    """The launch parameters of one batch. Batches with equal layouts replay the same CUDA graph.

    Attributes:
        width: Image width in pixels.
        height: Image height in pixels.
        is_antialiased: Whether the render mode is `antialiased`.
        has_rgb: Whether RGB is rendered in addition to depth.
        is_surface: Whether the surface is rendered. It uses the channels of RGB.
        part_count: One more than the number of instances per camera.
        branch_count: Parts of the batch that run on parallel streams, so that fewer SMs are idle.
        cameras_per_branch: A power of two, which includes padding cameras.
        group_capacity: An upper bound on the number of groups in all the parts of a camera.
        macro_shift: A macro tile, which has one sorted list, is 2^macro_shift pixels per side: 8 to 128.
        bin_count: Depth bins per list: a power of two, at least 64.
        slab_count: Depth slabs per camera.
        first_slab_group_count: The number of groups in the frustum that the first slab should contain.
        slab_growth: The factor by which the cumulative number of groups grows with each slab.
        chunk_size: The maximum number of one pair's intersections that one warp processes: a multiple of 64.
        max_candidates: The number of candidates after which a tile moves to `blend_long_tiles`.
        sort_block_size: Intersections that a program of `sort_bins` processes at a time: at most 1,024.
    """

    width: int
    height: int
    is_antialiased: bool
    has_rgb: bool
    is_surface: bool
    part_count: int
    branch_count: int
    cameras_per_branch: int
    group_capacity: int
    macro_shift: int
    bin_count: int
    slab_count: int
    first_slab_group_count: int
    slab_growth: float
    chunk_size: int
    max_candidates: int
    sort_block_size: int = 512

    @property
    def macro_grid_shape(self) -> tuple[int, int]:
        """The columns and rows of macro tiles in an image."""
        macro_size_px = 1 << self.macro_shift
        return math.ceil(self.width / macro_size_px), math.ceil(self.height / macro_size_px)

    @property
    def tiles_per_branch(self) -> int:
        """The number of tiles in all the images of a branch."""
        tile_size_px = formats.TILE_SIZE.value
        return self.cameras_per_branch * math.ceil(self.width / tile_size_px) * math.ceil(self.height / tile_size_px)

    @property
    def bins_per_branch(self) -> int:
        """The number of depth bins in all the lists of a branch."""
        return self.cameras_per_branch * math.prod(self.macro_grid_shape) * self.bin_count

    @property
    def cell_shift(self) -> int:
        """The log2 of the smallest cell size in pixels at which the summed-area table covers the image."""
        column_ratio = (self.width - 1) // occlusion.CELL_COLUMNS.value
        row_ratio = (self.height - 1) // occlusion.CELL_ROWS.value
        return max(column_ratio, row_ratio).bit_length()


@lru_cache(maxsize=256)
def choose_layout(
    width: int,
    height: int,
    camera_count: int,
    max_group_count: int,
    is_antialiased: bool,
    has_rgb: bool,
    is_surface: bool = False,
    part_count: int = 1,
) -> Layout:
    """Select the layout of a batch, by empirical rules.

    Args:
        width: Image width in pixels.
        height: Image height in pixels.
        camera_count: The batch size, padded to a power of two.
        max_group_count: The number of groups in the largest scene of the pool, plus those of a camera's instances.
        is_antialiased: Whether the render mode is `antialiased`.
        has_rgb: Whether RGB is rendered in addition to depth.
        is_surface: Whether the surface is rendered.
        part_count: One more than the number of instances per camera.
    """
    # Aim for 170 macro tiles per image, each of 32 to 128 pixels per side.
    pixel_count = width * height
    macro_shift = min(max(round(math.log2(pixel_count / 170) / 2), 5), 7)
    pixels_per_macro_tile = 1 << (2 * macro_shift)
    has_few_lists = pixel_count < 32 * pixels_per_macro_tile

    # Each slab costs a fixed number of launches, and saves work in proportion to the number of cameras.
    if camera_count >= 16:
        first_slab_group_count = 128 if is_antialiased else 96
        slab_growth = 2.0
    elif camera_count >= 4:
        first_slab_group_count = 128
        slab_growth = 3.0
    else:
        first_slab_group_count = 384
        slab_growth = 6.0
    groups_in_frustum = max_group_count / 3  # an estimate
    if is_antialiased:
        # The cut contains only some of the groups, and fewer in a smaller image.
        groups_in_frustum *= 0.75 * min(pixel_count / FINE_CUT_PIXEL_COUNT, 1) ** 0.15
    total_growth = max(groups_in_frustum / first_slab_group_count, 1)
    slab_count = min(int(1.8 + math.log(total_growth, slab_growth)), formats.MAX_SLABS.value)

    if camera_count < 4:
        bin_count = 2048
    elif is_antialiased and pixel_count <= FINE_CUT_PIXEL_COUNT:
        bin_count = 128 if has_few_lists else 64
    elif has_few_lists:
        bin_count = 1024
    else:
        bin_count = 256

    # `blend_long_tiles` has a lower latency than `blend_tiles`, but also a lower throughput.
    if camera_count < 16 and camera_count * pixel_count < 1_500_000:
        max_candidates = 512
    elif is_antialiased or camera_count < 16:
        max_candidates = 2048
    else:
        max_candidates = 1024

    branch_count = min(max(camera_count // 8, 1), MAX_BRANCHES)
    return Layout(
        width=width,
        height=height,
        is_antialiased=is_antialiased,
        has_rgb=has_rgb,
        is_surface=is_surface,
        part_count=part_count,
        branch_count=branch_count,
        cameras_per_branch=camera_count // branch_count,
        group_capacity=1 << max_group_count.bit_length(),  # Scenes of similar size then share a CUDA graph.
        macro_shift=macro_shift,
        bin_count=bin_count,
        slab_count=slab_count,
        first_slab_group_count=first_slab_group_count,
        slab_growth=slab_growth,
        chunk_size=128 if camera_count < 16 or has_few_lists else UNLIMITED_CHUNK_SIZE,
        max_candidates=max_candidates,
    )
