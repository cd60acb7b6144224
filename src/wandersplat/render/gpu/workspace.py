"""The kernels' working buffers. Each branch has its own set, which all layouts share and which grows on demand."""

from typing import NamedTuple

import torch

from wandersplat.render.gpu.kernels import formats, occlusion
from wandersplat.render.gpu.layout import Layout


class BufferCapacity(NamedTuple):
    """The number of items that one slab may produce, over all the cameras of a branch."""

    pairs: int  # (camera, visible cluster)
    intersections: int  # (visible Gaussian, macro tile)

    def compute_extra_chunk_capacity(self, layout: Layout) -> int:
        """Return a capacity that suffices whenever the intersections fit: each extra chunk follows a full chunk."""
        return self.intersections // layout.chunk_size + 1


MAX_CAPACITY = BufferCapacity(pairs=2**23 - 1, intersections=2**29 - 256)  # The kernels use 32-bit offsets.


class BufferSpec(NamedTuple):
    """The minimum length and the element type of a flat buffer."""

    length: int
    dtype: torch.dtype
    zero_initialized: bool = False  # The kernels keep such a buffer valid from one batch to the next.

    @property
    def size_bytes(self) -> int:
        """The memory that the buffer needs."""
        return self.length * self.dtype.itemsize


def _compute_buffer_specs(layout: Layout, capacity: BufferCapacity) -> dict[str, BufferSpec]:
    """Return the buffers of one branch by name. `kernels.formats` defines their records."""
    max_slabs = formats.MAX_SLABS.value
    camera_count = layout.cameras_per_branch
    cluster_capacity = layout.group_capacity * formats.CLUSTERS_PER_GROUP.value
    tile_count = layout.tiles_per_branch
    record_capacity = capacity.pairs * formats.CLUSTER_SIZE.value
    extra_chunk_capacity = capacity.compute_extra_chunk_capacity(layout)
    return {
        # Per slab.
        "all_counters": BufferSpec(max_slabs * formats.COUNTERS_PER_SLAB.value, torch.int64),
        "visible_cluster_counts": BufferSpec(max_slabs * formats.MAX_CAMERAS.value, torch.int32),
        # Per camera.
        "visible_clusters": BufferSpec(camera_count * cluster_capacity, torch.int32),
        "descriptors": BufferSpec(layout.part_count * camera_count * formats.DESCRIPTOR_WORDS.value, torch.float32),
        "slabs": BufferSpec(camera_count * max_slabs * formats.SLAB_WORDS.value, torch.float32),
        "active_sat": BufferSpec(camera_count * occlusion.SAT_SIZE.value, torch.int16, zero_initialized=True),
        # Per depth bin of each macro tile.
        "bin_counts": BufferSpec(layout.bins_per_branch, torch.int32, zero_initialized=True),
        "bin_cursors": BufferSpec(layout.bins_per_branch, torch.int32),
        # Per tile.
        "active_masks": BufferSpec(tile_count, torch.int64),
        "tile_queue": BufferSpec(tile_count * formats.TILE_TASK_WORDS.value, torch.int32),
        "long_tile_queue": BufferSpec(tile_count * formats.TILE_TASK_WORDS.value, torch.int32),
        "tile_states": BufferSpec(tile_count * formats.TILE_STATE_WORDS.value, torch.float32),
        # Per pair, per extra chunk, and per Gaussian of each pair.
        "pairs": BufferSpec(capacity.pairs * formats.PAIR_WORDS.value, torch.int32),
        "extra_chunks": BufferSpec(extra_chunk_capacity * formats.EXTRA_CHUNK_WORDS.value, torch.int32),
        "blend_records": BufferSpec(record_capacity * formats.BLEND_RECORD_WORDS.value, torch.float32),
        "sort_records": BufferSpec(record_capacity * formats.SORT_RECORD_WORDS.value, torch.int32),
        # Per intersection.
        "sort_keys": BufferSpec(capacity.intersections, torch.int64),
        "intersections": BufferSpec(capacity.intersections * formats.INTERSECTION_WORDS.value, torch.int32),
        "intersection_bins": BufferSpec(capacity.intersections, torch.int32),
        "sorted_lists": BufferSpec(capacity.intersections * formats.LIST_ENTRY_WORDS.value, torch.int32),
    }


def compute_workspace_bytes(layout: Layout, capacity: BufferCapacity) -> int:
    """Return the total size of the buffers of all branches."""
    return layout.branch_count * sum(spec.size_bytes for spec in _compute_buffer_specs(layout, capacity).values())


class Workspace:
    """Owns the working buffers on `device`, and frees oversized ones to stay within `budget_bytes`."""

    def __init__(self, device: torch.device, budget_bytes: int) -> None:
        self._device = device
        self._budget_bytes = budget_bytes
        self._buffers: dict[tuple[int, str], torch.Tensor] = {}  # by branch and name

    def get_buffers(self, branch: int) -> dict[str, torch.Tensor]:
        """Return one branch's buffers by name."""
        return {name: buffer for (buffer_branch, name), buffer in self._buffers.items() if buffer_branch == branch}

    def release_buffers(self) -> None:
        """Free all buffers."""
        self._buffers.clear()

    def reserve_buffers(self, layout: Layout, capacity: BufferCapacity) -> bool:
        """Allocate each buffer that is missing or too small.

        Returns:
            Whether any buffer was allocated, which invalidates the addresses in captured CUDA graphs.

        Raises:
            torch.OutOfMemoryError: If the device has too little free memory.
        """
        branch_specs = _compute_buffer_specs(layout, capacity)
        specs = {(branch, name): spec for branch in range(layout.branch_count) for name, spec in branch_specs.items()}
        undersized_keys = [key for key, spec in specs.items() if len(self._buffers.get(key, ())) < spec.length]
        for key in undersized_keys:
            self._buffers.pop(key, None)

        added_bytes = sum(specs[key].size_bytes for key in undersized_keys)
        retained_bytes = sum(buffer.nbytes for buffer in self._buffers.values())
        if undersized_keys and added_bytes + retained_bytes > self._budget_bytes:
            self.release_buffers()  # Other layouts may have left buffers that are larger than this one needs.

        for key, spec in specs.items():
            if key not in self._buffers:
                allocate = torch.zeros if spec.zero_initialized else torch.empty
                self._buffers[key] = allocate(spec.length, dtype=spec.dtype, device=self._device)
        return bool(undersized_keys)
