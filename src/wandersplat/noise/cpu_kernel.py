"""The noise pass on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import numba
import numpy as np
import torch

from wandersplat.noise import pixel_math
from wandersplat.noise.structs import Effects, ViewNoise
from wandersplat.utils.backend_modules import compile_for_backend
from wandersplat.utils.jit import jit_cached

MIN_PIXELS_PER_THREAD = 1 << 15  # Fewer pixels take less time than starting a thread.

_JIT_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract", "nnan", "ninf", "nsz"}}
_jit_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_JIT_OPTIONS)

_numba_backend = ModuleType("numba_backend")
vars(_numba_backend).update(
    load_value=_jit_inline(lambda array, index: np.float64(array[np.uint64(index)])),
    get_block_maximum=_jit_inline(lambda value: value),
    to_float=np.float64,
    to_index=np.int64,
    to_uint32=np.uint32,
)
numba_math = compile_for_backend(pixel_math, _jit_inline, float, xp=np, backend=_numba_backend, Real=float)


@jit_cached(**_JIT_OPTIONS)
def _process_rows(
    view: ViewNoise,
    effects: Effects,
    rgb: np.ndarray,
    depth: np.ndarray,
    flow_table: np.ndarray,
    noisy_rgb: np.ndarray,
    noisy_depth: np.ndarray,
    width: int,
    height: int,
    first_row: int,
    end_row: int,
) -> None:
    for row in range(first_row, end_row):
        if effects.has_rgb:
            for column in range(width):
                levels = numba_math.compute_rgb(
                    view, rgb, depth, flow_table, column, row, width, height, effects.has_blur, effects.is_resampled
                )
                for channel in range(3):
                    noisy_rgb[3 * (row * width + column) + channel] = levels[channel]
        if effects.has_depth:
            for column in range(width):
                noisy_depth[row * width + column] = numba_math.compute_depth(view, depth, column, row, width, height)


def run_noise_pass(
    parameters: torch.Tensor,
    effects: Effects,
    rgb: torch.Tensor,
    depth: torch.Tensor,
    flow_table: torch.Tensor,
    noisy_rgb: torch.Tensor,
    noisy_depth: torch.Tensor,
) -> None:
    """Process a batch on as many threads as PyTorch uses. `ImageNoise.apply_noise` describes the tensors."""
    view_count, height, width = depth.shape
    views = [ViewNoise(*row) for row in parameters.tolist()]
    rgb_rows, depth_rows, noisy_rgb_rows, noisy_depth_rows = (
        images.numpy().reshape(view_count, -1) for images in (rgb, depth, noisy_rgb, noisy_depth)
    )
    flow_array = flow_table.numpy().ravel()
    thread_count = max(min(torch.get_num_threads(), depth.numel() // MIN_PIXELS_PER_THREAD), 1)

    def process_strip(strip_index: int) -> None:
        first_row = height * strip_index // thread_count
        end_row = height * (strip_index + 1) // thread_count
        for index, view in enumerate(views):
            arrays = (rgb_rows[index], depth_rows[index], flow_array, noisy_rgb_rows[index], noisy_depth_rows[index])
            _process_rows(view, effects, *arrays, width, height, first_row, end_row)

    if thread_count == 1:
        process_strip(0)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(process_strip, range(thread_count)))
