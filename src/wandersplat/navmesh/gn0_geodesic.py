"""GN0's goal distance and its stall rule.

The distance is the length of a smoothed A* path in pixel steps, on the widest margin that has a path. It
overestimates the geodesic distance, and is discontinuous where the margin changes.
"""

import math
from collections.abc import Iterable

import numpy as np

from wandersplat.navmesh import grid_search
from wandersplat.navmesh.occupancy_map import (
    GN0_COLLISION_MARGIN_PX,
    GN0_MARGINS_PX,
    GN0_SMOOTHING_MARGIN_PX,
    OccupancyMap,
)

type Pixel = tuple[int, int]

# Distances are rounded, so that summation order cannot decide a stall or a success exactly at the radius.
DISTANCE_DECIMALS = 9
# GN0 keeps its last distance until a coordinate changes by more than these absolute and relative tolerances.
UPDATE_ATOL_M = 1e-4
UPDATE_RTOL = 1e-5


class _CostField:
    """8-connected path costs from a goal pixel, expanded on demand."""

    def __init__(self, squared_clearance: np.ndarray, margin_px: int, goal: Pixel, *, cuts_corners: bool) -> None:
        column, row = goal
        self.costs_px = np.full(squared_clearance.shape, np.inf)
        self.costs_px[row, column] = 0.0
        buckets = np.empty((grid_search.BUCKET_COUNT, squared_clearance.size), np.int32)
        buckets[0, 0] = row * squared_clearance.shape[1] + column
        bucket_sizes = np.zeros(grid_search.BUCKET_COUNT, np.int64)
        bucket_sizes[0] = 1
        self._kernel_arguments = (squared_clearance, margin_px, cuts_corners, self.costs_px, buckets, bucket_sizes)
        self._level = 0

    def compute_cost_px(self, start: Pixel, max_cost_px: float = math.inf) -> float:
        """Return the cost from `start`, which may be blocked. A cost above `max_cost_px` may be an overestimate."""
        self._level, cost_px = grid_search.expand_costs(*self._kernel_arguments, self._level, *start, max_cost_px)
        return float(cost_px)


class Gn0GoalDistance:
    """GN0's distances to one goal, cached by pixel. Not thread-safe.

    Args:
        occupancy_map: The scene's map.
        goal_m: World position of the goal. If it is blocked, the ring search replaces it.
    """

    def __init__(self, occupancy_map: OccupancyMap, goal_m: np.ndarray) -> None:
        self._map = occupancy_map
        self._goal = self.find_free_pixel(goal_m)
        self._distances_m: dict[Pixel, float] = {}
        self._cost_fields: dict[tuple[int, bool], _CostField] = {}
        self._astar_workspace = np.zeros(occupancy_map.image.shape, np.int32)

    def find_free_pixel(self, position_m: np.ndarray) -> Pixel:
        """Return the pixel of a world position or, if GN0 treats it as blocked, the result of the ring search."""
        pixels = self._map.to_pixels(np.asarray(position_m)[None])
        column, row = grid_search.snap_pixels(self._map.squared_clearance, GN0_COLLISION_MARGIN_PX, pixels)[0].tolist()
        return column, row

    def compute_distance_m(self, position_m: np.ndarray) -> float:
        """Return the distance from a world position, or infinity if there is no path."""
        return self.compute_pixel_distance_m(self.find_free_pixel(position_m))

    def compute_path_m(self, position_m: np.ndarray) -> np.ndarray:
        """Return the (P, 3) pixel centres of the smoothed path from a world position. Empty if there is no path."""
        return self._map.to_world(self._find_smoothed_path(self.find_free_pixel(position_m)))

    def compute_pixel_distance_m(self, start: Pixel) -> float:
        """Return the distance from a pixel that `find_free_pixel` returned, or infinity if there is no path."""
        if start not in self._distances_m:
            path = self._find_smoothed_path(start)
            length_m = self._compute_line_lengths_m(np.diff(path, axis=0)).sum() if len(path) else math.inf
            self._distances_m[start] = round(float(length_m), DISTANCE_DECIMALS)
        return self._distances_m[start]

    def compute_min_distance_m(self, starts: Iterable[Pixel]) -> float:
        """Return the minimum distance over free pixels. A* runs only where lower bounds leave the minimum open."""
        pixels = list(set(starts))
        line_bounds_m = self._compute_line_lengths_m(np.array(pixels) - self._goal)
        min_distance_m = self.compute_pixel_distance_m(pixels[line_bounds_m.argmin()])
        for pixel in self._distances_m.keys() & pixels:
            min_distance_m = min(min_distance_m, self._distances_m[pixel])

        # A smoothed path is an 8-connected path that may cut corners, so the shortest such path is a lower bound.
        min_step_m = float(self._map.pixel_size_m.min())
        tolerance_m = 10.0**-DISTANCE_DECIMALS
        candidates = []
        for index in np.flatnonzero(line_bounds_m < min_distance_m - tolerance_m):
            margin_px = self.select_margin_px(pixels[index])
            if margin_px is not None:
                cost_field = self._get_cost_field(margin_px, cuts_corners=True)
                cost_px = cost_field.compute_cost_px(pixels[index], min_distance_m / min_step_m)
                candidates.append((cost_px * min_step_m, pixels[index]))
        for lower_bound_m, pixel in sorted(candidates):
            if lower_bound_m >= min_distance_m - tolerance_m:
                break
            min_distance_m = min(min_distance_m, self.compute_pixel_distance_m(pixel))
        return min_distance_m

    def select_margin_px(self, start: Pixel) -> int | None:
        """Return the widest of GN0's margins that has a path from `start`, or None.

        A* does not test the start pixel, and cuts no corners. A path therefore exists exactly if the start or one of
        its four edge neighbours is in the goal's 4-connected region.
        """
        column, row = start
        goal_column, goal_row = self._goal
        for margin_px in GN0_MARGINS_PX:
            if self._map.squared_clearance[goal_row, goal_column] <= margin_px**2:
                continue
            labels = self._map.get_region_labels(margin_px)
            row_neighbours = labels[row, max(column - 1, 0) : column + 2].tolist()
            column_neighbours = labels[max(row - 1, 0) : row + 2, column].tolist()
            if labels.item(goal_row, goal_column) in row_neighbours + column_neighbours:
                return margin_px
        return None

    def _find_smoothed_path(self, start: Pixel) -> np.ndarray:
        if start == self._goal:
            return np.array([start])
        margin_px = self.select_margin_px(start)
        if margin_px is None:
            return np.empty((0, 2), np.int64)
        squared_clearance = self._map.squared_clearance
        cost_field = self._get_cost_field(margin_px, cuts_corners=False)
        cost_px = cost_field.compute_cost_px(start)
        path = grid_search.find_astar_path(
            squared_clearance, margin_px, cost_field.costs_px, cost_px, start, self._goal, self._astar_workspace
        )
        return grid_search.shortcut_path(squared_clearance, GN0_SMOOTHING_MARGIN_PX, path, math.inf)

    def _get_cost_field(self, margin_px: int, *, cuts_corners: bool) -> _CostField:
        key = (margin_px, cuts_corners)
        if key not in self._cost_fields:
            self._cost_fields[key] = _CostField(
                self._map.squared_clearance, margin_px, self._goal, cuts_corners=cuts_corners
            )
        return self._cost_fields[key]

    def _compute_line_lengths_m(self, offsets_px: np.ndarray) -> np.ndarray:
        """Return the (N,) summed pixel steps of the Bresenham lines with (N, 2) column and row offsets."""
        spans_px = np.abs(offsets_px)
        diagonal_counts = spans_px.min(axis=1)
        straight_counts = spans_px - diagonal_counts[:, None]
        pixel_size_m = self._map.pixel_size_m
        return (straight_counts * pixel_size_m).sum(axis=1) + diagonal_counts * math.hypot(*pixel_size_m)


class Gn0EpisodeTracker:
    """The distances that GN0 measures along one trajectory, computed on demand, and its stall counter.

    Step 0 is the start, and step N is the state after N actions. Not thread-safe.

    Args:
        occupancy_map: The scene's map.
        start_m: The dataset's start, before any relocation.
        goal_m: The dataset's goal, before any relocation.
        stall_steps: Number of consecutive unchanged distances that make a stall: GN0's `STALL_PATIENCE` plus 1.

    Attributes:
        is_trapped: Whether the start is blocked. GN0's agent then never leaves its pixel, so the distance is constant
            whatever positions are added.
    """

    def __init__(self, occupancy_map: OccupancyMap, start_m: np.ndarray, goal_m: np.ndarray, stall_steps: int) -> None:
        self._map = occupancy_map
        self._goal_distance = Gn0GoalDistance(occupancy_map, goal_m)
        self._stall_steps = stall_steps
        column, row = occupancy_map.to_pixels(np.asarray(start_m)[None])[0]
        margin_px = min(occupancy_map.margin_px, GN0_COLLISION_MARGIN_PX)
        self.is_trapped = bool(occupancy_map.squared_clearance[row, column] <= margin_px**2)

        self._measured_pixels: list[Pixel] = []  # By step.
        self._measured_position_m = [math.inf, math.inf]
        self._measured_pixel = self._goal_distance.find_free_pixel(start_m)
        self._last_free_pixel = self._measured_pixel
        self.reset_stall_counter(0)

    def update_positions(self, positions_m: np.ndarray) -> None:
        """Add the steps that are new in the trajectory so far, whose N + 1 rows begin with world x and y."""
        new_positions_m = positions_m[len(self._measured_pixels) :, :2]
        if self.is_trapped:
            self._measured_pixels += [self._measured_pixel] * len(new_positions_m)
            return
        pixels = self._map.to_pixels(new_positions_m)
        are_free = self._map.squared_clearance[pixels[:, 1], pixels[:, 0]] > GN0_COLLISION_MARGIN_PX**2
        states = zip(new_positions_m.tolist(), pixels.tolist(), are_free.tolist(), strict=True)
        for position_m, (column, row), is_free in states:
            if is_free:
                self._last_free_pixel = (column, row)
            coordinates_m = zip(position_m, self._measured_position_m, strict=True)
            if any(abs(new - old) > UPDATE_ATOL_M + UPDATE_RTOL * abs(new) for new, old in coordinates_m):
                self._measured_position_m = position_m
                self._measured_pixel = self._last_free_pixel
            self._measured_pixels.append(self._measured_pixel)

    def compute_distance_m(self, step: int) -> float:
        """Return the distance at a step, or infinity if there is no path."""
        return self._goal_distance.compute_pixel_distance_m(self._measured_pixels[step])

    def compute_min_distance_m(self, last_step: int) -> float:
        """Return the minimum distance over the steps 0 to `last_step`."""
        return self._goal_distance.compute_min_distance_m(self._measured_pixels[: last_step + 1])

    def reset_stall_counter(self, step: int) -> None:
        """Restart the counter at a step, with a previous distance of infinity, as at the start of an episode."""
        self._counter_reset_step = step
        # The earliest step at which a sequence of equal distances can still begin.
        self._sequence_start_step = step - 1

    def find_stall_step(self) -> int | None:
        """Return the first step since the counter's reset after which GN0 overrides the policy, or None.

        Each window of `stall_steps` comparisons is scanned backward from its end, and one change of distance
        eliminates all windows that contain it. A moving agent thus costs about two distances per window.
        """
        while self._sequence_start_step + self._stall_steps < len(self._measured_pixels):
            end_step = self._sequence_start_step + self._stall_steps
            window = range(end_step, self._sequence_start_step, -1)
            change_step = next((step for step in window if self._has_distance_changed(step)), None)
            if change_step is None:
                return end_step
            self._sequence_start_step = change_step
        return None

    def _has_distance_changed(self, step: int) -> bool:
        if step == self._counter_reset_step:
            return math.isfinite(self.compute_distance_m(step))
        if self._measured_pixels[step] == self._measured_pixels[step - 1]:
            return False
        return self.compute_distance_m(step) != self.compute_distance_m(step - 1)
