"""The config of a camera's noise. This module imports neither torch nor Numba."""

import math
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import FieldError

Fraction = Annotated[float, Meta(ge=0, le=1)]
Stops = Annotated[float, Meta(ge=0, le=8)]
DepthM = Annotated[float, Meta(ge=0, le=10_000)]
IntrinsicsFraction = Annotated[float, Meta(ge=0, le=0.2)]


@dataclass(frozen=True, kw_only=True)
class CameraNoiseConfig:
    """The noise and the randomisation of one camera. Every default disables its effect.

    A jitter is sampled once per episode, uniformly between minus and plus its value. Light is linear, and 1 is white.

    Attributes:
        exposure_offset_ev: Constant change of the exposure, in stops.
        exposure_jitter_ev: Jitter of the exposure, in stops.
        white_balance_jitter_ev: Independent jitters of the red and the blue gain, in stops.
        shot_noise: Standard deviation of the light at white. It is proportional to the square root of the light.
        read_noise: Standard deviation of the light at any brightness.
        additive_noise: Standard deviation that is added to the encoded image, on a scale from 0 to 1.
        motion_blur_s: Exposure time, during which the camera moves at the velocity of the last step.
        min_depth_m: A nearer depth becomes 0.
        max_depth_m: A farther depth becomes 0.
        depth_noise_m: Standard deviation of a depth of 1 m. It grows with the square of the depth.
        disparity_step_m: Quantisation step at a depth of 1 m. It grows with the square of the depth.
        depth_step_m: Quantisation step at any depth, such as 0.001 for an image in millimetres.
        depth_dropout: Probability that a square patch of the depth image becomes 0.
        depth_dropout_patch_px: Side length of those patches.
        depth_edge_dropout: Probability that a pixel at a depth discontinuity becomes 0.
        mount_jitter_m: Jitter of the position, along each axis of the camera.
        mount_jitter_deg: Jitter of the orientation, about each axis of the camera.
        focal_jitter: Jitter of the focal length, as a fraction of it.
        principal_point_jitter: Jitter of cx and cy, as fractions of the image's width and height.
    """

    exposure_offset_ev: Annotated[float, Meta(ge=-8, le=8)] = 0.0
    exposure_jitter_ev: Stops = 0.0
    white_balance_jitter_ev: Stops = 0.0
    shot_noise: Fraction = 0.0
    read_noise: Fraction = 0.0
    additive_noise: Fraction = 0.0
    motion_blur_s: Fraction = 0.0
    min_depth_m: DepthM = 0.0
    max_depth_m: DepthM | None = None
    depth_noise_m: Fraction = 0.0
    disparity_step_m: Fraction = 0.0
    depth_step_m: Fraction = 0.0
    depth_dropout: Fraction = 0.0
    depth_dropout_patch_px: Annotated[int, Meta(ge=1, le=8192)] = 1
    depth_edge_dropout: Fraction = 0.0
    mount_jitter_m: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    mount_jitter_deg: Annotated[float, Meta(ge=0, le=45)] = 0.0
    focal_jitter: IntrinsicsFraction = 0.0
    principal_point_jitter: IntrinsicsFraction = 0.0

    def __post_init__(self) -> None:
        validate_config(self, "camera.noise")
        if self.max_depth_m is not None and self.max_depth_m <= self.min_depth_m:
            reason = f"expected more than min_depth_m, which is {self.min_depth_m}, or null for no limit"
            raise FieldError("camera.noise", "max_depth_m", self.max_depth_m, reason)

    def validate_camera(self, model: str, mount_height_m: float) -> None:
        """Raise a `FieldError` of the camera's config if this noise cannot apply to that camera."""
        for name in ("focal_jitter", "principal_point_jitter"):
            if model == "equirectangular" and getattr(self, name):
                raise FieldError("camera", f"noise.{name}", getattr(self, name), f"expected 0 for the model {model}")
        max_jitter_m = mount_height_m / math.sqrt(3)
        if self.mount_jitter_m > max_jitter_m:
            reason = f"expected at most {max_jitter_m:.3f}, which keeps the camera above the floor"
            raise FieldError("camera", "noise.mount_jitter_m", self.mount_jitter_m, reason)

    @property
    def jitters_mount(self) -> bool:
        """Whether the camera's pose is randomised."""
        return bool(self.mount_jitter_m or self.mount_jitter_deg)

    @property
    def jitters_intrinsics(self) -> bool:
        """Whether the images are resampled for a random focal length or principal point."""
        return bool(self.focal_jitter or self.principal_point_jitter)

    @property
    def changes_rgb(self) -> bool:
        """Whether a rendered RGB image is modified."""
        gains_ev = (self.exposure_offset_ev, self.exposure_jitter_ev, self.white_balance_jitter_ev)
        deviations = (self.shot_noise, self.read_noise, self.additive_noise)
        return any((*gains_ev, *deviations, self.motion_blur_s, self.jitters_intrinsics))

    @property
    def changes_depth(self) -> bool:
        """Whether a rendered depth image is modified."""
        lengths_m = (self.min_depth_m, self.max_depth_m, self.depth_noise_m, self.disparity_step_m, self.depth_step_m)
        return any((*lengths_m, self.depth_dropout, self.depth_edge_dropout, self.jitters_intrinsics))
