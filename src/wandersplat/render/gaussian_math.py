"""The projection, culling and colour of one Gaussian, written once for both back ends.

Each function runs on scalars under Numba and on the lanes of a warp under Triton. It may therefore use only operators
and the functions of `xp` that both NumPy and `triton.language` have, and it may not branch on a value.
`utils.backend_modules.compile_for_backend` creates a back end's copy of this module.

Reordering floating-point operations here changes pixels, and with them the scores of image policies.
"""

import numpy as xp

from wandersplat.render.structs import (
    Box,
    Conic,
    DepthRange,
    Footprint,
    Gaussian,
    GaussianCut,
    ImageSize,
    Node,
    NodeCut,
    Real,
    SkyGradient,
    Vector,
    View,
)

LOG2_MIN_ALPHA = -7.994353436858858  # log2(1 / 255). A sample with a lower alpha is skipped.
# A pixel becomes inactive at this transmittance: all that lies behind adds under 1/8 of an 8-bit level.
MIN_TRANSMITTANCE = 2.0**-11
DILATION_PX2 = 0.3  # The variance that 3DGS adds to each 2D covariance; gsplat's `eps2d`.
DILATION_MARGIN_PX = 2.0  # The dilation enlarges a footprint by at most 1.83 px.
HALF_LOG2_E = 0.7213475204444817  # exp(-d² / 2) = 2^(-HALF_LOG2_E * d²)
SH_C0 = 0.28209479  # The constant spherical harmonic.
# Culling uses a threshold this much below that of blending, in log2(alpha), so that rounding never changes a pixel.
CULLING_MARGIN = 0.05

# The anti-aliased mode approximates the classic image at this focal length, averaged over each of its own pixels.
REFERENCE_FOCAL_PX = 768.0
PIXEL_FILTER_PX2 = 0.085  # The variance of the Gaussian that stands for a pixel's box filter.
PIXEL_FILTER_MARGIN_PX = 1.3  # Replaces DILATION_MARGIN_PX at small focal lengths.
# The Gaussian that would leave a pixel at most this transmittance receives all of the remaining weight instead.
ANTIALIASED_MIN_TRANSMITTANCE = 2.0**-6
ANTIALIASED_LOG2_MIN_ALPHA = -7.0  # It must be at least LOG2_MIN_ALPHA, which the bounds of clusters use.
# Only Gaussians near the optical axis are clipped. A view at eye height is then that for which the scene was trained.
CLIPPING_RADIUS_M = 1.0  # It grows with the tangent of half the field of view, beyond 90 degrees.
CLIPPING_RAMP = 0.3  # The outer fraction of that radius, in which clipping decreases to none.
CLIPPED_EXTENT_SIGMAS = 3.0
SURFACE_TRANSMITTANCE = 0.5  # A pixel's surface is the Gaussian that reduces its transmittance to this value.
SURFACE_THICKNESS_PX = 0.1  # Added to a Gaussian's sigmas, which bounds the depth gradient of one that is seen edge-on.
FULL_OPACITY_DEPTH_PX = 512.0  # A coarse Gaussian has its stored opacity from this many minimum pixel sizes away.
CUT_MARGIN = 1e-5  # Widens a node's range of pixel sizes, so that rounding never culls a Gaussian of the cut.


def clamp(value: Real, minimum: Real, maximum: Real) -> Real:
    """Return `value` limited to [minimum, maximum]."""
    return xp.minimum(xp.maximum(value, minimum), maximum)


def transform_to_camera(view: View, x: Real, y: Real, z: Real) -> tuple[Real, Real, Real]:
    """Return the camera-frame (x, y, z) of a point in the scene's frame, in metres."""
    offset_x = x - view.origin_x
    offset_y = y - view.origin_y
    offset_z = z - view.origin_z
    camera_x = view.r00 * offset_x + view.r01 * offset_y + view.r02 * offset_z + view.translation_x
    camera_y = view.r10 * offset_x + view.r11 * offset_y + view.r12 * offset_z + view.translation_y
    camera_z = view.r20 * offset_x + view.r21 * offset_y + view.r22 * offset_z + view.translation_z
    return camera_x, camera_y, camera_z


def compute_pixel_box(size: ImageSize, left: Real, top: Real, right: Real, bottom: Real) -> Box:
    """Return the image's pixels whose centres lie in a rectangle, which is in pixels from the principal point."""
    principal_x = 0.5 * size.width - 0.5
    principal_y = 0.5 * size.height - 0.5
    return Box(
        left=clamp(xp.ceil(left + principal_x), 0.0, size.width),
        top=clamp(xp.ceil(top + principal_y), 0.0, size.height),
        right=clamp(xp.floor(right + principal_x), -1.0, size.width - 1.0),
        bottom=clamp(xp.floor(bottom + principal_y), -1.0, size.height - 1.0),
    )


def compute_inverse_depth(view: View, depth_m: Real) -> Real:
    """Return the factor of the perspective division: 1 / depth_m, or 1 for an orthographic camera."""
    return 1.0 / (view.perspective * depth_m + (1.0 - view.perspective))


def compute_slope_limits(view: View, size: ImageSize) -> tuple[Real, Real]:
    """Return the maximum |x / z| and |y / z| in the projection's Jacobian: as in 3DGS, 1.3 times the frustum's.

    Both are 0 for an orthographic camera.
    """
    limit_per_px = 0.65 * view.perspective / view.focal_px
    return size.width * limit_per_px, size.height * limit_per_px


def compute_slope_range(
    center_m: Real, half_size_m: Real, gaussian_radius_m: Real, inverse_near: Real, inverse_far: Real, slope_limit: Real
) -> tuple[Real, Real]:
    """Return the minimum and maximum x / z, or y / z, that the Gaussians of a node can cover.

    Args:
        center_m: The node's centre on the camera's x or y axis.
        half_size_m: Half the extent of the node's means on that axis.
        gaussian_radius_m: `Node.gaussian_radius`.
        inverse_near: `compute_inverse_depth` of the node's minimum depth.
        inverse_far: The same for its maximum depth.
        slope_limit: The result of `compute_slope_limits` for that axis.
    """
    slope = xp.minimum((xp.abs(center_m) + half_size_m) * inverse_near, slope_limit)
    padded_half_size_m = half_size_m + gaussian_radius_m * xp.sqrt(1.0 + slope * slope)
    lower_m = center_m - padded_half_size_m
    upper_m = center_m + padded_half_size_m
    min_slope = xp.minimum(lower_m * inverse_near, lower_m * inverse_far)
    max_slope = xp.maximum(upper_m * inverse_near, upper_m * inverse_far)
    return min_slope, max_slope


def compute_half_size_along(node: Node, axis_x: Real, axis_y: Real, axis_z: Real) -> Real:
    """Return half the extent of a node's means along a unit vector, from the tighter of its box and its sphere."""
    box_half_size = (
        xp.abs(axis_x) * node.half_size_x + xp.abs(axis_y) * node.half_size_y + xp.abs(axis_z) * node.half_size_z
    )
    return xp.minimum(box_half_size, node.radius)


def project_node(view: View, size: ImageSize, node: Node, slab: DepthRange) -> tuple[Box, Real, Real]:
    """Bound the part of a node that lies in a depth slab, for frustum and occlusion culling.

    Returns:
        A box that contains every pixel that those Gaussians cover, and their minimum and maximum depth in metres.
        The minimum exceeds the maximum if the node lies outside the slab.
    """
    x, y, z = transform_to_camera(view, node.center_x, node.center_y, node.center_z)
    half_x = compute_half_size_along(node, view.r00, view.r01, view.r02)
    half_y = compute_half_size_along(node, view.r10, view.r11, view.r12)
    half_z = compute_half_size_along(node, view.r20, view.r21, view.r22)
    half_z += 1e-5 * (xp.abs(x) + xp.abs(y) + xp.abs(z) + node.radius)  # Covers the rounding of each Gaussian's depth.
    min_depth_m = xp.maximum(z - half_z, slab.near_m)
    max_depth_m = xp.minimum(z + half_z, slab.far_m)

    inverse_near = compute_inverse_depth(view, min_depth_m)
    inverse_far = compute_inverse_depth(view, xp.maximum(max_depth_m, min_depth_m))
    limit_x, limit_y = compute_slope_limits(view, size)
    left, right = compute_slope_range(x, half_x, node.gaussian_radius, inverse_near, inverse_far, limit_x)
    top, bottom = compute_slope_range(y, half_y, node.gaussian_radius, inverse_near, inverse_far, limit_y)
    margin_px = PIXEL_FILTER_MARGIN_PX + (DILATION_MARGIN_PX - PIXEL_FILTER_MARGIN_PX) * view.resolution_ratio_squared
    box = compute_pixel_box(
        size,
        view.focal_px * left - margin_px,
        view.focal_px * top - margin_px,
        view.focal_px * right + margin_px,
        view.focal_px * bottom + margin_px,
    )
    return box, min_depth_m, max_depth_m


def rotate_to_gaussian(gaussian: Gaussian, x: Real, y: Real, z: Real) -> Vector:
    """Return the components of the vector v = (x, y, z) along the Gaussian's axes.

    This rotates v by the inverse of the quaternion (w, q), as v + w t + cross(t, q) with t = 2 cross(v, q).
    """
    cross_x = 2.0 * (y * gaussian.quat_z - z * gaussian.quat_y)
    cross_y = 2.0 * (z * gaussian.quat_x - x * gaussian.quat_z)
    cross_z = 2.0 * (x * gaussian.quat_y - y * gaussian.quat_x)
    return (
        x + gaussian.quat_w * cross_x + cross_y * gaussian.quat_z - cross_z * gaussian.quat_y,
        y + gaussian.quat_w * cross_y + cross_z * gaussian.quat_x - cross_x * gaussian.quat_z,
        z + gaussian.quat_w * cross_z + cross_x * gaussian.quat_y - cross_y * gaussian.quat_x,
    )


def multiply_by_covariance_factor(gaussian: Gaussian, x: Real, y: Real, z: Real) -> Vector:
    """Return the row vector (x, y, z) times R S, where the Gaussian's 3D covariance is (R S) (R S)ᵀ."""
    local_x, local_y, local_z = rotate_to_gaussian(gaussian, x, y, z)
    return local_x * gaussian.scale_x, local_y * gaussian.scale_y, local_z * gaussian.scale_z


def project_footprint(view: View, size: ImageSize, gaussian: Gaussian) -> tuple[Footprint, Real]:
    """Project a Gaussian to the image by EWA splatting. Return its footprint and its depth in metres."""
    x, y, depth_m = transform_to_camera(view, gaussian.mean_x, gaussian.mean_y, gaussian.mean_z)
    inverse_depth = compute_inverse_depth(view, xp.maximum(depth_m, view.near_m))
    px_per_m = view.focal_px * inverse_depth
    limit_x, limit_y = compute_slope_limits(view, size)
    slope_x = clamp(x * inverse_depth, -limit_x, limit_x)
    slope_y = clamp(y * inverse_depth, -limit_y, limit_y)

    # The 2D covariance is T Tᵀ with the (2, 3) matrix T = J W R S, for the Jacobian J and the view's rotation W.
    t00, t01, t02 = multiply_by_covariance_factor(
        gaussian,
        px_per_m * (view.r00 - slope_x * view.r20),
        px_per_m * (view.r01 - slope_x * view.r21),
        px_per_m * (view.r02 - slope_x * view.r22),
    )
    t10, t11, t12 = multiply_by_covariance_factor(
        gaussian,
        px_per_m * (view.r10 - slope_y * view.r20),
        px_per_m * (view.r11 - slope_y * view.r21),
        px_per_m * (view.r12 - slope_y * view.r22),
    )
    return create_footprint(px_per_m * x, px_per_m * y, (t00, t01, t02), (t10, t11, t12)), depth_m


def dot(a: Vector, b: Vector) -> Real:
    """Return the dot product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def add_scaled(a_factor: Real, a: Vector, b_factor: Real, b: Vector) -> Vector:
    """Return a_factor * a + b_factor * b."""
    return a_factor * a[0] + b_factor * b[0], a_factor * a[1] + b_factor * b[1], a_factor * a[2] + b_factor * b[2]


def project_clipped_footprint(view: View, size: ImageSize, gaussian: Gaussian) -> tuple[Footprint, Real]:
    """Project a Gaussian like `project_footprint`, but clip it first if it extends behind the lens.

    EWA splatting would smear such a Gaussian across the image. It is compressed in depth, about its mean, until its
    near end reaches the lens. Its footprint therefore stays within the bounds of `project_node`.
    """
    x, y, depth_m = transform_to_camera(view, gaussian.mean_x, gaussian.mean_y, gaussian.mean_z)
    row_x = multiply_by_covariance_factor(gaussian, view.r00, view.r01, view.r02)
    row_y = multiply_by_covariance_factor(gaussian, view.r10, view.r11, view.r12)
    row_z = multiply_by_covariance_factor(gaussian, view.r20, view.r21, view.r22)
    inverse_variance_z = 1.0 / (dot(row_z, row_z) + 1e-20)
    x_per_z = dot(row_x, row_z) * inverse_variance_z
    y_per_z = dot(row_y, row_z) * inverse_variance_z

    axis_distance_m = xp.maximum(xp.abs(x) - CLIPPED_EXTENT_SIGMAS * xp.sqrt(dot(row_x, row_x)), xp.abs(y))
    radius_m = CLIPPING_RADIUS_M * xp.maximum(0.5 * size.width / view.focal_px, 1.0)
    strength = view.perspective * clamp((1.0 - axis_distance_m / radius_m) * (1.0 / CLIPPING_RAMP), 0.0, 1.0)
    front_depth_m = xp.maximum(depth_m, view.near_m)
    depth_per_extent = front_depth_m * xp.sqrt(inverse_variance_z) * (1.0 / CLIPPED_EXTENT_SIGMAS)
    reduction = strength * xp.maximum(1.0 - depth_per_extent, 0.0)  # of the sigma in depth

    inverse_depth = compute_inverse_depth(view, front_depth_m)
    px_per_m = view.focal_px * inverse_depth
    limit_x, limit_y = compute_slope_limits(view, size)
    slope_x = clamp(x * inverse_depth, -limit_x, limit_x)
    slope_y = clamp(y * inverse_depth, -limit_y, limit_y)
    first_row = add_scaled(px_per_m, row_x, px_per_m * (reduction * (slope_x - x_per_z) - slope_x), row_z)
    second_row = add_scaled(px_per_m, row_y, px_per_m * (reduction * (slope_y - y_per_z) - slope_y), row_z)
    return create_footprint(px_per_m * x, px_per_m * y, first_row, second_row), depth_m


def create_footprint(x_px: Real, y_px: Real, first_row: Vector, second_row: Vector) -> Footprint:
    """Return the footprint with this centre and the covariance T Tᵀ, from the two rows of T."""
    t00, t01, t02 = first_row
    t10, t11, t12 = second_row
    # det(T Tᵀ) is the squared norm of the cross product of T's rows. The usual difference of two products would lose
    # all precision for a long, thin Gaussian.
    cross_x = t01 * t12 - t02 * t11
    cross_y = t02 * t10 - t00 * t12
    cross_z = t00 * t11 - t01 * t10
    return Footprint(
        x_px=x_px,
        y_px=y_px,
        variance_x=t00 * t00 + t01 * t01 + t02 * t02,
        variance_y=t10 * t10 + t11 * t11 + t12 * t12,
        covariance_xy=t00 * t10 + t01 * t11 + t02 * t12,
        determinant=cross_x * cross_x + cross_y * cross_y + cross_z * cross_z,
    )


def compute_dilated_determinant(footprint: Footprint, dilation_px2: Real) -> Real:
    """Return the determinant of a footprint's covariance after `dilation_px2` is added to its diagonal."""
    variance_x = footprint.variance_x + dilation_px2
    variance_y = footprint.variance_y + dilation_px2
    return footprint.determinant + dilation_px2 * (variance_x + variance_y - dilation_px2)


def create_conic(
    size: ImageSize, footprint: Footprint, dilation_px2: Real, inverse_determinant: Real, log2_opacity: Real
) -> tuple[Conic, Box]:
    """Return the conic of a dilated footprint, and the box of the pixels that it can cover at `log2_opacity`.

    `inverse_determinant` is the reciprocal of `compute_dilated_determinant`.
    """
    variance_x = footprint.variance_x + dilation_px2
    variance_y = footprint.variance_y + dilation_px2
    inverse_variance_x = 1.0 / variance_x

    # The squared Mahalanobis distance at which alpha falls below the culling threshold.
    log2_alpha_range = xp.maximum(log2_opacity + (CULLING_MARGIN - LOG2_MIN_ALPHA), 0.0)
    squared_cutoff = log2_alpha_range * (1.0 / HALF_LOG2_E)
    x_px = footprint.x_px
    y_px = footprint.y_px
    radius_x_px = xp.sqrt(squared_cutoff * variance_x)
    radius_y_px = xp.sqrt(squared_cutoff * variance_y)

    conic = Conic(
        center_x=x_px + (0.5 * size.width - 0.5),
        center_y=y_px + (0.5 * size.height - 0.5),
        scale_x=xp.sqrt(inverse_variance_x * HALF_LOG2_E),
        scale_y=xp.sqrt(variance_x * inverse_determinant * HALF_LOG2_E),
        shear=footprint.covariance_xy * inverse_variance_x,
    )
    box = compute_pixel_box(size, x_px - radius_x_px, y_px - radius_y_px, x_px + radius_x_px, y_px + radius_y_px)
    return conic, box


def project_gaussian(view: View, size: ImageSize, gaussian: Gaussian) -> tuple[Conic, Box, Real, Real]:
    """Project a Gaussian to the image in the classic mode, with the dilation of 3DGS.

    Returns:
        Its conic, the box of the pixels that it can cover, its depth in metres, and the determinant of its 2D
        covariance before dilation divided by that after dilation.
    """
    footprint, depth_m = project_footprint(view, size, gaussian)
    inverse_determinant = 1.0 / compute_dilated_determinant(footprint, DILATION_PX2)
    conic, box = create_conic(size, footprint, DILATION_PX2, inverse_determinant, gaussian.log2_opacity)
    return conic, box, depth_m, footprint.determinant * inverse_determinant


def shift_for_culling(log2_opacity: Real) -> Real:
    """Return the log2(opacity) with which `create_conic` and `intersects_box` apply ANTIALIASED_LOG2_MIN_ALPHA."""
    return log2_opacity + (LOG2_MIN_ALPHA - ANTIALIASED_LOG2_MIN_ALPHA)


def project_filtered_gaussian(
    view: View, size: ImageSize, gaussian: Gaussian, cut: GaussianCut
) -> tuple[Conic, Box, Real, Real]:
    """Project a Gaussian to the image in the anti-aliased mode.

    The Gaussian receives the classic dilation of an image at `REFERENCE_FOCAL_PX`, and is then convolved with a pixel
    filter, which preserves its integral. The filter vanishes as the focal length approaches that of the reference.

    Returns:
        Its conic, the box of the pixels that it can cover, its depth in metres, and its filtered log2(opacity).
        The opacity of a coarse Gaussian may exceed 1. Blending then clamps alpha, by ANTIALIASED_MIN_TRANSMITTANCE.
    """
    footprint, depth_m = project_clipped_footprint(view, size, gaussian)
    reference_dilation_px2 = DILATION_PX2 * view.resolution_ratio_squared
    dilation_px2 = reference_dilation_px2 + PIXEL_FILTER_PX2 * (1.0 - view.resolution_ratio_squared)
    inverse_determinant = 1.0 / compute_dilated_determinant(footprint, dilation_px2)
    # A scene that was trained with anti-aliasing is compensated for the reference's dilation too.
    unfiltered_determinant = compute_dilated_determinant(footprint, reference_dilation_px2 * (1.0 - view.antialiased))
    log2_opacity = compensate_opacity(gaussian.log2_opacity, unfiltered_determinant * inverse_determinant)
    full_opacity_depth_m = FULL_OPACITY_DEPTH_PX * cut.min_pixel_size_m
    depth_ratio = full_opacity_depth_m * compute_inverse_depth(view, xp.maximum(depth_m, view.near_m))
    log2_opacity -= cut.opacity_exponent * xp.log2(xp.maximum(depth_ratio, 1.0))
    conic, box = create_conic(size, footprint, dilation_px2, inverse_determinant, shift_for_culling(log2_opacity))
    return conic, box, depth_m, log2_opacity


def is_in_cut(view: View, gaussian: Gaussian, cut: GaussianCut) -> Real:
    """Return whether a Gaussian belongs to the view's cut. Of `gaussian`, only the mean is used."""
    _x, _y, depth_m = transform_to_camera(view, gaussian.mean_x, gaussian.mean_y, gaussian.mean_z)
    divisor = view.perspective * depth_m + (1.0 - view.perspective)
    is_coarse_enough = divisor < cut.max_pixel_size_m * view.cut_focal_px
    return (cut.min_pixel_size_m * view.cut_focal_px <= divisor) & is_coarse_enough


def clip_slab_to_cut(view: View, cut: NodeCut, slab: DepthRange) -> DepthRange:
    """Return the part of a slab in which a node can have Gaussians of the cut. If there is none, near_m > far_m."""
    near_m = cut.min_pixel_size_m * view.cut_focal_px * (1.0 - CUT_MARGIN)
    far_m = cut.max_pixel_size_m * view.cut_focal_px * (1.0 + CUT_MARGIN)
    # An orthographic camera has the same cut at all depths.
    orthographic_far_m = slab.far_m * ((near_m <= 1.0) & (far_m >= 1.0))
    far_m = view.perspective * far_m + (1.0 - view.perspective) * orthographic_far_m
    return DepthRange(xp.maximum(slab.near_m, view.perspective * near_m), xp.minimum(slab.far_m, far_m))


def compensate_opacity(log2_opacity: Real, determinant_ratio: Real) -> Real:
    """Return log2(opacity * sqrt(determinant_ratio)), so that the dilation preserves the Gaussian's integral.

    This is the compensation of gsplat's anti-aliased mode. `determinant_ratio` comes from `project_gaussian`.
    """
    return log2_opacity + 0.5 * xp.log2(xp.maximum(determinant_ratio, 1e-30))


def intersects_box(conic: Conic, log2_opacity: Real, box: Box) -> Real:
    """Return whether a projected Gaussian's alpha reaches the culling threshold anywhere in a non-empty box.

    Its maximum lies on the box's vertical or horizontal line that is nearest to its centre, so both are tested.
    """
    left = box.left - conic.center_x
    top = box.top - conic.center_y
    right = box.right - conic.center_x
    bottom = box.bottom - conic.center_y
    weight_x = conic.scale_x * conic.scale_x
    weight_y = conic.scale_y * conic.scale_y

    dx = clamp(0.0, left, right)
    sheared_dy = clamp(conic.shear * dx, top, bottom) - conic.shear * dx
    vertical_falloff = weight_x * dx * dx + weight_y * sheared_dy * sheared_dy

    dy = clamp(0.0, top, bottom)
    dx = clamp(dy * weight_y * conic.shear / (weight_x + weight_y * conic.shear * conic.shear), left, right)
    sheared_dy = dy - conic.shear * dx
    horizontal_falloff = weight_x * dx * dx + weight_y * sheared_dy * sheared_dy

    return xp.minimum(vertical_falloff, horizontal_falloff) <= log2_opacity + (CULLING_MARGIN - LOG2_MIN_ALPHA)


def evaluate_sh_basis(view: View, point_x: Real, point_y: Real, point_z: Real) -> tuple[Real, ...]:
    """Return the 16 real spherical harmonics of 3DGS, for the direction from the camera to a point of the scene."""
    camera_x, camera_y, camera_z = transform_to_camera(view, point_x, point_y, point_z)
    inverse_distance = 1.0 / xp.sqrt(camera_x * camera_x + camera_y * camera_y + camera_z * camera_z)
    # The unit direction, rotated back to the scene's frame.
    x = (view.r00 * camera_x + view.r10 * camera_y + view.r20 * camera_z) * inverse_distance
    y = (view.r01 * camera_x + view.r11 * camera_y + view.r21 * camera_z) * inverse_distance
    z = (view.r02 * camera_x + view.r12 * camera_y + view.r22 * camera_z) * inverse_distance
    xx = x * x
    yy = y * y
    zz = z * z
    return (
        SH_C0,
        -0.48860251 * y,
        0.48860251 * z,
        -0.48860251 * x,
        1.09254843 * x * y,
        -1.09254843 * y * z,
        0.31539157 * (2.0 * zz - xx - yy),
        -1.09254843 * x * z,
        0.54627422 * (xx - yy),
        -0.59004359 * y * (3.0 * xx - yy),
        2.89061144 * x * y * z,
        -0.45704580 * y * (4.0 * zz - xx - yy),
        0.37317633 * z * (2.0 * zz - 3.0 * xx - 3.0 * yy),
        -0.45704580 * x * (4.0 * zz - xx - yy),
        1.44530572 * z * (xx - yy),
        -0.59004359 * x * (xx - 3.0 * yy),
    )


def scale_to_uint8_range(color: Real) -> Real:
    """Return a float whose truncation is the nearest 8-bit value to a colour channel, which is clamped to [0, 1]."""
    return clamp(color, 0.0, 1.0) * 255.0 + 0.5


def compute_surface_gradient(view: View, gaussian: Gaussian) -> tuple[Real, Real]:
    """Return the change of 1 / depth per pixel in x and in y, on the plane where rays are nearest to a Gaussian's mean.

    Distance is that of Mahalanobis, so the plane's normal is Σ⁻¹ μ for the camera-frame mean μ. For a flat Gaussian,
    this is its own plane. Both results are 0 for an orthographic camera.
    """
    x, y, depth_m = transform_to_camera(view, gaussian.mean_x, gaussian.mean_y, gaussian.mean_z)
    axis_x = rotate_to_gaussian(gaussian, view.r00, view.r01, view.r02)
    axis_y = rotate_to_gaussian(gaussian, view.r10, view.r11, view.r12)
    axis_z = rotate_to_gaussian(gaussian, view.r20, view.r21, view.r22)
    mean = add_scaled(1.0, add_scaled(x, axis_x, y, axis_y), depth_m, axis_z)
    thickness_m = SURFACE_THICKNESS_PX * depth_m / view.focal_px
    added_variance = thickness_m * thickness_m
    normal = (
        mean[0] / (gaussian.scale_x * gaussian.scale_x + added_variance),
        mean[1] / (gaussian.scale_y * gaussian.scale_y + added_variance),
        mean[2] / (gaussian.scale_z * gaussian.scale_z + added_variance),
    )
    factor = view.perspective / (view.focal_px * dot(normal, mean))
    return factor * dot(normal, axis_x), factor * dot(normal, axis_y)


def compute_surface_intercept(
    view: View, size: ImageSize, gaussian: Gaussian, gradient_x: Real, gradient_y: Real
) -> Real:
    """Return 1 / depth at the pixel (0, 0), on the plane through a Gaussian's mean that has this gradient."""
    x, y, depth_m = transform_to_camera(view, gaussian.mean_x, gaussian.mean_y, gaussian.mean_z)
    inverse_depth = 1.0 / depth_m
    center_x = view.focal_px * inverse_depth * x + (0.5 * size.width - 0.5)
    center_y = view.focal_px * inverse_depth * y + (0.5 * size.height - 0.5)
    return inverse_depth - gradient_x * center_x - gradient_y * center_y


def compute_surface_depth(intercept: Real, gradient_x: Real, gradient_y: Real, x_px: Real, y_px: Real) -> Real:
    """Return a plane's depth in metres at a pixel, or 0 if the pixel's ray does not reach the plane."""
    inverse_depth = intercept + gradient_x * x_px + gradient_y * y_px
    return (inverse_depth > 1e-6) / xp.maximum(inverse_depth, 1e-6)


def compute_expected_depth(accumulated_depth_m: Real, transmittance: Real) -> Real:
    """Return a pixel's alpha-weighted mean depth in metres, or 0 if no Gaussian covers it."""
    return accumulated_depth_m / xp.maximum(1.0 - transmittance, 1e-10)


def compute_zenith_weight(sky: SkyGradient, x: Real, y: Real, width: Real, height: Real) -> Real:
    """Return the sine of the elevation of a pixel's ray, or 0 below the horizon."""
    ray_x = (x + 0.5 - 0.5 * width) * sky.inverse_focal_px
    ray_y = (y + 0.5 - 0.5 * height) * sky.inverse_focal_px
    upward = xp.maximum(ray_x * sky.up_x + ray_y * sky.up_y + sky.up_z, 0.0)
    return upward / xp.sqrt(ray_x * ray_x + ray_y * ray_y + 1.0)
