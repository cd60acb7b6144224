"""Named tuples that the noise kernels of both back ends read."""

from typing import NamedTuple

from wandersplat.render.structs import Real


class ViewNoise(NamedTuple):
    """The parameters of one image: one float32 row of `parameters.create_view_parameters`.

    The fields from `shot_variance` on are equal for all images of a camera.
    """

    seed_low: Real  # Each half of the seed is a 24-bit integer, which float32 represents exactly.
    seed_high: Real
    gain_red: Real
    gain_green: Real
    gain_blue: Real
    # Output pixel (x, y) samples the rendered image at (source_scale * x + source_x, source_scale * y + source_y).
    source_scale: Real
    source_x: Real
    source_y: Real
    # The motion of the scene in the camera frame during the exposure: a translation in metres, and a rotation vector.
    translation_x: Real
    translation_y: Real
    translation_z: Real
    rotation_x: Real
    rotation_y: Real
    rotation_z: Real
    shot_variance: Real
    read_variance: Real
    additive_sigma: Real
    min_depth_m: Real
    max_depth_m: Real
    inverse_depth_sigma: Real
    inverse_depth_step: Real
    depth_step_m: Real
    dropout: Real
    inverse_patch_size: Real
    edge_dropout: Real


class Effects(NamedTuple):
    """The parts of the pass that run. Triton compiles one binary for each combination."""

    has_rgb: bool
    has_depth: bool
    has_blur: bool
    is_resampled: bool
