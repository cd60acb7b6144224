"""Geodesic distances that include changes of height, as Habitat measures them."""

from dataclasses import replace

import numpy as np

from wandersplat.runs.records import Trajectory
from wandersplat.sim.tasks.episode_resolution import ResolvedEpisode
from wandersplat.utils.polylines import compute_3d_length_m, compute_arc_lengths_m

SNAP_TOLERANCE_M = 1e-3
LENGTH_TOLERANCE_M = 1e-7


def convert_to_3d_distances(trajectory: Trajectory, resolved: ResolvedEpisode) -> Trajectory:
    """Replace each goal distance by the summed 3D length of the segments between the shortest path's corners."""
    positions_m = trajectory.positions_m
    distances_m = trajectory.goal_distances_m.copy()
    snapped_m, nodes = resolved.scene.ground.snap_points(positions_m, max_shift_m=SNAP_TOLERANCE_M)
    (pending_steps,) = (np.isfinite(distances_m) & (nodes >= 0)).nonzero()
    while len(pending_steps):
        corners_m = resolved.field.trace_path(snapped_m[pending_steps[0]], nodes[pending_steps[0]])[1:]
        if not len(corners_m):
            pending_steps = pending_steps[1:]
            continue
        # One trace serves every position whose shortest path has the same corners, as its horizontal length shows.
        offsets_m = positions_m[pending_steps] - corners_m[0]
        lengths_m = np.hypot(offsets_m[:, 0], offsets_m[:, 1]) + compute_arc_lengths_m(corners_m)[-1]
        has_corners = np.abs(lengths_m - distances_m[pending_steps]) <= LENGTH_TOLERANCE_M
        has_corners[0] = True
        first_lengths_m = np.linalg.norm(offsets_m[has_corners], axis=1)
        distances_m[pending_steps[has_corners]] = first_lengths_m + compute_3d_length_m(corners_m)
        pending_steps = pending_steps[~has_corners]
    return replace(trajectory, goal_distances_m=distances_m)
