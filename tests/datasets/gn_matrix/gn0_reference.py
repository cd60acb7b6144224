"""An unoptimised statement of GN0's rules, against which the kernels and the scorer are tested."""

import heapq
import math
from fractions import Fraction
from functools import cache
from itertools import pairwise, product

import numpy as np
from scipy.ndimage import distance_transform_edt

MARGINS_PX = (7, 6, 5, 4)


def compute_line(start, end):
    """The pixel nearest to each fraction of the segment. A half rounds toward the start."""
    step_count = max(abs(end[0] - start[0]), abs(end[1] - start[1]))

    def compute_coordinate(axis, index):
        span = end[axis] - start[axis]
        offset = math.ceil(Fraction(abs(span) * index, step_count or 1) - Fraction(1, 2))
        return start[axis] + (offset if span > 0 else -offset)

    for index in range(step_count + 1):
        yield compute_coordinate(0, index), compute_coordinate(1, index)


class ReferenceMap:
    def __init__(self, image, layout):
        self.layout = layout
        self.height, self.width = image.shape
        clearance_px = distance_transform_edt(image >= 200)
        self.free_pixels = {
            margin_px: {(column, row) for row, column in np.argwhere(clearance_px > margin_px).tolist()}
            for margin_px in MARGINS_PX
        }
        self.compute_distance_m = cache(self._compute_distance_m)

    def search_rings(self, pixel):
        for radius in range(max(self.width, self.height)):
            left = max(pixel[0] - radius, 0)
            right = min(pixel[0] + radius, self.width - 1)
            top = max(pixel[1] - radius, 0)
            bottom = min(pixel[1] + radius, self.height - 1)
            ring = [(column, row) for column in range(left, right + 1) for row in (top, bottom)]
            ring += [(column, row) for row in range(top + 1, bottom) for column in (left, right)]
            for candidate in ring:
                if candidate in self.free_pixels[4]:
                    return candidate
        raise ValueError("The map has no free pixel.")

    def find_path(self, start, goal, margin_px):
        free_pixels = self.free_pixels[margin_px]
        costs = {start: 0.0}
        parents = {}
        queue = [(0.0, start)]
        while queue:
            _, pixel = heapq.heappop(queue)
            if pixel == goal:
                path = [goal]
                while path[-1] != start:
                    path.append(parents[path[-1]])
                return path[::-1]
            column, row = pixel
            for dx, dy in product((-1, 0, 1), repeat=2):
                neighbour = (column + dx, row + dy)
                required_pixels = {neighbour, (column + dx, row), (column, row + dy)} if dx and dy else {neighbour}
                cost = costs[pixel] + math.hypot(dx, dy)
                if cost < costs.get(neighbour, math.inf) and required_pixels <= free_pixels:
                    costs[neighbour] = cost
                    parents[neighbour] = pixel
                    heapq.heappush(queue, (cost + math.dist(neighbour, goal), neighbour))
        return None

    def smooth_path(self, path):
        waypoints = [path[0]]
        index = 0
        while index < len(path) - 1:
            visible_indices = (
                end_index
                for end_index in range(len(path) - 1, index, -1)
                if self.free_pixels[7].issuperset(compute_line(path[index], path[end_index]))
            )
            index = next(visible_indices, index + 1)
            waypoints.append(path[index])
        return waypoints

    def _compute_distance_m(self, start, goal):
        start = self.search_rings(start)
        goal = self.search_rings(goal)
        paths = (self.find_path(start, goal, margin_px) for margin_px in MARGINS_PX)
        path = next(filter(None, paths), None)
        if path is None:
            return math.inf
        step_lengths_m = [
            math.dist(self.layout.to_world(first), self.layout.to_world(second))
            for segment in pairwise(self.smooth_path(path))
            for first, second in pairwise(compute_line(*segment))
        ]
        return round(math.fsum(step_lengths_m), 9)

    def move_agent(self, position_m, target_m):
        start = self.layout.to_pixel(position_m)
        end = self.layout.to_pixel(target_m)
        if start == end:
            return target_m
        last_free = start
        for pixel in compute_line(start, end):
            if pixel not in self.free_pixels[4]:
                return self.layout.to_world(last_free)
            last_free = pixel
        return target_m

    def run_episode(self, start_m, heading_rad, goal_m, chunks, *, max_steps, stall_threshold, max_recoveries):
        """Execute chunks of (forward_m, left_m, turn_rad) actions, where None is STOP. STOP follows the last chunk."""
        goal = self.search_rings(self.layout.to_pixel(goal_m))
        position_m = start_m
        distances_m = [self.compute_distance_m(self.layout.to_pixel(position_m), goal)]
        path_length_m = 0.0
        previous_distance_m = math.inf
        stall_count = 0
        remaining_chunks = iter(chunks)
        pending_actions = []
        reverse_actions = []
        stop_reason = None
        while stop_reason is None and len(distances_m) <= max_steps:
            if not reverse_actions:
                stall_count = stall_count + 1 if distances_m[-1] == previous_distance_m else 0
                previous_distance_m = distances_m[-1]
            if stall_count > stall_threshold and max_recoveries:
                max_recoveries -= 1
                reverse_actions = [(-0.08, 0, 0)] * 8
                pending_actions = []
                stall_count = 0
                previous_distance_m = math.inf
            if reverse_actions:
                action = reverse_actions.pop()
            elif stall_count > stall_threshold:
                action = None
                stop_reason = "distance_to_goal_unchanged"
            else:
                pending_actions = pending_actions or list(next(remaining_chunks, [None]))
                action = pending_actions.pop(0)
                stop_reason = None if action else "policy_discrete_stop"

            forward_m, left_m, turn_rad = action or (0, 0, 0)
            delta_m = complex(forward_m, left_m) * complex(math.cos(heading_rad), math.sin(heading_rad))
            reached_m = self.move_agent(position_m, (position_m[0] + delta_m.real, position_m[1] + delta_m.imag))
            path_length_m += math.dist(position_m, reached_m)
            position_m = reached_m
            heading_rad += turn_rad
            distances_m.append(self.compute_distance_m(self.layout.to_pixel(position_m), goal))
        return {
            "start_distance_m": distances_m[0],
            "final_distance_m": distances_m[-1],
            "min_distance_m": min(distances_m),
            "path_length_m": path_length_m,
            "stop_issued": stop_reason is not None,
            "stop_reason": stop_reason or "environment_done",
            "action_count": len(distances_m) - 1,
        }
