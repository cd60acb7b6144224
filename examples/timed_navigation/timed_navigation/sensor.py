"""A ring of range sensors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from wandersplat.sim.sensors.base import ObservationSpec, SensorConfig
from wandersplat.utils.config_parser import validate_config


@dataclass(frozen=True, kw_only=True)
class ClearanceConfig(SensorConfig):
    """The rays are evenly spaced. The first points forward, and the others follow counter-clockwise."""

    type = "clearance"
    ray_count: Annotated[int, Meta(ge=1)] = 16
    max_range_m: Annotated[float, Meta(gt=0)] = 2.0

    def __post_init__(self):
        validate_config(self, "clearance")

    def create_sensor(self, name, context):
        return ClearanceSensor(self, name)


class ClearanceSensor:
    """Produces `NAME.ranges_m`: the distance that the robot can move along each ray before it collides."""

    def __init__(self, config, name):
        self._config = config
        self._key = f"{name}.ranges_m"
        self._bearings_rad = np.linspace(0, 2 * np.pi, config.ray_count, endpoint=False)
        self.observation_specs = {self._key: ObservationSpec((config.ray_count,), np.float32)}

    def reset_envs(self, state, env_ids):
        pass

    def read_observations(self, state, env_ids):
        ray_count = self._config.ray_count
        ranges_m = np.empty((len(env_ids), ray_count), np.float32)
        for active_scene, rows in state.group_by_scene(env_ids):
            scene_env_ids = env_ids[rows]
            angles_rad = (state.headings_rad[scene_env_ids, None] + self._bearings_rad).ravel()
            rays_m = self._config.max_range_m * np.column_stack([np.cos(angles_rad), np.sin(angles_rad)])
            starts_m = state.positions_m[scene_env_ids].repeat(ray_count, axis=0)
            nodes = state.nodes[scene_env_ids].repeat(ray_count)
            ends_m, _, _ = active_scene.scene.ground.move_agents(starts_m, nodes, rays_m, slide=False)
            ranges_m[rows] = np.linalg.norm((ends_m - starts_m)[:, :2], axis=1).reshape(-1, ray_count)
        return {self._key: ranges_m}
