"""Named tuples that the kernels of both back ends pass to each other.

Numba and Triton both compile a named tuple to its separate fields, so these cost nothing at run time. A field is a
scalar under Numba. Under Triton it is a scalar or a tensor with one element per lane.
"""

from typing import Any, NamedTuple

type Real = Any
type Vector = tuple[Real, Real, Real]

CLUSTER_SIZE = 32  # Gaussians per cluster: one for each lane of a warp
CLUSTERS_PER_GROUP = 32
GROUP_SIZE = CLUSTERS_PER_GROUP * CLUSTER_SIZE


class View(NamedTuple):
    """The pose, intrinsics and background of one camera: one row of `view_parameters.create_views`.

    A point `p` of the scene is at `R @ (p - origin) + translation` in the camera frame, and `rIJ` is `R[I, J]`. The
    origin is the camera's position rounded to float32, which preserves precision far from the scene's origin. The GPU
    reads a view in 16-byte loads, so the number of fields is a multiple of 4.
    """

    r00: Real
    r01: Real
    r02: Real
    translation_x: Real
    r10: Real
    r11: Real
    r12: Real
    translation_y: Real
    r20: Real
    r21: Real
    r22: Real
    translation_z: Real
    origin_x: Real
    origin_y: Real
    origin_z: Real
    focal_px: Real
    near_m: Real
    background_red: Real
    background_green: Real
    background_blue: Real
    perspective: Real  # 1 for a pinhole camera, 0 for an orthographic one
    antialiased: Real  # 1 if the camera's scene needs opacity compensation, and otherwise 0
    cut_focal_px: Real  # The focal length that selects the cut. A larger value selects finer Gaussians.
    resolution_ratio_squared: Real  # min(focal_px / REFERENCE_FOCAL_PX, 1)², and 1 in the classic mode


class SkyGradient(NamedTuple):
    """The fields that follow `View` in a row of `create_views`. All are 0 for a uniform background.

    They are separate so that only the last stage loads them.
    """

    red: Real  # The zenith's colour minus the background's.
    green: Real
    blue: Real
    padding: Real
    up_x: Real  # The unit upward direction in the camera frame.
    up_y: Real
    up_z: Real
    inverse_focal_px: Real  # 0 for an orthographic camera


class ImageSize(NamedTuple):
    """The size of an image in pixels, as floats."""

    width: Real
    height: Real


class DepthRange(NamedTuple):
    """The camera-frame depths in (near_m, far_m]."""

    near_m: Real
    far_m: Real


class Box(NamedTuple):
    """A rectangle of pixel indices with inclusive bounds. It is empty if left > right or top > bottom."""

    left: Real
    top: Real
    right: Real
    bottom: Real


class Gaussian(NamedTuple):
    """One 3D Gaussian in the scene's frame, in metres, with its fields in the order of `PackedScene.gaussians`."""

    mean_x: Real
    mean_y: Real
    mean_z: Real
    quat_w: Real
    quat_x: Real
    quat_y: Real
    quat_z: Real
    scale_x: Real
    scale_y: Real
    scale_z: Real
    log2_opacity: Real


class Node(NamedTuple):
    """The bounding volume of a cluster or a group, in the scene's frame, in metres.

    The axis-aligned box and the sphere share a centre, and each contains the means of all the node's Gaussians.
    """

    center_x: Real
    center_y: Real
    center_z: Real
    half_size_x: Real
    half_size_y: Real
    half_size_z: Real
    radius: Real
    gaussian_radius: Real  # The largest distance from its mean at which one of the Gaussians is still visible.


class GaussianCut(NamedTuple):
    """The pixel sizes in [min_pixel_size_m, max_pixel_size_m) at which a Gaussian belongs to the cut.

    The pixel size is the depth divided by `View.cut_focal_px`. For an orthographic camera, the depth counts as 1.

    The reference's dilation grows with depth, and enlarges many small Gaussians more than the one that replaces them.
    So the opacity of a coarse Gaussian is proportional to its depth to the power of `opacity_exponent`.
    """

    min_pixel_size_m: Real
    max_pixel_size_m: Real
    opacity_exponent: Real


class NodeCut(NamedTuple):
    """A range of pixel sizes that contains the `GaussianCut` of every Gaussian in a cluster or a group."""

    min_pixel_size_m: Real
    max_pixel_size_m: Real


class Footprint(NamedTuple):
    """A projected Gaussian before dilation, in pixels from the principal point."""

    x_px: Real
    y_px: Real
    variance_x: Real
    variance_y: Real
    covariance_xy: Real
    determinant: Real


class Conic(NamedTuple):
    """A projected Gaussian: its centre in pixel indices, and its inverse 2D covariance in factored form.

    At the pixel (center_x + dx, center_y + dy):

        log2(alpha) = log2(opacity) - (scale_x * dx)² - (scale_y * (dy - shear * dx))²

    Unlike the usual a dx² + 2 b dx dy + c dy², this sum of squares has no cancellation for a long, thin Gaussian.
    """

    center_x: Real
    center_y: Real
    scale_x: Real
    scale_y: Real
    shear: Real
