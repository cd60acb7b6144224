"""Selects representative camera poses from the shape of the ground."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from wandersplat.navmesh import Ground

CANDIDATES_PER_VIEWPOINT = 8
HEADING_COUNT = 24
MAX_CLEARANCE_M = 30.0


def select_viewpoints(ground: Ground, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Select unobstructed poses that are far apart on the main region. The result is deterministic.

    Args:
        ground: The scene's ground.
        count: The number of poses.

    Returns:
        (count, 3) positions, and the (count,) heading in radians along which each has the most clearance.
    """
    candidates_m, nodes = ground.sample_points(np.random.default_rng(0), CANDIDATES_PER_VIEWPOINT * count)
    headings_rad = np.linspace(-np.pi, np.pi, HEADING_COUNT, endpoint=False)
    directions = np.column_stack([np.cos(headings_rad), np.sin(headings_rad)])
    starts_m = candidates_m.repeat(HEADING_COUNT, axis=0)
    translations_m = np.tile(MAX_CLEARANCE_M * directions, (len(nodes), 1))
    ends_m, _, _ = ground.move_agents(starts_m, nodes.repeat(HEADING_COUNT), translations_m, slide=False)
    clearances_m = np.linalg.norm(ends_m - starts_m, axis=1).reshape(len(nodes), HEADING_COUNT)

    selected_indices = [int(clearances_m.sum(axis=1).argmax())]
    while len(selected_indices) < count:
        separations_m = np.linalg.norm(candidates_m[:, None] - candidates_m[selected_indices], axis=2).min(axis=1)
        candidate_scores = separations_m * np.median(clearances_m, axis=1)
        selected_indices.append(int(candidate_scores.argmax()))
    return candidates_m[selected_indices], headings_rad[clearances_m[selected_indices].argmax(axis=1)]
