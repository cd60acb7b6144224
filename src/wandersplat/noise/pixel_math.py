"""The noise of one pixel, written once for both back ends.

Each function runs on scalars under Numba and on a block of pixels under Triton. It may therefore use only operators,
the functions of `xp` that both NumPy and `triton.language` have, and those of `backend`. It may branch only on a field
of `Effects`. `utils.backend_modules.compile_for_backend` creates a back end's copy of this module.

`backend` has `load_value(array, index)`, which returns a float; `to_float`, `to_index` and `to_uint32`, which convert;
and `get_block_maximum`, which returns the maximum over the pixels that are processed together.

Images are flat arrays of one view. Their encoding is taken to be the square root of the light, which approximates sRGB
without a power function. Changing the arithmetic here changes pixels, and with them the scores of image policies.
"""

from typing import Any

import numpy as xp

from wandersplat.noise.structs import ViewNoise
from wandersplat.render.structs import Real

backend: Any = None

MAX_BLUR_SAMPLES = 16.0
MAX_BLUR_WIDTH_FRACTION = 0.25  # Limits the blur of a surface that touches the lens.
# A pixel is at a discontinuity if the second difference of the inverse depth exceeds this fraction of it. That
# difference is 0 on a plane, even at a grazing angle, but it exceeds 0.1 between a scanned floor's Gaussians.
EDGE_THRESHOLD = 0.3
BYTE_SUM_SIGMA = 147.80054127  # The standard deviation of the sum of four uniform bytes.
EPSILON = 1e-9


def clamp(value: Real, minimum: Real, maximum: Real) -> Real:
    """Return `value` limited to [minimum, maximum]."""
    return xp.minimum(xp.maximum(value, minimum), maximum)


def hash_bits(value: Real) -> Real:
    """Return a bijective hash of the low 32 bits of an integer, as uint32."""
    bits = backend.to_uint32(value)
    bits = backend.to_uint32((bits ^ (bits >> 16)) * 0x21F0AAAD)
    bits = backend.to_uint32((bits ^ (bits >> 15)) * 0x735A2D97)
    return backend.to_uint32(bits ^ (bits >> 15))


def compute_key(view: ViewNoise, index: Real) -> Real:
    """Return the uint32 key of the random numbers of a pixel or a patch."""
    first_hash = hash_bits(index + backend.to_index(view.seed_low))
    return hash_bits(first_hash ^ backend.to_uint32(backend.to_index(view.seed_high)))


def sample_bits(key: Real, counter: Real) -> Real:
    """Return 32 random bits. Each use of a key has its own `counter`, from 0 to 15."""
    return hash_bits(key + counter * 0x079B9E37)


def sample_uniform(key: Real, counter: Real) -> Real:
    """Return a uniform sample in [0, 1)."""
    return backend.to_float(sample_bits(key, counter) >> 8) * (1.0 / 16777216.0)


def sample_normal(key: Real, counter: Real) -> Real:
    """Return the standardised sum of four random bytes: approximately normal, and within 3.5 standard deviations."""
    bits = sample_bits(key, counter)
    pair_sums = (bits & 0x00FF00FF) + ((bits >> 8) & 0x00FF00FF)
    return (backend.to_float((pair_sums & 0xFFFF) + (pair_sums >> 16)) - 510.0) * (1.0 / BYTE_SUM_SIGMA)


def round_to_index(coordinate: Real, size: Real) -> Real:
    """Return the index of the nearest of `size` pixels."""
    return backend.to_index(clamp(coordinate + 0.5, 0.0, size - 0.5))


def invert_depth(depth_m: Real) -> Real:
    """Return the inverse of a depth, and 0 for an empty pixel."""
    return backend.to_float(depth_m > 0.0) / xp.maximum(depth_m, EPSILON)


def quantize(value: Real, step: Real) -> Real:
    """Return the nearest multiple of `step`. A step of 0 changes nothing."""
    multiple = xp.floor(value / xp.maximum(step, EPSILON) + 0.5)
    return multiple * step + value * backend.to_float(step == 0.0)


def interpolate_light(rgb: Real, index: Real, right: Real, down: Real, weight_x: Real, weight_y: Real) -> Real:
    """Return the bilinear sample of one channel, squared. `right` and `down` are the offsets of the neighbours."""
    top_left = backend.load_value(rgb, index)
    bottom_left = backend.load_value(rgb, index + down)
    top = top_left + (backend.load_value(rgb, index + right) - top_left) * weight_x
    bottom = bottom_left + (backend.load_value(rgb, index + down + right) - bottom_left) * weight_x
    encoded = top + (bottom - top) * weight_y
    return encoded * encoded


def sample_light(rgb: Real, x: Real, y: Real, width: Real, height: Real) -> tuple[Real, Real, Real]:
    """Return the light at a point of the image, where white is 255². The border extends outwards."""
    clamped_x = clamp(x, 0.0, width - 1.0)
    clamped_y = clamp(y, 0.0, height - 1.0)
    column = backend.to_index(clamped_x)
    row = backend.to_index(clamped_y)
    weight_x = clamped_x - backend.to_float(column)
    weight_y = clamped_y - backend.to_float(row)
    index = (row * width + column) * 3
    right = backend.to_index(column + 1 < width) * 3
    down = backend.to_index(row + 1 < height) * width * 3
    red = interpolate_light(rgb, index, right, down, weight_x, weight_y)
    green = interpolate_light(rgb, index + 1, right, down, weight_x, weight_y)
    blue = interpolate_light(rgb, index + 2, right, down, weight_x, weight_y)
    return red, green, blue


def compute_flow(view: ViewNoise, flow_table: Real, index: Real, stride: Real, inverse_depth: Real) -> Real:
    """Return one component of a pixel's displacement during the exposure, from six planes of the flow table."""
    parallax = (
        backend.load_value(flow_table, index) * view.translation_x
        + backend.load_value(flow_table, index + stride) * view.translation_y
        + backend.load_value(flow_table, index + 2 * stride) * view.translation_z
    )
    return (
        parallax * inverse_depth
        + backend.load_value(flow_table, index + 3 * stride) * view.rotation_x
        + backend.load_value(flow_table, index + 4 * stride) * view.rotation_y
        + backend.load_value(flow_table, index + 5 * stride) * view.rotation_z
    )


def blur_light(
    view: ViewNoise, rgb: Real, depth: Real, flow_table: Real, x: Real, y: Real, width: Real, height: Real
) -> tuple[Real, Real, Real]:
    """Return the mean light along the optical flow of the point (x, y), centred on it."""
    index = round_to_index(y, height) * width + round_to_index(x, width)
    pixel_count = width * height
    inverse_depth = invert_depth(backend.load_value(depth, index))
    flow_x = compute_flow(view, flow_table, index, pixel_count, inverse_depth)
    flow_y = compute_flow(view, flow_table, index + 6 * pixel_count, pixel_count, inverse_depth)
    length_px = xp.sqrt(flow_x * flow_x + flow_y * flow_y)
    sample_count = clamp(xp.ceil(length_px), 1.0, MAX_BLUR_SAMPLES)
    spacing = xp.minimum(MAX_BLUR_WIDTH_FRACTION * width / xp.maximum(length_px, EPSILON), 1.0) / sample_count
    red_sum = 0.0 * sample_count
    green_sum = 0.0 * sample_count
    blue_sum = 0.0 * sample_count
    for sample_index in range(backend.get_block_maximum(backend.to_index(sample_count))):
        offset = (sample_index + 0.5 - 0.5 * sample_count) * spacing
        red, green, blue = sample_light(rgb, x + offset * flow_x, y + offset * flow_y, width, height)
        weight = backend.to_float(sample_index < sample_count)
        red_sum += weight * red
        green_sum += weight * green
        blue_sum += weight * blue
    inverse_count = 1.0 / sample_count
    return red_sum * inverse_count, green_sum * inverse_count, blue_sum * inverse_count


def encode_channel(view: ViewNoise, light: Real, gain: Real, key: Real, counter: Real) -> Real:
    """Return a channel's 8-bit level, from its light where white is 255²."""
    exposed = light * gain * (1.0 / 65025.0)
    sigma = xp.sqrt(view.shot_variance * exposed + view.read_variance)
    encoded = xp.sqrt(clamp(exposed + sigma * sample_normal(key, counter), 0.0, 1.0))
    return round_to_index(255.0 * (encoded + view.additive_sigma * sample_normal(key, counter + 1)), 256.0)


def compute_rgb(
    view: ViewNoise,
    rgb: Real,
    depth: Real,
    flow_table: Real,
    column: Real,
    row: Real,
    width: Real,
    height: Real,
    has_blur: Real,
    is_resampled: Real,
) -> tuple[Real, Real, Real]:
    """Return the three 8-bit levels of an output pixel."""
    index = row * width + column
    x = view.source_scale * column + view.source_x
    y = view.source_scale * row + view.source_y
    if has_blur:
        red, green, blue = blur_light(view, rgb, depth, flow_table, x, y, width, height)
    elif is_resampled:
        red, green, blue = sample_light(rgb, x, y, width, height)
    else:
        red = backend.load_value(rgb, 3 * index)
        green = backend.load_value(rgb, 3 * index + 1)
        blue = backend.load_value(rgb, 3 * index + 2)
        red *= red
        green *= green
        blue *= blue
    key = compute_key(view, index)
    red_level = encode_channel(view, red, view.gain_red, key, 0)
    green_level = encode_channel(view, green, view.gain_green, key, 2)
    blue_level = encode_channel(view, blue, view.gain_blue, key, 4)
    return red_level, green_level, blue_level


def compute_second_difference(depth: Real, index: Real, offset: Real, inverse_depth: Real) -> Real:
    """Return the absolute second difference of the inverse depth, between the pixels at `index` ± `offset`."""
    before = invert_depth(backend.load_value(depth, index - offset))
    after = invert_depth(backend.load_value(depth, index + offset))
    return xp.abs(before + after - 2.0 * inverse_depth)


def compute_depth(view: ViewNoise, depth: Real, column: Real, row: Real, width: Real, height: Real) -> Real:
    """Return the depth of an output pixel in metres, or 0. It comes from one rendered pixel, so no surfaces mix."""
    source_column = round_to_index(view.source_scale * column + view.source_x, width)
    source_row = round_to_index(view.source_scale * row + view.source_y, height)
    index = source_row * width + source_column
    true_depth_m = backend.load_value(depth, index)
    true_inverse = invert_depth(true_depth_m)

    key = compute_key(view, row * width + column)
    measured_inverse = true_inverse + view.inverse_depth_sigma * sample_normal(key, 6)
    measured_inverse = quantize(measured_inverse, view.inverse_depth_step)
    is_exact = backend.to_float(measured_inverse == true_inverse)  # Inverting twice would round an unchanged depth.
    depth_m = is_exact * true_depth_m + (1.0 - is_exact) * invert_depth(measured_inverse)
    depth_m = quantize(depth_m, view.depth_step_m)
    is_in_range = (true_depth_m > 0.0) & (depth_m >= view.min_depth_m) & (depth_m <= view.max_depth_m)

    right = backend.to_index((source_column > 0) & (source_column + 1 < width))
    down = backend.to_index((source_row > 0) & (source_row + 1 < height)) * width
    second_difference = xp.maximum(
        compute_second_difference(depth, index, right, true_inverse),
        compute_second_difference(depth, index, down, true_inverse),
    )
    edge_dropout = view.edge_dropout * backend.to_float(second_difference > EDGE_THRESHOLD * true_inverse)
    patch_column = backend.to_index((column + 0.5) * view.inverse_patch_size)
    patch_row = backend.to_index((row + 0.5) * view.inverse_patch_size)
    patch_key = compute_key(view, patch_row * width + patch_column)
    is_kept = (sample_uniform(key, 7) >= edge_dropout) & (sample_uniform(patch_key, 8) >= view.dropout)
    return depth_m * backend.to_float(is_in_range & is_kept)
