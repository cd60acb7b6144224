"""The rays of a lidar, which the renderer accepts in place of a camera."""

from dataclasses import dataclass

import numpy as np

from wandersplat.render.lens.models import unproject_equirectangular

# Finer views are more accurate at grazing angles. Those of a planar scan are only a few pixels high.
PLANAR_FOCAL_PX = 1536.0
MULTI_BEAM_FOCAL_PX = 384.0


@dataclass(frozen=True, kw_only=True)
class Beams:
    """A grid of rays, whose image has one row for each elevation and one column for each azimuth.

    Attributes:
        width: Number of azimuths.
        height: Number of elevations.
        azimuth_range_rad: The first and the last azimuth, to the left of the optical axis.
        elevation_range_rad: The first and the last elevation, upwards.
        near_m: Gaussians whose mean is not beyond this depth are culled.
    """

    width: int
    height: int
    azimuth_range_rad: tuple[float, float]
    elevation_range_rad: tuple[float, float]
    near_m: float = 0.01

    has_lens = True
    depth_is_range = True

    @property
    def focal_px(self) -> float:
        """The focal length of the pinhole views from which the ranges are read."""
        return MULTI_BEAM_FOCAL_PX if any(self.elevation_range_rad) else PLANAR_FOCAL_PX

    def compute_rays(self) -> np.ndarray:
        """Return the (H, W, 3) unit rays in the camera frame."""
        azimuths_rad, elevations_rad = np.meshgrid(
            np.linspace(*self.azimuth_range_rad, self.width), np.linspace(*self.elevation_range_rad, self.height)
        )
        return unproject_equirectangular(-azimuths_rad, -elevations_rad)
