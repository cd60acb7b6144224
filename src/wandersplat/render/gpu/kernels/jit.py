"""The decorator that declares a kernel, and Triton's copy of `gaussian_math`."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

from wandersplat.render import gaussian_math
from wandersplat.utils.backend_modules import compile_for_backend

triton_math = compile_for_backend(gaussian_math, triton.jit, tl.constexpr, xp=tl, Real=tl.tensor, Vector=tl.tensor)


def jit_kernel(function: Callable[..., None]) -> Any:
    """Apply `triton.jit` without specialising on `int` arguments, so that one binary serves all sizes."""
    parameters = inspect.signature(function).parameters
    integer_names = [name for name, parameter in parameters.items() if parameter.annotation is int]
    return triton.jit(function, do_not_specialize=integer_names)
