"""Rendering on a GPU: the host splits a batch to fit the memory budget, and replays the kernels as CUDA graphs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from wandersplat.render.devices import validate_build_tools
from wandersplat.render.gpu.kernels import formats
from wandersplat.render.gpu.kernels.formats import SCENE_FIELD_COUNT
from wandersplat.render.gpu.layout import MAX_BRANCHES, Layout, choose_layout
from wandersplat.render.gpu.pipeline import iter_kernel_launches
from wandersplat.render.gpu.scene import GpuScene
from wandersplat.render.gpu.workspace import MAX_CAPACITY, BufferCapacity, Workspace, compute_workspace_bytes
from wandersplat.render.instances import MAX_INSTANCES, NO_SCENE
from wandersplat.render.modes import RenderMode
from wandersplat.render.packing import MAX_GAUSSIANS
from wandersplat.render.structs import GROUP_SIZE
from wandersplat.render.view_parameters import VIEW_SIZE
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError
from wandersplat.utils.jit import jit_cached

MAX_BATCH_SIZE = MAX_BRANCHES * formats.MAX_CAMERAS.value  # cameras in one CUDA graph
MAX_BINS_PER_BRANCH = 2**30
WARPS_PER_SM = 32
CAPACITY_GROWTH_FACTOR = 1.5

_RGB_BYTES_PER_PIXEL = 3
_DEPTH_BYTES_PER_PIXEL = 4
# Numba reads plain integers, not Triton constants.
_GROUP_COUNT_FIELD = formats.GROUP_COUNT.value
_RGB_ADDRESS_FIELD = formats.RGB_ADDRESS.value
_DEPTH_ADDRESS_FIELD = formats.DEPTH_ADDRESS.value
_SOURCE_OFFSET_FIELD = formats.SOURCE_OFFSET.value


@dataclass
class _LayoutState:
    """The buffer capacity and the CUDA graph of one layout."""

    capacity: BufferCapacity
    run_count: int = 0  # since the buffers were last reallocated
    graph: torch.cuda.CUDAGraph | None = None


class GpuBackend:
    """Implements `renderer.Backend` with Triton kernels.

    Buffer sizes are estimated in advance, so that a batch needs only one synchronisation. If a buffer overflows, the
    kernels report the required capacity, and the batch is rendered again with larger buffers or in smaller parts.

    Args:
        device: A CUDA device with an explicit index.
        budget_bytes: The limit on the workspace, which only a single camera may exceed.
        render_mode: The mode of all scenes and images.

    Raises:
        InputError: If Triton cannot build its launcher on this machine.
    """

    def __init__(self, device: torch.device, budget_bytes: int, render_mode: RenderMode = "classic") -> None:
        validate_build_tools()
        self._render_mode = render_mode
        self._device = device
        self._budget_bytes = budget_bytes
        self._scene_fields = np.zeros((0, SCENE_FIELD_COUNT), np.int64)
        self._max_group_count = 0
        self._workspace = Workspace(device, budget_bytes)
        self._layout_states: dict[Layout, _LayoutState] = {}
        self._max_batch_sizes: dict[tuple[int, int], int] = {}  # by (width, height)

        # The kernels access these two pinned buffers directly, which saves a copy in each direction.
        descriptors_shape = (MAX_BATCH_SIZE * (1 + MAX_INSTANCES), formats.DESCRIPTOR_WORDS.value)
        self._host_descriptors = self._allocate_pinned(descriptors_shape, torch.float32)
        self._descriptors_array = self._host_descriptors.numpy()
        # The pair and intersection counts of each slab that overflowed, and zeros for the other slabs.
        self._host_required_capacity = self._allocate_pinned((MAX_BRANCHES, formats.MAX_SLABS.value, 2), torch.int64)
        self._required_capacity_array = self._host_required_capacity.numpy()
        self._no_overflow_bytes = bytes(self._required_capacity_array.nbytes)

    def prepare_scene(self, splats: Splats) -> GpuScene:
        scene = GpuScene(splats, self._device, self._render_mode)
        self._synchronize_stream()  # The scene may be rendered on another stream.
        return scene

    def set_scenes(self, scenes: Sequence[GpuScene | None]) -> None:
        scene_fields = np.zeros((len(scenes), SCENE_FIELD_COUNT), np.int64)
        for index, scene in enumerate(scenes):
            if scene is not None:
                scene_fields[index] = scene.descriptor_fields
        self._scene_fields = scene_fields
        self._max_group_count = int(scene_fields[:, _GROUP_COUNT_FIELD].max(initial=0))

    def render_views(
        self,
        views: np.ndarray,
        scene_indices: np.ndarray,
        rgb: torch.Tensor | None,
        depth: torch.Tensor,
        is_surface: bool,
        idle_callback: Callable[[], None],
    ) -> None:
        view_count, height, width = depth.shape
        pixel_count = height * width
        is_antialiased = self._render_mode == "antialiased"
        has_rgb = rgb is not None
        rgb_address = 0 if rgb is None else rgb.data_ptr()
        part_count = views.shape[1]
        group_count = self._max_group_count if part_count == 1 else self._bound_group_count(scene_indices[:, 1:])
        start = 0
        while start < view_count:
            batch_size = min(view_count - start, self._max_batch_sizes.get((width, height), MAX_BATCH_SIZE))
            padded_size = 1 << (batch_size - 1).bit_length()
            rows = slice(start, start + batch_size)
            layout = choose_layout(
                width, height, padded_size, group_count, is_antialiased, has_rgb, is_surface, part_count
            )
            _write_descriptors(
                self._descriptors_array,
                layout.branch_count,
                layout.cameras_per_branch,
                views[rows],
                self._scene_fields,
                scene_indices[rows],
                rgb_address + _RGB_BYTES_PER_PIXEL * pixel_count * start,
                depth.data_ptr() + _DEPTH_BYTES_PER_PIXEL * pixel_count * start,
                pixel_count,
            )
            if self._try_render_batch(layout, idle_callback):
                start += batch_size
            elif padded_size > 1:
                self._max_batch_sizes[width, height] = padded_size // 2
            else:
                raise MemoryError(f"One {width}x{height} view of this scene exceeds GPU memory. Lower the image size.")

    def _bound_group_count(self, instance_indices: np.ndarray) -> int:
        """Return an upper bound on the groups in all the parts of a camera, from its (B, K) instances."""
        group_counts = self._scene_fields[instance_indices, _GROUP_COUNT_FIELD] * (instance_indices != NO_SCENE)
        group_count = self._max_group_count + int(group_counts.sum(axis=1).max())
        if group_count * GROUP_SIZE > MAX_GAUSSIANS:
            raise InputError(f"A camera's scene and instances exceed {MAX_GAUSSIANS:,} Gaussians. Remove instances.")
        return group_count

    def _try_render_batch(self, layout: Layout, idle_callback: Callable[[], None]) -> bool:
        """Render the descriptors, and grow the buffers until none overflows. Return False if they cannot grow."""
        state = self._layout_states.get(layout)
        if state is None:
            state = _LayoutState(_estimate_capacity(layout))
            self._layout_states[layout] = state
        while state.run_count > 0 or self._try_reserve_buffers(layout, state.capacity):
            self._required_capacity_array.fill(0)
            try:
                self._enqueue_batch(layout, state)
                idle_callback()
            finally:  # Wait even after Ctrl-C, because the kernels read descriptors that the next call overwrites.
                self._synchronize_stream()
            state.run_count += 1
            if self._required_capacity_array.tobytes() == self._no_overflow_bytes:  # Faster than a NumPy reduction.
                return True
            state = _LayoutState(_grow_capacity(state.capacity, self._required_capacity_array))
            self._layout_states[layout] = state
        return False

    def _try_reserve_buffers(self, layout: Layout, capacity: BufferCapacity) -> bool:
        """Return False if the buffers exceed the kernels' limits, the budget or the free memory."""
        if (
            capacity.pairs > MAX_CAPACITY.pairs
            or capacity.intersections > MAX_CAPACITY.intersections
            or layout.bins_per_branch > MAX_BINS_PER_BRANCH
        ):
            return False
        camera_count = layout.branch_count * layout.cameras_per_branch
        if camera_count > 1 and compute_workspace_bytes(layout, capacity) > self._budget_bytes:
            return False
        try:
            was_reallocated = self._workspace.reserve_buffers(layout, capacity)
        except torch.OutOfMemoryError:  # Another user of the GPU, such as the policy, holds the memory.
            self._workspace.release_buffers()
            self._invalidate_graphs()
            return False
        if was_reallocated:
            self._invalidate_graphs()
        return True

    def _invalidate_graphs(self) -> None:
        for state in self._layout_states.values():
            state.run_count = 0
            state.graph = None

    def _enqueue_batch(self, layout: Layout, state: _LayoutState) -> None:
        """Launch the kernels directly in the first run, capture a graph in the second, and replay it from then on.

        The first run compiles and loads the kernels, which is not allowed during a capture.
        """
        if state.graph is None:
            with torch.cuda.device(self._device):
                if state.run_count == 0:
                    for branch in range(layout.branch_count):
                        self._launch_branch(layout, state.capacity, branch)
                    return
                state.graph = self._capture_graph(layout, state.capacity)
        state.graph.replay()

    def _capture_graph(self, layout: Layout, capacity: BufferCapacity) -> torch.cuda.CUDAGraph:
        """Capture a graph in which the branches run in parallel."""
        graph = torch.cuda.CUDAGraph()
        branch_streams = [torch.cuda.Stream() for _ in range(layout.branch_count)]
        capture_stream = torch.cuda.Stream()
        with torch.cuda.stream(capture_stream):
            graph.capture_begin(capture_error_mode="thread_local")  # Other threads may be uploading scenes.
            try:
                for branch, stream in enumerate(branch_streams):
                    stream.wait_stream(capture_stream)
                    with torch.cuda.stream(stream):
                        self._launch_branch(layout, capacity, branch)
                for stream in branch_streams:
                    capture_stream.wait_stream(stream)
            finally:
                graph.capture_end()
        return graph

    def _launch_branch(self, layout: Layout, capacity: BufferCapacity, branch: int) -> None:
        buffers = self._workspace.get_buffers(branch)
        buffers["host_descriptors"] = self._host_descriptors[branch * layout.part_count * layout.cameras_per_branch :]
        buffers["host_required_capacity"] = self._host_required_capacity[branch]
        for launch in iter_kernel_launches(layout, capacity, buffers, self._get_warp_count()):
            launch.launch_kernel()

    def _allocate_pinned(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device="cpu", pin_memory=True)

    def _synchronize_stream(self) -> None:
        torch.accelerator.current_stream(self._device.index).synchronize()

    def _get_warp_count(self) -> int:
        return torch.cuda.get_device_properties(self._device).multi_processor_count * WARPS_PER_SM


def _estimate_capacity(layout: Layout) -> BufferCapacity:
    """Return the capacity for a layout's first run."""
    max_pair_count = formats.CLUSTERS_PER_GROUP.value * layout.group_capacity * layout.cameras_per_branch
    typical_pair_count = 2048 * layout.cameras_per_branch + 8192
    pair_count = min(max_pair_count, typical_pair_count)
    return BufferCapacity(pairs=pair_count, intersections=64 * pair_count)


def _grow_capacity(capacity: BufferCapacity, required_counts: np.ndarray) -> BufferCapacity:
    """Return a larger capacity, from the (branches, slabs, 2) pair and intersection counts of an overflowed run."""
    # Only a branch's first overflow is meaningful, because its later slabs were culled against an incomplete image.
    first_overflows = [slab_counts[slab_counts.any(axis=1).argmax()] for slab_counts in required_counts]
    pair_count, counted_intersections = np.max(first_overflows, axis=0).tolist()
    # Pairs beyond the capacity were not projected, so their intersections are extrapolated.
    intersection_count = counted_intersections * max(pair_count / capacity.pairs, 1)
    return BufferCapacity(
        pairs=max(capacity.pairs, int(pair_count * CAPACITY_GROWTH_FACTOR)),
        intersections=max(capacity.intersections, int(intersection_count * CAPACITY_GROWTH_FACTOR)),
    )


@jit_cached(nogil=False)
def _write_descriptors(
    descriptors: np.ndarray,
    branch_count: int,
    cameras_per_branch: int,
    views: np.ndarray,
    scene_fields: np.ndarray,
    scene_indices: np.ndarray,
    rgb_address: int,
    depth_address: int,
    pixel_count: int,
) -> None:
    """Write one descriptor per camera and part, and mark those without a view or a scene as padding.

    This is compiled because, with one camera, the NumPy equivalent would take a tenth of the frame time.
    """
    fields = descriptors.view(np.int64)[:, VIEW_SIZE // 2 :]
    camera_count, part_count = scene_indices.shape
    for camera in range(branch_count * cameras_per_branch):
        branch, branch_camera = divmod(camera, cameras_per_branch)
        group_count = 0
        for part in range(part_count):
            row = (branch * part_count + part) * cameras_per_branch + branch_camera
            if camera >= camera_count or scene_indices[camera, part] == NO_SCENE:
                fields[row] = 0
                continue
            for word in range(VIEW_SIZE):
                descriptors[row, word] = views[camera, part, word]
            for field in range(SCENE_FIELD_COUNT):
                fields[row, field] = scene_fields[scene_indices[camera, part], field]
            fields[row, _RGB_ADDRESS_FIELD] = rgb_address + _RGB_BYTES_PER_PIXEL * pixel_count * camera
            fields[row, _DEPTH_ADDRESS_FIELD] = depth_address + _DEPTH_BYTES_PER_PIXEL * pixel_count * camera
            fields[row, _SOURCE_OFFSET_FIELD] = group_count * GROUP_SIZE
            group_count += fields[row, _GROUP_COUNT_FIELD]
