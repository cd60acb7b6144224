"""Intervals, rectangles and boxes. All are axis-aligned, and all lengths are in metres."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

type Interval = tuple[float, float]  # Minimum, maximum.
type Vector2 = tuple[float, float]
type Vector3 = tuple[float, float, float]
type Box = tuple[float, float, float, float, float, float]  # Minimum corner, then maximum corner.

# Parts of one surface overlap, because Gaussians are translucent at the edge of each part.
_PART_OVERLAP_M = 0.12
_MIN_PART_SIDE_M = 0.01


class Rect(NamedTuple):
    """A rectangle. On a vertical surface, its y coordinates are heights."""

    x_min: float
    y_min: float
    x_max: float
    y_max: float

    @property
    def x_range(self) -> Interval:
        return self.x_min, self.x_max

    @property
    def y_range(self) -> Interval:
        return self.y_min, self.y_max

    @property
    def size(self) -> Vector2:
        return self.x_max - self.x_min, self.y_max - self.y_min

    @property
    def area(self) -> float:
        size_x, size_y = self.size
        return size_x * size_y

    @property
    def center(self) -> Vector2:
        return (self.x_min + self.x_max) / 2, (self.y_min + self.y_max) / 2

    def add_margin(self, margin_m: float) -> Rect:
        """Return a copy with each side moved outward by `margin_m`, or inward if it is negative."""
        return Rect(self.x_min - margin_m, self.y_min - margin_m, self.x_max + margin_m, self.y_max + margin_m)

    def overlaps_rect(self, other: Rect) -> bool:
        """Return whether the interiors of this rectangle and `other` intersect."""
        overlaps_in_x = self.x_min < other.x_max and other.x_min < self.x_max
        overlaps_in_y = self.y_min < other.y_max and other.y_min < self.y_max
        return overlaps_in_x and overlaps_in_y

    def contains_rect(self, other: Rect) -> bool:
        """Return whether `other` lies inside this rectangle, boundary included."""
        contains_in_x = self.x_min <= other.x_min and other.x_max <= self.x_max
        contains_in_y = self.y_min <= other.y_min and other.y_max <= self.y_max
        return contains_in_x and contains_in_y

    def subtract_holes(self, holes: Sequence[Rect]) -> list[Rect]:
        """Return slightly overlapping rectangles that cover this one except for `holes`, omitting slivers."""
        if min(self.size) < _MIN_PART_SIDE_M:
            return []
        overlapping_holes = [hole for hole in holes if hole.overlaps_rect(self)]
        if not overlapping_holes:
            return [self]
        hole = overlapping_holes[0]
        remaining_holes = overlapping_holes[1:]
        column_x_min = max(self.x_min, hole.x_min - _PART_OVERLAP_M)
        column_x_max = min(self.x_max, hole.x_max + _PART_OVERLAP_M)
        left = self._replace(x_max=hole.x_min)
        right = self._replace(x_min=hole.x_max)
        below = Rect(column_x_min, self.y_min, column_x_max, hole.y_min)
        above = Rect(column_x_min, hole.y_max, column_x_max, self.y_max)
        return [part for side in (left, right, below, above) for part in side.subtract_holes(remaining_holes)]


def center_interval(center_m: float, half_length_m: float) -> Interval:
    """Return the interval that extends `half_length_m` to each side of `center_m`."""
    return center_m - half_length_m, center_m + half_length_m


def compute_midpoint(interval: Interval) -> float:
    """Return the center of `interval`."""
    return (interval[0] + interval[1]) / 2


def compute_length(interval: Interval) -> float:
    """Return the length of `interval`."""
    return interval[1] - interval[0]


def compute_floor_areas(floors: np.ndarray) -> np.ndarray:
    """Return the (F,) areas in square metres of the top faces of the (F, 6) boxes `floors`."""
    return np.prod(floors[:, 3:5] - floors[:, :2], axis=1)


def sample_floor_boxes(rng: Generator, floors: np.ndarray, count: int) -> np.ndarray:
    """Sample (count, 6) rows of the (F, 6) boxes `floors` with replacement, weighted by area."""
    areas_m2 = compute_floor_areas(floors)
    return floors[rng.choice(len(floors), count, p=areas_m2 / areas_m2.sum())]
