"""Packing of poses, intrinsics and background into the float32 rows that the kernels read as a `View`."""

import numpy as np

from wandersplat.render.camera import Camera
from wandersplat.render.gaussian_math import REFERENCE_FOCAL_PX
from wandersplat.render.modes import RenderMode
from wandersplat.render.sky import Sky
from wandersplat.render.structs import SkyGradient, View
from wandersplat.utils.errors import InputError
from wandersplat.utils.jit import jit_cached

SKY_INDEX = len(View._fields)
SKY_UP_INDEX = SKY_INDEX + SkyGradient._fields.index("up_x")
SKY_FOCAL_INDEX = SKY_INDEX + SkyGradient._fields.index("inverse_focal_px")
VIEW_SIZE = SKY_INDEX + len(SkyGradient._fields)
ORIGIN_INDEX = View._fields.index("origin_x")
FOCAL_INDEX = View._fields.index("focal_px")
BACKGROUND_INDEX = View._fields.index("background_red")
PERSPECTIVE_INDEX = View._fields.index("perspective")
ANTIALIASED_INDEX = View._fields.index("antialiased")

FULL_DETAIL_FOCAL_PX = 1e15  # The cut at this focal length consists of the scene's own Gaussians.
# The pixel filter's own error leaves less room for that of merging in a small image. So the cut's focal length grows
# more slowly than the camera's: it is 1.4 times that at 32 px, 1.06 times at 64 px, and 0.6 times at 257 px.
CUT_FOCAL_SCALE = 5.6
CUT_FOCAL_EXPONENT = 0.6
MAX_RIGIDITY_ERROR = 2e-3  # The summed absolute error of R Rᵀ = I and of the last row, 0 0 0 1.


def create_views(
    world_to_camera: np.ndarray,
    camera: Camera,
    background_rgb: tuple[float, float, float],
    render_mode: RenderMode,
    argument_name: str = "world_to_camera",
) -> np.ndarray:
    """Pack a batch of cameras for the kernels.

    Args:
        world_to_camera: (B, 4, 4) float64 poses, with translations in metres.
        camera: The intrinsics of all the cameras.
        background_rgb: The background colour, in [0, 1].
        render_mode: The renderer's mode.
        argument_name: The name of the poses in an error message.

    Returns:
        (B, VIEW_SIZE) float32 rows with the fields of `View` and `SkyGradient`. `antialiased` and the latter are 0.

    Raises:
        InputError: If a pose is not a finite rigid transform.
    """
    views = np.zeros((len(world_to_camera), VIEW_SIZE), np.float32)
    perspective = float(not camera.orthographic)
    focal_px = float(camera.focal_px)
    if render_mode == "classic" or focal_px >= REFERENCE_FOCAL_PX:
        detail_fields = (FULL_DETAIL_FOCAL_PX, 1.0)
    else:
        cut_focal_px = CUT_FOCAL_SCALE * focal_px**CUT_FOCAL_EXPONENT
        detail_fields = (cut_focal_px, (focal_px / REFERENCE_FOCAL_PX) ** 2)
    common_fields = (focal_px, float(camera.near_m), *background_rgb, perspective, 0.0, *detail_fields)
    invalid_index = _fill_views(views, world_to_camera, common_fields)
    if invalid_index >= 0:
        raise InputError(
            f"{argument_name}[{invalid_index}] is not a finite rigid transform with the last row 0 0 0 1. "
            "Check that it is not transposed or mirrored, and scale the scene, not the camera."
        )
    return views


def write_sky(views: np.ndarray, sky: Sky, scene_indices: np.ndarray) -> None:
    """Set the background of (B, P, VIEW_SIZE) views of the (B,) scenes to `sky`.

    Raises:
        InputError: If `sky.up` has no finite, non-zero direction for a scene.
    """
    colors = np.array([sky.horizon, sky.zenith], np.float64)
    invalid_index = _fill_sky(views, colors, sky.get_up_vectors(scene_indices))
    if invalid_index >= 0:
        raise InputError(f"Sky.up is zero or not finite for scene index {scene_indices[invalid_index]}.")


@jit_cached(nogil=False)
def compose_transforms(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left[:, None] @ right` for (B, 4, 4) and (B, K, 4, 4) arrays, several times faster than NumPy."""
    products = np.empty_like(right)
    for index in range(len(right)):
        for part in range(right.shape[1]):
            for i in range(4):
                for j in range(4):
                    total = 0.0
                    for k in range(4):
                        total += left[index, i, k] * right[index, part, k, j]
                    products[index, part, i, j] = total
    return products


@jit_cached(nogil=False)
def _fill_sky(views: np.ndarray, colors: np.ndarray, up_vectors: np.ndarray) -> int:
    """Write the sky to part 0 of each view. Return the index of the first invalid up vector, or -1."""
    for index in range(len(views)):
        view = views[index, 0]
        up = up_vectors[index]
        length = (up[0] * up[0] + up[1] * up[1] + up[2] * up[2]) ** 0.5
        if not 0 < length < np.inf:
            return index
        for i in range(3):
            view[BACKGROUND_INDEX + i] = colors[0, i]
            view[SKY_INDEX + i] = colors[1, i] - colors[0, i]
            view[SKY_UP_INDEX + i] = (view[4 * i] * up[0] + view[4 * i + 1] * up[1] + view[4 * i + 2] * up[2]) / length
        view[SKY_FOCAL_INDEX] = view[PERSPECTIVE_INDEX] / view[FOCAL_INDEX]
    return -1


@jit_cached(nogil=False)
def _fill_views(views: np.ndarray, poses: np.ndarray, common_fields: tuple[float, ...]) -> int:
    """Write each pose to its view, followed by `common_fields`. Return the first non-rigid pose's index, or -1."""
    for index in range(len(poses)):
        pose = poses[index]
        view = views[index]
        rigidity_error = abs(pose[3, 3] - 1)
        determinant = 0.0
        for i in range(3):
            view[ORIGIN_INDEX + i] = -(pose[0, i] * pose[0, 3] + pose[1, i] * pose[1, 3] + pose[2, i] * pose[2, 3])
            second = (i + 1) % 3
            third = (i + 2) % 3
            determinant += pose[0, i] * (pose[1, second] * pose[2, third] - pose[1, third] * pose[2, second])
            rigidity_error += abs(pose[3, i])
            for j in range(3):
                view[4 * i + j] = pose[i, j]
                row_product = pose[i, 0] * pose[j, 0] + pose[i, 1] * pose[j, 1] + pose[i, 2] * pose[j, 2]
                rigidity_error += abs(row_product - (i == j))

        # The translation is the residual that rounding the origin to float32 leaves.
        origin_x = view[ORIGIN_INDEX]
        origin_y = view[ORIGIN_INDEX + 1]
        origin_z = view[ORIGIN_INDEX + 2]
        for i in range(3):
            view[4 * i + 3] = pose[i, 3] + pose[i, 0] * origin_x + pose[i, 1] * origin_y + pose[i, 2] * origin_z
        for i in range(len(common_fields)):
            view[FOCAL_INDEX + i] = common_fields[i]

        has_finite_translation = np.isfinite(view[3] + view[7] + view[11])
        if not (rigidity_error < MAX_RIGIDITY_ERROR and determinant > 0 and has_finite_translation):
            return index
    return -1
