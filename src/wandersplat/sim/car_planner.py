"""Hybrid A*: a path of arcs, forward and in reverse, that respects a car's turning radius."""

from __future__ import annotations

import heapq
import itertools
import math
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from wandersplat.sim.collision import CollisionConfig, CollisionModel
    from wandersplat.sim.dynamics.limits import MotionLimits
    from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode

CURVATURE_FRACTIONS = (-0.85, -0.4, 0.0, 0.4, 0.85)  # Of the maximum. The rest is the path tracker's margin.
ARC_LENGTH_RADIUS_FRACTION = 0.2
ARC_LENGTH_RANGE_M = (0.1, 0.4)
ARC_LENGTH_SCALES = (1.0, 0.5, 0.25)
HEADING_BIN_COUNT = 48
CLEARANCE_M = 0.08  # Beside the car, which the plan keeps where there is room.
# Costs, in metres or as factors of an arc's length.
REVERSE_COST_FACTOR = 1.5
STEERING_COST_FACTOR = 0.1
LOW_CLEARANCE_COST_FACTOR = 2.0
DIRECTION_CHANGE_COST_M = 0.5
HEURISTIC_WEIGHT = 2.0
EXPANSION_BATCH_SIZE = 24
MAX_EXPANSION_COUNT = 8_000
MIN_PROGRESS_M = 0.3  # Of a path that does not reach the goal.
TARGET_RADIUS_FRACTION = 0.5  # Of the goal radius, as is the next fraction.
ARRIVAL_RADIUS_FRACTION = 0.8


class CarPath(NamedTuple):
    """P poses, of which the first is the start.

    Attributes:
        positions_m: (P,) complex world positions, x + iy.
        headings_rad: (P,) headings.
        directions: (P,) 1 where the car drives forward to the pose, and -1 where it reverses.
    """

    positions_m: np.ndarray
    headings_rad: np.ndarray
    directions: np.ndarray


class _SearchNode(NamedTuple):
    priority_m: float
    order: int  # Breaks ties, so that no later field is compared.
    cost_m: float
    goal_distance_m: float
    position_m: list[float]
    ground_node: int
    heading_rad: float
    direction: float
    cell: tuple[float, ...]
    parent: _SearchNode | None


class CarPlanner:
    """Plans for one car. It searches with long arcs first, and with short ones where those make no progress."""

    def __init__(self, limits: MotionLimits, collision_config: CollisionConfig) -> None:
        arc_length_m = float(np.clip(ARC_LENGTH_RADIUS_FRACTION * limits.turning_radius_m, *ARC_LENGTH_RANGE_M))
        self._max_tolerance_m = 2 * arc_length_m
        self._searches = [_ArcSearch(limits, collision_config, arc_length_m * scale) for scale in ARC_LENGTH_SCALES]

    def plan_path(self, episode: ResolvedEpisode, position_m: np.ndarray, node: int, heading_rad: float) -> CarPath:
        """Return a path from a pose to well within the goal radius, or else toward it.

        The path is empty at the goal, and if the search finds no way to get nearer.
        """
        goal_radius_m = episode.episode.goal_radius_m
        tolerance_m = min(TARGET_RADIUS_FRACTION * goal_radius_m, self._max_tolerance_m)
        distance_m = float(episode.field.get_distances(position_m[None], np.array([node]))[0])
        start = _SearchNode(0.0, 0, 0.0, distance_m, position_m.tolist(), int(node), float(heading_rad), 0.0, (), None)
        if ARRIVAL_RADIUS_FRACTION * goal_radius_m < distance_m < math.inf:
            for search in self._searches:
                end = search.find_nearest_node(episode, start, tolerance_m)
                if end.goal_distance_m < max(distance_m - MIN_PROGRESS_M, ARRIVAL_RADIUS_FRACTION * goal_radius_m):
                    return _trace_path(end)
        return _trace_path(start)


class _ArcSearch:
    """A weighted A* search over arcs of one length, with the geodesic distance as its heuristic."""

    def __init__(self, limits: MotionLimits, collision_config: CollisionConfig, arc_length_m: float) -> None:
        self._collision_config = replace(collision_config, slide=False)
        self._counter = itertools.count(1)
        self._arc_length_m = arc_length_m
        directions = (1.0, -1.0) if limits.reverse_speed_mps > 0 else (1.0,)
        self._directions = np.repeat(directions, len(CURVATURE_FRACTIONS))
        fractions = np.tile(CURVATURE_FRACTIONS, len(directions))
        self._turns_rad = self._directions * fractions * self._arc_length_m / limits.turning_radius_m
        self._chords_m = self._directions * self._arc_length_m * np.exp(0.5j * self._turns_rad)
        cost_factors = np.where(self._directions < 0, REVERSE_COST_FACTOR, 1) + STEERING_COST_FACTOR * abs(fractions)
        self._costs_m = self._arc_length_m * cost_factors
        self._heading_bin_rad = min(2 * math.pi / HEADING_BIN_COUNT, self._turns_rad.max())

    def find_nearest_node(self, episode: ResolvedEpisode, start: _SearchNode, tolerance_m: float) -> _SearchNode:
        """Return a node within `tolerance_m` of the goal, or else the nearest one within the limit of expansions."""
        collision = self._collision_config.create_model(episode.scene)
        open_nodes = [start]
        closed_cells: set[tuple[float, ...]] = set()
        nearest = start
        while open_nodes and len(closed_cells) < MAX_EXPANSION_COUNT:
            parents: list[_SearchNode] = []
            while open_nodes and len(parents) < EXPANSION_BATCH_SIZE:
                candidate = heapq.heappop(open_nodes)
                if candidate.goal_distance_m <= tolerance_m:
                    return candidate
                if candidate.cell not in closed_cells:
                    closed_cells.add(candidate.cell)
                    parents.append(candidate)
                    nearest = candidate if candidate.goal_distance_m < nearest.goal_distance_m else nearest
            if parents:
                for child in self._expand_nodes(parents, episode, collision, closed_cells):
                    heapq.heappush(open_nodes, child)
        return nearest

    def _expand_nodes(
        self,
        parents: list[_SearchNode],
        episode: ResolvedEpisode,
        collision: CollisionModel,
        closed_cells: set[tuple[float, ...]],
    ) -> list[_SearchNode]:
        """Return the ends of the collision-free arcs from `parents`, except those in `closed_cells`."""
        parent_indices, arcs = np.divmod(np.arange(len(parents) * len(self._costs_m)), len(self._costs_m))
        start_headings_rad = np.array([parent.heading_rad for parent in parents])[parent_indices]
        positions_m, nodes, collided = collision.move_agents(
            np.array([parent.position_m for parent in parents])[parent_indices],
            np.array([parent.ground_node for parent in parents])[parent_indices],
            _convert_to_rows(self._chords_m[arcs] * np.exp(1j * start_headings_rad)),
        )
        is_free = ~collided
        parent_indices = parent_indices[is_free]
        arcs = arcs[is_free]
        positions_m = positions_m[is_free]
        nodes = nodes[is_free]
        headings_rad = start_headings_rad[is_free] + self._turns_rad[arcs]
        directions = self._directions[arcs]

        costs_m = np.array([parent.cost_m for parent in parents])[parent_indices] + self._costs_m[arcs]
        parent_directions = np.array([parent.direction for parent in parents])[parent_indices]
        costs_m += DIRECTION_CHANGE_COST_M * (parent_directions * directions < 0)
        lateral_m = _convert_to_rows(1j * CLEARANCE_M * np.exp(1j * headings_rad))
        for translations_m in (lateral_m, -lateral_m):
            probes_m, _, _ = collision.move_agents(positions_m, nodes, translations_m)
            clearances_m = np.linalg.norm((probes_m - positions_m)[:, :2], axis=1)
            costs_m += LOW_CLEARANCE_COST_FACTOR * self._arc_length_m * np.maximum(1 - clearances_m / CLEARANCE_M, 0)
        distances_m = episode.field.get_distances(positions_m, nodes)
        cell_sizes = (self._arc_length_m / 2, self._arc_length_m / 2, 1.0, self._heading_bin_rad, 1.0)
        cells = np.column_stack([positions_m, headings_rad % (2 * math.pi), directions]) // cell_sizes
        priorities_m = costs_m + HEURISTIC_WEIGHT * distances_m
        columns = (priorities_m, costs_m, distances_m, positions_m, nodes, headings_rad, directions)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        children = []
        for (priority_m, *fields), cell, parent_index in zip(
            rows, map(tuple, cells.tolist()), parent_indices, strict=True
        ):
            if cell not in closed_cells:
                children.append(
                    _SearchNode._make((priority_m, next(self._counter), *fields, cell, parents[parent_index]))
                )
        return children


def _convert_to_rows(vectors: np.ndarray) -> np.ndarray:
    return np.column_stack([vectors.real, vectors.imag])


def _trace_path(end: _SearchNode) -> CarPath:
    """Return the path from the start to `end`, which is empty if `end` is the start."""
    nodes = [] if end.parent is None else [end]
    while nodes and nodes[-1].parent is not None:
        nodes.append(nodes[-1].parent)
    nodes.reverse()
    directions = np.array([node.direction for node in nodes])
    directions[:1] = directions[1:2]
    positions_m = np.array([complex(*node.position_m[:2]) for node in nodes], complex)
    return CarPath(positions_m, np.array([node.heading_rad for node in nodes]), directions)
