"""Camera intrinsics and poses, with OpenCV axes: x right, y down, z forward."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from wandersplat.render.lens.models import unproject_equirectangular, unproject_fisheye, unproject_pinhole
from wandersplat.utils.errors import FieldError

type CameraModel = Literal["pinhole", "fisheye", "equirectangular"]

MAX_SIDE_PX = 8192
DISTORTION_LENGTHS = {"pinhole": (0, 4, 5, 8), "fisheye": (0, 4), "equirectangular": (0,)}


@dataclass(frozen=True, kw_only=True)
class Camera:
    """The intrinsics of a camera, in OpenCV's convention: the centre of the top left pixel is (0, 0).

    Attributes:
        width: Image width in pixels, from 1 to 8,192.
        height: Image height in pixels, from 1 to 8,192.
        focal_px: Focal length of square pixels. It equals `fx` if that is given instead. For an orthographic camera,
            it is the scale in pixels per metre.
        near_m: Depth of the near plane in metres. Gaussians whose mean is not beyond it are culled.
        orthographic: Whether the rays are parallel, as for a top-down map.
        model: `pinhole`, `fisheye` (Kannala-Brandt, up to 200 degrees) or `equirectangular`. The last covers the
            sphere unless it has focal lengths, which are then in pixels per radian.
        fx: Horizontal focal length, in pixels.
        fy: Vertical focal length, in pixels. By default, the horizontal one.
        cx: Column of the principal point. By default, the centre of the image.
        cy: Row of the principal point. By default, the centre of the image.
        skew: The second entry of the camera matrix, in pixels. Fisheye calibrations often have a small one.
        distortion: k1, k2, p1, p2[, k3[, k4, k5, k6]] for a pinhole, and k1, k2, k3, k4 for a fisheye.

    Raises:
        InputError: If a value is out of range.
    """

    width: int
    height: int
    focal_px: float = None  # type: ignore[assignment]  # `__post_init__` derives it if it is omitted.
    near_m: float = 0.01
    orthographic: bool = False
    model: CameraModel = "pinhole"
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    skew: float = 0.0
    distortion: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            side_px = getattr(self, name)
            if not (isinstance(side_px, Integral) and 1 <= int(side_px) <= MAX_SIDE_PX):
                raise self._create_error(name, f"expected an integer from 1 to {MAX_SIDE_PX}")
        if self.model not in DISTORTION_LENGTHS:
            raise self._create_error("model", f"expected one of {', '.join(get_args(CameraModel.__value__))}")
        self._resolve_focal_lengths()
        for name, side_px in (("cx", self.width), ("cy", self.height)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and -0.5 <= float(value) <= side_px - 0.5):
                raise self._create_error(name, f"expected a position inside the {self.width}x{self.height} image")
        if not (isinstance(self.skew, Real) and abs(self.skew) < self.focal_px):
            raise self._create_error("skew", "expected a magnitude below the focal length")
        object.__setattr__(self, "distortion", tuple(np.asarray(self.distortion, float).ravel().tolist()))
        lengths = DISTORTION_LENGTHS[self.model]
        if len(self.distortion) not in lengths or not all(map(math.isfinite, self.distortion)):
            counts = " or ".join(map(str, lengths))
            raise self._create_error("distortion", f"expected {counts} finite coefficients for the model {self.model}")
        if self.orthographic and self.has_lens:
            raise self._create_error("orthographic", "expected False for a camera with a lens model")

    @property
    def projection(self) -> tuple[float, float, float, float]:
        """The values of fx, fy, cx and cy, with the defaults filled in."""
        is_full_sphere = self.model == "equirectangular" and self.fx is None
        default_fy = self.height / math.pi if is_full_sphere else self.focal_px
        cx = (self.width - 1) / 2 if self.cx is None else self.cx
        cy = (self.height - 1) / 2 if self.cy is None else self.cy
        return self.focal_px, self.fy or default_fy, cx, cy

    @property
    def has_lens(self) -> bool:
        """Whether images are resampled, because this is not a pinhole with square pixels, centred and undistorted."""
        return (
            self.model != "pinhole"
            or any(self.distortion)
            or self.skew != 0
            or self.fy not in (None, self.focal_px)
            or self.cx not in (None, (self.width - 1) / 2)
            or self.cy not in (None, (self.height - 1) / 2)
        )

    @property
    def depth_is_range(self) -> bool:
        """Whether depth is the distance along the ray instead of z, which is not positive beyond 180 degrees."""
        return self.model != "pinhole"

    def compute_rays(self, pixels: ArrayLike | None = None) -> np.ndarray:
        """Return the unit rays of a perspective camera, which are NaN where the lens forms no image.

        Args:
            pixels: (..., 2) columns and rows. By default, the (H, W, 2) centres of all pixels.

        Returns:
            (..., 3) float64 directions in the camera frame.
        """
        if pixels is None:
            pixels = np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1)
        columns, rows = np.moveaxis(np.asarray(pixels, np.float64), -1, 0)
        fx, fy, cx, cy = self.projection
        y = (rows - cy) / fy
        x = (columns - cx - self.skew * y) / fx
        if self.model == "equirectangular":
            return unproject_equirectangular(x, y)
        unproject = unproject_fisheye if self.model == "fisheye" else unproject_pinhole
        return unproject(x, y, self.distortion)

    def resize(self, width: int, height: int) -> "Camera":
        """Return the intrinsics of this camera's images after they are resized, with the same field of view."""
        fx, fy, cx, cy = self.projection
        scale_x = width / self.width
        scale_y = height / self.height
        return replace(
            self,
            width=width,
            height=height,
            focal_px=fx * scale_x,
            fx=fx * scale_x,
            fy=fy * scale_y,
            cx=(cx + 0.5) * scale_x - 0.5,
            cy=(cy + 0.5) * scale_y - 0.5,
            skew=self.skew * scale_x,
        )

    def _resolve_focal_lengths(self) -> None:
        for name in ("fx", "fy", "focal_px", "near_m"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise self._create_error(name, "expected a positive, finite number")
        focal_px = self.fx
        if focal_px is None and self.model == "equirectangular":
            focal_px = self.width / math.tau
        if focal_px is None and self.focal_px is None:
            raise self._create_error("focal_px", "expected a positive, finite number, or fx and fy instead")
        if focal_px is not None and self.focal_px not in (None, focal_px):
            raise self._create_error("focal_px", f"expected None, because fx or the model sets it to {focal_px}")
        object.__setattr__(self, "focal_px", focal_px or self.focal_px)

    def _create_error(self, name: str, reason: str) -> FieldError:
        return FieldError("Camera", name, getattr(self, name), reason)


def level_poses(eye_m: np.ndarray, heading_rad: np.ndarray) -> np.ndarray:
    """Compute the poses of cameras with zero pitch and roll in a Z-up world.

    Args:
        eye_m: (B, 3) camera positions in metres.
        heading_rad: (B,) viewing directions, counter-clockwise from +X.

    Returns:
        (B, 4, 4) float64 world-to-camera matrices.
    """
    cos_heading = np.cos(heading_rad)
    sin_heading = np.sin(heading_rad)
    poses = np.zeros((len(eye_m), 4, 4))
    # The rows of the rotation are the camera's right, down and forward axes in the world frame.
    poses[:, 0, 0] = sin_heading
    poses[:, 0, 1] = -cos_heading
    poses[:, 1, 2] = -1
    poses[:, 2, 0] = cos_heading
    poses[:, 2, 1] = sin_heading
    poses[:, 0, 3] = cos_heading * eye_m[:, 1] - sin_heading * eye_m[:, 0]
    poses[:, 1, 3] = eye_m[:, 2]
    poses[:, 2, 3] = -(cos_heading * eye_m[:, 0] + sin_heading * eye_m[:, 1])
    poses[:, 3, 3] = 1
    return poses
