"""Resampling of pinhole views on a GPU. `resampler.py` describes the method."""

import triton
import triton.language as tl

BLOCK_SIZE = 256


@triton.jit
def _invert_depth(value: tl.tensor) -> tl.tensor:
    return tl.where(value > 0, 1.0 / tl.maximum(value, 1e-30), 0.0)


@triton.jit
def _compute_limited_gradient(pointers: tl.tensor, stride: int, inverse: tl.tensor, mask: tl.tensor) -> tl.tensor:
    backward = inverse - _invert_depth(tl.load(pointers - stride, mask, other=0.0))
    forward = _invert_depth(tl.load(pointers + stride, mask, other=0.0)) - inverse
    return tl.maximum(tl.minimum(backward, forward), tl.minimum(tl.maximum(backward, forward), 0.0))


@triton.jit
def _interpolate_channel(
    top: tl.tensor, bottom: tl.tensor, fraction_x: tl.tensor, fraction_y: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    top_left = tl.load(top, mask, other=0).to(tl.float32)
    top_right = tl.load(top + 3, mask, other=0).to(tl.float32)
    bottom_left = tl.load(bottom, mask, other=0).to(tl.float32)
    bottom_right = tl.load(bottom + 3, mask, other=0).to(tl.float32)
    top_value = top_left + fraction_x * (top_right - top_left)
    bottom_value = bottom_left + fraction_x * (bottom_right - bottom_left)
    return top_value + fraction_y * (bottom_value - top_value)


# Pointers are not specialised on alignment, so a slice of a batch uses the same binary as the whole.
@triton.jit(
    do_not_specialize=["view_width", "view_pixel_count", "pixel_count"],
    do_not_specialize_on_alignment=["view_rgb", "view_depths", "rgb", "depths"],
)
def resample_views(
    view_rgb: tl.tensor,
    view_depths: tl.tensor,
    samples: tl.tensor,
    depth_scales: tl.tensor,
    rgb: tl.tensor,
    depths: tl.tensor,
    view_width: int,
    view_pixel_count: int,
    pixel_count: int,
    COLOR_SAMPLE_COUNT: tl.constexpr,
    HAS_LABELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write one block of one camera's pixels. With COLOR_SAMPLE_COUNT 0 and no labels, `rgb` is not accessed."""
    block_count = tl.cdiv(pixel_count, BLOCK)
    camera = (tl.program_id(0) // block_count).to(tl.int64)
    pixels = (tl.program_id(0) % block_count) * BLOCK + tl.arange(0, BLOCK)
    is_inside = pixels < pixel_count
    first_view_pixel = camera * view_pixel_count
    output_pixels = camera * pixel_count + pixels

    scale = tl.load(depth_scales + pixels, is_inside, other=0.0)
    has_ray = scale > 0
    x = tl.load(samples + pixels, has_ray, other=0.0)
    y = tl.load(samples + pixel_count + pixels, has_ray, other=0.0)
    column = (x + 0.5).to(tl.int32)
    row = (y + 0.5).to(tl.int32)
    nearest = first_view_pixel + row * view_width + column
    inverse = _invert_depth(tl.load(view_depths + nearest, has_ray, other=0.0))
    has_depth = inverse > 0
    gradient_x = _compute_limited_gradient(view_depths + nearest, 1, inverse, has_depth)
    gradient_y = _compute_limited_gradient(view_depths + nearest, view_width, inverse, has_depth)
    depth = scale * _invert_depth(inverse + gradient_x * (x - column) + gradient_y * (y - row))
    tl.store(depths + output_pixels, depth, is_inside)

    if HAS_LABELS:
        tl.store(rgb + 3 * output_pixels, tl.load(view_rgb + 3 * nearest, has_ray, other=0), is_inside)
    if COLOR_SAMPLE_COUNT > 0:
        red = tl.full((BLOCK,), 0.5, tl.float32)
        green = red
        blue = red
        for sample in tl.static_range(COLOR_SAMPLE_COUNT):
            fields = samples + 3 * sample * pixel_count + pixels
            weight = tl.load(fields + 2 * pixel_count, is_inside, other=0.0)
            is_used = weight > 0
            sample_x = tl.load(fields, is_used, other=0.0)
            sample_y = tl.load(fields + pixel_count, is_used, other=0.0)
            fraction_x = sample_x - tl.floor(sample_x)
            fraction_y = sample_y - tl.floor(sample_y)
            top = view_rgb + 3 * (first_view_pixel + sample_y.to(tl.int32) * view_width + sample_x.to(tl.int32))
            bottom = top + 3 * view_width
            red += weight * _interpolate_channel(top, bottom, fraction_x, fraction_y, is_used)
            green += weight * _interpolate_channel(top + 1, bottom + 1, fraction_x, fraction_y, is_used)
            blue += weight * _interpolate_channel(top + 2, bottom + 2, fraction_x, fraction_y, is_used)
        tl.store(rgb + 3 * output_pixels, red.to(tl.uint8), is_inside)
        tl.store(rgb + 3 * output_pixels + 1, green.to(tl.uint8), is_inside)
        tl.store(rgb + 3 * output_pixels + 2, blue.to(tl.uint8), is_inside)
