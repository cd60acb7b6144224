"""Partitioning of each camera's frustum into depth slabs, and hierarchical culling of the clusters in one slab."""

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels import formats, warp
from wandersplat.render.gpu.kernels.bit_packing import get_float_bits
from wandersplat.render.gpu.kernels.formats import CLUSTERS_PER_GROUP, NODE_FIELD_COUNT
from wandersplat.render.gpu.kernels.jit import jit_kernel, triton_math
from wandersplat.render.gpu.kernels.occlusion import is_box_visible
from wandersplat.render.gpu.kernels.warp import WARP_SIZE
from wandersplat.render.structs import DepthRange, ImageSize, Node, NodeCut, View

FAR_M = tl.constexpr(1e30)
PLAN_BLOCK_SIZE = tl.constexpr(1024)  # groups per iteration
COPY_BLOCK_SIZE = tl.constexpr(512)  # descriptor words per iteration

# The histogram of group depths has 8 buckets per octave, from 1/16 m to 4 km. A bucket is indexed by the exponent and
# the top three mantissa bits of a float32 depth.
HISTOGRAM_SIZE = tl.constexpr(128)
HISTOGRAM_SHIFT = tl.constexpr(20)
HISTOGRAM_OFFSET = tl.constexpr((127 - 4) * 8)


@triton.jit
def _project_groups(
    descriptor: tl.tensor, view: View, size: ImageSize, group: tl.tensor, slab: DepthRange, IS_ANTIALIASED: tl.constexpr
) -> tl.tuple:
    """Return whether each group exists and intersects the slab, and then the results of `project_node`."""
    exists = group < formats.load_field(descriptor, formats.GROUP_COUNT).to(tl.int32)
    pointer = formats.load_pointer(descriptor, formats.GROUPS_ADDRESS, tl.float32) + group * formats.GROUP_WORDS
    fields = warp.load_global4(pointer, exists) + warp.load_global4(pointer + 4, exists)
    if IS_ANTIALIASED:
        cut = NodeCut(*warp.load_global2(pointer + NODE_FIELD_COUNT, exists))
        depth_range = triton_math.clip_slab_to_cut(view, cut, slab)
    else:
        depth_range = slab
    box, min_depth_m, max_depth_m = triton_math.project_node(view, size, Node(*fields), depth_range)
    return exists & (min_depth_m <= max_depth_m), box, min_depth_m, max_depth_m


@triton.jit
def _project_group_clusters(
    clusters: tl.tensor, view: View, size: ImageSize, group: tl.tensor, slab: DepthRange, IS_ANTIALIASED: tl.constexpr
) -> tl.tuple:
    """Return whether each cluster of one group intersects the slab, and the box of the pixels that it can cover."""
    if IS_ANTIALIASED:
        pointer = clusters + group * ((NODE_FIELD_COUNT + formats.NODE_CUT_FIELD_COUNT) * CLUSTERS_PER_GROUP)
        cut_pointer = pointer + NODE_FIELD_COUNT * CLUSTERS_PER_GROUP
        cut = NodeCut(*formats.load_lane_fields(cut_pointer, formats.NODE_CUT_FIELD_COUNT))
        depth_range = triton_math.clip_slab_to_cut(view, cut, slab)
    else:
        pointer = clusters + group * (NODE_FIELD_COUNT * CLUSTERS_PER_GROUP)
        depth_range = slab
    cluster = Node(*formats.load_lane_fields(pointer, NODE_FIELD_COUNT))
    box, min_depth_m, max_depth_m = triton_math.project_node(view, size, cluster, depth_range)
    return min_depth_m <= max_depth_m, box


@triton.jit
def _find_slab_end(
    slab_index: tl.tensor,
    cumulative_histogram: tl.tensor,
    min_depth_bits: tl.tensor,
    max_depth_bits: tl.tensor,
    slab_count: tl.tensor,
    first_slab_group_count: tl.tensor,
    slab_growth: tl.tensor,
) -> tl.tensor:
    """Return the float32 bits of each slab's far depth. Slab -1 ends at the minimum, and the last at the maximum."""
    target_group_count = first_slab_group_count * tl.exp2(slab_index * tl.log2(slab_growth))
    bucket = tl.sum((cumulative_histogram[None, :] < target_group_count[:, None]).to(tl.int32), 1)
    bucket_end_bits = (bucket + (HISTOGRAM_OFFSET + 1)) << HISTOGRAM_SHIFT
    end_bits = triton_math.clamp(bucket_end_bits, min_depth_bits, max_depth_bits)
    return tl.where(slab_index < 0, min_depth_bits, tl.where(slab_index >= slab_count - 1, max_depth_bits, end_bits))


@jit_kernel
def plan_slabs(
    host_descriptors: tl.tensor,
    descriptors: tl.tensor,
    slabs: tl.tensor,
    all_counters: tl.tensor,
    visible_cluster_counts: tl.tensor,
    width: int,
    height: int,
    bin_count: int,
    slab_count: int,
    first_slab_group_count: int,
    slab_growth: float,
    part_count: int,
    IS_ANTIALIASED: tl.constexpr,
) -> None:
    """Copy a camera's descriptors from the host, reset its counters, and partition its frustum into depth slabs.

    Slab i ends where `first_slab_group_count * slab_growth^i` groups in the frustum are nearer.

    Grid: (cameras,). Writes `descriptors` and `slabs`, and zeroes `all_counters` and `visible_cluster_counts`.
    """
    camera = tl.program_id(0)
    camera_count = tl.num_programs(0)
    for first_word in range(0, part_count * formats.DESCRIPTOR_WORDS, COPY_BLOCK_SIZE):
        word = first_word + tl.arange(0, COPY_BLOCK_SIZE)
        word_part = word // formats.DESCRIPTOR_WORDS
        offset = formats.get_descriptor(word % formats.DESCRIPTOR_WORDS, camera, word_part, camera_count)
        exists = word_part < part_count
        tl.store(descriptors + offset, tl.load(host_descriptors + offset, exists), exists)
    tl.store(all_counters + tl.arange(0, formats.MAX_SLABS * formats.COUNTERS_PER_SLAB), 0, camera == 0)
    tl.store(visible_cluster_counts + tl.arange(0, formats.MAX_SLABS) * formats.MAX_CAMERAS + camera, 0)
    tl.debug_barrier()  # This is __syncthreads: all warps read the descriptor next.

    # Find the range and the histogram of the depths of the groups in the frustum.
    size = ImageSize(width.to(tl.float32), height.to(tl.float32))
    nearest_m = tl.full((PLAN_BLOCK_SIZE,), FAR_M, tl.float32)
    farthest_m = tl.zeros((PLAN_BLOCK_SIZE,), tl.float32)
    histogram = tl.zeros((HISTOGRAM_SIZE,), tl.int32)
    for part in range(part_count):
        descriptor = formats.get_descriptor(descriptors, camera, part, camera_count)
        view = formats.load_view(descriptor)
        frustum = DepthRange(view.near_m, FAR_M)
        group_count = formats.load_field(descriptor, formats.GROUP_COUNT).to(tl.int32)
        for first_group in range(0, group_count, PLAN_BLOCK_SIZE):
            group = first_group + tl.arange(0, PLAN_BLOCK_SIZE)
            in_frustum, box, min_depth_m, max_depth_m = _project_groups(
                descriptor, view, size, group, frustum, IS_ANTIALIASED
            )
            in_frustum &= (box.left <= box.right) & (box.top <= box.bottom)
            nearest_m = tl.minimum(nearest_m, tl.where(in_frustum, min_depth_m, FAR_M))
            farthest_m = tl.maximum(farthest_m, tl.where(in_frustum, max_depth_m, 0.0))
            center_depth_bits = get_float_bits(0.5 * (min_depth_m + max_depth_m))
            bucket = triton_math.clamp((center_depth_bits >> HISTOGRAM_SHIFT) - HISTOGRAM_OFFSET, 0, HISTOGRAM_SIZE - 1)
            if slab_count > 1:
                histogram += tl.histogram(bucket, HISTOGRAM_SIZE, in_frustum)

    min_bits = get_float_bits(tl.min(nearest_m))
    max_bits = tl.maximum(get_float_bits(tl.max(farthest_m)), min_bits)
    slab_index = tl.arange(0, formats.MAX_SLABS)
    cumulative_histogram = tl.cumsum(histogram, 0)
    near_bits = _find_slab_end(
        slab_index - 1, cumulative_histogram, min_bits, max_bits, slab_count, first_slab_group_count, slab_growth
    )
    far_bits = _find_slab_end(
        slab_index, cumulative_histogram, min_bits, max_bits, slab_count, first_slab_group_count, slab_growth
    )
    # Binning uses integer arithmetic, so that counting and scattering always compute the same bin for a Gaussian.
    bin_scale = ((bin_count - 1).to(tl.int64) << 32) // tl.maximum(far_bits - near_bits + 1, bin_count).to(tl.int64)
    slab_words = slabs.to(tl.pointer_type(tl.int32)) + (camera * formats.MAX_SLABS + slab_index) * formats.SLAB_WORDS
    tl.store(slab_words, near_bits)
    tl.store(slab_words + 1, far_bits)
    tl.store(slab_words + 2, bin_scale.to(tl.int32))


@jit_kernel
def select_clusters(
    descriptors: tl.tensor,
    slabs: tl.tensor,
    active_sat: tl.tensor,
    visible_cluster_counts: tl.tensor,
    visible_clusters: tl.tensor,
    width: int,
    height: int,
    cell_shift: int,
    slab_index: int,
    group_capacity: int,
    IS_ANTIALIASED: tl.constexpr,
) -> None:
    """List each camera's clusters that intersect the slab and pass frustum and occlusion culling.

    A warp tests 32 groups, one per lane, and then the 32 clusters of each visible group. Adjacent groups are often
    visible together, so they are assigned to different warps to balance the load.

    Grid: (warps, cameras, parts). Appends to `visible_clusters` in any order, and adds to `visible_cluster_counts`.
    """
    camera = tl.program_id(1)
    lane = tl.arange(0, WARP_SIZE)
    part = tl.program_id(2)
    descriptor = formats.get_descriptor(descriptors, camera, part, tl.num_programs(1))
    view = formats.load_view(descriptor)
    size = ImageSize(width.to(tl.float32), height.to(tl.float32))
    slab = formats.load_slab(slabs, camera, slab_index)
    depth_range = DepthRange(slab.near_m, slab.far_m)
    has_depths = slab.near_m < slab.far_m
    group_count = tl.where(has_depths, formats.load_field(descriptor, formats.GROUP_COUNT).to(tl.int32), 0)
    clusters = formats.load_pointer(descriptor, formats.CLUSTERS_ADDRESS, tl.float32)
    group_stride = tl.num_programs(0)

    for first_group in range(tl.program_id(0), group_count, group_stride * WARP_SIZE):
        lane_group = first_group + lane * group_stride
        in_slab, group_box, _min_depth_m, _max_depth_m = _project_groups(
            descriptor, view, size, lane_group, depth_range, IS_ANTIALIASED
        )
        is_group_visible = is_box_visible(in_slab, group_box, active_sat, camera, slab_index, cell_shift)

        # Iterate over the lanes whose group is visible.
        group_lane = tl.min(tl.where(is_group_visible, lane, WARP_SIZE))
        while group_lane < WARP_SIZE:
            group = first_group + group_lane * group_stride
            is_candidate, box = _project_group_clusters(clusters, view, size, group, depth_range, IS_ANTIALIASED)
            is_visible = is_box_visible(is_candidate, box, active_sat, camera, slab_index, cell_shift)

            output_index, lane_visible_count = warp.compact_lanes(is_visible)
            visible_count = tl.max(lane_visible_count)
            if visible_count > 0:
                counter = visible_cluster_counts + slab_index * formats.MAX_CAMERAS + camera
                output_index += tl.atomic_add(counter, visible_count, sem="relaxed")
                camera_clusters = visible_clusters + camera * group_capacity * CLUSTERS_PER_GROUP
                part_cluster = (part << formats.PART_SHIFT) + group * CLUSTERS_PER_GROUP + lane
                tl.store(camera_clusters + output_index, part_cluster, is_visible)
            group_lane = tl.min(tl.where(is_group_visible & (lane > group_lane), lane, WARP_SIZE))
