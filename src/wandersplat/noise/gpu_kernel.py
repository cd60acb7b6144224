"""The noise pass on a GPU, as one Triton kernel."""

from types import ModuleType

import torch
import triton
import triton.language as tl

from wandersplat.noise import pixel_math
from wandersplat.noise.structs import Effects, ViewNoise
from wandersplat.utils.backend_modules import compile_for_backend

BLOCK_SIZE = tl.constexpr(128)
FIELD_COUNT = tl.constexpr(len(ViewNoise._fields))
# Without fused multiply-adds, the binaries with and without RGB round depth identically.
COMPILER_OPTIONS = {"num_warps": 1, "enable_fp_fusion": False}


@triton.jit
def load_value(pointer: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.load(pointer + index).to(tl.float32)


@triton.jit
def get_block_maximum(values: tl.tensor) -> tl.tensor:
    return tl.max(values)


@triton.jit
def to_float(value: tl.tensor) -> tl.tensor:
    return tl.cast(value, tl.float32)


@triton.jit
def to_index(value: tl.tensor) -> tl.tensor:
    return tl.cast(value, tl.int32)


@triton.jit
def to_uint32(value: tl.tensor) -> tl.tensor:
    return tl.cast(value, tl.uint32)


_triton_backend = ModuleType("triton_backend")
vars(_triton_backend).update(
    load_value=load_value,
    get_block_maximum=get_block_maximum,
    to_float=to_float,
    to_index=to_index,
    to_uint32=to_uint32,
)
triton_math = compile_for_backend(pixel_math, triton.jit, tl.constexpr, xp=tl, backend=_triton_backend, Real=tl.tensor)


@triton.jit(do_not_specialize=["width", "height"])
def add_noise(
    parameters: tl.tensor,
    rgb: tl.tensor,
    depth: tl.tensor,
    flow_table: tl.tensor,
    noisy_rgb: tl.tensor,
    noisy_depth: tl.tensor,
    width: tl.int32,
    height: tl.int32,
    HAS_RGB: tl.constexpr,
    HAS_DEPTH: tl.constexpr,
    HAS_BLUR: tl.constexpr,
    IS_RESAMPLED: tl.constexpr,
) -> None:
    """Process BLOCK_SIZE consecutive pixels of one view."""
    pixel_count = width * height
    blocks_per_view = tl.cdiv(pixel_count, BLOCK_SIZE)
    view_index = tl.program_id(0) // blocks_per_view
    fields = ()
    for field in tl.static_range(FIELD_COUNT):
        fields += (tl.load(parameters + view_index * FIELD_COUNT + field),)
    view = ViewNoise(*fields)  # type: ignore[call-arg]

    unclamped_index = tl.program_id(0) % blocks_per_view * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    is_in_image = unclamped_index < pixel_count
    index = tl.minimum(unclamped_index, pixel_count - 1)  # Every load is then valid without a mask.
    row = index // width
    column = index - row * width
    view_offset = view_index.to(tl.int64) * pixel_count
    view_depth = depth + view_offset
    if HAS_RGB:
        levels = triton_math.compute_rgb(
            view, rgb + 3 * view_offset, view_depth, flow_table, column, row, width, height, HAS_BLUR, IS_RESAMPLED
        )
        for channel in tl.static_range(3):
            tl.store(noisy_rgb + 3 * view_offset + (3 * index + channel), levels[channel].to(tl.uint8), is_in_image)
    if HAS_DEPTH:
        depth_m = triton_math.compute_depth(view, view_depth, column, row, width, height)
        tl.store(noisy_depth + view_offset + index, depth_m, is_in_image)


def run_noise_pass(
    parameters: torch.Tensor,
    effects: Effects,
    rgb: torch.Tensor,
    depth: torch.Tensor,
    flow_table: torch.Tensor,
    noisy_rgb: torch.Tensor,
    noisy_depth: torch.Tensor,
) -> None:
    """Enqueue the kernel on the current stream. `ImageNoise.apply_noise` describes the tensors."""
    view_count, height, width = depth.shape
    grid = (view_count * -(-width * height // BLOCK_SIZE.value),)
    with torch.cuda.device_of(depth):
        add_noise[grid](
            parameters, rgb, depth, flow_table, noisy_rgb, noisy_depth, width, height, *effects, **COMPILER_OPTIONS
        )
