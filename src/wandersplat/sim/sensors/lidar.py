"""Planar and multi-beam lidar, whose ranges are those of the first surface of the Gaussians on each beam."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from wandersplat.render.lens.beams import Beams
from wandersplat.sim.sensors.base import ObservationBatch, ObservationSpec, Sensor, SensorContext
from wandersplat.sim.sensors.mount import MountedSensorConfig
from wandersplat.sim.sensors.views import MountedSensor, render_sensor_views
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import FieldError

if TYPE_CHECKING:
    from torch import Tensor

    from wandersplat.sim.state import SimulationState

ElevationDeg = Annotated[float, Meta(ge=-90, le=90)]


@dataclass(frozen=True, kw_only=True)
class LidarConfig(MountedSensorConfig):
    """Config of `LidarSensor`.

    Attributes:
        beam_count: Number of beams in each ring, counter-clockwise from the azimuth -`hfov_deg` / 2.
        hfov_deg: The angle from the first beam to the last. At 360, the beams are instead evenly spaced on the circle.
        ring_count: Number of rings, which are evenly spaced in elevation from the lowest to the highest.
        elevation_range_deg: The elevations of the lowest and the highest ring.
        min_range_m: A nearer surface reads as this value.
        max_range_m: A beam without a surface within this range reads as this value.
    """

    type = "lidar"
    mount_height_m: Annotated[float, Meta(gt=0, le=100)] = 0.3
    beam_count: Annotated[int, Meta(ge=1, le=8192)] = 360
    hfov_deg: Annotated[float, Meta(gt=0, le=360)] = 360.0
    ring_count: Annotated[int, Meta(ge=1, le=256)] = 1
    elevation_range_deg: tuple[ElevationDeg, ElevationDeg] = (0.0, 0.0)
    min_range_m: Annotated[float, Meta(ge=0)] = 0.05
    max_range_m: Annotated[float, Meta(gt=0, le=1000)] = 30.0

    def __post_init__(self) -> None:
        validate_config(self, "lidar")
        lowest_deg, highest_deg = self.elevation_range_deg
        if not (lowest_deg == highest_deg if self.ring_count == 1 else lowest_deg < highest_deg):
            expected = "two equal angles" if self.ring_count == 1 else "[lowest, highest]"
            reason = f"expected {expected} for the ring_count {self.ring_count}"
            raise FieldError("lidar", "elevation_range_deg", list(self.elevation_range_deg), reason)
        if self.min_range_m >= self.max_range_m:
            reason = f"expected less than max_range_m, which is {self.max_range_m}"
            raise FieldError("lidar", "min_range_m", self.min_range_m, reason)

    @property
    def is_planar(self) -> bool:
        """Whether all beams lie in the sensor's horizontal plane."""
        return not any(self.elevation_range_deg)

    @property
    def azimuths_rad(self) -> np.ndarray:
        """The (beam_count,) angles of the beams, counter-clockwise from the sensor's forward direction."""
        half_fov_rad = math.radians(self.hfov_deg) / 2 if self.beam_count > 1 else 0.0
        return np.linspace(-half_fov_rad, half_fov_rad, self.beam_count, endpoint=self.hfov_deg < 360)

    @property
    def elevations_rad(self) -> np.ndarray:
        """The (ring_count,) angles of the rings, upwards."""
        return np.radians(np.linspace(*self.elevation_range_deg, self.ring_count))

    @property
    def beams(self) -> Beams:
        """The renderer's description of the beams."""
        return Beams(
            width=self.beam_count,
            height=self.ring_count,
            azimuth_range_rad=(float(self.azimuths_rad[0]), float(self.azimuths_rad[-1])),
            elevation_range_rad=(float(self.elevations_rad[0]), float(self.elevations_rad[-1])),
        )

    def create_mounted_sensor(self, name: str, context: SensorContext) -> MountedSensor:
        """Construct the beams and the pose of this lidar."""
        return MountedSensor(self.beams, self.body_to_camera)

    def create_sensor(self, name: str, context: SensorContext) -> Sensor:
        """Construct the lidar."""
        return LidarSensor(self, name, context)


class LidarSensor:
    """Produces `NAME.ranges` in metres: a float32 tensor of shape (beam_count,), or (ring_count, beam_count)."""

    def __init__(self, config: LidarConfig, name: str, context: SensorContext) -> None:
        self._config = config
        self._context = context
        self._sensor = config.create_mounted_sensor(name, context)
        self._key = f"{name}.ranges"
        self._shape = (config.beam_count,) if config.ring_count == 1 else (config.ring_count, config.beam_count)
        self.observation_specs = {self._key: ObservationSpec(self._shape, np.float32, requires_rendering=True)}

    def reset_envs(self, state: SimulationState, env_ids: np.ndarray) -> None:
        """Do nothing: the sensor is stateless."""

    def read_observations(self, state: SimulationState, env_ids: np.ndarray) -> ObservationBatch:
        """Render the current ranges."""
        ranges_m = self.render_logged_steps(state, env_ids, state.steps[env_ids])
        return {self._key: ranges_m if self._context.request.on_device else ranges_m.cpu()}

    def render_logged_steps(self, state: SimulationState, env_ids: np.ndarray, steps: np.ndarray) -> Tensor:
        """Return the ranges at the (B,) `steps` of (B,) `env_ids`, which may repeat."""
        (views,) = render_sensor_views(self._context, state, [self._sensor], env_ids, steps, "surface")
        _, ranges_m = self._sensor.process_frames(state, env_ids, steps, None, views.depth)
        ranges_m = ranges_m.masked_fill(ranges_m == 0, math.inf).view(len(env_ids), *self._shape)
        return ranges_m.clamp_(self._config.min_range_m, self._config.max_range_m)
