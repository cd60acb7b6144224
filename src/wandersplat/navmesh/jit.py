"""Numba decorators of this package."""

from numba.extending import register_jitable

from wandersplat.utils.jit import jit_cached

# No kernel allocates, so reference counting is disabled. It would slow compilation and every call of a helper.
jit_kernel = jit_cached(error_model="numpy", _nrt=False, no_cfunc_wrapper=True)

# Functions that only kernels call need no Python wrapper, which halves their compile time.
jit_helper = register_jitable(error_model="numpy", _nrt=False, no_cfunc_wrapper=True)

# For a helper in an inner loop, which LLVM would not inline.
jit_inline = register_jitable(error_model="numpy", _nrt=False, no_cfunc_wrapper=True, forceinline=True)
