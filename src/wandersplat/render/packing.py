"""The two-level bounding volume hierarchy of a scene: Gaussians in clusters, and clusters in groups."""

from dataclasses import dataclass

import numpy as np
import torch

from wandersplat.render.gaussian_math import CULLING_MARGIN, HALF_LOG2_E, LOG2_MIN_ALPHA
from wandersplat.render.hierarchy.builder import MAX_COARSE_RATIO
from wandersplat.render.hierarchy.cache import load_or_build_hierarchy
from wandersplat.render.modes import RenderMode
from wandersplat.render.structs import (
    CLUSTER_SIZE,
    CLUSTERS_PER_GROUP,
    GROUP_SIZE,
    Gaussian,
    GaussianCut,
    Node,
    NodeCut,
)
from wandersplat.splats import Splats
from wandersplat.utils.errors import InputError

LOG2_OPACITY_FIELD = Gaussian._fields.index("log2_opacity")
SOURCE_INDEX_FIELD = len(Gaussian._fields)
GAUSSIAN_FIELD_COUNT = SOURCE_INDEX_FIELD + 1
NODE_FIELD_COUNT = len(Node._fields)
CUT_FIELD_COUNT = len(GaussianCut._fields)
NODE_CUT_FIELD_COUNT = len(NodeCut._fields)

MAX_GAUSSIANS = 2**27  # The GPU's sort key has 27 bits for the source index.
MAX_OPACITY = 0.999  # As in gsplat, no Gaussian is fully opaque.
INVISIBLE_LOG2_OPACITY = -16.0  # Far below LOG2_MIN_ALPHA.
MAX_SCALE_M = 1e4  # This fills any view, and the float32 projection of a larger Gaussian would overflow.

_SCALE_FIELD = Gaussian._fields.index("scale_x")
_MORTON_BITS = 14  # per axis
_MAX_QUANTILE_SAMPLES = 65536
_RADIUS_MARGIN = 1.001  # A valid pose may deviate from a rigid transform by this factor.


@dataclass(frozen=True, eq=False)
class PackedScene:
    """A scene as float32 tensors. Siblings are adjacent on the last axis, so that a warp's loads coalesce.

    In the anti-aliased mode, the fields of `GaussianCut` follow those of each Gaussian, and the fields of `NodeCut`
    those of each cluster and group.

    Attributes:
        gaussians: (clusters, GAUSSIAN_FIELD_COUNT, CLUSTER_SIZE). The fields are those of `Gaussian` and then, as int32
            bits, the source index: the Gaussian's index in its `Splats`, which breaks ties in depth. Invisible
            Gaussians pad the last group.
        clusters: (groups, NODE_FIELD_COUNT, CLUSTERS_PER_GROUP), with the fields of `Node`.
        groups: (NODE_FIELD_COUNT, groups), with the fields of `Node`.
        coarse_sh: (M, K, 3) spherical harmonics of the coarse Gaussians, in host memory. Their source indices follow
            those of the scene's own Gaussians.
    """

    gaussians: torch.Tensor
    clusters: torch.Tensor
    groups: torch.Tensor
    coarse_sh: np.ndarray


def convert_to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `array` as a contiguous float32 tensor on `device`. On the CPU, the two may share memory."""
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(device)


def pack_scene(splats: Splats, device: torch.device, render_mode: RenderMode) -> PackedScene:
    """Sort a scene's Gaussians spatially, and compute the bounds of its clusters and groups on `device`.

    In the anti-aliased mode, the coarse Gaussians of the scene's hierarchy are packed with its own.

    Raises:
        InputError: If `splats` has more than `MAX_GAUSSIANS` Gaussians, or a value that is not finite.
    """
    has_cut = render_mode == "antialiased"
    max_count = int(MAX_GAUSSIANS / (1 + MAX_COARSE_RATIO)) if has_cut else MAX_GAUSSIANS
    if len(splats) > max_count:
        raise InputError(f"splats has {len(splats):,} Gaussians; the maximum is {max_count:,}. Crop the scene.")
    # A hierarchy is built from values of the CPU, because a difference in rounding could change which Gaussians merge.
    fields = _convert_to_fields(splats, torch.device("cpu") if has_cut else device)
    coarse_sh = splats.sh[:0].copy()
    if len(splats) == 0:
        gaussian_field_count = GAUSSIAN_FIELD_COUNT + (CUT_FIELD_COUNT if has_cut else 0)
        node_field_count = NODE_FIELD_COUNT + (NODE_CUT_FIELD_COUNT if has_cut else 0)
        return PackedScene(
            gaussians=torch.empty(0, gaussian_field_count, CLUSTER_SIZE, dtype=torch.float32, device=device),
            clusters=torch.empty(0, node_field_count, CLUSTERS_PER_GROUP, dtype=torch.float32, device=device),
            groups=torch.empty(node_field_count, 0, dtype=torch.float32, device=device),
            coarse_sh=coarse_sh,
        )

    if has_cut:
        hierarchy = load_or_build_hierarchy(
            fields.numpy(),
            np.ascontiguousarray(splats.sh[:, 0]),
            lambda: _compute_morton_codes(fields[:, :3]).argsort(stable=True).int().numpy(),
            antialiased=splats.antialiased,
            thread_count=torch.get_num_threads(),
        )
        fields = torch.cat([fields.to(device), convert_to_tensor(hierarchy.coarse_gaussians, device)])
        coarse_sh = hierarchy.compute_coarse_sh(splats.sh)
        radii_m = _compute_visible_radii(fields)
        source_indices = torch.from_numpy(hierarchy.packed_order).to(device)
        cuts = convert_to_tensor(hierarchy.compute_cuts(), device)
    else:
        radii_m = _compute_visible_radii(fields)
        source_indices = _compute_spatial_order(fields[:, :3], radii_m)
        cuts = fields.new_empty(len(fields), 0)

    padding_count = -len(fields) % GROUP_SIZE
    source_indices = torch.cat([source_indices, source_indices[-1:].expand(padding_count)])
    gaussians = _interleave_gaussians(fields, cuts, source_indices)
    sorted_means = gaussians[:, :3].transpose(0, 1).contiguous()
    sorted_radii_m = radii_m[source_indices]
    cluster_bounds = _compute_node_bounds(sorted_means, sorted_radii_m, CLUSTER_SIZE)
    group_bounds = _compute_node_bounds(sorted_means, sorted_radii_m, GROUP_SIZE)
    if has_cut:
        cluster_bounds = torch.cat([cluster_bounds, _compute_node_cuts(gaussians, 1)])
        group_bounds = torch.cat([group_bounds, _compute_node_cuts(gaussians, CLUSTERS_PER_GROUP)])
    return PackedScene(
        gaussians=gaussians,
        clusters=cluster_bounds.view(len(cluster_bounds), -1, CLUSTERS_PER_GROUP).transpose(0, 1).contiguous(),
        groups=group_bounds,
        coarse_sh=coarse_sh,
    )


def _convert_to_fields(splats: Splats, device: torch.device) -> torch.Tensor:
    """Return the (N, 11) fields of `Gaussian`, or raise `InputError` if a value of `splats` is not finite."""
    means = convert_to_tensor(splats.means, device)
    quats = torch.nn.functional.normalize(convert_to_tensor(splats.quats, device))
    scales = convert_to_tensor(splats.scales, device).abs().clamp_max(MAX_SCALE_M)
    opacities = convert_to_tensor(splats.opacities, device)
    log2_opacities = opacities.clamp(2.0**INVISIBLE_LOG2_OPACITY, MAX_OPACITY).log2()
    fields = torch.cat([means, quats, scales, log2_opacities[:, None]], dim=1)

    # A sum is finite only if all its terms are, and needs no temporary array.
    sh_sum = torch.from_numpy(np.require(splats.sh, None, "W")).sum()
    if not (fields.sum(dtype=torch.float64) + sh_sum).isfinite():
        raise InputError("splats contains NaN or infinite values. Remove those Gaussians before rendering.")
    return fields


def _compute_visible_radii(fields: torch.Tensor) -> torch.Tensor:
    """Return the (N,) distance in metres from its mean up to which each Gaussian is visible."""
    squared_cutoffs = (fields[:, LOG2_OPACITY_FIELD] - LOG2_MIN_ALPHA + 2 * CULLING_MARGIN).clamp_min(0) / HALF_LOG2_E
    return fields[:, _SCALE_FIELD : _SCALE_FIELD + 3].amax(1) * squared_cutoffs.sqrt()


def _compute_morton_codes(means: torch.Tensor) -> torch.Tensor:
    """Return the (N,) int64 Morton codes of (N, 3) means, with `_MORTON_BITS` per axis."""
    sample_stride = len(means) // _MAX_QUANTILE_SAMPLES + 1
    lower_m, upper_m = means[::sample_stride].quantile(means.new_tensor([0.001, 0.999]), dim=0)
    # The scene without its outliers fills the central half of the grid.
    grid_size = 1 << _MORTON_BITS
    cells_per_m = (grid_size // 2) / (upper_m - lower_m).max().clamp_min(1e-6)
    cells = ((means - lower_m) * cells_per_m + grid_size // 4).clamp(0, grid_size - 1).int()

    # A lookup table that moves bit i of a coordinate to bit 3 i.
    coordinates = torch.arange(grid_size, device=means.device)
    dilated_coordinates = torch.stack([((coordinates >> bit) & 1) << (3 * bit) for bit in range(_MORTON_BITS)]).sum(0)
    codes = dilated_coordinates.index_select(0, cells[:, 0])
    for axis in (1, 2):
        codes |= (dilated_coordinates << axis).index_select(0, cells[:, axis])
    return codes


def _compute_spatial_order(means: torch.Tensor, radii_m: torch.Tensor) -> torch.Tensor:
    """Return the (N,) indices that sort Gaussians by size class, and within a class by Morton code.

    There are three size classes, so that one large Gaussian does not enlarge the bounds of a cluster of small ones.
    """
    sample_stride = len(means) // _MAX_QUANTILE_SAMPLES + 1
    class_boundaries_m = radii_m[::sample_stride].quantile(means.new_tensor([0.9, 0.99]))
    sort_keys = torch.bucketize(radii_m, class_boundaries_m) << (3 * _MORTON_BITS)
    sort_keys |= _compute_morton_codes(means)
    return sort_keys.argsort(stable=True)


def _interleave_gaussians(fields: torch.Tensor, cuts: torch.Tensor, source_indices: torch.Tensor) -> torch.Tensor:
    """Return `PackedScene.gaussians` for (N, 11) fields and (N, 0 or 3) cuts. Indices after the first N are padding."""
    gaussian_count, field_count = fields.shape
    padded_count = len(source_indices)
    cluster_count = padded_count // CLUSTER_SIZE
    gaussians = fields.new_empty(cluster_count, GAUSSIAN_FIELD_COUNT + cuts.shape[1], CLUSTER_SIZE)
    sorted_fields = fields.index_select(0, source_indices)
    gaussians[:, :field_count] = sorted_fields.view(-1, CLUSTER_SIZE, field_count).transpose(1, 2)
    sorted_cuts = cuts.index_select(0, source_indices)
    gaussians[:, GAUSSIAN_FIELD_COUNT:] = sorted_cuts.view(cluster_count, CLUSTER_SIZE, cuts.shape[1]).transpose(1, 2)
    is_padding = (torch.arange(padded_count, device=fields.device) >= gaussian_count).view(-1, CLUSTER_SIZE)
    gaussians[:, LOG2_OPACITY_FIELD].masked_fill_(is_padding, INVISIBLE_LOG2_OPACITY)
    gaussians.view(torch.int32)[:, SOURCE_INDEX_FIELD] = source_indices.view(-1, CLUSTER_SIZE)
    return gaussians


def _compute_node_bounds(means: torch.Tensor, radii_m: torch.Tensor, node_size: int) -> torch.Tensor:
    """Return the (NODE_FIELD_COUNT, nodes) bounds of each `node_size` consecutive Gaussians.

    Args:
        means: Contiguous means with x, y and z on the first axis, in metres.
        radii_m: The distance from its mean up to which each Gaussian is visible.
        node_size: Gaussians per node.
    """
    means = means.view(3, -1, node_size)
    centers = (means.amin(2) + means.amax(2)) / 2
    offsets = (means - centers[..., None]).abs_()
    half_sizes = offsets.amax(2)
    sphere_radii = offsets.square_().sum(0).amax(1).sqrt() * _RADIUS_MARGIN
    gaussian_radii = radii_m.view(-1, node_size).amax(1)
    return torch.cat([centers, half_sizes, sphere_radii[None], gaussian_radii[None]])


def _compute_node_cuts(gaussians: torch.Tensor, clusters_per_node: int) -> torch.Tensor:
    """Return the (NODE_CUT_FIELD_COUNT, nodes) `NodeCut` fields of each `clusters_per_node` consecutive clusters."""
    min_sizes_m = gaussians[:, GAUSSIAN_FIELD_COUNT].amin(1).view(-1, clusters_per_node).amin(1)
    max_sizes_m = gaussians[:, GAUSSIAN_FIELD_COUNT + 1].amax(1).view(-1, clusters_per_node).amax(1)
    return torch.stack([min_sizes_m, max_sizes_m])
