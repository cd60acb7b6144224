"""The config of a camera: its image size, lens and mount."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from wandersplat.noise.config import CameraNoiseConfig
from wandersplat.render import Camera, RenderMode, load_camera
from wandersplat.render.lens.models import MAX_FISHEYE_FOV_DEG
from wandersplat.sim.sensors.base import Sensor, SensorContext
from wandersplat.sim.sensors.camera_sensor import CameraSensor, RigCamera
from wandersplat.sim.sensors.mount import MountedSensorConfig
from wandersplat.sim.sensors.views import MountedSensor
from wandersplat.utils.config_parser import validate_config
from wandersplat.utils.errors import FieldError, InputError

PRIMARY_CAMERA_NAME = "camera"
MAX_FOV_DEG = {"pinhole": 179.0, "fisheye": MAX_FISHEYE_FOV_DEG, "equirectangular": 360.0}
CALIBRATED_FIELDS = ("model", "fx", "fy", "cx", "cy", "skew", "distortion")
# Blended depth is too near on a floor that is seen at a grazing angle, so only views like the default one use it.
MIN_BLENDED_HEIGHT_M = 1.2
MAX_BLENDED_FOV_DEG = 90.0

ImageSidePx = Annotated[int, Meta(ge=1, le=8192)]
FieldOfViewDeg = Annotated[float, Meta(ge=1, le=360)]
FocalLengthPx = Annotated[float, Meta(gt=0)]
NearPlaneM = Annotated[float, Meta(ge=0.001, le=100)]


def compute_horizontal_fov_deg(vertical_fov_deg: float, width: float, height: float) -> float:
    """Return the horizontal field of view of an image with square pixels."""
    return math.degrees(2 * math.atan(width / height * math.tan(math.radians(vertical_fov_deg) / 2)))


@dataclass(frozen=True, kw_only=True)
class CameraConfig(MountedSensorConfig):
    """Config of a camera. `Camera` documents `model`, `fx`, `fy`, `cx`, `cy`, `skew` and `distortion`.

    Attributes:
        width: Image width, in pixels.
        height: Image height, in pixels.
        hfov_deg: Horizontal field of view, without distortion. It is derived if `fx` is set or the model is
            equirectangular.
        near_m: Gaussians whose centre is nearer than this are not rendered.
        calibration: A file for `load_camera`. It is replaced by its values, so that a stored run does not need it.
        calibration_camera: The camera of a Kalibr file, such as `cam1`.
        calibration_size: The width and height for which the values in pixels hold. By default, the image's.
        resize: Whether the image may have another size than `calibration_size`, with the same field of view.
        depth_method: `surface` is the first surface on each ray, and `blended` is the opacity-weighted mean of the
            Gaussians' centres. `auto` selects `surface` for a low, tilted or wide camera, and one with a lens model,
            except in the classic render mode.
        noise: Noise and randomisation, or None for an ideal camera.
    """

    type = "camera"
    width: ImageSidePx = 640
    height: ImageSidePx = 360
    hfov_deg: FieldOfViewDeg = 90.0
    near_m: NearPlaneM = 0.01
    model: Literal["pinhole", "fisheye", "equirectangular"] = "pinhole"
    fx: FocalLengthPx | None = None
    fy: FocalLengthPx | None = None
    cx: float | None = None
    cy: float | None = None
    skew: float = 0.0
    distortion: tuple[float, ...] = ()
    calibration: Path | None = None
    calibration_camera: str | None = None
    calibration_size: tuple[ImageSidePx, ImageSidePx] | None = None
    resize: bool = False
    depth_method: Literal["auto", "blended", "surface"] = "auto"
    noise: CameraNoiseConfig | None = None

    def __post_init__(self) -> None:
        validate_config(self, "camera")
        if self.calibration is not None or self.calibration_camera is not None:
            self._set_fields(_read_calibration(self.calibration, self.calibration_camera))
        self._validate_calibration_size()
        if self._has_derived_fov:
            self._set_fields({"hfov_deg": self._compute_fov_deg()})
        elif self.hfov_deg > MAX_FOV_DEG[self.model]:
            reason = f"expected at most {MAX_FOV_DEG[self.model]:g} for the model {self.model}"
            raise FieldError("camera", "hfov_deg", self.hfov_deg, reason)
        _ = self.intrinsics
        if self.noise is not None:
            self.noise.validate_camera(self.model, self.mount_height_m)

    @classmethod
    def complete_arguments(cls, arguments: dict[str, Any], base: CameraConfig | None) -> dict[str, Any]:
        """Add a calibration's values to the fields that a user gives, and reject the fields that would be ignored."""
        if arguments.get("calibration") is not None:
            for name in CALIBRATED_FIELDS:
                if name in arguments:
                    raise FieldError("camera", name, arguments[name], "expected none, because calibration sets it")
            values = _read_calibration(arguments["calibration"], arguments.get("calibration_camera"))
            width, height = values["calibration_size"]
            arguments = {"width": width, "height": height} | arguments | values
            if not arguments.get("resize", base is not None and base.resize):
                _validate_image_size(arguments["width"], arguments["height"], (width, height))
        if "hfov_deg" in arguments:
            inherited = {} if base is None else {name: getattr(base, name) for name in cls.__dataclass_fields__}
            hfov_deg = cls(**inherited | arguments).hfov_deg
            if not math.isclose(hfov_deg, arguments["hfov_deg"]):
                reason = f"expected none, because fx or the model sets it to {hfov_deg:.6g}"
                raise FieldError("camera", "hfov_deg", arguments["hfov_deg"], reason)
        return arguments

    @cached_property
    def intrinsics(self) -> Camera:
        """The renderer's description of this camera."""
        width, height = self.calibration_size or (self.width, self.height)
        fields = {name: getattr(self, name) for name in CALIBRATED_FIELDS}
        if not self._has_derived_fov:
            half_fov_rad = math.radians(self.hfov_deg) / 2
            fields["focal_px"] = width / 2 / (math.tan(half_fov_rad) if self.model == "pinhole" else half_fov_rad)
        camera = Camera(width=width, height=height, near_m=self.near_m, **fields)
        return camera if (width, height) == (self.width, self.height) else camera.resize(self.width, self.height)

    def uses_surface_depth(self, render_mode: RenderMode) -> bool:
        """Return whether `depth_method` selects the first surface in this render mode."""
        if self.depth_method != "auto":
            return self.depth_method == "surface"
        is_low_or_tilted = self.mount_height_m < MIN_BLENDED_HEIGHT_M or self.pitch_deg != 0 or self.roll_deg != 0
        is_wide = self.hfov_deg > MAX_BLENDED_FOV_DEG
        return render_mode != "classic" and (is_low_or_tilted or is_wide or self.intrinsics.has_lens)

    def create_mounted_sensor(self, name: str, context: SensorContext) -> MountedSensor:
        """Construct the optics and the pose of this camera."""
        if self.noise is None:
            return MountedSensor(self.intrinsics, self.body_to_camera)
        from wandersplat.sim.sensors.noisy_camera import NoisyCamera  # It imports Numba.

        return NoisyCamera(self.intrinsics, self.body_to_camera, self.noise, name, context)

    def create_sensor(self, name: str, context: SensorContext) -> Sensor:
        """Construct the camera. The keys of the primary camera have no `NAME.` prefix."""
        prefix = "" if name == PRIMARY_CAMERA_NAME else f"{name}."
        camera = RigCamera(self.create_mounted_sensor(name, context), f"{prefix}images", f"{prefix}depth")
        return CameraSensor([camera], context, (self.height, self.width), self.uses_surface_depth(context.render_mode))

    @property
    def _has_derived_fov(self) -> bool:
        return self.fx is not None or self.model == "equirectangular"

    def _compute_fov_deg(self) -> float:
        half_width = self.width / 2 / self.intrinsics.focal_px
        fov_deg = math.degrees(2 * (math.atan(half_width) if self.model == "pinhole" else half_width))
        return min(max(round(fov_deg, 9), 1.0), MAX_FOV_DEG[self.model])

    def _validate_calibration_size(self) -> None:
        """Record the size for which the values in pixels hold, so that a later change of size is noticed."""
        has_pixel_values = any(value is not None for value in (self.fx, self.fy, self.cx, self.cy))
        size = (self.calibration_size or (self.width, self.height)) if has_pixel_values else None
        self._set_fields({"calibration_size": size})
        if size is not None and not self.resize:
            _validate_image_size(self.width, self.height, size)

    def _set_fields(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


def _read_calibration(path: Path | None, camera_name: str | None) -> dict[str, Any]:
    """Return the fields that replace `calibration` and `calibration_camera`."""
    if path is None:
        raise FieldError("camera", "calibration_camera", camera_name, "expected none without a calibration file")
    try:
        camera = load_camera(path, camera_name)
    except InputError as error:
        reason = str(error).removeprefix(f"{path}: ").rstrip(".").replace("by name", "with calibration_camera")
        raise FieldError("camera", "calibration", str(path), reason) from None
    values = {name: getattr(camera, name) for name in CALIBRATED_FIELDS}
    return values | {"calibration": None, "calibration_camera": None, "calibration_size": (camera.width, camera.height)}


def _validate_image_size(width: int, height: int, calibration_size: tuple[int, int]) -> None:
    if (width, height) != calibration_size:
        name, value = ("width", width) if width != calibration_size[0] else ("height", height)
        reason = (
            f"the calibration is for {calibration_size[0]}x{calibration_size[1]} images, not {width}x{height}. "
            "Use that size, or set the camera's resize to true, which scales the calibration"
        )
        raise FieldError("camera", name, value, reason)
