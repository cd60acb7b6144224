"""The layouts of the records that the kernels pass to each other, and their accessors. A word is 32 bits."""

from typing import NamedTuple

import triton
import triton.language as tl

from wandersplat.render import packing, structs, view_parameters
from wandersplat.render.gpu.kernels import warp
from wandersplat.render.structs import GaussianCut, NodeCut, View

TILE_SIZE = tl.constexpr(8)  # Pixels per side. A tile's active mask is an int64 with one bit per pixel, row-major.
TILE_PIXELS = tl.constexpr(64)
TILE_STATE_WORDS = tl.constexpr(5 * TILE_PIXELS.value)  # One plane for each field of `tile.Pixel`.

CLUSTER_SIZE = tl.constexpr(structs.CLUSTER_SIZE)
CLUSTERS_PER_GROUP = tl.constexpr(structs.CLUSTERS_PER_GROUP)
GAUSSIAN_FIELD_COUNT = tl.constexpr(packing.GAUSSIAN_FIELD_COUNT)
SOURCE_INDEX_FIELD = tl.constexpr(packing.SOURCE_INDEX_FIELD)
NODE_FIELD_COUNT = tl.constexpr(packing.NODE_FIELD_COUNT)
# The anti-aliased mode appends these fields to each Gaussian, and to each cluster and group.
GAUSSIAN_CUT_FIELD_COUNT = tl.constexpr(len(GaussianCut._fields))
NODE_CUT_FIELD_COUNT = tl.constexpr(len(NodeCut._fields))
GROUP_WORDS = tl.constexpr(12)  # A `Node` and a `NodeCut`, padded to a multiple of 16 bytes.

MAX_SLABS = tl.constexpr(8)
MAX_CAMERAS = tl.constexpr(64)  # per branch

# A camera's descriptor is its float32 `View` and `SkyGradient`, followed by the int64 fields below. Because it holds
# the addresses of the scene and of the output, one CUDA graph serves every scene and every output tensor. Each instance
# has a descriptor too, without an output. A branch stores its descriptors by part, and then by camera.
DESCRIPTOR_WORDS = tl.constexpr(64)
VIEW_WORDS = tl.constexpr(view_parameters.VIEW_SIZE)
SKY_INDEX = tl.constexpr(view_parameters.SKY_INDEX)
BACKGROUND_INDEX = tl.constexpr(view_parameters.BACKGROUND_INDEX)
GAUSSIANS_ADDRESS = tl.constexpr(0)
CLUSTERS_ADDRESS = tl.constexpr(1)
GROUPS_ADDRESS = tl.constexpr(2)
SH_ADDRESS = tl.constexpr(3)
GROUP_COUNT = tl.constexpr(4)
SH_VECTOR_COUNT = tl.constexpr(5)  # 16-byte vectors of spherical harmonics per Gaussian
RGB_ADDRESS = tl.constexpr(6)
DEPTH_ADDRESS = tl.constexpr(7)
SOURCE_OFFSET = tl.constexpr(8)  # Makes a part's source indices distinct from those of the camera's other parts.
SCENE_FIELD_COUNT = RGB_ADDRESS.value  # The fields before this one depend only on the scene.

# An element of `visible_clusters` is the cluster's index, with its part in the bits from this one up.
PART_SHIFT = tl.constexpr((packing.MAX_GAUSSIANS // structs.CLUSTER_SIZE).bit_length() - 1)

# Each slab has a row of int64 counters, which all cameras of a branch share.
COUNTERS_PER_SLAB = tl.constexpr(8)
PAIR_COUNTER = tl.constexpr(0)
INTERSECTION_COUNTER = tl.constexpr(1)  # Follows PAIR_COUNTER, because `blend_tiles` copies the two together.
TILE_COUNTER = tl.constexpr(2)
DEQUEUED_TILE_COUNTER = tl.constexpr(3)
LONG_TILE_COUNTER = tl.constexpr(4)
DEQUEUED_LONG_TILE_COUNTER = tl.constexpr(5)
EXTRA_CHUNK_COUNTER = tl.constexpr(6)

SLAB_WORDS = tl.constexpr(4)  # A `Slab`, and one word of padding.
PAIR_WORDS = tl.constexpr(2)  # The camera, and a mask of the lanes whose Gaussian is visible.
EXTRA_CHUNK_WORDS = tl.constexpr(2)  # The pair, and the index of the chunk's first intersection within the pair.
BLEND_RECORD_WORDS = tl.constexpr(8)
SORT_RECORD_WORDS = tl.constexpr(4)
# The source index, the depth as a 32-bit fraction of its bin, and then the fields of `ListEntry`.
INTERSECTION_WORDS = tl.constexpr(4)
LIST_ENTRY_WORDS = tl.constexpr(2)
TILE_TASK_WORDS = tl.constexpr(4)


class Slab(NamedTuple):
    """One camera's depths in (near_m, far_m]."""

    near_m: tl.tensor
    far_m: tl.tensor
    bin_scale: tl.tensor  # uint32: depth bins per unit of a depth's float32 bits, in 0.32 fixed point


class BlendRecord(NamedTuple):
    """What blending needs of a projected Gaussian. It is stored at the record index `32 * pair + lane`.

    For a surface, red is the part. Green, blue and the depth are the gradient and the intercept of the inverse depth.
    """

    center_x: tl.tensor  # The first five fields are a `Conic`.
    center_y: tl.tensor
    scale_x: tl.tensor
    scale_y: tl.tensor
    shear: tl.tensor
    depth_m: tl.tensor
    opacity_red: tl.tensor  # Two float16: log2(opacity) and red.
    green_blue: tl.tensor  # Two float16.


class SortRecord(NamedTuple):
    """What binning and sorting need of a projected Gaussian. It has the same index as its `BlendRecord`."""

    x_range: tl.tensor  # The pixel box's left | right << 16.
    y_range: tl.tensor  # Its top | bottom << 16.
    depth_bits: tl.tensor
    source_index: tl.tensor


class ListEntry(NamedTuple):
    """One Gaussian in the sorted list of a macro tile."""

    packed_box: tl.tensor  # Its pixel box within the macro tile, from `bit_packing.pack_box`.
    record_index: tl.tensor


class TileTask(NamedTuple):
    """An item of the blending queues: a tile, and the range of `sorted_lists` that remains to be blended into it."""

    camera: tl.tensor
    tile_xy: tl.tensor  # The tile's column | row << 16.
    list_start: tl.tensor
    list_end: tl.tensor


@triton.jit
def get_descriptor(descriptors: tl.tensor, camera: tl.tensor, part: tl.tensor, camera_count: tl.tensor) -> tl.tensor:
    """Return the descriptor of one part of a camera, in a branch of `camera_count` cameras."""
    return descriptors + (part * camera_count + camera) * DESCRIPTOR_WORDS


@triton.jit
def load_view(descriptor: tl.tensor) -> View:
    """Load the view of a camera's descriptor."""
    words = warp.load_global4(descriptor, True)
    for offset in tl.static_range(4, SKY_INDEX, 4):
        words += warp.load_global4(descriptor + offset, True)
    return View(*words)


@triton.jit
def load_field(descriptor: tl.tensor, field: tl.constexpr) -> tl.tensor:
    """Load an int64 field of a descriptor, such as GROUP_COUNT."""
    return tl.load(descriptor.to(tl.pointer_type(tl.int64)) + (VIEW_WORDS // 2 + field))


@triton.jit
def load_pointer(descriptor: tl.tensor, field: tl.constexpr, element_type: tl.constexpr) -> tl.tensor:
    """Load an address field of a descriptor as a typed pointer."""
    return load_field(descriptor, field).to(tl.pointer_type(element_type))


@triton.jit
def load_lane_fields(pointer: tl.tensor, field_count: tl.constexpr) -> tl.tuple:
    """Load consecutive fields of 32 siblings, one sibling per lane. `pointer` addresses the first sibling's field."""
    fields = ()
    for field in tl.static_range(field_count):
        fields += (tl.load(pointer + field * warp.WARP_SIZE + tl.arange(0, warp.WARP_SIZE)),)
    return fields


@triton.jit
def is_padding_camera(descriptor: tl.tensor) -> tl.tensor:
    """Return whether a descriptor only pads the batch to a power of two, and so has no scene and no output."""
    return load_field(descriptor, DEPTH_ADDRESS) == 0


@triton.jit
def load_slab(slabs: tl.tensor, camera: tl.tensor, slab_index: tl.tensor) -> Slab:
    """Load one slab of a camera."""
    near_m, far_m, bin_scale, _padding = warp.load_global4(slabs + (camera * MAX_SLABS + slab_index) * SLAB_WORDS, True)
    return Slab(near_m, far_m, bin_scale.to(tl.uint32, bitcast=True))


@triton.jit
def is_within_capacity(counters: tl.tensor, pair_capacity: tl.tensor, intersection_capacity: tl.tensor) -> tl.tensor:
    """Return whether a slab's pairs and intersections fit their buffers."""
    pairs_fit = tl.load(counters + PAIR_COUNTER) <= pair_capacity
    intersections_fit = tl.load(counters + INTERSECTION_COUNTER) <= intersection_capacity
    return pairs_fit & intersections_fit


@triton.jit
def dequeue_task(dequeued_counter: tl.tensor, task_count: tl.tensor) -> tl.tensor:
    """Return the index of this program's next task, which is at least `task_count` if the queue is empty.

    Each program starts with the task of its own id, so a queue no longer than the grid needs no atomic operation.
    """
    task_index = task_count
    if task_count > tl.num_programs(0):
        task_index = tl.num_programs(0) + tl.atomic_add(dequeued_counter, 1, sem="relaxed").to(tl.int32)
    return task_index
