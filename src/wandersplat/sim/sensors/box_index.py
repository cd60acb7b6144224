"""Finds the labelled box that contains each of many points, on the device of the points."""

from collections.abc import Sequence

import numpy as np
import torch

from wandersplat.datasets.objects import OrientedBox
from wandersplat.datasets.scene import Landmark

MARGIN_M = 0.03  # A box touches the surface of its object, and the rendered depth scatters around that surface.
# The bottom of a box is raised instead, which excludes the floor or the table on which the object stands.
BOTTOM_INSET_M = 0.03
MIN_INSET_HEIGHT_M = 0.1  # A lower box, such as that of a rug, is not raised.
MIN_CELL_M = 0.25
MAX_SIDE_CELLS = 256
NO_BOX = -1


class BoxIndex:
    """A horizontal grid whose cells list the boxes that overlap them, from the smallest to the largest.

    Args:
        objects: One or more objects.
        device: The device of the queries.
    """

    def __init__(self, objects: Sequence[Landmark], device: torch.device) -> None:
        boxes = [_pad_box(OrientedBox.from_corners(landmark.corners_m)) for landmark in objects]
        centres_m, axes, half_sizes_m = (np.array(values) for values in zip(*boxes, strict=True))
        extents_m = (np.abs(axes) @ half_sizes_m[..., None])[:, :2, 0]
        min_corners_m = centres_m[:, :2] - extents_m
        max_corners_m = centres_m[:, :2] + extents_m
        self._cell_m = max(
            MIN_CELL_M, float((max_corners_m.max(axis=0) - min_corners_m.min(axis=0)).max()) / MAX_SIDE_CELLS
        )
        # The border cells are empty, and stand for everything outside the grid.
        corner_m = min_corners_m.min(axis=0) - 1.5 * self._cell_m
        first_cells = ((min_corners_m - corner_m) / self._cell_m).astype(int)
        end_cells = ((max_corners_m - corner_m) / self._cell_m).astype(int) + 1
        self._side_count = int(end_cells.max()) + 1
        cell_indices = np.arange(self._side_count**2).reshape(self._side_count, -1)
        order = np.argsort(half_sizes_m.prod(axis=1), kind="stable")
        box_cells = [cell_indices[tuple(map(slice, first_cells[index], end_cells[index]))].ravel() for index in order]
        entry_cells = np.concatenate(box_cells)
        entry_boxes = order.repeat(list(map(len, box_cells)))[np.argsort(entry_cells, kind="stable")]
        cell_starts = np.append(0, np.bincount(entry_cells, minlength=cell_indices.size).cumsum())
        # Each row gives the coordinate along one axis of a box, which is from -1 to 1 inside it.
        world_to_box = axes.mT / half_sizes_m[..., None]
        transforms = np.concatenate([world_to_box, -world_to_box @ centres_m[..., None]], axis=2)
        self._corner_m = torch.tensor(corner_m, dtype=torch.float32, device=device)
        self._transforms = torch.tensor(transforms, dtype=torch.float32, device=device)
        self._entry_boxes = torch.tensor(entry_boxes, device=device)
        self._cell_starts = torch.tensor(cell_starts, device=device)

    def find_boxes(self, points_m: torch.Tensor) -> torch.Tensor:
        """Return the index of the smallest box that contains each of (N, 3) world points, or `NO_BOX`.

        A point that is NaN is in no box.
        """
        coordinates = ((points_m[:, :2] - self._corner_m) / self._cell_m).nan_to_num_(0).clamp_(0, self._side_count - 1)
        columns, rows = coordinates.long().unbind(1)
        cells = columns * self._side_count + rows
        entries = self._cell_starts[cells]
        end_entries = self._cell_starts[cells + 1]
        box_indices = torch.full_like(cells, NO_BOX)
        (pending,) = (entries < end_entries).nonzero(as_tuple=True)
        entries = entries[pending]
        while len(pending):
            candidates = self._entry_boxes[entries]
            transforms = self._transforms[candidates]
            x, y, z = points_m[pending, :, None].unbind(1)
            # Element-wise arithmetic keeps the result independent of the batch.
            local = transforms[..., 0] * x + transforms[..., 1] * y + transforms[..., 2] * z + transforms[..., 3]
            is_inside = local.abs_().amax(dim=1) <= 1
            box_indices[pending] = torch.where(is_inside, candidates, NO_BOX)
            entries += 1
            (remaining,) = (~is_inside & (entries < end_entries[pending])).nonzero(as_tuple=True)
            pending = pending[remaining]
            entries = entries[remaining]
        return box_indices


def _pad_box(box: OrientedBox) -> OrientedBox:
    half_sizes_m = box.half_sizes_m + MARGIN_M
    if 2 * box.half_sizes_m[2] < MIN_INSET_HEIGHT_M:
        return box._replace(half_sizes_m=half_sizes_m)
    shift_m = (MARGIN_M + BOTTOM_INSET_M) / 2
    half_sizes_m[2] -= shift_m
    return OrientedBox(box.centre_m + shift_m * box.axes[:, 2], box.axes, half_sizes_m)
