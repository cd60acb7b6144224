"""The decorators that compile the CPU kernels, and Numba's copies of `gaussian_math`."""

from types import ModuleType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from wandersplat.render import gaussian_math
from wandersplat.utils.backend_modules import compile_for_backend
from wandersplat.utils.jit import jit_cached

CACHE_LINE_BYTES = 64
_JIT_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "arcp", "nnan", "nsz"}, "error_model": "numpy"}

jit_kernel = jit_cached(**_JIT_OPTIONS)
jit_kernel_without_allocation = jit_cached(_nrt=False, **_JIT_OPTIONS)
# LLVM vectorises a loop only if every function that it calls is inlined. These functions allocate nothing, so
# `_nrt=False` omits the atomic reference counting of their array arguments.
jit_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_JIT_OPTIONS)
numba_math = compile_for_backend(gaussian_math, jit_inline, float, xp=np, Real=float)


@jit_inline
def _approximate_log2(value: float) -> float:
    """Return log2 of a positive float32 value to within 2e-5. Unlike a call of log2, this vectorises."""
    bits = np.float32(value).view(np.int32)
    exponent = (bits >> 23) - 127
    mantissa = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
    # The series of 2 atanh(ratio) / ln 2, which equals log2(mantissa / sqrt(2)).
    ratio = (mantissa - np.float32(2**0.5)) / (mantissa + np.float32(2**0.5))
    squared_ratio = ratio * ratio
    series = np.float32(2.88539008) + squared_ratio * (np.float32(0.96179669) + squared_ratio * np.float32(0.589))
    return float(np.float32(exponent) + np.float32(0.5) + ratio * series)


_vectorizable_numpy = ModuleType("vectorizable_numpy")
vars(_vectorizable_numpy).update(
    {name: getattr(np, name) for name in ("abs", "ceil", "floor", "maximum", "minimum", "sqrt")}, log2=_approximate_log2
)
# The anti-aliased mode takes a logarithm for every Gaussian that it projects.
vectorizable_math = compile_for_backend(gaussian_math, jit_inline, float, xp=_vectorizable_numpy, Real=float)


@intrinsic
def prefetch_cache_line(_typing_context: Any, address: Any) -> tuple[Any, Any]:
    """Start loading the cache line at an int64 address, which need not be valid."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = cgutils.int32_t
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], function_type)
        for_reading = int32(0)
        highest_locality = int32(3)
        data_cache = int32(1)
        builder.call(function, [pointer, for_reading, highest_locality, data_cache])

    return numba.void(numba.int64), generate_code
