"""Compile or interpret the noise kernel without a GPU. Run this module with TRITON_INTERPRET=1 to interpret it."""

from unittest.mock import patch

import triton
from noise.noise_fixtures import apply_noise, assert_backends_agree
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from wandersplat.noise import gpu_kernel, image_noise


def compile_kernel(effects=(True, True, True, True)):
    """Return the kernel, compiled for an H100."""
    names = gpu_kernel.add_noise.arg_names
    types = ["*fp32", "*u8", "*fp32", "*fp32", "*u8", "*fp32", "i32", "i32", *["constexpr"] * len(effects)]
    constants = dict(zip(names[-len(effects) :], effects, strict=True))
    attributes = {(index,): [["tt.divisibility", 16]] for index, name in enumerate(types) if name.startswith("*")}
    source = ASTSource(gpu_kernel.add_noise, dict(zip(names, types, strict=True)), constants, attributes)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=gpu_kernel.COMPILER_OPTIONS)


def apply_in_interpreter(*arguments, **options):
    with patch.object(image_noise, "_import_noise_pass", return_value=gpu_kernel.run_noise_pass):
        return apply_noise(*arguments, **options)


if __name__ == "__main__":
    assert_backends_agree(apply_in_interpreter)
    print("matches")
