"""Projection of the visible clusters: per-Gaussian culling, colour, and the counting pass of the sort."""

import triton
import triton.language as tl

from wandersplat.render.gpu.kernels import binning, formats, warp
from wandersplat.render.gpu.kernels.binning import MacroGrid
from wandersplat.render.gpu.kernels.bit_packing import get_float_bits, pack_half2, unpack_half2
from wandersplat.render.gpu.kernels.formats import CLUSTER_SIZE, SortRecord
from wandersplat.render.gpu.kernels.jit import jit_kernel, triton_math
from wandersplat.render.gpu.kernels.occlusion import is_box_visible
from wandersplat.render.gpu.kernels.warp import WARP_SIZE
from wandersplat.render.structs import Gaussian, GaussianCut, ImageSize, View

FLOAT16_MAX = tl.constexpr(65504.0)
MAX_SH_COEFFICIENTS = tl.constexpr(16)  # per channel, at degree 3
MAX_SH_VECTORS = tl.constexpr(6)  # 16-byte vectors that hold those coefficients as float16


@triton.jit
def _load_cluster(descriptor: tl.tensor, view: View, cluster: tl.tensor, IS_ANTIALIASED: tl.constexpr) -> tl.tuple:
    """Return one Gaussian of a cluster per lane, its source index, its `GaussianCut`, and whether it is in the cut."""
    FIELD_COUNT: tl.constexpr = formats.GAUSSIAN_FIELD_COUNT + IS_ANTIALIASED * formats.GAUSSIAN_CUT_FIELD_COUNT
    gaussians = formats.load_pointer(descriptor, formats.GAUSSIANS_ADDRESS, tl.float32)
    pointer = gaussians + cluster.to(tl.int64) * (FIELD_COUNT * CLUSTER_SIZE)
    gaussian = Gaussian(*formats.load_lane_fields(pointer, formats.SOURCE_INDEX_FIELD))
    source_index = tl.load(pointer + formats.SOURCE_INDEX_FIELD * CLUSTER_SIZE + tl.arange(0, WARP_SIZE))
    if IS_ANTIALIASED:
        cut_pointer = pointer + formats.GAUSSIAN_FIELD_COUNT * CLUSTER_SIZE
        cut = GaussianCut(*formats.load_lane_fields(cut_pointer, formats.GAUSSIAN_CUT_FIELD_COUNT))
        in_cut = triton_math.is_in_cut(view, gaussian, cut)
    else:
        cut = GaussianCut(0.0, 0.0, 0.0)  # unused
        in_cut = tl.full((WARP_SIZE,), 1, tl.int1)
    source_offset = formats.load_field(descriptor, formats.SOURCE_OFFSET).to(tl.int32)
    return gaussian, get_float_bits(source_index) + source_offset, cut, in_cut


@triton.jit
def _project_gaussians(
    view: View, size: ImageSize, gaussian: Gaussian, cut: GaussianCut, IS_ANTIALIASED: tl.constexpr
) -> tl.tuple:
    """Return each Gaussian's conic, pixel box, depth in metres and log2(opacity), with the filter of the mode."""
    if IS_ANTIALIASED:
        conic, box, depth_m, log2_opacity = triton_math.project_filtered_gaussian(view, size, gaussian, cut)
    else:
        conic, box, depth_m, determinant_ratio = triton_math.project_gaussian(view, size, gaussian)
        log2_opacity = gaussian.log2_opacity
        if view.antialiased != 0:
            log2_opacity = triton_math.compensate_opacity(log2_opacity, determinant_ratio)
    return conic, box, depth_m, log2_opacity


@triton.jit
def _evaluate_sh(view: View, gaussian: Gaussian, words: tl.tuple, COEFFICIENT_COUNT: tl.constexpr) -> tl.tuple:
    """Return red, green and blue from the first COEFFICIENT_COUNT float16 coefficients per channel in `words`."""
    coefficients = ()
    for word in tl.static_range(len(words)):
        coefficients += unpack_half2(words[word])
    basis = triton_math.evaluate_sh_basis(view, gaussian.mean_x, gaussian.mean_y, gaussian.mean_z)
    color = ()
    for channel in tl.static_range(3):
        value = 0.5 + basis[0] * coefficients[channel]
        for k in tl.static_range(1, COEFFICIENT_COUNT):
            value += basis[k] * coefficients[3 * k + channel]
        color += (triton_math.clamp(value, 0.0, FLOAT16_MAX),)
    return color


@triton.jit
def _evaluate_color(
    descriptor: tl.tensor, view: View, gaussian: Gaussian, gaussian_index: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    """Return the view-dependent red, green and blue of the Gaussians in `mask`.

    Each Gaussian's float16 coefficients are contiguous, so culled Gaussians cause no memory traffic. The coefficients
    above the scene's degree are masked, and so are zero.
    """
    vector_count = formats.load_field(descriptor, formats.SH_VECTOR_COUNT).to(tl.int32)
    scene_sh = formats.load_pointer(descriptor, formats.SH_ADDRESS, tl.float32)
    pointer = scene_sh + gaussian_index.to(tl.int64) * (vector_count * 4)
    if vector_count == 1:
        color = _evaluate_sh(view, gaussian, warp.load_global4(pointer, mask), 1)
    else:
        words = ()
        for vector in tl.static_range(MAX_SH_VECTORS):
            words += warp.load_global4(pointer + vector * 4, mask & (vector < vector_count))
        color = _evaluate_sh(view, gaussian, words, MAX_SH_COEFFICIENTS)
    return color


@jit_kernel
def project_clusters(
    descriptors: tl.tensor,
    slabs: tl.tensor,
    active_sat: tl.tensor,
    counters: tl.tensor,
    visible_cluster_counts: tl.tensor,
    visible_clusters: tl.tensor,
    pairs: tl.tensor,
    blend_records: tl.tensor,
    sort_records: tl.tensor,
    bin_counts: tl.tensor,
    extra_chunks: tl.tensor,
    width: int,
    height: int,
    cell_shift: int,
    macro_shift: int,
    bin_count: int,
    slab_index: int,
    cameras_per_branch: int,
    group_capacity: int,
    pair_capacity: int,
    chunk_size: int,
    extra_chunk_capacity: int,
    IS_ANTIALIASED: tl.constexpr,
    HAS_RGB: tl.constexpr,
    IS_SURFACE: tl.constexpr,
) -> None:
    """Project the Gaussians of the visible clusters, and count their intersections with macro tiles.

    A warp processes one (camera, cluster) pair at a time, with one Gaussian per lane. Pairs are numbered camera by
    camera, so that the bins being updated at any moment stay in the cache.

    Grid: (warps,). Writes `pairs`, `blend_records` and `sort_records`, adds to `bin_counts`, and appends to
    `extra_chunks`. PAIR_COUNTER receives the number of pairs, even if it exceeds `pair_capacity`.
    """
    lane = tl.arange(0, WARP_SIZE)
    LOG2_MIN_ALPHA: tl.constexpr = (
        triton_math.ANTIALIASED_LOG2_MIN_ALPHA if IS_ANTIALIASED else triton_math.LOG2_MIN_ALPHA
    )
    size = ImageSize(width.to(tl.float32), height.to(tl.float32))
    all_cameras = tl.arange(0, formats.MAX_CAMERAS)
    slab_cluster_counts = visible_cluster_counts + slab_index * formats.MAX_CAMERAS
    pair_ends = tl.cumsum(tl.load(slab_cluster_counts + all_cameras, all_cameras < cameras_per_branch, 0), 0)
    tl.store(counters + formats.PAIR_COUNTER, tl.max(pair_ends).to(tl.int64), tl.program_id(0) == 0)

    for pair in range(tl.program_id(0), tl.minimum(tl.max(pair_ends), pair_capacity), tl.num_programs(0)):
        is_earlier_camera = pair_ends <= pair
        camera = tl.sum(is_earlier_camera.to(tl.int32))
        first_pair = tl.max(tl.where(is_earlier_camera, pair_ends, 0))
        camera_clusters = visible_clusters + camera * group_capacity * formats.CLUSTERS_PER_GROUP
        part_cluster = tl.load(camera_clusters + (pair - first_pair))
        part = part_cluster >> formats.PART_SHIFT
        cluster = part_cluster - (part << formats.PART_SHIFT)
        descriptor = formats.get_descriptor(descriptors, camera, part, cameras_per_branch)
        view = formats.load_view(descriptor)
        gaussian, source_index, cut, in_cut = _load_cluster(descriptor, view, cluster, IS_ANTIALIASED)
        slab = formats.load_slab(slabs, camera, slab_index)

        conic, box, depth_m, log2_opacity = _project_gaussians(view, size, gaussian, cut, IS_ANTIALIASED)
        in_slab = (slab.near_m < depth_m) & (depth_m <= slab.far_m)
        is_candidate = in_cut & in_slab & (log2_opacity > LOG2_MIN_ALPHA)
        is_visible = is_box_visible(is_candidate, box, active_sat, camera, slab_index, cell_shift)
        visible_lanes = tl.max(warp.ballot_sync(is_visible))
        warp.store_global2(pairs + pair * formats.PAIR_WORDS, camera, visible_lanes, tl.full((), 1, tl.int1))

        if visible_lanes != 0:
            record_index = pair * CLUSTER_SIZE + lane
            x_range = box.left.to(tl.int32) | (box.right.to(tl.int32) << 16)
            y_range = box.top.to(tl.int32) | (box.bottom.to(tl.int32) << 16)
            depth_bits = get_float_bits(depth_m)
            sort_words = sort_records + record_index * formats.SORT_RECORD_WORDS
            warp.store_global4(sort_words, x_range, y_range, depth_bits, source_index, is_visible)
            blend_words = blend_records + record_index * formats.BLEND_RECORD_WORDS
            warp.store_global4(blend_words, conic.center_x, conic.center_y, conic.scale_x, conic.scale_y, is_visible)

            depth_channel = depth_m
            if IS_SURFACE:
                red = part + tl.zeros_like(depth_m)
                gradient_x, gradient_y = triton_math.compute_surface_gradient(view, gaussian)
                # The intercept matches the rounded gradient, so the plane still passes through the mean.
                green, blue = unpack_half2(pack_half2(gradient_x, gradient_y))
                depth_channel = triton_math.compute_surface_intercept(view, size, gaussian, green, blue)
            elif HAS_RGB:
                gaussian_index = cluster * CLUSTER_SIZE + lane
                red, green, blue = _evaluate_color(descriptor, view, gaussian, gaussian_index, is_visible)
            else:
                red = tl.zeros_like(depth_m)
                green = red
                blue = red
            opacity_red = pack_half2(log2_opacity, red)
            green_blue = pack_half2(green, blue)
            warp.store_global4(blend_words + 4, conic.shear, depth_channel, opacity_red, green_blue, is_visible)

            record = SortRecord(x_range, y_range, depth_bits, source_index)
            grid = MacroGrid(width, height, macro_shift, bin_count)
            intersection_count = binning.count_chunk(bin_counts, record, is_visible, camera, slab, grid, 0, chunk_size)
            binning.enqueue_extra_chunks(
                counters, extra_chunks, pair, intersection_count, chunk_size, extra_chunk_capacity
            )
