"""Selection of the device that renders."""

import os
import re
import shutil
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

from wandersplat.utils.errors import InputError

MIN_COMPUTE_CAPABILITY = (8, 0)


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Convert a device name to a device of this machine.

    Args:
        name: `auto`, `cpu`, `cuda` or `cuda:N`. `auto` selects the current GPU if it supports the Triton kernels, and
            otherwise the CPU.

    Returns:
        The CPU, or a CUDA device with an explicit index.

    Raises:
        InputError: If `name` is invalid, or names a GPU that cannot run the kernels.
    """
    name = str(name).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name):
        raise InputError(f"device is {name!r}; expected auto, cpu, cuda or cuda:N.")
    if name == "cpu":
        return torch.device("cpu")

    if name.startswith("cuda:"):
        gpu_index = int(name.removeprefix("cuda:"))
    elif torch.cuda.is_available():
        gpu_index = torch.cuda.current_device()
    else:
        gpu_index = 0

    unavailable_reason = _find_unavailable_reason(gpu_index)
    if unavailable_reason is None:
        return torch.device("cuda", gpu_index)
    if name == "auto":
        return torch.device("cpu")
    raise InputError(f"Device {name} is unavailable: {unavailable_reason}. Set the device to cpu.")


def validate_build_tools() -> None:
    """Check that Triton can build its launcher, which is a C extension module.

    This is an error even for the device `auto`, because the CPU would be hundreds of times slower.

    Raises:
        InputError: If there is no C compiler, or Python's headers are missing.
    """
    missing_tools = []
    package_names = []
    compiler_names = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(shutil.which(name) for name in compiler_names):
        missing_tools.append(f"a C compiler ({' or '.join(compiler_names)})")
        package_names.append("build-essential")
    if not Path(sysconfig.get_paths("posix_prefix")["include"], "Python.h").exists():
        missing_tools.append("Python's headers (Python.h)")
        package_names.append(f"python{sys.version_info.major}.{sys.version_info.minor}-dev")
    if missing_tools:
        raise InputError(
            f"Rendering on a GPU needs {' and '.join(missing_tools)}. "
            f"Install {' and '.join(package_names)} (as Debian and Ubuntu name them), or set device=cpu."
        )


def _find_unavailable_reason(gpu_index: int) -> str | None:
    """Return why a GPU cannot run the kernels, or None if it can."""
    if torch.version.cuda is None or not torch.cuda.is_available():
        return "PyTorch finds no NVIDIA GPU"
    if gpu_index >= torch.cuda.device_count():
        return f"PyTorch finds only {torch.cuda.device_count()} GPUs"
    if torch.cuda.get_device_capability(gpu_index) < MIN_COMPUTE_CAPABILITY:
        return "Triton needs compute capability 8.0 or later"
    if find_spec("triton") is None:
        return "Triton is not installed"
    return None
