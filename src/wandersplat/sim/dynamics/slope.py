"""The pitch and roll of a body that rests on sloping ground."""

import math

import numpy as np

from wandersplat.sim.body_rotation import TILT_CHANNEL
from wandersplat.sim.kernels import HEADING, X, Y, Z
from wandersplat.sim.state import SimulationState
from wandersplat.utils.jit import jit_cached

MIN_PROBE_DISTANCE_M = 0.1
PROBE_DIRECTIONS = np.array([(1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0)])
RIDGE_M2 = 1e-6  # Makes the slope 0 along a direction in which every probe is blocked.


def log_body_tilts(state: SimulationState, env_ids: np.ndarray, body_radius_m: float) -> None:
    """Fit a plane to the walkable ground within the body's radius, and log the tilt of a body on that plane."""
    probe_count = len(PROBE_DIRECTIONS)
    for active_scene, rows in state.group_by_scene(env_ids):
        scene_env_ids = env_ids[rows]
        probe_env_ids = scene_env_ids.repeat(probe_count)
        translations_m = np.tile(PROBE_DIRECTIONS * max(body_radius_m, MIN_PROBE_DISTANCE_M), (len(scene_env_ids), 1))
        probes_m, _, _ = active_scene.scene.ground.move_agents(
            state.positions_m[probe_env_ids], state.nodes[probe_env_ids], translations_m, slide=False
        )
        tilts_rad = _fit_tilts(state.current_states, scene_env_ids, probes_m.reshape(-1, probe_count, 3))
        state.write_channel(TILT_CHANNEL, scene_env_ids, tilts_rad)


@jit_cached(nogil=False)
def _fit_tilts(current_states: np.ndarray, env_ids: np.ndarray, probes_m: np.ndarray) -> np.ndarray:
    """Return the (B, 2) pitch and roll on the least-squares planes through each position and its (B, K, 3) probes."""
    tilts_rad = np.empty((len(env_ids), 2))
    for row, env_id in enumerate(env_ids):
        sum_xx = RIDGE_M2
        sum_yy = RIDGE_M2
        sum_xy = 0.0
        sum_xz = 0.0
        sum_yz = 0.0
        for probe_m in probes_m[row]:
            x = probe_m[X] - current_states[env_id, X]
            y = probe_m[Y] - current_states[env_id, Y]
            z = probe_m[Z] - current_states[env_id, Z]
            sum_xx += x * x
            sum_yy += y * y
            sum_xy += x * y
            sum_xz += x * z
            sum_yz += y * z
        determinant = sum_xx * sum_yy - sum_xy * sum_xy
        gradient_x = (sum_xz * sum_yy - sum_yz * sum_xy) / determinant
        gradient_y = (sum_yz * sum_xx - sum_xz * sum_xy) / determinant
        cos = math.cos(current_states[env_id, HEADING])
        sin = math.sin(current_states[env_id, HEADING])
        pitch_rad = math.atan(cos * gradient_x + sin * gradient_y)
        tilts_rad[row, 0] = pitch_rad
        tilts_rad[row, 1] = math.atan((cos * gradient_y - sin * gradient_x) * math.cos(pitch_rad))
    return tilts_rad
