"""Culling and projection of one depth slab. `formats` describes the arrays."""

import numpy as np

from wandersplat.render.cpu import formats
from wandersplat.render.cpu.formats import TILE_SIZE
from wandersplat.render.cpu.jit import (
    CACHE_LINE_BYTES,
    jit_inline,
    jit_kernel,
    numba_math,
    prefetch_cache_line,
    vectorizable_math,
)
from wandersplat.render.gaussian_math import ANTIALIASED_LOG2_MIN_ALPHA, LOG2_MIN_ALPHA
from wandersplat.render.packing import (
    GAUSSIAN_FIELD_COUNT,
    INVISIBLE_LOG2_OPACITY,
    LOG2_OPACITY_FIELD,
    NODE_FIELD_COUNT,
    SOURCE_INDEX_FIELD,
)
from wandersplat.render.structs import (
    CLUSTER_SIZE,
    Box,
    Conic,
    DepthRange,
    Gaussian,
    GaussianCut,
    ImageSize,
    Node,
    NodeCut,
    View,
)

# A cluster is first projected into a field-major staging array, so that the loop over its Gaussians vectorises.
# The array has the fields of a record up to the depth, and then the determinant ratio.
_DETERMINANT_RATIO = formats.DEPTH + 1
_STAGING_FIELD_COUNT = _DETERMINANT_RATIO + 1


@jit_inline
def _load_node(fields: np.ndarray, child: int) -> Node:
    return Node(
        center_x=fields[0, child],
        center_y=fields[1, child],
        center_z=fields[2, child],
        half_size_x=fields[3, child],
        half_size_y=fields[4, child],
        half_size_z=fields[5, child],
        radius=fields[6, child],
        gaussian_radius=fields[7, child],
    )


@jit_inline
def _load_gaussian(fields: np.ndarray, lane: int) -> Gaussian:
    return Gaussian(
        mean_x=fields[0, lane],
        mean_y=fields[1, lane],
        mean_z=fields[2, lane],
        quat_w=fields[3, lane],
        quat_x=fields[4, lane],
        quat_y=fields[5, lane],
        quat_z=fields[6, lane],
        scale_x=fields[7, lane],
        scale_y=fields[8, lane],
        scale_z=fields[9, lane],
        log2_opacity=fields[10, lane],
    )


@jit_inline
def _prefetch_cluster(gaussians: np.ndarray, cluster_index: int) -> None:
    address = np.int64(gaussians.ctypes.data) + cluster_index * gaussians.strides[0]
    for offset in range(0, gaussians.strides[0], CACHE_LINE_BYTES):
        prefetch_cache_line(address + offset)


@jit_inline
def _load_staged_box(staging: np.ndarray, lane: int) -> Box:
    return Box(
        left=staging[formats.BOX_LEFT * CLUSTER_SIZE + lane],
        top=staging[formats.BOX_TOP * CLUSTER_SIZE + lane],
        right=staging[formats.BOX_RIGHT * CLUSTER_SIZE + lane],
        bottom=staging[formats.BOX_BOTTOM * CLUSTER_SIZE + lane],
    )


@jit_inline
def _stage_projection(
    staging: np.ndarray, lane: int, conic: Conic, box: Box, depth_m: float, log2_opacity: float
) -> None:
    staging[formats.CENTER_X * CLUSTER_SIZE + lane] = conic.center_x
    staging[formats.CENTER_Y * CLUSTER_SIZE + lane] = conic.center_y
    staging[formats.SCALE_X * CLUSTER_SIZE + lane] = conic.scale_x
    staging[formats.SCALE_Y * CLUSTER_SIZE + lane] = conic.scale_y
    staging[formats.SHEAR * CLUSTER_SIZE + lane] = conic.shear
    staging[formats.BOX_LEFT * CLUSTER_SIZE + lane] = box.left
    staging[formats.BOX_TOP * CLUSTER_SIZE + lane] = box.top
    staging[formats.BOX_RIGHT * CLUSTER_SIZE + lane] = box.right
    staging[formats.BOX_BOTTOM * CLUSTER_SIZE + lane] = box.bottom
    staging[formats.LOG2_OPACITY * CLUSTER_SIZE + lane] = log2_opacity
    staging[formats.DEPTH * CLUSTER_SIZE + lane] = depth_m


@jit_inline
def _stage_classic_cluster(view: View, size: ImageSize, fields: np.ndarray, staging: np.ndarray) -> None:
    for lane in range(CLUSTER_SIZE):
        gaussian = _load_gaussian(fields, lane)
        conic, box, depth_m, determinant_ratio = numba_math.project_gaussian(view, size, gaussian)
        _stage_projection(staging, lane, conic, box, depth_m, gaussian.log2_opacity)
        staging[_DETERMINANT_RATIO * CLUSTER_SIZE + lane] = determinant_ratio


@jit_inline
def _stage_antialiased_cluster(view: View, size: ImageSize, fields: np.ndarray, staging: np.ndarray) -> None:
    """Project a cluster with the pixel filter. Gaussians outside the cut receive an invisible opacity."""
    for lane in range(CLUSTER_SIZE):
        gaussian = _load_gaussian(fields, lane)
        cut = GaussianCut(
            min_pixel_size_m=fields[GAUSSIAN_FIELD_COUNT, lane],
            max_pixel_size_m=fields[GAUSSIAN_FIELD_COUNT + 1, lane],
            opacity_exponent=fields[GAUSSIAN_FIELD_COUNT + 2, lane],
        )
        conic, box, depth_m, log2_opacity = vectorizable_math.project_filtered_gaussian(view, size, gaussian, cut)
        if not vectorizable_math.is_in_cut(view, gaussian, cut):
            log2_opacity = INVISIBLE_LOG2_OPACITY
        _stage_projection(staging, lane, conic, box, depth_m, log2_opacity)


@jit_inline
def _shade_surface(view: View, size: ImageSize, gaussian: Gaussian, record: np.ndarray) -> None:
    gradient_x, gradient_y = numba_math.compute_surface_gradient(view, gaussian)
    record[formats.DEPTH] = numba_math.compute_surface_intercept(view, size, gaussian, gradient_x, gradient_y)
    record[formats.CHANNELS] = 0
    record[formats.CHANNELS + 1] = gradient_x
    record[formats.CHANNELS + 2] = gradient_y


@jit_inline
def _overlaps_active_tile(active_sat: np.ndarray, box: Box) -> bool:
    """Return whether a box passes frustum and occlusion culling."""
    if box.left > box.right or box.top > box.bottom:
        return False
    start_column = int(box.left) // TILE_SIZE
    start_row = int(box.top) // TILE_SIZE
    end_column = int(box.right) // TILE_SIZE + 1
    end_row = int(box.bottom) // TILE_SIZE + 1
    added_corners = active_sat[end_row, end_column] + active_sat[start_row, start_column]
    subtracted_corners = active_sat[start_row, end_column] + active_sat[end_row, start_column]
    return bool(added_corners > subtracted_corners)


@jit_kernel
def cull_nodes(
    view: View,
    size: ImageSize,
    slab: DepthRange,
    active_sat: np.ndarray,
    nodes: np.ndarray,
    parent_indices: np.ndarray,
    visible_indices: np.ndarray,
    min_depths_m: np.ndarray,
) -> int:
    """List the children of some parents that intersect the slab and overlap an active tile.

    Args:
        view: The camera.
        size: The image size.
        slab: The slab's depths.
        active_sat: The summed-area table of active tiles.
        nodes: (parents, fields, children per parent) clusters or groups, with the fields of `PackedScene`.
        parent_indices: (P,) parents whose children are tested.
        visible_indices: (P * children per parent,) output: the index of each visible child within its level.
        min_depths_m: Output of the same shape: each visible child's minimum depth within the slab.

    Returns:
        The number of visible children.
    """
    visible_count = 0
    child_count = nodes.shape[2]
    has_cut = nodes.shape[1] > NODE_FIELD_COUNT
    for parent_index in parent_indices:
        fields = nodes[parent_index]
        for child in range(child_count):
            depths = slab
            if has_cut:
                cut = NodeCut(fields[NODE_FIELD_COUNT, child], fields[NODE_FIELD_COUNT + 1, child])
                depths = numba_math.clip_slab_to_cut(view, cut, slab)
                if depths.near_m > depths.far_m:
                    continue
            box, min_depth_m, max_depth_m = numba_math.project_node(view, size, _load_node(fields, child), depths)
            if min_depth_m <= max_depth_m and _overlaps_active_tile(active_sat, box):
                visible_indices[visible_count] = parent_index * child_count + child
                min_depths_m[visible_count] = min_depth_m
                visible_count += 1
    return visible_count


@jit_kernel
def project_clusters(
    view: View,
    size: ImageSize,
    slab: DepthRange,
    active_sat: np.ndarray,
    gaussians: np.ndarray,
    cluster_indices: np.ndarray,
    records: np.ndarray,
    sort_keys: np.ndarray,
    is_surface: bool,
) -> int:
    """Project the Gaussians of some clusters, and keep those that lie in the slab and overlap an active tile.

    Args:
        view: The camera.
        size: The image size.
        slab: The slab's depths.
        active_sat: The summed-area table of active tiles.
        gaussians: `PackedScene.gaussians`, whose number of fields determines the render mode.
        cluster_indices: (C,) clusters to project.
        records: (C * CLUSTER_SIZE, RECORD_SIZE) output: one record per visible Gaussian.
        sort_keys: (C * CLUSTER_SIZE,) int64 output: the depth's bits in the high word, and the source index in the low.
        is_surface: Whether to shade the records as surfaces of part 0.

    Returns:
        The number of visible Gaussians.
    """
    staging = np.empty(_STAGING_FIELD_COUNT * CLUSTER_SIZE, np.float32)
    staging_bits = staging.view(np.int32)
    has_cut = gaussians.shape[1] > GAUSSIAN_FIELD_COUNT
    log2_min_alpha = ANTIALIASED_LOG2_MIN_ALPHA if has_cut else LOG2_MIN_ALPHA
    visible_count = 0
    for rank, cluster_index in enumerate(cluster_indices):
        _prefetch_cluster(gaussians, cluster_indices[min(rank + 1, len(cluster_indices) - 1)])
        fields = gaussians[cluster_index]
        if has_cut:
            _stage_antialiased_cluster(view, size, fields, staging)
        else:
            _stage_classic_cluster(view, size, fields, staging)

        for lane in range(CLUSTER_SIZE):
            if (
                slab.near_m < staging[formats.DEPTH * CLUSTER_SIZE + lane] <= slab.far_m
                and staging[formats.LOG2_OPACITY * CLUSTER_SIZE + lane] > log2_min_alpha
                and _overlaps_active_tile(active_sat, _load_staged_box(staging, lane))
            ):
                for field in range(formats.DEPTH + 1):
                    records[visible_count, field] = staging[field * CLUSTER_SIZE + lane]
                if view.antialiased and not has_cut:
                    records[visible_count, formats.LOG2_OPACITY] = numba_math.compensate_opacity(
                        fields[LOG2_OPACITY_FIELD, lane], staging[_DETERMINANT_RATIO * CLUSTER_SIZE + lane]
                    )
                mean_x = fields[0, lane]
                mean_y = fields[1, lane]
                mean_z = fields[2, lane]
                records[visible_count, formats.MEAN_X] = mean_x
                records[visible_count, formats.MEAN_Y] = mean_y
                records[visible_count, formats.MEAN_Z] = mean_z
                if is_surface:
                    _shade_surface(view, size, _load_gaussian(fields, lane), records[visible_count])
                # Positive floats have the same order as their bits.
                depth_bits = np.int64(staging_bits[formats.DEPTH * CLUSTER_SIZE + lane])
                source_index = np.float32(fields[SOURCE_INDEX_FIELD, lane]).view(np.int32)
                sort_keys[visible_count] = depth_bits << 32 | source_index
                visible_count += 1
    return visible_count
