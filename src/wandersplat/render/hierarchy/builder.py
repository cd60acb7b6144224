"""Construction of the hierarchy, level by level from the finest."""

import math
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import repeat
from typing import NamedTuple

import numpy as np

from wandersplat.render.gaussian_math import DILATION_PX2, REFERENCE_FOCAL_PX, SH_C0
from wandersplat.render.hierarchy import moments
from wandersplat.render.hierarchy.clustering import sort_into_clusters
from wandersplat.render.hierarchy.merging import SEGMENT_SIZE, merge_aggregates
from wandersplat.render.hierarchy.moments import create_aggregates, fit_gaussians, jit_kernel

LEVEL_COUNT = 11  # Level 0 is the scene's own Gaussians. Each further level doubles the pixel size.
FIRST_PIXEL_SIZE_PER_SPACING = 0.5  # Level 1's pixel size, relative to the median distance between neighbours.
MIN_FIRST_PIXEL_SIZE_M = 1e-5
MAX_FIRST_PIXEL_SIZE_M = 1e3
UNBOUNDED_PIXEL_SIZE_M = 1e20
# The reference's dilation, in squared pixels of a level.
REFERENCE_DILATION_PX2 = DILATION_PX2 * (moments.TYPICAL_DEPTH_PX / REFERENCE_FOCAL_PX) ** 2
# The limit on coarse Gaussians per Gaussian that they remove. With the cut's fields, the scene grows by under 60%.
MAX_COARSE_RATIO = 0.32
TASK_SIZE = 64 * SEGMENT_SIZE  # Aggregates per task of the thread pool.

_MAX_SPACING_SAMPLES = 65536


class Hierarchy(NamedTuple):
    """A forest whose N leaves are a scene's Gaussians, and whose M inner nodes are coarse Gaussians.

    A node's index is that of its leaf in the scene, or N plus that of its coarse Gaussian.

    Attributes:
        coarse_gaussians: (M, 11) float32 fields of `Gaussian`, with children before their parents.
        coarse_opacity_exponents: (M,) float32 `GaussianCut.opacity_exponent`.
        coarse_constant_sh: (M, 3) float32 coefficients of the constant spherical harmonic.
        parents: (N + M,) int32 index of each node's parent, or -1 for a root.
        parent_weights: (N + M,) float32 fraction of its parent's mass that each node has.
        levels: (N + M,) uint8 level of each node.
        pixel_sizes_m: (LEVEL_COUNT + 1,) float32. A node is in the cut from the pixel size of its level up to that of
            its parent's level. The last element stands for the parent of a root.
        packed_order: (N + M,) int32 node indices, in the order in which they fill clusters and groups.
    """

    coarse_gaussians: np.ndarray
    coarse_opacity_exponents: np.ndarray
    coarse_constant_sh: np.ndarray
    parents: np.ndarray
    parent_weights: np.ndarray
    levels: np.ndarray
    pixel_sizes_m: np.ndarray
    packed_order: np.ndarray

    def compute_cuts(self) -> np.ndarray:
        """Return the (N + M, 3) float32 `GaussianCut` fields of the nodes."""
        parent_levels = _compute_parent_levels(self.levels, self.parents)
        exponents = np.pad(self.coarse_opacity_exponents, (len(self.levels) - len(self.coarse_gaussians), 0))
        return np.stack([self.pixel_sizes_m[self.levels], self.pixel_sizes_m[parent_levels], exponents], axis=1)

    def compute_coarse_sh(self, sh: np.ndarray) -> np.ndarray:
        """Return the (M, K, 3) spherical harmonics of the coarse Gaussians, from the (N, K, 3) of the leaves."""
        coarse_sh = np.zeros((len(self.coarse_gaussians), *sh.shape[1:]), np.float32)
        if sh.shape[1] > 1:
            column_count = 3 * sh.shape[1]
            _average_children(
                sh.reshape(-1, column_count), self.parents, self.parent_weights, coarse_sh.reshape(-1, column_count)
            )
        coarse_sh[:, 0] = self.coarse_constant_sh
        return coarse_sh


def build_hierarchy(
    gaussians: np.ndarray, constant_sh: np.ndarray, morton_order: np.ndarray, *, antialiased: bool, thread_count: int
) -> Hierarchy:
    """Build a scene's hierarchy in linear time. The result does not depend on `thread_count`.

    Args:
        gaussians: (N, 11) float32 fields of `Gaussian`, with N at least 1.
        constant_sh: (N, 3) float32 coefficients of the constant spherical harmonic.
        morton_order: (N,) int32 indices that sort the Gaussians by Morton code.
        antialiased: `Splats.antialiased`. Dilation adds no mass to the Gaussians of such a scene.
        thread_count: The number of threads to use.
    """
    leaf_count = len(gaussians)
    capacity = leaf_count + math.ceil(MAX_COARSE_RATIO * leaf_count)
    parents = np.full(capacity, -1, np.int32)
    weights = np.zeros(capacity, np.float32)  # A root's entry is its mass, which its parent normalises.
    levels = np.zeros(capacity, np.uint8)
    coarse_parts: list[np.ndarray] = []
    coarse_colors = []
    node_count = leaf_count

    with ThreadPoolExecutor(thread_count) as executor:
        order_parts = _split_into_tasks(morton_order)
        aggregates = np.concatenate(
            list(executor.map(lambda order: create_aggregates(gaussians, constant_sh, order), order_parts))
        )
        pixel_sizes_m = _choose_pixel_sizes(aggregates[:, moments.MEAN : moments.MEAN + 3])
        weights[morton_order] = aggregates[:, moments.AREA_SUM] + np.float32(moments.MIN_MASS)
        # The nodes that have no parent yet, and the aggregate that contains each.
        roots = morton_order.copy()
        root_aggregates = np.arange(leaf_count, dtype=np.int32)

        for level in range(1, LEVEL_COUNT):
            pixel_size_m = float(pixel_sizes_m[level])
            dilation_m2 = 0.0 if antialiased else REFERENCE_DILATION_PX2 * pixel_size_m**2
            aggregates, merged_indices = _merge_level(executor, aggregates, pixel_size_m, dilation_m2)
            root_aggregates = merged_indices.take(root_aggregates)
            child_counts = np.bincount(root_aggregates, minlength=len(aggregates))
            stored_indices = _select_stored_aggregates(child_counts, node_count - leaf_count, leaf_count - len(roots))
            roots, root_aggregates = _attach_children(
                roots, root_aggregates, len(aggregates), stored_indices, node_count, parents, weights
            )

            stored_aggregates = aggregates.take(stored_indices, axis=0)
            stored_parts = _split_into_tasks(stored_aggregates)
            coarse_parts.extend(executor.map(fit_gaussians, stored_parts, repeat(dilation_m2)))
            coarse_colors.append(stored_aggregates[:, moments.COLOR : moments.COLOR + 3])
            levels[node_count : node_count + len(stored_indices)] = level
            node_count += len(stored_indices)

        coarse_gaussians = np.concatenate(coarse_parts)
        means_m = np.concatenate([gaussians[:, :3], coarse_gaussians[:, :3]])
        packed_order = _compute_packed_order(executor, means_m, levels[:node_count], parents[:node_count])

    return Hierarchy(
        coarse_gaussians=coarse_gaussians[:, : moments.OPACITY_EXPONENT_FIELD].copy(),
        coarse_opacity_exponents=coarse_gaussians[:, moments.OPACITY_EXPONENT_FIELD].copy(),
        coarse_constant_sh=(np.concatenate(coarse_colors) - 0.5) / SH_C0,
        parents=parents[:node_count],
        parent_weights=weights[:node_count],
        levels=levels[:node_count],
        pixel_sizes_m=pixel_sizes_m,
        packed_order=packed_order,
    )


def _split_into_tasks(array: np.ndarray) -> list[np.ndarray]:
    """Return at least one view of `array`, each with at most TASK_SIZE rows."""
    return np.split(array, range(TASK_SIZE, len(array), TASK_SIZE))


def _choose_pixel_sizes(sorted_means_m: np.ndarray) -> np.ndarray:
    """Return `Hierarchy.pixel_sizes_m` for (N, 3) means in Morton order. They scale with the scene's unit of length."""
    stride = len(sorted_means_m) // _MAX_SPACING_SAMPLES + 1
    offsets_m = sorted_means_m[1::stride].astype(np.float64) - sorted_means_m[:-1:stride]
    spacing_m = np.median(np.linalg.norm(offsets_m, axis=1)) if len(offsets_m) else 0.0
    first_pixel_size_m = np.clip(
        FIRST_PIXEL_SIZE_PER_SPACING * spacing_m, MIN_FIRST_PIXEL_SIZE_M, MAX_FIRST_PIXEL_SIZE_M
    )
    level_sizes_m = first_pixel_size_m * 2.0 ** np.arange(LEVEL_COUNT - 1)
    return np.array([0.0, *level_sizes_m, UNBOUNDED_PIXEL_SIZE_M], np.float32)


def _merge_level(
    executor: Executor, aggregates: np.ndarray, pixel_size_m: float, dilation_m2: float
) -> tuple[np.ndarray, np.ndarray]:
    """Apply `merge_aggregates` in parallel, and join its results."""
    merged_parts = []
    index_parts = []
    merged_count = 0
    parts = _split_into_tasks(aggregates)
    for merged_part, merged_indices in executor.map(merge_aggregates, parts, repeat(pixel_size_m), repeat(dilation_m2)):
        merged_parts.append(merged_part)
        index_parts.append(merged_indices + merged_count)
        merged_count += len(merged_part)
    return np.concatenate(merged_parts), np.concatenate(index_parts)


def _select_stored_aggregates(child_counts: np.ndarray, coarse_count: int, removed_count: int) -> np.ndarray:
    """Return the indices of the aggregates that become coarse Gaussians.

    Those with the fewest children are omitted as MAX_COARSE_RATIO requires. They continue to merge in the next level.

    Args:
        child_counts: The number of roots in each aggregate.
        coarse_count: The number of coarse Gaussians in the finer levels.
        removed_count: The number of leaves minus the number of roots.
    """
    for min_child_count in (2, 3, 4):
        indices = np.flatnonzero(child_counts >= min_child_count)
        newly_removed_count = int(child_counts[indices].sum()) - len(indices)
        if coarse_count + len(indices) <= MAX_COARSE_RATIO * (removed_count + newly_removed_count):
            return indices
    return np.flatnonzero(child_counts - 1 >= 1 / MAX_COARSE_RATIO)  # Each of these is within the limit by itself.


def _compute_parent_levels(levels: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """Return the uint8 level of each node's parent, and LEVEL_COUNT for a root."""
    return np.append(levels, np.uint8(LEVEL_COUNT))[parents]


def _compute_packed_order(
    executor: Executor, means_m: np.ndarray, levels: np.ndarray, parents: np.ndarray
) -> np.ndarray:
    """Return the indices that sort the nodes by their range of levels, and spatially within each such class.

    The Gaussians of a cluster then enter and leave the cut together. They also have similar sizes, because large
    Gaussians merge in coarse levels.
    """
    classes = levels * np.uint8(LEVEL_COUNT + 1) + _compute_parent_levels(levels, parents)
    order = np.argsort(classes, kind="stable").astype(np.int32)  # For uint8, this is a radix sort.
    class_ends = np.bincount(classes).cumsum().tolist()
    class_indices = np.split(order, class_ends[:-1])
    list(executor.map(sort_into_clusters, class_indices, repeat(means_m), [0, *class_ends[:-1]]))
    return order


@jit_kernel
def _attach_children(
    roots: np.ndarray,
    root_aggregates: np.ndarray,
    aggregate_count: int,
    stored_indices: np.ndarray,
    first_node: int,
    parents: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Make the roots in each stored aggregate the children of a new node, numbered from `first_node`.

    Updates `parents` and `weights`, and returns the new `roots` and `root_aggregates`, which overwrite the old.
    """
    aggregate_nodes = np.full(aggregate_count, -1, np.int32)
    for rank, aggregate in enumerate(stored_indices):
        aggregate_nodes[aggregate] = first_node + rank
    for index, root in enumerate(roots):
        parent = aggregate_nodes[root_aggregates[index]]
        if parent >= 0:
            parents[root] = parent
            weights[parent] += weights[root]

    root_count = 0
    for index, root in enumerate(roots):
        if parents[root] >= 0:
            weights[root] /= weights[parents[root]]
        else:
            roots[root_count] = root
            root_aggregates[root_count] = root_aggregates[index]
            root_count += 1
    for aggregate in stored_indices:
        roots[root_count] = aggregate_nodes[aggregate]
        root_aggregates[root_count] = aggregate
        root_count += 1
    return roots[:root_count], root_aggregates[:root_count]


@jit_kernel
def _average_children(sh: np.ndarray, parents: np.ndarray, parent_weights: np.ndarray, coarse_sh: np.ndarray) -> None:
    """Add each node's weighted row of 3 K coefficients to that of its parent in `coarse_sh`."""
    leaf_count = len(sh)
    for node, parent in enumerate(parents):
        if parent >= 0:
            weight = parent_weights[node]
            for column in range(sh.shape[1]):
                coefficient = sh[node, column] if node < leaf_count else coarse_sh[node - leaf_count, column]
                coarse_sh[parent - leaf_count, column] += weight * coefficient
