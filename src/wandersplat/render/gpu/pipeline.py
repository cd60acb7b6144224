"""The sequence of kernel launches that renders one branch of a batch.

`plan_slabs` divides each camera's frustum into depth slabs. These stages then run for each slab, nearest first:

| Kernel | Reads | Writes |
|---|---|---|
| `build_active_sat` | `active_masks` | `active_sat` |
| `select_clusters` | groups, clusters, `active_sat` | `visible_clusters` |
| `project_clusters` | `visible_clusters`, Gaussians | `pairs`, `blend_records`, `sort_records`, `bin_counts` |
| `count_extra_chunks` | `extra_chunks`, `sort_records` | `bin_counts` |
| `allocate_lists` | `bin_counts`, `active_masks` | `bin_cursors`, `tile_queue` |
| `scatter_intersections` | `pairs`, `sort_records`, `bin_cursors` | `intersections`, `intersection_bins` |
| `sort_bins` | `intersections`, `intersection_bins` | `sorted_lists` |
| `blend_tiles` | `tile_queue`, `sorted_lists`, `blend_records` | images, `tile_states`, `active_masks` |
| `blend_long_tiles` | `long_tile_queue`, `sorted_lists`, `blend_records` | the same |

Every count stays on the GPU, and the grids depend only on the layout, so the sequence can be captured as a CUDA graph.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from wandersplat.render.gpu.kernels import binning, blend, blend_long, formats, occlusion, project, rank, select
from wandersplat.render.gpu.layout import UNLIMITED_CHUNK_SIZE, Layout
from wandersplat.render.gpu.workspace import BufferCapacity

# The pixels and the speed depend on fused multiply-adds, which Triton 3.10 no longer generates by default.
_DEFAULT_OPTIONS = {"num_warps": 1, "enable_fp_fusion": True}


class KernelLaunch(NamedTuple):
    """A Triton kernel with its grid, its arguments by name, and its compiler options."""

    kernel: Any
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    options: dict[str, int]

    def launch_kernel(self) -> None:
        """Enqueue the kernel on the current stream."""
        self.kernel[self.grid](**self.arguments, **self.options)


def iter_kernel_launches(
    layout: Layout, capacity: BufferCapacity, buffers: dict[str, torch.Tensor], warp_count: int
) -> Iterator[KernelLaunch]:
    """Yield the launches of one branch, in order. Each kernel's arguments are looked up by their names.

    Args:
        layout: The partitioning of the batch.
        capacity: The capacity for which the buffers were reserved.
        buffers: The branch's workspace buffers, and the pinned `host_descriptors` and `host_required_capacity`.
        warp_count: The number of one-warp programs that the GPU can run concurrently.
    """
    arguments: dict[str, Any] = {
        **buffers,
        **layout._asdict(),
        "cell_shift": layout.cell_shift,
        "pair_capacity": capacity.pairs,
        "intersection_capacity": capacity.intersections,
        "extra_chunk_capacity": capacity.compute_extra_chunk_capacity(layout),
        "BLOCK_SIZE": layout.sort_block_size,
        "IS_ANTIALIASED": layout.is_antialiased,
        "HAS_RGB": layout.has_rgb,
        "IS_SURFACE": layout.is_surface,
        "BIN_COUNT": layout.bin_count,
        "TILES_PER_SIDE": (1 << layout.macro_shift) // formats.TILE_SIZE.value,
    }

    def bind_kernel(kernel: Any, *grid: int, **options: int) -> KernelLaunch:
        kernel_arguments = {name: arguments[name] for name in kernel.arg_names}
        return KernelLaunch(kernel, grid, kernel_arguments, _DEFAULT_OPTIONS | options)

    camera_count = layout.cameras_per_branch
    select_warps_per_camera = max(min(warp_count // camera_count, warp_count // 4), 1)
    warps_per_list = max(layout.bin_count // 512, 1)
    sort_program_count = max(256 * warp_count // layout.sort_block_size, 1)
    long_program_count = max(warp_count // blend_long.WARP_COUNT.value, 1)

    yield bind_kernel(select.plan_slabs, camera_count, num_warps=16)
    for slab_index in range(layout.slab_count):
        arguments["slab_index"] = slab_index
        arguments["counters"] = buffers["all_counters"][slab_index * formats.COUNTERS_PER_SLAB.value :]
        if slab_index > 0:
            yield bind_kernel(occlusion.build_active_sat, camera_count, num_warps=16)
        yield bind_kernel(select.select_clusters, select_warps_per_camera, camera_count, layout.part_count)
        yield bind_kernel(project.project_clusters, 2 * warp_count, maxnreg=64)
        if layout.chunk_size < UNLIMITED_CHUNK_SIZE:
            yield bind_kernel(binning.count_extra_chunks, warp_count // 2 + 1)
        yield bind_kernel(binning.allocate_lists, *layout.macro_grid_shape, camera_count, num_warps=warps_per_list)
        yield bind_kernel(binning.scatter_intersections, warp_count)
        yield bind_kernel(rank.sort_bins, sort_program_count, num_warps=layout.sort_block_size // 128)
        yield bind_kernel(blend.blend_tiles, min(warp_count, layout.tiles_per_branch), maxnreg=64)
        yield bind_kernel(
            blend_long.blend_long_tiles,
            long_program_count,
            num_warps=blend_long.WARP_COUNT.value,
            maxnreg=64,
        )
